"""Give each smooth its penalty, and find the strengths in turns with the coefficients.

Each turn takes one Hessian at the optimum for the present strengths, and REML then runs on that
alone. With few rows it also allows for the way that the Hessian changes with the coefficients, so
that the turns end at the optimum of the Laplace approximation, as mgcv's `gam` does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastmle.data.formula.calls import transform_of
from fastmle.data.formula.smooths import Smooth
from fastmle.data.terms.parts import parts_of
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.model.record import Curve
from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.objective.roughness import Roughness
from fastmle.objective.terms import add_terms
from fastmle.solvers.protocol import Outcome, Stop
from fastmle.solvers.reml import Choice, Reml, Turns

# REML factorises a matrix of this side at each of its steps.
_MOST_COLUMNS = 2000
_SAMPLED_ROWS, _MOST_TURNS = 4000, 60
# Past this much information for each parameter, in rows, the Hessian's change with the coefficients
# moves the curves by under a hundredth of a standard error.
_PLENTY = 300
# The move in eta over which the Hessian's change is measured.
_NUDGE = 1e-5
_MOST_ETA_CHANGE = 0.01  # The most that the last turn may move eta.
# In standard errors: the last turn's longest move or, with plenty of rows, the error it may leave.
_AIM, _ROUGH_AIM = 1e-7, 0.05


def _curves(terms: Terms) -> Iterator[tuple[str, list[str], np.ndarray, np.ndarray]]:
    """For each smooth: its label, its levels, their places by row, and its roughness."""
    start = 0
    for label, term in terms.by_label():
        columns, start = np.arange(start, start + term.width), start + term.width
        parts = parts_of(term)
        for axis, part in enumerate(parts):
            variable = part.variables[0]
            if isinstance(smooth := transform_of(terms.recipe.node(variable)), Smooth):
                predictor = np.searchsorted(terms.edges, columns[0], "right") - 1
                places = predictor * (terms.edges[-1] + 1) + 1 + columns
                places = np.moveaxis(places.reshape([p.width for p in parts], order="F"), axis, -1)
                levels = parts[1 - axis].names if term.width > part.width else [""]
                yield (
                    label.removesuffix(":".join(term.variables)) + variable,
                    [*levels],
                    places.reshape(-1, part.width),
                    smooth.roughness(terms.recipe.learnt[variable]),
                )


def with_smooths(problem: FitProblem, params: np.ndarray) -> FitProblem:
    """Add the smooths' penalties, at strengths that leave each smooth about half its freedom under
    the curvature at `params`."""
    objective, curves = problem.objective, [*_curves(problem.data.terms)]
    if (count := sum(places.size for _, _, places, _ in curves)) > _MOST_COLUMNS:
        raise InputError(
            f"The smooths have {count:,} columns, and the limit is {_MOST_COLUMNS:,}. Lower their "
            "k, or give `by` fewer levels."
        )
    coordinates, sample = objective.coordinates, objective
    if objective.n_rows > 4 * _SAMPLED_ROWS and objective.most_sampled >= _SAMPLED_ROWS:
        sample = objective.sample(_SAMPLED_ROWS, np.random.default_rng(0))
    diagonal = np.abs(sample.sums(params, hessian=True).gram.diagonal())
    if not np.isfinite(diagonal).all():
        objective.source.require_finite()
    if coordinates.scale is not None:
        diagonal = diagonal / np.tile(coordinates.scale, coordinates.n_predictors) ** 2
    diagonal = np.nan_to_num(diagonal) * objective.weight_scale * objective.n_rows / sample.n_rows
    terms = []
    for label, levels, places, root in curves:
        _, sizes, axes = np.linalg.svd(root, full_matrices=False)
        sizes = (sizes / sizes[len(sizes) // 2]) ** 2
        intercept = diagonal[places[0, 0] // coordinates.width * coordinates.width] or 1.0
        usual = float(diagonal[places].mean() or intercept / places.size)
        squares = usual * objective.n_rows / intercept
        terms += [
            Roughness(label, level, own, axes, sizes, usual, usual, squares)
            for level, own in zip(levels, places, strict=True)
        ]
    return replace(problem, objective=replace(objective, roughness=tuple(terms)))


def at_strengths(objective: Objective, strengths: np.ndarray) -> Objective:
    pairs = zip(objective.roughness, strengths.tolist(), strict=True)
    return replace(objective, roughness=tuple(replace(term, strength=s) for term, s in pairs))


def strengths_of(objective: Objective) -> np.ndarray:
    return np.array([term.strength for term in objective.roughness])


def curves_of(terms: Sequence[Roughness], root: np.ndarray, aliased: Sequence[int]) -> list[Curve]:
    """Describe each curve. `root` is a centred root of the penalised Hessian's inverse."""
    return [
        Curve(
            term.label,
            term.level,
            max(0.0, len({*term.places.tolist()} - {*aliased}) - term.spent(root)),
            len(term.places),
        )
        for term in terms
    ]


def _bare_point(objective: Objective, params: np.ndarray) -> Point:
    return replace(objective, roughness=()).point(params, None, objective.sums(params, True))


def _solvers_point(objective: Objective, outcome: Outcome) -> Point | None:
    """Make `_bare_point`'s result from the solver's last Hessian, a short step from the optimum."""
    point = outcome.cholesky and outcome.cholesky.point
    if not (point and point.curvature) or outcome.flat:
        return None
    gradient, hessian = 0 * point.gradient, 0 * point.curvature.values
    centred = objective.coordinates.centred(point.params)
    value, _ = add_terms(objective.roughness, objective.coordinates, centred, gradient, hessian)
    curvature = point.curvature._replace(values=point.curvature.values - hessian, stiff=None)
    return Point(point.params, point.value - value, point.gradient - gradient, curvature)


def _tilt(objective: Objective, point: Point, choice: Choice) -> np.ndarray:
    """Estimate the gradient of log|H + S| / 2, by differences along the directions in which the
    strengths move the parameters."""
    assert point.curvature is not None
    hessian, reaches = point.curvature.values, np.abs(choice.moves) @ point.curvature.extent
    ways, slopes = (choice.moves / reaches[:, None])[reaches > 0], []
    inverse = choice.root.T @ choice.root
    for way in ways:
        there = _bare_point(objective, point.params + _NUDGE * way).curvature
        slopes.append(np.vdot(inverse, there.values - hessian) / (2 * _NUDGE) if there else 0.0)
    pulls = ways @ hessian
    norms = np.sqrt(np.abs(np.vecdot(pulls, ways))).clip(1e-150)
    overlaps = (pulls @ ways.T) / norms / norms[:, None] + 1e-9 * np.eye(len(ways))
    return np.asarray((np.linalg.solve(overlaps, np.array(slopes) / norms) / norms) @ pulls)


def has_free_dispersion(problem: FitProblem) -> bool:
    """Test whether REML should estimate a dispersion. Without one, amounts in a model of counts, or
    bare proportions, would tie a strength to y's units."""
    family, data = problem.objective.family, problem.data
    if family.dispersion.is_estimated or family.predictors:
        return family.dispersion.is_estimated
    is_split = (
        bool(data.response.saturated_loss) if family.has_labels else not data.response.is_whole
    )
    return is_split and (data.weighting.replicated or data.weighting.kind == "sampling")


def _in_true_units(problem: FitProblem, objective: Objective, point: Point) -> Point:
    """Scale a point to the caller's units. Where Pearson's χ² gives the dispersion, it replaces the
    deviance."""
    assert point.curvature is not None
    unit, value = problem.unit, point.value
    if has_free_dispersion(problem) and not objective.family.dispersion.is_variance:
        value = objective.pearson(point.params) / 2
    curvature = point.curvature._replace(values=unit * point.curvature.values)
    return Point(point.params, unit * value, unit * point.gradient, curvature)


def settle_strengths(
    problem: FitProblem,
    repairs: Repairs,
    outcome: Outcome,
    solve_from: Callable[[np.ndarray], Outcome],
) -> Outcome:
    """Alternate REML with `solve_from`, which minimises the current `repairs.objective`."""
    data, unit, family = problem.data, problem.unit, problem.objective.family
    n_levels = sum(data.panel.sizes) - len(data.panel.others) if data.panel else 0
    n_rows = data.weighting.n_obs - n_levels if has_free_dispersion(problem) else None
    information = data.weighting.n_obs * data.response.information
    has_plenty = information > _PLENTY * max(problem.objective.size, 300)
    needs_tilt = not (family.has_constant_hessian or has_plenty or data.panel)
    turns = Turns()
    for turn in range(_MOST_TURNS):
        if outcome.stop is not Stop.CONVERGED:
            return outcome
        objective, strengths = repairs.objective, unit * strengths_of(repairs.objective)
        bare = _solvers_point(objective, outcome) if has_plenty else None
        point = _in_true_units(
            problem, objective, bare := bare or _bare_point(objective, outcome.params)
        )
        terms = [term.times(unit) for term in objective.roughness]
        reml = Reml(terms, objective.coordinates, point, n_rows)
        if reml.n_spare is not None and reml.n_spare <= 0:
            raise InputError(
                "Straight lines already fit every row, so none is left to choose a smooth's "
                "strength. Use fewer terms, or more rows."
            )
        if needs_tilt and (here := reml.at(strengths)):
            tilt = unit * _tilt(objective, bare, here)
            reml = Reml(terms, objective.coordinates, point, n_rows, tilt)
        if not (choice := turns.choose(reml, strengths, tries_others=turn < 2)):
            return outcome._replace(stop=Stop.UNSETTLED)
        assert point.curvature is not None
        step = choice.params - point.params
        variance = 2 * choice.least / reml.n_spare if reml.n_spare else 1.0
        squared = abs(step @ point.curvature.values @ step) / max(variance, 1e-300)
        is_last = squared < _AIM**2 or (has_plenty and squared < _ROUGH_AIM * information**0.5)
        is_last |= family.has_constant_hessian and (turn > 3 or choice.least > 1e-3 * point.value)
        is_last |= turn > _MOST_TURNS / 2 and squared < 1e-8  # Only rounding is left.
        # Where a curve separates the rows, each turn gains next to nothing but still goes far.
        if 0 < family.curvature_rate < math.inf:
            is_last &= has_plenty or np.abs(step * point.curvature.extent).max() < _MOST_ETA_CHANGE
        strengths = turns.next_strengths(reml, strengths, choice.strengths)
        repairs.objective = at_strengths(objective, strengths / unit)
        if not problem.options.max_iter:
            repairs.trace.max_iter = len(repairs.trace.rows) + 100
        if outcome.last_decrement is not None and not repairs.trace.exhausted:
            repairs.trace.record(outcome.value, outcome.gap)
        # A long step may overshoot, as the loss is no quadratic. The solver's search will not.
        is_short = family.has_constant_hessian or squared < 0.01 * information
        outcome = solve_from(point.params + turns.share * step * is_short)
        if is_last and outcome.stop is Stop.CONVERGED:
            return outcome if choice.is_converged else outcome._replace(stop=Stop.UNSETTLED)
    return outcome._replace(stop=Stop.UNSETTLED)
