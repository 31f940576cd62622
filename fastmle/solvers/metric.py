"""A factorised Hessian: it turns gradients into steps, and says how far it can be trusted."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastmle.objective import Point

# Rounding in a Gram matrix grows by amplification^2 in its inverse. This keeps eight digits.
WELL_CONDITIONED = 1e4
_DAMPINGS = [0.0, *(10.0**power for power in range(-12, 3, 2))]


class Metric:
    """H^-1 = root' @ root, for a lower-triangular `root`. Every figure here is free of units."""

    def __init__(self, hessian: np.ndarray, extent: np.ndarray) -> None:
        self.hessian, self.extent = hessian, extent
        self.norms = np.sqrt(hessian.diagonal())
        # A column with no curvature left still needs a scale, for the line search to shorten.
        scale = np.where(self.norms > 0, self.norms, np.where(extent > 0, 1e-8 * extent, 1.0))
        correlation = hessian / scale / scale[:, None]
        for self.damping in _DAMPINGS:
            damped = correlation + self.damping * np.eye(len(scale)) if self.damping else correlation
            lower, failed = dpotrf(damped, lower=True) if len(scale) else (damped, False)
            if not failed:
                break
        self.root = (dtrtri(lower, lower=True)[0] if len(scale) else lower) / scale

    @classmethod
    def at(cls, point: Point) -> "Metric":
        assert point.hessian is not None and point.extent is not None
        return cls(point.hessian, point.extent)

    @cached_property
    def amplification(self) -> float:
        """How much cancels when a column is made orthogonal to those before it. 1 is nothing."""
        if self.damping:
            return math.inf
        return float((np.abs(self.root) @ self.norms).max(initial=1.0))

    @property
    def uncertainty(self) -> float:
        """The most that one standard error of one parameter moves a row's linear predictor."""
        if not self.extent.all():
            return math.inf
        return float((np.linalg.norm(self.root * self.extent, axis=0)).max(initial=0.0))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(self.root @ gradient @ self.root)

    def move(self, step: np.ndarray) -> float:
        """The most that a step in any one parameter moves a row's linear predictor."""
        return float(np.abs(step * self.extent).max(initial=0.0))

    def reach(self, step: np.ndarray) -> float:
        """A bound on how far the whole step moves any row's linear predictor."""
        return float(np.abs(step) @ self.extent)


class QuasiNewton:
    """L-BFGS, starting from a Hessian that was taken elsewhere or on a `share` of the rows."""

    def __init__(self, metric: Metric, share: float = 1.0, contraction: float = 0.0) -> None:
        self.metric, self.share = metric, share
        self.contraction = contraction  # The share of the error that a step is expected to leave.
        self.drift = 0.0  # The sum of the moves since the Hessian was taken.
        self._secants: list[tuple[np.ndarray, np.ndarray, float]] = []

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        self.drift += self.metric.move(step)
        curvature = float(step @ change)
        if curvature > 0:
            self._secants.append((step, change, curvature))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        amounts = []
        for step, change, curvature in reversed(self._secants):
            amounts.append(step @ gradient / curvature)
            gradient = gradient - amounts[-1] * change
        result = self.share * self.metric.solve(gradient)
        for step, change, curvature in self._secants:
            result = result + (amounts.pop() - change @ result / curvature) * step
        return result

    def decrement_bound(self, gradient: np.ndarray) -> float:
        """All the rows have more curvature than some of them, and a move of d changes it by e^d."""
        return float(np.linalg.norm(self.metric.root @ gradient)) * math.exp(min(self.drift, 99) / 2)
