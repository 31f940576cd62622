import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.optimize import linprog

from examples.flights import complete_flights, design
from fastmle import AliasedColumnWarning, SeparationWarning, fit
from fastmle.families import FAMILIES
from fastmle.families.binary import Binary
from tests import reference
from tests.reference import simulate, with_ones

BINARY = [name for name, family in FAMILIES.items() if isinstance(family, Binary)]
# The linear predictor at which a probability is within 1e-9 of 0 or 1.
FAR = {"logistic": 20, "probit": 6, "cloglog": 3}


@pytest.fixture(params=BINARY)
def family(request):
    return request.param


def separated_fit(family, X, y, **options):
    with pytest.warns(SeparationWarning, match="l2"):
        model = fit(X, y, family=family, **options)
    assert not model.converged
    assert np.isfinite(model.params).all()
    if options.get("cov", "auto") and "solver" not in options:
        assert_array_equal(np.isnan(model.stderr), np.isin(model.names, model.separated))
    return model


@pytest.mark.parametrize("n_rows", [30, 2000, 150_000])
@pytest.mark.parametrize("direction", [[1, 0, 0], [1, -2, 0.5]])
@pytest.mark.parametrize("options", [{}, {"cov": None}, {"cov": "hc3"}, {"solver": "sgd"}])
def test_complete_separation(n_rows, direction, options, family, rng):
    X = rng.standard_normal((n_rows, 3))
    y = X @ direction > 0
    model = separated_fit(family, X, y, **options)
    assert "x0" in model.separated
    assert model.coef[0] > FAR[family] / 2
    assert_array_equal(model.predict(X), y)
    assert model.loglik == pytest.approx(0, abs=1e-9)
    assert model.n_iter < 35


@pytest.mark.parametrize(("n_rows", "tolerance"), [(2000, 1e-6), (150_000, 1e-3)])
@pytest.mark.parametrize(("label", "scale"), [(1, 1), (0, 1), (1, 1e-9), (1, -1e9)])
def test_a_flag_on_eight_rows_of_one_class(n_rows, tolerance, label, scale, family, rng):
    X, y = simulate(family, n_rows, 3, rng)
    flagged = np.isin(np.arange(n_rows), rng.choice(np.flatnonzero(y == label), 8))
    limit = reference.fit(family, X[~flagged], y[~flagged])
    X = np.column_stack([X, scale * flagged])
    model = separated_fit(family, X, y)
    assert model.separated == ("x3",)
    assert model.params[4] * scale * (2 * label - 1) > FAR[family]
    assert np.abs((model.params[:4] - limit.params) / limit.stderr).max() < tolerance
    assert_allclose(model.stderr[:4], limit.stderr, rtol=tolerance)
    assert model.loglik == pytest.approx(model.log_prob(X, y).sum(), rel=1e-10)
    assert model.n_iter < 15
    assert_array_equal(np.isnan(model.interval(X)[:, 0]), flagged)
    assert separated_fit(family, X, y, start=model.params).separated == ("x3",)
    far = model.params * [1, 1, 1, 1, 30]
    for solver in ("newton", "sgd"):
        assert separated_fit(family, X, y, start=far, solver=solver).separated == ("x3",)
    assert separated_fit(family, X, y, start=model, cov=None).separated == ("x3",)


def test_a_separated_reference_level_names_the_intercept(family, rng):
    (X, y), level = simulate(family, 900, 1, rng), rng.integers(0, 3, 900)
    y[level == 0] = 0
    model = separated_fit(family, np.column_stack([X, level == 1, level == 2]), y)
    assert model.separated == ("Intercept", "x1", "x2")
    assert model.intercept < -FAR[family]


def test_a_difference_of_timestamps(family, rng):
    X, y = simulate(family, 900, 3, rng)
    X[:, 0] = X[:, 1] = 1.7e9 + np.round(1000 * X[:, 0])
    X[np.flatnonzero(y)[:9], 1] += 60
    assert separated_fit(family, X, y).separated == ("x0", "x1")


def test_separated_and_aliased_columns_are_told_apart(family, rng):
    X, y = simulate(family, 500, 2, rng)
    flag = y * (np.arange(500) < 20)
    with pytest.warns(AliasedColumnWarning), pytest.warns(SeparationWarning):
        model = fit(np.column_stack([X, flag, X[:, 0], flag]), y, family=family)
    assert (model.separated, model.aliased) == (("x2",), ("x3", "x4"))


@pytest.mark.parametrize("size", [5, 8, 12, 40])
def test_an_offset_against_the_labels(size, family):
    model = separated_fit(family, [[0], [1]], [0, 1], offset=[size, -size])
    assert_array_equal(model.predict([[0], [1]], offset=[size, -size]), [0, 1])


def test_only_rows_with_weight_count(family, rng):
    X, y = simulate(family, 500, 2, rng)
    X[:, 1] = np.arange(500) < 20
    weights = np.where(X[:, 1], y, 1)
    assert separated_fit(family, X, y, weights=weights, weight_type="frequency").separated == (
        "x1",
    )


def test_a_penalty_gives_a_finite_fit(family, rng):
    X = rng.standard_normal((500, 2))
    y = (X[:, 0] > 0) * 1.0
    for l2 in (1 / 500, 1e-10):
        assert_allclose(
            fit(X, y, family=family, l2=l2).params,
            reference.fit(family, X, y, l2=l2).params,
            rtol=1e-6,
        )


@pytest.mark.parametrize("n_rows", [2000, 150_000])
@pytest.mark.parametrize("centre", [0, 1.5])
def test_no_alarm_when_one_pair_of_rows_overlaps(n_rows, centre, family, rng):
    X = np.sort(rng.standard_normal((n_rows, 1)), axis=0)
    y = (X[:, 0] > centre) * 1.0
    first = y.argmax()
    y[first - 1 : first + 1] = 1, 0
    model = fit(X, y, family=family)
    assert model.predict_proba(X).min() < 1e-15
    reference.assert_promised_accuracy(model, reference.fit(family, X, y))


@pytest.mark.parametrize("far", [1e4, 1e9, 1e30])
def test_no_alarm_for_a_far_out_row(far, family, rng):
    X = rng.standard_normal((500, 2))
    y = reference.draw(family, X[:, 0], rng)
    X[0, 0], y[0] = far, 1
    reference.assert_same_fit(fit(X, y, family=family), reference.fit(family, X[1:], y[1:]))


def infinite_by_linear_programming(X, y):
    A = with_ones(X)
    signed, (n, p) = A * (2 * y - 1)[:, None], A.shape
    bounds = [(None, None)] * p + [(0, 1)] * n
    found = linprog(
        np.r_[np.zeros(p), -np.ones(n)], np.c_[-signed, np.eye(n)], np.zeros(n), bounds=bounds
    )
    assume(found.success)  # HiGHS gives up on a rare problem.
    gains = found.x[p:]
    return (np.abs(null_space(np.vstack([A[gains < 0.5], np.zeros(p)]))) > 1e-8).any(axis=1)


@settings(max_examples=7 * settings().max_examples)
@given(
    st.sampled_from(BINARY),
    st.integers(0, 2**32),
    st.integers(6, 60),
    st.integers(1, 6),
    st.floats(0.1, 4),
)
def test_the_names_agree_with_a_linear_program(family, seed, n_rows, n_columns, steepness):
    rng = np.random.default_rng(seed)
    kinds = [
        lambda: rng.standard_normal(n_rows),
        lambda: rng.random(n_rows) < 0.2,
        lambda: rng.integers(0, 3, n_rows),
    ]
    X = np.column_stack([kinds[k]() for k in rng.integers(0, 3, n_columns)]).astype(float)
    y = reference.draw(
        family, steepness * (X - X.mean(axis=0)) @ rng.standard_normal(n_columns), rng
    )
    y[:2] = 0, 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeparationWarning)
        warnings.simplefilter("ignore", AliasedColumnWarning)
        model = fit(X, y, family=family, max_iter=1000)  # Cloglog's proof can take hundreds.
    kept = ~np.isin(model.names, model.aliased)
    infinite = infinite_by_linear_programming(X[:, kept[1:]], y)
    assert model.separated == tuple(np.array(model.names)[kept][infinite])
    assert model.converged == (not infinite.any())
    assert model.loglik == pytest.approx(model.log_prob(X, y).sum(), abs=1e-7)


def test_the_flights_have_one_separated_destination(family):
    flights = complete_flights()
    model = separated_fit(family, design(flights, min_flights=1), flights["arr_delay"] > 15)
    assert model.separated == ("dest[LEX]",)
    assert np.isfinite(model.stderr[model.names.index("dest[ANC]")])


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
@pytest.mark.parametrize("levels", [[0], [5], [0, 1, 2099]])
def test_separated_levels_among_too_many_for_a_hessian(family, levels, rng):
    g, x = np.arange(12_600) % 2100, rng.standard_normal(12_600)
    y = np.r_[np.zeros(2100), np.ones(2100), rng.random(8400) < 0.5 + np.tanh(x[4200:]) / 4]
    table = {"g": g, "x": x, "y": np.where(is_out := np.isin(g, levels), 0, y)}
    with pytest.warns(SeparationWarning):
        model = fit(table, "y ~ x + C(g)", family=family)
    rest = fit(table, "y ~ x | g", family=family, where=~is_out)
    lost = {*model.names} - {"x"} if 0 in levels else {"C(g)[5]"}
    assert {*model.separated} == lost
    assert not model.converged
    assert abs(model.params[1] - rest.params[0]) < 1e-3 * rest.stderr[0]
    assert np.abs(model.params).max() < 100
