"""The coordinates that solvers work in, and the way back to the caller's units.

A row is `whitening @ (1, x - shift)`. Most fits need only the shift. Parameters outside `free` are
held at 0: the intercept of a model without one, and those that the data does not determine.
Several linear predictors share the rows, and their parameters follow one another.
docs/architecture.md has a diagram of the ways in which parameters are numbered.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

# Beyond this, squares of a column's values would overflow or vanish.
_EXTREME = 1e100


def as_index(places: np.ndarray) -> np.ndarray | slice:
    """Return rising places as a slice if they have no gaps, which NumPy copies far faster."""
    is_run = len(places) and places[-1] - places[0] == len(places) - 1
    return slice(places[0], places[-1] + 1) if is_run else places


@dataclass(frozen=True)
class Coordinates:
    shift: np.ndarray
    free: np.ndarray
    scale: np.ndarray | None = None  # Brings extreme columns into range. Part of `whitening`.
    whitening: np.ndarray | None = None  # Lower triangular.
    n_predictors: int = 1
    # The last places belong to an ordinal model's later thresholds. Centred, each is a step from
    # the intercept. In the caller's units, each is an intercept of its own.
    n_steps: int = 0
    # If each predictor has its own columns: where those start in X, and where the last ones stop.
    edges: tuple[int, ...] = ()

    @classmethod
    def choose(
        cls, pilot: np.ndarray, places: np.ndarray, size: int, fit_intercept: Any, keep_tiny: bool
    ) -> "Coordinates":
        """Choose shifts from some dense rows. Medians resist outliers and keep dummies sparse.

        `fit_intercept` may be an array, which tells for each column of X whether it has one.
        """
        shift, middle = np.zeros(size - 1), len(pilot) // 2
        if has_any := fit_intercept is True or np.any(fit_intercept):
            shift[places] = np.partition(pilot, middle, axis=0)[middle]
            shift *= fit_intercept
        plain = cls(shift, np.arange(not has_any, size))
        ranges = np.abs(pilot - shift[places]).max(axis=0)
        # On a few values, Python's comparisons have less overhead than NumPy's.
        if all(r == 0 or 1 / _EXTREME <= r <= _EXTREME for r in ranges.tolist()):
            return plain
        spread = np.zeros(size - 1)
        spread[places] = ranges
        extreme = (spread > _EXTREME) | ((spread > 0) & (spread < 1 / _EXTREME) & (not keep_tiny))
        if not extreme.any():
            return plain
        scale = np.append(1.0, np.ldexp(1.0, -np.frexp(spread)[1].clip(-1000, 1000) * extreme))
        return replace(plain, scale=scale).unwhitened()

    @property
    def width(self) -> int:
        return len(self.shift) + 1

    @property
    def size(self) -> int:
        return self.n_predictors * (len(self.shift) + 1)

    @property
    def intercepts(self) -> np.ndarray:
        """The places of the intercept and of any later ordinal thresholds."""
        return np.r_[0, self.width - self.n_steps : self.width]

    def with_steps(self, count: int) -> "Coordinates":
        free = np.append(self.free, self.width + np.arange(count))
        scale = None if self.scale is None else np.append(self.scale, np.ones(count))
        shift = np.append(self.shift, np.zeros(count))
        return Coordinates(shift, free, scale, n_steps=count).unwhitened()

    def by_predictor(self, full: np.ndarray) -> np.ndarray:
        width = len(self.shift) + 1
        return full.reshape(*full.shape[:-1], full.shape[-1] // width, width)

    @cached_property
    def free_index(self) -> np.ndarray | slice:
        return as_index(self.free)

    @cached_property
    def is_free(self) -> np.ndarray:
        """A mask of the free parameters, by predictor and place."""
        return self.by_predictor(self.padded(np.ones(len(self.free)))) > 0

    @cached_property
    def columns(self) -> np.ndarray:
        """The places that are free in any predictor."""
        return self.free if self.n_predictors == 1 else np.flatnonzero(self.is_free.any(axis=0))

    @cached_property
    def tied(self) -> np.ndarray:
        """The places where the first predictor is the reference, since only differences count."""
        return np.flatnonzero(self.is_free.any(axis=0) & ~self.is_free[0] & self.has_classes)

    @property
    def has_classes(self) -> bool:
        """Whether there are several predictors that share their columns."""
        return self.n_predictors > 1 and not self.edges

    def for_predictors(self, edges: tuple[int, ...], free: np.ndarray) -> "Coordinates":
        return replace(self, free=free, n_predictors=len(edges) - 1, edges=edges)

    def apart(self) -> list["Coordinates"]:
        """Give each predictor's coordinates, as if it were the only one."""
        return [replace(self.single(), free=np.flatnonzero(mask)) for mask in self.is_free]

    def for_classes(self, count: int, own_coefficients: bool) -> "Coordinates":
        """Give each class a predictor. The first is fixed at 0, but for any `own_coefficients`."""
        first = self.free[self.free > 0] if own_coefficients else self.free[:0]
        free = np.concatenate([first, *(k * self.width + self.free for k in range(1, count))])
        return replace(self, free=free, n_predictors=count)

    def single(self) -> "Coordinates":
        return replace(self, free=self.columns, n_predictors=1, edges=())

    def against_reference(self, full: np.ndarray) -> np.ndarray:
        """Give the same model, with zeros where the first predictor is tied."""
        rows = self.by_predictor(full).copy()
        tied = as_index(self.tied)
        rows[..., tied] -= rows[..., :1, tied].copy()
        return rows.reshape(full.shape)

    def select(self, chosen: np.ndarray) -> tuple["Coordinates", np.ndarray]:
        """Give the coordinates of some columns of X, and which free parameters they keep."""
        places = np.append(0, chosen + 1)
        kept = np.flatnonzero(np.isin(self.free % self.width, places))
        free, scale = np.flatnonzero(self.is_free[:, places]), self.scale
        scale = scale if scale is None else scale[places]
        edges = tuple(chosen.searchsorted(self.edges).tolist())
        chosen_only = replace(self, shift=self.shift[chosen], free=free, scale=scale, edges=edges)
        return chosen_only.unwhitened(), kept

    def unwhitened(self) -> "Coordinates":
        return replace(self, whitening=None if self.scale is None else np.diag(self.scale))

    def whitened(self, lower: np.ndarray) -> "Coordinates":
        """Multiply the free part of each row by a further lower-triangular matrix."""
        whitening = np.zeros((self.size, self.size))
        whitening[self.free] = self.centred(lower)
        return replace(self, whitening=whitening)

    def padded(self, params: np.ndarray) -> np.ndarray:
        """Insert zeros for the fixed parameters. This and the maps below take a matrix by row."""
        if len(self.free) == self.size:
            return params
        full, index = np.empty((*params.shape[:-1], self.size)), self.free_index
        is_tail = isinstance(index, slice) and index.stop == self.size
        full[..., : self.free[0] if is_tail else None] = 0.0
        full[..., index] = params
        return full

    def centred(self, params: np.ndarray) -> np.ndarray:
        """Turn the solver's parameters into multipliers of (1, x - shift)."""
        full = self.padded(params)
        if self.whitening is None:
            return full
        return np.asarray(full.reshape(-1, self.width) @ self.whitening).reshape(full.shape)

    def pulled_back(self, gradient: np.ndarray) -> np.ndarray:
        """Turn a gradient in the centred parameters into one in the solver's parameters."""
        if self.whitening is not None:
            gradient = (gradient.reshape(-1, self.width) @ self.whitening.T).reshape(gradient.shape)
        return gradient[..., self.free_index]

    def from_centred(self, centred: np.ndarray) -> np.ndarray:
        """The inverse of `centred`, for parameters that are 0 outside `free`."""
        if self.whitening is not None and centred[..., self.free].size:
            rows, columns = centred.reshape(-1, self.width).copy(), self.columns
            lower = self.whitening[np.ix_(columns, columns)]
            rows[:, columns] = solve_triangular(lower, rows[:, columns].T, trans="T", lower=True).T
            centred = rows.reshape(centred.shape)
        return centred[..., self.free]

    def uncentre(self, centred: np.ndarray) -> np.ndarray:
        """Turn centred parameters into multipliers of (1, x)."""
        params = centred.reshape(-1, self.width).copy()
        params[:, 0] -= params[:, 1:] @ self.shift
        if self.n_steps:
            params[:, -self.n_steps :] += params[:, :1]
        return params.reshape(centred.shape)

    def centre(self, params: np.ndarray) -> np.ndarray:
        centred = params.reshape(-1, self.width).copy()
        if self.n_steps:
            centred[:, -self.n_steps :] -= centred[:, :1]
        centred[:, 0] += centred[:, 1:] @ self.shift
        return centred.reshape(params.shape)
