"""A preconditioner for many classes on correlated columns, where a diagonal needs many steps.

The softmax Hessian is about (the classes' covariance) ⊗ (the columns' covariance), plus the ridge.
Two small eigendecompositions invert that. See Martens and Grosse (2015), "Optimizing neural
networks with Kronecker-factored approximate curvature".
"""

from typing import NamedTuple

import numpy as np

from fastmle.objective.diagonal import Diagonal

# The mean squared eigenvalue of the correlations, which is 1 for independent columns.
_CORRELATED = 1.5


class Spectrum(NamedTuple):
    """A symmetric matrix as vectors @ diag(values) @ vectors.T."""

    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        # Smaller eigenvalues are rounding, and may be negative.
        return cls(np.maximum(values, 1e-13 * values[-1]), vectors)


def column_spectrum(gram: np.ndarray, sizes: np.ndarray, is_centred: bool) -> Spectrum | None:
    """The spectrum of the columns' covariance, in the units where the ridge is the same for all of
    them.

    Return None if the columns are so little correlated that a diagonal does as well.
    """
    moments = gram / gram[0, 0]
    covariance = moments[1:, 1:] - is_centred * np.outer(moments[0, 1:], moments[0, 1:])
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    strength = ((covariance / spread / spread[:, None]) ** 2).sum() / len(spread)
    if not (_CORRELATED < strength < np.inf):
        return None
    return Spectrum.of(covariance / np.outer(sizes, sizes))


class Kronecker(Diagonal):
    """A Diagonal with the same means and intercepts, but a Kronecker inverse for the columns."""

    def __init__(self, diagonal: Diagonal, classes: Spectrum, columns: Spectrum, l2: float) -> None:
        vars(self).update(vars(diagonal))
        self._left, self._right = classes.vectors, columns.vectors
        # Moving all the classes alike changes nothing, so that direction may have any curvature.
        self._values = np.outer(np.maximum(classes.values, classes.values[1]), columns.values) + l2
        # Far-out rows soon lose their curvature, which the columns' covariance does not know. So
        # the product gives only the correlations, and is scaled to the Hessian's own diagonal.
        own = self._left**2 @ self._values @ (self._right**2).T
        self._sizes = np.sqrt(np.where(self.squares[:, 1:] > 0, self.squares[:, 1:] / own, 1.0))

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
