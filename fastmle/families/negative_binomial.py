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
from fastmle.families.count_tails import count_tail
from fastmle.families.log_linear import LogLinear, draw_counts, tabulated, weighted_sum
from fastmle.families.losses import (
    log_deficit,
    muladd,
    stated,
)
from fastmle.families.poisson import Poisson
from fastmle.families.quantity import is_no_count
from fastmle.families.stirling import digamma_remainder, log_peak
from fastmle.passes.request import Loss
from fastmle.support.checks import require_number
from fastmle.support.remedies import spelt

# Past this, theta changes no digit of any fit.
_POISSON = 1e30
LEAST_THETA = 1e-10
# Up to this |eta|, a mean and its ratios to y and theta stay in the range of `log_deficit`.
_LARGEST_ETA = 550.0


def _count_terms(eta: Any, y: Any, theta: Any) -> tuple[Any, Any, Any, Any]:
    """Return the mean, mean / (mean + theta), z = (y - mean) / (mean + theta), and 1 + z."""
    mean = np.exp(np.where(eta > _LARGEST_ETA, _LARGEST_ETA, eta))
    inverse = 1 / (mean + theta)
    return mean, mean * inverse, (y - mean) * inverse, (y + theta) * inverse


def _shape_loss(eta: Any, y: Any, theta: Any) -> tuple[Any, ...]:
    """A row loss by which a pass sums derivatives in theta. Its "loss" is the true loss's first
    derivative, and its "slope" is minus the second."""
    _, _, z, growth = _count_terms(eta, y, theta)
    rest = np.where(eta > _LARGEST_ETA, eta - _LARGEST_ETA, 0)
    return log_deficit(growth, z) + rest, z * z / (y + theta), 0.0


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
    limits: ClassVar[Mapping[str, str]] = {"poisson": "log_theta"}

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

    @staticmethod
    def row_loss(eta: Any, y: Any, theta: Any) -> tuple[Any, ...]:
        """The loss is y d(r) + theta d(1 + z), for r = mean (1 + z) / y and d(x) = x - 1 - log(x).

        Both terms are positive, so nothing cancels for any theta.
        """
        mean, share, z, growth = _count_terms(eta, y, theta)
        inverse = 1 / np.where(y == 0, 1, y)
        ratio = np.where(eta < -_LARGEST_ETA, math.exp(-_LARGEST_ETA), mean) * growth * inverse
        own = np.where(y == 0, mean * growth, y * log_deficit(ratio, -theta * z * inverse))
        beyond = abs(eta) - _LARGEST_ETA  # Out there the loss is a straight line.
        rest = np.where(beyond > 0, beyond * np.where(eta > 0, theta, y), 0)
        curvature = np.where(eta > _LARGEST_ETA, 0, theta * share * growth)
        return (
            muladd(theta, log_deficit(growth, z), own + rest),
            -theta * z,
            curvature,
            theta * share,
        )

    @cached_property
    def loss(self) -> Loss:
        is_poisson = self._theta == _POISSON
        return Poisson().loss if is_poisson else Loss(stated(self.row_loss), (self._theta,))

    @property
    def shape_loss(self) -> Loss:
        return Loss(stated(_shape_loss), (self._theta,))

    def suited_to(self, response: Response) -> Self:
        return self if self.theta else replace(self, theta=1.0)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + mean**2 / self._theta

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return is_no_count(y)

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
        """The saturated log-likelihood's first and second derivatives in theta."""
        return digamma_remainder(y + self._theta) - digamma_remainder(np.array([self._theta]))

    def sum_saturated(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Sum the saturated log-likelihood and its two derivatives in theta over some rows."""
        counts, weights = tabulated(y if weights is None else y * (weights > 0), weights)
        terms = np.vstack([self.saturated(counts), self.saturated_slopes(counts)])
        return np.asarray(weighted_sum(terms, weights))

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: float) -> np.ndarray:
        return np.asarray(self.saturated(y.astype(np.float64)) - self.losses(eta, y))

    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        return count_tail(y, self.mean(eta), self._theta)

    def draw(self, eta: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        return draw_counts(self.mean(eta) * rng.gamma(self._theta, 1 / self._theta, len(eta)), rng)
