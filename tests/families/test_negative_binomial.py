import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle import InferenceWarning, fit
from tests import reference

FAMILY = "negative-binomial"


@pytest.mark.parametrize("n_rows", [300, 120_000])
@pytest.mark.parametrize(("mean", "theta"), [(0.2, 0.5), (3, 0.05), (5, 20), (1e4, 3)])
def test_theta_is_the_joint_maximum(n_rows, mean, theta, rng):
    X = rng.standard_normal((n_rows, 2))
    y = rng.poisson(mean * np.exp(X[:, 0] / 2) * rng.gamma(theta, 1 / theta, n_rows))
    model, exact = fit(X, y, family=FAMILY), reference.fit(FAMILY, X, y)
    reference.assert_promised_accuracy(model, exact)
    assert model.theta_stderr == pytest.approx(exact.theta_stderr, rel=2e-3)
    assert model.aic == pytest.approx(2 * 4 - 2 * model.loglik)


def test_without_overdispersion_it_is_the_poisson_fit_and_says_so(rng, tmp_path):
    X = rng.standard_normal((2000, 2))
    y = rng.binomial(6, 1 / (1 + np.exp(-X[:, 0] / 3)))
    with pytest.warns(InferenceWarning, match="no overdispersion"):
        model = fit(X, y, family=FAMILY)
    poisson = fit(X, y, family="poisson")
    reference.assert_same_fit(model, poisson)
    model.save(tmp_path / "model.json")
    loaded = fastmle.load(tmp_path / "model.json")
    assert loaded.converged
    assert loaded.theta == math.inf
    assert loaded.loglik == pytest.approx(poisson.loglik)
    assert_allclose(loaded.log_prob(X, y), poisson.log_prob(X, y))


def test_a_given_theta_is_kept_and_not_counted(rng):
    X, y = reference.simulate(FAMILY, 300, 2, rng)
    model = fit(X, y, family=FAMILY, theta=3, cov="classical")
    reference.assert_promised_accuracy(model, reference.fit(reference.Counts(3), X, y))
    assert (model.theta, model.theta_stderr) == (3, None)
    assert model.aic == pytest.approx(2 * 3 - 2 * model.loglik)


@pytest.mark.parametrize("rest", ["", "- 1", "| g"])
@pytest.mark.parametrize("cov", ["hc1", "hc3"])
def test_nearly_dependent_columns_keep_theta_in_the_sandwich(cov, rest, rng):
    x, z, g = *rng.lognormal(0, 0.6, (2, 600)), rng.integers(5, size=600)
    y = rng.poisson(np.exp(0.5 * x - 0.2 * z) * rng.gamma(2, 0.5, 600))
    frame = {"y": y, "x": x, "z": z, "near": x + 2.0**-20 * z, "g": g}
    options = {"family": "negative-binomial", "cov": "hc1" if "|" in rest else cov}
    plain, near = (fit(frame, f"y ~ x + {name} {rest}", **options) for name in ("z", "near"))
    assert near.theta_stderr == pytest.approx(plain.theta_stderr, 1e-5)
    assert near.stderr["near"] * 2.0**-20 == pytest.approx(plain.stderr["z"], 1e-5)
