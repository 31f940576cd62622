"""One file of delimited text: its header, its cells as Arrow strings, and its line numbers."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastmle.data.readers.csv.cells import clean_text
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import find_name, looks_numeric
from fastmle.errors import InputError, listing

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 100
_LONGEST_CELL = csv.field_size_limit()  # For the csv module, which only finds headers and lines.
# Small blocks stay in cache between parsing and conversion. No row may be longer.
_BLOCK_BYTES = 2**21


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def _rate_as_headers(lines: list[str], delimiter: str, landmarks: Sequence[str]) -> Iterator[Any]:
    """Each line's merit, number, delimiter and cells."""
    split = (
        csv.reader([line[:_LONGEST_CELL]], delimiter=delimiter, skipinitialspace=True)
        for line in lines
    )
    rows = {
        k: [*map(clean_text, cells)] for k, (cells,) in enumerate(split) if not _is_blank(cells)
    }
    widths = [len(cells) for cells in rows.values()]
    for number, cells in rows.items():
        found = sum(find_name(name, cells) is not None for name in landmarks)
        # A title may mention the target too, but it does not fill the table's width.
        fills = 1 < len(cells) == mode(reversed(widths))
        fills &= cells.count("") <= max(1, len(cells) // 3)
        yield (found, fills, -number, len(cells)), number, delimiter, cells


class CsvFile:
    """The header is the line with a landmark, such as the target's name, or else the first."""

    is_text = True

    def __init__(self, path: Path, options: Csv, landmarks: Sequence[str]) -> None:
        self.path, self._encoding = path, options.encoding
        with self._text() as text:
            lines = [line.removeprefix("\ufeff") for line in islice(text, _LINES_SEARCHED)]
        candidates = [
            candidate
            for delimiter in options.delimiter or _DELIMITERS
            for candidate in _rate_as_headers(lines, delimiter, landmarks[:20])
        ]
        if not candidates:
            raise InputError(f"{path} is empty. Check the export that made it.")
        (found, *_), self._header, self._delimiter, cells = max(candidates, key=lambda c: c[0])
        if not found and all(map(looks_numeric, cells)):
            raise InputError(f"{path} starts with numbers. Add a line with the columns' names.")
        self.names = [name or f"Unnamed: {j}" for j, name in enumerate(cells)]
        # pandas and R write their index under no name, and pandas reads that back like this.
        self.index_names = [name for name in self.names if name.startswith("Unnamed: ")]

    def _bytes(self) -> Any:
        return pa.input_stream(
            str(self.path), compression="gzip" if self.path.suffix.lower() == ".gz" else "detect"
        )

    @contextmanager
    def _text(self) -> Iterator[Any]:
        try:
            with io.TextIOWrapper(self._bytes(), self._encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self._encoding} text ({getattr(error, 'reason', error)}). "
                "Name its encoding with --encoding, such as cp1252 or utf-16 (in Python, "
                "fastmle.Csv's encoding)."
            ) from None
        except (OSError, csv.Error) as error:
            raise InputError(
                f"{self.path} is cut off or unreadable ({error}). Copy it again."
            ) from None

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row of data with its first line. This is slow, and serves only to word errors."""
        with self._text() as text:
            reader = csv.reader(
                islice(text, self._header + 1, None), delimiter=self._delimiter, strict=strict
            )
            line = self._header + 2
            try:
                for cells in reader:
                    if not _is_blank(cells):
                        yield line, cells
                    line = self._header + 2 + reader.line_num
            except csv.Error:
                raise InputError(
                    f"{self.path}, line {line}: a quote opens and does not close at the end of a "
                    "cell. Correct it, or copy the file again if it is cut off."
                ) from None

    def _may_hide_rows(self, batch: Any) -> bool:
        """An unclosed quote swallows the rows after it, and Arrow does not object."""
        breaks = (
            c for c in batch.columns if (np.frombuffer(c.buffers()[2] or b"", np.uint8) == 10).any()
        )
        row = rf"\n([^\n]*\x{ord(self._delimiter):02x}){{{min(len(self.names) - 1, 50)}}}|\n$"
        return any(pc.any(pc.match_substring_regex(column, row)).as_py() for column in breaks)

    def _may_end_in_quotes(self) -> bool:
        with self._bytes() as stream:
            if not stream.seekable():  # Compressed files have their own check.
                return False
            stream.seek(max(0, stream.size() - 4096))
            return bool(stream.read().rpartition(b"\n")[2].count(b'"') % 2)

    def _check_quotes(self) -> None:
        for _ in self._records(strict=True):
            pass

    def place(self, row: int) -> str:
        line = next((line for line, _ in islice(self._records(), row, None)), "?")
        return f"{self.path}, line {line}"

    def _explain(self, error: Exception) -> InputError:
        for line, cells in self._records():
            if len(cells) != len(self.names):
                cause = (
                    "The file may be cut off"
                    if len(cells) < len(self.names)
                    else "A value may need quotes"
                )
                return InputError(
                    f"{self.path}, line {line}: {len(cells)} fields, but the header has "
                    f"{len(self.names)} ({listing(self.names, 4)}). {cause}. If not, set "
                    "--delimiter."
                )
        return InputError(f"{self.path} cannot be read as CSV ({error}). Check its quotes.")

    def batches(self, wanted: Sequence[str]) -> Iterator[Any]:
        """Batches of strings, without the rows that are blank in every column."""

        def on_misfit(row: Any) -> str:
            return "error" if row.text.replace(self._delimiter, "").strip() else "skip"

        reading = pa.csv.ReadOptions(
            use_threads=False,  # Its pool can hang at exit if it still holds a Python callback.
            block_size=_BLOCK_BYTES,
            skip_rows=self._header + 1,
            column_names=self.names,
            encoding=self._encoding,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=on_misfit
        )
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with self._text() as text:
            if not any(line.strip() for line in islice(text, self._header + 1, None)):
                return
        if checked := self._may_end_in_quotes():
            self._check_quotes()
        try:
            with self._bytes() as stream:
                for batch in pa.csv.open_csv(stream, reading, parsing, converting):
                    if not checked and (checked := self._may_hide_rows(batch)):
                        self._check_quotes()
                    yield _without_blank_rows(batch).select(wanted)
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            raise self._explain(error) from None


def _without_blank_rows(batch: Any) -> Any:
    blank = None
    for column in batch.columns:
        empty = pc.or_kleene(column.is_null(), pc.utf8_is_space(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return batch
    return batch.filter(pc.invert(blank))
