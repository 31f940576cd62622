"""A ridge's degrees of freedom are the trace of (H + S)^-1 H."""

import numpy as np
import pytest

from fastmle import fit, fit_path
from tests import reference


def trace(model, X, y, l2):
    params = model.params.ravel()
    hessian = reference.mean_loss(reference.family_of(model), params, X, y)[2]
    ridge = np.resize(
        np.r_[np.zeros(len(model.names) - X.shape[1]), [l2] * X.shape[1]], len(params)
    )
    used = np.ix_(*[(params != 0) | (ridge == 0)] * 2)
    return np.trace(np.linalg.pinv((hessian + np.diag(ridge))[used]) @ hessian[used])


@pytest.mark.parametrize(("n_rows", "rtol"), [(300, 1e-6), (110_000, 5e-3)])
@pytest.mark.parametrize("l1", [0, 0.02])
def test_every_family(l1, n_rows, rtol, family, rng):
    X, y = reference.simulate(family, n_rows, 4, rng)
    X *= [0.1, 0.5, 2, 10]
    model = fit(X, y, family=family, l1=l1, l2=0.1)
    assert model.edf == pytest.approx(trace(model, X, y, 0.1), rtol)
    assert model.df_resid == pytest.approx(n_rows - model.edf)


def test_slopes_that_are_taken_to_0_cost_nothing(rng):
    X, y = rng.standard_normal((100, 30)), rng.standard_normal(100)
    model, empty = fit(X, y, family="linear", l2=1e9), fit(X[:, :0], y, family="linear")
    assert reference.figures(model) == pytest.approx(reference.figures(empty), abs=1e-6)
    assert "Effective number of coefficients: 1.00" in str(model.summary())


@pytest.mark.parametrize(
    ("family", "n_columns", "l1_ratio"),
    [("linear", 5, 0), ("linear", 250, 0.5), ("poisson", 5, 0.5)],
)
def test_a_path(family, n_columns, l1_ratio, rng):
    X, y = reference.simulate(family, 200, n_columns, rng)
    alphas = [0.3, 0.25, 0.2]
    model = fit_path(X, y, family=family, l1_ratio=l1_ratio, alphas=alphas).model(2)
    assert model.edf == pytest.approx(trace(model, X, y, 0.2 * (1 - l1_ratio)))


def test_without_a_hessian_it_is_unknown(rng):
    X, y = reference.simulate("gamma", 300, 4, rng)
    model = fit(X, y, family="gamma", l2=0.1, solver="newton-cg")
    assert np.isnan([model.edf, model.df_resid, model.aic]).all()
    assert np.isfinite(model.log_prob(X, y)).all()
    assert "no Hessian" in str(model.summary())
