"""A bound on how far an L1 objective lies above its optimum, whatever its columns are like."""

import numpy as np

from fastmle.objective.point import Point

# The bound is of first order in the gradient, so rounding keeps it from proving less than this.
LEAST_GAP = 1e-11


def gap_bound(point: Point) -> float:
    """Convexity bounds the gap by s'(params - optimum), for the least subgradient s.

    Where |s| is at most a share of each parameter's penalty, that is at most that share of the
    penalty at the two points, which is much the same at both. It is the duality gap to first order.
    """
    assert point.lasso is not None
    penalised = point.lasso > 0
    lasso, slopes = point.lasso[penalised], np.abs(point.steepest()[penalised])
    sizes, share = np.abs(point.params[penalised]), float((slopes / lasso).max(initial=0.0))
    return float(slopes @ sizes + share * (lasso @ sizes + share * point.value))
