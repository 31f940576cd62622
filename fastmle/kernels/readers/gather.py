"""Copy a tile's picked rows side by side, so that the other readers can read them.

The rows that a filter leaves out are never read, so nothing in them can reach a sum.
"""

from typing import Any

import numpy as np
from numba import types

from fastmle.kernels.arguments import PICKS, SPARE, Tile
from fastmle.kernels.columns import ADDRESS, ITEM_SIZES, PICKED, STRIDE, TYPE
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import I64, address_of, copy_bytes, loop, operation
from fastmle.kernels.readers.strided import copy_column

# Columns that lie a power of two apart would compete for the same cache sets.
_PADDING = 64


def room_for(n_columns: int, tile_rows: int) -> int:
    """Count the int64s that one tile's gathered columns need."""
    return 8 + n_columns * (tile_rows + _PADDING // 8)


@operation(types.void)
def _copy_items(builder: Any, target: Any, source: Any, stride: Any, *rest: Any) -> None:
    """Copy `size` bytes from each of n numbered rows. Constant sizes become single moves."""
    size, numbers, n = rest

    def emit(count: Any) -> None:
        with loop(builder, I64(0), n, 1) as i:
            row = builder.fptosi(builder.load(numbers(i)), I64)
            to = builder.add(target, builder.mul(i, count))
            copy_bytes(builder, to, builder.add(source, builder.mul(row, stride)), count)

    done, other = builder.append_basic_block(), builder.append_basic_block()
    switch = builder.switch(size, other)
    for count in 1, 2, 4, 8, None:
        builder.position_at_end(case := builder.append_basic_block() if count else other)
        if count:
            switch.add_case(I64(count), case)
        emit(I64(count) if count else size)
        builder.branch(done)
    builder.position_at_end(done)


@Step
def gather(tile: Tile) -> None:
    """Point `columns` at the tile's picked rows, as rows 0 to n. Scattered rows are copied."""
    stored, out, numbers, n = tile.stored, tile.columns, tile.work[SPARE], tile.n
    copy_column(tile, tile.vectors, PICKS, tile.first, address_of(numbers, 0))
    p, top, last = len(stored), np.int64(numbers[0]), np.int64(numbers[n - 1])
    tile.top, tile.upcoming, tile.planned = 0, n, last + 1
    free = address_of(tile.gathered, 0)
    for j in range(p):
        address, stride, code = stored[j, ADDRESS], stored[j, STRIDE], stored[j, TYPE]
        size = ITEM_SIZES[code]
        if not stored[j, PICKED]:
            address += tile.first * stride
        elif last - top == n - 1:  # The rows are neighbours.
            address += top * stride
        elif tile.is_row_major:
            if j == 0:
                _copy_items(free, address, stride, p * size, numbers, n)
            address, stride = free + j * size, p * size
        else:
            _copy_items(free, address, stride, size, numbers, n)
            address, stride = free, size
            free += (n * size + _PADDING) & -_PADDING
        out[j, ADDRESS], out[j, STRIDE], out[j, TYPE] = address, stride, code
