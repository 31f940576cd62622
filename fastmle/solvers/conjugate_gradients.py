"""Solve H step = -gradient by conjugate gradients, for Hessians too large to form.

The error is estimated from the least eigenvalue of Lanczos's tridiagonal matrix, which the same
recurrence builds. See Saad (2003), "Iterative Methods for Sparse Linear Systems", section 6.7.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from fastmle.objective.diagonal import Diagonal
from fastmle.objective.point import Point
from fastmle.solvers.protocol import MatrixFree

_MOST_PRODUCTS = 1000


class CgStep(NamedTuple):
    step: np.ndarray
    error: float  # The estimated decrement that the step leaves, if the objective is quadratic.
    softest: float  # The least curvature that was met, relative to the diagonal's.


def conjugate_gradients(
    function: MatrixFree,
    point: Point,
    diagonal: Diagonal,
    share: float,
    error: float,
    softest: float,
    damping: np.ndarray | None = None,
) -> CgStep:
    """Until the residual is a `share` of the first, or the step is within `error`."""
    step, residual = np.zeros_like(point.gradient), -point.gradient
    direction = diagonal.solve(residual)
    first = square = float(residual @ direction)
    # The diagonal of Lanczos's matrix, and the entries beside it.
    middle: list[float] = []
    beside: list[float] = []
    carried = 0.0
    while square > 0 and len(middle) < _MOST_PRODUCTS:
        product = function.product(point.params, direction)
        if damping is not None:
            product += damping * direction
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
    return CgStep(step, float(np.sqrt(max(square, 0.0) / softest)), softest)
