"""`fastmle.testing`: its problems are valid, and its checks accuse only the guilty."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, example, find, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastmle
from fastmle.testing import Problem, check_gradient, check_hessian, problems
from tests import reference


def loss_of(p):
    def loss(params):
        return reference.mean_loss(p.family, params, p.X, p.y, p.weights)

    return loss


def spoilt(loss, order, factors):
    """The loss and its derivatives up to `order`, with the last multiplied by `factors`."""

    def wrong(params):
        found = loss(params)
        return *found[:order], found[order] * factors

    return wrong


@given(problems(columns=(1, 4)))
def test_right_derivatives_pass(p):
    check_hessian(loss_of(p), p.params.ravel())


def test_a_noisy_step_that_agrees_by_chance_passes_nothing():
    p = Problem("linear", seed=1520, shape=(20, 1), distance=1000.0, weighting="counts")
    loss = loss_of(p)
    with pytest.raises(AssertionError, match=r"gradient\[0\]"):
        check_gradient(lambda at: (loss(at)[0], loss(at)[1] * [0.99, 1]), p.params.ravel())


@given(problems(columns=(1, 4)), st.data(), st.sampled_from([-1.0, 0.0, 0.99, 2.0]))
def test_a_wrong_entry_is_named(p, data, factor):
    loss, params = loss_of(p), p.params.ravel()
    j = data.draw(st.integers(0, len(params) - 1))
    value, gradient, hessian = loss(params)
    assume(gradient[j] ** 2 > 1e-8 * value * hessian[j, j])  # Else it is as good as 0.
    spoil = np.where(np.arange(len(params)) == j, factor, 1.0)
    with pytest.raises(AssertionError, match=rf"wrong in 1 of .* gradient\[{j}\]"):
        check_gradient(spoilt(loss, 1, spoil), params)
    with pytest.raises(AssertionError, match=rf"wrong in 1 of .* hessian\[{j}, {j}\]"):
        check_hessian(spoilt(loss, 2, np.where(np.diag(spoil != 1), factor, 1.0)), params)


@pytest.mark.parametrize(
    ("f", "params"),
    [
        (lambda x: (np.log(x).sum(), 1 / x, np.diag(-1 / x**2)), [1e-9, 1e9]),
        (lambda x: (x @ x, 2 * x, 2 * np.eye(3)), [0, 0, 0]),
        (lambda x: (1e12 + x @ x, 2 * x, 2 * np.eye(2)), [1, 2]),
        (lambda x: (7.0, 0 * x, np.zeros((2, 2))), [1, 2]),
        (lambda x: (np.sin(x).sum(), np.cos(x), np.diag(-np.sin(x))), [1000.0, np.pi / 2]),
        (lambda x: ((x**3).sum(), 3 * x**2, np.diag(6 * x.ravel())), [[1, 2], [0, 4]]),
    ],
)
def test_awkward_functions_pass_and_fail_as_they_should(f, params):
    check_hessian(f, params)
    with pytest.raises(AssertionError, match="gradient is wrong"):
        check_gradient(lambda x: (f(x)[0], 1.01 * f(x)[1] + 0.5), params)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: x @ x, fastmle.InputError, r"must return the tuple \(value, gradient\)"),
        (lambda x: (x @ x, 2 * x), fastmle.InputError, "gradient, Hessian"),
        (lambda x: (x @ x, 2 * x[:1]), AssertionError, r"shape \(1,\), and should have \(2,\)"),
        (lambda x: (np.nan, 2 * x), AssertionError, "one finite number"),
        (lambda x: (x @ x, x * [2, np.nan]), AssertionError, r"gradient\[1\]: f returns nan"),
    ],
)
def test_a_malformed_result(f, error, message):
    with pytest.raises(error, match=message):
        check_hessian(f, [1.0, 2.0])


def test_params_are_untouched():
    def careless(x):
        x *= 2
        return x @ x, 4 * x

    params = np.array([1.0, 2.0])
    check_gradient(careless, params)
    assert_array_equal(params, [1, 2])


@given(problems())
# Separation beside nearly equal columns, where its direction has few digits.
@example(Problem("multinomial", 1277905385, (24, 7), independence=1e-4, dtype="float32"))
@example(Problem("multinomial", 277946888, (23, 6), 6, 3.0, 1e-4))
def test_an_awkward_problem_is_fitted_as_its_plain_twin(p):
    """Units and layout change nothing, and the fit is never worse than the truth."""
    twin = replace(p, decades=0, layout="C")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, expected = (
            fastmle.fit(
                q.X, q.y, family=q.family, weights=q.weights, weight_type="precision", cov=None
            )
            for q in (p, twin)
        )
    assert {w.category for w in caught} <= {fastmle.AliasedColumnWarning, fastmle.SeparationWarning}
    assert model.history[-1].objective <= loss_of(p)(p.params.ravel())[0] * (1 + 1e-4)
    if p.dtype == "float64":
        assert model.deviance == pytest.approx(expected.deviance, rel=1e-6, abs=1e-5)


def test_a_printed_problem_makes_itself_again():
    p = find(problems("poisson"), lambda p: p.X.flags.f_contiguous and not p.X.flags.c_contiguous)
    again = eval(repr(p), {"Problem": Problem})
    assert p.family == "poisson"
    for name in "X", "y", "weights":
        assert_array_equal(getattr(again, name), getattr(p, name))


@pytest.mark.parametrize(
    ("options", "message"), [({"family": "cauchit"}, "family"), ({"rows": (5, 2)}, "fewest, most")]
)
def test_bad_arguments(options, message):
    with pytest.raises(fastmle.InputError, match=message):
        problems(**options)
