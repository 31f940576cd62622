"""Damped Newton, which takes a Hessian only where that saves time or proves the answer.

With an L1 penalty it is proximal Newton, and only the guide's step differs.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.cholesky import Metric
from fastmle.solvers.lbfgs import QuasiNewton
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

    def shortfall(self, decrement: float, move: float, value: float) -> float:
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

    def shortfall(self, decrement: float, move: float, value: float) -> float:
        # The curvature changes by at most the move, so a step leaves decrement * move / 2.
        return max(move / self.move, math.sqrt(decrement * move / 2 / self._distance(value)))

    def is_close(self, decrement: float, value: float) -> bool:
        return decrement <= self._distance(value)


class Watcher(Protocol):
    """The checks on an exact step that need more than the objective's derivatives."""

    @property
    def idle(self) -> float:
        """A decrement of about one standard error."""

    def is_ill_conditioned(self, metric: Metric) -> bool: ...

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
    def propose(cls, point: Point, guide: QuasiNewton, exact: bool, quadratic: bool) -> "Step":
        vector, decrement = guide.propose(point)
        if quadratic:  # No move changes the curvature.
            return cls(vector, decrement, 0.0, 0.0, exact)
        return cls(vector, decrement, *guide.metric.moves(vector), exact)

    @property
    def safe(self) -> bool:
        return self.exact and self.reach < SAFE_MOVE

    def watched(self, watcher: Watcher, point: Point, metric: Metric) -> "Step | Stop":
        """The step with its reach measured, if that is in doubt, or a reason to stop."""
        if not self.exact:
            return self
        if watcher.is_ill_conditioned(metric):
            return Stop.ILL_CONDITIONED
        # A step that gains almost nothing yet may go far: separation, or a far-out row.
        idle = self.decrement < (watcher.idle if self.move > SAFE_MOVE / 2 else 1e-3)
        if self.safe or not idle:
            return self
        reach = watcher.true_reach(point.params, self.vector)
        if reach is None:
            return Stop.DIVERGING
        return self._replace(move=min(self.move, reach), reach=reach)


class Retreat(NamedTuple):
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
    watcher: Watcher | None = None  # Without one, the function must have a finite optimum.
    # The number of rows, if the start is the null model of two classes.
    null_rows: int | None = None
    retreat: Retreat | None = None

    def _begin(self, params: np.ndarray, hessian: bool) -> Point:
        """A start from a sample may be ruinous for a far-out row that the sample lacked."""
        function, retreat = self.function, self.retreat
        if retreat is None or params is retreat.params:
            return function.evaluate(params, hessian)
        point = function.evaluate(params, hessian, trial=True)
        if point.value < retreat.ceiling:
            return point
        point, step = function.evaluate(retreat.params), params - retreat.params
        if point.descent(step) < 0:
            point = line_search(function, point, step, False, False)[0] or point
        return function.evaluate(point.params, hessian=True)

    def minimise(self, params: np.ndarray, guide: QuasiNewton | None) -> Outcome:
        """`guide` stands in for the Hessian for as long as it serves."""
        point = self._begin(params, not guide or self._too_slow(guide.contraction))
        last: Step | None = None
        while True:
            exact = point.hessian is not None
            guide = QuasiNewton(Metric(point)) if exact or not guide else guide
            step = Step.propose(point, guide, exact, self.quadratic)
            gap, metric = relative_gap(step.decrement, point.value), guide.metric if exact else None
            here = Outcome(Stop.MAX_ITER, point.params, point.value, gap, metric)
            if last:
                self.trace.record(point.value, gap)

            # Between safe steps the curvature barely changes, so there is nothing new to see.
            watcher = None if last and last.safe and step.safe else self.watcher
            verdict = step.watched(watcher, point, guide.metric) if watcher else step
            if isinstance(verdict, Stop):
                return here._replace(stop=verdict)
            step = verdict
            if self._is_last(point, guide, step, last):
                if not self.trace.exhausted:
                    return self._take_last(point, step, metric)
                if self.goal.is_close(step.decrement, point.value):
                    return here._replace(stop=Stop.CONVERGED)
            if self.trace.exhausted:
                return here

            hessian = self._wants_hessian(point, guide, step, last)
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
                guide.learn(new.params - point.params, new.gradient - point.gradient)
            point, last = new, step

    def _is_last(self, point: Point, guide: QuasiNewton, step: Step, last: Step | None) -> bool:
        goal = self.goal
        if not step.exact:
            bounded = not goal.needs_hessian and guide.drift < _STALE_DRIFT
            return bounded and goal.is_close(guide.decrement_bound(point), point.value)
        if self.watcher and (guide.metric.damping or not step.safe):
            return False
        # A safe step at least quarters the decrement, unless only rounding is left.
        if last and last.safe and step.decrement > last.decrement / 2:
            return goal.is_close(step.decrement, point.value)
        return goal.shortfall(step.decrement, step.move, point.value) <= 1

    @staticmethod
    def _take_last(point: Point, step: Step, metric: Metric | None) -> Outcome:
        """It needs no pass, as the quadratic model now holds."""
        value = point.value - step.decrement**2 / 2
        gap = relative_gap(step.decrement * (step.move / 2 if step.exact else 1), value)
        return Outcome(
            Stop.CONVERGED, point.params + step.vector, value, gap, metric, step.decrement
        )

    def _too_slow(self, contraction: float) -> bool:
        """Whether passes that each leave this share of the error lose to ones with a Hessian."""
        if self.hessian_cost <= 1 or self.quadratic:
            return True
        return bool(contraction > min(0.6, 0.1 ** (1 / self.hessian_cost)))

    def _wants_hessian(
        self, point: Point, guide: QuasiNewton, step: Step, last: Step | None
    ) -> bool:
        if step.exact:
            guide.contraction = min(1.0, step.move)
        elif last and not last.exact:
            guide.contraction = step.decrement / last.decrement if last.decrement else 1.0
        if self._too_slow(guide.contraction):
            return True
        if not self.goal.needs_hessian:
            return guide.drift + step.move >= _STALE_DRIFT
        # The forecast errs high. A last pass that falls short is wasted, so a dear one waits.
        margin = 1.1 if self.hessian_cost < 4 else 0.75
        shortfall = self.goal.shortfall(step.decrement, step.move, point.value)
        return shortfall * guide.contraction / (2 if step.exact else 1) < margin
