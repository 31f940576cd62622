"""Dependent columns: of all the coefficients that fit best, scikit-learn gives the shortest."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lstsq

from fastmle.api.model import Model
from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.sparse import is_sparse
from fastmle.fitting.options import WIDE
from fastmle.sklearn.handover import NeedsTheirSolver


class Scatter(NamedTuple):
    means: np.ndarray  # The columns' weighted means, or 0 if there is no intercept.
    gram: np.ndarray  # The weighted Gram matrix of the columns, less those means.

    @classmethod
    def of(cls, X: Any, weights: Any, fit_intercept: bool) -> "Scatter":
        if X.shape[1] >= WIDE:
            raise NeedsTheirSolver
        weights = np.ones(X.shape[0]) if weights is None else weights
        means = fit_intercept * (weights @ X) / weights.sum()
        if is_sparse(X):
            products = (X.T @ X.multiply(weights[:, None])).toarray()
            return cls(means, products - weights.sum() * np.outer(means, means))
        parts = ((X[rows] - means) * np.sqrt(weights[rows, None]) for rows in chunks(len(X), 4096))
        return cls(means, np.asarray(sum(part.T @ part for part in parts)))


def _null_space(gram: np.ndarray, is_aliased: np.ndarray) -> np.ndarray:
    """A direction for each aliased column: that column, less its regression on the kept ones."""
    null, norms = np.eye(len(gram))[:, is_aliased], np.sqrt(gram.diagonal()[~is_aliased, None])
    scaled = gram[~is_aliased] / norms
    slopes = np.linalg.solve(scaled[:, ~is_aliased] / norms.T, scaled[:, is_aliased])
    null[~is_aliased] = -slopes / norms
    return null


def share_out(
    estimator: Any, model: Model, scatter: Scatter, first_intercept: float | None = None
) -> None:
    """Shorten `coef_`, in which `model` gave aliased columns 0, and keep every prediction.

    Least squares centres X, so the intercept is no part of the length. L-BFGS ends at the optimum
    nearest to its start, so there the intercept's distance from `first_intercept` counts too.
    """
    means, gram = scatter
    null = _null_space(gram, np.isin(model.names[-len(gram) :], model.aliased))
    directions, distances = null, estimator.coef_.T
    if first_intercept is not None:
        directions = np.vstack([null, -means @ null])
        distances = np.concatenate([distances, [estimator.intercept_ - first_intercept]])
    excess = (null @ lstsq(directions, distances)[0]).T
    estimator.coef_ -= excess
    if estimator.fit_intercept:
        estimator.intercept_ += (excess @ means).astype(estimator.coef_.dtype)
