"""Least squares, with a penalty or without."""

from typing import Any, Self

import numpy as np
from scipy.linalg import eigvalsh, lstsq, svdvals
from sklearn import linear_model

from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.sparse import is_sparse
from fastmle.errors import AliasedColumnWarning, InputError, collecting, warn
from fastmle.fitting.options import WIDE
from fastmle.model.record import uncertainty_of
from fastmle.sklearn.shared import checked, regress


def _scatter(X: Any, weights: Any, fit_intercept: bool) -> tuple[np.ndarray, np.ndarray]:
    """The columns' weighted means, or 0 without an intercept, and their Gram matrix about those."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    means = fit_intercept * (weights @ X) / weights.sum()
    if is_sparse(X):
        return means, (X.T @ X.multiply(weights[:, None])).toarray() - weights.sum() * np.outer(
            means, means
        )
    parts = ((X[rows] - means) * np.sqrt(weights[rows, None]) for rows in chunks(len(X), 4096))
    return means, np.asarray(sum(part.T @ part for part in parts))


class LinearRegression(linear_model.LinearRegression):
    """As `sklearn.linear_model.LinearRegression`.

    With more columns than rows, or more than 2,000, scikit-learn's own solver finds the solution of
    least norm, and there is no `model_`.
    """

    coef_: np.ndarray
    intercept_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.__dict__.pop("model_", None)
        given, (X, y, weights) = X, checked(self, X, y, sample_weight)
        if X.shape[1] >= min(len(y), WIDE) and not self.positive:
            return super().fit(given, y, sample_weight)
        with collecting() as concerns:
            model = regress(self, X, y, weights, 0.0)._models[0]
        del self.n_iter_
        for concern in concerns:
            if not isinstance(concern, AliasedColumnWarning):
                warn(concern)
        if self.positive:
            return self
        self.rank_, errors = X.shape[1] - len(model.aliased), uncertainty_of(model)
        if errors and not model.aliased and model.dispersion > 0:
            self.singular_ = model.dispersion**0.5 / svdvals(errors.root[:, 1:])[::-1]
            return self
        means, gram = _scatter(X, weights, self.fit_intercept)
        self.singular_ = np.sqrt(eigvalsh(gram).clip(0))[::-1]
        self._share_out(np.isin(model.names[-len(gram) :], model.aliased), means, gram)
        return self

    def _share_out(self, is_aliased: np.ndarray, means: np.ndarray, gram: np.ndarray) -> None:
        """Of all the coefficients with these predictions, scikit-learn gives those of least
        norm."""
        if not is_aliased.any():
            return
        null, norms = np.eye(len(gram))[:, is_aliased], np.sqrt(gram.diagonal()[~is_aliased, None])
        scaled = gram[~is_aliased] / norms
        null[~is_aliased] = (
            -np.linalg.solve(scaled[:, ~is_aliased] / norms.T, scaled[:, is_aliased]) / norms
        )
        excess = (null @ lstsq(null, self.coef_.T)[0]).T
        self.coef_ -= excess
        if self.fit_intercept:
            self.intercept_ += (excess @ means).astype(self.coef_.dtype)


class Ridge(linear_model.Ridge):
    """As `sklearn.linear_model.Ridge`."""

    coef_: np.ndarray
    intercept_: Any
    model_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = checked(self, X, y, sample_weight)
        alphas = np.ravel(self.alpha) / (len(y) if weights is None else weights.sum() or 1.0)
        if len(alphas) == 1:
            regress(self, X, y, weights, alphas[0])
        elif y.shape[1:] == alphas.shape:
            fits = [
                regress(self, X, its, weights, alpha)
                for its, alpha in zip(y.T, alphas, strict=True)
            ]
            self.coef_, self.intercept_ = (
                np.array([getattr(its, name) for its in fits], X.dtype)
                for name in ("coef_", "intercept_")
            )
            self.model_ = tuple(its._models[0] for its in fits)
        else:
            raise InputError(
                f"alpha has {len(alphas)} values. Pass one, or one for each column of y."
            )
        self.coef_ = self.coef_[0] if y.shape[1:] == (1,) else self.coef_
        self.solver_ = self.solver
        return self


def fit_net(estimator: Any, X: Any, y: Any, weights: Any, alpha: float, l1_ratio: float) -> None:
    last = [
        model.history[-1] for model in regress(estimator, X, y, weights, alpha, l1_ratio)._models
    ]
    gaps = np.array([row.gap * row.objective for row in last])
    estimator.dual_gap_ = gaps if len(gaps) > 1 else gaps[0]
    if len(gaps) > 1:
        estimator.n_iter_ = [row.iteration for row in last]
    estimator.coef_ = estimator.coef_[0] if y.shape[1:] == (1,) else estimator.coef_


class ElasticNet(linear_model.ElasticNet):
    """As `sklearn.linear_model.ElasticNet`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        fit_net(self, *checked(self, X, y, sample_weight), self.alpha, self.l1_ratio)
        return self


class Lasso(linear_model.Lasso, ElasticNet):
    """As `sklearn.linear_model.Lasso`."""
