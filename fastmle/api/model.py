"""The fitted distribution p(y | x)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, cast

import numpy as np

from fastmle._pickles import restore
from fastmle.after.anova import anova
from fastmle.after.calibration import calibration
from fastmle.after.contributions import contributions, term_means
from fastmle.after.effects import margins
from fastmle.after.effects.relativities import relativities
from fastmle.after.estimates import Estimates
from fastmle.after.expressions import estimate
from fastmle.after.grouped import with_groups
from fastmle.after.hypotheses import joint_test
from fastmle.after.matrices import design, scores
from fastmle.after.metrics import evaluate
from fastmle.after.naming import chosen_names
from fastmle.after.stages import first_stage
from fastmle.after.summary import Summary, summarise
from fastmle.after.survival import survival
from fastmle.api.by_name import ByName
from fastmle.api.keywords import checks_keywords
from fastmle.data.sources.dask import is_dask
from fastmle.errors import InputError
from fastmle.expression.column_types import ColumnType
from fastmle.inference.hypothesis import HypothesisTest
from fastmle.model import file
from fastmle.model.fitted import Fitted, fitted_from_state
from fastmle.model.predict import (
    cdfs,
    draws,
    interval,
    log_probs,
    predictions,
    probabilities,
    quantiles,
    read_levels,
)
from fastmle.model.reading import (
    RowOptions,
    fitted_rows,
    given_rows,
    with_outcome,
    with_precisions,
    with_weights,
    without_offsets,
)
from fastmle.model.rows import NewData, new_data, reduce_rows
from fastmle.model.sample import input_types
from fastmle.model.schema import checked_fit
from fastmle.model.state import state_of
from fastmle.support.checks import generator
from fastmle.support.history import Iteration
from fastmle.support.table import Table

if TYPE_CHECKING:
    from fastmle.after.influence import Influence

T = TypeVar("T")


class _Shown(Generic[T]):
    """A read-only attribute of a Model, which is that of the same name in its `Fitted`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: "Model | None", owner: type) -> T:
        return cast(T, self if model is None else getattr(fitted_of(model), self._name))


class _ShownByName(_Shown[np.ndarray]):
    """A read-only attribute with a value for each parameter, which takes names as indices."""

    def __get__(self, model: "Model | None", owner: type) -> np.ndarray:
        values = super().__get__(model, owner)
        return values if model is None else ByName.of(values, fitted_of(model))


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
        names: Of the parameters: "Intercept", and then the columns', which for an array are x0, x1
            and so on. Those of any later predictor follow, as in "zero~Intercept" and "zero~age".
        params: The estimates. A multinomial model has a row of them for each class. Like `coef`,
            `stderr`, `statistics` and `pvalues`, it is an array that also takes names as indices:
            params["age"] or params[["age", "income"]].
        coef: `params` without the intercept or thresholds, and without any later predictor's.
        intercept: A float or, for a multinomial model, one for each class. An ordinal model's is 0.
        thresholds: An ordinal model's, which are its first parameters.
        classes: The labels of y, with any positive class last. None if y is a quantity.
        theta: A negative binomial's, as it was given or estimated. It is infinite for Poisson.
        power: A Tweedie model's.
        n_obs: The rows that were fitted or, with frequency weights, the sum of those.
        n_dropped: The incomplete rows that were left out.
        edf: The effective number of coefficients, absorbed effects among them. It counts those that
            were estimated or, with a ridge, is the trace of (H + S)⁻¹H.
        df_resid: `n_obs` less `edf`.
        loglik: The log-likelihood, with all its constants. NaN for a Tweedie or quasi model.
        aic: As R's, so a dispersion or theta that was estimated counts as a parameter.
        bic: With parameters counted as in `aic`.
        deviance: Twice the loss, beyond that of a perfect fit. For a family with named predictors
            it is -2 `loglik`.
        null_deviance: That of the model with no columns, which keeps any intercept and offset.
        r2: 1 - deviance / null_deviance. NaN for a family with named predictors.
        sigma: A linear model's residual SD by maximum likelihood, and else None.
        sigma_unbiased: As `sigma`, with `df_resid` in place of `n_obs`.
        dispersion: Pearson's χ² / `df_resid` where one is estimated, and else 1.
        cov: The covariance of `params`, class by class. Without one, an InputError says how to get
            it.
        stderr: Shaped like `params`. NaN if aliased, separated, at a bound or not measured.
        statistics: params / stderr: the t or z values.
        pvalues: Two-sided, from t or the normal distribution, as the summary shows.
        theta_stderr: The standard error of `theta`, if that was estimated.
        converged: Whether the fit is shown to be within its accuracy, at a finite optimum.
        n_iter: The rows of `history`.
        n_passes: The rows of X that were read, samples included, over the rows of X.
        history: A named tuple for each iteration: `iteration`, `objective`, `gap` and `n_passes`.
        aliased: The parameters that were left out, as earlier columns determine theirs.
        separated: Those that have no finite estimate.
    """

    _fitted: Fitted

    names = _Shown[tuple[str, ...]]()
    params = _ShownByName()
    coef = _ShownByName()
    intercept = _Shown[Any]()
    thresholds = _Shown[np.ndarray | None]()
    classes = _Shown[np.ndarray | None]()
    theta = _Shown[float | None]()
    power = _Shown[float | None]()
    n_obs = _Shown[float]()
    n_dropped = _Shown[int]()
    edf = _Shown[float]()
    df_resid = _Shown[float]()
    loglik = _Shown[float]()
    aic = _Shown[float]()
    bic = _Shown[float]()
    deviance = _Shown[float]()
    null_deviance = _Shown[float]()
    r2 = _Shown[float]()
    sigma = _Shown[float | None]()
    sigma_unbiased = _Shown[float | None]()
    dispersion = _Shown[float]()
    cov = _Shown[np.ndarray]()
    stderr = _ShownByName()
    statistics = _ShownByName()
    pvalues = _ShownByName()
    theta_stderr = _Shown[float | None]()
    converged = _Shown[bool]()
    n_iter = _Shown[int]()
    n_passes = _Shown[float]()
    history = _Shown[tuple[Iteration, ...]]()
    aliased = _Shown[tuple[str, ...]]()
    separated = _Shown[tuple[str, ...]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("model", state_of(vars(self._fitted)))

    def __repr__(self) -> str:
        remark = "" if self.converged else ", not converged"
        size = f"{self.params.size} parameters, {self.n_obs:,} observations"
        return f"<fastmle.Model: {self.family}, {size}{remark}>"

    @property
    def family(self) -> str:
        """The family's name."""
        return self._fitted.family_name

    @property
    def levels(self) -> Mapping[str, tuple[Any, ...]]:
        """Each category's levels, by variable."""
        return MappingProxyType(dict(self._fitted.terms.levels))

    @property
    def columns(self) -> Mapping[str, ColumnType]:
        """The type of each column that predictions need. New data is converted to it."""
        return MappingProxyType(input_types(self._fitted))

    @property
    def formula(self) -> str | None:
        """The formula's text, or None."""
        return self._fitted.terms.recipe.formula

    @property
    def predictors(self) -> tuple[str, ...]:
        """The names of the columns of `linear_predictor`, if the family names them."""
        return self._fitted.family.predictors

    @property
    def terms(self) -> Mapping[str, tuple[str, ...]]:
        """The names of each term's parameters. Without a formula, each column is a term."""
        return MappingProxyType(self._fitted.terms.names_by_label)

    @property
    def fixed_effects(self) -> Mapping[str, Mapping[Any, float]]:
        """Each absorbed factor's effect at each level, which is a tuple for an interaction."""
        factors = self._fitted.effects.factors if self._fitted.effects else ()
        return MappingProxyType(
            {factor.name: MappingProxyType(factor.by_level) for factor in factors}
        )

    @property
    def random_effects(self) -> Mapping[str, Mapping[Any, float]]:
        """Each random factor's most probable effect at each level."""
        factors = self._fitted.random.factors if self._fitted.random else ()
        return MappingProxyType(
            {factor.name: MappingProxyType(factor.by_level) for factor in factors}
        )

    @property
    def random_sd(self) -> Mapping[str, float]:
        """Each random factor's standard deviation, which may be exactly 0."""
        return self._fitted.random.sd_by_name if self._fitted.random else {}

    @property
    def term_edf(self) -> Mapping[str, float]:
        """Each smooth's effective degrees of freedom, summed over the levels of any `by`."""
        return {**self._fitted.term_edf}

    @property
    def concordance(self) -> float | None:
        """Harrell's C in the fitted rows of a Cox model or a conditional logit, and else None."""
        return self._fitted.strata.concordance if self._fitted.strata else None

    @property
    def first_stage(self) -> Table | None:
        """With instruments, each instrumented `variable` with its `f_statistic`, and else None."""
        return first_stage(stages) if (stages := self._fitted.record.stages) else None

    @checks_keywords
    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Wald intervals, with the shape of `params` and a last axis of 2."""
        return self._fitted.conf_int(level)

    @checks_keywords
    def summary(
        self, exponentiate: bool = False, level: float = 0.95, *, keep: Any = None, drop: Any = None
    ) -> Summary:
        """A table that prints, and renders in a notebook. `exponentiate` gives ratios.

        `keep` and `drop` choose its rows, by the names of terms, parameters or columns. Of over
        2,000 rows only the first are shown, but `to_frame` and `to_dict` have them all.
        """
        return summarise(self._fitted, exponentiate, level, chosen_names(self._fitted, keep, drop))

    def save(self, path: Any) -> None:
        """Write the model as JSON, for `fastmle.load`. `path` may be an open file, of text or
        bytes. Otherwise the file is replaced atomically."""
        file.write_document(file.encoded(state_of(vars(self._fitted))), path)

    # Prediction.

    @checks_keywords
    def linear_predictor(self, X: Any, **options: Unpack[RowOptions]) -> np.ndarray:
        """X @ coef + intercept + offset. With several classes or predictors, a column for each."""
        return reduce_rows(new_data(self._fitted, X, **options), NewData.eta)

    @checks_keywords
    def predict(
        self, X: Any, *, threshold: float | None = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """The Bayes-optimal answer: the mean, or the most probable label.

        If a false positive costs a and a false negative b, pass `threshold` = a / (a + b).
        """
        return reduce_rows(new_data(self._fitted, X, **options), partial(predictions, threshold))

    @checks_keywords
    def predict_proba(self, X: Any, **options: Unpack[RowOptions]) -> np.ndarray:
        """One column for each of `classes`."""
        return reduce_rows(new_data(self._fitted, X, **options), probabilities)

    @checks_keywords
    def log_prob(
        self, X: Any, y: Any = None, *, weights: Any = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """log p(y | x) for each row. Precision weights divide the dispersion."""
        data = with_outcome(new_data(self._fitted, X, **options), y)
        return reduce_rows(with_precisions(data, weights), log_probs)

    @checks_keywords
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
            metrics: Any of "auc", "average_precision", "ks", "brier", "gini", "deviance", "mae",
                "r2" and "actual_over_expected".
            by: A column or an expression, a list of them or a label for each row. The result is
                then a `Table`.
            where: The rows to use, as in `fit`. The fit's own does not apply.
        """
        data = with_weights(with_outcome(given_rows(self._fitted, X, where, **options), y), weights)
        return evaluate(with_groups(data, by), metrics)

    @checks_keywords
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
        data = with_precisions(new_data(self._fitted, X, **options), weights)
        return reduce_rows(data, partial(draws, seed))

    @checks_keywords
    def quantile(
        self, X: Any, q: Any, *, weights: Any = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """The quantiles of y before any censoring: a column for each of a list of probabilities.

        For one probability there is one value a row. Precision weights divide the dispersion.
        """
        data = with_precisions(new_data(self._fitted, X, **options), weights)
        return reduce_rows(data, partial(quantiles, read_levels(self._fitted, q)))

    @checks_keywords
    def cdf(
        self, X: Any, y: Any = None, *, weights: Any = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """P(Y <= y | x) for each row, before any censoring."""
        data = with_outcome(new_data(self._fitted, X, **options), y, needs_extras=False)
        return reduce_rows(with_precisions(data, weights), cdfs)

    @checks_keywords
    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> np.ndarray:
        """Bounds on each row's mean or, with kind="observation", on a new y.

        For a new y they are its quantiles. Only a linear model's allow for the estimates' own
        error too. Precision weights divide the variance of a new y.
        """
        return interval(new_data(self._fitted, X, **options), level, kind, weights)

    @checks_keywords
    def survival(self, X: Any, times: Any, **options: Unpack[RowOptions]) -> np.ndarray:
        """The chance of no event up to each time, with a column for each of a list of them.

        It is for a Cox, Weibull or lognormal model. Cox's stays level after the last event.
        """
        return survival(new_data(self._fitted, X, **options), times)

    # After the fit.

    @checks_keywords
    def test_hazards(
        self, X: Any, *, where: Any = None, weights: Any = None, **options: Unpack[RowOptions]
    ) -> Table:
        """Whether each term's hazard ratio stays the same over time, from the rows that were
        fitted. A small `pvalue` says that it does not."""
        from fastmle.after.hazards import hazard_tests

        data = with_weights(
            with_outcome(given_rows(self._fitted, X, where, **options), None), weights
        )
        return hazard_tests(fitted_rows(data, where))

    def test(self, *hypotheses: str) -> HypothesisTest:
        """Wald's joint test of some linear restrictions, such as "a = b" and "2 * c = 1".

        A term's name alone means that all its parameters are 0. The statistic is F where single
        tests use t, and else χ².
        """
        return joint_test(self._fitted, hypotheses)

    @checks_keywords
    def estimate(
        self, *expressions: str, exponentiate: bool = False, level: float = 0.95
    ) -> Estimates:
        """Any expressions of the parameters, such as "a + b" or "-Intercept / dose".

        Errors are by the delta method, and p-values test 0. With `exponentiate`, the estimate and
        its bounds are then exponentiated.
        """
        return estimate(self._fitted, expressions, exponentiate, level)

    def anova(self) -> Table:
        """Wald's type II test of each term: after all the others that do not contain it."""
        return anova(self._fitted)

    @checks_keywords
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
        from fastmle.after.profile_likelihood import profile_int

        self._fitted.family.refuse_method("profile_int")
        data = with_weights(with_outcome(given_rows(self._fitted, X, where, **options), y), weights)
        return profile_int(fitted_rows(data, where), names, level)

    @checks_keywords
    def marginal_effects(
        self,
        X: Any,
        variables: Any = None,
        at: Any = None,
        by: Any = None,
        *,
        scale: str = "difference",
        contrast: str = "reference",
        level: float = 0.95,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> Estimates:
        """The average slope of the mean in each raw column, through every term that uses it.

        For a category it is the average difference of each level from the reference, and for a
        number that is only 0 or 1 it is the difference 1 - 0.

        Args:
            variables: The columns. By default all.
            at: Values to set in every row, such as {"age": [30, 50]}. Each combination is taken.
            by: A column or an expression, a list of them or a label for each row, for averages in
                groups. The table's `differences` compares those.
            scale: "difference", or "ratio" for a ratio of average predictions. A slope then
                becomes the factor for each unit: exp(average slope / average prediction).
            contrast: "reference", or "pairwise" for every two levels.
        """
        self._fitted.family.refuse_method("marginal_effects")
        data = fitted_rows(
            with_weights(given_rows(self._fitted, X, where, **options), weights), where
        )
        return margins.marginal_effects(
            with_groups(data, by), variables, at, level, scale, contrast
        )

    @checks_keywords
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
    ) -> Estimates:
        """The mean of the rows' predictions, with `at` and `by` as in `marginal_effects`."""
        self._fitted.family.refuse_method("average_prediction")
        data = fitted_rows(
            with_weights(given_rows(self._fitted, X, where, **options), weights), where
        )
        return margins.average_prediction(with_groups(data, by), at, level)

    @checks_keywords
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
        from fastmle.after.influence import residuals

        self._fitted.family.refuse_method("residuals")
        return residuals(with_outcome(new_data(self._fitted, X, **options), y), kind, weights)

    @checks_keywords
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
        from fastmle.after.influence import influence

        self._fitted.family.refuse_method("influence")
        data = with_outcome(given_rows(self._fitted, X, where, skips_nan=False, **options), y)
        return influence(fitted_rows(with_weights(data, weights), where))

    @checks_keywords
    def design(self, X: Any, **options: Unpack[RowOptions]) -> np.ndarray:
        """A column for each of `names`: what that parameter multiplies in its linear predictor."""
        return design(without_offsets(self._fitted, X, **options))

    @checks_keywords
    def scores(
        self, X: Any, y: Any = None, *, weights: Any = None, **options: Unpack[RowOptions]
    ) -> np.ndarray:
        """The gradient of each row's log-likelihood, with its weight. Columns are as in `cov`."""
        self._fitted.family.refuse_method("scores")
        return scores(with_weights(with_outcome(new_data(self._fitted, X, **options), y), weights))

    @checks_keywords
    def contributions(
        self, X: Any, baseline: Any = None, *, weights: Any = None, **options: Unpack[RowOptions]
    ) -> Table:
        """What each term adds to each row's linear predictor. `base` has the intercept and offset.

        Args:
            baseline: Rows in which each term is to have a mean of 0. `base` takes up the means.
            weights: Those of the baseline's rows.
        """
        centres = term_means(self._fitted, baseline, weights, options)
        return contributions(new_data(self._fitted, X, **options), centres)

    @checks_keywords
    def relativities(
        self,
        X: Any,
        at: Any = None,
        *,
        level: float = 0.95,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> Table:
        """A rating table: the base rate, and each level's exposure in X and ratio to its base.

        `at` lists the values of any numbers, as in {"age": [40, 20, 60]}. The first is the base.
        """
        data = with_weights(given_rows(self._fitted, X, where, **options), weights)
        return relativities(fitted_rows(data, where), at, level)

    @checks_keywords
    def calibration(
        self,
        X: Any,
        by: Any = None,
        *,
        y: Any = None,
        bins: int = 10,
        where: Any = None,
        weights: Any = None,
        **options: Unpack[RowOptions],
    ) -> Table:
        """The `weight`, and the `actual` and `expected` totals, in equal bins of the prediction.

        `by` gives other groups: a column, or an expression such as "qcut(age, 5)". With an
        exposure, bins are of the rate, and `weight` is the exposure.
        """
        self._fitted.family.refuse_method("calibration")
        data = with_weights(with_outcome(given_rows(self._fitted, X, where, **options), y), weights)
        return calibration(data, by, bins)

    def to_sql(
        self,
        *,
        table: str | None = None,
        offset: Any = None,
        exposure: Any = None,
        dialect: str | None = None,
        unseen: str = "nan",
    ) -> Any:
        """One SQL expression of the raw columns: the mean, or the positive class's probability.

        With several classes it is a dict of them. A row that `predict` would refuse gives NULL.

        Args:
            table: A name to put before each column.
            offset: A column's name or a number. So is `exposure`.
            dialect: "sqlite", "duckdb" or "postgres". Without one the SQL is right on all three,
                or an error says why it cannot be.
            unseen: "nan" gives NULL for a level that the fit never met, and "zero" no contribution.
        """
        from fastmle.after.scoring.sql import to_sql

        return to_sql(self._fitted, table, offset, exposure, dialect, unseen)

    def scorer(
        self,
        *,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "raise",
        unseen: str = "raise",
        explain: int | None = None,
        baseline: Any = None,
        weights: Any = None,
    ) -> Callable[[Mapping[str, Any]], Any]:
        """A picklable function from one row, as a dict, to the number of `to_sql`. It needs no
        Numba.

        With `explain` it gives a pair: that `prediction`, and as `reasons` a dict of so many of the
        row's `contributions`, from the largest in size. `baseline` and `weights` are as there.
        """
        from fastmle.after.scoring.scorer import Scorer

        if baseline is not None and explain is None:
            raise InputError(
                "`baseline` changes only the reasons. Pass explain=3, or leave it out."
            )
        centres = term_means(self._fitted, baseline, weights, {"unseen": unseen})
        return Scorer(self._fitted, offset, exposure, missing, unseen, explain, centres)


def load(path: Any) -> Any:
    """Read the `Model` or `Groups` that `save` wrote, by path or open. Nothing in it is run."""
    saved = file.read_document(path)
    with file.reading(file.name_of(path)):
        if "groups" in saved:
            return restore("groups", saved)
        return Model(checked_fit(file.decoded(saved)))


def model_from_state(saved: dict[str, Any]) -> Model:
    return Model(fitted_from_state(saved))


def fitted_of(model: Model) -> Fitted:
    """Give the package a Model's `Fitted`. Users would come to rely on an attribute."""
    return model._fitted


def changed(model: Model, **fields: Any) -> Model:
    return Model(replace(model._fitted, **fields))
