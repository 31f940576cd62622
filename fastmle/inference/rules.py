"""The rules by which a sandwich combines the scores of rows, clusters, strata or times."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.sources.clusters import STRATA, TIME, Clusters, Way
from fastmle.data.sources.local import LocalSource
from fastmle.data.terms.timeline import ranks_in_time
from fastmle.errors import InputError, listing
from fastmle.inference.meat import cluster_meat, cluster_scores, row_meat
from fastmle.objective.objective import Objective
from fastmle.support.remedies import spelt


@dataclass(frozen=True)
class Rule:
    """Independent rows (White 1980), or independent clusters (Liang and Zeger 1986)."""

    units: Clusters | None = None  # What the scores are summed by, if not by row.

    @property
    def ways(self) -> Sequence[Way]:
        return self.units.ways[: len(self.units.counts)] if self.units else ()

    @property
    def df(self) -> float | None:
        """The degrees of freedom of Student's t, or None to use the model's own."""
        return self.units and self.units.n_present - 1

    @property
    def facts(self) -> dict[str, Any]:
        """The entries that this rule adds to `FitRecord.design`."""
        return {}

    def factor(self, kind: str, n_obs: float, df_resid: float) -> float:
        """Give the small-sample correction, as in R's sandwich package."""
        factor = self.units.n_present / (self.units.n_present - 1) if self.units else 1.0
        return factor * ((n_obs - bool(self.units)) / df_resid if kind == "hc1" else 1.0)

    def meats(self, objective: Objective, params: np.ndarray, replicated: bool) -> list[np.ndarray]:
        """Give a meat for each way of clustering, or just one without clusters."""
        if self.units:
            return [cluster_meat(objective, params, way) for way in self.units.ways]
        return [row_meat(objective, params, replicated)]


def _look_up(name: str, table: np.ndarray, source: LocalSource) -> np.ndarray:
    return np.asarray(table[source.vectors[name][:]])


def _weights_times(table: np.ndarray, source: LocalSource) -> np.ndarray:
    found = _look_up(STRATA, table, source)
    return found if source.weights is None else found * source.weights[:]


@dataclass(frozen=True, kw_only=True)
class Stratified(Rule):
    """A survey's rule: in each stratum, n / (n - 1) times the scatter of its n units' scores about
    their mean (Binder 1983). A unit that `where` left out counts, with a score of 0."""

    name: str
    sizes: np.ndarray  # Each stratum's n, or 0 if none of its rows is fitted.

    @classmethod
    def of(
        cls, name: str, labels: Sequence[Any], census: Mapping[Any, float], units: Clusters | None
    ) -> "Stratified":
        """Count each stratum's units (see `Gatherer.census`). The label None means no weight."""
        counts: Any = Counter[Any]()
        for (stratum, _), n_rows in census.items():
            counts[stratum] += 1 if units else n_rows
        if lonely := [label for label in labels if label is not None and counts[label] <= 1]:
            unit, count = "cluster" if units else "row", len(lonely)
            raise InputError(
                f"{spelt('strata')} has {count:,} {'strata' if count > 1 else 'stratum'} with only "
                f"one {unit}, which shows no variance: {listing(lonely)}. Merge each with a "
                f"similar stratum. For a subpopulation, pass all the rows with {spelt('where')}."
            )
        return cls(units, name=name, sizes=np.array([counts[label] for label in labels], float))

    @property
    def df(self) -> float:
        return float(self.sizes.sum() - np.count_nonzero(self.sizes))

    @property
    def facts(self) -> dict[str, Any]:
        n_strata = int(np.count_nonzero(self.sizes))
        return {"strata": self.name, "n_strata": n_strata, "n_units": round(self.sizes.sum())}

    def factor(self, kind: str, n_obs: float, df_resid: float) -> float:
        return 1.0

    def meats(self, objective: Objective, params: np.ndarray, replicated: bool) -> list[np.ndarray]:
        """The scatter is sum(s s') - S S' / n, for the scores s and their total S. A score is in
        proportion to its row's weight, so the weights carry each stratum's multiplier."""

        def weighed(table: np.ndarray) -> Objective:
            source = objective.source.with_made("weights", partial(_weights_times, table))
            return replace(objective, source=source)

        sizes = self.sizes.clip(min=1.0 + 1e-9)
        # A weight that counts copies is not squared in the rows' meat.
        power = 1.0 if replicated and not self.units else 0.5
        [squares] = super().meats(weighed((sizes / (sizes - 1)) ** power), params, replicated)
        totals = cluster_meat(weighed((sizes - 1) ** -0.5), params, Way(STRATA, len(sizes)))
        is_lost = (squares - totals).diagonal() <= 1e-12 * squares.diagonal()  # To rounding.
        return [(squares - totals) * np.outer(~is_lost, ~is_lost)]


@dataclass(frozen=True, kw_only=True)
class Serial(Rule):
    """Totals by time, whose products l times apart have the weight 1 - l / (lags + 1). That is
    Newey and West (1987) or, with several rows at a time, Driscoll and Kraay (1998)."""

    name: str
    ranks: np.ndarray  # Each code's place in time.
    lags: int
    is_panel: bool

    @classmethod
    def of(cls, name: str, labels: Sequence[Any], lags: int | None, n_obs: float) -> "Serial":
        """Rank the times and choose the lags. A time with no weight has the label None."""
        present = [k for k, label in enumerate(labels) if label is not None]
        ranks = np.zeros(len(labels), np.int64)
        ranks[present] = ranks_in_time([labels[k] for k in present], spelt("time"))
        count = int(ranks.max()) + 1
        if lags is None:  # Newey and West's (1994) first guess.
            lags = int(4 * (count / 100) ** (2 / 9))
        if lags + 1 >= count:
            raise InputError(
                f"{spelt('time')} has only {count:,} different values, so the scores would cancel "
                f"with {spelt('lags', lags)}. Use far fewer lags than times, or {spelt('cluster')}."
            )
        units = Clusters([Way(TIME, len(labels))], [count])
        return cls(units, name=name, ranks=ranks, lags=int(lags), is_panel=n_obs > count)

    @property
    def _n_times(self) -> int:
        assert self.units is not None
        return self.units.n_present

    @property
    def df(self) -> float | None:
        return self._n_times - 1 if self.is_panel else None

    @property
    def facts(self) -> dict[str, Any]:
        return {"time": self.name, "n_times": self._n_times, "lags": self.lags}

    def factor(self, kind: str, n_obs: float, df_resid: float) -> float:
        return n_obs / df_resid

    def meats(self, objective: Objective, params: np.ndarray, replicated: bool) -> list[np.ndarray]:
        """Two times that are l apart share lags + 1 - l windows of lags + 1 times. So the meat is
        the Gram matrix of the windows' sums, which costs the same for any number of lags."""
        source = objective.source.with_made(TIME, partial(_look_up, TIME, self.ranks))
        shares = cluster_scores(replace(objective, source=source), params, Way(TIME, self._n_times))
        width, meat = self.lags + 1, np.zeros((objective.size,) * 2)
        last = np.zeros((width, objective.size))  # The scores just before a share.
        for scores in shares:
            joined = np.vstack([last, scores])
            last = joined[-width:].copy()
            np.cumsum(joined, axis=0, out=joined)
            windows = joined[width:] - joined[:-width]
            meat += windows.T @ windows
        ends = last[:0:-1].cumsum(axis=0)  # The windows that reach past the last time.
        return [(meat + ends.T @ ends) / width]
