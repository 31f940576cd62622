"""Read a table a chunk at a time, with the vectors beside it, and only the rows of `where`."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import row_numbers
from fastmle.data.readers.table import Batch, Coded, Column, Place, Read, Table, among
from fastmle.data.terms.roles import Role, RowVector
from fastmle.data.terms.where import kept_rows


@dataclass(frozen=True)
class Chunk:
    """The rows of a batch that are kept. Its columns go by name, and its vectors by Role.

    Numbers in memory may still hold all the batch's rows, as in a Design. `column` picks from them.
    """

    batch: Batch
    start: int  # The batch's first row in the table.
    columns: Mapping[Any, Column]
    picks: np.ndarray | None = None
    n_dropped: int = 0  # For their missing values.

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
            return in_place and is_whole and not isinstance(key, Role)

        picks = row_numbers(complete) if self.picks is None else self.picks[complete]
        columns = {k: v if stays(k, v) else v[complete] for k, v in self.columns.items()}
        n_dropped = self.n_dropped + self.n_rows - len(picks)
        return replace(self, columns=columns, picks=picks, n_dropped=n_dropped)


class RowNumbers:
    """Indexed by a kept row of some chunks, it gives that row's number in the table."""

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


def _pick(batch: Batch, start: int, where: RowVector, drop: bool) -> Chunk:
    values = where.piece(batch.read([*where.wanted], None), start, batch.n_rows)
    mask, n_dropped = kept_rows(values, where.label, batch.place, drop)
    return Chunk(batch, start, {}, None if mask.all() else row_numbers(mask), n_dropped)


def read_chunks(
    table: Table,
    names: Mapping[str, Read],
    vectors: Mapping[Role, RowVector],
    drop: bool,
    unconverted: Sequence[str] = (),
) -> Iterator[Chunk]:
    """With `drop`, a row whose `where` is missing is left out. A chunk may be left with none."""
    others, start = {role: v for role, v in vectors.items() if role is not Role.WHERE}, 0
    converted = [*dict.fromkeys([*names, *(n for v in others.values() for n in v.wanted)])]
    where = vectors.get(Role.WHERE)
    wanted = dict.fromkeys(unconverted, Read.AS_HELD)
    for vector in vectors.values():
        wanted |= vector.wanted
    for batch in table.batches({**wanted, **names}):
        chunk = _pick(batch, start, where, drop) if where else Chunk(batch, start, {})
        if chunk.n_rows or chunk.picks is None:
            read = batch.read(converted, chunk.picks)
            pieces = {role: v.piece(read, start, batch.n_rows) for role, v in others.items()}
            given = replace(chunk, columns=pieces)
            columns: dict[Any, Column] = {name: read[name] for name in names}
            chunk = replace(chunk, columns=columns | {role: given.column(role) for role in pieces})
        yield chunk
        start += batch.n_rows
    for vector in vectors.values():
        vector.require_length(start)
