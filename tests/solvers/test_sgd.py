import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle import fit
from tests import reference
from tests.strategies import ONE_PREDICTOR, fittable


def gap(model, X, y, **options):
    exact = reference.fit(reference.family_of(model), X, y, **options)
    return reference.objective(model, X, y, **options) / exact.objective - 1


@given(fittable())
def test_small_problems_with_every_option(p):
    options = {"weights": p.weights, "l2": 0.01}
    if p.family in ONE_PREDICTOR:
        options["offset"] = p.X[::-1, 0]
    model = fit(p.X, p.y, family=p.family, solver="sgd", **options)
    assert gap(model, p.X, p.y, **options) < 5e-5


@pytest.mark.parametrize("n_rows", [2000, 30_000])
def test_raw_scales_and_sorted_rows(n_rows, family, rng):
    X, y = reference.simulate(family, n_rows, 5, rng)
    order = np.argsort(y)
    X, y = (X[order] + 100) * np.geomspace(1e-3, 1e5, 5), y[order] + 150 * (family == "linear")
    assert gap(fit(X, y, family=family, solver="sgd"), X, y) < 5e-5


def test_the_seed_fixes_the_result(rng):
    X, y = reference.simulate("logistic", 50_000, 4, rng)
    first, again, other = (
        fit(X, y, family="logistic", solver="sgd", random_state=s) for s in (1, 1, 2)
    )
    assert_array_equal(first.params, again.params)
    assert (first.params != other.params).any()


def test_an_unmet_tolerance_is_reported_with_the_true_gap(family, rng):
    X, y = reference.simulate(family, 50_000, 4, rng)
    with pytest.warns(fastmle.ConvergenceWarning, match="above its optimum"):
        model = fit(
            X, y, family=family, solver="sgd", tol=1e-12, max_iter=1, **reference.fixed(family)
        )
    assert not model.converged
    assert model.history[-1].gap == pytest.approx(gap(model, X, y), rel=0.3)


def test_more_epochs_reach_the_exact_fit(family, rng):
    X, y = reference.simulate(family, 20_000, 4, rng)
    model = fit(X, y, family=family, solver="sgd", tol=1e-13, cov="classical")
    reference.assert_promised_accuracy(model, reference.fit(family, X, y))


def test_a_perfect_fit(rng):
    X = rng.standard_normal((20_000, 3))
    assert_allclose(fit(X, 1 + X @ [1, 2, 3], family="linear", solver="sgd").params, [1, 1, 2, 3])
