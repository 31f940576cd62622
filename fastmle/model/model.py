"""The fitted distribution p(y | x)."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial, wraps
from itertools import repeat
from types import MappingProxyType
from typing import Any, TypedDict, TypeVar, Unpack, cast

import numpy as np

from fastmle.data.readers.arrays import require_finite, unusable
from fastmle.data.readers.table import Coded, is_absent
from fastmle.data.sources.dask import is_dask
from fastmle.data.terms.new_data import Matcher, NewRows
from fastmle.data.terms.roles import as_column
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError
from fastmle.families import FAMILIES, Classifier, Family
from fastmle.inference.wald import Uncertainty
from fastmle.kernels.kinds import Kind
from fastmle.model import state
from fastmle.model.record import FitRecord
from fastmle.model.summary import Summary, summarise
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.checks import generator, require_choice, require_number
from fastmle.support.history import Iteration

Method = TypeVar("Method", bound=Callable[..., Any])


class NewData(TypedDict, total=False):
    """The options of every method that takes X."""

    offset: Any
    missing: str
    unseen: str


def _by_partition(method: Method) -> Method:
    """For a Dask X, the method returns a lazy Dask array."""

    @wraps(method)
    def dispatch(self: "Model", X: Any, *args: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *args, **options)
        from fastmle.data.sources.dask.predict import lazily

        given = inspect.signature(method).bind(self, X, *args, **options)
        given.apply_defaults()
        options = dict([*given.arguments.items()][2:-1]) | given.arguments["options"]
        vectors = {name: options.pop(name) for name in ("y", "offset") if name in options}
        methods: Any = repeat(partial(method, self, **options))
        if "random_state" in options:
            seed = int(generator(options["random_state"]).integers(2**63))
            methods = (partial(f, random_state=[seed, k]) for k, f in enumerate(methods))
        return lazily(methods, X, vectors, "nan" in map(options.get, ("missing", "unseen")))

    return cast(Method, dispatch)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. It is immutable and picklable, and holds none of the data.

    Methods that take X match a table's columns by name, and give one result a row, in a lazy
    Dask array for a Dask X. They take:

    - `offset`. A model fitted with one reuses its column, or else requires it. 0 opts out.
    - `missing`: "raise", or "nan" for a missing result in an incomplete row.
    - `unseen`, for a level not met in training: "raise", "nan", or "zero" for no contribution.
    """

    family: str
    names: tuple[str, ...]
    params: np.ndarray
    classes: np.ndarray | None
    n_obs: float
    df_resid: float
    loglik: float
    deviance: float
    null_deviance: float
    sigma: float | None
    sigma_unbiased: float | None
    converged: bool
    n_passes: float
    history: tuple[Iteration, ...]
    aliased: tuple[str, ...]
    separated: tuple[str, ...]
    _terms: Terms
    _record: FitRecord
    _uncertainty: Uncertainty | None
    n_dropped: int = 0

    def __post_init__(self) -> None:
        for array in (self.params, self.classes):
            if array is not None:
                array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        remark = "" if self.converged else ", not converged"
        size = f"{self.params.size} parameters, {self.n_obs:,} observations"
        return f"<fastmle.Model: {self.family}, {size}{remark}>"

    @property
    def _family(self) -> Family:
        return FAMILIES[self.family]

    @property
    def levels(self) -> Mapping[str, tuple[Any, ...]]:
        return MappingProxyType(dict(self._terms.levels))

    @property
    def coef(self) -> np.ndarray:
        return self.params[..., int(self._record.fit_intercept) :]

    @property
    def intercept(self) -> Any:
        """A float or, for a multinomial model, one for each class."""
        values = (
            self.params[..., 0] if self._record.fit_intercept else np.zeros(self.params.shape[:-1])
        )
        return values if values.ndim else float(values)

    @property
    def _full_params(self) -> np.ndarray:
        """Class by class, each with an intercept."""
        return np.column_stack([np.atleast_1d(self.intercept), np.atleast_2d(self.coef)]).ravel()

    @property
    def n_iter(self) -> int:
        return len(self.history)

    # Inference.

    @property
    def _n_estimated(self) -> int:
        return round(self.n_obs - self.df_resid) + (self.sigma is not None)

    @property
    def aic(self) -> float:
        return 2 * self._n_estimated - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_obs) * self._n_estimated - 2 * self.loglik

    @property
    def r2(self) -> float:
        return 1 - self.deviance / self.null_deviance if self.null_deviance else math.nan

    @property
    def _errors(self) -> Uncertainty:
        if self._uncertainty is None:
            raise InputError(f"This model has no standard errors. {self._record.why_no_cov}")
        return self._uncertainty

    @property
    def cov(self) -> np.ndarray:
        return self._errors.cov()

    @property
    def stderr(self) -> np.ndarray:
        return self._errors.stderr().reshape(self.params.shape)

    @property
    def statistics(self) -> np.ndarray:
        """params / stderr: the t or z values."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.params / self.stderr)

    @property
    def pvalues(self) -> np.ndarray:
        return self._errors.pvalues(self.statistics)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Wald intervals, with the shape of `params` and a last axis of 2."""
        return self._around(self.params, self.stderr, level)

    def _around(self, centre: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
        require_number("level", level, lambda level: 0 < level < 1, "between 0 and 1, such as 0.95")
        half_width = self._errors.critical_value(level) * stderr
        return np.stack([centre - half_width, centre + half_width], axis=-1)

    def summary(self, exponentiate: bool = False, level: float = 0.95) -> Summary:
        """A table that prints, and renders in a notebook. `exponentiate` gives ratios."""
        return summarise(self, exponentiate, level)

    def save(self, path: Any) -> None:
        """Write the model as JSON, for `fastmle.load`. The file is replaced atomically."""
        state.save(self, path)

    # Prediction.

    def _stream(
        self,
        X: Any,
        y: Any = None,
        keep: Sequence[str] = (),
        *,
        offset: Any = None,
        missing: str = "raise",
        unseen: str = "raise",
    ) -> Iterator[tuple[NewRows, np.ndarray]]:
        """Each chunk of X, with its linear predictors."""
        require_choice("missing", missing, ("raise", "nan"))
        require_choice("unseen", unseen, ("raise", "nan", "zero"))
        matcher = Matcher(
            self._terms, self._record.has_offset, self._family.has_labels, unseen, keep
        )
        if (
            offset is not None
            and "offset" in self._family.refuses
            and not np.array_equal(offset, 0)
        ):
            raise InputError(f"A {self.family} model cannot take offset. Leave it out.")
        request = Request(Kind.EACH_ETA, None, self._full_params, np.zeros(self.coef.shape[-1]))
        for rows in matcher.rows(X, y, offset):
            eta = each_row(rows.block, request)
            if not np.isfinite(eta).all():
                rows.require_finite(allow_nan=missing == "nan")
            yield rows, eta

    @_by_partition
    def linear_predictor(self, X: Any, **options: Unpack[NewData]) -> np.ndarray:
        """X @ coef + intercept + offset. A multinomial model gives one column for each class."""
        pieces = [eta for _, eta in self._stream(X, **options)]
        return _joined(pieces) if pieces else np.zeros((0, *self.params.shape[:-1]))

    def _labels(self, numbers: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return numbers
        labels = self.classes[np.where(unknown, 0, numbers).astype(np.intp)]
        if unknown.any():
            numeric = labels.dtype.kind in "iuf"
            labels = labels.astype(float if numeric else object)
            labels[unknown] = np.nan if numeric else None
        return np.asarray(labels)

    def _classifier(self, what: str) -> Classifier:
        if not isinstance(self._family, Classifier):
            raise InputError(
                f"{what} needs classes, and this model is {self.family}. Use predict(X)."
            )
        return self._family

    def _decide(self, eta: np.ndarray, threshold: float | None) -> np.ndarray:
        """The mean, or the number of the class."""
        family = self._family
        if threshold is None:
            return family.decide(eta) if isinstance(family, Classifier) else family.mean(eta)
        probabilities = self._classifier("`threshold`").probabilities(eta)
        if probabilities.shape[1] > 2:
            raise InputError("`threshold` needs two classes. Apply your costs to predict_proba(X).")
        require_number("threshold", threshold, lambda p: 0 <= p <= 1, "a probability")
        return probabilities[:, 1] > threshold

    @_by_partition
    def predict(
        self, X: Any, *, threshold: float | None = None, **options: Unpack[NewData]
    ) -> np.ndarray:
        """The Bayes-optimal answer: the mean, or the most probable label.

        If a false positive costs a and a false negative b, pass `threshold` = a / (a + b).
        """
        eta = self.linear_predictor(X, **options)
        return self._labels(self._decide(eta, threshold), unknown_rows(eta))

    @_by_partition
    def predict_proba(self, X: Any, **options: Unpack[NewData]) -> np.ndarray:
        """One column for each of `classes`."""
        return self._classifier("predict_proba").probabilities(self.linear_predictor(X, **options))

    def _scores(
        self, X: Any, y: Any, **options: Unpack[NewData]
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """By chunk, each row's linear predictor and coded y."""
        if y is None:
            raise InputError("y is None. Pass the outcomes, or the name of their column.")
        for rows, eta in self._stream(X, y, **options):
            given, coded = rows.y, np.zeros(len(eta))
            may_lack = isinstance(given, Coded) or given.dtype.kind in "fO"
            unknown = is_absent(as_column(given)) if may_lack else np.zeros(len(eta), bool)
            if not unknown.any():
                coded = self._family.encode(given, self.classes)
            elif options.get("missing") == "nan":
                coded[~unknown], eta[unknown] = (
                    self._family.encode(given[~unknown], self.classes),
                    np.nan,
                )
            else:
                raise unusable(f"y at row {rows.first_row + unknown.argmax()}", None)
            require_finite(coded, "y")
            yield eta, coded

    @_by_partition
    def log_prob(self, X: Any, y: Any, **options: Unpack[NewData]) -> np.ndarray:
        """log p(y | x) for each row."""
        scores = self._scores(X, y, **options)
        return _joined([self._family.log_prob(eta, coded, self.sigma) for eta, coded in scores])

    def _summed_scores(self, X: Any, y: Any, **options: Unpack[NewData]) -> np.ndarray:
        family, n_obs, log_prob, score = self._family, 0, 0.0, 0.0
        for eta, coded in self._scores(X, y, **options):
            if (unknown := unknown_rows(eta)).any():
                eta, coded = eta[~unknown], coded[~unknown]
            n_obs += len(eta)
            log_prob += float(family.log_prob(eta, coded, self.sigma).sum())
            if isinstance(family, Classifier):
                score += float(family.hits(eta, coded).sum())
            else:
                score += float(((coded - family.mean(eta)) ** 2).sum())
        return np.array([n_obs, log_prob, score])

    def evaluate(self, X: Any, y: Any, **options: Unpack[NewData]) -> dict[str, float]:
        """`n_obs`, the mean `log_prob`, and `accuracy` or `rmse`, over the complete rows."""
        if is_dask(X):
            from fastmle.data.sources.dask.predict import total

            vectors = {"y": y, "offset": options.pop("offset", None)}
            sums = total(partial(self._summed_scores, **options), X, vectors)
        else:
            sums = self._summed_scores(X, y, **options)
        n_obs, log_prob, score = sums.tolist()
        if not n_obs:
            raise InputError("There are no complete rows to evaluate. Check X and y.")
        last = (
            {"rmse": math.sqrt(score / n_obs)}
            if self.classes is None
            else {"accuracy": score / n_obs}
        )
        return {"n_obs": int(n_obs), "log_prob": log_prob / n_obs, **last}

    @_by_partition
    def sample(self, X: Any, random_state: Any = None, **options: Unpack[NewData]) -> np.ndarray:
        """One draw of y for each row."""
        eta = self.linear_predictor(X, **options)
        return self._labels(
            self._family.draw(eta, self.sigma, generator(random_state)), unknown_rows(eta)
        )

    @_by_partition
    def interval(
        self, X: Any, level: float = 0.95, kind: str = "mean", **options: Unpack[NewData]
    ) -> np.ndarray:
        """Bounds on each row's mean or, with kind="observation", on a new y of a linear model."""
        require_choice("kind", kind, ("mean", "observation"))
        if self.params.ndim > 1:
            raise InputError("A multinomial model has no one mean to bound. Use conf_int or cov.")
        if kind == "observation" and self.sigma_unbiased is None:
            raise InputError('kind="observation" is for linear models. Use kind="mean".')
        errors, noise = (
            self._errors,
            (self.sigma_unbiased or 0.0) ** 2 if kind == "observation" else 0.0,
        )
        pieces = [
            (eta, errors.predictor_variance(rows.block)) for rows, eta in self._stream(X, **options)
        ]
        eta, variance = (_joined([piece[k] for piece in pieces]) for k in (0, 1))
        return self._family.mean(self._around(eta, np.sqrt(variance + noise), level))


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.zeros(0)])


def unknown_rows(eta: np.ndarray) -> np.ndarray:
    return np.isnan(eta) if eta.ndim == 1 else np.asarray(np.isnan(eta).any(axis=1))


def load(path: Any) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run."""
    return Model(**state.read_fields(path))
