"""The regressors for counts and amounts."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model

from fastmle.sklearn.handover import NeedsTheirSolver, instead_of
from fastmle.sklearn.least_norm import Scatter, share_out
from fastmle.sklearn.shared import checked, regress


def _fit(estimator: Any, X: Any, y: Any, weights: Any, family: str, **options: Any) -> None:
    X, y, weights = checked(estimator, X, y, weights)
    model = regress(estimator, X, y, weights, estimator.alpha, family=family, **options).model_
    estimator._base_loss = estimator._get_loss()  # scikit-learn's predict and score read this.
    if model.aliased:
        first = estimator._base_loss.link.link(np.average(y, weights=weights))
        share_out(estimator, model, Scatter.of(X, weights, estimator.fit_intercept), first)


class PoissonRegressor(linear_model.PoissonRegressor):
    """As `sklearn.linear_model.PoissonRegressor`."""

    @instead_of(linear_model.PoissonRegressor.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        _fit(self, X, y, sample_weight, "poisson")
        return self


class GammaRegressor(linear_model.GammaRegressor):
    """As `sklearn.linear_model.GammaRegressor`."""

    @instead_of(linear_model.GammaRegressor.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        _fit(self, X, y, sample_weight, "gamma")
        return self


class TweedieRegressor(linear_model.TweedieRegressor):
    """As `sklearn.linear_model.TweedieRegressor`.

    fastmle fits a power of 0 with the identity link, and those from 1 to 2 with the log link. Any
    other is left to scikit-learn's own solver, and has no `model_`.
    """

    @instead_of(linear_model.TweedieRegressor.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.power == 0 and self.link != "log":
            _fit(self, X, y, sample_weight, "linear")
        elif not 1 <= self.power <= 2 or self.link == "identity":
            raise NeedsTheirSolver
        elif self.power in (1, 2):
            _fit(self, X, y, sample_weight, "poisson" if self.power == 1 else "gamma")
        else:
            _fit(self, X, y, sample_weight, "tweedie", power=self.power)
        return self
