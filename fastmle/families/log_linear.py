"""What the families of counts and amounts have in common. Their mean is exp(eta)."""

import math
from typing import Any, ClassVar

import numpy as np

from fastmle.data.readers.arrays import chunks, require_finite
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError, RowError
from fastmle.families.base import Response
from fastmle.families.links import Link, Log
from fastmle.families.quantity import Quantity

# Whole counts below this are tabulated, because gammaln on every row would take half of a fit.
_TABULATED = 4096


def tabulated(y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Values of y and their weights, with small whole counts listed just once."""
    if y.max() < _TABULATED and ((whole := y.astype(np.intp)) == y).all():
        weights = np.bincount(whole, weights)
        return np.flatnonzero(weights).astype(np.float64), weights[weights > 0]
    return y.astype(np.float64, copy=False), weights


def weighted_sum(terms: np.ndarray, weights: np.ndarray | None) -> Any:
    return terms.sum(axis=-1) if weights is None else terms @ weights


def _log_sum(logs: np.ndarray, weights: Any) -> float:
    """log(sum(weights * exp(logs)))."""
    if (top := logs.max()) - logs.min() < 100:  # Then no logarithm of each row is needed.
        return float(top + np.log(weighted_sum(np.exp(logs - top), weights)))
    logs = logs if weights is None else logs + np.log(weights)
    top = logs.max()
    return float(top if top == -math.inf else top + np.log(np.exp(logs - top).sum()))


class LogLinear(Quantity):
    link: ClassVar[Link] = Log()
    takes: ClassVar[tuple[str, ...]] = ("exposure",)

    @property
    def variance_power(self) -> float:
        """The p of a variance mean^p, which also gives the intercept-only fit."""
        return 1.0

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.asarray(mean**self.variance_power)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return y < 0

    def own_sums(self, y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        """Return this family's extra sums. "constant" is the log-likelihood's term in y alone."""
        return {"constant": 0.0}

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        sums: dict[str, float] = dict.fromkeys(["total", "positive", "constant"], 0.0)
        logs, power = np.full(2, -math.inf), self.variance_power
        for rows in chunks(len(y)):
            part, weight = y[rows], None if weights is None else weights[rows].astype(np.float64)
            if not -math.inf < part.min() <= part.max() < math.inf:
                require_finite(y, "y")
            if (is_outside := self.is_outside(part)).any():
                self.require_range(part, rows.start, is_outside & (weight is None or weight > 0))
                part = np.where(is_outside, 1, part)
            total = float(part.sum(dtype=np.float64) if weight is None else weight @ part)
            n_positive = np.count_nonzero(part > 0) if weight is None else weight @ (part > 0)
            found = {"total": total, "positive": n_positive, **self.own_sums(part, weight)}
            sums = {name: sums.get(name, 0.0) + float(value) for name, value in found.items()}
            if offset is not None:  # The two sides of the intercept's equation.
                shifts, amounts = (
                    offset[rows].astype(np.float64),
                    part if weight is None else weight * part,
                )
                seen = np.log(total) if power == 1 else _log_sum((1 - power) * shifts, amounts)
                logs = np.logaddexp(logs, [seen, _log_sum((2 - power) * shifts, weight)])
        return OutcomeSummary(sums, {} if offset is None else {"seen": logs[0], "due": logs[1]})

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        sums, logs = tally.sums, tally.log_sums
        if not sums["total"]:
            raise InputError(
                f"y is 0 in every row that has weight. {self.title.capitalize()} needs events."
            )
        mean = sums["total"] / weighting.total
        return Response(
            log_constant=sums["constant"] * weighting.unit / weighting.mean,
            null_eta=logs["seen"] - logs["due"] if logs else math.log(mean),
            null_has_offset=True,
            information=min(1.0, 2 * sums["positive"] / weighting.total),
            mean=mean,
        )

    def free_side(self, y: np.ndarray) -> np.ndarray:
        return -(y == 0).astype(np.float64)


def draw_counts(means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw Poisson counts, with NaN for an unknown mean."""
    if (is_huge := means > 4e18).any():
        raise RowError("Row ", is_huge.argmax(), " has a mean past any int64. Check its X.")
    unknown = np.isnan(means)
    counts = rng.poisson(np.where(unknown, 0.0, means))
    return np.where(unknown, np.nan, counts) if unknown.any() else counts
