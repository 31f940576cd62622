"""How well a model predicts rows whose y is known."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastmle.after.grouped import add_by_key, in_order
from fastmle.after.ranking import Ranking
from fastmle.after.scored import Scored, by_group, most_scores
from fastmle.data.sources.weights import UNSTATED
from fastmle.data.terms.options import as_list
from fastmle.errors import InferenceWarning, InputError, warn
from fastmle.families import Family
from fastmle.families.binary import Binary
from fastmle.families.classifier import Classifier
from fastmle.model.fitted import Fitted
from fastmle.model.predict import scales
from fastmle.model.rows import NewData, reduce_rows
from fastmle.model.sample import has_precisions, takes_precisions
from fastmle.support.checks import require_choice, require_distinct
from fastmle.support.table import Table, table_of

METRICS = tuple("auc average_precision ks brier gini deviance mae r2 actual_over_expected".split())
_AUC_ERROR = 1e-5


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
class _Spread:
    """Squares about the mean, which add up without cancelling (Chan, Golub and LeVeque 1983)."""

    weight: float
    mean: float
    squares: float

    def __add__(self, other: "_Spread") -> "_Spread":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap**2 * self.weight * other.weight / weight
        return _Spread(
            weight, self.mean + gap * other.weight / weight, self.squares + other.squares + between
        )


@dataclass(frozen=True)
class _Tally:
    sums: dict[str, Any]  # Numbers, and other things that add: rankings and a `_Spread`.

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(add_by_key(self.sums, other.sums))


def _ranked(scores: np.ndarray, y: np.ndarray, weights: Any, most: float) -> Ranking:
    """Rank the scores, with the summed weights and y at each."""
    if weights is not None:
        return Ranking.of(scores, [weights, weights * y], most)
    if most == math.inf and np.count_nonzero(is_one := y == 1) == np.count_nonzero(y):
        # Sorting each class and merging the two is faster than an argsort.
        zeros, ones = np.sort(np.compress(~is_one, scores)), np.sort(np.compress(is_one, scores))
        order = np.argsort(scores := np.concatenate([zeros, ones]), kind="stable")
        return Ranking.in_order(scores.take(order), [np.ones(len(y)), 1.0 * (order >= len(zeros))])
    return Ranking.of(scores, [np.ones(len(y)), y.astype(np.float64)], most)


def _has_density(model: Fitted) -> bool:
    """Whether y has a density. A quasi model has none, and a variance that precision weights would
    divide needs the type of the weights to be stated."""
    is_unknown = model.record.weight_type == UNSTATED and takes_precisions(model)
    return not (model.family.dispersion.is_quasi or is_unknown)


def _tally(names: Sequence[str], most: float, model: Fitted, scored: Scored) -> _Tally:
    eta, y, weights, added_variance = scored[:4]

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
        sums["log_prob"] = float(
            family.log_prob(eta, y, scales(model, weights, added_variance)).sum()
        )
    else:
        sums["log_prob"] = total(family.log_prob(eta, y, scales(model, None, added_variance)))
    if "r2" in names:
        moved = np.subtract(y, y[0], dtype=np.float64)
        mean = total(moved) / sums["weight"]
        sums["spread"] = _Spread(sums["weight"], float(y[0]) + mean, total((moved - mean) ** 2))
    if {"auc", "ks", "average_precision"} & {*names}:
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
    """Return the Gini index. Tied rows have no order, and rounding must not give them one."""
    rise, most = (
        _concentration(ranking) if len(ranking.sums[0]) > 1 else 0.0 for ranking in (by_rate, by_y)
    )
    return _ratio(rise, most)


def _rank_metrics(ranking: Ranking, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    rise, (weights, ones) = _concentration(ranking), ranking.sums
    zeros = weights - ones
    n_pairs = float(ones.sum() * zeros.sum())
    yield "auc", 0.5 + _ratio(rise, 2 * n_pairs)
    if "average_precision" in names:  # Each rise in recall, times the precision there.
        precisions = np.cumsum(ones[::-1]) / np.cumsum(weights[::-1])
        yield "average_precision", _ratio(float(ones[::-1] @ precisions), float(ones.sum()))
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


def scores_from(model: Fitted, sums: dict[str, Any], names: Sequence[str]) -> dict[str, float]:
    weight = sums["weight"]
    n_obs = weight if model.record.weight_type in (None, "frequency") else float(sums["n_rows"])
    found = {name: sums[name] / weight for name in sums.keys() & {*_TERMS, "log_prob"}}
    if has_precisions(model):
        found["log_prob"] = sums["log_prob"] / n_obs
    if "by_score" in sums:
        found |= dict(_rank_metrics(sums["by_score"].settled(), names))
    if "by_rate" in sums:
        found["gini"] = _gini(sums["by_rate"].settled(), sums["by_y"].settled())
    if "spread" in sums:
        found["r2"] = 1 - _ratio(sums["rmse"], sums["spread"].squares)
    found["rmse"] = math.sqrt(found.get("rmse", 0.0))
    found["actual_over_expected"] = _ratio(found.get("actual", 0.0), found.get("expected", 0.0))
    scores = {"n_obs": int(n_obs) if n_obs.is_integer() else n_obs, "log_prob": found["log_prob"]}
    return scores | {name: found[name] for name in names}


def require_metric(family: Family, name: str, what: str | None = None) -> None:
    family.refuse_method(what or repr(name))
    is_met, needed = {
        **dict.fromkeys(
            ["auc", "ks", "average_precision"], (isinstance(family, Binary), "two classes")
        ),
        "brier": (isinstance(family, Classifier), "classes"),
        "deviance": (True, ""),
    }.get(name, (family.has_one_mean, "one mean"))
    if not is_met:
        raise InputError(
            f"{what or repr(name)} needs {needed}, which {family.title} has not. Use the metric "
            f"'deviance'."
        )


def read_metrics(model: Fitted, metrics: Any) -> list[str]:
    """List the metrics asked for and those always given, except `n_obs` and `log_prob`."""
    if model.strata:
        for name in as_list(metrics):
            require_choice("metrics", name, ("concordance", "log_prob", "n_obs"))
        return ["concordance"]
    names = ["rmse" if model.classes is None else "accuracy"]
    if model.is_censored or not model.family.has_mean:
        names = []
    for name in as_list(metrics):
        require_choice("metrics", name, (*METRICS, *(names[:1] or ["rmse"]), "log_prob", "n_obs"))
        if name not in ("deviance", "log_prob", "n_obs"):
            model.refuse_censored(repr(name))
        if name in (*METRICS, "rmse") and name not in names:
            require_metric(model.family, name)
            names.append(name)
    return names


def tallier(data: NewData, names: list[str]) -> Callable[[NewData], dict[Any, _Tally]]:
    """Return a function that tallies the metrics by group, for `reduce_rows` with `add_by_key`."""
    summed = names + ["actual", "expected"] * ("actual_over_expected" in names)
    summed += ["rmse"] * ("r2" in names)
    return partial(by_group, partial(_tally, summed, most_scores(data)), "gini" in names)


def evaluate(data: NewData, metrics: Any = None) -> dict[str, float] | Table:
    names = read_metrics(model := data.model, metrics)
    found: Any
    if model.strata:
        from fastmle.after.compared import scores_by_group

        found = scores_by_group(data)
    else:
        tallies = reduce_rows(data, tallier(data, names), add_by_key)
        found = {group: scores_from(model, tally.sums, names) for group, tally in tallies.items()}
    groups = in_order(data, found)
    rows = [found[group] for group in groups]
    if data.by is None:
        return rows[0]
    keys = [key.name for key in data.by_keys]
    require_distinct([*keys, *rows[0]], "Rename the column of `by`.")
    labels = dict(zip(keys, zip(*groups, strict=True), strict=True))
    return table_of(labels, {name: [row[name] for row in rows] for name in rows[0]})
