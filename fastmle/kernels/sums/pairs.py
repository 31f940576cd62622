"""Steps for a loss whose predictors have columns of their own, and whose curvatures have any sign.

Predictor k has the ones of column 0, and the columns edges[k] : edges[k + 1]. Each output is a pair
of predictors, and gives one block of the Hessian. A pair (k, k) gives predictor k's part of the
gradient too. A pass with no Hessian has only the pairs (k, k).
"""

from typing import Any

from numba import types

from fastmle.kernels.arguments import CURVATURE, ETA, N_VECTORS, SLOPE, WEIGHT, Tile
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import LANES, address_of, operation
from fastmle.kernels.jit.prefetch import LINE, emit_fetch
from fastmle.kernels.jit.simd import (
    WIDTH,
    absolute,
    add_dot,
    load,
    muladd,
    raise_peak,
    store,
    where,
)
from fastmle.kernels.kinds import CURVATURE_IS_SCORE, SUMS_GRAM
from fastmle.kernels.readers.strided import copy_column
from fastmle.kernels.sums import gram

_LINES = WIDTH // LINE // 2  # Half of the cache lines that hold one column's Vector.


@operation(types.int64)
def _fetch(builder: Any, plan: Any, row: Any, cursor: Any) -> Any:
    return emit_fetch(builder, plan, row, cursor, _LINES)


@Step
def read_columns(tile: Tile) -> None:
    """Copy the loss's own columns to the first rows of `own_rows`."""
    for k in range(len(tile.vectors) - N_VECTORS):
        copy_column(tile, tile.vectors, N_VECTORS + k, tile.first, address_of(tile.own_rows, k, 0))


@Step
def add_predictor(tile: Tile) -> None:
    copy, work, params, k = tile.copy, tile.work, tile.params, tile.output
    start, stop, plan, cursor = tile.edges[k], tile.edges[k + 1], tile.plan, tile.cursor
    for i in range(0, tile.n, WIDTH):
        total = load(work, ETA + k, i) + params[k, 0]
        for j in range(start, stop):
            total = muladd(params[k, j], load(copy, j, i), total)
            if not tile.kind & SUMS_GRAM and cursor + _LINES <= len(plan):
                cursor = _fetch(plan, tile.planned, cursor)
        store(total, work, ETA + k, i)
    tile.cursor = cursor


@inlined
def _pair(tile: Tile) -> tuple[int, int]:
    """Return the present output's two predictors: the later, and then the earlier."""
    later = earlier = tile.output
    if tile.kind & SUMS_GRAM:
        later = 0
        while earlier > later:
            later, earlier = later + 1, earlier - later - 1
    return later, earlier


@Step
def choose_output(tile: Tile) -> None:
    """Put a pair's derivatives where every layout's steps look for them."""
    own, work, (later, earlier) = tile.own_rows, tile.work, _pair(tile)
    slopes = len(tile.vectors) - N_VECTORS
    for i in range(0, tile.n, WIDTH):
        slope, curvature = (
            load(own, slopes + later, i),
            load(own, slopes + tile.n_predictors + tile.output, i),
        )
        if tile.kind & CURVATURE_IS_SCORE:
            curvature, weight = slope * load(own, slopes + earlier, i), load(work, WEIGHT, i)
            if tile.replicated:
                curvature = curvature / where(weight > 0.0, weight, 1.0)
        store(slope, work, SLOPE, i)
        store(curvature, work, CURVATURE, i)


@Step
def add_gradient(tile: Tile) -> None:
    """For a pair (k, k), add predictor k's gradient and raise its columns' extents."""
    (k, earlier), copy, work, plan, cursor = (
        _pair(tile),
        tile.copy,
        tile.work,
        tile.plan,
        tile.cursor,
    )
    gradient, extent, start, stop = tile.gradient, tile.extent, tile.edges[k], tile.edges[k + 1]
    for i in range(0, tile.n * (k == earlier), WIDTH):
        slope = load(work, SLOPE, i)
        for place in range(start - 1, stop):
            j = place * (place >= start)
            add_dot(load(copy, j, i), slope, gradient, j)
            raise_peak(absolute(load(copy, j, i)), extent, j)
            if cursor + _LINES <= len(plan):
                cursor = _fetch(plan, tile.planned, cursor)
    tile.cursor = cursor


@Step
def add_block(tile: Tile) -> None:
    """gram[later's, earlier's] += copy @ (curvature * copy).T, and table += copy @ curvature.

    `table` holds the block's row and column for the intercepts.
    """
    (later, earlier), edges, copy, scaled = _pair(tile), tile.edges, tile.copy, tile.scaled
    first, last, start, stop = edges[later], edges[later + 1], edges[earlier], edges[earlier + 1]
    table, work, n = tile.table, tile.work, (tile.n + WIDTH - 1) & -WIDTH
    for i in range(0, n, WIDTH):
        curvature = load(work, CURVATURE, i)
        add_dot(load(copy, 0, i), curvature, table, 0)
        for j in range(start, stop):
            add_dot(load(copy, j, i), curvature, table, j)
            if first < last:
                store(load(copy, j, i) * curvature, scaled, j, i)
        for j in range(first, last * (later != earlier)):
            add_dot(load(copy, j, i), curvature, table, j)

    # Where a block overhangs its columns it repeats the last, and nobody reads those sums.
    rows, columns = tile.used, tile.used_columns
    for j in range(len(rows)):
        rows[j], columns[j] = min(j, last - 1), min(j, stop - 1)
    plan, cursor, ahead, sums = tile.plan, tile.cursor, tile.planned, tile.gram
    for top in range(first, last, gram.HEIGHT):
        for left in range(start, min(stop, top + gram.HEIGHT), gram.BREADTH):
            count = min(n // LANES, len(plan) - cursor)
            if last - top > gram.THIN:
                gram.add_block(
                    copy, rows, scaled, columns, top, left, n, sums, plan, ahead, cursor, count
                )
            else:
                gram.add_thin_block(
                    copy, rows, scaled, columns, top, left, n, sums, plan, ahead, cursor, count
                )
            cursor += count
    tile.cursor = cursor
