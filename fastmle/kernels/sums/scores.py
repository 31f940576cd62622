"""The sums of scores that robust standard errors need."""

import numpy as np

from fastmle.kernels.arguments import CLUSTER, CURVATURE, SLOPE, SPARE, WEIGHT
from fastmle.kernels.jit.compile import stage
from fastmle.kernels.jit.simd import WIDTH, load, splat, store, where
from fastmle.kernels.readers.strided import copy_column
from fastmle.kernels.sums.tile import squared_norm

# Closer to 1 than this, a leverage leaves residual / (1 - leverage) as rounding noise.
_LEVERAGE_MARGIN = 1e-9


@stage
def weigh_by_squared_score(
    tile: np.ndarray, size: int, n: int, work: np.ndarray, replicated: bool, jackknife: bool
) -> None:
    """Replace CURVATURE, so that the Gram matrix becomes the meat of a sandwich."""
    for i in range(0, n, WIDTH):
        weight, score = load(work, WEIGHT, i), load(work, SLOPE, i)
        copies = where(weight > 0.0, weight, 1.0) if replicated else splat(1.0)
        if jackknife:
            rest = 1.0 - load(work, CURVATURE, i) / copies * squared_norm(tile, i, size)
            score = score / where(rest > _LEVERAGE_MARGIN, rest, np.nan)
        store(score * score / copies, work, CURVATURE, i)


@stage
def add_by_cluster(
    tile: np.ndarray, vectors: np.ndarray, first: int, n: int, work: np.ndarray, sums: np.ndarray
) -> None:
    clusters, slope = work[SPARE], work[SLOPE]
    copy_column(vectors, CLUSTER, first, n, clusters)
    for i in range(n):
        line = sums[np.int64(clusters[i])]
        for j in range(len(line)):
            line[j] += slope[i] * tile[j, i]
