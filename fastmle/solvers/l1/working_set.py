"""An L1 fit on the few columns that can matter, checked by a gradient on all of them.

See Johnson and Guestrin (2015), "Blitz: a principled meta-algorithm for scaling sparse
optimization".
"""

from dataclasses import dataclass

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.iterations import Trace
from fastmle.solvers.l1.proximal import solver_for
from fastmle.solvers.protocol import Divisible, Outcome, Start, StepMonitor, Stop

_FEWEST_COLUMNS = 100
# A column whose gradient is under this share of its penalty is unlikely to be needed next.
_CANDIDATE = 0.8
# A column at 0 whose gradient is over this share of its penalty must come in. A copy of a column
# in use has a share of exactly 1, and rounding must not let it in.
VIOLATION = 1 + 1e-9
# While columns are still missing, an exact solve is waste.
_ROUGH = Accuracy(1e-5, np.inf, 0.1, needs_hessian=False, needs_proof=False)


def column_scores(function: Divisible, point: Point) -> np.ndarray:
    """Score each column by its pull from 0 divided by its penalty, or infinity if it is in use."""
    assert point.lasso is not None
    pulls = point.lasso - np.minimum(*point.one_sided())
    is_idle = (point.params == 0) & ((point.lasso > 0) | np.isinf(pulls))
    return function.largest_by_column(
        np.where(is_idle, np.maximum(pulls, 0) / (point.lasso + 1e-300), np.inf)
    )


def likeliest(scores: np.ndarray, most: int) -> np.ndarray:
    """The columns that are most likely to be needed, in order."""
    candidates = np.flatnonzero(scores > _CANDIDATE)
    return np.sort(candidates[np.argsort(-scores[candidates], kind="stable")[:most]])


@dataclass(frozen=True)
class WorkingSet:
    accuracy: Accuracy
    trace: Trace

    def minimise(self, function: Divisible, start: Start, monitor: StepMonitor | None) -> Outcome:
        params, room = start.params, _FEWEST_COLUMNS
        point, chosen = function.evaluate(params), np.zeros(0, np.int64)
        outcome, exact = Outcome(Stop.MAX_ITER, params, point.value, 1.0), False
        while True:
            scores = column_scores(function, point)
            n_used, wanted = int(np.isinf(scores).sum()), scores > VIOLATION
            n_missing = int(wanted.sum() - wanted[chosen].sum())
            if exact and (not n_missing or outcome.stop is not Stop.CONVERGED):
                return Outcome(outcome.stop, point.params, point.value, outcome.gap)
            if self.trace.exhausted:
                return Outcome(
                    Stop.MAX_ITER, point.params, point.value, max(outcome.gap, _ROUGH.gap)
                )

            room = max(room + room // 4, 2 * n_used)  # It grows, so that ties cannot cycle.
            chosen = likeliest(scores, room)
            exact = exact or wanted.sum() - n_used <= n_used / 20
            part, kept = function.select(chosen)
            solver = solver_for(part, self.accuracy if exact else _ROUGH)
            outcome = solver.minimise(part, Start(point.params[kept]), None)
            params = np.zeros(function.size)
            params[kept] = outcome.params
            point = function.evaluate(params)
            self.trace.record(point.value, outcome.gap if exact else _ROUGH.gap)
