"""Run the fused pass on one thread or several."""

import numpy as np
from numba import prange

from fastmle.kernels.arguments import Results, Rows, Scratch, Task
from fastmle.kernels.fused import add_blocks
from fastmle.kernels.jit.compile import entry
from fastmle.kernels.jit.linking import Linked, call_at
from fastmle.kernels.readers.entries import Sparse


@entry(parallel=True)
def parallel_pass(
    address: int, rows: Rows, task: Task, results: Results, scratch: Scratch, entries: Sparse | None
) -> int:
    """`add_blocks` on each thread. Returns how many failed, as prange would lose the exception.

    Calling it by address saves optimising it four more times, which triples the compile time, and
    guarantees that serial and parallel passes run the same instructions.
    """
    failures = 0
    for thread in prange(scratch.n_threads):
        failures += call_at(address, rows, task, results, scratch, entries, np.int64(thread))
    return failures


_DENSE, _SPARSE = Linked(add_blocks), Linked(add_blocks)


def run(rows: Rows, task: Task, results: Results, scratch: Scratch, entries: Sparse | None) -> None:
    """One pass, on as many threads as `scratch` has room for."""
    arguments = rows, task, results, scratch, entries
    build = _DENSE if entries is None else _SPARSE
    if scratch.n_threads == 1:
        build(*arguments, 0)
    elif parallel_pass(build.address(*arguments, 0), *arguments):
        raise IndexError("a kernel failed a bounds check")
