"""All that a fit found and recorded. `fastmle.Model` shows a part of it to users."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fastmle._pickles import restore
from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.errors import InputError
from fastmle.families import Family, choose_family
from fastmle.inference.wald import DeltaMethod, Uncertainty
from fastmle.model.record import Curve, FitRecord
from fastmle.model.state import fields_from, state_of
from fastmle.model.strata import Strata
from fastmle.profiles.effects import Effects, RandomEffects
from fastmle.support.history import Iteration

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A fit's results. The private figures assume frequency weights, so their properties give them
    only if the type of the weights is known."""

    family_name: str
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
    terms: Terms
    record: FitRecord
    uncertainty: Uncertainty | None
    n_dropped: int = 0
    _dispersion: float = 1.0
    alias_checks: np.ndarray | None = None
    _theta_stderr: float | None = None  # None unless theta was estimated.
    effects: Effects | None = None
    random: RandomEffects | None = None
    curves: tuple[Curve, ...] = ()
    strata: Strata | None = None

    def __post_init__(self) -> None:
        for array in (self.params, self.classes):
            if array is not None:
                array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("fitted", state_of(vars(self)))

    @cached_property
    def family(self) -> Family:
        family = choose_family(self.family_name, **self.record.family_options)
        return family.at(self.params[..., : self.n_intercepts])

    @cached_property
    def n_intercepts(self) -> int:
        """The number of intercepts of the first predictor, or of each class."""
        if self.terms.later:
            return int(self.record.fit_intercept)
        return len(self.names) - self.terms.edges[1]

    @cached_property
    def full_places(self) -> np.ndarray:
        """Where each of the flat parameters lies in `full_params`. Thresholds lie in none."""
        if self.terms.later:
            return self.terms.parameter_places(self.record.fit_intercept)
        places = np.arange(self.n_predictors * (self.terms.edges[1] + 1))
        return places.reshape(self.n_predictors, -1)[:, int(not self.n_intercepts) :].ravel()

    @property
    def n_predictors(self) -> int:
        return 1 + len(self.terms.later) if self.params.ndim == 1 else len(self.params)

    @property
    def have_constants(self) -> list[bool]:
        """For each predictor, whether it has an intercept or absorbed effects."""
        return [
            bool(self.n_intercepts or self.effects or self.strata),
            *(predictor.has_intercept for predictor in self.terms.later),
        ]

    @cached_property
    def column_places(self) -> np.ndarray:
        """Where each column of the design has its parameter in `names`."""
        if not self.terms.later:
            return np.arange(self.n_intercepts, len(self.names))
        return np.flatnonzero(self.full_places % (self.terms.edges[-1] + 1))

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def pruned(self) -> "Fitted":
        """Return the model without the terms that a lasso has set to 0."""
        if not self.record.l1:
            return self
        terms, columns = self.terms.only_in_use(np.count_nonzero(np.atleast_2d(self.coef), axis=0))
        kept = np.r_[: self.n_intercepts, self.n_intercepts + columns]
        names = tuple(self.names[j] for j in kept.tolist())
        return replace(
            self, names=names, params=self.params[..., kept], terms=terms, uncertainty=None
        )

    @cached_property
    def with_new_gaps(self) -> "Fitted":
        """Return the model for unseen="zero": with missing="indicator", it takes new gaps too."""
        if self.record.sample.missing != "indicator":
            return self
        return replace(self, terms=replace(self.terms, recipe=self.terms.recipe.with_new_gaps()))

    @property
    def by_level(self) -> Effects | RandomEffects | None:
        """The absorbed or random effects, which add a value for each level. No model has both."""
        return self.effects or self.random

    @cached_property
    def term_edf(self) -> dict[str, float]:
        labels = (curve.label for curve in self.curves)
        return {label: sum(c.edf for c in self.curves if c.label == label) for label in labels}

    @cached_property
    def smooth_names(self) -> frozenset[str]:
        """The names of the smooths' parameters, which mean nothing one by one."""
        terms = zip(self.terms.names_by_label.items(), self.terms.by_label(), strict=True)
        return frozenset(
            name
            for (_, names), (_, term) in (terms if self.curves else ())
            if self.terms.recipe.node(term.variables[0]).is_call("s")
            for name in names
        )

    @property
    def theta(self) -> float | None:
        return getattr(self.family, "theta", None)

    @property
    def power(self) -> float | None:
        return getattr(self.family, "power", None)

    @property
    def thresholds(self) -> np.ndarray | None:
        return self.params[: self.n_intercepts] if hasattr(self.family, "thresholds") else None

    @property
    def coef(self) -> np.ndarray:
        return self.params[..., self.n_intercepts : self.n_intercepts + self.terms.edges[1]]

    @property
    def intercept(self) -> Any:
        has_one = self.record.fit_intercept and self.thresholds is None
        values = self.params[..., 0] if has_one else np.zeros(self.params.shape[:-1])
        return values if values.ndim else float(values)

    @property
    def n_iter(self) -> int:
        return len(self.history)

    # Inference.

    def _given_weight_type(self, name: str, value: T) -> T:
        require_stated(self.record.weight_type, f"`{name}`")
        return value

    @property
    def edf(self) -> float:
        count = self.n_obs - self._df_resid
        return count if self.record.l2 or self.curves or math.isnan(count) else round(count)

    @property
    def df_resid(self) -> float:
        return self._given_weight_type("df_resid", self._df_resid)

    @property
    def loglik(self) -> float:
        return self._given_weight_type("loglik", self._loglik)

    @property
    def sigma(self) -> float | None:
        return None if self._sigma is None else self._given_weight_type("sigma", self._sigma)

    @property
    def sigma_unbiased(self) -> float | None:
        return None if self.sigma is None else self._sigma_unbiased

    @property
    def dispersion(self) -> float:
        if not self.family.dispersion.is_estimated:
            return self._dispersion
        return self._given_weight_type("dispersion", self._dispersion)

    @property
    def frequency_dispersion(self) -> float:
        """`dispersion`, with weights of no stated type taken as frequencies."""
        return self._dispersion

    @property
    def theta_stderr(self) -> float | None:
        error = self._theta_stderr
        return None if error is None else self._given_weight_type("theta_stderr", error)

    @property
    def n_estimated(self) -> float:
        n_variances = len(self.random.factors) if self.random else 0
        return (
            self.edf
            + n_variances
            + self.family.dispersion.is_parameter
            + (self._theta_stderr is not None)
        )

    @property
    def aic(self) -> float:
        return 2 * self.n_estimated - 2 * self._given_weight_type("aic", self._loglik)

    @property
    def bic(self) -> float:
        loglik = self._given_weight_type("bic", self._loglik)
        return (
            math.log(self.strata.n_events if self.strata else self.n_obs) * self.n_estimated
            - 2 * loglik
        )

    @property
    def r2(self) -> float:
        if self.family.predictors:  # Such a family's deviance has no natural zero.
            return math.nan
        return 1 - self.deviance / self.null_deviance if self.null_deviance else math.nan

    @property
    def errors(self) -> Uncertainty:
        if self.uncertainty is None:
            raise InputError(f"This model has no standard errors. {self.record.why_no_cov}")
        return self.uncertainty

    def delta_method(self) -> DeltaMethod | None:
        return self.uncertainty.delta_method() if self.uncertainty else None

    @property
    def cov(self) -> np.ndarray:
        return self.errors.cov()

    @property
    def stderr(self) -> np.ndarray:
        return self.errors.stderr().reshape(self.params.shape)

    @property
    def statistics(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.params / self.stderr)

    @property
    def pvalues(self) -> np.ndarray:
        return self.errors.by_parameter.pvalues(self.statistics)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        return self.errors.by_parameter.around(self.params, self.stderr, level)

    def full_params(self, columns: np.ndarray | None = None) -> np.ndarray:
        """Flatten each predictor's intercept and coefficients, for all the columns or some."""
        if self.terms.later:
            full = np.zeros((self.n_predictors, self.terms.edges[-1] + 1))
            full.ravel()[self.full_places] = self.params
            return (full if columns is None else full[:, np.append(0, columns + 1)]).ravel()
        coef = self.coef if columns is None else self.coef[..., columns]
        return np.column_stack([np.atleast_1d(self.intercept), np.atleast_2d(coef)]).ravel()

    @cached_property
    def coef_by_predictor(self) -> np.ndarray:
        """The coefficients of all the design's columns. Several predictors have a row each."""
        if not self.terms.later:
            return self.coef
        return self.full_params().reshape(self.n_predictors, -1)[:, 1:]

    @property
    def is_at_limit(self) -> bool:
        """Whether only later predictors' intercepts ran off, so all rows have a simpler model."""
        later = {f"{predictor.name}~{INTERCEPT}" for predictor in self.terms.later}
        return bool(self.separated) and later.issuperset(self.separated)

    @property
    def is_censored(self) -> bool:
        formula = self.terms.recipe.parsed
        return bool(formula and formula.limits)

    def refuse_censored(self, what: str) -> None:
        if self.is_censored:
            raise InputError(
                f"{what} compares y with its mean, but a censored y is not the outcome itself. "
                "Judge the model by log_prob, or by the metric 'deviance'."
            )

    def refuse_random(self, what: str, remedy: str) -> None:
        if self.random:
            raise InputError(f"{what} cannot go with random intercepts. {remedy}.")

    def refuse_instruments(self, what: str, remedy: str) -> None:
        if self.record.stages:
            raise InputError(
                f"{what} cannot go with instruments, as two stages have no likelihood. {remedy}."
            )

    def refuse_absorbed(self, what: str) -> None:
        if self.effects:
            raise InputError(
                f"{what} cannot go with absorbed effects, whose own errors are not computed. Fit "
                "again with those factors as ordinary terms."
            )


def fitted_from_state(saved: dict[str, Any]) -> Fitted:
    return Fitted(**fields_from(saved))
