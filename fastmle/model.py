"""The fitted distribution p(y | x)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any

import numpy as np

from fastmle.data.arrays import as_numeric_vector, as_vector, require_finite
from fastmle.data.inputs import open_for_prediction
from fastmle.data.labels import is_missing
from fastmle.errors import InputError
from fastmle.families import FAMILIES, Family
from fastmle.inference.uncertainty import Uncertainty
from fastmle.kernels import arguments as kinds
from fastmle.kernels.block import Block, Design
from fastmle.kernels.passes import Request, each_row
from fastmle.options import generator, require_choice, require_number
from fastmle.solvers.trace import Iteration
from fastmle.summary import Summary, summarise


@dataclass(frozen=True)
class Details:
    """How a model was fitted, as far as predictions and summaries need to know."""

    fit_intercept: bool
    named: bool
    has_offset: bool
    weight_type: str | None
    l2: float
    solver: str
    warnings: tuple[str, ...]
    why_no_cov: str


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. It is immutable and picklable, and holds none of the data.

    Methods that take X keep one result for each row. They take an `offset`, which is required if
    the fit had one (0 opts out), and `missing="nan"` for a missing result where a row has NaN.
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
    _details: Details
    _uncertainty: Uncertainty | None
    n_dropped: int = 0

    def __post_init__(self) -> None:
        for array in (self.params, self.classes):
            if array is not None:
                array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        state = "" if self.converged else ", not converged"
        size = f"{len(self.names)} parameters, {self.n_obs:,} observations"
        return f"<fastmle.Model: {self.family}, {size}{state}>"

    @property
    def _family(self) -> Family:
        return FAMILIES[self.family]

    @property
    def levels(self) -> Mapping[str, tuple[Any, ...]]:
        return MappingProxyType({})

    @property
    def coef(self) -> np.ndarray:
        return self.params[int(self._details.fit_intercept) :]

    @property
    def intercept(self) -> float:
        return float(self.params[0]) if self._details.fit_intercept else 0.0

    @property
    def n_iter(self) -> int:
        return len(self.history)

    # Inference.

    @property
    def _n_estimated(self) -> int:
        return len(self.names) - len(self.aliased) + (self.sigma is not None)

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
            raise InputError(f"This model has no standard errors. {self._details.why_no_cov}")
        return self._uncertainty

    @property
    def cov(self) -> np.ndarray:
        return self._errors.cov()

    @property
    def stderr(self) -> np.ndarray:
        return self._errors.stderr()

    @property
    def statistics(self) -> np.ndarray:
        """params / stderr: the t or z values."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.params / self.stderr)

    @property
    def pvalues(self) -> np.ndarray:
        return self._errors.pvalues(self.statistics)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Wald intervals, with shape (parameters, 2)."""
        return self._around(self.params, self.stderr, level)

    def _around(self, centre: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
        require_number("level", level, lambda level: 0 < level < 1, "between 0 and 1, such as 0.95")
        half_width = self._errors.critical_value(level) * stderr
        return np.column_stack([centre - half_width, centre + half_width])

    def summary(self, exponentiate: bool = False, level: float = 0.95) -> Summary:
        """A table that prints, and renders in a notebook. `exponentiate` gives odds ratios."""
        return summarise(self, exponentiate, level)

    # Prediction.

    def _open(self, X: Any, offset: Any) -> Block:
        details = self._details
        matrix = open_for_prediction(X, self.names[int(details.fit_intercept) :], details.named)
        if offset is None and details.has_offset:
            raise InputError(
                "The model was fitted with an offset. Pass offset=..., or offset=0 for none."
            )
        return Block(Design(matrix), offset=as_numeric_vector(offset, "offset", len(matrix)))

    def _eta(self, block: Block, missing: str) -> np.ndarray:
        require_choice("missing", missing, ("raise", "nan"))
        params = np.append(self.intercept, self.coef)
        eta = each_row(block, Request(kinds.EACH_ETA, 0, params, np.zeros(len(self.coef))))
        if not np.isfinite(eta).all():
            names = self.names[int(self._details.fit_intercept) :] if self._details.named else ()
            require_finite(block.design.X, "X", names, allow_nan=missing == "nan")
            require_finite(block.offset, "offset", allow_nan=missing == "nan")
        return eta

    def linear_predictor(self, X: Any, *, offset: Any = None, missing: str = "raise") -> np.ndarray:
        """X @ coef + intercept + offset."""
        return self._eta(self._open(X, offset), missing)

    def _labels(self, numbers: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        assert self.classes is not None
        labels = self.classes[np.where(unknown, 0, numbers).astype(np.intp)]
        if unknown.any():
            numeric = labels.dtype.kind in "iuf"
            labels = labels.astype(float if numeric else object)
            labels[unknown] = np.nan if numeric else None
        return np.asarray(labels)

    def _require_classes(self, what: str) -> None:
        if self.classes is None:
            raise InputError(
                f"{what} needs classes, and this model is {self.family}. Use predict(X)."
            )

    def predict(
        self, X: Any, *, threshold: float | None = None, offset: Any = None, missing: str = "raise"
    ) -> np.ndarray:
        """The Bayes-optimal answer: the mean, or the most probable label.

        If a false positive costs a and a false negative b, pass `threshold` = a / (a + b).
        """
        eta = self.linear_predictor(X, offset=offset, missing=missing)
        if threshold is not None:
            self._require_classes("`threshold`")
            require_number("threshold", threshold, lambda p: 0 <= p <= 1, "a probability")
            return self._labels(self._family.mean(eta) > threshold, np.isnan(eta))
        return (
            self._family.mean(eta) if self.classes is None else self._labels(eta > 0, np.isnan(eta))
        )

    def predict_proba(self, X: Any, *, offset: Any = None, missing: str = "raise") -> np.ndarray:
        """One column for each of `classes`."""
        self._require_classes("predict_proba")
        eta = self.linear_predictor(X, offset=offset, missing=missing)
        return self._family.mean(np.multiply.outer(eta, [-1.0, 1.0]))  # 1 - p would lose the tail.

    def _score(
        self, X: Any, y: Any, offset: Any = None, missing: str = "raise"
    ) -> tuple[np.ndarray, ...]:
        """Each row's linear predictor, coded y and loss."""
        eta = self.linear_predictor(X, offset=offset, missing=missing)
        y = as_vector(y, "y", len(eta))
        if missing == "nan" and y.dtype.kind in "fO":
            unknown = np.isnan(y) if y.dtype.kind == "f" else np.array([*map(is_missing, y)], bool)
            y = np.where(unknown, 0 if self.classes is None else self.classes[0], y)
            eta[unknown] = np.nan
        y = self._family.encode(y, self.classes)
        require_finite(y, "y")
        block = Block(Design(np.empty((len(y), 0))), y, offset=eta)
        return (
            eta,
            y,
            each_row(block, Request(kinds.EACH_LOSS, self._family.code, np.zeros(1), np.zeros(0))),
        )

    def log_prob(self, X: Any, y: Any, *, offset: Any = None, missing: str = "raise") -> np.ndarray:
        """log p(y | x) for each row."""
        return self._family.log_prob(self._score(X, y, offset, missing)[2], self.sigma)

    def evaluate(
        self, X: Any, y: Any, *, offset: Any = None, missing: str = "raise"
    ) -> dict[str, float]:
        """`n_obs`, the mean `log_prob`, and `accuracy` or `rmse`, over the complete rows."""
        eta, y, loss = self._score(X, y, offset, missing)
        if np.isnan(eta).any():
            eta, y, loss = (values[~np.isnan(eta)] for values in (eta, y, loss))
        if not len(eta):
            raise InputError("There are no complete rows to evaluate. Check X and y.")
        scores = {
            "n_obs": len(eta),
            "log_prob": float(self._family.log_prob(loss, self.sigma).mean()),
        }
        if self.classes is None:
            return scores | {"rmse": math.sqrt(np.mean((y - self._family.mean(eta)) ** 2))}
        return scores | {"accuracy": float(np.where(eta > 0, y, 1.0 - y).mean())}

    def sample(
        self, X: Any, random_state: Any = None, *, offset: Any = None, missing: str = "raise"
    ) -> np.ndarray:
        """One draw of y for each row."""
        eta = self.linear_predictor(X, offset=offset, missing=missing)
        draws = self._family.draw(eta, self.sigma, generator(random_state))
        return draws if self.classes is None else self._labels(draws, np.isnan(eta))

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        offset: Any = None,
        missing: str = "raise",
    ) -> np.ndarray:
        """Bounds on each row's mean or, with kind="observation", on a new y of a linear model."""
        require_choice("kind", kind, ("mean", "observation"))
        if kind == "observation" and self.sigma_unbiased is None:
            raise InputError('kind="observation" is for linear models. Use kind="mean".')
        block = self._open(X, offset)
        eta, variance = self._eta(block, missing), self._errors.predictor_variance(block)
        if kind == "observation" and self.sigma_unbiased is not None:
            variance += self.sigma_unbiased**2
        return self._family.mean(self._around(eta, np.sqrt(variance), level))
