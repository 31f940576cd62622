"""The kernels of the families of several predictors keep their digits, against mpmath."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmle.families import FAMILIES
from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request


def exact_log_prob(family, y, first, second, last=None):
    exp, log, lgamma = mpmath.exp, mpmath.log, mpmath.loggamma
    if family == "beta":
        a, b = (exp(second) * mpmath.sigmoid(side * first) for side in (1, -1))
        return lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(y) + (b - 1) * log(1 - y)
    if family == "student-t":
        df, z = exp(last), (y - first) / exp(second)
        gammas = lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * mpmath.pi) / 2
        return gammas - second - (df + 1) / 2 * log(1 + z * z / df)

    def count(k):
        if last is None:
            return k * first - exp(first) - lgamma(k + 1)
        theta = exp(last)
        gammas = lgamma(k + theta) - lgamma(theta) - lgamma(k + 1)
        return gammas + k * first + theta * last - (k + theta) * log(theta + exp(first))

    yes, no = mpmath.sigmoid(second), mpmath.sigmoid(-second)
    if "hurdle" in family:
        return log(yes) + count(y) - log(-mpmath.expm1(count(0))) if y else log(no)
    return log(no) + count(y) if y else log(yes + no * exp(count(0)))


def kernels_log_prob(family, y, eta, **columns):
    vectors = {"y": y} | dict(zip(family.loss.columns, columns.values(), strict=True))
    block = Block(Design(1, 0), {name: np.array([v], float) for name, v in vectors.items()})
    request = Request(
        Kind.HESSIAN, family.loss, np.array(eta, float), np.zeros(0), edges=(0,) * (len(eta) + 1)
    )
    sums = run.sums(block, request)
    return -np.r_[sums.loss, sums.gradient, sums.gram[np.tril_indices(len(eta))]]


def assert_has_digits(found, function, eta, atol):
    units = np.eye(len(eta), dtype=int)
    orders = [
        0 * units[0],
        *units,
        *(units[j] + units[k] for j, k in zip(*np.tril_indices(len(eta)), strict=True)),
    ]
    with mpmath.workdps(200):
        exact = [float(mpmath.diff(function, eta, order.tolist(), h=1e-30)) for order in orders]
    assert_allclose(found, exact, rtol=1e-10, atol=atol)


TAILS = {
    "beta": ([1e-200, 0.3, 1 - 1e-12], [(-30, 1), (30, 1), (0.3, -20), (0.3, 5)]),
    "student-t": ([0.0, -1e9], [(0.5, -9, -3), (0.5, 9, 1), (-2, 0, 2.9), (1, 21, 30)]),
    "zero-inflated-poisson": ([0, 1, 70], [(-40, 3), (9, -40), (9, -9000), (1, 900)]),
    "hurdle-poisson": ([0, 1, 70], [(-900, 3), (-30, 900), (-0.7, -900), (9, 0)]),
    "zero-inflated-negative-binomial": ([0, 1, 70], [(-40, 3, 1), (40, -40, -9), (1, -1, 30)]),
    "hurdle-negative-binomial": ([0, 1, 70], [(-40, 3, 1), (40, -40, -9), (1, -1, 30), (-9, 0, 0)]),
}


@pytest.mark.parametrize("name", TAILS)
def test_two_derivatives_keep_their_digits_in_the_tails(name):
    ys, etas = TAILS[name]
    for y in ys:
        for eta in etas:
            found = kernels_log_prob(FAMILIES[name], y, eta)
            exact = lambda *eta, y=y: exact_log_prob(name, mpmath.mpf(y), *eta)  # noqa: E731
            assert_has_digits(found, exact, eta, 2e-12)


@pytest.mark.parametrize("mean", [-300, -30, -0.5, 0.6, 3, 30, 300])
def test_so_do_those_of_a_censored_row(mean):
    def z(mean, log_scale):
        return -mean / mpmath.exp(log_scale)

    below = {
        "lognormal": lambda *eta: mpmath.log(mpmath.ncdf(z(*eta))),
        "weibull": lambda *eta: mpmath.log(-mpmath.expm1(-mpmath.exp(min(z(*eta), 9)))),
    }
    above = {
        "lognormal": lambda *eta: mpmath.log(mpmath.ncdf(-z(*eta))),
        "weibull": lambda *eta: -mpmath.exp(z(*eta)),
    }
    for name in below:
        family, eta = FAMILIES[name].censored(["lower", "upper"]), (mean, 0.1)
        assert_has_digits(
            kernels_log_prob(family, 1, eta, lower=1, upper=2), below[name], eta, 1e-100
        )
        assert_has_digits(
            kernels_log_prob(family, 1, eta, lower=0, upper=1), above[name], eta, 1e-100
        )
