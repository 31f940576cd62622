"""The lasso and the elastic net, with a penalty that is chosen by cross-validation."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model

from fastmle.api.fit_path import arguments_of, trace_path
from fastmle.errors import InputError
from fastmle.sklearn.handover import NeedsTheirSolver, instead_of
from fastmle.sklearn.linear import fit_net
from fastmle.sklearn.shared import bounds_of, checked, settings, splits


def _labels(folds: list[Any], is_present: np.ndarray) -> np.ndarray | None:
    """Each row's fold, if every split trains on all the other folds. Otherwise None."""
    labels = np.full(len(is_present), -1, np.int32)
    for k, (train, test) in enumerate(folds):
        if (
            len(train) + len(test) != len(labels)
            or (labels[test] >= 0).any()
            or not is_present[test].any()
        ):
            return None
        labels[test] = k
        if np.bincount(np.append(train, test)).max() > 1:
            return None
    return labels if labels.min() >= 0 else None


def _grid(estimator: Any, ratios: np.ndarray) -> Any:
    """Return the alphas to try, or how many of them."""
    given = estimator.alphas
    # Before scikit-learn 1.9, the count had its own name.
    if given is None or isinstance(given, str):
        given = estimator.n_alphas if isinstance(estimator.n_alphas, int) else 100
    if np.isscalar(given):
        if not ratios.all() or estimator.eps >= 1:  # No grid falls from an alpha that zeroes all.
            raise NeedsTheirSolver
    elif np.asarray(given).dtype.kind not in "iuf" or np.any(np.less(given, 0)):
        raise InputError("alphas must be numbers that are 0 or more.")
    return given


def _errors(
    estimator: Any, X: Any, y: Any, weights: Any, folds: list[Any], given: Any, l1_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the alphas, and the mean squared error by alpha and fold."""
    is_count = np.isscalar(given)
    is_present = np.ones(len(y), bool) if weights is None else weights > 0
    options = {
        "family": "linear",
        "weights": weights,
        "bounds": bounds_of(estimator),
        **settings(estimator),
    }

    def trace(alphas: Any, cv: Any = None, **rows: Any) -> Any:
        own = {"alphas": alphas, "min_ratio": estimator.eps if np.isscalar(alphas) else None}
        return trace_path(
            arguments_of(X, y, l1_ratio, options | rows, cv=cv, groups=None, validation=None, **own)
        )

    wanted: Any = given if is_count else np.maximum(given, 1e-100)
    if (labels := _labels(folds, is_present)) is not None:
        path, scores = trace(wanted, labels)
        # A path takes the folds in the order of their first rows.
        firsts = np.unique(labels[is_present], return_index=True)[1]
        alphas, errors = path.alphas, scores.deviances[firsts.argsort().argsort()]
    else:
        alphas = trace(1)[0].alphas * np.geomspace(1, estimator.eps, given) if is_count else wanted
        every, errors = np.ones(len(y)) if weights is None else weights, []
        for train, test in folds:
            path, held = (
                trace(alphas, weights=every * np.bincount(train, minlength=len(y)))[0],
                X[test],
            )
            squares = ((path.model(i).predict(held) - y[test]) ** 2 for i in range(len(alphas)))
            errors.append([np.average(square, weights=every[test]) for square in squares])
    if is_count and not path.model(-1).coef.any():  # Nothing in the data sets the grid's scale.
        raise NeedsTheirSolver
    return alphas if is_count else np.sort(given)[::-1], np.transpose(errors)


def _fit(estimator: Any, X: Any, y: Any, weights: Any, params: dict[str, Any]) -> None:
    X, y, weights = checked(estimator, X, y, weights)
    ratios = np.atleast_1d(getattr(estimator, "l1_ratio", 1.0))
    grid, folds = _grid(estimator, ratios), splits(estimator, X, y, weights, params)[0]
    found = [_errors(estimator, X, y, weights, folds, grid, ratio) for ratio in ratios.tolist()]
    alphas, errors = map(np.array, zip(*found, strict=True))
    best = np.unravel_index(errors.mean(axis=2).argmin(), alphas.shape)
    is_shared = len(ratios) == 1 or np.ndim(estimator.alphas) == 1
    estimator.alphas_, estimator.mse_path_ = alphas[0] if is_shared else alphas, np.squeeze(errors)
    estimator.alpha_ = alphas[best]
    if hasattr(estimator, "l1_ratio"):
        estimator.l1_ratio_ = ratios[best[0]]
    fit_net(estimator, X, y, weights, float(alphas[best]), ratios[best[0]])


class LassoCV(linear_model.LassoCV):
    """As `sklearn.linear_model.LassoCV`."""

    @instead_of(linear_model.LassoCV.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        _fit(self, X, y, sample_weight, params)
        return self


class ElasticNetCV(linear_model.ElasticNetCV):
    """As `sklearn.linear_model.ElasticNetCV`."""

    @instead_of(linear_model.ElasticNetCV.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        _fit(self, X, y, sample_weight, params)
        return self
