"""Each law makes two fits that are one model, and every observer must find them the same."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmle
from fastmle.families import FAMILIES
from tests.laws.cases import STARTS, TERMS, TRAITS, WEIGHT_TYPES, Case, cases, few_examples, thinned
from tests.laws.comparing import Pair, assert_holds, faults
from tests.laws.containers import CONTAINERS
from tests.laws.fits import plain, take
from tests.laws.observers import OBSERVERS, reloaded

LAWS = {}


def law(families=lambda traits: True, *, is_thinned=False, without=(), **allowed):
    """Register a function from a case's plain fit to a Pair. It may `choose` among values.

    `families` says which it holds for, `without` names kinds of start that it does not, and
    `allowed` narrows fields of the case.
    """

    def register(function):
        starts = [name for name, first in STARTS.items() if families(TRAITS[first["family"]])]
        starts = [
            name for name in starts if not any(STARTS[name].get(k) or k in name for k in without)
        ]
        assert starts
        for kind in "absorbed", "smooth", "random":  # Those of a kind take turns, to save time.
            if len(alike := [name for name in starts if name.startswith(f"{kind} ")]) > 1:
                starts.remove(alike[len(LAWS) % len(alike)])
        LAWS[function.__name__] = (
            function,
            thinned(starts, len(LAWS)) if is_thinned else starts,
            allowed,
        )
        return function

    return register


def has_one_predictor(traits):
    return traits.n_classes < 3 and not (traits.later or traits.is_within_sets)


def rescaled(fit, **units):
    return fit.but(columns={k: fit.columns[k] * unit for k, unit in units.items()}, units=units)


# Units.

DENSITIES = {
    "A density is per unit of y": "with-constants loglik, with-constants aic, with-constants bic, "
    "evaluate log_prob"
}


def restricted(fit):
    is_reml = bool(fit.case.random) and fit.case.family == "linear"
    return {"REML's is a density of contrasts, whose units these are": "loglik, aic, bic" * is_reml}


def intercept_of_log_link(fit):
    return {"It gains the unit's log": "parameter:Intercept" * fit.case.traits.takes_exposure}


# A lasso's grid scales with y. A ridge's is a convention, which does not.
@law(lambda traits: traits.power not in (None, 1), l1_ratio=1.0)
def y_in_other_units(fit, choose):
    exceptions = DENSITIES | intercept_of_log_link(fit)
    if fit.case.traits.later:
        exceptions["Its deviance is of densities too"] = (
            "with-constants, null_deviance, history, evaluate deviance"
        )
        exceptions["A scale gains the unit's log"] = "parameter:log_scale~Intercept" * (
            fit.case.traits.power == 0
        )
    return Pair(fit, rescaled(fit, y=choose(1e15, 1e-15)), exceptions | restricted(fit))


# Huge amounts are whole numbers, and so a smooth takes them for counts.
@law(
    lambda traits: traits.power == 1,
    without=["is_smooth"],
    l1_ratio=1.0,
    variant="",
    weight_type=None,
    cov="auto",
)
def amounts_in_other_units_in_a_model_of_counts(fit, choose):
    amounts = fit.but(columns={"y": fit.columns["y"] * fit.columns["years"]})
    exceptions = {
        "These take y for a count": "loglik, aic, bic, log_prob, sample, dispersion, lr_test, "
        "scores, profile_int, cooks_distance, quantile, cdf, interval observation"
    }
    scaled = rescaled(amounts, y=choose(1e15, 1e-15))
    return Pair(amounts, scaled, exceptions | intercept_of_log_link(fit))


@law()
def columns_in_other_units(fit, choose):
    unit = choose(1e15, 1e-15)
    return Pair(fit, rescaled(fit, x=unit, z=1 / unit), restricted(fit))


def relative_to_zero(fit):
    names = "linear_predictor, predict, interval, scorer, to_sql, save, cross_validate, "
    names += "test_hazards term:g, test_hazards term:x, test_hazards term:g:x"
    return {"They are against a row of zeros": names * fit.case.traits.is_within_sets}


@law()
def a_column_far_from_zero(fit, choose):
    exceptions = {"It is the value at x = 0": "parameter:Intercept"} | relative_to_zero(fit)
    if "x:g" in fit.terms:
        exceptions["They are differences at x = 0, and are penalised there"] = "parameter:g, Path"
    # The seasons' ratios are nearly equal. Their ratio's error has the same rounding as any other,
    # and is compared, but may be a hundredth of the size.
    exceptions["It divides by an error near 0"] = "ratios pvalue"
    if fit.columns["y"].max() > 300:
        exceptions["A residual has eta's rounding times its mean, which is large"] = (
            "scores, residuals response"
        )
    # Eta is a sum of terms near 1.7e9, where floats are 2.4e-7 apart. With x:g, the difference of
    # two levels is one of two such sums, and is then divided by a small standard error.
    tolerance = 1e-4 if "x:g" in fit.terms else 1e-5
    return Pair(fit, fit.but(columns={"x": fit.columns["x"] + 1.7e9}), exceptions, tolerance)


# Weights.


def repeated(fit):
    return take(fit.columns, np.repeat(fit.columns["id"], fit.columns["w"]))


@law(weight_type="frequency")
def weights_are_repeated_rows(fit, choose):
    options = {k: v for k, v in fit.options.items() if k not in ("weights", "weight_type")}
    return Pair(replace(fit, columns=repeated(fit), options=options), fit)


# As in R, a row of many trials is one row to a spline's knots, and to a sandwich.
@law(
    lambda traits: traits.n_classes == 2 and not traits.is_within_sets,
    without=["is_smooth"],
    weight_type=None,
    cov="classical",
    terms=TERMS[1],
)
def cbind_is_single_trials(fit, choose):
    trials = repeated(fit)
    others = np.random.default_rng(fit.case.seed).permutation(trials["y"])
    trials["y"] = np.where(np.diff(trials["id"], prepend=-1), trials["y"], others)
    wins = np.bincount(trials["id"], trials["y"]).astype(int)
    counts = {"wins": wins, "losses": fit.columns["w"] - wins}
    exceptions = {
        "They count rows": "n_obs, df_resid, bic",
        "A row of trials has another perfect fit, and a binomial coefficient": "with-constants, "
        "null_deviance, r2, history, cv_deviance, cv_stderr, best_1se, chosen, evaluate deviance",
        "They are of a row's share of wins": "log_prob, residuals, influence, mae, sample, scores",
    }
    grouped = fit.but(columns=counts, outcome="cbind(wins, losses)")
    return Pair(fit.but(columns=trials), grouped, exceptions)


# Subsets. Afterwards, methods get all the rows, and only `evaluate` is told which were fitted.


def among_others(fit, **changes):
    """With more rows, which would change every answer. Some have a level of their own."""
    rng, n_others = np.random.default_rng(fit.case.seed), 60
    others = {name: rng.choice(values, n_others) for name, values in fit.columns.items()}
    others |= {"id": np.full(n_others, -1), "x": others["x"] + 3, "z": 2 * others["z"]}
    others["g"][:5] = "d"
    for name, (rows, value) in changes.items():
        others[name] = others[name].astype(np.result_type(others[name], value))
        others[name][rows] = value
    places = rng.integers(len(fit.columns["id"]), size=n_others)
    columns = {
        name: np.insert(values.astype(others[name].dtype), places, others[name])
        for name, values in fit.columns.items()
    }
    return fit.but(columns=columns, row_options={"unseen": "nan"})


@law(without=["survey"])  # Its design keeps the other rows.
def where_is_the_subset(fit, choose):
    full = among_others(fit)
    full = full.but(columns={"is_kept": full.columns["id"] >= 0})
    where = {"where": choose("id >= 0", "is_kept")}
    return Pair(fit, full.but(options=where, evaluate_options=where))


@law(without=["survey"])
def dropping_is_the_subset(fit, choose):
    if fit.case.traits.n_classes > 2:  # A column with a NaN is of floats, and names show that.
        fit = fit.but(columns={"y": 1.0 * fit.columns["y"]})
    roles = [fit.options.get(role) for role in ("weights", "exposure", "cluster", "time")]
    names = ["z", "y", *filter(None, roles), *["event"] * fit.case.is_censored]
    names += ["lever"] * fit.case.has_instruments
    gaps = {name: (np.s_[k :: len(names)], np.nan) for k, name in enumerate(names)}
    full = among_others(fit, **gaps).but(
        options={"missing": "drop"},
        row_options={"missing": "nan"},
        evaluate_options={"where": "id >= 0"},
    )
    assert full.model.n_dropped == (full.columns["id"] < 0).sum()
    return Pair(fit, full, {"It counts them": "n_dropped"})


@law(is_thinned=True, weight_type=WEIGHT_TYPES)
def weights_of_zero_are_the_subset(fit, choose):
    return Pair(fit, among_others(fit, w=(np.s_[:], 0)))


# Absorbed effects.


@law(has_one_predictor, without=["random"], absorbed=["firm + season", "firm"])
def absorbed_effects_are_dummies(fit, choose):
    dummies = fit.but(terms=f"{fit.terms} + {fit.absorbed}", absorbed="")
    exceptions = {
        "Only one side has them, and `linear_predictor` checks their sum": "fixed_effects, "
        "parameter:Intercept, parameter:firm, parameter:season, term:firm, term:season",
        "It tests the terms before the bar": "f_statistic",
    }
    if fit.case.has_instruments and fit.classical is fit:
        exceptions["Sargan's N leaves out absorbed levels"] = "overidentification"
    averages = [
        "average_prediction",
        "ratios" if fit.case.family == "linear" else "marginal_effects",
    ]
    exceptions["The effects' own errors are not computed"] = ", ".join(
        f"{name} {column}" for name in averages for column in ("stderr", "pvalue", "lower", "upper")
    )
    # Each solve stops within 1e-9 in eta, and a residual has that times the mean.
    # REML leaves out how the absorbed effects' own curvature changes with a smooth's strength.
    is_rough = fit.case.is_smooth and fit.case.family != "linear"
    if is_rough:
        exceptions["They are counts, which may step"] = "quantile, interval observation, sample"
    return Pair(dummies, fit, exceptions, tolerance=0.02 if is_rough else 1e-7)


# Exposures.


@law(lambda traits: traits.takes_exposure, has_exposure=True)
def an_exposure_is_an_offset(fit, choose):
    other = fit.but(columns={"log_years": np.log(fit.columns["years"])}, options={"exposure": None})
    in_formula = other.but(terms=f"{fit.terms} + offset(log(years))")
    return Pair(fit, choose(in_formula, other.but(options={"offset": "log_years"})))


@law(lambda traits: traits.power and not traits.later, has_exposure=True, weight_type=None)
def an_exposure_is_a_weighted_rate(fit, choose):
    years, power = fit.columns["years"], fit.case.traits.power
    fit = fit.but(path_options={"standardize": False})  # Its SDs are weighted.
    rates = fit.but(
        columns={"y": fit.columns["y"] / years, "w": years ** (2 - power)},
        options={"exposure": None, "weights": "w", "weight_type": "precision"},
    )
    exceptions = {
        "One is of a rate, and the other of a total": "loglik, aic, bic, log_prob, sample, "
        "quantile, cdf, interval observation, residuals, rmse, scorer, to_sql, save, scores, "
        "cross_validate",
        "Only in all, and in each fold, is the mean exposure 1": "by, calibration",
    }
    if power != 1:
        exceptions["They weigh rows by another power of the exposure"] = (
            "evaluate, marginal_effects, average_prediction, history, Path, relativities shares"
        )
    return Pair(fit.but(row_options={"exposure": 1}), rates, exceptions)


# Order.


@law(terms=TERMS[1])
def any_reference_level(fit, choose):
    exceptions = {
        "They are measured from the reference": "parameter:Intercept, parameter:g, parameter:x, "
        "parameter:g:x, variable:g"
    } | relative_to_zero(fit)
    for name in fit.case.traits.later[:1]:
        exceptions[f"So are those of {name}"] = f"parameter:{name}~Intercept, parameter:{name}~g"
    return Pair(fit, fit.but(options={"reference": {"g": choose("c", "b")}}), exceptions)


@law(lambda traits: traits is TRAITS["multinomial"])
def any_reference_class(fit, choose):
    exceptions = {
        "They are measured from the reference, which comes first": "classes, params, coef, "
        "intercept, cov, stderr, statistics, pvalues, conf_int, summary, test, profile_int, "
        "compare, linear_predictor, sample, calibration, contributions, estimate, scores, "
        "cross_validate"
    }
    return Pair(fit, fit.but(outcome=f"factor(y, ref={choose(2, 1)})"), exceptions)


@law(terms=TERMS[1])
def any_order_of_terms(fit, choose):
    terms = [":".join(term.split(":")[::-1]) for term in fit.terms.split(" + ")]
    return Pair(fit, fit.but(terms=" + ".join(terms[::-1])))


@law()
def any_order_of_rows(fit, choose):
    order = np.argsort(fit.columns[choose("y", "g", "x", "w")], kind="stable")[::-1]
    return Pair(fit, fit.but(columns=take(fit.columns, order)))


# Storage.


@law(is_thinned=True)
def any_container(fit, choose):
    others = [name for name in CONTAINERS if name != fit.container]
    refuses_dask = fit.absorbed or fit.case.random or fit.case.traits.is_within_sets
    others = [name for name in others if not (refuses_dask and "Dask" in name)]
    return Pair(fit, fit.but(container=choose(*others)))


@law(is_thinned=True, without=["survey"], weight_type=WEIGHT_TYPES)
def arrays_are_columns(fit, choose):
    full = among_others(fit)
    names = {role: fit.options.get(role) for role in ("weights", "exposure")}
    arrays = {role: full.columns[name] for role, name in names.items() if name}
    arrays["where"] = full.columns["id"] >= 0
    exceptions = {}
    if "exposure" in arrays:
        exceptions["They are not given the exposure"] = "scorer, to_sql, offset=0"
    return Pair(fit, full.but(options=arrays, arrays=arrays), exceptions)


@law(is_thinned=True)
def a_saved_model_is_the_model(fit, choose):
    def restored(fitted):
        unpickled = pickle.loads(pickle.dumps(fitted))
        return reloaded(unpickled) if isinstance(fitted, fastmle.Model) else unpickled

    return Pair(fit, fit.but(restored=restored))


@pytest.mark.parametrize(
    ("start", "name"),
    [(start, name) for start in STARTS for name in LAWS if start in LAWS[name][1]],
)
@few_examples
@given(st.data())
def test_law(start, name, data):
    function, starts, allowed = LAWS[name]

    def choose(*values):
        """In turn, each start has another value first."""
        return values[
            (starts.index(start) + data.draw(st.integers(0, len(values) - 1))) % len(values)
        ]

    assert_holds(function(plain(data.draw(cases(start, **allowed))), choose))


# One of its strengths has no fixed point, but jumps between two values.
SWINGING = Case(
    "logistic",
    5568809,
    terms=TERMS[1],
    weight_type="frequency",
    is_smooth=True,
    random="(1 | site)",
)


PARALLEL_IN_TIME = Case(
    "cox",
    235993,
    terms=TERMS[1],
    weight_type="frequency",
    cov="hc1",
    absorbed="firm",
    is_censored=True,
)


# Cases that broke a law, and that no start leads to.
@pytest.mark.parametrize(
    ("function", "case"),
    [
        (y_in_other_units, Case("linear", absorbed="firm")),
        (y_in_other_units, Case("linear", absorbed="firm + season")),
        (absorbed_effects_are_dummies, Case("poisson", seed=11, n_rows=3000, absorbed="firm")),
        (any_container, Case("multinomial", container="CSV")),
        (any_reference_class, Case("multinomial", seed=104, l1_ratio=0.0)),
        (any_container, Case("linear", cov="hc1", container="Arrow batches")),
        (a_column_far_from_zero, Case("logistic", variant="Firth", terms="x + g + x:g")),
        (any_order_of_rows, SWINGING),
        (a_column_far_from_zero, PARALLEL_IN_TIME),
        (
            a_column_far_from_zero,
            Case(
                "negative-binomial",
                4025,
                x="skewed",
                terms=TERMS[1],
                weight_type="frequency",
                cov="clustered",
            ),
        ),
        (a_column_far_from_zero, Case("linear", terms="x + g + x:g", absorbed="firm + season")),
        (
            a_column_far_from_zero,
            Case("linear", 855, terms=TERMS[1], absorbed="firm + season", has_instruments=True),
        ),
    ],
)
def test_known_case(function, case):
    assert_holds(function(plain(case), lambda first, *others: first))


def test_a_small_change_in_one_cell_is_noticed():
    fit = plain(Case("linear"))
    nudged = fit.but(columns={"y": fit.columns["y"] + 0.01 * (fit.columns["id"] == 0)})
    noticed = {fault.split()[0].rstrip(":") for fault in faults(Pair(fit, nudged))}
    assert {"Model.stderr", "Model.influence", "Model.to_sql", "Path.params", "lr_test"} <= noticed


def test_every_public_name_has_an_observer():
    public = {
        f"{owner.__name__}.{name}"
        for owner in (fastmle.Model, fastmle.Path)
        for name in [*dir(owner), *owner.__annotations__]
        if not name.startswith("_")
    }
    assert {name.split()[0] for name in OBSERVERS} == public | {
        "lr_test",
        "compare",
        "cross_validate",
    }


def test_every_family_has_traits():
    assert TRAITS.keys() == FAMILIES.keys() | {"likelihood", "cox", "conditional-logistic"}
