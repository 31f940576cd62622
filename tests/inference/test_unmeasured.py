"""An error that rests on one row or cluster is NaN, and so is all that uses it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import ConvergenceWarning, InferenceWarning, InputError, fit
from tests import reference


def panel(family, rng, n_treated=1, n_rows=1200):
    state, quarter = rng.integers(12, size=n_rows), rng.integers(6, size=n_rows)
    x, t = rng.normal(50, 1, n_rows), (state < n_treated) * (quarter > 2) * 1.0
    y = reference.draw(family, (x - 50) / 2, rng)
    return pd.DataFrame({"state": state, "quarter": quarter, "x": x, "t": t, "y": y})


@pytest.mark.parametrize("n_rows", [1200, 50_000])
@pytest.mark.parametrize("family", ["linear", "probit", "negative-binomial"])
def test_one_treated_state(family, n_rows, rng):
    table, options = panel(family, rng, 1, n_rows), {"family": family, "cluster": "state"}
    found = []
    for effects in "| state + quarter", "+ C(state) + C(quarter)":
        with pytest.warns(InferenceWarning, match=r"'t'.*NaN.*one cluster"):
            model = fit(table, f"y ~ t + x {effects}", cov="hc0", **options)
        stderr = dict(zip(model.names, model.stderr, strict=True))
        assert np.isnan(stderr["t"])
        found.append(stderr["x"])
    assert found[0] == pytest.approx(found[1], 1e-5)
    several = fit(panel(family, rng, 2, n_rows), "y ~ t + x | state + quarter", **options)
    assert np.isfinite(several.stderr).all()


def test_a_dummy_that_is_one_cluster(family, rng):
    table = panel(family, rng)
    with pytest.warns(InferenceWarning, match="of 't', so"):
        model = fit(table, "y ~ x + t", family=family, cluster="state")
    assert np.isnan(np.atleast_2d(model.stderr)[-1, -3:]).tolist() == [False, False, True]


def test_what_uses_it_follows(rng):
    table = panel("linear", rng)
    with pytest.warns(InferenceWarning):
        fitted = fit(table, "y ~ t + x", family="linear", cluster="state")
    for model in fitted, pickle.loads(pickle.dumps(fitted)):
        for values in model.pvalues, model.conf_int()[:, 0], model.cov[0]:
            assert np.isnan(values).tolist() == [False, True, False]
        assert np.isnan(model.anova()["pvalue"]).tolist() == [True, False]
        assert np.isnan(model.marginal_effects(table)["stderr"]).tolist() == [True, False]
        assert (np.isnan(model.interval(table)[:, 0]) == table["t"]).all()
        assert model.test("x").pvalue == pytest.approx(model.pvalues[2])
        for hypothesis in ["t"], ["t = x"], ["x", "t"]:
            with pytest.raises(InputError, match="Nothing in the data measures"):
                model.test(*hypothesis)


@pytest.mark.parametrize("cov", ["hc1", "hc3"])
@pytest.mark.parametrize("level", ["a", "z"], ids=["the reference", "another"])
def test_a_level_of_one_row(level, cov, rng):
    table = panel("linear", rng, n_rows=300).assign(g=[level, *rng.choice([*"bc"], 299)])
    with pytest.warns(InferenceWarning, match=r"'g\[.*one row"):
        model = fit(table, "y ~ x + g", family="linear", cov=cov)
    assert np.isnan(model.stderr).tolist() == [level == "a", False, level == "a", True]
    # What does not rest on that row is as it is without it.
    rest = fit(table[1:], "y ~ x + g", family="linear", cov=cov)
    contrast = "g[c] = g[b]" if level == "a" else "g[c]"
    assert_allclose(model.stderr[1], rest.stderr[1], 0.002)
    assert model.test(contrast).statistic == pytest.approx(rest.test("g").statistic, 0.004)
    assert np.isfinite(fit(table, "y ~ x + g", family="linear").stderr).all()


def test_a_row_of_its_own_beside_absorbed_effects(rng):
    table = panel("linear", rng).assign(t=np.arange(1200) == 7)
    with pytest.warns(InferenceWarning, match="one row"):
        model = fit(table, "y ~ t + x | state", family="linear", cov="hc1")
    assert np.isnan(model.stderr).tolist() == [True, False]


def test_a_fit_that_stops_short_has_no_errors(rng):
    with pytest.warns(ConvergenceWarning, match="errors are NaN"):
        model = fit(panel("logistic", rng), "y ~ x", family="logistic", max_iter=1)
    assert np.isnan(model.stderr).all()
    with pytest.raises(InputError, match="did not converge"):
        model.test("x")
