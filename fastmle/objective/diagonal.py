"""The diagonal preconditioner, for solvers that form no Hessian."""

from collections.abc import Callable
from copy import copy

import numpy as np
from scipy.linalg.blas import daxpy

from fastmle.objective.coordinates import Coordinates, as_index
from fastmle.objective.point import Curvature

# Centring may cancel most of a column's sum of squares. With less than the first share left, the
# rest is measured by a pass of its own. With less than the second, the column is constant.
_CANCELLED, _CONSTANT = 1e-10, 1e-24


class Diagonal:
    """The inverse of the Hessian's diagonal, for columns centred on their weighted means.

    Sparse columns cannot be centred as they are read, so it is done here.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        curvature: Curvature,
        product: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """`product` is the Hessian times a direction, and takes a pass."""
        assert curvature.column_sums is not None
        self._coordinates, squares = coordinates, coordinates.by_predictor(curvature.values)
        self._means, totals = np.zeros_like(squares), squares[:, :1]
        if 0 in coordinates.columns[:1] and totals.all():
            self._means = coordinates.by_predictor(curvature.column_sums) / totals
            self._means[:, 0] = 0.0
        centred = squares - self._means**2 * totals
        doubtful = np.nonzero(centred <= _CANCELLED * squares)  # There are few, if any.
        is_cancelled = np.abs(centred[doubtful]) < _CANCELLED * squares[doubtful]
        for k, j in np.transpose(doubtful)[is_cancelled]:  # As for a timestamp.
            full = np.zeros_like(squares)
            full[k, 0], full[k, j] = -self._means[k, j], 1.0
            direction = coordinates.against_reference(full.ravel())[coordinates.free]
            centred[k, j] = direction @ product(direction)
        left, whole, constant = centred[doubtful], squares[doubtful], np.zeros(squares.shape, bool)
        constant[doubtful] = np.abs(left) <= _CONSTANT * whole
        self.constant = np.tile(constant.all(axis=0), len(squares))[coordinates.free_index]
        # Repeated entries of a CSR matrix make its squares too small, and `centred` negative.
        centred[doubtful] = np.where(constant[doubtful], 0.0, np.where(left > 0, left, whole))
        self.squares, self._inverse = centred, 1 / centred
        self._inverse[constant] = 0.0

    def on(self, face: np.ndarray) -> "Diagonal":
        """Copy the preconditioner, with the parameters outside the mask `face` held still."""
        part, coordinates = copy(self), self._coordinates
        held = coordinates.by_predictor(coordinates.padded(~face)) > 0
        part._inverse = np.where(held, 0.0, self._inverse)
        return part

    def floor(self, ridge: np.ndarray) -> "Diagonal":
        """Give a copy with just the ridge as each column's curvature. Intercepts keep theirs."""
        part, ridge = copy(self), self._coordinates.by_predictor(ridge)
        part._inverse = np.where((ridge > 0) & (self._inverse > 0), 1 / ridge, self._inverse)
        return part

    def _coloured(self, white: np.ndarray) -> np.ndarray:
        return np.asarray(white * np.sqrt(self.squares) * (self._inverse > 0))

    def _divided(self, rows: np.ndarray) -> np.ndarray:
        """Divide by the curvature. This may overwrite `rows`."""
        return np.multiply(self._inverse, rows, out=rows)

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a gradient whose part along each direction is standard normal, in this norm."""
        coordinates, tied = self._coordinates, self._coordinates.tied
        rows = self._coloured(rng.standard_normal(self.squares.shape))
        rows[:, tied] -= rows[:, tied].mean(axis=0)
        return np.asarray((rows + self._means * rows[:, :1]).ravel()[coordinates.free])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Apply the inverse. The reference class counts as any other, or more classes add steps.

        With a million parameters each new array costs a millisecond, so most of this is in place.
        """
        coordinates, tied = self._coordinates, as_index(self._coordinates.tied)
        full = coordinates.padded(gradient)
        rows = coordinates.by_predictor(full.copy() if full is gradient else full)
        if len(rows) > 1:
            rows[0, tied] = -rows[1:, tied].sum(axis=0)
        for row, means in zip(rows, self._means, strict=True):
            daxpy(means, row, a=-row[0])
        step = self._divided(rows)
        step[:, 0] -= np.vecdot(self._means, step)
        if len(rows) > 1:
            step[1:, tied] -= step[0, tied]
        return step.ravel()[coordinates.free_index]
