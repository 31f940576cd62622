"""SGD without a Hessian, for very many columns. An epoch costs as much as its non-zeros."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.solvers.conjugate_gradients import Diagonal, conjugate_gradients
from fastmle.solvers.line_search import line_search
from fastmle.solvers.protocol import Outcome, Stop, Trace, relative_gap
from fastmle.solvers.sgd import epoch

# Each batch also costs a few sweeps of the parameters, and makes a rare column's steps longer.
_MOST_BATCHES, _FEWEST_ROWS = 32, 256


def _step(diagonal: Diagonal, stiffest: float, gradient: np.ndarray, _: np.ndarray) -> np.ndarray:
    return diagonal.solve(gradient) / stiffest


@dataclass
class WideSgd:
    objective: Objective
    tol: float
    trace: Trace
    rng: np.random.Generator

    def _stiffest(
        self, params: np.ndarray, diagonal: Diagonal, vector: np.ndarray, rounds: int
    ) -> tuple[float, np.ndarray]:
        """The largest curvature beside the diagonal's, by power iteration. It sets the rate."""
        for _ in range(rounds):
            product = self.objective.product(params, vector)
            scaled = diagonal.solve(product)
            size = max(float(product @ scaled), 1e-300)
            stiffest, vector = size / max(float(product @ vector), 1e-300), scaled / math.sqrt(size)
        return max(stiffest, 1.0), vector

    def minimise(self, params: np.ndarray) -> Outcome:
        objective = replace(self.objective, diagonal_only=True)
        point = objective.evaluate(params, hessian=True)
        diagonal, floor = Diagonal(objective, point), 1e-22 * point.value
        assert point.hessian is not None
        vector = diagonal.solve(
            np.sqrt(objective.restrict(point.hessian)) * self.rng.random(objective.size)
        )
        n_batches = max(1, min(_MOST_BATCHES, objective.n_rows // _FEWEST_ROWS))
        while True:
            stiffest, vector = self._stiffest(
                point.params, diagonal, vector, 1 if self.trace.rows else 8
            )
            anchor = point if self.trace.rows else None
            params = epoch(
                objective,
                point.params,
                anchor,
                n_batches,
                self.rng,
                partial(_step, diagonal, stiffest),
            )
            new = objective.evaluate(params, hessian=True, trial=True)
            if not new.value < point.value:
                n_batches = max(1, n_batches // 2)
                damped = line_search(
                    objective, point, -diagonal.solve(point.gradient), False, False
                )[0]
                new = objective.evaluate((damped or point).params, hessian=True)
            point, diagonal = new, Diagonal(objective, new)

            value, step = max(point.value, floor), -diagonal.solve(point.gradient)
            gap = relative_gap(math.sqrt(max(0.0, -point.gradient @ step) / stiffest), value)
            if gap <= self.tol / 4 or len(self.trace.rows) + 1 == self.trace.max_iter:
                # That was a lower bound. What is reported at the end is the real distance.
                step = conjugate_gradients(objective, point, diagonal, 0.1, 0.0, 1.0).step
                gap = relative_gap(math.sqrt(max(0.0, -point.gradient @ step)), value)
                finished = gap <= self.tol
            else:
                finished = False
            self.trace.record(point.value, gap)
            if finished or self.trace.exhausted:
                return Outcome(
                    Stop.CONVERGED if finished else Stop.MAX_ITER, point.params, point.value, gap
                )
