"""Fetch the next tile from memory while this one is worked on.

A pass alternates between reading and computing, which defeats the processor's own prefetcher and
doubles the time. So loops fetch a few lines each time round, evenly and in the order of memory.
Loops that do not run along one column follow a plan, which lists the cache lines of a tile.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastmle.kernels.jit.llvm import I32, I64, operation
from fastmle.kernels.jit.simd import WIDTH

# Each entry of the plan covers this many values: one cache line of float64.
LINE = 8


def plan_tile(origins: np.ndarray, strides: np.ndarray, row_major: bool, rows: int) -> np.ndarray:
    """Make the plan. In a tile that starts at `row`, line k is at plan[k, 0] + row * plan[k, 1]."""
    p = len(origins)
    # Loops round p up, so the last entry is repeated for them.
    values = np.minimum(np.arange(0, rows * (p + LINE), LINE), rows * p - 1)
    row, column = np.divmod(values, p) if row_major else np.divmod(values, rows)[::-1]
    return np.column_stack([origins[column] + row * strides[column], strides[column]])


def emit_prefetch(builder: Any, address: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    # For reading, into L2: L1 is too small for two tiles. A bad address is harmless.
    builder.call(prefetch, [builder.inttoptr(address, cgutils.voidptr_t), I32(0), I32(1), I32(1)])


def emit_fetch(builder: Any, plan: Any, row: Any, cursor: Any, count: int) -> Any:
    """Fetch `count` entries of the tile at `row`, and return the cursor after them."""
    entries = plan(cursor, I64(0))
    for k in range(0, 2 * count, 2):
        origin, stride = (builder.load(builder.gep(entries, [I64(at)])) for at in (k, k + 1))
        emit_prefetch(builder, builder.add(origin, builder.mul(row, stride)))
    return builder.add(cursor, I64(count))


@operation(types.void)
def fetch(builder: Any, address: Any) -> None:
    emit_prefetch(builder, address)


@operation(types.void)
def fetch_half_vector(builder: Any, address: Any, stride: Any) -> None:
    """Fetch WIDTH / 2 rows of one column."""
    for row in range(0, WIDTH // 2, LINE):
        emit_prefetch(builder, builder.add(address, builder.mul(stride, I64(row))))
