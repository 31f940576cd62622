"""Steps on n rows that have been copied to `tile[column, row]`, where column 0 is all ones."""

import numpy as np

from fastmle.kernels.compile import inlined, stage
from fastmle.kernels.simd import (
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
    where,
)


@inlined
def combine(tile: np.ndarray, i: int, coef: np.ndarray) -> Vector:
    total = splat(0.0)
    for j in range(len(coef)):
        total = muladd(coef[j], load(tile, j, i), total)
    return total


@stage
def add_predictor(
    tile: np.ndarray, n: int, whitening: np.ndarray, params: np.ndarray, eta: np.ndarray
) -> None:
    """Whiten the tile in place, then eta += params @ tile."""
    for i in range(0, n, WIDTH):
        for j in range(len(whitening) - 1, -1, -1):
            store(combine(tile, i, whitening[j, : j + 1]), tile, j, i)
        store(combine(tile, i, params) + load(eta, i), eta, i)


@inlined
def squared_norm(tile: np.ndarray, i: int, size: int) -> Vector:
    total = splat(0.0)
    for j in range(size):
        total = muladd(load(tile, j, i), load(tile, j, i), total)
    return total


@stage
def drop_moved(tile: np.ndarray, n: int, directions: np.ndarray, weight: np.ndarray) -> None:
    """Take away the weight of rows whose linear predictor any direction moves by more than 1."""
    for k in range(len(directions)):
        for i in range(0, n, WIDTH):
            moved = absolute(combine(tile, i, directions[k])) > 1.0
            store(where(moved, 0.0, load(weight, i)), weight, i)


@stage
def add_squares(tile: np.ndarray, size: int, n: int, squares: np.ndarray) -> None:
    for i in range(0, n, WIDTH):
        for j in range(size):
            add_dot(load(tile, j, i), load(tile, j, i), squares, j)


@stage
def add_gradient_and_scale(
    tile: np.ndarray,
    n: int,
    slope: np.ndarray,
    curvature: np.ndarray,
    gradient: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """gradient += tile @ slope, and raise `peaks`. Then scale each row by its curvature's root."""
    for i in range(0, n, WIDTH):
        root = sqrt(load(curvature, i))
        for j in range(len(peaks)):
            x = load(tile, j, i)
            store(x * root, tile, j, i)
            add_dot(x, load(slope, i), gradient, j)
            raise_peak(absolute(x), peaks, j)
