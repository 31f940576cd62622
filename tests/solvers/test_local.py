"""Without convexity: what passes as converged, and what is named as running off."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, gammaln, log_expit, log_ndtr

from fastmle import ConvergenceWarning, InputError, Likelihood, SeparationWarning, fit, lr_test

LOGISTIC = Likelihood(lambda y, eta: y * eta - np.logaddexp(0, eta), mean=expit)


def textbook_counts(y, rate, log_theta):
    """Its log Γ cancel as theta grows, so that rounding soon hides the slope."""
    theta = np.exp(log_theta)
    gammas = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
    return gammas + y * rate + theta * log_theta - (y + theta) * np.logaddexp(rate, log_theta)


@pytest.fixture(params=[500, 40_000])
def frame(request, rng):
    x, g = rng.normal(size=request.param), rng.choice([*"abc"], request.param)
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "narrow_count": rng.binomial(4, expit(0.3 * x)),
            "short_tailed": x + rng.uniform(-1, 1, len(x)),
            "event": 1 * (x + rng.logistic(size=len(x)) > 0),
            "y": x + rng.normal(size=len(x)),
        }
    )


@pytest.mark.parametrize(
    ("outcome", "options", "simpler", "running"),
    [
        ("narrow_count", {"family": "zip"}, "poisson", ["zero~Intercept"]),
        (
            "narrow_count",
            {"family": "zip", "predictors": {"zero": "~ g"}},
            "poisson",
            ["zero~Intercept", "zero~g[b]", "zero~g[c]"],
        ),
        ("narrow_count", {"family": "zinb"}, "poisson", ["zero~Intercept", "log_theta~Intercept"]),
        (
            "narrow_count",
            {"family": "hurdle-negative-binomial"},
            "hurdle-poisson",
            ["log_theta~Intercept"],
        ),
        (
            "narrow_count",
            {"family": Likelihood(textbook_counts)},
            "poisson",
            ["log_theta~Intercept"],
        ),
        ("short_tailed", {"family": "student-t"}, "normal", ["log_df~Intercept"]),
    ],
)
def test_at_a_boundary_it_is_the_simpler_model_and_says_so(
    outcome, options, simpler, running, frame
):
    with pytest.warns(SeparationWarning, match=running[0]):
        model = fit(frame, f"{outcome} ~ x", **options)
    limit = fit(frame, f"{outcome} ~ x", family=simpler, cov="classical")
    assert not model.converged
    assert [*model.separated] == running
    assert np.isnan(model.stderr[running]).all()
    count = len(limit.params)
    assert np.abs((model.params[:count] - limit.params) / limit.stderr).max() < 1e-3
    assert_allclose(model.stderr[:count], limit.stderr, rtol=1e-3)
    assert "runs off" in str(model.summary())
    if isinstance(options["family"], str):
        assert model.loglik == pytest.approx(limit.loglik, abs=1e-6)
    if len(running) == 1 and isinstance(options["family"], str):
        assert lr_test(limit, model).pvalue == 1
        effects = (fitted.marginal_effects(frame)["stderr"] for fitted in (model, limit))
        assert_allclose(*effects, rtol=1e-3)


@pytest.mark.parametrize("seed", [0, 5, 6])
def test_a_shelf_is_no_limit(seed):
    def skew_normal(y, mean, log_scale, skew):
        z = (y - mean) / np.exp(log_scale)
        return log_ndtr(skew * z) - z * z / 2 - log_scale

    y = stats.skewnorm.rvs(-3, 100, 20, size=300, random_state=seed)
    model = fit({"y": y}, "y ~ 1", family=Likelihood(skew_normal))
    assert model.params[2] == pytest.approx(stats.skewnorm.fit(y, -3, loc=100, scale=20)[0], 1e-3)


def test_a_mixtures_parts_begin_apart(rng):
    def mixture(y, low, high, log_scale):
        low, high = ((y - mean) / np.exp(log_scale) for mean in (low, high))
        return np.logaddexp(-low * low / 2, -high * high / 2) - log_scale

    y = rng.choice([5000, 8000], 300) + rng.normal(0, 500, 300)
    model = fit({"y": y}, "y ~ 1", family=Likelihood(mixture))
    assert_allclose(np.sort(model.params[:2]), [5000, 8000], rtol=0.03)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_separation_is_found_as_the_proof_finds_it(cov, frame):
    frame["event"] *= frame["g"] != "a"
    with pytest.warns(SeparationWarning):
        own, proved = [
            fit(frame, "event ~ x + g", family=f, cov=cov) for f in (LOGISTIC, "logistic")
        ]
    assert own.separated == proved.separated == ("Intercept", "g[b]", "g[c]")
    assert_allclose(
        [own.params["x"], own.stderr["x"]], [proved.params["x"], proved.stderr["x"]], rtol=1e-4
    )
    with pytest.warns(SeparationWarning):
        assert fit(frame, "I(x > 0) ~ x", family=LOGISTIC).separated == ("Intercept", "x")


def test_a_level_that_is_all_censored_runs_off(frame):
    with pytest.warns(SeparationWarning, match=r"g\[c\]"):
        model = fit(frame, "Surv(exp(y), g != 'c') ~ x + g", family="weibull")
    rest = fit(frame, "exp(y) ~ x + g", family="weibull", where="g != 'c'")
    assert model.separated == ("g[c]",)
    assert_allclose(model.stderr[[*rest.names]], rest.stderr, rtol=1e-4)


@pytest.mark.parametrize("row", [0, 5])  # Only the first is always among the pilot's rows.
def test_a_far_out_row_is_not_taken_for_separation(row, frame):
    frame.loc[row, ["x", "event"]] = 1e12, 1
    own, proved = (fit(frame, "event ~ x", family=f) for f in (LOGISTIC, "logistic"))
    assert own.converged
    assert_allclose([own.params, own.stderr], [proved.params, proved.stderr], rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "scale", "name"),
    [
        ("y ~ x + alone", "~ alone", "log_scale~alone"),
        ("I(2 * x + 1) ~ x", "~ 1", "log_scale~Intercept"),
        ("I(0 * y + 3) ~ x", "~ 1", "log_scale~Intercept"),
    ],
)
def test_a_scale_that_collapses_is_named_and_has_no_likelihood(formula, scale, name, frame):
    frame["alone"] = 1 * (frame.index == 3)
    with pytest.warns(ConvergenceWarning, match=f"'{name}' ran off"):
        model = fit(frame, formula, family="normal", predictors={"log_scale": scale})
    assert (model.converged, model.separated) == (False, (name,))
    assert np.isnan([model.loglik, model.aic, *model.stderr]).all()
    with pytest.raises(InputError, match="needs the optimum"):
        lr_test(model, model)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_users_likelihood_finds_its_way_from_zero_in_any_units(unit, frame):
    frame["y"] = (frame["y"] + 100) * unit
    own = Likelihood(
        lambda y, mean, log_scale: -0.5 * ((y - mean) / np.exp(log_scale)) ** 2 - log_scale
    )
    own, ours = (fit(frame, "y ~ x", family=f) for f in (own, "normal"))
    assert np.abs((own.params - ours.params) / ours.stderr).max() < 1e-3


def test_it_leaves_a_saddle(frame, rng):
    def mixture(y, first, second, share):
        return np.logaddexp(
            log_expit(share) - (y - first) ** 2 / 2, log_expit(-share) - (y - second) ** 2 / 2
        )

    frame["y"] = rng.normal(size=len(frame)) + 4 * (frame.index % 3 == 0)
    model = fit(frame, "y ~ 1", family=Likelihood(mixture))
    assert model.converged
    assert_allclose(sorted(model.params[:2]), [0, 4], atol=0.25)


def test_parameters_that_enter_only_as_a_sum_are_named(frame):
    with pytest.warns(SeparationWarning, match="does not tell them apart"):
        model = fit(frame, "y ~ x", family=Likelihood(lambda y, a, b: -((y - a - b) ** 2)))
    assert model.separated == ("Intercept", "b~Intercept")


def test_a_corner_is_no_proved_maximum(rng):
    x = rng.normal(size=300)
    with pytest.warns(ConvergenceWarning):
        model = fit(
            x[:, None], x + rng.laplace(size=300), family=Likelihood(lambda y, mean: -abs(y - mean))
        )
    assert not model.converged


def test_too_few_iterations_are_said_to_be(frame):
    rows = []
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = fit(frame[:500], "y ~ x", family="student-t", max_iter=2, callback=rows.append)
    assert (model.converged, model.separated, model.history) == (False, (), tuple(rows))
    assert model.n_iter == 2


def test_nearly_dependent_columns_keep_their_digits_in_each_predictor(frame):
    raw = " + ".join(f"I((x + 100)^{k})" for k in (1, 2, 3))
    far, near = (
        fit(frame, f"y ~ {terms}", family="normal", predictors={"log_scale": terms})
        for terms in (raw, "poly(x, 3)")
    )
    assert far.loglik == pytest.approx(near.loglik, abs=1e-5)
    assert_allclose(far.statistics[[3, 7]], near.statistics[[3, 7]], atol=1e-3)
