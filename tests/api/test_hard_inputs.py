"""Ordinary inputs that regression libraries get wrong. The laws behind them are in tests/laws."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmle import InputError, fit
from tests import reference
from tests.reference import assert_same_fit, simulate
from tests.strategies import CONVEX

COLUMNS = {
    "money beside a flag": lambda Z: np.column_stack([5e7 + 1e7 * Z[:, 0], Z[:, 1] > 0]),
    "one column times 1e-8": lambda Z: Z * [1e-8, 1],
    "seconds in an hour": lambda Z: np.round(Z * [600, 1] + [1.7e9, 0]),
    "milliseconds in a day": lambda Z: np.round(Z * [1.4e7, 1] + [1.7e12, 0]),
    "a cubic up to 3000": lambda Z: (
        np.argsort(np.argsort(Z[:, :1], axis=0), axis=0) ** np.arange(1.0, 4)
        * (3000 / len(Z)) ** np.arange(1, 4)
    ),
    "a float32 year": lambda Z: (Z * [3, 1] + [2020, 0]).astype(np.float32),
}


@pytest.mark.parametrize(
    ("kind", "family", "n_rows", "tolerance"),
    [
        (kind, family, *size)
        for i, kind in enumerate(COLUMNS)
        for j, family in enumerate(CONVEX)
        for size in [(2000, 1e-6), (150_000, 1e-3)][: 1 + (i + j) % 2]  # Half are also large.
    ],
)
def test_awkward_units(kind, family, n_rows, tolerance, rng):
    Z, y = simulate(family, n_rows, 2, rng)
    X = COLUMNS[kind](Z)
    model, exact = fit(X, y, family=family, cov="classical"), reference.fit(family, X, y)
    assert reference.distance(model, exact) < tolerance
    assert_allclose(model.stderr, exact.stderr, rtol=tolerance)


@pytest.mark.parametrize("n_rows", [3001, 150_000])
def test_an_exact_cubic(n_rows):
    X = (np.arange(n_rows) % 3001.0)[:, None] ** [1, 2, 3]
    model = fit(X, 5 + X @ [4, -3, 2], family="linear")
    assert_allclose(model.params, [5, 4, -3, 2], rtol=1e-14)
    assert model.sigma < 1e-12
    assert model.r2 == 1


def exact_least_squares(X, y, weights):
    A = np.vectorize(Fraction)(np.column_stack([np.ones(len(y)), X, y]))
    system = (A.T * np.vectorize(Fraction)(weights) @ A)[:-1]
    for j in range(len(system)):
        system[j] /= system[j, j]
        for other in {*range(len(system))} - {j}:
            system[other] -= system[other, j] * system[j]
    return system[:, -1].astype(float)


@pytest.mark.parametrize("degree", [2, 5, 9])
@pytest.mark.parametrize("noise", [1e-6, 1e6])
def test_polynomials_to_the_last_digits(degree, noise, rng):
    X, weights = rng.uniform(3, 9, (60, 1)) ** np.arange(1, degree + 1), rng.random(60)
    y = X.sum(axis=1) + noise * rng.standard_normal(60)
    model, exact = (
        fit(X, y, family="linear", weights=weights, weight_type="frequency"),
        exact_least_squares(X, y, weights),
    )
    assert (np.abs(model.params - exact) <= 1e-14 * np.abs(exact) + 1e-9 * model.stderr).all()


@pytest.mark.parametrize("n_rows", [2000, 150_000])
@pytest.mark.parametrize(("mean", "noise"), [(1.7e9, 1e-3), (0, 1e-10)])
def test_a_small_sigma_beside_a_large_y(n_rows, mean, noise, rng):
    X = rng.integers(-9, 9, (n_rows, 2))
    y = mean + X @ [3, 1] + noise * rng.standard_normal(n_rows)
    model, expected = fit(X, y, family="linear"), fit(X, y - mean - X @ [3, 1], family="linear")
    assert model.sigma == pytest.approx(expected.sigma, rel=1e-9, abs=0)
    assert model.null_deviance == pytest.approx(n_rows * (y - mean).var(), rel=1e-9)


@pytest.mark.parametrize("offset", [-5, 800])
def test_a_constant_offset_moves_only_the_intercept(offset, plain_family, rng):
    X, y = simulate(plain_family, 2000, 3, rng)
    model = fit(X, y, family=plain_family, offset=np.full(2000, offset))
    assert_allclose(
        model.params + np.array([offset, 0, 0, 0]), fit(X, y, family=plain_family).params
    )


def test_a_start_of_all_threes(family, rng):
    X, y = simulate(family, 2000, 6, rng)
    model = fit(X + 2, y, family=family)
    start = np.full_like(model.params, 3)
    start[::2] *= model.params.ndim  # Classes with equal parameters would be a start of 0.
    assert_same_fit(fit(X + 2, y, family=family, start=start), model)


def test_log_prob_far_in_the_tail(rng):
    model = fit(*simulate("logistic", 200, 1, rng), family="logistic")
    X = [[(800 - model.intercept) / model.coef[0]]]
    assert model.log_prob(X, [0]) == pytest.approx(-800, rel=1e-14)


def test_a_table_is_matched_by_name(family, rng):
    X, y = simulate(family, 200, 3, rng)
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    model = fit(table, y, family=family)
    assert model.names[-3:] == ("a", "b", "c")
    assert_array_equal(
        model.predict(table.assign(extra="text").iloc[:, ::-1]), model.predict(table)
    )
    with pytest.raises(InputError, match="'b'"):
        model.predict(table.rename(columns={"b": "d"}))
