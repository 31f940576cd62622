"""A Source whose parts stay on Dask's workers. Each task runs a LocalSource on its part."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np
from dask.sizeof import sizeof

from fastmle.data.sources.dask.graph import Parts
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.source import PILOT, Pilot, Source, runs_within, sample_runs
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request, Sums

# Limits on the subsample copied to the caller, where its many small passes wait for no scheduler.
MOST_FETCHED_VALUES = 2**22
_FETCHED_SHARE, _FEWEST_FETCHED = 1 / 8, 1024


@sizeof.register(Block)
def _size_of_block(block: Block) -> int:
    """Tell Dask a block's true size, as the scheduler would move a part that seemed small."""
    return sum(
        map(sizeof, [*block.design.dense_columns, block.design.sparse, *block.vectors.values()])
    )


def _on_block(function: Callable[[Any], Any], block: Block, **settings: Any) -> Any:
    return function(LocalSource.of(block.design, block.vectors, **settings))


def _changed(change: Callable[[Design], Design], block: Block) -> Block:
    return replace(block, design=change(block.design))


def _with_vector(name: str, make: Callable[[Any], np.ndarray], block: Block) -> Block:
    return replace(block, vectors={**block.vectors, name: _on_block(make, block)})


def _fetch(runs: np.ndarray, places: np.ndarray, block: Block) -> list[tuple[Block, Any]]:
    rows = np.concatenate([np.zeros(0, np.int64), *(np.arange(*run) for run in runs)])
    source = LocalSource.of(block.design, block.vectors)
    return [(block.take(rows), source.pilot(places) if len(places) else None)]


@dataclass(frozen=True)
class _Fetched(LocalSource):
    """A subsample copied to the caller. A bad value is reported at its place in the whole data."""

    check_whole: Callable[[], None] = lambda: None

    def require_finite(self) -> None:
        self.check_whole()


@dataclass(frozen=True, kw_only=True)
class Partitioned(Source):
    parts: Parts
    typical: Pilot
    some_rows: Design
    fetched: Block | None  # The subsample on the caller's machine, if it is large enough to use.

    is_remote = True

    @classmethod
    def open(
        cls, parts: Parts, sizes: np.ndarray, names: Sequence[str], rng: np.random.Generator
    ) -> "Partitioned":
        """Open the source, and fetch its pilot and subsample in one round.
        `sizes` has each partition's numbers of rows, of rows with weight, and of values."""
        edges, present, values = np.vstack([[0, 0, 0], sizes.cumsum(axis=0)]).T.tolist()
        n_fetched = int(edges[-1] * min(_FETCHED_SHARE, MOST_FETCHED_VALUES / values[-1]))
        is_worthwhile = n_fetched >= _FEWEST_FETCHED
        runs = sample_runs(edges[-1], n_fetched, rng) if is_worthwhile else np.array([[0, 1]])
        ranks = np.floor(PILOT * present[-1]) + 0.5
        places = (
            (ranks[(a < ranks) & (ranks < b)] - a) / max(1, b - a) for a, b in pairwise(present)
        )
        tasks = map(
            partial, repeat(_fetch), (runs_within(runs, *e) for e in pairwise(edges)), places
        )
        blocks, pilots = zip(*parts.map("sample", tasks).total(operator.add), strict=True)
        block, found = Block.join(blocks), zip(*filter(None, pilots), strict=True)
        pilot = Pilot._make(None if v[0] is None else np.concatenate(v) for v in found)
        return cls(
            edges=edges,
            names=names,
            parts=parts,
            typical=pilot,
            some_rows=block.design,
            fetched=block if is_worthwhile else None,
        )

    @property
    def example(self) -> Design:
        return self.some_rows

    def _round(self, job: str, function: Callable[[Any], Any], plus: Any) -> Any:
        runs: dict[int, Any] = dict.fromkeys(self.parts.keys)
        if self.runs is not None:
            within = (runs_within(self.runs, *bounds) for bounds in pairwise(self.edges))
            runs = {
                number: own_runs
                for number, own_runs in zip(runs, within, strict=True)
                if len(own_runs)
            }
        tasks = (
            partial(_on_block, function, names=self.names, runs=own_runs, view=self.view)
            for own_runs in runs.values()
        )
        return self.parts.only(runs).map(job, tasks).total(plus)

    def total(self, function: Callable[[Any], Any], plus: Callable[[Any, Any], Any]) -> Any:
        result = self._round("pass", function, plus)
        self.meter.add(self.n_rows)
        return result

    def sums(self, request: Request) -> Sums:
        return self.total(operator.methodcaller("sums", request), Sums.plus)

    def pilot(self) -> Pilot:
        return self.typical

    def with_vector(self, name: str, makers: Sequence[Callable[[Any], np.ndarray]]) -> Self:
        tasks = (partial(_with_vector, name, make) for make in makers)
        return replace(self, parts=self.parts.map(name, tasks).persist(), fetched=None)

    def with_designs(self, change: Callable[[Design], Design]) -> Self:
        parts = self.parts.map("columns", repeat(partial(_changed, change))).persist()
        return replace(self, some_rows=change(self.some_rows), names=(), parts=parts, fetched=None)

    @property
    def most_sampled(self) -> float:
        return self.fetched.n_rows if self.fetched else 0

    def sample(self, n_rows: int, rng: np.random.Generator) -> "Source":
        if not self.fetched or n_rows > self.fetched.n_rows:
            return super().sample(n_rows, rng)
        block = self.fetched
        fetched = _Fetched.of(
            block.design,
            block.vectors,
            meter=self.meter,
            view=self.view,
            check_whole=self.require_finite,
        )
        return fetched if 2 * n_rows > block.n_rows else fetched.sample(n_rows, rng)

    def require_finite(self) -> None:
        replace(self, runs=None)._round("check", LocalSource.require_finite, lambda *_: None)
