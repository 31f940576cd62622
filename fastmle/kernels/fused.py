"""The fused pass: linear predictor, loss, gradient and Hessian, while the rows are in cache."""

from typing import Any

import numpy as np
from numba import types

from fastmle.kernels.arguments import (
    COMPLEMENT,
    CURVATURE,
    ETA,
    LOSS,
    OUTCOME,
    PICKS,
    SLOPE,
    SPARE,
    Results,
    Rows,
    Scratch,
    Stage,
    Task,
    Tile,
    Y,
)
from fastmle.kernels.jit.compile import entry, expanded, stage
from fastmle.kernels.jit.linking import call_at
from fastmle.kernels.jit.llvm import I64, operation, shifted
from fastmle.kernels.jit.simd import WIDTH, add_lanes, load, store
from fastmle.kernels.kinds import (
    LOSS_IS_ETA,
    PER_ROW,
    SUMS_EXACTLY,
    SUMS_GRAM,
    SUMS_SLOPES,
    SUMS_SQUARES,
)
from fastmle.kernels.losses import rowwise
from fastmle.kernels.readers import entries, row_major, strided
from fastmle.kernels.readers.entries import Sparse
from fastmle.kernels.sums import tile
from fastmle.kernels.sums.gram import add_gram


@operation(types.int64)
def _take_ticket(builder: Any, counter: Any) -> Any:
    return builder.atomic_rmw("add", counter(I64(0)), I64(1), "monotonic")


@entry()
def add_blocks(
    rows: Rows, task: Task, results: Results, scratch: Scratch, sparse: Sparse | None, thread: int
) -> None:
    """Take blocks until none is left. Which thread takes which block changes no result."""
    runs, n_blocks = rows.runs, len(results.loss) // task.n_outputs
    while True:
        ticket = _take_ticket(scratch.tickets)
        if ticket >= n_blocks:
            return
        # Neighbouring blocks are not taken together, or one core's prefetcher would keep stealing
        # the other's sums. n_blocks is a power of two, so an odd multiplier visits each once.
        block = ticket * (3 * n_blocks // 8 | 1) % n_blocks
        count = 0
        for run in range(len(runs) * block // n_blocks, len(runs) * (block + 1) // n_blocks):
            stop = runs[run, 1]
            for first in range(runs[run, 0], stop, rows.tile_rows):
                count += 1
                if not rows.window[0] <= count <= rows.window[1]:
                    continue
                n = min(rows.tile_rows, stop - first)
                ahead = first + n
                if ahead == stop and run + 1 < len(runs):
                    ahead = runs[run + 1, 0]
                _add_tile(rows, task, results, scratch, sparse, thread, block, first, n, ahead)


@expanded
def _add_tile(
    rows: Rows,
    task: Task,
    results: Results,
    scratch: Scratch,
    sparse: Sparse | None,
    thread: int,
    block: int,
    first: int,
    n: int,
    ahead: int,
) -> None:
    """Add the n rows from `first` on. The next tile starts at the row `ahead`."""
    X, vectors, plan, p = rows.columns, rows.vectors, rows.plan, len(rows.columns)
    kind, params, bias, size = task.kind, task.params, task.bias, task.params.shape[1]
    own = thread * scratch.stride
    copy, work = shifted(scratch.tile, own), shifted(scratch.work, own)
    slope, spare = work[SLOPE], work[SPARE]
    by_rows, cursor = rows.row_major and n % WIDTH == 0, np.int64(0)
    first_separating = ETA + len(params)
    last_separating = first_separating + len(task.separating)

    rowwise.start_tile(vectors, first, n, 0.0 if task.tiled else params[0, 0], work, ahead)
    for k in range(1, last_separating - ETA):
        _fill(work[ETA + k], n, 0.0 if task.tiled else params[k, 0])
    entries.find_entries(sparse, thread, vectors, first, n, work)

    # The tile's first row in X, and the next tile's in X and in the plan.
    top, upcoming, planned = first, ahead, ahead
    if rows.gather:  # X becomes a table of just this tile's rows.
        strided.copy_column(vectors, PICKS, first, n, spare)
        gathered = shifted(scratch.gathered, own)
        if call_at(rows.gather, X, rows.row_major, spare, first, n, gathered):
            raise IndexError("gathering failed a bounds check")
        X, top, upcoming, planned = gathered[:p], 0, n, np.int64(spare[n - 1]) + 1

    if task.tiled:
        _fill(copy[0], n, 1.0)
        if by_rows:
            row_major.fill_tile(X, p, bias, top, n, copy)
        else:
            strided.fill_tile(X, bias, top, n, copy)
        entries.expand(sparse, thread, n, copy)
        for k in range(len(task.separating)):
            tile.add_predictor(copy, n, task.separating[k], work[first_separating + k])
        tile.whiten(copy, n, task.whitening)
    for k in range(0 if kind & SUMS_EXACTLY else len(params)):  # That stage has its own.
        if task.tiled:
            tile.add_predictor(copy, n, params[k], work[ETA + k])
        elif by_rows:
            coef, out = task.chunked_coef[k], work[ETA + k]
            cursor = row_major.add_predictor(X, p, bias, top, n, coef, out, plan, planned)
        else:
            strided.add_predictor(X, bias, top, n, params[k, 1:], work[ETA + k], spare, upcoming)
    entries.add_predictor(sparse, thread, n, work)

    ys = strided.as_float64(vectors, Y, first, n, work[OUTCOME]) if task.likelihood else 0
    for output in range(task.n_outputs):
        at = block * task.n_outputs + output
        loss, gradient, table = results.loss[at], results.gradient[at, :size], results.table[at]
        given = Tile(
            work=work,
            loss=loss,
            ys=ys,
            n=n,
            kind=kind,
            parameters=task.family_parameters,
            n_predictors=task.n_predictors,
            first_separating=first_separating,
            last_separating=last_separating,
            output=output,
        )
        if task.likelihood and call_at(task.likelihood, given):
            raise IndexError("a tile function failed a bounds check")
        if task.stage:
            entries.find_forms(sparse, kind, thread, n, copy, work[COMPLEMENT])
            step = Stage(kind, copy, work, vectors, first, n, params, task.replicated, loss, table)
            if call_at(task.stage, step):
                raise IndexError("a stage failed a bounds check")
            entries.add_by_group(sparse, kind, thread, n, work, table)
        if kind & PER_ROW:
            values = work[ETA + output if kind & LOSS_IS_ETA else LOSS]
            for i in range(0, n, WIDTH):
                store(load(values, i), results.each, output, first + i)
        if not kind & SUMS_SLOPES:
            continue

        entries.add_sums(sparse, kind, thread, at, n, work, copy)
        if task.tiled:
            peaks, extent = shifted(scratch.peaks, own)[:size], results.extent[at, :size]
            running = peaks if kind & SUMS_GRAM else extent
            scaled = copy[len(copy) - size :]  # The tile itself, unless other outputs need it.
            tile.add_gradient_and_scale(copy, n, slope, work[CURVATURE], gradient, running, scaled)
            if kind & SUMS_GRAM:
                used, packed = shifted(scratch.used, own), shifted(scratch.packed, own)
                gram, whole = results.gram[at], (n + WIDTH - 1) & -WIDTH
                cursor = add_gram(
                    scaled, whole, peaks, used, packed, gram, extent, plan, planned, cursor
                )
            elif kind & SUMS_SQUARES:
                tile.add_squares(scaled, size, n, table)
            continue
        for i in range(0, n, WIDTH):
            add_lanes(load(slope, i), gradient, 0)
        if by_rows:
            chunked = results.chunked_gradient[at]
            row_major.add_gradient(X, p, bias, top, n, slope, chunked, plan, planned, cursor)
        else:
            strided.add_gradient(X, bias, top, n, slope, gradient[1:], spare, upcoming)


@stage
def _fill(values: np.ndarray, n: int, value: float) -> None:
    for i in range(0, n, WIDTH):
        store(value, values, i)
