"""Choose one of a lasso's equal optima, so that every route and source gives the same one.

Adding a constant to all of a category's levels, and taking it from the intercept, changes no
prediction. The penalty is least where their median is 0. With an even number of levels that holds
all the way between the middle two, and the earlier of those is then put at 0.
"""

import numpy as np

from fastmle.data.terms.parts import Factor
from fastmle.fitting.problem import FitProblem


def break_ties(problem: FitProblem, params: np.ndarray) -> np.ndarray:
    """Choose one among the equally good optima. The parameters are in the caller's units."""
    objective, start = problem.objective, 1
    coordinates, penalty, limits = objective.coordinates, objective.penalty, objective.limits
    if not penalty.l1 or penalty.l2 or not problem.has_intercept:
        return params
    rows, costs = coordinates.by_predictor(params).copy(), penalty.sizes * penalty.emphasis
    for term in problem.data.terms.terms:
        own = slice(start, start := start + term.width)
        if not isinstance(term, Factor) or term.has_reference or not costs[own].any():
            continue
        for row in rows:
            order = np.argsort(row[own], kind="stable")
            shares = costs[own][order].cumsum() / costs[own].sum()
            if (gaps := np.abs(shares - 0.5)).min() < 1e-10:
                moved, level = row.copy(), row[own][order[gaps.argmin() :][:2].min()]
                moved[own] -= level
                moved[coordinates.intercepts] += level
                if not limits or limits.admit(coordinates.from_centred(coordinates.centre(moved))):
                    row[:] = moved
    return rows.ravel()
