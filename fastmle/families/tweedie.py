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
from fastmle.families.losses import (
    exp_excess,
    log_in_range,
    muladd,
)
from fastmle.families.stirling import log_peak
from fastmle.support.checks import require_number

# The series for the density is summed over this many terms on each side of its largest.
_REACH = 32
# Past the bell's peak, a term under this share of the sum leaves a tail that rounding would hide.
_NEGLIGIBLE = 1e-19


def _log_saturated(y: np.ndarray, number: np.ndarray, shape: float) -> np.ndarray:
    """The log density of a y over 0 at the mean y, where `number` amounts are expected.

    It is a sum over the number j of amounts (Dunn and Smyth 2005). The terms form a smooth bell,
    so where the bell is wide, one term in every `stride` gives the sum to rounding.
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
        if not (term >= total + math.log(_NEGLIGIBLE)).any():
            break
    return np.asarray(total + np.log(stride / y))


def _compound_cdf(y: np.ndarray, number: np.ndarray, shape: float) -> np.ndarray:
    """The distribution function of the sum of a Poisson `number` of Gamma amounts whose scale is 1.

    As for the density, one term in every `stride` gives the sum where they form a wide bell.
    """
    from scipy.special import gammainc, xlog1py

    stride = np.maximum(1.0, np.floor(np.sqrt(number / (1 + shape)) / 1.5))
    reach = np.ceil((9 * np.sqrt(number) + 10) / stride)
    first, total = np.maximum(1.0, np.rint(number) - reach * stride), np.zeros(len(y))
    for k in range(2 * int(np.nanmax(reach, initial=0)) + 1):
        j = first + k * stride
        log_poisson = log_peak(j) + xlog1py(j, (number - j) / j) + (j - number)
        total += (term := np.exp(log_poisson) * gammainc(j * shape, y))
        if not ((j < number) | (term > _NEGLIGIBLE * total)).any():
            break
    return np.minimum(np.exp(-number) + stride * total, 1.0)


@dataclass(frozen=True)
class Tweedie(LogLinear):
    dispersion: Dispersion = ESTIMATED
    power: float = 1.5
    log_typical: float = 0.0  # The logarithm of a typical y. See `row_loss`.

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
        a, b = 2 - self.power, self.power - 1
        return a, b, 1 / a, 1 / b, self.log_typical

    @staticmethod
    def row_loss(
        eta: Any, y: Any, a: Any, b: Any, over_a: Any, over_b: Any, log_typical: Any
    ) -> tuple[Any, ...]:
        """With t = log(mean / y), the loss is y^a [(e^at - 1) / a + (e^-bt - 1) / b].

        That is divided by typical^a, so that it is free of the units of y.
        """
        unit = np.where(is_zero := y < 1e-300, 1, y)
        log_y = np.where(is_zero, log_typical, log_in_range(unit, unit - 1))
        size, t = np.exp(a * (log_y - log_typical)), eta - log_y
        up, down = a * t, np.where(is_zero, 0, -b * t)
        above = np.where(is_zero, np.exp(up), exp_excess(up))
        loss = muladd(above, over_a, exp_excess(down) * over_b)
        rising, falling = size * np.exp(up), np.where(is_zero, 0, size * np.exp(down))
        return size * loss, rising - falling, a * rising + b * falling, rising

    @property
    def variance_power(self) -> float:
        return self.power

    @property
    def loss_unit(self) -> float:
        return math.exp((2 - self.power) * self.log_typical)

    def suited_to(self, response: Response) -> Self:
        """Rescale the loss to make its unit a rough dispersion, as solvers' tolerances assume."""
        rarity = -math.log(response.information) / (2 - self.power)
        return replace(self, log_typical=math.log(response.mean) + rarity)

    def range_advice(self, value: float) -> str:
        return "a Tweedie model needs amounts of 0 or more. Correct it, or use family='linear'."

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        return math.nan  # As in R. The log-likelihood would need the series for every row.

    @np.errstate(divide="ignore", invalid="ignore")
    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        """The log-probability of a y of 0, and the log-density of any other."""
        a, b, values = 2 - self.power, self.power - 1, -self.losses(eta, y) / scale
        amounts, scale = y[y > 0].astype(np.float64), np.broadcast_to(scale, y.shape)[y > 0]
        values[y > 0] += _log_saturated(amounts, amounts**a / (a * scale), a / b)
        return values

    @np.errstate(all="ignore")
    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        a, b, mean = 2 - self.power, self.power - 1, self.mean(eta)
        if not np.any(scale):
            return np.heaviside(y - mean, 1)
        found = _compound_cdf(
            np.maximum(y, 0.0) / (scale * b * mean**b), mean**a / (a * scale), a / b
        )
        return np.where(y < 0, 0 * found, found)

    @np.errstate(all="ignore")
    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        from scipy.optimize.elementwise import find_root

        mean, scales = self.mean(eta), np.broadcast_to(scale, eta.shape)
        if not np.any(scale):
            return mean
        rows = np.flatnonzero(self.cdf(eta, 0 * mean, scales) < q)
        # By Cantelli's inequality, no quantile lies beyond this.
        most = mean + np.sqrt(scales * self.variance(mean) * 2 * q / (1 - q))
        roots = find_root(
            lambda log_y, eta, q, scale: self.cdf(eta, np.exp(log_y), scale) - q,
            (np.full(len(rows), -750.0), np.log(most[rows])),
            args=(eta[rows], q[rows], scales[rows]),
            tolerances={"xatol": 1e-13},
        )
        found = 0 * mean * scales
        found[rows] = np.exp(roots.x)
        return found

    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        a, b, mean = 2 - self.power, self.power - 1, self.mean(eta)
        if not np.any(scale):
            return mean
        numbers = np.nan_to_num(draw_counts(mean**a / (a * scale), rng))
        return np.asarray(rng.gamma(numbers * (a / b)) * (scale * b * mean**b))

    def margin(self, logit: float, side: np.ndarray) -> Any:
        return np.where(side == 0, np.inf, logit / (2 - self.power) - self.log_typical)
