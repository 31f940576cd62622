"""A set of Parquet, Arrow or CSV files as one table, read a batch at a time."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fastmle.data.readers.csv.cells import CellReader
from fastmle.data.readers.csv.file import CsvFile
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.frames import pandas_index_names
from fastmle.data.readers.paths import File, find_files
from fastmle.data.readers.table import Batch, Column, Place, among, from_arrow
from fastmle.errors import InputError, listing
from fastmle.support.checks import require_distinct

_PARQUET, _ARROW = (".parquet", ".pq", ".parq"), (".arrow", ".feather", ".ipc", ".arrows")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_BATCH_VALUES = 2**20
# About 130 MB, which Dask advises for a partition.
_PIECE_VALUES = 2**24


class BinaryFile:
    is_text = False

    def __init__(self, path: Path, magic: bytes) -> None:
        self.path, self._magic = path, magic
        self._groups: list[int] | None = None
        self._first_row = 0
        with self._reader() as reader:
            schema = reader.schema_arrow if magic == b"PAR1" else reader.schema
        self.names, self.index_names = schema.names, pandas_index_names(schema)

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        try:
            with pa.OSFile(str(self.path)) as file:
                if self._magic == b"PAR1":  # Without these options, whole row groups are held.
                    yield pa.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
                else:
                    yield (pa.ipc.open_file if self._magic == b"ARRO" else pa.ipc.open_stream)(file)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{self.path} is cut off or damaged ({error}). Copy or write it again."
            ) from None

    def place(self, row: int) -> str:
        return f"{self.path}, row {self._first_row + row}"

    def pieces(self) -> list["BinaryFile"]:
        """Runs of a Parquet file's row groups."""
        with self._reader() as reader:
            metadata = reader.metadata
        lengths = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
        starts, pieces = [0, *accumulate(lengths)], []
        for _, groups in groupby(
            range(len(lengths)), lambda k: starts[k] * len(self.names) // _PIECE_VALUES
        ):
            pieces.append(piece := copy(self))
            piece.path, piece._groups = self.path.absolute(), [*groups]
            piece._first_row = starts[piece._groups[0]]
        return pieces

    def batches(self, wanted: Sequence[str]) -> Iterator[Any]:
        with self._reader() as reader:
            if self._magic == b"PAR1":
                yield from reader.iter_batches(
                    _BATCH_VALUES // (len(wanted) + 4), self._groups, wanted
                )
            elif self._magic == b"ARRO":
                yield from (
                    reader.get_batch(k).select(wanted) for k in range(reader.num_record_batches)
                )
            else:
                yield from (batch.select(wanted) for batch in reader)


def _open(path: Path, options: Csv, landmarks: Sequence[str]) -> BinaryFile | CsvFile:
    try:
        with path.open("rb") as file:
            magic, suffix = file.read(4), path.suffix.lower()
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened ({error.strerror}). Check its permissions."
        ) from None
    if suffix in _SPREADSHEETS:
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    if magic == b"PAR1" or suffix in _PARQUET:
        return BinaryFile(path, b"PAR1")
    if suffix in _ARROW or magic == b"\xff" * 4 or (magic == b"ARRO" and suffix != ".csv"):
        return BinaryFile(path, magic)
    return CsvFile(path, options, landmarks)


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Decode the next batch while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, batches, None)
        while (batch := upcoming.result()) is not None:
            upcoming = pool.submit(next, batches, None)
            yield batch


def _place(reader: BinaryFile | CsvFile, start: int, row: int) -> str:
    return reader.place(start + row)


def _convert(
    cells: CellReader,
    as_text: Collection[str],
    categories: Collection[str],
    batch: Any,
    place: Place,
    names: Sequence[str],
    picks: np.ndarray | None,
) -> dict[str, Column]:
    """The columns in `as_text` are cells of text, whose meaning is yet to be found."""
    if picks is not None:
        batch = batch.select(names).take(picks)
    columns = cells.read({n: batch[n] for n in names if n in as_text}, among(place, picks))
    return columns | {
        n: from_arrow(batch[n], n, n in categories) for n in names if n not in as_text
    }


class Files:
    in_memory = False

    def __init__(self, source: Any, landmarks: Sequence[str]) -> None:
        self._options = source if isinstance(source, Csv) else Csv(source)
        self._files = [
            (file, _open(file.path, self._options, landmarks))
            for file in find_files(self._options.path)
        ]
        first, reader = self._files[0]
        self.names = self._names(first, reader)
        self.index_names: Collection[str] = reader.index_names
        self.is_text = any(reader.is_text or file.partition for file, reader in self._files)
        expected = {*self.names} - {*self.index_names}
        for file, reader in self._files:
            require_distinct(reader.names, f"Rename them in {file.path}.")
            if differing := expected ^ ({*self._names(file, reader)} - {*reader.index_names}):
                raise InputError(
                    f"{file.path} and {first.path} disagree about the columns "
                    f"{listing(sorted(differing))}. Give every file the same columns."
                )

    @staticmethod
    def _names(file: File, reader: BinaryFile | CsvFile) -> list[str]:
        return [*reader.names, *(key for key in file.partition if key not in reader.names)]

    def pieces(self) -> list["Files"]:
        """Tables that workers can read apart."""
        pieces = []
        for file, reader in self._files:
            if not isinstance(reader, BinaryFile) or reader._magic != b"PAR1":
                raise InputError(
                    f"{file.path} is not Parquet, which a cluster needs. Convert it, or fit "
                    "without --scheduler."
                )
            for piece in reader.pieces() or [reader]:
                pieces.append(copy(self))
                pieces[-1]._files = [(file, piece)]
        return pieces

    def batches(
        self, wanted: Sequence[str], categories: Collection[str], numbers: Collection[str] = ()
    ) -> Iterator[Batch]:
        cells = CellReader(self._options, categories, numbers)
        cells.literal = {key for file, _ in self._files for key in file.partition}
        for file, reader in self._files:
            stored, start = [name for name in wanted if name in reader.names], 0
            keys = [name for name in wanted if name not in reader.names]
            if absent := [key for key in keys if key not in file.partition]:
                raise InputError(f"{file.path} lacks the columns {listing(absent)}. Add them.")
            convert = partial(_convert, cells, wanted if reader.is_text else keys, categories)
            for batch in _ahead(reader.batches(stored or reader.names[:1])):
                for key in keys:
                    value = pa.scalar(file.partition[key], pa.string())
                    batch = batch.append_column(key, pa.repeat(value, len(batch)))
                if len(batch):
                    place = partial(_place, reader, start)
                    yield Batch(len(batch), place, partial(convert, batch, place), batch)
                start += len(batch)
