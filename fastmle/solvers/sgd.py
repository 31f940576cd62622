"""Averaged, preconditioned SGD on mini-batches. Each batch is one parallel pass.

A sample's Hessian takes the place of a learning rate and of scaled columns, and batches that draw
on every part of the data take the place of shuffling. From the second epoch on, each batch's
gradient is corrected by its error at the last epoch's result (SVRG), so the noise dies away.

See Polyak and Juditsky (1992) for the averaging, and Johnson and Zhang (2013), "Accelerating
stochastic gradient descent using predictive variance reduction".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.accuracy import SAFE_ETA_CHANGE
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.lbfgs import Lbfgs
from fastmle.solvers.line_search import line_search
from fastmle.solvers.newton import Step
from fastmle.solvers.protocol import Divisible, Outcome, Start, StepMonitor, Stop

# Half a Newton step: stable if the sample has at least a quarter of the true curvature.
_RATE = 0.5
# More batches than this add overhead, and no accuracy.
_MOST_BATCHES = 256
# Every batch visits every part of a file, and every partition, which costs more.
_MOST_BATCHES_IN_PARTS = 32
_ROWS_PER_PARAMETER, _FEWEST_SAMPLE_ROWS = 32, 4096
# A sample with more `Cholesky.uncertainty` than this has seen too little of some column.
_THIN = 0.5
# The steps that it takes to come from the start, which the average leaves out.
_BURN_IN = 16


def epoch(
    function: Divisible,
    params: np.ndarray,
    anchor: Point | None,
    n_batches: int,
    rng: np.random.Generator,
    step: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Run one epoch, and average its iterates. Each subtracts `step(gradient, params)`."""
    burn_in, total = min(_BURN_IN, n_batches // 2), np.zeros_like(params)
    for number, batch in enumerate(function.batches(n_batches, rng)):
        point = batch.evaluate(params, trial=True)
        if not math.isfinite(point.value):
            return params
        gradient = n_batches * point.gradient
        if anchor:
            gradient += anchor.gradient - n_batches * batch.evaluate(anchor.params).gradient
        params = params - step(gradient, params)
        if number >= burn_in:
            total += params
    return total / (n_batches - burn_in)


@dataclass(frozen=True)
class Sgd:
    tol: float
    trace: Trace
    rng: np.random.Generator

    def minimise(self, function: Divisible, start: Start, monitor: StepMonitor | None) -> Outcome:
        return _Run(function, self.tol, self.trace, monitor, self.rng).minimise(start.params)


@dataclass
class _Run:
    """One minimisation. Its sample and its batches grow when they prove too small."""

    function: Divisible
    tol: float
    trace: Trace
    monitor: StepMonitor | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        function = self.function
        self._batch_rows = _ROWS_PER_PARAMETER * max(1, function.size) / function.information
        self._use_sample(max(_FEWEST_SAMPLE_ROWS, self._batch_rows))

    def _use_sample(self, n_rows: float) -> None:
        whole = self.function
        self._sample = whole if 2 * n_rows > whole.n_rows else whole.sample(int(n_rows), self.rng)

    def _precondition(self, params: np.ndarray) -> Lbfgs:
        while True:
            sample = self._sample
            cholesky = Cholesky(sample.evaluate(params, hessian=True))
            if cholesky.uncertainty < _THIN or sample is self.function:
                return Lbfgs(cholesky, sample.n_rows / self.function.n_rows)
            self._use_sample(8 * sample.n_rows)

    def _count_batches(self, lbfgs: Lbfgs) -> int:
        """Choose so few batches that no one row, of a rare level say, throws a step far out."""
        most = _MOST_BATCHES_IN_PARTS if self.function.is_in_parts else _MOST_BATCHES
        steady = 2 * self._sample.n_rows * lbfgs.cholesky.uncertainty**2
        return max(1, min(most, int(self.function.n_rows / max(self._batch_rows, steady))))

    def _epoch(self, params: np.ndarray, anchor: Point | None, lbfgs: Lbfgs) -> np.ndarray:
        steps, refresh = count(), not anchor and not self.function.has_constant_hessian

        def step(gradient: np.ndarray, params: np.ndarray) -> np.ndarray:
            nonlocal lbfgs
            if refresh and next(steps) in (1, 2, 4, 8, 16):  # The curvature changes fast at first.
                lbfgs = self._precondition(params)
            return _RATE * lbfgs.solve(gradient)

        return epoch(self.function, params, anchor, self._count_batches(lbfgs), self.rng, step)

    def minimise(self, params: np.ndarray) -> Outcome:
        function, lbfgs = self.function, self._precondition(params)
        monitor = self.monitor if self._sample is function else None
        if monitor and not monitor.check_conditioning(lbfgs.cholesky):
            return Outcome(Stop.ILL_CONDITIONED, params, math.inf, 1.0, lbfgs.cholesky)
        first = self._sample.evaluate(params).value / lbfgs.share  # An estimate saves a pass.
        point: Point | None = None
        while True:
            stepped, before = not self.trace.exhausted, point
            point = (
                self._advance(params, point, lbfgs, first) if stepped else function.evaluate(params)
            )
            params, lbfgs = point.params, self._precondition(point.params)
            step = Step.propose(point, lbfgs, self._sample is function)
            # A perfect fit leaves only rounding, which no relative gap can be measured against.
            gap = relative_gap(step.decrement, max(point.value, 1e-22 * first))
            if stepped:
                self.trace.record(point.value, gap)

            here = Outcome(
                Stop.MAX_ITER, params, point.value, gap, lbfgs.cholesky if step.exact else None
            )
            verdict = step.checked(self.monitor, point, lbfgs.cholesky)
            if isinstance(verdict, Stop):
                return here._replace(stop=verdict)
            if (
                gap <= self.tol
                and verdict.eta_change < SAFE_ETA_CHANGE
                and not lbfgs.cholesky.damping
            ):
                return here._replace(stop=Stop.CONVERGED)
            if self.trace.exhausted:
                return here
            if point is before and step.exact and self._count_batches(lbfgs) == 1:
                return here._replace(stop=Stop.STALLED)

    def _advance(
        self, params: np.ndarray, point: Point | None, lbfgs: Lbfgs, first: float
    ) -> Point:
        """Run one epoch. If the objective does not fall, take a damped step on all the rows."""
        function = self.function
        if self._count_batches(lbfgs) > 1:
            new = function.evaluate(self._epoch(params, point, lbfgs), trial=True)
            if point is None and new.value >= 0.9 * first:
                point = function.evaluate(params)
            if point is None or new.value <= point.value:
                return new
            # The epoch went uphill, so the sample lacks rows of high curvature, such as a far-out
            # one. Enlarge both the sample and the batches.
            self._batch_rows *= 8
            self._use_sample(8 * self._sample.n_rows)
        point = point or function.evaluate(params)
        return line_search(function, point, -lbfgs.solve(point.gradient), False, False)[0] or point
