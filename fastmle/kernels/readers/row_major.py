"""The reader for float matrices in C order, whose columns would be slow to read one by one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from fastmle.kernels.jit.llvm import (
    I64,
    LANES,
    REGISTER,
    broadcast,
    butterfly,
    call,
    loop,
    operation,
    read,
    totals,
    variable,
    write,
)
from fastmle.kernels.jit.prefetch import LINE, emit_fetch
from fastmle.kernels.readers.strided import (
    ADDRESS,
    DTYPES,
    STRIDE,
    TYPE,
    for_each_type,
    read_as_double,
)

_FLOATS = DTYPES[:2]
# Rows handled together: enough independent sums to hide the latency of a multiply-add.
_GROUP = 8
# Two loops go over each value, and each fetches half of the next tile.
_LINES = _GROUP * LANES // LINE // 2


def applies_to(X: np.ndarray) -> bool:
    return X.dtype in _FLOATS and X.strides[1] == X.itemsize and X.shape[1] >= LANES


def by_chunk(values: np.ndarray) -> np.ndarray:
    """Lay out rows of one value a column as the chunks see them, with 0 for a column seen twice.

    A row is read in chunks of LANES columns, and the last chunk overlaps the one before it.
    """
    count, p = values.shape
    whole = p // LANES * LANES
    return np.concatenate([values[:, :whole], np.zeros((count, -p % LANES)), values[:, whole:]], 1)


def by_column(values: np.ndarray, p: int) -> np.ndarray:
    """The inverse of `by_chunk`."""
    whole = p // LANES * LANES
    return np.concatenate([values[:, :whole], values[:, whole + -p % LANES :]], 1)[:, :p]


class _Reader:
    """Emits the loops over n rows, a multiple of _GROUP, and over their chunks."""

    def __init__(self, builder: Any, columns: Any, p: Any, bias: Any, row: Any, n: Any) -> None:
        self.builder, self.p, self.bias, self.n = builder, p, bias, n
        fields = (ADDRESS, STRIDE, TYPE)
        origin, self.stride, self.code = (builder.load(columns(I64(0), I64(k))) for k in fields)
        self.origin = builder.add(origin, builder.mul(row, self.stride))

    def groups(self) -> Iterator[Any]:
        """The first row of each group."""
        for dtype in for_each_type(self.builder, self.code, _FLOATS):
            self.dtype = dtype
            with loop(self.builder, I64(0), self.n, _GROUP) as self.top:
                yield self.top

    def chunks(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Each chunk's slot and first column, and its centred values in each row of the group."""
        builder, last = self.builder, self.builder.sub(self.p, I64(LANES))
        rows = [builder.add(self.top, I64(k)) for k in range(_GROUP)]
        starts = [builder.add(self.origin, builder.mul(row, self.stride)) for row in rows]
        with loop(builder, I64(0), self.p, LANES) as slot:
            j = builder.select(builder.icmp_signed("<", slot, last), slot, last)
            offset, bias = builder.mul(j, I64(self.dtype.itemsize)), read(builder, self.bias(j))
            addresses = [builder.add(start, offset) for start in starts]
            values = [read_as_double(builder, at, self.dtype, LANES) for at in addresses]
            yield slot, j, [builder.fadd(value, bias) for value in values]


def _fetch(builder: Any, plan: Any, ahead: Any, cursor: Any) -> None:
    builder.store(emit_fetch(builder, plan, ahead, builder.load(cursor), _LINES), cursor)


@operation(types.int64)
def add_predictor(builder: Any, columns: Any, p: Any, bias: Any, row: Any, *rest: Any) -> Any:
    """eta += (X + bias) @ coef, with `coef` laid out by chunk. Returns the plan's cursor."""
    n, coef, eta, plan, ahead = rest
    reader = _Reader(builder, columns, p, bias, row, n)
    cursor = variable(builder, I64(0))
    for top in reader.groups():
        sums = [variable(builder, REGISTER(None)) for _ in range(_GROUP)]
        for slot, _, centred in reader.chunks():
            factor = read(builder, coef(slot))
            for value, total in zip(centred, sums, strict=True):
                builder.store(call(builder, "fmuladd", value, factor, builder.load(total)), total)
            _fetch(builder, plan, ahead, cursor)
        for k in range(0, _GROUP, 4):
            four = totals(builder, [builder.load(total) for total in sums[k : k + 4]])
            target = eta(builder.add(top, I64(k)))
            write(builder, target, builder.fadd(read(builder, target, four.type), four))
    return builder.load(cursor)


@operation(types.void)
def add_gradient(builder: Any, columns: Any, p: Any, bias: Any, row: Any, *rest: Any) -> Any:
    """gradient += slope @ (X + bias). `gradient` is laid out by chunk."""
    n, slope, gradient, plan, ahead, start = rest
    reader = _Reader(builder, columns, p, bias, row, n)
    cursor = variable(builder, start)
    for top in reader.groups():
        slopes = [builder.load(slope(builder.add(top, I64(k)))) for k in range(_GROUP)]
        factors = [broadcast(builder, value, LANES) for value in slopes]
        for slot, _, centred in reader.chunks():
            total = read(builder, gradient(slot))
            for value, factor in zip(centred, factors, strict=True):
                total = call(builder, "fmuladd", value, factor, total)
            write(builder, gradient(slot), total)
            _fetch(builder, plan, ahead, cursor)


@operation(types.void)
def fill_tile(builder: Any, columns: Any, p: Any, bias: Any, row: Any, n: Any, tile: Any) -> None:
    """tile[1:] = (X + bias).T, by transposing blocks in registers."""
    reader = _Reader(builder, columns, p, bias, row, n)
    for top in reader.groups():
        for _, j, centred in reader.chunks():
            for first in range(0, _GROUP, LANES):
                block = centred[first : first + LANES]
                for distance in (1 << level for level in range(LANES.bit_length() - 1)):
                    for k in (k for k in range(LANES) if not k & distance):
                        pair = butterfly(builder, block[k], block[k + distance], distance)
                        block[k], block[k + distance] = pair
                at = builder.add(top, I64(first))
                for k, values in enumerate(block):
                    write(builder, tile(builder.add(j, I64(1 + k)), at), values)
