"""Inference that would be wrong or empty is either mended, or says so."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, InferenceWarning, InputError, fit, load
from fastmle.after.calibration import binned
from fastmle.api.model import fitted_of
from fastmle.model.reading import with_outcome, with_weights
from fastmle.model.rows import new_data
from tests import reference
from tests.solvers.test_proof import errors


@pytest.mark.parametrize("classes", [(0, 1), (1, 2), (0, 2)])
def test_a_multinomial_sandwich_beside_sentinels(classes, rng):
    X = rng.standard_normal((20_000, 3))
    y = reference.draw("multinomial", X[:, 0], rng)
    X[:200, 0], y[:200] = 999_999_999, rng.choice(classes, 200)
    model = fit(X, y, family="multinomial", cov="hc0")
    assert_allclose(model.stderr[:, 1:], errors(model, X, y, np.eye(3), "hc0"), rtol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_hc3_beside_rows_of_high_leverage(seed):
    rng, n = np.random.default_rng(seed), 200_000
    X, offset, weights = rng.standard_normal((n, 3)), rng.normal(0, 2, n), rng.uniform(0.2, 3, n)
    y = rng.poisson(np.exp(-7 + X[:, 0] / 2 + offset))
    X[rng.integers(n, size=20), 1] = 999
    options = {"offset": offset, "weights": weights, "weight_type": "precision", "cov": "hc3"}
    model, exact = (fit(X, y, family="poisson", tol=tol, **options) for tol in (None, 1e-18))
    A, mean = reference.with_ones(X), exact.predict(X, offset=offset)
    bread = np.linalg.inv(A.T * (weights * mean) @ A)
    leverage = weights * mean * ((A @ bread) * A).sum(axis=1)
    root = (weights * (y - mean) / (1 - leverage))[:, None] * A @ bread
    assert_allclose(model.stderr, np.linalg.norm(root, axis=0), rtol=1e-3)


@pytest.mark.parametrize("cov", ["auto", None])
def test_factors_that_fall_into_disconnected_groups(cov, rng):
    group = rng.integers(50, size=20_000)
    frame = pd.DataFrame({name: 22 * group + rng.integers(22, size=len(group)) for name in "ab"})
    with pytest.warns((AliasedColumnWarning, InferenceWarning)) as caught:
        model = fit(frame, rng.random(len(frame)), family="linear", categorical=[*"ab"], cov=cov)
    assert model.df_resid == 20_000 - (2200 - 50) or np.isnan([model.df_resid, model.aic]).all()
    assert ("df_resid" in str(caught[0].message)) == np.isnan(model.edf)
    assert "Deviance" in str(model.summary(keep="Intercept"))


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_new_row_that_breaks_an_aliasing(layout, rng, tmp_path):
    X, y = reference.simulate("logistic", 500, 2, rng)
    X = np.c_[X + 1000, X.sum(axis=1)]
    with pytest.warns(AliasedColumnWarning):
        fit(layout(X), y, family="logistic").save(tmp_path / "m.json")
    model, new = pickle.loads(pickle.dumps(load(tmp_path / "m.json"))), X[:3].copy()
    assert np.isfinite(model.interval(layout(X))).all()
    new[1, 2] += 0.1
    with pytest.raises(InputError, match=r"row 1.*'x2'"):
        model.predict(layout(new))
    assert np.isnan(model.interval(layout(new), unseen="nan")[:, 0]).tolist() == [
        False,
        True,
        False,
    ]


def bins_of(model, X, y, weights=None):
    return binned(with_weights(with_outcome(new_data(fitted_of(model), X), y), weights), None)


def test_weights_in_scores_and_plots_are_copies_of_rows(family, rng):
    (X, y), weights = reference.simulate(family, 500, 2, rng), rng.integers(4, size=500)
    model = fit(X, y, family=family, weights=weights, weight_type="frequency")
    copies = np.arange(500).repeat(weights)
    expected = model.evaluate(X[copies], y[copies], weights=1)
    assert model.evaluate(X, y, weights=weights) == pytest.approx(expected)
    assert_allclose(bins_of(model, X, y, weights), bins_of(model, X[copies], y[copies], 1))
    with pytest.raises(InputError, match="weights=1"):
        model.evaluate(X[copies], y[copies])


def test_a_misfit_does_not_widen_its_own_band(rng):
    X = rng.random((160, 1))
    y = np.exp(5 * X[:, 0])
    _, residual, error = bins_of(fit(X, y, family="linear"), X, y)
    assert np.mean(np.abs(residual) > 2 * error) > 0.5
