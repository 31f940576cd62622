"""y ~ Gamma, with the mean exp(eta) and the shape 1 / dispersion. The loss is r - 1 - log(r), for
r = y / mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastmle.data.sources.weights import Weighting
from fastmle.families.base import Family, Response
from fastmle.families.dispersion import ESTIMATED, Dispersion
from fastmle.families.links import LogOfAmount
from fastmle.families.log_linear import LogLinear, weighted_sum
from fastmle.families.losses import (
    exp_excess,
    log_in_range,
)
from fastmle.families.stirling import log_peak


def _log_constant(shape: Any) -> Any:
    """Return the c for which the log density is c - log(y) - shape * loss."""
    return log_peak(shape).reshape(np.shape(shape)) + np.log(shape)


@dataclass(frozen=True)
class Gamma(LogLinear):
    dispersion: Dispersion = ESTIMATED

    name = "gamma"
    link = LogOfAmount()
    curvature_rate = 1.0  # The curvature is y exp(-eta).
    is_canonical = False
    refuses: ClassVar[Mapping[str, str]] = {
        **Family.refuses,
        "dispersion": "It always estimates its dispersion",
    }

    @staticmethod
    def row_loss(eta: Any, y: Any) -> tuple[Any, ...]:
        y = np.where(y == 0, 1, y)  # y can be 0 only in rows without weight.
        ratio = np.exp(log_ratio := log_in_range(y, y - 1) - eta)
        return exp_excess(log_ratio), 1 - ratio, ratio, 1.0

    @property
    def variance_power(self) -> float:
        return 2.0

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return y <= 0

    def range_advice(self, value: float) -> str:
        other = "tweedie" if value == 0 else "linear"
        return f"a Gamma model needs amounts over 0. Leave out such rows, or use family='{other}'."

    def own_sums(self, y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        return {"constant": -weighted_sum(np.log(y, dtype=np.float64), weights)}

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        """Follow R: the dispersion is deviance / N, and any weights count as copies of rows."""
        n = weighting.unit * weighting.n_present
        if loss == 0:
            return math.inf
        return response.log_constant + n * (float(_log_constant(n / (2 * loss))) - 0.5)

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        losses = self.losses(eta, y)
        if not np.any(scale):  # A perfect fit is a point mass.
            return np.select([losses > 0, losses == 0], [-np.inf, np.inf], np.nan)
        logs = np.log(np.where(np.isnan(eta), 1.0, y))
        return np.asarray(_log_constant(1 / scale) - logs - losses / scale)

    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        from scipy.special import gammainc

        ratios = np.maximum(y, 0.0) / self.mean(eta)
        return gammainc(1 / scale, ratios / scale) if np.any(scale) else np.heaviside(ratios - 1, 1)

    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        from scipy.special import gammaincinv

        return self.mean(eta) * (scale * gammaincinv(1 / scale, q) if np.any(scale) else 1.0)

    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        return self.mean(eta) * (rng.gamma(1 / scale, scale, len(eta)) if np.any(scale) else 1.0)

    def free_side(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(len(y))
