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
    narrow_error: float = FLOAT64_GRAM_ERROR
    saturated, hessian_cost, has_constant_hessian = 0.0, 1.0, False

    def narrowed(self):
        return Cosh(self.narrow_error)

    def evaluate(self, params, hessian=False, trial=False):
        values = np.cosh(params - TARGET)
        curvature = Curvature(np.diag(values), np.ones(3), 1.0, self.error) if hessian else None
        return Point(params, values.sum(), np.sinh(params - TARGET), curvature)


def minimise(function, needs_hessian, is_narrow=False):
    newton = Newton(Accuracy(1e-16, 1e-8, 1e-6, needs_hessian), Trace(30))
    return newton.minimise(function, Start(np.zeros(3), is_narrow=is_narrow), None)


@pytest.mark.parametrize("needs_hessian", [True, False])
def test_newton_on_a_plain_function(needs_hessian):
    outcome = minimise(Cosh(), needs_hessian)
    assert outcome.stop is Stop.CONVERGED
    assert_allclose(outcome.params, TARGET, atol=1e-8)
    assert_allclose(outcome.cholesky.root, np.eye(3), atol=1e-6)


@pytest.mark.parametrize(("error", "kept"), [(1e-7, 1e-7), (1e-2, FLOAT64_GRAM_ERROR)])
def test_a_coarse_curvature_is_kept_only_if_the_errors_survive_it(error, kept):
    outcome = minimise(Cosh(narrow_error=error), needs_hessian=True, is_narrow=True)
    assert outcome.stop is Stop.CONVERGED
    assert_allclose(outcome.params, TARGET, atol=1e-8)
    assert outcome.cholesky.error == kept
