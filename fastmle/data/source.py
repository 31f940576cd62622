"""A source is all that a fit knows of its data: it gives sums, subsamples and chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from fastmle.data.arrays import CHUNK, chunks, require_finite
from fastmle.errors import InputError
from fastmle.kernels import passes
from fastmle.kernels.block import Block
from fastmle.kernels.passes import Request, Sums

_PILOT_ROWS = 63
# Samples are made of runs of rows, as single rows would each cost a trip to memory.
_LONGEST_RUN = 256
# With this many strata, a sample of sorted rows is still a fair one.
_SAMPLE_STRATA, _BATCH_STRATA = 256, 32


@dataclass
class Meter:
    rows_read: int = 0


@dataclass(frozen=True)
class MemorySource:
    block: Block
    names: Sequence[str] = ()
    meter: Meter = field(default_factory=Meter)

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    @property
    def n_columns(self) -> int:
        return int(self.block.design.n_columns)

    @property
    def rounding(self) -> np.ndarray:
        """The relative precision to which each column is stored."""
        single = self.block.design.X.dtype == np.float32
        return np.full(self.n_columns, np.finfo(np.float32 if single else np.float64).eps, float)

    def sums(self, request: Request) -> Sums:
        self.meter.rows_read += self.n_rows
        return passes.sums(self.block, request)

    def chunks(self) -> Iterator[Block]:
        """One pass in blocks small enough for NumPy to work on their results."""
        self.meter.rows_read += self.n_rows
        return (self.block.take(rows) for rows in chunks(self.n_rows, 2 * CHUNK))

    def pilot(self) -> Block:
        """A few typical rows, from which to choose each column's centre."""
        weights = self.block.weights
        # Steps of the golden ratio spread evenly, and keep in step with no period in the rows.
        rows = (np.arange(_PILOT_ROWS) * 0.6180339887498949 % 1 * self.n_rows).astype(np.int64)
        if weights is not None and not weights[rows].all():
            present = np.flatnonzero(weights)
            rows = present[rows * len(present) // self.n_rows]
        return self.block.take(rows)

    def without_columns(self) -> "MemorySource":
        return MemorySource(self.block.without_columns())

    def _of_runs(self, starts: np.ndarray, length: int) -> "MemorySource":
        runs = np.column_stack([starts, np.minimum(starts + length, self.n_rows)])
        return replace(self, block=replace(self.block, runs=runs))

    def sample(self, n_rows: int, rng: np.random.Generator) -> "MemorySource":
        """About `n_rows` rows: one run from a random place in each of many even strata."""
        length = max(32, _run_length(n_rows // _SAMPLE_STRATA))
        edges = np.linspace(0, self.n_rows // length, -(-n_rows // length) + 1).astype(np.int64)
        return self._of_runs(rng.integers(edges[:-1], edges[1:]) * length, length)

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator["MemorySource"]:
        """Deal all the rows into batches, each of which gets one run from every stratum."""
        length = _run_length(self.n_rows // (n_batches * _BATCH_STRATA))
        n_strata = -(-self.n_rows // (length * n_batches))
        starts = np.arange(n_strata * n_batches).reshape(n_strata, n_batches) * length
        for batch in rng.permuted(starts, axis=1).T:
            yield self._of_runs(batch[batch < self.n_rows], length)

    def require_finite(self) -> None:
        require_finite(self.block.design.X, "X", self.names)
        require_finite(self.block.y, "y")
        require_finite(self.block.offset, "offset")

    def explain_non_finite(self) -> NoReturn:
        self.require_finite()
        raise InputError(
            "Sums of squares overflow: X, y, weights or offset has values beyond about 1e150. "
            "Rescale them, or drop rows where such a value stands for 'missing'."
        )


def _run_length(wanted: int) -> int:
    """A power of two, so that runs are made of whole tiles."""
    return 1 << min(max(wanted, 1), _LONGEST_RUN).bit_length() - 1
