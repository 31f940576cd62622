"""The tail of the standard normal distribution, on vectors."""

from fastmle.expression.special import ROOT_TWO_PI
from fastmle.kernels.jit.emitting import Value, where
from fastmle.kernels.losses.maths import exp, log_in_range, polynomial

# (t + 4) * hazard_excess(t), as a polynomial in u = (t - 4) / (t + 4). These are the 28 terms of
# mpmath.chebyfit on [-1, 1], whose error is 5e-17. The change of variable is that of Shepherd and
# Laframboise (1981), "Chebyshev approximation of (1 + 2x) exp(x^2) erfc x".
_COEFFICIENTS = """
    1.8048571559157687 -1.1822045015192797 0.40195670380623516 0.06751792792283014
    -0.13822449147914684 0.0337036676512472 0.0316565274896319 -0.020800454273858873
    -0.004488589888986743 0.00796141079607631 -0.00037358598026898405 -0.0024857901680142395
    0.0005948560376954562 0.0006654877420034621 -0.0002892919343453747 -0.0001503099414745899
    0.00010488780723204895 2.5559015582861455e-05 -3.170894333965478e-05 -1.4060247434863265e-06
    8.114491573713766e-06 -1.1708386948108753e-06 -1.6907513438144842e-06 5.856091601311411e-07
    2.5575598560518874e-07 -1.4360935380845031e-07 -2.0720960346813525e-08 1.6032788795386732e-08
"""
_SCALED_EXCESS = [*map(float, _COEFFICIENTS.split())]


def hazard_excess(t: Value) -> Value:
    """pdf(t) / (1 - cdf(t)) - t, for t >= 0. It is about 1 / t, so the subtraction would cancel."""
    inverse = 1.0 / (t + 4.0)
    return polynomial(_SCALED_EXCESS, (t - 4.0) * inverse) * inverse


def _tail(x: Value) -> tuple[Value, Value, Value]:
    """Return t = |x|, and the hazard and the density at t."""
    t = where(abs(x) > 1e290, 1e290, abs(x))
    return t, t + hazard_excess(t), exp(-0.5 * t * t) * (1 / ROOT_TWO_PI)


def ndtr(x: Value) -> Value:
    _, hazard, density = _tail(x)
    return where(x < 0.0, density / hazard, 1.0 - density / hazard)


def log_ndtr(x: Value) -> Value:
    """log(cdf(x)). Below 0 it is log(density / hazard), exact even after the density underflows."""
    t, hazard, density = _tail(x)
    scaled, tail, is_low = ROOT_TWO_PI * hazard, density / hazard, x < 0.0
    log = log_in_range(where(is_low, scaled, 1.0 - tail), where(is_low, scaled - 1.0, -tail))
    return where(is_low, -0.5 * t * t - log, log)


def mills(x: Value) -> Value:
    _, hazard, density = _tail(x)
    return where(x < 0.0, hazard, density * hazard / (hazard - density))


def mills_excess(x: Value) -> Value:
    return where(x < 0.0, hazard_excess(_tail(x)[0]), x + mills(x))
