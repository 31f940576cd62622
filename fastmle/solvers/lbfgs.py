"""L-BFGS: keep using a factorised Hessian, corrected by the gradients that have been seen since.

`two_loops` is the two-loop recursion of Nocedal (1980), "Updating quasi-Newton matrices with
limited storage".
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg.blas import daxpy

from fastmle.objective.point import Point
from fastmle.solvers.cholesky import Cholesky

# A step, the change that it made to the gradient, and their product.
Secant = tuple[np.ndarray, np.ndarray, float]


def two_loops(
    secants: Sequence[Secant],
    gradient: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
    scale: float,
) -> np.ndarray:
    """Apply the L-BFGS inverse to a gradient. `scale` times `solve` is the uncorrected inverse."""
    amounts, gradient = [], gradient.copy()
    for step, change, curvature in reversed(secants):
        amounts.append(step @ gradient / curvature)
        gradient = daxpy(change, gradient, a=-amounts[-1])
    result = scale * solve(gradient)
    for step, change, curvature in secants:
        result = daxpy(step, result, a=amounts.pop() - change @ result / curvature)
    return result


class Lbfgs:
    """L-BFGS, starting from a Hessian that was taken elsewhere or on a `share` of the rows."""

    def __init__(self, cholesky: Cholesky, share: float = 1.0, contraction: float = 0.0) -> None:
        self.cholesky, self.share = cholesky, share
        self.contraction = contraction  # The share of the error that a step is expected to leave.
        self.drift = 0.0  # The sum of the steps' eta changes since the Hessian was taken.
        self._secants: list[Secant] = []

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        self.drift += self.cholesky.eta_changes(step)[0]
        curvature = float(step @ change)
        if curvature > 0:
            self._secants.append((step, change, curvature))

    @property
    def has_learnt(self) -> bool:
        return bool(self._secants)

    def rebased(self, cholesky: Cholesky, n_kept: int) -> "Lbfgs":
        """Start again from another Hessian, keeping only the latest `n_kept` corrections."""
        other = Lbfgs(cholesky)
        other._secants = self._secants[max(0, len(self._secants) - n_kept) :]
        return other

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if not self._secants and self.share == 1:
            return self.cholesky.solve(gradient)
        return two_loops(self._secants, gradient, self.cholesky.solve, self.share)

    def matrix(self) -> np.ndarray:
        """Form the corrected Hessian, which `solve` inverts."""
        assert self.cholesky.hessian is not None
        if not self._secants and self.share == 1:
            return self.cholesky.hessian
        matrix = self.cholesky.hessian / self.share
        for step, change, curvature in self._secants:
            expected = matrix @ step
            if step @ expected > 1e-8 * curvature:
                matrix -= np.outer(expected, expected / (step @ expected))
            matrix += np.outer(change, change / curvature)
        return matrix


# Gives the step to the minimum of a quadratic model, and its decrement: the root of twice the gain.
StepRule = Callable[[Lbfgs, Point], tuple[np.ndarray, float]]


def free_step(lbfgs: Lbfgs, point: Point) -> tuple[np.ndarray, float]:
    """The StepRule for parameters that nothing constrains."""
    step = -lbfgs.solve(point.gradient)
    return step, math.sqrt(max(0.0, -float(point.gradient.dot(step))))
