"""Solve H step = -gradient by conjugate gradients, for Hessians too large to form.

The error is estimated from the least eigenvalue of Lanczos's tridiagonal matrix, which the same
recurrence builds. See Saad (2003), "Iterative Methods for Sparse Linear Systems", section 6.7.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.linalg.blas import daxpy

from fastmle.objective.diagonal import Diagonal
from fastmle.objective.point import Point
from fastmle.solvers.protocol import MatrixFree

_MOST_PRODUCTS = 1000
# A random gradient has a part smaller than this along a given direction once in a thousand times.
_UNLIKELY = 1e-3
# Below this curvature, relative to the diagonal's, columns count as dependent.
DEPENDENT = 1e-9


class CgStep(NamedTuple):
    step: np.ndarray
    residual: np.ndarray
    square: float  # The residual's squared length, in the diagonal's norm.
    softest: float  # The least curvature that was met, relative to the diagonal's.
    is_finished: bool = False

    @property
    def error(self) -> float:
        """The estimated decrement that the step leaves, if the objective is quadratic."""
        return math.sqrt(max(self.square, 0.0) / self.softest)


def _iterates(
    function: MatrixFree,
    point: Point,
    diagonal: Diagonal,
    softest: float,
    damping: np.ndarray | None = None,
) -> Iterator[CgStep]:
    """Yield iterates from a step of 0. Each later one takes a pass, and overwrites the last."""
    step, residual = np.zeros_like(point.gradient), -point.gradient
    direction = diagonal.solve(residual)
    square, carried = float(residual @ direction), 0.0
    # The diagonal of Lanczos's matrix, and the entries beside it.
    middle: list[float] = []
    beside: list[float] = []
    yield CgStep(step, residual, square, softest)
    while square > 0 and len(middle) < _MOST_PRODUCTS:
        product = function.product(point.params, direction)
        if damping is not None:
            product += damping * direction
        curvature = float(direction @ product)
        if not curvature > 1e-14 * square:  # Aliased columns: only rounding points this way.
            return
        length = square / curvature
        step, residual = daxpy(direction, step, a=length), daxpy(product, residual, a=-length)
        scaled = diagonal.solve(residual)
        ratio = max(0.0, float(residual @ scaled)) / square
        direction, square = daxpy(direction, scaled, a=ratio), ratio * square
        middle.append(1 / length + carried)
        least = middle[0]
        if beside:
            least = eigvalsh_tridiagonal(middle, beside, select="i", select_range=(0, 0))[0]
        softest, carried = min(softest, max(least, 1e-14)), ratio / length
        beside.append(np.sqrt(ratio) / length)
        yield CgStep(step, residual, square, softest)


def conjugate_gradients(
    function: MatrixFree,
    point: Point,
    diagonal: Diagonal,
    share: float,
    error: float,
    softest: float,
    damping: np.ndarray | None = None,
) -> CgStep:
    """Iterate until the residual is a `share` of the first, or the step is within `error`."""
    iterates = _iterates(function, point, diagonal, softest, damping)
    found = next(iterates)
    enough = max(share, 1e-13) ** 2 * found.square
    for found in iterates:
        if found.square <= max(enough, error**2 * found.softest):
            return found._replace(is_finished=True)
    return found._replace(is_finished=found.square <= 0)


def find_softest(function: MatrixFree, point: Point, diagonal: Diagonal) -> float | None:
    """The least curvature in any direction, or None if some columns seem to be dependent.

    A step's own solve cannot tell, as a gradient has almost no part along a very soft direction. A
    random one has a part along every direction, and cannot be solved for until all have been met.
    See Kuczyński and Woźniakowski (1992), "Estimating the largest eigenvalue by the power and
    Lanczos algorithms with a random start".
    """
    random = point._replace(gradient=diagonal.noise(np.random.default_rng(0)))
    for found in _iterates(function, random, diagonal, 1.0):
        if found.softest < DEPENDENT:
            break
        if found.square <= _UNLIKELY**2:
            return found.softest
    return None
