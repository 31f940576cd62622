"""How well a model predicts rows whose y is known."""

import math
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.dask import is_dask
from fastmle.errors import InputError, InputWarning, warn
from fastmle.families.classifier import Classifier
from fastmle.model.rows import NewData, reduce_rows
from fastmle.support.checks import require_count

# Bin edges need only this many rows, and sorting millions would be most of the time.
_EDGE_ROWS = 100_000
_MOST_BINS = 40


def _warn_of_no_weights(data: NewData) -> None:
    formula = data.model._terms.recipe.parsed
    has_trials = formula and formula.trials and data.y is None
    if data.weights is None and data.model._record.weight_type and not has_trials:
        warn(
            InputWarning(
                "The model was fitted with weights, but here every row counts once. Pass "
                "`weights`, or weights=1 if that is what you mean."
            )
        )


def _sums(data: NewData) -> np.ndarray:
    """The rows, their weight, and the weighted sums of log p(y | x) and of hits or squares."""
    family, sums = data.model._family, np.zeros(4)
    for outcomes in data.outcomes():
        eta, y, weights = outcomes.complete()
        if weights is not None:
            eta, y, weights = (values[weights > 0] for values in (eta, y, weights))
        is_classifier = isinstance(family, Classifier)
        scores = family.hits(eta, y) if is_classifier else (y - family.mean(eta)) ** 2  # type: ignore[attr-defined]
        terms = np.ones(len(y), bool), family.log_prob(eta, y, data.model._scale), scores
        sums += len(y), *((its if weights is None else weights * its).sum() for its in terms)
    return sums


def evaluate(data: NewData) -> dict[str, float]:
    _warn_of_no_weights(data)
    n_obs, weight, log_prob, score = reduce_rows(data, _sums, np.add).tolist()
    if not n_obs:
        given = "X and y" if data.where is None else "X, y and `where`"
        raise InputError(f"There are no complete rows to evaluate. Check {given}.")
    if data.model._family.dispersion.is_quasi:
        log_prob = math.nan
    if data.model._record.weight_type in (None, "frequency"):
        n_obs = weight
    scores = {"n_obs": int(n_obs) if n_obs.is_integer() else n_obs, "log_prob": log_prob / weight}
    if data.model.classes is None:
        return scores | {"rmse": math.sqrt(score / weight)}
    return scores | {"accuracy": score / weight}


def binned(data: NewData, bins: int | None) -> tuple[np.ndarray, ...]:
    """For bins of about equal weight: the mean prediction and residual, and that one's error.

    The error comes from the model's variance. The residuals' own would grow with the misfit that
    the plot is meant to show. By default there are about sqrt(N) bins (Gelman and Hill 2007).
    """
    require_count("bins", bins)
    if is_dask(data.X):
        raise InputError("Plots need X in memory. Compute it, or a sample of its rows.")
    _warn_of_no_weights(data)
    model, pieces = data.model, [outcomes.complete() for outcomes in data.outcomes()]
    weights = np.concatenate([[], *(np.ones(len(y)) if w is None else w for _, y, w in pieces)])
    if not weights.any():
        raise InputError("There are no complete rows to plot. Check X and y.")
    eta, y = (np.concatenate([piece[k] for piece in pieces])[weights > 0] for k in (0, 1))
    weights, kind = weights[weights > 0], model._record.weight_type
    n_obs = weights.sum() if kind in (None, "frequency") else len(weights)
    bins = bins or min(_MOST_BINS, math.ceil(math.sqrt(n_obs)))
    link: Any = model._family.mean
    if not model._family.has_one_mean:  # Each class of each row is a forecast of its own.
        count = (shares := link(eta)).shape[1]
        weights, y = weights.repeat(count), np.equal.outer(y, range(count)).ravel()
        eta, link = shares.ravel(), np.asarray
    some, shares = slice(None, None, 1 + len(eta) // _EDGE_ROWS), np.arange(1, bins) / bins
    edges = np.unique(np.quantile(eta[some], shares, weights=weights[some], method="inverted_cdf"))
    sums = np.zeros((4, len(edges) + 1))
    for rows in chunks(len(eta)):
        number, mean, weight = np.searchsorted(edges, eta[rows]), link(eta[rows]), weights[rows]
        # A survey weight scales its row's noise. The other kinds stand for that many rows.
        variance = (
            model.dispersion * model._family.variance(mean) * (weight if kind == "sampling" else 1)
        )
        terms = 1.0, mean, y[rows] - mean, variance
        sums += [np.bincount(number, weight * its, sums.shape[1]) for its in terms]
    total, mean, residual, variance = sums[:, sums[0] > 0]
    return mean / total, residual / total, np.sqrt(variance) / total
