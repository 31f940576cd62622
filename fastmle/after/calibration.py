"""Outcomes against predictions, in bins of the prediction or in any groups."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastmle.after.grouped import add_by_key, in_order, with_groups
from fastmle.after.naming import bands_in_full, key_name
from fastmle.after.ranking import Ranking
from fastmle.after.scored import Scored, by_group, most_scores
from fastmle.data.sources.weights import UNSTATED
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, reduce_rows
from fastmle.support.checks import require_count, require_distinct
from fastmle.support.table import Table, table_of

_MOST_PLOTTED, _MOST_BINS = 2**15, 40


def _totals(model: Fitted, scored: Scored) -> list[np.ndarray]:
    """Return each row's score, its weight times any exposure, its weighted y, mean and variance,
    and its count of observations. Each has a column for each class, or just one."""
    (eta, y, weights, _, log_rates, exposures), family = scored, model.family
    mean, kind = family.mean(eta).reshape(len(y), -1), model.record.weight_type
    weights = np.ones((len(y), 1)) if weights is None else weights[:, None]
    if family.has_one_mean:
        scores, y = family.score(eta if log_rates is None else log_rates)[:, None], y[:, None]
    else:
        scores, y = mean, np.equal.outer(y, range(mean.shape[1]))
    # Robust errors say that the family's variance may not hold, and a traced family states none.
    is_robust = model.uncertainty and model.errors.kind != "classical" and not family.has_labels
    if family.predictors or is_robust:
        variance, is_scaled = (y - mean) ** 2, kind in ("sampling", "precision")
    else:  # A survey weight scales its row's noise. The other kinds stand for that many rows.
        variance, is_scaled = model.frequency_dispersion * family.variance(mean), kind == "sampling"
    variance = variance * (weights if is_scaled else math.nan if kind == UNSTATED else 1)
    size = weights if exposures is None else weights * exposures[:, None]
    n_obs = weights if kind in (None, "frequency") else 1.0
    return [
        *np.broadcast_arrays(scores, size, weights * y, weights * mean, weights * variance, n_obs)
    ]


def _pooled(model: Fitted, scored: Scored) -> Ranking:
    """Rank all the predictions together, with each class of each row as a separate forecast."""
    scores, *sums, n_obs = _totals(model, scored)
    sums.append(n_obs / scores.shape[1])
    return Ranking.of(scores.ravel(), [column.ravel() for column in sums], _MOST_PLOTTED)


def _by_class(most: float, model: Fitted, scored: Scored) -> np.ndarray:
    """Rank each class's predictions. The rankings form an array, so they add up class by class."""
    columns = zip(*(totals.T for totals in _totals(model, scored)), strict=True)
    return np.array([Ranking.of(scores, sums, most) for scores, *sums in columns], object)


def _summed(model: Fitted, scored: Scored) -> np.ndarray:
    return np.array([column.sum(axis=0, dtype=np.float64) for column in _totals(model, scored)[1:]])


def calibration(data: NewData, by: Any, bins: int) -> Table:
    (model := data.model).refuse_censored("Calibration")
    require_count("bins", bins)
    data = with_groups(data, by)
    function = partial(_by_class, most_scores(data)) if by is None else _summed
    found = reduce_rows(data, partial(by_group, function, True), add_by_key)
    groups, classes = in_order(data, found), list[Any]([()])
    if not model.family.has_one_mean:
        classes = [(label,) for label in np.asarray(model.classes).tolist()]
    if by is None:
        parts = [ranking.settled().binned(bins) for ranking in found[()]]
        cells = [
            (k + 1, *c)
            for c, part in zip(classes, parts, strict=True)
            for k in range(part.shape[1])
        ]
    else:
        parts = [found[group] for group in groups]
        bands = [bands_in_full(data.model, key.given) for key in data.by_keys]
        shown = [
            [in_full.get(v, v) for in_full, v in zip(bands, group, strict=True)] for group in groups
        ]
        cells = [(*group, *c) for group in shown for c in classes]
    names = [key_name(key) for key in data.by_keys] or ["bin"]
    names += ["class"] * len(classes[0])
    weight, actual, expected, variance, _ = np.hstack(parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        numbers = {"weight": weight, "actual": actual, "expected": expected}
        numbers |= {"ratio": actual / expected, "stderr": np.sqrt(variance)}
    require_distinct([*names, *numbers], "Write the column of `by` in a call, as in I(weight).")
    labels = dict(zip(names, zip(*cells, strict=True), strict=True))
    footing = ["`stderr` is how far `actual` would be from `expected` by chance alone."]
    heading = ["Actual and expected totals" + ", by rising prediction" * (by is None)]
    return table_of(labels, {k: column.tolist() for k, column in numbers.items()}, heading, footing)


def ranked_rows(data: NewData, by_rate: bool = False) -> Ranking:
    """Rank the rows by prediction, summing the weight, weighted y, mean and variance, and count."""
    data.model.refuse_censored("This plot")
    found = reduce_rows(data, partial(by_group, _pooled, by_rate), add_by_key)
    if not found:
        raise InputError("There are no complete rows to plot. Check X and y.")
    return found[()].settled()


def binned(data: NewData, bins: int | None) -> tuple[np.ndarray, ...]:
    """Return the mean prediction, mean residual and its error, in bins of about equal weight.

    The error comes from the model's variance, as the residuals' variance would grow with the misfit
    that the plot should show. By default there are about sqrt(N) bins (Gelman and Hill 2007).
    """
    require_count("bins", bins)
    ranking = ranked_rows(data)
    bins = bins or min(_MOST_BINS, math.ceil(math.sqrt(ranking.sums[-1].sum() * (1 - 1e-12))))
    total, observed, mean, variance, _ = ranking.binned(bins)
    return mean / total, (observed - mean) / total, np.sqrt(variance) / total
