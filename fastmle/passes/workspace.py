"""The arrays that one kind of pass over one Block needs."""

import math
from typing import Any

import numpy as np

from fastmle.kernels import parallel
from fastmle.kernels.arguments import ETA, Results, Scratch, Task
from fastmle.kernels.jit.llvm import LANES
from fastmle.kernels.jit.simd import WIDTH
from fastmle.kernels.kinds import (
    OVER_LEVERAGE,
    PER_ROW,
    SUMS_EXACTLY,
    SUMS_GRAM,
    SUMS_SLOPES,
    SUMS_SQUARES,
)
from fastmle.kernels.readers import strided
from fastmle.kernels.readers.entries import SPARE_SLOTS, Sparse
from fastmle.kernels.readers.gather import room_for
from fastmle.kernels.sums.gram import OVERHANG
from fastmle.passes.block import Block
from fastmle.passes.design import Csr, Design
from fastmle.passes.request import Groups
from fastmle.passes.threads import threads

# About 30 microseconds of work: less is not worth waking a thread for.
_BLOCK_VALUES = 2**16
_MOST_BLOCKS = 128
# A kernel cannot be interrupted, so one call does about a quarter of a second of work.
_CALL_VALUES = 2**29
# The blocks' sums may take this many float64s, and a share of X.
_SUMS_ALLOWANCE, _SUMS_SHARE = 2_500_000, 0.01
# Two cache lines of float64s keep the sums of different blocks apart.
_APART = 16
# Threads need far more. A core's prefetcher runs many rows past the end of a tile, and taking a
# neighbour's doubles the time of a pass where the cores share no cache.
_THREADS_APART = 8192
_NO_SLOTS, _NO_FORM = np.zeros(0, np.int64), np.zeros((0, 0))


def _aligned_zeros(
    count: int, shapes: list[Any], room: int = 0
) -> tuple[np.ndarray, list[np.ndarray]]:
    """One allocation, and from it `count` of each shape, starting on cache lines, then `room`."""
    sizes = [count * math.prod(shape) for shape in shapes]
    arena = np.zeros(sum(sizes) + 8 * (len(sizes) + 1) + room)
    start, arrays = -arena.ctypes.data % 64 // 8, []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(arena[start : start + size].reshape(count, *shape))
        start += size + -size % 8
    return arena, arrays


def _count_blocks(
    n_rows: int, row_values: float, row_work: float, size: int, n_outputs: int
) -> int:
    """From the shape alone, so that sums do not depend on the number of threads."""
    by_memory = max(2, (_SUMS_ALLOWANCE + _SUMS_SHARE * n_rows * row_values) / size)
    # Clearing and adding up a block's sums must stay small beside filling them.
    by_work = n_rows * row_work / (_BLOCK_VALUES + 30 * size)
    most = _MOST_BLOCKS if n_outputs <= 4 else _MOST_BLOCKS // 4  # Each output has its own sums.
    return 1 << max(0, int(min(by_memory, by_work, most)).bit_length() - 1)


class Workspace:
    """With `expand` the sparse part is written into the tile, so that the dense steps see all."""

    def __init__(self, block: Block, task: Task, expand: bool, groups: Groups | None) -> None:
        kind, size, tiled, n_outputs = task.kind, task.params.shape[1], task.tiled, task.n_outputs
        design, has_gram = block.design, bool(kind & SUMS_GRAM)
        self._design, self._expand = design, expand
        side = size + OVERHANG + -size % 4 if has_gram else 0
        lanes = (size + _APART // LANES, LANES)
        n_apart = design.n_columns + 1 + SPARE_SLOTS if design.sparse and not expand else 0
        table = (groups.n_groups, size + n_apart) if groups else (0, size)
        if kind & SUMS_EXACTLY:
            table = size, 2 * WIDTH
        elif kind & OVER_LEVERAGE or (kind & SUMS_SQUARES and not has_gram):
            table = lanes
        by_block: list[Any] = [
            (_APART // LANES, LANES),
            lanes,
            (size + 2 * _APART,),
            (side, side),
            lanes,
            table,
        ]
        entries = design.entries_per_row
        # A rough count of a row's operations. It sets only how finely the rows are shared out.
        work = (size + 16) * (1 + side / 32) + 4 * entries * (1 + has_gram * (size + entries) / 4)
        if design.sparse:
            n_slots = n_apart if kind & SUMS_SLOPES else 0
            n_sums = 3 if kind & SUMS_SQUARES else 1
            by_block += [(n_sums, n_slots + _APART), (n_slots * has_gram,) * 2]

        n_values = n_outputs * sum(map(math.prod, by_block))
        self.n_blocks = _count_blocks(
            block.n_rows, size + entries, n_outputs * work, n_values, n_outputs
        )
        self.rows = block.describe(size * tiled, self.n_blocks, groups.name if groups else None)
        work += task.whitening.size / 8 + 8 * size * bool(kind & SUMS_EXACTLY)
        self._n_calls = 1 + int(block.n_rows * n_outputs * work / _CALL_VALUES)
        # Rows of a tile that lie a power of two apart would compete for the same cache sets.
        span = self.rows.tile_rows + 8
        n_tiles, n_etas = tiled * min(2, n_outputs), len(task.params) + len(task.separating) + 1
        tile, rowwise = (size * n_tiles, span), (ETA + n_etas, span)
        gathered = room_for(len(design.columns), span) if self.rows.gather else (0, 0)
        used = (size + 2 * OVERHANG,)
        self._by_thread: list[Any] = [tile, rowwise, lanes, (side, side), used, gathered]
        self._sums, arrays = _aligned_zeros(self.n_blocks * n_outputs, by_block)
        each = np.empty((n_outputs, block.n_rows + WIDTH if kind & PER_ROW else 0))
        self.results, self.sparse_sums = Results._make([*arrays[:6], each]), arrays[6:]
        self._scratch: Scratch | None = None

    def _new_scratch(self, n_threads: int) -> Scratch:
        stride = sum(math.prod(shape) + 8 for shape in self._by_thread) // 8 * 8 + _THREADS_APART
        arrays = _aligned_zeros(1, self._by_thread, (n_threads - 1) * stride)[1]
        tile, work, peaks, packed, used, gathered = (array[0] for array in arrays)
        used, gathered, tickets = (
            used.view(np.int64),
            gathered.view(np.int64),
            np.zeros(1, np.int64),
        )
        return Scratch(tile, work, peaks, packed, used, gathered, tickets, n_threads, 8 * stride)

    def _sparse(
        self, vectors: np.ndarray, form: np.ndarray | None, n_threads: int
    ) -> Sparse | None:
        design: Design = self._design
        if design.sparse is None:
            return None
        coef = np.zeros(((len(vectors) + 1) // 2, design.n_columns + 1 + SPARE_SLOTS, 2))
        coef[:, -1] = np.nan
        for k, vector in enumerate(vectors):
            coef[k // 2, :-SPARE_SLOTS, k % 2] = vector
        if isinstance(design.sparse, Csr):
            table, slots, starts = strided.describe_vectors(design.sparse), _NO_SLOTS, _NO_SLOTS
            table[:, strided.STRIDE] = [array.itemsize for array in design.sparse]
            table[:, strided.PICKED] = design.is_picked(design.sparse.pointers[1:])
            multipliers = table[:0]
        else:
            codes, slots, starts, given = design.sparse
            table, multipliers = map(strided.describe_vectors, (codes, given))
            multipliers = multipliers[: len(given) * any(array is not None for array in given)]
        n, apart = self.rows.tile_rows, _THREADS_APART * (n_threads > 1)
        bounds = np.zeros((n_threads, 2, n + apart + 8), np.int64)
        entries = np.zeros((n_threads, n * len(starts) + apart), np.int64)
        places, (sums, cross) = np.append(0, design.places + 1), self.sparse_sums
        is_csr = isinstance(design.sparse, Csr)
        form = _NO_FORM if form is None else np.pad(np.ascontiguousarray(form), (0, SPARE_SLOTS))
        return Sparse(
            is_csr,
            table,
            multipliers,
            slots,
            starts,
            places,
            self._expand,
            coef,
            form,
            sums,
            cross,
            bounds,
            entries,
            np.zeros((n_threads, n * len(multipliers) + apart)),
        )

    def _call(self, task: Task, scratch: Scratch, sparse: Sparse | None) -> None:
        """Each call adds the next tiles of every block, which keeps the order of additions."""
        rows = self.rows
        if self._n_calls == 1:
            parallel.run(rows, task, self.results, scratch, sparse)
            return
        before = np.append(0, np.cumsum(-(np.diff(rows.runs).ravel() // -rows.tile_rows)))
        n_tiles = np.diff(
            before[len(rows.runs) * np.arange(self.n_blocks + 1) // self.n_blocks]
        ).max()
        length = -(n_tiles // -self._n_calls)
        for first in range(1, n_tiles + 1, length):
            rows.window[:], scratch.tickets[0] = (first, first + length - 1), 0
            parallel.run(rows, task, self.results, scratch, sparse)

    def run(self, task: Task, vectors: np.ndarray, form: np.ndarray | None) -> None:
        """`vectors` are the parameters, and any directions, for all the columns."""
        if self.n_blocks > 1:
            with threads(self.n_blocks) as count:
                self._call(task, self._new_scratch(count), self._sparse(vectors, form, count))
            return
        if self._scratch is None:
            self._scratch = self._new_scratch(1)
        else:
            self._sums.fill(0)
            self._scratch.tickets[0] = 0
        self._call(task, self._scratch, self._sparse(vectors, form, 1))
