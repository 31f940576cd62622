"""A set of files as one table, read a batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.cells import CellReader
from fastmle.data.readers.csv.file import CsvFile
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.formats import Reader, TypedFile, open_file
from fastmle.data.readers.json_lines import JsonFile
from fastmle.data.readers.labelled import LabelledFile
from fastmle.data.readers.limits import require_few_columns
from fastmle.data.readers.margins import Margins
from fastmle.data.readers.paths import find_files
from fastmle.data.readers.table import Batch, Column, Place, Read, among, find_name
from fastmle.data.readers.workbooks import Workbook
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


def _with_last(batches: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
    """Yield each batch that has rows, and whether it is the last."""
    held = None
    for batch in filter(len, batches):
        if held is not None:
            yield held, False
        held = batch
    if held is not None:
        yield held, True


def _filled_rows(batch: Any) -> np.ndarray | None:
    blank = None
    for column in batch.itercolumns():
        empty = column.is_null()
        if pa.types.is_string(column.type):
            empty = pc.equal(pc.utf8_ltrim_whitespace(column), "").fill_null(True)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return None
    return np.flatnonzero(pc.invert(blank).to_numpy(zero_copy_only=False))


def _place(reader: Reader, start: int, row: int) -> str:
    return reader.place(start + row)


def _with_keys(batch: Any, keys: Mapping[str, str | None]) -> Any:
    for key, value in keys.items():
        batch = batch.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
    return batch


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
    """Convert the named columns at the picked rows. Those in `as_text` are parsed from text."""
    if picks is not None:
        batch = batch.select(names).take(picks)
    columns = cells.read(
        {n: batch[n] for n in names if n in as_text}, among(place, picks), delimiter
    )
    return columns | {
        n: notes.read(batch[n], n, cells.wanted[n]) for n in names if n not in as_text
    }


class _EdgeRead:
    """A `Batch.read` that refuses rows of totals or units, for a file's first or last batch."""

    def __init__(self, read: Callable[..., Any], n_wanted: int, margins: Margins) -> None:
        self._read, self._n_wanted, self._margins, self._has_read = read, n_wanted, margins, False

    def __call__(self, names: Sequence[str], picks: np.ndarray | None) -> dict[str, Column]:
        # A first read of only some columns is for a filter, which may leave the totals out.
        if self._has_read or len(names) == self._n_wanted:
            self._margins.require_observations(picks)
        self._has_read = True
        try:
            return self._read(names, picks)
        except InputError:
            self._margins.require_no_units(picks)
            raise


class Files:
    in_memory = False

    def __init__(self, source: Any, landmarks: Sequence[str]) -> None:
        self._options = options = source if isinstance(source, Csv) else Csv(source)
        self._files = [
            (file, open_file(file.path, options, landmarks)) for file in find_files(options.path)
        ]
        stored, below = dict[str, None](), dict[str, Any]()
        categories, index_names, self.lost_orders = set[str](), set[str](), set[str]()
        self._keys: dict[str, set[str | None]] = defaultdict(set)  # Values of folder keys.
        for file, reader in self._files:
            require_few_columns(file.path, len(reader.names))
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
        for option, names in ("text", options.text), ("codes", options.codes):
            if unknown := [name for name in names or () if not find_name(name, self.names)]:
                raise InputError(
                    f"{spelt(option)} names {listing(sorted(unknown))}, but X has no such column. "
                    f"It has {listing(self.names, 12)}."
                )
        self._notes = PandasNotes(categories=categories)

    def pieces(self) -> list["Files"]:
        """Split the files into tables that workers can read separately."""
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
        """Refuse a line that may or may not be a row. Call it after reading, for results by row."""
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
                for (f, _), values in zip(self._files, held, strict=True)
                if absent[0] not in values
            )
            raise InputError(
                f"The files disagree about the columns {listing(absent)}: {lacking} lacks "
                f"{absent[0]!r}. Give every file the same columns, or leave those out with "
                f"{spelt('exclude')}."
            )

    def _whole_column(self, name: str) -> Iterator[Any]:
        """Yield a column's cells of text, from all the files."""
        if name in self._keys:
            yield pa.array(self._keys[name], pa.string())
        for _, reader in self._files:
            if isinstance(reader, CsvFile | Workbook) and name in reader.names:
                columns = (batch[name] for batch in reader.batches())
                yield from (cells for cells in columns if pa.types.is_string(cells.type))

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        self._require_everywhere(wanted)
        for file, reader in self._files:
            used = (name for name in reader.names if name in wanted)
            require_distinct(used, f"Rename them in {file.path}.")
        wanted = {
            name: Read.CATEGORY if name in self._literal else self._notes.reading(name, reading)
            for name, reading in wanted.items()
        }
        cells = CellReader(self._options, wanted, self._literal, self._keys, self._whole_column)
        for file, reader in self._files:
            own = {*reader.names}
            stored = {name: reading for name, reading in wanted.items() if name in own}
            keys = {name: (file.above | file.partition)[name] for name in wanted if name not in own}
            if isinstance(reader, CsvFile | Workbook):
                yield from self._written_batches(reader, [*stored], keys, cells)
            else:
                stored = stored or {reader.names[0]: Read.CATEGORY}
                yield from self._typed_batches(reader, stored, keys, cells)

    def _typed_batches(
        self,
        reader: TypedFile | JsonFile | LabelledFile,
        stored: Mapping[str, Read],
        keys: Mapping[str, str | None],
        cells: CellReader,
    ) -> Iterator[Batch]:
        start = 0
        for batch in _ahead(filter(len, reader.batches(stored))):
            batch, place = _with_keys(batch, keys), partial(_place, reader, start)
            read = partial(_convert, cells, self._notes, keys, None, batch, place)
            yield Batch(len(batch), place, read, batch)
            start += len(batch)

    def _written_batches(
        self,
        reader: CsvFile | Workbook,
        stored: Sequence[str],
        keys: Mapping[str, str | None],
        cells: CellReader,
    ) -> Iterator[Batch]:
        """Yield the batches of a CSV file or a workbook. All the columns are read, as any of them
        may mark a row as empty or as totals."""
        numeric = [name for name in stored if cells.wanted[name] is not Read.CATEGORY]
        start = 0
        for whole, is_last in _ahead(_with_last(reader.batches())):
            batch, filled = _with_keys(whole.select(stored), keys), _filled_rows(whole)
            place: Place = partial(_place, reader, start)
            as_text = {field.name for field in batch.schema if pa.types.is_string(field.type)}
            margins = None
            if is_last or not start:
                margins = Margins(
                    whole, start, is_last, filled, place, numeric, cells.as_numbers, reader.batches
                )
                place = margins.place
            read: Any = partial(
                _convert, cells, self._notes, as_text, reader.delimiter, batch, place
            )
            if margins:
                read = _EdgeRead(read, len(cells.wanted), margins)
            yield Batch(len(batch), place, read, batch, filled)
            start += len(batch)
