"""Solve H step = -gradient by conjugate gradients, for Hessians too large to form."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from fastmle.objective import Objective, Point

# With less than this share of its square left after centring, a column is in doubt, or constant.
_CANCELLED, _CONSTANT = 1e-10, 1e-24
_MOST_PRODUCTS = 1000


class Diagonal:
    """The inverse of the Hessian's diagonal, for columns centred on their weighted means.

    Sparse columns cannot be centred as they are read, so it is done here.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        assert point.hessian is not None
        squares, self._means = point.hessian, np.zeros(objective.size)
        if objective.coordinates.free[0] == 0 and squares[0] > 0:
            self._means[0] = 1.0
            self._means = objective.product(point.params, self._means) / squares[0]
            self._means[0] = 0.0
        centred = squares - self._means**2 * squares[0]
        for j in np.flatnonzero(np.abs(centred) < _CANCELLED * squares):  # A timestamp, say.
            direction = np.zeros(objective.size)
            direction[0], direction[j] = -self._means[j], 1.0
            centred[j] = direction @ objective.product(point.params, direction)
        self.constant = np.abs(centred) <= _CONSTANT * squares
        # Repeated entries of a CSR matrix make its squares too small, and so this negative.
        self._inverse = np.where(self.constant, 0.0, 1 / np.where(centred > 0, centred, squares))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = self._inverse * (gradient - self._means * gradient[0])
        step[0] -= self._means @ step
        return np.asarray(step)


class Solution(NamedTuple):
    step: np.ndarray
    error: float  # The estimated decrement that the step leaves, if the objective is quadratic.
    softest: float  # The least curvature that was met, relative to the diagonal's.


def conjugate_gradients(
    objective: Objective,
    point: Point,
    diagonal: Diagonal,
    share: float,
    error: float,
    softest: float,
) -> Solution:
    """Until the residual is a `share` of the first, or the step is within `error`."""
    step, residual = np.zeros(objective.size), -point.gradient
    direction = diagonal.solve(residual)
    first = square = float(residual @ direction)
    # The same recurrence builds Lanczos's tridiagonal matrix, whose eigenvalues are the curvatures.
    middle: list[float] = []
    beside: list[float] = []
    carried = 0.0
    while square > 0 and len(middle) < _MOST_PRODUCTS:
        product = objective.product(point.params, direction)
        curvature = float(direction @ product)
        if not curvature > 1e-14 * square:  # Aliased columns: only rounding points this way.
            break
        length = square / curvature
        step, residual = step + length * direction, residual - length * product
        scaled = diagonal.solve(residual)
        ratio = max(0.0, float(residual @ scaled)) / square
        direction, square = scaled + ratio * direction, ratio * square
        middle.append(1 / length + carried)
        least = (
            eigvalsh_tridiagonal(middle, beside, select="i", select_range=(0, 0))[0]
            if beside
            else middle[0]
        )
        softest, carried = min(softest, max(least, 1e-14)), ratio / length
        beside.append(np.sqrt(ratio) / length)
        if square <= max(max(share, 1e-13) ** 2 * first, error**2 * softest):
            break
    return Solution(step, float(np.sqrt(max(square, 0.0) / softest)), softest)
