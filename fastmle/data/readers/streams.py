"""Anything that streams Arrow batches, as a table that is read once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastmle.data.readers.arrow import PandasNotes, from_arrow
from fastmle.data.readers.table import Batch, Column, Read, batch_rows, place_in_x
from fastmle.errors import InputError


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class ArrowStream:
    in_memory, is_text = False, False

    def __init__(self, X: Any) -> None:
        self._home = type(X).__module__.partition(".")[0].lstrip("_")
        self._notes, self._source = PandasNotes([], []), X
        if self._home == "polars":
            self.names = X.collect_schema().names()
        elif self._home == "duckdb":
            self.names = [*X.columns]
        else:
            if not hasattr(X, "scanner"):
                self._source = pa.RecordBatchReader.from_stream(X)
            self.names, self._notes = self._source.schema.names, PandasNotes.of(self._source.schema)
        self.index_names: Collection[str] = self._notes.index_names

    def _pieces(self, names: list[str], n_rows: int) -> Any:
        """A source that can leave out columns is asked for just those in use."""
        X = self._source
        if self._home == "polars":
            import polars as pl

            frames = X.select(pl.nth([*map(self.names.index, names)])).collect_batches(
                chunk_size=n_rows
            )
            return (frame.to_arrow() for frame in frames)
        if self._home == "duckdb":
            return pa.RecordBatchReader.from_stream(X.project(", ".join(map(_quoted, names))))
        if hasattr(X, "scanner"):  # A Dataset. By default it reads many batches ahead.
            options = {"batch_size": n_rows, "batch_readahead": 1, "fragment_readahead": 1}
            return X.scanner(columns=names, **options).to_batches()
        return X

    def _read(
        self, piece: Any, wanted: Mapping[str, Read], names: Sequence[str], picks: np.ndarray | None
    ) -> dict[str, Column]:
        columns = {n: from_arrow(piece[n], n, self._notes.reading(n, wanted[n])) for n in names}
        return columns if picks is None else {n: column[picks] for n, column in columns.items()}

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        start, size = 0, batch_rows(len(wanted))
        try:
            for whole in self._pieces([*wanted] or self.names[:1], size):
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
            raise InputError("X has no rows. A stream can be read only once, so open a new one.")
