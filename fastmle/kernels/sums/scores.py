"""The stages for robust standard errors and leverages."""

import numpy as np

from fastmle.kernels.arguments import (
    COMPLEMENT,
    CURVATURE,
    GROUPS,
    LOSS,
    SLOPE,
    SPARE,
    WEIGHT,
    Tile,
)
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import address_of, keep_loops_small
from fastmle.kernels.jit.simd import WIDTH, Vector, load, muladd, raise_peak, splat, store, where
from fastmle.kernels.kinds import OVER_LEVERAGE, WHOLE_ROWS
from fastmle.kernels.readers.strided import copy_column

# Closer to 1 than this, a leverage leaves residual / (1 - leverage) as rounding noise.
_LEVERAGE_MARGIN = 1e-9


@Step
def weigh_by_squared_score(tile: Tile) -> None:
    """Replace CURVATURE, so that the Gram matrix becomes the meat of a sandwich."""
    copy, work, size = tile.copy, tile.work, tile.params.shape[1]
    for i in range(0, tile.n, WIDTH):
        weight, score = load(work, WEIGHT, i), load(work, SLOPE, i)
        copies = where(weight > 0.0, weight, 1.0) if tile.replicated else splat(1.0)
        if tile.kind & OVER_LEVERAGE:
            is_whole = tile.kind & WHOLE_ROWS
            form = _squared_norm(copy, i, size) if is_whole else load(work, COMPLEMENT, i)
            leverage = load(work, CURVATURE, i) / copies * form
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


@Step
def find_squared_norms(tile: Tile) -> None:
    """Write each row's squared norm in place of its loss."""
    for i in range(0, tile.n, WIDTH):
        store(_squared_norm(tile.copy, i, tile.params.shape[1]), tile.work, LOSS, i)


@Step
def add_by_group(tile: Tile) -> None:
    """It leaves the groups in SPARE, for the step that adds any sparse entries."""
    copy, groups, slope = tile.copy, tile.work[SPARE], tile.work[SLOPE]
    keep_loops_small()
    copy_column(tile, tile.vectors, GROUPS, tile.first, address_of(groups, 0))
    table, size = tile.table, tile.params.shape[1]
    for i in range(tile.n):
        line = table[np.int64(groups[i])]
        for j in range(size):
            line[j] += slope[i] * copy[j, i]
