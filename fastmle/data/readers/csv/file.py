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

from fastmle.data.readers.csv.header import (
    LONGEST_LINE,
    find_header,
    first_lines,
    is_blank,
    name_columns,
    next_record,
    quoted_whole_error,
    split_again,
)
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.csv.source import DAMAGE, unpacked
from fastmle.data.readers.table import batch_rows, looks_numeric
from fastmle.errors import InputError, listing
from fastmle.support.remedies import spelt

# Small blocks stay in cache between parsing and conversion. No row may be longer than a block.
# Very wide files get larger blocks, as each column of each block costs a few calls.
_BLOCK_BYTES = 2**21


class CsvFile:
    is_text = True

    def __init__(self, path: Path, options: Csv, landmarks: Sequence[str]) -> None:
        self.path, self._encoding, self._pads = path, options.encoding, options.short_rows
        self.has_stray_row = False  # Whether empty cells were met, too few or too many for a row.
        with self._text() as text:
            names, self.delimiter, self._skipped = find_header(
                path, first_lines(text), options, landmarks
            )
        self.names, self.notes = name_columns(names)

    @contextmanager
    def _utf8(self) -> Iterator[Any]:
        """Open the file as UTF-8. All decoding happens here, for both the header and the body."""
        with unpacked(self.path) as stream:
            yield pa.transcoding_input_stream(stream, self._encoding, "utf-8")

    def _lines(self, text: Any) -> Iterator[str]:
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise InputError(
                    f"{self.path} has a line of over {LONGEST_LINE >> 20} MB, which is the limit. "
                    "Check that it is CSV, and save only the columns in use."
                )
            yield line

    @contextmanager
    def _text(self) -> Iterator[Iterator[str]]:
        try:
            with self._utf8() as stream:
                yield self._lines(io.TextIOWrapper(stream, "utf-8", newline=""))
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self._encoding} text ({getattr(error, 'reason', error)}). "
                f"Name its encoding, as in {spelt('encoding', 'cp1252')} or "
                f"{spelt('encoding', 'utf-16')}."
            ) from None
        except (*DAMAGE, csv.Error) as error:
            raise InputError(
                f"{self.path} is cut off or unreadable ({error}). Copy it again."
            ) from None

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's first line number and cells. This is slow, so only errors, quote
        checks and padding use it."""
        with self._text() as text:
            reader = csv.reader(
                islice(text, self._skipped, None), delimiter=self.delimiter, strict=strict
            )
            line = self._skipped + 1
            try:
                while (cells := next_record(reader)) is not None:
                    is_padded = self._pads and 1 < len(cells) < len(self.names)
                    if not is_blank(cells) or max(len(cells), 1) == len(self.names) or is_padded:
                        yield line, cells
                    line = self._skipped + 1 + reader.line_num
            except csv.Error:
                raise InputError(
                    f"{self.path}, line {line}: a quote opens and does not close at the end of a "
                    "cell. Correct it, or copy the file again if it is cut off."
                ) from None

    def _may_hide_rows(self, batch: Any) -> bool:
        """Tell whether an unclosed quote may have swallowed later rows, which Arrow allows."""
        breaks = (
            c for c in batch.columns if (np.frombuffer(c.buffers()[2] or b"", np.uint8) == 10).any()
        )
        row = rf"\n([^\n]*\x{ord(self.delimiter):02x}){{{min(len(self.names) - 1, 50)}}}|\n$"
        return any(pc.any(pc.match_substring_regex(column, row)).as_py() for column in breaks)

    def _may_end_in_quotes(self) -> bool:
        with unpacked(self.path) as stream:
            if not isinstance(stream, pa.OSFile):  # Compressed files have their own check.
                return False
            stream.seek(max(0, stream.size() - 4096))
            return bool(stream.read().rpartition(b"\n")[2].count(b'"') % 2)

    def _check_quotes(self) -> None:
        for _ in self._records(strict=True):
            pass

    def place(self, row: int) -> str:
        line = next((line for line, _ in islice(self._records(), row, None)), "?")
        return f"{self.path}, line {line}"

    def _misfit_error(self, line: int, cells: list[str]) -> InputError:
        place, width = f"{self.path}, line {line}", len(self.names)
        if len(cells) == 1 < width and len(split_again(cells[0])) == width:
            if self.delimiter in cells[0]:
                return quoted_whole_error(place)
            return InputError(f"{place} has another delimiter than the header. Use one throughout.")
        if len(cells) == 1 < width and not looks_numeric(cells[0]):
            return InputError(
                f"{place} has one field, {cells[0][:60]!r}, so it seems to be a footer or a note. "
                "Delete that line."
            )
        cause = (
            "The file may be cut off. If its rows leave off their last empty fields, pass "
            f"{spelt('short_rows', True)}"
            if len(cells) < width
            else "A value may need quotes"
        )
        return InputError(
            f"{place}: {len(cells)} fields, but the header has {width} ({listing(self.names, 4)}). "
            f"{cause}. If not, set {spelt('delimiter', ...)}."
        )

    def _explain(self, error: Exception) -> InputError:
        for line, cells in self._records():
            if cells and len(cells) != len(self.names):
                return self._misfit_error(line, cells)
        return InputError(
            f"{self.path} cannot be read as CSV ({error}). Check its quotes, and that no row "
            "is over 2 MB."
        )

    def _padded(self) -> Iterator[Any]:
        """Yield batches with short rows padded, by the csv module, as Arrow cannot pad them."""
        records, width = self._records(strict=True), len(self.names)
        while some := [*islice(records, batch_rows(width))]:
            for line, cells in some:
                if len(cells) > width:
                    raise self._misfit_error(line, cells)
                cells += [""] * (width - len(cells))
            columns = zip(*(cells for _, cells in some), strict=True)
            arrays = [pa.array([cell or None for cell in cells], pa.string()) for cells in columns]
            yield pa.record_batch(arrays, self.names)

    def batches(self) -> Iterator[Any]:
        """Yield batches of every column, as strings.

        An empty line is no row. But `,,` is one, and so is an empty line in a file of one column.
        """
        return self._padded() if self._pads and len(self.names) > 1 else self._parsed()

    def _parsed(self) -> Iterator[Any]:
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
            with self._utf8() as stream:
                batches = pa.csv.open_csv(stream, reading, parsing, converting)
                for batch in _without_last_lines(batches) if has_one_column else batches:
                    if not checked and (checked := self._may_hide_rows(batch)):
                        self._check_quotes()
                    yield batch
        except (pa.ArrowInvalid, UnicodeError, *DAMAGE) as error:
            raise self._explain(error) from None


def _without_last_lines(batches: Iterator[Any]) -> Iterator[Any]:
    """Drop the empty lines that end a file of one column. A last quoted "" is still a row."""
    waiting: list[Any] = []
    for batch in batches:
        written = np.flatnonzero(batch[0].is_valid().to_numpy(zero_copy_only=False))
        stop = written[-1] + 1 if len(written) else 0
        if stop:
            yield from (*waiting, batch[:stop])
            waiting.clear()
        waiting.append(batch[stop:])
