"""The fused pass: linear predictor, loss, gradient and Hessian, while the rows are in cache."""

from typing import Any

import numpy as np
from numba import types

from fastmle.kernels import arguments as kinds
from fastmle.kernels import columns, row_major, rowwise, scores, sparse, tile
from fastmle.kernels.arguments import (
    CURVATURE,
    ETA,
    LOSS,
    MOVE,
    SLOPE,
    SPARE,
    WEIGHT,
    Results,
    Rows,
    Scratch,
    Task,
)
from fastmle.kernels.compile import entry, expanded, stage
from fastmle.kernels.exact import add_exact
from fastmle.kernels.gram import add_gram
from fastmle.kernels.llvm import I64, operation
from fastmle.kernels.simd import WIDTH, add_lanes, load, store
from fastmle.kernels.sparse import Sparse


@operation(types.int64)
def _take_ticket(builder: Any, counter: Any) -> Any:
    return builder.atomic_rmw("add", counter(I64(0)), I64(1), "monotonic")


@entry()
def add_blocks(
    rows: Rows, task: Task, results: Results, scratch: Scratch, entries: Sparse | None, thread: int
) -> None:
    """Take blocks until none is left. Which thread takes which block changes no result."""
    runs, n_blocks = rows.runs, len(results.loss)
    while True:
        block = _take_ticket(scratch.tickets)
        if block >= n_blocks:
            return
        for run in range(len(runs) * block // n_blocks, len(runs) * (block + 1) // n_blocks):
            stop = runs[run, 1]
            for first in range(runs[run, 0], stop, rows.tile_rows):
                n = min(rows.tile_rows, stop - first)
                ahead = first + n
                if ahead == stop and run + 1 < len(runs):
                    ahead = runs[run + 1, 0]
                _add_tile(rows, task, results, scratch, entries, thread, block, first, n, ahead)


@expanded
def _add_tile(
    rows: Rows,
    task: Task,
    results: Results,
    scratch: Scratch,
    entries: Sparse | None,
    thread: int,
    block: int,
    first: int,
    n: int,
    ahead: int,
) -> None:
    """Add the n rows from `first` on. The next tile starts at the row `ahead`."""
    X, vectors, plan, p = rows.columns, rows.vectors, rows.plan, len(rows.columns)
    kind, params, bias, size = task.kind, task.params, task.bias, task.params.shape[1]
    copy, work = scratch.tile[thread], scratch.work[thread]
    slope, spare = work[SLOPE], work[SPARE]
    loss, gradient = results.loss[block], results.gradient[block, :size]
    by_rows, cursor = rows.row_major and n % WIDTH == 0, 0

    rowwise.start_tile(vectors, first, n, 0.0 if task.tiled else params[0, 0], work, ahead)
    sparse.find_entries(entries, thread, first, n, work)
    if task.tiled:
        _fill(copy[0], n, 1.0)
        if by_rows:
            row_major.fill_tile(X, p, bias, first, n, copy)
        else:
            columns.fill_tile(X, bias, first, n, copy)
        sparse.expand(entries, thread, n, copy)
        if kind == kinds.EXACT:
            add_exact(copy, params[0], vectors, first, n, work, loss, results.table[block])
            return
        tile.drop_moved(copy, n, task.limits, work[WEIGHT])
        tile.add_predictor(copy, n, task.whitening, params[0], work[ETA])
    else:
        if kind == kinds.PRODUCT:
            _fill(work[MOVE], n, params[1, 0])
        for k in range(len(params)):
            if by_rows:
                coef, out = task.chunked_coef[k], work[ETA + k]
                cursor = row_major.add_predictor(X, p, bias, first, n, coef, out, plan, ahead)
            else:
                columns.add_predictor(X, bias, first, n, params[k, 1:], work[ETA + k], spare, ahead)
    sparse.add_predictor(entries, thread, n, work)

    if kind <= kinds.CLUSTER_SCORES or kind == kinds.EACH_LOSS:
        rowwise.differentiate(task.family, vectors, first, n, work, loss)
    if kind >= kinds.EACH_ETA:
        _write_each(kind, copy, size, n, work, results.each[first:])
        return
    if kind == kinds.CLUSTER_SCORES:
        scores.add_by_cluster(copy, vectors, first, n, work, results.table[block])
        return
    if kind == kinds.PRODUCT:
        for i in range(0, n, WIDTH):
            store(load(work, CURVATURE, i) * load(work, MOVE, i), slope, i)
    elif kind >= kinds.SCORES:
        scores.weigh_by_squared_score(copy, size, n, work, task.replicated, kind == kinds.JACKKNIFE)

    sparse.add_sums(entries, kind, thread, block, n, work, copy)
    if task.tiled:
        peaks, extent = scratch.peaks[thread, :size], results.extent[block, :size]
        running = extent if kind == kinds.DIAGONAL else peaks
        tile.add_gradient_and_scale(copy, n, slope, work[CURVATURE], gradient, running)
        if kind == kinds.DIAGONAL:
            tile.add_squares(copy, size, n, results.table[block])
        elif kind >= kinds.HESSIAN:
            used, packed, gram = scratch.used[thread], scratch.packed[thread], results.gram[block]
            add_gram(copy, (n + WIDTH - 1) & -WIDTH, peaks, used, packed, gram, extent, plan, ahead)
        return
    for i in range(0, n, WIDTH):
        add_lanes(load(slope, i), gradient, 0)
    if by_rows:
        chunked = results.chunked_gradient[block]
        row_major.add_gradient(X, p, bias, first, n, slope, chunked, plan, ahead, cursor)
    else:
        columns.add_gradient(X, bias, first, n, slope, gradient[1:], spare, ahead)


@stage
def _fill(values: np.ndarray, n: int, value: float) -> None:
    for i in range(0, n, WIDTH):
        store(value, values, i)


@stage
def _write_each(
    kind: int, copy: np.ndarray, size: int, n: int, work: np.ndarray, out: np.ndarray
) -> None:
    for i in range(0, n, WIDTH):
        if kind == kinds.EACH_SQUARED_NORM:
            store(tile.squared_norm(copy, i, size), out, i)
        else:
            store(load(work, ETA if kind == kinds.EACH_ETA else LOSS, i), out, i)
