"""The families of several predictors, against SciPy's distributions, mpmath and R."""

import json
import warnings

import mpmath
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmle
from fastmle import InputError, fit, lr_test
from fastmle.families import FAMILIES
from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request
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


def exact_log_prob(family, y, first, second, last=None):
    exp, log, lgamma = mpmath.exp, mpmath.log, mpmath.loggamma
    if family == "beta":
        a, b = (exp(second) * mpmath.sigmoid(side * first) for side in (1, -1))
        return lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(y) + (b - 1) * log(1 - y)
    if family == "student-t":
        df, z = exp(last), (y - first) / exp(second)
        gammas = lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * mpmath.pi) / 2
        return gammas - second - (df + 1) / 2 * log(1 + z * z / df)

    def count(k):
        if last is None:
            return k * first - exp(first) - lgamma(k + 1)
        theta = exp(last)
        gammas = lgamma(k + theta) - lgamma(theta) - lgamma(k + 1)
        return gammas + k * first + theta * last - (k + theta) * log(theta + exp(first))

    yes, no = mpmath.sigmoid(second), mpmath.sigmoid(-second)
    if "hurdle" in family:
        return log(yes) + count(y) - log(-mpmath.expm1(count(0))) if y else log(no)
    return log(no) + count(y) if y else log(yes + no * exp(count(0)))


def kernels_log_prob(family, y, eta, **columns):
    vectors = {"y": y} | dict(zip(family.loss.columns, columns.values(), strict=True))
    block = Block(Design(1, 0), {name: np.array([v], float) for name, v in vectors.items()})
    request = Request(
        Kind.HESSIAN, family.loss, np.array(eta, float), np.zeros(0), edges=(0,) * (len(eta) + 1)
    )
    sums = run.sums(block, request)
    return -np.r_[sums.loss, sums.gradient, sums.gram[np.tril_indices(len(eta))]]


def assert_has_digits(found, function, eta, atol):
    units = np.eye(len(eta), dtype=int)
    orders = [
        0 * units[0],
        *units,
        *(units[j] + units[k] for j, k in zip(*np.tril_indices(len(eta)), strict=True)),
    ]
    with mpmath.workdps(200):
        exact = [float(mpmath.diff(function, eta, order.tolist(), h=1e-30)) for order in orders]
    assert_allclose(found, exact, rtol=1e-10, atol=atol)


TAILS = {
    "beta": ([1e-200, 0.3, 1 - 1e-12], [(-30, 1), (30, 1), (0.3, -20), (0.3, 5)]),
    "student-t": ([0.0, -1e9], [(0.5, -9, -3), (0.5, 9, 1), (-2, 0, 2.9), (1, 21, 30)]),
    "zero-inflated-poisson": ([0, 1, 70], [(-40, 3), (9, -40), (9, -9000), (1, 900)]),
    "hurdle-poisson": ([0, 1, 70], [(-900, 3), (-30, 900), (-0.7, -900), (9, 0)]),
    "zero-inflated-negative-binomial": ([0, 1, 70], [(-40, 3, 1), (40, -40, -9), (1, -1, 30)]),
    "hurdle-negative-binomial": ([0, 1, 70], [(-40, 3, 1), (40, -40, -9), (1, -1, 30), (-9, 0, 0)]),
}


@pytest.mark.parametrize("name", TAILS)
def test_two_derivatives_keep_their_digits_in_the_tails(name):
    ys, etas = TAILS[name]
    for y in ys:
        for eta in etas:
            found = kernels_log_prob(FAMILIES[name], y, eta)
            exact = lambda *eta, y=y: exact_log_prob(name, mpmath.mpf(y), *eta)  # noqa: E731
            assert_has_digits(found, exact, eta, 2e-12)


@pytest.mark.parametrize("mean", [-300, -30, -0.5, 0.6, 3, 30, 300])
def test_so_do_those_of_a_censored_row(mean):
    def z(mean, log_scale):
        return -mean / mpmath.exp(log_scale)

    below = {
        "lognormal": lambda *eta: mpmath.log(mpmath.ncdf(z(*eta))),
        "weibull": lambda *eta: mpmath.log(-mpmath.expm1(-mpmath.exp(min(z(*eta), 9)))),
    }
    above = {
        "lognormal": lambda *eta: mpmath.log(mpmath.ncdf(-z(*eta))),
        "weibull": lambda *eta: -mpmath.exp(z(*eta)),
    }
    for name in below:
        family, eta = FAMILIES[name].censored(["lower", "upper"]), (mean, 0.1)
        assert_has_digits(
            kernels_log_prob(family, 1, eta, lower=1, upper=2), below[name], eta, 1e-100
        )
        assert_has_digits(
            kernels_log_prob(family, 1, eta, lower=0, upper=1), above[name], eta, 1e-100
        )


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


# Censoring.


@pytest.fixture
def times(rng):
    x, limit = rng.normal(size=500), rng.exponential(3, 500)
    time = np.exp(0.5 * x) * rng.weibull(1.5, 500)
    return pd.DataFrame(
        {
            "x": x,
            "limit": limit,
            "time": time,
            "seen": np.minimum(time, limit),
            "dead": time < limit,
        }
    )


def test_limits_are_events(times):
    by_event = fit(times, "Surv(seen, dead) ~ x", family="weibull")
    for outcome in "censored(time, upper=limit)", "censored(seen, -Inf, limit)":
        by_limit = fit(times, f"{outcome} ~ x", family="weibull")
        assert_allclose([by_limit.params, by_limit.stderr], [by_event.params, by_event.stderr])
        for y in None, times["time"], "seen":
            assert_allclose(by_limit.log_prob(times, y), by_event.log_prob(times))
    assert (
        fit(times[["x", "seen", "dead"]], "Surv(seen, dead) ~ .", family="weibull").names
        == by_event.names
    )


def test_a_row_may_have_no_limit(times):
    model, far = (
        fit(
            times.assign(cap=times["limit"].where(times["x"] > 0, end)),
            "censored(time, upper=cap) ~ x",
            family="weibull",
        )
        for end in (np.inf, 1e9)
    )
    assert_allclose(model.params, far.params)
    rows = times.assign(cap=np.inf)
    assert_allclose(model.log_prob(rows), model.log_prob(rows.assign(cap=1e9)))


def test_a_tobit_has_both_tails_and_takes_float32_limits_as_written(times):
    y = (times["time"] - 1).clip(0.1, 0.7).to_numpy()
    model = fit(times.assign(y=y), "censored(y, lower=0.1, upper=0.7) ~ x", family="normal")
    mean, log_scale = model.linear_predictor(times).T
    normal = stats.norm(mean, np.exp(log_scale))
    expected = np.select(
        [y == 0.1, y == 0.7], [normal.logcdf(y), normal.logsf(y)], normal.logpdf(y)
    )
    assert model.loglik == pytest.approx(expected.sum())
    assert_allclose(model.predict(times), mean)
    narrow = times.assign(y=y.astype(np.float32))
    assert_allclose(fit(narrow, model.formula, family="normal").params, model.params, rtol=1e-5)
    assert_allclose(model.log_prob(narrow, "y"), expected, rtol=1e-5)
    assert [*model.evaluate(narrow)] == ["n_obs", "log_prob"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(seen, dead + 1) ~ x", {}, r"row \d+ is 2, .*status == 2"),
        ("Surv(x, dead) ~ 1", {}, r"row \d+ is negative .* over 0"),
        ("Surv(x) ~ 1", {}, r"Write Surv\(time, event\)"),
        ("censored(time) ~ x", {}, "one limit or both"),
        ("censored(time, 2, 1) ~ x", {}, "`lower` below `upper`"),
        ("censored(time, limit, 1) ~ x", {}, "row .* lower limit that is below"),
        ("censored(time, 1) ~ time", {}, "is the outcome"),
        ("time ~ Surv(x, dead)", {}, "only be the whole outcome"),
        ("Surv(seen, dead) ~ x", {"family": "gamma"}, "censored, which a gamma model cannot"),
        ("time ~ x", {"predictors": {"scale": "~ x"}}, "Choose from 'log_scale'"),
        ("time ~ x", {"predictors": {"mean": "~ x"}}, "That is its first"),
        ("time ~ x", {"predictors": "~ x"}, "must map predictors to formulas"),
        ("time ~ x", {"predictors": {"log_scale": "time ~ x"}}, "Only the main formula"),
        ("time ~ x", {"predictors": {"log_scale": "~ time"}}, "is the outcome"),
        ("time ~ x", {"predictors": {"log_scale": "~ offset(x)"}}, "Only the first predictor"),
        ("time ~ x", {"family": "linear", "predictors": {"log_scale": "~ x"}}, '"normal"'),
        ("time ~ x | dead", {}, "R's second formula, pass `predictors`"),
        ("time ~ x", {"absorb": "dead"}, "cannot take `absorb`"),
        ("time ~ x", {"l1": 0.1}, "cannot take `l1`"),
        ("time ~ x", {"bounds": (0, 1)}, "cannot take `bounds`"),
        ("time ~ x", {"solver": "sgd"}, "cannot take solver"),
        ("time ~ x", {"cov": "hc3"}, "no single leverage"),
        ("time ~ x", {"family": "beta"}, "strictly between 0 and 1"),
        ("time ~ x", {"family": "hurdle-poisson"}, "needs whole counts"),
    ],
)
def test_a_mistake_is_named(formula, options, message, times):
    with pytest.raises(InputError, match=message):
        fit(times, formula, **{"family": "weibull"} | options)


# Tests between families.


def test_poisson_within_negative_binomial_has_its_size_and_half_rs_p_value(rng):
    X, pvalues = rng.normal(size=(300, 1)), []
    with warnings.catch_warnings(action="ignore"):
        for _ in range(200):
            y = rng.poisson(np.exp(1 + 0.3 * X[:, 0]))
            pvalues.append(lr_test(*(fit(X, y, family=f) for f in ("poisson", "nb"))).pvalue)
    assert 0.01 < np.mean(np.less(pvalues, 0.05)) < 0.09
    assert 0.4 < np.mean(np.equal(pvalues, 1)) < 0.7

    y = rng.poisson(rng.gamma(3, 1, 300))
    smaller, same, wider = (
        fit(X[:, :0], y, family="poisson"),
        fit(X[:, :0], y, family="nb"),
        fit(X, y, family="nb"),
    )
    test = lr_test(smaller, same)
    assert test.statistic == pytest.approx(2 * (same.loglik - smaller.loglik))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2, rel=1e-9, abs=0)
    test = lr_test(smaller, wider)
    assert test.pvalue == pytest.approx(
        stats.chi2.sf(test.statistic, [1, 2]).mean(), rel=1e-9, abs=0
    )
    with pytest.raises(InputError, match="Give it an intercept"):
        lr_test(smaller, fit(X, y, family="nb", predictors={"log_theta": "~ 0"}))
    with pytest.raises(InputError, match="differ in family"):
        lr_test(same, fit(X, y, family="poisson", cov="classical"))


def test_nesting_is_judged_in_each_predictor(rng):
    frame = Sample("zero-inflated-negative-binomial", 800, rng).frame

    def model(family, zero, formula=FORMULA):
        return fit(frame, formula, family=family, predictors={"zero": zero})

    smaller, larger = model("zinb", "~ 1"), model("zinb", "~ z + g")
    test = lr_test(smaller, larger)
    assert test.df == 3
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * (larger.loglik - smaller.loglik), 3))
    assert lr_test(model("zip", "~ z"), model("zinb", "~ z")).pvalue < 1e-10
    assert lr_test(fit(frame, FORMULA, family="nb"), smaller).df == 1
    with pytest.raises(InputError, match="lacks 'zero~x'"):
        lr_test(model("zinb", "~ x"), larger)
    with pytest.raises(InputError, match="no known distribution"):
        lr_test(fit(frame, FORMULA, family="nb"), larger)


def test_theta_may_have_a_formula(rng, tmp_path):
    x = rng.normal(size=4000)
    theta = np.exp(1 + 0.5 * x)
    frame = {"x": x, "y": rng.poisson(5 * rng.gamma(theta, 1 / theta))}
    plain, same, varying = (
        fit(frame, "y ~ x", family="negative-binomial", predictors=its, cov="hc0")
        for its in (None, {"log_theta": "~ 1"}, {"log_theta": "~ x"})
    )
    assert_allclose(same.params, [*plain.params, np.log(plain.theta)])
    assert_allclose(same.stderr, [*plain.stderr, plain.theta_stderr / plain.theta], rtol=1e-6)
    assert varying.params["log_theta~x"] == pytest.approx(0.5, abs=0.15)
    varying.save(tmp_path / "m.json")
    assert_array_equal(fastmle.load(tmp_path / "m.json").cdf(frame), varying.cdf(frame))
