"""Read a table a chunk at a time, with the vectors beside it, and only the rows of `where`."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from fastmle.data.formula.calls import readings
from fastmle.data.formula.evaluation import Scope
from fastmle.data.readers.arrays import row_numbers
from fastmle.data.readers.pairing import require_one_order, row_labels
from fastmle.data.readers.table import Batch, Column, Place, Read, Table, among
from fastmle.data.terms.recipe import Recipe
from fastmle.data.terms.roles import Beside, Role, RowVector, require_name
from fastmle.data.terms.where import kept_rows
from fastmle.errors import InputError
from fastmle.expression.column_types import ColumnType
from fastmle.expression.syntax import Node
from fastmle.expression.values import Coded
from fastmle.support.remedies import stock


@dataclass(frozen=True)
class Chunk:
    """The rows of a batch that are kept. Its columns go by name, and its vectors by Role.

    Numbers in memory may still hold all the batch's rows, as in a Design. `column` picks from them.
    """

    batch: Batch
    start: int  # The batch's first row in the table.
    columns: Mapping[Any, Column]
    picks: np.ndarray | None = None
    n_dropped: int = 0  # The rows that were dropped for missing values.
    scope: Scope | None = None  # It covers the rows as they were before any was dropped.
    where_types: Mapping[str, ColumnType] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return self.batch.n_rows if self.picks is None else len(self.picks)

    @property
    def place(self) -> Place:
        return among(self.batch.place, self.picks)

    def column(self, key: Any) -> Any:
        column = self.columns[key]
        return column[self.picks] if len(column) > self.n_rows else column

    def without_incomplete(self, complete: np.ndarray, in_place: bool) -> "Chunk":
        def stays(key: Any, column: Column) -> bool:
            is_whole = not isinstance(column, Coded) and len(column) == self.batch.n_rows
            return in_place and is_whole and not isinstance(key, Beside)

        picks = row_numbers(complete) if self.picks is None else self.picks[complete]
        columns = {k: v if stays(k, v) else v[complete] for k, v in self.columns.items()}
        n_dropped = self.n_dropped + self.n_rows - len(picks)
        return replace(self, columns=columns, picks=picks, n_dropped=n_dropped)

    def narrowed(self, stays: np.ndarray, in_place: bool) -> "Chunk":
        """Keep only the rows in `stays`, as `without_incomplete` does, but in the scope too."""
        kept, scope = self.without_incomplete(stays, in_place), self.scope
        assert scope is not None
        column = cache(lambda name: scope.column(name)[stays])
        return replace(
            kept, scope=replace(scope, column=column, n_rows=kept.n_rows, place=kept.place)
        )


class RowNumbers:
    """Maps the index of a kept row in some chunks to that row's number in the table."""

    def __init__(self, *chunks: Chunk) -> None:
        self._edges = [0]
        self._origins: list[tuple[int, np.ndarray | None]] = []
        for chunk in chunks:
            self.add(chunk)

    def add(self, chunk: Chunk) -> None:
        self._edges.append(self._edges[-1] + chunk.n_rows)
        self._origins.append((chunk.start, chunk.picks))

    def __getitem__(self, row: int) -> int:
        k = bisect_right(self._edges, row) - 1
        (start, picks), row = self._origins[k], row - self._edges[k]
        return start + (row if picks is None else int(picks[row]))


def _wanted(
    table: Table, names: Mapping[str, Read], nodes: Collection[Node], vectors: Collection[RowVector]
) -> tuple[dict[str, Read], dict[str, str]]:
    """How to read the table's columns, and which of those each name in an expression means."""
    written = readings([*nodes, *(v.expression for v in vectors if v.expression)])
    theirs = {name: require_name(name, table.names, "A column") for name in written}
    wanted = {theirs[name]: reading for name, reading in written.items()}
    # A column may be both a cluster and a weight. Read it as numbers, which can be labels too.
    named = sorted(
        (v for v in vectors if v.name is not None), key=lambda v: v.reading is Read.NUMBER
    )
    return wanted | {str(v.name): v.reading for v in named} | {**names}, theirs


def require_pairing(table: Table, vectors: Mapping[Beside, RowVector], by_row: bool) -> None:
    """Require one order of rows, as arrays outside the table are paired with it by position."""
    arrays = {
        role.value if isinstance(role, Role) else "by": vector.row_labels
        for role, vector in vectors.items()
        if vector.is_array
    }
    require_one_order({"X": row_labels(table), **arrays})
    if (arrays or by_row) and hasattr(table, "keeps_order") and not table.keeps_order():
        other = next(iter(arrays), "a result for each row")
        also = stock("or_name_a_column") * bool(arrays)
        raise InputError(
            "X is a query whose rows may come in a new order each time, as after a group by, a "
            f"join or a sort with ties, so it cannot be paired with {other}. Sort X by a unique "
            f"key{also}, or collect it as a data frame and take everything from that."
        )


def _scope(
    chunk: Chunk,
    names: Collection[str],
    theirs: Mapping[str, str],
    recipe: Recipe,
) -> tuple[Scope, Chunk]:
    columns = chunk.batch.read([*names], chunk.picks)
    for name in recipe.categories:
        if isinstance(read := columns.get(name), Coded):
            columns[name] = replace(read, is_chosen=True)
    raw = replace(chunk, columns=columns)
    column = cache(lambda name: raw.column(theirs.get(name, name)))
    return recipe.scope(column, chunk.n_rows, chunk.place), raw


def in_every_row(
    chunk: Chunk, table: Table, vectors: Mapping[Beside, RowVector], recipe: Recipe
) -> dict[Beside, Any]:
    """Read some of a chunk's vectors in all the rows of its batch, whatever `where` says."""
    wanted, theirs = _wanted(table, {}, (), vectors.values())
    scope, _ = _scope(Chunk(chunk.batch, chunk.start, {}), wanted, theirs, recipe)
    return {r: v.piece(scope, chunk.start, chunk.batch.n_rows, None) for r, v in vectors.items()}


def read_chunks(
    table: Table,
    names: Mapping[str, Read],
    nodes: Collection[Node],
    vectors: Mapping[Beside, RowVector],
    drop: bool,
    recipe: Recipe,
    unconverted: Sequence[str] = (),
    by_row: bool = True,
) -> Iterator[Chunk]:
    """Yield chunks with the columns in `names`, the vectors, and a scope that can evaluate `nodes`.

    With `drop`, a row whose `where` is missing is left out. A chunk may be left with no rows.
    `by_row` says that the caller gives a result for each row. If it does not, the rows' order is
    free, and a file's empty rows are passed over.
    """
    require_pairing(table, vectors, by_row)
    # An empty row is an observation if it has a y. And `drop` counts it, as it does in a frame.
    skips_empty = not (by_row or drop or (Role.Y in vectors and vectors[Role.Y].is_array))
    others, start = {role: v for role, v in vectors.items() if role is not Role.WHERE}, 0
    (wanted, theirs), where = _wanted(table, names, nodes, others.values()), vectors.get(Role.WHERE)
    tested, also_theirs = _wanted(table, {}, (), [where] if where else [])
    for batch in table.batches(dict.fromkeys(unconverted, Read.AS_HELD) | tested | wanted):
        chunk = Chunk(batch, start, {}, batch.filled if skips_empty else None)
        if where and (chunk.n_rows or chunk.picks is None):
            scope, _ = _scope(
                chunk, tested, also_theirs, Recipe(categories=recipe.categories, types=recipe.types)
            )
            if where.expression:
                scope.require_defined(where.expression, or_missing=not drop, droppable=True)
            values = where.piece(scope, start, batch.n_rows, chunk.picks)
            mask, n_dropped = kept_rows(values, where.label, chunk.place, drop)
            if not mask.all():
                picks = row_numbers(mask) if chunk.picks is None else chunk.picks[mask]
                chunk = Chunk(batch, start, {}, picks, n_dropped)
            chunk = replace(chunk, where_types=scope.found_types)
        if chunk.n_rows or chunk.picks is None:
            scope, raw = _scope(chunk, wanted, theirs, recipe)
            unfilled = replace(scope, fills={})  # A missing y stays missing.
            columns: dict[Any, Column] = {name: raw.columns[name] for name in names}
            columns |= {
                r: v.piece(unfilled, start, batch.n_rows, chunk.picks) for r, v in others.items()
            }
            chunk = replace(chunk, columns=columns, scope=scope)
        yield chunk
        start += batch.n_rows
    for vector in vectors.values():
        vector.require_length(start)
    if by_row and hasattr(table, "require_clear_rows"):
        table.require_clear_rows()
