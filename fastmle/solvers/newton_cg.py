"""Newton's method with each step found by conjugate gradients: memory grows only as p."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.solvers.conjugate_gradients import Diagonal, conjugate_gradients
from fastmle.solvers.line_search import line_search
from fastmle.solvers.newton import SAFE_MOVE, Accuracy
from fastmle.solvers.protocol import Outcome, Stop, Trace, relative_gap

# The error of a step is only estimated, so the aim is this much tighter than the promise.
_MARGIN = 3.0
_LOOSEST = 0.25


def aim_for(objective: Objective, accuracy: Accuracy, value: float, first: float) -> float:
    """The decrement to stop at. `first` is the scale of the first one."""
    value = max(value, 0.0)
    sigma = math.sqrt(2 * value / objective.n_rows) if objective.family.quadratic else 1.0
    aim = math.sqrt(accuracy.gap * value)
    if accuracy.is_rounding_level:
        aim = min(aim, 1e-7 * sigma)
    elif not objective.penalty:
        aim = min(aim, accuracy.decrement * sigma)
    return max(aim / _MARGIN, 1e-13 * first)


@dataclass
class NewtonCg:
    objective: Objective
    accuracy: Accuracy
    trace: Trace
    # Given a last step that still goes far, and guesses at its direction: is that explained?
    explain: Callable[[np.ndarray, list[np.ndarray]], bool]

    def __post_init__(self) -> None:
        self.objective = replace(self.objective, diagonal_only=True)
        self.constant = np.zeros(0, np.int64)  # The columns that were left out, by parameter.

    def minimise(self, params: np.ndarray) -> Outcome:
        objective, quadratic = self.objective, self.objective.family.quadratic
        point = objective.evaluate(params, hessian=True)
        diagonal = Diagonal(objective, point)
        self.constant = np.flatnonzero(diagonal.constant)
        if params[self.constant].any():
            return self.minimise(np.where(diagonal.constant, 0.0, params))
        first, softest, stepped = math.sqrt(2 * max(point.value, 0.0)), 1.0, False
        while True:
            # Early steps need little accuracy, as the quadratic model has little.
            slope = math.sqrt(max(0.0, point.gradient @ diagonal.solve(point.gradient)))
            share = 1e-3 if quadratic else min(_LOOSEST, math.sqrt(slope / first) if first else 0.0)
            aim = aim_for(objective, self.accuracy, point.value, first)
            step, error, softest = conjugate_gradients(
                objective, point, diagonal, share, aim / 2, softest
            )
            decrement = math.sqrt(max(0.0, -float(point.gradient @ step)))
            gap = relative_gap(math.hypot(decrement, error), point.value)
            if stepped:
                self.trace.record(point.value, gap)
            if self.trace.exhausted:
                close = math.hypot(decrement, error) <= aim
                return Outcome(
                    Stop.CONVERGED if close else Stop.MAX_ITER, point.params, point.value, gap
                )

            assert point.extent is not None
            moves = [s * point.extent for s in (step, -diagonal.solve(point.gradient))]
            move = 0.0 if quadratic else max(float(np.abs(m).max()) for m in moves)
            left = error + decrement * min(move, 2.0) / 2
            if left <= aim and (decrement**2 < 1e-3 * point.value or decrement <= aim):
                params, value = point.params + step, point.value - decrement**2 / 2
                stop = Stop.CONVERGED
                if move > SAFE_MOVE and not objective.penalty:
                    # Newton moves a separated level by exactly 1, so whole moves are the guess.
                    guesses = [
                        np.round(m) / np.where(point.extent > 0, point.extent, 1.0) for m in moves
                    ]
                    stop = stop if self.explain(params, [*guesses, step]) else Stop.UNBOUNDED
                return Outcome(stop, params, value, relative_gap(left, value))

            new, whole = line_search(objective, point, step, hessian=True, safe=False)
            if new is None or new.value >= point.value:
                if self.accuracy.is_rounding_level:  # It has come sooner than was hoped.
                    self.accuracy, stepped = replace(self.accuracy, is_rounding_level=False), False
                    continue
                return Outcome(Stop.STALLED, point.params, point.value, gap)
            point, stepped = new if whole else objective.evaluate(new.params, hessian=True), True
            diagonal = diagonal if quadratic else Diagonal(objective, point)
