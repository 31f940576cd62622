"""What an expression can come to: numbers, truth values, text, dates or a basis of columns.

Truth values are `Coded`, so that they can be missing. Dates are NumPy's, in local time.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.table import TRUTHS, Coded, is_absent

DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64(0, "us")
_ISO_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)(Z|[-+]\d\d:?\d\d)?"
)


class MisuseError(ValueError):
    """A function was given the wrong thing. Whoever catches this adds the place."""


class BasisValues(NamedTuple):
    """A row's columns of a basis. With `first`, just its non-zeros, which start at that column."""

    columns: Sequence[np.ndarray]
    first: np.ndarray | None = None


def is_truth(value: Any) -> bool:
    if isinstance(value, Coded):
        return value.levels == TRUTHS and not value.declared
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.dtype(bool)


def is_iso_date(text: Any) -> bool:
    return isinstance(text, str) and _ISO_DATE.fullmatch(text) is not None


def is_date(value: Any) -> bool:
    if isinstance(value, Coded):
        levels = [level for level in value.levels if level is not None]
        return bool(levels) and all(map(is_iso_date, levels))
    return is_iso_date(value) or getattr(value, "dtype", np.dtype(float)).kind == "M"


def _date(text: Any) -> np.datetime64:
    try:
        match = _ISO_DATE.fullmatch(text) if isinstance(text, str) else None
        return np.datetime64("NaT" if text is None else match[1], "us")  # type: ignore[index]
    except (TypeError, ValueError):
        raise MisuseError(f"{text!r} is no date. Write dates as '2013-07-01'.") from None


def as_dates(value: Any) -> Any:
    if isinstance(value, Coded):
        return value.lookup([*map(_date, value.levels)], "NaT", "M8[us]")
    if not isinstance(value, np.ndarray | np.datetime64):
        return _date(value)
    if value.dtype.kind == "M":
        return value
    if np.isnan(value.astype(float)).all():  # A column that is all missing has no type.
        return np.full(value.shape, "NaT", "M8[us]")
    raise MisuseError("it needs dates, and this holds numbers. Convert that column to dates.")


def to_days(dates: Any) -> Any:
    """Since 1970, as R counts them."""
    return (as_dates(dates) - _EPOCH) / DAY


def from_days(days: Any) -> Any:
    """To the millisecond, which days in a float64 always hold."""
    return _EPOCH + np.rint(np.multiply(days, 86_400e3)).astype("m8[ms]")


def _number(level: Any, is_text: bool) -> float:
    try:
        if is_text or not isinstance(level, str):
            return np.nan if level is None else float(level)
    except ValueError:
        pass
    raise MisuseError(
        f"it needs numbers, and {level!r} is text. Correct it, or use it as a category."
    )


def as_numbers(value: Any) -> Any:
    if isinstance(value, Coded):
        used = np.bincount(value.codes.astype(np.intp) + 1, minlength=len(value.levels) + 1)[1:]
        pairs = zip(value.levels, used, strict=True)
        return value.lookup(
            [_number(k, value.is_text) if n else 0 for k, n in pairs], np.nan, float
        )
    if isinstance(value, BasisValues | tuple):
        raise MisuseError("it needs one number for each row, and was given several.")
    if isinstance(value, str):
        return np.float64(_number(value, is_text=False))
    if is_date(value):
        raise MisuseError(
            "it needs numbers, not dates. Subtract a date for days, as in day - '2013-01-01'."
        )
    return np.asarray(value, np.float64)


def truths(is_true: Any, absent: Any = False) -> Any:
    if not np.any(absent):
        return np.asarray(is_true)
    return Coded(np.where(absent, np.int8(-1), np.asarray(is_true).view(np.int8)), TRUTHS)


def truth_numbers(value: Any) -> np.ndarray:
    """Truth values as a design holds them: as they are or, beside a missing one, as floats."""
    return value.lookup(TRUTHS, np.nan, float) if isinstance(value, Coded) else value


def absent(value: Any) -> Any:
    """Whether each row is missing, even where that has been made a level."""
    if isinstance(value, Coded):
        return value.lookup([level is None for level in value.levels], True, bool)
    if isinstance(value, BasisValues):
        return np.isnan(value.columns[0])
    if isinstance(value, tuple):
        raise MisuseError("it needs one value for each row, and was given a list.")
    return is_absent(value) if np.ndim(value) else value != value


def not_finite(value: Any) -> np.ndarray | None:
    """A mask of the rows that are missing or infinite, or None if there are none."""
    if isinstance(value, Coded):
        return is_absent(value) if value.codes.min(initial=0) < 0 else None
    columns = value.columns if isinstance(value, BasisValues) else [value]
    if all(
        c.dtype.kind in "biu" or (c.dtype.kind == "f" and np.isfinite(c.sum())) for c in columns
    ):
        return None
    mask = ~np.logical_and.reduce([np.isfinite(column) for column in columns])
    return np.asarray(mask) if mask.any() else None


def with_missing_level(column: Coded) -> Coded:
    """For missing="indicator". The level is None."""
    if column.codes.min(initial=0) >= 0:
        return column
    codes = np.where(column.codes < 0, np.int32(len(column.levels)), column.codes)
    return replace(column, codes=codes, levels=[*column.levels, None])
