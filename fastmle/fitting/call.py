"""Check the arguments of a call, and sort them into what describes the data and what does not."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from glob import glob
from itertools import chain
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.formula import Formula
from fastmle.data.readers.csv.options import Csv
from fastmle.data.sources.dask import is_partitioned
from fastmle.data.sources.weights import UNSTATED, WEIGHT_TYPES
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.roles import Beside, Extra, Key, Role
from fastmle.errors import InputError
from fastmle.expression.syntax import quoted
from fastmle.families import Family, choose_family, usual_name
from fastmle.fitting.constraints import Constraints
from fastmle.fitting.dependence import Dependence, read_dependence
from fastmle.fitting.formulas import (
    WithOutcomes,
    order_of_y_matters,
    read_formula,
    read_predictors,
    require_fit_for,
)
from fastmle.fitting.groups import read_absorbed, read_random, require_sets, warn_of_strata
from fastmle.fitting.options import Options
from fastmle.fitting.prepare import Prepared, prepare
from fastmle.inference.covariance import KINDS
from fastmle.model.record import FILE_OPTIONS, Sample
from fastmle.support.checks import Seed, as_seed, require_choice
from fastmle.support.remedies import spelt

_SAMPLED = "y where weights offset exposure".split()
_ROLES = {role.value: role for role in Role}
_PASSED_ON = "l1 l2 standardize firth biased_ok solver tol max_iter lags n_threads callback".split()


class Call(NamedTuple):
    X: Any
    meaning: DataOptions
    options: Options
    positive: Any
    seed: Seed

    def prepare(self, on_read: Callable[[int], None]) -> AbstractContextManager[Prepared]:
        return prepare(*self, on_read)


def _read_family(given: SimpleNamespace) -> Family:
    family = choose_family(
        usual_name(given.family),
        given.dispersion,
        power=given.power,
        theta=given.theta,
        ties=given.ties,
        varying=bool(given.predictors) or None,
    )
    for name in "positive", "offset", "exposure":
        if getattr(given, name) is not None:
            family.refuse(name)
    return family


def _read_cov(cov: Any, family: Family) -> Any:
    """Check `cov`. Capitals are allowed, as R, statsmodels and our own summary write HC1."""
    cov = cov.lower() if isinstance(cov, str) and cov.lower() in KINDS else cov
    family.refuse("cov", str(cov))
    return cov


def _require_data_first(X: Any) -> None:
    """Refuse a formula as X, where R and statsmodels take it. A path may have a tilde too."""
    if not isinstance(X, str) or X.find("~") < 1 or glob(X):
        return
    try:
        Formula.parse(X)
    except InputError:
        return
    raise InputError(
        f"X is {X!r}, which is a formula and no file. Pass the data first, and then the formula."
    )


def _read_weight_type(given: SimpleNamespace) -> str:
    if given.weight_type is None:
        return "frequency" if given.weights is None else UNSTATED
    require_choice("weight_type", given.weight_type, WEIGHT_TYPES)
    return str(given.weight_type)


def _read_sample(given: SimpleNamespace, dependence: Dependence, keys: Iterable[Key]) -> Sample:
    """Record the names and conditions, which apply to other tables too. Arrays are not kept."""
    vectors = [(name, getattr(given, name)) for name in _SAMPLED]
    cluster, arrays = dependence.cluster, dependence.arrays
    vectors += [
        ("cluster", cluster),
        *((key.name.split()[0], labels) for key, labels in arrays.items()),
    ]
    groups = [key.text for key in keys if key not in arrays]
    groups += [quoted(cluster)] if isinstance(cluster, str) else []
    weights = given.weights
    if not isinstance(weights, str | None):
        weights = float(weights) if isinstance(weights, Real) else None
    return Sample(
        where=given.where if isinstance(given.where, str) else None,
        weights=weights,
        missing=given.missing,
        **{key: getattr(given.X, key) for key in FILE_OPTIONS if isinstance(given.X, Csv)},
        groups=tuple(dict.fromkeys(groups)),
        unnamed=tuple(name for name, v in vectors if not (v is None or np.isscalar(v))),
    )


def read_call(given: SimpleNamespace) -> Call:
    """Check and sort `given`: all the arguments of `fit`, and any more that have a Role."""
    require_choice("missing", given.missing, ("raise", "drop", "indicator"))
    _require_data_first(given.X)
    family, y = _read_family(given), given.y
    cov = _read_cov(given.cov, family)
    fit_intercept, weight_type = given.fit_intercept, _read_weight_type(given)
    if y is None:
        raise InputError("y is None. Pass the outcomes, the name of their column or a formula.")
    if not isinstance(given.reference, Mapping | None):
        raise InputError(
            f"{spelt('reference')} must map columns to levels, such as {{'carrier': 'UA'}}."
        )
    X, formula = read_formula(given.X, y)
    limits = formula.limits if formula else {}
    family = family.censored([*limits]) if limits else family
    if formula:
        require_fit_for(formula, family, given.columns, given.weights, fit_intercept)
        named = formula.outcome.value if formula.outcome.op == "column" else None
        y = y.values if isinstance(y, WithOutcomes) else named
        fit_intercept = fit_intercept and formula.intercept is not False
        weight_type = "precision" if formula.trials else weight_type
    if family.is_conditional and is_partitioned(X):
        raise InputError(
            f"The rows of {family.title} are compared on one machine. Pass the files or a data "
            "frame, in place of Dask."
        )
    absorbed, random = read_absorbed(X, formula, given.absorb), read_random(X, formula)
    if family.is_conditional:
        require_sets(family, absorbed)
        warn_of_strata(given)
    later = read_predictors(given.predictors, family)
    if formula and formula.instruments:
        later = {"instruments": formula.of_instruments(bool(absorbed) or fit_intercept)}
    dependence = read_dependence(X, given, cov, bool(absorbed))
    is_robust = cov not in ("auto", "classical", None) or given.strata is not None
    is_robust |= (
        cov == "auto" and weight_type in ("sampling", "precision") and not (given.l1 or given.l2)
    )
    if family.is_conditional and family.has_labels and is_robust:
        dependence = dependence.or_by(absorbed[0])
    X, units = dependence.X, dependence.units
    keys = [*chain(*absorbed, *random, units.keys)]
    options = Options(
        family=family,
        weight_type=weight_type,
        sample=_read_sample(given, dependence, keys),
        # The effects or the sets hold one.
        fit_intercept=True if absorbed or family.is_conditional else fit_intercept,
        constraints=Constraints(given.penalty_factor, given.bounds, given.monotone),
        cov=cov,
        grouped_by=dependence.grouped_by,
        absorbs=bool(absorbed) and not family.is_conditional,
        has_smooths=any(own and own.has_smooths for own in (formula, *later.values())),
        has_instruments=bool(formula and formula.instruments),
        has_random=bool(random),
        **{name: getattr(given, name) for name in _PASSED_ON},
    )
    by_name = vars(given) | {"y": y, "cluster": dependence.cluster}
    vectors: dict[Beside, Any] = {
        r: v for n, r in _ROLES.items() if (v := by_name.get(n)) is not None
    }
    vectors |= {Extra(name): name for name in family.columns if name not in limits}
    ordered = [Role.Y] * order_of_y_matters(family, formula, given.positive)
    meaning = DataOptions(
        vectors=vectors | {key: key.given for key in keys} | dependence.arrays,
        absorbed=absorbed,
        units=units,
        formula=formula,
        later=later,
        random=random,
        columns=given.columns,
        exclude=given.exclude,
        categorical=given.categorical,
        reference=given.reference,
        drop=given.missing != "raise",
        fills=given.missing == "indicator",
        has_labels=family.has_labels,
        weights_may_be_copies=weight_type in ("frequency", UNSTATED),
        fit_intercept=options.fit_intercept,
        penalised=options.penalised,
        unpenalised=options.constraints.unpenalised,
        is_lasso=options.has_corners,
        needs_order=[*(options.constraints.monotone or ()), *ordered],
    )
    seed = as_seed(given.random_state)
    if is_partitioned(X):  # One generator draws the subsample that is fetched, and then the rest.
        seed = np.random.default_rng(seed)
    return Call(X, meaning, options, given.positive, seed)
