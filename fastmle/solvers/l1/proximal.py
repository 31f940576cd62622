"""Minimise an L1 objective in all its columns, by proximal Newton or conjugate gradients."""

from contextlib import suppress
from dataclasses import dataclass

from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.iterations import Trace
from fastmle.solvers.l1.orthant import OrthantNewton
from fastmle.solvers.l1.step import UnsolvedError, lasso_step
from fastmle.solvers.newton import Newton
from fastmle.solvers.protocol import Divisible, MatrixFree, Outcome, Solver, Start, StepMonitor

# Proximal Newton factorises many times a step, so it hands over to products sooner than Newton.
# With few rows for its columns it holds on for longer, because conjugate gradients then crawl.
_MOST_FOR_HESSIAN, _MOST_WITH_FEW_ROWS = 1000, 5000


@dataclass(frozen=True)
class ProximalNewton:
    accuracy: Accuracy
    trace: Trace

    def minimise(self, function: MatrixFree, start: Start, monitor: StepMonitor | None) -> Outcome:
        """The penalty keeps the optimum finite, so there is nothing to monitor."""
        newton = Newton(self.accuracy, self.trace, lasso_step)
        with suppress(UnsolvedError):
            outcome = newton.minimise(function, start._replace(null_rows=None), None)
            # Least squares takes one step, which has the rounding error of a Gram matrix. A second
            # step removes that, where it would show.
            is_tiny = outcome.value < (outcome.last_decrement or 0.0) ** 2 / 1e4
            if function.has_constant_hessian and (self.accuracy.is_rounding_level or is_tiny):
                outcome = newton.minimise(
                    function, Start(outcome.params, None, start.fallback), None
                )
            return outcome
        return OrthantNewton(self.accuracy, self.trace).minimise(function, start, None)


def solver_for(function: Divisible, accuracy: Accuracy) -> Solver:
    """For a working set, whose size is known only once its columns are chosen."""
    most = _MOST_WITH_FEW_ROWS if function.n_rows < 2 * function.size else _MOST_FOR_HESSIAN
    return (ProximalNewton if function.size <= most else OrthantNewton)(accuracy, Trace(300))
