"""A `Line` of eight float64s, which is one cache line: the same row of eight columns."""

from typing import Any

from llvmlite import ir
from numba import types

from fastmle.kernels.jit.llvm import DOUBLE, I64, broadcast, call, operation, read, write
from fastmle.kernels.jit.simd import Lanes

LINE = 8
Line = Any  # For annotations.
line = Lanes(DOUBLE, LINE)


@operation(line)
def zeros(builder: Any) -> Any:
    return ir.VectorType(DOUBLE, LINE)([0.0] * LINE)


@operation(line)
def load_line(builder: Any, array: Any, *index: Any) -> Any:
    return read(builder, array(*index), line.llvm)


@operation(types.void)
def store_line(builder: Any, value: Any, array: Any, *index: Any) -> None:
    write(builder, array(*index), value)


@operation(line)
def with_last(builder: Any, value: Any, last: Any) -> Any:
    return builder.insert_element(value, last, I64(LINE - 1))


@operation(types.float64)
def last_of(builder: Any, value: Any) -> Any:
    return builder.extract_element(value, I64(LINE - 1))


@operation(line)
def minus(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b)


@operation(line)
def add_times(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a * b. Floats broadcast."""
    return call(builder, "fmuladd", broadcast(builder, a, LINE), broadcast(builder, b, LINE), total)
