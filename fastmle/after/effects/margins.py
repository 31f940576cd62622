"""Average marginal effects and predictions, with errors by the delta method."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from operator import add
from typing import Any

import numpy as np

from fastmle.after.effects.doubts import N_DOUBTS, is_arbitrary, is_separated
from fastmle.after.effects.sums import EffectSums, Question, effect_sums
from fastmle.after.effects.variables import Change, changes, settings
from fastmle.after.grouped import in_order
from fastmle.errors import InferenceWarning, InputError, listing, warn
from fastmle.expression.syntax import parse_expression
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, reduce_rows
from fastmle.support.checks import require_distinct
from fastmle.support.remedies import after_the_fit, spelt
from fastmle.support.table import Table, table_of


def _averages(
    model: Fitted, question: Question, found: EffectSums, groups: Sequence[Any]
) -> np.ndarray:
    """By group, result and class: the doubts, the estimate, its error and any degrees of freedom
    of its own. No gradient is kept."""
    delta = model.uncertainty.delta_method() if model.uncertainty else None
    unchecked = np.zeros(0, int)
    if effects := model.effects:  # Reference levels have no check, and nor do older models.
        names = {*model.aliased} - {*(effects.aliasing.names if effects.aliasing else ())}
        unchecked = np.flatnonzero(np.isin(model.names, [*names]))
    weights = np.array([found.weights[group] for group in groups])
    averages = np.full((len(groups), *question.shape[:2], N_DOUBTS + 3), np.nan)
    for place, means in found.pieces(question, groups):
        means /= weights[place[0], None, None, None]
        own, gradients = averages[place], means[..., N_DOUBTS + 1 :]
        own[..., :-2] = means[..., : N_DOUBTS + 1]
        own[..., 0] += gradients[..., unchecked].any(axis=-1)  # Those too are arbitrary.
        if delta:
            gradients = gradients.reshape(own[..., 0].size, -1)
            own[..., -2] = delta.stderr_of(gradients).reshape(own.shape[:-1])
            if model.errors.doubts is not None:
                own[..., -1] = model.errors.freedom_of(gradients).reshape(own.shape[:-1])
    return averages


def _without_arbitrary(model: Fitted, doubts: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    is_lost = is_arbitrary(doubts)
    if is_lost.any():
        warn(
            InferenceWarning(
                f"Some results are NaN, as they depend on {listing(model.aliased)}, which the data "
                "could not tell from other columns. Drop the aliased columns, or merge empty cells."
            )
        )
    return np.where(is_lost, np.nan, estimates)


def _rest_on_limits(model: Fitted, wanted: Sequence[Change]) -> np.ndarray:
    """For each contrast, whether limits hold all of its variable's parameters, or its level's."""
    if not (model.record.is_limited and model.uncertainty and wanted):
        return np.zeros(1, bool)
    terms, found = model.terms, list[bool]()
    is_held = np.isnan(model.stderr[model.n_intercepts :])
    for change in wanted:
        own = is_held[[j for v in change.variables for j in terms.places[v]]]
        count = len(change.contrasts)
        found += own.tolist() if len(own) == count else [len(own) > 0 and bool(own.all())] * count
    return np.array(found)


def _is_by_random_level(data: NewData) -> bool:
    """Such a group's error is mostly its own effect's, which is not computed."""
    factors = data.model.random.factors if data.model.random else ()
    return any(key.name == its.name for key in data.by_keys for f in factors for its in f.keys)


def _absorbed(model: Fitted, wanted: Sequence[Change]) -> list[str]:
    """The columns of absorbed factors, and those that are only in interactions."""
    if not model.effects:
        return []
    inside = {name for key in model.effects.keys for name in parse_expression(key.text).columns}
    whole = dict(model.terms.by_label())
    lost = (
        its.name
        for its in wanted
        if not any(v in whole or model.terms.recipe.node(v).is_call("s") for v in its.variables)
        or any(inside & {*model.terms.recipe.node(v).columns} for v in its.variables)
    )
    return [*dict.fromkeys(lost)]


def _numbers(
    model: Fitted, results: np.ndarray, level: float, is_held: np.ndarray
) -> dict[str, list[float]]:
    doubts, errors = results[:, :N_DOUBTS], model.uncertainty
    estimates = _without_arbitrary(model, doubts, results[:, -3])
    stderr = pvalues = lower = upper = np.nan * estimates
    if errors:
        if model.separated and not model.is_at_limit and is_separated(doubts).any():
            is_held, remedy = is_held | is_separated(doubts), "Drop or merge those columns"
            if "firth" in model.family.takes:
                remedy = f"Fit with {spelt('firth', True)}, or merge those levels"
            warn(
                InferenceWarning(
                    "Some errors are NaN, as they rest on the separated "
                    f"{listing(model.separated)}. {remedy}."
                )
            )
        stderr = np.where(is_held, np.nan, results[:, -2] + 0 * estimates)
        errors = errors.with_freedom(results[:, -1])
        with np.errstate(divide="ignore", invalid="ignore"):
            pvalues = errors.pvalues(estimates / stderr)
        lower, upper = errors.around(estimates, stderr, level).T
    found = np.array([estimates, stderr, pvalues, lower, upper]).tolist()
    return dict(zip(["estimate", "stderr", "pvalue", "lower", "upper"], found, strict=True))


def _footing(model: Fitted, found: EffectSums, level: float) -> list[str]:
    are_copies = model.record.weight_type in (None, "frequency")
    n_obs = sum(found.weights.values()) if are_copies else found.n_rows
    size = f"N = {n_obs:,.12g}."
    if not model.uncertainty:
        return [f"{size} The model has no standard errors."]
    notes = ["They take any limits that hold as known."] * model.record.is_limited
    if model.random:
        notes += [
            "Each row's random effects are held at their estimates. Errors are for the population "
            "of levels, so groups that are levels have none."
        ]
    return [f"{size} Intervals are {100 * level:g}%, by the delta method.", *notes]


def _table(
    data: NewData,
    at: Any,
    wanted: Sequence[Change],
    level: float,
    title: str,
    notes: Sequence[str] = (),
) -> Table:
    """With no `wanted` effects it has the predictions."""
    model, grid = data.model, settings(data.model, at)
    question = Question.of(model, grid, wanted)
    found = reduce_rows(data, partial(effect_sums, question), add)
    groups = in_order(data, found.weights)
    with after_the_fit():
        means = _averages(model, question, found, groups)
    classes: Any = [()]
    if not model.family.has_one_mean:
        classes = [(k,) for k in np.asarray(model.classes).tolist()]
    # A column that might be a flag has both its slope and its difference, and one is shown.
    flags = {its.name for its in wanted if its.is_of_flag} - found.amounts
    is_shown = [
        (its.name in flags) == its.is_of_flag or (bool(its.levels) and not its.is_of_flag)
        for its in wanted
    ]
    is_kept = np.repeat(is_shown or True, [len(its.contrasts) for its in wanted] or 1)
    results = means.reshape(len(groups) * len(grid), len(is_kept), len(classes), -1)[:, is_kept]
    wanted = [*compress(wanted, is_shown)]
    is_held = np.broadcast_to(_rest_on_limits(model, wanted)[:, None], results.shape[:-1])
    if _is_by_random_level(data) and not (wanted and model.family.has_constant_hessian):
        is_held = np.ones_like(is_held)
    numbers = _numbers(model, results.reshape(is_held.size, -1), level, is_held.ravel())
    whats: Any = [(its.name, contrast) for its in wanted for contrast in its.contrasts] or [()]
    shown = [
        [v.item() if isinstance(v, np.datetime64) else v for v in its.values()] for its in grid
    ]
    cells = [(*g, *s, *what, *k) for g in groups for s in shown for what in whats for k in classes]
    names = [*(key.name for key in data.by_keys), *grid[0]]
    names += ["variable", "contrast"] * bool(wanted) + ["class"] * len(classes[0])
    require_distinct([*names, *numbers], "Name it in only one of `at` and `by`, or rename it.")
    labels = dict(zip(names, zip(*cells, strict=True), strict=True))
    return table_of(labels, numbers, [title], [*_footing(model, found, level), *notes])


def _what(model: Fitted) -> str:
    if model.classes is None:
        return "the mean"
    return (
        f"the probability of {listing(model.classes[1:])}"
        if model.family.has_one_mean
        else "each class's probability"
    )


def marginal_effects(data: NewData, variables: Any, at: Any, level: float) -> Table:
    model = data.model
    if not model.family.has_constant_hessian:
        model.refuse_absorbed("marginal_effects of a non-linear model")
    wanted, left = changes(model, variables)
    if lost := _absorbed(model, wanted):
        if variables is not None:
            raise InputError(
                f"The absorbed effects may hold part of the effect of {listing(lost)}. Give it a "
                "term of its own, and make any factor that it is in an ordinary term."
            )
        wanted = [its for its in wanted if its.name not in lost]
    if not wanted:
        raise InputError("There is no variable to take an effect of. Use average_prediction.")
    notes = [f"There is no one effect of {listing(left + lost)}."] * bool(left + lost)
    return _table(data, at, wanted, level, f"Average marginal effects on {_what(model)}", notes)


def average_prediction(data: NewData, at: Any, level: float) -> Table:
    data.model.refuse_absorbed("average_prediction")
    return _table(data, at, [], level, f"Average predictions of {_what(data.model)}")
