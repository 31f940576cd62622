"""Links: how the linear predictor eta sets the mean of y."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Link(ABC):
    ratio_name: str | None = None  # What exp(parameter) is called, where it means something.
    median = 0.0  # The eta at which a probability is one half.

    @abstractmethod
    def mean(self, eta: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean's first and second derivatives."""

    def complement(self, eta: np.ndarray) -> np.ndarray:
        """1 - mean, for a probability. The subtraction would lose the tail."""
        return self.mean(-eta)

    def from_logit(self, logit: Any) -> Any:
        """The eta that is as far into the tail as this logit, where the mean is about e^logit.

        Margins such as "1 to within rounding" are stated once, as logits, and converted here.
        """
        return logit

    def eta(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`. This one is for a probability."""
        return np.asarray(self.from_logit(np.log(mean / (1 - mean))))


class Identity(Link):
    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(eta), np.zeros_like(eta)

    def eta(self, mean: np.ndarray) -> np.ndarray:
        return mean


class Log(Link):
    ratio_name = "Rate ratio"

    @np.errstate(over="ignore")
    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(eta))

    def slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (mean := self.mean(eta)), mean

    def eta(self, mean: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(mean))


class LogOfAmount(Log):
    ratio_name = "Mean ratio"


class Logit(Link):
    ratio_name = "Odds ratio"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        from fastmle.kernels import elementwise

        return elementwise.apply(elementwise.SIGMOID, eta)

    def slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p, q = self.mean(eta), self.mean(-eta)
        return (first := p * q), first * (q - p)


class Probit(Link):
    def mean(self, eta: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return np.asarray(ndtr(eta))

    def slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        density = np.exp(-eta * eta / 2) / math.sqrt(2 * math.pi)
        return density, -eta * density

    def from_logit(self, logit: Any) -> Any:
        from scipy.special import log_expit, ndtri_exp

        return np.copysign(ndtri_exp(log_expit(-np.abs(logit))), logit)


class Cloglog(Link):
    ratio_name, median = "Hazard ratio", math.log(math.log(2))

    @np.errstate(over="ignore")
    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(-np.expm1(-np.exp(eta)))

    def slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(eta.clip(max=700))
        return (first := np.exp(eta - rate)), first * (1 - rate)

    @np.errstate(over="ignore")
    def complement(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.exp(eta)))

    def from_logit(self, logit: Any) -> Any:
        return np.log(np.logaddexp(0.0, logit))


class Softmax(Logit):
    def mean(self, eta: np.ndarray) -> np.ndarray:
        odds = np.exp(eta - eta.max(axis=1, keepdims=True))
        return np.divide(odds, odds.sum(axis=1, keepdims=True), order="C")
