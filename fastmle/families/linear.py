"""y ~ Normal(eta, sigma^2). The loss is (y - eta)^2 / 2."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fastmle.data.readers.arrays import CHUNK
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.families.base import Family, Response
from fastmle.families.dispersion import VARIANCE, Dispersion
from fastmle.families.links import Identity
from fastmle.families.quantity import Quantity


@dataclass(frozen=True)
class Linear(Quantity):
    dispersion: Dispersion = VARIANCE

    name = "linear"
    link = Identity()
    curvature_rate = 0.0
    refuses: ClassVar[Mapping[str, str]] = {
        **Family.refuses,
        "dispersion": "It always estimates its variance",
    }

    @staticmethod
    def row_loss(eta: Any, y: Any) -> tuple[Any, ...]:
        return 0.5 * (eta - y) * (eta - y), eta - y, 1.0

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        """Sum y and y² of a few unweighted rows, saving the null model's pass: a fifth of a fit."""
        if weights is not None or not isinstance(y, np.ndarray) or len(y) > CHUNK:
            return OutcomeSummary()
        y = y.astype(np.float64, copy=False)
        return OutcomeSummary({"summed": len(y), "total": float(y.sum()), "squares": float(y @ y)})

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        # A row of precision w has variance sigma^2 / w.
        log_total = weighting.log_total
        if weighting.kind == "sampling":
            log_total -= weighting.n_present * math.log(weighting.mean)
        response, sums = Response(log_constant=log_total / 2), tally.sums
        if sums.get("summed") != weighting.total:
            return response
        mean = sums["total"] / weighting.total
        centred = sums["squares"] - mean * sums["total"]
        keeps_digits = 1e-200 < 0.01 * sums["squares"] < centred < math.inf
        return replace(response, null_eta=mean, null_loss=centred / 2) if keeps_digits else response

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        n = weighting.n_obs
        if loss == 0:
            return math.inf
        return response.log_constant - n / 2 * (math.log(4 * math.pi * loss / n) + 1)

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        loss = self.losses(eta, y)
        if not np.any(scale):  # A perfect fit is a point mass.
            return np.select([loss > 0, loss == 0], [-np.inf, np.inf], np.nan)
        with np.errstate(over="ignore"):
            return -(loss / scale / scale) - np.log(scale * math.sqrt(2 * math.pi))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    @np.errstate(divide="ignore", invalid="ignore")
    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        from scipy.special import ndtr

        return np.where((y == eta) & (scale == 0), 1.0, ndtr((y - eta) / scale))

    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        from scipy.special import ndtri

        return np.asarray(eta + scale * ndtri(q))

    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(eta, scale)
