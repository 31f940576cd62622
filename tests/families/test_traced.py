"""The families of several predictors, against SciPy's distributions and R."""

import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle import InputError, fit
from tests.densities import Sample, slopes

FORMULA = "y ~ x + g"


def test_rs_results(reference_data):
    cases = json.loads((reference_data / "models" / "expected.json").read_text())["cases"]
    cases = {name: case for name, case in cases.items() if case["kind"] == "likelihood"}
    assert len(cases) >= 10
    for name, case in cases.items():
        frame = pd.read_csv(reference_data / "models" / case["file"])
        model, rows = (
            fit(frame, case["formula"], **case["options"]),
            frame.iloc[case.get("rows", [])],
        )
        assert np.abs((model.params - case["coef"]) / case["stderr"]).max() < 1e-3, name
        assert_allclose(model.stderr, case["stderr"], rtol=2e-3, err_msg=name)
        assert model.loglik == pytest.approx(case["loglik"], abs=1e-7)
        if "mean" in case:
            assert_allclose(model.predict(rows), case["mean"], rtol=1e-6)
        if "quantile_90" in case:
            assert_allclose(model.quantile(rows, 0.9), case["quantile_90"], rtol=1e-6)


@pytest.mark.parametrize("n_rows", [600, 40_000])
def test_it_is_a_maximum_and_its_errors_are_the_observed_hessians(traced_family, n_rows, rng):
    sample = Sample(traced_family, n_rows, rng)
    model = fit(sample.frame, FORMULA, **sample.options)
    params = np.asarray(model.params)
    assert model.converged
    assert model.loglik == pytest.approx(sample.log_probs(params).sum(), rel=1e-11)
    assert model.aic == pytest.approx(2 * len(params) - 2 * model.loglik)
    assert_allclose(model.linear_predictor(sample.frame), sample.etas(params), atol=1e-12)
    assert_allclose(model.log_prob(sample.frame), sample.log_probs(params), atol=1e-10)
    assert_allclose(model.predict(sample.frame), sample.at(params).mean(), rtol=1e-10)
    gradient = slopes(lambda p: sample.log_probs(p).sum(), params, 1e-5)
    assert gradient @ model.cov @ gradient < 1e-3**2
    assert np.abs((params - sample.truth) / model.stderr).max() < 4
    assert "Converged to a local maximum" in str(model.summary())
    if n_rows < 1000:
        hessian = slopes(lambda p: slopes(lambda q: sample.log_probs(q).sum(), p), params)
        assert_allclose(model.stderr, np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-4)


@pytest.mark.parametrize("kind", ["frequency", "sampling", "clustered"])
def test_sandwiches_come_from_whole_rows_scores(kind, rng):
    sample = Sample("zero-inflated-negative-binomial", 800, rng)
    frame = sample.frame.assign(w=rng.integers(0, 4, 800))
    options = {"weights": "w", "weight_type": kind.replace("clustered", "precision"), "cov": "hc0"}
    model = fit(
        frame, FORMULA, **sample.options, **options, cluster="site" * (kind == "clustered") or None
    )
    params, weights = np.asarray(model.params), frame["w"].to_numpy()
    bread = np.linalg.inv(slopes(lambda p: weights @ slopes(sample.log_probs, p), params))
    scores = slopes(sample.log_probs, params) * weights[:, None] ** (
        0.5 if kind == "frequency" else 1
    )
    if kind == "clustered":
        scores = np.equal.outer(range(40), frame["site"].to_numpy()) @ scores * (40 / 39) ** 0.5
    assert_allclose(model.stderr, np.linalg.norm(scores @ bread, axis=0), rtol=1e-4)


def test_a_ridge_holds_every_predictors_columns_and_no_intercept(rng):
    sample, l2 = Sample("normal", 400, rng), 0.3
    options = sample.options | {"predictors": {"log_scale": "~ z"}}
    model = fit(sample.frame, "y ~ x", l2=l2, **options)
    places = [0, 1, 4, 5]

    def objective(params):
        log_probs = sample.log_probs(params @ np.eye(8)[places])
        return -log_probs.mean() + l2 / 2 * (params[1] ** 2 + params[3] ** 2)

    assert_allclose(slopes(objective, np.asarray(model.params)), 0, atol=1e-7)
    assert 2.5 < model.edf < 3.9


def test_effects_go_through_every_predictor(traced_family, rng):
    sample = Sample(traced_family, 500, rng)
    frame, model = sample.frame, fit(sample.frame, FORMULA, **sample.options)
    designs = sample.designs

    def effects(params):
        def mean(k, column, change):
            sample.designs = [X.copy() for X in designs]
            for X in sample.designs[k]:
                X[:, column] = change(X[:, column])
            return sample.at(params).mean().mean()

        first, second, both = np.s_[:1], np.s_[1:2], np.s_[:2]
        x, z = (
            mean(k, 1, lambda v: v + 1e-4) - mean(k, 1, lambda v: v - 1e-4) for k in (first, second)
        )
        b = mean(both, [2, 3], lambda v: [1, 0]) - mean(both, [2, 3], lambda v: [0, 0])
        return np.array([x / 2e-4, z / 2e-4, b])

    table = model.marginal_effects(frame, ["x", "z", "g"]).to_dict()
    gradients = slopes(effects, np.asarray(model.params))
    assert_allclose(table["estimate"][:3], effects(np.asarray(model.params)), atol=1e-7)
    stderr = np.sqrt((gradients @ model.cov * gradients).sum(axis=1))
    assert_allclose(table["stderr"][:3], stderr, rtol=1e-4, atol=1e-7)


def test_an_interval_of_the_mean_is_the_delta_methods(traced_family, rng):
    sample = Sample(traced_family, 20_000, rng)
    model, rows = fit(sample.frame, FORMULA, **sample.options), sample.frame[:5]
    gradients = slopes(lambda p: sample.at(p).mean()[:5], np.asarray(model.params))
    widths = 2 * 1.959964 * np.sqrt((gradients @ model.cov * gradients).sum(axis=1))
    assert_allclose(np.diff(model.interval(rows)).ravel(), widths, rtol=2e-3)


def test_sql_and_the_scorer_are_predict(traced_family, databases, rng):
    sample = Sample(traced_family, 300, rng)
    model = fit(sample.frame, FORMULA, **sample.options)
    rows = sample.frame[["x", "z", "g"]][:6].assign(z=[-3, 3, 0, 1, 2, np.nan])
    expected, scorer = model.predict(rows, missing="nan"), model.scorer(missing="nan")
    assert_array_equal(np.isnan(expected), np.isnan(rows["z"]))
    assert_allclose([scorer(row) for row in rows.to_dict("records")], expected, rtol=1e-12)
    for database in databases:
        database.load(pa.Table.from_pandas(rows))
        for dialect in None, database.dialect:
            found = database.scores(model.to_sql(dialect=dialect))[:, 0]
            assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_no_random_start_does_better(traced_family, unit, rng):
    sample = Sample(traced_family, 300, rng)
    has_units = traced_family in ("normal", "lognormal", "weibull", "student-t")
    frame = sample.frame.assign(y=sample.frame["y"] * (unit if has_units else 1))
    model = fit(frame, FORMULA, **sample.options, cov=None)
    is_in_y = np.array(
        [traced_family in ("normal", "student-t") and "~" not in n for n in model.names]
    )
    with warnings.catch_warnings(action="ignore"):
        for _ in range(7):
            start = model.params + rng.normal(size=len(is_in_y)) * np.where(is_in_y, unit, 1)
            other = fit(frame, FORMULA, **sample.options, cov=None, start=start)
            assert not other.loglik > model.loglik + 1e-7


@pytest.mark.filterwarnings("ignore::fastmle.SeparationWarning")
def test_the_order_of_rows_does_not_choose_between_maxima():
    """A far-out zero may be a sure one, or its rate may be low."""
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x, z = np.append(rng.normal(size=119), 16), rng.normal(size=120)
        y = rng.poisson(8 * np.exp(0.25 * x - 0.4 * z)) * (rng.random(120) < 0.6) * (x < 16)
        frame = pd.DataFrame({"x": x, "z": z, "y": y})
        options = {"family": "zero-inflated-poisson", "predictors": {"zero": "~ z"}}
        first, *others = (
            fit(frame.take(rng.permutation(120)), "y ~ poly(x, 2) + z", **options).loglik
            for _ in range(3)
        )
        assert_allclose(others, first, rtol=1e-9)


def test_student_t_finds_the_bulk_behind_gross_outliers(rng):
    x = rng.normal(size=400)
    y = np.where(np.arange(400) % 10, 5 + 2 * x + 0.1 * rng.normal(size=400), 1e9)
    model = fit(x[:, None], y, family="student-t")
    assert model.converged
    assert_allclose(model.params[:2], [5, 2], atol=0.03)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_a_matrix_is_its_table(form, rng):
    X = rng.normal(size=(900, 12)) * (rng.random((900, 12)) < 0.5)
    y = X[:, 0] + rng.standard_t(3, 900)
    table = fit(pd.DataFrame(X).add_prefix("x"), y, family="student-t", cov="hc1")
    model = fit(form(X), y, family="student-t", cov="hc1")
    assert model.names == table.names
    assert_allclose([model.params, model.stderr], [table.params, table.stderr], rtol=1e-7)
    assert_allclose(model.predict(form(X)), X @ model.coef + model.intercept)


def test_a_later_predictor_may_name_a_matrixs_columns(rng):
    X = rng.normal(size=(500, 3))
    y, options = X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=500), {"family": "normal"}
    model = fit(X, y, predictors={"log_scale": "~ 0 + x1"}, **options)
    assert model.names == ("Intercept", "x0", "x1", "x2", "log_scale~x1")
    assert model.params["log_scale~x1"] == pytest.approx(1, abs=0.1)
    assert_allclose(model.linear_predictor(X)[:, 1], X[:, 1] * model.params[-1])


def test_threads_change_no_bit(rng):
    sample = Sample("zero-inflated-poisson", 60_000, rng)
    one, two = (fit(sample.frame, FORMULA, **sample.options, n_threads=n) for n in (1, 2))
    assert_array_equal([one.params, one.stderr], [two.params, two.stderr])


def test_each_predictor_has_its_own_aliases_indicators_and_tests(rng):
    frame = Sample("normal", 500, rng).frame.eval("twice = 2 * x")
    frame.loc[::9, "z"] = np.nan
    options = {"predictors": {"log_scale": "~ twice + x + z * g"}, "missing": "indicator"}
    with pytest.warns(fastmle.AliasedColumnWarning, match="'twice', 'log_scale~x'"):
        model = fit(frame, "y ~ x + twice + g", family="normal", **options)
    assert [name for name in model.names if "missing" in name] == ["log_scale~is_missing(z)"]
    table = model.anova().to_dict()
    tests = dict(zip(table["term"], table["statistic"], strict=True))
    assert tests["g"] == pytest.approx(model.test("g").statistic)
    assert tests["log_scale~z:g"] == pytest.approx(model.test("log_scale~z:g").statistic)
    difference = model.test("log_scale~twice = x")
    assert difference.df == 1


def test_precision_weights_of_any_size_give_a_linear_models_errors_and_intervals(rng):
    x, w = rng.normal(size=20_000), 1e3 * rng.gamma(2, size=20_000)
    rows = {"x": x, "w": w, "y": x + rng.normal(size=len(x)) / w**0.5}
    options = {"weights": "w", "weight_type": "precision"}
    linear, normal = (fit(rows, "y ~ x", family=f, **options) for f in ("linear", "normal"))
    assert_allclose(normal.stderr[:2], linear.stderr, rtol=0.03)
    assert_allclose(normal.log_prob(rows), linear.log_prob(rows))
    assert np.isnan([normal.loglik, normal.aic]).all()
    with pytest.raises(InputError, match="holds only for independent rows"):
        normal.profile_int(rows)
    assert_allclose(normal.quantile(rows, 0.9), linear.quantile(rows, 0.9), atol=1e-12)
    with pytest.raises(InputError, match=r"spread of a new y.*weight_type"):
        fit(rows, "y ~ x", family="normal", weights="w").quantile(rows, 0.9)
    own = fastmle.Likelihood(
        lambda y, mean, log_sd: -(((y - mean) / np.exp(log_sd)) ** 2) / 2 - log_sd
    )
    assert_allclose(fit(rows, "y ~ x", family=own, **options).stderr, normal.stderr, rtol=1e-6)


def test_theta_may_have_a_formula(rng, tmp_path):
    x = rng.normal(size=4000)
    theta = np.exp(1 + 0.5 * x)
    frame = {"x": x, "y": rng.poisson(5 * rng.gamma(theta, 1 / theta))}
    plain, same, varying = (
        fit(frame, "y ~ x", family="negative-binomial", predictors=predictors, cov="hc0")
        for predictors in (None, {"log_theta": "~ 1"}, {"log_theta": "~ x"})
    )
    assert_allclose(same.params, [*plain.params, np.log(plain.theta)])
    assert_allclose(same.stderr, [*plain.stderr, plain.theta_stderr / plain.theta], rtol=1e-6)
    assert varying.params["log_theta~x"] == pytest.approx(0.5, abs=0.15)
    varying.save(tmp_path / "m.json")
    assert_array_equal(fastmle.load(tmp_path / "m.json").cdf(frame), varying.cdf(frame))
