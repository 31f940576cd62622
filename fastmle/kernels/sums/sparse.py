"""Sums over the entries of a tile's rows. Their cost is in proportion to those entries."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastmle.kernels.arguments import COMPLEMENT, CURVATURE, ETA, SLOPE, SPARE, Tile
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import (
    LANES,
    address_of,
    broadcast,
    call,
    clear,
    flat,
    keep_loops_small,
    loop,
    operation,
    read,
    write,
)
from fastmle.kernels.jit.simd import WIDTH, load, muladd, splat, store
from fastmle.kernels.readers.entries import entry, for_storage, reader_of

Function = Callable[[Tile], None]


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


@for_storage
def add_predictors(is_csr: bool, index_size: int, value_size: int, count: int) -> Function:
    def add_predictors(tile: Tile) -> None:
        """For one vector of parameters, or for two, which then share a cache line."""
        reader, bounds, work = (
            reader_of(tile, is_csr, index_size, value_size),
            tile.bounds,
            tile.work,
        )
        coef, step = flat(tile.coef), np.uint64(count)
        keep_loops_small()
        for i in range(tile.n):
            eta = other = 0.0
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                eta += value * coef[step * slot]
                if count > 1:
                    other += value * coef[step * slot + np.uint64(1)]
            work[ETA, i] += eta
            if count > 1:
                work[ETA + 1, i] += other

    return add_predictors


@for_storage
def add_many_predictors(is_csr: bool, index_size: int, value_size: int) -> Function:
    def add_many_predictors(tile: Tile) -> None:
        """A slot's parameters lie side by side, so that one entry updates a few registers."""
        reader, bounds, work = (
            reader_of(tile, is_csr, index_size, value_size),
            tile.bounds,
            tile.work,
        )
        coef, etas = tile.coef, tile.by_row
        keep_loops_small()
        for i in range(tile.n):
            clear(address_of(etas, 0, 0), 8 * coef.shape[1])
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                _add_scaled(etas, 0, value, coef, slot, 0, coef.shape[1])
            for k in range(tile.last_separating - ETA):
                work[ETA + k, i] += etas[0, k]

    return add_many_predictors


@for_storage
def add_gradient(is_csr: bool, index_size: int, value_size: int, with_squares: bool) -> Function:
    def add_gradient(tile: Tile) -> None:
        reader, bounds, work = (
            reader_of(tile, is_csr, index_size, value_size),
            tile.bounds,
            tile.work,
        )
        gradient, squares = flat(tile.by_slot), tile.slot_squares
        keep_loops_small()
        for i in range(tile.n):
            slope, curvature = work[SLOPE, i], work[CURVATURE, i]
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                gradient[slot] += slope * value
                if with_squares:
                    squares[slot, 0] += curvature * value * value
                    squares[slot, 1] = max(abs(value), squares[slot, 1])

    return add_gradient


@for_storage
def add_by_class(is_csr: bool, index_size: int, value_size: int, with_squares: bool) -> Function:
    def add_by_class(tile: Tile) -> None:
        """`by_row` has each class's slope and, `with_squares`, each one's curvature after those."""
        reader, bounds = reader_of(tile, is_csr, index_size, value_size), tile.bounds
        sums, by_row, squares = tile.by_slot, tile.by_row, tile.slot_squares
        width = sums.shape[1] // 2 if with_squares else sums.shape[1]
        keep_loops_small()
        for i in range(tile.n):
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                _add_scaled(sums, slot, value, by_row, i, 0, width)
                if with_squares:
                    _add_scaled(sums, slot, value * value, by_row, i, width, 2 * width)
                    squares[slot, 1] = max(abs(value), squares[slot, 1])

    return add_by_class


@Step
def lay_by_row(tile: Tile) -> None:
    """by_row = (slope, curvature * the dense columns), so that an entry adds them all at once."""
    by_row, work, copy, n = tile.by_row, tile.work, tile.copy, tile.n
    keep_loops_small()
    for i in range(n):
        by_row[i, 0] = work[SLOPE, i]
    for j in range(len(tile.places)):
        for i in range(n):
            by_row[i, 1 + j] = work[CURVATURE, i] * copy[j, i]


@for_storage
def add_gram(is_csr: bool, index_size: int, value_size: int) -> Function:
    def add_gram(tile: Tile) -> None:
        """If every value is 1, a slot's sum of squares is its product with the intercept."""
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
        """x' form x for each row x, into COMPLEMENT."""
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
        """In each group's line of the table, the slots follow the dense columns."""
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
