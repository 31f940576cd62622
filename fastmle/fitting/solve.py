"""The second step of a fit: run a plan's solvers, from the start to the last digit."""

import math
from typing import NamedTuple

import numpy as np

from fastmle.fitting.plan import SMALL, Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.solvers.protocol import Outcome, Start, Stop
from fastmle.solvers.refinement import lost_digits, refine


class Solution(NamedTuple):
    repairs: Repairs  # With the objective as it was in the end.
    outcome: Outcome
    params: np.ndarray  # In the caller's units.


def solve(problem: FitProblem, plan: Plan, start: Start) -> Solution:
    weighting = problem.data.weighting
    # One standard error in the caller's units of weight, so that a weight and copies of its row
    # meet separation at the same step.
    stall_decrement = 1 / math.sqrt(min(max(weighting.unit, 1.0), 1e3))
    solvers = [*plan.solvers]
    for solver in solvers:
        repairs = Repairs(problem.objective, plan.trace, stall_decrement)
        if plan.diagnoses:
            outcome = repairs.run(solver, start)
        else:
            outcome = solver.minimise(problem.objective, start, None)
        start = Start(outcome.params)
        is_stuck = outcome.stop not in (Stop.CONVERGED, Stop.MAX_ITER)
        if is_stuck and plan.fallback and solver is plan.solvers[-1]:
            solvers.append(plan.fallback)

    objective, params = repairs.objective, repairs.in_callers_units(outcome.params)
    if outcome.stop is not Stop.CONVERGED:
        return Solution(repairs, outcome, params)
    cholesky = outcome.cholesky if plan.refines else None
    if cholesky and (weighting.n_present <= SMALL or lost_digits(objective, outcome, cholesky)):
        params, value = refine(objective, params, cholesky)
        refined = objective.coordinates.from_centred(objective.coordinates.centre(params))
        outcome = outcome._replace(params=refined, value=value)
    if outcome.last_decrement is not None:
        plan.trace.record(outcome.value, outcome.gap)
    return Solution(repairs, outcome, params)
