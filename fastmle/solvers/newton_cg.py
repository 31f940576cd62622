"""Newton's method with each step found by conjugate gradients: memory grows only as p.

Each step is solved only as closely as the gradient is small, after Dembo, Eisenstat and Steihaug
(1982), "Inexact Newton methods".
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.accuracy import SAFE_ETA_CHANGE, Accuracy
from fastmle.solvers.conjugate_gradients import DEPENDENT, CgStep, conjugate_gradients, find_softest
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.line_search import lengthen, line_search
from fastmle.solvers.protocol import MatrixFree, Outcome, Start, StepMonitor, Stop

# The error of a step is only estimated, so the aim is this much tighter than the promise.
_MARGIN = 3.0
_LOOSEST = 0.25
# A ridge bounds the error. If the bound's square misses by more than this factor, finding the
# softest direction is cheaper than solving until it holds.
_WORTH_SOLVING = 1e6
# A gradient cannot be counted on to fall below this share of the root of the first deviance.
_ROUNDING_LEVEL = 1e-12
# If more searches than this find no minimum, a stalled step is taken to go on for ever.
_MOST_FUTILE = 1
# A long step with a decrement under this is searched along once, before the end is near.
_STALLED = 0.03
# A direction with less curvature than this, beside the diagonal's, may be a separating one.
_SOFT = 1e-5
# A diagonal is taken again once the steps' eta changes since the last one add up to this.
# A rough solve takes too few steps to gain by keeping one.
_STALE_DRIFT = 0.05


def aim_for(function: MatrixFree, accuracy: Accuracy, value: float, first: float) -> float:
    """The decrement to stop at. `first` is the scale of the first one."""
    value = max(value, 0.0)
    sigma = accuracy.standard_error(value)
    aim = math.sqrt(accuracy.gap * value)
    if accuracy.is_rounding_level:
        aim = min(aim, 1e-7 * sigma)
    elif not function.is_penalised:
        aim = min(aim, accuracy.decrement * sigma)
    return max(aim / _MARGIN, 1e-13 * first)


@dataclass(frozen=True)
class NewtonCg:
    accuracy: Accuracy
    trace: Trace
    can_hand_over: bool = False  # Whether Newton will take over from a stop that is UNPROVEN.

    def minimise(self, function: MatrixFree, start: Start, monitor: StepMonitor | None) -> Outcome:
        function = function.with_diagonal()
        run = _Run(self, function, monitor, function.evaluate(start.params, hessian=True))
        constant = run.diagonal.constant
        if start.params[constant].any():
            return self.minimise(function, Start(np.where(constant, 0.0, start.params)), monitor)
        outcome = run.minimise()
        return outcome._replace(
            constant=np.flatnonzero(constant).tolist(), may_hide_aliases=run.may_hide_aliases
        )


@dataclass
class _Run:
    solver: NewtonCg
    function: MatrixFree
    monitor: StepMonitor | None
    point: Point

    def __post_init__(self) -> None:
        self.accuracy, self.sharpen = self.solver.accuracy, self.function.sharpener()
        self._precondition()
        self.first, self.softest = math.sqrt(2 * max(self.point.value, 0.0)), 1.0
        self.is_probed = self.is_dependent = self.is_blurred = self.may_hide_aliases = False

    def _precondition(self) -> None:
        self.diagonal = self.closest = self.function.diagonal(self.point)
        self.drift = 0.0
        if self.sharpen:
            self.closest = self.sharpen(self.diagonal, self.point)

    def _aim(self) -> float:
        return aim_for(self.function, self.accuracy, self.point.value, self.first)

    def _solve(self) -> CgStep:
        # Early steps need little accuracy, because the quadratic model is still poor.
        gradient, share = self.point.gradient, 1e-3
        if not self.function.has_constant_hessian:
            slope = math.sqrt(max(0.0, gradient @ self.closest.solve(gradient)))
            share = min(_LOOSEST, math.sqrt(slope / self.first) if self.first else 0.0)
        found = conjugate_gradients(
            self.function, self.point, self.closest, share, self._aim() / 2, self.softest
        )
        # Only columns that are nearly dependent, and not exactly, give a gradient such a part.
        self.is_blurred |= found.softest < min(self.softest, DEPENDENT)
        self.softest = found.softest
        return found

    def _is_proven(self, found: CgStep) -> bool:
        """Whether no direction is softer than the estimate of the step's error takes it to be.

        If one is, `softest` is lowered, so that the next step goes further.
        """
        if self.is_probed or not self.accuracy.needs_proof:
            return True
        if (ridge := self.function.ridge) is not None:
            bound = float(found.residual @ self.diagonal.floor(ridge).solve(found.residual))
            if (excess := self.accuracy.ridge_excess(bound, self.point.value)) <= 1:
                return True
            if excess <= _WORTH_SOLVING:
                self.softest = min(self.softest, found.square / bound)
                return False
        self.is_probed, softest = True, find_softest(self.function, self.point, self.closest)
        self.is_dependent = softest is None
        # Exact aliases do no harm. Near ones show in a gradient that does not fall to rounding.
        floor = (_ROUNDING_LEVEL * self.first / self._aim()) ** 2 if self.first else 1.0
        self.softest = min(self.softest, softest or floor)
        return found._replace(softest=self.softest).error <= self._aim()

    def _is_separated(self, step: np.ndarray, unit: np.ndarray) -> bool:
        """Test for separation: a separated level's eta change is 1 or more, others' almost 0."""
        function = self.function
        if not (self.monitor and self.accuracy.needs_proof):
            return False
        if function.is_penalised or function.has_constant_hessian:
            return False
        steps = step, -self.diagonal.solve(self.point.gradient)
        guesses = [np.round(step * unit) / np.where(unit > 0, unit, 1.0) for step in steps]
        guesses.append(np.where(np.abs(step * unit) > 0.05, step, 0.0))
        return self.monitor.check_directions(self.point.params, guesses, step)

    def _verdict(self, found: CgStep, unit: np.ndarray) -> Stop | None:
        """Decide whether to stop after a short step. None means that more steps are needed."""
        monitor, can_hand_over = self.monitor, self.solver.can_hand_over
        is_free = not self.function.is_penalised
        is_separated = monitor is not None and monitor.is_separated
        if self.is_blurred and can_hand_over and is_free and not is_separated:
            return Stop.UNPROVEN
        was_probed, is_proven = self.is_probed, self._is_proven(found)
        # Rows that are far along a separating direction leave it no curvature, so no step shows it.
        is_soft = self.is_probed and not was_probed and (self.is_dependent or self.softest < _SOFT)
        if is_soft and self._is_separated(found.step, unit):
            return Stop.DIVERGING
        if self.is_dependent and is_free and monitor:
            self.may_hide_aliases = monitor.has_aliases
            if self.may_hide_aliases and can_hand_over:
                return Stop.UNPROVEN  # Newton can name them.
            if not (self.may_hide_aliases or is_separated):
                return Stop.UNBOUNDED
        elif self.is_dependent and can_hand_over and not is_proven:
            return Stop.UNPROVEN
        return Stop.CONVERGED if is_proven else None

    def minimise(self) -> Outcome:
        function, trace, stepped, n_futile = self.function, self.solver.trace, False, 0
        has_tried = False
        while True:
            found, point, aim = self._solve(), self.point, self._aim()
            step, decrement = found.step, math.sqrt(max(0.0, -float(point.gradient @ found.step)))
            gap = relative_gap(math.hypot(decrement, found.error), point.value)
            here = Outcome(Stop.MAX_ITER, point.params, point.value, gap)
            if stepped:
                trace.record(point.value, gap)
            if self.solver.can_hand_over and not found.is_finished and found.error > aim:
                return here._replace(stop=Stop.UNPROVEN)

            assert point.curvature is not None
            unit = point.curvature.rate * point.curvature.extent
            changes = np.abs(step * unit)
            steepest = np.abs(self.diagonal.solve(point.gradient) * unit)
            eta_change = float(np.maximum(changes, steepest).max(initial=0.0))
            change = eta_change + self.accuracy.steepness * decrement
            left = found.error + decrement * min(change, 2.0) / 2
            is_close = left <= aim and (decrement**2 < 1e-3 * point.value or decrement <= aim)
            if trace.exhausted:
                is_close, left = math.hypot(decrement, found.error) <= aim, aim
            value = point.value - decrement**2 / 2
            last = Outcome(
                Stop.CONVERGED,
                point.params + step,
                value,
                relative_gap(left, value),
                None,
                decrement,
            )

            # A small decrement also occurs under separation, and beside a far-out row.
            is_held_back = False
            is_early = (
                not has_tried
                and decrement < _STALLED
                and changes.max(initial=0.0) > SAFE_ETA_CHANGE
            )
            is_due = (
                (is_close or is_early)
                if self.accuracy.needs_proof
                else (is_early and not is_close and self.solver.can_hand_over)
            )
            if is_due and changes.sum() + eta_change >= SAFE_ETA_CHANGE:
                is_held_back = self._reach(step, unit) >= SAFE_ETA_CHANGE
            if is_held_back and self._is_separated(step, unit):
                return here._replace(stop=Stop.DIVERGING)
            if is_close and not is_held_back and (stop := self._verdict(found, unit)):
                is_taken = stop is Stop.CONVERGED and not trace.exhausted
                return last if is_taken else here._replace(stop=stop)
            if trace.exhausted:
                return here

            if is_held_back and changes.max() < SAFE_ETA_CHANGE <= steepest.max():
                step = np.where(
                    steepest < SAFE_ETA_CHANGE, step, -self.diagonal.solve(point.gradient)
                )
                changes = np.abs(step * unit)
            self.drift += float(changes.max(initial=0.0))
            is_stale = is_held_back or self.drift > _STALE_DRIFT or not self.accuracy.needs_proof
            new, whole = line_search(function, point, step, hessian=is_stale, safe=False)
            if new and is_held_back:
                longer = lengthen(function, new, step, changes)
                n_futile, has_tried = n_futile + (is_close and not longer), True
                if n_futile > _MOST_FUTILE and not function.is_penalised:
                    return here._replace(stop=Stop.UNBOUNDED)
                new, whole = (longer, False) if longer else (new, whole)
            if new is None or (
                new.value >= point.value and not (is_close or self._is_gaining(new))
            ):
                if not self.accuracy.is_rounding_level:
                    return here._replace(stop=Stop.UNPROVEN if self.is_dependent else Stop.STALLED)
                # Rounding has stopped us: try the ordinary aim.
                self.accuracy, stepped = replace(self.accuracy, is_rounding_level=False), False
                continue
            self.point, stepped = (
                new if whole else function.evaluate(new.params, hessian=True),
                True,
            )
            if self.point.curvature is None:
                self.point = self.point._replace(curvature=point.curvature)
            elif not function.has_constant_hessian:
                self._precondition()

    def _reach(self, step: np.ndarray, unit: np.ndarray) -> float:
        """The step's eta change. Its solve may have neglected a row that is far out, so the
        diagonal's step is measured too where that could be long."""
        params, steepest = self.point.params, -self.diagonal.solve(self.point.gradient)
        reach = self.function.eta_change(params, step)
        if reach < SAFE_ETA_CHANGE and np.abs(steepest * unit).max() >= SAFE_ETA_CHANGE:
            return self.function.eta_change(params, steepest)
        return reach

    def _is_gaining(self, new: Point) -> bool:
        """Near the optimum the value is all rounding, but the gradient still shows progress."""
        old, now = (
            point.gradient @ self.diagonal.solve(point.gradient) for point in (self.point, new)
        )
        return bool(now < old / 4)
