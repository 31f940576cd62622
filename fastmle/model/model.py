"""The fitted distribution p(y | x)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np

from fastmle._pickles import Fields, restore
from fastmle.absorbed.effects import Effects
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError
from fastmle.families import Family, choose_family
from fastmle.inference.wald import Uncertainty
from fastmle.model import file, margins, state
from fastmle.model.anova import anova
from fastmle.model.hypotheses import HypothesisTest, joint_test
from fastmle.model.metrics import evaluate
from fastmle.model.naming import chosen_names
from fastmle.model.predict import draws, intervals, log_probs, predictions, probabilities
from fastmle.model.reading import (
    RowOptions,
    fitted_rows,
    given_rows,
    with_outcome,
    with_precisions,
    with_weights,
)
from fastmle.model.record import FitRecord, refuse_absorbed
from fastmle.model.rows import NewData, new_data, reduce_rows
from fastmle.model.summary import Summary, summarise
from fastmle.support.checks import generator, require_choice
from fastmle.support.history import Iteration
from fastmle.support.table import Table

if TYPE_CHECKING:
    from fastmle.model.influence import Influence

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. It is immutable and picklable, and holds none of the data.

    Methods that take X match a table's columns by name, and give one result a row, in a lazy
    Dask array for a Dask X. They take:

    - `offset` and `exposure`. By default they are the fit's own columns. One that is given takes
      the place of the fit's, however that was written: offset=0 or exposure=1 gives a rate.
    - `missing`: "raise", or "nan" for a missing result in an incomplete row. That is NaN, or None
      for a label that is no number. Methods that average over rows then skip it, as they do by
      default if the fit dropped such rows.
    - `unseen`, for a level not met in training or a row that breaks an aliasing: "raise", "nan",
      or "zero" for no contribution, which is the reference level where there is one.

    Where y or `weights` is left out, it is the fit's own column, outcome or trials. weights=1
    counts each row once. `marginal_effects`, `average_prediction`, `influence` and `profile_int`
    use the rows that the fit would keep. There `where` takes the place of the fit's, and
    where=True takes all rows.

    Attributes:
        family: Its name.
        names: Of the parameters: "Intercept", and then the columns', which for an array are x0, x1
            and so on.
        params: The estimates. A multinomial model has a row of them for each class.
        classes: The labels of y, with any positive class last. None if y is a quantity.
        n_obs: The rows that were fitted or, with frequency weights, the sum of those.
        n_dropped: The incomplete rows that were left out.
        deviance: Twice the loss, beyond that of a perfect fit.
        null_deviance: That of the model with no columns, which keeps any intercept and offset.
        converged: Whether the fit is shown to be within its accuracy, at a finite optimum.
        n_passes: The rows of X that were read, samples included, over the rows of X.
        history: A named tuple for each iteration: `iteration`, `objective`, `gap` and `n_passes`.
        aliased: The parameters that were left out, as earlier columns determine theirs.
        separated: Those that have no finite estimate.
    """

    family: str
    names: tuple[str, ...]
    params: np.ndarray
    classes: np.ndarray | None
    n_obs: float
    _df_resid: float
    _loglik: float
    deviance: float
    null_deviance: float
    _sigma: float | None
    _sigma_unbiased: float | None
    converged: bool
    n_passes: float
    history: tuple[Iteration, ...]
    aliased: tuple[str, ...]
    separated: tuple[str, ...]
    _terms: Terms
    _record: FitRecord
    _uncertainty: Uncertainty | None
    n_dropped: int = 0
    _dispersion: float = 1.0
    _alias_checks: np.ndarray | None = None
    _theta_stderr: float | None = None  # None unless theta was estimated.
    _effects: Effects | None = None

    def __post_init__(self) -> None:
        if isinstance(self._terms, Fields):  # Releases pickled a Model as its first 20 fields.
            vars(self).update(state.fields_from(state.from_released_fields(vars(self))))
        for array in (self.params, self.classes):
            if array is not None:
                array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("model", state.state_of(self))

    def __repr__(self) -> str:
        remark = "" if self.converged else ", not converged"
        size = f"{self.params.size} parameters, {self.n_obs:,} observations"
        return f"<fastmle.Model: {self.family}, {size}{remark}>"

    @cached_property
    def _family(self) -> Family:
        family = choose_family(self.family, **self._record.family_options)
        return family.at(self.params[..., : self._n_intercepts])

    @cached_property
    def _n_intercepts(self) -> int:
        return len(self.names) - sum(term.width for term in self._terms.terms)

    @cached_property
    def _pruned(self) -> "Model":
        """Without the terms that a lasso has set to 0."""
        if not self._record.l1:
            return self
        terms, columns = self._terms.only_in_use(np.count_nonzero(np.atleast_2d(self.coef), axis=0))
        kept = np.r_[: self._n_intercepts, self._n_intercepts + columns]
        names = tuple(self.names[j] for j in kept.tolist())
        return replace(
            self, names=names, params=self.params[..., kept], _terms=terms, _uncertainty=None
        )

    @property
    def theta(self) -> float | None:
        """A negative binomial's, as it was given or estimated. It is infinite for Poisson."""
        return getattr(self._family, "theta", None)

    @property
    def power(self) -> float | None:
        """A Tweedie model's."""
        return getattr(self._family, "power", None)

    @property
    def thresholds(self) -> np.ndarray | None:
        """An ordinal model's, which are its first parameters."""
        return self.params[: self._n_intercepts] if hasattr(self._family, "thresholds") else None

    @property
    def levels(self) -> Mapping[str, tuple[Any, ...]]:
        """Each category's levels, by variable."""
        return MappingProxyType(dict(self._terms.levels))

    @property
    def formula(self) -> str | None:
        """Its text, or None."""
        return self._terms.recipe.formula

    @property
    def terms(self) -> Mapping[str, tuple[str, ...]]:
        """The names of each term's parameters. Without a formula, each column is a term."""
        return MappingProxyType({label: term.names for label, term in self._terms.by_label()})

    @property
    def fixed_effects(self) -> Mapping[str, Mapping[Any, float]]:
        """Each absorbed factor's effect at each level, which is a tuple for an interaction."""
        factors = self._effects.factors if self._effects else ()
        return MappingProxyType({its.name: MappingProxyType(its.by_level) for its in factors})

    @property
    def coef(self) -> np.ndarray:
        """`params` without the intercept or thresholds."""
        return self.params[..., self._n_intercepts :]

    @property
    def intercept(self) -> Any:
        """A float or, for a multinomial model, one for each class. An ordinal model's is 0."""
        has_one = self._record.fit_intercept and self.thresholds is None
        values = self.params[..., 0] if has_one else np.zeros(self.params.shape[:-1])
        return values if values.ndim else float(values)

    @property
    def n_iter(self) -> int:
        """The rows of `history`."""
        return len(self.history)

    # Inference.

    def _given_weight_type(self, name: str, value: T) -> T:
        require_stated(self._record.weight_type, f"`{name}`")
        return value

    @property
    def edf(self) -> float:
        """The effective number of coefficients, absorbed effects among them.

        It counts those that were estimated or, with a ridge, is the trace of (H + S)⁻¹H.
        """
        count = self.n_obs - self._df_resid
        return count if self._record.l2 or math.isnan(count) else round(count)

    @property
    def df_resid(self) -> float:
        """`n_obs` less `edf`."""
        return self._given_weight_type("df_resid", self._df_resid)

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all its constants. NaN for a Tweedie or quasi model."""
        return self._given_weight_type("loglik", self._loglik)

    @property
    def sigma(self) -> float | None:
        """A linear model's residual SD by maximum likelihood, and else None."""
        return None if self._sigma is None else self._given_weight_type("sigma", self._sigma)

    @property
    def sigma_unbiased(self) -> float | None:
        """As `sigma`, with `df_resid` in place of `n_obs`."""
        return None if self.sigma is None else self._sigma_unbiased

    @property
    def dispersion(self) -> float:
        """Pearson's χ² / `df_resid` where one is estimated, and else 1."""
        if not self._family.dispersion.is_estimated:
            return self._dispersion
        return self._given_weight_type("dispersion", self._dispersion)

    @property
    def theta_stderr(self) -> float | None:
        """The standard error of `theta`, if that was estimated."""
        error = self._theta_stderr
        return None if error is None else self._given_weight_type("theta_stderr", error)

    @property
    def _n_estimated(self) -> float:
        return self.edf + self._family.dispersion.is_parameter + (self._theta_stderr is not None)

    @property
    def aic(self) -> float:
        """As R's, so a dispersion or theta that was estimated counts as a parameter."""
        return 2 * self._n_estimated - 2 * self._given_weight_type("aic", self._loglik)

    @property
    def bic(self) -> float:
        """With parameters counted as in `aic`."""
        loglik = self._given_weight_type("bic", self._loglik)
        return math.log(self.n_obs) * self._n_estimated - 2 * loglik

    @property
    def r2(self) -> float:
        """1 - deviance / null_deviance."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance else math.nan

    @property
    def _errors(self) -> Uncertainty:
        if self._uncertainty is None:
            raise InputError(f"This model has no standard errors. {self._record.why_no_cov}")
        return self._uncertainty

    @property
    def cov(self) -> np.ndarray:
        """The covariance of `params`, class by class. Without one, an InputError says how to get
        it."""
        return self._errors.cov()

    @property
    def stderr(self) -> np.ndarray:
        """Shaped like `params`. NaN if aliased, separated, at a bound or not measured."""
        return self._errors.stderr().reshape(self.params.shape)

    @property
    def statistics(self) -> np.ndarray:
        """params / stderr: the t or z values."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.params / self.stderr)

    @property
    def pvalues(self) -> np.ndarray:
        """Two-sided, from t or the normal distribution, as the summary shows."""
        return self._errors.pvalues(self.statistics)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Wald intervals, with the shape of `params` and a last axis of 2."""
        return self._errors.around(self.params, self.stderr, level)

    def summary(
        self, exponentiate: bool = False, level: float = 0.95, *, keep: Any = None, drop: Any = None
    ) -> Summary:
        """A table that prints, and renders in a notebook. `exponentiate` gives ratios.

        `keep` and `drop` choose its rows, by the names of terms, parameters or columns.
        """
        return summarise(self, exponentiate, level, chosen_names(self, keep, drop))

    def save(self, path: Any) -> None:
        """Write the model as JSON, for `fastmle.load`. The file is replaced atomically."""
        file.write_state(state.state_of(self), path)

    # Prediction.

    def linear_predictor(self, X: Any, **options: Unpack[RowOptions]) -> np.ndarray:
        """X @ coef + intercept + offset. A multinomial model gives one column for each class."""
        return reduce_rows(new_data(self, X, **options), NewData.eta)

    def predict(
        self, X: Any, *, threshold: float | None = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """The Bayes-optimal answer: the mean, or the most probable label.

        If a false positive costs a and a false negative b, pass `threshold` = a / (a + b).
        """
        return reduce_rows(new_data(self, X, **options), partial(predictions, threshold))

    def predict_proba(self, X: Any, **options: Unpack[RowOptions]) -> np.ndarray:
        """One column for each of `classes`."""
        return reduce_rows(new_data(self, X, **options), probabilities)

    def log_prob(
        self, X: Any, y: Any = None, *, weights: Any = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """log p(y | x) for each row. Precision weights divide the dispersion."""
        data = with_outcome(new_data(self, X, **options), y)
        return reduce_rows(with_precisions(data, weights), log_probs)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        metrics: Any = None,
        by: Any = None,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> Any:
        """A dict of `n_obs`, the mean `log_prob`, `accuracy` or `rmse`, and any more `metrics`.

        Args:
            metrics: Any of "auc", "ks", "brier", "gini", "deviance", "mae" and
                "actual_over_expected".
            by: A column's name, a list of them or a label for each row. The result is then a
                `Table`.
            where: The rows to use, as in `fit`. The fit's own does not apply.
        """
        data = with_weights(with_outcome(given_rows(self, X, where, **options), y), weights)
        return evaluate(replace(data, by=by), metrics)

    def sample(
        self,
        X: Any,
        random_state: Any = None,
        *,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> np.ndarray:
        """One draw of y for each row. Precision weights divide the dispersion."""
        # Each partition gets a generator of its own, from one seed and its number.
        seed = int(generator(random_state).integers(2**63)) if is_dask(X) else random_state
        data = with_precisions(new_data(self, X, **options), weights)
        return reduce_rows(data, partial(draws, seed))

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> np.ndarray:
        """Bounds on each row's mean or, with kind="observation", on a new y of a linear model.

        Precision weights divide the variance of a new y.
        """
        require_choice("kind", kind, ("mean", "observation"))
        refuse_absorbed(self, "interval")
        if not self._family.has_one_mean:
            title = self._family.title.capitalize()
            raise InputError(f"{title} has no one mean to bound. Use conf_int or cov.")
        if kind == "observation" and not self._family.dispersion.is_variance:
            raise InputError('kind="observation" is for linear models. Use kind="mean".')
        data, noise = new_data(self, X, **options), 0.0
        if kind == "observation":
            data, noise = with_precisions(data, weights), self.dispersion
        return reduce_rows(data, partial(intervals, level, noise))

    # After the fit.

    def test(self, *hypotheses: str) -> HypothesisTest:
        """Wald's joint test of some linear restrictions, such as "a = b" and "2 * c = 1".

        A term's name alone means that all its parameters are 0. The statistic is F where single
        tests use t, and else χ².
        """
        return joint_test(self, hypotheses)

    def anova(self) -> Table:
        """Wald's type II test of each term: after all the others that do not contain it."""
        return anova(self)

    def profile_int(
        self,
        X: Any,
        y: Any = None,
        names: Any = None,
        level: float = 0.95,
        *,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> np.ndarray:
        """Profile-likelihood intervals, shaped like `conf_int`, from the rows that were fitted.

        `names` chooses parameters or terms. Under `firth`, the penalised likelihood is profiled.
        """
        from fastmle.model.profile_likelihood import profile_int

        data = with_weights(with_outcome(given_rows(self, X, where, **options), y), weights)
        return profile_int(fitted_rows(data, where), names, level)

    def marginal_effects(
        self,
        X: Any,
        variables: Any = None,
        at: Any = None,
        by: Any = None,
        *,
        level: float = 0.95,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> Table:
        """The average slope of the mean in each raw column, through every term that uses it.

        For a category it is the average difference of each level from the reference, and for a
        number that is only 0 or 1 it is the difference 1 - 0.

        Args:
            variables: The columns. By default all.
            at: Values to set in every row, such as {"age": [30, 50]}. Each combination is taken.
            by: A column's name, a list of them or a label for each row, for averages in groups.
        """
        data = fitted_rows(with_weights(given_rows(self, X, where, **options), weights), where)
        return margins.marginal_effects(replace(data, by=by), variables, at, level)

    def average_prediction(
        self,
        X: Any,
        at: Any = None,
        by: Any = None,
        *,
        level: float = 0.95,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> Table:
        """The mean of the rows' predictions, with `at` and `by` as in `marginal_effects`."""
        data = fitted_rows(with_weights(given_rows(self, X, where, **options), weights), where)
        return margins.average_prediction(replace(data, by=by), at, level)

    def residuals(
        self,
        X: Any,
        y: Any = None,
        kind: str = "response",
        *,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> np.ndarray:
        """Each row's "response", "pearson" or "deviance" residual, as in R."""
        from fastmle.model.influence import residuals

        return residuals(with_outcome(new_data(self, X, **options), y), kind, weights)

    def influence(
        self,
        X: Any,
        y: Any = None,
        *,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> "Influence":
        """The `leverage` and `cooks_distance` of each row that was fitted, as in R."""
        from fastmle.model.influence import influence

        data = with_outcome(given_rows(self, X, where, skips_nan=False, **options), y)
        return influence(fitted_rows(with_weights(data, weights), where))

    def to_sql(self, *, table: str | None = None, offset: Any = None, exposure: Any = None) -> Any:
        """One SQL expression for the mean or the positive class's probability, from the raw
        columns.

        With several classes it is a dict of them. A missing value or an unseen level gives NULL.
        `table` is put before each column. `offset` and `exposure` are names or numbers.
        """
        from fastmle.model.scoring.sql import to_sql

        return to_sql(self, table, offset, exposure)

    def scorer(
        self,
        *,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "raise",
        unseen: str = "raise",
    ) -> Callable[[Mapping[str, Any]], Any]:
        """A picklable function from one row, as a dict, to the number of `to_sql`. It needs no
        Numba."""
        from fastmle.model.scoring.scorer import Scorer

        return Scorer(self, offset, exposure, missing, unseen)


def load(path: Any) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run."""
    saved = file.read_document(path)
    try:
        return model_from_state(file.decoded(saved))
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Save the model again.") from None


def model_from_state(saved: dict[str, Any]) -> Model:
    return Model(**state.fields_from(saved))
