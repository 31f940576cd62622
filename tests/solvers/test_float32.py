"""A Hessian from float32 products is kept only where the promised digits survive."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmle import fit
from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from tests import reference

N_ROWS = 120_000


@pytest.fixture
def kinds(monkeypatch):
    """Of the passes over all the rows."""
    found, original = [], run._run

    def watched(block, request):
        found.extend([request.kind] * (block.n_rows == N_ROWS))
        return original(block, request)

    monkeypatch.setattr(run, "_run", watched)
    return found


def assert_accurate(family, X, y):
    model, exact = fit(X, y, family=family), reference.fit(family, X, y)
    assert model.converged
    reference.assert_promised_accuracy(model, exact)
    return model


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_columns", [12, 17, 32, 51])
def test_plain_data_takes_float32(order, n_columns, kinds, rng):
    X, y = reference.simulate("logistic", N_ROWS, n_columns, rng)
    model = assert_accurate("logistic", np.asarray(X, order=order), y)
    assert Kind.NARROW_HESSIAN in kinds
    assert Kind.HESSIAN not in kinds
    assert_allclose(model.stderr, fit(X, y, family="logistic", tol=1e-16).stderr, rtol=1e-3)


@pytest.mark.parametrize("family", ["logistic", "linear"])
@pytest.mark.parametrize("apart", [0.3, 0.1, 0.05, 0.03, 0.01, 1e-4])
def test_close_columns_on_both_sides_of_the_edge(family, apart, kinds, rng):
    X, y = reference.simulate(family, N_ROWS, 12, rng)
    X[:, 1] = X[:, 0] + apart * X[:, 1]
    assert_accurate(family, X, y)
    if apart <= 0.01:
        assert Kind.NARROW_HESSIAN not in kinds


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e17, 1e25])
def test_columns_beyond_its_range(scale, rng):
    X, y = reference.simulate("logistic", N_ROWS, 12, rng)
    plain, units = fit(X, y, family="logistic"), np.append(np.ones(12), scale)
    model = fit(X * units[1:], y, family="logistic")
    assert_allclose(model.stderr * units, plain.stderr, rtol=1e-3)
    assert (np.abs(model.params * units - plain.params) < 1e-3 * plain.stderr).all()


def test_a_far_out_row_that_the_samples_miss(kinds, rng):
    X, y = reference.simulate("linear", N_ROWS, 12, rng)
    X[77_777, :2] = 1e6
    assert_accurate("linear", X, y)
    assert Kind.HESSIAN in kinds
