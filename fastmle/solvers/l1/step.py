"""The step of proximal Newton: minimise a quadratic model plus an L1 penalty.

Coordinate descent finds which parameters are 0, but creeps when columns are correlated. So it
alternates with an exact solve for the others, at their present signs. See Lee, Sun and Saunders
(2014), "Proximal Newton-type methods for minimizing composite functions".
"""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastmle.kernels.descent import sweep
from fastmle.objective.point import Point
from fastmle.solvers.lbfgs import Lbfgs

_SWEEPS, _MOST_ROUNDS = 4, 500
# The relative rounding in one entry of the model's gradient.
_GRADIENT_NOISE = 4e-16
# With so little damping, dependent columns give a long step, which ends where one reaches 0.
_LEAST_DAMPING = 1e-15
# A walk of many rank-one changes needs more damping, to keep some digits.
_WALK_DAMPING = 1e-9


class UnsolvedError(ArithmeticError):
    """The rounds ran out."""


def _gain(hessian: np.ndarray, point: Point, step: np.ndarray) -> float:
    return -point.descent(step) - float(step @ hessian @ step) / 2


def _factorise(hessian: np.ndarray, damping: float) -> np.ndarray:
    while True:
        lower, failed = dpotrf(hessian + np.diag(damping * hessian.diagonal()), lower=True)
        if not failed or damping > 10:
            return np.asarray(lower)
        damping *= 100


def _walk(lower: np.ndarray, point: Point, most_held: int) -> tuple[np.ndarray, int]:
    """Head for the minimum at the present signs, and hold at 0 each parameter that gets there.

    Holding one is a rank-one change to the inverse, so one factorisation serves throughout.
    Returns the step, and how many were held.
    """
    assert point.lasso is not None
    start, size = point.params, len(point.params)
    here, signs = start, np.sign(start) * (point.lasso > 0)
    target = start - dpotrs(lower, point.steepest(), lower=True)[0]
    changes, held = np.zeros((most_held, size)), np.zeros(size, bool)
    for k in range(most_held):
        crossing = np.flatnonzero(target * signs < 0)
        if not len(crossing):
            return target - start, k
        ends = here[crossing] / (here - target)[crossing]
        j = crossing[ends.argmin()]
        here, held[j] = here + ends.min() * (target - here), True
        here[held] = 0.0
        column = dpotrs(lower, np.eye(1, size, j)[0], lower=True)[0] - changes[:k, j] @ changes[:k]
        if column[j] <= 0:
            break
        changes[k] = column / math.sqrt(column[j])
        target = np.where(held, 0.0, target - column * (target[j] / column[j]))
    return here - start, most_held


def _newton_on_face(hessian: np.ndarray, point: Point) -> np.ndarray:
    """A step that changes no sign. The arguments hold only the parameters that may move."""
    step, n_held = _walk(_factorise(hessian, _LEAST_DAMPING), point, 1)
    if not n_held:
        return step
    further, _ = _walk(_factorise(hessian, _WALK_DAMPING), point, len(step))
    return max(step, further, key=lambda step: _gain(hessian, point, step))


def lasso_step(lbfgs: Lbfgs, point: Point) -> tuple[np.ndarray, float]:
    """The StepRule for an L1 penalty. Its step lands exactly on 0 where it should."""
    hessian = lbfgs.matrix()
    lasso, start, norms = point.lasso, point.params, np.sqrt(hessian.diagonal())
    assert lasso is not None
    params, hessian, gained, n_idle = start.copy(), np.ascontiguousarray(hessian), 0.0, 0
    sizes = np.abs(hessian)
    for _ in range(_MOST_ROUNDS):
        gradient = point.gradient + hessian @ (params - start)
        noise = np.abs(point.gradient) + lasso + sizes @ np.abs(params)
        left = np.abs(point._replace(params=params, gradient=gradient).steepest())
        if n_idle > 1 or (left <= _GRADIENT_NOISE * noise).all():
            return params - start, math.sqrt(2 * max(gained, 0.0))
        sweep(hessian, lasso, params, gradient, _SWEEPS)
        face = np.flatnonzero(((params != 0) | (lasso == 0)) & (norms > 0))
        if len(face):
            here = Point(params[face], 0.0, gradient[face], lasso=lasso[face])
            params[face] += _newton_on_face(hessian[np.ix_(face, face)], here)
        before, gained = gained, _gain(hessian, point, params - start)
        n_idle += gained <= before * (1 + 1e-14)
    raise UnsolvedError
