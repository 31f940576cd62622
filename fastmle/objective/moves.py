"""What a direction does to each row's linear predictor."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.passes.run import each_row

# These are logits, which the family converts. Past the first, a row's curvature is 0.
_SATURATED = 700.0
# Separated rows are left here, where their probability is 1 to within 2e-16.
_MARGIN = 36.0
# The most linear predictors of a chunk of rows that are held at a time.
_MOST_AT_ONCE = 32


def far_logit(unit: float) -> float:
    """The logit that stands for infinity. A row's loss there is 2e-16 of the usual unit^2."""
    return _MARGIN - 2 * math.log(min(unit, 1.0))


class Moves(NamedTuple):
    """How far a direction moves the rows. Live rows are those that are not saturated."""

    n_moved: int
    unmoved_square: float  # The weighted sum of squares of the other rows' moves.
    live_reach: float
    live_against: float  # The largest move that does not lower its row's loss for ever.
    against: float
    push: float  # The multiple of the direction that takes every moved row to the margin.

    def plus(self, other: "Moves") -> "Moves":
        sums = self.n_moved + other.n_moved, self.unmoved_square + other.unmoved_square
        return Moves(*sums, *np.maximum(self[2:], other[2:]).tolist())


class Ruler(NamedTuple):
    """Measures centred vectors on a source's rows. It is picklable, for Dask's workers."""

    family: Family
    shift: np.ndarray
    separating: np.ndarray | None
    n_predictors: int

    def _etas(self, block: Block, vectors: np.ndarray) -> np.ndarray:
        return each_row(block, Request(Kind.EACH_ETA, None, vectors.ravel(), self.shift))

    def _contrasts(self, block: Block, vector: np.ndarray) -> np.ndarray:
        return self.family.contrasts(self._etas(block, vector), block.y)

    def _chunks(self, source: LocalSource) -> Iterator[tuple[Block, Block, np.ndarray]]:
        """Yield each block, the same without its offset, and weights that are 0 where separated."""
        for block in source.chunks(max(1, self.n_predictors // _MOST_AT_ONCE)):
            bare = Block(block.design, {"y": block.y})
            weights = np.ones(block.n_rows) if block.weights is None else block.weights
            for earlier in () if self.separating is None else self.separating:
                weights = weights * (np.abs(self._contrasts(bare, earlier)) <= 1)
            yield block, bare, weights

    def moves(
        self,
        params: np.ndarray,
        direction: np.ndarray,
        least: float,
        logit: float,
        source: LocalSource,
    ) -> Moves:
        """Measure a direction's moves. Rows moved beyond `least` are to be pushed to `logit`."""
        total = Moves(0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for block, bare, weights in self._chunks(source):
            side = self.family.free_side(block.y)
            saturated, far = self.family.margin(_SATURATED, side), self.family.margin(logit, side)
            move = np.where(weights > 0, self._contrasts(bare, direction), 0.0)
            margin, gain, size = side * self._contrasts(block, params), side * move, np.abs(move)
            against = np.where(side == 0, size, -gain)
            live, moved = margin + np.minimum(gain, 0) < saturated, gain > least
            found = size * live, against * live, against, (far - margin)[moved] / gain[moved]
            unmoved = float((weights * np.where(size > least, 0.0, move) ** 2).sum())
            peaks = (float(values.max(initial=0.0)) for values in found)
            total = total.plus(Moves(int(np.count_nonzero(size > least)), unmoved, *peaks))
        return total

    def squares(self, vectors: np.ndarray, source: LocalSource) -> np.ndarray:
        """For each vector of one predictor's parameters, the weighted sum of its squared etas."""
        total = np.zeros(len(vectors))
        for _, bare, weights in self._chunks(source):
            for first in range(0, len(vectors), _MOST_AT_ONCE):
                some = slice(first, first + _MOST_AT_ONCE)
                etas = self._etas(bare, vectors[some]).reshape(len(weights), -1)[weights > 0]
                total[some] += weights[weights > 0] @ etas**2
        return total

    def class_covariance(self, params: np.ndarray, source: LocalSource) -> np.ndarray:
        """The weighted sum of diag(p) - p p', for each row's probabilities p."""
        total: Any = 0.0
        for block, _, weights in self._chunks(source):
            p = np.nan_to_num(self.family.mean(self._etas(block, params)))
            total = total + np.diag(weights @ p) - (p.T * weights) @ p
        return np.asarray(total)
