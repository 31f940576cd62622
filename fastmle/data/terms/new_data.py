"""Open new data for a fitted model, matching its columns and levels to the model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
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
from fastmle.data.readers.table import Place, Read, among, find_name, place_in_x, require_usable
from fastmle.data.terms.chunks import Chunk, RowNumbers, read_chunks
from fastmle.data.terms.roles import Beside, Role, RowVector, require_name, with_exposure
from fastmle.data.terms.screening import Screen
from fastmle.data.terms.table_rows import TableRows
from fastmle.data.terms.terms import Terms
from fastmle.data.terms.where import matrix_rows
from fastmle.errors import InputError, listing, numbered_among
from fastmle.expression.syntax import Node
from fastmle.passes.block import Block
from fastmle.passes.design import Design


@dataclass(frozen=True)
class NewRows:
    block: Block
    y: Any = None
    chunk: Chunk | None = None
    weights: np.ndarray | None = None
    groups: Mapping[Any, Any] = field(default_factory=dict)  # The columns of the Matcher's keys.
    maker: TableRows | None = None  # It can make a chunk's rows again, with some columns changed.
    # The two parts of the block's offset.
    offset: np.ndarray | None = None
    exposure: np.ndarray | None = None

    @property
    def numbers(self) -> Any:
        """These rows' numbers in the caller's data."""
        return self.block.design.picks if self.chunk is None else RowNumbers(self.chunk)

    @property
    def place(self) -> Place:
        in_matrix = among(partial(place_in_x, 0), self.block.design.picks)
        return self.chunk.place if self.chunk else in_matrix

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


def column_names(terms: Terms, X: Any, table: Any) -> Sequence[str]:
    """List the columns of `table`, the opened X. Only a formula names a matrix's: x0 and so on."""
    if table is None and terms.has_formula and not is_sparse(X):
        table = ArrayTable(X)
    return () if table is None else table.names


@dataclass(frozen=True)
class Matcher:
    terms: Terms
    has_labels: bool
    unseen: str
    keep: Sequence[str] = ()
    allows_missing: bool = False
    # What else is read: a name, an expression or an array for each key.
    keys: Mapping[Any, Any] = field(default_factory=dict)
    written_offset: Node | None = None  # It is added to any offset that is given.
    screen: Screen | None = None
    watched: Sequence[Node] = ()  # More expressions that each chunk's scope can evaluate.
    by_row: bool = True  # As for `read_chunks`.

    @property
    def _drops_unknown_where(self) -> bool:
        return self.allows_missing or bool(self.screen and Role.WHERE in self.screen.vectors)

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
        if (
            table is None
            and not terms.has_formula
            and any(isinstance(given, str) for given in (y, offset, where, weights, exposure))
        ):
            raise InputError(
                "A column is given by name, but X has no names. Pass the values, or a table."
            )

        is_coded = terms.levels or terms.is_a_selection or terms.has_formula or recipe.fills
        is_named = self.watched or any(
            isinstance(given_key, str | Node) for given_key in self.keys.values()
        )
        if table is None and (is_coded or is_named):
            if is_sparse(X):
                raise InputError(
                    "The model has categories or chosen columns, so X cannot be sparse. Pass a "
                    "table."
                    if is_coded
                    else "A sparse X has no names for its columns. Pass a label for each row."
                )
            table = ArrayTable(X)
        if table is None:
            yield self._matrix_rows(matrix_design(X), y, offset, where, weights, exposure)
        else:
            given: dict[Beside, Any] = {Role.Y: y, Role.OFFSET: offset, Role.WHERE: where}
            given |= {Role.WEIGHTS: weights, Role.EXPOSURE: exposure}
            given.update(self.keys.items())
            yield from self._table_rows(table, given)

    def _matrix_rows(
        self, design: Design, y: Any, offset: Any, where: Any, weights: Any, exposure: Any
    ) -> NewRows:
        self._require_width(design.n_columns)
        offset = as_numeric_vector(offset, "offset", design.n_rows)
        weights = as_numeric_vector(weights, "weights", design.n_rows)
        exposure = as_numeric_vector(exposure, "exposure", design.n_rows)
        y = None if y is None else open_vector(y, "y", design.n_rows)
        groups = {
            key: open_vector(values, key.name, design.n_rows) for key, values in self.keys.items()
        }
        masks = []
        if where is not None:
            masks.append(matrix_rows(where, design.n_rows, self._drops_unknown_where)[0])
        if self.screen:
            vectors: dict[Beside, Any] = {Role.Y: y, Role.WEIGHTS: weights}
            vectors |= {Role.OFFSET: offset, Role.EXPOSURE: exposure}
            masks.append(self.screen.of_matrix(design, vectors))
        if not all(mask.all() for mask in masks):
            kept = row_numbers(np.logical_and.reduce(masks))
            design, groups = design.keep(kept), {k: v[kept] for k, v in groups.items()}
            y, offset, weights, exposure = (
                None if v is None else v[kept] for v in (y, offset, weights, exposure)
            )
        with numbered_among(design.picks):
            block = _block(design, with_exposure(offset, exposure, None))
            require_finite(exposure, "exposure", self.allows_missing)
        return NewRows(block, y, None, weights, groups, None, offset, exposure)

    def _find_columns(self, table: Any, others: Sequence[Any]) -> list[str]:
        terms = self.terms
        found = [find_name(name, table.names) for name in terms.columns]
        if None not in found and not (terms.named and isinstance(table, ArrayTable)):
            return [name for name in found if name is not None]
        if terms.has_formula or (terms.named and not isinstance(table, ArrayTable)):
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

    def _table_rows(self, table: Any, given: dict[Beside, Any]) -> Iterator[NewRows]:
        terms, recipe, screen = self.terms, self.terms.recipe, self.screen
        vectors = {
            r: RowVector.beside(table, v, r, self.has_labels)
            for r, v in given.items()
            if v is not None
        }
        if self.written_offset:
            made = RowVector.beside(table, self.written_offset, Role.OFFSET, False)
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
        nodes = (
            [*recipe.nodes.values()] if terms.has_formula else []
        )  # is_missing() terms read no further columns.
        nodes += [*self.watched, *(screen.others if screen else ())]
        keep = [require_name(name, table.names, "A kept column") for name in self.keep]

        maker = TableRows(terms, vectors, theirs, self.unseen, self.allows_missing)
        drop = self._drops_unknown_where
        for chunk in read_chunks(table, wanted, nodes, vectors, drop, recipe, keep, self.by_row):
            if screen and chunk.n_rows:
                chunk = screen.of_chunk(chunk, maker, table.in_memory)
            if chunk.n_rows or chunk.picks is None:
                offset, exposure, weights = maker.numbers(chunk)
                block = _block(maker.design(chunk), with_exposure(offset, exposure, chunk.place))
                y, groups = chunk.columns.get(Role.Y), {k: chunk.columns[k] for k in self.keys}
                yield NewRows(block, y, chunk, weights, groups, maker, offset, exposure)
