"""y is a Poisson number of Gamma amounts, added up. Its variance is dispersion * mean^power.

With a = 2 - power and b = power - 1, the number has the mean mean^a / (a * dispersion), and each
amount has the shape a / b. See Jørgensen (1987), "Exponential dispersion models".
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastmle.data.sources.weights import Weighting
from fastmle.families.base import Response
from fastmle.families.dispersion import ESTIMATED, Dispersion
from fastmle.families.gamma import Gamma
from fastmle.families.links import LogOfAmount
from fastmle.families.log_linear import LogLinear, draw_counts
from fastmle.families.stirling import log_peak
from fastmle.support.checks import require_number

# The series for the density is summed over this many terms on each side of its largest.
_REACH = 32


def _log_saturated(y: np.ndarray, number: np.ndarray, shape: float) -> np.ndarray:
    """The log density of a y over 0 at the mean y, where `number` amounts are expected.

    It is a sum over their number j (Dunn and Smyth 2005). The terms form a smooth bell, so where
    that is wide every so-many-th gives the sum to rounding.
    """
    stride = np.maximum(1.0, np.floor(np.sqrt(number / (1 + shape)) / 1.5))
    first, total = np.maximum(1.0, np.rint(number) - _REACH * stride), np.full(len(y), -np.inf)
    for k in range(2 * _REACH + 1):
        j = first + k * stride
        excess = (number - j) / j
        deficit = excess - np.where(
            excess > -0.5, np.log1p(np.maximum(excess, -0.5)), np.log(number / j)
        )
        term = log_peak(j) + log_peak(j * shape) + np.log(j * shape) - (1 + shape) * j * deficit
        total = np.logaddexp(total, term)
    return np.asarray(total + np.log(stride / y))


@dataclass(frozen=True)
class Tweedie(LogLinear):
    dispersion: Dispersion = ESTIMATED
    power: float = 1.5
    log_typical: float = 0.0  # Of y. See the tile function.

    name = "tweedie"
    link = LogOfAmount()
    curvature_rate = 1.0  # The curvature is a sum of multiples of exp(a eta) and exp(-b eta).
    is_canonical = False
    refuses = Gamma.refuses
    takes = ("exposure", "power")

    def __post_init__(self) -> None:
        wanted = "between 1 and 2. For those themselves use family='poisson' or family='gamma'"
        require_number("power", self.power, lambda power: 1 < power < 2, wanted)
        object.__setattr__(self, "power", float(self.power))

    @property
    def options(self) -> dict[str, Any]:
        return {"power": self.power}

    @property
    def parameters(self) -> tuple[float, ...]:
        return self.power, self.log_typical

    @property
    def variance_power(self) -> float:
        return self.power

    @property
    def loss_unit(self) -> float:
        return math.exp((2 - self.power) * self.log_typical)

    def suited_to(self, response: Response) -> Self:
        """The loss's unit becomes a rough dispersion, as solvers' tolerances take it to be."""
        rarity = -math.log(response.information) / (2 - self.power)
        return replace(self, log_typical=math.log(response.mean) + rarity)

    def range_advice(self, value: float) -> str:
        return "a Tweedie model needs amounts of 0 or more. Correct it, or use family='linear'."

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        return math.nan  # As in R. It would take the series for every row.

    @np.errstate(divide="ignore", invalid="ignore")
    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        """Of a 0 it is a probability, and of any other y a density."""
        a, b, values = 2 - self.power, self.power - 1, -self.losses(eta, y) / scale
        amounts, scale = y[y > 0].astype(np.float64), np.broadcast_to(scale, y.shape)[y > 0]
        values[y > 0] += _log_saturated(amounts, amounts**a / (a * scale), a / b)
        return values

    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        a, b, mean = 2 - self.power, self.power - 1, self.mean(eta)
        if not np.any(scale):
            return mean
        numbers = np.nan_to_num(draw_counts(mean**a / (a * scale), rng))
        return np.asarray(rng.gamma(numbers * (a / b)) * (scale * b * mean**b))

    def margin(self, logit: float, side: np.ndarray) -> Any:
        return np.where(side == 0, np.inf, logit / (2 - self.power) - self.log_typical)
