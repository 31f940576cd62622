"""The expected information, and the classical covariance that is its inverse."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.protocol import Outcome

KINDS = ("classical", "hc0", "hc1", "hc3")
_MOST_WHITENINGS = 3


class Information(NamedTuple):
    objective: Objective
    params: np.ndarray  # The optimum, in that objective's coordinates.
    cholesky: Cholesky


def information(objective: Objective, outcome: Outcome) -> Information:
    params = outcome.params
    if objective.family.is_canonical:
        cholesky = outcome.cholesky or Cholesky(objective.evaluate(params, hessian=True))
        return Information(objective, params, cholesky)
    objective = replace(objective, expected=True)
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
