"""log Γ(x) and its two derivatives, on vectors.

Each is Stirling's series at z = x + 8, less what the factor P(x) = Γ(z) / Γ(x) adds. From 8 on, z
is x itself. The three share their logarithms and divisions.
"""

import math

from numpy.polynomial.polynomial import polyder

from fastmle.expression.special import BERNOULLI, RISING, ROOT_TWO_PI, STIRLING, STIRLING_FROM
from fastmle.kernels.jit.emitting import Value, intrinsic, muladd, where
from fastmle.kernels.losses.maths import log, log_in_range, polynomial


def _shifted(x: Value) -> tuple[Value, Value, Value]:
    """Return z, 1 / z and log(z), where z is the argument of Stirling's series."""
    z = where(x < STIRLING_FROM, x + STIRLING_FROM, x)
    return z, 1.0 / z, log_in_range(z, z - 1.0)


def _rising(x: Value, order: int) -> Value:
    """Evaluate a derivative of P(x) = Γ(z) / Γ(x). Order 0 is P itself."""
    values = polynomial(polyder(RISING, order).tolist(), x)
    return where(x < STIRLING_FROM, values, float(order == 0))


def gammaln(x: Value) -> Value:
    z, inverse, log_z = _shifted(x)
    series = muladd(inverse, polynomial(STIRLING, inverse * inverse), math.log(ROOT_TWO_PI))
    value = muladd(z - 0.5, log_z, -z) + series - log(_rising(x, 0))
    beyond = where(intrinsic("floor", x) == x, math.inf, math.nan)
    return where((x > 0.0) & (x < 1e300), value, beyond)


def digamma(x: Value) -> Value:
    _, inverse, log_z = _shifted(x)
    series = polynomial([b / (2 * k) for k, b in enumerate(BERNOULLI, 1)], inverse * inverse)
    return log_z - inverse * muladd(inverse, series, 0.5) - _rising(x, 1) * (1.0 / _rising(x, 0))


def trigamma(x: Value) -> Value:
    inverse, over = _shifted(x)[1], 1.0 / _rising(x, 0)
    series = muladd(inverse, polynomial(BERNOULLI, inverse * inverse), 0.5)
    first = _rising(x, 1) * over
    return muladd(inverse * inverse, series, inverse) + (first * first - _rising(x, 2) * over)
