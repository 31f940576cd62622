"""Matrix products in registers, each as a value of A in every lane times a vector of B.

They give many classes' predictors and gradients, and the float32 Gram matrix of rows in C order.
"""

from typing import Any

from numba import types

from fastmle.kernels.arguments import CURVATURE, ETA, SLOPE, Tile
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import (
    I64,
    LANES,
    NARROW_REGISTER,
    REGISTER,
    add_to,
    address_of,
    broadcast,
    call,
    keep_loops_small,
    loop,
    operation,
    pointer_to,
    read,
    variable,
)
from fastmle.kernels.jit.prefetch import emit_fetch
from fastmle.kernels.jit.simd import WIDTH, absolute, load, raise_peak, store
from fastmle.kernels.kinds import SUMS_SQUARES

# A block of sums and its operands fit the registers: 16 on AVX2, 32 on AVX-512.
_HEIGHT, _REGISTERS, _THIN_HEIGHT = 6, LANES // 2, 12
NARROW_LANES, _NARROW_HEIGHT = 2 * LANES, 9 if LANES == 8 else 6
# Blocks overhang their matrices by fewer rows than this.
OVERHANG = 16


def _block_of(height: int, width: int, register: Any) -> Any:
    size = 8 * LANES // register.count

    @operation(types.void)
    def add_block(
        builder: Any, c: Any, c_row: Any, a: Any, a_row: Any, a_step: Any, *rest: Any
    ) -> None:
        """C += A @ B, for `height` rows and `width` registers, from addresses and byte strides.

        With four more arguments it fetches `n_lines` of a plan, one a step.
        """
        b, b_row, depth, *fetching = rest

        def at(origin: Any, *terms: tuple[Any, Any]) -> Any:
            for index, stride in terms:
                origin = builder.add(origin, builder.mul(index, stride))
            return pointer_to(builder, origin)

        sums = [[variable(builder, register(None)) for _ in range(width)] for _ in range(height)]
        with loop(builder, I64(0), depth, 1) as k:
            if fetching:
                plan, ahead, cursor, n_lines = fetching
                with builder.if_then(builder.icmp_unsigned("<", k, n_lines)):
                    emit_fetch(builder, plan, ahead, builder.add(cursor, k), 1)
            held = [
                read(builder, at(b, (k, b_row), (I64(j), I64(size * register.count))), register)
                for j in range(width)
            ]
            for m, line in enumerate(sums):
                value = read(builder, at(a, (k, a_step), (I64(m), a_row)), register.element)
                for total, vector in zip(line, held, strict=True):
                    product = broadcast(builder, value, register.count), vector
                    builder.store(call(builder, "fmuladd", *product, builder.load(total)), total)
        for m, line in enumerate(sums):
            for j, total in enumerate(line):
                add_to(
                    builder,
                    at(c, (I64(m), c_row), (I64(j), I64(8 * register.count))),
                    builder.load(total),
                )

    return add_block


_wide, _thin = _block_of(_HEIGHT, _REGISTERS, REGISTER), _block_of(_THIN_HEIGHT, 1, REGISTER)
_narrow_wide = _block_of(_NARROW_HEIGHT, 2, NARROW_REGISTER)
_narrow_thin = _block_of(NARROW_LANES, 1, NARROW_REGISTER)


@Step
def add_predictors(tile: Tile) -> None:
    """eta += params @ copy. `params` ends in rows of zeros, for the blocks that overhang it."""
    params, copy, work = tile.params, tile.copy, tile.work
    size, span = params.shape[1], 8 * work.shape[1]
    for i in range(0, (tile.n + WIDTH - 1) & -WIDTH, _REGISTERS * LANES):
        for k in range(0, tile.n_vectors, _HEIGHT):
            eta, rows = address_of(work, ETA + k, i), address_of(copy, 0, i)
            _wide(eta, span, address_of(params, k, 0), 8 * size, 8, rows, span, size)


@Step
def keep_class(tile: Tile) -> None:
    """Lay an output's slopes, and any curvatures, beside those of the other classes."""
    by_row, work, k, width = tile.by_row, tile.work, tile.output, tile.table.shape[1] // 3
    keep_loops_small()
    for i in range(tile.n):
        by_row[i, k] = work[SLOPE, i]
    if tile.kind & SUMS_SQUARES:
        for i in range(tile.n):
            by_row[i, width + k] = by_row[i, 2 * width + k] = work[CURVATURE, i]


@Step
def add_by_class(tile: Tile) -> None:
    """table += copy @ by_row. For a diagonal, output 1 adds the last third, from a squared copy."""
    table, copy, by_row, n, size = tile.table, tile.copy, tile.by_row, tile.n, tile.params.shape[1]
    split = table.shape[1] // 3 * 2 if tile.kind & SUMS_SQUARES else table.shape[1]
    line, span, across = 8 * table.shape[1], 8 * copy.shape[1], 8 * by_row.shape[1]
    k, stop = (split, table.shape[1]) if tile.output else (0, split)
    while k < stop:
        is_wide = k + _REGISTERS * LANES <= stop
        for j in range(0, size, _HEIGHT if is_wide else _THIN_HEIGHT):
            sums, x, slopes = (
                address_of(table, j, k),
                address_of(copy, j, 0),
                address_of(by_row, 0, k),
            )
            if is_wide:
                _wide(sums, line, x, span, 8, slopes, across, n)
            else:
                _thin(sums, line, x, span, 8, slopes, across, n)
        k += _REGISTERS * LANES if is_wide else LANES


@Step
def square_copy(tile: Tile) -> None:
    copy, extent = tile.copy, tile.extent
    for j in range(tile.params.shape[1]):
        for i in range(0, tile.n, WIDTH):
            x = load(copy, j, i)
            raise_peak(absolute(x), extent, j)
            store(x * x, copy, j, i)


@Step
def add_narrow_gram(tile: Tile) -> None:
    """The lower triangle of gram += narrow.T @ narrow, except for the intercept's square.

    A tile's products are summed in float32, and the tiles' sums in float64.
    """
    narrow, gram, plan, n, p = tile.narrow, tile.gram, tile.plan, tile.n, len(tile.columns)
    line, across, cursor, ahead = 8 * gram.shape[1], 4 * narrow.shape[1], tile.cursor, tile.planned
    n_left = max(0, min(len(plan), n * p // 8 + 1) - cursor)
    share = min(n, n_left // (1 + p * p // (4 * NARROW_LANES * _NARROW_HEIGHT)) + 1)
    for left in range(0, p, 2 * NARROW_LANES):
        top, columns = left, address_of(narrow, 0, left)
        while top <= p:
            sums, rows = address_of(gram, top, left), address_of(narrow, 0, top)
            n_lines = min(share, n_left)
            if top == left or p - left <= NARROW_LANES:
                _narrow_thin(
                    sums, line, rows, 4, across, columns, across, n, plan, ahead, cursor, n_lines
                )
                top += NARROW_LANES
            else:
                _narrow_wide(
                    sums, line, rows, 4, across, columns, across, n, plan, ahead, cursor, n_lines
                )
                top += _NARROW_HEIGHT
            cursor, n_left = cursor + n_lines, n_left - n_lines
