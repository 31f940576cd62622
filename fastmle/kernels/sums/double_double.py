"""Least-squares residuals and gradient in double-double arithmetic: each value is high + low.

Sums of products follow Dot2 of Ogita, Rump and Oishi (2005), "Accurate sum and dot product".
"""

from fastmle.kernels.arguments import ETA, WEIGHT, Tile
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.simd import WIDTH, Vector, add_dot, fma, load, splat, store
from fastmle.kernels.readers.strided import load_at


@inlined
def _add_product(high: Vector, low: Vector, a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """(high + low) + a * b, with both rounding errors kept in `low`."""
    product = a * b
    total = high + product
    part = total - high
    error = (high - (total - part)) + (product - part)
    return total, low + (error + fma(a, b, 0.0 - product))


@Step
def add_exact(tile: Tile) -> None:
    """Add the squared loss and its gradient. ETA holds the offset.
    A column's gradient is `table[column]`: a Vector of highs, and then one of lows."""
    copy, work, params, gradient, n = tile.copy, tile.work, tile.params[0], tile.table, tile.n
    ys = tile.ys
    for i in range(0, n, WIDTH):
        high, low = load(work, ETA, i), splat(0.0)
        for j in range(-1, len(params)):
            x = load_at(ys, i) if j < 0 else load(copy, j, i)
            high, low = _add_product(high, low, x, splat(-1.0 if j < 0 else params[j]))
        weight = load(work, WEIGHT, i)
        add_dot(0.5 * (high + low), (high + low) * weight, tile.loss, 0)
        slope = high * weight
        slope_low = fma(high, weight, 0.0 - slope) + low * weight
        for j in range(len(params)):
            x = load(copy, j, i)
            high, low = _add_product(load(gradient, j, 0), load(gradient, j, WIDTH), x, slope)
            store(high, gradient, j, 0)
            store(low + x * slope_low, gradient, j, WIDTH)
