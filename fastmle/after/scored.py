"""Complete rows with their predictions and outcomes, summed in each group."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.grouped import add_by_key, groups_of
from fastmle.data.readers.opening import is_external
from fastmle.data.sources.dask import is_dask
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import Outcomes, outcomes
from fastmle.model.rows import NewData, counted_rows

_MOST_SCORES = 2**19


def most_scores(data: NewData) -> float:
    """Return how many scores a ranking keeps apart. For data in memory there is no limit."""
    return _MOST_SCORES if is_external(data.X) or is_dask(data.X) else math.inf


class Scored(NamedTuple):
    """Complete rows. The last two fields are set only to rank rates, with an offset or exposure."""

    eta: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    added_variance: np.ndarray | None = None
    log_rates: np.ndarray | None = None
    exposures: np.ndarray | None = None

    def at(self, rows: Any) -> "Scored":
        return Scored(*(None if vector is None else vector[rows] for vector in self))  # type: ignore[arg-type]

    def as_rates(self) -> "Scored":
        """Turn y into rates, as more events from a longer exposure are no merit of the model."""
        if self.log_rates is None or self.exposures is None:
            return self
        weights = self.exposures if self.weights is None else self.weights * self.exposures
        return Scored(self.log_rates, self.y / self.exposures, weights)

    def as_trials(self) -> "Scored":
        """Split each row whose y is a share into a win and a loss, weighted by y and by 1 - y."""
        if ((self.y == 0) | (self.y == 1)).all():
            return self
        both = self.at(np.tile(np.arange(len(self.y)), 2))
        parts = np.concatenate([self.y, 1.0 - self.y])
        weights = parts if both.weights is None else both.weights * parts
        return both._replace(y=np.repeat([1.0, 0.0], len(self.y)), weights=weights)


def by_group(
    function: Callable[[Fitted, Scored], Any],
    needs_rates: bool,
    data: NewData,
    known: Iterable[Outcomes] | None = None,
) -> dict[Any, Any]:
    """The sum of a function over each group's complete rows."""
    found: dict[Any, Any] = {}
    for eta, y, weights, rows in known or outcomes(data):
        scored = Scored(eta, y, weights, data.added_variance(rows))
        if needs_rates and (exposures := data.exposures(rows)) is not None:
            scored = scored._replace(log_rates=data.log_rates(rows), exposures=exposures)
        if not len((scored := scored.at(some := counted_rows(eta, weights))).y):
            continue
        codes, labels = groups_of(data, rows, some)
        parts: Any = [slice(None)]
        if codes is not None:
            parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        sums = (function(data.model, scored.at(part)) for part in parts)
        found = add_by_key(found, dict(zip(labels, sums, strict=True)))
    return found
