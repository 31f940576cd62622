"""Read a table once for a fit: find its levels, drop or refuse incomplete rows, and store it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.readers.table import (
    Coded,
    Read,
    Table,
    is_absent,
    require_numbers,
    require_usable,
)
from fastmle.data.sources.store import MemoryStore
from fastmle.data.terms.chunks import Chunk, RowNumbers, read_chunks
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.levels import LevelFinder
from fastmle.data.terms.roles import Role, RowVector
from fastmle.data.terms.selection import DataOptions, Selection
from fastmle.errors import InputError


def require_rows(n_rows: int, n_dropped: int, options: DataOptions) -> None:
    if n_rows:
        return
    cause = "it is empty. Check its source"
    if n_dropped:
        cause = "every row has a missing value. Leave out empty columns"
    elif Role.WHERE in options.vectors:
        cause = "`where` keeps none. Check the condition"
    raise InputError(f"X has no rows to fit: {cause}.")


def _equals_y(chunk: Chunk, name: str) -> bool:
    y, column = chunk.columns[Role.Y], chunk.columns[name]
    if isinstance(column, Coded) or isinstance(y, Coded):
        both = isinstance(column, Coded) and isinstance(y, Coded)
        return both and column.levels == y.levels and np.array_equal(column.codes, y.codes)  # type: ignore[union-attr]
    if chunk.picks is None and (column[0] != y[0] or column[:64].tolist() != y[:64].tolist()):
        return False
    if (
        chunk.picks is not None
        and len(column) > len(y)
        and (column[chunk.picks[:64]] != y[:64]).any()
    ):
        return False
    return bool(np.array_equal(chunk.column(name), y))


@dataclass
class Gatherer:
    table: Table
    predictors: Sequence[str]
    categorical: Sequence[str]
    vectors: Mapping[Role, RowVector]
    has_labels: bool
    drop: bool
    store: MemoryStore

    @classmethod
    def of(
        cls, table: Table, selection: Selection, options: DataOptions, store: MemoryStore
    ) -> "Gatherer":
        vectors = {
            r: RowVector.beside(table, given, r, options.has_labels)
            for r, given in options.vectors.items()
        }
        for role, vector in vectors.items():
            if vector.name in selection.categorical:
                vectors[role] = replace(vector, reading=Read.CATEGORY)
        predictors, categorical = selection.predictors, selection.categorical
        return cls(table, predictors, categorical, vectors, options.has_labels, options.drop, store)

    def __post_init__(self) -> None:
        self.finders: dict[Any, LevelFinder] = {}
        self.n_dropped = 0
        self.row_numbers = RowNumbers()
        self._is_coded: dict[Any, bool] = {}
        self.copies_of_y = {*self.predictors} if Role.Y in self.vectors else set()

    def _label(self, key: Any) -> str:
        return self.vectors[key].label if isinstance(key, Role) else f"column {key!r}"

    def _typed(self, chunk: Chunk) -> Chunk:
        columns = dict(chunk.columns)
        for role in filter(columns.__contains__, self.vectors):
            columns[role] = as_column(columns[role])
            if role.holds_numbers(self.has_labels):
                columns[role] = require_numbers(columns[role], self._label(role), chunk.place)
        return replace(chunk, columns=columns)

    def _complete(self, chunk: Chunk) -> Chunk:
        """Numbers in memory are left to the kernels to check, which saves a read."""
        complete = None
        for key, column in chunk.columns.items():
            if isinstance(column, Coded):
                suspect = column.codes.min() < 0
            else:
                eager = self.drop or not self.table.in_memory or isinstance(key, Role)
                suspect = eager and column.dtype.kind == "f" and not np.isfinite(column.sum())
            if not suspect:
                continue
            column = chunk.column(key)
            require_usable(column, self._label(key), chunk.place, self.drop, droppable=True)
            absent = is_absent(column)
            complete = ~absent if complete is None else complete & ~absent
        if complete is None or complete.all():
            return chunk
        return chunk.without_incomplete(complete, self.table.in_memory)

    def _add(self, chunk: Chunk) -> None:
        weights: Any = chunk.columns.get(Role.WEIGHTS)
        present, arrays = None if weights is None else weights != 0, {}
        self.copies_of_y = {name for name in self.copies_of_y if _equals_y(chunk, name)}
        for key, column in chunk.columns.items():
            is_coded = isinstance(column, Coded)
            if self._is_coded.setdefault(key, is_coded) != is_coded:
                raise InputError(
                    f"{chunk.place(0)}: {self._label(key)} holds numbers in one file and text in "
                    "another. Give it one type in all of them, or name it in `categorical`."
                )
            if isinstance(column, Coded):
                if key not in self.finders:
                    self.finders[key] = LevelFinder(key, key in self.categorical)
                column = self.finders[key].recode(column, present)
            arrays[key] = column
        if self.table.in_memory:
            self.row_numbers.add(chunk)
            if chunk.picks is not None:
                arrays[Role.WHERE] = chunk.picks
        self.store.add(chunk.n_rows, arrays)

    def read(self, on_read: Callable[[int], None]) -> None:
        categories = {*self.categorical}
        wanted = {n: Read.CATEGORY if n in categories else Read.AS_HELD for n in self.predictors}
        for chunk in read_chunks(self.table, wanted, self.vectors, self.drop):
            if chunk.n_rows:
                chunk = self._complete(self._typed(chunk))
            if chunk.n_rows:
                self._add(chunk)
            self.n_dropped += chunk.n_dropped
            on_read(chunk.start + chunk.batch.n_rows)
        self.store.finish()

    def _vector(self, role: Role) -> Any:
        values, finder = self.store.vector(role), self.finders.get(role)
        return Coded(values, list(finder.ids), finder.keeps_order) if finder else values

    def named_vectors(self) -> dict[str, Any]:
        return {role.value: self._vector(role) for role in self.vectors if role is not Role.WHERE}
