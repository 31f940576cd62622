"""Links: how the linear predictor eta sets the mean of y.

Each is written once, as a graph. Its arrays, its slopes, the scorer and SQL all come from that.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.expression.column_types import NUMBER
from fastmle.expression.graph import Expr, column, node
from fastmle.families.losses import as_json, eta_name, with_derivatives

_ETA = column(eta_name(0), NUMBER)
# A sigmoid that never falls as eta rises. It differs from "expit" only in its last digit.
SIGMOID = as_json([node("monotone_expit", _ETA)])


def applied(graph: str, eta: np.ndarray) -> list[np.ndarray]:
    from fastmle.kernels.elementwise import apply

    return apply(graph, np.asarray(eta))


class Link:
    op: str | None  # The operation that inverts the link, or None for the identity.
    ratio_name: str | None = None  # What exp(parameter) is called, where it means something.
    median = 0.0  # The eta at which a probability is one half.

    def inverse(self, eta: Expr) -> Expr:
        return node(self.op, eta) if self.op else eta

    @cached_property
    def _mean(self) -> str:
        return as_json([self.inverse(_ETA)])

    @cached_property
    def _slopes(self) -> str:
        return as_json(with_derivatives(self.inverse(_ETA), 1)[1:])

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return applied(self._mean, eta)[0] if self.op else eta

    def slopes(self, eta: np.ndarray) -> list[np.ndarray]:
        """The mean's first and second derivatives."""
        return applied(self._slopes, eta)

    def complement(self, eta: np.ndarray) -> np.ndarray:
        """1 - mean, for a probability. The subtraction would lose the tail."""
        return self.mean(-eta)

    def from_logit(self, logit: Any) -> Any:
        """The eta that is as far into the tail as this logit, where the mean is about e^logit.

        Margins such as "1 to within rounding" are stated once, as logits, and converted here.
        """
        return logit

    def eta(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`. This default is for a probability."""
        return np.asarray(self.from_logit(np.log(mean / (1 - mean))))


class Identity(Link):
    op = None

    def eta(self, mean: np.ndarray) -> np.ndarray:
        return mean


class Unstated(Identity):
    """The placeholder link of a user's likelihood, which has its own `mean` function or none."""

    ratio_name = "exp(Estimate)"


class Log(Link):
    op, ratio_name = "exp", "Rate ratio"

    def eta(self, mean: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(mean))


class LogOfAmount(Log):
    ratio_name = "Mean ratio"


class LogOfHazard(Log):
    ratio_name = "Hazard ratio"


class LogOfOdds(Log):
    ratio_name = "Odds ratio"


class LogOfSeveral(Log):
    """The log link for a family with several predictors, where exp(parameter) may be a ratio of
    times, rates, odds or scales."""

    ratio_name = "Ratio"


class Logit(Link):
    op, ratio_name, _mean = "expit", "Odds ratio", SIGMOID


class LogitOfSeveral(Logit):
    ratio_name = LogOfSeveral.ratio_name


class Probit(Link):
    op = "ndtr"

    def from_logit(self, logit: Any) -> Any:
        from scipy.special import log_expit, ndtri_exp

        return np.copysign(ndtri_exp(log_expit(-np.abs(logit))), logit)


class Cloglog(Link):
    op, ratio_name, median = "cexpexp", "Hazard ratio", math.log(math.log(2))

    @np.errstate(over="ignore")
    def complement(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.exp(eta)))

    def from_logit(self, logit: Any) -> Any:
        return np.log(np.logaddexp(0.0, logit))


class Softmax(Logit):
    def mean(self, eta: np.ndarray) -> np.ndarray:
        odds = np.exp(eta - eta.max(axis=1, keepdims=True))
        return np.divide(odds, odds.sum(axis=1, keepdims=True), order="C")
