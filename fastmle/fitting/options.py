"""The options of `fit` that do not describe the data: checked once, with their defaults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.terms import require_within_limit
from fastmle.errors import InputError
from fastmle.families.base import Family
from fastmle.families.binary import Binary
from fastmle.families.linear import Linear
from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.families.poisson import Poisson
from fastmle.fitting.constraints import Constraints
from fastmle.inference.covariance import KINDS
from fastmle.model.record import Sample
from fastmle.objective.objective import MOST_CLASSES_FOR_HESSIAN
from fastmle.support.checks import require_choice, require_count, require_number
from fastmle.support.remedies import spelt

SOLVERS = ("auto", "newton", "newton-cg", "sgd")
# Beyond this, factorising a Hessian takes longer than solving without one.
WIDE = 2000
# A Hessian of this side takes 800 MB, and a fit holds several.
MOST_FOR_HESSIAN = 10_000


@dataclass(frozen=True, kw_only=True)
class Options:
    family: Family
    weight_type: str = "frequency"
    sample: Sample = field(default_factory=Sample)
    fit_intercept: bool = True
    l1: float = 0.0
    l2: float = 0.0
    standardize: bool = False
    constraints: Constraints = field(default_factory=Constraints)
    firth: bool = False
    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    cov: str | None = "auto"
    grouped_by: str = ""  # "strata", "time" or "cluster": the argument that makes errors robust.
    lags: int | None = None
    absorbs: bool = False
    has_smooths: bool = False
    has_random: bool = False
    has_instruments: bool = False
    biased_ok: bool = False
    n_threads: int | None = None
    callback: Callable[[Any], object] | None = None
    is_online: bool = False  # Whether the rows are one batch of `partial_fit`.

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, SOLVERS)
        require_choice("cov", self.cov, ("auto", None, *KINDS))
        for name in "l1", "l2":
            require_number(name, getattr(self, name), lambda x: 0 <= x < math.inf, "0 or more")
            # A float32 would spread to the values that are computed from it.
            object.__setattr__(self, name, float(getattr(self, name)))
        self.family.refuse("solver", self.solver)
        for name, is_given in ("l1", self.l1), ("absorb", self.absorbs):
            if is_given:
                self.family.refuse(name)
        if self.l1 and self.solver == "sgd":
            raise InputError(
                f"SGD cannot find the exact zeros of {spelt('l1')}. Use {spelt('solver', 'auto')}."
            )
        if self.tol is not None:
            require_number("tol", self.tol, lambda tol: 0 < tol < math.inf, "above 0")
            object.__setattr__(self, "tol", float(self.tol))
        if self.lags is not None:
            require_number("lags", self.lags, lambda x: x >= 0 and x % 1 == 0, "a count, or 0")
        require_count("max_iter", self.max_iter)
        require_count("n_threads", self.n_threads)
        for name in "fit_intercept", "standardize", "firth", "biased_ok":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{spelt(name, getattr(self, name))} must be True or False.")
        if self.callback is not None and not callable(self.callback):
            raise InputError("callback must be a function of one argument, a row of the history.")
        if not self.fit_intercept:
            self.family.refuse("fit_intercept", False)
        if self.constraints.penalty_factor is not None and not self.penalised:
            raise InputError(
                f"{spelt('penalty_factor')} multiplies a penalty, and there is none. Pass l1 or l2."
            )
        if limit := self.constraints.limit:
            self.family.refuse(limit)
            if self.solver == "sgd":
                raise InputError(
                    f"SGD cannot stop exactly at the limits of {spelt(limit)}. Use "
                    f"{spelt('solver', 'auto')}."
                )
        if self.names_a_cov or self.grouped_by:
            require_stated(self.weight_type, "A standard error")
        if self.has_instruments:
            self._require_fit_for_instruments()
        if self.firth:
            self._require_fit_for_firth()
        if self.absorbs:
            self._require_fit_for_absorbing()
        if self.has_smooths or self.has_random:
            self._require_fit_for_strengths()

    def _require_fit_for_strengths(self) -> None:
        what, instead = "A smooth", "write ns(x, df=5)"
        family, limit = self.family, self.constraints.limit
        clashes = [
            (family.has_predictor_per_class, family.title, "Fit one class against the rest"),
            (family.is_conditional, family.title, "Use another family"),
            (
                self.penalised,
                f"{spelt('l1')}, {spelt('l2')} or a path of them",
                "Fit it with no penalty",
            ),
            (limit, spelt(limit or ""), "Leave it out"),
            (self.firth, spelt("firth", True), "Leave it out"),
            (self.solver not in ("auto", "newton"), spelt("solver", self.solver), "Leave it out"),
        ]
        if self.has_random:
            what, instead = "A random intercept", "make the factor an ordinary term"
            is_taken = isinstance(family, Linear | Binary | Poisson | NegativeBinomial)
            is_robust = self.cov not in ("auto", "classical", None)
            clashes += [
                (
                    not is_taken,
                    family.title,
                    "Use a linear, binary, Poisson or negative binomial one",
                ),
                (family.dispersion.is_quasi, spelt("dispersion", "pearson"), "Leave it out"),
                (self.absorbs, "absorbed effects", "Make those random too"),
                (is_robust, spelt("cov", self.cov), "Leave it out"),
                (
                    self.grouped_by,
                    spelt(self.grouped_by),
                    "Leave it out, as the factor models the clusters",
                ),
                (self.weight_type == "sampling", "sampling weights", "Fit without them"),
            ]
        for is_met, other, remedy in clashes:
            if is_met:
                raise InputError(f"{what} cannot go with {other}. {remedy}, or {instead}.")
        require_stated(self.weight_type, f"The strength of {what.lower()}")

    def _require_fit_for_instruments(self) -> None:
        limit = self.constraints.limit
        clashes = [
            (
                not isinstance(self.family, Linear),
                self.family.title,
                f"Use {spelt('family', 'linear')}",
            ),
            (
                self.penalised,
                f"{spelt('l1')}, {spelt('l2')} or a path of them",
                "Fit with no penalty",
            ),
            (limit, spelt(limit or ""), "Leave it out"),
            (self.has_smooths, "a smooth", "Write ns(x, df=5)"),
            (self.has_random, "a random intercept", "Absorb the factor"),
            (self.solver not in ("auto", "newton"), spelt("solver", self.solver), "Leave it out"),
            (
                self.sample.missing == "indicator",
                spelt("missing", "indicator"),
                f"Use {spelt('missing', 'drop')}",
            ),
        ]
        for is_met, other, remedy in clashes:
            if is_met:
                raise InputError(f"Instruments cannot go with {other}. {remedy}.")

    def _require_fit_for_absorbing(self) -> None:
        clashes = [
            (not self.family.has_one_mean, self.family.title, "Use a family with one mean"),
            (self.l1, spelt("l1"), f"Use {spelt('l2')}"),
            (self.constraints.limit, spelt(self.constraints.limit or ""), "Leave it out"),
            (self.firth, spelt("firth", True), "Leave it out"),
            (self.cov == "hc3", spelt("cov", "hc3"), f"Use {spelt('cov', 'hc1')}"),
            (
                self.solver not in ("auto", "newton"),
                f"{spelt('solver', self.solver)}",
                f"Use {spelt('solver', 'auto')}",
            ),
        ]
        for is_met, what, remedy in clashes:
            if is_met:
                raise InputError(
                    f"Absorbed effects cannot go with {what}. {remedy}, or make the factors "
                    f"ordinary terms."
                )

    def _require_fit_for_firth(self) -> None:
        self.family.refuse("firth")
        require_stated(self.weight_type, "Firth's correction")
        is_robust = self.grouped_by or self.cov not in ("auto", "classical", None)
        clashes = [
            (
                self.penalised,
                "a penalty, as it is one itself",
                f"Leave out {spelt('l1')} and {spelt('l2')}",
            ),
            (
                self.solver not in ("auto", "newton"),
                "a solver with no Hessian",
                f"Use {spelt('solver', 'auto')}",
            ),
            (
                is_robust,
                "robust errors, as its rows share scores",
                f"Leave out {spelt('cov')} and {spelt(self.grouped_by or 'cluster')}",
            ),
            (
                self.weight_type == "sampling",
                "sampling weights",
                f"Use {spelt('weight_type', 'frequency')}",
            ),
            (self.constraints.limit, spelt(self.constraints.limit or ""), "Leave it out"),
            (self.family.dispersion.is_quasi, "a quasi model", f"Leave out {spelt('dispersion')}"),
        ]
        for is_met, what, remedy in clashes:
            if is_met:
                raise InputError(
                    f"{spelt('firth', True)} cannot go with {what}. {remedy}, or drop "
                    f"{spelt('firth')}."
                )

    @property
    def penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def needs_newton(self) -> bool:
        return self.has_smooths or self.has_random or self.family.is_conditional

    @property
    def has_corners(self) -> bool:
        """Whether parameters may end exactly at 0, or at a limit."""
        return bool(self.l1 or self.constraints.limit)

    @property
    def names_a_cov(self) -> bool:
        return self.cov not in ("auto", None)

    def require_size(self, n_parameters: int, n_predictors: int = 1) -> None:
        require_within_limit(n_parameters)
        needs_all = self.family.predictors or self.family.is_conditional or self.has_instruments
        if needs_all and n_parameters > WIDE:
            what = "The fit of " + self.family.title + " with instruments" * self.has_instruments
            raise InputError(
                f"{what} needs a Hessian, so its limit is {WIDE:,} "
                f"parameters, and it has {n_parameters:,}. Use fewer columns or levels."
            )
        if self.absorbs and n_parameters > WIDE:
            raise InputError(
                f"Beside absorbed effects the limit is {WIDE:,} parameters, and this model has "
                f"{n_parameters:,}. Absorb its large factors too."
            )
        if self.constraints.monotone and n_parameters > MOST_FOR_HESSIAN // 2:
            raise InputError(
                f"With {spelt('monotone')} the limit is {MOST_FOR_HESSIAN // 2:,} parameters, and "
                f"this model has {n_parameters:,}. Use fewer columns or levels."
            )
        needs_hessian = self.firth or self.names_a_cov or (self.solver == "newton" and not self.l1)
        if needs_hessian and n_predictors > MOST_CLASSES_FOR_HESSIAN:
            raise InputError(
                f"A Hessian needs at most {MOST_CLASSES_FOR_HESSIAN} classes, and y has "
                f"{n_predictors:,}. Use {spelt('solver', 'newton-cg')} and {spelt('cov', None)}, "
                "or merge rare classes."
            )
        if needs_hessian and n_parameters > MOST_FOR_HESSIAN:
            without = (
                f" without {spelt(self.grouped_by)}" * bool(self.grouped_by)
                + f" without {spelt('firth')}" * self.firth
            )
            raise InputError(
                f"A Hessian of {n_parameters:,} parameters would take "
                f"{8e-9 * n_parameters**2:.1f} GB, and the limit is {MOST_FOR_HESSIAN:,} "
                f"parameters. Use {spelt('solver', 'newton-cg')} and "
                f"{spelt('cov', None)}{without}, or fewer columns, or {spelt('absorb')} a large "
                "factor."
            )
