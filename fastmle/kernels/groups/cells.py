"""Eliminate the largest factor's levels from a system on the levels of all the factors.

A *cell* is a group of the largest factor with one level of another. Cells are sorted by group and
then by level. Row a of a matrix on the other levels starts at `offsets[a]`. Both loops take one row
of it at a time, which then stays in cache.
"""

import numpy as np

from fastmle.kernels.jit.compile import entry

u = np.uint64  # An unsigned index skips Numba's test for a negative one.


@entry()
def eliminate(
    first: int,
    stop: int,
    level_starts: np.ndarray,
    by_level: np.ndarray,
    group_starts: np.ndarray,
    groups: np.ndarray,
    levels: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """matrix -= shares.T @ weights, in rows first:stop of the lower triangle.
    `shares` and `weights` are tables of groups by levels, with a value for each cell."""
    for a in range(first, stop):
        row = matrix[offsets[a] :]
        for k in range(level_starts[a], level_starts[a + 1]):
            cell = u(by_level[k])
            share = shares[cell]
            for j in range(u(group_starts[u(groups[cell])]), cell + u(1)):
                row[u(levels[j])] -= share * weights[j]


@entry()
def multiply(
    first: int,
    stop: int,
    level_starts: np.ndarray,
    by_level: np.ndarray,
    group_starts: np.ndarray,
    groups: np.ndarray,
    levels: np.ndarray,
    offsets: np.ndarray,
    shares: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = shares @ matrix, at the cells of the levels first:stop. The matrix is symmetric."""
    for a in range(first, stop):
        row = matrix[offsets[a] :]
        for k in range(level_starts[a], level_starts[a + 1]):
            cell = u(by_level[k])
            group = u(groups[cell])
            j, end = u(group_starts[group]), u(group_starts[group + u(1)])
            even, odd = 0.0, 0.0  # Two sums, as each addition waits for the last.
            while j + u(1) < end:
                even += row[u(levels[j])] * shares[j]
                odd += row[u(levels[j + u(1)])] * shares[j + u(1)]
                j += u(2)
            out[cell] = even + odd + (row[u(levels[j])] * shares[j] if j < end else 0.0)
