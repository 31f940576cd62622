"""Copy a tile's picked rows side by side, so that the other readers can read them.

The rows that a filter leaves out are never read, so nothing in them can reach a sum.
"""

from typing import Any

import numpy as np
from numba import types

from fastmle.kernels.arguments import ANY_GATHER
from fastmle.kernels.jit.linking import by_address
from fastmle.kernels.jit.llvm import I64, copy_bytes, loop, operation
from fastmle.kernels.readers.strided import ADDRESS, ITEM_SIZES, N_FIELDS, PICKED, STRIDE, TYPE

# Columns that lie a power of two apart would compete for the same cache sets.
_PADDING = 64


def room_for(n_columns: int, tile_rows: int) -> tuple[int, int]:
    """The shape of a table of columns, followed by the values that it describes."""
    return n_columns + 2 + n_columns * (8 * tile_rows + _PADDING) // (8 * N_FIELDS), N_FIELDS


@operation(types.void)
def _copy_items(builder: Any, target: Any, source: Any, stride: Any, *rest: Any) -> None:
    """`size` bytes from each of n numbered rows. Constant sizes become single moves."""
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


@by_address(*ANY_GATHER)
def gather(
    columns: np.ndarray, row_major: bool, numbers: np.ndarray, first: int, n: int, out: np.ndarray
) -> None:
    """Make `out` the table of columns whose rows 0 to n are the tile's. `numbers` lists those."""
    p, top = len(columns), np.int64(numbers[0])
    are_neighbours = np.int64(numbers[n - 1]) - top == n - 1
    free = (np.int64(out[p:].ctypes.data) + 63) & -64
    for j in range(p):
        address, stride, code = columns[j, ADDRESS], columns[j, STRIDE], columns[j, TYPE]
        size = ITEM_SIZES[code]
        if not columns[j, PICKED]:
            address += first * stride
        elif are_neighbours:
            address += top * stride
        elif row_major:
            if j == 0:
                _copy_items(free, address, stride, p * size, numbers, n)
            address, stride = free + j * size, p * size
        else:
            _copy_items(free, address, stride, size, numbers, n)
            address, stride = free, size
            free += (n * size + _PADDING) & -_PADDING
        out[j, ADDRESS], out[j, STRIDE], out[j, TYPE] = address, stride, code
