"""Poisson's probability at its own mean, which holds every factorial that a density here needs."""

import math
from typing import Any

import numpy as np

# From this x up, Stirling's series is exact, while the terms of the direct formula cancel.
_STIRLING = 1000
# From this x up, `digamma_remainder`'s series are exact. B_2, B_4, ... are Bernoulli's numbers.
_ASYMPTOTIC, _BERNOULLI = 15, np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730])


def log_peak(x: Any) -> np.ndarray:
    """log(x^x e^-x / Γ(x + 1)), for x of 0 or more."""
    from scipy.special import gammaln, xlogy

    x = np.atleast_1d(np.asarray(x, np.float64))
    values, large = xlogy(x, x) - x - gammaln(x + 1), x >= _STIRLING
    inverse = 1 / x[large]
    values[large] = np.log(inverse / (2 * math.pi)) / 2 - inverse / 12 + inverse**3 / 360
    return np.asarray(values)


def digamma_remainder(x: np.ndarray) -> np.ndarray:
    """Return ψ(x) - log(x), and its derivative as a second row. Plain subtraction would cancel."""
    from numpy.polynomial.polynomial import polyval
    from scipy.special import digamma, zeta

    inverse, is_small = 1 / x, x < _ASYMPTOTIC
    square, orders = inverse * inverse, np.arange(2, 14, 2)
    value = -inverse / 2 - square * polyval(square, _BERNOULLI / orders)
    slope = square * (0.5 + inverse * polyval(square, _BERNOULLI))
    small = x[is_small]
    value[is_small], slope[is_small] = digamma(small) - np.log(small), zeta(2, small) - 1 / small
    return np.array([value, slope])
