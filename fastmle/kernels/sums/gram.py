"""The Gram matrix of one tile, `tile[column, row]`, blocked for registers and cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.jit.compile import stage
from fastmle.kernels.jit.llvm import (
    I64,
    LANES,
    REGISTER,
    call,
    loop,
    operation,
    read,
    totals,
    variable,
    write,
)
from fastmle.kernels.jit.prefetch import emit_fetch

# A block of sums and its operands fit the registers: 16 on AVX2, 32 on AVX-512.
_HEIGHT, _WIDTH = (3, 4) if LANES == 4 else (6, 4)
# For the last few rows of the matrix.
_THIN = (_HEIGHT + 1) // 2
# Blocks overhang the matrix by less than this.
OVERHANG = 8
# So many columns of a tile stay in the L2 cache while all the others pass over them.
_PANEL = 96


def _block_of(height: int) -> Any:
    @operation(types.void)
    def add_block(builder: Any, tile: Any, used: Any, top: Any, left: Any, *rest: Any) -> None:
        """gram[top + a, left + b] += tile[used[top + a]] @ tile[used[left + b]].

        It fetches `n_lines` of the plan, one a step: a burst of them would stall the arithmetic.
        """
        n, gram, plan, ahead, cursor, n_lines = rest

        def starts(first: Any, count: int) -> list[Any]:
            places = (builder.load(used(builder.add(first, I64(k)))) for k in range(count))
            return [tile(place, I64(0)) for place in places]

        rows, columns = starts(top, height), starts(left, _WIDTH)
        zero = REGISTER(None)
        sums = [[variable(builder, zero) for _ in columns] for _ in rows]
        with loop(builder, I64(0), n, LANES) as i:
            step = builder.udiv(i, I64(LANES))
            with builder.if_then(builder.icmp_unsigned("<", step, n_lines)):
                emit_fetch(builder, plan, ahead, builder.add(cursor, step), 1)
            held = [read(builder, builder.gep(row, [i])) for row in rows]
            for b, column in enumerate(columns):
                passing = read(builder, builder.gep(column, [i]))
                for a, values in enumerate(held):
                    total = call(builder, "fmuladd", values, passing, builder.load(sums[a][b]))
                    builder.store(total, sums[a][b])
        for a, line in enumerate(sums):
            four = totals(builder, [builder.load(total) for total in line])
            target = gram(builder.add(top, I64(a)), left)
            write(builder, target, builder.fadd(read(builder, target, four.type), four))

    return add_block


_add_block, _add_thin_block = _block_of(_HEIGHT), _block_of(_THIN)


@operation(types.boolean)
def _move_peak(builder: Any, peaks: Any, extent: Any, j: Any) -> Any:
    """Raise extent[j] to peaks[j] and clear that. Returns whether the column was ever non-zero."""
    peak = read(builder, peaks(j, I64(0)))
    write(builder, peaks(j, I64(0)), REGISTER(None))
    # Not a compare and select, which would become a slow masked store.
    write(
        builder, extent(j, I64(0)), call(builder, "maxnum", peak, read(builder, extent(j, I64(0))))
    )
    positive = builder.bitcast(builder.fcmp_ordered(">", peak, REGISTER(None)), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", positive, positive.type(0))


@stage
def add_gram(
    tile: np.ndarray,
    n: int,
    peaks: np.ndarray,
    used: np.ndarray,
    packed: np.ndarray,
    gram: np.ndarray,
    extent: np.ndarray,
    plan: np.ndarray,
    ahead: int,
    cursor: int,
) -> int:
    """The lower triangle of gram += tile @ tile.T. The tile's `peaks` are moved into `extent`.

    Most dummy columns are all zero in any one tile. The rest are summed in `packed`, and scattered.
    """
    size = 0
    for j in range(len(extent)):
        used[size] = j
        size += _move_peak(peaks, extent, j)
    target = gram if size == len(extent) else packed

    n_blocks = (size // _HEIGHT + 1) * (size // _WIDTH + 1) // 2 + 1
    share = min((len(plan) - cursor) // n_blocks + 1, n // LANES)
    for panel in range(0, size, _PANEL):
        for top in range(panel, size, _HEIGHT):
            for left in range(panel, min(panel + _PANEL, top + _HEIGHT, size), _WIDTH):
                n_lines = min(share, len(plan) - cursor)
                if size - top > _THIN:
                    _add_block(tile, used, top, left, n, target, plan, ahead, cursor, n_lines)
                else:
                    _add_thin_block(tile, used, top, left, n, target, plan, ahead, cursor, n_lines)
                cursor += n_lines

    if size < len(extent):
        for a in range(size + OVERHANG):
            line, source = gram[used[a]], packed[a]
            for b in range(a + 1 if a < size else 0):
                line[np.uint64(used[b])] += source[b]
            for b in range(min(a + 2 * OVERHANG, len(source))):
                source[b] = 0.0
    return cursor
