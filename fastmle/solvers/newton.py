"""Damped Newton, which takes a Hessian only where that saves time or proves the answer.

The decrement, sqrt(g' H^-1 g), is a step's length in standard errors. The proofs rest on
generalised self-concordance, |l'''| <= M l'': see Bach (2010), "Self-concordant analysis for
logistic regression", and docs/architecture.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.accuracy import SAFE_ETA_CHANGE, STALE_DRIFT, Goal, most_distance
from fastmle.solvers.cholesky import MOST_BLUR, Cholesky
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.lbfgs import Lbfgs, StepRule, free_step
from fastmle.solvers.line_search import lengthen, line_search
from fastmle.solvers.protocol import Function, Outcome, Start, StepMonitor, Stop

# A search for a longer step takes about ten passes, so it is tried once in so many steps.
_WAIT = 6
# The most that float32 products may put into the reported objective, relatively.
VALUE_ERROR = 2e-9


class Step(NamedTuple):
    """A proposed step, and the three measures of its length. See `Cholesky.eta_changes`."""

    vector: np.ndarray
    decrement: float
    eta_change: float
    eta_change_bound: float
    exact: bool  # Whether it comes from a Hessian of all the rows, at this very point.

    @classmethod
    def propose(cls, point: Point, lbfgs: Lbfgs, exact: bool, rule: StepRule = free_step) -> "Step":
        vector, decrement = rule(lbfgs, point)
        eta_change, bound = lbfgs.cholesky.eta_changes(vector)
        # An error in the Hessian spoils a step just as a change of curvature along it does.
        return cls(vector, decrement, eta_change + 2 * lbfgs.cholesky.blur, bound, exact)

    @property
    def safe(self) -> bool:
        return self.exact and self.eta_change_bound < SAFE_ETA_CHANGE

    def checked(
        self, monitor: StepMonitor | None, point: Point, cholesky: Cholesky
    ) -> "Step | Stop":
        """The step with its eta change measured, if that is in doubt, or a reason to stop."""
        if not (self.exact and monitor):
            return self
        if not monitor.check_conditioning(cholesky):
            return Stop.ILL_CONDITIONED
        # A step that gains almost nothing but may go far means separation, or a far-out row.
        stalled = monitor.stall_decrement if self.eta_change > SAFE_ETA_CHANGE / 2 else 1e-3
        if self.safe or not self.decrement < stalled:
            return self
        bound = monitor.check_step(point.params, self.vector)
        if bound is None:
            return Stop.DIVERGING
        return self._replace(eta_change=min(self.eta_change, bound), eta_change_bound=bound)


@dataclass(frozen=True)
class Newton:
    goal: Goal
    trace: Trace
    rule: StepRule = free_step
    # False saves a pass where a trial has no Hessian. No wall may then lie in a safe step's way.
    tries_safe_steps: bool = True

    def minimise(self, function: Function, start: Start, monitor: StepMonitor | None) -> Outcome:
        lbfgs, precise = start.lbfgs, function
        function = function.narrowed() if start.is_narrow else function
        point = first_point(function, start, not lbfgs or _too_slow(function, lbfgs.contraction))
        last: Step | None = None
        n_waits = 0
        while True:
            exact = point.curvature is not None
            lbfgs = Lbfgs(Cholesky(point)) if exact or not lbfgs else lbfgs
            if exact and lbfgs.cholesky.blur > MOST_BLUR:
                function, point = precise, precise.evaluate(point.params, hessian=True)
                continue
            step = Step.propose(point, lbfgs, exact, self.rule)
            gap, cholesky = (
                relative_gap(step.decrement, point.value),
                lbfgs.cholesky if exact else None,
            )
            here = Outcome(Stop.MAX_ITER, point.params, point.value, gap, cholesky)
            if last:
                self.trace.record(point.value, gap)

            # Between safe steps the curvature barely changes, so there is nothing new to check.
            is_calm = last and last.safe and step.safe
            verdict = step.checked(None if is_calm else monitor, point, lbfgs.cholesky)
            if isinstance(verdict, Stop):
                return here._replace(stop=verdict)
            is_held_back = verdict is not step and not verdict.safe and verdict.eta_change > 0.25
            step = verdict
            if self._is_last(point, lbfgs, step, last, must_prove=monitor is not None):
                if not self.trace.exhausted:
                    return _take_last(point, step, cholesky)
                if self.goal.is_close(step.decrement, point.value):
                    return here._replace(stop=Stop.CONVERGED)
            if self.trace.exhausted:
                return here

            lbfgs.contraction = _contraction(lbfgs, step, last)
            hessian = self._wants_hessian(function, point, lbfgs, step)
            if start.null_rows and not last and not step.safe:
                # This step is least squares on the labels, and always too short. Divided by
                # 1 - R^2 it is Fisher's discriminant, which saves an iteration or two.
                unexplained = max(1 - step.decrement**2 / start.null_rows, 1 / 3)
                step = step._replace(vector=step.vector / unexplained)
            new: Point | None
            if step.safe and not self.tries_safe_steps:
                new, whole = function.evaluate(point.params + step.vector, hessian), True
            else:
                new, whole = line_search(function, point, step.vector, hessian, step.safe)
            if new is None and exact:
                return here._replace(stop=Stop.STALLED)
            if new and is_held_back and monitor and monitor.may_lengthen and not n_waits:
                changes = lbfgs.cholesky.rate * np.abs(step.vector * lbfgs.cholesky.extent)
                if longer := lengthen(function, new, step.vector, changes):
                    new, whole = longer, False
                n_waits = _WAIT
            n_waits = max(0, n_waits - 1)
            if new is None or not whole or (hessian and new.curvature is None):
                new = function.evaluate((new or point).params, hessian=True)
            if new.curvature is None:
                lbfgs.learn(new.params - point.params, new.gradient - point.gradient)
            point, last = new, step

    def _is_last(
        self, point: Point, lbfgs: Lbfgs, step: Step, last: Step | None, must_prove: bool
    ) -> bool:
        goal = self.goal
        if not step.exact:
            if goal.needs_hessian or not lbfgs.drift < STALE_DRIFT:
                return False
            # All the rows have more curvature than a sample of them, so the bound still holds.
            bound = most_distance(self.rule(Lbfgs(lbfgs.cholesky), point)[1], lbfgs.drift)
            return goal.is_close(bound, point.value)
        # A lasso's columns may be dependent. Its solver checks those that are in use.
        is_singular = point.lasso is None and lbfgs.cholesky.damping
        if must_prove and (is_singular or not step.safe):
            return False
        # A safe step at least quarters the decrement, unless only rounding is left.
        if last and last.safe and step.decrement > last.decrement / 2:
            return goal.is_close(step.decrement, point.value)
        # The value after the last step is not summed, but is taken from the Hessian.
        error = lbfgs.cholesky.blur * step.decrement**2
        if must_prove and error > VALUE_ERROR * max(point.value, 0.0):
            return False
        return goal.excess_ratio(step.decrement, step.eta_change, point.value) <= 1

    def _wants_hessian(self, function: Function, point: Point, lbfgs: Lbfgs, step: Step) -> bool:
        if _too_slow(function, lbfgs.contraction):
            return True
        if not self.goal.needs_hessian:
            return lbfgs.drift + step.eta_change >= STALE_DRIFT
        # Take the Hessian only when the next pass is likely to be the last. The forecast is
        # pessimistic, so allow a 10% margin, unless a wasted Hessian would cost four gradient
        # passes or more.
        margin = 1.1 if function.hessian_cost < 4 else 0.75
        excess = self.goal.excess_ratio(step.decrement, step.eta_change, point.value)
        return excess * lbfgs.contraction / (2 if step.exact else 1) < margin


def first_point(function: Function, start: Start, hessian: bool) -> Point:
    """Evaluate the start, or fall back: a sample's may be ruinous for a far-out row it lacked."""
    params, fallback = start.params, start.fallback
    if fallback is None:
        return function.evaluate(params, hessian)
    point = function.evaluate(params, hessian, trial=True)
    if point.value < fallback.ceiling:
        return point
    point, step = function.evaluate(fallback.params), params - fallback.params
    if point.descent(step) < 0:
        point = line_search(function, point, step, False, False)[0] or point
    return function.evaluate(point.params, hessian=True)


def _take_last(point: Point, step: Step, cholesky: Cholesky | None) -> Outcome:
    """Take the last step without a pass, because the quadratic model now holds."""
    value = point.value - step.decrement**2 / 2
    gap = relative_gap(step.decrement * (step.eta_change / 2 if step.exact else 1), value)
    return Outcome(Stop.CONVERGED, point.params + step.vector, value, gap, cholesky, step.decrement)


def _contraction(lbfgs: Lbfgs, step: Step, last: Step | None) -> float:
    """The share of the error that the next step is expected to leave, without a new Hessian."""
    if step.exact:
        return min(1.0, step.eta_change)
    if last and not last.exact:
        return step.decrement / last.decrement if last.decrement else 1.0
    return lbfgs.contraction


def _too_slow(function: Function, contraction: float) -> bool:
    """Whether passes that each leave this share of the error lose to passes with a Hessian."""
    if function.hessian_cost <= 1 or function.has_constant_hessian:
        return True
    return bool(contraction > min(0.6, 0.1 ** (1 / function.hessian_cost)))
