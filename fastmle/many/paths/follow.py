"""Solve every member of a path at every alpha: together where that can be done, and else alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastmle.fitting.plan import SMALL, Plan, accuracy_for, plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.fitting.solve import Solution, solve
from fastmle.fitting.theta import settle_theta
from fastmle.lockstep.proximal import MOST_IN_USE, Lockstep
from fastmle.lockstep.ridge import RidgeLockstep
from fastmle.many.paths.members import Member
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.protocol import Outcome, Start, Stop

# The largest ratio of two alphas that are screened together.
_WIDEST = 1.6
# A fold's fit only has to score its rows.
_FOLDS_TOL = 1e-7
# The fits that share a pass. Fewer leave its matrix products thin, and more begin further off.
_FITS_A_PASS, _MOST_ALPHAS_A_PASS = 48, 8
# The most values of Hessians or L-BFGS vectors that are held at once, and each fit's vectors.
_MOST_VALUES, _VECTORS_A_FIT = 2 * 10**7, 20
# With L1, screening pays past this many parameters, unless there are this many rows for each.
_NARROW, _TALL = 200, 20
_NARROW_FOR_RIDGE = 500


class Solved(NamedTuple):
    member: Member
    position: int
    outcome: Outcome
    held_out_loss: float  # NaN if finding it would take a pass.
    # The fit's own solve, or None if it was solved together with others.
    alone: tuple[FitProblem, Plan, Solution] | None


def _with_folds_tol(member: Member) -> Member:
    """Loosen a fold's `tol`. With few rows, that would save nothing and show in the scores."""
    problem = member.problem
    is_small = problem.data.weighting.n_present * problem.objective.size <= 20 * SMALL
    if member.fold is None or is_small:
        return member
    options = replace(problem.options, tol=max(problem.options.tol or 0.0, _FOLDS_TOL))
    return member._replace(problem=replace(problem, options=options))


def _accuracy(member: Member) -> Accuracy:
    accuracy = accuracy_for(member.problem, None)
    if member.fold is not None and member.problem.options.tol:
        return replace(accuracy, decrement=np.inf)
    return replace(accuracy, gap=1e-15) if accuracy.is_rounding_level else accuracy


class _Route(Enum):
    HESSIAN = auto()  # With a Hessian of all the columns.
    SCREENED = auto()
    RIDGE = auto()
    ALONE = auto()


def _route(problem: FitProblem) -> _Route:
    objective, options = problem.objective, problem.options
    size, design = objective.size, objective.source.example
    is_plain = objective.coordinates.whitening is None and objective.allows_hessian
    has_own_way = options.solver not in ("auto", "newton") or options.max_iter or options.callback
    if not is_plain or has_own_way or options.family.options.get("theta", 0) is None:
        return _Route.ALONE
    is_tall = size <= MOST_IN_USE and objective.n_rows >= _TALL * size and not design.is_csr
    if size <= _NARROW or is_tall or options.constraints.monotone:
        return _Route.HESSIAN
    if options.l1 or size <= _NARROW_FOR_RIDGE:
        return _Route.SCREENED if options.l1 else _Route.HESSIAN
    is_simple = (
        objective.ridge is not None
        and not objective.limits
        and objective.coordinates.n_predictors == 1
    )
    return _Route.RIDGE if is_simple else _Route.ALONE


def teams(members: Sequence[Member]) -> list[list[Member]]:
    """The members that can share their passes. The fit of all the rows is in the first."""
    members, first = [*map(_with_folds_tol, members)], members[0].problem
    size, route = first.objective.coordinates.size, _route(first)
    n_values = len(members) * size * (size if route is _Route.HESSIAN else _VECTORS_A_FIT)
    if route in (_Route.SCREENED, _Route.ALONE) or n_values > _MOST_VALUES:
        return [[member] for member in members]
    return [
        [m for m in members if m.numbers is None],
        *([m] for m in members if m.numbers is not None),
    ]


def solution_of(problem: FitProblem, outcome: Outcome) -> tuple[FitProblem, Plan, Solution]:
    """Wrap a `Lockstep`'s outcome as the problem, plan and solution that `build_model` takes."""
    chosen = replace(plan(problem), is_in_path=True)
    chosen.trace.record(outcome.value, outcome.gap)
    repairs = Repairs(problem.objective, chosen.trace)
    outcome, shape = settle_theta(problem, repairs, outcome)
    return (
        problem,
        chosen,
        Solution(repairs, outcome, repairs.in_callers_units(outcome.params), shape),
    )


def _batches(alphas: np.ndarray, length: int, widest: float) -> Iterator[tuple[int, int]]:
    first = 0
    while first < len(alphas):
        count = np.count_nonzero(alphas[first : first + length] * widest >= alphas[first])
        yield first, (first := first + int(count))


def follow(
    team: list[Member], starts: list[np.ndarray], alphas: np.ndarray, is_at_base: bool
) -> Iterator[Solved]:
    """Solve each of a team's members at each alpha. `is_at_base` says that the first member's start
    is its optimum at the first alpha."""
    route, latest, accuracies = _route(team[0].problem), [*starts], [*map(_accuracy, team)]
    n_fits = min(_FITS_A_PASS, _MOST_VALUES // (_VECTORS_A_FIT * len(starts[0]) + 1))
    n_fits //= 2 if route is _Route.RIDGE else 1  # Its sums by column must stay in cache.
    length = min(max(1, n_fits // len(team)), _MOST_ALPHAS_A_PASS)
    objectives = [member.problem.objective for member in team]
    folds = np.array([-1, *(member.fold for member in team[1:])])
    lockstep: Lockstep | RidgeLockstep
    if route is _Route.RIDGE and length * len(team) > 2:
        lockstep = RidgeLockstep(objectives, folds, accuracies, latest)
    else:
        lockstep = Lockstep(objectives, folds, accuracies, route is _Route.SCREENED, latest)
        lockstep.can_go_on = route in (_Route.HESSIAN, _Route.SCREENED)
    families = [member.problem.objective.family for member in team]
    for first, last in _batches(alphas, length, _WIDEST if route is _Route.SCREENED else np.inf):
        # Far from its start, a wide quadratic model is a poor guide, and a dear one.
        is_far = route is _Route.SCREENED and first and alphas[first - 1] > _WIDEST * alphas[first]
        if is_far and not objectives[0].has_constant_hessian:
            found: list[list[Outcome | None]] = [[None]] * (last - first)
        else:
            found = lockstep.advance(alphas[first:last])
        for position, outcomes in enumerate(found, first):
            for k, (member, outcome) in enumerate(zip(team, outcomes, strict=True)):
                alone = None
                if outcome is None or outcome.stop is not Stop.CONVERGED:
                    problem = member.at(float(alphas[position])).with_family(families[k])
                    solution = solve(
                        problem,
                        chosen := plan(problem),
                        Start(outcome.params if outcome else latest[k]),
                    )
                    families[k], own = (
                        solution.repairs.objective.family,
                        problem.objective.coordinates,
                    )
                    alone = problem.with_family(families[k]), chosen, solution
                    centred = solution.repairs.objective.coordinates.centred(
                        solution.outcome.params
                    )
                    outcome = solution.outcome._replace(
                        params=own.from_centred(own.against_reference(centred))
                    )
                elif is_at_base and position == k == 0:  # A coefficient on the brink stays at 0.
                    outcome = outcome._replace(params=starts[0])
                latest[k] = outcome.params
                loss = (
                    np.nan
                    if member.fold is None
                    else lockstep.held_out_loss(member.fold, latest[k])
                )
                yield Solved(member, position, outcome, loss, alone)
