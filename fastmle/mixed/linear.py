"""REML for a linear model with random intercepts. The rows are read once.

Each precision is the residual variance over a factor's. With A = Z'WZ + diag(precisions), the
criterion is that of `solvers/reml.py` for the rows with the effects eliminated, plus
log|A| / 2 - log|diag(precisions)| / 2. See Bates and others (2015), "Fitting linear mixed-effects
models using lme4".
"""

import math
from dataclasses import dataclass

import numpy as np

from fastmle.mixed.levels import System
from fastmle.mixed.rows import Rows
from fastmle.objective.point import Curvature, Point
from fastmle.solvers.reml import Choice, Reml
from fastmle.solvers.variances import point_in, precisions


@dataclass
class LinearCriterion:
    """REML as a function of each factor's t. Its other attributes are as of the last call."""

    rows: Rows
    start: np.ndarray  # The coefficients of the fit without the effects.
    slopes: np.ndarray  # The rows' slopes at `start`.
    weights: np.ndarray
    loss: float
    n_rows: float
    unit: float  # What the objective's penalties are multiplied by.

    def __post_init__(self) -> None:
        rows, levels = self.rows, self.rows.levels
        self.weighed = levels.weighed(self.weights)
        self._crossed = np.column_stack([rows.by_level(self.weights), levels.sums(self.slopes)])
        gradient = rows.total(self.slopes)
        self._gram = np.block(
            [[rows.gram(self.weights), gradient[:, None]], [gradient, 2 * self.loss]]
        )
        self._terms = [term.times(self.unit) for term in rows.objective.roughness]
        self._strengths = np.array([term.strength for term in self._terms])
        self.units = np.ones(len(levels.members))
        self._n_calls = 0

    def _choose(self, solved: np.ndarray) -> tuple[Choice | None, float]:
        left, size = self._gram - self._crossed.T @ solved, len(self.start)
        curvature = Curvature(left[:size, :size], np.ones(size), 0.0)
        point = Point(self.start, left[size, size] / 2, left[size, :size], curvature)
        reml = Reml(self._terms, self.rows.objective.coordinates, point, self.n_rows)
        self._n_calls += 1
        return reml.choose(self._strengths, tries_others=self._n_calls == 1), reml.n_spare or 0.0

    def __call__(self, t: np.ndarray) -> Point:
        levels = self.rows.levels
        members, own = levels.members, precisions(t, self.units)
        system = System(levels, self.weighed, by_level := own @ members)
        if not math.isfinite(system.log_det):
            return Point(t, math.inf, 0 * t)
        choice, self.n_spare = self._choose(solved := system.solve(self._crossed))
        if not (choice and choice.least > 0):
            return Point(t, math.inf, 0 * t)
        self.choice, self._strengths = choice, choice.strengths
        self.effects = -solved @ np.append(choice.params - self.start, 1.0)
        self._follows = follows = solved[:, :-1] @ choice.root.T  # The coefficients' errors.
        self._precisions = by_level

        pulls = members * (by_level * self.effects)
        self._gains = gains = pulls @ self.effects / (2 * choice.least)
        bends = pulls @ system.solve(pulls.T) + (through := pulls @ follows) @ through.T
        hessian = (
            self.n_spare / 2 * (np.diag(gains) - bends / choice.least - np.outer(gains, gains))
        )
        # Each level's degrees of freedom. The curvature leaves out what levels share.
        freedom = 1 - by_level * (system.variances + np.einsum("ij,ij->i", follows, follows))
        self.freedom = members @ freedom
        hessian += np.diag(members @ (freedom * (1 - freedom))) / 2
        gradient = (self.n_spare * gains - self.freedom) / 2
        return point_in(t, len(t), choice.value + system.log_det, gradient, hessian)

    def variance_slopes(self) -> np.ndarray:
        """For each factor, the derivative of the coefficients' covariance in its precision's
        logarithm, where that covariance is the identity."""
        follows, members = self._follows, self.rows.levels.members
        moves = np.array([(follows.T * (own * self._precisions)) @ follows for own in members])
        return np.asarray(self._gains[:, None, None] * np.eye(follows.shape[1]) - moves)
