"""One file, whatever its format, as batches of Arrow."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.file import CsvFile
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.csv.source import COMPRESSIONS
from fastmle.data.readers.json_lines import JsonFile
from fastmle.data.readers.labelled import LabelledFile
from fastmle.data.readers.limits import MOST_COLUMNS
from fastmle.data.readers.table import batch_rows
from fastmle.data.readers.workbooks import Workbook
from fastmle.errors import InputError

_PARQUET, _ARROW = (".parquet", ".pq", ".parq"), (".arrow", ".feather", ".ipc", ".arrows")
_JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PROGRAMS = {".dta": "Stata", ".sav": "SPSS", ".zsav": "SPSS", ".sas7bdat": "SAS"}
_UNPACK, _CONVERT = "Unpack it first", "Convert it to Parquet or CSV, or pass it as a data frame"
# Files that are refused, by suffix or by first bytes: what each is, and the remedy.
_REFUSED: dict[tuple[str | bytes, ...], str] = {
    (b"<sta",): "a Stata file. End its name in .dta",
    (b"$FL2", b"$FL3"): "an SPSS file. End its name in .sav",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook or another Office file. End its name in .xls",
    (".xpt",): f"a SAS transport file. {_CONVERT}",
    (".rds", ".rdata", ".rda"): f"a file of R's own. {_CONVERT}",
    (".json",): "JSON. If it has one row a line, name it .jsonl. If not, convert it to CSV",
    (".orc",): 'ORC. In Python, pass pyarrow.dataset.dataset(path, format="orc")',
    (".npy", ".npz", b"\x93NUM"): "a NumPy file. In Python, pass the array that np.load gives",
    (".pkl", ".pickle", ".avro", ".h5", ".db", ".sqlite", ".duckdb"): "a {} file. " + _CONVERT,
    (b"PK\3\4",): "a zip archive or a workbook. End its name in .zip or .xlsx",
    (".xz", b"\xfd7zX"): f"compressed with xz. {_UNPACK}",
    (".7z", ".rar", ".tar", ".tgz"): "a {} archive. " + _UNPACK,
}
# About 130 MB, which Dask advises for a partition.
_PIECE_VALUES = 2**24


class TypedFile:
    """A file whose columns have types of their own: Parquet or Arrow."""

    is_text, delimiter = False, None

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.kind = path, kind
        self._groups: list[int] | None = None
        self._first_row = 0
        with self._reader() as reader:
            schema = reader.schema_arrow if kind == "Parquet" else reader.schema
        self.names, self.notes = schema.names, PandasNotes.of(schema)

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        try:
            with pa.input_stream(str(self.path)) as file:
                if self.kind == "Parquet":  # The buffer options avoid holding whole row groups.
                    yield pa.parquet.ParquetFile(
                        file,
                        pre_buffer=False,
                        buffer_size=2**16,
                        page_checksum_verification=True,
                        thrift_container_size_limit=MOST_COLUMNS + 1,
                    )
                else:
                    yield (pa.ipc.open_file if self.kind == "Arrow" else pa.ipc.open_stream)(file)
        except (pa.ArrowException, OSError) as error:
            or_wide = f", or has over {MOST_COLUMNS:,} columns, the limit" * (
                self.kind == "Parquet"
            )
            raise InputError(
                f"{self.path} is cut off or damaged{or_wide} ({error}). Copy or write it again."
            ) from None

    def place(self, row: int) -> str:
        return f"{self.path}, row {self._first_row + row}"

    def pieces(self) -> list["TypedFile"]:
        """Split a Parquet file into runs of row groups, of about `_PIECE_VALUES` values each."""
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

    def batches(self, names: Collection[str]) -> Iterator[Any]:
        wanted = [*names]
        with self._reader() as reader:
            if self.kind == "Parquet":
                yield from reader.iter_batches(batch_rows(len(wanted)), self._groups, wanted)
            elif self.kind == "Arrow":
                yield from (
                    reader.get_batch(k).select(wanted) for k in range(reader.num_record_batches)
                )
            else:
                yield from (batch.select(wanted) for batch in reader)


Reader = TypedFile | JsonFile | LabelledFile | CsvFile | Workbook


def _require_true_suffix(path: Path, start: bytes) -> None:
    suffix = path.suffix.lower()
    for known, (compression, magic) in COMPRESSIONS.items():
        if re.match(magic, start) and suffix != known:
            raise InputError(
                f"{path} is compressed with {compression}, but its name does not say so. End its "
                f"name in {known}."
            )
    magics = {known: magic for known, (_, magic) in COMPRESSIONS.items()} | {".zip": b"PK"}
    if suffix in magics and not re.match(magics[suffix], start):
        raise InputError(
            f"{path} is not compressed as its name says. If it has been unpacked, as a browser may "
            f"do, take {path.suffix} off its name."
        )


def open_file(path: Path, options: Csv, landmarks: Sequence[str]) -> Reader:
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened ({error.strerror}). Check its permissions or its link."
        ) from None
    if not start:
        raise InputError(f"{path} is empty. Check the export that made it.")
    magic, suffix = start[:4], path.suffix.lower()
    if magic == b"PAR1" or suffix in _PARQUET:
        return TypedFile(path, "Parquet")
    if suffix in _ARROW or magic == b"\xff" * 4 or (magic == b"ARRO" and suffix != ".csv"):
        return TypedFile(path, "Arrow" if magic == b"ARRO" else "Arrow stream")
    if suffix in _WORKBOOKS:
        return Workbook(path, options, landmarks)
    if suffix in _PROGRAMS:
        return LabelledFile(path, _PROGRAMS[suffix], options)
    if suffix == ".zip":
        _require_true_suffix(path, start)
        return CsvFile(path, options, landmarks)
    if suffix in COMPRESSIONS:  # Arrow unpacks these as it reads.
        suffix = Path(path.stem).suffix.lower()
        if suffix in (*_WORKBOOKS, *_PROGRAMS, *_PARQUET, *_ARROW):
            raise InputError(f"{path} is a compressed {suffix} file. {_UNPACK}.")
    for marks, what in _REFUSED.items():
        if any(mark in (suffix, magic) for mark in marks):
            raise InputError(f"{path} is {what.format(suffix)}.")
    _require_true_suffix(path, start)
    return JsonFile(path) if suffix in _JSON_LINES else CsvFile(path, options, landmarks)
