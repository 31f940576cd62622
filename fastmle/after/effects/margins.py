"""Average marginal effects and predictions, with errors by the delta method."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from operator import add
from typing import Any

import numpy as np

from fastmle.after.effects.doubts import N_DOUBTS, is_arbitrary, is_separated
from fastmle.after.effects.sums import EffectSums, Question, effect_sums
from fastmle.after.effects.variables import Change, changes, settings
from fastmle.after.estimates import (
    CONTRASTS,
    EFFECT,
    NUMBERS,
    PREDICTION,
    Estimates,
    Results,
    errors_of,
    how_found,
)
from fastmle.after.grouped import in_order
from fastmle.errors import InferenceWarning, InputError, listing, warn
from fastmle.expression.syntax import parse_expression
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, reduce_rows
from fastmle.support.checks import require_choice, require_distinct
from fastmle.support.remedies import after_the_fit, spelt

_MOST_LEVELS, _MOST_PAIRED = 1000, 200
# A table keeps its gradients if they have at most `_MOST_KEPT` values in all, or `_GRADIENT_A_ROW`
# for each row, which is a quarter of the table's size.
_MOST_KEPT, _GRADIENT_A_ROW = 2**21, 32


@np.errstate(divide="ignore", invalid="ignore")
def _log_ratios(means: np.ndarray, is_slope: np.ndarray) -> np.ndarray:
    """Turn effects and their base predictions into log ratios. A slope becomes that of the log."""
    effects, bases = np.split(means, 2, axis=2)
    (effect, gradient), (base, base_gradient) = (
        (sums[..., N_DOUBTS, None], sums[..., N_DOUBTS + 1 :]) for sums in (effects, bases)
    )
    share, is_slope = effect / base, is_slope[:, None, None]
    share[~is_slope & (np.abs(1 + share) < 1e-14)] = -1.0  # A mean of 0, but for rounding.
    gradient = (gradient - share * base_gradient) / base / np.where(is_slope, 1.0, 1 + share)
    doubts = effects[..., :N_DOUBTS] + bases[..., :N_DOUBTS]
    doubts[..., 2] = np.minimum(effects[..., 2], bases[..., 2])
    return np.concatenate([doubts, np.where(is_slope, share, np.log1p(share)), gradient], axis=-1)


def _averages(
    model: Fitted, question: Question, found: EffectSums, groups: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the doubts, the estimate and its `errors_of`, by group, result and class. Return the
    gradients too, unless they would far outweigh the table."""
    delta = model.delta_method()
    unchecked = np.zeros(0, int)
    if effects := model.effects:  # Reference levels have no check, and nor do older models.
        names = {*model.aliased} - {*(effects.aliasing.names if effects.aliasing else ())}
        unchecked = np.flatnonzero(np.isin(model.names, [*names]))
    weights, size = np.array([found.weights[group] for group in groups]), model.params.size
    shape = len(groups), question.shape[0], question.shape[1] // (1 + question.is_ratio)
    averages = np.full((*shape, N_DOUBTS + 3), np.nan)
    is_small = size <= max(_GRADIENT_A_ROW, _MOST_KEPT // math.prod(shape))
    kept = np.empty((*shape, size)) if is_small else None
    is_slope = [not change.levels for change in question.wanted for _ in range(change.n_results)]
    for place, means in found.pieces(question, groups):
        means /= weights[place[0], None, None, None]
        if question.is_ratio:
            means = _log_ratios(means, np.tile(is_slope, len(question.grid))[place[1]])
        own, gradients = averages[place], means[..., N_DOUBTS + 1 :]
        own[..., :-2] = means[..., : N_DOUBTS + 1]
        own[..., 0] += gradients[..., unchecked].any(axis=-1)  # These make a result arbitrary.
        own[..., -2:] = errors_of(model, delta, gradients.reshape(-1, size)).reshape(
            *own.shape[:-1], 2
        )
        if kept is not None:
            kept[place] = gradients
    return averages, kept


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
        count = change.n_results
        if change.levels and len(own) == len(change.levels) - 1:
            found += [bool(own[b - 1] and (not a or own[a - 1])) for a, b in change.pairs]
        else:
            found += [len(own) > 0 and bool(own.all())] * count
    return np.array(found)


def _in_factors(model: Fitted) -> set[str]:
    """The columns that absorbed or random factors are made from."""
    keys = model.by_level.keys if model.by_level else ()
    return {name for key in keys for name in parse_expression(key.text).columns}


def _absorbed(model: Fitted, wanted: Sequence[Change]) -> list[str]:
    """List the wanted columns that are in absorbed factors, or that are only in interactions."""
    if not model.effects:
        return []
    inside, whole = _in_factors(model), dict(model.terms.by_label())
    lost = (
        change.name
        for change in wanted
        if not any(v in whole or model.terms.recipe.node(v).is_call("s") for v in change.variables)
        or any(inside & {*model.terms.recipe.node(v).columns} for v in change.variables)
    )
    return [*dict.fromkeys(lost)]


def _on_separated(model: Fitted, doubts: np.ndarray) -> np.ndarray:
    is_lost = is_separated(doubts) & bool(
        model.uncertainty and model.separated and not model.is_at_limit
    )
    if is_lost.any():
        remedy = "Drop or merge those columns"
        if "firth" in model.family.takes:
            remedy = f"Fit with {spelt('firth', True)}, or merge those levels"
        warn(
            InferenceWarning(
                "Some errors are NaN, as they rest on the separated "
                f"{listing(model.separated)}. {remedy}."
            )
        )
    return is_lost


def _why_no_errors(data: NewData, question: Question) -> str | None:
    """Say why the results have no errors, if so. Levels' effects cancel in a linear model's
    differences, and nowhere else."""
    model = data.model
    if question.wanted and model.family.has_constant_hessian and not question.is_ratio:
        return None
    if model.effects:
        return "They have no errors, as those of the absorbed effects are not computed."
    keys = {key.name for key in model.random.keys} if model.random else set()
    if any(key.name in keys for key in data.by_keys):
        return "They have no errors, as those of single levels' effects are not computed."
    return None


def _footing(data: NewData, question: Question, found: EffectSums, level: float) -> list[str]:
    model = data.model
    are_copies = model.record.weight_type in (None, "frequency")
    n_obs = sum(found.weights.values()) if are_copies else found.n_rows
    method = _why_no_errors(data, question) or how_found(model, level, question.is_ratio)
    notes = ["They take any limits that hold as known."] * bool(
        model.record.is_limited and model.uncertainty
    )
    notes += ["Each row's random effects are held at their estimates."] * bool(model.random)
    return [f"N = {n_obs:,.12g}. {method}", *notes]


def _grid(model: Fitted, at: Any) -> list[dict[str, Any]]:
    grid = settings(model, at)
    if held := [name for name in grid[0] if name in _in_factors(model)]:
        raise InputError(
            f"`at` sets {held[0]!r}, but each row keeps the effect of its own level of that. Use "
            f"{spelt('by')}, or make the factor an ordinary term."
        )
    return grid


def _table(
    data: NewData, question: Question, level: float, title: str, notes: Sequence[str] = ()
) -> Estimates:
    model, (grid, wanted, _, is_ratio) = data.model, question
    found = reduce_rows(data, partial(effect_sums, question), add)
    groups = in_order(data, found.weights)
    with after_the_fit():
        means, gradients = _averages(model, question, found, groups)
    classes: Any = [()]
    if not model.family.has_one_mean:
        classes = [(k,) for k in np.asarray(model.classes).tolist()]
    # A column that might be a flag has both its slope and its difference, and one is shown.
    flags = {change.name for change in wanted if change.is_of_flag} - found.amounts
    is_shown = [
        (change.name in flags) == change.is_of_flag
        or (bool(change.levels) and not change.is_of_flag)
        for change in wanted
    ]
    is_kept = np.repeat(is_shown or True, [change.n_results for change in wanted] or 1)
    shape, wanted = (
        (len(groups) * len(grid), len(is_kept), len(classes)),
        [*compress(wanted, is_shown)],
    )

    def shown_rows(values: np.ndarray) -> np.ndarray:
        return values.reshape(*shape, -1)[:, is_kept].reshape(-1, values.shape[-1])

    doubts, values, errors = np.split(shown_rows(means), [N_DOUBTS, N_DOUBTS + 1], axis=1)
    is_held = np.broadcast_to(
        _rest_on_limits(model, wanted)[:, None], (shape[0], is_kept.sum(), shape[2])
    )
    values = _without_arbitrary(model, doubts, values[:, 0])
    errors[
        is_held.ravel() | _on_separated(model, doubts) | bool(_why_no_errors(data, question))
    ] = np.nan
    whats: Any = [
        (change.name, label) for change in wanted for label in change.labels(is_ratio)
    ] or [()]
    shown = [
        [v.item() if isinstance(v, np.datetime64) else v for v in setting.values()]
        for setting in grid
    ]
    cells = [(*g, *s, *what, *k) for g in groups for s in shown for what in whats for k in classes]
    names = [*(key.name for key in data.by_keys), *grid[0]]
    names += ["variable", "contrast"] * bool(wanted) + ["class"] * len(classes[0])
    require_distinct([*names, *NUMBERS], "Name it in only one of `at` and `by`, or rename it.")
    labels = dict(zip(names, zip(*cells, strict=True), strict=True))
    gradients = None if gradients is None else shown_rows(gradients)
    results = Results(model, values, errors, gradients, level, is_ratio)
    quantity = "Ratio of average predictions" if is_ratio else EFFECT if wanted else PREDICTION
    return results.table(
        labels, [title], [*_footing(data, question, found, level), *notes], quantity
    )


def _what(model: Fitted) -> str:
    if model.classes is None:
        return "the mean"
    return (
        f"the probability of {listing(model.classes[1:])}"
        if model.family.has_one_mean
        else "each class's probability"
    )


def _require_few(wanted: Sequence[Change]) -> None:
    for change in wanted:
        most = _MOST_PAIRED if change.contrast == "pairwise" else _MOST_LEVELS
        if len(change.levels) > most:
            raise InputError(
                f"{change.name!r} has over {most:,} levels, and each contrast takes time. Choose "
                "others with variables=, or some levels with average_prediction(X, at=...)."
            )


def marginal_effects(
    data: NewData, variables: Any, at: Any, level: float, scale: str, contrast: str
) -> Estimates:
    require_choice("scale", scale, ("difference", "ratio"))
    require_choice("contrast", contrast, CONTRASTS)
    wanted, left = changes(model := data.model, variables)
    _require_few(wanted := [change._replace(contrast=contrast) for change in wanted])
    if lost := _absorbed(model, wanted):
        if variables is not None:
            raise InputError(
                f"The absorbed effects may hold part of the effect of {listing(lost)}. Give it a "
                "term of its own, and make any factor that it is in an ordinary term."
            )
        wanted = [change for change in wanted if change.name not in lost]
    if not wanted:
        cause = f", as the absorbed effects may hold part of that of {listing(lost)}" * bool(lost)
        raise InputError(
            f"There is no variable to take an effect of{cause}. Use average_prediction."
        )
    notes = [f"There is no one effect of {listing(left + lost)}."] * bool(left + lost)
    question = Question.of(model, _grid(model, at), wanted, scale == "ratio")
    title = (
        "Ratios of average predictions of" if question.is_ratio else "Average marginal effects on"
    )
    return _table(data, question, level, f"{title} {_what(model)}", notes)


def average_prediction(data: NewData, at: Any, level: float) -> Estimates:
    question = Question.of(data.model, _grid(data.model, at), [], False)
    return _table(data, question, level, f"Average predictions of {_what(data.model)}")
