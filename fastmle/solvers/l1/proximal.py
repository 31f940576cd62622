"""Minimise an L1 objective in all its columns, by proximal Newton or conjugate gradients."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fastmle.objective.point import Curvature, Point
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.iterations import Trace
from fastmle.solvers.l1.duality import LEAST_GAP, gap_bound
from fastmle.solvers.l1.orthant import OrthantNewton
from fastmle.solvers.l1.step import UnsolvedError, lasso_step
from fastmle.solvers.newton import Newton
from fastmle.solvers.protocol import (
    Divisible,
    MatrixFree,
    Outcome,
    Solver,
    Start,
    StepMonitor,
    Stop,
)

# Proximal Newton factorises many times a step, so it hands over to products sooner than Newton.
# With few rows for its columns it holds on for longer, because conjugate gradients then crawl.
_MOST_FOR_HESSIAN, _MOST_WITH_FEW_ROWS = 1000, 5000
# Up to this amplification, a Gram matrix's rounding changes a step by about 1% at most.
_RESOLVED = 1e7
_MOST_RETRIES = 3


@dataclass(frozen=True)
class _Penalised:
    """The StepMonitor of an objective whose penalty rules out aliasing and separation."""

    function: MatrixFree
    stall_decrement, may_lengthen, has_aliases, is_separated = 1.0, True, False, False

    def check_conditioning(self, cholesky: Cholesky) -> bool:
        return True

    def check_step(self, params: np.ndarray, step: np.ndarray) -> float:
        return self.function.eta_change(params, step)

    def check_directions(
        self, params: np.ndarray, guesses: list[np.ndarray], step: np.ndarray
    ) -> bool:
        return False


def is_resolved(curvature: Curvature, params: np.ndarray) -> bool:
    """Whether the Hessian of the columns in use has the digits that Newton's proof needs."""
    hessian = curvature.values
    used = np.flatnonzero((params != 0) & (hessian.diagonal() > 0))
    face = Curvature(hessian.take(used, 0).take(used, 1), curvature.extent[used], curvature.rate)
    return Cholesky(Point(params[used], 0.0, np.zeros(len(used)), face)).amplification <= _RESOLVED


def _is_well_determined(outcome: Outcome) -> bool:
    cholesky = outcome.cholesky
    if cholesky is None or cholesky.hessian is None:
        return True
    return is_resolved(Curvature(cholesky.hessian, cholesky.extent, cholesky.rate), outcome.params)


@dataclass(frozen=True)
class ProximalNewton:
    accuracy: Accuracy
    trace: Trace

    def _minimise(self, function: MatrixFree, start: Start) -> Outcome:
        accuracy = self.accuracy
        newton = Newton(accuracy, self.trace, lasso_step)
        monitor = _Penalised(function) if accuracy.needs_proof else None
        outcome = newton.minimise(function, start._replace(null_rows=None), monitor)
        # Least squares takes one step, which has the rounding error of a Gram matrix. A second
        # step removes that, where it would show.
        is_tiny = outcome.value < (outcome.last_decrement or 0.0) ** 2 / 1e4
        if function.has_constant_hessian and (accuracy.is_rounding_level or is_tiny):
            outcome = newton.minimise(
                function, Start(outcome.params, None, start.fallback), monitor
            )
        if outcome.stop is not Stop.CONVERGED or not monitor or _is_well_determined(outcome):
            return outcome
        for _ in range(_MOST_RETRIES):
            point = function.evaluate(outcome.params)
            if gap_bound(point) <= max(accuracy.gap, LEAST_GAP) * point.value:
                return outcome
            outcome = newton.minimise(function, Start(outcome.params), monitor)
        return outcome._replace(stop=Stop.UNPROVEN)

    def minimise(self, function: MatrixFree, start: Start, monitor: StepMonitor | None) -> Outcome:
        with suppress(UnsolvedError):
            return self._minimise(function, start)
        if (limits := (point := function.evaluate(start.params)).limits) and limits.chains:
            return Outcome(Stop.STALLED, point.params, point.value, 1.0)
        return OrthantNewton(self.accuracy, self.trace).minimise(function, start, None)


def solver_for(function: Divisible, accuracy: Accuracy) -> Solver:
    """Choose the solver for a working set, whose size is known only once its columns are."""
    most = _MOST_WITH_FEW_ROWS if function.n_rows < 2 * function.size else _MOST_FOR_HESSIAN
    is_narrow = function.size <= most and function.allows_hessian
    return (ProximalNewton if is_narrow else OrthantNewton)(accuracy, Trace(300))
