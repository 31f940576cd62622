"""The steps that depend on y, weights and offset, and not on how X is laid out."""

import numpy as np

from fastmle.kernels.arguments import (
    CURVATURE,
    ETA,
    LOSS,
    OFFSET,
    SLOPE,
    WEIGHT,
    WEIGHTS,
    Tile,
)
from fastmle.kernels.jit.compile import inlined, stage
from fastmle.kernels.jit.prefetch import fetch_half_vector
from fastmle.kernels.jit.simd import (
    WIDTH,
    Vector,
    absolute,
    add_dot,
    lane_numbers,
    load,
    splat,
    store,
    where,
)
from fastmle.kernels.kinds import LOSS_IS_PEARSON, SLOPE_IS_CURVATURE, SLOPE_IS_PRODUCT
from fastmle.kernels.readers.strided import ABSENT, ADDRESS, STRIDE, TYPE, as_float64, load_at


@stage
def start_tile(
    vectors: np.ndarray, first: int, n: int, intercept: float, work: np.ndarray, ahead: int
) -> None:
    """Fill ETA with intercept + offset, and WEIGHT, which is 0 past the last row."""
    for k in range(OFFSET + 1):
        address, stride = vectors[k, ADDRESS], vectors[k, STRIDE]
        if 0 < stride <= 8:
            for i in range(0, n * stride, 4 * WIDTH):
                fetch_half_vector(address + ahead * stride + i, 8)
    has_offset, has_weights = vectors[OFFSET, TYPE] != ABSENT, vectors[WEIGHTS, TYPE] != ABSENT
    offsets = as_float64(vectors, OFFSET, first, n, work[ETA]) if has_offset else 0
    weights = as_float64(vectors, WEIGHTS, first, n, work[WEIGHT]) if has_weights else 0
    for i in range(0, n, WIDTH):
        store(load_at(offsets, i) + intercept if has_offset else splat(intercept), work, ETA, i)
        weight = load_at(weights, i) if has_weights else splat(1.0)
        if i + WIDTH > n:
            weight = where(lane_numbers() < float(n - i), weight, 0.0)
        store(weight, work, WEIGHT, i)


@inlined
def read_rows(tile: Tile, i: int) -> tuple[Vector, Vector]:
    """eta and y, for a family with one predictor. Separated rows lose their weight."""
    work = tile.work
    for move in range(tile.first_separating, tile.last_separating):
        moved = absolute(load(work, move, i)) > 1.0
        store(where(moved, 0.0, load(work, WEIGHT, i)), work, WEIGHT, i)
    # A row without weight must not overflow. Multiplying keeps a NaN in it visible.
    present = where(load(work, WEIGHT, i) > 0.0, 1.0, 0.0)
    return load(work, ETA, i) * present, load_at(tile.ys, i) * present


@inlined
def write_rows(tile: Tile, i: int, loss: Vector, slope: Vector, curvature: Vector) -> None:
    """Fill LOSS, and SLOPE and CURVATURE times the weight. Add the weighted loss to its sum."""
    work = tile.work
    weight = load(work, WEIGHT, i)
    if tile.kind & LOSS_IS_PEARSON:
        loss = where(slope == 0.0, 0.0, slope * (slope / curvature))
    add_dot(loss, weight, tile.loss, 0)
    store(loss, work, LOSS, i)
    store(slope * weight, work, SLOPE, i)
    store(curvature * weight, work, CURVATURE, i)
    if tile.kind & SLOPE_IS_PRODUCT:
        store(load(work, CURVATURE, i) * load(work, ETA + 1, i), work, SLOPE, i)
    elif tile.kind & SLOPE_IS_CURVATURE:
        store(load(work, CURVATURE, i), work, SLOPE, i)
