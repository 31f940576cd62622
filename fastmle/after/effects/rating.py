"""A model's rating factors: what each line of a rating table sets, and which rows belong to it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.effects.variables import (
    Change,
    Setting,
    changes,
    checked_value,
    is_date,
    require_column,
)
from fastmle.data.formula.evaluation import Scope
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category
from fastmle.expression.levels import LevelIndex
from fastmle.expression.syntax import column_node
from fastmle.expression.times import DAY
from fastmle.model.fitted import Fitted

_N_POINTS = 8  # A curve has about this many, unless `at` lists them.


class Rated(NamedTuple):
    """A rated variable: a category, or a number at some points. The first level is the base."""

    change: Change
    is_curve: bool

    def _nearest(self, scope: Scope) -> np.ndarray:
        levels = self.change.levels
        points = np.array([_as_number(level) for level in levels if level is not None])
        order, x = (
            np.argsort(points),
            replace(scope, fills={}).numbers(column_node(self.change.name)),
        )
        places = order[((points[order][1:] + points[order][:-1]) / 2).searchsorted(x)]
        return np.where(np.isnan(x), len(levels) - 1, places)

    def places(self, model: Fitted, scope: Scope) -> np.ndarray:
        """Each row's level, or -1. On a curve that is its nearest point."""
        if self.is_curve:
            return self._nearest(scope)
        recipe, settings = model.terms.recipe, [{**a, **b} for a, b in self.change.settings]
        codes, wanted = np.zeros(scope.n_rows, np.int64), np.zeros(len(settings), np.int64)
        for key in settings[0]:
            known = {
                value: k
                for k, value in enumerate(dict.fromkeys(setting[key] for setting in settings))
            }
            node = column_node(key) if key in model.terms.columns else recipe.parse(key)
            column, index = as_category(scope.labels(node)), LevelIndex(known)
            found = [v if v is None else index.find(v) for v in column.levels]
            table = [
                known.get(v, -1) if v is not None or w is None else -1
                for v, w in zip(found, column.levels, strict=True)
            ]
            # Numbered again at each step, so that many comparisons cannot overflow.
            pairs = wanted * (len(known) + 1) + [1 + known[setting[key]] for setting in settings]
            own = codes * (len(known) + 1) + 1 + column.lookup(table, known.get(None, -1), np.int64)
            distinct, wanted = np.unique(pairs, return_inverse=True)
            codes = distinct.searchsorted(own).clip(max=len(distinct) - 1)
            codes = np.where(distinct[codes] == own, codes, -1)
        return np.append(np.argsort(wanted), -1)[codes]


def _as_number(value: Any) -> float:
    return float(
        value.astype("M8[us]").astype(float) / DAY if isinstance(value, np.datetime64) else value
    )


def _round_points(model: Fitted, column: str) -> list[Any]:
    """Choose round numbers across the fitted range. The one nearest a typical value comes first."""
    if column in (model.record.flags or ()):
        return [0, 1]
    if (span := model.record.spans.get(column)) is None or not span.low <= span.high:
        raise InputError(f"The model holds no range for {column!r}. List its values in `at`.")
    rough = (span.high - span.low) / _N_POINTS or 1.0
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(size for size in (1, 2, 5, 10) if 1.5 * unit * size >= rough)
    counts = range(math.ceil(span.low / step), math.floor(span.high / step) + 1)
    points = [float(f"{k * step:.15g}") for k in counts] or [span.low]
    points.insert(0, points.pop(int(np.abs(np.subtract(points, span.typical)).argmin())))
    if is_date(model, column):
        return [*span.values(points)]
    return [int(x) if x.is_integer() else x for x in points]


def _curve(model: Fitted, change: Change, given: Any) -> Change:
    column = change.name
    points = _round_points(model, column) if given is None else given
    is_filled = model.terms.recipe.fills.get(column) is not None
    settings = [Setting({column: x}) for x in points] + [Setting({column: math.nan})] * is_filled
    return change._replace(levels=[*points, *[None] * is_filled], settings=settings)


def _given_points(model: Fitted, at: Any) -> dict[str, list[Any]]:
    if not isinstance(at, Mapping | None):
        raise InputError("`at` must map columns to values, such as {'age': [40, 20, 60]}.")
    found = {}
    for name, values in (at or {}).items():
        column = require_column(model, name)
        own = [checked_value(model, column, v) for v in (values if np.ndim(values) else [values])]
        if not own:
            raise InputError(f"`at` has no values for {column!r}. List some, or leave it out.")
        found[column] = [*dict.fromkeys(own)]
    return found


def _rated(model: Fitted, at: Any) -> Iterator[Rated]:
    given, every = _given_points(model, at), changes(model, None)[0]
    curves = {rated.name: rated for rated in every if not rated.levels}
    covered = {variable for curve in curves.values() for variable in curve.variables}
    for change in every:
        points = given.pop(change.name, None)
        if not change.levels:
            yield Rated(_curve(model, change, points), True)
        elif change.is_of_flag or all(map(curves.__contains__, _columns(model, change))):
            continue  # A curve has its column's steps too.
        elif points is None:
            yield Rated(change, False)
        else:  # The levels in `at` come first, so that any level can be the base.
            order = [*map([*change.levels].index, points)]
            order += sorted({*range(len(change.levels))} - {*order})
            levels, settings = ([field[k] for k in order] for field in change[2:4])
            yield Rated(change._replace(levels=levels, settings=settings), False)
    if given:
        raise InputError(f"{min(given)!r} has bands, which are all listed. Leave it out of `at`.")
    covered.update(variable for rated in every for variable in rated.variables)
    if lost := [
        v for v in model.terms.variables if v not in covered and len(model.terms.places[v])
    ]:
        raise InputError(
            f"{lost[0]!r} has neither levels nor a slope, so it has no relativities. Write it as "
            "factor(...) or cut(...)."
        )


def _columns(model: Fitted, change: Change) -> set[str]:
    return {name for v in change.variables for name in model.terms.recipe.node(v).columns}


def rating_factors(model: Fitted, at: Any) -> list[Sequence[Rated]]:
    """The rated variables. Those that share a term are in one list, as only their combinations have
    ratios."""
    groups: list[tuple[set[int], list[Rated]]] = []
    for rated in _rated(model, at):
        places = {j for v in rated.change.variables for j in model.terms.places[v].tolist()}
        touched = [k for k, (own, _) in enumerate(groups) if not own.isdisjoint(places)]
        if not touched:
            groups.append((places, [rated]))
            continue
        for k in reversed(touched[1:]):
            more, others = groups.pop(k)
            groups[touched[0]][0].update(more)
            groups[touched[0]][1].extend(others)
        groups[touched[0]][0].update(places)
        groups[touched[0]][1].append(rated)
    return [members for _, members in groups]
