"""One sheet of a workbook. A column of one type keeps it, and any other is read as a CSV's is."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastmle.data.readers import sheet_cells
from fastmle.data.readers.csv.cells import Blanks, clean_text
from fastmle.data.readers.csv.header import MOST_LINES, Header, name_columns, sheet_header
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.extras import require_extra, whole_as_integers
from fastmle.data.readers.table import batch_rows, find_name
from fastmle.errors import InputError, listing
from fastmle.support.remedies import spelt

_Sheet = tuple[int, list[list[Any]]]  # The number of the first row, and the rows.


def _read_sheets(path: Path, chosen: str | None) -> dict[str, _Sheet]:
    require_extra("python_calamine", path, "a workbook")
    done = subprocess.run(
        [sys.executable, "-P", sheet_cells.__file__, path, *([] if chosen is None else [chosen])],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if done.returncode:
        raise InputError(
            f"{path} is damaged, or past the limit for a workbook: {sheet_cells.MOST_CELLS:,} "
            f"cells, with the empty ones between, and {sheet_cells.MOST_BYTES >> 30} GB of memory. "
            f"Delete any cell far from the table, name one sheet with {spelt('sheet', ...)}, or "
            "save it as CSV."
        )
    sheets = pickle.loads(done.stdout)
    if isinstance(sheets, str):
        raise InputError(
            f"{path} cannot be read as a workbook ({sheets}). If it is text, end its name in .csv. "
            "If not, save it again, with no password and no cell far from the table."
        )
    if chosen is not None and not sheets.get(chosen):
        raise InputError(f"{path} has no sheet {chosen!r}. Choose one of {listing([*sheets], 12)}.")
    return {name: sheet for name, sheet in sheets.items() if sheet and sheet[1]}


def _as_text(cell: Any, decimal: str = ".") -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A fourth decimal keeps 1.234 from passing for thousands.
    text = re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0"))
    return text.replace(".", decimal)


def _column(cells: Sequence[Any], blanks: Blanks, decimal: str, is_literal: bool) -> Any:
    marks = {"", *blanks.among_numbers}
    values = [None if type(cell) is str and cell.strip() in marks else cell for cell in cells]
    types = set() if is_literal else {*map(type, values)} - {type(None)}
    if types and types <= {int, float}:
        return whole_as_integers(blanks.without_numbers(pa.array(values, pa.float64())))
    if types in ({bool}, {date}, {datetime}):
        return pa.array(values)
    if types == {date, datetime}:
        return pa.array([datetime.combine(v, time()) if type(v) is date else v for v in values])
    if is_literal:
        cells = [repr(c).removesuffix(".0") if type(c) is float else c for c in cells]
    return pa.array([_as_text(cell, decimal) or None for cell in cells], pa.string())


def _choose_sheet(
    path: Path, sheets: dict[str, _Sheet], options: Csv, landmarks: Sequence[str]
) -> tuple[str, Header]:
    """Choose the sheet whose header has the most landmarks, and return its name and header."""
    rated = {}
    for name, (_, rows) in sheets.items():
        top = [[*map(_as_text, row)] for row in rows[:MOST_LINES]]
        if found := sheet_header(top, options, landmarks):
            rated[name] = found
    if not rated:
        wide = (
            f"table of {len(options.names)} columns, for {spelt('names')}" if options.names else ""
        )
        raise InputError(f"{path} has no {wide or 'cells'}. Check the export that made it.")
    most = max(merit for merit, _ in rated.values())
    best = [name for name, (merit, _) in rated.items() if merit == most]
    if len(best) > 1:
        raise InputError(
            f"{path} has several sheets that may hold the data: {listing(best, 12)}. Name one, as "
            f"in {spelt('sheet', best[0])}."
        )
    return best[0], rated[best[0]][1]


class Workbook:
    is_text, delimiter = True, None

    def __init__(self, path: Path, options: Csv, landmarks: Sequence[str]) -> None:
        self.path, sheets = path, _read_sheets(path, options.sheet)
        self._sheet, header = _choose_sheet(path, sheets, options, landmarks)
        first_row, rows = sheets[self._sheet]
        self._first_row = first_row + header.n_lines
        columns = [*zip(*rows[header.n_lines :], strict=True)] or [()] * len(header.names)
        self.names, self.notes = name_columns(header.names)
        literal = {find_name(clean_text(name), self.names) for name in options.text or ()}
        blanks, decimal = Blanks.of(options), options.decimal_mark or "."
        arrays = [
            _column(cells, blanks, decimal, name in literal)
            for name, cells in zip(self.names, columns, strict=True)
        ]
        self._cells = pa.record_batch(arrays, self.names)

    def place(self, row: int) -> str:
        return f"{self.path}, sheet {self._sheet!r}, row {self._first_row + row}"

    def batches(self) -> Iterator[Any]:
        size = batch_rows(len(self.names))
        return (self._cells.slice(start, size) for start in range(0, len(self._cells), size))
