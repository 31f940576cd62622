"""The penalty on one curve of a smooth, as a term of an objective."""

from dataclasses import dataclass, replace

import numpy as np

from fastmle.objective.coordinates import Coordinates

# Up to this multiple of a column's own curvature, a penalty is added to the Hessian. More would
# round the rows' part away, so the rest is kept apart. See `Curvature.stiff`.
_MOST_ADDED = 100.0


@dataclass(frozen=True)
class Roughness:
    """strength / 2 * Σ sizes * (axes @ centred[places])². A straight line is on no axis."""

    label: str  # The label of the smooth that has this curve.
    level: str  # The curve's level of `by`, as the summary shows it, or "".
    places: np.ndarray
    axes: np.ndarray  # Orthonormal rows, from the roughest down.
    sizes: np.ndarray
    strength: float
    usual: float  # Roughly the curvature that the rows give one of the curve's columns.
    squares: float  # What `usual` would be if each row's curvature were 1.

    def times(self, share: float) -> "Roughness":
        return replace(self, strength=share * self.strength, usual=share * self.usual)

    def for_rank(self, size: int) -> "Roughness":
        """Rescale the penalty for finding the rank of a Gram matrix with `size` places. Only what
        it leaves free matters there."""
        sizes, places = np.ones(len(self.sizes)), self.places % size
        return replace(self, places=places, sizes=sizes, strength=self.squares, usual=self.squares)

    def rows(self, coordinates: Coordinates) -> np.ndarray:
        """The axes, as multipliers of the solver's parameters."""
        full = np.zeros((len(self.axes), coordinates.size))
        full[:, self.places] = self.axes
        return coordinates.pulled_back(full)

    def at(self, centred: np.ndarray) -> tuple[float, np.ndarray]:
        along, slopes = self.axes @ centred[self.places], np.zeros(len(centred))
        pulls = self.strength * self.sizes * along
        slopes[self.places] = pulls @ self.axes
        return float(pulls @ along) / 2, slopes

    def product(self, centred: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.at(direction)[1]

    def add_hessian(
        self, centred: np.ndarray, hessian: np.ndarray, coordinates: Coordinates
    ) -> np.ndarray | None:
        whole = self.strength * self.sizes
        added = np.minimum(whole, _MOST_ADDED * self.usual)
        if hessian.ndim == 1:
            hessian[self.places] += whole @ self.axes**2
            return None
        used = np.flatnonzero((rows := self.rows(coordinates)).any(axis=0))
        hessian[np.ix_(used, used)] += (rows[:, used].T * added) @ rows[:, used]
        return np.asarray((rows * np.sqrt(whole - added)[:, None])[whole > added])

    def spent(self, root: np.ndarray) -> float:
        """The degrees of freedom that the penalty takes, from a centred inverse Hessian's root."""
        along = root[:, self.places] @ self.axes.T
        return self.strength * float(np.einsum("ij,ij,j->", along, along, self.sizes))
