import numpy as np
import pytest
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmle import ConvergenceWarning, InputError, fit
from fastmle.solvers.l1 import proximal
from tests import reference
from tests.reference import draw, simulate, violation
from tests.strategies import CONVEX


@given(
    family=st.sampled_from([*CONVEX]),
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(40, 300), st.integers(1, 60)),
    l1=st.sampled_from([0.3, 0.05, 0.01, 0.002]),
    l2=st.sampled_from([0.0, 0.0, 0.02]),
    flags=st.tuples(*[st.booleans()] * 4),
)
@example(  # Each turn takes theta only a twentieth of the way.
    family="negative-binomial",
    seed=0,
    shape=(112, 38),
    l1=0.002,
    l2=0.0,
    flags=(False, False, True, False),
)
def test_the_optimality_conditions_hold(family, seed, shape, l1, l2, flags):
    rng, (standardize, fit_intercept, dependent, sparse) = np.random.default_rng(seed), flags
    fit_intercept |= family == "ordinal"
    (X, y), weights = simulate(family, *shape, rng), rng.integers(1, 4, shape[0])
    if dependent:
        X = np.column_stack([X, X[:, 0], X[:, 0] + X[:, -1], X[:, 0] > 0, X[:, 0] <= 0])
    X = (X + rng.normal(0, 2, X.shape[1])) * 10 ** rng.uniform(-2, 2, X.shape[1])
    options = {"weights": weights, "l1": l1, "l2": l2, "standardize": standardize}
    given = scipy.sparse.csr_array(X) if sparse else X
    model = fit(given, y, family=family, fit_intercept=fit_intercept, **options)
    assert model.converged
    assert violation(model, X, y, **options) < 1e-7


def test_many_rows(family, rng):
    X, y = simulate(family, 150_000, 12, rng)
    X, y = X[y.argsort()], np.sort(y)
    model = fit(X, y, family=family, l1=0.03, **reference.fixed(family))
    assert 0 < np.count_nonzero(model.coef) < model.coef.size
    assert violation(model, X, y, l1=0.03) < 1e-5
    assert model.n_passes < 10


@pytest.mark.parametrize("most_for_hessian", [1000, 0])
def test_wide_sparse_data_by_a_working_set(family, most_for_hessian, rng, monkeypatch):
    monkeypatch.setattr(proximal, "_MOST_FOR_HESSIAN", most_for_hessian)
    monkeypatch.setattr(proximal, "_MOST_WITH_FEW_ROWS", most_for_hessian)
    X = scipy.sparse.random_array((1500, 3000), density=0.004, format="csr", rng=rng)
    X = scipy.sparse.hstack([X, X[:, :50], X[:, :50] + X[:, 50:100]], format="csr")
    y = draw(family, X @ rng.standard_normal(3100) / 2, rng)
    model = fit(X, y, family=family, l1=6e-4)
    assert model.converged
    assert 100 < np.count_nonzero(model.coef) < model.coef.size / 3
    assert violation(model, X.toarray(), y, l1=6e-4) < 2e-5


def test_a_penalty_so_weak_that_the_rows_limit_the_columns(rng):
    X, y = simulate("linear", 100, 1000, rng)
    model = fit(X, y, family="linear", l1=1e-5)
    assert (model.converged, np.count_nonzero(model.coef)) == (True, 99)
    assert violation(model, X, y, l1=1e-5) < 1e-12


@pytest.mark.parametrize("n_columns", [5, 300])
def test_a_timestamp_in_a_sparse_matrix(family, n_columns, rng):
    X, y = simulate(family, 800, n_columns, rng)
    X[:, 0] = 1.7e9 + 1000 * X[:, 0]
    dense, sparse = (fit(A, y, family=family, l1=0.02) for A in (X, scipy.sparse.csr_array(X)))
    assert sparse.history[-1].objective == pytest.approx(dense.history[-1].objective, rel=1e-9)


def test_the_first_coefficient_enters_at_the_critical_penalty(rng):
    X, y = simulate("logistic", 500, 6, rng)
    critical = np.abs((y - y.mean()) @ X).max() / 500
    above, below = (fit(X, y, family="logistic", l1=critical * f) for f in (1 + 1e-9, 1 - 1e-6))
    assert (np.count_nonzero(above.coef), np.count_nonzero(below.coef)) == (0, 1)
    assert (above.df_resid, below.df_resid) == (499, 498)
    assert above.deviance == pytest.approx(above.null_deviance)


@pytest.mark.parametrize("penalty", [{"l1": 0.03}, {"l2": 0.3}])
@pytest.mark.parametrize("scale", [1e-8, 1e7, 1e130, 1e-130])
def test_standardize_makes_a_penalty_free_of_units(scale, penalty, family, rng):
    X, y = simulate(family, 400, 3, rng)
    expected = fit(X / X.std(axis=0), y, family=family, **penalty).coef / X.std(axis=0)
    X = np.column_stack([X * [scale, scale, 1] + [0, 0, 1.7e9], np.full(400, 0.7)])
    model = fit(X, y, family=family, standardize=True, **penalty)
    assert_allclose(
        model.coef * [scale, scale, 1, 1], np.insert(expected, 3, 0, axis=-1), atol=1e-6
    )


def test_a_penalised_fit_says_why_it_has_no_errors(rng):
    X, y = simulate("linear", 100, 3, rng)
    model = fit(X, y, family="linear", l1=0.1, l2=0.2, standardize=True)
    assert "penalty l1=0.1 and l2=0.2 (standardized)" in str(model.summary())
    with pytest.raises(InputError, match="penalty biases"):
        _ = model.pvalues
    for options, message in [
        ({"l1": -1}, "0 or more"),
        ({"l1": 1, "solver": "sgd"}, "exact zeros"),
        ({"l1": 1, "cov": "hc1"}, "cannot go with a penalty"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(X, y, family="linear", **options)


@pytest.mark.parametrize("n_columns", [20, 400])
def test_too_few_iterations_are_admitted(n_columns, rng):
    X, y = simulate("logistic", 300, n_columns, rng)
    with pytest.warns(ConvergenceWarning):
        assert not fit(X, y, family="logistic", l1=0.003, max_iter=1).converged
