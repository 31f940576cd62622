"""The stages for robust standard errors and leverages."""

import numpy as np

from fastmle.kernels.arguments import (
    COMPLEMENT,
    CURVATURE,
    ETA,
    GROUPS,
    LOSS,
    SLOPE,
    SPARE,
    WEIGHT,
    Tile,
)
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.emitting import for_kernels
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import address_of, keep_loops_small
from fastmle.kernels.jit.simd import WIDTH, Vector, load, muladd, raise_peak, splat, store, where
from fastmle.kernels.kinds import OVER_LEVERAGE, WHOLE_ROWS
from fastmle.kernels.losses.maths import expit
from fastmle.kernels.readers.strided import copy_column

# Closer to 1 than this, a leverage leaves residual / (1 - leverage) as rounding noise.
_LEVERAGE_MARGIN = 1e-9
sigmoid = for_kernels(expit)


@Step
def weigh_by_squared_score(tile: Tile) -> None:
    """Replace CURVATURE, so that the Gram matrix becomes the meat of a sandwich."""
    work = tile.work
    for i in range(0, tile.n, WIDTH):
        weight, score = load(work, WEIGHT, i), load(work, SLOPE, i)
        copies = where(weight > 0.0, weight, 1.0) if tile.replicated else splat(1.0)
        if tile.kind & OVER_LEVERAGE:
            leverage = load(work, CURVATURE, i) / copies * _eta_variance(tile, i)
            raise_peak(leverage, tile.table, 0)
            rest = 1.0 - leverage
            score = score / where(rest > _LEVERAGE_MARGIN, rest, np.nan)
        store(score * score / copies, work, CURVATURE, i)


@inlined
def _squared_norm(copy: np.ndarray, i: int, size: int) -> Vector:
    total = splat(0.0)
    for j in range(size):
        total = muladd(load(copy, j, i), load(copy, j, i), total)
    return total


@inlined
def _eta_variance(tile: Tile, i: int) -> Vector:
    """Return x' H^-1 x. A row's leverage is this times its curvature."""
    if tile.kind & WHOLE_ROWS:
        return _squared_norm(tile.copy, i, tile.params.shape[1])
    return load(tile.work, COMPLEMENT, i)


@Step
def add_jeffreys_slope(tile: Tile) -> None:
    """For logistic rows, -log|H| / 2 has the slope leverage * (p - 1/2) (Firth 1993)."""
    work = tile.work
    for i in range(0, tile.n, WIDTH):
        variance = where(load(work, WEIGHT, i) > 0.0, _eta_variance(tile, i), 0.0)
        raise_peak(variance, tile.table, 0)
        leverage, tilt = load(work, CURVATURE, i) * variance, sigmoid(load(work, ETA, i)) - 0.5
        store(muladd(leverage, tilt, load(work, SLOPE, i)), work, SLOPE, i)


@Step
def find_squared_norms(tile: Tile) -> None:
    """Write each row's squared norm in place of its loss."""
    for i in range(0, tile.n, WIDTH):
        store(_squared_norm(tile.copy, i, tile.params.shape[1]), tile.work, LOSS, i)


@Step
def add_by_group(tile: Tile) -> None:
    """Add slope * row to its group's sums. The groups stay in SPARE, for any sparse step."""
    copy, groups, slope = tile.copy, tile.work[SPARE], tile.work[SLOPE]
    keep_loops_small()
    copy_column(tile, tile.vectors, GROUPS, tile.first, address_of(groups, 0))
    table, size = tile.table, tile.params.shape[1]
    for i in range(tile.n):
        line = table[np.int64(groups[i])]
        for j in range(size):
            line[j] += slope[i] * copy[j, i]
