"""The rows in the order of their groups. Only a batch of groups is copied at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.terms.keys import Grouping
from fastmle.expression.values import Coded
from fastmle.kernels.groups.graphs import sort_rows
from fastmle.passes.block import Block

# A batch of this many rows stays in cache, and outweighs Python's work on it.
_BATCH_ROWS = 2**17
# A batch visits every part of the source, so a source with several parts gets few batches.
_MOST_BATCHES_OF_PARTS = 32


def _at(values: Any, part: slice, rows: np.ndarray) -> np.ndarray:
    """The numbers or codes of any kind of vector, at some rows."""
    return np.asarray((values.codes if isinstance(values, Coded | Grouping) else values)[part])[
        rows
    ]


def take(source: LocalSource, rows: np.ndarray) -> Block:
    """A copy of some rows, in the order given. Its vectors are bare codes."""

    def from_part(part: int, own: np.ndarray) -> Block:
        span = slice(*source.edges[part : part + 2])
        vectors = {name: _at(values, span, own) for name, values in source.vectors.items()}
        return Block(source.design(part).take(own), vectors)

    if source.n_parts == 1:
        block = from_part(0, rows)
    else:
        order = np.argsort(rows)
        bounds = pairwise(rows.searchsorted(source.edges, sorter=order).tolist())
        pieces = [
            from_part(k, rows[order[a:b]] - source.edges[k])
            for k, (a, b) in enumerate(bounds)
            if b > a
        ]
        block = Block.join(pieces).take(np.argsort(order))
    return Block.join([block]) if block.design.sparse else block


def source_of(source: LocalSource, block: Block) -> LocalSource:
    """Make a source from a Block that `take` made, with the labels of its codes restored."""
    vectors: dict[str, Any] = {**block.vectors}
    for name, values in source.vectors.items():
        if isinstance(values, Grouping):  # A group may have few of the clusters.
            vectors[name] = values._replace(codes=vectors[name]).without_empty()
        elif isinstance(values, Coded) and name == "y":
            vectors[name] = replace(values, codes=vectors[name])
    return LocalSource.of(block.design, vectors, names=source.names)


@dataclass(frozen=True)
class SortedRows:
    order: np.ndarray  # The rows that have weight, by group and then as they came.
    starts: np.ndarray  # Each group's first place in `order`, and then the length of `order`.
    labels: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, grouping: Grouping, weights: Any) -> "SortedRows":
        codes, count = grouping.codes, grouping.n_groups
        if weights is not None:
            codes = np.where(weights[:] > 0, codes, np.int32(count))
        starts = np.zeros(count + 3, np.int64)
        sort_rows(codes, starts, order := np.empty(len(codes), np.int64))
        used = np.flatnonzero(np.diff(starts[: count + 1]))
        labels = tuple(values[used] for values in grouping.labels)
        return cls(order[: starts[count]], starts[np.append(used, count)], labels)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def batches(self, groups: np.ndarray, source: LocalSource) -> list[np.ndarray]:
        """Split some groups' numbers into batches, by their counts of rows."""
        least = source.n_rows // _MOST_BATCHES_OF_PARTS * (source.n_parts > 1)
        batch = np.cumsum(self.sizes[groups]) // max(_BATCH_ROWS, least)
        return np.split(groups, 1 + np.flatnonzero(np.diff(batch))) if len(groups) else []

    def block(self, groups: np.ndarray, source: LocalSource) -> tuple[Block, np.ndarray]:
        """Copy some groups' rows into a block. Also returns where each group starts in the block,
        and where the last stops."""
        firsts, stops = self.starts[groups], self.starts[groups + 1]
        starts = np.append(0, np.cumsum(stops - firsts))
        places: Any = slice(firsts[0], stops[-1])
        if stops[-1] - firsts[0] > starts[-1]:
            places = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(stops - firsts)
        return take(source, self.order[places]), starts

    def sources(self, groups: np.ndarray, source: LocalSource) -> Iterator[tuple[int, LocalSource]]:
        for batch in self.batches(groups, source):
            block, starts = self.block(batch, source)
            for group, rows in zip(batch.tolist(), pairwise(starts.tolist()), strict=True):
                yield group, source_of(source, block.slice(*rows))
