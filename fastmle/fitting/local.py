"""Solve a traced likelihood: find its aliases, choose its starts, and name what runs off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from fastmle.diagnostics.aliasing import is_doubtful, rank_by_predictor
from fastmle.diagnostics.undefined import explain_undefined
from fastmle.families.traced import BuiltIn, Traced
from fastmle.fitting.columns import reference_places
from fastmle.fitting.plan import Plan, accuracy_for
from fastmle.fitting.prepare import FEW_ROWS
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.fitting.smooths import settle_strengths, with_smooths
from fastmle.fitting.solve import Solution
from fastmle.objective.objective import Objective
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.iterations import Trace
from fastmle.solvers.local import Aim, LocalNewton
from fastmle.solvers.protocol import FallbackStart, Outcome, Start, Stop
from fastmle.solvers.warm_start import sample_sizes, stand_in
from fastmle.support.checks import Seed

_FEW_ROWS_A_PARAMETER = 50
_SAMPLE_ITERATIONS, _NULL_ITERATIONS = 25, 200
# A predictor with no units that has gone this far, in a fit that did not converge, is running off.
_FAR, _MOST_SHELVES = 8.0, 3
# A later start must beat an earlier one by this much of the log-likelihood.
_CLEAR_GAIN = 1e-5


class _Attempt(NamedTuple):
    outcome: Outcome
    trace: Trace
    running: np.ndarray  # The places of the parameters that have no finite estimate.

    @property
    def is_sound(self) -> bool:
        return self.outcome.stop is Stop.CONVERGED and not len(self.running)

    def beats(self, other: "_Attempt") -> bool:
        """Compare two attempts. One whose likelihood rises without bound beats nothing."""
        ours, theirs = (found.outcome.stop is Stop.CONVERGED for found in (self, other))
        return ours and (not theirs or self.outcome.value < other.outcome.value - _CLEAR_GAIN)


@dataclass(frozen=True)
class _Search:
    """A search for one objective's optimum. Its vectors are centred, to suit any coordinates."""

    objective: Objective
    samples: Sequence[Objective]
    sizes: np.ndarray  # `LocalNewton.sizes`, for every place and not just the free ones.

    @cached_property
    def _free_sizes(self) -> np.ndarray:
        coordinates = self.objective.coordinates
        sizes = self.sizes[coordinates.free]
        return sizes if coordinates.whitening is None else np.where(sizes > 0, np.inf, 0.0)

    def _warm(self, params: np.ndarray, ceiling: float) -> Start:
        """Solve each sample to within its noise, for a start. A failure reverts to `params`."""
        start, aim = Start(params), Aim(math.sqrt(self.objective.size) / 2)
        for sample, target in zip(self.samples, [*self.samples[1:], self.objective], strict=False):
            found = LocalNewton(aim, Trace(_SAMPLE_ITERATIONS), self._free_sizes).minimise(
                sample, start
            )
            if not (found and found.cholesky):
                start = Start(params)
                continue
            is_firm = found.cholesky.amplification < 1e5 and not found.flat
            lbfgs = stand_in(found.cholesky, sample, target) if is_firm else None
            start = Start(
                found.params,
                lbfgs,
                FallbackStart(params, ceiling if target is self.objective else math.inf),
            )
        return start

    def _running(self, outcome: Outcome, start: np.ndarray) -> np.ndarray:
        coordinates = self.objective.coordinates

        def own(rows: np.ndarray) -> np.ndarray:
            return coordinates.uncentre(coordinates.centred(rows))

        if outcome.flat:  # Pick the parameters that owe much of their variance to flat directions.
            flat, steady = (np.hypot.reduce(own(directions), axis=0) for directions in outcome.flat)
            return np.flatnonzero(flat > 0.1 * steady)
        if outcome.stop is Stop.CONVERGED:
            return np.zeros(0, np.int64)
        moves = np.abs(own(outcome.params - start)) * np.nan_to_num(self.sizes, posinf=1.0)
        if moves.max() > _FAR:
            return np.flatnonzero(moves > max(_FAR, 0.3 * moves.max()))
        # A scale that is no logarithm collapses to 0.
        return np.flatnonzero(np.abs(own(outcome.params)) < math.exp(-_FAR) * np.abs(own(start)))

    def run(
        self, centred: np.ndarray, aim: Aim, trace: Trace, ceiling: float = math.inf
    ) -> _Attempt | None:
        """Minimise from `centred`, or return None if the objective has no value there. A start from
        samples must come under the `ceiling`."""
        params = self.objective.coordinates.from_centred(centred)
        solver = LocalNewton(aim, trace, self._free_sizes)
        outcome = solver.minimise(self.objective, self._warm(params, ceiling))
        return outcome and _Attempt(outcome, trace, self._running(outcome, params))


def _sizes(problem: FitProblem, family: Traced) -> np.ndarray:
    coordinates, places = problem.objective.coordinates, problem.data.source.example.places
    sizes = np.r_[1.0, np.full(coordinates.width - 1, np.inf)]
    # Twice the median of a column's distances from its centre, but for zeros. A far-out row must
    # not count, or no step could move the other rows. The cap leaves a dummy's size at 1.
    gaps = np.sort(np.abs(problem.data.search_pilot.X - coordinates.shift[places]), axis=0)
    middles = len(gaps) - 1 - np.count_nonzero(gaps, axis=0) // 2
    usual = np.minimum(2 * gaps[middles, np.arange(len(places))], gaps[-1])
    sizes[1 + places] = np.where(usual > 0, usual, np.inf)
    return np.where(family.is_unitless[:, None], sizes, 0.0).ravel()


def _guesses(problem: FitProblem, family: Traced) -> np.ndarray:
    """Guess the intercepts, with a row for each start. A predictor with no intercept gets 0."""
    pilot, coordinates = problem.data.search_pilot, problem.objective.coordinates
    guesses = np.array(family.starts(pilot.y.astype(np.float64), problem.data.response))
    if pilot.offset is not None and isinstance(family, BuiltIn):
        guesses[:, 0] -= pilot.offset.mean(dtype=np.float64)
    return np.asarray(guesses * coordinates.is_free[:, 0])


def _fit_null(
    problem: FitProblem, search: _Search, guesses: np.ndarray
) -> tuple[float, np.ndarray, bool]:
    """Return the null model's value, its intercepts, and whether it has a finite optimum. If it has
    none, the intercepts are a guess."""
    bare, width = problem.without_columns()[0], problem.objective.coordinates.width
    samples = [
        replace(bare, source=replace(bare.source, runs=sample.source.runs))
        for sample in search.samples[-1:]
        if not bare.source.is_remote
    ]
    null, best = _Search(bare, samples, search.sizes[::width]), None
    # A step from within this many standard errors leaves about that number cubed in the value.
    aim = Aim(0.03) if samples else Aim(1e-4, 1.0)
    for guess in guesses:
        found = null.run(guess, aim, Trace(_NULL_ITERATIONS))
        if found and found.is_sound:
            return found.outcome.value, bare.coordinates.centred(found.outcome.params), True
        if found and found.outcome.stop is Stop.CONVERGED:
            intercepts = bare.coordinates.centred(found.outcome.params).copy()
            intercepts[found.running] = guess[found.running]
            return found.outcome.value, intercepts, False
        best = guess if found and best is None else best
    return math.nan, guesses[0] if best is None else best, False


def _is_rank_in_doubt(objective: Objective) -> bool:
    for own in objective.coordinates.apart():
        squares = objective.least_squares(own)
        if np.count_nonzero(own.free):
            point = squares.evaluate(np.zeros(squares.size), hessian=True, trial=True)
            if point.curvature is None or is_doubtful(squares, Cholesky(point)):
                return True
    return False


def _padded(intercepts: np.ndarray, width: int) -> np.ndarray:
    return np.pad(intercepts[:, None], [(0, 0), (0, width - 1)]).ravel()


def _first_predictor_first(search: _Search, start: np.ndarray) -> list[np.ndarray]:
    """Find another start, by fitting only the first predictor's columns and all the intercepts. It
    helps where few rows must tell which predictor a column belongs in."""
    objective, coordinates = search.objective, search.objective.coordinates
    free = coordinates.free
    kept = free[(free < coordinates.width) | (free % coordinates.width == 0)]
    if len(kept) == len(free) or objective.n_rows > _FEW_ROWS_A_PARAMETER * len(free):
        return []
    staged = replace(objective, coordinates=replace(coordinates, free=kept))
    found = replace(search, objective=staged).run(start, Aim(0.3), Trace(_SAMPLE_ITERATIONS))
    return [staged.coordinates.centred(found.outcome.params)] if found and found.is_sound else []


def _past_inflection(search: _Search, best: _Attempt, aim: Aim) -> _Attempt:
    """Search again on either side of a parameter that seems to run off, but has gone nowhere. It
    may be on a shelf: a skew normal's likelihood has one where its skew is 0."""
    centred = search.objective.coordinates.centred(best.outcome.params)
    sizes = np.where((search.sizes > 0) & (search.sizes < np.inf), search.sizes, 1.0)
    near = [j for j in best.running.tolist() if abs(centred[j]) * sizes[j] < 1]
    for place, side in product(near[:_MOST_SHELVES], (1, -1)):
        start = centred + side / sizes[place] * (np.arange(len(centred)) == place)
        found = search.run(start, aim, replace(best.trace, rows=[], callback=None))
        best = found if found and found.beats(best) else best
    return best


def solve_locally(
    problem: FitProblem, plan: Plan, given: np.ndarray | None, seed: Seed
) -> tuple[Solution, float]:
    """Find a local maximum. Also returns the value of the model with only intercepts."""
    objective, family = problem.objective, problem.objective.family
    assert isinstance(family, Traced)
    if problem.options.has_smooths:
        guess = _padded(_guesses(problem, family)[0], objective.coordinates.width)
        problem = with_smooths(problem, objective.coordinates.from_centred(guess))
        objective = problem.objective
    rng, repairs = np.random.default_rng(seed), Repairs(objective, plan.trace)
    is_small = objective.n_rows <= FEW_ROWS
    samples = [] if is_small else [objective.sample(n, rng) for n in sample_sizes(objective)]
    given = None if given is None else objective.coordinates.centred(given)
    # If some of the rows tell all the columns apart, so do all the rows.
    if all(map(_is_rank_in_doubt, samples or [objective])):
        objective.source.require_finite()
        rank = rank_by_predictor(objective, reference_places(problem.data))
        objective = replace(objective, coordinates=rank.coordinates)
        samples = [replace(sample, coordinates=rank.coordinates) for sample in samples]
        repairs = Repairs(objective, plan.trace, aliased=rank.aliased.tolist())
        repairs.rank = rank if repairs.aliased else None
        given = None if given is None else rank.coordinates.centred(rank.project(given))

    search, guesses = (
        _Search(objective, samples, _sizes(problem, family)),
        _guesses(problem, family),
    )
    null_value, intercepts, is_null_finite = _fit_null(problem, search, guesses)
    starts = [_padded(guess, objective.coordinates.width) for guess in (intercepts, *guesses[1:])]
    accuracy, best = accuracy_for(problem, plan.cov), None
    aim = Aim(accuracy.decrement, accuracy.eta_change)
    if given is not None:
        best = replace(search, samples=[]).run(given, aim, plan.trace)
    if tries_all := is_small and given is None and isinstance(family, BuiltIn):
        starts += _first_predictor_first(search, starts[0])
    for start in starts:
        is_settled = best and (
            best.is_sound or (not is_small and best.outcome.stop is Stop.CONVERGED)
        )
        if best and (problem.options.max_iter or (is_settled and not tries_all)):
            break
        trace = replace(plan.trace, rows=[], callback=None) if best else plan.trace
        found = search.run(start, aim, trace, null_value if is_null_finite else math.inf)
        best = found if found and (not best or found.beats(best)) else best
    if best is None:
        explain_undefined(objective, objective.coordinates.from_centred(starts[0]))

    if best.outcome.stop is Stop.CONVERGED and not problem.options.max_iter:
        best = _past_inflection(search, best, aim)
    outcome, plan.trace.rows[:] = best.outcome, [*best.trace.rows]

    def solve_from(params: np.ndarray) -> Outcome:
        nonlocal best
        assert best is not None
        again = replace(search, objective=repairs.objective, samples=[])
        found = again.run(objective.coordinates.centred(params), aim, plan.trace)
        best = found or best._replace(outcome=best.outcome._replace(stop=Stop.STALLED))
        return best.outcome

    if objective.roughness:
        outcome = settle_strengths(problem, repairs, outcome, solve_from)
    if outcome.last_decrement is not None and not plan.trace.exhausted:
        plan.trace.record(outcome.value, outcome.gap)
    repairs.running = best.running.tolist()
    return Solution(repairs, outcome, repairs.in_callers_units(outcome.params)), null_value
