import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, fit
from tests import reference
from tests.reference import simulate
from tests.strategies import fittable


def assert_left_out(X, y, columns, tolerance=1e-6, **options):
    with pytest.warns(AliasedColumnWarning, match=f"'x{columns[0]}'"):
        model = fit(X, y, **options)
    assert model.aliased == tuple(f"x{j}" for j in columns)
    gone = np.isin(model.names, model.aliased)
    assert (model.params[..., gone] == 0).all()
    assert np.isnan(np.atleast_2d(model.stderr)[-1, gone]).all()

    options.pop("start", None)
    expected = fit(np.delete(X, columns, axis=1), y, **options)
    assert model.converged
    assert (
        reference.distance(reference.Fit(model.params[..., ~gone], None, None), expected)
        < tolerance
    )
    assert_allclose(model.stderr[..., ~gone], expected.stderr, rtol=tolerance)
    assert (model.df_resid, model.aic) == pytest.approx(
        (expected.df_resid, expected.aic), nan_ok=True
    )
    if model.params.ndim == 1 and model.thresholds is None:
        assert np.isnan(model.pvalues[gone]).all()
        X = X[np.asarray(options.get("weights", np.ones(len(X)))) > 0]
        fewer = np.delete(X[:9], columns, axis=1)
        assert_allclose(
            model.interval(X[:9]), expected.interval(fewer), rtol=tolerance, atol=tolerance
        )


@given(
    fittable(),
    st.integers(-8, 8),
    st.sampled_from([0, 3, 1e6]),
    st.sampled_from(["f8", "f4"]),
    st.booleans(),
)
def test_a_combination_of_earlier_columns_in_any_units(p, power, mean, dtype, intercept):
    intercept |= p.family == "ordinal"
    rng = np.random.default_rng(p.seed + 1)  # The problem's own stream may repeat its column.
    scales = 10.0 ** rng.integers(-6, 6, p.shape[1])
    X = ((p.X + min(mean, 30 if dtype == "f4" or not intercept else mean)) * scales).astype(dtype)
    alias = (X / scales @ np.atleast_2d(p.params)[0, -p.shape[1] :] + intercept) * 10.0**power
    X = np.column_stack([X, alias, rng.standard_normal(len(X))]).astype(dtype)
    assert_left_out(X, p.y, [p.shape[1]], family=p.family, fit_intercept=intercept)


@pytest.mark.parametrize(("n_rows", "tolerance"), [(500, 1e-6), (150_000, 2e-3)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov": "hc3"},
        {"start": np.full(9, 0.01)},
        {"solver": "sgd", "tol": 1e-20, "cov": "hc1"},
    ],
)
def test_all_dummies_constants_and_copies(n_rows, tolerance, options, plain_family, rng):
    X, y = simulate(plain_family, n_rows, 2, rng)
    dummies, constant = np.eye(3)[rng.integers(0, 3, n_rows)], np.full(n_rows, 0.7)
    X = np.column_stack([constant, X[:, 0], dummies, 0 * constant, X])
    assert_left_out(X, y, [0, 4, 5, 6], tolerance, family=plain_family, **options)


def test_it_is_found_without_standard_errors(family, rng):
    X, y = simulate(family, 150_000, 40, rng)
    X[:, 30] = X[:, 3] - X[:, 4]
    with pytest.warns(AliasedColumnWarning):
        assert fit(X, y, family=family, cov=None).aliased == ("x30",)


def test_a_column_that_varies_only_in_absent_rows(family, rng):
    (X, y), weights = simulate(family, 300, 3, rng), rng.integers(0, 3, 300)
    X[weights > 0, 1] = 2.5
    assert_left_out(X, y, [1], family=family, weights=weights, weight_type="frequency")


@pytest.mark.parametrize("shape", [(1, 3), (5, 9), (40, 300)])
def test_more_columns_than_rows(shape, rng):
    X, y = simulate("linear", *shape, rng)
    with pytest.warns(AliasedColumnWarning):
        model = fit(X, y, family="linear")
    assert model.aliased == model.names[shape[0] :]
    assert model.df_resid == 0
    assert_allclose(model.predict(X), y)
    assert np.isnan(model.stderr).all()
    assert "aliased" in str(model.summary())


def test_an_alias_after_a_badly_conditioned_polynomial(rng):
    x = np.linspace(-9, -3, 200)
    X = x[:, None] ** np.arange(1, 10)
    X = np.column_stack([X, X[:, 8] - 2 * X[:, 2], np.cos(9 * x)])
    assert_left_out(X, rng.standard_normal(200), [9], 1e-4, family="linear")


@pytest.mark.parametrize("n_rows", [500, 150_000])
def test_nearly_equal_columns_are_both_kept(n_rows, family, rng):
    Z, y = simulate(family, n_rows, 2, rng)
    X = np.column_stack([Z[:, 0], Z[:, 0] + 1e-9 * Z[:, 1]])
    model = fit(X, y, family=family)
    exact = reference.fit(family, np.column_stack([X[:, 0], X[:, 1] - X[:, 0]]), y)
    assert (abs(model.params - exact.params) <= 1e-3 * exact.stderr)[..., -1].all()
    assert model.stderr[..., -1] == pytest.approx(exact.stderr[..., -1], rel=1e-3)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_penalty_shares_the_effect_between_copies(dtype, plain_family, rng):
    X, y = simulate(plain_family, 300, 1, rng)
    X = (X + 2020).astype(dtype)
    model = fit(np.hstack([X, X]), y, family=plain_family, l2=1e-10)
    assert_allclose(model.coef, fit(X, y, family=plain_family).coef[0] / 2, rtol=1e-4)
