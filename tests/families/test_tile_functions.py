"""Each family's loss and derivatives, row by row, against mpmath and against its own claims."""

import mpmath
import numpy as np
import pytest

from fastmle.families import FAMILIES, choose_family
from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request


def binary(cdf):
    def log_cdf(eta):
        return mpmath.log(cdf(eta)) if eta < 0 else mpmath.log1p(-cdf(-eta))

    return lambda eta, y: -y * log_cdf(eta) - (1 - y) * log_cdf(-eta), [0, 0.25, 1]


def cloglog(eta, y):
    rate = mpmath.exp(eta)
    hit = mpmath.log1p(-mpmath.exp(-rate)) if eta > 0 else mpmath.log(-mpmath.expm1(-rate))
    return (1 - y) * rate - y * hit


def tweedie(eta, y, power=1.3):
    a, b = 2 - mpmath.mpf(power), mpmath.mpf(power) - 1
    return mpmath.exp(a * eta) / a + y * mpmath.exp(-b * eta) / b - y**a / (a * b)


def negative_binomial(eta, y, theta=2.5):
    spread = (y + theta) * mpmath.log((y + theta) / (mpmath.exp(eta) + theta))
    return (y and y * (mpmath.log(y) - eta)) - spread


OPTIONS = {"tweedie": {"power": 1.3}, "negative-binomial": {"theta": 2.5}}
# Half the deviance, or the log loss, and some values of y.
EXACT = {
    "linear": (lambda eta, y: (eta - y) ** 2 / 2, [-3.5, 1e6]),
    "poisson": (lambda eta, y: mpmath.exp(eta) - y + (y and y * (mpmath.log(y) - eta)), [0, 3, 70]),
    "logistic": binary(mpmath.sigmoid),
    "probit": binary(mpmath.ncdf),
    "cloglog": (cloglog, [0, 0.25, 1]),
    "gamma": (lambda eta, y: y * mpmath.exp(-eta) - 1 - mpmath.log(y) + eta, [1e-3, 2.5, 1e9]),
    "tweedie": (tweedie, [0, 1e-3, 2.5, 1e9]),
    "negative-binomial": (negative_binomial, [0, 1, 70, 1e9]),
}
ETAS = [*np.linspace(-9, 9, 37) + 0.013, -36.7, -20.1, 20.1, 36.7]


def found(family, eta, y, **options):
    loss = choose_family(family, **options or OPTIONS.get(family, {})).loss
    block = Block(Design(1, 0), {"y": np.array([y], float)})
    sums = run.sums(block, Request(Kind.HESSIAN, loss, np.array([eta]), np.zeros(0)))
    return sums.loss, sums.gradient[0], sums.gram[0, 0]


def test_the_loss_and_two_derivatives_in_both_tails(plain_family):
    loss, ys = EXACT[plain_family]
    with mpmath.workdps(120):
        for y in ys:
            for eta in ETAS[::3] + ETAS[-4:]:
                exact = mpmath.diffs(lambda eta, y=y: loss(eta, mpmath.mpf(y)), eta, 2, h=1e-20)
                expected = pytest.approx([*map(float, exact)], rel=4e-13, abs=0)
                assert found(plain_family, eta, y) == expected


def test_curvature_changes_no_faster_than_the_family_says(plain_family):
    """Newton's proofs rest on this."""
    rate, etas = FAMILIES[plain_family].curvature_rate, np.arange(-60, 60, 0.125)
    for y in EXACT[plain_family][1]:
        curvatures = np.array([found(plain_family, eta, y)[2] for eta in etas])
        logs = np.log(curvatures[curvatures > 1e-305])
        assert np.abs(np.diff(logs)).max() <= 0.125 * rate + 1e-12


@pytest.mark.parametrize("eta", [50, 1e4, 1e150])
def test_probit_long_after_the_probability_underflows(eta):
    assert found("probit", eta, 1) == (0, 0, 0)
    expected = [eta**2 / 2 + np.log(eta * np.sqrt(2 * np.pi)), eta + 1 / eta, 1 - eta**-2]
    assert found("probit", eta, 0) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("theta", [1e-9, 0.03, 1e4, 1e15])
@pytest.mark.parametrize("y", [0, 1, 40, 1e12])
def test_negative_binomial_keeps_its_digits_at_any_theta(theta, y):
    with mpmath.workdps(400):
        for eta in -600, -30, 0.3, np.log(y + 1) + 0.01, 40, 600:
            exact = mpmath.diffs(
                lambda eta: negative_binomial(eta, mpmath.mpf(y), theta), eta, 2, h=1e-40
            )
            expected = pytest.approx([*map(float, exact)], rel=2e-11, abs=1e-200)
            assert found("negative-binomial", eta, y, theta=theta) == expected


@pytest.mark.parametrize("eta", [1e3, 1e150])
def test_cloglog_long_after_its_rate_overflows(eta):
    assert found("cloglog", eta, 1) == (0, 0, 0)
    assert found("cloglog", -eta, 1) == pytest.approx((eta, -1, 0), rel=1e-15, abs=0)
