"""Sums over rows in the order of a score, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Ranking:
    """Sums by score. Equal scores share a sum, and past `most` scores so does a cell of a grid.

    The grid's width is a power of two, so it does not matter how the rows were cut up.
    """

    # Each piece has, for each cell, its least and greatest scores and then its sums.
    pieces: Sequence[Sequence[np.ndarray]]
    most: float
    width: float = 0.0
    is_sorted: bool = False

    @classmethod
    def of(cls, scores: np.ndarray, values: Sequence[np.ndarray], most: float) -> "Ranking":
        ranking = cls([[scores, scores, *values]], most)
        return ranking.settled() if len(scores) > 2 * most else ranking

    @classmethod
    def in_order(cls, scores: np.ndarray, values: Sequence[np.ndarray]) -> "Ranking":
        """Make an exact ranking of rows that are already sorted."""
        return cls([], math.inf).merged([scores, scores, *values])

    def __add__(self, other: "Ranking") -> "Ranking":
        both = Ranking([*self.pieces, *other.pieces], self.most, max(self.width, other.width))
        return (
            both.settled() if sum(len(piece[0]) for piece in both.pieces) > 2 * self.most else both
        )

    def settled(self) -> "Ranking":
        if self.is_sorted:
            return self
        rows: Any = (
            self.pieces[0]
            if len(self.pieces) == 1
            else [*map(np.concatenate, zip(*self.pieces, strict=True))]
        )
        low = rows[0].take(order := np.argsort(rows[0]))
        return self.merged([low, *(low if row is rows[0] else row.take(order) for row in rows[1:])])

    def merged(self, rows: Sequence[np.ndarray]) -> "Ranking":
        low, width = rows[0], self.width
        while True:
            cells = np.floor(low / width) if width else low
            is_first = np.append(True, cells[1:] != cells[:-1])
            if np.count_nonzero(is_first) <= self.most:
                break
            # No width under the `most`-th largest gap between scores can do.
            least = np.partition(np.diff(low[is_first]), -int(self.most))[-int(self.most)]
            width = max(2 * width, 2.0 ** math.floor(math.log2(max(least / 2, 1e-280))))
        if not is_first.all():
            starts = np.flatnonzero(is_first)
            sums = (np.add.reduceat(row, starts) for row in rows[2:])
            rows = [low[starts], np.maximum.reduceat(rows[1], starts), *sums]
        return replace(self, pieces=[rows], width=width, is_sorted=True)

    @property
    def sums(self) -> Sequence[np.ndarray]:
        """The sums of each cell of a settled ranking, by rising score."""
        return self.pieces[0][2:]

    @property
    def is_mixed(self) -> np.ndarray:
        """Whether each cell holds different scores."""
        return np.asarray(self.pieces[0][0] != self.pieces[0][1])

    def binned(self, n_bins: int) -> np.ndarray:
        """Add up the sums in bins that have about equal shares of the first sum, the weight."""
        weights = self.sums[0]
        before = (np.cumsum(weights) - weights) / weights.sum()
        starts = np.unique(before.searchsorted(np.arange(n_bins) / n_bins - 1e-12))
        return np.array(
            [np.add.reduceat(column, starts[starts < len(weights)]) for column in self.sums]
        )
