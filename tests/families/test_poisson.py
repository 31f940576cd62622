import mpmath
import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fastmle import InputError, SeparationWarning, fit
from tests import reference
from tests.reference import assert_promised_accuracy, assert_same_fit, figures, simulate


def test_every_figure_matches_statsmodels(rng):
    (X, y), weights = simulate("poisson", 500, 3, rng), rng.integers(1, 4, 500)
    offset = rng.normal(0, 1, 500)
    model = fit(
        X,
        y,
        family="poisson",
        offset=offset,
        weights=weights,
        weight_type="frequency",
        cov="classical",
    )
    A, family = reference.with_ones(X), sm.families.Poisson()
    theirs = sm.GLM(y, A, family, offset=offset, freq_weights=weights).fit(tol=1e-13)
    assert_allclose([model.params, model.stderr], [theirs.params, theirs.bse], rtol=1e-7)
    assert_allclose(
        [model.loglik, model.deviance, model.null_deviance, model.aic],
        [theirs.llf, theirs.deviance, theirs.null_deviance, theirs.aic],
    )
    mean = model.predict(X, offset=offset)
    assert_allclose(mean, theirs.fittedvalues)
    assert_allclose(model.log_prob(X, y, offset=offset), scipy.stats.poisson.logpmf(y, mean))
    assert "Rate ratio" in str(model.summary(exponentiate=True))


def test_rates_with_exposure_as_weights_are_counts_with_an_offset(rng):
    X, exposure = rng.standard_normal((400, 2)), rng.uniform(0.1, 9, 400)
    y = rng.poisson(exposure * np.exp(X[:, 0] / 2))
    rates = fit(X, y / exposure, family="poisson", weights=exposure, weight_type="precision")
    assert_same_fit(rates, fit(X, y, family="poisson", offset=np.log(exposure)))


@pytest.mark.parametrize("size", [1e-2, 1e3, 1e7, 1e13])
def test_no_digits_are_lost_at_any_size_of_count(size, rng):
    X = rng.standard_normal((600, 2))
    y = rng.poisson(size * np.exp(X[:, 0]))
    model = fit(X, y, family="poisson")
    assert model.converged
    with mpmath.workdps(40):
        pairs = zip(map(mpmath.mpf, model.linear_predictor(X)), y.tolist(), strict=True)
        exact = [float(k * eta - mpmath.exp(eta) - mpmath.loggamma(k + 1)) for eta, k in pairs]
    assert_allclose(model.log_prob(X, y), exact, rtol=1e-7)
    assert model.loglik == pytest.approx(sum(exact), rel=1e-8)


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "sgd"])
@pytest.mark.parametrize("case", ["steep", "far-out rows", "wide offsets", "bad start"])
def test_the_exponential_does_not_throw_the_solver(case, solver, rng):
    (X, y), options = simulate("poisson", 120_000, 3, rng), {}
    if case == "steep":
        y = rng.poisson(np.exp(4 * X[:, 0]))
    elif case == "far-out rows":
        X[[7, 70_001]] = 9999 * np.sign(np.corrcoef(X.T, y)[-1, :3])
    elif case == "wide offsets":
        options["offset"] = rng.normal(0, 4, len(y))
        y = rng.poisson(np.exp(options["offset"] + X[:, 1]))
        options["offset"] += 800
    else:
        options["start"] = np.full(4, 300.0)
    model = fit(X, y, family="poisson", solver=solver, **options)
    assert model.converged
    value, gradient, hessian = reference.mean_loss(
        "poisson", model.params, X, y, offset=options.get("offset", 0.0)
    )
    assert gradient @ np.linalg.solve(hessian, gradient) / 2 < value * (
        5e-5 if solver == "sgd" else 1e-9
    )


@pytest.mark.parametrize("n_rows", [300, 300_000])
def test_the_promised_accuracy(n_rows, rng):
    X, y = simulate("poisson", n_rows, 5, rng)
    assert_promised_accuracy(fit(X, y, family="poisson"), reference.fit("poisson", X, y))


def test_a_level_with_no_events_is_separated(rng):
    (X, y), flag = simulate("poisson", 400, 2, rng), np.arange(400) < 12
    with pytest.warns(SeparationWarning, match="'x2'"):
        model = fit(np.column_stack([X, flag]), y * ~flag, family="poisson")
    rest = fit(X[~flag], y[~flag], family="poisson")
    assert (model.separated, model.converged, model.params[3] < -20) == (("x2",), False, True)
    assert_allclose([model.params[:3], model.stderr[:3]], [rest.params, rest.stderr], rtol=1e-6)


def test_draws_are_counts_with_the_fitted_mean(rng):
    X, y = simulate("poisson", 20_000, 2, rng)
    model = fit(X, y, family="poisson")
    draws, mean = model.sample(X, 0), model.predict(X)
    assert draws.dtype.kind == "i"
    assert abs((draws - mean).sum()) < 4 * np.sqrt(mean.sum())


def test_bad_counts_are_named_unless_their_rows_are_absent(rng):
    X, y = simulate("poisson", 100, 2, rng)
    model, bad = fit(X[1:], y[1:], family="poisson"), np.append(-1, y[1:])
    weighted = fit(X, bad, family="poisson", weights=bad >= 0, weight_type="frequency")
    assert figures(weighted) == pytest.approx(figures(model))
    for call in (lambda: fit(X, bad, family="poisson"), lambda: model.log_prob(X, bad)):
        with pytest.raises(InputError, match="row 0 is negative"):
            call()
    with pytest.raises(InputError, match="needs events"):
        fit(X, 0 * y, family="poisson")
    with pytest.raises(InputError, match="row 3 is NaN"):
        fit(X, np.where(np.arange(100) == 3, np.nan, y), family="poisson")
