"""The step of proximal Newton: minimise a quadratic model plus an L1 penalty.

Coordinate descent finds which parameters are 0, but creeps when columns are correlated. So it
alternates with an exact solve for the others, at their present signs.
"""

import math

import numpy as np
from scipy.linalg.lapack import dposv

from fastmle.kernels.descent import sweep
from fastmle.objective import Point

_SWEEPS, _MOST_ROUNDS = 4, 500
_ROUNDING = 4e-16
# Dependent columns then give a long step, which ends where one of them reaches 0.
_LEAST_DAMPING = 1e-15


class UnsolvedError(ArithmeticError):
    """The rounds ran out."""


def _gain(hessian: np.ndarray, point: Point, step: np.ndarray) -> float:
    return -point.descent(step) - float(step @ hessian @ step) / 2


def _newton_on_face(hessian: np.ndarray, point: Point) -> np.ndarray:
    """A step that changes no sign. The arguments hold only the parameters that may move."""
    assert point.lasso is not None
    damping, failed, diagonal = _LEAST_DAMPING, True, np.diag(hessian.diagonal())
    while failed and damping < 1e3:
        _, step, failed = dposv(hessian + damping * diagonal, -point.steepest(), lower=True)
        damping *= 100
    params = point.params
    crossing = (point.lasso > 0) & (step * params < 0)
    ends = np.where(crossing, -params / np.where(crossing, step, 1.0), math.inf)
    if ends.min() >= 1:
        return np.asarray(step)
    # Going just to the first zero always gains. Going on, and holding each at 0, often gains more.
    lengths = [1.0, *np.sort(ends[ends < 1])[:: 1 + np.count_nonzero(ends < 1) // 8]]
    steps = (np.where(ends <= length, -params, length * step) for length in lengths)
    return max(steps, key=lambda step: _gain(hessian, point, step))


def lasso_step(hessian: np.ndarray, point: Point) -> tuple[np.ndarray, float]:
    """The step, which lands exactly on 0 where it should, and the root of twice its gain."""
    lasso, start, norms = point.lasso, point.params, np.sqrt(hessian.diagonal())
    assert lasso is not None
    params, hessian, gained, n_idle = start.copy(), np.ascontiguousarray(hessian), 0.0, 0
    for _ in range(_MOST_ROUNDS):
        gradient = point.gradient + hessian @ (params - start)
        noise = np.abs(point.gradient) + lasso + norms * (norms @ np.abs(params))
        left = np.abs(point._replace(params=params, gradient=gradient).steepest())
        if n_idle > 1 or (left <= _ROUNDING * noise).all():
            return params - start, math.sqrt(2 * max(gained, 0.0))
        sweep(hessian, lasso, params, gradient, _SWEEPS)
        face = np.flatnonzero(((params != 0) | (lasso == 0)) & (norms > 0))
        if len(face):
            here = Point(params[face], 0.0, gradient[face], lasso=lasso[face])
            params[face] += _newton_on_face(hessian[np.ix_(face, face)], here)
        before, gained = gained, _gain(hessian, point, params - start)
        n_idle += gained <= before * (1 + 1e-14)
    raise UnsolvedError
