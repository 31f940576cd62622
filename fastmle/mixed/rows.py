"""The fixed part of a mixed model: the ordinary passes, under any weights of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families import Family
from fastmle.families.linear import Linear
from fastmle.kernels.kinds import Kind
from fastmle.mixed.levels import Levels
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import PADDING, Groups, Request, Sums


@dataclass(frozen=True)
class Rows:
    """The rows, with X in the objective's coordinates. Vectors cover every row, in memory."""

    objective: Objective
    levels: Levels

    @property
    def _source(self) -> LocalSource:
        assert isinstance(self.objective.source, LocalSource)
        return self.objective.source

    def _blocks(self, **vectors: np.ndarray) -> Iterator[Block]:
        for part, (start, stop) in enumerate(pairwise(self._source.edges)):
            own = {name: values[start:stop] for name, values in vectors.items()}
            yield Block(self._source.design(part), own)
            self._source.meter.add(stop - start)

    def _times(self, centred: np.ndarray) -> np.ndarray:
        request = Request(Kind.EACH_ETA, None, centred, self.objective.coordinates.shift)
        parts = [run.each_row(block, request) for block in self._blocks()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @cached_property
    def y(self) -> np.ndarray:
        return np.asarray(self._source.y[:])

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The rows' weights, with 0 for a row that the fixed part predicts perfectly."""
        given, directions = self._source.weights, self.objective.separating
        weights = None if given is None else np.asarray(given[:], np.float64)
        for direction in () if directions is None else directions:
            weights = (np.abs(self._times(direction)) <= 1) * (1.0 if weights is None else weights)
        return weights

    def eta(self, params: np.ndarray) -> np.ndarray:
        eta, offset = self._times(self.objective.coordinates.centred(params)), self._source.offset
        eta = eta if offset is None else eta + offset[:]
        return eta if self.weights is None else np.where(self.weights > 0, eta, 0.0)

    def derivatives(self, family: Family, eta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed loss, and each row's slope and curvature, with its weight."""
        kept, vectors = np.empty((2, len(eta) + PADDING)), {"y": self.y, "offset": eta}
        if self.weights is not None:
            vectors["weights"] = self.weights
        request = Request(Kind.DERIVATIVES, family.loss, np.zeros(1), np.zeros(0), kept=kept)
        loss = run.sums(Block(Design(len(eta), 0), vectors), request).loss
        return loss, kept[1, : len(eta)], kept[0, : len(eta)]

    def _sums(self, kind: Kind, groups: Groups | None = None, **vectors: np.ndarray) -> Sums:
        """The sums of least squares at 0, where a row's slope is -y times its weight."""
        coordinates = self.objective.coordinates
        zeros, shift = np.zeros(coordinates.size), coordinates.shift
        request = Request(kind, Linear().loss, zeros, shift, coordinates.whitening, groups=groups)
        return reduce(Sums.plus, (run.sums(block, request) for block in self._blocks(**vectors)))

    def total(self, values: np.ndarray) -> np.ndarray:
        """X' values."""
        return -self.objective.restrict(self._sums(Kind.GRADIENT, y=values).gradient)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """X'WX, for weights of either sign."""
        if weights.min() < 0:
            return np.asarray(
                self.gram(np.maximum(weights, 0)) - self.gram(np.maximum(-weights, 0))
            )
        return self.objective.restrict(self._sums(Kind.HESSIAN, y=self.y, weights=weights).gram)

    def by_level(self, weights: np.ndarray) -> np.ndarray:
        """Z'WX."""
        levels, free = self.levels, self.objective.coordinates.free_index
        found = np.empty((levels.size, self.objective.size))
        for codes, numbers in zip(levels.own_codes, levels.numbers, strict=True):
            groups = Groups("level", len(numbers))
            found[numbers] = -self._sums(Kind.CLUSTER_SCORES, groups, y=weights, level=codes).gram[
                :, free
            ]
        return found
