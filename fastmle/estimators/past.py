"""A quadratic that stands for the batches that have gone, and an objective that includes it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.passes.request import Sums


def rough(values: Any) -> Any:
    """The nearest power of 2."""
    return np.exp2(np.log2(values).round())


def replaced(whole: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    whole = whole.copy()
    whole[places] = values
    return whole


class PastBatches(NamedTuple):
    """A quadratic that stands for rows which are gone: their sums, as they were at `centre`."""

    centre: np.ndarray
    sums: Sums  # Its `gram` may be just the diagonal.

    def times(self, vector: np.ndarray) -> np.ndarray:
        gram = self.sums.gram
        return np.asarray(gram @ vector if gram.ndim == 2 else gram * vector)

    @property
    def curvatures(self) -> np.ndarray:
        gram = self.sums.gram
        return gram.diagonal() if gram.ndim == 2 else gram

    @classmethod
    def none(cls, size: int) -> "PastBatches":
        """Return a diagonal quadratic that stands for no rows."""
        return cls(np.zeros(size), Sums(0.0, np.zeros(size), np.zeros(size), np.zeros(size)))

    def at(self, places: np.ndarray) -> "PastBatches":
        """Restrict a diagonal quadratic to some parameters, with the others held at its centre."""
        loss, *arrays = self.sums[:4]
        return PastBatches(self.centre[places], Sums(loss, *(array[places] for array in arrays)))

    def updated(self, places: np.ndarray, part: "PastBatches") -> "PastBatches":
        """Return a copy with `part`, a later version of `at(places)`, put back at `places`."""
        pairs = zip((self.centre, *self.sums[1:4]), (part.centre, *part.sums[1:4]), strict=True)
        centre, *arrays = (replaced(whole, places, values) for whole, values in pairs)
        return PastBatches(centre, Sums(part.sums.loss, *arrays))

    def shifted(self, move: np.ndarray) -> "PastBatches":
        """Return the same quadratic, with `move` added to the shift of the columns. A diagonal
        Hessian is left as it is."""

        def of_sums(sums: np.ndarray) -> np.ndarray:
            rows = sums.reshape(-1, len(move) + 1)
            return np.asarray(rows - rows[:, :1] * np.append(0.0, move)).reshape(sums.shape)

        centre, gram = self.centre.reshape(-1, len(move) + 1).copy(), self.sums.gram
        centre[:, 0] += centre[:, 1:] @ move
        gram = of_sums(of_sums(gram).T) if gram.ndim == 2 else gram
        sums = self.sums._replace(gradient=of_sums(self.sums.gradient), gram=gram)
        return PastBatches(centre.ravel(), sums)

    def with_rough_extent(self, width: int) -> "PastBatches":
        """Round each extent to its column's root mean square times a power of 2, so that the
        rounding does not depend on units."""
        squares, extent = self.curvatures.reshape(-1, width).sum(axis=0), self.sums.extent
        unit = np.resize(np.sqrt(squares / squares[0]), len(extent))
        unit = np.where((unit > 0) & np.isfinite(unit), unit, 1.0)
        return self._replace(sums=self.sums._replace(extent=unit * rough(extent / unit)))

    def drift(self, params: np.ndarray, width: int) -> np.ndarray:
        """How far `params` move each linear predictor, as a mean that is weighted by curvature."""
        curvatures = self.curvatures[::width]  # The intercepts' curvatures.
        moves = self.times(params - self.centre)[::width]
        return np.asarray(moves / np.where(curvatures > 0, curvatures, np.inf))

    def added_to(self, new: Sums, params: np.ndarray) -> Sums:
        (loss, gradient, gram, extent, _), step = self.sums, params - self.centre
        change = self.times(step)
        loss += float((gradient + change / 2) @ step)
        if not new.gram.size:  # A pass with no Hessian leaves sparse columns out of its extent too.
            gram, extent = new.gram, new.extent
        elif gram.ndim > new.gram.ndim:
            gram = gram.diagonal()
        return new.plus(Sums(loss, gradient + change, gram, extent))


@dataclass(frozen=True)
class WithPast(Objective):
    past: tuple[PastBatches, ...] = ()

    def sums(self, params: np.ndarray, hessian: bool) -> Sums:
        total = super().sums(params, hessian)
        for quadratic in self.past:
            total = quadratic.added_to(total, self.coordinates.padded(params))
        return total

    def _loss_product(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray:
        own = super()._loss_product(params, direction)
        return sum((quadratic.times(direction) for quadratic in self.past), own)
