"""How well a model predicts rows whose y is known."""

import math
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.dask import is_dask
from fastmle.errors import InputError
from fastmle.families.classifier import Classifier
from fastmle.model.rows import NewData, reduce_rows, unknown_rows
from fastmle.support.checks import require_count

# Bin edges need only this many rows, and sorting millions would be most of the time.
_EDGE_ROWS = 100_000


def _sums(data: NewData) -> np.ndarray:
    family, n_obs, log_prob, score = data.model._family, 0, 0.0, 0.0
    for eta, y in data.outcomes():
        if (unknown := unknown_rows(eta)).any():
            eta, y = eta[~unknown], y[~unknown]
        n_obs += len(eta)
        log_prob += float(family.log_prob(eta, y, data.model.sigma).sum())
        if isinstance(family, Classifier):
            score += float(family.hits(eta, y).sum())
        else:
            score += float(((y - family.mean(eta)) ** 2).sum())
    return np.array([n_obs, log_prob, score])


def evaluate(data: NewData) -> dict[str, float]:
    n_obs, log_prob, score = reduce_rows(data, _sums, np.add).tolist()
    if not n_obs:
        given = "X and y" if data.where is None else "X, y and `where`"
        raise InputError(f"There are no complete rows to evaluate. Check {given}.")
    if data.model._family.dispersion.is_quasi:
        log_prob = math.nan
    scores = {"n_obs": int(n_obs), "log_prob": log_prob / n_obs}
    if data.model.classes is None:
        return scores | {"rmse": math.sqrt(score / n_obs)}
    return scores | {"accuracy": score / n_obs}


def binned(data: NewData, bins: int) -> tuple[np.ndarray, ...]:
    """For bins of about equal count: the mean prediction and residual, and that one's error."""
    require_count("bins", bins)
    if is_dask(data.X):
        raise InputError("Plots need X in memory. Compute it, or a sample of its rows.")
    model = data.model
    eta, y = map(np.concatenate, zip(*data.outcomes(), strict=True))
    link: Any = model._family.mean
    if eta.ndim > 1:  # Each class of each row is a forecast of its own.
        eta, y, link = link(eta).ravel(), np.equal.outer(y, range(eta.shape[1])).ravel(), np.asarray
    some = eta[:: 1 + len(eta) // _EDGE_ROWS]
    if np.isnan(some).all():
        raise InputError("There are no complete rows to plot. Check X and y.")
    edges = np.unique(np.nanquantile(some, np.arange(1, bins) / bins))
    sums = np.zeros((4, len(edges) + 1))
    for rows in chunks(len(eta)):
        known = ~np.isnan(eta[rows])
        number, mean = (
            np.searchsorted(edges, eta[rows][known]),
            link(eta[rows][known]),
        )
        residual = y[rows][known] - mean
        # A bin of one class has no spread of its own, so the model's is used.
        variance = residual**2 if model.classes is None else mean * (1 - mean)
        sums += [np.bincount(number, v, sums.shape[1]) for v in (None, mean, residual, variance)]
    count, mean, residual, variance = sums[:, sums[0] > 0]
    return mean / count, residual / count, np.sqrt(variance) / count
