"""What the subclasses share: scikit-learn's checks on input, and the call of our own estimators."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import validate_data

from fastmle.after.naming import with_names
from fastmle.api.model import Model, fitted_of
from fastmle.data.terms.terms import INTERCEPT
from fastmle.errors import InputError
from fastmle.estimators import LinearRegression
from fastmle.estimators.base import models_of
from fastmle.sklearn.handover import NeedsTheirSolver, step_limit


def checked(estimator: Any, X: Any, y: Any, weights: Any) -> tuple[Any, np.ndarray, Any]:
    """Run scikit-learn's checks on the data. The kernels find NaN in X, which saves a read."""
    X, y = validate_data(
        estimator,
        X,
        y,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        multi_output=estimator.__sklearn_tags__().target_tags.multi_output,
        y_numeric=not is_classifier(estimator),
    )
    if weights is not None:
        weights = np.full(len(y), weights) if np.isscalar(weights) else weights
        weights = check_array(
            weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
        if weights.shape != (len(y),):
            raise InputError(f"sample_weight has shape {weights.shape}. Pass one for each row.")
    return X, y, weights


def settings(estimator: Any) -> dict[str, Any]:
    return {"fit_intercept": estimator.fit_intercept, "max_iter": step_limit(estimator)}


def bounds_of(estimator: Any) -> tuple[int, None] | None:
    return (0, None) if getattr(estimator, "positive", False) else None


def fit_ours(estimator: Any, ours: Any, X: Any, y: Any, weights: Any) -> None:
    """Fit `ours` from any warm start, and keep the result as `model_`, with the column names that
    scikit-learn's checks took from X."""
    if getattr(estimator, "warm_start", False) and hasattr(estimator, "_start"):
        ours.model_ = estimator._start
    estimator._start = estimator.model_ = ours.fit(X, y, weights).model_
    estimator.n_iter_, names = ours.n_iter_, getattr(estimator, "feature_names_in_", None)
    if X.shape[1] != estimator.n_features_in_:  # liblinear's intercept is one more column.
        del estimator.model_
    elif names is not None and INTERCEPT not in names:
        models = tuple(
            Model(with_names(fitted_of(model), tuple(names))) for model in models_of(ours)
        )
        estimator.model_ = models if len(models) > 1 else models[0]


class _AnyFamily(LinearRegression):
    options: dict[str, Any]  # More arguments of `fit`.

    def _solve(self, X: Any, y: Any, weights: Any, start: Any, **options: Any) -> Model:
        return super()._solve(X, y, weights, start, **options | self.options)


def regress(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Any,
    alpha: float,
    l1_ratio: float = 0.0,
    family: str = "linear",
    weight_type: str | None = None,
    **options: Any,
) -> Any:
    """Fit one of our regressors, and copy what it found. `alpha` is for a mean loss."""
    ours = _AnyFamily(
        alpha, l1_ratio=l1_ratio * bool(alpha), warm_start=True, **settings(estimator)
    )
    ours.weight_type = None if weights is None else weight_type
    ours.options = {"family": family, "bounds": bounds_of(estimator), **options}
    fit_ours(estimator, ours, X, y, weights)
    estimator.coef_ = ours.coef_.astype(X.dtype)
    estimator.intercept_ = ours.intercept_.astype(X.dtype) if estimator.fit_intercept else 0.0
    return ours


def splits(
    estimator: Any, X: Any, y: Any, weights: Any, params: dict[str, Any]
) -> tuple[list[Any], Any]:
    """The training and test rows of each split, and any metadata for the scorer."""
    routed = None
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", **params, sample_weight=weights)
    elif params:
        raise NeedsTheirSolver  # scikit-learn's error says how to enable routing.
    cv = estimator.cv
    if cv is None and is_classifier(estimator):  # Five folds need a class of five rows.
        cv = int(np.unique(y, return_counts=True)[1].max().clip(2, 5))
    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    given, rows = (
        splitter.split(X, y, **(routed.splitter.split if routed else {})),
        np.arange(len(y)),
    )
    found = [(rows[train], rows[test]) for train, test in given]  # A split may be two masks.
    return found, routed.scorer.score if routed and "scorer" in routed else None
