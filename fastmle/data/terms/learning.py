"""After a table is read: learn what its transforms need, settle its levels, and make its terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.calls import (
    HAS_MISSING_BAND,
    banded_columns,
    blaming,
    is_basis,
    learns,
    operands,
    transform_of,
    walk,
)
from fastmle.data.formula.evaluation import Scope
from fastmle.data.formula.indicators import stem_of
from fastmle.data.formula.sample import Copies, Moments, Sample
from fastmle.data.readers.arrays import are_whole
from fastmle.data.readers.arrow import about, dates_error
from fastmle.data.readers.table import Place, require_numbers
from fastmle.data.terms.contrasts import code_terms
from fastmle.data.terms.levels import LevelFinder
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.parts import Basis, Factor, Numbers, Part, Term, Truth
from fastmle.data.terms.recipe import Recipe, is_called
from fastmle.data.terms.roles import Role
from fastmle.data.terms.selection import Layout, Selection
from fastmle.data.terms.terms import DesignBuilder, Predictor, Terms, joined
from fastmle.errors import InputError, listing
from fastmle.expression.column_types import ColumnType
from fastmle.expression.levels import tidied
from fastmle.expression.syntax import Node, column_node, parse_expression, quoted
from fastmle.expression.values import (
    Coded,
    Times,
    absent,
    is_absent,
    is_truth,
    truth_numbers,
    truths,
    with_missing_level,
)
from fastmle.passes.design import Design
from fastmle.support.remedies import spelt

Total = Callable[[Callable[["Held"], Any], Callable[[Any, Any], Any]], Any]


class Kinds(NamedTuple):
    """What some stored columns hold. `plus` combines the findings of consecutive rows."""

    finders: Mapping[Any, LevelFinder] = {}
    truths: frozenset[str] = frozenset()
    incomplete: frozenset[str] = frozenset()
    times: Mapping[str, Times] = {}  # Templates with no rows. Times are stored as microseconds.
    types: Mapping[str, ColumnType] = {}  # The types of the table's columns.

    def plus(self, later: "Kinds") -> "Kinds":
        if mixed := {*self.finders} ^ {*later.finders}:
            raise InputError(
                f"The column {listing(sorted(mixed))} holds numbers in one partition and text in "
                "another. Give it one type in all of them."
            )
        finders = {name: found.plus(later.finders[name]) for name, found in self.finders.items()}
        return Kinds(
            finders,
            self.truths | later.truths,
            self.incomplete | later.incomplete,
            {**self.times, **later.times},
            merged_types(self.types, later.types),
        )


def merged_types(
    types: Mapping[str, ColumnType], later: Mapping[str, ColumnType]
) -> dict[str, ColumnType]:
    merged = {**types}
    for name, found in later.items():
        if merged.setdefault(name, found) is not found:
            with about(f"Column {name!r}"):
                merged[name] = merged[name].plus(found)
    return merged


def offsets_key(key: str) -> tuple[str, str]:
    """Return the key that stores a time column's written offsets from UTC."""
    return key, "offsets"


class Held(NamedTuple):
    """One part of a table, as it was stored."""

    n_rows: int
    arrays: Mapping[Any, np.ndarray]  # Role.WHERE has the picks for arrays that hold all rows.
    kinds: Kinds
    place: Place

    def column(self, key: Any) -> Any:
        values = self.arrays[key]
        values = values[self.arrays[Role.WHERE]] if len(values) > self.n_rows else values
        if key in self.kinds.finders:
            return self.kinds.finders[key].column(values)
        if key in self.kinds.truths:
            return truths(values == 1, absent(values))
        if key not in self.kinds.times:
            return values
        offsets = self.column(offsets_key(key)) if offsets_key(key) in self.arrays else None
        return replace(self.kinds.times[key], micros=values, offsets=offsets)

    def scope(self, recipe: Recipe) -> Scope:
        return recipe.scope(cache(self.column), self.n_rows, self.place, self.arrays)

    def copies(self, are_copies: bool) -> Copies:
        """Return how often each row counts: its frequency weight, or 1 for any other over 0."""
        if (weights := self.arrays.get(Role.WEIGHTS)) is None:
            return None
        return (
            np.rint(weights, dtype=np.float64) if are_copies else (weights > 0).astype(np.float64)
        )


def _has_whole_weights(held: Held) -> bool:
    return are_whole(held.arrays[Role.WEIGHTS])


def _of_values(
    recipe: Recipe, node: Node, are_copies: bool, function: Callable[..., Any], held: Held
) -> Any:
    """Apply `function` to a column or a transform's x, without missing or weight-0 rows."""
    scope, copies = held.scope(recipe), held.copies(are_copies)
    is_column = node.op == "column"
    scope.require_defined(node if is_column else operands(node)[0], or_missing=False)
    with blaming(node):
        x = scope.numbers(node) if is_column else scope.evaluate(scope.builder.operand(node))
    if not (kept := ~is_absent(x) & (True if copies is None else copies > 0)).all():
        x, copies = x[kept], None if copies is None else copies[kept]
    return function(x, copies)


def _variable(scope: Scope, node: Node, fills: bool) -> Any:
    scope.require_defined(node, or_missing=False)
    value = scope.rows(node)
    if is_truth(value):
        return value
    if isinstance(value, Times):
        raise dates_error(node.text)
    return with_missing_level(value) if fills and isinstance(value, Coded) else value


def _kinds_of(recipe: Recipe, variables: Sequence[str], fills: bool, held: Held) -> Kinds:
    scope, copies, finders, truths = held.scope(recipe), held.copies(False), {}, set()
    for variable in variables:
        if is_truth(value := _variable(scope, node := recipe.node(variable), fills)):
            truths.add(variable)
        elif isinstance(value, Coded):
            finders[variable] = LevelFinder(variable, chosen=node.is_call("factor", "lump"))
            finders[variable].recode(value, None if copies is None else copies > 0)
    return Kinds(finders, frozenset(truths))


@dataclass(frozen=True)
class Coding:
    """The terms, and how to make their design from a stored part."""

    terms: Terms
    # For each category, the position of each level as it was read.
    positions: Mapping[str, Mapping[Any, int]] = field(default_factory=dict)
    late: Sequence[str] = ()  # The variables that were not stored as they are.
    outcome: Node | None = None  # The expression for y, if y was not stored as it is.
    fills: bool = False
    has_labels: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether a design is just a view of what is stored."""
        return not self.late and all(isinstance(t, Numbers | Factor) for t in self.terms.terms)

    def _table(self, variable: str, levels: Any) -> list[int]:
        known = self.positions[variable]
        return [len(self.terms.levels[variable]) + 1, *map(known.__getitem__, levels)]

    def builder(self, kinds: Kinds) -> DesignBuilder:
        """Make the design builder for parts that were coded by the finders in `kinds`."""
        early = self.positions.keys() - self.late
        return self.terms.builder({v: self._table(v, kinds.finders[v].ids) for v in early})

    def design(self, builder: DesignBuilder, held: Held) -> Design:
        values, recipe = dict(held.arrays), self.terms.recipe
        scope = held.scope(recipe)
        for variable in self.late:
            value = _variable(scope, recipe.node(variable), self.fills)
            if variable in self.positions:
                missing, *table = self._table(variable, map(tidied, value.levels))
                value = value.lookup(table, missing, np.min_scalar_type(-missing - 1))
            values[variable] = truth_numbers(value)
        return builder(held.n_rows, values, held.arrays.get(Role.WHERE))

    def y(self, held: Held) -> Any:
        """Evaluate y: numbers or, as from cut(), `Coded` levels that are alike in every part."""
        assert self.outcome is not None
        y = _variable(held.scope(self.terms.recipe), self.outcome, False)
        if self.has_labels and isinstance(y, Coded) and y.declared:
            return y
        return require_numbers(y, "y", held.place)


def _only_in_bands(layout: Layout, recipe: Recipe, incomplete: set[str]) -> set[str]:
    """The columns that need no indicator, as the (missing) band of a cut() does its work."""
    banded, elsewhere, alone = set[str](), set[str](), set[str]()
    for term in layout:
        for node in map(recipe.node, term):
            while node.is_call("factor", "I"):
                node = operands(node)[0]
            banded.update(columns := banded_columns(node))
            elsewhere.update(() if columns else node.columns)
            lacking = incomplete.intersection(columns)
            alone.update(lacking if len(term) == len(lacking) == 1 else ())
    return alone | (banded - elsewhere)


def _with_indicators(terms: Layout, recipe: Recipe) -> tuple[Layout, Recipe]:
    """Add is_missing() terms for the filled columns. Each goes after the first variable that is
    made from its column alone, or else last."""
    nodes = [recipe.node(variable) for term in terms for variable in term]
    waiting = {n for node in nodes for n in node.columns if recipe.fills.get(n) is not None}
    written = {node.args[0].value for node in nodes if node.is_call("is_missing")}
    waiting -= written | _only_in_bands(terms, recipe, waiting)
    layout, added = list[tuple[str, ...]](), []

    def add(names: Sequence[str]) -> None:
        for name in filter(waiting.__contains__, names):
            waiting.remove(name)
            added.append(parse_expression(f"is_missing({quoted(name)})").text)
            layout.append((added[-1],))

    for term in terms:
        if len(term) > 1:
            add(sorted(waiting))
        layout.append(term)
        add(recipe.node(term[0]).columns)
    add(sorted(waiting))
    return layout, replace(recipe, expressions=tuple(dict.fromkeys([*recipe.expressions, *added])))


def _learn(selection: Selection, kinds: Kinds, options: DataOptions, total: Total) -> Recipe:
    recipe, nodes = (
        replace(selection.recipe, types=kinds.types),
        [*selection.expressions.values(), *filter(None, [selection.late_outcome])],
    )
    calls = {call.text: call for node in nodes for call in walk(node) if learns(call)}
    if not (calls or options.fills or kinds.incomplete):
        return recipe
    is_weighted = Role.WEIGHTS in options.vectors and options.weights_may_be_copies
    are_copies = is_weighted and total(_has_whole_weights, min)

    def sample(node: Node, is_filled: bool = True) -> Sample:
        known = recipe if is_filled else replace(recipe, fills={})
        reading = partial(_of_values, known, node, are_copies)
        return Sample(lambda function, plus: total(partial(reading, function), plus))

    fills: dict[str, float | None] = {}
    for name in sorted(kinds.incomplete):
        moments = Moments(1) if name in kinds.finders else sample(column_node(name)).moments
        if not moments.n_rows:
            raise InputError(f"Column {name!r} is missing in every row. Leave it out.")
        fills[name] = None if name in kinds.finders else moments.mean
    whole = {*selection.wanted, *selection.inputs} - {*fills, *kinds.finders, *kinds.truths}
    spare = {name: sample(column_node(name)).moments.mean for name in sorted(whole) * options.fills}
    recipe = replace(recipe, fills=fills, spare_fills=spare)
    for text, call in calls.items():
        transform, values = transform_of(call), sample(call, not banded_columns(call))
        assert transform is not None
        with blaming(call):
            recipe = replace(recipe, learnt={**recipe.learnt, text: transform.learn(values)})
    bands = {
        call.text: {**recipe.learnt.get(call.text, {}), HAS_MISSING_BAND: 1.0}
        for node in selection.expressions.values()
        for call in walk(node)
        if fills.keys() & banded_columns(call)
    }
    return replace(recipe, learnt={**recipe.learnt, **bands})


def learn_coding(
    selection: Selection, kinds: Kinds, named: bool, options: DataOptions, total: Total
) -> Coding:
    """Learn the transforms, levels and terms. `total(function, plus)` sums over stored parts."""
    if dates := [variable for variable in kinds.times if variable in selection.variables]:
        raise dates_error(min(dates))
    layouts, recipe = [*selection.layouts], _learn(selection, kinds, options, total)
    for k, layout in enumerate(layouts if recipe.fills else ()):
        layouts[k], recipe = _with_indicators(layout, recipe)
    late = [text for text in recipe.expressions if text not in selection.inputs]
    bases = [text for text in late if is_basis(recipe.nodes[text])]
    finders, truths = dict(kinds.finders), kinds.truths - kinds.incomplete
    if others := [text for text in late if text not in bases]:
        found = total(partial(_kinds_of, recipe, others, options.fills), Kinds.plus)
        finders, truths = finders | found.finders, truths | found.truths
    late += [v for v in selection.variables if recipe.fills.get(v) is not None]

    variables = {variable: None for layout in layouts for term in layout for variable in term}
    if numeric := [name for name in selection.reference if name not in finders]:
        raise InputError(
            f"{listing(numeric)} holds numbers, so it has no reference level. Name it in "
            f"{spelt('categorical')}."
        )
    parts: dict[str, Part] = {text: Basis(text, recipe.shape(text)) for text in bases}
    if options.formula or any(
        options.later.values()
    ):  # Without a formula, a truth value is just a number.
        parts |= {variable: Truth(variable) for variable in truths}
    positions = {}
    for variable in filter(finders.__contains__, variables):
        finder = finders[variable]
        levels, meanings = finder.finish(selection.reference.get(variable))
        stem = stem_of(recipe.node(variable))
        parts[variable] = Factor(
            variable, levels, True, tuple(finder.spellings), finder.ranked, stem
        )
        # A level that occurs only in rows of weight 0 counts for nothing.
        known = {level: k for k, level in enumerate(levels)}
        positions[variable] = {
            level: known.get(meaning, len(levels))
            for level, meaning in zip(finder.ids, meanings, strict=True)
        }

    def is_penalised(term: Sequence[str]) -> bool:
        return options.penalised and not any(
            is_called(term, recipe, n) for n in options.unpenalised
        )

    def coded(layout: Layout, has_intercept: bool) -> tuple[Term, ...]:
        return joined(
            code_terms(selection, layout, parts, options.absorbed, has_intercept, is_penalised)
        )

    terms, later = coded(layouts[0], options.fit_intercept), []
    for (name, formula), layout in zip(options.later.items(), layouts[1:], strict=True):
        has_intercept = formula is None or formula.intercept is not False
        later.append(Predictor(name, len(terms), has_intercept, formula.text if formula else None))
        terms += coded(layout, has_intercept)
    recipe = replace(recipe, truths=tuple(filter(truths.__contains__, variables)))
    target, offset, where = map(selection.by_name.get, (Role.Y, Role.OFFSET, Role.WHERE))
    return Coding(
        Terms(
            terms,
            named,
            target,
            offset,
            where,
            recipe,
            selection.by_name.get(Role.EXPOSURE),
            tuple(later),
        ),
        positions,
        late,
        selection.late_outcome,
        options.fills,
        options.has_labels,
    )
