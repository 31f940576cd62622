"""Block pivoting on a kept factor finds what coordinate descent does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmle import fit, fit_path
from fastmle.objective.point import Point
from fastmle.solvers.l1.pivoting import FaceFactor, pivot
from fastmle.solvers.l1.step import minimise_model


def test_a_factor_follows_faces_that_come_and_go(rng):
    X = rng.normal(size=(600, 300))
    factor, in_face = FaceFactor(hessian := X.T @ X), rng.random(300) < 0.6
    n_reused = 0
    for _ in range(30):
        in_face ^= rng.random(300) < 0.02
        slopes, expected = rng.normal(size=300), np.zeros(300)
        expected[in_face] = np.linalg.solve(hessian[in_face][:, in_face], slopes[in_face])
        assert_allclose(factor.solve(in_face, slopes), expected, atol=1e-13)
        n_reused += len(factor.held) > 0
    assert 15 < n_reused < 30


def test_pivoting_reaches_the_optimum(rng):
    X = rng.normal(size=(400, 600)) + rng.normal(size=(400, 1))
    factor, params, gradient = FaceFactor(X.T @ X), np.zeros(600), X.T @ rng.normal(size=400)
    for strength in np.geomspace(30, 5, 12):
        point = Point(np.zeros(600), 0.0, gradient, lasso=strength * (np.arange(600) > 0))
        expected, decrement = minimise_model(factor.hessian, point, params)
        found = pivot(factor, point, params if params.any() else expected)
        assert_allclose(params := found[0], expected, atol=1e-12)
        assert found[1] == pytest.approx(decrement)


def test_dependent_columns_are_left_to_the_sure_method(rng):
    X = rng.normal(size=(20, 3))[:, [0, 1, 2, 2]]
    point = Point(np.zeros(4), 0.0, X.T @ rng.normal(size=20), lasso=np.full(4, 1e-3))
    assert pivot(FaceFactor(X.T @ X), point, np.ones(4)) is None


@pytest.mark.parametrize("l1_ratio", [1.0, 0.7])
def test_a_path_that_regrows_its_gram_matrix_ends_at_the_optimum(l1_ratio, rng):
    X = (100 + rng.normal(size=(700, 1500))).astype(np.float32)
    y, weights = X @ rng.normal(size=1500), rng.integers(0, 9, 700)
    options = {"family": "linear", "weights": weights, "weight_type": "frequency"}
    path = fit_path(X, y, l1_ratio=l1_ratio, alphas=30, min_ratio=0.02, **options)
    alpha, params = path.alphas[-1], path.params[-1]
    assert np.count_nonzero(params) > 500
    alone = fit(X, y, l1=alpha * l1_ratio, l2=alpha * (1 - l1_ratio), **options)
    assert_allclose(params[1:], alone.coef, atol=1e-6)
    pulls = X.T @ (weights * (y - params[0] - X @ params[1:])) / weights.sum()
    pulls -= alpha * (1 - l1_ratio) * params[1:]
    assert np.abs(pulls).max() == pytest.approx(alpha * l1_ratio, rel=1e-6)
