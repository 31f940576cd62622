"""Sweeps over rows that are sorted into groups, by the absorbed factor with the most levels.

A sweep takes weighted means out of every group, which eliminates that factor exactly. It works on a
line of seven columns and the working residual at once. A tile is here a run of whole groups.

Values are first measured from the group's heaviest row, its pivot. So a group that stays within one
level of the other factors gives exactly 0, and weights of very different sizes lose no digits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastmle.kernels.arguments import Tile
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.line import (
    LINE,
    Line,
    add_times,
    last_of,
    load_line,
    minus,
    store_line,
    with_last,
    zeros,
)
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import address_of, keep_loops_small
from fastmle.kernels.jit.prefetch import fetch

N_COLUMNS = LINE - 1
# A row with a slope needs some curvature, or no step would heed it. So its own Newton step,
# slope / curvature, is held to this many times the longest that a group may take.
_FURTHEST = 3e11
_AHEAD = 48  # How many rows ahead a sweep prefetches.
u: Any = np.uint64  # An unsigned index skips Numba's test for a negative one.


@cache
def weigh(n_others: int) -> Step:
    def weigh(tile: Tile) -> None:
        """Turn slopes into working residuals, find the pivots, and sum the system's diagonal.

        A group's own Newton step is cut to `parameters[0]`, so that no one group holds back a line
        search of them all. For least squares that limit is infinite, as eta then has y's units.
        """
        starts, levels, w, z = tile.group_starts, tile.levels, tile.curvatures, tile.working
        pivots, cells, diagonal, most = tile.pivots, tile.cells, tile.table, tile.parameters[0]
        least_per_slope = 1 / (_FURTHEST * most)
        keep_loops_small()
        for g in range(tile.first, tile.first + tile.n):
            first, stop = u(starts[g]), u(starts[g + 1])
            total, pull, pivot, heaviest = 0.0, 0.0, first, 0.0
            for i in range(first, stop):
                w[i] = weight = max(w[i], least_per_slope * abs(z[i]))
                total, pull = total + weight, pull - z[i]
                pivot, heaviest = i if weight > heaviest else pivot, max(heaviest, weight)
                for f in range(n_others):
                    cells[u(levels[i, f])] += weight
            pivots[g], inverse = pivot, 1 / total if total > 1e-290 else 0.0
            excess = pull * inverse - min(max(pull * inverse, -most), most)
            for i in range(first, stop):
                z[i] = -z[i] / w[i] - excess if w[i] > 0 else 0.0
                for f in range(n_others):
                    level = u(levels[i, f])
                    diagonal[level, 0] += cells[level] * ((total - cells[level]) * inverse)
                    cells[level] = 0.0

    return Step(weigh, n_others)


@inlined
def _of_levels(by_level: np.ndarray, levels: np.ndarray, i: int, n_others: int) -> Line:
    total = zeros()
    for f in range(n_others):
        total = add_times(total, 1.0, load_line(by_level, u(levels[i, f]), 0))
    return total


@inlined
def _value(rows: Any, i: int, reads_rows: bool, n_others: int) -> Line:
    x, z, p, left, by_level, levels = rows
    own = with_last(load_line(x, i * p + left), z[i]) if reads_rows else zeros()
    return minus(own, _of_levels(by_level, levels, i, n_others))


def _sweep(n_others: int, reads_rows: bool, reads_levels: bool) -> Callable[[Tile], None]:
    """Make one of the three steps below. Each demeans a row's line less its levels' lines."""
    writes = reads_rows and reads_levels

    def sweep(tile: Tile) -> None:
        starts, levels, w, z = tile.group_starts, tile.levels, tile.curvatures, tile.working
        x, by_level, pivots, sums = tile.residuals, tile.by_level, tile.pivots, tile.table
        coef, base, moves, by_group = tile.by_column, tile.base, tile.moves, tile.by_group
        p, left, spare = u(len(coef)), u(tile.first_column), tile.work
        width, squares, reach = u(min(N_COLUMNS, len(coef) - tile.first_column)), zeros(), 0.0
        keep_loops_small()

        rows, n_read = (x, z, p, left, by_level, levels), n_others * reads_levels
        for g in range(tile.first, tile.first + tile.n):
            first, stop, pivot = (
                u(starts[g]),
                u(starts[g + 1]),
                _value(rows, u(pivots[g]), reads_rows, n_read),
            )
            total, mean = 0.0, zeros()
            for i in range(first, stop):
                for f in range(n_others):  # Many levels do not fit in cache.
                    ahead = u(levels[min(i + u(_AHEAD), u(len(levels) - 1)), f])
                    fetch(address_of(by_level if reads_levels else sums, ahead, 0))
                    fetch(address_of(by_level if writes else sums, ahead, 0))
                total += w[i]
                mean = add_times(mean, w[i], minus(_value(rows, i, reads_rows, n_read), pivot))
            mean = add_times(zeros(), 1 / total if total > 1e-290 else 0.0, mean)
            if not total > 1e-290:  # Separation took all its rows, and its direction must stand.
                pivot = zeros()
            whole = add_times(pivot, 1.0, mean)
            if writes:
                store_line(whole, spare, 0, 0)
                for j in range(width):
                    by_group[g, left + j] += spare[0, j]
                by_group[g, p] = last_of(whole)
            for i in range(first, stop):
                rest = minus(minus(_value(rows, i, reads_rows, n_read), pivot), mean)
                if writes:
                    moves[i] = move = last_of(whole) + last_of(
                        _of_levels(by_level, levels, i, n_others)
                    )
                    reach = max(reach, abs(move) if w[i] > 0 else 0.0)
                    store_line(rest, spare, 0, 0)
                    taken = 0.0
                    for j in range(width):
                        taken += coef[left + j] * (x[i * p + left + j] - spare[0, j])
                    base[i] += taken
                    rest = with_last(rest, move)
                    for j in range(width):
                        x[i * p + left + j] = spare[0, j]
                else:
                    for f in range(n_others):
                        level = u(levels[i, f])
                        store_line(add_times(load_line(sums, level, 0), w[i], rest), sums, level, 0)
                if reads_rows:
                    squares = add_times(squares, add_times(zeros(), w[i], rest), rest)
        store_line(squares, tile.loss, 0, 0)
        tile.loss[1, 0] = reach

    return sweep


@cache
def right_side(n_others: int) -> Step:
    """Sum the demeaned rows by level, and sum each column's squares."""
    return Step(_sweep(n_others, True, False), n_others, "right_side")


@cache
def product(n_others: int) -> Step:
    """Multiply `by_level` by minus the system's matrix."""
    return Step(_sweep(n_others, False, True), n_others, "product")


@cache
def subtract(n_others: int) -> Step:
    """Take a solution out of the columns, and write the step that it makes in each row's eta.

    What the columns lose goes into `base`, so that base + columns @ by_column stays the same.
    """
    return Step(_sweep(n_others, True, True), n_others, "subtract")
