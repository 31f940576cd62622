"""Each family's loss and its two derivatives in the linear predictor."""

from fastmle.kernels.compile import inlined
from fastmle.kernels.elementary import exp, log1p_unit
from fastmle.kernels.simd import Vector, absolute, muladd, splat, where

# Integer codes, because Numba cannot cache a kernel that takes a function.
LINEAR, LOGISTIC = range(2)


@inlined
def derivatives(family: int, eta: Vector, y: Vector) -> tuple[Vector, Vector, Vector]:
    """Loss, slope and curvature."""
    if family == LOGISTIC:
        # Written about the less likely class, so that nothing cancels in either tail.
        odds = exp(0.0 - absolute(eta))
        likely = 1.0 / (1.0 + odds)
        unlikely = odds * likely
        missed = where(eta > 0.0, 1.0 - y, y)
        slope = where(eta > 0.0, missed - unlikely, unlikely - missed)
        return muladd(missed, absolute(eta), log1p_unit(odds)), slope, unlikely * likely
    residual = eta - y
    return 0.5 * residual * residual, residual, splat(1.0)
