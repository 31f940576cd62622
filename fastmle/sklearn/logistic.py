"""LogisticRegression, and the same with a C that is chosen by cross-validation."""

import inspect
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn import linear_model
from sklearn.metrics import get_scorer
from sklearn.utils import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from fastmle import estimators
from fastmle.data.readers.sparse import is_sparse
from fastmle.errors import InputError
from fastmle.model import Model
from fastmle.paths.api import fit_path
from fastmle.sklearn.shared import checked, fit_ours, quiet_paths, settings, splits

# In a path, this stands for an infinite C.
_LARGEST_C = 1e15


def _prepared(estimator: Any, X: Any, y: Any, weights: Any) -> tuple[Any, np.ndarray, Any]:
    X, y, weights = checked(estimator, X, y, weights)
    check_classification_targets(y)
    estimator.classes_ = np.unique(y)
    is_against_rest = (
        estimator.solver == "liblinear" or getattr(estimator, "multi_class", "") == "ovr"
    )
    if is_against_rest and len(estimator.classes_) > 2:
        raise InputError(
            "The 'liblinear' solver does not support multiclass classification, and nor is there "
            "multi_class='ovr'. Use another solver, or wrap this in a OneVsRestClassifier."
        )
    return X, y, weights


def _l1_ratio(penalty: str | None, given: float | None) -> float:
    if penalty == "elasticnet" and given is None:
        raise InputError("penalty='elasticnet' needs an l1_ratio. Pass one from 0 to 1.")
    return {"l1": 1.0, "l2": 0.0, None: 0.0}.get(penalty, given or 0.0)


def _penalises_intercept(estimator: Any) -> bool:
    return bool(estimator.solver == "liblinear" and estimator.fit_intercept)


def _columns(estimator: Any, X: Any) -> Any:
    """liblinear's intercept is the coefficient of a constant column."""
    if not _penalises_intercept(estimator):
        return X
    constant = np.full((X.shape[0], 1), estimator.intercept_scaling, X.dtype)
    return scipy.sparse.hstack([X, constant], "csr") if is_sparse(X) else np.hstack([X, constant])


def _ours(estimator: Any, kind: Any, C: float, l1_ratio: float, **options: Any) -> Any:
    options |= settings(estimator) | (
        {"fit_intercept": False} if _penalises_intercept(estimator) else {}
    )
    return kind(C, l1_ratio=l1_ratio * bool(np.inf > C), warm_start=True, **options)


def _rows(estimator: Any, ours: Any) -> np.ndarray:
    """Each class's coefficients, and then any intercept."""
    if _penalises_intercept(estimator):
        return np.column_stack(
            [ours.coef_[:, :-1], ours.coef_[:, -1] * estimator.intercept_scaling]
        )
    return np.column_stack([ours.coef_, ours.intercept_]) if estimator.fit_intercept else ours.coef_


def _publish(estimator: Any, rows: np.ndarray, n_columns: int) -> None:
    estimator.coef_, estimator.intercept_ = (
        rows[:, :n_columns].copy(),
        rows[:, n_columns:].sum(axis=1),
    )


class LogisticRegression(linear_model.LogisticRegression):
    """As `sklearn.linear_model.LogisticRegression`."""

    model_: Model

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = _prepared(self, X, y, sample_weight)
        penalty = getattr(self, "penalty", "deprecated")
        C, ratio = np.inf if penalty is None else self.C, _l1_ratio(penalty, self.l1_ratio)
        ours = _ours(self, estimators.LogisticRegression, C, ratio, class_weight=self.class_weight)
        fit_ours(self, ours, _columns(self, X), y, weights)
        _publish(self, _rows(self, ours).astype(X.dtype), X.shape[1])
        return self


class _AtManyCs(estimators.LogisticRegression):
    """Its own C is 1."""

    def path(self, X: Any, y: Any, weights: Any, Cs: np.ndarray) -> Any:
        """Yields itself, fitted at each C in turn."""
        self._Cs = np.minimum(Cs, _LARGEST_C)
        with quiet_paths():
            classes = self.fit(X, y, weights).model_.classes  # type: ignore[union-attr]
        for position in Cs.argsort().argsort():
            yield self._publish(replace(self._path.model(position), classes=classes))

    def _solve(
        self, X: Any, y: Any, weights: Any, start: Any, l1: float, l2: float, options: Any
    ) -> Model:
        self._path = fit_path(
            X,
            y,
            weights=weights,
            l1_ratio=self.l1_ratio,
            alphas=(l1 + l2) / self._Cs,
            **settings(self),
            **options,
        )
        return self._path.model(0)


class LogisticRegressionCV(linear_model.LogisticRegressionCV):
    """As `sklearn.linear_model.LogisticRegressionCV`."""

    def _score_paths(self, X: Any, y: Any, weights: Any, ratios: list[float], params: Any) -> Any:
        """By fold, ratio and C: the scores, the iterations, and the rows of coefficients."""
        (folds, metadata), columns, found = (
            splits(self, X, y, weights, params),
            _columns(self, X),
            [],
        )
        scorer = copy(get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring))
        takes = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
        if hasattr(
            scorer, "_kwargs"
        ):  # A fold may lack a class, and the positive one need not be 1.
            known = {"labels": self.classes_} | (
                {"pos_label": self.classes_[1]} if len(self.classes_) == 2 else {}
            )
            scorer._kwargs = {
                name: its for name, its in known.items() if name in takes
            } | scorer._kwargs
        if metadata is None:
            metadata = {"sample_weight": weights} if "sample_weight" in takes else {}
        judge, weights = linear_model.LogisticRegression(), self._weighted(y, weights)
        judge.classes_ = self.classes_
        for train, test in folds:
            own, held = weights * np.bincount(train, minlength=len(y)), X[test]
            extras = {
                name: np.asarray(values)[test]
                for name, values in metadata.items()
                if values is not None
            }
            for ratio in ratios:
                for ours in _ours(self, _AtManyCs, 1.0, ratio).path(columns, y, own, self.Cs_):
                    _publish(judge, rows := _rows(self, ours), X.shape[1])
                    found.append((scorer(judge, held, y[test], **extras), ours.n_iter_[0], rows))
        shape = len(folds), len(ratios), len(self.Cs_)
        return [np.reshape(its, shape + np.shape(its[0])) for its in zip(*found, strict=True)]

    def _weighted(self, y: np.ndarray, weights: Any) -> np.ndarray:
        """Classes are balanced once, on all the rows."""
        weights = np.ones(len(y)) if weights is None else weights
        if self.class_weight != "balanced":
            return np.asarray(weights * compute_sample_weight(self.class_weight, y))
        totals = np.bincount(numbers := self.classes_.searchsorted(y), weights)
        return np.asarray(weights * totals.mean() / np.where(totals > 0, totals, 1.0)[numbers])

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        X, y, weights = _prepared(self, X, y, sample_weight)
        has_ratios = not isinstance(self.l1_ratios, str | None)
        self.l1_ratios_ = np.array(self.l1_ratios if has_ratios else [None])
        ratios = [_l1_ratio(getattr(self, "penalty", "deprecated"), its) for its in self.l1_ratios_]
        self.Cs_ = (
            np.logspace(-4, 4, self.Cs)
            if isinstance(self.Cs, int | np.integer)
            else np.array(self.Cs, float)
        )
        scores, n_iter, paths = self._score_paths(X, y, weights, ratios, params)
        by_C = scores.swapaxes(1, 2).reshape(len(scores), -1)  # A tie goes to the earlier C.
        places = np.divmod(
            by_C.sum(axis=0, keepdims=True).argmax(axis=1) if self.refit else by_C.argmax(axis=1),
            len(ratios),
        )
        C, ratio = self.Cs_[places[0]].mean(), np.take(ratios, places[1]).mean()
        if self.refit:
            ours = _ours(self, estimators.LogisticRegression, C, ratio)
            fit_ours(
                self,
                ours,
                _columns(self, X),
                y,
                self._weighted(y, weights) if self.class_weight else weights,
            )
            rows = _rows(self, ours)
        else:
            rows = paths[np.arange(len(paths)), places[1], places[0]].mean(axis=0)
        _publish(self, rows, X.shape[1])
        self.C_, self.l1_ratio_ = float(C), float(ratio)
        self.scores_, self.n_iter_, self.coefs_paths_ = scores, n_iter, paths
        # Versions that have `penalty` and lack this argument are the older ones.
        if getattr(self, "use_legacy_attributes", hasattr(self, "penalty")):
            self._as_legacy(has_ratios)
        return self

    def _as_legacy(self, has_ratios: bool) -> None:
        """The shapes before scikit-learn 1.10, in which each class has its own."""
        labels = self.classes_[int(len(self.classes_) == 2) :]

        def arranged(values: Any) -> Any:
            return values.swapaxes(1, 2) if has_ratios else values[:, 0]

        paths: Any = self.coefs_paths_
        found: dict[str, Any] = {
            "scores_": dict.fromkeys(labels, arranged(self.scores_)),
            "coefs_paths_": {label: arranged(paths[..., k, :]) for k, label in enumerate(labels)},
            "n_iter_": arranged(self.n_iter_)[None],
            "C_": np.full(len(labels), self.C_),
            "l1_ratio_": np.full(
                len(labels), self.l1_ratio_ if has_ratios or not self.refit else None
            ),
        }
        self.__dict__.update(found)
