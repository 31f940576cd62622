"""Count models with several predictors: for too many or too few zeros, or a theta that varies.

A zero-inflated count is a sure 0 with some probability, and otherwise an ordinary count (Lambert
1992). A hurdle count is over 0 with some probability, and is then a count truncated at 0
(Mullahy 1986).
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError
from fastmle.families.base import Response
from fastmle.families.count_tails import count_tail
from fastmle.families.links import LogOfSeveral
from fastmle.families.quantity import is_no_count
from fastmle.families.stable import expit, gammaln, log_chance_of_any, stirling_error
from fastmle.families.traced import BuiltIn
from fastmle.support.remedies import spelt


def _counts(y: Any, rate: Any, log_theta: Any) -> tuple[Any, Any, Any]:
    """Return h, log(h) - rate and c, where log p(0) = -h and log p(y) = c - h.

    Without `log_theta` the count is Poisson. With it, the log Γ are taken apart by Stirling's
    formula, so that no derivative cancels where theta or y is large.
    """
    if log_theta is None:
        return np.exp(rate), 0.0, y * rate - gammaln(y + 1)
    theta, log_ratio = np.exp(log_theta), rate - log_theta
    ratio, growth = np.exp(log_ratio), np.logaddexp(0, log_ratio)
    main = y * (np.log(y + theta) - np.logaddexp(0, -log_ratio)) - y - gammaln(y + 1)
    rest = (theta - 0.5) * np.log1p(y / theta) + stirling_error(y + theta) - stirling_error(theta)
    series = ratio * (ratio * (5 / 24 - ratio / 8) - 0.5)
    lag = np.where(ratio < 1e-4, series, np.log(growth) - log_ratio)
    return theta * growth, lag, main + rest


def _plain(y: Any, rate: Any, log_theta: Any) -> Any:
    hazard, _, rest = _counts(y, rate, log_theta)
    return np.where(y == 0, 0, rest) - hazard


def _inflated(y: Any, rate: Any, zero: Any, log_theta: Any = None) -> Any:
    hazard, _, rest = _counts(y, rate, log_theta)
    return np.where(y == 0, np.logaddexp(zero, -hazard), rest - hazard) - np.logaddexp(0, zero)


def _hurdle(y: Any, rate: Any, positive: Any, log_theta: Any = None) -> Any:
    hazard, lag, rest = _counts(y, rate, log_theta)
    count = rest - rate - hazard - lag - log_chance_of_any(rate + lag, less=1)
    return np.where(y == 0, 0, count) - np.logaddexp(0, np.where(y == 0, positive, -positive))


def _hurdle_mean(rate: Any, positive: Any, log_theta: Any = None) -> Any:
    return expit(positive) * np.exp(rate) / -np.expm1(-_counts(0 * rate, rate, log_theta)[0])


class Counts(BuiltIn):
    link, takes = LogOfSeveral(), ("exposure",)
    if_unbounded: ClassVar[Mapping[str, str]] = {
        "zero": "If `zero` runs to minus infinity, y shows no excess zeros.",
        "log_theta": "If theta is infinite, the counts vary no more than Poisson's.",
    }

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return is_no_count(y)

    def range_advice(self, value: float) -> str:
        return (
            f"{self.title} needs whole counts. For a rate, pass the count and an "
            f"{spelt('exposure')}. For an amount with zeros, use {spelt('family', 'tweedie')}."
        )

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        if not tally.sums["total"]:
            raise InputError(
                f"y is 0 in every row that has weight. {self.title.capitalize()} needs events."
            )
        return super().describe(tally, weighting, positive)


class VaryingTheta(Counts):
    """The negative binomial, where log(theta) is a predictor like any other."""

    name = "negative-binomial"
    log_density: ClassVar[Any] = staticmethod(_plain)
    refuses: ClassVar[Mapping[Any, str]] = {**Counts.refuses, "theta": "Here it is a predictor"}
    limits: ClassVar[Mapping[str, str]] = {"poisson": "log_theta"}

    @staticmethod
    def mean_of(rate: Any, log_theta: Any) -> Any:
        return np.exp(rate)

    @property
    def options(self) -> dict[str, Any]:
        return {"varying": "log_theta"}

    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        return [(math.log(response.mean), 0.0)]

    @np.errstate(over="ignore")
    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        return count_tail(y, np.exp(eta[:, 0]), np.exp(eta[:, 1]))


class FollowedByEffects(VaryingTheta):
    """The negative binomial for sandwich errors with absorbed effects. As log(theta) leaves its
    `origin`, the effects move each row's rate by `drift` times that change."""

    @staticmethod
    def log_density(y: Any, rate: Any, log_theta: Any, *, drift: Any, origin: Any) -> Any:
        return _plain(y, rate + drift * (log_theta - origin), log_theta)


class WithZeros(Counts):
    is_hurdle: ClassVar[bool]

    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        """Each start takes a different share of the zeros to be sure ones, and keeps y's mean."""
        zeros, found = min(max(1 - response.totals[1], 0.01), 1 - 1e-9), []
        for part, log_theta in (0.5, 0.0), (0.9, 2.0), (0.05, -1.0):
            sure = part * zeros
            logit = math.log((1 - zeros) / zeros if self.is_hurdle else sure / (1 - sure))
            found.append((math.log(response.mean / (1 - sure)), logit, log_theta))
        return [start[: len(self.predictors)] for start in found]

    @np.errstate(all="ignore")
    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        mean, theta = np.exp(eta[:, 0]), np.exp(eta[:, 2]) if len(self.predictors) > 2 else np.inf
        beyond = count_tail(y, mean, theta, is_upper=True)
        if self.is_hurdle:
            beyond = beyond / count_tail(0 * y, mean, theta, is_upper=True)
        share = 1 / (1 + np.exp(-eta[:, 1] if self.is_hurdle else eta[:, 1]))
        return np.where(y < 0, 0 * share, 1 - share * beyond)


class ZeroInflatedPoisson(WithZeros):
    name, is_hurdle = "zero-inflated-poisson", False
    limits: ClassVar[Mapping[str, str]] = {"poisson": "zero"}

    @staticmethod
    def log_density(y: Any, rate: Any, zero: Any) -> Any:
        return _inflated(y, rate, zero)

    @staticmethod
    def mean_of(rate: Any, zero: Any, *others: Any) -> Any:
        return expit(-zero) * np.exp(rate)


class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    name = "zero-inflated-negative-binomial"
    limits: ClassVar[Mapping[str, str]] = {
        ZeroInflatedPoisson.name: "log_theta",
        "negative-binomial": "zero",
    }

    @staticmethod
    def log_density(y: Any, rate: Any, zero: Any, log_theta: Any) -> Any:  # type: ignore[override]
        return _inflated(y, rate, zero, log_theta)


class HurdlePoisson(WithZeros):
    name, is_hurdle = "hurdle-poisson", True
    mean_of = staticmethod(_hurdle_mean)

    @staticmethod
    def log_density(y: Any, rate: Any, positive: Any) -> Any:
        return _hurdle(y, rate, positive)


class HurdleNegativeBinomial(HurdlePoisson):
    name = "hurdle-negative-binomial"
    limits: ClassVar[Mapping[str, str]] = {HurdlePoisson.name: "log_theta"}

    @staticmethod
    def log_density(y: Any, rate: Any, positive: Any, log_theta: Any) -> Any:  # type: ignore[override]
        return _hurdle(y, rate, positive, log_theta)
