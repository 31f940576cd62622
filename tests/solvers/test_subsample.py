"""Subsampling chooses only the start: the answer is the exact fit on awkward large data."""

from functools import cache

import numpy as np
import pytest

from fastmle import fit
from tests import reference
from tests.laws.cases import thinned
from tests.strategies import CONVEX

N = 160_000


def sorted_by_label(X, eta, family, rng):
    y = reference.draw(family, eta, rng)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def drifting(X, eta, family, rng):
    time = np.linspace(0, 1, N)
    X[:, 0], X[:, 1] = 1.7e9 + 86_400 * time, X[:, 1] * np.exp(3 * time)
    return X, reference.draw(family, eta * (2 * time - 0.5) + time, rng)


def rare_level(X, eta, family, rng):
    X[:, 0], rows = 0, slice(77_777, 77_797)
    X[rows, 0] = 1
    return X, reference.draw(family, (eta + 1) * (1 - X[:, 0]) + 0.5 * X[:, 0], rng)


def rare_reference_level(X, eta, family, rng):
    level = rng.integers(1, 4, N)
    level[rng.choice(N, 20)] = 0
    X[:, :3] = level[:, None] == [1, 2, 3]
    return X, reference.draw(family, X[:, 3] + 0.4 * level, rng)


def rare_difference(X, eta, family, rng):
    X[:, 1] = X[:, 0]
    X[rng.choice(N, 40), 1] += 1
    return X, reference.draw(family, X[:, 0] - X[:, 2], rng)


def rare_class(X, eta, family, rng):
    y = np.full(N, 0.01 * (family == "gamma"))
    y[np.argsort(eta + rng.logistic(size=N))[-50:]] = 1
    return X, y


def heavy_tails(X, eta, family, rng):
    X[:, :3], X[:, 3] = rng.standard_cauchy((N, 3)), np.exp(3 * X[:, 3])
    eta = X[:, :4] @ [0.3, -0.1, 0, 0.01]
    if family in ("poisson", *reference.AMOUNTS):  # Counts and amounts cannot follow such tails.
        kept = eta.clip(-30 if family == "gamma" else -np.inf, 5)
        X[:, :4], eta = X[:, :4] * (kept / eta)[:, None], kept
    return X, reference.draw(family, eta, rng)


def far_out_row_against_the_trend(X, eta, family, rng):
    y = reference.draw(family, eta + X[:, 0], rng)
    X[12_345, 0], y[12_345] = 1e7, y.min()
    return X, y


def far_out_row_with_the_trend(X, eta, family, rng):
    y = reference.draw(family, X[:, 0], rng)
    X[12_345, 0], y[12_345] = (-1e7, 0) if family == "poisson" else (1e7, y.max())
    return X, y


def plain(X, eta, family, rng):
    return X, reference.draw(family, eta, rng)


KINDS = [
    plain, sorted_by_label, drifting, rare_level, rare_reference_level, rare_difference, rare_class,
    heavy_tails, far_out_row_against_the_trend, far_out_row_with_the_trend,
]  # fmt: skip


@cache
def problem(kind, family):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((N, 6))
    X, y = kind(X, X @ rng.normal(0, 0.6, 6), family, rng)
    return X, y, reference.fit(family, X, y)


# The reference is slow, so under the quick profile the later families take the kinds in turns.
CASES = [
    (family, kind)
    for turn, family in enumerate(CONVEX)
    for kind in (KINDS if family in ("logistic", "linear", "poisson") else thinned(KINDS, turn))
]


@pytest.mark.parametrize(("family", "kind"), CASES)
@pytest.mark.parametrize("cov", ["classical", None])
def test_newton_is_exact_whatever_the_sample(kind, cov, family):
    X, y, exact = problem(kind, family)
    for seed in range(2):
        model = fit(X, y, family=family, cov=cov, random_state=seed)
        reference.assert_promised_accuracy(model, exact, stderr=cov is not None)


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_sgd_gets_as_close_as_it_says(kind, family):
    X, y, exact = problem(kind, family)
    for seed in range(2):
        model = fit(X, y, family=family, solver="sgd", random_state=seed, theta=exact.theta)
        gap = reference.objective(model, X, y) / exact.objective - 1
        assert model.converged
        assert gap < min(5e-5, 3 * model.history[-1].gap + 1e-9)


def test_uneven_weights_offset_and_penalty(plain_family, rng):
    X, y, _ = problem(plain, plain_family)
    options = {
        "weights": np.exp(rng.normal(0, 2, N)) * (rng.random(N) < 0.8),
        "offset": X[::-1, 0] - 3,
    }
    reference.assert_promised_accuracy(
        fit(X, y, family=plain_family, weight_type="frequency", cov="classical", **options),
        reference.fit(plain_family, X, y, **options),
    )
    exact = reference.fit(plain_family, X, y, l2=0.01, **options)
    reference.assert_promised_accuracy(
        fit(X, y, family=plain_family, l2=0.01, **options), exact, stderr=False
    )


@pytest.mark.parametrize("cov", ["auto", None])
def test_wide_data(cov, rng):
    X, y = reference.simulate("logistic", 110_000, 100, rng)
    model = fit(X, y, family="logistic", cov=cov)
    reference.assert_promised_accuracy(
        model, reference.fit("logistic", X, y), stderr=cov is not None
    )
