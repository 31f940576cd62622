"""A rating table: a base rate, and the ratios that multiply it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fastmle.after.effects.curves import made_up_rows, refuse_strata, repeated, typical_row
from fastmle.after.effects.doubts import Probes
from fastmle.after.effects.rating import Rated, rating_factors
from fastmle.after.effects.variables import Change, made_up_column
from fastmle.after.estimates import Results, errors_of
from fastmle.after.matrices import by_parameter
from fastmle.after.naming import level_texts, short_names
from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.frames import ArrayTable
from fastmle.data.readers.sparse import is_sparse
from fastmle.errors import InferenceWarning, InputError, collecting, warn
from fastmle.families.links import Logit
from fastmle.families.traced import Traced
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, counted_rows, reduce_rows
from fastmle.passes.design import Design
from fastmle.support.table import Table, table_of

BASE = "(base)"
_MOST_LINES, _MOST_VALUES = 200_000, 2**21
Group = Sequence[Rated]


def _require_ratios(model: Fitted) -> None:
    family = model.family
    if family.has_predictor_per_class or not (family.link.ratio_name and family.has_mean):
        raise InputError(
            f"The terms of {family.title} do not multiply one rate. Use contributions, or "
            'marginal_effects with scale="ratio".'
        )
    if model.terms.edges[1] < model.terms.edges[-1] or not _has_ratios(model):
        raise InputError(
            "This model's mean is no product of one ratio for each term. Use marginal_effects with "
            'scale="ratio".'
        )


def _has_ratios(model: Fitted) -> bool:
    """Whether the terms multiply the odds or, for a likelihood of any other kind, the mean."""
    if not isinstance(model.family, Traced) or isinstance(model.family.link, Logit):
        return True
    eta = np.tile(model.full_params().reshape(model.n_predictors, -1)[:, 0], (3, 1))
    eta[:, 0] = -1, 0, 1
    return bool(np.allclose(np.diff(np.log(np.abs(model.family.mean(eta)).clip(1e-300))), 1))


def _has_base(model: Fitted) -> bool:
    return model.thresholds is None and model.strata is None


def _meaning(model: Fitted) -> str:
    """Write the note that says what the ratios multiply."""
    names = {"Odds ratio": "odds", "Hazard ratio": "hazard", "Rate ratio": "rate"}
    what = names.get(str(model.family.link.ratio_name), "mean")
    if _has_base(model):
        return f"A row's {what}: the product of its ratios and the base."
    return f"A row's {what}, against that at the base levels: the product of its ratios."


def _sizes(group: Group) -> list[int]:
    return [len(member.change.levels) for member in group]


def _exposures(groups: Sequence[Group], data: NewData) -> np.ndarray:
    """The total exposure of all the rows, then of each group's cells, and then of each level of any
    other factors."""
    model = data.model
    factors = model.by_level.factors if model.by_level else ()
    counts = [
        1,
        *(math.prod(_sizes(group)) for group in groups),
        *(len(factor.values) for factor in factors),
    ]
    sums = np.zeros(sum(counts))
    for rows, eta in (data if data.names else replace(data, table=ArrayTable(data.X))).scored(
        False
    ):
        assert rows.maker is not None
        assert rows.chunk is not None
        some, scope = (
            counted_rows(eta, weights := data.weights_of(rows, eta)),
            rows.maker.scope(rows.chunk),
        )
        sizes = np.ones(len(eta)) if weights is None else weights
        if (exposures := data.exposures(rows)) is not None:
            sizes = sizes * exposures
        cells = [np.zeros(len(eta), int)]
        for group in groups:
            places = np.array([member.places(model, scope) for member in group])
            cell = np.ravel_multi_index(tuple(places), _sizes(group), "clip")
            cells.append(np.where((places < 0).any(axis=0), -1, cell))
        cells += [factor.levels_of(rows.chunk.columns)[0] for factor in factors]
        pairs = zip(cells, counts, strict=True)
        sums += np.concatenate([np.bincount(1 + c[some], sizes[some], n + 1)[1:] for c, n in pairs])
    return sums


def _design(model: Fitted, groups: Sequence[Group], group: Group, cells: np.ndarray) -> Design:
    """Make a design with a row for each of one group's cells, and all else at its base."""
    model, zeros = replace(model, effects=None, random=None), np.zeros(len(cells), int)
    picks = dict(zip(map(id, group), np.unravel_index(cells, _sizes(group) or 1), strict=False))
    inside, whole = dict[str, Any](), dict[str, Any]()
    for rated in (member for members in groups for member in members):
        settings = rated.change.settings[: None if id(rated) in picks else 1]
        for side, columns in enumerate((inside, whole)):
            for key in settings[0][side]:
                values = [setting[side][key] for setting in settings]
                columns[key] = made_up_column(model.terms, key, values, picks.get(id(rated), zeros))
    X = repeated(model, typical_row(model) or {"": 0.0}, len(cells))
    with collecting():
        ((rows, _),) = made_up_rows(model, X).scored(may_prune=False)
    assert rows.maker is not None
    assert rows.chunk is not None
    return rows.maker.design(rows.maker.with_columns(rows.chunk, inside), whole)


def _base_rate(model: Fitted, row: np.ndarray) -> tuple[float, np.ndarray]:
    """The logarithm of the base rate, and that logarithm's gradient."""
    if not isinstance(model.family, Traced) or isinstance(model.family.link, Logit):
        row = row * (model.full_places < model.terms.edges[-1] + 1)
        return float(row @ model.params), row
    predictors = model.full_places // (model.terms.edges[-1] + 1)
    eta = np.bincount(predictors, row * model.params, model.n_predictors)[None]
    mean = model.family.mean(eta)[0]
    return math.log(mean), row * model.family.mean_slopes(eta)[0][predictors, 0] / mean


def _logs(model: Fitted, groups: Sequence[Group]) -> Iterator[np.ndarray]:
    """Yield the log ratios with their `errors_of`: the base's, then a few cells' at a time."""
    delta, probes = model.delta_method(), Probes.of_model(model)
    is_held = np.isnan(model.errors.own_root()[0]) & model.record.is_limited if delta else False

    def judged(values: Any, gradients: np.ndarray, probed: np.ndarray) -> np.ndarray:
        found = np.column_stack([values, errors_of(model, delta, gradients, are_averages=False)])
        found[(gradients != 0) @ np.broadcast_to(is_held, len(model.names)), 1] = np.nan
        for masks in [probes.of_effect(probed)] * bool(probed.size):
            found[masks[0]], found[masks[1] & (not model.is_at_limit), 1] = np.nan, np.nan
        return found

    base = _design(model, groups, (), np.zeros(1, int))
    row, probed = by_parameter(model, base), probes.of(base)
    if _has_base(model):
        value, gradient = _base_rate(model, row[0])
        yield judged([value], gradient[None], probed)
    for group in groups:
        for some in chunks(math.prod(_sizes(group)), min(2**12, 1 + _MOST_VALUES // row.size)):
            design = _design(model, groups, group, np.arange(some.start, some.stop))
            gradients = by_parameter(model, design) - row
            yield judged(gradients @ model.params, gradients, probes.of(design) - probed)


def _texts(model: Fitted, change: Change) -> list[str]:
    texts = level_texts(model, change.name, change.levels)
    return [text.removesuffix("T00:00:00.000000") for text in texts]


def _lines(model: Fitted, groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    short = short_names(model, [member.change.name for group in groups for member in group])
    for group in groups:
        name = ":".join(short[member.change.name] for member in group)
        cells = product(*(_texts(model, member.change) for member in group))
        yield from ((name, ":".join(levels)) for levels in cells)
    for factor in model.by_level.factors if model.by_level else ():
        yield from ((factor.name, ":".join(map(str, k))) for k in zip(*factor.labels, strict=True))


def _in_order(groups: Sequence[Group], first: int) -> np.ndarray:
    """The lines' places, with each curve's points from least to greatest."""
    order = [np.arange(first)]
    for group in groups:
        places = first + np.arange(math.prod(sizes := _sizes(group))).reshape(sizes)
        for axis, (change, is_curve) in enumerate(group):
            known = [k for k, level in enumerate(change.levels) if level is not None]
            rising = sorted(known, key=change.levels.__getitem__) if is_curve else known
            places = places.take([*rising, *sorted({*range(sizes[axis])} - {*known})], axis)
        order.append(places.ravel())
        first += places.size
    return np.concatenate(order)


def relativities(data: NewData, at: Any, level: float) -> Table:
    _require_ratios(model := data.model)
    if is_sparse(data.X):
        raise InputError("A sparse X has no levels to rate. Pass a table.")
    groups, factors = rating_factors(model, at), model.by_level.factors if model.by_level else ()
    count = sum(math.prod(_sizes(group)) for group in groups) + sum(
        len(factor.values) for factor in factors
    )
    if count > _MOST_LINES:
        raise InputError(
            f"The table would have {count:,} lines, and the limit is {_MOST_LINES:,}. List fewer "
            "values in `at`, or use contributions."
        )
    refuse_strata(model, [member.change.name for group in groups for member in group])
    exposures, has_base = reduce_rows(data, partial(_exposures, groups), np.add), _has_base(model)
    found = np.vstack([np.zeros((0, 3)), *_logs(model, groups)])
    if np.isnan(found[:, 1 if model.uncertainty else 0]).any():
        warn(
            InferenceWarning(
                "Some ratios or intervals are NaN, as the data cannot measure them: they rest on "
                "aliased or separated columns, on limits, on too few clusters or on a value such "
                "as log(0). Merge those levels with others, or choose other values in `at`."
            )
        )
    order = np.append(_in_order(groups, has_base), np.arange(len(found), count + has_base))
    for factor in factors:
        shift = factor.values[0] if model.effects else 0.0
        found[0] += (shift, np.nan if model.effects else 0, 0)
        found = np.vstack([found, np.outer(factor.values - shift, [1, np.nan, np.nan])])
    numbers = Results(model, found[order, 0], found[order, 1:], None, level, True).numbers()
    lines = [(BASE, "")] * has_base + [*_lines(model, groups)]
    labels = dict(
        zip(["variable", "level"], zip(*(lines[k] for k in order), strict=True), strict=True)
    )
    columns = {"exposure": exposures[1 - has_base :][order].tolist(), "ratio": numbers["estimate"]}
    columns |= {end: numbers[end] for end in ("lower", "upper")}
    notes = [f"{_meaning(model)} Intervals are {100 * level:g}%."]
    notes += ["A point on a curve has the exposure of the rows that are nearest it."] * any(
        member.is_curve for group in groups for member in group
    )
    return table_of(labels, columns, ["Relativities"], notes)
