"""Newton's method with each step found by conjugate gradients: memory grows only as p.

Each step is solved only as closely as the gradient is small, after Dembo, Eisenstat and Steihaug
(1982), "Inexact Newton methods".
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmle.solvers.accuracy import SAFE_ETA_CHANGE, Accuracy
from fastmle.solvers.conjugate_gradients import conjugate_gradients
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.line_search import line_search
from fastmle.solvers.protocol import MatrixFree, Outcome, Start, StepMonitor, Stop

# The error of a step is only estimated, so the aim is this much tighter than the promise.
_MARGIN = 3.0
_LOOSEST = 0.25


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

    def minimise(self, function: MatrixFree, start: Start, monitor: StepMonitor | None) -> Outcome:
        function = function.with_diagonal()
        point = function.evaluate(start.params, hessian=True)
        diagonal = function.diagonal(point)
        if start.params[diagonal.constant].any():
            return self.minimise(
                function, Start(np.where(diagonal.constant, 0.0, start.params)), monitor
            )
        outcome = partial(Outcome, constant=np.flatnonzero(diagonal.constant).tolist())
        accuracy, quadratic = self.accuracy, function.has_constant_hessian
        first, softest, stepped = math.sqrt(2 * max(point.value, 0.0)), 1.0, False
        while True:
            # Early steps need little accuracy, because the quadratic model is still poor.
            slope = math.sqrt(max(0.0, point.gradient @ diagonal.solve(point.gradient)))
            share = 1e-3 if quadratic else min(_LOOSEST, math.sqrt(slope / first) if first else 0.0)
            aim = aim_for(function, accuracy, point.value, first)
            step, error, softest = conjugate_gradients(
                function, point, diagonal, share, aim / 2, softest
            )
            decrement = math.sqrt(max(0.0, -float(point.gradient @ step)))
            gap = relative_gap(math.hypot(decrement, error), point.value)
            if stepped:
                self.trace.record(point.value, gap)
            if self.trace.exhausted:
                close = math.hypot(decrement, error) <= aim
                return outcome(
                    Stop.CONVERGED if close else Stop.MAX_ITER, point.params, point.value, gap
                )

            assert point.curvature is not None
            unit = point.curvature.rate * point.curvature.extent
            changes = [s * unit for s in (step, -diagonal.solve(point.gradient))]
            eta_change = 0.0 if quadratic else max(float(np.abs(c).max()) for c in changes)
            left = error + decrement * min(eta_change, 2.0) / 2
            if left <= aim and (decrement**2 < 1e-3 * point.value or decrement <= aim):
                params, value = point.params + step, point.value - decrement**2 / 2
                stop = Stop.CONVERGED
                if monitor and eta_change > SAFE_ETA_CHANGE and not function.is_penalised:
                    # A separated level has an eta change of 1 or more, and the others of almost 0.
                    # So rounding the changes gives a guess at the separating direction.
                    guesses = [np.round(c) / np.where(unit > 0, unit, 1.0) for c in changes]
                    is_explained = monitor.check_directions(params, [*guesses, step])
                    stop = stop if is_explained else Stop.UNBOUNDED
                return outcome(stop, params, value, relative_gap(left, value), None, decrement)

            new, whole = line_search(function, point, step, hessian=True, safe=False)
            if new is None or new.value >= point.value:
                if accuracy.is_rounding_level:  # Rounding has stopped us: try the ordinary aim.
                    accuracy, stepped = replace(accuracy, is_rounding_level=False), False
                    continue
                return outcome(Stop.STALLED, point.params, point.value, gap)
            point, stepped = new if whole else function.evaluate(new.params, hessian=True), True
            diagonal = diagonal if quadratic else function.diagonal(point)
