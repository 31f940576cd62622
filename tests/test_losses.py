from functools import partial

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle.testing import check_gradient, check_hessian, problems
from tests import reference
from tests.strategies import LAYOUTS, plain

LOSSES = {"logistic": fastmle.log_loss, "linear": fastmle.squared_loss}


@pytest.fixture(params=LOSSES)
def family(request):
    return request.param


def assert_matches_reference(family, params, X, y, weights=None, fit_intercept=True):
    expected = reference.mean_loss(family, params, X, y, weights, fit_intercept)
    for hessian in (False, True):
        found = LOSSES[family](params, X, y, weights, fit_intercept, hessian)
        assert len(found) == 2 + hessian
        for ours, theirs in zip(found, expected, strict=False):
            theirs = theirs * (2 if family == "linear" else 1)
            assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12 * np.abs(theirs).max())


@given(problems([*LOSSES], rows=(1, 300), columns=(1, 4)))
def test_derivatives_against_finite_differences(p):
    loss = partial(LOSSES[p.family], X=p.X, y=p.y, weights=p.weights)
    check_gradient(loss, p.params)
    check_hessian(partial(loss, hessian=True), p.params)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    p=plain([*LOSSES]),
    dtype=st.sampled_from(["f8", "f4"]),
    weighted=st.booleans(),
    intercept=st.booleans(),
)
def test_every_layout_against_the_reference(layout, p, dtype, weighted, intercept):
    X, params = LAYOUTS[layout](p.X.astype(dtype)), p.params[not intercept :]
    assert_matches_reference(p.family, params, X, p.y, p.weights if weighted else None, intercept)


@pytest.mark.parametrize("dtype", "? i1 i2 i4 i8 u1 u2 u4 u8 f2 g O".split())
@pytest.mark.parametrize("order", "CF")
def test_every_dtype(dtype, order, family, rng):
    low, high = (0, 250) if dtype[0] == "u" else (-100, 100)
    X = (
        rng.integers(low, high, (333, 9))
        .clip(0 if dtype == "?" else None)
        .astype(dtype, order=order)
    )
    y, weights = rng.integers(0, 2, 333).astype(dtype), rng.integers(0, 3, 333).astype(dtype)
    assert_matches_reference(family, rng.normal(0, 0.01, 10), X, y, weights)


@pytest.mark.parametrize("shape", [(70_001, 3), (50_003, 33), (9001, 130), (3000, 257), (5000, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("density", [1.0, 0.004])
def test_many_blocks_wide_rows_and_zero_columns(shape, order, density, family, rng):
    X = np.array(rng.standard_normal(shape) * (rng.random(shape) < density), order=order)
    params, y = rng.normal(0, 0.1, shape[1] + 1), rng.integers(0, 2, shape[0])
    assert_matches_reference(family, params, X, y, rng.random(shape[0]))


def test_float32_is_summed_in_float64():
    X = np.full((3_000_000, 1), 0.1, np.float32)
    value, _ = fastmle.squared_loss([0, 1], X, np.zeros(len(X)))
    assert value == pytest.approx(float(X[0, 0]) ** 2, rel=1e-13)


@given(plain([*LOSSES]))
def test_both_codings_of_labels_agree(p):
    y = (p.y > 0.5).astype(int)
    assert_array_equal(
        fastmle.log_loss(p.params, p.X, y)[1], fastmle.log_loss(p.params, p.X, 2 * y - 1)[1]
    )


@pytest.mark.parametrize("negative", [0, -1])
def test_the_first_negative_label_with_weight_sets_the_coding(negative):
    y, weights = np.r_[7, -1 - negative, np.ones(9000), negative], np.r_[0, 0, np.ones(9001)]
    gradient = fastmle.log_loss([0], np.zeros((len(y), 0)), y, weights)[1]
    assert gradient == pytest.approx([1 / 9001 - 0.5])


def test_extreme_predictors():
    assert fastmle.log_loss([0, 1], [[800.0]], [0])[0] == 800
    assert fastmle.log_loss([0, 1], [[100.0]], [1])[0] == pytest.approx(
        np.exp(-100), rel=1e-14, abs=0
    )


def test_scipy_can_minimise_it(family, rng):
    X, y = reference.simulate(family, 500, 3, rng)
    result = scipy.optimize.minimize(LOSSES[family], np.zeros(4), args=(X, y), jac=True, tol=1e-9)
    assert_allclose(result.x, fastmle.fit(X, y, family=family).params, atol=1e-6)


@pytest.mark.parametrize(
    ("params", "X", "y", "message"),
    [
        ([0], [[1], [2]], [0, 1], "must be 2 finite numbers"),
        ([0, 0], [[1], [np.nan]], [0, 1], "X at row 1, column 0 is NaN"),
        ([0, 0], [[1], [2]], [1, 2], "y at row 1 is 2"),
        ([0, 0], [[1], [2], [3]], [1, 0, -1], "y at row 2 is -1"),
        ([0, 0], [[1], [2], [3]], [-1, 1, 0], "y at row 2 is 0"),
        ([0, 0], [[1], [2], [3]], [0, 1, 0.5], "y at row 2 is 0.5"),
        ([0, 0], [[1], [2], [3]], [0, 1, np.nan], "y at row 2 is missing"),
        ([0, 0], [[1], [2]], [1], "X has 2 rows but y has 1"),
        ([0, 0], np.zeros((0, 1)), [], "no rows"),
    ],
)
def test_bad_input(params, X, y, message):
    with pytest.raises(fastmle.InputError, match=message):
        fastmle.log_loss(params, X, y)
