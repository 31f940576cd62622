"""A share between 0 and 1, by its mean and precision (Ferrari and Cribari-Neto 2004)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmle.families.base import Response
from fastmle.families.links import LogitOfSeveral
from fastmle.families.stable import expit, gammaln
from fastmle.families.traced import BuiltIn
from fastmle.support.remedies import spelt


class Beta(BuiltIn):
    name, link, has_spread = "beta", LogitOfSeveral(), True

    @staticmethod
    def log_density(y: Any, mean: Any, log_precision: Any) -> Any:
        precision = np.exp(log_precision)
        a, b = expit(mean) * precision, expit(-mean) * precision
        gammas = gammaln(precision) - gammaln(a) - gammaln(b)
        return gammas + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)

    @staticmethod
    def mean_of(mean: Any, log_precision: Any) -> Any:
        return expit(mean)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return (y <= 0) | (y >= 1)

    def range_advice(self, value: float) -> str:
        return (
            "a beta model needs shares strictly between 0 and 1. Divide percentages by 100. For "
            f"shares that reach 0 or 1, use {spelt('family', 'logistic')}."
        )

    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        """Start by matching moments: the variance is mean (1 - mean) / (1 + precision)."""
        mean = float(np.mean(y))
        precision = mean * (1 - mean) / (float(np.var(y)) or mean * (1 - mean) / 2) - 1
        return [(math.log(mean / (1 - mean)), math.log(max(precision, 0.1)))]

    def _shapes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision = np.exp(eta[:, 1])
        return self.link.mean(eta[:, 0]) * precision, self.link.complement(eta[:, 0]) * precision

    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        from scipy.special import betainc

        return np.asarray(betainc(*self._shapes(eta), np.clip(y, 0.0, 1.0)))

    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        """A quantile that would round to 0 or 1 is kept just inside that range."""
        from scipy.special import betaincinv

        return np.asarray(betaincinv(*self._shapes(eta), q).clip(1e-300, 1 - 2.0**-53))
