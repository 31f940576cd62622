"""Take a least-squares solution to its last digit, with residuals in twice the precision.

This is iterative refinement of the normal equations: see Björck (1996), "Numerical Methods for
Least Squares Problems", section 2.9.
"""

from typing import Protocol

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.protocol import Outcome

_EPSILON = np.finfo(float).eps
_MOST_PASSES = 4


class LeastSquares(Protocol):
    @property
    def is_whitened(self) -> bool: ...

    def evaluate_exactly(self, params: np.ndarray) -> Point: ...

    def in_callers_units(self, step: np.ndarray) -> np.ndarray: ...


def lost_digits(function: LeastSquares, outcome: Outcome, cholesky: Cholesky) -> bool:
    """Whether rounding may show in the standard errors' or the residual sum's first ten digits."""
    if function.is_whitened or cholesky.amplification > WELL_CONDITIONED / 10:
        return True
    # Digits cancel in two places: the last step subtracted decrement^2 / 2 from the sum, and each
    # residual is the difference of y and its fitted value.
    cancelled = (cholesky.amplification * (outcome.last_decrement or 0.0)) ** 2
    fitted = float(np.abs(outcome.params) @ cholesky.norms) ** 2
    return bool(_EPSILON * cancelled + 1e6 * _EPSILON**2 * fitted > 1e-10 * outcome.value)


def refine(
    function: LeastSquares, params: np.ndarray, cholesky: Cholesky
) -> tuple[np.ndarray, float]:
    """Better parameters, and the objective there. Both `params` are in the caller's units.

    Only the residual and gradient need the precision: errors in the Hessian merely slow this down.
    """
    for _ in range(_MOST_PASSES):
        point = function.evaluate_exactly(params)
        step = -cholesky.solve(point.gradient)
        change = function.in_callers_units(step)
        params, value = params + change, point.value + float(point.gradient @ step) / 2
        settled = (np.abs(change) <= 1e-8 * np.abs(params)).all()
        if (settled and value > 1e-3 * point.value) or not change.any():
            break
    return params, max(value, 0.0)
