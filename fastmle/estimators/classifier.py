"""LogisticRegression, for two classes or more."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import compute_class_weight

from fastmle.api.model import Model, changed, fitted_of
from fastmle.data.terms.labels import count_labels, number_labels
from fastmle.errors import InputError, listing
from fastmle.estimators.base import Estimator, in_own_words, models_of, require_paired
from fastmle.families.multinomial import Multinomial
from fastmle.support.checks import require_choice, require_number

# For a class that has no weight: its probability, and how far its score lies below the others.
_LEAST_SHARE, _ABSENT = 1e-15, 750.0
_WEIGHED_COPIES = (
    "They cannot be computed for frequency weights with `class_weight`. Leave that out, or repeat "
    "the rows in place of `sample_weight`."
)


class LogisticRegression(ClassifierMixin, Estimator):
    """Two classes or more. By default there is no penalty. The fitted Model is `model_`."""

    penalty_remedies: ClassVar[dict[str, str]] = {
        "some_penalty": "C=1.0",
        "no_penalty": "C=np.inf",
        "more_penalty": "a smaller C",
    }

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
        weight_type: str | None = None,
        unseen: str = "raise",
        formula: str | None = None,
        missing: str = "raise",
        monotone: Any = None,
        bounds: Any = None,
    ) -> None:
        self.C, self.l1_ratio, self.class_weight = C, l1_ratio, class_weight
        self.penalty, self.fit_intercept = penalty, fit_intercept
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.warm_start, self.random_state, self.n_jobs = warm_start, random_state, n_jobs
        self.verbose, self.cov, self.weight_type = verbose, cov, weight_type
        self.unseen, self.formula, self.missing = unseen, formula, missing
        self.monotone, self.bounds = monotone, bounds

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        require_number("C", self.C, lambda C: C > 0, "above 0")
        require_choice("penalty", self.penalty, ("auto", "l1", "l2", "elasticnet", None))
        if self.penalty is None and math.isfinite(self.C):
            raise InputError(f"penalty=None would ignore C={self.C}. Leave out one of the two.")
        if self.penalty not in ("auto", None) and math.isinf(self.C):
            raise InputError(
                f"penalty={self.penalty!r} has no effect with C=inf, which is the default here. "
                "Pass C=1.0 for scikit-learn's default."
            )
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "", self.l1_ratio)
        if self.l1_ratio and (ratio != self.l1_ratio or self.penalty is None):
            raise InputError(
                f"penalty={self.penalty!r} would ignore l1_ratio={self.l1_ratio}. Leave out one of "
                "the two."
            )
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise InputError("penalty='elasticnet' needs a ratio. Pass one, such as l1_ratio=0.5.")
        return self._split(1 / (self.C * total_weight), ratio)

    def _weighted(self, y: np.ndarray, weights: Any, classes: np.ndarray, totals: Any) -> Any:
        """Multiply each row's weight by the weight of its class."""
        if self.class_weight is None:
            return weights
        with np.errstate(divide="ignore"):
            factors = compute_class_weight(
                self.class_weight, classes=classes, y=classes, sample_weight=totals
            )
        factors[np.isinf(factors)] = 0.0  # To balance a class that has no weight.
        numbers = number_labels(y, {label: k for k, label in enumerate(classes)})
        return factors[numbers.astype(np.intp)] * (1.0 if weights is None else weights)

    @in_own_words
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the optimum, with standard errors in `model_` if there is no penalty."""
        X, (y, weights) = self._checked(X, reset=True), self._vectors(X, y, sample_weight)
        classes, totals = _find_classes(y, weights)
        weights = self._weighted(y, weights, classes, totals)
        options: dict[str, Any] = {"family": "multinomial"}
        if len(classes) <= 2:
            options = {"family": "logistic", "positive": classes[-1]}
        # Class weights are sampling weights. Their product with copies of rows has no type.
        has_class_weights, has_weights = self.class_weight is not None, sample_weight is not None
        weighs_copies = has_class_weights and has_weights and self.weight_type == "frequency"
        if has_class_weights:
            is_typed = not has_weights or self.weight_type not in (None, "frequency")
            options["weight_type"] = "sampling" if is_typed else None
        present = classes if weights is None else classes[_find_classes(y, weights)[1] > 0]
        start = getattr(self, "model_", None)
        if len(present) == 1 < len(classes):  # Every row gets the least share of another class.
            options |= {"family": "logistic", "positive": None, "weight_type": "sampling"}
            model = self._fit(X, np.full(len(y), _LEAST_SHARE), weights, None, **options)
            model = changed(model, classes=np.append(present, classes[classes != present[0]][:1]))
        else:  # A bootstrap sample may leave a class with no weight.
            where = weights > 0 if 0 < len(present) < len(classes) else None
            model = self._fit(X, y, weights, start, where=where, **options)
        if weighs_copies and not (record := fitted_of(model).record).is_penalised:
            model = changed(model, record=replace(record, why_no_cov=_WEIGHED_COPIES))
        self.classes_, self._streams = classes, None
        return self._publish(model)

    @in_own_words
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One step of SGD on this batch. The first call needs all the `classes`."""
        X, (y, weights) = self._checked(X, not models_of(self)), self._vectors(X, y, sample_weight)
        if classes is None and not models_of(self):
            raise InputError("The first call to partial_fit needs `classes`: all the labels in y.")
        if isinstance(self.class_weight, str):
            raise InputError(
                "One batch cannot tell how to balance the classes. Pass class_weight as a dict."
            )
        known = self.classes_ if classes is None else _find_classes(np.asarray(classes), None)[0]
        if len(known) < 2 or (models_of(self) and not np.array_equal(known, self.classes_)):
            raise InputError(
                f"classes={listing(known)} must be two or more, the same in every call."
            )
        _find_classes(y, None)  # A Model would take fractions for proportions.
        self.classes_ = known
        family = "logistic" if len(known) == 2 else "multinomial"
        return self._publish(self._step(family, X, [y], self._weighted(y, weights, known, None))[0])

    def _scores(self, eta: np.ndarray, floor: Any = None) -> np.ndarray:
        """Turn the Model's linear predictors, on a last axis, into scikit-learn's scores.

        scikit-learn has no reference class, and its order of text labels is case-sensitive. A class
        with no weight gets `floor`.
        """
        model, ours = models_of(self)[0], self.classes_.tolist()
        theirs = model.classes.tolist()  # type: ignore[union-attr]
        if model.params.ndim == 1:
            if len(ours) == 2:
                return eta if theirs == ours else -eta
            eta = np.stack([0 * eta, eta], axis=-1)
        if not fitted_of(model).record.l1:
            eta = eta - eta.mean(axis=-1, keepdims=True)
        floor = eta.min(axis=-1) - _ABSENT if floor is None else floor
        return self._arranged(eta, floor)

    def _arranged(self, by_class: Any, absent: Any) -> Any:
        """Put the last axis in the order of `classes_`. A class the Model lacks gets `absent`."""
        ours, theirs = self.classes_.tolist(), models_of(self)[0].classes.tolist()  # type: ignore[union-attr]
        if ours == theirs:
            return by_class
        columns = [by_class[..., theirs.index(k)] if k in theirs else absent for k in ours]
        return np.stack(np.broadcast_arrays(*columns), axis=-1)

    def _publish(self, model: Model) -> Self:
        self._keep(model)
        self.coef_ = np.array(self._scores(model.coef.T, 0.0).T, order="C", ndmin=2)
        intercepts = self._scores(np.array([model.intercept]), -_ABSENT)
        self.intercept_ = intercepts.ravel()
        self.n_iter_ = np.array([self.n_iter_], np.int32)
        return self

    @in_own_words
    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class or, with more classes, a score for each."""
        X = self._checked(X, reset=False)
        return self._scores(models_of(self)[0].linear_predictor(X, unseen=self._unseen))

    @in_own_words
    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        X = self._checked(X, reset=False)
        return models_of(self)[0].predict(X, unseen=self._unseen)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose class is predicted."""
        require_paired(X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    @in_own_words
    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`."""
        X = self._checked(X, reset=False)
        probabilities = models_of(self)[0].predict_proba(X, unseen=self._unseen)
        return self._arranged(probabilities, 0 * probabilities[:, 0])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, accurate in the tails."""
        eta = self.decision_function(X)
        return log_softmax(eta, axis=1) if eta.ndim > 1 else log_expit(np.outer(eta, [-1, 1]))


def _find_classes(y: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return y's classes in scikit-learn's order, and the total weight of each."""
    labels = count_labels(y, weights, Multinomial.most_labels, skip_absent=False)
    Multinomial.require_discrete(labels)
    classes = np.array(sorted(labels), y.dtype)
    return classes, np.array([labels[label].weight for label in classes])
