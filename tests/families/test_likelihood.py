"""A user's own likelihood: tracing, its mistakes, and its file."""

import json
import math
import os
import pickle
import subprocess
import sys
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from scipy.special import expit, gammaln

import fastmle
from fastmle import InputError, Likelihood, fit
from tests.densities import slopes
from tests.edited_files import signed


def logistic(y, eta):
    return y * eta - np.logaddexp(0, eta)


def zero_inflated(y, rate, zero):
    count = y * rate - np.exp(rate) - gammaln(y + 1)
    return np.where(y == 0, np.logaddexp(zero, count), count) - np.logaddexp(0, zero)


def binomial(y, eta, *, trials):
    ways = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
    return ways + y * eta - trials * np.logaddexp(0, eta)


EXPONENTIAL = Likelihood(
    lambda y, size: -size - y * np.exp(-size),
    mean=np.exp,
    quantile=lambda q, size: -np.exp(size) * np.log1p(-q),
)


@pytest.fixture
def frame(rng):
    x, trials = rng.normal(size=400), rng.integers(1, 9, 400)
    wins, time = rng.binomial(trials, expit(x)), rng.exponential(np.exp(x / 2))
    return pd.DataFrame({"x": x, "trials": trials, "wins": wins, "time": time, "y": 1 * (wins > 2)})


@pytest.mark.parametrize("options", [{}, {"cov": "hc1"}, {"cluster": "trials"}, {"l2": 0.1}])
def test_a_logistic_of_ones_own_is_the_built_in(options, frame):
    own, ours = (
        fit(frame, "y ~ x", family=f, **options) for f in (Likelihood(logistic, expit), "logistic")
    )
    assert_allclose(own.params, ours.params, rtol=1e-10)
    assert_allclose(
        [own.loglik, own.aic, own.null_deviance], [ours.loglik, ours.aic, ours.null_deviance]
    )
    assert_allclose(own.predict(frame), ours.predict_proba(frame)[:, 1])
    if "l2" not in options:
        assert_allclose(own.stderr, ours.stderr)
        assert_allclose(own.interval(frame), ours.interval(frame))
        assert_allclose(*(m.marginal_effects(frame)["stderr"] for m in (own, ours)))
    if not options:
        assert_allclose(own.profile_int(frame), ours.profile_int(frame), rtol=1e-5)


def test_keyword_only_arguments_are_columns(frame, tmp_path):
    frame = frame[["x", "trials", "wins"]].astype({"trials": float})
    frame.loc[::7, "trials"] = np.nan
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=r"row 0, column 'trials' is NaN"):
        fit(frame, "wins", family=Likelihood(binomial))
    ours = fit(frame, "cbind(wins, trials - wins) ~ x", family="logistic", missing="drop")
    for X in frame, path, dd.from_pandas(frame, 2):
        own = fit(X, "wins", family=Likelihood(binomial), missing="drop")
        assert own.names == ("Intercept", "x")
        assert_allclose([own.params, own.stderr], [ours.params, ours.stderr])
        assert own.loglik == pytest.approx(ours.loglik)
        assert own.evaluate(X)["log_prob"] == pytest.approx(own.loglik / own.n_obs)
    assert_array_equal(np.isnan(own.log_prob(frame, missing="nan")), frame["trials"].isna())
    with pytest.raises(InputError, match="no such column as 'trials'"):
        own.log_prob(frame[["x", "wins"]])


def test_an_argument_with_a_default_is_a_constant(frame):
    def normal(y, mean, scale=1.0):
        return -0.5 * ((y - mean) / scale) ** 2

    one, two = (
        fit(frame, "time ~ x", family=Likelihood(f)) for f in (normal, partial(normal, scale=2))
    )
    assert_allclose(two.stderr, 2 * one.stderr)


def test_a_branch_that_is_not_taken_spoils_nothing(frame):
    def careless(y, eta):
        wrong = np.sqrt(-1 - eta**2) + np.log(y) * eta + np.exp(1e4 + eta) / 0
        return np.where(y > 5, wrong, logistic(y, eta)) + np.sqrt(np.where(y > 5, eta**2, 0))

    own, ours = (fit(frame, "y ~ x", family=f) for f in (Likelihood(careless), "logistic"))
    assert_allclose([own.params, own.stderr], [ours.params, ours.stderr])


def test_a_row_with_no_weight_may_have_no_value(frame):
    frame = frame.assign(w=1.0 * (frame["x"] > -1), time=frame["time"].where(frame["x"] > -1, -1))
    family = Likelihood(lambda y, mean: -((np.log(y) - mean) ** 2))
    weighted = fit(frame, "time ~ x", family=family, weights="w", weight_type="frequency")
    assert_allclose(weighted.params, fit(frame, "time ~ x", family=family, where="x > -1").params)


def _adds_in_place(y, eta):
    total = y * eta
    total -= np.exp(eta)
    return total


FUNCTIONS = [
    *(np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.abs, np.sin, np.cos, np.tan, np.tanh),
    *(np.sinh, np.cosh, np.arctan, np.arcsinh, np.arctanh, np.square, np.reciprocal, np.exp2),
    *(np.log2, np.log10, np.floor, np.ceil, np.sign, expit, gammaln, special.log_expit),
    *(special.logit, special.ndtr, special.log_ndtr, special.gamma, special.erf, special.erfc),
    lambda x: special.betaln(x, 2 * x) + special.xlogy(x, x) + special.xlog1py(2, x),
    lambda x: x**x + 2**x + x**-1.5 + x**3 + (-x) ** 2.0 + (x - 2) ** np.floor(3 + x),
    lambda x: np.hypot(x, 1) + np.logaddexp(x, -x) + np.maximum(x, 0.5) * np.minimum(x, 0.5),
    lambda x: np.select([(x < 0.2) | (x > 0.8), ~(x < 0.5) & (x != 0)], [x, -x], np.zeros_like(x)),
    lambda x: np.clip(x, 0.2, 0.8) * (x > 0.5).astype(float) + x.clip(None, 0.5) * (x <= 0.5),
    lambda x: _adds_in_place(2, x),
]


def test_every_function_runs_and_is_differentiated_as_numpy_has_it():
    from fastmle.families.likelihood import graph_in
    from fastmle.families.links import applied
    from fastmle.families.losses import as_json, with_derivatives

    x = np.array([0.07, 0.31, 0.62, 0.93])
    for k, function in enumerate(FUNCTIONS):
        root = graph_in(Likelihood(lambda y, eta, f=function: f(eta)), "log_prob")
        value, slope, curvature = applied(as_json(with_derivatives(root, 1)), x)
        assert_allclose(value, function(x), rtol=1e-13, err_msg=str(k))
        first = slopes(lambda h, f=function: f(x + h), np.zeros(1), 1e-6)[:, 0]
        second = (function(x + 1e-4) - 2 * value + function(x - 1e-4)) / 1e-8
        assert_allclose([slope, curvature], [first, second], rtol=2e-5, atol=1e-5, err_msg=str(k))


def _masked(y, eta):
    eta[y == 0] = 0
    return eta


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, eta: eta if y else -eta, r"Python `if`.*np\.where"),
        (lambda y, eta: max(y, eta), r"np\.maximum"),
        (lambda y, eta: math.exp(eta), r"`math` module.*np\.log"),
        (lambda y, eta: stats.norm.logpdf(y, eta), r"scipy\.stats.*np\.logaddexp"),
        (lambda y, eta: special.logsumexp([y, eta], axis=0), r"np\.logaddexp"),
        (lambda y, eta: special.i0(eta), r"calls i0, .*np\.logaddexp.*gammaln"),
        (lambda y, eta: np.sum(eta), "calls sum"),
        (lambda y, eta: eta - y.mean(), r"calls \.mean"),
        (lambda y, eta: special.ndtri(eta), "only `quantile` may"),
        (_masked, r"indexes.*np\.where"),
        (lambda y, eta: eta * np.ones(5), "keyword-only"),
        (lambda y, eta: None, "returns NoneType"),
        (lambda y: y, "1 to 12 linear predictors"),
        (lambda y, *etas: y, "each with a name"),
        (lambda y, a, b: y * a, "never uses its predictor 'b'"),
        (lambda y, eta: sum(eta**k for k in range(2000)), "the limit is 1,000"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(InputError, match=message):
        Likelihood(function)


def test_so_are_the_other_arguments_mistakes(frame):
    with pytest.raises(InputError, match="all the predictors, in order"):
        Likelihood(zero_inflated, mean=lambda rate: rate)
    with pytest.raises(InputError, match="They are 'rate', 'zero'"):
        Likelihood(zero_inflated, start={"scale": 1})
    with pytest.raises(InputError, match=r"fastmle\.Likelihood\(log_prob\)"):
        fit(frame, "y ~ x", family=logistic)
    with pytest.raises(InputError, match="no keyword-only argument `event`"):
        fit(frame, "Surv(time, y) ~ x", family=EXPONENTIAL)
    with pytest.raises(InputError, match="fit_path needs a loss that is known to be convex"):
        fastmle.fit_path(frame, "y ~ x", family=EXPONENTIAL)
    model = fit(frame, "y ~ x", family=Likelihood(logistic))
    for method, lacked in [
        ("predict", "mean"),
        ("marginal_effects", "mean"),
        ("sample", "quantile"),
    ]:
        with pytest.raises(InputError, match=rf"Likelihood\(logistic, {lacked}=\.\.\.\)"):
            getattr(model, method)(frame)


@pytest.mark.parametrize("n_rows", [400, 50_000])
def test_a_nan_is_traced_to_its_row_and_its_operation(n_rows, rng):
    table = {"x": rng.normal(size=n_rows), "y": rng.exponential(size=n_rows)}
    table["y"][[3, 301]], table["x"][[3, 301]] = -2.0, [-5, 0]
    family = Likelihood(lambda y, mean: -((np.log(y) - mean) ** 2))
    with pytest.raises(
        InputError, match=r"At row 301, log p is nan .* log\(-2\) is nan.*np\.where"
    ):
        fit(table, "y ~ x", family=family, where="x > -1")
    table["x"][7] = np.nan
    with pytest.raises(InputError, match=r"row 7, column 0 \('x'\)"):
        fit(table, "y ~ x", family=Likelihood(logistic))


def test_a_start_is_used_and_one_with_no_value_is_named(frame):
    def scaled(y, mean, scale):
        return -0.5 * ((y - mean) / scale) ** 2 - np.log(scale)

    assert fit(frame, "time ~ x", family=Likelihood(scaled)).converged
    with pytest.raises(InputError, match=r"log\(-1\) is nan.*scale = -1.*start="):
        fit(frame, "time ~ x", family=Likelihood(scaled, start={"scale": -1}))

    def even(y, root):
        return -((y - root**2) ** 2)

    for side in -1, 1:
        model = fit(frame, "time ~ 1", family=Likelihood(even, start={"root": side}))
        assert model.intercept == pytest.approx(side * frame["time"].mean() ** 0.5)


def test_a_quantile_gives_the_whole_distribution(frame):
    model = fit(frame, "time ~ x", family=EXPONENTIAL)
    exact = stats.expon(scale=model.predict(frame))
    assert_allclose(model.interval(frame, 0.8, "observation").T, [exact.ppf(0.1), exact.ppf(0.9)])
    assert_allclose(model.cdf(frame), exact.cdf(frame["time"]), rtol=1e-12)
    assert stats.kstest(exact.cdf(model.sample(frame, 0)), "uniform").pvalue > 0.001


def test_another_process_predicts_without_the_function_and_compiles_nothing(frame, tmp_path):
    model = fit(frame, "time ~ x", family=EXPONENTIAL)
    model.save(tmp_path / "m.json")
    frame.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "family").write_bytes(pickle.dumps(EXPONENTIAL))
    script = """
import pickle, fastmle, fastmle.kernels.jit.objects as objects
del objects.module_of
model, family = fastmle.load("m.json"), pickle.load(open("family", "rb"))
again = fastmle.fit("rows.parquet", model.formula, family=family)
found = model.predict("rows.parquet")[0], model.quantile("rows.parquet", 0.3)[0], again.loglik
print([float(value) for value in found])
"""
    environment = os.environ | {"PYTHONPATH": str(os.path.dirname(fastmle.__path__[0]))}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert not done.returncode, done.stderr.decode()
    expected = [model.predict(frame)[0], model.quantile(frame, 0.3)[0], model.loglik]
    assert_allclose(json.loads(done.stdout), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "line",
    [
        ["__import__", 0],
        ["lookup", 0],
        ["exp", 0, 0],
        ["exp", 99],
        ["exp", -1],
        ["column", "x"],
        ["not", 0],
        ["constant", "os"],
    ],
)
def test_a_file_with_any_other_operation_is_refused(line, frame, tmp_path):
    fit(frame, "time ~ x", family=EXPONENTIAL).save(path := tmp_path / "m.json")
    document = json.loads(path.read_text())
    document["family_options"]["likelihood"]["mean"]["lines"][-1] = line
    path.write_text(signed(document))
    with pytest.raises(InputError, match="damaged"):
        fastmle.load(path)


def test_predictors_in_another_order_are_refused():
    with pytest.raises(InputError, match="same order: rate, zero"):
        Likelihood(zero_inflated, mean=lambda zero, rate: np.exp(rate) * expit(-zero))


def test_an_exposure_needs_a_logarithm_and_an_event_needs_two_codes(rng):
    frame = {"t": rng.exponential(size=50), "status": rng.integers(1, 3, 50)}
    squares = Likelihood(lambda y, mean: -((y - mean) ** 2))
    with pytest.raises(InputError, match="cannot take `exposure`"):
        fit(frame, "t ~ 1", family=squares, exposure="status")
    constant_hazard = Likelihood(lambda y, rate, *, event: event * rate - y * np.exp(rate))
    with pytest.raises(InputError, match="status == 2"):
        fit(frame, "Surv(t, status) ~ 1", family=constant_hazard)


def test_an_infinite_mean_is_scored_and_has_no_effects(databases, rng):
    pareto = Likelihood(
        lambda y, log_shape: log_shape - (np.exp(log_shape) + 1) * np.log(y),
        mean=lambda log_shape: np.where(log_shape > 0, -1 / np.expm1(-log_shape), np.inf),
    )
    rows = {
        "x": rng.normal(size=500),
        "y": 1 + rng.pareto(0.5, 500),
        "t": rng.integers(2, size=500),
    }
    model = fit(rows, "y ~ x + t", family=pareto)
    assert np.isinf(model.predict(rows)).all()
    assert np.isnan(model.marginal_effects(rows)["estimate"]).all()
    assert np.isnan(model.average_prediction(rows)["stderr"]).all()

    new = pd.DataFrame({"x": [0.0, 50 / model.params[1], np.inf, np.nan], "t": 0})
    expected = [*model.predict(new[:2]), np.nan, np.nan]
    assert expected[:2] == [np.inf, pytest.approx(1)]
    for database in databases:
        database.load(pa.table(new))
        for dialect in None, database.dialect:
            assert_allclose(database.scores(model.to_sql(dialect=dialect))[:, 0], expected)
