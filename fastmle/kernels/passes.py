"""Set up a fused pass over a Block, and add its partial sums in a fixed order."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastmle.kernels import arguments as kinds
from fastmle.kernels import parallel, row_major
from fastmle.kernels.arguments import Results, Scratch, Task
from fastmle.kernels.block import Block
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


@dataclass(frozen=True)
class Request:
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
    loss: float
    gradient: np.ndarray
    gram: np.ndarray = _NOTHING  # For CLUSTER_SCORES, one row for each cluster.
    extent: np.ndarray = _NOTHING


def _aligned_zeros(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Arrays that start on cache lines, from one allocation."""
    sizes = [math.prod(shape) for shape in shapes]
    arena = np.zeros(sum(sizes) + 8 * (len(sizes) + 1))
    start, arrays = -arena.ctypes.data % 64 // 8, []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(arena[start : start + size].reshape(shape))
        start += size + -size % 8
    return arrays


def _count_blocks(block: Block, gram_size: int, table_size: int) -> int:
    """From the shape alone, so that sums do not depend on the number of threads."""
    n, size = block.n_rows, block.design.n_columns + 1
    room = _SUMS_ALLOWANCE + _SUMS_SHARE * n * size + 2 * gram_size**2
    by_memory = room / (gram_size**2 + table_size + 4 * LANES * size)
    by_work = n * (size + 16) * (1 + gram_size / 32) / _BLOCK_VALUES
    # Clearing and adding a block's Gram matrix must stay small beside filling it.
    by_gram = n / 1000 if gram_size else n
    return 1 << max(0, int(min(by_memory, by_work, by_gram, _MOST_BLOCKS)).bit_length() - 1)


def _run(block: Block, request: Request) -> Results:
    kind, size = request.kind, block.design.n_columns + 1
    whitening = _NOTHING if request.whitening is None else np.array(request.whitening, order="C")
    limits = _NOTHING if request.limits is None else np.array(request.limits, order="C")
    plain = kind in (kinds.GRADIENT, kinds.EACH_ETA, kinds.EACH_LOSS)
    tiled = not plain or bool(whitening.size or limits.size)
    params = np.array(request.params, np.float64)
    coef = params if tiled else row_major.by_chunk(params[1:])
    bias = np.zeros(size - 1) if kind == kinds.EXACT else -request.shift
    task = Task(kind, request.family, bias, whitening, params, coef, limits, request.replicated, tiled)

    side = size + OVERHANG + -size % 4 if kind in kinds.WITH_GRAM else 0
    table = (size, 2 * WIDTH) if kind == kinds.EXACT else (request.n_clusters, size)
    n_blocks = _count_blocks(block, side, math.prod(table))
    rows = block.describe(tiled, n_blocks)
    n_each = block.n_rows + WIDTH if kind >= kinds.EACH_ETA else 0
    # Rows of a tile that lie a power of two apart would compete for the same cache sets.
    span, lanes = rows.tile_rows + 8, (size + _APART // LANES, LANES)

    with parallel.threads(n_blocks) as n_threads:
        by_block = [(_APART // LANES, LANES), lanes, (len(coef) + _APART,), (side, side), lanes, table]
        by_thread = [(size * tiled, span), (kinds.WORK_ROWS, span), lanes, (side, side)]
        arrays = _aligned_zeros(
            *((n_blocks, *shape) for shape in by_block), *((n_threads, *shape) for shape in by_thread)
        )
        results = Results(*arrays[:6], np.empty(n_each))  # type: ignore[call-arg, arg-type]
        used = np.zeros((n_threads, size + 2 * OVERHANG + _APART), np.int64)
        scratch = Scratch(*arrays[6:], used, np.zeros(1, np.int64))  # type: ignore[call-arg, arg-type]
        scratch.work[:, kinds.INDEX] = np.arange(span)
        parallel.run(rows, task, results, scratch)
    return results


def each_row(block: Block, request: Request) -> np.ndarray:
    return _run(block, request).each[: block.n_rows]


def sums(block: Block, request: Request) -> Sums:
    results, size = _run(block, request), block.design.n_columns + 1
    loss, gradient = float(results.loss.sum()), results.gradient[:, :size].sum(axis=(0, 2))
    if request.kind == kinds.EXACT:
        return Sums(loss, _centre_exactly(results.table, request.shift))
    if request.kind == kinds.CLUSTER_SCORES:
        for table in results.table[1:]:
            results.table[0] += table
        return Sums(loss, gradient, results.table[0])
    if request.kind in kinds.WITH_GRAM:
        lower = results.gram[:, :size, :size].sum(axis=0)
        gram = np.where(np.tri(size, dtype=bool), lower, lower.T)
        return Sums(loss, gradient, gram, results.extent[:, :size].max(axis=(0, 2)))
    if block.design.row_major:
        gradient[1:] += row_major.by_column(results.chunked_gradient.sum(axis=0), size - 1)
    return Sums(loss, gradient)


def _centre_exactly(table: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Subtracting the shift in the kernel would round, so the exact sums are centred here."""
    totals = []
    for parts in table.swapaxes(0, 1).reshape(table.shape[1], -1).tolist():
        high = math.fsum(parts)
        totals.append(Fraction(high) + Fraction(math.fsum([*parts, -high])))
    centred = (total - Fraction(c) * totals[0] for total, c in zip(totals[1:], shift, strict=True))
    return np.array([float(value) for value in (totals[0], *centred)])
