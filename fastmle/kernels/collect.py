"""Add up the blocks' partial sums, in a fixed order."""

import numpy as np

from fastmle.kernels.jit.compile import entry
from fastmle.kernels.jit.llvm import LANES, keep_loops_small
from fastmle.kernels.jit.record import tile_at

_BAND = 64


@entry()
def collect(record: int) -> float:
    """Add the blocks' sums to the totals. Return the loss, which is finite only if every sum is."""
    tile, loss, check = tile_at(record), 0.0, 0.0
    totals, grams, size, side = (
        tile.totals,
        tile.total_gram,
        tile.totals.shape[1],
        tile.total_gram.shape[1],
    )
    keep_loops_small()
    for at in range(tile.n_blocks * tile.n_sums):
        tile.at, output = at, at % tile.n_sums
        gradient, extent, gram = tile.gradient, tile.extent, tile.gram
        for lane in range(LANES):
            loss += tile.loss[0, lane]
            for j in range(size):
                totals[1 + output, j] += gradient[j, lane]
                if extent[j, lane] > totals[0, j]:
                    totals[0, j] = extent[j, lane]
        for j in range(side):
            for k in range(j + 1):
                grams[output * side + j, k] += gram[j, k]
    for output in range(tile.n_sums):
        for j in range(size):
            check += 0.0 * totals[1 + output, j]
        for j in range(side):
            check += 0.0 * grams[output * side + j, j]
            for k in range(j):
                grams[output * side + k, j] = grams[output * side + j, k]
    return loss + check


@entry()
def add_transposed(partial: np.ndarray, start: int, stride: int, out: np.ndarray) -> None:
    """out[k, j] = the sum over blocks b of partial[b, start + j * stride + k].

    Adding and then transposing in NumPy takes a quarter longer.
    """
    for top in range(0, out.shape[1], _BAND):
        for k in range(len(out)):
            for j in range(top, min(top + _BAND, out.shape[1])):
                total, at = 0.0, np.uint64(start + j * stride + k)
                for block in range(len(partial)):
                    total += partial[block, at]
                out[k, np.uint64(j)] = total
