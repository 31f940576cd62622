"""The diagonal preconditioner, for solvers that form no Hessian."""

from collections.abc import Callable
from copy import copy

import numpy as np

from fastmle.objective.coordinates import Coordinates, as_index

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
        diagonal: np.ndarray,
        column_sums: Callable[[], np.ndarray],
        product: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """The two functions take a pass each. See the methods of `Objective` with their names."""
        self._coordinates, squares = coordinates, coordinates.by_predictor(diagonal)
        self._means, totals = np.zeros_like(squares), squares[:, :1]
        if 0 in coordinates.columns[:1] and totals.all():
            self._means = coordinates.by_predictor(column_sums()) / totals
            self._means[:, 0] = 0.0
        centred = squares - self._means**2 * totals
        for k, j in np.argwhere(np.abs(centred) < _CANCELLED * squares):  # As for a timestamp.
            full = np.zeros_like(squares)
            full[k, 0], full[k, j] = -self._means[k, j], 1.0
            direction = coordinates.against_reference(full.ravel())[coordinates.free]
            centred[k, j] = direction @ product(direction)
        constant = np.abs(centred) <= _CONSTANT * squares
        self.constant = np.tile(constant.all(axis=0), len(squares))[coordinates.free]
        # Repeated entries of a CSR matrix make its squares too small, and `centred` negative.
        self.squares = np.where(constant, 0.0, np.where(centred > 0, centred, squares))
        self._inverse = np.where(constant, 0.0, 1 / self.squares)

    def on(self, face: np.ndarray) -> "Diagonal":
        """With the parameters outside a mask held still."""
        part, coordinates = copy(self), self._coordinates
        held = coordinates.by_predictor(coordinates.padded(~face)) > 0
        part._inverse = np.where(held, 0.0, self._inverse)
        return part

    def floor(self, ridge: np.ndarray) -> "Diagonal":
        """With just the ridge for each column. The intercepts keep their own curvature."""
        part, ridge = copy(self), self._coordinates.by_predictor(ridge)
        part._inverse = np.where((ridge > 0) & (self._inverse > 0), 1 / ridge, self._inverse)
        return part

    def _coloured(self, white: np.ndarray) -> np.ndarray:
        return np.asarray(white * np.sqrt(self.squares) * (self._inverse > 0))

    def _divided(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._inverse * rows)

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """A gradient whose part along each direction is standard normal, in this norm."""
        coordinates, tied = self._coordinates, self._coordinates.tied
        rows = self._coloured(rng.standard_normal(self.squares.shape))
        rows[:, tied] -= rows[:, tied].mean(axis=0)
        return np.asarray((rows + self._means * rows[:, :1]).ravel()[coordinates.free])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """A reference class is treated as any other, or more classes would need more steps."""
        coordinates, tied = self._coordinates, self._coordinates.tied
        rows = coordinates.by_predictor(coordinates.padded(gradient))
        if len(tied):
            rows[0, as_index(tied)] = -rows[1:, as_index(tied)].sum(axis=0)
        step = self._divided(rows - self._means * rows[:, :1])
        step[:, 0] -= np.vecdot(self._means, step)
        full = coordinates.against_reference(step.ravel()) if len(tied) else step.ravel()
        return full if len(full) == len(gradient) else full[as_index(coordinates.free)]
