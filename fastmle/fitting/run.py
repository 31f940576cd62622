"""One fit of open data: pose the problem, solve it, and build the record."""

from collections.abc import Callable
from typing import Any

from fastmle.fitting.limited import finish_on_face
from fastmle.fitting.local import solve_locally
from fastmle.fitting.options import Options
from fastmle.fitting.plan import plan
from fastmle.fitting.prepare import Prepared
from fastmle.fitting.problem import build_problem
from fastmle.fitting.result import build_model
from fastmle.fitting.smooths import with_smooths
from fastmle.fitting.solve import solve
from fastmle.fitting.start import choose_start, fit_null, guess_null, read_start
from fastmle.fitting.theta import begin
from fastmle.model.fitted import Fitted
from fastmle.support.checks import Seed


def fit_prepared(
    data: Prepared,
    options: Options,
    concerns: list[Warning],
    start: Any = None,
    seed: Seed = 0,
    on_pass: Callable[[float], None] = lambda n_passes: None,
) -> Fitted:
    """Fit open data once. The family and weights must be those that the data was prepared for."""
    n_rows = data.source.n_rows
    problem = build_problem(data, options, lambda n_read: on_pass(n_read / n_rows))
    if options.has_instruments:
        from fastmle.fitting.instruments import fit_instrumented

        return fit_instrumented(problem, concerns)
    if options.has_smooths and not options.family.predictors:
        problem = with_smooths(problem, guess_null(problem))
    chosen = plan(problem, seed)
    if options.family.is_conditional:
        from fastmle.fitting.within_sets import fit_within_sets

        return fit_within_sets(problem, chosen, start, concerns)
    if data.panel:
        from fastmle.fitting.absorb import solve_absorbed

        absorbed, solution, effects = solve_absorbed(problem, chosen, start)
        null = fit_null(problem.with_family(absorbed.objective.family))
        return build_model(absorbed, chosen, solution, null.value, concerns, effects)
    given = read_start(start, problem)
    if options.family.predictors:
        solution, null_value = solve_locally(problem, chosen, given, seed)
        return build_model(problem, chosen, solution, null_value, concerns)
    if options.family.options.get("theta", 0) is None:  # The null model must wait for the estimate.
        problem, first = begin(problem, chosen, given, seed)
        solution = solve(problem, chosen, first)
        null = fit_null(problem := problem.with_family(solution.repairs.objective.family))
    else:
        null = fit_null(problem)
        solution = solve(problem, chosen, choose_start(problem, chosen, null, given, seed))
    if data.random:
        from fastmle.fitting.mixed import solve_mixed

        problem, solution = solve_mixed(problem, chosen, solution)
        null = fit_null(problem) if solution.shape else null
    if problem.objective.limits and not options.penalised:
        chosen, solution = finish_on_face(problem, chosen, solution, null)
        problem = problem.with_family(solution.repairs.objective.family)
    return build_model(problem, chosen, solution, null.value, concerns)
