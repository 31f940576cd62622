"""The linear predictor of rows that all have the same small number of entries, as factors give.

Such short loops are mostly overhead, so the step takes four rows at a time, in about half the time.
The other sums gain nothing from doing so. Rows past a tile's end hold an earlier tile's entries.
"""

from collections.abc import Callable
from typing import Any

from numba import types

from fastmle.kernels.arguments import ETA, Tile
from fastmle.kernels.jit.llvm import (
    I64,
    flat,
    keep_loops_small,
    loop,
    operation,
    variable,
)
from fastmle.kernels.readers.entries import UNROLLED, emit_entry, for_storage, reader_of

Function = Callable[[Tile], None]


@operation(types.void)
def _add_predictor(builder: Any, reader: Any, n: Any, count: Any, coef: Any, eta: Any) -> None:
    with loop(builder, I64(0), n, UNROLLED) as top:
        rows = [builder.add(top, I64(lane)) for lane in range(UNROLLED)]
        sums = [variable(builder, builder.load(eta(i))) for i in rows]
        with loop(builder, I64(0), count, 1) as k:
            for i, total in zip(rows, sums, strict=True):
                slot, value = emit_entry(builder, reader, builder.add(builder.mul(i, count), k))
                term = builder.fmul(value, builder.load(coef(slot)))
                builder.store(builder.fadd(builder.load(total), term), total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), eta(i))


@for_storage
def add_predictor(is_csr: bool, index_size: int, value_size: int) -> Function:
    def add_predictor(tile: Tile) -> None:
        reader = reader_of(tile, is_csr, index_size, value_size)
        keep_loops_small()
        _add_predictor(reader, tile.n, len(tile.sparse), flat(tile.coef), tile.work[ETA])

    return add_predictor
