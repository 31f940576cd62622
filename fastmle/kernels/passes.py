"""Set up a fused pass over a Block, and add its partial sums in a fixed order."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastmle.kernels import arguments as kinds
from fastmle.kernels import parallel, row_major
from fastmle.kernels.arguments import Results, Scratch, Task
from fastmle.kernels.block import Block
from fastmle.kernels.collect import collect
from fastmle.kernels.gram import OVERHANG
from fastmle.kernels.llvm import LANES
from fastmle.kernels.simd import WIDTH

# About 30 microseconds of work: less is not worth waking a thread for.
_BLOCK_VALUES = 2**16
_MOST_BLOCKS = 128
# The blocks' sums may take this many float64s, and a share of X.
_SUMS_ALLOWANCE, _SUMS_SHARE = 2_500_000, 0.01
# Two cache lines of float64s keep the rows of different threads apart.
_APART = 16
_NOTHING = np.zeros((0, 0))
_UNTILED = (kinds.GRADIENT, kinds.EACH_ETA, kinds.EACH_LOSS)


class Request(NamedTuple):
    """A pass of some `kind` over the rows `whitening @ (1, x - shift)`. See `Task`."""

    kind: int
    family: int
    params: np.ndarray
    shift: np.ndarray
    whitening: np.ndarray | None = None
    limits: np.ndarray | None = None
    replicated: bool = False
    n_clusters: int = 0


class Sums(NamedTuple):
    loss: float  # Not finite if any sum is not.
    gradient: np.ndarray
    gram: np.ndarray  # For CLUSTER_SCORES, one row for each cluster.
    extent: np.ndarray


def _aligned_zeros(count: int, shapes: list[Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    """One allocation, and from it `count` of each shape, starting on cache lines."""
    sizes = [count * math.prod(shape) for shape in shapes]
    arena = np.zeros(sum(sizes) + 8 * (len(sizes) + 1))
    start, arrays = -arena.ctypes.data % 64 // 8, []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(arena[start : start + size].reshape(count, *shape))
        start += size + -size % 8
    return arena, arrays


def _count_blocks(block: Block, gram_size: int, table_size: int) -> int:
    """From the shape alone, so that sums do not depend on the number of threads."""
    n, size = block.n_rows, block.design.n_columns + 1
    room = _SUMS_ALLOWANCE + _SUMS_SHARE * n * size + 2 * gram_size**2
    by_memory = room / (gram_size**2 + table_size + 4 * LANES * size)
    by_work = n * (size + 16) * (1 + gram_size / 32) / _BLOCK_VALUES
    # Clearing and adding a block's Gram matrix must stay small beside filling it.
    by_gram = n / 1000 if gram_size else n
    return 1 << max(0, int(min(by_memory, by_work, by_gram, _MOST_BLOCKS)).bit_length() - 1)


class _Workspace:
    """The arrays that one kind of pass over one Block needs."""

    def __init__(self, block: Block, kind: int, tiled: bool, n_clusters: int) -> None:
        size = block.design.n_columns + 1
        side = size + OVERHANG + -size % 4 if kind in kinds.WITH_GRAM else 0
        table = (size, 2 * WIDTH) if kind == kinds.EXACT else (n_clusters, size)
        self.n_blocks = _count_blocks(block, side, math.prod(table))
        self.rows = block.describe(tiled, self.n_blocks)
        # Rows of a tile that lie a power of two apart would compete for the same cache sets.
        span, lanes = self.rows.tile_rows + 8, (size + _APART // LANES, LANES)
        self._by_thread = [(size * tiled, span), (kinds.WORK_ROWS, span), lanes, (side, side)]
        by_block = [
            (_APART // LANES, LANES),
            lanes,
            (size + 2 * _APART,),
            (side, side),
            lanes,
            table,
        ]
        self._sums, arrays = _aligned_zeros(self.n_blocks, by_block)
        each = np.empty(block.n_rows + WIDTH if kind >= kinds.EACH_ETA else 0)
        self.results = Results._make([*arrays, each])
        self._scratch: Scratch | None = None

    def _new_scratch(self, n_threads: int) -> Scratch:
        arrays = _aligned_zeros(n_threads, self._by_thread)[1]
        used = np.zeros((n_threads, arrays[2].shape[1] + 2 * _APART), np.int64)
        scratch = Scratch._make([*arrays, used, np.zeros(1, np.int64)])
        scratch.work[:, kinds.INDEX] = np.arange(scratch.work.shape[2])
        return scratch

    def run(self, task: Task) -> Results:
        if self.n_blocks > 1:
            with parallel.threads(self.n_blocks) as n_threads:
                parallel.run(self.rows, task, self.results, self._new_scratch(n_threads))
            return self.results
        if self._scratch is None:
            self._scratch = self._new_scratch(1)
        else:
            self._sums.fill(0)
            self._scratch.tickets[0] = 0
        parallel.run(self.rows, task, self.results, self._scratch)
        return self.results


def _run(block: Block, request: Request) -> Results:
    kind = request.kind
    whitening = _NOTHING if request.whitening is None else np.array(request.whitening, order="C")
    limits = _NOTHING if request.limits is None else np.array(request.limits, order="C")
    tiled = kind not in _UNTILED or bool(whitening.size or limits.size)
    params = np.array(request.params, np.float64)
    coef = params if tiled else row_major.by_chunk(params[1:])
    bias = np.zeros_like(request.shift) if kind == kinds.EXACT else -request.shift

    # On a small problem, setting up takes longer than the pass, so Newton's workspace is kept.
    workspace = block.workspaces.get(kind) or _Workspace(block, kind, tiled, request.n_clusters)
    if kind == kinds.HESSIAN and workspace.n_blocks == 1 and len(params) < 100:
        block.workspaces[kind] = workspace
    return workspace.run(
        Task(kind, request.family, bias, whitening, params, coef, limits, request.replicated, tiled)
    )


def each_row(block: Block, request: Request) -> np.ndarray:
    return _run(block, request).each[: block.n_rows]


def sums(block: Block, request: Request) -> Sums:
    results, kind, size = _run(block, request), request.kind, block.design.n_columns + 1
    gradient, extent = np.zeros(size), np.zeros(size)
    gram = np.zeros((size, size)) if kind in kinds.WITH_GRAM else _NOTHING
    loss = collect(results, gradient, gram, extent)
    if kind == kinds.EXACT:
        gradient = _centre_exactly(results.table, request.shift)
    elif kind == kinds.CLUSTER_SCORES:
        gram = results.table[0]
        for table in results.table[1:]:
            gram += table
    elif kind == kinds.GRADIENT and block.design.row_major:
        gradient[1:] += row_major.by_column(results.chunked_gradient.sum(axis=0), size - 1)
        loss += 0.0 * gradient.sum()
    return Sums(float(loss), gradient, gram, extent)


def _centre_exactly(table: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Subtracting the shift in the kernel would round, so the exact sums are centred here."""
    totals = []
    for parts in table.swapaxes(0, 1).reshape(table.shape[1], -1).tolist():
        high = math.fsum(parts)
        totals.append(Fraction(high) + Fraction(math.fsum([*parts, -high])))
    centred = (total - Fraction(c) * totals[0] for total, c in zip(totals[1:], shift, strict=True))
    return np.array([float(value) for value in (totals[0], *centred)])
