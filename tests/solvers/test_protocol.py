"""Solvers need nothing but the protocol, so they can minimise a function with no data behind it."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmle.objective.point import FLOAT64_GRAM_ERROR, Curvature, Point
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.iterations import Trace
from fastmle.solvers.newton import Newton
from fastmle.solvers.protocol import Start, Stop

TARGET = np.array([3.0, -2.0, 0.5])


@dataclass
class Cosh:
    error: float = FLOAT64_GRAM_ERROR
    saturated, hessian_cost, has_constant_hessian = 0.0, 1.0, False

    def evaluate(self, params, hessian=False, trial=False):
        values = np.cosh(params - TARGET)
        curvature = Curvature(np.diag(values), np.ones(3), 1.0, self.error) if hessian else None
        return Point(params, values.sum(), np.sinh(params - TARGET), curvature)


def minimise(function, needs_hessian):
    newton = Newton(Accuracy(1e-16, 1e-8, 1e-6, needs_hessian), Trace(30))
    return newton.minimise(function, Start(np.zeros(3)), None)


@pytest.mark.parametrize("needs_hessian", [True, False])
def test_newton_on_a_plain_function(needs_hessian):
    outcome = minimise(Cosh(), needs_hessian)
    assert outcome.stop is Stop.CONVERGED
    assert_allclose(outcome.params, TARGET, atol=1e-8)
    assert_allclose(outcome.cholesky.root, np.eye(3), atol=1e-6)


def test_a_coarse_curvature_guides_steps_but_gives_no_standard_errors():
    outcome = minimise(Cosh(error=1e-7), needs_hessian=True)
    assert_allclose(outcome.params, TARGET, atol=1e-8)
    assert outcome.stop is not Stop.CONVERGED
    assert outcome.cholesky is None
