"""One file of delimited text: its header, its cells as Arrow strings, and its line numbers."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.header import find_header, first_lines, is_blank, next_record
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import looks_numeric
from fastmle.errors import InputError, listing

# Small blocks stay in cache between parsing and conversion. No row may be longer. Very wide
# files get larger ones, as each column of each block costs a few calls.
_BLOCK_BYTES = 2**21


class CsvFile:
    is_text = True

    def __init__(self, path: Path, options: Csv, landmarks: Sequence[str]) -> None:
        self.path, self._encoding = path, options.encoding
        self.has_stray_row = False  # Whether empty cells were met, too few or too many for a row.
        with self._text() as text:
            names, self.delimiter, self._skipped = find_header(
                path, first_lines(text), options, landmarks
            )
        self.names = [name or f"Unnamed: {j}" for j, name in enumerate(names)]
        # pandas and R write their index under no name, and pandas reads that back like this.
        self.notes = PandasNotes([name for name in self.names if name.startswith("Unnamed: ")])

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
                islice(text, self._skipped, None), delimiter=self.delimiter, strict=strict
            )
            line = self._skipped + 1
            try:
                while (cells := next_record(reader)) is not None:
                    if not is_blank(cells) or max(len(cells), 1) == len(self.names):
                        yield line, cells
                    line = self._skipped + 1 + reader.line_num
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
        row = rf"\n([^\n]*\x{ord(self.delimiter):02x}){{{min(len(self.names) - 1, 50)}}}|\n$"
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
            if len(cells) == 1 < len(self.names) and not looks_numeric(cells[0]):
                return InputError(
                    f"{self.path}, line {line} has one field, {cells[0][:60]!r}, so it seems to be "
                    "a footer or a note. Delete that line."
                )
            if cells and len(cells) != len(self.names):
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
        return InputError(
            f"{self.path} cannot be read as CSV ({error}). Check its quotes, and that no row "
            "is over 2 MB."
        )

    def batches(self, wanted: Sequence[str]) -> Iterator[tuple[Any, np.ndarray | None]]:
        """Batches of strings, each with its `Batch.filled`.

        An empty line is no row. But `,,` is one, and so is an empty line in a file of one column.
        """
        has_one_column = len(self.names) == 1

        def on_misfit(row: Any) -> str:
            if row.text.replace(self.delimiter, "").strip():
                return "error"
            self.has_stray_row |= self.delimiter in row.text
            return "skip"

        reading = pa.csv.ReadOptions(
            use_threads=False,  # Its pool can hang at exit if it still holds a Python callback.
            block_size=min(max(_BLOCK_BYTES, 2**12 * len(self.names)), 2**25),
            skip_rows=self._skipped,
            column_names=self.names,
            encoding=self._encoding,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=not has_one_column,
            invalid_row_handler=on_misfit,
        )
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=not has_one_column,
        )
        with self._text() as text:
            if not any(line.strip() for line in islice(text, self._skipped, None)):
                return
        if checked := self._may_end_in_quotes():
            self._check_quotes()
        try:
            with self._bytes() as stream:
                batches = pa.csv.open_csv(stream, reading, parsing, converting)
                for batch in _without_last_lines(batches) if has_one_column else batches:
                    if not checked and (checked := self._may_hide_rows(batch)):
                        self._check_quotes()
                    yield batch.select(wanted), _filled_rows(batch)
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            raise self._explain(error) from None


def _without_last_lines(batches: Iterator[Any]) -> Iterator[Any]:
    """The empty lines that end a file of one column are no rows. A last "" is one."""
    waiting: list[Any] = []
    for batch in batches:
        written = np.flatnonzero(batch[0].is_valid().to_numpy(zero_copy_only=False))
        stop = written[-1] + 1 if len(written) else 0
        if stop:
            yield from (*waiting, batch[:stop])
            waiting.clear()
        waiting.append(batch[stop:])


def _filled_rows(batch: Any) -> np.ndarray | None:
    blank = None
    for column in batch.columns:
        empty = pc.equal(pc.utf8_ltrim_whitespace(column), "").fill_null(True)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return None
    return np.flatnonzero(pc.invert(blank).to_numpy(zero_copy_only=False))
