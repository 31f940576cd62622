"""The reader for CSR matrices and categories: each row is a short list of (slot, value) entries.

A slot is a place in the parameters. Two more follow those: one worth 0, for reference levels, and
one worth NaN. Every step takes None for a design with no sparse part, and compiles to nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from fastmle.kernels.arguments import CURVATURE, ETA, PICKS, SLOPE, SPARE
from fastmle.kernels.jit.compile import inlined, stage
from fastmle.kernels.jit.llvm import DOUBLE, I32, I64, operation, pointer_to, read, variable
from fastmle.kernels.jit.simd import WIDTH, load, muladd, splat, store
from fastmle.kernels.kinds import OVER_LEVERAGE, SUMS_BY_GROUP, SUMS_GRAM, SUMS_SQUARES
from fastmle.kernels.readers.strided import ABSENT, ADDRESS, PICKED, STRIDE, TYPE, copy_column

POINTERS, INDICES, VALUES = range(3)
SPARE_SLOTS = 2


class Sparse(NamedTuple):
    """The sparse part of a design, with its own parameters, sums and working space."""

    is_csr: bool
    columns: np.ndarray  # POINTERS, INDICES and VALUES, or else the codes of each factor.
    multipliers: np.ndarray  # The column of each factor's values, or none at all if every one is 1.
    slots: np.ndarray  # The slot of a factor's code is slots[starts[factor] + code].
    starts: np.ndarray
    places: np.ndarray  # The slots of the intercept and the dense columns.
    expand: bool  # Whether to write the entries into the tile, for the passes that need whole rows.
    coef: np.ndarray  # By pair of parameter vectors, then slot: two share a cache line.
    form: np.ndarray  # By slot and slot: the inverse Hessian, if leverages are wanted.
    sums: np.ndarray  # By block, then gradient, squares and extent, then slot.
    cross: np.ndarray  # By block. The Gram matrix is cross + cross.T, outside the dense columns.
    bounds: np.ndarray  # By thread: where each row's entries start, and where they stop.
    entries: np.ndarray  # By thread: the factors' slots.
    values: np.ndarray  # By thread: their values.


def _load_one(builder: Any, address: Any, size: Any, k: Any, kinds: Any, convert: Any) -> Any:
    """Item k of an array of 8-byte or 4-byte items. The branch costs little beside a gather."""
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


@operation(types.float64)
def _real(builder: Any, address: Any, size: Any, k: Any) -> Any:
    return _load_one(builder, address, size, k, (DOUBLE, ir.FloatType()), builder.fpext)


@operation(types.void)
def _keep_loops_small(builder: Any) -> None:
    """Rows are short, so unrolling their loops costs more than it saves."""
    builder.function.attributes.add("optsize")


@inlined
def _bounds(sparse: Sparse, thread: int) -> tuple[np.ndarray, np.ndarray]:
    return sparse.bounds[thread, 0], sparse.bounds[thread, 1]


@inlined
def _reader(sparse: Sparse, thread: int) -> tuple[Any, ...]:
    last, table = np.uint64(sparse.coef.shape[1] - 1), sparse.columns
    if sparse.is_csr:
        indices, values = table[INDICES], table[VALUES]
        n_columns = last - np.uint64(SPARE_SLOTS)
        return indices[ADDRESS], indices[STRIDE], values[ADDRESS], values[STRIDE], n_columns, last
    slots, values = sparse.entries[thread].ctypes.data, sparse.values[thread].ctypes.data
    return np.int64(slots), 8, np.int64(values), 8 * (len(sparse.multipliers) > 0), last, last


@inlined
def _entry(reader: tuple[Any, ...], k: int) -> tuple[Any, float]:
    indices, index_size, values, value_size, limit, last = reader
    index = np.uint64(_integer(indices, index_size, k))
    slot = index + np.uint64(1) if index < limit else last  # A bad index makes the sums NaN.
    return slot, _real(values, value_size, k) if value_size else 1.0


@stage
def find_entries(
    sparse: Sparse | None, thread: int, vectors: np.ndarray, first: int, n: int, work: np.ndarray
) -> None:
    """Fill in where each row's entries start and stop, and the slots of any factors."""
    if sparse is None:
        return
    table, (starts, stops), spare = sparse.columns, _bounds(sparse, thread), work[SPARE]
    if sparse.is_csr:
        address, size = table[POINTERS, ADDRESS], table[POINTERS, STRIDE]
        is_picked = table[POINTERS, PICKED] != 0
        if is_picked:
            copy_column(vectors, PICKS, first, n, spare)
        for i in range(n):
            row = np.int64(spare[i]) if is_picked else first + i
            starts[i], stops[i] = _integer(address, size, row), _integer(address, size, row + 1)
        return
    entries, n_factors = sparse.entries[thread], len(table)
    for i in range(n):
        starts[i], stops[i] = i * n_factors, (i + 1) * n_factors
    for factor in range(n_factors):
        copy_column(table, factor, first, n, spare)
        start = sparse.starts[factor]
        for i in range(n):  # Less 1, to read like a column index.
            slot = sparse.slots[np.uint64(start + np.int64(spare[i]))]
            entries[np.uint64(i * n_factors + factor)] = slot - 1
    values = sparse.values[thread]
    for factor in range(len(sparse.multipliers)):
        has_values = sparse.multipliers[factor, TYPE] != ABSENT
        if has_values:
            copy_column(sparse.multipliers, factor, first, n, spare)
        for i in range(n):
            values[np.uint64(i * n_factors + factor)] = spare[i] if has_values else 1.0


@stage
def expand(sparse: Sparse | None, thread: int, n: int, tile: np.ndarray) -> None:
    """Move the tile's dense columns to their places, and write the entries between them."""
    if sparse is None:
        return
    if not sparse.expand:
        return
    dense, size = len(sparse.places) - 1, sparse.coef.shape[1] - SPARE_SLOTS
    for j in range(size - 1, 0, -1):
        is_dense = sparse.places[dense] == j
        for i in range(0, n, WIDTH):
            store(load(tile, dense, i) if is_dense else splat(0.0), tile, j, i)
        dense -= is_dense
    reader, (starts, stops) = _reader(sparse, thread), _bounds(sparse, thread)
    for i in range(n):
        for k in range(starts[i], stops[i]):
            slot, value = _entry(reader, k)
            if slot < size:
                tile[slot, i] += value
            else:
                tile[0, i] += sparse.coef[0, slot, 0]


@stage
def add_predictor(sparse: Sparse | None, thread: int, n: int, work: np.ndarray) -> None:
    if sparse is None:
        return
    if sparse.expand:
        return
    reader, (starts, stops) = _reader(sparse, thread), _bounds(sparse, thread)
    for pair in range(len(sparse.coef)):
        coef, etas, others = sparse.coef[pair], work[ETA + 2 * pair], work[ETA + 2 * pair + 1]
        for i in range(n):
            eta = other = 0.0
            for k in range(starts[i], stops[i]):
                slot, value = _entry(reader, k)
                eta += value * coef[slot, 0]
                other += value * coef[slot, 1]
            etas[i] += eta
            others[i] += other


@stage
def add_sums(
    sparse: Sparse | None,
    kind: int,
    thread: int,
    block: int,
    n: int,
    work: np.ndarray,
    tile: np.ndarray,
) -> None:
    """The gradient and, if the pass has them, the diagonal or the Gram matrix."""
    if sparse is None:
        return
    if sparse.expand:
        return
    _keep_loops_small()
    reader, (starts, stops) = _reader(sparse, thread), _bounds(sparse, thread)
    sums = sparse.sums[block]
    gradient = sums[0]
    for i in range(n):
        slope = work[SLOPE, i]
        for k in range(starts[i], stops[i]):
            slot, value = _entry(reader, k)
            gradient[slot] += slope * value
    if not kind & SUMS_SQUARES:
        return

    squares, extent, cross, n_dense = sums[1], sums[2], sparse.cross[block], len(sparse.places)
    for i in range(n):
        start, curvature = starts[i], work[CURVATURE, i]
        for k in range(start, stops[i]):
            slot, value = _entry(reader, k)
            weighted = curvature * value
            squares[slot] += weighted * value
            if abs(value) > extent[slot]:
                extent[slot] = abs(value)
            if kind & SUMS_GRAM:
                line, row = cross[slot], np.uint64(i)
                for j in range(n_dense):
                    line[np.uint64(sparse.places[j])] += weighted * tile[j, row]
                for earlier in range(start, k):
                    other, other_value = _entry(reader, earlier)
                    line[other] += weighted * other_value


@stage
def find_forms(
    sparse: Sparse | None, kind: int, thread: int, n: int, tile: np.ndarray, forms: np.ndarray
) -> None:
    """x' form x for each row x, in time that grows with its entries and not with the columns."""
    if sparse is None:
        return
    if sparse.expand or not kind & OVER_LEVERAGE:
        return
    _keep_loops_small()
    places, form = sparse.places, sparse.form
    for i in range(0, n, WIDTH):
        total = splat(0.0)
        for j in range(len(places)):
            inner = splat(0.0)
            for other in range(len(places)):
                inner = muladd(form[places[j], places[other]], load(tile, other, i), inner)
            total = muladd(inner, load(tile, j, i), total)
        store(total, forms, i)
    reader, (starts, stops) = _reader(sparse, thread), _bounds(sparse, thread)
    for i in range(n):
        for k in range(starts[i], stops[i]):
            slot, value = _entry(reader, k)
            line = form[slot]
            half = 0.5 * value * line[slot]
            for j in range(len(places)):
                half += line[places[j]] * tile[j, i]
            for earlier in range(starts[i], k):
                other_slot, other_value = _entry(reader, earlier)
                half += line[other_slot] * other_value
            forms[i] += 2.0 * value * half


@stage
def add_by_group(
    sparse: Sparse | None, kind: int, thread: int, n: int, work: np.ndarray, table: np.ndarray
) -> None:
    """In each group's line of the table, the slots follow the dense columns."""
    if sparse is None:
        return
    if sparse.expand or not kind & SUMS_BY_GROUP:
        return
    _keep_loops_small()
    reader, (starts, stops) = _reader(sparse, thread), _bounds(sparse, thread)
    for i in range(n):
        line = table[np.int64(work[SPARE, i]), len(sparse.places) :]
        for k in range(starts[i], stops[i]):
            slot, value = _entry(reader, k)
            line[slot] += work[SLOPE, i] * value
