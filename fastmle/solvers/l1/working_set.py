"""An L1 fit on the few columns that can matter, checked by a gradient on all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.solvers.newton import Accuracy
from fastmle.solvers.protocol import Outcome, Stop, Trace

_FEWEST_COLUMNS = 100
# A column whose gradient is under this share of its penalty is unlikely to be needed next.
_CANDIDATE = 0.8
# Past this share, a column at 0 is wrongly there. Closer to 1 it is a copy of one in use.
_VIOLATION = 1 + 1e-9
# While columns are still missing, an exact solve is waste.
_ROUGH = Accuracy(1e-5, np.inf, 0.1, needs_hessian=False)


@dataclass
class WorkingSet:
    objective: Objective
    accuracy: Accuracy
    trace: Trace
    solve: Callable[[Objective, np.ndarray, Accuracy], Outcome]

    def _scores(self, point: Point) -> np.ndarray:
        """For each column, its largest gradient over its penalty, or infinity if it is in use."""
        assert point.lasso is not None
        coordinates, used = self.objective.coordinates, (point.params != 0) | (point.lasso == 0)
        scores = np.where(used, np.inf, np.abs(point.gradient) / point.lasso)
        return np.asarray(coordinates.by_predictor(coordinates.padded(scores)).max(axis=0)[1:])

    def minimise(self, params: np.ndarray) -> Outcome:
        objective, room = self.objective, _FEWEST_COLUMNS
        point, chosen = objective.evaluate(params), np.zeros(0, np.int64)
        outcome, exact = Outcome(Stop.MAX_ITER, params, point.value, 1.0), False
        while True:
            scores = self._scores(point)
            n_used, wanted = int(np.isinf(scores).sum()), scores > _VIOLATION
            n_missing = int(wanted.sum() - wanted[chosen].sum())
            if exact and (not n_missing or outcome.stop is not Stop.CONVERGED):
                return outcome._replace(params=point.params, value=point.value, cholesky=None)
            if self.trace.exhausted:
                return Outcome(
                    Stop.MAX_ITER, point.params, point.value, max(outcome.gap, _ROUGH.gap)
                )

            room = max(room + room // 4, 2 * n_used)  # It grows, so that ties cannot cycle.
            candidates = np.flatnonzero(scores > _CANDIDATE)
            chosen = np.sort(candidates[np.argsort(-scores[candidates], kind="stable")[:room]])
            exact = exact or wanted.sum() - n_used <= n_used / 20
            part, kept = objective.select(chosen)
            part = replace(
                part, hessian_cost=1 + (objective.hessian_cost - 1) * part.size / objective.size
            )
            outcome = self.solve(part, point.params[kept], self.accuracy if exact else _ROUGH)
            params = np.zeros(objective.size)
            params[kept] = outcome.params
            point = objective.evaluate(params)
            self.trace.record(point.value, outcome.gap if exact else _ROUGH.gap)
