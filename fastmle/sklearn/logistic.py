"""LogisticRegression, and the same with a C that is chosen by cross-validation."""

import inspect
from copy import copy
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn import linear_model
from sklearn.metrics import get_scorer
from sklearn.utils import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_method_params

from fastmle import estimators
from fastmle.api.fit_path import fit_path
from fastmle.api.model import Model, changed
from fastmle.data.readers.sparse import is_sparse
from fastmle.sklearn.handover import NeedsTheirSolver, instead_of, review_arguments
from fastmle.sklearn.least_norm import Scatter, share_out
from fastmle.sklearn.shared import checked, fit_ours, settings, splits

# In a path, this stands for an infinite C.
_LARGEST_C = 1e15
# Bound now, because a program may put the drop-ins in their place in scikit-learn's module.
_Theirs, _TheirsCV = linear_model.LogisticRegression, linear_model.LogisticRegressionCV


def _prepared(estimator: Any, X: Any, y: Any, weights: Any) -> tuple[Any, np.ndarray, Any]:
    X, y, weights = checked(estimator, X, y, weights)
    check_classification_targets(y)
    estimator.classes_ = np.unique(y)
    is_against_rest = (
        estimator.solver == "liblinear" or getattr(estimator, "multi_class", "") == "ovr"
    )
    if is_against_rest and len(estimator.classes_) > 2:
        raise NeedsTheirSolver
    return X, y, weights


def _l1_ratio(penalty: str | None, given: float | None) -> float:
    return {"l1": 1.0, "l2": 0.0, None: 0.0}.get(penalty, given or 0.0)


def _penalises_intercept(estimator: Any) -> bool:
    return bool(estimator.solver == "liblinear" and estimator.fit_intercept)


def _columns(estimator: Any, X: Any) -> Any:
    """Return X, plus a constant column for liblinear, whose intercept is that coefficient."""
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
    """Return a row for each class: its coefficients, and then any intercept."""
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


def _share_out(estimator: Any, model: Model, X: Any, weights: Any) -> None:
    if model.aliased and not _penalises_intercept(estimator):
        share_out(estimator, model, Scatter.of(X, weights, estimator.fit_intercept), 0.0)


class LogisticRegression(linear_model.LogisticRegression):
    """As `sklearn.linear_model.LogisticRegression`."""

    model_: Model

    @instead_of(linear_model.LogisticRegression.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        review_arguments(_Theirs.fit, self)
        X, y, weights = _prepared(self, X, y, sample_weight)
        penalty = getattr(self, "penalty", "deprecated")
        C, ratio = np.inf if penalty is None else self.C, _l1_ratio(penalty, self.l1_ratio)
        ours = _ours(self, estimators.LogisticRegression, C, ratio, class_weight=self.class_weight)
        fit_ours(self, ours, _columns(self, X), y, weights)
        dtype = np.float64 if self.solver == "liblinear" else X.dtype
        _publish(self, _rows(self, ours).astype(dtype), X.shape[1])
        _share_out(self, ours.model_, X, weights)
        return self


class _AtManyCs(estimators.LogisticRegression):
    """A model that is fitted at many values of C. Its own C is 1."""

    def path(self, X: Any, y: Any, weights: Any, Cs: np.ndarray) -> Any:
        """Yields itself, fitted at each C in turn."""
        self._Cs = np.minimum(Cs, _LARGEST_C)
        classes = self.fit(X, y, weights).model_.classes  # type: ignore[union-attr]
        for position in Cs.argsort().argsort():
            yield self._publish(changed(self._path.model(position), classes=classes))

    def _solve(self, X: Any, y: Any, weights: Any, start: Any, **options: Any) -> Model:
        strength = options.pop("l1") + options.pop("l2")
        self._path = fit_path(
            X,
            y,
            weights=weights,
            l1_ratio=self.l1_ratio,
            alphas=strength / self._Cs,
            **settings(self),
            **options,
        )
        return self._path.model(0)


class LogisticRegressionCV(linear_model.LogisticRegressionCV):
    """As `sklearn.linear_model.LogisticRegressionCV`."""

    def _scorer(self) -> Any:
        """Return the scorer. A metric that takes `labels` gets them, as a fold may lack a class."""
        scorer = get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring)
        if not hasattr(scorer, "_score_func"):
            return scorer
        takes, known = inspect.signature(scorer._score_func).parameters, {}
        if "labels" in takes:
            known["labels"] = self.classes_
        # As in scikit-learn, a metric with no `labels` takes 1 for the positive class, if it can.
        if (
            "pos_label" in takes
            and len(self.classes_) == 2
            and (known or 1 not in [*self.classes_])
        ):
            known["pos_label"] = self.classes_[1]
        if known:
            scorer = copy(scorer)
            scorer._kwargs = known | scorer._kwargs
        return scorer

    def _score_paths(self, X: Any, y: Any, weights: Any, ratios: list[float], params: Any) -> Any:
        """Return the scores, the iterations and the rows of coefficients, by fold, ratio and C."""
        folds, metadata = splits(self, X, y, weights, params)
        if metadata is None or self.scoring in (None, "warn"):
            metadata = {} if weights is None else {"sample_weight": weights}
        scorer, columns, found = self._scorer(), _columns(self, X), []
        weights = self._weighted(y, weights)
        judge = _Theirs(solver=self.solver)
        judge.classes_ = self.classes_
        for train, test in folds:
            own, held = weights * np.bincount(train, minlength=len(y)), X[test]
            extras = _check_method_params(X, metadata, test)
            for ratio in ratios:
                path = _ours(self, _AtManyCs, 1.0, ratio).path(columns, y, own, self.Cs_)
                for judge.C, ours in zip(self.Cs_, path, strict=True):
                    _publish(judge, rows := _rows(self, ours), X.shape[1])
                    found.append((scorer(judge, held, y[test], **extras), ours.n_iter_[0], rows))
        shape = len(folds), len(ratios), len(self.Cs_)
        return [np.reshape(part, shape + np.shape(part[0])) for part in zip(*found, strict=True)]

    def _weighted(self, y: np.ndarray, weights: Any) -> np.ndarray:
        """Multiply the weights by the class weights, which are balanced once, on all the rows."""
        weights = np.ones(len(y)) if weights is None else weights
        if self.class_weight != "balanced":
            return np.asarray(weights * compute_sample_weight(self.class_weight, y))
        totals = np.bincount(numbers := self.classes_.searchsorted(y), weights)
        return np.asarray(weights * totals.mean() / np.where(totals > 0, totals, 1.0)[numbers])

    @instead_of(linear_model.LogisticRegressionCV.fit)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        review_arguments(_TheirsCV.fit, self, **params)
        X, y, weights = _prepared(self, X, y, sample_weight)
        if isinstance(self.class_weight, dict) and not {*self.class_weight} <= {*self.classes_}:
            raise NeedsTheirSolver  # scikit-learn's error names the keys that are not classes.
        has_ratios = not isinstance(self.l1_ratios, str | None)
        self.l1_ratios_ = np.array(self.l1_ratios if has_ratios else [None])
        penalty = getattr(self, "penalty", "deprecated")
        ratios = [_l1_ratio(penalty, given) for given in self.l1_ratios_]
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
        if self.refit:
            _share_out(self, ours.model_, X, weights)
        self.C_, self.l1_ratio_ = float(C), float(ratio)
        self.scores_, self.n_iter_, self.coefs_paths_ = scores, n_iter, paths
        # Versions that have `penalty` and lack this argument are the older ones.
        if getattr(self, "use_legacy_attributes", hasattr(self, "penalty")):
            self._as_legacy(has_ratios)
        return self

    def _as_legacy(self, has_ratios: bool) -> None:
        """Reshape the attributes as before scikit-learn 1.10, with an entry for each class."""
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
