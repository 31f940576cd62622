"""Each family's loss and derivatives, row by row, against mpmath and against its own claims."""

import mpmath
import numpy as np
import pytest

from fastmle.families import FAMILIES
from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request


def binary(cdf):
    def log_cdf(eta):
        return mpmath.log(cdf(eta)) if eta < 0 else mpmath.log1p(-cdf(-eta))

    return lambda eta, y: -y * log_cdf(eta) - (1 - y) * log_cdf(-eta), [0, 0.25, 1]


# Half the deviance, or the log loss, and some values of y.
EXACT = {
    "linear": (lambda eta, y: (eta - y) ** 2 / 2, [-3.5, 1e6]),
    "poisson": (lambda eta, y: mpmath.exp(eta) - y + (y and y * (mpmath.log(y) - eta)), [0, 3, 70]),
    "logistic": binary(mpmath.sigmoid),
    "probit": binary(mpmath.ncdf),
}
ETAS = [*np.linspace(-9, 9, 37) + 0.013, -36.7, -20.1, 20.1, 36.7]


def found(family, eta, y):
    block = Block(Design(1, 0), {"y": np.array([y], float)})
    sums = run.sums(
        block, Request(Kind.HESSIAN, FAMILIES[family].loss, np.array([eta]), np.zeros(0))
    )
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
