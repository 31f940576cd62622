"""One column of a table: an array of numbers, or `Coded` categories."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmle.data.readers.arrays import as_numbers, unusable
from fastmle.errors import InputError

# Generous on purpose: "$1,234.50" and "(12)" are numbers that need correcting, not categories.
_NUMBER_LIKE = re.compile(r"[-+\u2212(]?[$€£]?\d*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%$€£)-]?")


@dataclass(frozen=True)
class Coded:
    """Row i holds `levels[codes[i]]`, or nothing where the code is -1. Levels may repeat."""

    codes: Any
    levels: Sequence[Any]
    declared: bool = False  # Whether the levels' order was chosen.

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.codes[rows], self.levels, self.declared)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object)

    def lookup(self, by_level: Sequence[Any], missing: Any, dtype: Any) -> np.ndarray:
        return np.array([*by_level, missing], dtype).take(self.codes, mode="wrap")


Column = np.ndarray | Coded
Place = Callable[[int], str]  # Says where a row lies, for a message.


class Batch(NamedTuple):
    """Some consecutive rows of a table. A column is converted only when it is read."""

    n_rows: int
    place: Place
    # Gives the named columns at the picked rows, or at all for None. The other rows may hold
    # anything. A column of numbers in memory comes whole, so that it need not be copied.
    read: Callable[[Sequence[str], np.ndarray | None], dict[str, Column]]
    stored: Any = None  # From a file, the Arrow batch just as it was read.


def among(place: Place, picks: np.ndarray | None) -> Place:
    """The place of a row that is counted among the picked ones."""
    return place if picks is None else lambda row: place(int(picks[row]))


class Table(Protocol):
    """A data frame, or a set of files."""

    names: list[str]
    index_names: Collection[str]  # Never predictors by default.
    in_memory: bool
    is_text: bool  # Then a whole number cannot be told from a float.

    def batches(
        self, wanted: Sequence[str], categories: Collection[str], numbers: Collection[str] = ()
    ) -> Iterator[Batch]:
        """With the `wanted` columns. Those in neither set are read as what they hold."""


def find_name(name: Any, names: Sequence[str]) -> str | None:
    """The column that a name means: the same one, or else the only one but for case and spaces."""
    if str(name) in names:
        return str(name)
    alike = [known for known in names if known.strip().lower() == str(name).strip().lower()]
    return alike[0] if len(alike) == 1 else None


def looks_numeric(text: Any) -> bool:
    return isinstance(text, str) and _NUMBER_LIKE.fullmatch(text.strip()) is not None


def plain_level(level: Any) -> Any:
    """A level as JSON can hold it, and month 1.0 as 1. None if it stands for a missing value."""
    if isinstance(level, float):
        return None if not math.isfinite(level) else int(level) if level.is_integer() else level
    return level if level is None or isinstance(level, str | int) else str(level)


def is_absent(column: Column) -> np.ndarray:
    if isinstance(column, Coded):
        return np.asarray(column.codes < 0)
    return np.isnan(column) if column.dtype.kind == "f" else np.zeros(len(column), bool)


def require_usable(
    column: Column, label: str, place: Place, allow_absent: bool, droppable: bool
) -> None:
    """Refuse the first infinite value or, unless they are allowed, the first missing one."""
    refused = np.zeros(len(column), bool) if allow_absent else is_absent(column)
    if not isinstance(column, Coded):
        refused = refused | np.isinf(column)
    if refused.any():
        row = int(refused.argmax())
        value = None if isinstance(column, Coded) else column[row]
        raise unusable(f"{place(row)}, {label}", value, droppable)


def from_levels(codes: np.ndarray, levels: Sequence[Any], declared: bool = False) -> Coded:
    column = Coded(codes, [plain_level(level) for level in levels], declared)
    if None not in column.levels:
        return column
    renumbered = [-1 if level is None else k for k, level in enumerate(column.levels)]
    return Coded(column.lookup(renumbered, -1, np.int32), column.levels, declared)


def from_arrow(array: Any, name: str, as_category: bool) -> Column:
    """Numbers are viewed in place, unless they have nulls."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        filled = [chunk for chunk in array.chunks if len(chunk)]
        array = filled[0] if len(filled) == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if types.is_temporal(kind) and not as_category:
        raise InputError(
            f"Column {name!r} holds dates or times. Turn it into a number, such as days since a "
            "start, or into categories, such as its month. Or leave it out with `columns`."
        )
    if types.is_nested(kind):
        raise InputError(f"Column {name!r} holds {kind}. Split it into columns, or leave it out.")
    plain = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if (plain or types.is_decimal(kind) or types.is_null(kind)) and not as_category:
        if array.null_count or not plain:
            array = array if types.is_floating(kind) else array.cast(pa.float64(), safe=False)
        return as_numbers(array.to_numpy(zero_copy_only=False), name)
    if not types.is_dictionary(kind):
        array = array.dictionary_encode()
    codes = array.indices
    if codes.null_count or not types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    return from_levels(codes.to_numpy(), array.dictionary.to_pylist(), array.type.ordered)


def require_numbers(column: Column, label: str, place: Place) -> np.ndarray:
    if not isinstance(column, Coded):
        return as_numbers(column, label)
    if any(isinstance(level, str) for level in column.levels):
        words = column.lookup([isinstance(level, str) for level in column.levels], False, bool)
        if words.any():
            row = int(words.argmax())
            raise InputError(
                f"{place(row)}: {label} is {column.levels[column.codes[row]]!r}, which is not a "
                "number. Convert that column to numbers."
            )
    numbers = [
        np.nan if level is None or isinstance(level, str) else level for level in column.levels
    ]
    return column.lookup(numbers, np.nan, np.float64)
