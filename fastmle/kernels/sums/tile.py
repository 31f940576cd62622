"""Steps on rows that have been copied to `copy[column, row]`, where column 0 is all ones."""

from functools import cache

import numpy as np

from fastmle.kernels.arguments import CURVATURE, ETA, SLOPE, Tile
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.simd import (
    WIDTH,
    Vector,
    absolute,
    add_dot,
    load,
    muladd,
    raise_peak,
    splat,
    sqrt,
    store,
    store_narrow,
    where,
)
from fastmle.kernels.kinds import SUMS_GRAM

# Products of smaller curvatures would be subnormal in float32, which is very slow.
LEAST_NARROW_CURVATURE = 1e-20


@inlined
def _combine(copy: np.ndarray, i: int, matrix: np.ndarray, row: int, size: int) -> Vector:
    total = splat(0.0)
    for j in range(size):
        total = muladd(matrix[row, j], load(copy, j, i), total)
    return total


@Step
def add_predictor(tile: Tile) -> None:
    """eta += params @ copy for one output. The last outputs are the separating directions."""
    copy, work, row = tile.copy, tile.work, ETA + tile.output
    matrix, k = tile.params, tile.output
    if k >= tile.n_vectors:
        matrix, k = tile.separating, k - tile.n_vectors
    for i in range(0, tile.n, WIDTH):
        store(_combine(copy, i, matrix, k, matrix.shape[1]) + load(work, row, i), work, row, i)


@Step
def whiten(tile: Tile) -> None:
    copy, whitening = tile.copy, tile.whitening
    for i in range(0, tile.n, WIDTH):
        for j in range(len(whitening) - 1, -1, -1):
            store(_combine(copy, i, whitening, j, j + 1), copy, j, i)


@Step
def add_squares(tile: Tile) -> None:
    """Add the Hessian's diagonal to `table` and, after that, its first column."""
    scaled, sums, size = tile.scaled, tile.table, tile.params.shape[1]
    for i in range(0, tile.n, WIDTH):
        for j in range(size):
            add_dot(load(scaled, j, i), load(scaled, j, i), sums, j)
            add_dot(load(scaled, j, i), load(scaled, 0, i), sums, size + j)


@inlined
def narrow_root(curvature: Vector) -> Vector:
    return sqrt(where(curvature < LEAST_NARROW_CURVATURE, 0.0, curvature))


@cache
def add_gradient_and_scale(narrows: bool) -> Step:
    def add_gradient_and_scale(tile: Tile) -> None:
        """gradient += copy @ slope. Raise the peaks, and write out copy * sqrt(curvature)."""
        copy, work, gradient, size = tile.copy, tile.work, tile.gradient, tile.params.shape[1]
        scaled, narrow = tile.scaled, tile.narrow
        peaks = tile.peaks if tile.kind & SUMS_GRAM else tile.extent
        for i in range(0, tile.n, WIDTH):
            curvature, slope = load(work, CURVATURE, i), load(work, SLOPE, i)
            root = narrow_root(curvature) if narrows else sqrt(curvature)
            for j in range(size):
                x = load(copy, j, i)
                if narrows:
                    store_narrow(x * root, narrow, j, i)
                else:
                    store(x * root, scaled, j, i)
                add_dot(x, slope, gradient, j)
                raise_peak(absolute(x), peaks, j)

    return Step(add_gradient_and_scale, int(narrows))
