import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fastmle import log_sigmoid, sigmoid
from fastmle.families.links import Log

finite = st.floats(allow_nan=False, allow_infinity=False)
in_range = st.lists(st.floats(-745, 709.7) | st.floats(-2, 2), min_size=1, max_size=40)


def ulps(found, function, values):
    with mpmath.workdps(50):
        exact = [function(mpmath.mpf(value)) for value in values]
        return max(
            abs(ours - true) / np.spacing(abs(float(true)))
            for ours, true in zip(found.tolist(), exact, strict=True)
        )


@given(in_range)
@example(np.linspace(-745, 709.7, 5000).tolist())
def test_exp_is_within_one_ulp(values):
    assert ulps(Log().mean(np.array(values)), mpmath.exp, values) <= 1


def test_exp_at_the_ends():
    values = np.array([-np.inf, -1e308, -746, 0, 710, 1e308, np.inf, np.nan])
    expected = [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(Log().mean(values), expected)


@given(in_range)
@example(np.linspace(-50, 50, 3000).tolist())
def test_sigmoids_keep_their_digits_in_both_tails(values):
    assert ulps(sigmoid(values), lambda a: 1 / (1 + mpmath.exp(-a)), values) <= 3
    assert ulps(log_sigmoid(values), lambda a: -mpmath.log1p(mpmath.exp(-a)), values) <= 4


@given(finite)
def test_sigmoid_is_symmetric_and_finite(a):
    assert sigmoid(-a) == pytest.approx(1 - sigmoid(a), abs=3e-16)
    assert 0 <= sigmoid(a) <= 1
    assert -np.inf < log_sigmoid(a) <= 0


@given(finite, finite)
def test_sigmoid_is_monotone(a, b):
    assert sigmoid(min(a, b)) <= sigmoid(max(a, b))


def test_sigmoid_is_monotone_between_neighbouring_floats(rng):
    joins = (np.arange(-1075, 60) + 0.5) * np.log(2)  # Where exp changes its power of two.
    centres = np.concatenate([joins, [-40], rng.normal(0, 2, 2000)])
    a = centres[:, None] + np.spacing(np.abs(centres))[:, None] * np.arange(-50, 50)
    assert (np.diff(sigmoid(a)) >= 0).all()


def test_shapes_and_special_values():
    assert sigmoid(0) == 0.5
    assert isinstance(sigmoid(0), float)
    assert sigmoid(np.ones((3, 0))).shape == (3, 0)
    np.testing.assert_array_equal(sigmoid([[-np.inf, np.inf, np.nan]]), [[0, 1, np.nan]])
    np.testing.assert_array_equal(log_sigmoid([-np.inf, -800, np.inf]), [-np.inf, -800, 0])
