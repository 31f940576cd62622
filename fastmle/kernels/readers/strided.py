"""The reader for any dense columns: each column is an address, a stride and a type code.

One build therefore reads every dtype, order and view in place. Values are centred as they are
read, by adding a `bias`, because correcting the sums afterwards would cancel.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.arguments import ETA, SLOPE, SPARE, Tile
from fastmle.kernels.columns import ADDRESS, DTYPES, FLOAT32, FLOAT64, STRIDE, TYPE
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step, call_at
from fastmle.kernels.jit.llvm import (
    DOUBLE,
    I64,
    LANES,
    address_of,
    loop,
    operation,
    pointer_to,
    read,
    variable,
    write,
)
from fastmle.kernels.jit.prefetch import fetch_half_vector
from fastmle.kernels.jit.simd import VECTOR, WIDTH, add_lanes, load, muladd, splat, store, vector

# Up to this many columns, the next tile is fetched into L2 beside the present one.
TWO_TILES_FIT = 160


def read_as_double(builder: Any, address: Any, dtype: np.dtype, width: int) -> Any:
    floats = {8: DOUBLE, 4: ir.FloatType()}
    scalar = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    pointer = pointer_to(builder, address)
    value = read(builder, pointer, ir.VectorType(scalar, width))
    if scalar == DOUBLE:
        return value
    convert = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
    return convert(value, ir.VectorType(DOUBLE, width))


def for_each_type(builder: Any, code: Any, dtypes: Sequence[np.dtype]) -> Iterator[np.dtype]:
    """Emit the body of the caller's loop once for each dtype, as the cases of a switch."""
    done = builder.append_basic_block()
    switch = builder.switch(code, done)
    for number, dtype in enumerate(dtypes):
        builder.position_at_end(case := builder.append_basic_block())
        switch.add_case(I64(number), case)
        yield dtype
        builder.branch(done)
    builder.position_at_end(done)


@operation(types.void)
def _convert(builder: Any, code: Any, address: Any, stride: Any, n: Any, out: Any) -> None:
    last, padded = builder.sub(n, I64(1)), builder.and_(builder.add(n, I64(WIDTH - 1)), I64(-WIDTH))
    for dtype in for_each_type(builder, code, DTYPES):
        contiguous = builder.icmp_signed("==", stride, I64(dtype.itemsize))
        n_packed = builder.select(contiguous, builder.and_(n, I64(-4 * LANES)), I64(0))
        for width, start, stop in (4 * LANES, I64(0), n_packed), (1, n_packed, padded):
            with loop(builder, start, stop, width) as i:
                row = builder.select(builder.icmp_signed("<", i, last), i, last)
                source = builder.add(address, builder.mul(row, stride))
                target = pointer_to(builder, builder.add(out, builder.mul(i, I64(8))))
                write(builder, target, read_as_double(builder, source, dtype, width))


def _to_float64(code: int, address: int, stride: int, n: int, out: int) -> None:
    _convert(code, address, stride, n, out)


convert = Step(_to_float64, n_integers=5)  # It has twenty loops, so the steps share it.


@inlined
def copy_column(tile: Tile, columns: np.ndarray, j: int, first: int, out: int) -> None:
    """Write the tile's values of column j to an address. The last one repeats to fill a Vector."""
    stride = columns[j, STRIDE]
    call_at(
        tile.convert, columns[j, TYPE], columns[j, ADDRESS] + first * stride, stride, tile.n, out
    )


@inlined
def as_floats(
    tile: Tile, columns: np.ndarray, j: int, first: int, spare: int, widest: int
) -> tuple[int, int]:
    """Return the address and type code of the tile's values of column j, as whole Vectors.

    They are read in place if their code is at most `widest`, and else converted into `spare`.
    """
    code, stride = columns[j, TYPE], columns[j, STRIDE]
    if code <= widest and stride == 8 >> code and tile.n % WIDTH == 0:
        return columns[j, ADDRESS] + first * stride, code
    copy_column(tile, columns, j, first, spare)
    return spare, FLOAT64


@operation(vector)
def load_at(builder: Any, address: Any, i: Any) -> Any:
    """Load the Vector that starts i float64s past an address."""
    return read_as_double(
        builder, builder.add(address, builder.mul(i, I64(8))), DTYPES[FLOAT64], WIDTH
    )


@operation(vector)
def _load_floats(builder: Any, address: Any, code: Any, i: Any) -> Any:
    result = variable(builder, VECTOR(None))
    with builder.if_else(builder.icmp_signed("==", code, I64(FLOAT64))) as branches:
        for branch, dtype in zip(branches, DTYPES, strict=False):
            with branch:
                source = builder.add(address, builder.mul(i, I64(dtype.itemsize)))
                builder.store(read_as_double(builder, source, dtype, WIDTH), result)
    return builder.load(result)


@inlined
def _upcoming(tile: Tile, columns: np.ndarray, k: int) -> tuple[int, int]:
    """Return the address and stride of n / 2 values to fetch, in the kth of a tile's 2p loops."""
    p = len(columns)
    if p > TWO_TILES_FIT:  # Every other line of the next column, which brings its pair along.
        j = (k + 1) % p
        return columns[j, ADDRESS] + tile.top * columns[j, STRIDE], 2 * columns[j, STRIDE]
    j, row = k >> 1, tile.upcoming + (k & 1) * (tile.n >> 1)
    return columns[j, ADDRESS] + row * columns[j, STRIDE], columns[j, STRIDE]


@inlined
def _column(tile: Tile, columns: np.ndarray, j: int) -> tuple[int, int]:
    return as_floats(tile, columns, j, tile.top, address_of(tile.work, SPARE, 0), FLOAT32)


@Step
def add_predictor(tile: Tile) -> None:
    """eta += (X + bias) @ coef, for the output's row of parameters."""
    columns, work, bias, n, row = tile.columns, tile.work, tile.bias, tile.n, ETA + tile.output
    for j in range(len(columns)):
        (x, code), factor, centring = (
            _column(tile, columns, j),
            tile.params[tile.output, 1 + j],
            bias[j],
        )
        upcoming, stride = _upcoming(tile, columns, j)
        for i in range(0, n, WIDTH):
            store(
                muladd(_load_floats(x, code, i) + centring, factor, load(work, row, i)),
                work,
                row,
                i,
            )
            fetch_half_vector(upcoming + (i >> 1) * stride, stride)


@Step
def add_gradient(tile: Tile) -> None:
    """gradient += slope @ (1, X + bias)."""
    columns, work, bias, n, gradient = tile.columns, tile.work, tile.bias, tile.n, tile.gradient
    for i in range(0, n, WIDTH):
        add_lanes(load(work, SLOPE, i), gradient, 0)
    for j in range(len(columns)):
        (x, code), centring, total = _column(tile, columns, j), bias[j], splat(0.0)
        upcoming, stride = _upcoming(tile, columns, len(columns) + j)
        for i in range(0, n, WIDTH):
            total = muladd(_load_floats(x, code, i) + centring, load(work, SLOPE, i), total)
            fetch_half_vector(upcoming + (i >> 1) * stride, stride)
        add_lanes(total, gradient, 1 + j)


@Step
def fill_copy(tile: Tile) -> None:
    """copy = (1, X + bias).T."""
    columns, copy, bias, n = tile.columns, tile.copy, tile.bias, tile.n
    for i in range(0, n, WIDTH):
        store(1.0, copy, 0, i)
    for j in range(len(columns)):
        (x, code), centring = _column(tile, columns, j), bias[j]
        for i in range(0, n, WIDTH):
            store(_load_floats(x, code, i) + centring, copy, 1 + j, i)
