"""Damped Newton, which takes a Hessian only where that saves time or proves the answer.

With an L1 penalty it is proximal Newton, and only the lbfgs's step differs.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.lbfgs import Lbfgs
from fastmle.solvers.line_search import Function, line_search
from fastmle.solvers.protocol import Outcome, Stop, Trace, relative_gap

# An exact Newton step that moves no linear predictor this far lowers the loss, and proves that the
# optimum is finite. Under separation every step moves some row by about 1.
SAFE_MOVE = 0.5
# A Hessian says little about a point further away than this.
_STALE_DRIFT = 2.0
# A decrement that is good enough even where the fit is perfect, and the objective 0.
_ROUNDING = 1e-10


class Goal(Protocol):
    @property
    def needs_hessian(self) -> bool:
        """Whether the last step must be exact."""

    def excess_ratio(self, decrement: float, move: float, value: float) -> float:
        """How many times too long an exact step is to be the last. It scales with the step."""

    def is_close(self, decrement: float, value: float) -> bool:
        """Whether a point at this distance is good enough as it is."""


@dataclass(frozen=True)
class Accuracy:
    """What a finished fit promises."""

    gap: float  # Of the objective, relatively.
    decrement: float  # The distance from the optimum, in standard errors.
    move: float  # Of the last step. Its Hessian gives standard errors good to half of this.
    needs_hessian: bool
    is_rounding_level: bool = False

    def _distance(self, value: float) -> float:
        return max(_ROUNDING, min(self.decrement, math.sqrt(self.gap * max(value, 0.0))))

    def excess_ratio(self, decrement: float, move: float, value: float) -> float:
        # The curvature changes by at most the move, so a step leaves decrement * move / 2.
        return max(move / self.move, math.sqrt(decrement * move / 2 / self._distance(value)))

    def is_close(self, decrement: float, value: float) -> bool:
        return decrement <= self._distance(value)


class StepMonitor(Protocol):
    """The checks on an exact step that need more than the objective's derivatives."""

    @property
    def idle(self) -> float:
        """A decrement of about one standard error."""

    def is_ill_conditioned(self, cholesky: Cholesky) -> bool: ...

    def true_reach(self, params: np.ndarray, step: np.ndarray) -> float | None:
        """How far the step really moves rows that matter, or None if it leads to infinity."""


class Step(NamedTuple):
    """A proposed step, and the three measures of its length."""

    vector: np.ndarray
    decrement: float
    move: float
    reach: float
    exact: bool

    @classmethod
    def propose(cls, point: Point, lbfgs: Lbfgs, exact: bool, quadratic: bool) -> "Step":
        vector, decrement = lbfgs.propose(point)
        if quadratic:  # No move changes the curvature.
            return cls(vector, decrement, 0.0, 0.0, exact)
        return cls(vector, decrement, *lbfgs.cholesky.moves(vector), exact)

    @property
    def safe(self) -> bool:
        return self.exact and self.reach < SAFE_MOVE

    def watched(self, monitor: StepMonitor, point: Point, cholesky: Cholesky) -> "Step | Stop":
        """The step with its reach measured, if that is in doubt, or a reason to stop."""
        if not self.exact:
            return self
        if monitor.is_ill_conditioned(cholesky):
            return Stop.ILL_CONDITIONED
        # A step that gains almost nothing yet may go far: separation, or a far-out row.
        idle = self.decrement < (monitor.idle if self.move > SAFE_MOVE / 2 else 1e-3)
        if self.safe or not idle:
            return self
        reach = monitor.true_reach(point.params, self.vector)
        if reach is None:
            return Stop.DIVERGING
        return self._replace(move=min(self.move, reach), reach=reach)


class FallbackStart(NamedTuple):
    """Where to go back towards, from a start whose objective is over `ceiling`."""

    params: np.ndarray
    ceiling: float


@dataclass
class Newton:
    function: Function
    goal: Goal
    trace: Trace
    hessian_cost: float
    quadratic: bool
    monitor: StepMonitor | None = None  # Without one, the function must have a finite optimum.
    # The number of rows, if the start is the null model of two classes.
    null_rows: int | None = None
    fallback: FallbackStart | None = None

    def _begin(self, params: np.ndarray, hessian: bool) -> Point:
        """A start from a sample may be ruinous for a far-out row that the sample lacked."""
        function, fallback = self.function, self.fallback
        if fallback is None or params is fallback.params:
            return function.evaluate(params, hessian)
        point = function.evaluate(params, hessian, trial=True)
        if point.value < fallback.ceiling:
            return point
        point, step = function.evaluate(fallback.params), params - fallback.params
        if point.descent(step) < 0:
            point = line_search(function, point, step, False, False)[0] or point
        return function.evaluate(point.params, hessian=True)

    def minimise(self, params: np.ndarray, lbfgs: Lbfgs | None) -> Outcome:
        """`lbfgs` stands in for the Hessian for as long as it serves."""
        point = self._begin(params, not lbfgs or self._too_slow(lbfgs.contraction))
        last: Step | None = None
        while True:
            exact = point.hessian is not None
            lbfgs = Lbfgs(Cholesky(point)) if exact or not lbfgs else lbfgs
            step = Step.propose(point, lbfgs, exact, self.quadratic)
            gap, cholesky = (
                relative_gap(step.decrement, point.value),
                lbfgs.cholesky if exact else None,
            )
            here = Outcome(Stop.MAX_ITER, point.params, point.value, gap, cholesky)
            if last:
                self.trace.record(point.value, gap)

            # Between safe steps the curvature barely changes, so there is nothing new to see.
            monitor = None if last and last.safe and step.safe else self.monitor
            verdict = step.watched(monitor, point, lbfgs.cholesky) if monitor else step
            if isinstance(verdict, Stop):
                return here._replace(stop=verdict)
            step = verdict
            if self._is_last(point, lbfgs, step, last):
                if not self.trace.exhausted:
                    return self._take_last(point, step, cholesky)
                if self.goal.is_close(step.decrement, point.value):
                    return here._replace(stop=Stop.CONVERGED)
            if self.trace.exhausted:
                return here

            hessian = self._wants_hessian(point, lbfgs, step, last)
            if self.null_rows and not last and not step.safe:
                # This step is least squares on the labels, and always short. Over 1 - R^2 it is
                # Fisher's discriminant, which saves an iteration or two.
                unexplained = max(1 - step.decrement**2 / self.null_rows, 1 / 3)
                step = step._replace(vector=step.vector / unexplained)
            new, whole = line_search(self.function, point, step.vector, hessian, step.safe)
            if new is None and exact:
                return here._replace(stop=Stop.STALLED)
            if new is None or not whole:
                new = self.function.evaluate((new or point).params, hessian=True)
            if new.hessian is None:
                lbfgs.learn(new.params - point.params, new.gradient - point.gradient)
            point, last = new, step

    def _is_last(self, point: Point, lbfgs: Lbfgs, step: Step, last: Step | None) -> bool:
        goal = self.goal
        if not step.exact:
            bounded = not goal.needs_hessian and lbfgs.drift < _STALE_DRIFT
            return bounded and goal.is_close(lbfgs.decrement_bound(point), point.value)
        if self.monitor and (lbfgs.cholesky.damping or not step.safe):
            return False
        # A safe step at least quarters the decrement, unless only rounding is left.
        if last and last.safe and step.decrement > last.decrement / 2:
            return goal.is_close(step.decrement, point.value)
        return goal.excess_ratio(step.decrement, step.move, point.value) <= 1

    @staticmethod
    def _take_last(point: Point, step: Step, cholesky: Cholesky | None) -> Outcome:
        """It needs no pass, as the quadratic model now holds."""
        value = point.value - step.decrement**2 / 2
        gap = relative_gap(step.decrement * (step.move / 2 if step.exact else 1), value)
        return Outcome(
            Stop.CONVERGED, point.params + step.vector, value, gap, cholesky, step.decrement
        )

    def _too_slow(self, contraction: float) -> bool:
        """Whether passes that each leave this share of the error lose to ones with a Hessian."""
        if self.hessian_cost <= 1 or self.quadratic:
            return True
        return bool(contraction > min(0.6, 0.1 ** (1 / self.hessian_cost)))

    def _wants_hessian(self, point: Point, lbfgs: Lbfgs, step: Step, last: Step | None) -> bool:
        if step.exact:
            lbfgs.contraction = min(1.0, step.move)
        elif last and not last.exact:
            lbfgs.contraction = step.decrement / last.decrement if last.decrement else 1.0
        if self._too_slow(lbfgs.contraction):
            return True
        if not self.goal.needs_hessian:
            return lbfgs.drift + step.move >= _STALE_DRIFT
        # The forecast errs high. A last pass that falls short is wasted, so a dear one waits.
        margin = 1.1 if self.hessian_cost < 4 else 0.75
        excess_ratio = self.goal.excess_ratio(step.decrement, step.move, point.value)
        return excess_ratio * lbfgs.contraction / (2 if step.exact else 1) < margin
