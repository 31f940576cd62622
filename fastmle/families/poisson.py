"""y ~ Poisson(exp(eta)). The loss is half the deviance: mean - y + y log(y / mean)."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.families.base import Response
from fastmle.families.count_tails import count_tail
from fastmle.families.log_linear import LogLinear, draw_counts, tabulated, weighted_sum
from fastmle.families.losses import (
    exp_excess,
    log_in_range,
)
from fastmle.families.stirling import log_peak


class Poisson(LogLinear):
    name = "poisson"
    curvature_rate = 1.0  # The curvature is exp(eta), which is its own derivative.

    @staticmethod
    def row_loss(eta: Any, y: Any) -> tuple[Any, ...]:
        """The loss is written in log(mean / y), as mean - y * eta would cancel for large counts."""
        unit = np.where(is_zero := y < 1e-200, 1, y)
        log_ratio = eta - log_in_range(unit, unit - 1)
        mean = unit * np.exp(log_ratio)
        return np.where(is_zero, mean, y * exp_excess(log_ratio)), mean - y, mean

    def range_advice(self, value: float) -> str:
        return "a Poisson model needs counts or rates. Correct it, or use family='linear'."

    def own_sums(self, y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        counts, weights = tabulated(y, weights)
        is_split = np.abs(counts - np.rint(counts)) > 1e-9 * counts
        return {
            "constant": weighted_sum(log_peak(counts), weights),
            "split": weighted_sum(is_split, weights),
        }

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        response = super().describe(tally, weighting, positive)
        return replace(response, shows_dispersion=True, is_whole=not tally.sums["split"])

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: float) -> np.ndarray:
        return np.asarray(log_peak(y) - self.losses(eta, y))

    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        return count_tail(y, self.mean(eta), np.inf)

    def draw(self, eta: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        return draw_counts(self.mean(eta), rng)
