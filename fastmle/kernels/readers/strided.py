"""The reader for anything: each column is an address, a stride and a type code.

One build therefore reads every dtype, order and view in place. Values are centred as they are
read, by adding a `bias`, because correcting the sums afterwards would cancel.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.jit.compile import inlined, stage
from fastmle.kernels.jit.llvm import (
    DOUBLE,
    I64,
    LANES,
    loop,
    operation,
    pointer_to,
    read,
    variable,
    write,
)
from fastmle.kernels.jit.prefetch import fetch_half_vector
from fastmle.kernels.jit.simd import VECTOR, WIDTH, add_lanes, load, muladd, splat, store, vector

# The fields of a column. A PICKED one still holds the rows that a filter leaves out.
ADDRESS, STRIDE, TYPE, PICKED = range(4)
N_FIELDS = 4
DTYPES = [np.dtype(code) for code in ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"]]
ITEM_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
FLOAT64, FLOAT32, ABSENT = 0, 1, -1
# Up to this many columns, the next tile is fetched into L2 beside the present one.
TWO_TILES_FIT = 160
_CODES = {dtype: code for code, dtype in enumerate(DTYPES)} | {np.dtype(bool): len(DTYPES) - 1}


def readable(dtype: np.dtype) -> bool:
    return dtype in _CODES


def describe_matrix(X: np.ndarray) -> np.ndarray:
    """The table of X's columns. It is valid only while X is alive."""
    table = np.empty((X.shape[1], N_FIELDS), np.int64)
    table[:] = X.ctypes.data, X.strides[0], _CODES[X.dtype], 0
    table[:, ADDRESS] += X.strides[1] * np.arange(X.shape[1])
    return table


def describe_vectors(vectors: Sequence[np.ndarray | None]) -> np.ndarray:
    """The same for separate arrays, with ABSENT for None."""
    rows = [
        (0, 0, ABSENT, 0) if v is None else (v.ctypes.data, v.strides[0], _CODES[v.dtype], 0)
        for v in vectors
    ]
    return np.array(rows, np.int64).reshape(-1, N_FIELDS)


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
    builder.function.attributes.add("noinline")  # Twenty loops: once is enough.
    last, padded = builder.sub(n, I64(1)), builder.and_(builder.add(n, I64(WIDTH - 1)), I64(-WIDTH))
    for dtype in for_each_type(builder, code, DTYPES):
        contiguous = builder.icmp_signed("==", stride, I64(dtype.itemsize))
        n_packed = builder.select(contiguous, builder.and_(n, I64(-4 * LANES)), I64(0))
        for width, start, stop in (4 * LANES, I64(0), n_packed), (1, n_packed, padded):
            with loop(builder, start, stop, width) as i:
                row = builder.select(builder.icmp_signed("<", i, last), i, last)
                source = builder.add(address, builder.mul(row, stride))
                write(builder, out(i), read_as_double(builder, source, dtype, width))


@stage
def _copy(code: int, address: int, stride: int, n: int, out: np.ndarray) -> None:
    _convert(code, address, stride, n, out)


@inlined
def copy_column(columns: np.ndarray, j: int, first: int, n: int, out: np.ndarray) -> None:
    """n values of column j, as float64. The last row is repeated to fill its Vector."""
    stride = columns[j, STRIDE]
    _copy(columns[j, TYPE], columns[j, ADDRESS] + first * stride, stride, n, out)


@inlined
def as_float64(columns: np.ndarray, j: int, first: int, n: int, spare: np.ndarray) -> int:
    """The address of n values of column j as whole Vectors: in place, or else in `spare`."""
    if columns[j, TYPE] == FLOAT64 and columns[j, STRIDE] == 8 and n % WIDTH == 0:
        return columns[j, ADDRESS] + first * 8
    copy_column(columns, j, first, n, spare)
    return np.int64(spare.ctypes.data)  # type: ignore[return-value]


@operation(vector)
def load_at(builder: Any, address: Any, i: Any) -> Any:
    """The Vector i float64s past an address."""
    return read_as_double(
        builder, builder.add(address, builder.mul(i, I64(8))), DTYPES[FLOAT64], WIDTH
    )


@inlined
def _as_floats(
    columns: np.ndarray, j: int, first: int, n: int, spare: np.ndarray
) -> tuple[int, int]:
    """Like `as_float64`, with a type code: float32 too is faster to read in place."""
    if columns[j, TYPE] == FLOAT32 and columns[j, STRIDE] == 4 and n % WIDTH == 0:
        return columns[j, ADDRESS] + first * 4, FLOAT32
    return as_float64(columns, j, first, n, spare), FLOAT64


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
def _upcoming(columns: np.ndarray, k: int, first: int, n: int, ahead: int) -> tuple[int, int]:
    """The address and stride of n / 2 values to fetch, in the kth of a tile's 2p loops."""
    p = len(columns)
    if p > TWO_TILES_FIT:  # Every other line of the next column, which brings its pair along.
        j = (k + 1) % p
        return columns[j, ADDRESS] + first * columns[j, STRIDE], 2 * columns[j, STRIDE]
    j, row = k >> 1, ahead + (k & 1) * (n >> 1)
    return columns[j, ADDRESS] + row * columns[j, STRIDE], columns[j, STRIDE]


@stage
def add_predictor(
    columns: np.ndarray,
    bias: np.ndarray,
    first: int,
    n: int,
    coef: np.ndarray,
    eta: np.ndarray,
    spare: np.ndarray,
    ahead: int,
) -> None:
    """eta += (X + bias) @ coef."""
    for j in range(len(columns)):
        (x, code), factor, centring = _as_floats(columns, j, first, n, spare), coef[j], bias[j]
        upcoming, stride = _upcoming(columns, j, first, n, ahead)
        for i in range(0, n, WIDTH):
            store(muladd(_load_floats(x, code, i) + centring, factor, load(eta, i)), eta, i)
            fetch_half_vector(upcoming + (i >> 1) * stride, stride)


@stage
def add_gradient(
    columns: np.ndarray,
    bias: np.ndarray,
    first: int,
    n: int,
    slope: np.ndarray,
    gradient: np.ndarray,
    spare: np.ndarray,
    ahead: int,
) -> None:
    """gradient += slope @ (X + bias), in LANES partial sums for each column."""
    for j in range(len(columns)):
        (x, code), centring, total = _as_floats(columns, j, first, n, spare), bias[j], splat(0.0)
        upcoming, stride = _upcoming(columns, len(columns) + j, first, n, ahead)
        for i in range(0, n, WIDTH):
            total = muladd(_load_floats(x, code, i) + centring, load(slope, i), total)
            fetch_half_vector(upcoming + (i >> 1) * stride, stride)
        add_lanes(total, gradient, j)


@stage
def fill_tile(columns: np.ndarray, bias: np.ndarray, first: int, n: int, tile: np.ndarray) -> None:
    """tile[1:] = (X + bias).T."""
    for j in range(len(columns)):
        (x, code), centring = _as_floats(columns, j, first, n, tile[1 + j]), bias[j]
        for i in range(0, n, WIDTH):
            store(_load_floats(x, code, i) + centring, tile, 1 + j, i)
