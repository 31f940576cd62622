"""scikit-learn estimators (the `sklearn` extra). They translate arguments, and hold no numerics."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError("The estimators need scikit-learn. Install the `sklearn` extra.") from error

from fastmle.estimators.classifier import LogisticRegression
from fastmle.estimators.regressors import LinearRegression, PoissonRegressor

__all__ = ["LinearRegression", "LogisticRegression", "PoissonRegressor"]
