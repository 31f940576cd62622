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
from fastmle.solvers.newton_cg import aim_for
from fastmle.solvers.protocol import MatrixFree, Outcome, Start, StepMonitor, Stop

# Damping, as a share of the diagonal. Dependent columns would otherwise give endless steps.
_FIRST_DAMPING, _LEAST_DAMPING = 0.1, 1e-10
_ARMIJO, _MOST_TRIALS = 1e-3, 30


@dataclass(frozen=True)
class OrthantNewton:
    accuracy: Accuracy
    trace: Trace

    def _search(
        self, function: MatrixFree, point: Point, step: np.ndarray
    ) -> tuple[Point | None, int]:
        """Halve a step until its projection lowers the objective. Also says how often."""
        assert point.lasso is not None
        steepest = point.steepest()
        signs = np.sign(np.where(point.params == 0, -steepest, point.params))
        for trial in range(_MOST_TRIALS):
            params = point.params + step / 2**trial
            params[(point.lasso > 0) & (params * signs <= 0)] = 0.0
            new = function.evaluate(params, hessian=not trial, trial=True)
            if new.value < point.value + _ARMIJO * min(0.0, steepest @ (params - point.params)):
                return (function.evaluate(params, hessian=True) if trial else new), trial
        return None, _MOST_TRIALS

    def minimise(self, function: MatrixFree, start: Start, monitor: StepMonitor | None) -> Outcome:
        function, accuracy = (
            function.with_diagonal(),
            replace(self.accuracy, is_rounding_level=False),
        )
        point, damping = function.evaluate(start.params, hessian=True), _FIRST_DAMPING
        first = math.sqrt(2 * max(point.value, 0.0))
        while True:
            steepest, diagonal = point.steepest(), function.diagonal(point)
            face = (point.params != 0) | (steepest != 0) | (point.lasso == 0)
            aim = aim_for(function, accuracy, point.value, first)
            signed = point._replace(gradient=steepest)
            ridge = damping * function.restrict(diagonal.squares.ravel())
            step, error, _ = conjugate_gradients(
                function, signed, diagonal.on(face), 0.1, aim / 4, softest=1.0, damping=ridge
            )
            distance = math.hypot(math.sqrt(max(0.0, -float(steepest @ step))), error)
            here = Outcome(
                Stop.CONVERGED, point.params, point.value, relative_gap(distance, point.value)
            )
            # Damping hides the distance along soft directions, so more of it tightens the aim.
            if distance <= aim * min(1.0, math.sqrt(1e-3 / damping)):
                return here
            if self.trace.exhausted:
                return here._replace(stop=Stop.MAX_ITER)
            new, n_halvings = self._search(function, point, step)
            if new is None:
                return here if distance <= aim else here._replace(stop=Stop.STALLED)
            point = new
            damping = min(1.0, 3 * damping) if n_halvings else max(_LEAST_DAMPING, damping / 3)
            self.trace.record(point.value, here.gap)
