"""The step of proximal Newton: minimise a quadratic model plus an L1 penalty, within any limits.

Coordinate descent finds which parameters are 0 or at a limit, but creeps when columns are
correlated. So it alternates with an exact solve for the others, at their present signs. See Lee,
Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastmle.kernels.descent import sweep
from fastmle.objective.limits import Limits
from fastmle.objective.point import Point
from fastmle.solvers.l1.pivoting import is_firm
from fastmle.solvers.lbfgs import Lbfgs

_SWEEPS, _MOST_ROUNDS = 12, 500
# The relative rounding in one entry of the model's gradient.
_GRADIENT_NOISE = 4e-16
# With so little damping, dependent columns give a long step, which ends where one reaches 0.
_LEAST_DAMPING = 1e-15
# A walk of many rank-one changes needs more damping, to keep some digits, unless it is firm.
_WALK_DAMPING = 1e-9


class UnsolvedError(ArithmeticError):
    """The search for the model's optimum ran out of rounds."""


def _gain(hessian: np.ndarray, point: Point, step: np.ndarray) -> float:
    return -point.descent(step) - float(step @ hessian @ step) / 2


def _factorise(hessian: np.ndarray, damping: float) -> np.ndarray:
    while True:
        damped = hessian.copy().T  # LAPACK then needs no copy of its own.
        damped.flat[:: len(damped) + 1] *= 1 + damping
        lower, failed = dpotrf(damped, lower=True, overwrite_a=True, clean=False)
        if not failed or damping > 10:
            return np.asarray(lower)
        damping *= 100


def _walk(
    lower: np.ndarray, start: np.ndarray, slopes: np.ndarray, cell: Limits, most_held: int
) -> tuple[np.ndarray, int]:
    """Head for the minimum, and hold to each wall of the cell that is met on the way.

    Holding to one is a rank-one change to the inverse, so one factorisation serves throughout.
    Returns where the walk ends, and how many walls it holds to.
    """
    size, (lesser, greater) = len(start), cell.pairs

    def room(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x - cell.lower, cell.upper - x, x[greater] - x[lesser]])

    def placed(x: np.ndarray) -> np.ndarray:
        return np.where(held[:size], cell.lower, np.where(held[size : 2 * size], cell.upper, x))

    here, target = start, start - dpotrs(lower, slopes, lower=True)[0]
    changes, held = np.empty((most_held, size)), np.zeros(2 * size + len(lesser), bool)
    for k in range(most_held):
        if not len(crossing := np.flatnonzero(((left := room(target)) < 0) & ~held)):
            return target, k
        spare = np.maximum(room(here)[crossing], 0.0)
        ends = spare / (spare - left[crossing])
        held[wall := crossing[ends.argmin()]], normal = True, np.zeros(size)
        here = placed(here + ends.min() * (target - here))
        if wall < 2 * size:
            normal[wall % size] = 1.0 if wall < size else -1.0
        else:
            normal[cell.pairs[:, wall - 2 * size]] = -1.0, 1.0
        column = dpotrs(lower, normal, lower=True)[0] - (changes[:k] @ normal) @ changes[:k]
        if (softness := float(normal @ column)) <= 0:
            break
        changes[k] = column / math.sqrt(softness)
        target = placed(target - column * (left[wall] / softness))
    return here, most_held


def _cell(point: Point, limits: Limits, is_held: np.ndarray) -> Limits:
    """Give the limits within which the penalty stays linear, for the parameters not held."""
    assert point.lasso is not None
    params, has_kink, (lesser, greater) = point.params, point.lasso > 0, limits.pairs
    lower = np.where(has_kink & (params > 0), np.maximum(limits.lower, 0.0), limits.lower)
    upper = np.where(has_kink & (params < 0), np.minimum(limits.upper, 0.0), limits.upper)
    if limits.chains:
        above, below = is_held[lesser], is_held[greater]
        np.maximum.at(lower, greater[above], params[lesser[above]])
        np.minimum.at(upper, lesser[below], params[greater[below]])
    return Limits(lower, upper, limits.chains)


def _newton_on_face(hessian: np.ndarray, point: Point, limits: Limits) -> np.ndarray:
    """Take a Newton step in which parameters at 0 or at a bound stay, and no sign changes."""
    params, lasso = point.params.copy(), point.lasso
    assert lasso is not None
    is_held = point.is_cornered | (hessian.diagonal() <= 0)
    if not len(face := np.flatnonzero(~is_held)):
        return params
    cell, hessian = _cell(point, limits, is_held).at(face), hessian.take(face, 0).take(face, 1)
    here = Point(params[face], 0.0, point.gradient[face], lasso=lasso[face])
    slopes = here.gradient + lasso[face] * np.sign(here.params)
    lower = _factorise(hessian, _LEAST_DAMPING)
    has_digits = is_firm(lower, hessian.diagonal())
    end, n_held = _walk(lower, here.params, slopes, cell, len(face) if has_digits else 1)
    if n_held and not has_digits:
        further, _ = _walk(_factorise(hessian, _WALK_DAMPING), here.params, slopes, cell, len(face))
        end = max(end, further, key=lambda end: _gain(hessian, here, end - here.params))
    params[face] = end
    return limits.project(params, 1e-13 * np.abs(params - point.params)) if point.limits else params


def _move_runs(hessian: np.ndarray, point: Point) -> None:
    """Coordinate descent for chains, whose equal parameters may have to move together. In place."""
    (params, _, gradient, _, lasso, limits), one = point, np.ones(1)
    assert limits is not None
    assert lasso is not None
    for chain, start, stop in limits.runs(params):
        if not len(moved := start + np.flatnonzero(point.steepest()[chain[start:stop]])):
            continue
        run, before, after = chain[moved], chain[: moved[0]], chain[moved[-1] + 1 :]
        low = one * np.max([*limits.lower[run], *params[before]])
        high = one * np.min([*limits.upper[run], *params[after]])
        line, value, slope = hessian[run].sum(axis=0), params[run[:1]], one * gradient[run].sum()
        sweep(np.full((1, 1), line[run].sum()), one * lasso[run].sum(), low, high, value, slope, 1)
        gradient += (value - params[run[0]]) * line
        params[run] = value


def minimise_model(
    hessian: np.ndarray, point: Point, guess: np.ndarray, precision: float = _GRADIENT_NOISE
) -> tuple[np.ndarray, float]:
    """The optimum of the model about a point, and the decrement of the step to it.

    Parameters are exactly at 0, or at a limit, where they should be. The search begins at `guess`.
    """
    lasso, start, norms = point.lasso, point.params, np.sqrt(hessian.diagonal())
    assert lasso is not None
    limits = point.limits or Limits.none(len(start))
    params = limits.project(guess) if point.limits else guess.copy()
    lower, upper, chained = limits.lower.copy(), limits.upper.copy(), limits.pairs.ravel()
    best, n_idle = -math.inf, 0
    for n_rounds in range(_MOST_ROUNDS):
        gradient = point.gradient + (pull := hessian @ (step := params - start))
        gained, here = (
            -point.descent(step) - float(step @ pull) / 2,
            point._replace(params=params, gradient=gradient),
        )
        n_idle, best = n_idle + (gained <= best + 1e-14 * abs(best)), max(best, gained)
        left, noise = np.abs(here.steepest()), precision * (np.abs(point.gradient) + lasso)
        # |hessian| is at most the outer product of the norms, and that bound is cheap to try first.
        is_done = (left <= noise + precision * norms * (norms @ np.abs(params))).all() and (
            precision > _GRADIENT_NOISE
            or (left <= noise + precision * (np.abs(hessian) @ np.abs(params))).all()
        )
        if n_idle > 1 or (is_done and (n_rounds or precision == _GRADIENT_NOISE)):
            return params, math.sqrt(2 * max(gained, 0.0))
        lower[chained] = upper[chained] = params[chained]
        sweep(hessian, lasso, lower, upper, params, gradient, _SWEEPS)
        if limits.chains:
            _move_runs(hessian, here)
        params = _newton_on_face(hessian, here, limits)
    raise UnsolvedError


def lasso_step(lbfgs: Lbfgs, point: Point) -> tuple[np.ndarray, float]:
    """The StepRule for an L1 penalty, or for limits."""
    params, decrement = minimise_model(np.ascontiguousarray(lbfgs.matrix()), point, point.params)
    return params - point.params, decrement
