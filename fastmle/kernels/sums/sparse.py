"""Sums over the entries of a tile's rows. Their cost is in proportion to those entries."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import types

from fastmle.kernels.arguments import COMPLEMENT, CURVATURE, ETA, SLOPE, SPARE, Tile
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import (
    DOUBLE,
    I32,
    I64,
    LANES,
    REGISTER,
    broadcast,
    call,
    flat,
    keep_loops_small,
    larger,
    loop,
    operation,
    read,
    shuffle,
    transposed,
    variable,
    write,
)
from fastmle.kernels.jit.simd import WIDTH, load, muladd, splat, store
from fastmle.kernels.readers.entries import UNROLLED, each_entry, entry, for_storage, reader_of

Function = Callable[[Tile], None]
_COUNTS = 4, 3, 2, 1


@operation(types.void)
def _add_scaled(builder: Any, target: Any, row: Any, factor: Any, source: Any, *rest: Any) -> None:
    """target[row, start:stop] += factor * source[other, start:stop], in whole registers."""
    other, start, stop = rest
    factors = broadcast(builder, factor, LANES)
    with loop(builder, start, stop, LANES) as j:
        total = call(
            builder,
            "fmuladd",
            factors,
            read(builder, source(other, j)),
            read(builder, target(row, j)),
        )
        write(builder, target(row, j), total)


@operation(types.float64)
def _dot(builder: Any, reader: Any, start: Any, stop: Any, coef: Any, step: Any, k: Any) -> Any:
    """Sum value * coef[step * slot + k] over a row's entries."""
    sums = [variable(builder, DOUBLE(0.0)) for _ in range(UNROLLED)]
    for lane, slot, value in each_entry(builder, reader, start, stop, fetches=True):
        term = builder.fmul(value, builder.load(coef(builder.add(builder.mul(step, slot), k))))
        builder.store(builder.fadd(builder.load(sums[lane]), term), sums[lane])
    a, b, c, d = map(builder.load, sums)
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))


@for_storage
def add_predictors(is_csr: bool, index_size: int, value_size: int, count: int) -> Function:
    def add_predictors(tile: Tile) -> None:
        """Add the entries to eta, for one vector of parameters or two that share a cache line."""
        reader = reader_of(tile, is_csr, index_size, value_size)
        bounds, work, coef = tile.bounds, tile.work, flat(tile.coef)
        keep_loops_small()
        for i in range(tile.n):
            work[ETA, i] += _dot(reader, bounds[0, i], bounds[1, i], coef, count, 0)
            if count > 1:
                work[ETA + 1, i] += _dot(reader, bounds[0, i], bounds[1, i], coef, count, 1)

    return add_predictors


def _each_count(builder: Any, count: Any) -> Iterator[int]:
    """Emit the caller's loop for each number of registers. A constant count leaves just one."""
    for option in _COUNTS:
        with builder.if_then(builder.icmp_signed("==", count, I64(option))):
            yield option


def count_registers(width: int) -> int:
    """Choose how many registers to hold at once, dividing evenly those that `width` values fill."""
    return next(count for count in _COUNTS if -(width // -LANES) % count == 0)


def _places(builder: Any, table: Any, row: Any, left: Any, count: int) -> list[Any]:
    return [table(row, builder.add(left, I64(LANES * j))) for j in range(count)]


@operation(types.void)
def _combine(builder: Any, reader: Any, start: Any, stop: Any, *rest: Any) -> None:
    """out[0] = the sum of value * table[slot], for some registers from `left` on."""
    table, out, left, n_registers = rest
    for count in _each_count(builder, n_registers):
        sums = [variable(builder, REGISTER(None)) for _ in range(count)]
        for _, slot, value in each_entry(builder, reader, start, stop, fetches=True):
            for total, place in zip(sums, _places(builder, table, slot, left, count), strict=True):
                product = broadcast(builder, value, LANES), read(builder, place)
                builder.store(call(builder, "fmuladd", *product, builder.load(total)), total)
        for total, place in zip(sums, _places(builder, out, I64(0), left, count), strict=True):
            write(builder, place, builder.load(total))


@operation(types.void)
def _scatter(builder: Any, reader: Any, start: Any, stop: Any, *rest: Any) -> None:
    """table[slot] += value * source[i], for some registers from `left` on."""
    table, source, i, left, n_registers = rest
    for count in _each_count(builder, n_registers):
        held = [read(builder, place) for place in _places(builder, source, i, left, count)]
        for _, slot, value in each_entry(builder, reader, start, stop):
            for values, place in zip(held, _places(builder, table, slot, left, count), strict=True):
                product = broadcast(builder, value, LANES), values
                write(builder, place, call(builder, "fmuladd", *product, read(builder, place)))


@operation(types.void)
def _scatter_one(builder: Any, reader: Any, start: Any, stop: Any, sums: Any, factor: Any) -> None:
    for _, slot, value in each_entry(builder, reader, start, stop):
        total = builder.fadd(builder.load(sums(slot)), builder.fmul(factor, value))
        builder.store(total, sums(slot))


@operation(types.void)
def _scatter_diagonal(builder: Any, reader: Any, start: Any, stop: Any, *rest: Any) -> None:
    """Update each slot's sums of slope * x, curvature * x and curvature * x^2, and its max |x|."""
    table, slope, curvature = rest
    factors = builder.insert_element(broadcast(builder, curvature, 4), slope, I32(0))
    for _, slot, value in each_entry(builder, reader, start, stop):
        x, place = broadcast(builder, value, 4), table(slot, I64(0))
        old, powers = (
            read(builder, place, x.type),
            shuffle(builder, x, builder.fmul(x, x), [0, 1, 6, 3]),
        )
        peak = larger(builder, call(builder, "fabs", x), old)
        sums = call(builder, "fmuladd", powers, factors, old)
        write(builder, place, shuffle(builder, sums, peak, [0, 1, 2, 7]))


@for_storage
def add_many_predictors(is_csr: bool, index_size: int, value_size: int, count: int) -> Function:
    def add_many_predictors(tile: Tile) -> None:
        """Add the entries to many etas.
        A slot's parameters lie side by side, so that one entry updates a few registers."""
        reader = reader_of(tile, is_csr, index_size, value_size)
        bounds, work, coef, etas = tile.bounds, tile.work, tile.coef, tile.by_row
        keep_loops_small()
        for i in range(tile.n):
            for left in range(0, coef.shape[1], count * LANES):
                _combine(reader, bounds[0, i], bounds[1, i], coef, etas, left, count)
            for k in range(tile.last_separating - ETA):
                work[ETA + k, i] += etas[0, k]

    return add_many_predictors


@for_storage
def add_gradient(is_csr: bool, index_size: int, value_size: int, with_squares: bool) -> Function:
    def add_gradient(tile: Tile) -> None:
        reader = reader_of(tile, is_csr, index_size, value_size)
        bounds, work, sums = tile.bounds, tile.work, tile.by_slot
        keep_loops_small()
        for i in range(tile.n):
            start, stop, slope = bounds[0, i], bounds[1, i], work[SLOPE, i]
            if with_squares:
                _scatter_diagonal(reader, start, stop, sums, slope, work[CURVATURE, i])
            else:
                _scatter_one(reader, start, stop, flat(sums), slope)

    return add_gradient


@for_storage
def add_by_class(is_csr: bool, index_size: int, value_size: int, count: int) -> Function:
    def add_by_class(tile: Tile) -> None:
        reader, bounds = reader_of(tile, is_csr, index_size, value_size), tile.bounds
        sums, by_row = tile.by_slot, tile.by_row
        keep_loops_small()
        for i in range(tile.n):
            for left in range(0, sums.shape[1], count * LANES):
                _scatter(reader, bounds[0, i], bounds[1, i], sums, by_row, i, left, count)

    return add_by_class


@for_storage
def add_diagonal_by_class(is_csr: bool, index_size: int, value_size: int) -> Function:
    def add_diagonal_by_class(tile: Tile) -> None:
        """Add the three sums of `_scatter_diagonal`, each for all the classes."""
        reader, bounds = reader_of(tile, is_csr, index_size, value_size), tile.bounds
        sums, by_row, squares = tile.by_slot, tile.by_row, tile.slot_squares
        width = sums.shape[1] // 3
        keep_loops_small()
        for i in range(tile.n):
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                _add_scaled(sums, slot, value, by_row, i, 0, 2 * width)
                _add_scaled(sums, slot, value * value, by_row, i, 2 * width, 3 * width)
                squares[slot, 1] = max(abs(value), squares[slot, 1])

    return add_diagonal_by_class


@operation(types.void)
def _lay_by_row(builder: Any, n: Any, size: Any, work: Any, copy: Any, by_row: Any) -> None:
    """Fill `by_row`, transposing a square of LANES rows and columns at a time in registers."""
    with loop(builder, I64(0), n, LANES) as i, loop(builder, I64(-1), size, LANES) as left:
        slope, curvature = (read(builder, work(I64(row), i)) for row in (SLOPE, CURVATURE))
        block = []
        for k in range(LANES):  # Columns past either end repeat the first.
            j = builder.add(left, I64(k))
            j = builder.select(builder.icmp_unsigned("<", j, size), j, I64(0))
            block.append(builder.fmul(curvature, read(builder, copy(j, i))))
        block[0] = builder.select(builder.icmp_signed("<", left, I64(0)), slope, block[0])
        for k, values in enumerate(transposed(builder, block)):
            write(builder, by_row(builder.add(i, I64(k)), builder.add(left, I64(1))), values)


@Step
def lay_by_row(tile: Tile) -> None:
    """by_row = (slope, curvature * the dense columns), so that an entry adds them all at once."""
    _lay_by_row(tile.n, len(tile.places), tile.work, tile.copy, tile.by_row)


@for_storage
def add_gram(is_csr: bool, index_size: int, value_size: int) -> Function:
    def add_gram(tile: Tile) -> None:
        """Add the entries' gradient, and their products with each other and the dense columns.
        If every value is 1, a slot's sum of squares is its product with the intercept."""
        reader, bounds = reader_of(tile, is_csr, index_size, value_size), tile.bounds
        sums, by_row, squares, cross = tile.by_slot, tile.by_row, tile.slot_squares, tile.cross
        keep_loops_small()
        for i in range(tile.n):
            start, curvature = bounds[0, i], by_row[i, 1]
            for k in range(start, bounds[1, i]):
                slot, value = entry(reader, k)
                weighted, line = curvature * value, cross[slot]
                _add_scaled(sums, slot, value, by_row, i, 0, sums.shape[1])
                if value_size:
                    squares[slot, 0] += weighted * value
                    squares[slot, 1] = max(abs(value), squares[slot, 1])
                for earlier in range(start, k):
                    other, other_value = entry(reader, earlier)
                    line[other] += weighted * other_value

    return add_gram


@for_storage
def find_forms(is_csr: bool, index_size: int, value_size: int) -> Function:
    def find_forms(tile: Tile) -> None:
        """Write x' form x to COMPLEMENT, for each row x."""
        places, form, copy, forms = tile.places, tile.form, tile.copy, tile.work[COMPLEMENT]
        keep_loops_small()
        for i in range(0, tile.n, WIDTH):
            total = splat(0.0)
            for j in range(len(places)):
                inner = splat(0.0)
                for other in range(len(places)):
                    inner = muladd(form[places[j], places[other]], load(copy, other, i), inner)
                total = muladd(inner, load(copy, j, i), total)
            store(total, forms, i)
        reader, bounds = reader_of(tile, is_csr, index_size, value_size), tile.bounds
        for i in range(tile.n):
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                line = form[slot]
                half = 0.5 * value * line[slot]
                for j in range(len(places)):
                    half += line[places[j]] * copy[j, i]
                for earlier in range(bounds[0, i], k):
                    other_slot, other_value = entry(reader, earlier)
                    half += line[other_slot] * other_value
                forms[i] += 2.0 * value * half

    return find_forms


@for_storage
def add_by_group(is_csr: bool, index_size: int, value_size: int) -> Function:
    def add_by_group(tile: Tile) -> None:
        """Add slope * entry to the group's row of `table`, where slots follow the dense columns."""
        reader, bounds, work = (
            reader_of(tile, is_csr, index_size, value_size),
            tile.bounds,
            tile.work,
        )
        table, n_dense = tile.table, np.uint64(len(tile.places))
        keep_loops_small()
        for i in range(tile.n):
            line = table[np.int64(work[SPARE, i])]
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                line[n_dense + slot] += work[SLOPE, i] * value

    return add_by_group
