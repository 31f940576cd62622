"""The size of a fit's losses, so that no solver's threshold is in the units of y."""

import math

from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.families.poisson import Poisson
from fastmle.fitting.problem import FitProblem


def decrement_unit(problem: FitProblem) -> float:
    """Estimate the square root of a usual row's loss. A Newton decrement scales with that.

    A linear model's loss is in y's units squared, and a Poisson model's in y's units. A negative
    binomial's is Poisson's for small means. The other families' losses have no units.
    """
    family, data = problem.objective.family, problem.data
    if family.dispersion.is_variance:
        some = data.pilot.y
        return float(some.max()) - float(some.min()) or abs(float(some[0])) or 1.0
    if isinstance(family, Poisson):
        return math.sqrt(data.response.mean)
    return math.sqrt(min(data.response.mean, 1.0)) if isinstance(family, NegativeBinomial) else 1.0
