"""What makes each registered family a whole distribution."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

from fastmle import InputError, fit
from fastmle.families import FAMILIES
from fastmle.families.classifier import Classifier
from fastmle.testing import Problem
from tests import reference

COUNTS = "poisson", "negative-binomial"


def total_probability(model, x):
    def density(y):
        return np.exp(model.log_prob(np.tile(x, (np.size(y), 1)), np.atleast_1d(y)))

    if model.classes is not None:
        return density(model.classes).sum()
    if model.family in COUNTS:
        return density(np.arange(3000)).sum()
    if model.family == "linear":
        return quad(lambda y: density(y)[0], -40, 40)[0]
    at_zero = density(0.0)[0] if model.family == "tweedie" else 0.0
    return at_zero + quad(lambda u: np.exp(u) * density(np.exp(u))[0], -40, 8, limit=200)[0]


def test_the_density_adds_up_to_one(family, rng):
    X, y = reference.simulate(family, 400, 2, rng)
    model = fit(X, y, family=family)
    for x in X[:2]:
        assert total_probability(model, x) == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize("power", [1.05, 1.9])
@pytest.mark.parametrize("dispersion", [0.01, 3.0])
def test_tweedies_series_holds_near_its_limits(power, dispersion):
    family, y = replace(FAMILIES["tweedie"], power=power), np.exp(np.linspace(-200, 6, 200_001))
    density = np.exp(family.log_prob(np.zeros(len(y) + 1), np.append(0.0, y), dispersion))
    moments = [np.trapezoid(density[1:] * y ** (k + 1), np.log(y)) for k in range(3)]
    assert_allclose([density[0] + moments[0], *moments[1:]], [1, 1, 1 + dispersion], rtol=1e-6)


def test_a_fit_of_its_own_samples_recovers_the_model(family, rng):
    model = fit(*reference.simulate(family, 500, 2, rng), family=family)
    X = rng.standard_normal((40_000, 2))
    again = fit(X, model.sample(X, rng), family=family)
    assert reference.distance(model, again) < 4
    assert again.dispersion == pytest.approx(model.dispersion, rel=0.05)
    if model.theta:
        assert abs(again.theta - model.theta) < 4 * again.theta_stderr


def test_intervals_cover(family):
    """Of about 900 intervals, 95% should cover, with a standard error under 1%."""
    covered = []
    for seed in range(300):
        problem = Problem(family, seed, (500, 2))
        model = fit(problem.X, problem.y, family=family)
        truth = problem.params - (problem.params[0] if problem.params.ndim > 1 else 0)
        lower, upper = np.moveaxis(model.conf_int(), -1, 0)
        covered += ((lower < truth) & (truth < upper))[model.stderr > 0].tolist()
    assert 0.925 < np.mean(covered) < 0.975


def test_gamma_and_negative_binomial_densities_are_scipys(rng):
    X, y = reference.simulate("gamma", 200, 2, rng)
    model = fit(X, y, family="gamma")
    scale = model.predict(X) * model.dispersion
    assert_allclose(model.log_prob(X, y), stats.gamma.logpdf(y, 1 / model.dispersion, scale=scale))
    X, y = reference.simulate("negative-binomial", 200, 2, rng)
    model = fit(X, y, family="negative-binomial")
    logs = stats.nbinom.logpmf(y, model.theta, model.theta / (model.theta + model.predict(X)))
    assert_allclose(model.log_prob(X, y), logs)
    assert model.loglik == pytest.approx(logs.sum())


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
@pytest.mark.parametrize("n_rows", [500, 150_000])
def test_the_units_of_y_change_only_the_intercept(family, n_rows, rng):
    X, y = reference.simulate(family, n_rows, 3, rng)
    model = fit(X, y, family=family)
    for unit in 1e-8, 1e8:
        other = fit(X, y * unit, family=family)
        assert other.n_passes == model.n_passes
        assert_allclose(other.params - [np.log(unit), 0, 0, 0], model.params, atol=1e-8)
        assert_allclose(other.stderr, model.stderr, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "value", "other"),
    [
        ("gamma", 0, "tweedie"),
        ("gamma", -1, "linear"),
        ("tweedie", -1, "linear"),
        ("negative-binomial", 0.5, "tweedie"),
        ("negative-binomial", -1, "linear"),
    ],
)
def test_a_y_out_of_range_names_its_row_and_a_family_that_fits(family, value, other, rng):
    X, y = reference.simulate(family, 100, 2, rng)
    y[17] = value
    with pytest.raises(InputError, match=f"row 17 .*family='{other}'"):
        fit(X, y, family=family)
    assert fit(X, y, family=other).converged


def test_an_exposure_is_an_offset_of_its_log(family, rng, tmp_path):
    import dask.dataframe as dd
    import pandas as pd

    X, y = reference.simulate(family, 300, 1, rng)
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "years": rng.uniform(0.5, 2, 300)})
    if "exposure" not in FAMILIES[family].takes:
        with pytest.raises(InputError, match="cannot take `exposure`"):
            fit(frame, "y", family=family, exposure="years")
        return
    logs = np.log(frame["years"])
    plain = fit(X, y, family=family, offset=logs)
    frame.to_csv(tmp_path / "d.csv", index=False)
    for source in frame, tmp_path / "d.csv", dd.from_pandas(frame, npartitions=2):
        model = fit(source, "y", family=family, exposure="years")
        reference.assert_same_fit(model, plain)
        assert_allclose(model.linear_predictor(source), plain.linear_predictor(X, offset=logs))
    if not isinstance(FAMILIES[family], Classifier):
        assert_allclose(model.predict(frame, exposure=1) * frame["years"], model.predict(frame))
    with pytest.raises(InputError, match="row 3: the exposure is 0"):
        fit(frame.assign(years=1.0 * (frame.index != 3)), "y", family=family, exposure="years")
