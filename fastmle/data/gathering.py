"""Read a table once for a fit: find its levels, drop or refuse incomplete rows, and store it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from fastmle.data.arrays import as_numbers
from fastmle.data.columns import Chunk, Coded, Column, Table, from_levels, is_absent, require_usable
from fastmle.data.labels import is_missing
from fastmle.data.levels import LevelFinder
from fastmle.data.store import MemoryStore
from fastmle.data.vectors import Vector
from fastmle.errors import InputError


class Role(Enum):
    """Keys that no column's name can equal."""

    Y, WEIGHTS, OFFSET, CLUSTER = "y", "weights", "offset", "cluster"

    def holds_numbers(self, has_labels: bool) -> bool:
        return self in (Role.WEIGHTS, Role.OFFSET) or (self is Role.Y and not has_labels)


def as_column(values: Any) -> Column:
    """Labels in an array of text or objects are coded, so that they can be stored."""
    if isinstance(values, Coded) or values.dtype.kind in "biuf":
        return values
    ids: dict[Any, int] = {}
    codes = [-1 if is_missing(v) else ids.setdefault(v, len(ids)) for v in values.tolist()]
    return from_levels(np.array(codes, np.int32), list(ids))


def require_numbers(column: Column, label: str, where: Callable[[int], str]) -> np.ndarray:
    if not isinstance(column, Coded):
        return as_numbers(column, label)
    if any(isinstance(level, str) for level in column.levels):
        words = column.lookup([isinstance(level, str) for level in column.levels], False, bool)
        if words.any():
            row = int(words.argmax())
            raise InputError(
                f"{where(row)}: {label} is {column.levels[column.codes[row]]!r}, which is not a "
                "number. Convert that column to numbers."
            )
    numbers = [
        np.nan if level is None or isinstance(level, str) else level for level in column.levels
    ]
    return column.lookup(numbers, np.nan, np.float64)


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
    vectors: Mapping[Role, Vector]
    has_labels: bool
    drop: bool
    store: MemoryStore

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

    def vector(self, role: Role) -> Any:
        if role not in self.vectors:
            return None
        values = self.store.vector(role)
        finder = self.finders.get(role)
        return Coded(values, list(finder.ids), finder.keeps_order) if finder else values
