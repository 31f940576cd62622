import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, gammaln, ndtri

from fastmle import InputError, Likelihood, fit, log_loss
from fastmle.families import FAMILIES
from fastmle.testing import Problem, check_likelihood, check_optimum, problems

HALF_LOG_TWO_PI = np.log(2 * np.pi) / 2


def normal(y, mean, log_scale):
    return -0.5 * ((y - mean) / np.exp(log_scale)) ** 2 - log_scale - HALF_LOG_TWO_PI


def poisson(y, rate):
    return y * rate - np.exp(rate) - gammaln(y + 1)


def binomial(y, eta, *, trials):
    ways = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
    return ways + y * eta - trials * np.logaddexp(0, eta)


NORMAL = Likelihood(normal, lambda m, s: m, lambda q, m, s: m + np.exp(s) * ndtri(q))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_built_in_family_is_a_distribution(family):
    check_likelihood(family)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (NORMAL, {}),
        (NORMAL, {"at": {"mean": [1e6, -3e-9], "log_scale": [2, -20]}}),
        (Likelihood(poisson, np.exp), {}),
        (Likelihood(lambda y, eta: y * eta - np.logaddexp(0, eta), expit), {}),
        (Likelihood(lambda y, size: -size - y * np.exp(-size), np.exp), {}),
        (Likelihood(lambda y, m: -np.log(np.pi) - np.log1p((y - m) ** 2)), {}),
        (Likelihood(lambda y, m, s: -abs(y - m) / np.exp(s) - s - np.log(2)), {}),
        (Likelihood(lambda y, m: m - 2 * np.log(np.exp(m) + y), lambda m: m + np.inf), {}),
        (Likelihood(binomial), {"columns": {"trials": 12}}),
        (
            Likelihood(lambda y, a: np.log1p(np.tanh(a) * np.cos(y)) - 2 * HALF_LOG_TWO_PI),
            {"support": (-np.pi, np.pi)},
        ),
    ],
)
def test_a_right_likelihood_passes(family, options):
    check_likelihood(family, **options)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (
            Likelihood(lambda y, m, s: normal(y, m, s) + HALF_LOG_TWO_PI),
            "does not sum or integrate",
        ),
        (Likelihood(lambda y, m, s: normal(y, m, s) + 1e-4), r"'real' is 1\.0001"),
        (Likelihood(lambda y, m, s: normal(y, m, s) + s), "does not sum or integrate"),
        (Likelihood(lambda y, rate: y * rate - np.exp(rate)), "does not sum or integrate"),
        (Likelihood(lambda y, m: np.sqrt(-1 - y * y * m * m)), "does not sum or integrate"),
        (Likelihood(poisson, lambda rate: 1.001 * np.exp(rate)), "`mean` is"),
        (Likelihood(lambda y, m: -np.log(np.pi * (1 + (y - m) ** 2)), lambda m: m), "too heavy"),
        (Likelihood(poisson, lambda rate: rate + np.inf), "`mean` is inf"),
        (Likelihood(poisson, quantile=lambda q, rate: np.floor(np.exp(rate) + q)), "quantile"),
        (Likelihood(normal, quantile=lambda q, m, s: m + np.exp(2 * s) * ndtri(q)), "quantile"),
    ],
)
def test_a_wrong_one_is_told_where(family, message):
    with pytest.raises(AssertionError, match=rf"(?=.*At \w+ = -?\d).*{message}"):
        check_likelihood(family)


def test_a_support_narrows_the_check():
    with pytest.raises(AssertionError, match="'positive'"):
        check_likelihood(NORMAL, "positive")
    with pytest.raises(InputError, match="one of 'real'"):
        check_likelihood(NORMAL, "reals")


@pytest.mark.parametrize("family", [*FAMILIES, NORMAL], ids=str)
@settings(max_examples=max(2, settings.default.max_examples // 30))
@given(data=st.data())
def test_an_optimum_passes_and_a_hundredth_of_an_error_away_does_not(family, data):
    problem = data.draw(problems(family, identified=True, layouts=False))
    model = fit(
        problem.X,
        problem.y,
        family=family,
        weights=problem.weights,
        weight_type="frequency",
        cov="classical",
    )
    assert model.converged
    assert model.params.shape == problem.params.shape
    check_optimum(problem, model.params)
    last = model.params.size - 1
    step = (model.cov[last] / model.stderr.flat[last]).reshape(model.params.shape)
    with pytest.raises(AssertionError, match="standard errors from the optimum"):
        check_optimum(problem, model.params + 0.01 * np.nan_to_num(step))


def test_another_optimisers_result_is_judged():
    problem = Problem("logistic", 0, (200, 3), weighting="counts")
    arguments = {"args": (problem.X, problem.y, problem.weights), "jac": True}
    check_optimum(problem, minimize(log_loss, np.zeros(4), tol=1e-9, **arguments).x)
    with pytest.raises(AssertionError, match="should be"):
        check_optimum(problem, minimize(log_loss, np.zeros(4), tol=1e-2, **arguments).x)
    with pytest.raises(AssertionError, match="should be finite"):
        check_optimum(problem, np.full(4, np.nan))


def test_the_tails_catch_a_loss_that_overflows():
    @np.errstate(over="ignore")
    def overflows(problem):
        eta = problem.params[0] + problem.X @ problem.params[1:]
        return np.isinf(np.log(1 + np.exp(eta))).any()

    assert find(problems("logistic", tails=True), overflows).reach >= 750
    assert not overflows(Problem("logistic", 0, (300, 10), decades=6, distance=1000.0))


@given(problems([*FAMILIES], tails=True, layouts=False))
def test_every_family_can_follow_its_tails(problem):
    assert np.isfinite(problem.y).all()
    family = FAMILIES[problem.family]
    assert family.has_labels or not family.is_outside(problem.y).any()
    first = len(problem.params) - problem.shape[1] if problem.family == "ordinal" else 1
    coef = np.atleast_2d(problem.params)[:, first : first + problem.shape[1]]
    assert np.ptp(problem.X @ coef.T, axis=0).max() > 15
