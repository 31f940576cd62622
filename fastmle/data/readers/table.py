"""The interface of a table and its batches. A column is numbers, or `Coded` categories."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmle.data.readers.arrays import as_numbers, why_unusable
from fastmle.errors import InputError, RowError
from fastmle.expression.levels import plain_level
from fastmle.expression.values import Coded, is_absent
from fastmle.support.remedies import spelt

# Generous on purpose: "$1,234.50" and "(12)" are numbers that need correcting, not categories.
_NUMBER_LIKE = re.compile(r"[-+\u2212(]?[$€£]?\d*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%$€£)-]?")


class Read(Enum):
    """What a column is wanted as."""

    AS_HELD = auto()  # Numbers or categories, whichever the column holds.
    ANY = auto()  # Numbers, categories or dates, for use in an expression.
    NUMBER = auto()
    LABEL = auto()  # Like AS_HELD, but integers too long for a float64 become categories.
    CATEGORY = auto()
    KEY = auto()  # Like LABEL for a column of numbers, and otherwise like CATEGORY.


Column = Any  # An array, `Coded` or, for an expression, `Times`.
Place = Callable[[int], str]  # Says where a row lies, for a message.


class Batch(NamedTuple):
    """Some consecutive rows of a table. A column is converted only when it is read."""

    n_rows: int
    place: Place
    # Gives the named columns at the picked rows, or at all for None. The other rows may hold
    # anything. A column of numbers in memory comes whole, so that it need not be copied.
    read: Callable[[Sequence[str], np.ndarray | None], dict[str, Column]]
    stored: Any = None  # From a file, the Arrow batch just as it was read.
    filled: np.ndarray | None = None  # The rows that are not blank, or None if no row is blank.


def among(place: Place, picks: np.ndarray | None) -> Place:
    """Adapt `place` to take a row's position among the picked rows."""
    return place if picks is None else lambda row: place(int(picks[row]))


def placed(place: Place | None, row: int, text: str) -> InputError:
    """Make an error about a row. With no `place` it is a RowError, which callers may renumber."""
    return (
        RowError("Row ", row, f": {text}") if place is None else InputError(f"{place(row)}: {text}")
    )


def place_in_x(start: int, row: int) -> str:
    return f"X at row {start + row}"


def batch_rows(n_columns: int) -> int:
    """Size a batch: about a million values, but enough rows to spread each column's fixed cost."""
    return max(2**20 // (n_columns + 4), 512)


class Table(Protocol):
    """A data frame, a set of files or a stream."""

    names: list[str]
    index_names: Collection[str]  # Never predictors by default.
    in_memory: bool
    is_text: bool  # In text, a whole number cannot be told from a float.

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        """Yield the rows in batches, with only the `wanted` columns."""


def folded(name: Any) -> str:
    """The part of a column's name that counts: not its case, nor the spaces round it."""
    return str(name).strip().lower()


def find_name(name: Any, names: Sequence[str]) -> str | None:
    """Find a column by exact name, or else the only one that matches but for case and spaces."""
    if str(name) in names:
        return str(name)
    wanted = folded(name)
    alike = [known for known in names if folded(known) == wanted]
    return alike[0] if len(alike) == 1 else None


def looks_numeric(text: Any) -> bool:
    return isinstance(text, str) and _NUMBER_LIKE.fullmatch(text.strip()) is not None


def require_usable(
    column: Column, label: str, place: Place, allow_absent: bool, droppable: bool
) -> None:
    """Refuse the first infinite value or, unless they are allowed, the first missing one."""
    refused = np.zeros(len(column), bool) if allow_absent else is_absent(column)
    if isinstance(column, np.ndarray):
        refused = refused | np.isinf(column)
    if refused.any():
        row = int(refused.argmax())
        value = column[row] if isinstance(column, np.ndarray) else None
        text = f"{place(row)}, {label}{why_unusable(value, droppable)}"
        if isinstance(column, Coded) and (column.is_text or column.is_literal):
            text += f" If a word such as NA is a real value, pass {spelt('missing_values', [])}."
        raise InputError(text)


def from_levels(codes: np.ndarray, levels: Sequence[Any], declared: int = 0) -> Coded:
    column = Coded(codes, [plain_level(level) for level in levels], declared)
    if None not in column.levels:
        return column
    renumbered = [-1 if level is None else k for k, level in enumerate(column.levels)]
    return Coded(column.lookup(renumbered, -1, np.int32), column.levels, declared)


def require_numbers(column: Column, label: str, place: Place | None) -> np.ndarray:
    if not isinstance(column, Coded):
        return as_numbers(column, label)
    if any(isinstance(level, str) for level in column.levels):
        words = column.lookup([isinstance(level, str) for level in column.levels], False, bool)
        if words.any():
            row = int(words.argmax())
            raise placed(
                place,
                row,
                f"{label} is {column.levels[column.codes[row]]!r}, which is not a "
                "number. Convert that column to numbers.",
            )
    numbers = [
        np.nan if level is None or isinstance(level, str) else level for level in column.levels
    ]
    return column.lookup(numbers, np.nan, np.float64)
