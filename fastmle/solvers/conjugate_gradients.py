"""Solve H step = -gradient by conjugate gradients, for Hessians too large to form."""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from fastmle.objective.objective import Objective
from fastmle.objective.point import Point

# With less than this share of its square left after centring, a column is in doubt, or constant.
_CANCELLED, _CONSTANT = 1e-10, 1e-24
_MOST_PRODUCTS = 1000


class Diagonal:
    """The inverse of the Hessian's diagonal, for columns centred on their weighted means.

    Sparse columns cannot be centred as they are read, so it is done here.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        assert point.hessian is not None
        coordinates = self._coordinates = objective.coordinates
        squares = coordinates.by_predictor(point.hessian)
        self._means, totals = np.zeros_like(squares), squares[:, :1]
        if 0 in coordinates.columns[:1] and totals.all():
            self._means = coordinates.by_predictor(objective.column_sums(point.params)) / totals
            self._means[:, 0] = 0.0
        centred = squares - self._means**2 * totals
        for k, j in np.argwhere(np.abs(centred) < _CANCELLED * squares):  # A timestamp, say.
            full = np.zeros_like(squares)
            full[k, 0], full[k, j] = -self._means[k, j], 1.0
            direction = coordinates.against_reference(full.ravel())[coordinates.free]
            centred[k, j] = direction @ objective.product(point.params, direction)
        constant = np.abs(centred) <= _CONSTANT * squares
        self.constant = np.tile(constant.all(axis=0), len(squares))[coordinates.free]
        # Repeated entries of a CSR matrix make its squares too small, and so this negative.
        self.squares = np.where(constant, 0.0, np.where(centred > 0, centred, squares))
        self._inverse = np.where(constant, 0.0, 1 / self.squares)

    def on(self, face: np.ndarray) -> "Diagonal":
        """With the parameters outside a mask held still."""
        part, coordinates = copy(self), self._coordinates
        held = coordinates.by_predictor(coordinates.padded(~face)) > 0
        part._inverse = np.where(held, 0.0, self._inverse)
        return part

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """A reference class is treated as any other, or more classes would need more steps."""
        coordinates, tied = self._coordinates, self._coordinates.tied
        rows = coordinates.by_predictor(coordinates.padded(gradient))
        if len(tied):
            rows[0, tied] = -rows[1:, tied].sum(axis=0)
        step = self._inverse * (rows - self._means * rows[:, :1])
        step[:, 0] -= np.vecdot(self._means, step)
        full = coordinates.against_reference(step.ravel()) if len(tied) else step.ravel()
        return full if len(full) == len(gradient) else full[coordinates.free]


class CgStep(NamedTuple):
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
    damping: np.ndarray | None = None,
) -> CgStep:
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
