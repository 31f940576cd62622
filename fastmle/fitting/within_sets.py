"""Fit Cox regression or a conditional logit: sort the rows into their sets, and solve."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import CHUNK
from fastmle.data.sources.local import LocalSource
from fastmle.data.terms.roles import Extra
from fastmle.diagnostics import separation
from fastmle.errors import InputError
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem, require_ordinary_scales
from fastmle.fitting.result import build_model
from fastmle.fitting.solve import Solution, solve
from fastmle.fitting.start import read_start
from fastmle.model.fitted import Fitted
from fastmle.model.strata import Strata
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.moves import far_logit
from fastmle.passes.design import Design
from fastmle.passes.threads import threads
from fastmle.profiles.arranging import Arranged, Rows, arrange
from fastmle.profiles.conditional import Conditional, sorted_source
from fastmle.profiles.matched_sets import MatchedSets
from fastmle.profiles.risk_sets import RiskSets
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.iterations import Trace
from fastmle.solvers.newton import Newton
from fastmle.solvers.protocol import FallbackStart, Start, Stop
from fastmle.support.remedies import spelt

_THINNING = 17  # A prime keeps in step with no period in the rows.


def _require_whole_sets(problem: FitProblem, source: LocalSource, sets: MatchedSets) -> None:
    """Refuse robust errors that would split a matched set, as its rows are not independent."""
    is_inner = np.ones(source.n_rows, bool)
    is_inner[sets.edges[:-1]] = False
    for way in problem.data.rule.ways:
        if (np.diff(source.vectors[way.name]) != 0)[is_inner[1:]].any():
            raise InputError(
                f"{spelt(way.name.split()[0])} differs among the rows of a set, which share one "
                "likelihood. Pass a column that is the same throughout each set."
            )


def _objective(problem: FitProblem) -> tuple[Conditional, Arranged]:
    plain, data, family = problem.objective, problem.data, problem.options.family
    source, p = plain.source, plain.coordinates.width - 1
    assert isinstance(source, LocalSource)
    require_ordinary_scales(plain.coordinates)
    if source.offset is not None and not math.isfinite(source.offset[:].sum()):
        source.explain_non_finite()
    vectors = {**source.vectors}
    own = [vectors.pop(name)[:] for name in ("y", *(Extra(n).value for n in family.columns))]
    weights = None if source.weights is None else source.weights[:]
    rows = Rows(own[0], own[1:], data.strata and data.strata.codes, weights)
    found = arrange(family, rows, data.weighting.kind)
    source = sorted_source(replace(source, vectors=vectors), found.sorting)
    if found.copies is not None:
        vectors = {n: v.repeat(found.copies) for n, v in source.vectors.items() if n != "weights"}
        X = np.asarray(source.example.dense).repeat(found.copies, axis=0)
        source = LocalSource.of(Design.of(X), vectors, names=source.names, meter=source.meter)
    if isinstance(found.sets, MatchedSets):
        if len(found.sets.edges) > source.n_rows:
            raise InputError(
                "No set has both a case and a control, so there is nothing to compare. Check the "
                "factor after the bar."
            )
        _require_whole_sets(problem, source, found.sets)
    plain = replace(plain, coordinates=Coordinates(np.zeros(p), np.arange(1, p + 1)))
    return Conditional.of(plain, source, found.sets), found._replace(sorting=None)


def _lone_separations(objective: Conditional) -> Iterator[separation.Separation]:
    """Find separations along one column, such as the time itself. Its neighbouring values may be so
    close that the Hessian has lost its digits before any step shows the direction."""
    zeros = np.zeros(objective.coordinates.size)
    for j in objective.coordinates.free.tolist():
        column = objective.X[:, j - 1].copy()
        for sign in (
            side for side in (1, -1) if column.any() and not objective.sets.against(side * column)
        ):
            step = sign * (np.arange(len(zeros)) == j) / np.diff(np.unique(column)).min()
            if found := separation.confirm(objective, zeros, step, -1):
                yield found


def _sample_start(objective: Conditional, null: float) -> Start | None:
    """Start from a fit of a few of many rows. That leaves two full passes, not three to six."""
    sets, zeros = objective.sets, np.zeros(objective.size)
    least = _THINNING * max(2000, 100 * objective.size, 100 * len(sets.edges))
    if not isinstance(sets, RiskSets) or objective.penalty or sets.is_event.sum() < least:
        return None
    if not sets.is_event[::_THINNING].any():
        return None
    newton = Newton(Accuracy(1e-3, 1.0, 0.2, needs_hessian=True), Trace(10))
    found = newton.minimise(objective.thinned(_THINNING), Start(zeros), None)
    return (
        Start(found.params, fallback=FallbackStart(zeros, null))
        if found.stop is Stop.CONVERGED
        else None
    )


def _solved(problem: FitProblem, plan: Plan, start: Start) -> Solution:
    objective, solution = problem.objective, solve(problem, plan, start)
    assert isinstance(objective, Conditional)
    if solution.outcome.stop is Stop.CONVERGED or objective.penalty or problem.options.max_iter:
        return solution
    if not (found := next(_lone_separations(objective), None)):
        return solution
    plan.trace.rows.clear()
    solution = _solved(
        replace(problem, objective=found.after), plan, Start(np.zeros(found.after.size))
    )
    solution.repairs.separations.insert(0, found)
    return solution._replace(params=found.pushed(solution.params, far_logit(1.0)))


def _strata(problem: FitProblem, arranged: Arranged, params: np.ndarray) -> Strata:
    objective, data = problem.objective, problem.data
    assert isinstance(objective, Conditional)
    sets, eta = objective.sets, objective.eta(params)
    keys = tuple(dict.fromkeys(key for crossing in data.absorbed for key in crossing))
    count = data.strata.n_groups if data.strata else 1
    n_events = float(np.count_nonzero(sets.is_event))
    if data.weighting.replicated:
        n_events = (
            sets.totals.sum()
            if isinstance(sets, RiskSets)
            else data.response.totals[1] * data.weighting.mean
        )
    # Without many ties, running both jobs at once would need more memory.
    is_tied = len(eta) > CHUNK + 8 * len(arranged.times)
    jobs: list[Any] = [
        sets.concordance,
        *([sets.log_hazards] if isinstance(sets, RiskSets) else []),
    ]
    with (
        threads(1 + is_tied) as n_threads,
        ThreadPoolExecutor(n_threads) as pool,
    ):
        concordance, *logs = pool.map(lambda job: job(eta), jobs)
    figures = count, float(n_events), concordance
    if not isinstance(sets, RiskSets):
        return Strata(keys, (), *figures, np.zeros(1, np.int64), *np.zeros((2, 0)))
    steps = logs[0] - (objective.pivots @ params[1:]).repeat(np.diff(sets.chains))
    edges = sets.strata.searchsorted(np.arange(count + 1))
    # Each stratum's times are turned round, to rise.
    order = (edges[:-1] + edges[1:] - 1).repeat(np.diff(edges)) - np.arange(len(steps))
    labels = data.strata.labels if data.strata else ()
    return Strata(keys, labels, *figures, edges, arranged.times[sets.ranks[order]], steps[order])


def fit_within_sets(plain: FitProblem, plan: Plan, start: Any, concerns: list[Warning]) -> Fitted:
    """Fit a conditional model. `plain` is the same problem with an intercept in place of sets."""
    (objective, arranged), data = _objective(plain), plain.data
    saturated = objective.saturated * data.weighting.unit
    if isinstance(sets := objective.sets, RiskSets) and data.weighting.kind == "sampling":
        # Cox's likelihood is for weights of mean 1, inside the logarithms too.
        saturated -= objective.weight_scale * sets.totals.sum() * math.log(data.weighting.mean)
    data = replace(data, response=replace(data.response, saturated_loss=saturated))
    problem = FitProblem(objective, replace(plain.options, fit_intercept=False), data)
    params, given = np.zeros(objective.size), read_start(start, problem)
    no_columns = objective.X[:, :0].copy()
    null = sets.sums(no_columns, objective.eta(np.append(0.0, params))).loss
    null = objective.weight_scale * null - objective.saturated
    if given is not None and objective.evaluate(given, trial=True).value < null:
        params = given
    first = _sample_start(objective, null) if given is None else None
    solution = _solved(problem, plan, first or Start(params))
    # This must come before robust errors, which centre X again and so move the pivots.
    strata = _strata(problem, arranged, solution.params)
    return replace(build_model(problem, plan, solution, null, concerns), strata=strata)
