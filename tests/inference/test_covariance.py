import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from fastmle import fit
from tests import reference
from tests.reference import assert_same_fit, figures, simulate, with_ones
from tests.strategies import ONE_PREDICTOR, fittable


def theirs(ours, X, y, **options):
    if ours.family == "linear":
        return sm.OLS(y, with_ones(X)).fit(use_t=True, **options)
    kinds, links = sm.families, sm.families.links
    kind = {
        "logistic": kinds.Binomial(),
        "probit": kinds.Binomial(links.Probit()),
        "cloglog": kinds.Binomial(links.CLogLog()),
        "gamma": kinds.Tweedie(var_power=2, eql=True),  # Its Gamma warns of the log link.
        "tweedie": kinds.Tweedie(var_power=1.5, eql=True),
    }.get(ours.family, kinds.Poisson())
    if ours.theta not in (None, np.inf):
        kind = kinds.NegativeBinomial(alpha=1 / ours.theta)
    model = sm.GLM(y, with_ones(X), kind)
    use_t = ours.family in reference.ESTIMATE_DISPERSION
    return model.fit(atol=1e-12, tol_criterion="params", use_t=use_t, **options)


def sandwich_parts(model, params, X, y, weights=1):
    """The rows' scores, the observed Hessian's inverse and the leverages. Any theta comes last."""
    eta = (A := with_ones(X)) @ params
    _, slope, curvature = reference.derivatives(reference.family_of(model), eta, y)
    scores, hessian = A * (weights * slope)[:, None], A.T * (weights * curvature) @ A
    leverage = weights * curvature * np.vecdot(A @ np.linalg.inv(hessian), A)
    if theta := model.theta:
        first, second = reference.theta_slopes(theta, mean := np.exp(eta), y)
        mixed = (weights * mean * (mean - y) / (mean + theta) ** 2) @ A
        scores = np.c_[scores, -weights * first]
        hessian = np.block([[hessian, mixed[:, None]], [mixed, -np.sum(weights * second)]])
    return scores, np.linalg.inv(hessian), leverage


@given(fittable(ONE_PREDICTOR))
def test_classical_inference_matches_statsmodels(p):
    model = fit(p.X, p.y, family=p.family, cov="classical")
    try:
        expected = theirs(model, p.X, p.y)
    except RuntimeWarning:  # Its Fisher scoring has no line search, and may overflow.
        reject()
    assume(p.family == "linear" or expected.converged)  # Its Fisher scoring may crawl.
    assert_allclose(model.cov, expected.cov_params(), rtol=1e-6, atol=1e-9)
    assert_allclose(model.pvalues, expected.pvalues, rtol=1e-4)
    assert_allclose(model.conf_int(0.9), expected.conf_int(0.1), atol=1e-7)
    sigma = p.family == "linear"  # R counts it as a parameter, and statsmodels does not.
    if p.family not in reference.AMOUNTS:  # Those follow R's conventions, and have their own tests.
        assert model.aic == pytest.approx(expected.aic + 2 * sigma)
        assert model.bic == pytest.approx(
            (expected.bic + np.log(len(p.y))) if sigma else expected.bic_llf
        )
    explained = expected.rsquared if sigma else 1 - expected.deviance / expected.null_deviance
    assert model.r2 == pytest.approx(explained, abs=1e-7)


@pytest.mark.parametrize("cov", ["hc0", "hc1", "hc3"])
def test_weighted_least_squares_matches_statsmodels(cov, rng):
    (X, y), weights = simulate("linear", 300, 3, rng), rng.gamma(2, size=300)
    model = fit(X, y, family="linear", weights=weights, weight_type="precision", cov=cov)
    expected = sm.WLS(y, with_ones(X), weights).fit(cov_type=cov.upper())
    assert_allclose(model.cov, expected.cov_params(), rtol=1e-9)
    assert [model.loglik, model.r2] == pytest.approx([expected.llf, expected.rsquared])


@pytest.mark.parametrize(("n_rows", "rtol"), [(400, 1e-6), (150_000, 1e-3)])
@pytest.mark.parametrize("cov", ["hc0", "hc1", "hc3"])
def test_sandwiches_follow_their_formulas(cov, n_rows, rtol, plain_family, rng):
    (X, y), weights = simulate(plain_family, n_rows, 5, rng), rng.integers(1, 9, n_rows)
    model = fit(X + 50, y, family=plain_family, weights=weights, weight_type="precision", cov=cov)
    params = reference.fit(plain_family, X + 50, y, weights).params
    scores, bread, leverage = sandwich_parts(model, params, X + 50, y, weights)
    factor = {"hc0": 1, "hc1": np.sqrt(n_rows / (n_rows - 6)), "hc3": 1 / (1 - leverage)}[cov]
    expected = np.linalg.norm(bread @ scores.T * factor, axis=1)
    assert_allclose(model.stderr, expected[:6], rtol=rtol)
    if model.theta:
        assert model.theta_stderr == pytest.approx(expected[6], 10 * rtol)


@pytest.mark.parametrize(
    ("label", "n_rows"),
    [
        (lambda g: g, 60_000),
        (lambda g: 3 * g, 600),
        (lambda g: g - 0.5, 600),
        (lambda g: g.astype(str), 60_000),
        (lambda g: g.astype(str).astype(object), 600),
    ],
)
def test_clusters_match_statsmodels(label, n_rows, plain_family, rng):
    (X, y), groups = simulate(plain_family, n_rows, 3, rng), rng.integers(0, 12, n_rows)
    model = fit(X, y, family=plain_family, cluster=label(groups))
    if model.theta:  # A GLM of statsmodels holds theta fixed.
        scores, bread, _ = sandwich_parts(model, model.params, X, y)
        sums = np.equal.outer(range(12), groups) @ scores @ bread[:, :4]
        expected = np.linalg.norm(sums, axis=0) * np.sqrt(12 / 11 * (n_rows - 1) / (n_rows - 4))
    else:
        expected = theirs(model, X, y, cov_type="cluster", cov_kwds={"groups": groups}).bse
    assert_allclose(model.stderr, expected, rtol=1e-6)
    assert_allclose(model.pvalues, 2 * stats.t.sf(np.abs(model.params / model.stderr), 11))
    hc0 = fit(X, y, family=plain_family, cluster=label(groups), cov="hc0")
    assert_allclose(hc0.cov * (n_rows - 1) / (n_rows - 4), model.cov)


def test_a_cluster_without_weight_is_absent(family, rng):
    (X, y), groups = simulate(family, 600, 3, rng), rng.integers(0, 12, 600)
    weights = rng.integers(0, 3, 600) * (groups != 5)
    repeated = fit(
        X.repeat(weights, axis=0), y.repeat(weights), family=family, cluster=groups.repeat(weights)
    )
    model = fit(X, y, family=family, weights=weights, weight_type="frequency", cluster=groups)
    assert_same_fit(model, repeated)


@given(fittable(), st.sampled_from([1e-30, 0.1, 1e9]))
def test_the_scale_of_sampling_weights_does_not_matter(p, scale):
    model = fit(p.X, p.y, family=p.family, weights=p.weights * scale, weight_type="sampling")
    plain = fit(p.X, p.y, family=p.family, weights=p.weights, weight_type="sampling")
    assert_same_fit(
        model, fit(p.X, p.y, family=p.family, weights=p.weights, weight_type="precision", cov="hc1")
    )
    assert figures(model) == pytest.approx(figures(plain))


def test_grouped_binomial_matches_statsmodels(rng):
    X, trials, offset = (
        rng.standard_normal((40, 2)),
        rng.integers(1, 30, 40),
        rng.normal(0, 0.3, 40),
    )
    successes = rng.binomial(trials, 1 / (1 + np.exp(-2 * X[:, 0])))
    counts = np.column_stack([successes, trials - successes])
    for shift in (None, offset):
        model = fit(
            X,
            successes / trials,
            family="logistic",
            weights=trials,
            weight_type="precision",
            offset=shift,
        )
        expected = sm.GLM(counts, with_ones(X), sm.families.Binomial(), offset=shift).fit(tol=1e-13)
        assert_allclose(model.stderr, expected.bse, rtol=1e-6)
        found = [model.loglik, model.deviance, model.null_deviance, model.aic, model.df_resid]
        assert found == pytest.approx(
            [expected.llf, expected.deviance, expected.null_deviance, expected.aic, 37]
        )


@pytest.mark.parametrize("intercept", [True, False])
def test_the_null_model_keeps_intercept_offset_and_weights(intercept, plain_family, rng):
    (X, y), offset, weights = (
        simulate(plain_family, 300, 2, rng),
        rng.normal(0, 2, 300),
        rng.integers(0, 4, 300),
    )
    model = fit(X, y, family=plain_family, offset=offset, weights=weights, fit_intercept=intercept)
    if intercept:
        null = reference.fit(
            reference.family_of(model), np.ones((300, 1)), y, weights, offset, fit_intercept=False
        ).objective
    else:
        null = reference.mean_loss(
            reference.family_of(model), np.zeros(3), X, y, weights, offset=offset
        )[0]
    assert model.null_deviance == pytest.approx(2 * weights.sum() * null, rel=1e-10)


def test_small_pvalues_do_not_underflow(plain_family, rng):
    X = rng.standard_normal((1000, 1))
    model = fit(X, reference.draw(plain_family, X[:, 0], rng), family=plain_family)
    assert 0 < model.pvalues[1] < 1e-25 or model.statistics[1] > 37


def test_intervals_match_statsmodels(plain_family, rng):
    X, y = simulate(plain_family, 200, 3, rng)
    model = fit(X, y, family=plain_family)
    expected = theirs(model, X, y).get_prediction(with_ones(X))
    assert_allclose(model.interval(X, 0.8), expected.conf_int(alpha=0.2), rtol=1e-6)
    if plain_family == "linear":
        assert_allclose(model.interval(X, kind="observation"), expected.conf_int(obs=True))


def test_intervals_survive_a_timestamp(plain_family, rng):
    X, y = simulate(plain_family, 200, 3, rng)
    X = np.round(1000 * X)
    later = X + np.array([1.7e12, 0, 0])
    assert_allclose(
        np.log1p(np.abs(fit(later, y, family=plain_family).interval(later))),
        np.log1p(np.abs(fit(X, y, family=plain_family).interval(X))),
        atol=1e-6,
    )


def test_hc3_with_a_leverage_near_one_on_large_data(rng):
    X = rng.standard_normal((120_000, 1))
    y = reference.draw("logistic", X[:, 0], rng)
    X[5], y[5] = 99_999, 0
    default, exact = (fit(X, y, family="logistic", cov="hc3", tol=tol) for tol in (None, 1e-20))
    assert_allclose(default.stderr, exact.stderr, rtol=1e-3)


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 99)), min_size=2, max_size=4))
def test_a_saturated_table_converges(counts):
    successes, failures = np.transpose(counts)
    X, trials = np.eye(len(counts))[:, 1:], successes + failures
    model = fit(X, successes / trials, family="logistic", weights=trials, weight_type="precision")
    assert_allclose(model.linear_predictor(X), np.log(successes / failures), atol=1e-12)
    assert model.deviance == pytest.approx(0, abs=1e-11)


@pytest.mark.parametrize("setting", ["logistic", "linear", "uneven variance", "clusters"])
def test_95_percent_intervals_cover_95_percent(setting, rng):
    n, truth, groups = 400, np.array([0.3, 1.0]), np.arange(400) // 5
    repeats = 600 if settings().derandomize else 1500  # More in `make test-deep`.
    family, point, covered = (
        "logistic" if setting == "logistic" else "linear",
        np.array([[0.5]]),
        [],
    )
    options = {"uneven variance": {"cov": "hc3"}, "clusters": {"cluster": groups}}.get(setting, {})
    for _ in range(repeats):
        X = rng.standard_normal((n, 1))
        eta = with_ones(X) @ truth
        y = reference.draw(family, eta, rng)
        if setting == "uneven variance":
            y = eta + (y - eta) * np.abs(X[:, 0])
        if setting == "clusters":
            y += rng.standard_normal(80)[groups]
        model = fit(X, y, family=family, **options)
        bounds = np.vstack([model.conf_int(), model.interval(point)])
        target = [*truth, 1 / (1 + np.exp(-0.8)) if family == "logistic" else 0.8]
        covered.append((bounds[:, 0] < target) & (target < bounds[:, 1]))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=3.5 * np.sqrt(0.95 * 0.05 / repeats))
