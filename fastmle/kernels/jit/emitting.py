"""Vectors as Python objects, whose operators write LLVM instructions.

So a plain Python function of them is a code generator, and needs none of Numba's slow typing.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from fastmle.kernels.jit.llvm import DOUBLE, I32, I64, call, operation
from fastmle.kernels.jit.simd import WIDTH, vector


class Body:
    """One basic block. An instruction that it already has is not written again."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.width = builder, width
        self._zeros = ir.VectorType(I32, width)([0] * width)
        self._known: dict[Any, Value] = {}

    def of(self, value: Any) -> "Value":
        """Put a number, or an LLVM float64, in every lane. A Value is returned as it is."""
        if isinstance(value, Value):
            return value
        key = id(value) if isinstance(value, ir.Value) else repr(value)
        if key not in self._known:
            scalar = value if isinstance(value, ir.Value) else _scalar(value)
            first = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
            self._known[key] = Value(self, self.builder.shuffle_vector(first, first, self._zeros))
        return self._known[key]

    def write(self, name: str, emit: Callable[..., Any], *args: Any) -> "Value":
        values = [*map(self.of, args)]
        if (key := (name, *map(id, values))) not in self._known:
            self._known[key] = Value(self, emit(self.builder, *(value.llvm for value in values)))
            self._known[key].operands = values  # They must outlive their ids in the key.
        return self._known[key]


def _scalar(value: float) -> Any:
    if isinstance(value, bool):
        return ir.IntType(1)(value)
    return I64(int(value)) if isinstance(value, Bits) else DOUBLE(float(value))


class Bits(int):
    """An integer that is emitted as an integer. A plain int is emitted as a float."""

    def __repr__(self) -> str:
        return f"Bits({int(self)})"


def _binary(name: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    emit = getattr(ir.IRBuilder, name)
    return lambda a, b: a.body.write(name, emit, *((b, a) if is_reflected else (a, b)))


def _comparison(sign: str) -> Any:
    """Make a comparison operator. As in NumPy, only != holds for a NaN."""
    emit = ir.IRBuilder.fcmp_unordered if sign == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda a, b: a.body.write(sign, lambda builder, *pair: emit(builder, sign, *pair), a, b)


class Value:
    """A vector of float64s, truth values or integers."""

    def __init__(self, body: Body, llvm: Any) -> None:
        self.body, self.llvm = body, llvm
        self.operands: list[Value] = []

    __add__, __radd__ = _binary("fadd"), _binary("fadd", True)
    __sub__, __rsub__ = _binary("fsub"), _binary("fsub", True)
    __mul__, __rmul__ = _binary("fmul"), _binary("fmul", True)
    __truediv__, __rtruediv__ = _binary("fdiv"), _binary("fdiv", True)
    __and__, __or__ = _binary("and_"), _binary("or_")
    __lshift__, __rshift__, plus_bits = _binary("shl"), _binary("lshr"), _binary("add")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __invert__(self) -> "Value":
        return self.body.write("xor", ir.IRBuilder.xor, self, True)

    def __neg__(self) -> "Value":
        return self.body.write("fneg", ir.IRBuilder.fneg, self)

    def __abs__(self) -> "Value":
        """Write |-x| as |x|, so that both tails of a sigmoid share one exp."""
        is_negated = getattr(self.llvm, "opname", None) == "fneg"
        return abs(self.operands[0]) if is_negated else intrinsic("fabs", self)

    def seen_as(self, element: Any) -> "Value":
        kind = ir.VectorType(element, self.body.width)
        return self.body.write(str(element), lambda builder, x: builder.bitcast(x, kind), self)


def _body_of(*args: Any) -> Body:
    return next(arg.body for arg in args if isinstance(arg, Value))


def intrinsic(name: str, *args: Any) -> Value:
    return _body_of(*args).write(
        name, lambda builder, *operands: call(builder, name, *operands), *args
    )


def muladd(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, fused where the processor can."""
    return intrinsic("fmuladd", a, b, c)


def where(condition: Value, yes: Any, no: Any) -> Value:
    return condition.body.write("select", ir.IRBuilder.select, condition, yes, no)


def from_c(name: str, x: Value) -> Value:
    """Call a function of the C library, one lane at a time."""

    def emit(builder: Any, values: Any) -> Any:
        kind = ir.FunctionType(DOUBLE, [DOUBLE])
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        for lane in map(I32, range(x.body.width)):
            result = builder.call(function, [builder.extract_element(values, lane)])
            values = builder.insert_element(values, result, lane)
        return values

    return x.body.write(name, emit, x)


def for_kernels(function: Callable[..., Value]) -> Any:
    """Make a function of Values callable from Numba's kernels, on their Vectors."""

    def emit(builder: Any, *vectors: Any) -> Any:
        body = Body(builder, WIDTH)
        return function(*(Value(body, vector) for vector in vectors)).llvm

    emit.__name__ = function.__name__
    return operation(vector)(emit)
