"""Least squares, with a penalty or without."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.linalg import eigvalsh, svdvals
from sklearn import linear_model

from fastmle.api.model import Model, changed, fitted_of
from fastmle.data.readers.sparse import is_sparse
from fastmle.data.sources.weights import UNSTATED
from fastmle.errors import InputError
from fastmle.estimators.base import models_of
from fastmle.fitting.options import WIDE
from fastmle.sklearn.handover import NeedsTheirSolver, instead_of
from fastmle.sklearn.least_norm import Scatter, share_out
from fastmle.sklearn.shared import checked, regress
from fastmle.support.remedies import stock

# A Gram matrix holds squares, so a singular value under this share of the largest is lost in it.
_GRAM_RESOLUTION = 1e-7


def _without_weight_type(model: Model) -> Model:
    """Mark the model as fitted with weights of no stated type, as the caller stated none."""
    why = f"Errors depend on what the weights mean. {stock('choose_a_type')}"
    record = replace(fitted_of(model).record, weight_type=UNSTATED, why_no_cov=why)
    return changed(model, record=record, uncertainty=None)


class LinearRegression(linear_model.LinearRegression):
    """As `sklearn.linear_model.LinearRegression`.

    scikit-learn's own solver finds the solution of least norm, and there is no `model_`, if X has
    more columns than rows, more than 2,000, or a direction that is not null but falls under `tol`.
    """

    model_: Any

    @instead_of(linear_model.LinearRegression.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = checked(self, X, y, sample_weight)
        if X.shape[1] >= min(len(y), WIDE) and not self.positive:
            raise NeedsTheirSolver
        # With precision weights a fit has classical errors, which hold X's singular values.
        model = models_of(regress(self, X, y, weights, 0.0, weight_type="precision"))[0]
        del self.n_iter_
        if not self.positive:
            self._settle_rank(model, X, weights)
        if weights is not None:
            several = isinstance(self.model_, tuple)
            models = tuple(map(_without_weight_type, self.model_ if several else [self.model_]))
            self.model_ = models if several else models[0]
        return self

    def _settle_rank(self, model: Model, X: Any, weights: Any) -> None:
        """Set `rank_` and `singular_`, or hand the fit to scikit-learn if its rank would differ.

        scikit-learn drops each singular value under `tol` times the largest. Our fit stands if that
        drops as many directions as there are aliased columns.
        """
        self.rank_, errors = X.shape[1] - len(model.aliased), fitted_of(model).uncertainty
        if errors and not model.aliased and model.dispersion > 0:
            self.singular_ = model.dispersion**0.5 / svdvals(errors.root[:, 1:])[::-1]
        elif self.tol < _GRAM_RESOLUTION:
            raise NeedsTheirSolver
        else:
            scatter = Scatter.of(X, weights, self.fit_intercept)
            self.singular_ = np.sqrt(eigvalsh(scatter.gram).clip(0))[::-1]
        cut_off = max(self.tol, np.finfo(float).eps) * self.singular_[0]
        if np.count_nonzero(self.singular_ > cut_off) != self.rank_:
            raise NeedsTheirSolver
        if model.aliased:
            share_out(self, model, scatter)


class Ridge(linear_model.Ridge):
    """As `sklearn.linear_model.Ridge`."""

    coef_: np.ndarray
    intercept_: Any
    model_: Any
    n_iter_: Any

    @instead_of(linear_model.Ridge.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = checked(self, X, y, sample_weight)
        alphas = np.ravel(self.alpha) / (len(y) if weights is None else weights.sum() or 1.0)
        if len(alphas) == 1:
            models = self._fit_at(X, y, weights, alphas[0])
        elif y.shape[1:] == alphas.shape:
            fits = [
                (*self._fit_at(X, target, weights, alpha), self.model_, self.coef_, self.intercept_)
                for target, alpha in zip(y.T, alphas, strict=True)
            ]
            models, self.model_, coefs, intercepts = zip(*fits, strict=True)
            self.coef_ = np.array(coefs)
            self.intercept_ = np.array(intercepts) if self.fit_intercept else 0.0
        else:
            raise InputError(f"alpha has {len(alphas)} values. Pass one for each column of y.")
        self.coef_ = self.coef_[0] if y.shape[1:] == (1,) else self.coef_
        self.solver_ = self._their_solver(X)
        counts = [max(1, model.n_iter) for model in models]
        # With its other solvers scikit-learn gives None, which its own check_estimator rejects.
        is_counted = self.solver_ in ("lsqr", "sag", "saga")
        self.n_iter_ = np.array(counts, np.int32) if is_counted else max(counts)
        return self

    def _fit_at(self, X: Any, y: Any, weights: Any, alpha: float) -> tuple[Model, ...]:
        models: tuple[Model, ...] = models_of(regress(self, X, y, weights, alpha))
        if models[0].aliased and not self.positive:
            share_out(self, models[0], Scatter.of(X, weights, self.fit_intercept))
        return models

    def _their_solver(self, X: Any) -> str:
        """Name the solver that scikit-learn would have used."""
        if self.solver == "sag" and is_sparse(X) and self.fit_intercept:
            return "sag" if self.max_iter is None and self.tol > 1e-4 else "sparse_cg"
        if self.solver != "auto":
            return str(self.solver)
        return "lbfgs" if self.positive else "sparse_cg" if is_sparse(X) else "cholesky"


def fit_net(estimator: Any, X: Any, y: Any, weights: Any, alpha: float, l1_ratio: float) -> None:
    models = models_of(regress(estimator, X, y, weights, alpha, l1_ratio))
    if not all(model.history for model in models):  # The solver could take no step.
        raise NeedsTheirSolver
    last = [model.history[-1] for model in models]
    gaps = np.array([row.gap * row.objective for row in last])
    estimator.dual_gap_ = gaps if len(gaps) > 1 else gaps[0]
    if len(gaps) > 1:
        estimator.n_iter_ = [row.iteration for row in last]
    estimator.coef_ = estimator.coef_[0] if y.shape[1:] == (1,) else estimator.coef_


class ElasticNet(linear_model.ElasticNet):
    """As `sklearn.linear_model.ElasticNet`."""

    @instead_of(linear_model.ElasticNet.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        fit_net(self, *checked(self, X, y, sample_weight), self.alpha, self.l1_ratio)
        return self


class Lasso(linear_model.Lasso, ElasticNet):
    """As `sklearn.linear_model.Lasso`."""
