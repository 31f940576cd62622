"""A source is all that a fit knows of its data: it gives sums, subsamples and chunks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from itertools import pairwise, repeat
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from fastmle.data.readers.arrays import CHUNK, chunks, require_finite, require_finite_design
from fastmle.data.readers.sparse import without_repeats
from fastmle.errors import InputError
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Csr, Design
from fastmle.passes.request import Request, Sums

# Steps of the golden ratio spread evenly, and keep in step with no period in the rows.
PILOT = np.sort(np.arange(63) * 0.6180339887498949 % 1)
# Samples are made of runs of rows, as single rows would each cost a trip to memory.
_LONGEST_RUN = 256
# With this many strata, a sample of sorted rows is still a fair one.
_SAMPLE_STRATA, _BATCH_STRATA = 256, 32


@dataclass
class Meter:
    rows_read: int = 0
    on_read: Callable[[int], None] | None = None

    def add(self, n_rows: int) -> None:
        self.rows_read += n_rows
        if self.on_read:
            self.on_read(self.rows_read)


class Pilot(NamedTuple):
    """A few typical rows of the dense columns, of y and of the offset."""

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray | None


@dataclass(frozen=True)
class Source:
    """Part k of the data is the rows edges[k]:edges[k + 1]. Its design may be loaded on demand."""

    design: Callable[[int], Design]
    edges: Sequence[int]
    # Arrays over all the rows, or anything that can be sliced into arrays.
    y: Any = None
    weights: Any = None
    offset: Any = None
    cluster: Any = None
    names: Sequence[str] = ()
    runs: np.ndarray | None = None  # In order. None is all the rows.
    meter: Meter = field(default_factory=Meter)

    is_remote: ClassVar[bool] = False  # Whether every pass waits for a scheduler.

    @classmethod
    def of(cls, design: Design, *vectors: Any) -> Self:
        return cls(lambda _: design, (0, design.n_rows), *vectors)

    @property
    def n_rows(self) -> int:
        return self.edges[-1] if self.runs is None else int(np.diff(self.runs).sum())

    @property
    def n_parts(self) -> int:
        return len(self.edges) - 1

    @property
    def rounding(self) -> np.ndarray:
        """The relative precision to which each column is stored."""
        design = self.design(0)
        single = np.zeros(design.n_columns, bool)
        if isinstance(design.sparse, Csr):
            single[:] = design.sparse.values.dtype == np.float32
        elif isinstance(design.dense, np.ndarray):
            single[:] = design.dense.dtype == np.float32
        else:
            single[design.places] = [column.dtype == np.float32 for column in design.dense]
        return np.where(single, 2.0**-23, 2.0**-52)

    def _load(self) -> Iterator[Block]:
        vectors = (self.y, self.weights, self.offset, self.cluster)
        for part, (start, stop) in enumerate(pairwise(self.edges)):
            runs = None if self.runs is None else runs_within(self.runs, start, stop)
            if runs is not None and not len(runs):
                continue
            y, weights, offset, cluster = (v if v is None else v[start:stop] for v in vectors)
            yield Block(self.design(part), y, weights, offset, cluster, runs)

    @cached_property
    def _only_block(self) -> Block:
        return next(self._load())

    def _blocks(self) -> Iterator[Block]:
        for block in [self._only_block] if self.n_parts == 1 else self._load():
            yield block
            self.meter.add(block.n_rows)

    def total(self, function: Callable[["Source"], Any], plus: Callable[[Any, Any], Any]) -> Any:
        """The sum of a function of the rows. It runs where they lie, so it must be picklable."""
        return function(self)

    def sums(self, request: Request) -> Sums:
        return reduce(Sums.plus, map(run.sums, self._blocks(), repeat(request)))

    def chunks(self) -> Iterator[Block]:
        """One pass in blocks small enough for NumPy to work on their results."""
        for block in self._blocks():
            yield from (
                block.slice(rows.start, rows.stop) for rows in chunks(block.n_rows, 2 * CHUNK)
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
        """`places` are shares of the way through the rows."""
        rows = self._pilot_rows(places)
        bounds = pairwise(rows.searchsorted(self.edges))
        X = [
            self.design(k).dense_rows(rows[a:b] - self.edges[k])
            for k, (a, b) in enumerate(bounds)
            if b > a
        ]
        return Pilot(
            np.concatenate(X), self.y[rows], None if self.offset is None else self.offset[rows]
        )

    def without_columns(self) -> "Source":
        edges = self.edges
        return Source(
            lambda k: Design(edges[k + 1] - edges[k], 0), edges, self.y, self.weights, self.offset
        )

    def _with_designs(self, change: Callable[[Design], Design]) -> "Source":
        return replace(self, design=lru_cache(1)(lambda part: change(self.design(part))), names=())

    def select(self, chosen: np.ndarray) -> "Source":
        return self._with_designs(lambda design: design.select(chosen))

    def without_repeats(self) -> "Source":
        """For a DIAGONAL pass that must be exact."""
        return (
            self._with_designs(without_repeats) if isinstance(self.design(0).sparse, Csr) else self
        )

    @property
    def most_sampled(self) -> float:
        """The most rows in a sample whose passes are cheap."""
        return math.inf

    def sample(self, n_rows: int, rng: np.random.Generator) -> "Source":
        return replace(self, runs=sample_runs(self.n_rows, n_rows, rng))

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator["Source"]:
        """Deal all the rows into batches, each of which gets one run from every stratum."""
        length = _run_length(self.n_rows // (n_batches * _BATCH_STRATA))
        n_strata = -(-self.n_rows // (length * n_batches))
        starts = np.arange(n_strata * n_batches).reshape(n_strata, n_batches) * length
        for batch in rng.permuted(starts, axis=1).T:
            yield replace(self, runs=_runs(batch[batch < self.n_rows], length, self.n_rows))

    def require_finite(self) -> None:
        for part, start in enumerate(self.edges[:-1]):
            require_finite_design(self.design(part), self.names, start)
        require_finite(self.y, "y")
        require_finite(self.offset, "offset")

    def explain_non_finite(self) -> NoReturn:
        self.require_finite()
        raise InputError(
            "Sums of squares overflow: X, y, weights or offset has values beyond about 1e150. "
            "Rescale them, or drop rows where such a value stands for 'missing'."
        )


def _runs(starts: np.ndarray, length: int, n_rows: int) -> np.ndarray:
    return np.column_stack([starts, np.minimum(starts + length, n_rows)])


def sample_runs(n_rows: int, n_wanted: int, rng: np.random.Generator) -> np.ndarray:
    """About `n_wanted` rows: one run from a random place in each of many even strata."""
    length = max(32, _run_length(n_wanted // _SAMPLE_STRATA))
    edges = np.linspace(0, n_rows // length, -(-n_wanted // length) + 1).astype(np.int64)
    return _runs(rng.integers(edges[:-1], edges[1:]) * length, length, n_rows)


def runs_within(runs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Counted from `start`."""
    first, last = runs[:, 1].searchsorted(start, "right"), runs[:, 0].searchsorted(stop)
    return runs[first:last].clip(start, stop) - start


def _run_length(wanted: int) -> int:
    """A power of two, so that runs are made of whole tiles."""
    return 1 << min(max(wanted, 1), _LONGEST_RUN).bit_length() - 1
