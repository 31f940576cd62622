"""What the estimators share: checks on input, and the translation of their arguments."""

import math
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from fastmle import errors
from fastmle.api.fit import fit
from fastmle.api.model import Model, fitted_of
from fastmle.data.readers.arrays import as_array
from fastmle.data.readers.opening import is_external
from fastmle.data.readers.pairing import require_one_order, row_labels
from fastmle.data.readers.sparse import is_sparse
from fastmle.data.sources.dask import is_dask
from fastmle.errors import InputError, collecting, warn
from fastmle.estimators.formulas import own_outcomes, with_formula
from fastmle.estimators.online import Stream
from fastmle.fitting.options import SOLVERS
from fastmle.support.checks import require_choice, require_number
from fastmle.support.remedies import Vocabulary, speaking, spelt, stock

_THEIR_SOLVERS = ("lbfgs", "liblinear", "newton-cholesky", "sag", "saga")


# How every estimator words the stock remedies in its messages.
_REMEDIES = {
    "or_drop_from_fit": "",
    "or_fill": "",
    "or_allow_missing": "",
    "or_name_a_column": "",
    "leave_out": "leave it out of X",
    "make_category": 'give it the dtype "category"',
    "keep_spellings": 'give a column of X the dtype "category", or number the classes of y',
    "keep_predictor": "pass X as a matrix of numbers",
}
Method = TypeVar("Method", bound=Callable[..., Any])


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on either fastmle's or scikit-learn's catches it."""


def as_theirs(concern: Warning) -> Warning:
    return (
        ConvergenceWarning(str(concern))
        if isinstance(concern, errors.ConvergenceWarning)
        else concern
    )


def in_own_words(method: Method) -> Method:
    """Make the remedies in a method's errors and warnings name the estimator's arguments."""

    @wraps(method)
    def respelt(self: Any, *arguments: Any, **options: Any) -> Any:
        own = _REMEDIES | self.penalty_remedies
        if "missing" in vars(self):
            own["or_drop_from_fit"] = ', or pass missing="indicator"'
        if self.formula:
            own |= {
                "leave_out": "leave it out of the formula",
                "make_category": "write it in factor()",
            }
        with speaking(Vocabulary(own=own)):
            return method(self, *arguments, **options)

    return cast(Method, respelt)


class Estimator(BaseEstimator):
    penalty_remedies: ClassVar[dict[str, str]] = {
        "some_penalty": "alpha=1e-4",
        "no_penalty": "alpha=0",
        "more_penalty": "a larger alpha",
    }
    # The top-level estimators take these as arguments.
    formula: str | None = None
    missing: str = "raise"
    monotone: Any = None
    bounds: Any = None

    @property
    def _model_options(self) -> dict[str, Any]:
        """The model's options that were given."""
        given = {name: getattr(self, name) for name in ("formula", "missing", "monotone", "bounds")}
        given["missing"] = None if self.missing == "raise" else self.missing
        return {name: value for name, value in given.items() if value is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle lacks the arguments that were added after it was made. They take defaults."""
        super().__setstate__(type(self)().get_params() | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None and self.missing != "indicator"
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        """Return the penalty strengths, l1 and l2."""
        require_number("alpha", self.alpha, lambda alpha: 0 <= alpha < math.inf, "0 or more")
        return self._split(self.alpha, self.l1_ratio)

    def _split(self, strength: float, l1_ratio: float | None) -> tuple[float, float]:
        l1_ratio = 0.0 if l1_ratio is None else l1_ratio
        require_number("l1_ratio", l1_ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1")
        if l1_ratio and not strength:
            raise InputError(
                f"{spelt('l1_ratio', l1_ratio)} would be ignored, as there is no penalty by "
                f"default. Pass one, such as {stock('some_penalty')}, or leave out "
                f"{spelt('l1_ratio')}."
            )
        return strength * l1_ratio, strength * (1 - l1_ratio)

    def _checked(self, X: Any, reset: bool) -> Any:
        """Validate X, leaving tables and files as they are. The kernels find NaN, saving a read."""
        require_choice("solver", self.solver, (*SOLVERS, *_THEIR_SOLVERS))
        if not reset:
            check_is_fitted(self)
        if is_external(X) or is_dask(X) or (isinstance(X, Mapping) and not is_sparse(X)):
            return X
        if self.formula and not reset:  # It finds its own columns, whatever else X has.
            return X
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        _refuse_mask(X, "X")
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _vectors(self, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray | None]:
        y = own_outcomes(self.formula, X) if y is None and self.formula else y
        require_paired(X, y, sample_weight)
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
        options = {"weight_type": self.weight_type} | self._model_options | options
        outcomes = with_formula(options.pop("formula"), X, y) if "formula" in options else y
        # `fit` will explain weights that have no positive total.
        strengths, used = self._strengths(total if total > 0 else 1.0), None
        while strengths != used:  # C is for a sum over the rows, and some may be dropped.
            with collecting() as concerns:
                l1, l2 = used = strengths
                model = self._solve(X, outcomes, weights, start, **{"l1": l1, "l2": l2} | options)
            if model.n_dropped:
                strengths = self._strengths(fitted_of(model).record.outcome_sums[0])
        for concern in concerns:
            warn(as_theirs(concern))
        return model

    def _solve(self, X: Any, y: Any, weights: Any, start: Any, **options: Any) -> Model:
        return fit(
            X,
            y,
            weights=weights,
            fit_intercept=self.fit_intercept,
            solver=self.solver if self.solver in SOLVERS else "auto",
            tol=1e-20 if self.tol == 0 else self.tol,
            max_iter=self.max_iter,
            start=start if self.warm_start else None,
            cov=self.cov,
            random_state=0 if self.random_state is None else self.random_state,
            n_threads=self._n_threads,
            progress=bool(self.verbose),
            **options,
        )

    @property
    def _n_threads(self) -> int | None:
        return None if self.n_jobs is None else int(effective_n_jobs(self.n_jobs))

    @property
    def _unseen(self) -> str:
        """The `unseen` option to predict with. "raise" becomes "zero" for a wide, aliased matrix.

        scikit-learn demands predictions from a matrix with more columns than rows, and nearly every
        new row breaks the aliasing of such a fit.
        """
        model = models_of(self)[0]
        if self.unseen != "raise" or not model.aliased:
            return str(self.unseen)
        terms, record = fitted_of(model).terms, fitted_of(model).record
        is_wide = (record.sample.n_rows or model.n_obs) < len(model.names)
        return "zero" if is_wide and not terms.levels else "raise"

    def _step(self, family: str, X: Any, targets: Any, weights: Any) -> list[Model]:
        if options := [*self._model_options]:
            raise InputError(
                f"partial_fit cannot take {spelt(options[0])}. Leave it out, or use fit."
            )
        fresh = Stream(family, getattr(self, "classes_", None), bool(self.fit_intercept))
        streams = getattr(self, "_streams", None) or [*map(Stream.after, models_of(self))]
        if streams and len(streams) != len(targets):
            raise InputError(f"y has {len(targets)} columns, and had {len(streams)} before.")
        pairs = zip(streams or [fresh] * len(targets), targets, strict=True)
        unseen = "zero" if self.unseen == "zero" else "raise"  # Nothing can be learnt from NaN.
        with speaking(or_unseen_nan=""):
            self._streams: Any = [
                stream.step(X, y, weights, self._strengths, unseen) for stream, y in pairs
            ]
        return [stream.model for stream in self._streams]

    def _keep(self, model: Model | tuple[Model, ...]) -> Self:
        self.model_ = model
        if not (self.formula and hasattr(self, "n_features_in_")):
            self.n_features_in_ = len(fitted_of(models_of(self)[0]).terms.columns)
        self.n_iter_: Any = max(1, *(model.n_iter for model in models_of(self)))
        return self


def models_of(estimator: Any) -> tuple[Model, ...]:
    """Return an estimator's Models: one for each target, or none before a fit."""
    models = getattr(estimator, "model_", ())
    return models if isinstance(models, tuple) else (models,)


def _refuse_mask(values: Any, name: str) -> None:
    """Refuse masked values, as scikit-learn's checks would drop the mask and use what it hid."""
    if np.ma.isMaskedArray(values):
        as_array(values, name)


def require_paired(X: Any, y: Any, sample_weight: Any) -> None:
    """Refuse masks, and a pandas index in another order. Conversion to arrays would hide both."""
    for name, values in ("y", y), ("sample_weight", sample_weight):
        require_one_order({"X": row_labels(X), name: row_labels(values)})
        _refuse_mask(values, name)
