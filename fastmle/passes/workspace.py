"""The memory that one kind of pass over one Block needs, and the record that describes it."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.kernels import kinds
from fastmle.kernels.arguments import ARRAYS, ETA, PLACES, RECORD_SIZE, SPARE_SLOTS
from fastmle.kernels.collect import add_transposed, collect
from fastmle.kernels.columns import describe_vectors
from fastmle.kernels.fused import add_blocks, on_threads
from fastmle.kernels.jit.llvm import LANES
from fastmle.kernels.jit.simd import WIDTH
from fastmle.kernels.readers import row_major, strided
from fastmle.kernels.readers.gather import room_for
from fastmle.kernels.sums import gram, products
from fastmle.passes.block import Block
from fastmle.passes.layout import layout_of, plan_for, tile_rows
from fastmle.passes.program import Program
from fastmle.passes.request import Groups, Request
from fastmle.passes.threads import threads

# About 30 microseconds of work: less is not worth waking a thread for.
_BLOCK_VALUES = 2**16
_MOST_BLOCKS, _MOST_CONSTANTS = 128, 8
_TRACED_WORK = 60  # The operations in one row of a usual density, with its derivatives.
# A kernel cannot be interrupted, so one call does about a quarter of a second of work.
_CALL_VALUES = 2**29
# The blocks' sums may take this many float64s, and a share of X.
_SUMS_ALLOWANCE, _SUMS_SHARE = 2_500_000, 0.01
# Two cache lines of float64s keep the sums of different blocks apart.
_APART = 16
# Threads' working spaces need a far wider gap. A core's prefetcher runs many rows past the end of a
# tile, and taking a neighbour's lines doubles the time of a pass where the cores share no cache.
_THREADS_APART = 8192
Shapes = dict[str, tuple[int, int]]  # An array of one axis has one column.
_PER_WORD = {name: 8 // int(code[1]) for name, (code, _, _) in ARRAYS.items()}


def _whole(count: int, step: int = LANES) -> int:
    return count + -count % step


class Arena:
    """One allocation, for `count` sets of some arrays. Each array starts on a cache line."""

    def __init__(self, shapes: Shapes, count: int, apart: int) -> None:
        self._shapes, self._starts, self.stride = shapes, {}, 0
        self.names = shapes.keys()
        for name, (height, width) in shapes.items():
            self._starts[name] = self.stride
            self.stride += _whole(-(height * width // -_PER_WORD[name]), 8)
        self.stride += apart
        memory = np.zeros(count * self.stride + 8)
        address = memory.ctypes.data
        aligned = memory[-address % 64 // 8 :][: count * self.stride]
        self._memory = aligned.reshape(count, self.stride)
        self._address = address + -address % 64

    def describe(self, record: list[int]) -> None:
        for name, start in self._starts.items():
            place = PLACES[name]
            record[place : place + 4] = (
                self._address + 8 * start,
                8 * self.stride,
                *self._shapes[name],
            )

    def transposed_total(self, name: str, n_rows: int, first: int, count: int) -> np.ndarray:
        """Add some columns of an array over its sets, and return them as rows."""
        out = np.empty((count, n_rows))
        add_transposed(self._memory, self._starts[name] + first, self._shapes[name][1], out)
        return out

    def __getitem__(self, name: str) -> np.ndarray:
        """View a named array as float64s, with a first axis for its sets."""
        start, (height, width) = self._starts[name], self._shapes[name]
        return self._memory[:, start : start + height * width].reshape(
            len(self._memory), height, width
        )


def describe(record: Any, name: str, array: np.ndarray) -> None:
    place = PLACES[name]
    record[place : place + 4] = array.ctypes.data, 0, len(array), array.shape[-1]


def records_for(record: list[int], n_threads: int) -> np.ndarray:
    """Copy the record for each thread. Steps write to the copies, so they must lie apart."""
    records = np.empty((n_threads, RECORD_SIZE + 512 * (n_threads > 1)), np.int64)
    records[:, :RECORD_SIZE] = record
    if n_threads > 1:
        records[:, PLACES["thread"]] = range(n_threads)
    return records


def add_all_blocks(records: np.ndarray) -> None:
    if len(records) == 1:
        add_blocks.kernel(records.ctypes.data)
        return
    on_threads(add_blocks.address, records.ctypes.data, records.strides[0], len(records))
    if records[:, PLACES["has_failed"]].any():
        raise IndexError("a kernel failed a bounds check")


def _count_blocks(n_rows: int, row_values: float, row_work: float, size: int, n_sums: int) -> int:
    """Count blocks from the shape alone, so that sums do not depend on the number of threads."""
    by_memory = max(2, (_SUMS_ALLOWANCE + _SUMS_SHARE * n_rows * row_values) / size)
    # Clearing and adding up a block's sums must stay small beside filling them. A second block may
    # cost more, as it halves the time.
    work = n_rows * row_work
    by_work = max(work / (_BLOCK_VALUES + 30 * size), min(2, work / (_BLOCK_VALUES + 4 * size)))
    most = _MOST_BLOCKS if n_sums <= 4 else _MOST_BLOCKS // 4
    return 1 << max(0, int(min(by_memory, by_work, most)).bit_length() - 1)


def _sum_shapes(program: Program, size: int, n_slots: int, groups: Groups | None) -> Shapes:
    kind, lanes = program.route.kind, (size, LANES)
    n_losses = 1 + program.n_outputs * bool(kind & kinds.UNRELATED)
    shapes = {"loss": (n_losses, LANES), "gradient": lanes, "extent": lanes}
    if program.route.is_row_major and not program.is_tiled:
        shapes["chunked"] = 2, _whole(size - 1)
    if program.is_narrow_by_row:
        side = size + products.OVERHANG, _whole(size - 1, 2 * products.NARROW_LANES) + LANES
        return shapes | {"gram": side, "table": (1, LANES)}
    if kind & kinds.SUMS_GRAM:
        shapes["gram"] = (_whole(size, 4) + gram.OVERHANG,) * 2
    is_diagonal = kind & kinds.SUMS_SQUARES and not kind & kinds.SUMS_GRAM
    by_slot = _whole(size + 1) if kind & kinds.SUMS_GRAM else 4 if is_diagonal else 1
    if program.is_by_pair and kind & kinds.SUMS_GRAM:
        shapes["table"] = lanes
    elif program.is_by_class:
        by_slot = _whole(program.n_outputs) * (3 if is_diagonal else 1)
        shapes["table"] = size + products.OVERHANG, by_slot
    elif groups:
        shapes["table"] = groups.n_groups, size + n_slots
    elif kind & kinds.SUMS_EXACTLY:
        shapes["table"] = size, 2 * WIDTH
    elif kind & kinds.OVER_LEVERAGE or is_diagonal:
        shapes["table"] = 2 * size if is_diagonal else 1, LANES
    if n_slots and kind & kinds.SUMS_SLOPES:
        shapes["by_slot"] = n_slots, by_slot
        has_own = kind & kinds.SUMS_GRAM or (is_diagonal and program.is_by_class)
        shapes["slot_squares"] = n_slots * bool(has_own), 2
        shapes["cross"] = (n_slots * bool(kind & kinds.SUMS_GRAM),) * 2
    return shapes


def _scratch_shapes(
    program: Program, size: int, length: int, sums: Shapes, n_entries: int, n_stored: int
) -> Shapes:
    route, span = program.route, length + 8  # Rows a power of two apart would share cache sets.
    n_etas = route.n_vectors + route.n_separating
    shapes = {"work": (ETA + n_etas + products.OVERHANG * (n_etas > 2), span)}
    if program.is_narrow_by_row:
        shapes["narrow"] = length, _whole(size + products.OVERHANG, 32) + 16
    elif program.is_tiled:
        shapes["copy"] = size + products.OVERHANG * program.is_by_class, span
        if route.kind & kinds.NARROW:
            shapes["narrow"] = size, length + 16
        elif program.n_sums > 1 or program.is_by_pair:  # Otherwise the copy itself is scaled.
            shapes["scaled"] = size, span
        if "gram" in sums:
            shapes |= {
                "peaks": (size, LANES),
                "packed": sums["gram"],
                "used": (size + 2 * gram.OVERHANG, 1),
            }
    if route.n_own_vectors is not None:
        count = route.n_predictors
        shapes["own_rows"] = route.n_own_vectors + count + count * (count + 1) // 2, span
        shapes["used_columns"] = shapes.get("used", (0, 1))
    if program.is_by_class or program.storage:
        widths = (
            _whole(n_etas),
            sums["table" if program.is_by_class else "gradient"][1],
            sums.get("by_slot", (0, 0))[1],
        )
        shapes["by_row"] = length, max(widths)
    if route.storage:
        shapes |= {"bounds": (2, length), "entry_slots": (length * n_entries + 1, 1)}
        shapes["entry_values"] = length * n_entries * bool(route.storage.value_size) + 1, 1
    if route.is_picked:
        shapes |= {"columns": (n_stored, 4), "gathered": (room_for(n_stored, span), 1)}
    return shapes


class Workspace:
    """A pass's memory and record. `size` counts the dense steps' columns, with the intercept."""

    def __init__(self, block: Block, program: Program, size: int, request: Request) -> None:
        design, route, self.program, self.size = block.design, program.route, program, size
        groups, own = request.groups, request.loss.columns if request.loss else ()
        layout, length = layout_of(design), tile_rows(program, size, design.entries_per_row)
        n_slots = design.n_columns + 1 + SPARE_SLOTS if route.storage else 0
        shapes = _sum_shapes(program, size, n_slots * bool(program.storage), groups)
        n_entries = len(layout.sparse.get("multipliers", ()))
        self._scratch_shapes = _scratch_shapes(
            program, size, length, shapes, n_entries, len(layout.stored)
        )

        # A rough count of a row's operations. It sets only how finely the rows are shared out.
        entries, side = design.entries_per_row, size * ("gram" in shapes)
        work = (size + 16) * (1 + side / 32) + 4 * entries * (
            1 + bool(side) * (size / 8 + entries) / 4
        )
        work *= program.n_sums if program.n_sums > 1 else 1 + route.n_vectors / 4
        work += _TRACED_WORK * program.is_by_pair
        n_values = program.n_sums * sum(height * width for height, width in shapes.values())
        n_tables = program.n_sums * (1 + program.is_by_pair)  # A pair has `table` beside `gram`.
        self.n_blocks = _count_blocks(block.n_rows, size + entries, work, n_values, n_tables)
        work += route.is_whitened * size**2 / 8 + 8 * size * bool(route.kind & kinds.SUMS_EXACTLY)
        self._n_calls = 1 + int(block.n_rows * work / _CALL_VALUES)
        self.sums = Arena(shapes, self.n_blocks * program.n_sums, _APART)

        if (runs := block.runs) is None:
            n_tiles, count = -(-block.n_rows // length), self.n_blocks
            edges = [n_tiles * k // count * length for k in range(count)] + [block.n_rows]
            runs = np.array([*pairwise(edges)], np.int64)
        codes, n_etas = (
            block.vectors[groups.name] if groups else None,
            route.n_vectors + route.n_separating,
        )
        self.arrays: dict[str, np.ndarray] = {
            **layout.sparse,
            "program": program.table,
            "runs": np.ascontiguousarray(runs, np.int64),
            "stored": layout.stored,
            "columns": layout.stored,
            "vectors": describe_vectors(
                [
                    block.y,
                    block.weights,
                    block.offset,
                    codes,
                    design.picks,
                    *map(block.vectors.get, own),
                ]
            ),
            "plan": plan_for(design, program, length),
        }
        if program.is_by_pair:
            dense = design.places if program.storage else np.arange(design.n_columns)
            self.arrays["edges"] = 1 + dense.searchsorted(request.edges).astype(np.int64)
        if route.kind & kinds.PER_ROW:
            self.arrays["each"] = np.empty((program.n_outputs, block.n_rows + WIDTH))
        self.given = Arena(self._given_shapes(len(layout.stored), n_slots), 1, 0)
        self._record = record = [0] * RECORD_SIZE
        for name, array in self.arrays.items():
            describe(record, name, array)
        self.sums.describe(record)
        self.given.describe(record)
        integers = {
            "kind": route.kind,
            "n_predictors": route.n_predictors,
            "n_vectors": route.n_vectors,
            "first_separating": ETA + route.n_vectors,
            "last_separating": ETA + n_etas,
            "is_tiled": program.is_tiled,
            "is_row_major": route.is_row_major,
            "convert": strided.convert.address,
            "tile_rows": length,
            "n_blocks": self.n_blocks,
            "n_sums": program.n_sums,
            "first_tile": 1,
            "last_tile": block.n_rows,
        }
        for name, value in integers.items():
            record[PLACES[name]] = value
        self._inputs = {name: self.given[name][0] for name in self.given.names}
        self._tickets, self._n_threads = self._inputs["tickets"], 0
        self._tile_rows, self._is_used = length, False

    def _given_shapes(self, n_dense: int, n_slots: int) -> Shapes:
        """Return the shapes of the arrays that are filled anew for each run."""
        program, route, size = self.program, self.program.route, self.size
        shapes = {
            "params": (route.n_vectors + products.OVERHANG * (route.n_vectors > 2), size),
            "bias": (n_dense, 1),
            "parameters": (_MOST_CONSTANTS, 1),
            "totals": (1 + program.n_sums, size),
            "tickets": (1, 1),
        }
        if route.is_row_major and not program.is_tiled:
            shapes["chunked_coef"] = route.n_vectors, _whole(size - 1)
        if route.n_separating:
            shapes["separating"] = route.n_separating, size
        if n_slots:
            count = route.n_vectors + route.n_separating
            shapes["coef"] = (
                n_slots,
                0 if not program.storage else count if count < 3 else _whole(count),
            )
        return shapes

    def load(self, vectors: np.ndarray, bias: np.ndarray, parameters: tuple[float, ...]) -> None:
        """Set the inputs of the next run.
        `vectors` are the parameters, any direction and any separating ones, for all columns."""
        inputs, count = self._inputs, self.program.route.n_vectors
        if self.program.storage:
            coef = inputs["coef"]
            coef[:-SPARE_SLOTS, : len(vectors)] = vectors.T
            coef[-1 - self.program.storage.is_csr :] = np.nan
            vectors = vectors.take(self.arrays["places"], axis=1)
        inputs["params"][:count], inputs["bias"][:, 0] = vectors[:count], bias
        if parameters:
            inputs["parameters"][: len(parameters), 0] = parameters
        if "chunked_coef" in inputs:
            inputs["chunked_coef"][:] = row_major.by_chunk(vectors[:count, 1:])
        if "separating" in inputs:
            inputs["separating"][:] = vectors[count:]

    def attach(self, name: str, value: Any) -> None:
        """Put an integer, or an array to be used in place, in the record before the first run."""
        if isinstance(value, np.ndarray):
            describe(self._record, name, self.arrays.setdefault(name, np.ascontiguousarray(value)))
        else:
            self._record[PLACES[name]] = value

    def _prepare(self, n_threads: int) -> None:
        record, self._n_threads = self._record, n_threads
        self._scratch = Arena(self._scratch_shapes, n_threads, _THREADS_APART * (n_threads > 1))
        self._scratch.describe(record)
        if "scaled" not in self._scratch_shapes:
            record[PLACES["scaled"] : PLACES["scaled"] + 4] = record[
                PLACES["copy"] : PLACES["copy"] + 4
            ]
        self._records = records_for(record, n_threads)
        self._address = self._records.ctypes.data

    def _call(self) -> None:
        self._tickets[0] = 0
        add_all_blocks(self._records)

    def _run_on(self, n_threads: int) -> None:
        """Run the pass. Each call adds every block's next tiles, to keep the additions in order."""
        if n_threads != self._n_threads:
            self._prepare(n_threads)
        records = self._records
        records[:, PLACES["n_cleared"]] = 8 * self.sums.stride * self.program.n_sums * self._is_used
        self._is_used = True
        if self._n_calls == 1:
            return self._call()
        runs = self.arrays["runs"]
        before = np.append(0, np.cumsum(-(np.diff(runs).ravel() // -self._tile_rows)))
        n_tiles = np.diff(before[len(runs) * np.arange(self.n_blocks + 1) // self.n_blocks]).max()
        length = -(n_tiles // -self._n_calls)
        for first in range(1, n_tiles + 1, length):
            records[:, PLACES["first_tile"]], records[:, PLACES["last_tile"]] = (
                first,
                first + length - 1,
            )
            self._call()
            records[:, PLACES["n_cleared"]] = 0

    def run(self) -> None:
        if self.n_blocks == 1:
            return self._run_on(1)
        with threads(self.n_blocks) as count:
            self._run_on(count)

    def record_for_any_run(self) -> int:
        """Return the address of a record that a kernel may reuse for many passes, on one thread."""
        assert self.n_blocks == 1
        self._prepare(1)
        self._records[0, PLACES["n_cleared"]] = 8 * self.sums.stride * self.program.n_sums
        self._records[0, PLACES["last_tile"]] = 2**62
        return self._address

    def collected(self) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """Return the loss and, for the dense columns only, the extent and each set's gradient and
        Gram matrix."""
        program, totals = self.program, self._inputs["totals"]
        side = self.size * bool(program.route.kind & kinds.SUMS_GRAM) - program.is_narrow_by_row
        grams: Any = np.zeros((program.n_sums * side, side))
        describe(self._records[0], "total_gram", grams)
        totals.fill(0)
        loss, found = collect(self._address), totals.copy()
        extent, gradient, grams = found[0], found[1:], grams.reshape(program.n_sums, side, side)
        if "chunked_coef" in self._inputs:
            chunked = self.sums["chunked"]
            both = np.array([chunked[:, 0].sum(axis=0), chunked[:, 1].max(axis=0)])
            gradient[0, 1:], extent[1:] = row_major.by_column(both, self.size - 1)
            loss += 0.0 * gradient.sum()
        if program.is_narrow_by_row:  # The intercept was its last row.
            edge, corner = self.sums["gram"][:, side, :side].sum(axis=0), self.sums["table"].sum()
            grams, extent[0] = np.block([[corner, edge], [edge[:, None], grams[0]]])[None], 1.0
        return loss, extent, gradient, grams
