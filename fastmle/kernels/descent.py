"""Coordinate descent on a quadratic with an L1 penalty and bounds."""

import numpy as np

from fastmle.kernels.jit.compile import entry

# A duplicate of a column in use sits on the L1 threshold. Rounding must not make it non-zero.
_TIE = 1e-14


@entry()
def sweep(
    hessian: np.ndarray,
    lasso: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    params: np.ndarray,
    gradient: np.ndarray,
    count: int,
) -> None:
    """Minimise in each parameter in turn, `count` times, keeping `gradient` up to date."""
    for _ in range(count):
        for j in range(len(params)):
            line = hessian[j]
            pull = line[j] * params[j] - gradient[j]
            excess = abs(pull) - lasso[j]
            if line[j] > 0:
                new = np.copysign(excess, pull) / line[j] if excess > _TIE * lasso[j] else 0.0
            else:
                new = params[j] if excess >= 0 else 0.0
            new = min(max(new, lower[j]), upper[j])
            change, params[j] = new - params[j], new
            if change:
                for k in range(len(line)):
                    gradient[k] += change * line[k]
