"""A source whose rows are on this machine, in memory or in a spill file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import accumulate, pairwise, repeat
from typing import Any, Self

import numpy as np

from fastmle.data.readers.arrays import (
    CHUNK,
    chunks,
    require_finite,
    require_finite_design,
    row_numbers,
)
from fastmle.data.sources.source import PILOT, Pilot, Source, runs_within
from fastmle.errors import numbered_among
from fastmle.passes import run
from fastmle.passes.block import Block, HasVectors
from fastmle.passes.design import Design
from fastmle.passes.request import Request, Sums


@dataclass(frozen=True)
class LocalSource(Source, HasVectors):
    design: Callable[[int], Design]  # Gives a part's design, which may be loaded on demand.
    # Arrays over all the rows, or anything that can be sliced into arrays.
    vectors: Mapping[str, Any]
    row_numbers: Any = None  # After a filter, each row's number in the caller's data, if known.

    @classmethod
    def of(cls, design: Design, vectors: Mapping[str, Any], **others: Any) -> Self:
        return cls(lambda _: design, vectors, design.picks, edges=(0, design.n_rows), **others)

    @property
    def example(self) -> Design:
        return self.design(0)

    def _load(self) -> Iterator[Block]:
        for part, (start, stop) in enumerate(pairwise(self.edges)):
            runs = None if self.runs is None else runs_within(self.runs, start, stop)
            if runs is None or len(runs):
                block = Block(self.design(part), self.vectors_at(slice(start, stop)), runs)
                yield from self.view(block) if self.view else [block]

    @cached_property
    def _only_part(self) -> list[Block]:
        return [*self._load()]

    def blocks(self) -> Iterator[Block]:
        for block in self._only_part if self.n_parts == 1 else self._load():
            yield block
            self.meter.add(block.n_rows)

    def total(self, function: Callable[[Any], Any], plus: Callable[[Any, Any], Any]) -> Any:
        return function(self)

    def sums(self, request: Request) -> Sums:
        return reduce(Sums.plus, map(run.sums, self.blocks(), repeat(request)))

    def chunks(self, finer: int = 1) -> Iterator[Block]:
        """Yield the rows of one pass, in blocks small enough for NumPy to work on their results."""
        for block in self.blocks():
            if block.runs is not None:
                stops, lengths = block.runs[:, 1], block.runs[:, 1] - block.runs[:, 0]
                picks = np.arange(block.n_rows) + (stops - lengths.cumsum()).repeat(lengths)
                block = Block(block.design.keep(picks), block.vectors_at(picks))
            for rows in chunks(block.n_rows, 2 * CHUNK // finer):
                yield block.slice(rows.start, rows.stop)

    def where(self, mask: np.ndarray) -> Self:
        """Keep just the rows where `mask` is true. X is not copied."""
        if mask.all():
            return self
        picks = [row_numbers(mask[start:stop]) for start, stop in pairwise(self.edges)]
        parts = [part for part, rows in enumerate(picks) if len(rows)] or [0]
        design = lru_cache(1)(lambda k: self.design(parts[k]).keep(picks[parts[k]]))
        return replace(  # For a random mask, compress is three times as fast as an index.
            self,
            design=design,
            vectors={name: np.compress(mask, values[:]) for name, values in self.vectors.items()},
            row_numbers=design(0).picks if self.n_parts == 1 else None,
            edges=[0, *accumulate(len(picks[part]) for part in parts)],
        )

    def _pilot_rows(self, places: np.ndarray) -> np.ndarray:
        rows = (places * self.n_rows).astype(np.int64)
        if self.weights is None or self.weights[rows].all():
            return rows
        pieces = list(chunks(self.n_rows))
        counts = np.cumsum([0, *(np.count_nonzero(self.weights[piece]) for piece in pieces)])
        ranks = (places * counts[-1]).astype(np.int64)
        homes = counts.searchsorted(ranks, "right") - 1
        present = {k: pieces[k].start + np.flatnonzero(self.weights[pieces[k]]) for k in {*homes}}
        return np.array(
            [present[k][rank - counts[k]] for k, rank in zip(homes, ranks, strict=True)]
        )

    def pilot(self, places: np.ndarray = PILOT) -> Pilot:
        """Take a few typical rows. `places` are shares of the way through the rows with weight."""
        rows = self._pilot_rows(places)
        bounds = pairwise(rows.searchsorted(self.edges).tolist())
        X = [
            self.design(k).dense_rows(rows[a:b] - self.edges[k])
            for k, (a, b) in enumerate(bounds)
            if b > a
        ]
        offset = None if self.offset is None else self.offset[rows]
        return Pilot(np.concatenate(X) if len(X) > 1 else X[0], self.y[rows], offset)

    def with_vector(self, name: str, makers: Sequence[Callable[[Any], np.ndarray]]) -> Self:
        return replace(self, vectors={**self.vectors, name: makers[0](self)})

    def with_designs(self, change: Callable[[Design], Design]) -> Self:
        return replace(self, design=lru_cache(1)(lambda part: change(self.design(part))), names=())

    def require_finite(self) -> None:
        with numbered_among(self.row_numbers):
            for part, start in enumerate(self.edges[:-1]):
                require_finite_design(self.design(part), self.names, start)
            require_finite(self.y, "y")
            require_finite(self.offset, "offset")
