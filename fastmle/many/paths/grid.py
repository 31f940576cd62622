"""Where a path begins, and the penalties that it visits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.errors import InputError, InputWarning, warn
from fastmle.families import Family
from fastmle.fitting.options import Options
from fastmle.fitting.plan import plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import solve
from fastmle.fitting.start import Null
from fastmle.many.paths.copies import weighs_by_trials
from fastmle.objective.limits import Limits
from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.solvers.protocol import Start
from fastmle.support.checks import require_number
from fastmle.support.remedies import spelt

MOST_ALPHAS = 10_000
# No ridge sets a coefficient to 0. As in glmnet, its path begins as if l1_ratio were this.
_LEAST_L1_RATIO = 1e-3


def read_alphas(alphas: Any, min_ratio: float | None) -> np.ndarray | int:
    """Check `alphas`, and return a count or the values in decreasing order."""
    if min_ratio is not None:
        require_number("min_ratio", min_ratio, lambda ratio: 0 < ratio < 1, "between 0 and 1")
    if (
        isinstance(alphas, int | np.integer)
        and not isinstance(alphas, bool)
        and 0 < alphas <= MOST_ALPHAS
    ):
        return int(alphas)
    values = np.asarray(alphas)
    is_usable = values.dtype.kind in "fiu" and values.ndim == 1 and 0 < len(values) <= MOST_ALPHAS
    if not (is_usable and np.isfinite(values).all() and (values > 0).all()):
        raise InputError(
            f"{spelt('alphas', alphas)} must be a count, or a list of penalties over 0, with at "
            f"most {MOST_ALPHAS:,} either way. For no penalty, use fit."
        )
    if min_ratio is not None:
        raise InputError(
            f"{spelt('min_ratio')} is for a count of alphas. Leave it out beside their values."
        )
    return np.sort(values.astype(np.float64))[::-1]


def _as_lasso(objective: Objective) -> Objective:
    """Return the objective with its L2 strength moved into the L1 penalty."""
    penalty = objective.penalty
    return replace(objective, penalty=replace(penalty, l1=penalty.l1 + penalty.l2, l2=0.0))


def fit_base(problem: FitProblem, null: Null) -> tuple[Family, np.ndarray]:
    """The fit at an infinite penalty, and its family, which has any estimate of theta."""
    objective = _as_lasso(problem.objective)
    assert objective.lasso is not None
    limits, is_free = objective.limits or Limits.none(objective.size), objective.lasso == 0
    start, has_theta = (
        limits.project(null.params),
        problem.options.family.options.get("theta", 0) is None,
    )
    if objective.penalises_every_column and (start == null.params).all() and not has_theta:
        return objective.family, start
    lower, upper = np.where(is_free, limits.lower, start), np.where(is_free, limits.upper, start)
    for chain in limits.chains:
        lower[chain] = np.maximum.accumulate(lower[chain])
        upper[chain] = np.minimum.accumulate(upper[chain][::-1])[::-1]
    pinned = replace(
        objective,
        limits=Limits(lower, upper, limits.chains),
        penalty=objective.penalty.times(1e-100),
    )
    base = replace(problem, objective=pinned)
    solution = solve(base, plan(base), Start(start))
    return solution.repairs.objective.family, solution.outcome.params


def _largest_pull(point: Point) -> float:
    """The least multiple of its L1 penalty at which no penalised parameter would move."""
    assert point.lasso is not None
    lasso, moves = point.lasso, []
    rising, falling = point._replace(lasso=0 * lasso).one_sided()
    rising[point.params < 0] = falling[point.params > 0] = np.inf  # A bound keeps them from 0.
    for chain, start, stop in point.limits.runs(point.params) if point.limits else ():
        run = chain[start:stop]
        moves += [
            (rising[run[::-1]].cumsum(), lasso[run[::-1]].cumsum()),
            (falling[run].cumsum(), lasso[run].cumsum()),
        ]
        rising[run] = falling[run] = np.inf
    moves += [(rising, lasso), (falling, lasso)]
    return max(float((-slopes / costs)[costs > 0].max(initial=0.0)) for slopes, costs in moves)


def _pull_on_reference(objective: Objective, point: Point) -> float:
    """Give the pull on the first class, which a ridge ties to the others. The slopes of all the
    classes sum to 0."""
    coordinates = objective.coordinates
    if coordinates.n_predictors == 1 or point.lasso is None:
        return 0.0
    slopes, costs = (
        coordinates.by_predictor(coordinates.padded(vector))
        for vector in (point.gradient, point.lasso)
    )
    tied = coordinates.tied[costs[1, coordinates.tied] > 0]
    return float((np.abs(slopes[:, tied].sum(axis=0)) / costs[1, tied]).max(initial=0.0))


def choose_alphas(
    problem: FitProblem, base: np.ndarray, count: int, min_ratio: float | None
) -> np.ndarray:
    options: Options = problem.options
    objective = _as_lasso(problem.objective)
    assert objective.lasso is not None
    if not objective.lasso.any():
        raise InputError("No coefficient is penalised, so there is no path. Use fit.")
    point = objective.evaluate(base)
    # The margin keeps rounding from letting a coefficient in.
    pull = max(_largest_pull(point), _pull_on_reference(objective, point)) * (1 + 1e-10)
    if not pull:
        pull, cause = (
            1e-12,
            "the limits hold each where it is" if objective.limits else "no column tells of y",
        )
        warn(
            InputWarning(
                f"No coefficient moves at any penalty, as {cause}. The alphas are arbitrary."
            )
        )
    if not math.isfinite(pull):
        objective.source.explain_non_finite()
    if min_ratio is None:
        weighting = problem.data.weighting
        has_copies = weighting.replicated or weighs_by_trials(problem.data, options.family)
        n_rows = max(weighting.n_present, weighting.total * has_copies)
        min_ratio = 1e-4 if n_rows > objective.size else 1e-2
        min_ratio *= 1.0 if options.l1 else _LEAST_L1_RATIO
    return pull / (options.l1 or _LEAST_L1_RATIO) * np.geomspace(1.0, min_ratio, count)
