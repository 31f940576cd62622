"""The reader for CSR matrices and categories: each row is a short list of (slot, value) entries.

A slot is a place in the parameters. Each step is built for one `Storage`, so that its loops ask
nothing about types.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.arguments import PICKS, SPARE, SPARE_SLOTS, Tile
from fastmle.kernels.columns import ABSENT, ADDRESS, DTYPES, PICKED, STRIDE, TYPE
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import (
    DOUBLE,
    FLOAT,
    I32,
    I64,
    address_of,
    keep_loops_small,
    loop,
    operation,
    pointer_to,
    read,
    variable,
)
from fastmle.kernels.jit.prefetch import emit_prefetch
from fastmle.kernels.jit.simd import WIDTH, load, splat, store
from fastmle.kernels.readers.strided import copy_column, for_each_type

POINTERS, INDICES, VALUES = range(3)
_SIGNED = DTYPES[2:6]
UNROLLED, _AHEAD = 4, 512


class Storage(NamedTuple):
    is_csr: bool
    index_size: int
    value_size: int  # 0 if every value is 1.


def for_storage(make: Callable[..., Callable[[Tile], None]]) -> Callable[..., Step]:
    """Cache a Step for each call of `make`, which takes a Storage's fields, then any integers."""
    return cache(lambda *variant: Step(make(*variant), *map(int, variant)))


def _load_one(builder: Any, address: Any, size: Any, k: Any, kinds: Any, convert: Any) -> Any:
    """Load item k of an array of 8-byte or 4-byte items. A constant size leaves no branch."""
    pointer = pointer_to(builder, builder.add(address, builder.mul(k, size)))
    result = variable(builder, kinds[0](None))
    with builder.if_else(builder.icmp_signed("==", size, I64(8))) as (wide, narrow):
        with wide:
            builder.store(read(builder, pointer, kinds[0]), result)
        with narrow:
            builder.store(convert(read(builder, pointer, kinds[1]), kinds[0]), result)
    return builder.load(result)


@operation(types.int64)
def _integer(builder: Any, address: Any, size: Any, k: Any) -> Any:
    return _load_one(builder, address, size, k, (I64, I32), builder.sext)


@inlined
def reader_of(tile: Tile, is_csr: bool, index_size: int, value_size: int) -> tuple[Any, ...]:
    if is_csr:
        indices, values = tile.sparse[INDICES, ADDRESS], tile.sparse[VALUES, ADDRESS]
    else:
        indices, values = address_of(tile.entry_slots, 0), address_of(tile.entry_values, 0)
    last = np.uint64(len(tile.coef) - 1)
    return is_csr, indices, index_size, values, value_size, last


def emit_entry(builder: Any, reader: Any, k: Any) -> tuple[Any, Any]:
    is_csr, indices, index_size, values, value_size, last = (
        builder.extract_value(reader, field) for field in range(6)
    )
    index = _load_one(builder, indices, index_size, k, (I64, I32), builder.zext)
    # In a CSR matrix both spare slots are worth NaN, so a bad index makes the sums NaN.
    most = builder.sub(last, I64(1))
    checked = builder.select(builder.icmp_unsigned("<", index, most), index, most)
    value = variable(builder, DOUBLE(1.0))
    with builder.if_then(builder.icmp_signed("!=", value_size, I64(0))):
        builder.store(
            _load_one(builder, values, value_size, k, (DOUBLE, FLOAT), builder.fpext), value
        )
    return builder.select(is_csr, builder.add(checked, I64(1)), index), builder.load(value)


@operation(types.Tuple((types.uint64, types.float64)))
def entry(builder: Any, reader: Any, k: Any) -> Any:
    """Read the slot and value of entry k."""
    (slot, value), pair = emit_entry(builder, reader, k), ir.LiteralStructType([I64, DOUBLE])(None)
    return builder.insert_value(builder.insert_value(pair, slot, 0), value, 1)


def each_entry(
    builder: Any, reader: Any, start: Any, stop: Any, fetches: bool = False
) -> Iterator[tuple[int, Any, Any]]:
    """Emit the caller's loop for each entry's lane, slot and value.

    Entries go four at a time, and the first loop over a CSR matrix `fetches` ahead. Together, these
    cut the time to 0.4 of a plain loop's.
    """
    middle = builder.sub(stop, builder.and_(builder.sub(stop, start), I64(UNROLLED - 1)))
    for first, last, count in (start, middle, UNROLLED), (middle, stop, 1):
        with loop(builder, first, last, count) as k:
            with builder.if_then(builder.extract_value(reader, 0)):
                for field in (1, 3) if fetches and count > 1 else ():
                    origin, size = (builder.extract_value(reader, field + j) for j in (0, 1))
                    ahead = builder.mul(builder.add(k, I64(_AHEAD)), size)
                    emit_prefetch(builder, builder.add(origin, ahead))
            for lane in range(count):
                yield lane, *emit_entry(builder, reader, builder.add(k, I64(lane)))


@Step
def find_rows(tile: Tile) -> None:
    """Fill `bounds` from a CSR matrix."""
    table, bounds, spare, first = tile.sparse, tile.bounds, tile.work[SPARE], tile.first
    address, size, is_picked = (
        table[POINTERS, ADDRESS],
        table[POINTERS, STRIDE],
        table[POINTERS, PICKED],
    )
    keep_loops_small()
    if is_picked:
        copy_column(tile, tile.vectors, PICKS, first, address_of(spare, 0))
    for i in range(tile.n):
        row = np.int64(spare[i]) if is_picked else first + i
        bounds[0, i], bounds[1, i] = _integer(address, size, row), _integer(address, size, row + 1)


@operation(types.void)
def _look_up(builder: Any, kind: Any, codes: Any, stride: Any, n: Any, *rest: Any) -> None:
    """out[k + i * step] = slots[start + codes[i]]."""
    slots, start, out, k, step = rest
    for dtype in for_each_type(builder, builder.sub(kind, I64(DTYPES.index(_SIGNED[0]))), _SIGNED):
        with loop(builder, I64(0), n, 1, unrolled=UNROLLED) as i:
            pointer = pointer_to(builder, builder.add(codes, builder.mul(i, stride)))
            code = builder.sext(read(builder, pointer, ir.IntType(8 * dtype.itemsize)), I64)
            slot = builder.load(slots(builder.add(start, code)))
            builder.store(builder.trunc(slot, I32), out(builder.add(k, builder.mul(i, step))))


@Step
def find_slots(tile: Tile) -> None:
    """Fill `bounds` and the entries from codes, which are signed integers."""
    table, bounds, n, first, count = tile.sparse, tile.bounds, tile.n, tile.first, len(tile.sparse)
    multipliers, values, spare = tile.multipliers, tile.entry_values, tile.work[SPARE]
    keep_loops_small()
    if not bounds[1, 0]:  # The bounds and the values of 1 are the same in every tile.
        for i in range(tile.tile_rows):
            bounds[0, i], bounds[1, i] = i * count, (i + 1) * count
        for i in range(len(values)):
            values[i] = 1.0
    for k in range(count):
        stride = table[k, STRIDE]
        codes = table[k, ADDRESS] + first * stride
        _look_up(
            table[k, TYPE], codes, stride, n, tile.slots, tile.starts[k], tile.entry_slots, k, count
        )
        if multipliers[k, TYPE] != ABSENT:
            copy_column(tile, multipliers, k, first, address_of(spare, 0))
            for i in range(n + -n % UNROLLED):
                values[np.uint64(i * count + k)] = spare[i] if i < n else 0.0


@for_storage
def expand(is_csr: bool, index_size: int, value_size: int) -> Callable[[Tile], None]:
    def expand(tile: Tile) -> None:
        """Move the copy's dense columns to their places, and write the entries between them."""
        copy, places, bounds, n = tile.copy, tile.places, tile.bounds, tile.n
        dense, size = len(places) - 1, len(tile.coef) - SPARE_SLOTS
        keep_loops_small()
        for j in range(size - 1, 0, -1):
            is_dense = places[dense] == j
            for i in range(0, n, WIDTH):
                store(load(copy, dense, i) if is_dense else splat(0.0), copy, j, i)
            dense -= is_dense
        reader = reader_of(tile, is_csr, index_size, value_size)
        for i in range(n):
            for k in range(bounds[0, i], bounds[1, i]):
                slot, value = entry(reader, k)
                if slot < size:
                    copy[slot, i] += value
                else:
                    copy[0, i] += value * (0.0 if slot == size and not is_csr else np.nan)

    return expand
