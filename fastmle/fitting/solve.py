"""Run the chosen solver on a FitProblem, from its start to its last digit."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.fitting.options import SMALL, WIDE
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs, Solver
from fastmle.objective.objective import Objective
from fastmle.solvers.diagonal_sgd import WideSgd
from fastmle.solvers.l1.orthant import OrthantNewton
from fastmle.solvers.l1.step import UnsolvedError
from fastmle.solvers.l1.working_set import WorkingSet
from fastmle.solvers.lbfgs import Lbfgs
from fastmle.solvers.newton import Accuracy, FallbackStart, Newton, StepMonitor
from fastmle.solvers.newton_cg import NewtonCg
from fastmle.solvers.protocol import Outcome, Stop, Trace
from fastmle.solvers.refinement import lost_digits, refine
from fastmle.solvers.sgd import Sgd
from fastmle.solvers.warm_start import better_of, warm_start
from fastmle.support.checks import Seed

# Proximal Newton factorises many times a step, so it hands over to products sooner than Newton.
# With few rows for its columns it holds on, because conjugate gradients then crawl.
_MOST_FOR_LASSO, _MOST_WITH_FEW_ROWS = 1000, 5000
# Up to here, or with this many rows a parameter, a Hessian costs less than choosing columns.
_NARROW, _TALL = 200, 100


class Null(NamedTuple):
    """The model with no columns, which keeps any intercept, offset and weights."""

    params: np.ndarray
    value: float


class Solution(NamedTuple):
    repairs: Repairs
    outcome: Outcome
    params: np.ndarray  # In the caller's units.


def _newton(
    accuracy: Accuracy,
    trace: Trace,
    lbfgs: Lbfgs | None = None,
    null_rows: int | None = None,
    fallback: FallbackStart | None = None,
) -> Solver:
    def minimise(objective: Objective, params: np.ndarray, monitor: StepMonitor) -> Outcome:
        nonlocal lbfgs, null_rows, fallback
        cost, quadratic = objective.hessian_cost, objective.family.quadratic
        newton = Newton(objective, accuracy, trace, cost, quadratic, monitor, null_rows, fallback)
        # These describe the first start, in the first coordinates.
        first, lbfgs, null_rows, fallback = lbfgs, None, None, None
        return newton.minimise(params, first)

    return minimise


def _sgd(tol: float, trace: Trace, rng: np.random.Generator) -> Solver:
    def minimise(objective: Objective, params: np.ndarray, monitor: StepMonitor) -> Outcome:
        return Sgd(objective, tol, trace, monitor, rng).minimise(params)

    return minimise


def solve_lasso(
    objective: Objective,
    params: np.ndarray,
    accuracy: Accuracy,
    trace: Trace | None = None,
    lbfgs: Lbfgs | None = None,
    fallback: FallbackStart | None = None,
    most_for_hessian: int | None = None,
) -> Outcome:
    """On all the objective's columns."""
    trace = trace or Trace(300)
    if most_for_hessian is None:
        few_rows = objective.n_rows < 2 * objective.size
        most_for_hessian = _MOST_WITH_FEW_ROWS if few_rows else _MOST_FOR_LASSO
    if objective.size <= most_for_hessian:
        cost, quadratic = objective.hessian_cost, objective.family.quadratic
        newton = Newton(objective, accuracy, trace, cost, quadratic, fallback=fallback)
        with suppress(UnsolvedError):
            outcome = newton.minimise(params, lbfgs)
            # Its one step has the rounding of a Gram matrix, which a second from there removes.
            if quadratic and (
                accuracy.is_rounding_level or outcome.value < outcome.last_decrement**2 / 1e4
            ):
                outcome = newton.minimise(outcome.params, None)
            return outcome
    return OrthantNewton(objective, accuracy, trace).minimise(params)


def _solve_with_l1(
    problem: FitProblem,
    fallback: FallbackStart,
    start: np.ndarray | None,
    accuracy: Accuracy,
    trace: Trace,
    seed: Seed,
) -> Outcome:
    objective, size = problem.objective, problem.objective.size
    tall = objective.n_rows >= _TALL * size and not problem.is_csr
    if problem.options.solver == "newton" and (size <= _NARROW or (tall and size <= WIDE)):
        params, lbfgs = warm_start(objective, fallback, start, seed)
        outcome = solve_lasso(objective, params, accuracy, trace, lbfgs, fallback, size)
        if outcome.stop is Stop.CONVERGED and not trace.exhausted:
            trace.record(outcome.value, outcome.gap)
        return outcome
    params = fallback.params if start is None else better_of(objective, start, fallback.params)
    return WorkingSet(objective, accuracy, trace, solve_lasso).minimise(params)


def solve(
    problem: FitProblem,
    null: Null,
    cov: str | None,
    start: np.ndarray | None,
    seed: Seed,
) -> Solution:
    objective, source, options = problem.objective, problem.objective.source, problem.options
    n_present = problem.weighting.n_present
    trace = Trace(
        options.iteration_limit,
        n_present,
        lambda: source.meter.rows_read / source.n_rows,
        options.callback,
    )
    # In the caller's units, so that weights and copies of rows meet separation at the same step.
    idle = 1 / math.sqrt(min(max(problem.weighting.unit, 1.0), 1e3))
    repairs = Repairs(objective, trace, idle)
    accuracy, lbfgs = options.accuracy(problem.weighting, cov), None
    fallback = FallbackStart(
        null.params, math.inf if objective.family.quadratic else 1.5 * null.value
    )
    if options.l1:
        outcome = _solve_with_l1(problem, fallback, start, accuracy, trace, seed)
        return Solution(repairs, outcome, repairs.in_callers_units(outcome.params))
    if options.solver == "newton":
        params, lbfgs = warm_start(objective, fallback, start, seed)
    else:
        params = null.params if start is None else better_of(objective, start, null.params)

    if options.solver == "sgd":
        rng = np.random.default_rng(seed)
        # With CSR, a Hessian would outweigh the non-zeros sooner.
        if objective.size > (WIDE // 4 if problem.is_csr else WIDE):
            outcome = WideSgd(objective, options.sgd_tol, trace, rng).minimise(params)
        else:
            outcome = repairs.run(_sgd(options.sgd_tol, trace, rng), params)
        return Solution(repairs, outcome, repairs.in_callers_units(outcome.params))
    # Only a Hessian finds every alias and separation, so Newton finishes if one is affordable.
    finishes = (
        options.solver == "newton" or cov or (objective.size <= WIDE and not objective.penalty)
    )
    if options.solver == "newton-cg":
        # A copy records into the same rows, and leaves half the iterations to Newton.
        share = replace(trace, max_iter=-(-trace.max_iter // 2)) if finishes else trace
        solver = NewtonCg(objective, accuracy, share, repairs.explain)
        outcome = solver.minimise(params)
        repairs.aliased = objective.coordinates.free[solver.constant].tolist()
    if finishes:
        if options.solver == "newton-cg":
            repairs, params = Repairs(objective, trace, idle), outcome.params
        from_null = params is null.params and problem.has_intercept and not problem.has_offset
        null_rows = n_present if from_null and options.family == "logistic" else None
        outcome = repairs.run(_newton(accuracy, trace, lbfgs, null_rows, fallback), params)
    objective, params = repairs.objective, repairs.in_callers_units(outcome.params)
    if outcome.stop is not Stop.CONVERGED:
        return Solution(repairs, outcome, params)

    cholesky = outcome.cholesky if objective.family.quadratic else None
    if cholesky and (n_present <= SMALL or lost_digits(objective, outcome, cholesky)):
        params, value = refine(objective, params, cholesky)
        refined = objective.coordinates.from_centred(objective.coordinates.centre(params))
        outcome = outcome._replace(params=refined, value=value)
    if not trace.exhausted:  # Then Newton took a last step, which it left to be recorded here.
        trace.record(outcome.value, outcome.gap)
    return Solution(repairs, outcome, params)


def fit_null(problem: FitProblem) -> Null:
    response, params = problem.response, problem.null.copy()
    if response.null_loss is not None and problem.has_intercept and not problem.has_offset:
        return Null(params, (response.null_loss - response.saturated_loss) / problem.weighting.unit)
    objective, kept = problem.without_columns()
    if objective.family.quadratic:  # The Hessian is the number of rows, so a plain pass will do.
        point = objective.evaluate(params[kept])
        step = point.gradient / problem.weighting.n_present
        value, params[kept] = point.value - float(point.gradient @ step) / 2, point.params - step
        if value < point.value / 2:  # It may have cancelled.
            value = objective.evaluate(params[kept]).value
        return Null(params, value)
    if response.null_has_offset or not len(kept):
        return Null(params, objective.evaluate(params[kept]).value)
    trace, accuracy = Trace(100), Accuracy(1e-12, 1e-3, 1e-4, needs_hessian=True)
    repairs = Repairs(objective, trace)
    outcome = repairs.run(_newton(accuracy, trace), params[kept])
    params[kept] = repairs.in_callers_units(outcome.params)[objective.coordinates.free]
    return Null(params, outcome.value)
