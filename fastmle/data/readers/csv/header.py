"""Find a text file's header and its delimiter, from its first lines."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode
from typing import Any, NamedTuple

from fastmle.data.readers.csv.cells import clean_text
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import find_name, looks_numeric
from fastmle.errors import InputError
from fastmle.support.remedies import spelt

_DELIMITERS = ",;\t|"
_MOST_LINES, _FEWEST_LINES, _MOST_CHARACTERS = 100, 12, 2**18
# A quoted name may hold line breaks.
_LONGEST_HEADER = 50
_LONGEST_CELL = 2**25


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    n_lines: int  # Before the first row of data.


class _Line(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def next_record(reader: Any) -> list[str] | None:
    """The csv module's limit on a cell is shared by the whole process, so it is put back."""
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(limit)


def first_lines(text: Iterable[str]) -> list[str]:
    lines, size = [], 0
    for line in text:
        lines.append(line.removeprefix("\ufeff"))
        size += len(line)
        if len(lines) == _MOST_LINES or (len(lines) >= _FEWEST_LINES and size > _MOST_CHARACTERS):
            break
    return lines


def _split(lines: list[str], delimiter: str) -> Iterator[_Line]:
    """The record that would start at each line."""
    for k in range(len(lines)):
        some = lines[k : k + _LONGEST_HEADER]
        reader = csv.reader(some, delimiter=delimiter, skipinitialspace=delimiter != " ")
        if not is_blank(cells := next_record(reader) or []):
            yield _Line(k, k + reader.line_num, cells)


def _has_row_names(names: Sequence[str], rows: Sequence[list[str]]) -> bool:
    """R's write.table starts each row with its name, and leaves that column out of the header."""
    return (
        len(rows) > 1
        and mode(map(len, rows)) == len(names) + 1
        and len({cells[0] for cells in rows}) == len(rows)
        and any(cells[-1].strip() for cells in rows)
    )


def _candidates(
    lines: list[str], delimiter: str, landmarks: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], Header]]:
    """Each line as the header, with its merit. The first figure is how many landmarks it has."""
    records = [*_split(lines, delimiter)]
    width = mode(len(line.cells) for line in reversed(records)) if records else 0
    for start, stop, cells in records:
        names = [*map(clean_text, cells)]
        found = sum(find_name(name, names) is not None for name in landmarks)
        if len(names) == width - 1 and _has_row_names(
            names, [r.cells for r in records if r.start >= stop]
        ):
            names.insert(0, "")
        # A title may mention the target too, but it does not fill the table's width.
        fills = 1 < len(names) == width and names.count("") <= max(1, len(names) // 3)
        yield (found, fills, -start, len(names)), Header(names, delimiter, stop)


def _with_names(lines: list[str], names: Sequence[str], delimiters: str) -> Header | None:
    for delimiter in delimiters:
        line = next(_split(lines, delimiter), None)
        if line and len(line.cells) == len(names):
            is_header = all(find_name(clean_text(cell), names) for cell in line.cells)
            return Header([*names], delimiter, line.stop if is_header else 0)
    return None


def find_header(path: Any, lines: list[str], options: Csv, landmarks: Sequence[str]) -> Header:
    """It is the line with a landmark, such as the target's name, or else the first."""
    if is_blank(lines):
        raise InputError(f"{path} is empty. Check the export that made it.")
    if options.names is not None:
        if header := _with_names(lines, options.names, options.delimiter or _DELIMITERS + " "):
            return header
        raise InputError(
            f"The first line of {path} does not have {len(options.names)} fields, one for each of "
            f"{spelt('names')}. Name every column, or set --delimiter."
        )
    rated = [
        c for d in options.delimiter or _DELIMITERS for c in _candidates(lines, d, landmarks[:20])
    ]
    if not (options.delimiter or any(found or fills for (found, fills, *_), _ in rated)):
        rated += (c for c in _candidates(lines, " ", landmarks[:20]) if all(c[0][:2]))
    if not rated:
        raise InputError(f"{path} is empty. Check the export that made it.")
    (found, *_), header = max(rated, key=lambda candidate: candidate[0])
    if not found and all(map(looks_numeric, header.names)):
        raise InputError(
            f"{path} starts with numbers, so it has no header. Add one, or give the columns' "
            f"names with {spelt('names', ...)}."
        )
    return header
