"""Compile a loss's graph to a tile function: one loop over the rows, which the pass calls.

The graph's columns are "y" and "weight", and "eta 0", "column 0", "parameter 0" and so on. Its
first root is the loss. A convex loss of one predictor then has its slope, its curvature and its
expected curvature. Any other has a slope for each predictor, and then a curvature for each pair:
(0, 0), (1, 0), (1, 1), (2, 0) and so on.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from llvmlite import ir

from fastmle.kernels.arguments import CURVATURE, ETA, LOSS, SLOPE, WEIGHT
from fastmle.kernels.jit.emitting import Body, Value, where
from fastmle.kernels.jit.llvm import (
    DOUBLE,
    I64,
    LANES,
    call,
    loop,
    pointer_to,
    read,
    split,
    write,
)
from fastmle.kernels.jit.objects import address_of_code
from fastmle.kernels.jit.record import array_in, integer_in
from fastmle.kernels.jit.simd import WIDTH
from fastmle.kernels.kinds import CURVATURE_IS_EXPECTED, LOSS_IS_PEARSON
from fastmle.kernels.losses.graphs import width_for, written


class _Rows:
    """The vectors of rows that one turn of the loop reads and writes."""

    def __init__(self, builder: Any, tile: Any, width: int) -> None:
        self.builder, self.body, self.first = builder, Body(builder, width), I64(0)
        self._arrays = {name: array_in(builder, tile, name) for name in ("work", "own_rows")}
        self._arrays["y"] = integer_in(builder, tile, "ys"), [I64(0), I64(0)]
        self._parameters = array_in(builder, tile, "parameters")[0]
        self._total = pointer_to(builder, array_in(builder, tile, "loss")[0])

    def _pointer(self, name: str, row: int) -> Any:
        builder, (address, shape) = self.builder, self._arrays[name]
        index = builder.add(builder.mul(shape[1], I64(row)), self.first)
        return pointer_to(builder, builder.add(address, builder.mul(index, I64(8))))

    def load(self, name: str, row: int = 0) -> Value:
        kind = ir.VectorType(DOUBLE, self.body.width)
        return Value(self.body, read(self.builder, self._pointer(name, row), kind))

    def parameter(self, number: int) -> Value:
        address = self.builder.add(self._parameters, I64(8 * number))
        return self.body.of(read(self.builder, pointer_to(self.builder, address), DOUBLE))

    def store(self, value: Value, name: str, row: int) -> None:
        write(self.builder, self._pointer(name, row), value.llvm)

    def add_loss(self, loss: Value, weight: Value) -> None:
        builder, total = self.builder, read(self.builder, self._total)
        for pair in zip(
            *(split(builder, value.llvm, LANES) for value in (loss, weight)), strict=True
        ):
            total = call(builder, "fmuladd", *pair, total)
        write(builder, self._total, total)
        self.store(loss, "work", LOSS)


@dataclass(frozen=True)
class TileFunction:
    graph: str  # A listing, as JSON.
    traits: int  # The traits of `kinds` that change what a convex loss writes.
    # For any other loss, the rows of `own_rows` that hold its columns. Its derivatives follow them.
    n_columns: int | None

    def _convex(self, rows: _Rows, weight: Value, results: list[Value]) -> None:
        loss, slope, curvature, expected = results
        curvature = expected if self.traits & CURVATURE_IS_EXPECTED else curvature
        if self.traits & LOSS_IS_PEARSON:
            loss = where(slope == 0.0, 0.0, slope * (slope / curvature))
        rows.add_loss(loss, weight)
        rows.store(slope * weight, "work", SLOPE)
        rows.store(curvature * weight, "work", CURVATURE)

    def _turn(self, rows: _Rows, listing: dict[str, Any]) -> None:
        weight = rows.load("work", WEIGHT)
        # A row without weight must not overflow. Multiplying keeps a NaN in it visible.
        present = where(weight > 0.0, 1.0, 0.0)

        def column(name: str) -> Value:
            if name in ("y", "weight"):
                return rows.load("y") * present if name == "y" else weight
            kind, number = name.split()
            if kind == "eta":
                return rows.load("work", ETA + int(number)) * present
            return (
                rows.parameter(int(number))
                if kind == "parameter"
                else rows.load("own_rows", int(number))
            )

        results = written(rows.body, listing, column)
        if self.n_columns is None:
            return self._convex(rows, weight, results)
        # Rows without weight now have y and eta of 0, where this loss may be undefined.
        loss, *derivatives = (where(weight > 0.0, result, 0.0) for result in results)
        rows.add_loss(loss, weight)
        for row, values in enumerate(derivatives, self.n_columns):
            rows.store(values * weight, "own_rows", row)

    def emit(self, builder: Any, tile: Any) -> None:
        listing = json.loads(self.graph)
        rows = _Rows(builder, tile, width_for(listing))
        n = builder.and_(builder.add(integer_in(builder, tile, "n"), I64(WIDTH - 1)), I64(-WIDTH))
        with loop(builder, I64(0), n, rows.body.width) as rows.first:
            self._turn(rows, listing)

    @cached_property
    def address(self) -> int:
        return address_of_code(repr(self), self.emit)


@cache
def tile_function(graph: str, kind: int, n_columns: int | None) -> TileFunction:
    roots = json.loads(graph)["roots"]
    is_expected_apart = n_columns is None and roots[2] != roots[3]
    traits = kind & (LOSS_IS_PEARSON | CURVATURE_IS_EXPECTED * is_expected_apart)
    return _shared(graph, traits, n_columns)


_shared = cache(TileFunction)
