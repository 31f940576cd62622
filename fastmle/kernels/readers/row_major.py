"""The reader for float matrices in C order, whose columns would be slow to read one by one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.arguments import COMPLEMENT, CURVATURE, ETA, SLOPE, Tile
from fastmle.kernels.columns import ADDRESS, DTYPES, STRIDE, TYPE
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import (
    FLOAT,
    I64,
    LANES,
    REGISTER,
    add_to,
    broadcast,
    call,
    keep_loops_small,
    larger,
    loop,
    operation,
    read,
    totals,
    transposed,
    variable,
    write,
)
from fastmle.kernels.jit.prefetch import LINE, emit_fetch
from fastmle.kernels.jit.simd import WIDTH, add_lanes, load, store
from fastmle.kernels.readers.strided import for_each_type, read_as_double
from fastmle.kernels.sums.tile import narrow_root

_FLOATS = DTYPES[:2]
# Rows handled together: enough independent sums to hide the latency of a multiply-add.
_GROUP = 8
# Two loops go over each value, and each fetches half of the next tile.
_LINES = _GROUP * LANES // LINE // 2


def applies_to(X: np.ndarray) -> bool:
    return X.dtype in _FLOATS and X.strides[1] == X.itemsize and X.shape[1] >= LANES


def by_chunk(values: np.ndarray) -> np.ndarray:
    """Lay out a value for each column as the chunks read them, with 0 where a column is repeated.

    A row is read in chunks of LANES columns, and the last chunk overlaps the one before it.
    """
    count, p = values.shape
    whole = p // LANES * LANES
    return np.concatenate([values[:, :whole], np.zeros((count, -p % LANES)), values[:, whole:]], 1)


def by_column(values: np.ndarray, p: int) -> np.ndarray:
    """Undo `by_chunk`, to give one value for each of p columns."""
    whole = p // LANES * LANES
    return np.concatenate([values[:, :whole], values[:, whole + -p % LANES :]], 1)[:, :p]


class _Reader:
    """Emits the loops over a tile's rows, in groups, and over their chunks.

    As in the strided reader, the last row is repeated to fill its Vector.
    """

    def __init__(self, builder: Any, columns: Any, p: Any, bias: Any, row: Any, n: Any) -> None:
        self.builder, self.p, self.bias, self.n = builder, p, bias, n
        fields = (ADDRESS, STRIDE, TYPE)
        origin, self.stride, self.code = (builder.load(columns(I64(0), I64(k))) for k in fields)
        self.origin = builder.add(origin, builder.mul(row, self.stride))

    def groups(self) -> Iterator[Any]:
        """Emit the loop over the groups of rows, and yield the first row of each."""
        builder = self.builder
        padded = builder.and_(builder.add(self.n, I64(WIDTH - 1)), I64(-WIDTH))
        for dtype in for_each_type(builder, self.code, _FLOATS):
            self.dtype = dtype
            with loop(builder, I64(0), padded, _GROUP) as self.top:
                yield self.top

    def rows(self) -> list[Any]:
        return [self.builder.add(self.top, I64(k)) for k in range(_GROUP)]

    def _starts(self) -> list[Any]:
        """Find where the group's rows start. Only a last, short group takes the slow branch."""
        builder, last = self.builder, self.builder.sub(self.n, I64(1))
        starts = [variable(builder, I64(0)) for _ in range(_GROUP)]
        is_whole = builder.icmp_signed("<=", builder.add(self.top, I64(_GROUP)), self.n)
        with builder.if_else(is_whole, likely=True) as branches:
            for branch, is_short in zip(branches, (False, True), strict=True):
                with branch:
                    for row, start in zip(self.rows(), starts, strict=True):
                        row = (
                            builder.select(builder.icmp_signed("<", row, last), row, last)
                            if is_short
                            else row
                        )
                        builder.store(
                            builder.add(self.origin, builder.mul(row, self.stride)), start
                        )
        return [*map(builder.load, starts)]

    def chunks(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Yield each chunk's place in `by_chunk`, first column, and centred values in each row."""
        builder, last, starts = self.builder, self.builder.sub(self.p, I64(LANES)), self._starts()
        with loop(builder, I64(0), self.p, LANES) as slot:
            j = builder.select(builder.icmp_signed("<", slot, last), slot, last)
            offset, bias = builder.mul(j, I64(self.dtype.itemsize)), read(builder, self.bias(j))
            addresses = [builder.add(start, offset) for start in starts]
            values = [read_as_double(builder, at, self.dtype, LANES) for at in addresses]
            yield slot, j, [builder.fadd(value, bias) for value in values]

    def each(self, work: Any, row: int) -> list[Any]:
        """Load the group's values from a row of `work`, each broadcast to a whole register."""
        builder = self.builder
        return [broadcast(builder, builder.load(work(I64(row), i)), LANES) for i in self.rows()]


def _fetch(builder: Any, plan: Any, ahead: Any, cursor: Any, count: int) -> None:
    builder.store(emit_fetch(builder, plan, ahead, builder.load(cursor), count), cursor)


@operation(types.int64)
def _add_predictor(builder: Any, columns: Any, p: Any, bias: Any, row: Any, *rest: Any) -> Any:
    n, coef, work, output, plan, ahead, fetches = rest
    reader, cursor = _Reader(builder, columns, p, bias, row, n), variable(builder, I64(0))
    for top in reader.groups():
        sums = [variable(builder, REGISTER(None)) for _ in range(_GROUP)]
        for slot, _, centred in reader.chunks():
            factor = read(builder, coef(output, slot))
            for value, total in zip(centred, sums, strict=True):
                builder.store(call(builder, "fmuladd", value, factor, builder.load(total)), total)
            with builder.if_then(fetches):
                _fetch(builder, plan, ahead, cursor, _LINES)
        for k in range(0, _GROUP, 4):
            four = totals(builder, [builder.load(total) for total in sums[k : k + 4]])
            add_to(builder, work(builder.add(output, I64(ETA)), builder.add(top, I64(k))), four)
    return builder.load(cursor)


@Step
def add_predictor(tile: Tile) -> None:
    """eta += (X + bias) @ coef. It fetches the next tile, unless a Gram matrix's step will."""
    columns, fetches = tile.columns, len(tile.narrow) == 0
    tile.cursor = _add_predictor(
        columns,
        len(columns),
        tile.bias,
        tile.top,
        tile.n,
        tile.chunked_coef,
        tile.work,
        tile.output,
        tile.plan,
        tile.planned,
        fetches,
    )


def _gradient_loops(narrows: bool) -> Any:
    @operation(types.int64)
    def add(builder: Any, columns: Any, p: Any, bias: Any, row: Any, *rest: Any) -> Any:
        n, work, chunked, narrow, plan, ahead, start = rest
        reader, cursor = _Reader(builder, columns, p, bias, row, n), variable(builder, start)
        for _ in reader.groups():
            slopes, roots = (
                reader.each(work, SLOPE),
                reader.each(work, COMPLEMENT) if narrows else [],
            )
            for slot, j, centred in reader.chunks():
                total = read(builder, chunked(I64(0), slot))
                for value, slope in zip(centred, slopes, strict=True):
                    total = call(builder, "fmuladd", value, slope, total)
                write(builder, chunked(I64(0), slot), total)
                _fetch(builder, plan, ahead, cursor, _LINES // (1 + narrows))
                if not narrows:
                    continue
                peak = read(builder, chunked(I64(1), slot))
                for value, root, i in zip(centred, roots, reader.rows(), strict=True):
                    peak = larger(builder, call(builder, "fabs", value), peak)
                    scaled = builder.fptrunc(builder.fmul(value, root), ir.VectorType(FLOAT, LANES))
                    write(builder, narrow(i, j), scaled)
                write(builder, chunked(I64(1), slot), peak)
        return builder.load(cursor)

    return add


_add_gradient, _add_gradient_and_narrow = _gradient_loops(False), _gradient_loops(True)


@Step
def add_gradient(tile: Tile) -> None:
    """gradient += slope @ (1, X + bias). The sums after the intercept's are laid out by chunk."""
    columns, work, gradient = tile.columns, tile.work, tile.gradient
    for i in range(0, tile.n, WIDTH):
        add_lanes(load(work, SLOPE, i), gradient, 0)
    _add_gradient(
        columns,
        len(columns),
        tile.bias,
        tile.top,
        tile.n,
        work,
        tile.chunked,
        tile.narrow,
        tile.plan,
        tile.planned,
        tile.cursor,
    )


@Step
def add_gradient_and_narrow(tile: Tile) -> None:
    """Add the gradient and the extents, and write narrow = sqrt(curvature) * (X + bias, 1), by row
    and column."""
    columns, work, gradient, narrow = tile.columns, tile.work, tile.gradient, tile.narrow
    keep_loops_small()
    for i in range(0, tile.n, WIDTH):
        add_lanes(load(work, SLOPE, i), gradient, 0)
        add_lanes(load(work, CURVATURE, i), tile.table, 0)
        store(narrow_root(load(work, CURVATURE, i)), work, COMPLEMENT, i)
    for i in range(tile.n):
        narrow[i, len(columns)] = work[COMPLEMENT, i]
    tile.cursor = _add_gradient_and_narrow(
        columns,
        len(columns),
        tile.bias,
        tile.top,
        tile.n,
        work,
        tile.chunked,
        narrow,
        tile.plan,
        tile.planned,
        tile.cursor,
    )


@operation(types.void)
def _transpose(builder: Any, columns: Any, p: Any, bias: Any, row: Any, n: Any, tile: Any) -> None:
    """Write the centred rows to `tile` by column, transposing a block at a time in registers."""
    reader = _Reader(builder, columns, p, bias, row, n)
    for top in reader.groups():
        for _, j, centred in reader.chunks():
            for first in range(0, _GROUP, LANES):
                block = transposed(builder, centred[first : first + LANES])
                at = builder.add(top, I64(first))
                for k, values in enumerate(block):
                    write(builder, tile(builder.add(j, I64(1 + k)), at), values)


@Step
def fill_copy(tile: Tile) -> None:
    """copy = (1, X + bias).T."""
    columns, copy = tile.columns, tile.copy
    for i in range(0, tile.n, WIDTH):
        store(1.0, copy, 0, i)
    _transpose(columns, len(columns), tile.bias, tile.top, tile.n, copy)
