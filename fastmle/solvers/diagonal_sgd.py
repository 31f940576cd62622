"""SGD without a Hessian, for very many columns. An epoch costs as much as its non-zeros."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastmle.objective.diagonal import Diagonal
from fastmle.solvers.conjugate_gradients import conjugate_gradients
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.line_search import line_search
from fastmle.solvers.protocol import Divisible, Outcome, Start, StepMonitor, Stop
from fastmle.solvers.sgd import epoch

# Each batch also costs a few sweeps of the parameters, and makes a rare column's steps longer.
_MOST_BATCHES, _FEWEST_ROWS = 32, 256


def _step(diagonal: Diagonal, stiffest: float, gradient: np.ndarray, _: np.ndarray) -> np.ndarray:
    return diagonal.solve(gradient) / stiffest


@dataclass(frozen=True)
class DiagonalSgd:
    tol: float
    trace: Trace
    rng: np.random.Generator

    def _stiffest(
        self,
        function: Divisible,
        params: np.ndarray,
        diagonal: Diagonal,
        vector: np.ndarray,
        rounds: int,
    ) -> tuple[float, np.ndarray]:
        """Find the top curvature relative to the diagonal, by power iteration. It sets the rate."""
        for _ in range(rounds):
            product = function.product(params, vector)
            scaled = diagonal.solve(product)
            size = max(float(product @ scaled), 1e-300)
            stiffest, vector = size / max(float(product @ vector), 1e-300), scaled / math.sqrt(size)
        return max(stiffest, 1.0), vector

    def minimise(self, function: Divisible, start: Start, monitor: StepMonitor | None) -> Outcome:
        function = function.with_diagonal()
        point = function.evaluate(start.params, hessian=True)
        diagonal, floor = function.diagonal(point), 1e-22 * point.value
        assert point.curvature is not None
        vector = diagonal.solve(
            np.sqrt(function.restrict(point.curvature.values)) * self.rng.random(function.size)
        )
        n_batches = max(1, min(_MOST_BATCHES, function.n_rows // _FEWEST_ROWS))
        while True:
            stiffest, vector = self._stiffest(
                function, point.params, diagonal, vector, 1 if self.trace.rows else 8
            )
            anchor = point if self.trace.rows else None
            params = epoch(
                function,
                point.params,
                anchor,
                n_batches,
                self.rng,
                partial(_step, diagonal, stiffest),
            )
            new = function.evaluate(params, hessian=True, trial=True)
            if not new.value < point.value:
                n_batches = max(1, n_batches // 2)
                damped = line_search(
                    function, point, -diagonal.solve(point.gradient), False, False
                )[0]
                new = function.evaluate((damped or point).params, hessian=True)
            point, diagonal = new, function.diagonal(new)

            value, step = max(point.value, floor), -diagonal.solve(point.gradient)
            gap = relative_gap(math.sqrt(max(0.0, -point.gradient @ step) / stiffest), value)
            if gap <= self.tol / 4 or len(self.trace.rows) + 1 == self.trace.max_iter:
                # That gap is a lower bound. Before stopping, measure the real one by a Newton step.
                step = conjugate_gradients(function, point, diagonal, 0.1, 0.0, 1.0).step
                gap = relative_gap(math.sqrt(max(0.0, -point.gradient @ step)), value)
                finished = gap <= self.tol
            else:
                finished = False
            self.trace.record(point.value, gap)
            if finished or self.trace.exhausted:
                return Outcome(
                    Stop.CONVERGED if finished else Stop.MAX_ITER, point.params, point.value, gap
                )
