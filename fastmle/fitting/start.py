"""Where a solve begins: the null model, the caller's `start`, or a fit of samples."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import as_array, as_numbers
from fastmle.data.terms.labels import match_label
from fastmle.errors import InputError, listing
from fastmle.fitting.plan import Plan, accuracy_for
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.fitting.units import decrement_unit
from fastmle.model.fitted import Fitted
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.iterations import Trace
from fastmle.solvers.newton import Newton
from fastmle.solvers.protocol import Start
from fastmle.solvers.warm_start import is_better, warm_start
from fastmle.support.checks import Seed
from fastmle.support.remedies import spelt


class Null(NamedTuple):
    """The model with no columns, which keeps any intercept, offset and weights."""

    params: np.ndarray
    value: float


def guess_null(problem: FitProblem) -> np.ndarray:
    """The intercepts of the null model, or a guess at them from the pilot rows."""
    response, pilot = problem.data.response, problem.data.pilot
    intercepts = pilot.y.mean(dtype=np.float64) if response.null_eta is None else response.null_eta
    if pilot.offset is not None and not response.null_has_offset:
        intercepts = intercepts - pilot.offset.mean(dtype=np.float64)
    if not math.isfinite(np.add.reduce(intercepts, axis=None)):
        problem.objective.source.explain_non_finite()
    coordinates = problem.objective.coordinates
    params = np.zeros((coordinates.n_predictors, coordinates.width))
    if coordinates.n_steps:
        params[0, coordinates.intercepts[1:]] = intercepts[1:] - intercepts[0]
        intercepts = intercepts[0]
    params[:, 0] = intercepts
    return params.ravel()[coordinates.free]


def fit_null(problem: FitProblem) -> Null:
    response, weighting, params = (
        problem.data.response,
        problem.data.weighting,
        guess_null(problem),
    )
    if response.null_loss is not None and problem.has_intercept and not problem.data.has_offset:
        return Null(params, (response.null_loss - response.saturated_loss) / weighting.unit)
    objective, kept = problem.without_columns()
    if objective.has_constant_hessian:  # The Hessian is the row count, so one gradient will do.
        point = objective.evaluate(params[kept])
        step = point.gradient / weighting.n_present
        value, params[kept] = point.value - float(point.gradient @ step) / 2, point.params - step
        if value < point.value / 2:  # The subtraction may have lost digits.
            value = objective.evaluate(params[kept]).value
        return Null(params, value)
    if response.null_has_offset or not len(kept):
        return Null(params, objective.evaluate(params[kept]).value)
    trace, unit = Trace(100), decrement_unit(problem)
    accuracy = Accuracy(1e-12, 1e-3, 1e-4, needs_hessian=True, unit=unit)
    repairs = Repairs(objective, trace, unit, unit)
    outcome = repairs.run(Newton(accuracy, trace), Start(params[kept]))
    found = objective.coordinates.centre(repairs.in_callers_units(outcome.params))
    params[kept] = found[objective.coordinates.free]
    return Null(params, outcome.value)


def _within_limits(problem: FitProblem, null: Null) -> np.ndarray:
    """The nearest start to the null model, where some bounds exclude 0."""
    assert problem.objective.limits is not None
    params = problem.objective.limits.project(null.params)
    if not math.isfinite(problem.objective.evaluate(params, trial=True).value):
        problem.objective.source.require_finite()
        raise InputError(
            f"Within {spelt('bounds')} the likelihood is 0, as the means overflow. Widen the "
            "bounds that exclude 0."
        )
    return params


def _is_wide_lasso(problem: FitProblem) -> bool:
    """Test for a wide linear lasso, which starts from a short path. For other families a working
    set alone is faster, as a path needs many Hessians."""
    objective, options = problem.objective, problem.options
    is_wide = (
        objective.size > max(1000, 2 * objective.n_rows) and not objective.source.example.is_csr
    )
    is_plain = objective.coordinates.whitening is None and not (
        options.max_iter or options.is_online
    )
    return bool(options.l1 and objective.has_constant_hessian and is_wide and is_plain)


def choose_start(
    problem: FitProblem, plan: Plan, null: Null, given: np.ndarray | None, seed: Seed
) -> Start:
    objective, data = problem.objective, problem.data
    if limits := objective.limits:
        given = None if given is None else limits.project(given)
        if not limits.admit(null.params):
            return Start(_within_limits(problem, null))
    if plan.sample_rule is None:
        if given is not None and is_better(objective, given, null.params):
            return Start(given)
        if _is_wide_lasso(problem):
            from fastmle.lockstep.proximal import descend

            return Start(descend(objective, null.params, accuracy_for(problem, None)))
        return Start(null.params)
    is_plain = problem.has_intercept and not data.has_offset
    n_rows = (
        data.weighting.n_present if is_plain and objective.family.starts_at_discriminant else None
    )
    # Least squares finds its optimum from anywhere, so no start is too poor for it.
    ceiling = math.inf if objective.has_constant_hessian else 1.5 * null.value
    first = Start(null.params, null_rows=n_rows)
    return warm_start(objective, first, ceiling, given, seed, plan.sample_rule, plan.may_narrow)


def read_start(start: Any, problem: FitProblem) -> np.ndarray | None:
    """Convert the caller's vector or Model to the solver's parameters."""
    if start is None:
        return None
    names, places, coordinates = problem.names, problem.places, problem.objective.coordinates
    shape = places.shape if len(places) > 1 else places.shape[1:]
    if isinstance(start, Fitted):
        start = _matched(start, problem).reshape(shape)
    params = as_numbers(as_array(start, "start"), "start").astype(np.float64)
    if params.shape != shape or not np.isfinite(params).all():
        rows = f"{len(places)} rows, one for each class, of " * (len(places) > 1)
        raise InputError(
            f"start has shape {params.shape}, and must be {rows}{len(names)} finite numbers: "
            f"one for each of {listing(names, 3)}."
        )
    full = np.zeros(coordinates.size)
    full[places] = problem.signed(params)
    return coordinates.from_centred(coordinates.against_reference(coordinates.centre(full)))


def _matched(start: Fitted, problem: FitProblem) -> np.ndarray:
    """A model's parameters by class and name, with 0 for those that it lacks."""
    params, rows = np.zeros(problem.places.shape), np.atleast_2d(start.params)
    # An infinite estimate would hide this fit's own separation, or the lack of it.
    if start.separated or (len(rows) > 1) != (len(params) > 1):
        return params
    classes: Any = start.classes, problem.data.response.classes
    theirs, ours = (labels.tolist() if len(rows) > 1 else [0] for labels in classes)
    for row, label in zip(params, ours, strict=True):
        if (k := match_label(label, theirs)) is not None:
            known = dict(zip(start.names, rows[k], strict=True))
            row[:] = [known.get(name, 0.0) for name in problem.names]
    return params
