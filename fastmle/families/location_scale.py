"""y, or its logarithm, is mean + scale * z, for a z of some standard distribution.

A censored row adds the probability of its tail in place of its density (Kalbfleisch and Prentice
2002, "The Statistical Analysis of Failure Time Data", section 3.2).
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from fastmle.errors import InputError
from fastmle.families.base import Response
from fastmle.families.links import Identity, Link, LogOfSeveral
from fastmle.families.stable import (
    LOG_ROOT_TWO_PI,
    gammaln,
    log_chance_of_any,
    log_ndtr,
    stirling_error,
)
from fastmle.families.traced import BuiltIn, require_events
from fastmle.support.checks import require_choice
from fastmle.support.remedies import spelt

# The median absolute deviation of a standard normal.
_NORMAL_MAD = 0.6745


class LocationScale(BuiltIn):
    link: ClassVar[Link] = Identity()
    is_of_log: ClassVar[bool] = False
    has_spread = True

    @abstractmethod
    def standard_cdf(self, z: np.ndarray, eta: np.ndarray) -> Any: ...

    @abstractmethod
    def standard_quantile(self, q: np.ndarray, eta: np.ndarray) -> Any: ...

    @staticmethod
    def mean_of(mean: Any, *others: Any) -> Any:
        return mean

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return y <= 0 if self.is_of_log else super().is_outside(y)

    def range_advice(self, value: float) -> str:
        return (
            f"{self.title} needs times or amounts over 0. Leave out such rows or, if they lie "
            "under a limit of detection, write the outcome as censored(y, lower=limit)."
        )

    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        values = np.log(y) if self.is_of_log else y
        spread = float(np.std(values)) or (1.0 if self.is_of_log else response.totals[0]) or 1.0
        return [(float(np.mean(values)), math.log(spread))]

    def _widened(self, eta: np.ndarray, scale: Any) -> np.ndarray:
        """Multiply y's variance by `scale`, except in a model of log y, whose mean would move."""
        if self.is_of_log or np.all(scale == 1):
            return eta
        return np.asarray(eta + np.multiply.outer(np.log(scale) / 2, np.arange(eta.shape[1]) == 1))

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        return super().log_prob(self._widened(eta, scale), y, 1.0)

    @np.errstate(all="ignore")
    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        eta = self._widened(eta, scale)
        values = np.log(np.maximum(y, 0.0)) if self.is_of_log else y
        return np.asarray(self.standard_cdf((values - eta[:, 0]) * np.exp(-eta[:, 1]), eta))

    @np.errstate(all="ignore")
    def survival(self, eta: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Give P(Y > time) by row and time, for a family of log y. 1 - cdf would lose the tail."""
        z = (np.log(np.maximum(times, 0.0)) - eta[:, :1]) * np.exp(-eta[:, 1:2])
        return np.asarray(self.standard_tail(z))

    def standard_tail(self, z: np.ndarray) -> Any:
        """The chance of a value over z. This default is for a symmetric distribution."""
        return self.standard_cdf(-z, z)

    @np.errstate(all="ignore")
    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        eta = self._widened(eta, scale)
        values = eta[:, 0] + np.exp(eta[:, 1]) * self.standard_quantile(q, eta)
        return np.asarray(np.exp(values) if self.is_of_log else values)


@dataclass(frozen=True)
class Censorable(LocationScale):
    censoring: str | None = None  # The names of the columns that tell which rows are censored.

    def __post_init__(self) -> None:
        require_choice(
            "censoring", self.censoring, (None, "event", "lower", "upper", "lower upper")
        )

    @abstractmethod
    def log_standard_density(self, z: Any) -> Any: ...

    @abstractmethod
    def log_tail(self, z: Any, is_upper: Any) -> Any: ...

    @property
    def options(self) -> dict[str, Any]:
        return {"censoring": self.censoring}

    @property
    def is_censored(self) -> bool:
        return self.censoring is not None

    def censored(self, limits: Sequence[str]) -> Self:
        if "start" in limits:
            raise InputError(
                f"Surv(start, stop, event) needs {spelt('family', 'cox')}. If every row starts at "
                "0, write Surv(time, event)."
            )
        return replace(self, censoring=" ".join(limits))

    def _log_prob(
        self, y: Any, mean: Any, log_scale: Any, below: Any = False, above: Any = False
    ) -> Any:
        value = np.log(y) if self.is_of_log else y
        z = (value - mean) * np.exp(-log_scale)
        density = self.log_standard_density(z) - (
            log_scale + value if self.is_of_log else log_scale
        )
        if self.censoring is None:
            return density
        is_upper = below is False or above
        return np.where(below | above, self.log_tail(z, is_upper), density)

    @property
    def log_density(self) -> Any:
        at = self._log_prob
        return {
            None: lambda y, mean, log_scale: at(y, mean, log_scale),
            "event": lambda y, mean, log_scale, *, event: at(y, mean, log_scale, above=event == 0),
            "lower": lambda y, mean, log_scale, *, lower: at(y, mean, log_scale, y <= lower),
            "upper": lambda y, mean, log_scale, *, upper: at(y, mean, log_scale, above=y >= upper),
            "lower upper": lambda y, mean, log_scale, *, lower, upper: at(
                y, mean, log_scale, y <= lower, y >= upper
            ),
        }[self.censoring]

    def require_columns(self, columns: Sequence[np.ndarray], first_row: int) -> None:
        if self.censoring == "event":
            require_events(columns[0], first_row)


class Normal(Censorable):
    name = "normal"

    def log_standard_density(self, z: Any) -> Any:
        return -0.5 * z**2 - LOG_ROOT_TWO_PI

    def log_tail(self, z: Any, is_upper: Any) -> Any:
        return log_ndtr(np.where(is_upper, -z, z))

    def standard_cdf(self, z: np.ndarray, eta: np.ndarray) -> Any:
        from scipy.special import ndtr

        return ndtr(z)

    def standard_quantile(self, q: np.ndarray, eta: np.ndarray) -> Any:
        from scipy.special import ndtri

        return ndtri(q)


class Lognormal(Normal):
    name, link, is_of_log, takes = "lognormal", LogOfSeveral(), True, ("exposure",)

    @staticmethod
    def mean_of(mean: Any, *others: Any) -> Any:
        return np.exp(mean + np.exp(2 * others[0]) / 2)


class Weibull(Censorable):
    """The family in which z is the logarithm of a standard exponential."""

    name, link, is_of_log, takes = "weibull", LogOfSeveral(), True, ("exposure",)

    @staticmethod
    def mean_of(mean: Any, *others: Any) -> Any:
        return np.exp(mean + gammaln(1 + np.exp(others[0])))

    def log_standard_density(self, z: Any) -> Any:
        return z - np.exp(z)

    def log_tail(self, z: Any, is_upper: Any) -> Any:
        return (
            -np.exp(z) if is_upper is True else np.where(is_upper, -np.exp(z), log_chance_of_any(z))
        )

    def standard_cdf(self, z: np.ndarray, eta: np.ndarray) -> Any:
        return -np.expm1(-np.exp(z))

    def standard_tail(self, z: np.ndarray) -> Any:
        return np.exp(-np.exp(z))

    def standard_quantile(self, q: np.ndarray, eta: np.ndarray) -> Any:
        return np.log(-np.log1p(-q))


class StudentT(LocationScale):
    name = "student-t"
    limits: ClassVar[Mapping[str, str]] = {"normal": "log_df"}
    if_unbounded: ClassVar[Mapping[str, str]] = {
        "log_df": "If the degrees of freedom are infinite, y's tails are a normal model's."
    }

    @staticmethod
    def log_density(y: Any, mean: Any, log_scale: Any, log_df: Any) -> Any:
        """The two log Γ are taken apart by Stirling's formula, as they cancel for a large df."""
        z, half, inverse = (y - mean) * np.exp(-log_scale), np.exp(log_df) / 2, np.exp(-log_df)
        gammas = half * np.log1p(inverse) - 0.5 + stirling_error(half + 0.5) - stirling_error(half)
        return gammas - LOG_ROOT_TWO_PI - log_scale - (half + 0.5) * np.log1p(z**2 * inverse)

    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        """Start first from medians, as the tails may be too heavy for a mean."""
        ((mean, log_spread),), median = super().starts(y, response), float(np.median(y))
        mad = float(np.median(np.abs(y - median))) / _NORMAL_MAD
        robust = median, math.log(mad) if mad else log_spread
        return [(*robust, math.log(4)), (mean, log_spread, math.log(30)), (*robust, 0.0)]

    def standard_cdf(self, z: np.ndarray, eta: np.ndarray) -> Any:
        from scipy.special import stdtr

        return stdtr(np.exp(eta[:, 2]), z)

    def standard_quantile(self, q: np.ndarray, eta: np.ndarray) -> Any:
        from scipy.special import stdtrit

        return stdtrit(np.exp(eta[:, 2]), q)
