"""Outcomes that are censored by an event or at limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastmle import InputError, fit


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
