"""The second step of a fit: run a plan's solvers, from the start to the last digit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmle.fitting.columns import reference_places
from fastmle.fitting.plan import SMALL, Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.fitting.smooths import settle_strengths
from fastmle.fitting.theta import Shape, settle_theta
from fastmle.fitting.units import decrement_unit
from fastmle.objective.face import Face
from fastmle.objective.objective import Objective
from fastmle.profiles.effects import RandomEffects
from fastmle.solvers.protocol import Outcome, Start, Stop
from fastmle.solvers.refinement import lost_digits, refine

# With this amplification a Hessian has lost ten digits. A sandwich has the Hessian twice.
_BLURRED, _BLURRED_FOR_SANDWICH = 1e5, 300
# A value is far out at this many times its column's usual distance from its median.
_FAR_OUT, _MOST_REFERENCES = 1e4, 2


class Marginal(NamedTuple):
    """What a fit with random intercepts finds in place of the rows' own sums."""

    random: RandomEffects
    root: np.ndarray  # A root of the centred parameters' inverse Hessian, for weights of mean 1.
    loglik: float
    dispersion: float
    doubts: np.ndarray | None  # As in `Uncertainty`.
    theta_stderr: float
    notes: list[str]


class Solution(NamedTuple):
    repairs: Repairs  # Its objective is the final one, after any repairs.
    outcome: Outcome
    params: np.ndarray  # In the caller's units.
    shape: Shape | None = None  # A negative binomial's log-likelihood in theta.
    face: Face | None = None  # The limits that hold parameters. The objective leaves those out.
    marginal: Marginal | None = None


def _run(
    problem: FitProblem, objective: Objective, plan: Plan, start: Start
) -> tuple[Repairs, Outcome]:
    unit = decrement_unit(problem)
    # One standard error in the caller's units of weight, so that a weight and copies of its row
    # meet separation at the same step.
    stall_decrement = unit / math.sqrt(min(max(problem.data.weighting.unit, 1.0), 1e3))
    solvers, references = [*plan.solvers], partial(reference_places, problem.data)
    for solver in solvers:
        repairs = Repairs(objective, plan.trace, stall_decrement, unit, references)
        if plan.diagnoses:
            outcome = repairs.run(solver, start)
        else:
            outcome = solver.minimise(objective, start, None)
        start = Start(outcome.params)
        is_stuck = outcome.stop not in (Stop.CONVERGED, Stop.MAX_ITER)
        if is_stuck and plan.fallback and solver is plan.solvers[-1]:
            solvers.append(plan.fallback)
    return repairs, outcome


def _is_sound(repairs: Repairs, outcome: Outcome, cov: str | None) -> bool:
    most = _BLURRED if cov in (None, "classical") else _BLURRED_FOR_SANDWICH
    is_blurred = outcome.cholesky is not None and outcome.cholesky.amplification > most
    return outcome.stop is Stop.CONVERGED and not repairs.separations and not is_blurred


def _other_references(problem: FitProblem, params: np.ndarray) -> Iterator[Objective]:
    """Yield the objective with other classes as the reference, if a column has far-out values.
    Far-out rows of two classes fix the difference of their slopes so firmly that rounding hides the
    sum. With one of the two as the reference, that difference is a parameter of its own."""
    objective, pilot = problem.objective, problem.data.pilot.X
    coordinates, places = objective.coordinates, objective.source.example.places
    sums = objective.with_diagonal().sums(coordinates.from_centred(params), hessian=True)
    usual = np.ones(coordinates.width)
    usual[places + 1] = np.median(np.abs(pilot - coordinates.shift[places]), axis=0)
    usual[usual == 0] = 1.0
    if (sums.extent[: coordinates.width] / usual).max() < _FAR_OUT:
        return
    firmness = (coordinates.by_predictor(sums.gram) / usual**2).max(axis=1)
    for k in 1 + np.argsort(-firmness[1:])[:_MOST_REFERENCES]:
        free = np.flatnonzero(np.roll(coordinates.is_free, k, axis=0))
        yield replace(objective, coordinates=replace(coordinates, free=free))


def solve(problem: FitProblem, plan: Plan, start: Start) -> Solution:
    weighting, coordinates = problem.data.weighting, problem.objective.coordinates
    repairs, outcome = _run(problem, problem.objective, plan, start)
    shape = None

    def settled(outcome: Outcome) -> Outcome:
        nonlocal shape
        outcome, shape = settle_theta(problem, repairs, outcome)
        return outcome

    # A fit with random intercepts finds theta and the strengths beside their variances.
    outcome = outcome if problem.options.has_random else settled(outcome)
    if problem.objective.roughness and not problem.options.has_random:
        [solver] = plan.solvers
        outcome = settle_strengths(
            problem, repairs, outcome, lambda params: settled(repairs.run(solver, Start(params)))
        )
    if limits := problem.objective.limits:
        outcome = outcome._replace(params=limits.project(outcome.params))
    params = repairs.in_callers_units(outcome.params)
    may_retry = coordinates.n_predictors > 1 and not (
        problem.options.l1 or problem.options.max_iter
    )
    may_retry = may_retry and bool(plan.name == "newton" or plan.cov or repairs.separations)
    if may_retry and not _is_sound(repairs, outcome, plan.cov):
        for other in _other_references(problem, coordinates.centre(params)):
            fresh = replace(plan.trace, rows=[])
            solvers = [replace(solver, trace=fresh) for solver in plan.solvers]  # type: ignore[type-var]
            again = _run(
                problem,
                other,
                replace(plan, solvers=solvers, trace=fresh),
                Start(np.zeros(other.size)),
            )
            if _is_sound(*again, plan.cov):
                (repairs, outcome), plan.trace.rows[:] = again, fresh.rows
                params = coordinates.against_reference(repairs.in_callers_units(outcome.params))
                break

    objective = repairs.objective
    if outcome.stop is not Stop.CONVERGED:
        return Solution(repairs, outcome, params, shape)
    cholesky = outcome.cholesky if plan.refines else None
    if cholesky and (weighting.n_present <= SMALL or lost_digits(objective, outcome, cholesky)):
        params, value = refine(objective, params, cholesky)
        refined = objective.coordinates.from_centred(objective.coordinates.centre(params))
        outcome = outcome._replace(params=refined, value=value)
    if outcome.last_decrement is not None:
        plan.trace.record(outcome.value, outcome.gap)
    return Solution(repairs, outcome, params, shape)
