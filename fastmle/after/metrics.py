"""How well a model predicts rows whose y is known."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.grouped import add_by_key, groups_of, in_order
from fastmle.after.ranking import Ranking
from fastmle.data.readers.opening import is_external
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.weights import UNSTATED
from fastmle.data.terms.selection import as_list
from fastmle.errors import InferenceWarning, InputError, warn
from fastmle.families import Family
from fastmle.families.binary import Binary
from fastmle.families.classifier import Classifier
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.predict import scales
from fastmle.model.rows import NewData, counted_rows, reduce_rows
from fastmle.model.sample import has_precisions
from fastmle.support.checks import require_choice, require_count, require_distinct
from fastmle.support.table import Table, table_of

METRICS = ("auc", "ks", "brier", "gini", "deviance", "mae", "actual_over_expected")
# A streamed ranking keeps this many scores, and a plot's this many.
_MOST_SCORES, _MOST_PLOTTED = 2**19, 2**15
_AUC_ERROR = 1e-5
_MOST_BINS = 40


def _brier(family: Family, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    p = family.mean(eta)
    if family.has_one_mean:
        return np.asarray((p - y) ** 2 + y * (1.0 - y))
    return np.asarray(((p - np.equal.outer(y, range(p.shape[1]))) ** 2).sum(axis=1))


# What each metric sums over the rows.
_TERMS: dict[str, Callable[[Any, np.ndarray, np.ndarray], np.ndarray]] = {
    "accuracy": lambda family, eta, y: family.hits(eta, y),
    "rmse": lambda family, eta, y: (y - family.mean(eta)) ** 2,
    "brier": _brier,
    "deviance": lambda family, eta, y: family.deviances(eta, y),
    "mae": lambda family, eta, y: np.abs(y - family.mean(eta)),
    "actual": lambda family, eta, y: y,
    "expected": lambda family, eta, y: family.mean(eta),
}


@dataclass(frozen=True)
class _Tally:
    sums: dict[str, Any]  # Numbers, and Rankings.

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(add_by_key(self.sums, other.sums))


class _Scored(NamedTuple):
    """Complete rows. The last two are given only where rates are ranked and there is an offset."""

    eta: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    log_rates: np.ndarray | None = None
    exposures: np.ndarray | None = None

    def at(self, rows: Any) -> "_Scored":
        return _Scored(*(None if its is None else its[rows] for its in self))  # type: ignore[arg-type]

    def as_rates(self) -> "_Scored":
        """A row that is exposed for longer has more events, which is no merit of the model."""
        if self.log_rates is None or self.exposures is None:
            return self
        weights = self.exposures if self.weights is None else self.weights * self.exposures
        return _Scored(self.log_rates, self.y / self.exposures, weights)

    def as_trials(self) -> "_Scored":
        """Each share as a win and a loss, weighted by their parts of it."""
        if ((self.y == 0) | (self.y == 1)).all():
            return self
        both = self.at(np.tile(np.arange(len(self.y)), 2))
        parts = np.concatenate([self.y, 1.0 - self.y])
        weights = parts if both.weights is None else both.weights * parts
        return both._replace(y=np.repeat([1.0, 0.0], len(self.y)), weights=weights)


def _by_group(
    function: Callable[[Fitted, _Scored], Any], needs_rates: bool, data: NewData
) -> dict[Any, Any]:
    """The sum of a function over each group's complete rows."""
    found: dict[Any, Any] = {}
    for eta, y, weights, rows in outcomes(data):
        scored, offset = _Scored(eta, y, weights), rows.block.offset
        if needs_rates and offset is not None and "exposure" in data.model.family.takes:
            scored = _Scored(
                eta, y, weights, data.without_offset(rows), np.exp(offset, dtype=float)
            )
        if not len((scored := scored.at(some := counted_rows(eta, weights))).y):
            continue
        codes, labels = groups_of(data, rows, some)
        parts: Any = [slice(None)]
        if codes is not None:
            parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        sums = (function(data.model, scored.at(part)) for part in parts)
        found = add_by_key(found, dict(zip(labels, sums, strict=True)))
    return found


def _ranked(scores: np.ndarray, y: np.ndarray, weights: Any, most: float) -> Ranking:
    """With the sums of the weights, and of y."""
    if weights is not None:
        return Ranking.of(scores, [weights, weights * y], most)
    if most == math.inf and np.count_nonzero(is_one := y == 1) == np.count_nonzero(y):
        # Sorting each class and merging the two is faster than an argsort.
        zeros, ones = np.sort(np.compress(~is_one, scores)), np.sort(np.compress(is_one, scores))
        order = np.argsort(scores := np.concatenate([zeros, ones]), kind="stable")
        return Ranking.in_order(scores.take(order), [np.ones(len(y)), 1.0 * (order >= len(zeros))])
    return Ranking.of(scores, [np.ones(len(y)), y.astype(np.float64)], most)


def _has_density(model: Fitted) -> bool:
    """A quasi model has none, and an estimated dispersion depends on the type of the weights."""
    dispersion, is_unstated = model.family.dispersion, model.record.weight_type == UNSTATED
    return not (dispersion.is_quasi or (dispersion.is_estimated and is_unstated))


def _tally(names: Sequence[str], most: float, model: Fitted, scored: _Scored) -> _Tally:
    eta, y, weights = scored[:3]

    @np.errstate(invalid="ignore")  # A perfect linear fit has log densities of both infinities.
    def total(values: np.ndarray) -> float:
        return float((values if weights is None else weights * values).sum(dtype=np.float64))

    family = model.family
    sums: dict[str, Any] = {
        name: total(_TERMS[name](family, eta, y)) for name in names if name in _TERMS
    }
    sums |= {"n_rows": len(y), "weight": float(len(y) if weights is None else weights.sum())}
    if not _has_density(model):
        sums["log_prob"] = math.nan
    elif has_precisions(model):  # A weight narrows its row's distribution, and the row counts once.
        sums["log_prob"] = float(family.log_prob(eta, y, scales(model, weights)).sum())
    else:
        sums["log_prob"] = total(family.log_prob(eta, y, scales(model, None)))
    if {"auc", "ks"} & {*names}:
        sums["by_score"] = _ranked(eta, y, weights, most)
    if "gini" in names:
        rates = scored.as_rates()
        is_ranked = rates is scored and "by_score" in sums
        scores = family.score(rates.eta)
        sums["by_rate"] = sums["by_score"] if is_ranked else _ranked(scores, *rates[1:3], most)
        # A perfect ranking sets a row's wins apart from its losses.
        best = scored.as_trials().as_rates() if isinstance(family, Binary) else rates
        sums["by_y"] = _ranked(best.y.astype(np.float64), best.y, best.weights, most)
    return _Tally(sums)


def _concentration(ranking: Ranking) -> float:
    """The sum over pairs of rows of their weights times the rise in y, from low score to high."""
    weights, amounts = ranking.sums
    ranks = np.cumsum(weights)
    return float(2 * (amounts @ ranks) - amounts @ weights - amounts.sum() * ranks[-1])


def _ratio(a: float, b: float) -> float:
    return a / b if b else math.nan


def _gini(by_rate: Ranking, by_y: Ranking) -> float:
    """Rows of one score have no order, and rounding must not give them one."""
    rise, most = (_concentration(its) if len(its.sums[0]) > 1 else 0.0 for its in (by_rate, by_y))
    return _ratio(rise, most)


def _rank_metrics(ranking: Ranking, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    rise, (weights, ones) = _concentration(ranking), ranking.sums
    zeros = weights - ones
    n_pairs = float(ones.sum() * zeros.sum())
    yield "auc", 0.5 + _ratio(rise, 2 * n_pairs)
    if "ks" in names:
        gaps = np.cumsum(ones) * zeros.sum() - np.cumsum(zeros) * ones.sum()
        yield "ks", _ratio(float(np.abs(gaps).max()), n_pairs)
    if (
        ranking.width
        and (error := _ratio(float((ones * zeros) @ ranking.is_mixed), 2 * n_pairs)) > _AUC_ERROR
    ):
        warn(
            InferenceWarning(
                f"Many scores are nearly equal, so this streamed AUC may be off by {error:.1g}. "
                f"For the exact one, pass a data frame."
            )
        )


def _scores(model: Fitted, sums: dict[str, Any], names: Sequence[str]) -> dict[str, float]:
    weight = sums["weight"]
    n_obs = weight if model.record.weight_type in (None, "frequency") else float(sums["n_rows"])
    found = {name: sums[name] / weight for name in sums.keys() & {*_TERMS, "log_prob"}}
    if has_precisions(model):
        found["log_prob"] = sums["log_prob"] / n_obs
    if "by_score" in sums:
        found |= dict(_rank_metrics(sums["by_score"].settled(), names))
    if "by_rate" in sums:
        found["gini"] = _gini(sums["by_rate"].settled(), sums["by_y"].settled())
    found["rmse"] = math.sqrt(found.get("rmse", 0.0))
    found["actual_over_expected"] = _ratio(found.get("actual", 0.0), found.get("expected", 0.0))
    scores = {"n_obs": int(n_obs) if n_obs.is_integer() else n_obs, "log_prob": found["log_prob"]}
    return scores | {name: found[name] for name in names}


def require_metric(family: Family, name: str, what: str | None = None) -> None:
    is_met, needed = {
        "auc": (isinstance(family, Binary), "two classes"),
        "ks": (isinstance(family, Binary), "two classes"),
        "brier": (isinstance(family, Classifier), "classes"),
        "deviance": (True, ""),
    }.get(name, (family.has_one_mean, "one mean"))
    if not is_met:
        raise InputError(
            f"{what or repr(name)} needs {needed}, which {family.title} has not. Use the metric "
            f"'deviance'."
        )


def evaluate(data: NewData, metrics: Any = None) -> dict[str, float] | Table:
    model, names = data.model, ["rmse" if data.model.classes is None else "accuracy"]
    if model.is_censored or not model.family.has_mean:
        names = []
    for name in as_list(metrics):
        require_choice("metrics", name, (*METRICS, *(names[:1] or ["rmse"]), "log_prob", "n_obs"))
        if name not in ("deviance", "log_prob", "n_obs"):
            model.refuse_censored(repr(name))
        if name in (*METRICS, "rmse") and name not in names:
            require_metric(model.family, name)
            names.append(name)
    summed = names + ["actual", "expected"] * ("actual_over_expected" in names)
    most = _MOST_SCORES if is_external(data.X) or is_dask(data.X) else math.inf
    tally = partial(_by_group, partial(_tally, summed, most), "gini" in names)
    found = reduce_rows(data, tally, add_by_key)
    groups = in_order(data, found)
    rows = [_scores(model, found[group].sums, names) for group in groups]
    if data.by is None:
        return rows[0]
    keys = [key.name for key in data.by_keys]
    require_distinct([*keys, *rows[0]], "Rename the column of `by`.")
    labels = dict(zip(keys, zip(*groups, strict=True), strict=True))
    return table_of(labels, {name: [row[name] for row in rows] for name in rows[0]})


def _for_plots(model: Fitted, scored: _Scored) -> Ranking:
    eta, y, weights = scored.as_rates()[:3]
    family, mean, kind = model.family, model.family.mean(eta), model.record.weight_type
    weights = np.ones(len(y)) if weights is None else weights
    n_obs = weights if kind in (None, "frequency") else np.ones(len(y))
    if not family.has_one_mean:  # Each class of each row is a forecast of its own.
        count = mean.shape[1]
        weights, n_obs, y = (
            weights.repeat(count),
            n_obs.repeat(count) / count,
            np.equal.outer(y, range(count)).ravel(),
        )
        eta = mean = mean.ravel()
    # A survey weight scales its row's noise. The other kinds stand for that many rows.
    scale = weights if kind == "sampling" else math.nan if kind == UNSTATED else 1
    if family.predictors:  # Its mean does not tell its variance, so the residuals must.
        variance = (y - mean) ** 2 * scale
    else:
        variance = model.frequency_dispersion * family.variance(mean) * scale
    return Ranking.of(
        family.score(eta),
        [weights, weights * y, weights * mean, weights * variance, n_obs],
        _MOST_PLOTTED,
    )


def ranked_rows(data: NewData, by_rate: bool = False) -> Ranking:
    """By prediction: the weight, the weighted y, mean and variance, and the observations."""
    data.model.refuse_censored("This plot")
    found = reduce_rows(data, partial(_by_group, _for_plots, by_rate), add_by_key)
    if not found:
        raise InputError("There are no complete rows to plot. Check X and y.")
    return found[()].settled()


def binned(data: NewData, bins: int | None) -> tuple[np.ndarray, ...]:
    """For bins of about equal weight: the mean prediction and residual, and that one's error.

    The error comes from the model's variance. The residuals' own would grow with the misfit that
    the plot is meant to show. By default there are about sqrt(N) bins (Gelman and Hill 2007).
    """
    require_count("bins", bins)
    ranking = ranked_rows(data)
    bins = bins or min(_MOST_BINS, math.ceil(math.sqrt(ranking.sums[-1].sum() * (1 - 1e-12))))
    total, observed, mean, variance, _ = ranking.binned(bins)
    return mean / total, (observed - mean) / total, np.sqrt(variance) / total
