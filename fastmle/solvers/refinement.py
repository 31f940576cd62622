"""Take a least-squares solution to its last digit, with residuals in twice the precision."""

import numpy as np

from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.protocol import Outcome

_EPSILON = np.finfo(float).eps
_MOST_PASSES = 4


def lost_digits(objective: Objective, outcome: Outcome, cholesky: Cholesky) -> bool:
    """Whether rounding may show in the standard errors' or the residual sum's first ten digits."""
    coordinates = objective.coordinates
    if coordinates.whitening is not None or cholesky.amplification > WELL_CONDITIONED / 10:
        return True
    # The last step took decrement^2 / 2 off the sum, and each residual is a difference.
    cancelled = (cholesky.amplification * outcome.last_decrement) ** 2
    fitted = float(np.abs(outcome.params) @ cholesky.norms) ** 2
    return bool(_EPSILON * cancelled + 1e6 * _EPSILON**2 * fitted > 1e-10 * outcome.value)


def refine(
    objective: Objective, params: np.ndarray, cholesky: Cholesky
) -> tuple[np.ndarray, float]:
    """Better parameters, and the objective there. Both `params` are in the caller's units.

    Only the residual and gradient need the precision: errors in the Hessian merely slow this down.
    """
    coordinates = objective.coordinates
    plain = objective.request(Kind.EXACT, np.zeros(objective.size))
    for _ in range(_MOST_PASSES):
        sums = objective.source.sums(plain._replace(params=params, whitening=None, loss=None))
        sums = sums._replace(gradient=sums.gradient.astype(np.float64))
        if coordinates.whitening is not None:
            sums = sums._replace(gradient=coordinates.whitening @ sums.gradient)
        point = objective.point(params, params, sums)
        step = -cholesky.solve(point.gradient)
        change = coordinates.uncentre(coordinates.centred(step))
        params, value = params + change, point.value + float(point.gradient @ step) / 2
        settled = (np.abs(change) <= 1e-8 * np.abs(params)).all()
        if (settled and value > 1e-3 * point.value) or not change.any():
            break
    return params, max(value, 0.0)
