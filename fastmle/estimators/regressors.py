"""LinearRegression and PoissonRegressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score

from fastmle.api.model import Model, fitted_of
from fastmle.data.readers.opening import is_external
from fastmle.data.sources.dask import is_dask
from fastmle.estimators.base import Estimator, in_own_words, models_of, require_paired
from fastmle.many.targets import other_targets
from fastmle.passes.threads import thread_limit


class _Regressor(RegressorMixin, Estimator):
    _family: str
    coef_: np.ndarray
    intercept_: Any

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        cov: str | None = "auto",
        weight_type: str | None = None,
        unseen: str = "raise",
        formula: str | None = None,
        missing: str = "raise",
        monotone: Any = None,
        bounds: Any = None,
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.warm_start, self.random_state, self.n_jobs = warm_start, random_state, n_jobs
        self.verbose, self.cov, self.weight_type = verbose, cov, weight_type
        self.unseen, self.formula, self.missing = unseen, formula, missing
        self.monotone, self.bounds = monotone, bounds

    @in_own_words
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the optimum, with standard errors in `model_` if there is no penalty."""
        X, (y, weights) = self._checked(X, reset=True), self._vectors(X, y, sample_weight)
        starts, models, others = dict(enumerate(models_of(self))), list[Model](), dict[int, Model]()
        for k, target in enumerate(targets := np.atleast_2d(y.T)):
            models.append(
                others.get(k) or self._fit(X, target, weights, starts.get(k), family=self._family)
            )
            if (
                k == 0
                and len(targets) > 2
                and not (is_external(X) or is_dask(X) or self._model_options)
            ):
                with thread_limit(self._n_threads):
                    fits = other_targets(fitted_of(models[0]), X, y, weights)
                others = {j: Model(fitted) for j, fitted in fits.items()}
        self._streams = None
        return self._publish(models, y.ndim)

    @in_own_words
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One step of SGD on this batch, from where `fit` or the last batch left off."""
        X, (y, weights) = self._checked(X, not models_of(self)), self._vectors(X, y, sample_weight)
        return self._publish(self._step(self._family, X, np.atleast_2d(y.T), weights), y.ndim)

    def _publish(self, models: list[Model], ndim: int) -> Self:
        coef, intercept = (
            np.array([m.coef for m in models]),
            np.array([m.intercept for m in models]),
        )
        self.coef_, self.intercept_ = (coef, intercept) if ndim > 1 else (coef[0], intercept[0])
        self.rank_ = coef.shape[1] - len(models[0].aliased)
        return self._keep(models[0] if len(models) == 1 else tuple(models))

    @in_own_words
    def predict(self, X: Any) -> np.ndarray:
        """The mean of y."""
        X = self._checked(X, reset=False)
        means = [model.predict(X, unseen=self._unseen) for model in models_of(self)]
        return means[0] if self.coef_.ndim == 1 else np.stack(means, axis=1)


class LinearRegression(_Regressor):
    """Least squares. `alpha` and `l1_ratio` are as in ElasticNet. The fitted Model is `model_`."""

    _family = "linear"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of y's variance that is explained."""
        require_paired(X, y, sample_weight)
        return float(super().score(X, y, sample_weight))


class PoissonRegressor(_Regressor):
    """Counts or rates, with the same arguments as LinearRegression."""

    _family = "poisson"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the deviance that is explained."""
        require_paired(X, y, sample_weight)
        return float(d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=1))
