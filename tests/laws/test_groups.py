"""Each group's model is the one that `fit` gives on its rows: all that would be saved agrees."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastmle import InputError, Likelihood, fit, fit_groups
from fastmle.api.groups import collection_of
from fastmle.api.model import fitted_of
from fastmle.model.state import state_of
from fastmle.testing import problems
from tests.densities import Sample

# These tell how it was solved, or what was learnt from all the groups' rows.
MAY_DIFFER = {"history", "n_passes", "spans", "flags", "columns", "covariance", "alias_checks"}
OWN = Likelihood(lambda y, eta: y * eta - np.logaddexp(0, eta), mean=expit)
SPREAD = Likelihood(
    lambda y, mean, log_scale: -0.5 * ((y - mean) * np.exp(-log_scale)) ** 2 - log_scale,
    mean=lambda mean, log_scale: mean,
)


def assert_agrees(ours, theirs, key, rtol):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), key
        for name in theirs.keys() - MAY_DIFFER:
            assert_agrees(ours[name], theirs[name], name, rtol)
    elif key == "factors":
        for pair in zip(ours, theirs, strict=True):
            assert_agrees(*pair, "", rtol)
    elif key in ("outcome_sums", "params", "values", "n_obs", "log_steps") or isinstance(
        theirs, float
    ):
        assert_allclose(ours, theirs, rtol=rtol, atol=1e-9 * (key != "params"), err_msg=key)
    else:
        np.testing.assert_equal(ours, theirs, key)


def assert_is_the_fit(groups, key, fit_alone, rtol=1e-8):
    model, row = groups[key], [*groups].index(key)
    try:
        alone = fit_alone()
    except InputError:
        assert np.isnan(groups.params[row]).all()
        assert not groups.converged[row]
        return None
    ours, theirs = (state_of(vars(fitted_of(fitted))) for fitted in (model, alone))
    if errors := fitted_of(alone).uncertainty:
        sizes = np.outer(alone.stderr, alone.stderr)
        if (sizes > 0).all():
            assert_allclose(model.cov / sizes, alone.cov / sizes, atol=1e-6)
            assert_allclose(model.params / alone.stderr, alone.statistics, rtol=rtol, atol=1e-6)
            ours["params"] = theirs["params"]
        assert_allclose([model.stderr, groups.stderr[row]], [alone.stderr] * 2, rtol=1e-6)
        own = fitted_of(model).errors
        assert (own.kind, own.df) == (errors.kind, errors.df and pytest.approx(errors.df))
    theirs["sample"]["is_of_group"] = True
    assert_agrees(ours, theirs, "", rtol)
    assert_array_equal(groups.params[row], model.params)
    assert (groups.n_obs[row], groups.converged[row]) == (model.n_obs, alone.converged)
    return alone


def stores(rng, n_rows=1500):
    x, z = rng.normal(size=(2, n_rows))
    store, eta = rng.choice([*"abcde"], n_rows), 0.5 * x
    return pd.DataFrame(
        {
            "store": store,
            "x": x,
            "z": 1.7e9 + 1e3 * z,
            "g": rng.choice(["low", "mid", "top"], n_rows),
            "till": rng.integers(0, 60, n_rows),
            "w": rng.integers(0, 4, n_rows),
            "years": rng.uniform(0.5, 2, n_rows),
            "gappy": np.where(rng.random(n_rows) < 0.1, np.nan, z),
            "amount": eta + rng.normal(size=n_rows),
            "bought": np.where(eta > rng.logistic(size=n_rows), "yes", "no"),
            "flag": 1 * (eta > rng.logistic(size=n_rows)),
            "count": rng.poisson(
                np.exp(1 + eta) * np.where(store == "c", rng.gamma(1, size=n_rows), 1)
            ),
            "grade": np.digitize(eta + rng.logistic(size=n_rows), [-1, 1]),
            "size": np.exp(eta) * rng.gamma(2, size=n_rows),
        }
    )


def assert_every_group_is(frame, formula, options):
    with warnings.catch_warnings(action="ignore"):
        groups = fit_groups(frame, formula, by="store", **options)
        assert [*groups] == sorted({*frame["store"]})
        for key, rows in frame.groupby("store"):
            alone = assert_is_the_fit(groups, key, lambda rows=rows: fit(rows, formula, **options))
            if "|" not in formula:
                method, index = (
                    "predict_proba" if alone.classes is not None else "predict",
                    rows.index,
                )
                found = getattr(groups, method)(frame, missing="nan")[index]
                assert_allclose(found, getattr(alone, method)(rows, missing="nan"), rtol=1e-7)
    return groups


COMPILED = [("amount", "linear"), ("bought", "logistic"), ("count", "poisson"), ("flag", OWN)]


@pytest.mark.parametrize(("y", "family"), [*COMPILED, ("amount", SPREAD)])
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + z + g", {}),
        ("0 + g + x:g", {}),
        ("1", {"cov": None}),
        ("x * g + offset(log(years))", {"weights": "w", "weight_type": "frequency"}),
        ("x", {"weights": "w"}),
        ("x + gappy", {"missing": "drop", "where": "till > 5"}),
    ],
)
def test_in_the_compiled_loop(y, family, terms, options, rng):
    options = options | {"family": family}
    options["predictors"] = {"log_scale": "~ x + g"} if family is SPREAD else None
    groups = assert_every_group_is(stores(rng), f"{y} ~ {terms}", options)
    # Counts that the terms do not explain are overdispersed, and so are handed over.
    assert len(collection_of(groups).member.models) < len(groups) or y == "count"


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("amount ~ x", "linear", {"weights": "w", "weight_type": "precision"}),
        ("amount ~ x", "linear", {"weights": "w", "weight_type": "sampling"}),
        ("amount ~ x", "linear", {"cluster": "till"}),
        ("amount ~ x", "linear", {"cluster": ["till", "w"]}),
        ("amount ~ x | till", "linear", {}),
        ("amount ~ x + g", "linear", {"l1": 0.05, "standardize": True}),
        ("count ~ x", "poisson", {"exposure": "years"}),
        ("count ~ x", "negative-binomial", {}),
        ("cbind(flag, w) ~ x", "logistic", {}),
        ("bought ~ x", "logistic", {"positive": "no", "firth": True}),
        ("bought ~ x", "probit", {"cov": None}),
        ("bought ~ x", "cloglog", {}),
        ("size ~ x", "gamma", {}),
        ("size ~ x", "tweedie", {"cov": "hc3"}),
        ("grade ~ x + g", "ordinal", {}),
        ("g ~ x", "multinomial", {}),
        ("Surv(size, flag) ~ x", "weibull", {}),
        ("Surv(size, flag) ~ x | g", "cox", {}),
        ("bought ~ x | till", "conditional-logistic", {}),
        ("amount ~ g | x ~ size + years", "linear", {"time": "till", "lags": 1}),
    ],
)
def test_with_any_other_option(formula, family, options, rng):
    assert_every_group_is(stores(rng), formula, options | {"family": family})


def test_with_several_predictors(traced_family, rng):
    sample = Sample(traced_family, 600, rng)
    assert_every_group_is(sample.frame.eval("store = site % 2"), "y ~ x", sample.options)


@settings(max_examples=2 * settings().max_examples)
@given(
    problems(["linear", "logistic", "poisson"], rows=(12, 300), columns=(1, 5)),
    st.integers(1, 5),
    st.booleans(),
)
def test_awkward_arrays_are_proved_or_handed_over(problem, n_groups, is_weighted):
    by, name = np.arange(len(problem.y)) % n_groups, problem.family
    weights = problem.weights if is_weighted else np.ones(len(by))

    def options(rows):
        given = {"weights": weights[rows], "weight_type": "frequency"} if is_weighted else {}
        return given | {"family": name}

    with warnings.catch_warnings(action="ignore"):
        try:
            groups = fit_groups(problem.X, problem.y, by=by, **options(slice(None)))
        except InputError as error:
            assert "No group can be fitted" in str(error)  # noqa: PT017
            return
        assert [*groups] == np.unique(by[weights > 0]).tolist()
        for key in groups:
            rows = (by == key) & (weights > 0)
            alone = lambda rows=rows: fit(problem.X[rows], problem.y[rows], **options(rows))  # noqa: E731
            if groups.converged[[*groups].index(key)] and not groups[key].aliased:
                assert_is_the_fit(groups, key, alone, 1e-6)
            elif not np.isnan(groups[key].params).all():
                found = alone()
                assert (groups[key].aliased, groups[key].separated) == (
                    found.aliased,
                    found.separated,
                )


def test_a_groups_model_does_not_average_over_the_other_groups(rng):
    frame, options = stores(rng), {"family": "logistic", "where": "w > 0"}
    own, model = (
        frame[frame["store"] == "b"],
        fit_groups(frame, "flag ~ x", by="store", **options)["b"],
    )
    expected = fit(own, "flag ~ x", **options).marginal_effects(own)["estimate"]
    with pytest.raises(InputError, match=r"model of one group.*Pass `where`"):
        model.marginal_effects(frame)
    assert_allclose(model.marginal_effects(own)["estimate"], expected)
    assert_allclose(
        model.marginal_effects(frame, where="store == 'b' & w > 0")["estimate"], expected
    )
