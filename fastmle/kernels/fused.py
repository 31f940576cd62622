"""The fused pass: a program of steps, run on each tile of rows while it is in cache."""

from typing import Any

from numba import prange, types

from fastmle.kernels.arguments import PLACES
from fastmle.kernels.jit.compile import entry
from fastmle.kernels.jit.linking import Step, call_at
from fastmle.kernels.jit.llvm import I64, address_of, clear, operation, pointer_to, write
from fastmle.kernels.jit.record import tile_at


@operation(types.int64)
def _take_ticket(builder: Any, counter: Any) -> Any:
    return builder.atomic_rmw("add", counter(I64(0)), I64(1), "monotonic")


@operation(types.void)
def _note_failure(builder: Any, record: Any, has_failed: Any) -> None:
    write(
        builder,
        pointer_to(builder, builder.add(record, I64(8 * PLACES["has_failed"]))),
        builder.zext(has_failed, I64),
    )


def _add_blocks(record: int) -> None:
    """Take blocks until none is left. Which thread takes which block changes no result."""
    tile = tile_at(record)
    runs, program, n_blocks, length, n_sums = (
        tile.runs,
        tile.program,
        tile.n_blocks,
        tile.tile_rows,
        tile.n_sums,
    )
    while True:
        ticket = _take_ticket(tile.tickets)
        if ticket >= n_blocks:
            return
        # Neighbouring blocks are not taken together, or one core's prefetcher would keep stealing
        # the other's sums. n_blocks is a power of two, so an odd multiplier visits each once.
        block = ticket * (3 * n_blocks // 8 | 1) % n_blocks
        tile.at, count = block * n_sums, 0
        clear(address_of(tile.loss, 0, 0), tile.n_cleared)
        for run in range(len(runs) * block // n_blocks, len(runs) * (block + 1) // n_blocks):
            stop = runs[run, 1]
            for first in range(runs[run, 0], stop, length):
                count += 1
                if not tile.first_tile <= count <= tile.last_tile:
                    continue
                ahead = first + length if first + length < stop else stop
                tile.first, tile.top, tile.n, tile.cursor = first, first, ahead - first, 0
                if ahead == stop and run + 1 < len(runs):
                    ahead = runs[run + 1, 0]
                tile.ahead = tile.upcoming = tile.planned = ahead
                for k in range(len(program)):
                    tile.output = output = program[k, 1]
                    tile.at = block * n_sums + (output if output < n_sums else 0)
                    if call_at(program[k, 0], tile):
                        raise IndexError("a step failed a bounds check")


add_blocks = Step(_add_blocks, n_integers=1)


@entry(parallel=True)
def on_threads(address: int, first_record: int, stride: int, n_threads: int) -> None:
    """Run `add_blocks` on each thread, and note any failure in its record, as prange would lose it.

    A call by address guarantees that serial and parallel passes run the same instructions.
    """
    for thread in prange(n_threads):
        record = first_record + stride * types.int64(thread)
        _note_failure(record, call_at(address, record))
