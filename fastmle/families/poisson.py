"""y ~ Poisson(exp(eta)). The loss is half the deviance: mean - y + y log(y / mean)."""

import math
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import chunks, require_finite
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError
from fastmle.families.base import Family, Response
from fastmle.families.links import Log

# Whole counts below this are tabulated, because gammaln on every row would take half of a fit.
_TABULATED = 4096
# From here on Stirling's series is exact, and the terms of the formula cancel.
_STIRLING = 1000


class Poisson(Family):
    name = "poisson"
    link = Log()
    curvature_rate = 1.0  # The curvature is exp(eta), which is its own derivative.

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        sums, exposure = np.zeros(3), -math.inf
        for rows in chunks(len(y)):
            counts, weight = y[rows], None if weights is None else weights[rows].astype(np.float64)
            if offset is not None:
                exposure = np.logaddexp(exposure, _log_exposure(offset[rows], weight))
            if not 0 <= counts.min() <= counts.max() < math.inf:
                require_finite(y, "y")
                counts = counts if weight is None else np.where(weight > 0, counts, 0)
                _require_counts(counts, rows.start)
            if counts.max() < _TABULATED and ((whole := counts.astype(np.intp)) == counts).all():
                weight = np.bincount(whole, weight)
                counts = np.arange(len(weight))
            terms = np.array([counts, counts > 0, _saturated_log_prob(counts)])
            sums += terms.sum(axis=1) if weight is None else terms @ weight
        named = dict(zip(("total", "positive", "saturated"), sums.tolist(), strict=True))
        return OutcomeSummary(named, {} if offset is None else {"exposure": exposure})

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        sums = tally.sums
        if not sums["total"]:
            raise InputError("y is 0 in every row that has weight. A Poisson model needs events.")
        exposure = tally.log_sums.get("exposure", math.log(weighting.total))
        return Response(
            log_constant=sums["saturated"] * weighting.unit / weighting.mean,
            null_eta=math.log(sums["total"]) - exposure,
            null_has_offset=True,
            shows_dispersion=True,
            information=min(1.0, 2 * sums["positive"] / weighting.total),
        )

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        counts = super().encode(y, classes)
        _require_counts(counts, 0)
        return counts

    def log_prob(self, eta: np.ndarray, y: np.ndarray, sigma: float | None) -> np.ndarray:
        return np.asarray(_saturated_log_prob(y) - self.losses(eta, y))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def draw(self, eta: np.ndarray, sigma: float | None, rng: np.random.Generator) -> np.ndarray:
        if (eta > 43).any():
            raise InputError(f"Row {(eta > 43).argmax()} has a mean past any int64. Check its X.")
        unknown = np.isnan(eta)
        counts = rng.poisson(np.where(unknown, 0.0, self.mean(eta)))
        return np.where(unknown, np.nan, counts) if unknown.any() else counts

    def free_side(self, y: np.ndarray) -> np.ndarray:
        return -(y == 0).astype(np.float64)


def _require_counts(y: np.ndarray, first_row: int) -> None:
    if (y < 0).any():
        row = int((y < 0).argmax())
        raise InputError(
            f"y at row {first_row + row} is negative ({y[row]}), but a Poisson model needs counts "
            "or rates. Correct it, or drop that row."
        )


def _log_exposure(offset: np.ndarray, weight: np.ndarray | None) -> float:
    """log(sum(weight * exp(offset)))."""
    logs = offset.astype(np.float64) if weight is None else offset + np.log(weight)
    top = logs.max()
    return float(top if top == -math.inf else top + np.log(np.exp(logs - top).sum()))


def _saturated_log_prob(y: np.ndarray) -> np.ndarray:
    """log p(y) where the mean is y."""
    from scipy.special import gammaln, xlogy

    y = y.astype(np.float64)
    values, large = xlogy(y, y) - y - gammaln(y + 1), y >= _STIRLING
    inverse = 1 / y[large]
    values[large] = np.log(inverse / (2 * math.pi)) / 2 - inverse / 12 + inverse**3 / 360
    return np.asarray(values)
