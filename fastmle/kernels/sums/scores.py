"""The stages for robust standard errors and leverages."""

import numpy as np

from fastmle.kernels.arguments import (
    ANY_STAGE,
    COMPLEMENT,
    CURVATURE,
    GROUPS,
    LOSS,
    SLOPE,
    SPARE,
    WEIGHT,
    Stage,
)
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import by_address
from fastmle.kernels.jit.simd import WIDTH, Vector, load, muladd, raise_peak, splat, store, where
from fastmle.kernels.kinds import OVER_LEVERAGE, WHOLE_ROWS
from fastmle.kernels.readers.strided import copy_column

# Closer to 1 than this, a leverage leaves residual / (1 - leverage) as rounding noise.
_LEVERAGE_MARGIN = 1e-9


@by_address(ANY_STAGE)
def weigh_by_squared_score(given: Stage) -> None:
    """Replace CURVATURE, so that the Gram matrix becomes the meat of a sandwich."""
    tile, work, size = given.tile, given.work, given.params.shape[1]
    for i in range(0, given.n, WIDTH):
        weight, score = load(work, WEIGHT, i), load(work, SLOPE, i)
        copies = where(weight > 0.0, weight, 1.0) if given.replicated else splat(1.0)
        if given.kind & OVER_LEVERAGE:
            is_whole = given.kind & WHOLE_ROWS
            form = _squared_norm(tile, i, size) if is_whole else load(work, COMPLEMENT, i)
            leverage = load(work, CURVATURE, i) / copies * form
            raise_peak(leverage, given.table, 0)
            rest = 1.0 - leverage
            score = score / where(rest > _LEVERAGE_MARGIN, rest, np.nan)
        store(score * score / copies, work, CURVATURE, i)


@inlined
def _squared_norm(tile: np.ndarray, i: int, size: int) -> Vector:
    total = splat(0.0)
    for j in range(size):
        total = muladd(load(tile, j, i), load(tile, j, i), total)
    return total


@by_address(ANY_STAGE)
def find_squared_norms(given: Stage) -> None:
    """Write each row's squared norm in place of its loss."""
    for i in range(0, given.n, WIDTH):
        store(_squared_norm(given.tile, i, given.params.shape[1]), given.work, LOSS, i)


@by_address(ANY_STAGE)
def add_by_group(given: Stage) -> None:
    """It leaves the groups in SPARE, for the step that adds any sparse entries."""
    tile, groups, slope = given.tile, given.work[SPARE], given.work[SLOPE]
    copy_column(given.vectors, GROUPS, given.first, given.n, groups)
    for i in range(given.n):
        line = given.table[np.int64(groups[i])]
        for j in range(given.params.shape[1]):
            line[j] += slope[i] * tile[j, i]
