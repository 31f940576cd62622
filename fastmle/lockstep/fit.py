"""One fit of a Lockstep: its steps, and the proof that it may stop."""

import math
from dataclasses import dataclass, field

import numpy as np

from fastmle.lockstep.quadratic import Quadratic
from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.passes.request import Sums
from fastmle.solvers.accuracy import SAFE_ETA_CHANGE, STALE_DRIFT, Accuracy, most_distance
from fastmle.solvers.iterations import relative_gap
from fastmle.solvers.l1.pivoting import pivot
from fastmle.solvers.l1.step import minimise_model
from fastmle.solvers.protocol import Outcome, Stop

# The relative precision of each step. The next pass shows whatever error it leaves.
_PRECISION = 1e-12


@dataclass
class Fit:
    """One member at one alpha, on the columns in play."""

    objective: Objective
    member: int
    accuracy: Accuracy
    point: Point | None = None  # The last point that was evaluated.
    params: np.ndarray = field(default_factory=lambda: np.zeros(0))  # The next to evaluate.
    decrement: float = math.inf
    outcome: Outcome | None = None

    def point_from(self, params: np.ndarray, sums: Sums) -> Point:
        centred = self.objective.coordinates.centred(params)
        point = self.objective.point(params, centred, sums._replace(gradient=sums.gradient.copy()))
        return point if point.lasso is not None else point._replace(lasso=np.zeros(len(params)))

    def step(self, model: Quadratic, point: Point, guess: np.ndarray) -> None:
        factor = model.factor(self.objective)
        quick = None if point.limits else pivot(factor, point, guess)
        self.params, self.decrement = quick or minimise_model(
            factor.hessian, point, guess, _PRECISION
        )
        self.point = point

    def judge(self, model: Quadratic, is_exact: bool) -> None:
        """Set `outcome` if the latest step is proved to be close enough to the optimum."""
        point, curvature = self.point, model.curvature(self.objective)
        assert point is not None
        reach = curvature.rate * float(np.abs(self.params - point.params) @ curvature.extent)
        drift, value = model.drift(point.params) + reach, point.value - self.decrement**2 / 2
        if not (reach < SAFE_ETA_CHANGE and drift < STALE_DRIFT):
            return
        # The step is also wrong by no more than the curvature is, which is a factor of e^drift.
        error = min(
            self.decrement * (math.expm1(drift) + 0.01), most_distance(self.decrement, drift)
        )
        error = 0.0 if is_exact else error
        # Far off, a curvature may underflow. That parameter then takes no step, whatever its slope.
        is_flat = curvature.values.diagonal() <= 0
        if is_flat.any() and point.steepest()[is_flat].any():
            return
        if self.accuracy.is_close(error, value):
            self.outcome = Outcome(Stop.CONVERGED, self.params, value, relative_gap(error, value))
