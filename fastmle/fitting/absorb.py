"""Solve with absorbed effects, and gather what the model keeps of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastmle.data.sources.clusters import Clusters
from fastmle.data.terms.roles import Key
from fastmle.diagnostics.aliasing import alias_checks, is_doubtful
from fastmle.fitting.plan import Plan, accuracy_for
from fastmle.fitting.prepare import Prepared
from fastmle.fitting.problem import FitProblem, require_ordinary_scales
from fastmle.fitting.repair import Repairs
from fastmle.fitting.solve import Solution, solve
from fastmle.fitting.start import read_start
from fastmle.profiles.effects import AbsorbedFactor, Aliasing, Effects
from fastmle.profiles.panel import Panel
from fastmle.profiles.profile import Absorbed, RowsLeftError
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.protocol import Start, Stop
from fastmle.solvers.warm_start import is_better


def _cluster_rank(panel: Panel, clusters: Clusters, rank: int) -> int:
    codes = [panel.source.vectors[way.name] for way in clusters.ways[: len(clusters.counts)]]
    every = range(len(panel.sizes))
    apart = [f for f in every if not any(panel.is_nested(f, way_codes) for way_codes in codes)]
    return rank if len(apart) == len(every) else max(1, panel.rank(apart, panel.links(apart)[0]))


def counted_effects(data: Prepared) -> Effects | None:
    """Count the absorbed effects, for degrees of freedom. The result holds no values."""
    if (panel := data.panel) is None:
        return None
    links, split = panel.links(every := range(len(panel.sizes)))
    rank = panel.rank(every, links)
    nested = data.clusters and _cluster_rank(panel, data.clusters, rank)
    return Effects([], split, panel.n_singletons, panel.n_decided, rank, nested, None)


def _aliasing(problem: FitProblem, repairs: Repairs, objective: Absorbed) -> Aliasing | None:
    # Perfectly predicted rows had no say in what is aliased, and so might fail the check.
    if not repairs.rank or objective.state.perfect:
        return None
    if (checks := alias_checks(objective, repairs.rank)) is None:
        return None
    demeaner = objective.state.demeaner
    values = demeaner.panel.by_factor(-demeaner.taken(checks[0, 1:]))
    return Aliasing(problem.names_at(repairs.redundant), checks[0], values)


def _effects(
    problem: FitProblem, solution: Solution, keys: Sequence[tuple[Key, ...]], within: float | None
) -> Effects:
    panel, objective, counts = problem.data.panel, problem.objective, counted_effects(problem.data)
    assert panel is not None
    assert counts is not None
    assert isinstance(objective, Absorbed)
    values, links = objective.effects(solution.params[1:]), panel.links(range(len(keys)))[0]
    # In each component, a later factor's first level is its reference.
    for factor, partner, components in reversed(links):
        own, theirs = np.split(values[factor][components], [panel.sizes[factor]])
        values[factor], values[partner] = values[factor] - own, values[partner] + theirs
    return replace(
        counts,
        factors=[*map(AbsorbedFactor, keys, panel.labels, values)],
        within_r2=within,
        aliasing=_aliasing(problem, solution.repairs, objective),
    )


def _absorbed(plain: FitProblem, cov: str | None) -> Absorbed:
    assert plain.data.panel is not None
    require_ordinary_scales(plain.objective.coordinates)
    return Absorbed.of(plain.objective, plain.data.panel, accuracy_for(plain, cov))


def demeaned(plain: FitProblem) -> tuple[Absorbed, float]:
    """Take a linear model's effects out of its columns, and out of y through the offset. Returns
    that objective, and the loss of the effects alone."""
    objective = _absorbed(plain, None)
    point = objective.evaluate(np.zeros(objective.size), hessian=True)
    # Regressions on these columns cannot demean them again, and would take near copies for aliases.
    if is_doubtful(objective, Cholesky(point)):
        objective.sharpen()
    return objective, point.value


def solve_absorbed(
    plain: FitProblem, plan: Plan, start: object, earlier: Absorbed | None = None
) -> tuple[FitProblem, Solution, Effects]:
    """Solve with absorbed effects. `plain` is the same problem with an intercept in their place. An
    `earlier` objective has demeaned the columns already."""
    objective = _absorbed(plain, plan.cov)
    if earlier:
        objective.resume(earlier)
    problem = FitProblem(objective, replace(plain.options, fit_intercept=False), plain.data)
    params, given = np.zeros(objective.size), read_start(start, problem)
    alone = None
    if objective.has_constant_hessian or given is not None:
        with suppress(RowsLeftError):
            alone = objective.evaluate(params).value
        if given is not None and is_better(objective.plain, given, params):
            params = given
    solution = None
    while solution is None:
        try:
            solution = solve(problem, plan, Start(params))
        except RowsLeftError:
            params = objective.state.demeaner.coef.copy()
    if solution.outcome.stop is Stop.CONVERGED and not objective.is_solved:
        solution = solution._replace(outcome=solution.outcome._replace(stop=Stop.UNABSORBED))
    within = None
    if objective.has_constant_hessian and alone:
        within = 1 - (solution.outcome.value - objective.penalty.value(solution.params)) / alone
    problem = problem.with_family(solution.repairs.objective.family)
    return problem, solution, _effects(problem, solution, plain.data.absorbed, within)
