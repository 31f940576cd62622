"""The information at the optimum, and the classical covariance that is its inverse."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.objective.point import Curvature, Point
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.protocol import Outcome

KINDS = ("classical", "hc0", "hc1", "hc3", "hac")
_MOST_WHITENINGS = 4


class Information(NamedTuple):
    objective: Objective
    params: np.ndarray  # The optimum, in that objective's coordinates.
    cholesky: Cholesky


def factorised(hessian: np.ndarray) -> Cholesky:
    zeros = np.zeros(len(hessian))
    return Cholesky(Point(zeros, 0.0, zeros, Curvature(hessian, zeros + 1, 0.0)))


def whitened(at: Information, most_amplification: float = WELL_CONDITIONED) -> Information:
    """Move to coordinates that keep the Hessian's digits, if columns are nearly dependent.

    Classes share one whitening, so a model with several cannot be helped.
    """
    for _ in range(_MOST_WHITENINGS):
        objective, params, cholesky = at
        if cholesky.amplification <= most_amplification or objective.coordinates.n_predictors > 1:
            break
        coordinates = objective.coordinates.whitened(
            cholesky.whitening(objective.source.example.is_mostly_sparse)
        )
        params = coordinates.from_centred(objective.coordinates.centred(params))
        at = evaluated(replace(objective, coordinates=coordinates), params)
    return at


def evaluated(objective: Objective, params: np.ndarray) -> Information:
    return Information(objective, params, Cholesky(objective.evaluate(params, hessian=True)))


def information(objective: Objective, outcome: Outcome, expected: bool) -> Information:
    """Give the information at the optimum: `expected` for classical errors, observed for robust."""
    if not objective.family.is_canonical:
        # A badly predicted row has much observed information and little expected. So coordinates
        # that suited the solver may not suit this matrix.
        return whitened(evaluated(replace(objective, expected=expected), outcome.params))
    if outcome.cholesky is None:
        return evaluated(objective, outcome.params)
    return Information(objective, outcome.params, outcome.cholesky)


def classical_root(objective: Objective, cholesky: Cholesky, variance: float) -> np.ndarray:
    """R, such that R'R is the covariance of the centred parameters."""
    return objective.coordinates.centred(cholesky.root) * np.sqrt(variance)
