"""Find a text file's header and its delimiter, from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode
from typing import Any, NamedTuple

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.cells import clean_text
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.limits import MOST_COLUMNS, require_few_columns
from fastmle.data.readers.table import find_name, folded, looks_numeric
from fastmle.errors import InputError
from fastmle.support.remedies import spelt

_DELIMITERS = ",;\t|"
MOST_LINES, _FEWEST_LINES, _MOST_CHARACTERS = 100, 12, 2**18
# A quoted name may hold line breaks.
_LONGEST_HEADER = 50
LONGEST_LINE = 2**25
_Merit = tuple[int, ...]


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    n_lines: int  # The number of lines before the first row of data.


class _Line(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def next_record(reader: Any) -> list[str] | None:
    """Read a record under a higher limit on cell size, then restore that process-wide limit."""
    limit = csv.field_size_limit(LONGEST_LINE)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(limit)


def first_lines(text: Iterable[str]) -> list[str]:
    lines, size = [], 0
    for line in text:
        lines.append(line.removeprefix("\ufeff"))
        size += len(line)
        is_enough = len(lines) >= _FEWEST_LINES and size > _MOST_CHARACTERS
        if is_enough or len(lines) == MOST_LINES or size > LONGEST_LINE:
            break
    return lines


def _split(path: Any, lines: list[str], delimiter: str) -> Iterator[_Line]:
    """Yield the record that would start at each line, unless it is blank."""
    for line in lines:  # Counting takes no memory, as splitting would.
        if line.count(delimiter) >= MOST_COLUMNS:
            require_few_columns(path, re.sub(r'"[^"]*"', "", line).count(delimiter) + 1)
    for k in range(len(lines)):
        some = lines[k : k + _LONGEST_HEADER]
        reader = csv.reader(some, delimiter=delimiter, skipinitialspace=delimiter != " ")
        if not is_blank(cells := next_record(reader) or []):
            yield _Line(k, k + reader.line_num, cells)


def _has_row_names(names: Sequence[str], rows: Sequence[list[str]]) -> bool:
    """Tell whether rows start with a name that has no header, as R's write.table writes them."""
    return (
        len(rows) > 1
        and mode(map(len, rows)) == len(names) + 1
        and len({cells[0] for cells in rows}) == len(rows)
        and any(cells[-1].strip() for cells in rows)
    )


def _candidates(
    records: Sequence[_Line], delimiter: str, options: Csv, landmarks: Sequence[str]
) -> Iterator[tuple[_Merit, Header]]:
    """Yield each line as a possible header, with a merit that starts with its landmark count."""
    widths = [len(line.cells) for line in reversed(records)] or [0]
    width = max(widths) if options.short_rows else mode(widths)
    sought = [(name, folded(name)) for name in landmarks[:20]]
    for start, stop, cells in records:
        names = [*map(clean_text, cells)]
        # Most lines have no landmark, and a set shows that faster than find_name.
        present = {*map(folded, names)}
        found = sum(find_name(name, names) is not None for name, key in sought if key in present)
        if len(names) == width - 1 and _has_row_names(
            names, [r.cells for r in records if r.start >= stop]
        ):
            names.insert(0, "")
        # A title may mention the target too, but it does not fill the table's width.
        fills = 1 < len(names) == width and names.count("") <= max(1, len(names) // 3)
        yield (found, fills, -start, len(names)), Header(names, delimiter, stop)


def _with_names(
    path: Any, lines: list[str], names: Sequence[str], delimiters: str
) -> Header | None:
    for delimiter in delimiters:
        line = next(_split(path, lines, delimiter), None)
        if line and len(line.cells) == len(names):
            return _named(line, names, delimiter)
    return None


def _named(first: _Line, names: Sequence[str], delimiter: str) -> Header:
    is_header = all(find_name(clean_text(cell), names) for cell in first.cells)
    return Header([*names], delimiter, first.stop if is_header else 0)


def split_again(cell: str) -> list[str]:
    """Split a line that was quoted whole into its fields."""
    splits = (
        next_record(csv.reader([cell.replace("\n", " ").replace("\r", " ")], delimiter=d)) or []
        for d in _DELIMITERS
    )
    return max(splits, key=len)


def quoted_whole_error(place: Any) -> InputError:
    return InputError(
        f"{place}: a whole line is in quotes, so it is one field. A spreadsheet does that when it "
        "saves a file that it opened as one column. Remove the outer quotes, or export it again."
    )


def name_columns(written: Sequence[str]) -> tuple[list[str], PandasNotes]:
    """Call nameless columns "Unnamed: j", as pandas does, and note them as index columns.
    pandas and R write their index under no name."""
    names = [name or f"Unnamed: {j}" for j, name in enumerate(written)]
    return names, PandasNotes([name for name in names if name.startswith("Unnamed: ")])


def sheet_header(
    rows: Sequence[list[str]], options: Csv, landmarks: Sequence[str]
) -> tuple[_Merit, Header] | None:
    """Find the header in a sheet's first rows, with a merit to compare sheets by, or give None."""
    records = [_Line(k, k + 1, cells) for k, cells in enumerate(rows) if not is_blank(cells)]
    if not records or (options.names and len(options.names) != len(rows[0])):
        return None
    if options.names:
        return (), _named(records[0], options.names, "")
    merit, header = max(_candidates(records, "", options, landmarks), key=lambda rated: rated[0])
    return (merit[0], merit[0] > 0 or len(header.names) > 1), header


def find_header(path: Any, lines: list[str], options: Csv, landmarks: Sequence[str]) -> Header:
    """Find the header: the line with most landmarks, such as the target's name, or else the first
    that fills the table's width, or else the first of all."""
    if is_blank(lines):
        raise InputError(f"{path} is empty. Check the export that made it.")
    if options.names is not None:
        if header := _with_names(
            path, lines, options.names, options.delimiter or _DELIMITERS + " "
        ):
            return header
        raise InputError(
            f"The first line of {path} does not have {len(options.names)} fields, one for each of "
            f"{spelt('names')}. Name every column, or set --delimiter."
        )

    def split_by(delimiter: str) -> Iterator[tuple[_Merit, Header]]:
        return _candidates([*_split(path, lines, delimiter)], delimiter, options, landmarks)

    rated = [c for delimiter in options.delimiter or _DELIMITERS for c in split_by(delimiter)]
    if not (options.delimiter or any(found or fills for (found, fills, *_), _ in rated)):
        rated += (c for c in split_by(" ") if all(c[0][:2]))
    if not rated:
        raise InputError(f"{path} is empty. Check the export that made it.")
    (found, *_), header = max(rated, key=lambda candidate: candidate[0])
    if not found and len(header.names) == 1 and lines[header.n_lines - 1].startswith('"'):
        inner = [*map(clean_text, split_again(header.names[0]))]
        if len(inner) > 1 and (not landmarks or any(find_name(n, inner) for n in landmarks[:20])):
            raise quoted_whole_error(f"{path}, line {header.n_lines}")
    if not found and any("\0" in name for name in header.names):
        raise InputError(
            f"{path} has NUL characters, so it is not {options.encoding} text. If it is text, name "
            f"its encoding, as in {spelt('encoding', 'utf-16-le')}."
        )
    if not found and all(map(looks_numeric, header.names)):
        raise InputError(
            f"{path} starts with numbers, so it has no header. Add one, or give the columns' "
            f"names with {spelt('names', ...)}."
        )
    return header
