"""Helpers for the few kernel steps that are written as LLVM instructions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic


def _has_avx512() -> bool:
    settings: Any = config
    if settings.CPU_FEATURES is not None:
        return "+avx512f" in settings.CPU_FEATURES
    return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))


# The float64s in a register. Narrower processors run 4 as two registers.
LANES = 8 if _has_avx512() else 4
DOUBLE, I32, I64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
FLOAT = ir.FloatType()
REGISTER, NARROW_REGISTER = ir.VectorType(DOUBLE, LANES), ir.VectorType(FLOAT, 2 * LANES)


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels, returning the Numba type `result`.

    Integers arrive as int64, and arrays as functions from an index to a pointer.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            value = emit(builder, *(_argument(context, builder, *pair) for pair in values))
            return context.get_dummy_value() if result is types.void else value

        def resolve(context: Any, *args: Any) -> Any:
            return result(types.StarArgTuple.from_types(args)), generate

        resolve.__name__, resolve.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(resolve)

    return decorate


def _argument(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, types.Integer):
        return context.cast(builder, value, numba_type, types.int64)
    if isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder, value)
        return lambda *index: cgutils.get_item_pointer(
            context, builder, numba_type, array, index, boundscheck=context.enable_boundscheck
        )
    return value


@contextmanager
def loop(builder: Any, start: Any, stop: Any, step: int, unrolled: int = 1) -> Iterator[Any]:
    """Emit a loop that LLVM leaves as written: unrolling short loops costs more than it saves."""
    with cgutils.for_range_slice(builder, start, stop, I64(step)) as (index, _):
        yield index
        latch = builder.block
    module = builder.module
    # A loop's metadata must be unique and begin with a reference to itself.
    node = module.add_metadata([module.get_unique_name("loop")])
    hints = [["llvm.loop.unroll.count", I32(unrolled)], ["llvm.loop.isvectorized", I32(1)]]
    node.operands = (node, *map(module.add_metadata, hints))
    latch.terminator.set_metadata("llvm.loop", node)


def call(builder: Any, name: str, *args: Any) -> Any:
    """Call an LLVM maths intrinsic on vectors."""
    kind = args[0].type
    signature, suffix = (
        ir.FunctionType(kind, [kind] * len(args)),
        f"v{kind.count}{kind.element.intrinsic_name}",
    )
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def split(builder: Any, value: Any, width: int) -> list[Any]:
    starts = range(0, value.type.count, width)
    return [shuffle(builder, value, value, range(start, start + width)) for start in starts]


def butterfly(builder: Any, a: Any, b: Any, distance: int) -> tuple[Any, Any]:
    """Swap a's upper and b's lower groups of `distance` lanes: one level of a transpose."""
    low = [a.type.count + i - distance if i & distance else i for i in range(a.type.count)]
    return shuffle(builder, a, b, low), shuffle(builder, a, b, [i + distance for i in low])


def transposed(builder: Any, registers: Sequence[Any]) -> list[Any]:
    block = [*registers]
    for distance in (1 << level for level in range(LANES.bit_length() - 1)):
        for k in (k for k in range(LANES) if not k & distance):
            block[k], block[k + distance] = butterfly(
                builder, block[k], block[k + distance], distance
            )
    return block


def fold(builder: Any, value: Any, width: int, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the halves of a vector until `width` lanes are left."""
    while value.type.count > width:
        value = combine(*split(builder, value, value.type.count // 2))
    return value


def totals(builder: Any, registers: Sequence[Any]) -> Any:
    """Sum each of four registers into one lane. Adding across a transpose does all four at once."""
    pairs = [builder.fadd(*butterfly(builder, registers[k], registers[k + 1], 1)) for k in (0, 2)]
    return fold(builder, builder.fadd(*butterfly(builder, pairs[0], pairs[1], 2)), 4, builder.fadd)


def broadcast(builder: Any, value: Any, width: int) -> Any:
    """Put a scalar in every lane. A vector is returned as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
    return shuffle(builder, first, first, [0] * width)


def read(builder: Any, pointer: Any, kind: Any = REGISTER) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)


def write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def variable(builder: Any, value: Any) -> Any:
    """Make a place to load and store, which starts at `value`. LLVM keeps it in a register."""
    return cgutils.alloca_once_value(builder, value)


def pointer_to(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    """Copy `count` bytes. `target` and `source` are addresses, as integers."""
    cgutils.raw_memcpy(builder, pointer_to(builder, target), pointer_to(builder, source), count, 1)


def add_to(builder: Any, pointer: Any, value: Any) -> None:
    """Add a vector of either precision to the float64s at a pointer."""
    if value.type.element != DOUBLE:
        value = builder.fpext(value, ir.VectorType(DOUBLE, value.type.count))
    write(builder, pointer, builder.fadd(read(builder, pointer, value.type), value))


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@operation(types.void)
def clear(builder: Any, first: Any, n_bytes: Any) -> None:
    cgutils.memset(builder, pointer_to(builder, first), n_bytes, 0)


@operation(types.int64)
def address_of(builder: Any, array: Any, *index: Any) -> Any:
    return builder.ptrtoint(array(*index), I64)


@operation(types.void)
def keep_loops_small(builder: Any) -> None:
    """Optimise the calling kernel for size: unrolling short loops costs more than it saves."""
    builder.function.attributes.add("optsize")


def _flatten(context: Any, matrix: Any) -> Any:
    vector = types.Array(matrix.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = context.make_array(matrix)(context, builder, values[0])
        view, size = context.make_array(vector)(context, builder), given.itemsize
        context.populate_array(
            view, data=given.data, shape=[given.nitems], strides=[size], itemsize=size, meminfo=None
        )
        return view._getvalue()

    return vector(matrix), generate


flat: Any = intrinsic(_flatten)  # Numba's own reshape takes 0.3 s to compile.
