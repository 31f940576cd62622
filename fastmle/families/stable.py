"""Pieces of densities that keep their digits where the textbook's form cancels.

They are plain NumPy, so tracing differentiates them like any other.
"""

import math
from typing import Any

import numpy as np

from fastmle.expression.special import BERNOULLI, ROOT_TWO_PI, STIRLING, STIRLING_FROM
from fastmle.expression.tracing import primitive

# These stand for SciPy's functions, so that tracing them need not import SciPy.
gammaln, expit, log_ndtr, _polynomial = map(
    primitive, ["gammaln", "expit", "log_ndtr", "polynomial"]
)
LOG_ROOT_TWO_PI = math.log(ROOT_TWO_PI)
# The series of log((1 - exp(-r)) / r) + r / 2, in powers of r².
_SINCH = 0.0, *(b / (2 * k * math.factorial(2 * k)) for k, b in enumerate(BERNOULLI, 1))


def stirling_error(x: Any) -> Any:
    """log Γ(x) - (x - 1/2) log x + x - log √(2π), which is about 1 / 12x."""
    series = _polynomial(1 / (x * x), value=STIRLING) / x
    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - LOG_ROOT_TWO_PI
    return np.where(x < STIRLING_FROM, direct, series)


def log_chance_of_any(log_rate: Any, less: float = 0.0) -> Any:
    """log(1 - exp(-r)) - less * log(r), for the rate r. With `less` = 1 it falls to 0 with r."""
    rate = np.exp(log_rate)
    small = (1 - less) * log_rate + _polynomial(rate * rate, value=_SINCH) - rate / 2
    return np.where(rate < 0.5, small, np.log1p(-np.exp(-rate)) - less * log_rate)
