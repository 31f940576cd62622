"""Quantiles, the distribution function, and intervals for new rows."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmle import InputError, fit
from fastmle.families import FAMILIES
from tests import reference
from tests.densities import Sample

LEVELS = [0.001, 0.1, 0.5, 0.9, 0.9999]
PLAIN = ["linear", "poisson", "negative-binomial", "gamma", "tweedie"]


def test_traced_families_are_scipys(traced_family, rng):
    sample = Sample(traced_family, 300, rng)
    model, frame = fit(sample.frame, "y ~ x + g", **sample.options), sample.frame
    exact = sample.at(model.params)
    assert_allclose(model.quantile(frame, LEVELS).T, [exact.ppf(q) for q in LEVELS], rtol=1e-8)
    assert_allclose(model.cdf(frame), exact.cdf(frame["y"]), atol=1e-13)
    assert_allclose(model.cdf(frame, frame["y"] + 0.25), exact.cdf(frame["y"] + 0.25), atol=1e-13)
    assert_allclose(
        model.cdf(frame, np.resize([-1e100, 1e100], 300)), np.arange(300) % 2, atol=1e-13
    )


@pytest.mark.parametrize("family", PLAIN[:4])
def test_so_are_the_others(family, rng):
    X, y = reference.simulate(family, 300, 2, rng)
    model = fit(X, y, family=family)
    mean, shape, theta = model.predict(X), 1 / model.dispersion, model.theta
    exact = {
        "linear": lambda: stats.norm(mean, model.sigma),
        "poisson": lambda: stats.poisson(mean),
        "negative-binomial": lambda: stats.nbinom(theta, theta / (theta + mean)),
        "gamma": lambda: stats.gamma(shape, scale=mean / shape),
    }[family]()
    assert_allclose(model.quantile(X, LEVELS).T, [exact.ppf(q) for q in LEVELS], rtol=1e-9)
    assert_allclose(model.cdf(X, y - 0.5), exact.cdf(y - 0.5), atol=1e-13)
    assert_array_equal(model.quantile(X, 0.5), model.quantile(X, [0.5])[:, 0])
    assert_array_equal(
        model.quantile(da.from_array(X, (100, 2)), LEVELS), model.quantile(X, LEVELS)
    )


@pytest.mark.parametrize("mean", [1e-9, 3.0, 1e5, 1e12])
@pytest.mark.parametrize("theta", [0.01, 1e9, np.inf])
def test_a_counts_quantile_is_the_least_that_reaches_its_level(mean, theta):
    family, eta = replace(FAMILIES["negative-binomial"], theta=theta), np.full(5, np.log(mean))
    found = family.quantile(eta, np.array(LEVELS), 1.0)
    assert (family.cdf(eta, found - 1, 1.0) < LEVELS).all()
    assert (family.cdf(eta, found, 1.0) > np.subtract(LEVELS, 2e-14)).all()  # R's fuzz.


@pytest.mark.parametrize(("power", "dispersion"), [(1.05, 3.0), (1.5, 0.003), (1.9, 3.0)])
def test_tweedies_are_its_densitys(power, dispersion):
    family, y = replace(FAMILIES["tweedie"], power=power), np.exp(np.linspace(-200, 5, 400_001))
    density = np.exp(family.log_prob(np.zeros(len(y) + 1), np.append(0.0, y), dispersion))
    masses = density[1:] * y * np.log(y[1] / y[0])
    quantiles = family.quantile(np.zeros(5), np.array(LEVELS), dispersion)
    reached = density[0] + np.interp(quantiles, y, masses.cumsum() - masses / 2)
    assert_allclose(reached, np.maximum(LEVELS, density[0]), atol=2e-5)
    assert_allclose(family.cdf(np.zeros(5), quantiles, dispersion), reached, atol=2e-5)


def assert_covers_in_every_fifth(model, X, y):
    """A count's interval holds whole values, so its ends take its chance a little past 90%."""
    lower, upper = model.interval(X, 0.9, "observation").T
    chance = model.cdf(X, upper) - model.cdf(X, np.nextafter(lower, -np.inf))
    assert chance.min() > 0.8999
    # A linear model's also allows for the estimates' error.
    assert (model.cdf(X, np.nextafter(upper, -np.inf)) - model.cdf(X, lower)).max() < 0.901
    for rows in np.array_split(np.argsort(model.predict(X)), 5):
        is_covered = (lower[rows] <= y[rows]) & (y[rows] <= upper[rows])
        assert is_covered.mean() == pytest.approx(chance[rows].mean(), abs=0.018)


def test_intervals_cover_in_every_fifth(traced_family, rng):
    fitted, new = (Sample(traced_family, 20_000, rng) for _ in range(2))
    model = fit(fitted.frame, "y ~ x + g", **fitted.options)
    assert_covers_in_every_fifth(model, new.frame, new.frame["y"].to_numpy())


@pytest.mark.parametrize("family", PLAIN)
def test_so_do_the_others(family, rng):
    X, y = reference.simulate(family, 40_000, 2, rng)
    assert_covers_in_every_fifth(fit(X[::2], y[::2], family=family), X[1::2], y[1::2])


def test_precision_weights_narrow_a_rows_distribution(rng):
    x, w = rng.normal(size=400), rng.integers(1, 9, 400)
    table = {"x": x, "w": w, "y": np.exp(x) * rng.gamma(2 * w, 1 / (2 * w))}
    model = fit(table, "y ~ x", family="gamma", weights="w", weight_type="precision")
    shape = w / model.dispersion
    assert_allclose(
        model.quantile(table, 0.9), stats.gamma(shape, scale=model.predict(table) / shape).ppf(0.9)
    )


@pytest.mark.parametrize("family", [*PLAIN, "hurdle-poisson", "weibull"])
def test_an_incomplete_row_has_none(family, rng):
    X, y = reference.simulate("negative-binomial", 300, 2, rng)
    model = fit(X, y + (family in ("gamma", "weibull")), family=family)
    X[1, 0] = np.nan
    for found in (
        model.quantile(X[:3], 0.9, missing="nan"),
        model.cdf(X[:3], [0, -1, 2], missing="nan"),
    ):
        assert np.isnan(found).tolist() == [False, True, False]
    assert model.quantile(X[:0], LEVELS).shape == (0, 5)


def test_what_has_no_quantiles_says_so(rng):
    X, y = reference.simulate("poisson", 100, 1, rng)
    with pytest.raises(InputError, match="predict_proba"):
        fit(X, y > 0, family="logistic").quantile(X, 0.5)
    with pytest.raises(InputError, match="needs a distribution"):
        fit(X, y, family="poisson", dispersion="pearson").cdf(X, y)
    with pytest.raises(InputError, match="strictly between 0 and 1"):
        fit(X, y, family="poisson").quantile(X, [10, 90])
