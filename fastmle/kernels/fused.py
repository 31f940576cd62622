"""The fused pass: linear predictor, loss, gradient and Hessian, while the rows are in cache."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastmle.kernels import arguments as kinds
from fastmle.kernels.arguments import (
    CURVATURE,
    ETA,
    LOSS,
    OUTCOME,
    SLOPE,
    SPARE,
    Results,
    Rows,
    Scratch,
    Task,
    Tile,
    Y,
)
from fastmle.kernels.jit.compile import entry, expanded, stage
from fastmle.kernels.jit.linking import call_at
from fastmle.kernels.jit.llvm import I64, operation
from fastmle.kernels.jit.simd import WIDTH, add_lanes, load, store
from fastmle.kernels.losses import rowwise
from fastmle.kernels.readers import entries, row_major, strided
from fastmle.kernels.readers.entries import Sparse
from fastmle.kernels.sums import scores, tile
from fastmle.kernels.sums.double_double import add_exact
from fastmle.kernels.sums.gram import add_gram


@operation(types.int64)
def _take_ticket(builder: Any, counter: Any) -> Any:
    return builder.atomic_rmw("add", counter(I64(0)), I64(1), "monotonic")


def _shift(context: Any, array: Any, n_bytes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.data = cgutils.pointer_add(builder, view.data, values[1])
        return view._getvalue()

    return array(array, types.int64), generate


_shifted: Any = intrinsic(_shift)  # The same view, so many bytes further on.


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
        # Not in order: a core's prefetcher would keep stealing the next block's sums.
        block = ticket * (3 * n_blocks // 8 | 1) % n_blocks
        for run in range(len(runs) * block // n_blocks, len(runs) * (block + 1) // n_blocks):
            stop = runs[run, 1]
            for first in range(runs[run, 0], stop, rows.tile_rows):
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
    copy, work = _shifted(scratch.tile, own), _shifted(scratch.work, own)
    slope, spare = work[SLOPE], work[SPARE]
    by_rows, cursor = rows.row_major and n % WIDTH == 0, np.int64(0)
    first_limit = ETA + len(params)
    last_limit = first_limit + len(task.limits)

    rowwise.start_tile(vectors, first, n, 0.0 if task.tiled else params[0, 0], work, ahead)
    for k in range(1, last_limit - ETA):
        _fill(work[ETA + k], n, 0.0 if task.tiled else params[k, 0])
    entries.find_entries(sparse, thread, first, n, work)
    if task.tiled:
        _fill(copy[0], n, 1.0)
        if by_rows:
            row_major.fill_tile(X, p, bias, first, n, copy)
        else:
            strided.fill_tile(X, bias, first, n, copy)
        entries.expand(sparse, thread, n, copy)
        if kind == kinds.EXACT:
            loss, table = results.loss[block], results.table[block]
            add_exact(copy, params[0], vectors, first, n, work, loss, table)
            return
        for k in range(len(task.limits)):
            tile.add_predictor(copy, n, task.limits[k], work[first_limit + k])
        tile.whiten(copy, n, task.whitening)
    for k in range(len(params)):
        if task.tiled:
            tile.add_predictor(copy, n, params[k], work[ETA + k])
        elif by_rows:
            coef, out = task.chunked_coef[k], work[ETA + k]
            cursor = row_major.add_predictor(X, p, bias, first, n, coef, out, plan, ahead)
        else:
            strided.add_predictor(X, bias, first, n, params[k, 1:], work[ETA + k], spare, ahead)
    entries.add_predictor(sparse, thread, n, work)

    ys = strided.as_float64(vectors, Y, first, n, work[OUTCOME]) if task.likelihood else 0
    for output in range(task.n_outputs):
        at = block * task.n_outputs + output
        loss, gradient = results.loss[at], results.gradient[at, :size]
        given = Tile(work, loss, ys, n, kind, task.n_predictors, first_limit, last_limit, output)
        if task.likelihood and call_at(task.likelihood, given):
            raise IndexError("a tile function failed a bounds check")
        if kind >= kinds.EACH_ETA:
            _write_each(kind, copy, size, n, work, output, results.each[output, first:])
            continue
        if kind == kinds.CLUSTER_SCORES:
            scores.add_by_cluster(copy, vectors, first, n, work, results.table[at])
            continue
        if kind >= kinds.SCORES:
            jackknife = kind == kinds.JACKKNIFE
            scores.weigh_by_squared_score(copy, size, n, work, task.replicated, jackknife)

        entries.add_sums(sparse, kind, thread, at, n, work, copy)
        if task.tiled:
            peaks, extent = _shifted(scratch.peaks, own)[:size], results.extent[at, :size]
            running = extent if kind == kinds.DIAGONAL else peaks
            scaled = copy[len(copy) - size :]  # The tile itself, unless other outputs need it.
            tile.add_gradient_and_scale(copy, n, slope, work[CURVATURE], gradient, running, scaled)
            if kind == kinds.DIAGONAL:
                tile.add_squares(scaled, size, n, results.table[at])
            elif kind >= kinds.HESSIAN:
                used, packed = _shifted(scratch.used, own), _shifted(scratch.packed, own)
                gram, whole = results.gram[at], (n + WIDTH - 1) & -WIDTH
                cursor = add_gram(
                    scaled, whole, peaks, used, packed, gram, extent, plan, ahead, cursor
                )
            continue
        for i in range(0, n, WIDTH):
            add_lanes(load(slope, i), gradient, 0)
        if by_rows:
            chunked = results.chunked_gradient[at]
            row_major.add_gradient(X, p, bias, first, n, slope, chunked, plan, ahead, cursor)
        else:
            strided.add_gradient(X, bias, first, n, slope, gradient[1:], spare, ahead)


@stage
def _fill(values: np.ndarray, n: int, value: float) -> None:
    for i in range(0, n, WIDTH):
        store(value, values, i)


@stage
def _write_each(
    kind: int, copy: np.ndarray, size: int, n: int, work: np.ndarray, output: int, out: np.ndarray
) -> None:
    for i in range(0, n, WIDTH):
        if kind == kinds.EACH_SQUARED_NORM:
            store(tile.squared_norm(copy, i, size), out, i)
        else:
            store(load(work, ETA + output if kind == kinds.EACH_ETA else LOSS, i), out, i)
