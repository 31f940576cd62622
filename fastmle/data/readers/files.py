"""A set of files as one table, read a batch at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.cells import CellReader
from fastmle.data.readers.csv.file import CsvFile
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.formats import TypedFile, open_file
from fastmle.data.readers.paths import find_files
from fastmle.data.readers.table import Batch, Column, Place, Read, among, find_name
from fastmle.errors import InputError, listing
from fastmle.support.checks import require_distinct
from fastmle.support.remedies import spelt


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Decode the next batch while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        fetch = partial(copy_context().run, next, batches, None)  # Messages need the context.
        upcoming = pool.submit(fetch)
        while (batch := upcoming.result()) is not None:
            upcoming = pool.submit(fetch)
            yield batch


def _place(reader: TypedFile | CsvFile, start: int, row: int) -> str:
    return reader.place(start + row)


def _convert(
    cells: CellReader,
    notes: PandasNotes,
    as_text: Collection[str],
    delimiter: str | None,
    batch: Any,
    place: Place,
    names: Sequence[str],
    picks: np.ndarray | None,
) -> dict[str, Column]:
    """The columns in `as_text` are cells of text, whose meaning is yet to be found."""
    if picks is not None:
        batch = batch.select(names).take(picks)
    columns = cells.read(
        {n: batch[n] for n in names if n in as_text}, among(place, picks), delimiter
    )
    return columns | {
        n: notes.read(batch[n], n, cells.wanted[n]) for n in names if n not in as_text
    }


class Files:
    in_memory = False

    def __init__(self, source: Any, landmarks: Sequence[str]) -> None:
        self._options = options = source if isinstance(source, Csv) else Csv(source)
        self._files = [
            (file, open_file(file.path, options, landmarks)) for file in find_files(options.path)
        ]
        stored, below = dict[str, None](), dict[str, Any]()
        categories, index_names, self.lost_orders = set[str](), set[str](), set[str]()
        self._keys: dict[str, set[str | None]] = defaultdict(set)  # With their folders' values.
        for file, reader in self._files:
            require_distinct(reader.names, f"Rename them in {file.path}.")
            stored |= dict.fromkeys(reader.names)
            below |= file.partition
            categories.update(reader.notes.categories)
            self.lost_orders.update(reader.notes.lost_orders)
            index_names.update(reader.notes.index_names)
            for key, value in (file.above | file.partition).items():
                if key not in reader.names:
                    self._keys[key].add(value)
        self.names = [*(stored | self._keys)]
        # A folder in the path as it was given is a column only where it is named.
        above = [key for key in self._keys if key not in below and key not in stored]
        self.index_names: Collection[str] = {*index_names, *above}
        self.is_text = bool(below) or any(reader.is_text for _, reader in self._files)
        self._literal = {find_name(name, self.names) or name for name in options.text or ()}
        if unknown := self._literal.difference(self.names):
            raise InputError(
                f"{spelt('text')} names {listing(sorted(unknown))}, but X has no such column. It "
                f"has {listing(self.names, 12)}."
            )
        self._notes = PandasNotes(categories=categories)

    def pieces(self) -> list["Files"]:
        """Tables that workers can read apart."""
        pieces = []
        for file, reader in self._files:
            if not isinstance(reader, TypedFile) or reader.kind != "Parquet":
                raise InputError(
                    f"{file.path} is not Parquet, which a cluster needs. Convert it, or fit "
                    "without --scheduler."
                )
            for piece in reader.pieces() or [reader]:
                pieces.append(copy(self))
                pieces[-1]._files = [(file, piece)]
        return pieces

    def require_clear_rows(self) -> None:
        """Once the files are read, for a caller that gives a result for each row."""
        for file, reader in self._files:
            if isinstance(reader, CsvFile) and reader.has_stray_row:
                raise InputError(
                    f"{file.path} has a line of empty cells, but not {len(reader.names)} of them, "
                    "so it is not clear whether that is a row. Complete it, or delete it."
                )

    def _require_everywhere(self, wanted: Collection[str]) -> None:
        held = [{*reader.names, *file.above, *file.partition} for file, reader in self._files]
        if absent := sorted({name for names in held for name in wanted if name not in names}):
            lacking = next(
                f.path
                for (f, _), its in zip(self._files, held, strict=True)
                if absent[0] not in its
            )
            raise InputError(
                f"The files disagree about the columns {listing(absent)}: {lacking} lacks "
                f"{absent[0]!r}. Give every file the same columns, or leave those out with "
                f"{spelt('exclude')}."
            )

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        self._require_everywhere(wanted)
        wanted = {
            name: Read.CATEGORY if name in self._literal else self._notes.reading(name, reading)
            for name, reading in wanted.items()
        }
        cells = CellReader(self._options, wanted, self._literal, self._keys)
        for file, reader in self._files:
            own, start = {*reader.names}, 0
            stored = [name for name in wanted if name in own]
            keys = {name: (file.above | file.partition)[name] for name in wanted if name not in own}
            as_text = wanted if reader.is_text else keys
            convert = partial(_convert, cells, self._notes, as_text, reader.delimiter)
            for batch, filled in _ahead(reader.batches(stored or reader.names[:1])):
                for key, value in keys.items():
                    batch = batch.append_column(
                        key, pa.repeat(pa.scalar(value, pa.string()), len(batch))
                    )
                if len(batch):
                    place = partial(_place, reader, start)
                    yield Batch(len(batch), place, partial(convert, batch, place), batch, filled)
                start += len(batch)
