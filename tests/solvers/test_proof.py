"""`converged=True` means the optimum, for every solver. Otherwise there is a warning."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import event, example, given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_softmax

import fastmle
from tests import reference
from tests.strategies import CONVEX

N_LEVELS = 2100


@pytest.mark.parametrize("sentinel", [999_999_999, 1e8])
def test_one_sentinel_beside_thousands_of_levels(sentinel, rng):
    n = 200_000
    X = pd.DataFrame({"x": 0.05 * rng.standard_normal(n), "g": rng.integers(N_LEVELS, size=n)})
    y = rng.random(n) < expit(20 * X.x.to_numpy())
    X.loc[0, "x"], y[0] = sentinel, True
    options = {"family": "logistic", "categorical": ["g"], "l2": 1e-6}
    model, without = fastmle.fit(X, y, **options), fastmle.fit(X[1:], y[1:], **options)
    assert model.converged
    assert model.coef[0] == pytest.approx(without.coef[0], rel=1e-4)
    assert model.n_passes < without.n_passes + 100


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("sentinel", [-3.4e38, -1e9, 3.4e38])
@pytest.mark.parametrize(
    "options",
    [
        {"l1": 1e-4},
        {"l1": 1e-4, "solver": "newton-cg"},
        {"l2": 1e-4, "solver": "newton-cg"},
        {"solver": "newton-cg"},
        {},
    ],
    ids=str,
)
def test_a_far_out_row_that_is_predicted_well_changes_nothing(options, sentinel, layout, rng):
    X = rng.standard_normal((2000, 2))
    y = rng.random(len(X)) < expit(X[:, 0])
    without = fastmle.fit(X[1:], y[1:], family="logistic", **options)
    X[0, 0], y[0] = sentinel, sentinel > 0
    model = fastmle.fit(layout(X), y, family="logistic", **options)
    assert model.converged
    np.testing.assert_allclose(model.params, without.params, atol=1e-4)
    assert model.n_iter < 25


def test_two_nearly_equal_columns_beside_thousands_of_levels(rng):
    n = 50_000
    a, e, g = *rng.standard_normal((2, n)), rng.integers(N_LEVELS, size=n)
    y = a + 0.2 * e + rng.standard_normal(n)
    plain, model = (
        fastmle.fit(pd.DataFrame({"a": a, "b": b, "g": g}), y, family="linear", categorical="g")
        for b in (e, a + 1e-8 * e)
    )
    assert model.converged
    assert model.loglik == pytest.approx(plain.loglik, abs=1e-3)


@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_lasso_on_powers_of_the_year(solver, layout, rng):
    year = rng.integers(1990, 2021, 200_000).astype(float)
    t = (year - 2005) / 15
    y = rng.poisson(np.exp(0.3 * t - 0.2 * t**2 + 0.2 * t**3))
    X = np.column_stack([year, year**2, year**3])
    model = fastmle.fit(layout(X), y, family="poisson", l1=1e-6, solver=solver)
    dense = fastmle.fit(X, y, family="poisson", l1=1e-6)
    assert model.converged
    assert objective(model, X, y, 1e-6, 0) == pytest.approx(objective(dense, X, y, 1e-6, 0), 1e-8)


def objective(model, X, y, l1, l2):
    return reference.objective(model, X, y, l2=l2) + l1 * np.abs(model.coef).sum()


def awkward(kind, family, rng):
    """X and y, and an invertible matrix M such that X @ M is tame but for any sentinels."""
    n, mix = rng.integers(300, 1500), np.eye(3)
    X = rng.standard_normal((n, 3))
    eta = X @ [0.7, -0.5, 0.3]
    if kind == "heavy tails":
        X[:, 0] = rng.standard_cauchy(n)
        eta = 0.2 * X[:, 0].clip(-10, 10) + X[:, 1] / 2
    y = reference.draw(family, eta, rng)
    if kind == "nearly equal":
        gap = 10.0 ** -rng.integers(3, 8)
        X[:, 1], mix[:2, 1] = X[:, 0] + gap * X[:, 1], (-1 / gap, 1 / gap)
    if kind == "far from 0":
        X[:, 0] += 10.0 ** rng.integers(2, 7)
    if kind == "sentinels":
        X[: rng.integers(1, 4), 0] = rng.choice([999, -9999, 999_999, -999_999_999])
    return X, y, mix


def least_objective(X, y, l1, l2, mix, start):
    """By damped Newton on tame columns. L1 is smoothed less and less, which keeps it an upper
    bound on the optimum, and a tight one."""
    A = reference.with_ones((X - np.median(X, axis=0)) @ mix)
    count = 3 if start.family == "multinomial" else 1
    back = np.kron(np.eye(count), np.column_stack([np.zeros(3), mix]))

    family = reference.family_of(start)
    if family == "ordinal":  # The first of its two thresholds takes the intercept's place.
        back = np.column_stack([np.zeros(3), back])

    def etas(params):
        return A @ params[family == "ordinal" :].reshape(count, -1).T

    def value(params, smooth):
        eta, coef = etas(params), back @ params
        if family == "ordinal":
            loss = -np.log(reference.ordinal_scores(params, A[:, 1:], y)[0])
        elif count > 1:
            loss = -log_softmax(eta, axis=1)[np.arange(len(y)), y.astype(int)]
        else:
            loss = reference.derivatives(family, eta[:, 0], y)[0]
        return loss.mean() + l1 * np.hypot(coef, smooth).sum() + l2 / 2 * coef @ coef

    coef = np.atleast_2d(start.coef)
    params = np.column_stack(
        [start.intercept + coef @ np.median(X, axis=0), np.linalg.solve(mix, coef.T).T]
    ).ravel()
    if family == "ordinal":
        params = np.append(start.thresholds - params[0], params[1:])
    for smooth in [1e-3, 1e-6, 1e-9, 1e-12] if l1 else [1.0]:
        for _ in range(80):
            _, gradient, hessian = reference.mean_loss(family, params, A[:, 1:], y)
            coef = back @ params
            size = np.hypot(coef, smooth)
            gradient = gradient + back.T @ (l1 * coef / size + l2 * coef)
            hessian = hessian + back.T * (l1 * smooth**2 / size**3 + l2) @ back
            scale = np.sqrt(np.abs(hessian.diagonal())) + 1e-150
            scaled = hessian / np.outer(scale, scale) + 1e-13 * np.eye(len(scale))
            step, before = np.linalg.solve(scaled, gradient / scale) / scale, value(params, smooth)
            trials = (params - step / 2**k for k in range(50))
            better = next((t for t in trials if value(t, smooth) <= before), None)
            if better is None or np.abs(etas(step)).max() < 1e-9:
                break
            params = better
    return value(params, 0.0)


@settings(max_examples=5 * settings().max_examples)
@given(
    family=st.sampled_from([*CONVEX]),
    kind=st.sampled_from(["sentinels", "heavy tails", "nearly equal", "far from 0"]),
    solver=st.sampled_from(["newton", "newton-cg", "sgd"]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, scipy.sparse.csr_array, pd.DataFrame]),
    penalty=st.sampled_from([(0, 0), (0, 0), (0, 1e-6), (0, 1e-2), (1e-4, 0), (1e-2, 1e-4)]),
    cov=st.sampled_from([None, "classical", "hc0"]),
    seed=st.integers(0, 2**32),
)
@example("multinomial", "sentinels", "newton-cg", np.asarray, (0, 0), "hc0", 10960882)
@example("multinomial", "sentinels", "sgd", np.asarray, (0, 0), None, 163)
def test_every_fit_reaches_the_optimum_or_warns(family, kind, solver, layout, penalty, cov, seed):
    (l1, l2), (X, y, mix) = penalty, awkward(kind, family, np.random.default_rng(seed))
    solver, cov = "auto" if l1 and solver == "sgd" else solver, None if l1 or l2 else cov
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fastmle.fit(layout(X), y, family=family, solver=solver, l1=l1, l2=l2, cov=cov)
    event(f"{kind}, {solver}: {[warning.category.__name__ for warning in caught]}")
    assert not model.separated
    assert not model.aliased
    if not model.converged:
        assert fastmle.ConvergenceWarning in [warning.category for warning in caught]
        return
    with np.errstate(all="ignore"):
        least = least_objective(X, y, l1, l2, mix, model)
    assert objective(model, X, y, l1, l2) < least * (1 + (1e-4 if solver == "sgd" else 1e-8))
    has_qr_form = family != "ordinal" and (family, cov) != ("negative-binomial", "hc0")
    if cov and not caught and has_qr_form:
        np.testing.assert_allclose(model.stderr[..., 1:], errors(model, X, y, mix, cov), rtol=2e-3)


def errors(model, X, y, mix, cov):
    """Of the coefficients, from the QR factorisation of the weighted rows."""
    A = reference.with_ones((X - np.median(X, axis=0)) @ mix)
    eta = model.linear_predictor(X)
    if model.family == "multinomial":
        p = np.exp(log_softmax(eta, axis=1))
        unit = np.eye(3)[:, 1:]
        pairs = [(0, 1), (0, 2), (1, 2)]
        rows = np.vstack(
            [np.kron(unit[j] - unit[k], A * np.sqrt(p[:, [j]] * p[:, [k]])) for j, k in pairs]
        )
        slopes = (p - np.eye(3)[y.astype(int)])[:, 1:]
    else:
        _, slopes, observed = reference.derivatives(reference.family_of(model), eta, y)
        expected = reference.information(reference.family_of(model), eta, y)
        rows, slopes = A * np.sqrt(observed if cov == "hc0" else expected)[:, None], slopes[:, None]
    inverse = np.linalg.inv(np.linalg.qr(rows, "r"))
    root = inverse.T * np.sqrt(model.dispersion)
    if cov == "hc0":
        root = (slopes[:, :, None] * A[:, None]).reshape(len(A), -1) @ inverse @ inverse.T
    found = np.linalg.norm(root.reshape(len(root), -1, 4)[..., 1:] @ mix.T, axis=0)
    return found[0] if len(found) == 1 else np.vstack([np.zeros(3), found])
