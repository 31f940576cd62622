"""Newton-CG with an L1 penalty, for more non-zero parameters than a Hessian could hold.

Each step fixes the signs, so that the penalty is linear, and holds at 0 whatever would cross it.
The projection is that of Andrew and Gao (2007), "Scalable training of L1-regularized log-linear
models".
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.conjugate_gradients import conjugate_gradients
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.l1.duality import LEAST_GAP, gap_bound
from fastmle.solvers.line_search import VALUE_NOISE, lengthen
from fastmle.solvers.newton_cg import aim_for
from fastmle.solvers.protocol import MatrixFree, Outcome, Start, StepMonitor, Stop

# Damping, as a share of the diagonal. Dependent columns would otherwise give endless steps.
_FIRST_DAMPING, _LEAST_DAMPING = 0.1, 1e-10
_ARMIJO, _MOST_TRIALS = 1e-3, 30
# The solver gives up once more than this many steps in a row fail to halve the gap's bound.
_MOST_FUTILE = 8


@dataclass(frozen=True)
class OrthantNewton:
    accuracy: Accuracy
    trace: Trace

    def _search(
        self, function: MatrixFree, point: Point, step: np.ndarray
    ) -> tuple[Point | None, int]:
        """Halve a step until its projection lowers the objective. Also count the halvings."""
        assert point.lasso is not None
        steepest = point.steepest()
        signs = np.sign(np.where(point.params == 0, -steepest, point.params))
        for trial in range(_MOST_TRIALS):
            params = point.params + step / 2**trial
            params[(point.lasso > 0) & (params * signs <= 0)] = 0.0
            params = point.limits.project(params) if point.limits else params
            new = function.evaluate(params, hessian=not trial, trial=True)
            expected = min(0.0, steepest @ (params - point.params))
            # A gain that is lost in the value's rounding still shows in the subgradient.
            noise = VALUE_NOISE * (point.value + function.saturated)
            is_hidden = -expected < noise and new.value <= point.value + noise
            if new.value < point.value + _ARMIJO * expected or (is_hidden and not trial):
                return (function.evaluate(params, hessian=True) if trial else new), trial
        return None, _MOST_TRIALS

    def minimise(self, function: MatrixFree, start: Start, monitor: StepMonitor | None) -> Outcome:
        function, accuracy = (
            function.with_diagonal(),
            replace(self.accuracy, is_rounding_level=False),
        )
        point, damping = function.evaluate(start.params, hessian=True), _FIRST_DAMPING
        first, least, n_futile = math.sqrt(2 * max(point.value, 0.0)), math.inf, 0
        while True:
            steepest, diagonal = point.steepest(), function.diagonal(point)
            face = (steepest != 0) | ~point.is_cornered
            aim = aim_for(function, accuracy, point.value, first)
            signed = point._replace(gradient=steepest)
            ridge = damping * function.restrict(diagonal.squares.ravel())
            found = conjugate_gradients(
                function,
                signed,
                diagonal.on(face),
                0.1,
                0.0 if least < math.inf else aim / 4,
                softest=1.0,
                damping=ridge,
            )
            step = found.step
            distance = math.hypot(math.sqrt(max(0.0, -float(steepest @ step))), found.error)
            here = Outcome(
                Stop.CONVERGED, point.params, point.value, relative_gap(distance, point.value)
            )
            # Damping hides the distance along soft directions, so more of it tightens the aim.
            is_close = distance <= aim * min(1.0, math.sqrt(1e-3 / damping))
            bound = gap_bound(point) if is_close and accuracy.needs_proof else 0.0
            if is_close and bound <= max(accuracy.gap, LEAST_GAP) * point.value:
                return here
            n_futile = n_futile + 1 if is_close and bound > least / 2 else 0
            least = min(least, bound) if is_close else math.inf
            if n_futile > _MOST_FUTILE:
                return here._replace(stop=Stop.UNPROVEN)
            if self.trace.exhausted:
                return here._replace(stop=Stop.MAX_ITER)
            new, n_halvings = self._search(function, point, step)
            if new is None:
                if distance <= aim and not accuracy.needs_proof:
                    return here
                return here._replace(stop=Stop.UNPROVEN if distance <= aim else Stop.STALLED)
            if is_close:
                assert point.curvature is not None
                changes = np.abs(step) * point.curvature.rate * point.curvature.extent
                if longer := lengthen(function, new, step, changes):
                    new, least = function.evaluate(longer.params, hessian=True), math.inf
            point = new
            damping = min(1.0, 3 * damping) if n_halvings else max(_LEAST_DAMPING, damping / 3)
            self.trace.record(point.value, here.gap)
