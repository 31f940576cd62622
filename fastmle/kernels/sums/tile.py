"""Steps on n rows that have been copied to `tile[column, row]`, where column 0 is all ones."""

import numpy as np

from fastmle.kernels.jit.compile import inlined, stage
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
)


@inlined
def combine(tile: np.ndarray, i: int, coef: np.ndarray) -> Vector:
    total = splat(0.0)
    for j in range(len(coef)):
        total = muladd(coef[j], load(tile, j, i), total)
    return total


@stage
def add_predictor(tile: np.ndarray, n: int, params: np.ndarray, eta: np.ndarray) -> None:
    """eta += params @ tile."""
    for i in range(0, n, WIDTH):
        store(combine(tile, i, params) + load(eta, i), eta, i)


@stage
def whiten(tile: np.ndarray, n: int, whitening: np.ndarray) -> None:
    for i in range(0, n, WIDTH):
        for j in range(len(whitening) - 1, -1, -1):
            store(combine(tile, i, whitening[j, : j + 1]), tile, j, i)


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
    scaled: np.ndarray,
) -> None:
    """gradient += tile @ slope, raise `peaks`, and fill `scaled` with tile * sqrt(curvature)."""
    for i in range(0, n, WIDTH):
        root = sqrt(load(curvature, i))
        for j in range(len(peaks)):
            x = load(tile, j, i)
            store(x * root, scaled, j, i)
            add_dot(x, load(slope, i), gradient, j)
            raise_peak(absolute(x), peaks, j)
