"""y is Poisson, with a mean that is exp(eta) times Gamma noise of shape theta.

Its variance is mean + mean^2 / theta. `fitting/theta.py` estimates theta.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.families.base import Family, Response
from fastmle.families.log_linear import LogLinear, draw_counts, tabulated, weighted_sum
from fastmle.families.stirling import digamma_remainder, log_peak
from fastmle.passes.request import Loss
from fastmle.support.checks import require_number
from fastmle.support.remedies import spelt

# Past this, theta changes no digit of any fit.
_POISSON = 1e30
LEAST_THETA = 1e-10


@dataclass(frozen=True)
class NegativeBinomial(LogLinear):
    theta: float | None = None  # None if it is yet to be estimated.

    name = "negative-binomial"
    curvature_rate = 1.0  # In eta - log(theta), the loss is a multiple of the logistic one.
    is_canonical = False
    refuses: ClassVar[Mapping[str, str]] = {
        **Family.refuses,
        "dispersion": "Its theta already models the overdispersion",
    }
    takes = ("exposure", "theta")

    def __post_init__(self) -> None:
        if self.theta is not None:
            wanted = f"{LEAST_THETA} or more, or None to estimate it"
            require_number("theta", self.theta, lambda theta: theta >= LEAST_THETA, wanted)
            object.__setattr__(self, "theta", float(self.theta))

    @property
    def options(self) -> dict[str, Any]:
        return {"theta": self.theta}

    @property
    def _theta(self) -> float:
        assert self.theta is not None
        return min(self.theta, _POISSON)

    @cached_property
    def loss(self) -> Loss:
        return (
            Loss("poisson")
            if self._theta == _POISSON
            else Loss("negative_binomial", (self._theta,))
        )

    @property
    def shape_loss(self) -> Loss:
        return Loss("negative_binomial_shape", (self._theta,))

    def suited_to(self, response: Response) -> Self:
        return self if self.theta else replace(self, theta=1.0)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + mean**2 / self._theta

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return (y < 0) | (np.floor(y) < y) if y.dtype.kind == "f" else y < 0

    def range_advice(self, value: float) -> str:
        other = "linear" if value < 0 else "tweedie"
        return (
            "a negative binomial model needs whole counts. For a rate, pass the count and an "
            f"{spelt('exposure')}. For an amount, use family='{other}'."
        )

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        response = super().describe(tally, weighting, positive)
        response = replace(response, shows_dispersion=self.theta is not None)
        if tally.log_sums:  # With an offset, the intercept has no closed form.
            return replace(response, null_eta=math.log(response.mean), null_has_offset=False)
        return response

    def saturated(self, y: np.ndarray) -> np.ndarray:
        """log p(y) where the mean is y."""
        theta = self._theta
        return np.asarray(
            log_peak(y) + (log_peak(theta) - log_peak(y + theta)) - np.log1p(y / theta)
        )

    def saturated_slopes(self, y: np.ndarray) -> np.ndarray:
        """Its first and second derivatives in theta."""
        return digamma_remainder(y + self._theta) - digamma_remainder(np.array([self._theta]))

    def sum_saturated(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """All three, over some rows."""
        counts, weights = tabulated(y if weights is None else y * (weights > 0), weights)
        terms = np.vstack([self.saturated(counts), self.saturated_slopes(counts)])
        return np.asarray(weighted_sum(terms, weights))

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: float) -> np.ndarray:
        return np.asarray(self.saturated(y.astype(np.float64)) - self.losses(eta, y))

    def draw(self, eta: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        return draw_counts(self.mean(eta) * rng.gamma(self._theta, 1 / self._theta, len(eta)), rng)
