"""Read a table once for a fit: find its levels, drop or refuse incomplete rows, and store it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmle.data.readers.table import (
    Chunk,
    Coded,
    Column,
    Table,
    is_absent,
    require_numbers,
    require_usable,
)
from fastmle.data.sources.store import MemoryStore
from fastmle.data.terms.levels import LevelFinder
from fastmle.data.terms.roles import Role, RowVector, as_column
from fastmle.data.terms.selection import DataOptions, Selection
from fastmle.errors import InputError


def require_rows(n_rows: int, n_dropped: int) -> None:
    if not n_rows:
        cause = (
            "every row has a missing value. Leave out empty columns"
            if n_dropped
            else "it is empty. Check its source"
        )
        raise InputError(f"X has no rows to fit: {cause}.")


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
            r: RowVector.beside(table, given, r.value) for r, given in options.vectors.items()
        }
        predictors, categorical = selection.predictors, selection.categorical
        return cls(table, predictors, categorical, vectors, options.has_labels, options.drop, store)

    def __post_init__(self) -> None:
        self.finders: dict[Any, LevelFinder] = {}
        self.n_read = self.n_dropped = 0
        self._is_coded: dict[Any, bool] = {}

    def _label(self, key: Any) -> str:
        return self.vectors[key].label if isinstance(key, Role) else f"column {key!r}"

    def _columns(self, chunk: Chunk) -> dict[Any, Column]:
        columns: dict[Any, Column] = {name: chunk.columns[name] for name in self.predictors}
        for role, vector in self.vectors.items():
            column = as_column(vector.piece(chunk, self.n_read))
            if role.holds_numbers(self.has_labels):
                column = require_numbers(column, vector.label, chunk.where)
            columns[role] = column
        return columns

    def _complete_rows(self, chunk: Chunk, columns: Mapping[Any, Column]) -> np.ndarray | None:
        """None if all are. Numbers in memory are left to the kernels, which saves a read."""
        complete = None
        for key, column in columns.items():
            if isinstance(column, Coded):
                suspect = column.codes.min() < 0
            else:
                eager = self.drop or not self.table.in_memory or isinstance(key, Role)
                suspect = eager and column.dtype.kind == "f" and not np.isfinite(column.sum())
            if not suspect:
                continue
            require_usable(column, self._label(key), chunk.where, self.drop, droppable=True)
            absent = is_absent(column)
            complete = ~absent if complete is None else complete & ~absent
        return complete

    def _add(self, chunk: Chunk) -> None:
        columns, n_rows = self._columns(chunk), chunk.n_rows
        self.n_read += n_rows
        if (complete := self._complete_rows(chunk, columns)) is not None:
            n_rows = int(complete.sum())
            self.n_dropped += chunk.n_rows - n_rows
            columns = {key: column[complete] for key, column in columns.items()}
        if not n_rows:
            return
        weights: Any = columns.get(Role.WEIGHTS)
        present, arrays = None if weights is None else weights != 0, {}
        for key, column in columns.items():
            if self._is_coded.setdefault(key, isinstance(column, Coded)) != isinstance(
                column, Coded
            ):
                raise InputError(
                    f"{chunk.where(0)}: {self._label(key)} holds numbers in one file and text in "
                    "another. Give it one type in all of them."
                )
            if isinstance(column, Coded):
                if key not in self.finders:
                    self.finders[key] = LevelFinder(
                        key, key in self.categorical, self.table.is_text and key is not Role.Y
                    )
                column = self.finders[key].recode(
                    column, present, limited=not isinstance(key, Role)
                )
            arrays[key] = column
        self.store.add(n_rows, arrays)

    def read(self, on_read: Callable[[int], None]) -> None:
        named = {role: v.name for role, v in self.vectors.items() if v.name is not None}
        wanted = [*dict.fromkeys([*self.predictors, *named.values()])]
        categories = {*self.categorical} | {*filter(None, [named.get(Role.CLUSTER)])} - {
            *self.predictors
        }
        numbers = [name for role, name in named.items() if role.holds_numbers(self.has_labels)]
        for chunk in self.table.chunks(wanted, categories, numbers):
            if chunk.n_rows:
                self._add(chunk)
                on_read(self.n_read)
        self.store.finish()
        for vector in self.vectors.values():
            vector.require_length(self.n_read)

    def _vector(self, role: Role) -> Any:
        values, finder = self.store.vector(role), self.finders.get(role)
        return Coded(values, list(finder.ids), finder.keeps_order) if finder else values

    def named_vectors(self) -> dict[str, Any]:
        return {role.value: self._vector(role) for role in self.vectors}
