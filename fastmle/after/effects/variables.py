"""What each raw column means to a model: a number with a slope, or levels to contrast."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.effects.dummies import Dummy, dummies_by_subject, levels_of
from fastmle.after.estimates import pairs_of
from fastmle.data.formula.calls import columns_of, nearest, uncoded
from fastmle.data.formula.formula import key_of
from fastmle.data.readers.table import find_name
from fastmle.data.terms.options import as_list
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError, listing
from fastmle.expression.column_types import BOOLEAN, INSTANT
from fastmle.expression.levels import match_level, plain_level
from fastmle.expression.times import fixed_zone, offsets_in, read_time, zone_named
from fastmle.expression.values import LARGEST_EXACT, TRUTHS, Coded
from fastmle.model.fitted import Fitted

_MOST_SETTINGS = 10_000


class Setting(NamedTuple):
    """Values that some columns or variables are set to in every row."""

    inside: Mapping[str, Any]  # Of columns or comparisons, wherever they are used.
    whole: Mapping[str, Any] = {}  # Of variables, such as cut(x).


class Change(NamedTuple):
    """What to measure in a column: its slope or, with `levels`, the differences between them."""

    name: str
    variables: Sequence[str]  # The variables that the change moves.
    levels: Sequence[Any] = ()
    settings: Sequence[Setting] = ()  # One for each level.
    is_of_flag: bool = False  # If so, it replaces the slope when the column proves to be 0 or 1.
    contrast: str = "reference"

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return pairs_of(len(self.levels), self.contrast)

    @property
    def n_results(self) -> int:
        count = len(self.levels)
        return count * (count - 1) // 2 if self.contrast == "pairwise" and count else abs(count - 1)

    def labels(self, is_ratio: bool) -> list[str]:
        shown = ["(missing)" if level is None else level for level in self.levels]
        if not shown:
            return ["per unit" if is_ratio else "dY/dX"]
        return [f"{shown[b]} {'-/'[is_ratio]} {shown[a]}" for a, b in self.pairs]


def _levels_by_variable(model: Fitted) -> dict[str, tuple[Any, ...]]:
    return dict.fromkeys(model.terms.recipe.truths, TRUTHS) | model.terms.levels


def _column_of(model: Fitted, variable: str) -> str | None:
    node = uncoded(model.terms.recipe.node(variable))
    return key_of(node) if node.op == "column" else None


def levels_by_column(model: Fitted) -> dict[str, tuple[Any, ...]]:
    """The levels of the columns that are categories, as they are or through factor(), or true and
    false."""
    found = ((_column_of(model, v), levels) for v, levels in _levels_by_variable(model).items())
    return {column: levels for column, levels in found if column is not None}


def is_date(model: Fitted, column: str) -> bool:
    span = model.record.spans.get(column)
    return span is not None and span.is_date


def require_column(model: Fitted, name: Any) -> str:
    terms = model.terms
    beside = [
        terms.offset,
        terms.exposure,
        *(terms.recipe.offset.columns if terms.recipe.offset else ()),
    ]
    columns = [*dict.fromkeys([*terms.columns, *filter(None, beside)])]
    node = terms.recipe.nodes.get(name)
    found = find_name(
        columns_of(node)[0] if node else f"x{name}" if type(name) is int else name, columns
    )
    if found is None and model.by_level and name in {key.name for key in model.by_level.keys}:
        held = "fixed_effects" if model.effects else "random_effects"
        raise InputError(f"{name!r} has no parameters to set or contrast. Read model.{held}.")
    if found is None:
        raise InputError(
            f"The model does not use {name!r}.{nearest(str(name), columns)} Choose one of "
            f"{listing(columns)}."
        )
    return found


def smooth_variables(model: Fitted, column: str) -> list[str]:
    terms, nodes = model.terms, model.terms.recipe.nodes
    own = [column] * (column in terms.places and column not in nodes)
    own += [variable for variable, node in nodes.items() if terms.recipe.has_slope(node, column)]
    return [v for v in own if v not in terms.levels and v not in terms.recipe.truths]


def _of_dummies(subject: str, dummies: Sequence[Dummy]) -> Change:
    levels, settings = levels_of(dummies), []
    for values in levels.values():
        pairs = [*zip(dummies, values, strict=True)]
        inside = {dummy.node.text: value for dummy, value in pairs if not dummy.is_whole}
        settings.append(
            Setting(inside, {dummy.variable: v for dummy, v in pairs if dummy.is_whole})
        )
    return Change(subject, [dummy.variable for dummy in dummies], [*levels], settings)


def _steps(model: Fitted) -> Iterator[tuple[Sequence[str], Change]]:
    """Yield (columns, change) for each variable that depends on its columns only in steps."""
    recipe = model.terms.recipe
    steps = {
        v: levels for v, levels in _levels_by_variable(model).items() if not _column_of(model, v)
    }
    by_subject = dummies_by_subject(recipe)
    users = [{dummy.variable for dummy in dummies} for dummies in by_subject.values()]
    alone = {*steps}.difference(*(variables for variables in users if len(variables) > 1))
    for variable in (v for v in steps if v in alone):
        settings = [Setting({}, {variable: level}) for level in steps[variable]]
        yield recipe.node(variable).columns, Change(variable, [variable], steps[variable], settings)
    for (subject, dummies), variables in zip(by_subject.items(), users, strict=True):
        change = _of_dummies(key_of(subject), dummies)
        if change.levels and not variables <= alone:
            yield subject.columns, change


def _of_column(model: Fitted, column: str, levels: Sequence[Any] = ()) -> Change:
    terms = model.terms
    variables = [column] * (column in terms.places and column not in terms.recipe.nodes)
    variables += [v for v, node in terms.recipe.nodes.items() if column in node.columns]
    return Change(column, variables, levels, [Setting({column: level}) for level in levels])


def changes(model: Fitted, variables: Any) -> tuple[list[Change], list[str]]:
    """The change to measure in each column, and the columns that have none."""
    by_column, terms, steps = levels_by_column(model), model.terms, [*_steps(model)]
    offset, known = terms.recipe.offset, model.record.flags
    flags = {name for name in (terms.columns if known is None else known) if name != terms.exposure}
    names = as_list([variables] if type(variables) is int else variables)
    chosen = terms.columns if variables is None else [require_column(model, n) for n in names]
    found, left = dict[Any, Change](), []
    for column in chosen:
        own = [change for columns, change in steps if column in columns]
        in_offset = column in (terms.offset, terms.exposure) or (
            offset and terms.recipe.has_slope(offset, column)
        )
        if column in by_column:
            own = [_of_column(model, column, by_column[column])]
        elif smooth_variables(model, column) or in_offset:
            flag = _of_column(model, column, (0, 1))._replace(is_of_flag=True)
            own = [_of_column(model, column), *[flag] * (column in flags), *own]
        left += [column] * (not own)
        found |= {(change.name, change.is_of_flag, *change.levels): change for change in own}
    if left and variables is not None:
        raise InputError(
            f"The model changes with {left[0]!r} only in steps, so it has no slope. Compare values "
            "of it with average_prediction(X, at=...)."
        )
    return [change for change in found.values() if change.n_results], left


def checked_value(model: Fitted, column: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) and value.dtype.kind != "M" else value
    if (levels := levels_by_column(model).get(column)) is not None:
        level = match_level(value, dict.fromkeys(levels))
        if level is None and not (value is None and None in levels):
            raise InputError(f"`at` has {value!r} for {column!r}. Choose from {listing(levels)}.")
        return level
    span = model.record.spans.get(column)
    try:
        if is_date(model, column):
            clock, offset = read_time(value)
            zone = model.terms.recipe.types.get(column, INSTANT).zone
            if offset is not None and zone:
                clock += offsets_in(zone, clock - offset) - offset
            return np.datetime64(int(clock), "us")
        if span and span.is_text:
            return str(value)
        if np.isfinite(float(value)):
            return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        pass
    kind = "date" if is_date(model, column) else "finite number"
    raise InputError(f"`at` has {value!r} for {column!r}. Pass a {kind}, or a list of them.")


def settings(model: Fitted, at: Any) -> list[dict[str, Any]]:
    """Every combination of the values in `at`."""
    if not isinstance(at, Mapping | None):
        raise InputError("`at` must map columns to values, such as {'age': [30, 50]}.")
    given = {require_column(model, name): values for name, values in (at or {}).items()}
    lists = [
        [checked_value(model, n, v) for v in (values if np.ndim(values) else [values])]
        for n, values in given.items()
    ]
    if not 0 < np.prod([*map(len, lists)], dtype=float) <= _MOST_SETTINGS:
        raise InputError(f"`at` must make from 1 to {_MOST_SETTINGS:,} combinations of values.")
    return [dict(zip(given, values, strict=True)) for values in product(*lists)]


def as_fitted(terms: Terms, name: str, values: Any) -> Any:
    """Give made-up values the column's fitted type. Times are read as local, and get its zone."""
    fitted = terms.recipe.types.get(name, INSTANT)
    if fitted == BOOLEAN and np.asarray(values).dtype.kind == "f":
        return np.rint(values)
    if not fitted.is_zoned or np.asarray(values).dtype.kind != "M":
        return values
    zone = zone_named(fitted.zone or fixed_zone(fitted.offsets[0]))
    clocks = np.asarray(values, "M8[us]").tolist()
    return [clock and clock.replace(tzinfo=zone).isoformat() for clock in clocks]


def made_up_column(terms: Terms, name: str, values: Sequence[Any], picks: np.ndarray) -> Any:
    """Make a column whose row i has `values[picks[i]]`."""
    if name not in terms.levels and isinstance(values[0], np.datetime64):
        values = [*map(plain_level, as_fitted(terms, name, values))]
    is_long = any(isinstance(v, int) and abs(v) >= LARGEST_EXACT for v in values)
    if name in terms.levels or is_long or any(v is None or isinstance(v, str) for v in values):
        levels = {v: k for k, v in enumerate(dict.fromkeys(v for v in values if v is not None))}
        codes = np.array([levels.get(v, -1) for v in values], np.min_scalar_type(-len(values) - 1))
        return Coded(codes.take(picks), [*levels])
    return np.array(values, bool if isinstance(values[0], bool) else float).take(picks)
