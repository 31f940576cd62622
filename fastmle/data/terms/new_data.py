"""Open new data for a fitted model, matching its columns and levels to the model's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.formula.evaluation import Scope, blaming
from fastmle.data.formula.functions import factor
from fastmle.data.formula.syntax import Node, column_node
from fastmle.data.formula.values import BasisValues, as_numbers
from fastmle.data.readers.arrays import (
    as_numeric_vector,
    require_finite,
    require_finite_design,
    row_numbers,
)
from fastmle.data.readers.frames import ArrayTable, open_vector
from fastmle.data.readers.opening import matrix_design, open_table
from fastmle.data.readers.sparse import is_sparse
from fastmle.data.readers.table import Coded, Read, find_name, require_numbers, require_usable
from fastmle.data.terms.chunks import Chunk, RowNumbers, read_chunks
from fastmle.data.terms.levels import is_odd_spelling, match_level, warn_of_one_number
from fastmle.data.terms.roles import Beside, Key, Role, RowVector, require_name, with_exposure
from fastmle.data.terms.terms import Terms
from fastmle.data.terms.where import matrix_rows
from fastmle.errors import InputError, listing, numbered_among
from fastmle.passes.block import Block
from fastmle.passes.design import Design


@dataclass(frozen=True)
class NewRows:
    block: Block
    y: Any = None
    chunk: Chunk | None = None
    weights: np.ndarray | None = None

    @property
    def numbers(self) -> Any:
        """Of these rows, in the caller's data."""
        return self.block.design.picks if self.chunk is None else RowNumbers(self.chunk)

    def require_finite(self, allow_nan: bool) -> None:
        """Find the cause of a result that is not finite."""
        if chunk := self.chunk:
            for name in (key for key in chunk.columns if not isinstance(key, Beside)):
                if not (chunk.scope and name in chunk.scope.fills):
                    label = f"column {name!r}"
                    require_usable(
                        chunk.column(name), label, chunk.place, allow_nan, droppable=False
                    )
        with numbered_among(self.numbers):
            if chunk is None:
                require_finite_design(self.block.design, (), allow_nan=allow_nan)
            require_finite(self.block.offset, "offset", allow_nan)


def _block(design: Design, offset: np.ndarray | None) -> Block:
    return Block(design, {} if offset is None else {"offset": offset})


@dataclass(frozen=True)
class Matcher:
    terms: Terms
    has_offset: bool
    has_labels: bool
    unseen: str
    keep: Sequence[str] = ()
    allows_missing: bool = False
    has_exposure: bool = False
    keys: Sequence[Key] = ()  # They are read too, into each chunk.

    def _require_width(self, n_columns: int) -> None:
        if n_columns != len(self.terms.columns):
            raise InputError(
                f"X has {n_columns} columns, but the model was fitted on "
                f"{len(self.terms.columns)}. Pass the same columns in the same order, with none "
                "for the intercept."
            )

    def rows(
        self,
        X: Any,
        y: Any,
        offset: Any = None,
        where: Any = None,
        weights: Any = None,
        exposure: Any = None,
    ) -> Iterator[NewRows]:
        terms = self.terms
        table: Any = open_table(X, [y, *terms.columns] if isinstance(y, str) else terms.columns)
        recipe = terms.recipe
        # A given offset stands for the fit's own or, if the fit was given none, for the formula's.
        made = recipe.offset if offset is None or recipe.has_other_offset else None
        if offset is None and table and terms.offset:
            offset = terms.offset
        if offset is None and self.has_offset and (made is None or recipe.has_other_offset):
            raise InputError(
                "The model was fitted with an offset. Pass offset=..., or offset=0 for none."
            )
        exposure = terms.exposure if exposure is None and table else exposure
        if exposure is None and self.has_exposure:
            raise InputError(
                "The model was fitted with an exposure. Pass exposure=..., or exposure=1 for a "
                "rate."
            )
        if (
            table is None
            and not recipe.formula
            and any(isinstance(given, str) for given in (y, offset, where, weights, exposure))
        ):
            raise InputError(
                "A column is given by name, but X has no names. Pass the values, or a table."
            )

        if table is None and (
            terms.levels or terms.is_a_selection or self.keys or recipe.formula or recipe.fills
        ):
            if is_sparse(X):
                raise InputError(
                    "The model has categories or chosen columns, so X cannot be sparse. Pass a "
                    "table."
                )
            table = ArrayTable(X)
        if table is None:
            yield self._matrix_rows(matrix_design(X), y, offset, where, weights, exposure)
        else:
            given: dict[Beside, Any] = {Role.Y: y, Role.OFFSET: offset, Role.WHERE: where}
            given |= {Role.WEIGHTS: weights, Role.EXPOSURE: exposure}
            given |= {key: key.given for key in self.keys}
            yield from self._table_rows(table, given, made)

    def _matrix_rows(
        self, design: Design, y: Any, offset: Any, where: Any, weights: Any, exposure: Any
    ) -> NewRows:
        self._require_width(design.n_columns)
        offset = as_numeric_vector(offset, "offset", design.n_rows)
        weights = as_numeric_vector(weights, "weights", design.n_rows)
        exposure = as_numeric_vector(exposure, "exposure", design.n_rows)
        y = None if y is None else open_vector(y, "y", design.n_rows)
        if where is not None:
            mask = matrix_rows(where, design.n_rows, self.allows_missing)[0]
            design = design.keep(row_numbers(mask))
            y, offset, weights, exposure = (
                None if v is None else v[mask] for v in (y, offset, weights, exposure)
            )
        with numbered_among(design.picks):
            offset = with_exposure(offset, exposure, "Row {}".format)
            require_finite(exposure, "exposure", self.allows_missing)
        return NewRows(_block(design, offset), y, None, weights)

    def _find_columns(self, table: Any, others: Sequence[Any]) -> list[str]:
        terms = self.terms
        found = [find_name(name, table.names) for name in terms.columns]
        if None not in found and not (terms.named and isinstance(table, ArrayTable)):
            return [name for name in found if name is not None]
        if terms.recipe.formula or (terms.named and not isinstance(table, ArrayTable)):
            absent = [
                name for name, match in zip(terms.columns, found, strict=True) if match is None
            ]
            raise InputError(
                f"X lacks the columns {listing(absent)}, which the model needs. Add them."
            )
        # One side has no names, so columns go by position.
        rest = [name for name in table.names if name not in (*others, *table.index_names)]
        if terms.is_a_selection and max(places := [int(n[1:]) for n in terms.columns]) < len(rest):
            return [rest[place] for place in places]
        self._require_width(len(rest))
        return rest

    def _positions(self, variable: str, column: Coded, chunk: Chunk) -> list[int]:
        """For each code, from -1 up. See `Factor`."""
        known, spellings = self.terms.positions[variable], self.terms.factors[variable].spellings
        meanings = [
            level if level in known else match_level(level, known) for level in column.levels
        ]
        for k, (text, level) in enumerate(zip(column.levels, meanings, strict=True)):
            if is_odd_spelling(text, level) and text not in spellings:
                if column.is_literal:
                    meanings[k] = None
                elif column.is_text:
                    warn_of_one_number(f"Column {variable!r}", text, level)
                    break
        missing = known.get(None, len(known) + 1)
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
                    'unseen="zero" or unseen="nan".'
                )
        other = len(known) + (self.unseen != "zero")
        return [missing, *(other if position is None else position for position in found)]

    def _made(self, node: Node, is_category: bool, scope: Scope) -> Any:
        """An expression's values. Where it has none, as with log(0), it is an error or missing."""
        has_level = is_category and None in self.terms.positions[node.text]
        value, mask = scope.rows(node), scope.undefined(node, or_missing=not has_level)
        if mask is not None and not self.allows_missing:
            raise scope.explain(node, int(mask.argmax()), droppable=False)
        if is_category:
            if mask is not None and has_level:  # It must not pass for the level of missing values.
                raise scope.explain(node, int(mask.argmax()), droppable=False)
            return factor(value)
        if isinstance(value, BasisValues):
            return (
                value
                if mask is None
                else value._replace(columns=[np.where(mask, np.nan, c) for c in value.columns])
            )
        with blaming(node):
            value = as_numbers(value)
        return value if mask is None else np.where(mask, np.nan, value)

    def _design(self, chunk: Chunk, theirs: dict[str, str]) -> Design:
        terms, recipe, values, positions = self.terms, self.terms.recipe, {}, {}
        read = chunk.scope
        assert read is not None
        scope = replace(read, column=lambda name: read.column(theirs.get(name, name)))
        for variable in terms.variables:
            is_category = variable in terms.levels
            if variable in recipe.nodes:
                value = self._made(recipe.nodes[variable], is_category, scope)
            elif recipe.fills.get(variable) is not None:
                value = scope.rows(column_node(variable))
            else:
                value = chunk.columns[theirs[variable]]
            if is_category and isinstance(value, Coded):
                value, positions[variable] = value.codes, self._positions(variable, value, chunk)
            elif not isinstance(value, BasisValues):
                value = require_numbers(value, f"column {variable!r}", chunk.place)
            values[variable] = value
        return terms.builder(positions)(chunk.n_rows, values, chunk.picks)

    def _table_rows(
        self, table: Any, given: dict[Beside, Any], offset: Node | None
    ) -> Iterator[NewRows]:
        terms, recipe = self.terms, self.terms.recipe
        vectors = {
            r: RowVector.beside(table, v, r, self.has_labels)
            for r, v in given.items()
            if v is not None
        }
        if offset:
            made = RowVector.beside(table, offset, Role.OFFSET, False)
            vectors[Role.OFFSET] = made.plus(vectors.get(Role.OFFSET))
        named = {role: v.name for role, v in vectors.items() if v.name is not None}
        theirs = dict(zip(terms.columns, self._find_columns(table, [*named.values()]), strict=True))
        wanted = {
            theirs[name]: Read.CATEGORY if name in terms.levels else Read.NUMBER
            for name in terms.variables
            if name not in recipe.nodes
        }
        for role in named.keys() & {Role.OFFSET, Role.EXPOSURE}:
            wanted.setdefault(named[role], Read.NUMBER)
        nodes = recipe.nodes.values() if recipe.formula else ()  # Indicators read nothing more.
        keep = [require_name(name, table.names, "A kept column") for name in self.keep]

        for chunk in read_chunks(table, wanted, nodes, vectors, self.allows_missing, recipe, keep):
            if not (chunk.n_rows or chunk.picks is None):
                continue
            assert chunk.scope is not None
            columns = dict(chunk.columns)
            for role, vector in vectors.items():
                if vector.expression and role is not Role.WHERE:
                    mask = chunk.scope.undefined(vector.expression, or_missing=False)
                    if mask is not None and not (self.allows_missing and role is Role.OFFSET):
                        raise chunk.scope.explain(vector.expression, int(mask.argmax()), False)
                    if mask is not None:
                        columns[role] = np.where(mask, np.nan, columns[role])
            offsets, weights, exposure = (
                require_numbers(columns[role], role.value, chunk.place) if role in vectors else None
                for role in (Role.OFFSET, Role.WEIGHTS, Role.EXPOSURE)
            )
            offsets = with_exposure(offsets, exposure, chunk.place)
            yield NewRows(
                _block(self._design(chunk, theirs), offsets), columns.get(Role.Y), chunk, weights
            )
