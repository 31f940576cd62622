"""Slow, obvious versions of what fastmle computes."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, kl_div, log_softmax


def with_ones(X, fit_intercept=True):
    X = np.asarray(X, float)
    return np.column_stack([np.ones(len(X)), X]) if fit_intercept else X


def derivatives(family, eta, y):
    if family == "linear":
        return (y - eta) ** 2 / 2, eta - y, np.ones(len(y))
    if family == "poisson":
        return kl_div(y, np.exp(eta)), np.exp(eta) - y, np.exp(eta)
    loss = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
    return loss, (1 - y) * expit(eta) - y * expit(-eta), expit(eta) * expit(-eta)


def mean_loss(family, params, X, y, weights=None, fit_intercept=True, offset=0.0):
    """Value, gradient and Hessian of the mean log loss, or of half the mean deviance."""
    if family == "multinomial":
        return softmax_loss(params, X, y, weights, fit_intercept)
    A, y = with_ones(X, fit_intercept), np.asarray(y, float)
    share = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    share = share / share.sum()
    loss, slope, curvature = derivatives(family, A @ params + offset, y)
    return share @ loss, (share * slope) @ A, A.T @ (A * (share * curvature)[:, None])


def softmax_scores(params, X, y, fit_intercept=True):
    """Each row's log probabilities, and its class-major gradient."""
    A = with_ones(X, fit_intercept)
    logs = log_softmax(A @ params.reshape(-1, A.shape[1]).T, axis=1)
    slopes = np.exp(logs) - np.equal.outer(np.asarray(y), range(logs.shape[1]))
    return logs, (slopes[:, :, None] * A[:, None, :]).reshape(len(A), -1)


def softmax_loss(params, X, y, weights=None, fit_intercept=True):
    A, (logs, scores) = with_ones(X, fit_intercept), softmax_scores(params, X, y, fit_intercept)
    share = np.ones(len(y)) / len(y) if weights is None else weights / np.sum(weights)
    p = np.exp(logs)
    spread = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])
    hessian = np.einsum("n,njk,na,nb->jakb", share, spread, A, A, optimize=True)
    loss = -logs[np.arange(len(y)), np.asarray(y, int)]
    return share @ loss, share @ scores, hessian.reshape(params.size, -1)


def newton_step(model, X, y, weights=None):
    """From a multinomial model to the optimum, and its standard errors, without the reference."""
    _, gradient, hessian = softmax_loss(model.params, X, y, weights, "Intercept" in model.names)
    free = slice(len(model.names), None)
    inverse = np.linalg.inv(hessian[free, free])
    return -inverse @ gradient[free], np.sqrt(inverse.diagonal() / model.n_obs)


def violation(model, X, y, weights=None, offset=0.0, l1=0.0, l2=0.0, standardize=False):
    """The worst breach of the elastic net's optimality conditions, per SD of its column."""
    X, has_intercept = np.asarray(X, float), "Intercept" in model.names
    centre = np.average(X, axis=0, weights=weights)
    sd = np.sqrt(np.average((X - centre) ** 2, axis=0, weights=weights))
    size, coef = sd if standardize else 1.0, np.atleast_2d(model.coef)
    params = np.atleast_2d(model.params).copy()
    if has_intercept:
        params[:, 0], X = params[:, 0] + coef @ centre, X - centre
    gradient = mean_loss(model.family, params.ravel(), X, y, weights, has_intercept, offset)[1]
    gradient = gradient.reshape(len(coef), -1)
    smooth = gradient[:, int(has_intercept) :] + l2 * size**2 * coef
    at_zero = np.maximum(np.abs(smooth) - l1 * size, 0)
    breach = np.where(coef == 0, at_zero, np.abs(smooth + l1 * size * np.sign(coef)))
    return max(
        (breach / np.where(sd > 0, sd, 1)).max(), has_intercept * np.abs(gradient[:, 0]).max()
    )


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
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if family == "multinomial":  # Three classes, of which the middle one ignores eta.
        return (np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1) * 1.0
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
