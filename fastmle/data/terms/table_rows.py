"""Make a chunk of a table into a fitted model's design: as it is, or with some columns changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.formula.evaluation import Scope
from fastmle.data.readers.table import require_numbers
from fastmle.data.terms.chunks import Chunk
from fastmle.data.terms.levels import is_odd_spelling
from fastmle.data.terms.roles import Beside, Role, RowVector, undefined_in
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError, listing
from fastmle.expression import graph
from fastmle.expression.column_types import BOOLEAN, NUMBER
from fastmle.expression.conversion import as_category
from fastmle.expression.levels import LevelIndex
from fastmle.expression.syntax import Node, column_node
from fastmle.expression.values import BasisValues, Coded
from fastmle.passes.design import Design
from fastmle.support.remedies import spelt, stock


@dataclass(frozen=True)
class TableRows:
    terms: Terms
    vectors: Mapping[Beside, RowVector]
    theirs: Mapping[str, str]  # The table's name for each of the model's columns.
    unseen: str
    allows_missing: bool

    def scope(self, chunk: Chunk) -> Scope:
        """Return the chunk's scope, with its columns under the model's names."""
        read = chunk.scope
        assert read is not None
        return replace(read, column=lambda name: read.column(self.theirs.get(name, name)))

    def _positions(self, variable: str, column: Coded, chunk: Chunk) -> list[int]:
        """Return the position of each code's level in the model, from code -1 up. See `Factor`."""
        known, spellings = self.terms.positions[variable], {*self.terms.factors[variable].spellings}
        if marks := sorted(column.missing_marks.intersection(known)):
            raise InputError(
                f"Column {variable!r} has the level {listing(marks)} in the model, but in the "
                f"file that is read as a missing value. Pass {spelt('missing_values', [])}."
            )
        meanings = [*map(LevelIndex(known).find, column.levels)]
        for k, (text, level) in enumerate(zip(column.levels, meanings, strict=True)):
            if is_odd_spelling(text, level) and text not in spellings:
                if column.is_literal:
                    meanings[k] = None
                elif column.is_text and spellings:  # Else the fit was given numbers, not codes.
                    raise InputError(
                        f"{chunk.place(int(np.argmax(column.codes == k)))}, column {variable!r}: "
                        f"{text!r} is the number {level!r}, which the fitted file wrote another "
                        "way, so it may be another code. If it is, name the column in "
                        f"{spelt('text', ...)}, in the fit too. If not, write them alike."
                    )
        missing = known.get(None, len(known) + (not self.terms.recipe.takes_new_gaps))
        found = [
            missing if text is None else None if level is None else known[level]
            for text, level in zip(column.levels, meanings, strict=True)
        ]
        if self.unseen == "raise" and None in found:
            new = column.lookup([position is None for position in found], False, bool)
            if new.any():
                row = int(new.argmax())
                raise InputError(
                    f"{chunk.place(row)}, column {variable!r}: the level "
                    f"{column.levels[column.codes[row]]!r} was not met in training. Pass "
                    f"{spelt('unseen', 'zero')}{stock('or_unseen_nan')}."
                )
        other = len(known) + (self.unseen != "zero")
        return [missing, *(other if position is None else position for position in found)]

    def _made(self, node: Node, is_category: bool, scope: Scope) -> Any:
        """Evaluate an expression. A row with no value, as with log(0), is an error or missing."""
        has_level = is_category and (
            self.terms.recipe.takes_new_gaps or None in self.terms.positions[node.text]
        )
        value, mask = scope.rows(node), scope.undefined(node, or_missing=not has_level)
        if mask is not None and not self.allows_missing:
            raise scope.explain(node, int(mask.argmax()), droppable=False)
        if is_category:
            if mask is not None and has_level:  # It must not pass for the level of missing values.
                raise scope.explain(node, int(mask.argmax()), droppable=False)
            return as_category(value)
        if isinstance(value, BasisValues):
            return (
                value
                if mask is None
                else value._replace(columns=[np.where(mask, np.nan, c) for c in value.columns])
            )
        if not isinstance(value, np.ndarray) or value.dtype != float:
            value = scope.numbers(node)
        return value if mask is None else np.where(mask, np.nan, value)

    def _as_fitted(self, name: str, value: Any, scope: Scope) -> Any:
        """Return a plain column of numbers as it is, and convert any other to its fitted type."""
        is_flag = self.terms.recipe.types.get(name) == BOOLEAN
        if isinstance(value, np.ndarray) and (value.dtype == bool or not is_flag):
            return value
        return scope.evaluate(graph.column(name, BOOLEAN if is_flag else NUMBER))

    def design(self, chunk: Chunk, replaced: Mapping[str, Any] | None = None) -> Design:
        """Build a chunk's design, using any `replaced` values in place of those variables."""
        terms, recipe, values, positions = self.terms, self.terms.recipe, {}, {}
        scope, theirs = self.scope(chunk), self.theirs
        for variable in terms.variables:
            is_category = variable in terms.levels
            if replaced and variable in replaced:
                value = replaced[variable]
            elif variable in recipe.nodes:
                value = self._made(recipe.nodes[variable], is_category, scope)
            elif recipe.fills.get(variable) is not None:
                value = scope.rows(column_node(variable))
            else:
                value = chunk.columns[theirs[variable]]
                value = value if is_category else self._as_fitted(variable, value, scope)
            if is_category and isinstance(value, Coded):
                value, positions[variable] = value.codes, self._positions(variable, value, chunk)
            elif not isinstance(value, BasisValues):
                value = require_numbers(value, f"column {variable!r}", chunk.place)
            values[variable] = value
        return terms.builder(positions)(chunk.n_rows, values, chunk.picks)

    def numbers(self, chunk: Chunk) -> tuple[Any, Any, Any]:
        """The offset, the exposure and the weights. Any of them may be None."""
        assert chunk.scope is not None
        columns = dict(chunk.columns)
        for role, vector in self.vectors.items():
            if vector.expression and role is not Role.WHERE:
                mask = undefined_in(chunk.scope, role, vector.expression, or_missing=False)
                if mask is not None and not (self.allows_missing and role is Role.OFFSET):
                    raise chunk.scope.explain(vector.expression, int(mask.argmax()), False)
                if mask is not None:
                    columns[role] = np.where(mask, np.nan, columns[role])
        offset, exposure, weights = (
            require_numbers(columns[role], role.value, chunk.place)
            if role in self.vectors
            else None
            for role in (Role.OFFSET, Role.EXPOSURE, Role.WEIGHTS)
        )
        return offset, exposure, weights

    def with_columns(self, chunk: Chunk, given: Mapping[str, Any]) -> Chunk:
        """Copy the chunk, with `given` for some raw columns or expressions wherever they occur."""
        read, changed = (
            chunk.scope,
            {self.theirs.get(name, name): value for name, value in given.items()},
        )
        assert read is not None
        scope = replace(
            read,
            column=lambda name: changed[name] if name in changed else read.column(name),
            known={*read.known, *changed},
        )
        columns = {key: changed.get(key, column) for key, column in chunk.columns.items()}
        for role in self.vectors.keys() & {Role.OFFSET, Role.EXPOSURE}:
            columns[role] = self.vectors[role].piece(
                replace(scope, fills={}), chunk.start, chunk.batch.n_rows, chunk.picks
            )
        return replace(chunk, columns=columns, scope=scope)
