"""scikit-learn estimators (the `sklearn` extra). They translate arguments, and hold no numerics."""

import math
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy.special import log_expit, log_softmax

from fastmle.data.labels import count_labels, number_labels
from fastmle.data.opening import is_external
from fastmle.data.partitions import is_dask
from fastmle.errors import InputError, listing
from fastmle.families.multinomial import Multinomial
from fastmle.fitting import fit
from fastmle.model import Model
from fastmle.options import SOLVERS, require_choice, require_number
from fastmle.streaming import Stream

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import d2_tweedie_score
    from sklearn.utils import check_array, column_or_1d, compute_class_weight
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("The estimators need scikit-learn. Install the `sklearn` extra.") from error

_THEIR_SOLVERS = ("lbfgs", "liblinear", "newton-cholesky", "sag", "saga")


class _Estimator(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        """l1 and l2."""
        require_number("alpha", self.alpha, lambda alpha: 0 <= alpha < math.inf, "0 or more")
        return self._split(self.alpha, self.l1_ratio)

    @staticmethod
    def _split(strength: float, l1_ratio: float | None) -> tuple[float, float]:
        l1_ratio = 0.0 if l1_ratio is None else l1_ratio
        require_number("l1_ratio", l1_ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1")
        return strength * l1_ratio, strength * (1 - l1_ratio)

    def _checked(self, X: Any, reset: bool) -> Any:
        """Tables and files stay as they are. The kernels find NaN, which saves a read of X."""
        require_choice("solver", self.solver, (*SOLVERS, *_THEIR_SOLVERS))
        if not reset:
            check_is_fitted(self)
        if is_external(X) or is_dask(X):
            return X
        if hasattr(X, "columns"):
            return _without_numeric_categories(
                validate_data(self, X, reset=reset, skip_check_array=True)
            )
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _vectors(self, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray | None]:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        y = check_array(y, ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y")
        if not self.__sklearn_tags__().target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        if sample_weight is None:
            return y, None
        weights = np.asarray(sample_weight, np.float64)
        if weights.shape not in ((), (len(y),)):
            raise InputError(f"sample_weight has shape {weights.shape}. Pass one for each row.")
        return y, np.broadcast_to(weights, len(y))

    def _fit(self, X: Any, y: np.ndarray, weights: Any, start: Any, **options: Any) -> Model:
        total = len(y) if weights is None else weights.sum()
        l1, l2 = self._strengths(total if total > 0 else 1.0)  # `fit` will explain such weights.
        options = {"weight_type": self.weight_type} | options
        return fit(
            X, y, weights=weights, fit_intercept=self.fit_intercept, l1=l1, l2=l2,
            solver=self.solver if self.solver in SOLVERS else "auto",
            tol=1e-20 if self.tol == 0 else self.tol, max_iter=self.max_iter,
            start=start if self.warm_start else None, cov=self.cov,
            random_state=0 if self.random_state is None else self.random_state,
            n_threads=None if self.n_jobs is None else effective_n_jobs(self.n_jobs),
            progress=bool(self.verbose), **options,
        )  # fmt: skip

    @property
    def _models(self) -> tuple[Model, ...]:
        """One for each target."""
        models = getattr(self, "model_", ())
        return models if isinstance(models, tuple) else (models,)

    def _step(self, family: str, X: Any, targets: Any, weights: Any) -> list[Model]:
        fresh = Stream(family, getattr(self, "classes_", None), bool(self.fit_intercept))
        streams = getattr(self, "_streams", None) or [*map(Stream.after, self._models)]
        if streams and len(streams) != len(targets):
            raise InputError(f"y has {len(targets)} columns, and had {len(streams)} before.")
        pairs = zip(streams or [fresh] * len(targets), targets, strict=True)
        self._streams: Any = [stream.step(X, y, weights, self._strengths) for stream, y in pairs]
        return [stream.model for stream in self._streams]

    def _keep(self, model: Model | tuple[Model, ...]) -> Self:
        self.model_ = model
        self.n_features_in_ = len(self._models[0]._layout.columns)
        self.n_iter_: Any = max(1, *(model.n_iter for model in self._models))
        return self


class _Regressor(RegressorMixin, _Estimator):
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
        weight_type: str = "frequency",
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.warm_start, self.random_state, self.n_jobs = warm_start, random_state, n_jobs
        self.verbose, self.cov, self.weight_type = verbose, cov, weight_type

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, (y, weights) = self._checked(X, reset=True), self._vectors(y, sample_weight)
        starts = dict(enumerate(self._models))
        models = [
            self._fit(X, target, weights, starts.get(k), family=self._family)
            for k, target in enumerate(np.atleast_2d(y.T))
        ]
        self._streams = None
        return self._publish(models, y.ndim)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One step of SGD on this batch, from where `fit` or the last batch left off."""
        X, (y, weights) = self._checked(X, not self._models), self._vectors(y, sample_weight)
        return self._publish(self._step(self._family, X, np.atleast_2d(y.T), weights), y.ndim)

    def _publish(self, models: list[Model], ndim: int) -> Self:
        coef, intercept = (
            np.array([m.coef for m in models]),
            np.array([m.intercept for m in models]),
        )
        self.coef_, self.intercept_ = (coef, intercept) if ndim > 1 else (coef[0], intercept[0])
        self.rank_ = coef.shape[1] - len(models[0].aliased)
        return self._keep(models[0] if len(models) == 1 else tuple(models))

    def predict(self, X: Any) -> np.ndarray:
        X = self._checked(X, reset=False)
        means = [model.predict(X) for model in self._models]
        return means[0] if self.coef_.ndim == 1 else np.stack(means, axis=1)


class LinearRegression(_Regressor):
    """Least squares. `alpha` and `l1_ratio` are as in ElasticNet. The fitted Model is `model_`."""

    _family = "linear"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class PoissonRegressor(_Regressor):
    """Counts or rates, with the same arguments as LinearRegression."""

    _family = "poisson"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the deviance that is explained."""
        return float(d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=1))


class LogisticRegression(ClassifierMixin, _Estimator):
    """Two classes or more. By default there is no penalty. The fitted Model is `model_`."""

    def __init__(
        self,
        C: float = math.inf,
        *,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        penalty: str | None = "auto",
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        cov: str | None = "auto",
        weight_type: str = "frequency",
    ) -> None:
        self.C, self.l1_ratio, self.class_weight = C, l1_ratio, class_weight
        self.penalty, self.fit_intercept = penalty, fit_intercept
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.warm_start, self.random_state, self.n_jobs = warm_start, random_state, n_jobs
        self.verbose, self.cov, self.weight_type = verbose, cov, weight_type

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        require_number("C", self.C, lambda C: C > 0, "above 0")
        require_choice("penalty", self.penalty, ("auto", "l1", "l2", "elasticnet", None))
        if self.penalty is None:
            return 0.0, 0.0
        if self.penalty != "auto" and math.isinf(self.C):
            raise InputError(
                f"penalty={self.penalty!r} has no effect with C=inf, which is the default here. "
                "Pass C=1.0 for scikit-learn's default."
            )
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, self.l1_ratio)
        return self._split(1 / (self.C * total_weight), ratio)

    def _weighted(self, y: np.ndarray, weights: Any, classes: np.ndarray, totals: Any) -> Any:
        """The rows' weights times their classes'."""
        if self.class_weight is None:
            return weights
        factors = compute_class_weight(
            self.class_weight, classes=classes, y=classes, sample_weight=totals
        )
        numbers = number_labels(y, {label: k for k, label in enumerate(classes)})
        return factors[numbers.astype(np.intp)] * (1.0 if weights is None else weights)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, (y, weights) = self._checked(X, reset=True), self._vectors(y, sample_weight)
        classes, totals = _find_classes(y, weights)
        options: dict[str, Any] = {"family": "multinomial"}
        if len(classes) <= 2:
            options = {"family": "logistic", "positive": classes[-1]}
        if self.class_weight is not None:  # Such weights are no copies of rows.
            options["weight_type"] = "sampling"
        weights = self._weighted(y, weights, classes, totals)
        model = self._fit(X, y, weights, getattr(self, "model_", None), **options)
        self.classes_, self._streams = classes, None
        return self._publish(model)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One step of SGD on this batch. The first call needs all the `classes`."""
        X, (y, weights) = self._checked(X, not self._models), self._vectors(y, sample_weight)
        if classes is None and not self._models:
            raise InputError("The first call to partial_fit needs `classes`: all the labels in y.")
        if isinstance(self.class_weight, str):
            raise InputError(
                "One batch cannot tell how to balance the classes. Pass class_weight as a dict."
            )
        known = self.classes_ if classes is None else _find_classes(np.asarray(classes), None)[0]
        if len(known) < 2 or (self._models and not np.array_equal(known, self.classes_)):
            raise InputError(
                f"classes={listing(known)} must be two or more, the same in every call."
            )
        _find_classes(y, None)  # A Model would take fractions for proportions.
        self.classes_ = known
        family = "logistic" if len(known) == 2 else "multinomial"
        return self._publish(self._step(family, X, [y], self._weighted(y, weights, known, None))[0])

    def _arranged(self, by_class: Any) -> Any:
        """A last axis in the order of `classes_`. A Model sorts text without case."""
        theirs = self._models[0].classes.tolist()  # type: ignore[union-attr]
        order = [*map(theirs.index, self.classes_.tolist())]
        return by_class if order == sorted(order) else by_class[..., order]

    def _symmetric(self, by_class: Any) -> Any:
        """scikit-learn has no reference class."""
        if not self._models[0]._details.l1:
            by_class = by_class - by_class.mean(axis=-1, keepdims=True)
        return self._arranged(by_class)

    def _publish(self, model: Model) -> Self:
        self._keep(model)
        rows = model._full_params.reshape(-1, model.coef.shape[-1] + 1)
        rows = rows if len(rows) == 1 else self._symmetric(rows.T).T
        self.coef_, self.intercept_ = rows[:, 1:].copy(), rows[:, 0].copy()
        self.n_iter_ = np.array([self.n_iter_], np.int32)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        X = self._checked(X, reset=False)
        eta = self._models[0].linear_predictor(X)
        return eta if eta.ndim == 1 else self._symmetric(eta)

    def predict(self, X: Any) -> np.ndarray:
        X = self._checked(X, reset=False)
        return self._models[0].predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._checked(X, reset=False)
        return self._arranged(self._models[0].predict_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        eta = self.decision_function(X)
        return log_softmax(eta, axis=1) if eta.ndim > 1 else log_expit(np.outer(eta, [-1, 1]))


def _without_numeric_categories(X: Any) -> Any:
    """scikit-learn reads a pandas Categorical of numbers as those numbers."""
    dtypes = X.dtypes.items() if hasattr(X, "iloc") else ()
    numeric = [name for name, t in dtypes if t == "category" and t.categories.dtype.kind in "biuf"]
    return X.astype(dict.fromkeys(numeric, float)) if numeric else X


def _find_classes(y: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """In scikit-learn's order, and the weight of each."""
    labels = count_labels(y, weights, Multinomial.most_labels, skip_absent=False)
    Multinomial.require_discrete(labels)
    classes = np.array(sorted(labels), y.dtype)
    return classes, np.array([labels[label].weight for label in classes])
