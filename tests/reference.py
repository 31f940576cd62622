"""Slow, obvious versions of what fastmle computes."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import (
    digamma,
    erfcx,
    expit,
    kl_div,
    log_ndtr,
    log_softmax,
    ndtr,
    polygamma,
    xlogy,
)

AMOUNTS = ("gamma", "tweedie", "negative-binomial")
ESTIMATE_DISPERSION = ("linear", "gamma", "tweedie")


def with_ones(X, fit_intercept=True):
    """In column order, as NumPy is slow across short rows."""
    X = np.asarray(X, float)
    return np.vstack([np.ones(len(X)), X.T]).T if fit_intercept else X


def mills(eta):
    """The normal density over its distribution function."""
    return np.sqrt(2 / np.pi) / erfcx(-eta / np.sqrt(2))


class Counts(str):
    """The negative binomial's name, with its theta."""

    def __new__(cls, theta):
        name = super().__new__(cls, "negative-binomial")
        name.theta = theta
        return name


def family_of(model):
    return model.family if model.theta is None else Counts(model.theta)


def fixed(family):
    """The options under which one objective holds throughout a fit."""
    return {"theta": 2.0} if family == "negative-binomial" else {}


def information(family, eta, y):
    """A row's expected curvature. It is linear in y, so y can be replaced by its mean."""
    if family == "probit":
        return mills(eta) * mills(-eta)
    if family == "cloglog":
        rate = np.exp(eta.clip(-700, 700))
        return np.exp(2 * eta - rate) / -np.expm1(-rate)
    return derivatives(family, eta, np.exp(eta) if family in AMOUNTS else y)[2]


def derivatives(family, eta, y):
    if family == "linear":
        return (y - eta) ** 2 / 2, eta - y, np.ones(len(y))
    if family == "poisson" or getattr(family, "theta", 0) == np.inf:
        return kl_div(y, np.exp(eta)), np.exp(eta) - y, np.exp(eta)
    if family == "probit":
        up, down = mills(eta), mills(-eta)
        loss = -y * log_ndtr(eta) - (1 - y) * log_ndtr(-eta)
        curvature = y * up * (up + eta) + (1 - y) * down * (down - eta)
        return loss, (1 - y) * down - y * up, curvature
    if family == "cloglog":
        rate = np.exp(np.minimum(eta, 700))
        chance = -np.expm1(-np.maximum(rate, 1e-300))
        log_chance = np.select(
            [eta < -40, eta > 1], [eta, np.log1p(-np.exp(-rate.clip(1)))], np.log(chance)
        )
        pull = np.exp(np.minimum(eta, 700) - rate - log_chance)
        loss = (1 - y) * rate - y * log_chance
        return loss, (1 - y) * rate - y * pull, (1 - y) * rate + y * pull * (rate + pull - 1)
    if family == "gamma":
        ratio = y * np.exp(-eta)
        return ratio - 1 - np.log(y) + eta, 1 - ratio, ratio
    if family == "tweedie":  # Of power 1.5.
        rising, falling = np.exp(eta / 2), y * np.exp(-eta * (y > 0) / 2)
        return 2 * (rising + falling - 2 * np.sqrt(y)), rising - falling, (rising + falling) / 2
    if family == "negative-binomial":
        theta, mean = getattr(family, "theta", 2.0), np.exp(eta)
        ratio, excess = (y + theta) / (mean + theta), (y - mean) / (mean + theta)
        growth = np.where(excess > -0.5, np.log1p(excess.clip(-0.5)), np.log(ratio))
        loss = xlogy(y, y) - y * eta - (y + theta) * growth
        share = theta / (mean + theta)
        return loss, (mean - y) * share, mean * share * (y + theta) / (mean + theta)
    assert family == "logistic", "A new family needs its derivatives here"
    loss = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
    return loss, (1 - y) * expit(eta) - y * expit(-eta), expit(eta) * expit(-eta)


def mean_loss(family, params, X, y, weights=None, fit_intercept=True, offset=0.0, hessian=True):
    """Value, gradient and any Hessian of the mean log loss, or of half the mean deviance."""
    if family == "multinomial":
        return softmax_loss(params, X, y, weights, fit_intercept, hessian)
    if family == "ordinal":
        return ordinal_loss(params, X, y, weights, offset, hessian)
    A, y = with_ones(X, fit_intercept), np.asarray(y, float)
    share = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    share = share / share.sum()
    loss, slope, curvature = derivatives(family, A @ params + offset, y)
    return share @ loss, (share * slope) @ A, hessian and A.T * (share * curvature) @ A


def softmax_scores(params, X, y, fit_intercept=True):
    """Each row's log probabilities, and its class-major gradient."""
    A = with_ones(X, fit_intercept)
    logs = log_softmax(A @ params.reshape(-1, A.shape[1]).T, axis=1)
    slopes = np.exp(logs) - np.equal.outer(np.asarray(y), range(logs.shape[1]))
    return logs, (slopes[:, :, None] * A[:, None, :]).reshape(len(A), -1)


def softmax_loss(params, X, y, weights=None, fit_intercept=True, hessian=True):
    A, (logs, scores) = with_ones(X, fit_intercept), softmax_scores(params, X, y, fit_intercept)
    share = np.ones(len(y)) / len(y) if weights is None else weights / np.sum(weights)
    p, classes = np.exp(logs).T, range(logs.shape[1])
    hessian = hessian and np.block(
        [[A.T * (share * p[j] * ((j == k) - p[k])) @ A for k in classes] for j in classes]
    )
    loss = -logs[np.arange(len(y)), np.asarray(y, int)]
    return share @ loss, share @ scores, hessian


def ordinal_scores(params, X, y, offset=0.0):
    """Each row's probability, the gradient of its loss, and the parts of that loss's Hessian."""
    X, y = np.asarray(X, float), np.asarray(y, int)
    count = len(params) - X.shape[1]
    edges, eta = np.r_[-np.inf, params[:count], np.inf], X @ params[count:] + offset
    upper, lower = edges[y + 1] - eta, edges[y] - eta
    chance = np.where(lower > 0, expit(-lower) - expit(-upper), expit(upper) - expit(lower))
    scores, parts = 0.0, []
    for sign, end, number in (1, upper, y), (-1, lower, y - 1):
        rows = np.column_stack([np.equal.outer(number, range(count)), -X])
        pull = sign * expit(end) * expit(-end) / chance
        scores = scores - pull[:, None] * rows
        parts.append((rows, pull * np.tanh(end / 2)))
    return chance, scores, [*parts, (scores, 1.0)]


def ordinal_loss(params, X, y, weights=None, offset=0.0, hessian=True):
    share = np.ones(len(y)) / len(y) if weights is None else weights / np.sum(weights)
    chance, scores, parts = ordinal_scores(params, X, y, offset)
    hessian = hessian and sum(rows.T * (share * curvature) @ rows for rows, curvature in parts)
    return -share @ np.log(chance), share @ scores, hessian


def newton_step(model, X, y, weights=None):
    """From a multinomial model to the optimum, and its standard errors, without the reference."""
    _, gradient, hessian = softmax_loss(model.params, X, y, weights, "Intercept" in model.names)
    free = slice(len(model.names), None)
    inverse = np.linalg.inv(hessian[free, free])
    return -inverse @ gradient[free], np.sqrt(inverse.diagonal() / model.n_obs)


def violation(model, X, y, weights=None, offset=0.0, l1=0.0, l2=0.0, standardize=False):
    """The worst breach of the elastic net's optimality conditions, per SD of its column."""
    X, has_intercept = np.asarray(X, float), model.params.shape[-1] - model.coef.shape[-1]
    centre = np.average(X, axis=0, weights=weights)
    sd = np.sqrt(np.average((X - centre) ** 2, axis=0, weights=weights))
    size, coef = sd if standardize else 1.0, np.atleast_2d(model.coef)
    params = np.atleast_2d(model.params).copy()
    if has_intercept:
        params[:, :has_intercept] += (coef @ centre)[:, None] * (
            -1 if model.family == "ordinal" else 1
        )
        X = X - centre
    gradient = mean_loss(
        family_of(model), params.ravel(), X, y, weights, has_intercept, offset, hessian=False
    )[1]
    gradient = gradient.reshape(len(coef), -1)
    smooth = gradient[:, int(has_intercept) :] + l2 * size**2 * coef
    at_zero = np.maximum(np.abs(smooth) - l1 * size, 0)
    breach = np.where(coef == 0, at_zero, np.abs(smooth + l1 * size * np.sign(coef)))
    return max(
        (breach / np.where(sd > 0, sd, 1)).max(), np.abs(gradient[:, :has_intercept]).max(initial=0)
    )


class Fit(NamedTuple):
    params: np.ndarray
    stderr: np.ndarray
    objective: float
    theta: float | None = None
    theta_stderr: float | None = None


def objective(model, X, y, weights=None, offset=0.0, l2=0.0):
    """Recomputed from `params`, so that a solver cannot flatter itself."""
    if model.family == "ordinal":
        return (
            ordinal_loss(model.params, X, y, weights, offset)[0] + l2 / 2 * model.coef @ model.coef
        )
    centre = np.median(X, axis=0) * ("Intercept" in model.names)
    eta = (X - centre) @ model.coef.T + (model.intercept + model.coef @ centre)
    if model.family == "multinomial":
        loss = -log_softmax(eta, axis=1)[np.arange(len(y)), y.astype(int)]
    else:
        loss = derivatives(family_of(model), eta + offset, y)[0]
    return np.average(loss, weights=weights) + l2 / 2 * (model.coef**2).sum()


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def fit(family, X, y, weights=None, offset=0.0, l2=0.0, fit_intercept=True, start=None):
    """Newton with step halving on standardised columns, for frequency weights."""
    if family == "negative-binomial" and not isinstance(family, Counts):
        return fit_theta(X, y, weights, offset, l2, fit_intercept)
    X = np.asfortranarray(X, float)
    centre = np.median(X, axis=0) * fit_intercept
    scale = np.sqrt(((X - centre) ** 2).mean(axis=0))
    Z, back = (X - centre) / scale, np.diag(1 / scale)
    count, sign = (int(max(y)), -1) if family == "ordinal" else (int(fit_intercept), 1)
    shifts = np.tile(-sign * centre / scale, (count, 1))
    back = np.block([[np.eye(count), shifts], [np.zeros((len(scale), count)), back]])
    ridge = l2 * np.append(np.zeros(count), scale**-2.0)
    # The first class is the reference. With a ridge, only its intercept is held at 0.
    n_classes = int(max(y)) + 1 if family == "multinomial" else 1
    n_fixed = (n_classes > 1) * (int(fit_intercept) if l2 else len(back))
    spread = np.eye(n_classes * len(back))[:, n_fixed:]
    ridge, back = np.tile(ridge, n_classes)[n_fixed:], np.kron(np.eye(n_classes), back) @ spread

    def penalised(params):
        value, gradient, hessian = mean_loss(
            family, spread @ params, Z, y, weights, fit_intercept, offset
        )
        gradient, hessian = gradient[n_fixed:], hessian[n_fixed:, n_fixed:]
        return value + ridge @ params**2 / 2, gradient + ridge * params, hessian + np.diag(ridge)

    params, decrement = np.zeros(len(ridge)), np.inf
    if family == "ordinal":
        params[:count] = np.arange(count) - (count - 1) / 2
    if start is not None:
        params = np.linalg.solve(back, start)
    value, gradient, hessian = penalised(params)
    for _ in range(200):
        step = np.linalg.solve(hessian, gradient)
        before, decrement = decrement, gradient @ step / max(1, value)
        finished = decrement < 1e-26 or before / 2 < decrement < 1e-20  # Only rounding is left.
        while not (new := penalised(params - step))[0] <= value * (1 + 1e-13):
            assert np.isfinite(step).all()
            step /= 2
        params, (value, gradient, hessian) = params - step, new
        if finished:
            break
    n = len(y) if weights is None else np.sum(weights)
    variance = 2 * value * n / (n - len(params)) if family == "linear" else 1.0
    if family not in ("multinomial", "ordinal"):
        A, copies = with_ones(Z, fit_intercept), 1 if weights is None else weights
        rows = information(family, eta := A @ params + offset, y)
        hessian = A.T * (rows * copies) @ A / n + np.diag(ridge)
        if family in ("gamma", "tweedie"):
            variance = np.sum(copies * derivatives(family, eta, y)[1] ** 2 / rows.clip(1e-300)) / (
                n - len(params)
            )
    stderr = np.sqrt(np.diag(back @ np.linalg.inv(hessian) @ back.T) * variance / n)
    params, shape = back @ params, (n_classes, -1) if n_classes > 1 else -1
    if n_classes > 1 and l2 and fit_intercept:
        params.reshape(shape)[:, 0] -= params.reshape(shape)[:, 0].mean()
    return Fit(params.reshape(shape), stderr.reshape(shape), value)


def theta_slopes(theta, mean, y):
    """Each row's first and second derivatives of the log-likelihood in theta."""
    first = (
        digamma(y + theta) - digamma(theta) - np.log1p(mean / theta) + (mean - y) / (mean + theta)
    )
    counts, places = np.unique(y, return_inverse=True)  # The trigamma function is slow.
    second = (
        polygamma(1, counts + theta)[places] - polygamma(1, theta) + 1 / theta - 2 / (mean + theta)
    )
    return first, second + (y + theta) / (mean + theta) ** 2


def fit_theta(X, y, weights, offset, l2, fit_intercept):
    """Find the root of the profile likelihood's slope."""
    copies = np.ones(len(y)) if weights is None else weights
    found = None

    def at(theta):
        nonlocal found  # Each fit starts from the last.
        found = fit(Counts(theta), X, y, weights, offset, l2, fit_intercept, found and found.params)
        return found, np.exp(with_ones(X, fit_intercept) @ found.params + offset)

    @cache
    def slope(log_theta):
        return copies @ theta_slopes(np.exp(log_theta), at(np.exp(log_theta))[1], y)[0]

    found, mean = at(np.inf)
    if copies @ ((y - mean) ** 2 - y) <= 0:
        return found._replace(theta=np.inf)
    low = next(k for k in range(-1, -20, -2) if slope(k) > 0)
    theta = np.exp(brentq(slope, low, next(k for k in range(1, 20, 2) if slope(k) < 0), xtol=1e-13))
    found, mean = at(theta)
    return found._replace(
        theta=theta, theta_stderr=(-copies @ theta_slopes(theta, mean, y)[1]) ** -0.5
    )


def distance(model, exact):
    """In standard errors. A reference class has none, and must be exactly 0."""
    return (np.abs(model.params - exact.params) / np.maximum(exact.stderr, 1e-300)).max()


def draw(family, eta, rng):
    if family == "linear":
        return eta + rng.standard_normal(len(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if family == "gamma":
        return np.exp(eta) * rng.gamma(2, 0.5, len(eta))
    if family == "tweedie":
        return rng.gamma(rng.poisson(2 * np.exp(eta / 2))) * np.exp(eta / 2) / 2
    if family == "negative-binomial":
        return rng.poisson(np.exp(eta) * rng.exponential(size=len(eta))).astype(float)
    if family == "ordinal":
        return np.searchsorted([-0.7, 0.5], eta + rng.logistic(size=len(eta))) * 1.0
    if family == "cloglog":
        return (rng.exponential(size=len(eta)) < np.exp(eta.clip(max=9))).astype(float)
    if family == "multinomial":  # Three classes, of which the middle one ignores eta.
        return (np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1) * 1.0
    return (rng.random(len(eta)) < (ndtr if family == "probit" else expit)(eta)).astype(float)


def simulate(family, n_rows, n_columns, rng):
    X = rng.standard_normal((n_rows, n_columns))
    return X, draw(family, X @ rng.standard_normal(n_columns) / np.sqrt(n_columns) - 0.3, rng)


def assert_promised_accuracy(model, exact, stderr=True):
    assert model.converged
    assert distance(model, exact) < 1e-3
    if exact.theta is None:
        assert abs(model.history[-1].objective / exact.objective - 1) < 1e-9
    else:  # The deviance moves with theta, to first order.
        assert (
            model.theta == exact.theta or abs(model.theta - exact.theta) < 1e-3 * exact.theta_stderr
        )
    if stderr:
        np.testing.assert_allclose(model.stderr, exact.stderr, rtol=1e-3)


def assert_same_fit(model, other, rtol=1e-7):
    assert distance(model, other) < rtol
    np.testing.assert_allclose(model.stderr, other.stderr, rtol=10 * rtol)


def figures(model):
    names = [
        "loglik",
        "deviance",
        "null_deviance",
        "aic",
        "bic",
        "r2",
        "df_resid",
        "n_obs",
        "dispersion",
    ]
    names += ["sigma", "sigma_unbiased"] * (model.family == "linear")
    found = {name: getattr(model, name) for name in names + ["theta"] * bool(model.theta)}
    return {name: value for name, value in found.items() if not np.isnan(value)}
