"""The information at the optimum, and the classical covariance that is its inverse."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.objective.point import Curvature, Point
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.protocol import Outcome

KINDS = ("classical", "hc0", "hc1", "hc3")
_MOST_WHITENINGS = 3


class Information(NamedTuple):
    objective: Objective
    params: np.ndarray  # The optimum, in that objective's coordinates.
    cholesky: Cholesky


def factorised(hessian: np.ndarray) -> Cholesky:
    zeros = np.zeros(len(hessian))
    return Cholesky(Point(zeros, 0.0, zeros, Curvature(hessian, zeros + 1, 0.0)))


def information(objective: Objective, outcome: Outcome, expected: bool) -> Information:
    """Classical errors take the `expected` information, and robust ones the observed."""
    params = outcome.params
    if objective.family.is_canonical:
        cholesky = outcome.cholesky or Cholesky(objective.evaluate(params, hessian=True))
        return Information(objective, params, cholesky)
    objective = replace(objective, expected=expected)
    cholesky = Cholesky(objective.evaluate(params, hessian=True))
    # A badly predicted row has much observed information and little expected. So coordinates that
    # suited the solver may not suit this matrix.
    for _ in range(_MOST_WHITENINGS):
        if cholesky.amplification <= WELL_CONDITIONED:
            break
        coordinates = objective.coordinates.whitened(
            cholesky.whitening(objective.source.example.is_mostly_sparse)
        )
        params = coordinates.from_centred(objective.coordinates.centred(params))
        objective = replace(objective, coordinates=coordinates)
        cholesky = Cholesky(objective.evaluate(params, hessian=True))
    return Information(objective, params, cholesky)


def classical_root(objective: Objective, cholesky: Cholesky, variance: float) -> np.ndarray:
    """R, such that R'R is the covariance of the centred parameters."""
    return objective.coordinates.centred(cholesky.root) * np.sqrt(variance)
