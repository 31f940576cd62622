"""Compile a graph of one column, and apply it to whole arrays."""

import ctypes
import json
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir

from fastmle.kernels.jit.emitting import Body, Value
from fastmle.kernels.jit.llvm import DOUBLE, I64, loop, pointer_to, read, write
from fastmle.kernels.jit.objects import address_of_code
from fastmle.kernels.jit.simd import WIDTH
from fastmle.kernels.losses.graphs import width_for, written

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3)


def _emit(listing: dict[str, Any], builder: Any, address: Any) -> None:
    """Emit the loop. `address` holds n, then n values for each root. The first n start as input."""
    body, n = Body(builder, width_for(listing)), read(builder, pointer_to(builder, address), I64)
    with loop(builder, I64(1), n, body.width) as i:
        places = (builder.add(builder.mul(n, I64(k)), i) for k in range(len(listing["roots"])))
        targets = [
            pointer_to(builder, builder.add(address, builder.mul(j, I64(8)))) for j in places
        ]
        x = Value(body, read(builder, targets[0], ir.VectorType(DOUBLE, body.width)))
        for target, value in zip(targets, written(body, listing, lambda _: x), strict=True):
            write(builder, target, value.llvm)


@cache
def _compiled(graph: str) -> tuple[Any, int]:
    listing = json.loads(graph)
    address = address_of_code(f"elementwise {graph}", partial(_emit, listing))
    return _SIGNATURE(address), len(listing["roots"])


def apply(graph: str, values: np.ndarray) -> list[np.ndarray]:
    """Evaluate a JSON listing on `values`. Each root gives a new float64 array of their shape."""
    (function, count), n = _compiled(graph), values.size + -values.size % WIDTH
    memory = np.zeros(1 + count * n)
    memory[:1].view(np.int64)[0] = n
    results = [row[: values.size].reshape(values.shape) for row in memory[1:].reshape(count, n)]
    results[0][...] = values
    function(0, 0, memory.ctypes.data)
    return results
