"""Fit a model with random intercepts, from the fit without them.

That first fit finds the aliases and any separation, which the effects do not change.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fastmle.data.terms.keys import Grouping
from fastmle.errors import InputError
from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import Marginal, Solution
from fastmle.fitting.theta import Shape
from fastmle.mixed.levels import Levels
from fastmle.mixed.rows import Rows
from fastmle.mixed.search import Optimum, fit_laplace, fit_linear
from fastmle.profiles.effects import AbsorbedFactor, RandomEffects
from fastmle.solvers.protocol import Outcome, Stop
from fastmle.support.remedies import spelt

# A Pearson's χ² of this many for each row is more than the effects and the family allow for.
_OVERDISPERSED = 1.25  # The fitted effects take up some of the spread, so the ratio is low.


def _decides_y(rows: Rows, factor: Grouping) -> bool:
    weights = 1.0 if rows.weights is None else rows.weights
    yes, no = (
        np.bincount(factor.codes, weights * outcomes) > 0 for outcomes in (rows.y, 1 - rows.y)
    )
    return not (yes & no).any()


def _require_levels(
    problem: FitProblem, rows: Rows, names: Sequence[str], factors: Sequence[Grouping]
) -> None:
    family, weighting = problem.objective.family, problem.data.weighting
    # A count can vary by more than its family allows, so there a row may have a level of its own.
    is_own_noise = family.dispersion.is_variance or (family.has_labels and not weighting.is_given)
    for name, factor in zip(names, factors, strict=True):
        n_present = factor.n_groups
        if rows.weights is not None:
            n_present = int(np.count_nonzero(np.bincount(factor.codes, rows.weights)))
        if n_present < 2:
            raise InputError(f"The random factor {name!r} has only one level. Leave it out.")
        if is_own_noise and n_present >= weighting.n_obs:
            raise InputError(
                f"Every row has its own level of {name!r}, so its variance cannot be told from "
                "that of the rows. Leave it out, or use a coarser factor."
            )
        if family.has_labels and _decides_y(rows, factor):
            raise InputError(
                f"y never varies within a level of {name!r}, so its variance has no finite "
                "estimate. Fit one row for each level, without the random intercept."
            )
    for (name, first), (other, second) in combinations(zip(names, factors, strict=True), 2):
        if first.n_groups == second.n_groups == first.crossed(second).n_groups:
            raise InputError(
                f"The random factors {name!r} and {other!r} group the rows alike, so their "
                "variances cannot be told apart. Leave one out."
            )


def _search(problem: FitProblem, rows: Rows, start: np.ndarray) -> Optimum:
    family, n_obs = rows.objective.family, problem.data.weighting.n_obs
    if family.has_constant_hessian:
        n_penalised = sum(len(term.sizes) for term in rows.objective.roughness)
        has_rows = n_obs > len(start) - n_penalised
        found = fit_linear(rows, start, n_obs, problem.unit) if has_rows else None
    else:
        estimates_theta = problem.options.family.options.get("theta", 0) is None
        mean = problem.data.response.mean if estimates_theta else None
        found = fit_laplace(rows, family, start, problem.unit, mean)
    if found is None:
        raise InputError(
            "The other terms already fit every row, or give it an infinite loss, so nothing tells "
            "the random factors' variances. Leave those out, or use fewer terms."
        )
    return found


def _loglik(problem: FitProblem, rows: Rows, found: Optimum, shape: Shape | None) -> float:
    """Give the log-likelihood. A linear model's is REML's, in the units of the given columns."""
    response, weighting = problem.data.response, problem.data.weighting
    if not found.family.has_constant_hessian:
        return (weighting.unit * shape.saturated if shape else response.log_constant) - found.value
    coordinates = rows.objective.coordinates
    n_spare = weighting.n_obs - len(found.params) + sum(len(term.sizes) for term in found.terms)
    value = found.value + n_spare / 2 * (1 + math.log(4 * math.pi / n_spare))
    if coordinates.whitening is not None:
        value -= np.log(np.abs(coordinates.whitening.diagonal()[coordinates.free])).sum()
    return float(response.log_constant - value)


def _overdispersion(problem: FitProblem, slopes: np.ndarray, weights: np.ndarray) -> float | None:
    """Give Pearson's χ² per row if it is clearly too large. `weights` are the rows' curvatures."""
    n_obs = problem.data.weighting.n_obs
    if not problem.data.response.shows_dispersion:
        return None
    ratio = float(slopes @ (slopes / np.where(weights > 0, weights, np.inf))) / n_obs
    return ratio if ratio >= max(_OVERDISPERSED, 1 + 4 * math.sqrt(2 / n_obs)) else None


def _notes(problem: FitProblem, ratio: float | None) -> list[str]:
    if ratio is None:
        return []
    other = (
        "" if problem.objective.family.has_labels else f"{spelt('family', 'negative-binomial')} or "
    )
    return [
        f"Beside the random effects, y varies {ratio:.3g} times as much as the family allows, so "
        f"the errors are too small. Use {other}a random factor with a level for each row."
    ]


def solve_mixed(problem: FitProblem, plan: Plan, first: Solution) -> tuple[FitProblem, Solution]:
    if plan.why_robust:
        raise InputError(
            f"Random intercepts need a true likelihood, and {plan.why_robust}. Pass counts, with "
            f"their {spelt('exposure')} or trials."
        )
    keys, factors = zip(*problem.data.random, strict=True)
    names = [":".join(key.name for key in crossing) for crossing in keys]
    repairs, levels = first.repairs, Levels(factors)
    rows = Rows(repairs.objective, levels)
    _require_levels(problem, rows, names, factors)
    found = _search(problem, rows, first.outcome.params)
    if not np.all(found.is_determined):
        raise InputError(
            f"The other terms determine every level of {names[np.argmin(found.is_determined)]!r}, "
            "so nothing tells its variance. Make it either random or a term, and not both."
        )

    unit, shape = problem.unit, None
    terms = tuple(term.times(1 / unit) for term in found.terms)
    repairs.objective = objective = replace(repairs.objective, family=found.family, roughness=terms)
    if isinstance(found.family, NegativeBinomial):
        saturated = found.family.sum_saturated(rows.y, rows.weights)[0]
        shape = Shape(objective.weight_scale * saturated, 0.0, 0.0)
    effects = found.effects * ((found.variances > 0) @ levels.members)
    eta = rows.eta(found.params) + levels.spread(effects)
    loss, slopes, weights = rows.derivatives(found.family, eta)
    value = objective.weight_scale * loss - objective.saturated
    value += sum(term.at(objective.coordinates.centred(found.params))[0] for term in terms)
    stop = Stop.CONVERGED if found.is_converged else Stop.UNSETTLED
    plan.trace.record(value, 0.0)

    kept = []
    for own, factor, numbers in zip(keys, factors, levels.numbers, strict=True):
        has_rows = (
            slice(None) if rows.weights is None else np.bincount(factor.codes, rows.weights) > 0
        )
        labels = tuple(values[has_rows] for values in factor.labels)
        kept.append(AbsorbedFactor(own, labels, effects[numbers][has_rows]))
    ratio = _overdispersion(problem, slopes, weights)
    marginal = Marginal(
        RandomEffects(kept, np.sqrt(found.variances * found.dispersion).tolist(), ratio),
        objective.coordinates.centred(found.root) * math.sqrt(unit),
        _loglik(problem, rows, found, shape),
        found.dispersion,
        found.doubts,
        found.theta_stderr,
        _notes(problem, ratio),
    )
    outcome, params = (
        Outcome(stop, found.params, value, 0.0),
        repairs.in_callers_units(found.params),
    )
    return problem.with_family(found.family), Solution(
        repairs, outcome, params, shape, None, marginal
    )
