"""The steps that depend on y, weights and offset, and not on how X is laid out."""

import numpy as np

from fastmle.kernels.arguments import (
    CURVATURE,
    ETA,
    INDEX,
    LOSS,
    OFFSET,
    SLOPE,
    SPARE,
    WEIGHT,
    WEIGHTS,
    Y,
)
from fastmle.kernels.columns import ABSENT, ADDRESS, STRIDE, TYPE, as_float64, load_at
from fastmle.kernels.compile import stage
from fastmle.kernels.likelihoods import derivatives
from fastmle.kernels.prefetch import fetch_vector
from fastmle.kernels.simd import WIDTH, add_dot, load, splat, store, where


@stage
def start_tile(
    vectors: np.ndarray, first: int, n: int, intercept: float, work: np.ndarray, ahead: int
) -> None:
    """Fill ETA with intercept + offset, and WEIGHT, which is 0 past the last row."""
    for k in range(OFFSET + 1):
        address, stride = vectors[k, ADDRESS], vectors[k, STRIDE]
        if 0 < stride <= 8:
            for i in range(0, n * stride, 8 * WIDTH):
                fetch_vector(address + ahead * stride + i, 8)
    has_offset, has_weights = vectors[OFFSET, TYPE] != ABSENT, vectors[WEIGHTS, TYPE] != ABSENT
    offsets = as_float64(vectors, OFFSET, first, n, work[ETA]) if has_offset else 0
    weights = as_float64(vectors, WEIGHTS, first, n, work[WEIGHT]) if has_weights else 0
    for i in range(0, n, WIDTH):
        store(load_at(offsets, i) + intercept if has_offset else splat(intercept), work, ETA, i)
        weight = load_at(weights, i) if has_weights else splat(1.0)
        if i + WIDTH > n:
            weight = where(load(work, INDEX, i) < float(n), weight, 0.0)
        store(weight, work, WEIGHT, i)


@stage
def differentiate(
    family: int, vectors: np.ndarray, first: int, n: int, work: np.ndarray, loss_sum: np.ndarray
) -> None:
    """Fill LOSS, and SLOPE and CURVATURE times the weight. Add the weighted loss to its sum."""
    ys = as_float64(vectors, Y, first, n, work[SPARE])
    for i in range(0, n, WIDTH):
        weight = load(work, WEIGHT, i)
        # A row without weight must not overflow. Multiplying keeps a NaN in it visible.
        present = where(weight > 0.0, 1.0, 0.0)
        eta, y = load(work, ETA, i) * present, load_at(ys, i) * present
        loss, slope, curvature = derivatives(family, eta, y)
        add_dot(loss, weight, loss_sum, 0)
        store(loss, work, LOSS, i)
        store(slope * weight, work, SLOPE, i)
        store(curvature * weight, work, CURVATURE, i)
