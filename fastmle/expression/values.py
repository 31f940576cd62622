"""What a column can hold beside plain numbers: categories, times and a basis of columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

# Past this, a float64 cannot tell neighbouring integers apart.
LARGEST_EXACT = 2**53
# A category may list its levels in some order, or declare that each is more than the last.
LISTED, RANKED = 1, 2
TRUTHS = (False, True)  # The levels of truth values with gaps. Categories use a list, not a tuple.
# Floats that were read from integers, as a column with gaps must be.
WHOLE_FLOATS = np.dtype(np.float64, metadata={"whole": True})


class MisuseError(ValueError):
    """A function was given the wrong thing. Whoever catches this adds the place."""


class CellError(ValueError):
    """A value cannot be converted to its column's type. Whoever catches this adds the place."""

    def __init__(self, text: str, row: int = 0) -> None:
        super().__init__(text)
        self.row = row


@dataclass(frozen=True)
class Coded:
    """Row i holds `levels[codes[i]]`, or nothing where the code is -1. Levels may repeat."""

    codes: Any
    levels: Sequence[Any]
    declared: int = 0  # LISTED or RANKED, if the levels' order was chosen.
    is_text: bool = False  # From a text file, where "1" may mean the number.
    is_literal: bool = False  # From a text file too, but to be kept as it is written.
    is_chosen: bool = False  # Whether its type, or the caller, made it a category.
    missing_marks: frozenset[str] = frozenset()  # A text file's words that were read as missing.

    @property
    def is_category(self) -> bool:
        """Whether it was declared a category, so that its levels are taken just as spelt."""
        return self.is_chosen or self.is_literal or bool(self.declared)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return replace(self, codes=self.codes[rows])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object)

    def lookup(self, by_level: Sequence[Any], missing: Any, dtype: Any) -> np.ndarray:
        return np.array([*by_level, missing], dtype).take(self.codes, mode="wrap")

    def converted(self, convert: Callable[[Any], Any], missing: Any, dtype: Any) -> np.ndarray:
        """Each row's level, converted. A level that fails is an error only if some row has it."""
        results = []
        for code, level in enumerate(self.levels):
            try:
                results.append(missing if level is None else convert(level))
            except CellError as error:
                if (rows := self.codes == code).any():
                    raise CellError(str(error), int(rows.argmax())) from None
                results.append(missing)
        return self.lookup(results, missing, dtype)

    def relabelled(self, labels: Sequence[Any], order: Sequence[Any], declared: int) -> "Coded":
        """Level k becomes `labels[k]`, which is missing unless it is in `order`."""
        places = {label: k for k, label in enumerate(order)}
        codes = self.lookup([places.get(label, -1) for label in labels], -1, np.int32)
        return Coded(codes, [*order], declared, is_chosen=True)


@dataclass(frozen=True)
class Times:
    """Microseconds since 1970, or NaN. They are in UTC with a zone or offsets, and else local.

    A float64 holds each microsecond from 1685 to 2255, and each second for far longer.
    """

    micros: np.ndarray
    zone: str | None = None
    offsets: np.ndarray | None = None  # Each row's offset from UTC, if it was written with one.
    are_dates: bool = False

    def __len__(self) -> int:
        return len(self.micros)

    def __getitem__(self, rows: Any) -> "Times":
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(self, micros=self.micros[rows], offsets=offsets)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("M8[us]")


class BasisValues(NamedTuple):
    """A row's columns of a basis. With `first`, just its non-zeros, which start at that column."""

    columns: Sequence[np.ndarray]
    first: np.ndarray | None = None


def is_truth(value: Any) -> bool:
    if isinstance(value, Coded):
        return value.levels == TRUTHS and not value.declared
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.dtype(bool)


def truths(is_true: Any, absent: Any = False) -> Any:
    if not np.any(absent):
        return np.asarray(is_true)
    return Coded(np.where(absent, np.int8(-1), np.asarray(is_true).view(np.int8)), TRUTHS)


def truth_numbers(value: Any) -> np.ndarray:
    """Truth values as a design holds them: as they are or, beside a missing one, as floats."""
    return value.lookup(TRUTHS, np.nan, float) if isinstance(value, Coded) else value


def is_absent(column: Any) -> np.ndarray:
    if isinstance(column, Coded):
        return np.asarray(column.codes < 0)
    values = column.micros if isinstance(column, Times) else np.asarray(column)
    return (
        np.asarray(values != values) if values.dtype.kind in "fMO" else np.zeros(values.shape, bool)
    )


def absent(value: Any) -> np.ndarray:
    """Whether each row is missing, even where that has been made a level."""
    if isinstance(value, Coded):
        return value.lookup([level is None for level in value.levels], True, bool)
    return is_absent(value.columns[0] if isinstance(value, BasisValues) else value)


@np.errstate(all="ignore")  # The sum of inf and -inf is NaN.
def not_finite(value: Any) -> np.ndarray | None:
    """A mask of the rows that are missing or infinite, or None if there are none."""
    if isinstance(value, Coded):
        return is_absent(value) if value.codes.min(initial=0) < 0 else None
    value = value.micros if isinstance(value, Times) else value
    columns = value.columns if isinstance(value, BasisValues) else [value]
    if all(
        c.dtype.kind in "biu" or (c.dtype.kind == "f" and np.isfinite(c.sum())) for c in columns
    ):
        return None
    mask = ~np.logical_and.reduce([np.isfinite(column) for column in columns])
    return np.asarray(mask) if mask.any() else None


def with_missing_level(column: Coded) -> Coded:
    """Give missing values the level None, for missing="indicator"."""
    if column.codes.min(initial=0) >= 0:
        return column
    codes = np.where(column.codes < 0, np.int32(len(column.levels)), column.codes)
    return replace(column, codes=codes, levels=[*column.levels, None])
