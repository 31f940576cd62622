import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import expit

from fastmle import AliasedColumnWarning, InputError, SeparationWarning, fit
from tests import reference


def remaining_step(model, X, y, weights=1.0):
    """In standard errors, by Firth's modified score. Also those errors."""
    A = reference.with_ones(X)
    p = expit(A @ model.params)
    inverse = np.linalg.inv(A.T * (curvature := weights * p * (1 - p)) @ A)
    leverage, stderr = curvature * np.vecdot(A @ inverse, A), np.sqrt(inverse.diagonal())
    step = inverse @ (A.T @ (weights * (y - p) + leverage * (0.5 - p)))
    return np.abs(step / stderr).max(), stderr


@pytest.mark.parametrize("n_rows", [12, 300, 200_000])
@pytest.mark.parametrize("separation", ["none", "one column", "complete"])
def test_it_solves_the_modified_score(n_rows, separation, rng):
    X, y = reference.simulate("logistic", n_rows, 3, rng)
    if separation == "one column":
        X[:, 2] = y * (rng.random(n_rows) < 0.3)
    y = 1.0 * (X[:, 0] > 0) if separation == "complete" else y
    model = fit(X, y, family="logistic", firth=True)
    step, stderr = remaining_step(model, X, y)
    assert model.converged
    assert step < (1e-7 if n_rows < 1000 else 1e-3)
    assert_allclose(model.stderr, stderr, rtol=1e-3)


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    model = fit(
        [[0], [0], [1]],
        [0, 1, 1],
        family="logistic",
        weights=[7, 3, 5],
        weight_type="frequency",
        firth=True,
    )
    assert_allclose(np.exp(model.params), [3.5 / 7.5, 5.5 / 0.5 * 7.5 / 3.5])


def test_many_rare_levels_stay_sparse_and_finite(rng):
    X = scipy.sparse.csr_array(np.eye(150)[np.arange(900) % 150][:, 1:])
    y = 1.0 * (rng.random(900) < 0.2)
    assert remaining_step(fit(X, y, family="logistic", firth=True), X.toarray(), y)[0] < 1e-7


def test_an_aliased_column_is_left_out(rng):
    X, y = reference.simulate("logistic", 60, 2, rng)
    with pytest.warns(AliasedColumnWarning):
        model = fit(np.column_stack([X, X.sum(axis=1)]), y, family="logistic", firth=True)
    assert_allclose(model.params[:3], fit(X, y, family="logistic", firth=True).params, 1e-6)


def test_the_separation_warning_suggests_it_where_it_applies():
    X, y = np.arange(6.0)[:, None], [0, 0, 0, 1, 1, 1]
    with pytest.warns(SeparationWarning, match="firth=True"):
        fit(X, y, family="logistic")
    for options in {"family": "probit"}, {"family": "logistic", "l2": 1}:
        with pytest.raises(InputError, match="firth"):
            fit(X, y, firth=True, **options)
