"""The coordinates that solvers work in, and the way back to the caller's units.

A row is `whitening @ (1, x - shift)`. Most fits need only the shift. Parameters outside `free` are
held at 0: the intercept of a model without one, and those that the data does not determine.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

# Beyond this, squares of a column's values would overflow or vanish.
_EXTREME = 1e100


@dataclass(frozen=True)
class Coordinates:
    shift: np.ndarray
    free: np.ndarray
    scale: np.ndarray | None = None  # Brings extreme columns into range. Part of `whitening`.
    whitening: np.ndarray | None = None  # Lower triangular.

    @classmethod
    def choose(
        cls, pilot: np.ndarray, places: np.ndarray, size: int, fit_intercept: bool, penalised: bool
    ) -> "Coordinates":
        """From some rows of the dense columns. Medians resist outliers and keep dummies sparse."""
        shift, spread, middle = np.zeros(size - 1), np.zeros(size - 1), len(pilot) // 2
        if fit_intercept:
            shift[places] = np.partition(pilot, middle, axis=0)[middle]
        plain = cls(shift, np.arange(not fit_intercept, size))
        spread[places] = np.abs(pilot - shift[places]).max(axis=0)
        extreme = (spread > _EXTREME) | ((spread > 0) & (spread < 1 / _EXTREME) & (not penalised))
        if not extreme.any():
            return plain
        scale = np.append(1.0, np.ldexp(1.0, -np.frexp(spread)[1].clip(-1000, 1000) * extreme))
        return replace(plain, scale=scale).unwhitened()

    @property
    def size(self) -> int:
        return len(self.shift) + 1

    def unwhitened(self) -> "Coordinates":
        return replace(self, whitening=None if self.scale is None else np.diag(self.scale))

    def whitened(self, lower: np.ndarray) -> "Coordinates":
        """With the free part of each row multiplied by a further lower-triangular matrix."""
        whitening = np.zeros((self.size, self.size))
        whitening[self.free] = self.centred(lower)
        return replace(self, whitening=whitening)

    def padded(self, params: np.ndarray) -> np.ndarray:
        """With zeros for the fixed parameters. Like those below, it maps each row of a matrix."""
        if len(self.free) == self.size:
            return params
        full = np.zeros((*params.shape[:-1], self.size))
        full[..., self.free] = params
        return full

    def centred(self, params: np.ndarray) -> np.ndarray:
        """As multipliers of (1, x - shift)."""
        return self.padded(params) if self.whitening is None else params @ self.whitening[self.free]

    def from_centred(self, centred: np.ndarray) -> np.ndarray:
        """The inverse, for parameters that are 0 outside `free`."""
        params = centred[..., self.free]
        if self.whitening is None or not params.size:
            return params
        lower = self.whitening[np.ix_(self.free, self.free)]
        return np.asarray(solve_triangular(lower, params.T, trans="T", lower=True).T)

    def uncentre(self, centred: np.ndarray) -> np.ndarray:
        """As multipliers of (1, x)."""
        params = centred.copy()
        params[..., 0] -= centred[..., 1:] @ self.shift
        return params

    def centre(self, params: np.ndarray) -> np.ndarray:
        return replace(self, shift=-self.shift).uncentre(params)
