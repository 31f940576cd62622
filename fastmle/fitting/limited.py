"""Finish an unpenalised fit that has limits, as an ordinary fit of what they leave free.

That finds aliases and separation, and gives the standard errors, just as in any other fit.
"""

from dataclasses import replace

import numpy as np

from fastmle.errors import InferenceWarning, warn
from fastmle.fitting.plan import Plan, plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import Solution, solve
from fastmle.fitting.start import Null
from fastmle.objective.face import Face
from fastmle.solvers.protocol import Start, Stop
from fastmle.support.remedies import stock

# A start may hide separation if one standard error moves a row's linear predictor further than
# this.
_LOOSE = 5.0


def finish_on_face(
    problem: FitProblem, first_plan: Plan, first: Solution, null: Null
) -> tuple[Plan, Solution]:
    """Fit again on what the limits leave free. `first` has found which limits hold."""
    objective, outcome = problem.objective, first.outcome
    coordinates, limits = objective.coordinates, objective.limits
    assert limits is not None
    face = Face.at(objective, outcome.params)
    inner = replace(problem, objective=face.restricted(objective))
    is_firm = outcome.cholesky is not None and outcome.cholesky.uncertainty < _LOOSE
    if is_firm and outcome.stop is Stop.CONVERGED:
        start = coordinates.centre(first.params - face.values)
    else:
        start = coordinates.centred(null.params)
        start[0] -= problem.has_intercept * (face.values[1:] @ coordinates.shift)
    is_undecided = outcome.stop is not Stop.CONVERGED
    chosen = plan(inner)
    solution = solve(inner, chosen, Start(inner.objective.coordinates.from_centred(start)))
    if is_undecided and not solution.repairs.separations:
        return replace(first_plan, cov=None, why_no_cov="The fit did not converge."), first

    found = coordinates.from_centred(coordinates.centre(face.expanded(solution.params)))
    params = limits.project(found)
    if not limits.admit(found) and not objective.evaluate(
        params, trial=True
    ).value <= outcome.value * (1 + 1e-9):
        why = (
            "Limited columns are aliased with others, so their parameters are one solution of "
            "many and have no standard errors. Drop such columns, or pass a penalty, such as "
            f"{stock('some_penalty')}."
        )
        warn(InferenceWarning(why))
        return replace(first_plan, cov=None, why_no_cov=why), first
    first_plan.trace.rows += [
        row._replace(iteration=len(first_plan.trace.rows) + k + 1)
        for k, row in enumerate(chosen.trace.rows)
    ]
    exact = face.expanded(solution.params)
    exact = np.where(
        params == found,
        exact[coordinates.free],
        coordinates.uncentre(coordinates.centred(params))[coordinates.free],
    )
    return replace(chosen, trace=first_plan.trace), solution._replace(
        params=coordinates.padded(exact), face=face
    )
