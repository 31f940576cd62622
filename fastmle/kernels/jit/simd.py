"""A `Vector` of WIDTH float64s for kernels, with NumPy-like arithmetic. Floats broadcast.

LLVM will not vectorise a sum without fastmath, so kernels use explicit vectors. A Vector spans
several registers, which unrolls every loop and hides the latency of a multiply-add.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from fastmle.kernels.jit.llvm import (
    DOUBLE,
    FLOAT,
    I64,
    LANES,
    broadcast,
    call,
    fold,
    larger,
    operation,
    read,
    split,
    write,
)

WIDTH = 32
VECTOR = ir.VectorType(DOUBLE, WIDTH)
Vector = Any  # For annotations. Compiled code sees the Numba types below.


class Lanes(types.Type):
    def __init__(self, element: Any, width: int = WIDTH) -> None:
        self.llvm = ir.VectorType(element, width)
        super().__init__(str(self.llvm))


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


vector, mask = Lanes(DOUBLE), Lanes(ir.IntType(1))


def _widen(builder: Any, values: Any) -> list[Any]:
    return [broadcast(builder, value, WIDTH) for value in values]


def _define(function: Callable[..., Any], result: Lanes, emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def resolve(context: Any) -> Any:
        return lambda a, b: result if vector in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_widen(builder, args))

    for pair in (Lanes, Lanes), (Lanes, types.float64), (types.float64, Lanes):
        lower_builtin(function, *pair)(lower)


_define(operator.add, vector, ir.IRBuilder.fadd)
_define(operator.sub, vector, ir.IRBuilder.fsub)
_define(operator.mul, vector, ir.IRBuilder.fmul)
_define(operator.truediv, vector, ir.IRBuilder.fdiv)
_define(operator.lt, mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.eq, mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))


def _maths(name: str) -> Any:
    return operation(vector)(lambda builder, *args: call(builder, name, *_widen(builder, args)))


absolute, sqrt = _maths("fabs"), _maths("sqrt")
muladd = _maths("fmuladd")  # a * b + c, fused where the processor can.
fma = _maths("fma")  # a * b + c, with one rounding on every processor.


@operation(vector)
def where(builder: Any, condition: Any, *choices: Any) -> Any:
    return builder.select(condition, *_widen(builder, choices))


@operation(vector)
def splat(builder: Any, scalar: Any) -> Any:
    return broadcast(builder, scalar, WIDTH)


@operation(vector)
def lane_numbers(builder: Any) -> Any:
    return VECTOR([float(lane) for lane in range(WIDTH)])


@operation(vector)
def load(builder: Any, array: Any, *index: Any) -> Any:
    """Load the WIDTH values from `array[index]` on."""
    return read(builder, array(*index), VECTOR)


@operation(types.void)
def store(builder: Any, value: Any, array: Any, *index: Any) -> None:
    write(builder, array(*index), broadcast(builder, value, WIDTH))


@operation(types.void)
def store_narrow(builder: Any, value: Any, array: Any, *index: Any) -> None:
    write(builder, array(*index), builder.fptrunc(value, ir.VectorType(FLOAT, WIDTH)))


@operation(types.void)
def add_dot(builder: Any, a: Any, b: Any, sums: Any, row: Any) -> None:
    """Add the products a * b to `sums[row]`, which keeps LANES partial sums."""
    target = sums(row, I64(0))
    total = read(builder, target)
    for pair in zip(split(builder, a, LANES), split(builder, b, LANES), strict=True):
        total = call(builder, "fmuladd", *pair, total)
    write(builder, target, total)


@operation(types.void)
def add_lanes(builder: Any, value: Any, sums: Any, row: Any) -> None:
    target = sums(row, I64(0))
    total = fold(builder, value, LANES, builder.fadd)
    write(builder, target, builder.fadd(read(builder, target), total))


@operation(types.void)
def raise_peak(builder: Any, value: Any, peaks: Any, row: Any) -> None:
    """Raise `peaks[row]`, which keeps LANES running maxima, to cover `value`."""
    target, parts = peaks(row, I64(0)), split(builder, value, LANES)
    write(builder, target, reduce(partial(larger, builder), parts, read(builder, target)))
