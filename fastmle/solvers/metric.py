"""A factorised Hessian: it turns gradients into steps, and says how far it can be trusted."""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastmle.objective import Point
from fastmle.solvers.lasso import lasso_step

# Rounding in a Gram matrix grows by amplification^2 in its inverse. This keeps eight digits.
WELL_CONDITIONED = 1e4
_LEAST_DAMPING = 1e-12


class Metric:
    """H^-1 = root' @ root, for a lower-triangular `root`. Every figure here is free of units."""

    def __init__(self, point: Point) -> None:
        hessian, extent, self.params = point.hessian, point.extent, point.params
        assert hessian is not None
        assert extent is not None
        self.extent, self.norms, self.damping = extent, np.sqrt(hessian.diagonal()), 0.0
        self.hessian = None if point.lasso is None else hessian
        if not hessian.size:
            self.root = hessian
            return
        lower, failed = dpotrf(hessian, lower=True)
        while failed and self.damping < 1e3:
            self.damping = 100 * self.damping or _LEAST_DAMPING
            # A column with no curvature left still needs a scale, for the line search to shorten.
            scale = np.where(self.norms > 0, self.norms, np.where(extent > 0, 1e-8 * extent, 1.0))
            lower, failed = dpotrf(hessian + np.diag(self.damping * scale**2 + 1e-300), lower=True)
        self.root = dtrtri(lower, lower=True, overwrite_c=True)[0]

    @property
    def amplification(self) -> float:
        """How much cancels when a column is made orthogonal to those before it. 1 is nothing."""
        if self.damping:
            return math.inf
        # On a few values, Python's max has less overhead than NumPy's.
        return float(max([1.0, *np.abs(self.root).dot(self.norms).tolist()]))

    @property
    def uncertainty(self) -> float:
        """The most that one standard error of one parameter moves a row's linear predictor."""
        if not self.extent.all():
            return math.inf
        return float((np.linalg.norm(self.root * self.extent, axis=0)).max(initial=0.0))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(self.root.dot(gradient).dot(self.root))  # Less overhead than @.

    def moves(self, step: np.ndarray) -> tuple[float, float]:
        """How far a row's linear predictor may go: through any one parameter, and through all."""
        moves = np.abs(step * self.extent).tolist()
        return max(moves, default=0.0), sum(moves)


class QuasiNewton:
    """L-BFGS, starting from a Hessian that was taken elsewhere or on a `share` of the rows."""

    def __init__(self, metric: Metric, share: float = 1.0, contraction: float = 0.0) -> None:
        self.metric, self.share = metric, share
        self.contraction = contraction  # The share of the error that a step is expected to leave.
        self.drift = 0.0  # The sum of the moves since the Hessian was taken.
        self._secants: list[tuple[np.ndarray, np.ndarray, float]] = []

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        self.drift += self.metric.moves(step)[0]
        curvature = float(step @ change)
        if curvature > 0:
            self._secants.append((step, change, curvature))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if not self._secants and self.share == 1:
            return self.metric.solve(gradient)
        amounts = []
        for step, change, curvature in reversed(self._secants):
            amounts.append(step @ gradient / curvature)
            gradient = gradient - amounts[-1] * change
        result = self.share * self.metric.solve(gradient)
        for step, change, curvature in self._secants:
            result = result + (amounts.pop() - change @ result / curvature) * step
        return result

    def _matrix(self) -> np.ndarray:
        """What `solve` inverts."""
        assert self.metric.hessian is not None
        matrix = self.metric.hessian / self.share
        for step, change, curvature in self._secants:
            expected = matrix @ step
            if step @ expected > 1e-8 * curvature:
                matrix -= np.outer(expected, expected / (step @ expected))
            matrix += np.outer(change, change / curvature)
        return matrix

    def propose(self, point: Point) -> tuple[np.ndarray, float]:
        """The step to the model's minimum, and its decrement: the root of twice the gain."""
        if point.lasso is not None:
            return lasso_step(self._matrix(), point)
        step = -self.solve(point.gradient)
        return step, math.sqrt(max(0.0, -float(point.gradient.dot(step))))

    def decrement_bound(self, point: Point) -> float:
        """All the rows have more curvature than some of them, and a move of d changes it by e^d."""
        return QuasiNewton(self.metric).propose(point)[1] * math.exp(min(self.drift, 99) / 2)
