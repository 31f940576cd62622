"""Slow, obvious versions of what fastmle computes."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


def with_ones(X, fit_intercept=True):
    X = np.asarray(X, float)
    return np.column_stack([np.ones(len(X)), X]) if fit_intercept else X


def derivatives(family, eta, y):
    if family == "linear":
        return (y - eta) ** 2 / 2, eta - y, np.ones(len(y))
    loss = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
    return loss, (1 - y) * expit(eta) - y * expit(-eta), expit(eta) * expit(-eta)


def mean_loss(family, params, X, y, weights=None, fit_intercept=True, offset=0.0):
    """Value, gradient and Hessian of the mean log loss, or of half the mean squared error."""
    A, y = with_ones(X, fit_intercept), np.asarray(y, float)
    share = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    share = share / share.sum()
    loss, slope, curvature = derivatives(family, A @ params + offset, y)
    return share @ loss, (share * slope) @ A, A.T @ (A * (share * curvature)[:, None])


class Fit(NamedTuple):
    params: np.ndarray
    stderr: np.ndarray
    objective: float


def fit(family, X, y, weights=None, offset=0.0, l2=0.0, fit_intercept=True):
    """Newton with step halving on standardised columns, for frequency weights."""
    X = np.asarray(X, float)
    centre = np.median(X, axis=0) * fit_intercept
    scale = np.sqrt(((X - centre) ** 2).mean(axis=0))
    Z, back = (X - centre) / scale, np.diag(1 / scale)
    if fit_intercept:
        back = np.block([[1, -centre / scale], [np.zeros((len(scale), 1)), back]])
    ridge = l2 * np.append(np.zeros(int(fit_intercept)), scale**-2.0)

    def penalised(params):
        value, gradient, hessian = mean_loss(family, params, Z, y, weights, fit_intercept, offset)
        return value + ridge @ params**2 / 2, gradient + ridge * params, hessian + np.diag(ridge)

    params = np.zeros(len(back))
    value, gradient, hessian = penalised(params)
    for _ in range(200):
        step = np.linalg.solve(hessian, gradient)
        finished = gradient @ step < 1e-26 * max(1, value)
        while (new := penalised(params - step))[0] > value * (1 + 1e-13):
            step /= 2
        params, (value, gradient, hessian) = params - step, new
        if finished:
            break
    n = len(y) if weights is None else np.sum(weights)
    variance = 2 * value * n / (n - len(params)) if family == "linear" else 1.0
    cov = back @ np.linalg.inv(hessian) @ back.T * variance / n
    return Fit(back @ params, np.sqrt(np.diag(cov)), value)


def draw(family, eta, rng):
    if family == "linear":
        return eta + rng.standard_normal(len(eta))
    return (rng.random(len(eta)) < expit(eta)).astype(float)


def simulate(family, n_rows, n_columns, rng):
    X = rng.standard_normal((n_rows, n_columns))
    return X, draw(family, X @ rng.standard_normal(n_columns) / np.sqrt(n_columns) - 0.3, rng)


def assert_promised_accuracy(model, exact, stderr=True):
    assert model.converged
    assert np.abs((model.params - exact.params) / exact.stderr).max() < 1e-3
    assert abs(model.history[-1].objective / exact.objective - 1) < 1e-9
    if stderr:
        np.testing.assert_allclose(model.stderr, exact.stderr, rtol=1e-3)


def assert_same_fit(model, other, rtol=1e-7):
    assert np.abs((model.params - other.params) / other.stderr).max() < rtol
    np.testing.assert_allclose(model.stderr, other.stderr, rtol=10 * rtol)


def figures(model):
    names = ["loglik", "deviance", "null_deviance", "aic", "bic", "r2", "df_resid", "n_obs"]
    names += ["sigma", "sigma_unbiased"] * (model.family == "linear")
    return {name: getattr(model, name) for name in names}
