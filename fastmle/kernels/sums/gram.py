"""The Gram matrix of one tile, in either precision, blocked for registers and cache.

Rows are not transposed first, as that is faster only with X in cache. Unrolling the loop would gain
nothing, and nor would trimming the diagonal's blocks to triangles.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.arguments import Tile
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import (
    I64,
    LANES,
    NARROW_REGISTER,
    REGISTER,
    add_to,
    address_of,
    call,
    clear,
    loop,
    operation,
    read,
    totals,
    variable,
    write,
)
from fastmle.kernels.jit.prefetch import emit_fetch
from fastmle.kernels.jit.simd import WIDTH

# A block of sums and its operands fit the registers: 16 on AVX2, 32 on AVX-512.
HEIGHT, BREADTH = (3, 4) if LANES == 4 else (6, 4)
# The height of a block for the last few rows of the matrix.
THIN = (HEIGHT + 1) // 2
# Blocks overhang the matrix by less than this.
OVERHANG = 8
# This many columns of a tile stay in the L2 cache while all the others pass over them.
_PANEL = 96


def _block_of(height: int, register: Any) -> Any:
    @operation(types.void)
    def add_block(
        builder: Any, tile: Any, used: Any, other: Any, other_used: Any, *rest: Any
    ) -> None:
        """gram[top + a, left + b] += tile[used[top + a]] @ other[other_used[left + b]].

        It fetches `n_lines` of the plan, one a step: a burst of them would stall the arithmetic.
        """
        top, left, n, gram, plan, ahead, cursor, n_lines = rest

        def starts(tile: Any, used: Any, first: Any, count: int) -> list[Any]:
            places = (builder.load(used(builder.add(first, I64(k)))) for k in range(count))
            return [tile(place, I64(0)) for place in places]

        rows, columns = starts(tile, used, top, height), starts(other, other_used, left, BREADTH)
        zero = register(None)
        sums = [[variable(builder, zero) for _ in columns] for _ in rows]
        with loop(builder, I64(0), n, register.count) as i:
            step = builder.udiv(i, I64(register.count))
            with builder.if_then(builder.icmp_unsigned("<", step, n_lines)):
                emit_fetch(builder, plan, ahead, builder.add(cursor, step), 1)
            held = [read(builder, builder.gep(row, [i]), register) for row in rows]
            for b, column in enumerate(columns):
                passing = read(builder, builder.gep(column, [i]), register)
                for a, values in enumerate(held):
                    total = call(builder, "fmuladd", values, passing, builder.load(sums[a][b]))
                    builder.store(total, sums[a][b])
        for a, line in enumerate(sums):
            four = totals(builder, [builder.load(total) for total in line])
            add_to(builder, gram(builder.add(top, I64(a)), left), four)

    return add_block


add_block, add_thin_block = _block_of(HEIGHT, REGISTER), _block_of(THIN, REGISTER)
_add_narrow, _add_thin_narrow = (_block_of(height, NARROW_REGISTER) for height in (HEIGHT, THIN))


@operation(types.boolean)
def _move_peak(builder: Any, peaks: Any, extent: Any, j: Any) -> Any:
    """Raise extent[j] to peaks[j], and clear the peak. Returns whether the column is non-zero."""
    peak = read(builder, peaks(j, I64(0)))
    write(builder, peaks(j, I64(0)), REGISTER(None))
    # Not a compare and select, which would become a slow masked store.
    write(
        builder, extent(j, I64(0)), call(builder, "maxnum", peak, read(builder, extent(j, I64(0))))
    )
    positive = builder.bitcast(builder.fcmp_ordered(">", peak, REGISTER(None)), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", positive, positive.type(0))


@cache
def add_gram(is_narrow: bool) -> Step:
    def add_gram(tile: Tile) -> None:
        """The lower triangle of gram += scaled @ scaled.T. The `peaks` are moved into `extent`.

        Most dummy columns are all zero in any one tile. The other columns are summed in `packed`.
        """
        scaled, narrow, used, plan, gram = tile.scaled, tile.narrow, tile.used, tile.plan, tile.gram
        n, cursor, ahead, size = (tile.n + WIDTH - 1) & -WIDTH, tile.cursor, tile.planned, 0
        for j in range(tile.params.shape[1]):
            used[size] = j
            size += _move_peak(tile.peaks, tile.extent, j)
        target = gram if size == tile.params.shape[1] else tile.packed

        n_blocks = (size // HEIGHT + 1) * (size // BREADTH + 1) // 2 + 1
        share = min((len(plan) - cursor) // n_blocks + 1, n // (LANES + LANES * is_narrow))
        for panel in range(0, size, _PANEL):
            for top in range(panel, size, HEIGHT):
                for left in range(panel, min(panel + _PANEL, top + HEIGHT, size), BREADTH):
                    count = min(share, len(plan) - cursor)
                    if is_narrow and size - top > THIN:
                        _add_narrow(
                            narrow,
                            used,
                            narrow,
                            used,
                            top,
                            left,
                            n,
                            target,
                            plan,
                            ahead,
                            cursor,
                            count,
                        )
                    elif is_narrow:
                        _add_thin_narrow(
                            narrow,
                            used,
                            narrow,
                            used,
                            top,
                            left,
                            n,
                            target,
                            plan,
                            ahead,
                            cursor,
                            count,
                        )
                    elif size - top > THIN:
                        add_block(
                            scaled,
                            used,
                            scaled,
                            used,
                            top,
                            left,
                            n,
                            target,
                            plan,
                            ahead,
                            cursor,
                            count,
                        )
                    else:
                        add_thin_block(
                            scaled,
                            used,
                            scaled,
                            used,
                            top,
                            left,
                            n,
                            target,
                            plan,
                            ahead,
                            cursor,
                            count,
                        )
                    cursor += count
        tile.cursor = cursor

        if size < tile.params.shape[1]:
            for a in range(size + OVERHANG):
                line, source = gram[used[a]], target[a]
                for b in range(a + 1 if a < size else 0):
                    line[np.uint64(used[b])] += source[b]
                clear(address_of(source, 0), 8 * min(a + 2 * OVERHANG, len(source)))

    return Step(add_gram, int(is_narrow))
