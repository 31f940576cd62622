"""Anything that streams Arrow batches, as a table that is read once."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.queries import duckdb_keeps_order, polars_keeps_order, quoted_in_sql
from fastmle.data.readers.table import Batch, Column, Read, batch_rows, place_in_x
from fastmle.errors import InputError

_READ_ONCE = "A stream can be read only once, so open a new one."
# By the id of each live stream that has been begun: a hash of its first rows.
_beginnings: dict[int, int] = {}


def _require_from_its_start(X: Any, first_batch: Any) -> None:
    """Refuse a stream that resumes where an earlier read stopped, as it may after an error."""
    beginning = hash(
        tuple(column.slice(0, 100).to_string(window=100) for column in first_batch.columns)
    )
    if id(X) not in _beginnings:
        with suppress(TypeError):  # Some types allow no weak reference.
            weakref.finalize(X, _beginnings.pop, id(X))
            _beginnings[id(X)] = beginning
    elif isinstance(X, pa.RecordBatchReader) or _beginnings[id(X)] != beginning:
        raise InputError(f"An earlier call has read the first rows of X. {_READ_ONCE}")


class ArrowStream:
    in_memory, is_text = False, False

    def __init__(self, X: Any) -> None:
        is_query = hasattr(type(X), "explain")
        self._home = type(X).__module__.partition(".")[0].lstrip("_") if is_query else ""
        self._notes, self._source = PandasNotes(), X
        self._given = X
        if self._home == "polars":
            self.names = X.collect_schema().names()
        elif self._home == "duckdb":
            self.names = [*X.columns]
            types = zip(self.names, X.types, strict=True)
            self._notes = PandasNotes(
                categories=(enums := {n for n, t in types if t.id == "enum"}), ranked=enums
            )
        else:
            if not hasattr(X, "scanner"):
                self._source = pa.RecordBatchReader.from_stream(X)
            self.names, self._notes = self._source.schema.names, PandasNotes.of(self._source.schema)
        self.index_names, self.lost_orders = self._notes.index_names, self._notes.lost_orders

    def keeps_order(self) -> bool:
        """Tell whether the rows come in a fixed order, so that they can be paired by position."""
        check = {"polars": polars_keeps_order, "duckdb": duckdb_keeps_order}.get(self._home)
        return check is None or check(self._source)

    def reading_from(self, copy: Any) -> "ArrowStream":
        """Open a copy of the batches with this stream's notes, as Arrow's types mark no ENUM."""
        stream = ArrowStream(copy)
        stream._notes = self._notes
        return stream

    def _pieces(self, names: list[str], n_rows: int) -> Any:
        """Iterate over the source's batches, with only the named columns if it can select them."""
        X = self._source
        if self._home == "polars":
            import polars as pl

            frames = X.select(pl.nth([*map(self.names.index, names)])).collect_batches(
                chunk_size=n_rows
            )
            return (frame.to_arrow() for frame in frames)
        if self._home == "duckdb":
            return pa.RecordBatchReader.from_stream(X.project(", ".join(map(quoted_in_sql, names))))
        if hasattr(X, "scanner"):  # A Dataset. By default it reads many batches ahead.
            options = {"batch_size": n_rows, "batch_readahead": 1, "fragment_readahead": 1}
            return X.scanner(columns=names, **options).to_batches()
        return X

    def _read(
        self, piece: Any, wanted: Mapping[str, Read], names: Sequence[str], picks: np.ndarray | None
    ) -> dict[str, Column]:
        columns = {n: self._notes.read(piece[n], n, wanted[n]) for n in names}
        return columns if picks is None else {n: column[picks] for n, column in columns.items()}

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        start, size = 0, batch_rows(len(wanted))
        try:
            for whole in self._pieces([*wanted] or self.names[:1], size):
                if not start and len(whole) and isinstance(self._source, pa.RecordBatchReader):
                    _require_from_its_start(self._given, whole)
                for first in range(0, len(whole), size):
                    piece = whole.slice(first, size)
                    yield Batch(
                        len(piece),
                        partial(place_in_x, start),
                        partial(self._read, piece, wanted),
                        piece,
                    )
                    start += len(piece)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"The stream X failed after {start:,} rows ({error}). Check its query or files."
            ) from error
        if not start and isinstance(self._source, pa.RecordBatchReader):
            raise InputError(f"X has no rows. {_READ_ONCE}")
