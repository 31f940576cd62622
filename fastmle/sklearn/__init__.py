"""scikit-learn's linear models, fitted by fastmle. Changing the import changes no model.

Each is a subclass that replaces only `fit`. So it has the arguments, defaults, attributes and
predictions of the scikit-learn that is installed. Its `model_` is the fitted `fastmle.Model`.
Every other public name of `sklearn.linear_model` is scikit-learn's own.
"""

from typing import Any

import fastmle.estimators  # noqa: F401  # It explains a missing scikit-learn.
from fastmle.sklearn.export import register_with_skl2onnx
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
register_with_skl2onnx([globals()[name] for name in __all__])


def __getattr__(name: str) -> Any:
    from sklearn import linear_model

    if name not in linear_model.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(linear_model, name)
