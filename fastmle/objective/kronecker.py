"""A preconditioner for many classes on correlated columns, where a diagonal needs many steps.

The softmax Hessian is about (the classes' covariance) ⊗ (the columns' covariance), plus the ridge.
Two small eigendecompositions invert that. See Martens and Grosse (2015), "Optimizing neural
networks with Kronecker-factored approximate curvature".
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from fastmle.objective.diagonal import Diagonal


class Spectrum(NamedTuple):
    """A symmetric matrix as vectors @ diag(values) @ vectors.T."""

    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        # Smaller eigenvalues are rounding, and may be negative.
        return cls(np.maximum(values, 1e-13 * values[-1]), vectors)


def column_spectrum(gram: np.ndarray, sizes: np.ndarray, is_centred: bool) -> Spectrum:
    """Of the columns' covariance, in the units where the ridge is the same for all of them."""
    moments = gram / gram[0, 0]
    covariance = moments[1:, 1:] - is_centred * np.outer(moments[0, 1:], moments[0, 1:])
    return Spectrum.of(covariance / np.outer(sizes, sizes))


class Kronecker(Diagonal):
    """It keeps a Diagonal's means and intercepts, and replaces its inverse for the columns."""

    def __init__(
        self, diagonal: Diagonal, classes: Spectrum, columns: Spectrum, sizes: np.ndarray, l2: float
    ) -> None:
        vars(self).update(vars(copy(diagonal)))
        self._left, self._right, self._sizes = classes.vectors, columns.vectors, sizes
        self._values = np.outer(classes.values, columns.values) + l2

    def _divided(self, rows: np.ndarray) -> np.ndarray:
        left, right, step = self._left, self._right, self._inverse * rows
        rotated = left.T @ (rows[:, 1:] / self._sizes) @ right
        step[:, 1:] = left @ (rotated / self._values) @ right.T / self._sizes
        return np.asarray(step)

    def _coloured(self, white: np.ndarray) -> np.ndarray:
        rows = super()._coloured(white)
        rotated = white[:, 1:] * np.sqrt(self._values)
        rows[:, 1:] = self._left @ rotated @ self._right.T * self._sizes
        return rows
