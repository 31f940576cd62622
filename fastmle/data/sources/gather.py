"""Read a table once for a fit: find its levels, drop or refuse incomplete rows, and store it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.formula.calls import columns_of, readings
from fastmle.data.readers.arrow import dates_error
from fastmle.data.readers.table import Read, Table, require_numbers, require_usable
from fastmle.data.sources.census import Census, census_of
from fastmle.data.sources.store import MemoryStore
from fastmle.data.terms.chunks import Chunk, RowNumbers, in_every_row, read_chunks
from fastmle.data.terms.keys import KeyFinder
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.leaks import NO_SUSPECTS, in_both, parts_of_y, suspects_in
from fastmle.data.terms.learning import Held, Kinds, merged_types, offsets_key
from fastmle.data.terms.levels import LevelFinder
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.roles import (
    Beside,
    Extra,
    Key,
    Role,
    RowVector,
    undefined_in,
    with_exposure,
)
from fastmle.data.terms.selection import Selection, lost_order_error, missing_where
from fastmle.data.terms.spans import Span, widened
from fastmle.errors import InputError
from fastmle.expression.column_types import NUMBER, ColumnType, type_of
from fastmle.expression.conversion import as_times, converted
from fastmle.expression.spelling import require_one_spelling
from fastmle.expression.syntax import Node
from fastmle.expression.values import (
    Coded,
    Times,
    is_absent,
    is_truth,
    not_finite,
    truth_numbers,
    with_missing_level,
)
from fastmle.support.remedies import offering_to_fill, spelt, stock

_INPUTS = Role.OFFSET, Role.EXPOSURE  # Predictions need these vectors too.


def require_rows(n_rows: int, n_dropped: int, options: DataOptions) -> None:
    if n_rows:
        return
    cause = "it is empty. Check its source"
    if n_dropped:
        cause = "every row has a missing value. Leave out empty columns"
    elif Role.WHERE in options.vectors:
        cause = f"{spelt('where')} keeps none, or it is empty. Check the condition"
    raise InputError(f"X has no rows to fit: {cause}.")


@dataclass
class Gatherer:
    table: Table
    selection: Selection
    options: DataOptions
    store: MemoryStore

    def __post_init__(self) -> None:
        selection, has_labels = self.selection, self.options.has_labels
        self.vectors: dict[Beside, RowVector] = {}
        for role, given in self.options.vectors.items():
            vector = RowVector.beside(self.table, given, role, has_labels)
            is_category = vector.name in selection.categorical
            self.vectors[role] = replace(vector, reading=Read.CATEGORY) if is_category else vector
        for role, node in selection.made.items():
            if node is selection.late_outcome:  # For now, y only tells which rows lack it.
                node = missing_where(node)
            self.vectors[role] = RowVector(role.value, expression=node).plus(self.vectors.get(role))
        self.finders: dict[Any, LevelFinder] = {}
        self._keys = {k: KeyFinder(v.label) for k, v in self.vectors.items() if isinstance(k, Key)}
        self.n_dropped, self.row_numbers, self.spans = 0, RowNumbers(), dict[str, Span]()
        self.suspects, self.census = NO_SUSPECTS, Census()
        self.dropped: list[dict[Key, Any]] = []  # The `by` columns of dropped rows, a chunk each.
        self.categories = set[Beside]()  # The vectors that were declared to be categories.
        self._is_coded: dict[Any, bool] = {}
        self._truths, self._incomplete = set[str](), set[str]()
        self._times, self._types = dict[str, Times](), dict[str, ColumnType]()
        self._nodes: dict[Any, Node] = {
            **selection.inputs,
            **{
                r: v.expression
                for r, v in self.vectors.items()
                if v.expression and r is not Role.WHERE
            },
        }
        # A plain column of numbers in memory is left to the kernels to check, which saves a read.
        crossed = {variable for term in selection.layout if len(term) > 1 for variable in term}
        self._transformed = crossed & {*selection.wanted} | {
            n for e in selection.nodes for n in columns_of(e)
        }
        self._readings = readings([*self._nodes.values(), *selection.nodes])
        is_lazy = self.table.in_memory and not self.options.drop
        self._unchecked = {*selection.wanted} - self._transformed if is_lazy else set()

    def _label(self, key: Any) -> str:
        return self.vectors[key].label if isinstance(key, Beside) else f"column {key!r}"

    def _typed(self, chunk: Chunk) -> Chunk:
        """Evaluate the chunk's expressions, and turn its truth values into numbers."""
        assert chunk.scope is not None
        columns = {
            **chunk.columns,
            **{k: chunk.scope.rows(n) for k, n in self.selection.inputs.items()},
        }
        for key, column in columns.items():
            if is_truth(column):
                self._truths.add(key)
                columns[key] = truth_numbers(column)
            elif isinstance(key, Beside):
                if isinstance(column, Times) and key.holds_numbers(self.options.has_labels):
                    raise dates_error(
                        self._nodes[key].text if key in self._nodes else self._label(key)
                    )
                columns[key] = as_column(column)
            elif self._readings.get(key) is Read.ANY and chunk.scope.type_of(key).is_time:
                columns[key] = column if key in self.selection.wanted else as_times(column)
            elif self._readings.get(key) is Read.ANY and chunk.scope.type_of(key).is_long:
                # Long integers with gaps are read as levels, which could be too many to store.
                columns[key] = converted(column, NUMBER) if isinstance(column, Coded) else column
            if isinstance(key, Beside) and key.holds_numbers(self.options.has_labels):
                columns[key] = require_numbers(columns[key], self._label(key), chunk.place)
        return replace(chunk, columns=columns)

    def _complete(self, chunk: Chunk) -> Chunk:
        """Drop, fill or refuse missing values. A dropped row need not have a finite log(x)."""
        scope, drop, lacking = chunk.scope, self.options.drop, {}
        assert scope is not None
        for key, column in chunk.columns.items():
            if (key in self._unchecked and not isinstance(column, Coded)) or not_finite(
                column
            ) is None:
                continue
            column = chunk.column(key)
            lacking[key] = is_absent(column)
            if isinstance(key, Extra):  # A limit may be infinite, for a row that has none.
                column = np.where(np.isinf(column), 0.0, column)
            node = self._nodes.get(key)
            if node and (undefined := undefined_in(scope, key, node, not drop)) is not None:
                lacking[key] = lacking[key] & ~undefined
            else:
                with offering_to_fill(not isinstance(key, Beside)):
                    require_usable(column, self._label(key), chunk.place, drop, droppable=True)
        if not lacking:
            return chunk
        filled = [key for key in lacking if self.options.fills and not isinstance(key, Beside)]
        complete = ~np.logical_or.reduce(
            [np.zeros(chunk.n_rows, bool), *(m for k, m in lacking.items() if k not in filled)]
        )
        for key in filter(self._nodes.__contains__, lacking):
            undefined = undefined_in(scope, key, self._nodes[key], not drop)
            if undefined is not None and (undefined := undefined & complete).any():
                with offering_to_fill(not isinstance(key, Beside)):
                    raise scope.explain(self._nodes[key], int(undefined.argmax()), droppable=True)
        self._incomplete.update(key for key in filled if (lacking[key] & complete).any())
        levels = {
            k: with_missing_level(c) for k in filled if isinstance(c := chunk.columns[k], Coded)
        }
        chunk = replace(chunk, columns={**chunk.columns, **levels})
        if self.options.by and not complete.all():
            self.dropped.append({key: chunk.column(key)[~complete] for key in self.options.by})
        return chunk if complete.all() else chunk.without_incomplete(complete, self.table.in_memory)

    def _find_suspects(self, chunk: Chunk) -> None:
        """Find the columns that a vector, such as y, may have been made from.
        After the first chunk, only the columns that are still suspects are looked at."""
        is_first, found = not self._is_coded, {**NO_SUSPECTS}
        for role, vector in self.vectors.items():
            names = (
                self.selection.implied if is_first else [n for r, n in self.suspects if r is role]
            )
            if names and vector.is_array and role not in (Role.WHERE, *self.options.units.keys):
                found.update(parts_of_y(chunk, {*names}) if role is Role.Y else {})
                found.update(suspects_in(chunk, role, names, self.selection.namesakes.get(role)))
        self.suspects = found if is_first else in_both(self.suspects, found)

    def _note_types(self, chunk: Chunk) -> None:
        scope = chunk.scope
        assert scope is not None
        inputs = (v.name for r, v in self.vectors.items() if r in _INPUTS or isinstance(r, Key))
        plain = {n: type_of(chunk.columns[n], False) for n in self.selection.wanted}
        plain |= {n: type_of(scope.column(n), False) for n in filter(None, inputs)}
        found = {name: scope.type_of(name) for name in self._readings}
        self._types = merged_types(self._types, {**plain, **chunk.where_types, **found})

    def _add(self, chunk: Chunk) -> None:
        weights: Any = chunk.columns.get(Role.WEIGHTS)
        present, arrays = None if weights is None else weights != 0, dict[Any, Any]()
        self._find_suspects(chunk)
        for key, column in chunk.columns.items():
            if isinstance(key, Beside) and isinstance(column, Coded) and column.is_category:
                self.categories.add(key)
            column = self._keys[key].keys(column) if key in self._keys else column
            if isinstance(column, Times):
                self._times[key] = replace(column, micros=np.zeros(0), offsets=None)
                if column.offsets is not None:
                    arrays[offsets_key(key)] = column.offsets
                column = column.micros
            if key is Role.Y and key in self._truths:  # Missing values, now gone, made it numbers.
                column = np.asarray(column) != 0
            is_coded = isinstance(column, Coded)
            if self._is_coded.setdefault(key, is_coded) != is_coded:
                raise InputError(
                    f"{chunk.place(0)}: {self._label(key)} holds numbers in one file and text in "
                    f"another. Give it one type in all of them, or {stock('make_category')}."
                )
            if isinstance(column, Coded):
                if key not in self.finders:
                    is_chosen = key in self.selection.categorical or key in self.selection.inputs
                    self.finders[key] = LevelFinder(key, is_chosen)
                column = self.finders[key].recode(column, present)
            arrays[key] = column
        if (exposure := arrays.pop(Role.EXPOSURE, None)) is not None:
            arrays[Role.OFFSET] = with_exposure(arrays.get(Role.OFFSET), exposure, chunk.place)
        if self.table.in_memory:
            self.row_numbers.add(chunk)
            if chunk.picks is not None:
                arrays[Role.WHERE] = chunk.picks
        self.store.add(chunk.n_rows, arrays)

    def _count_units(self, chunk: Chunk) -> None:
        units = self.options.units
        vectors = {r: v for r, v in self.vectors.items() if r in (Role.WEIGHTS, *units.keys)}
        columns = in_every_row(chunk, self.table, vectors, self.selection.recipe)
        self.census.update(census_of(columns, units, self.options.weights_may_be_copies))

    def read(self, on_read: Callable[[int], None]) -> None:
        selection = self.selection
        for chunk in read_chunks(
            self.table,
            selection.wanted,
            selection.nodes,
            self.vectors,
            self.options.drop,
            selection.recipe,
            by_row=False,
        ):
            if self.options.units.strata and chunk.batch.n_rows:
                self._count_units(chunk)
            if chunk.n_rows:
                self._note_types(chunk)
                chunk = self._complete(self._typed(chunk))
            if chunk.n_rows and chunk.scope:
                self.spans = widened(
                    self.spans, {n: Span.of(chunk.scope.column(n)) for n in self._transformed}
                )
                self._add(chunk)
            self.n_dropped += chunk.n_dropped
            on_read(chunk.start + chunk.batch.n_rows)
        self.store.finish()

    @property
    def kinds(self) -> Kinds:
        finders = {key: found for key, found in self.finders.items() if not isinstance(key, Beside)}
        truths = {key for key in self._truths if not isinstance(key, Beside)}
        return Kinds(
            finders, frozenset(truths), frozenset(self._incomplete), self._times, self._types
        )

    def held(self, part: int) -> Held:
        start, stop = self.store.edges[part : part + 2]
        numbers = self.row_numbers if self.table.in_memory else None
        return Held(stop - start, self.store.load(part), self.kinds, Placer(numbers, start))

    def _vector(self, role: Beside) -> Any:
        values, finder = self.store.vector(role), self.finders.get(role)
        if isinstance(role, Key):
            grouping = self._keys[role].grouping(values[:])
            if role not in self.categories and grouping.labels[0].dtype == object:
                require_one_spelling(f"Column {role.name!r}", grouping.labels[0])
            return grouping
        if finder and finder.has_lost_order and role in self.options.needs_order:
            raise lost_order_error(self._label(role), "the parts of X list them differently")
        if finder is None:
            return values
        return Coded(values, [*finder.ids], finder.keeps_order, is_chosen=finder.is_category)

    def named_vectors(self) -> dict[str, Any]:
        roles = (Role.OFFSET if role is Role.EXPOSURE else role for role in self.vectors)
        return {role.value: self._vector(role) for role in roles if role is not Role.WHERE}


@dataclass(frozen=True)
class Placer:
    """Says where a stored row lies, from the rows' numbers in the table if those were kept."""

    numbers: RowNumbers | None
    start: int = 0

    def __call__(self, row: int) -> str:
        if self.numbers is None:
            return f"Fitted row {self.start + row}"
        return f"X at row {self.numbers[self.start + row]}"
