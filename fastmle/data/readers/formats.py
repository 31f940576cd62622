"""One file, whatever its format, as batches of Arrow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.file import CsvFile
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import batch_rows
from fastmle.errors import InputError

_PARQUET, _ARROW = (".parquet", ".pq", ".parq"), (".arrow", ".feather", ".ipc", ".arrows")
_JSON_LINES = (".jsonl", ".ndjson")
_UNPACK, _CONVERT = "Unpack it first", "Convert it to Parquet or CSV, or pass it as a data frame"
# By suffix or by first bytes.
_REFUSED: dict[tuple[str | bytes, ...], str] = {
    (".xlsx", ".xlsm", ".xls", ".ods"): "an Excel or OpenDocument workbook. Save the sheet as CSV",
    (".dta", b"<sta"): f"a Stata file. {_CONVERT}",
    (".sav", ".zsav", b"$FL2"): f"an SPSS file. {_CONVERT}",
    (".sas7bdat", ".xpt"): f"a SAS file. {_CONVERT}",
    (".rds", ".rdata", ".rda"): f"a file of R's own. {_CONVERT}",
    (".json",): "JSON. If it has one row a line, name it .jsonl. If not, convert it to CSV",
    (".orc",): 'ORC. In Python, pass pyarrow.dataset.dataset(path, format="orc")',
    (".npy", ".npz", b"\x93NUM"): "a NumPy file. In Python, pass the array that np.load gives",
    (".pkl", ".pickle", ".avro", ".h5", ".db", ".sqlite", ".duckdb"): "a {} file. " + _CONVERT,
    (".zip", b"PK\3\4"): f"a zip archive. {_UNPACK}",
    (".xz", b"\xfd7zX"): f"compressed with xz. {_UNPACK}",
    (".7z", ".rar", ".tar", ".tgz"): "a {} archive. " + _UNPACK,
}
# About 130 MB, which Dask advises for a partition.
_PIECE_VALUES = 2**24


class TypedFile:
    """A file whose columns have types of their own: Parquet, Arrow or lines of JSON."""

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
                if self.kind == "Parquet":  # Without the first two, whole row groups are held.
                    yield pa.parquet.ParquetFile(
                        file, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
                    )
                elif self.kind == "JSON":
                    yield pa.json.open_json(file)
                else:
                    yield (pa.ipc.open_file if self.kind == "Arrow" else pa.ipc.open_stream)(file)
        except (pa.ArrowException, OSError) as error:
            if self.kind == "JSON":
                raise InputError(
                    f"{self.path} is not lines of JSON whose fields each keep one type ({error}). "
                    "Convert it to Parquet or CSV."
                ) from None
            raise InputError(
                f"{self.path} is cut off or damaged ({error}). Copy or write it again."
            ) from None

    def place(self, row: int) -> str:
        return f"{self.path}, row {self._first_row + row}"

    def pieces(self) -> list["TypedFile"]:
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

    def batches(self, wanted: Sequence[str]) -> Iterator[tuple[Any, None]]:
        """As a CSV file's, but that every row counts as filled."""
        return ((batch, None) for batch in self._batches(wanted))

    def _batches(self, wanted: Sequence[str]) -> Iterator[Any]:
        with self._reader() as reader:
            if self.kind == "Parquet":
                yield from reader.iter_batches(batch_rows(len(wanted)), self._groups, wanted)
            elif self.kind == "Arrow":
                yield from (
                    reader.get_batch(k).select(wanted) for k in range(reader.num_record_batches)
                )
            else:
                yield from (batch.select(wanted) for batch in reader)


def open_file(path: Path, options: Csv, landmarks: Sequence[str]) -> TypedFile | CsvFile:
    try:
        with path.open("rb") as file:
            magic, suffix = file.read(4), path.suffix.lower()
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened ({error.strerror}). Check its permissions or its link."
        ) from None
    if magic == b"PAR1" or suffix in _PARQUET:
        return TypedFile(path, "Parquet")
    if suffix in _ARROW or magic == b"\xff" * 4 or (magic == b"ARRO" and suffix != ".csv"):
        return TypedFile(path, "Arrow" if magic == b"ARRO" else "Arrow stream")
    if suffix in (".gz", ".bz2", ".zst", ".lz4"):  # Arrow unpacks these as it reads.
        suffix = Path(path.stem).suffix.lower()
    if suffix in _JSON_LINES:
        return TypedFile(path, "JSON")
    for marks, what in _REFUSED.items():
        if any(mark in (suffix, magic) for mark in marks):
            raise InputError(f"{path} is {what.format(suffix)}.")
    return CsvFile(path, options, landmarks)
