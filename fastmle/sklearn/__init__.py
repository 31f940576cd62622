"""scikit-learn's linear models, fitted by fastmle. Changing the import changes no model.

Each is a subclass that replaces only `fit`. So it has the arguments, defaults, attributes and
predictions of the scikit-learn that is installed. Its `model_` is the fitted `fastmle.Model`.
"""

import fastmle.estimators  # noqa: F401  # It explains a missing scikit-learn.
from fastmle.sklearn.linear import ElasticNet, Lasso, LinearRegression, Ridge
from fastmle.sklearn.log_linear import GammaRegressor, PoissonRegressor, TweedieRegressor
from fastmle.sklearn.logistic import LogisticRegression, LogisticRegressionCV
from fastmle.sklearn.validated import ElasticNetCV, LassoCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "Ridge",
    "TweedieRegressor",
]
