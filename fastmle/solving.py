"""Run the chosen solver on a Problem, from its start to its last digit."""

import numpy as np

from fastmle.estimation import Estimation, Solver
from fastmle.objective import Objective
from fastmle.options import SMALL, WIDE, Options
from fastmle.problem import Problem
from fastmle.solvers.metric import QuasiNewton
from fastmle.solvers.newton import Accuracy, Newton, Watcher
from fastmle.solvers.newton_cg import NewtonCg
from fastmle.solvers.refinement import lost_digits, refine
from fastmle.solvers.sgd import Sgd
from fastmle.solvers.subsample import better_of, warm_start
from fastmle.solvers.trace import Outcome, Stop, Trace
from fastmle.solvers.wide_sgd import WideSgd


def _newton(
    accuracy: Accuracy, trace: Trace, guide: QuasiNewton | None = None, null_rows: int | None = None
) -> Solver:
    def minimise(objective: Objective, params: np.ndarray, watcher: Watcher) -> Outcome:
        nonlocal guide, null_rows
        cost, quadratic = objective.hessian_cost, objective.family.quadratic
        newton, first = (
            Newton(objective, accuracy, trace, cost, quadratic, watcher, null_rows),
            guide,
        )
        guide = null_rows = None  # They describe the first start, in the first coordinates.
        return newton.minimise(params, first)

    return minimise


def _sgd(tol: float, trace: Trace, rng: np.random.Generator) -> Solver:
    def minimise(objective: Objective, params: np.ndarray, watcher: Watcher) -> Outcome:
        return Sgd(objective, tol, trace, watcher, rng).minimise(params)

    return minimise


def solve(
    problem: Problem,
    options: Options,
    cov: str | None,
    start: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[Estimation, Outcome, np.ndarray]:
    """The finished estimation, how it ended, and the parameters in the caller's units."""
    objective, source = problem.objective, problem.objective.source
    n_present = problem.weighting.n_present
    trace = Trace(
        options.iteration_limit,
        n_present,
        lambda: source.meter.rows_read / source.n_rows,
        options.callback,
    )
    estimation = Estimation(objective, trace)
    accuracy, guide = options.accuracy(problem.weighting, cov), None
    if options.solver == "newton":
        params, guide = warm_start(objective, problem.null, start, rng)
    else:
        params = problem.null if start is None else better_of(objective, start, problem.null)

    if options.solver == "sgd":
        # With CSR, a Hessian would outweigh the non-zeros sooner.
        if objective.size > (WIDE // 4 if problem.is_csr else WIDE):
            outcome = WideSgd(objective, options.sgd_tol, trace, rng).minimise(params)
        else:
            outcome = estimation.run(_sgd(options.sgd_tol, trace, rng), params)
        return estimation, outcome, estimation.in_callers_units(outcome.params)
    if options.solver == "newton-cg":
        solver = NewtonCg(objective, accuracy, trace, estimation.explain)
        outcome = solver.minimise(params)
        estimation.aliased = objective.coordinates.free[solver.constant].tolist()
    # Only a Hessian finds every alias and separation, so Newton finishes if one is affordable.
    if options.solver == "newton" or cov or (objective.size <= WIDE and not objective.ridge):
        if options.solver == "newton-cg":
            estimation, params = Estimation(objective, trace), outcome.params
        from_null = params is problem.null and problem.has_intercept and not problem.has_offset
        outcome = estimation.run(
            _newton(accuracy, trace, guide, n_present if from_null else None), params
        )
    objective, params = estimation.objective, estimation.in_callers_units(outcome.params)
    if outcome.stop is not Stop.CONVERGED:
        return estimation, outcome, params

    metric = outcome.metric if objective.family.quadratic else None
    if metric and (n_present <= SMALL or lost_digits(objective, outcome, metric)):
        params, value = refine(objective, params, metric)
        refined = objective.coordinates.from_centred(objective.coordinates.centre(params))
        outcome = outcome._replace(params=refined, value=value)
    if not trace.exhausted:  # Then Newton took a last step, which it left to be recorded here.
        trace.record(outcome.value, outcome.gap)
    return estimation, outcome, params


def null_deviance(problem: Problem) -> float:
    """Of the model with no columns, which keeps any intercept, offset and weights."""
    response, unit = problem.response, problem.weighting.unit
    if response.null_loss is not None and problem.has_intercept and not problem.has_offset:
        return 2 * (response.null_loss - response.saturated_loss)
    objective = problem.without_columns()
    if objective.family.quadratic:  # The Hessian is the number of rows, so a plain pass will do.
        point = objective.evaluate(problem.null[: objective.size])
        step = point.gradient / problem.weighting.n_present
        value = point.value - float(point.gradient @ step) / 2
        if value < point.value / 2:  # It may have cancelled.
            value = objective.evaluate(point.params - step).value
        return 2 * unit * value
    trace, accuracy = Trace(100), Accuracy(1e-12, 1e-3, 1e-4, needs_hessian=True)
    outcome = Estimation(objective, trace).run(
        _newton(accuracy, trace), problem.null[: objective.size]
    )
    return 2 * unit * outcome.value
