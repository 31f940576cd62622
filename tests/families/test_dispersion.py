import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmle
from fastmle import InputError, SeparationWarning, fit
from tests import reference
from tests.reference import assert_same_fit, simulate


@pytest.fixture(params=["poisson", "logistic", "probit"])
def family(request):
    return request.param


@pytest.mark.parametrize(("n_rows", "rtol"), [(300, 1e-7), (150_000, 1e-3)])
@pytest.mark.parametrize("solver", ["newton", "newton-cg"])
def test_it_scales_the_errors_by_pearsons_statistic(n_rows, rtol, solver, family, rng):
    X, weights = rng.standard_normal((n_rows, 3)), rng.integers(0, 9, n_rows)
    eta = X[:, 0] / 2 + rng.standard_normal(n_rows)
    y = np.mean([reference.draw(family, eta, rng) for _ in range(5)], axis=0)
    options = {"family": family, "weights": weights, "weight_type": "precision", "cov": "classical"}
    model, plain = fit(X, y, dispersion="pearson", solver=solver, **options), fit(X, y, **options)
    mean = plain.predict(X) if family == "poisson" else plain.predict_proba(X)[:, 1]
    variance, df = mean if family == "poisson" else mean * (1 - mean), np.count_nonzero(weights) - 4
    assert model.dispersion == pytest.approx(weights @ ((y - mean) ** 2 / variance) / df, rel=rtol)
    assert reference.distance(model, plain) < 2 * rtol
    assert_allclose(model.stderr, plain.stderr * np.sqrt(model.dispersion), rtol=rtol)
    assert_allclose(model.pvalues[2:], 2 * stats.t.sf(np.abs(model.statistics[2:]), df))
    assert (plain.dispersion, model.deviance) == pytest.approx((1, plain.deviance))


def test_weights_equal_repeated_rows_and_a_sandwich_is_unscaled(family, rng):
    (X, y), weights = simulate(family, 300, 2, rng), rng.integers(0, 4, 300)
    quasi = {"family": family, "dispersion": "pearson"}
    repeated = fit(X.repeat(weights, axis=0), y.repeat(weights), **quasi)
    assert_same_fit(fit(X, y, weights=weights, weight_type="frequency", **quasi), repeated)
    assert_same_fit(fit(X, y, cov="hc3", **quasi), fit(X, y, cov="hc3", family=family))


@pytest.mark.parametrize("n_rows", [300, 150_000])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_of_y_move_only_the_intercept(unit, n_rows, rng):
    X, y = simulate("poisson", n_rows, 2, rng)
    model, expected = (fit(X, k * y, family="poisson", dispersion="pearson") for k in (unit, 1))
    assert np.abs((model.coef - expected.coef) / expected.stderr[1:]).max() < 1e-3
    assert_allclose(model.stderr, expected.stderr, rtol=1e-3)


def test_separated_rows_add_nothing(family, rng):
    X, y = simulate(family, 300, 2, rng)
    flag = (y == 0) & (np.arange(300) < 30)
    with pytest.warns(SeparationWarning):
        model = fit(np.column_stack([X, flag]), y, family=family, dispersion="pearson")
    rest = fit(X[~flag], y[~flag], family=family, dispersion="pearson")
    assert model.dispersion * model.df_resid == pytest.approx(rest.dispersion * rest.df_resid)


def test_it_has_no_likelihood_even_after_saving(family, rng, tmp_path):
    X, y = simulate(family, 300, 2, rng)
    fitted = fit(X, y, family=family, dispersion="pearson")
    fitted.save(tmp_path / "m.json")
    for model in fitted, fastmle.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fitted)):
        assert np.isnan(
            [model.loglik, model.aic, model.bic, model.evaluate(X, y)["log_prob"]]
        ).all()
        assert f"Dispersion: {fitted.dispersion:#.5g}" in str(model.summary())
        with pytest.raises(InputError, match="log_prob needs a distribution"):
            model.log_prob(X, y)
        with pytest.raises(InputError, match="sample needs a distribution"):
            model.sample(X)
