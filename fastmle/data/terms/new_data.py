"""Open new data for a fitted model, matching its columns and levels to the model's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
from fastmle.data.terms.roles import Role, RowVector, require_name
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
            for name in (key for key in chunk.columns if not isinstance(key, Role)):
                label = f"column {name!r}"
                require_usable(chunk.column(name), label, chunk.place, allow_nan, droppable=False)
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

    @property
    def _is_a_selection(self) -> bool:
        """Whether the fit took some of an array's columns, or took them in another order."""
        terms = self.terms
        return not terms.named and any(name != f"x{j}" for j, name in enumerate(terms.columns))

    def _require_width(self, n_columns: int) -> None:
        if n_columns != len(self.terms.columns):
            raise InputError(
                f"X has {n_columns} columns, but the model was fitted on "
                f"{len(self.terms.columns)}. Pass the same columns in the same order, with none "
                "for the intercept."
            )

    def rows(
        self, X: Any, y: Any, offset: Any = None, where: Any = None, weights: Any = None
    ) -> Iterator[NewRows]:
        terms = self.terms
        table: Any = open_table(X, [y, *terms.columns] if isinstance(y, str) else terms.columns)
        if offset is None and table and terms.offset:
            offset = terms.offset
        if offset is None and self.has_offset:
            raise InputError(
                "The model was fitted with an offset. Pass offset=..., or offset=0 for none."
            )
        if table is None and any(isinstance(given, str) for given in (y, offset, where, weights)):
            raise InputError(
                "A column is given by name, but X has no names. Pass the values, or a table."
            )

        if table is None and (terms.levels or self._is_a_selection):
            if is_sparse(X):
                raise InputError(
                    "The model has categories or chosen columns, so X cannot be sparse. Pass a "
                    "table."
                )
            table = ArrayTable(X)
        if table is None:
            yield self._matrix_rows(matrix_design(X), y, offset, where, weights)
        else:
            yield from self._table_rows(
                table, {Role.Y: y, Role.OFFSET: offset, Role.WHERE: where, Role.WEIGHTS: weights}
            )

    def _matrix_rows(
        self, design: Design, y: Any, offset: Any, where: Any, weights: Any
    ) -> NewRows:
        self._require_width(design.n_columns)
        offset = as_numeric_vector(offset, "offset", design.n_rows)
        weights = as_numeric_vector(weights, "weights", design.n_rows)
        y = None if y is None else open_vector(y, "y", design.n_rows)
        if where is not None:
            mask = matrix_rows(where, design.n_rows, self.allows_missing)[0]
            design = design.keep(row_numbers(mask))
            y, offset, weights = (None if v is None else v[mask] for v in (y, offset, weights))
        return NewRows(_block(design, offset), y, None, weights)

    def _find_columns(self, table: Any, others: Sequence[Any]) -> list[str]:
        terms = self.terms
        found = [find_name(name, table.names) for name in terms.columns]
        if None not in found and not (terms.named and isinstance(table, ArrayTable)):
            return [name for name in found if name is not None]
        if terms.named and not isinstance(table, ArrayTable):
            absent = [
                name for name, match in zip(terms.columns, found, strict=True) if match is None
            ]
            raise InputError(
                f"X lacks the columns {listing(absent)}, which the model needs. Add them."
            )
        # One side has no names, so columns go by position.
        rest = [name for name in table.names if name not in (*others, *table.index_names)]
        if self._is_a_selection and max(places := [int(n[1:]) for n in terms.columns]) < len(rest):
            return [rest[place] for place in places]
        self._require_width(len(rest))
        return rest

    def _slots(self, name: str, column: Coded, chunk: Chunk) -> list[int]:
        terms, known = self.terms, self.terms.slots[name]
        meanings = [
            level if level in known else match_level(level, known) for level in column.levels
        ]
        for k, (text, level) in enumerate(zip(column.levels, meanings, strict=True)):
            if is_odd_spelling(text, level) and text not in terms.spellings[name]:
                if column.is_literal:
                    meanings[k] = None
                elif column.is_text:
                    warn_of_one_number(f"Column {name!r}", text, level)
                    break
        slots = [known.get(level) for level in meanings]
        if self.unseen == "raise" and None in slots:
            new = column.lookup([slot is None for slot in slots], False, bool)
            if new.any():
                row = int(new.argmax())
                raise InputError(
                    f"{chunk.place(row)}, column {name!r}: the level "
                    f"{column.levels[column.codes[row]]!r} was not met in training. Pass "
                    'unseen="zero" or unseen="nan".'
                )
        other = terms.zero_slot if self.unseen == "zero" else terms.nan_slot
        return [terms.nan_slot, *(slot or other for slot in slots)]

    def _design(self, chunk: Chunk, theirs: dict[str, str]) -> Design:
        arrays, slots = {}, {}
        for name, their_name in theirs.items():
            column = chunk.columns[their_name]
            if name in self.terms.levels and isinstance(column, Coded):
                arrays[name], slots[name] = column.codes, self._slots(name, column, chunk)
            else:
                arrays[name] = require_numbers(column, f"column {name!r}", chunk.place)
        return self.terms.builder(slots)(chunk.n_rows, arrays, chunk.picks)

    def _table_rows(self, table: Any, given: dict[Role, Any]) -> Iterator[NewRows]:
        vectors = {
            r: RowVector.beside(table, v, r, self.has_labels)
            for r, v in given.items()
            if v is not None
        }
        named = {role: v.name for role, v in vectors.items() if v.name is not None}
        found = self._find_columns(table, [*named.values()])
        theirs = dict(zip(self.terms.columns, found, strict=True))
        wanted = {
            their_name: Read.CATEGORY if name in self.terms.levels else Read.NUMBER
            for name, their_name in theirs.items()
        }
        if Role.OFFSET in named:
            wanted.setdefault(named[Role.OFFSET], Read.NUMBER)
        keep = [require_name(name, table.names, "A kept column") for name in self.keep]

        for chunk in read_chunks(table, wanted, vectors, self.allows_missing, keep):
            if chunk.n_rows or chunk.picks is None:
                offset, weights = (
                    require_numbers(chunk.columns[role], role.value, chunk.place)
                    if role in vectors
                    else None
                    for role in (Role.OFFSET, Role.WEIGHTS)
                )
                block = _block(self._design(chunk, theirs), offset)
                yield NewRows(block, chunk.columns.get(Role.Y), chunk, weights)
