"""Convert a value, or a whole column, to a type. Whatever does not fit raises a CellError.

As the graph holds them, numbers, truth values and times are floats, with NaN where missing. Truth
values with no gaps may stay booleans. Long integers are ints, in an array of objects beside a NaN.
"""

import math
import re
from dataclasses import replace
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastmle.expression.column_types import CATEGORY, INTEGER, ColumnType, type_of
from fastmle.expression.levels import is_missing, plain_level
from fastmle.expression.times import Reading, own_offsets, read_iso, read_time, time_text
from fastmle.expression.values import (
    LARGEST_EXACT,
    CellError,
    Coded,
    Times,
    absent,
    is_truth,
)

# In a column of numbers or truth values, text that stands for a missing value, in lower case.
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
TRUTH_TEXTS = {"true": 1.0, "1": 1.0, "1.0": 1.0, "false": 0.0, "0": 0.0, "0.0": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WHOLE = re.compile(r"(-?\d{1,38})(\.0)?", re.ASCII)
_NUMBERS = float, int, Real, Decimal, np.bool_  # The test for Real is slow, so it comes late.
_AS_FITTED = "as it was in the fit. Correct it"


def _is_blank(value: Any) -> bool:
    return value.strip().lower() in BLANKS if isinstance(value, str) else is_missing(value)


def to_number(value: Any) -> float:
    if isinstance(value, _NUMBERS):
        return float(value)
    if _is_blank(value):
        return math.nan
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        return float(value)
    raise CellError(f"{value!r:.60} is not a number, {_AS_FITTED}.")


def _too_long(value: Any, row: int = 0) -> CellError:
    return CellError(
        f"{value!r:.60} is past 2^53, where numbers are rounded, and no fitted row was. Fit again "
        "with such rows, as integers.",
        row,
    )


def _to_short(value: Any) -> float:
    if abs(number := to_number(value)) >= LARGEST_EXACT:
        raise _too_long(value)
    return number


def _to_long(value: Any) -> Any:
    if isinstance(value, Integral):
        return int(value)
    if _is_blank(value):
        return math.nan
    is_rounded = isinstance(value, float | np.floating) and abs(float(value)) >= LARGEST_EXACT
    if not is_rounded and (match := _WHOLE.fullmatch(str(plain_level(value)))):
        return int(match[1])
    raise CellError(f"{value!r:.60} is not an exact integer, {_AS_FITTED}, or load it as one.")


def _to_truth(value: Any) -> float:
    if _is_blank(value):
        return math.nan
    if (truth := TRUTH_TEXTS.get(str(plain_level(value)).lower())) is None:
        raise CellError(f"{value!r:.60} is not true or false, {_AS_FITTED}.")
    return truth


def _instant(target: ColumnType, clock: Any, offset: Any) -> Any:
    """Turn a clock time and any offset from UTC into the target's time. Both may be arrays."""
    if not target.is_recorded:
        return clock
    if target.is_zoned and offset is None:
        raise CellError(
            f"its times have no zone, but in the fit they had ({target.zone or 'offsets'}), so it "
            "is not clear which instants they are. Give the column its zone, or write offsets."
        )
    if offset is not None and not target.is_zoned:
        raise CellError(
            "its times have a zone, but in the fit they had none, so it is not clear which clock "
            "to read. Convert the column to the zone that is meant, and then remove the zone."
        )
    return clock if offset is None else clock - offset


def _to_time(target: ColumnType, value: Any) -> float:
    return math.nan if is_missing(value) else _instant(target, *read_time(value))


def converter(target: ColumnType) -> Any:
    """The function that converts one value."""
    if target.is_time:
        return partial(_to_time, target)
    if target.kind == "integer":
        return _to_long if target.is_long else _to_short
    return {"boolean": _to_truth, "category": plain_level}.get(target.kind, to_number)


def as_times(column: Any) -> Times:
    if isinstance(column, Times):
        return column
    if not isinstance(column, Coded):
        if len(rows := np.flatnonzero(~absent(column))):
            raise CellError(f"{column[rows[0]]} is no date. Convert that column to dates.", rows[0])
        return Times(np.full(len(column), np.nan))
    import pyarrow as pa

    # Only the levels in use are read, as `where` may have left out the rows of others.
    used, codes = np.unique(column.codes, return_inverse=True)
    levels = [None if code < 0 else column.levels[code] for code in used.tolist()]
    try:
        return read_iso(pa.array([k if k is None else str(k) for k in levels], pa.string()))[codes]
    except CellError as error:
        raise CellError(str(error), int(np.argmax(codes == error.row))) from None


def _instants(target: ColumnType, times: Times) -> np.ndarray:
    is_zoned = bool(times.zone) or times.offsets is not None
    if (target.is_zoned == is_zoned and target.is_recorded) or np.isnan(times.micros).all():
        return times.micros
    offsets = own_offsets(times)
    return np.asarray(_instant(target, times.micros + (0 if offsets is None else offsets), offsets))


def as_category(column: Any) -> Coded:
    if is_truth(column):
        codes = column.codes if isinstance(column, Coded) else np.asarray(column).view(np.int8)
        return Coded(codes, [False, True])
    if isinstance(column, Coded):
        return column
    if isinstance(column, Times):
        _, first, codes = np.unique(column.micros, return_index=True, return_inverse=True)
        micros, offsets = (distinct := column[first]).micros.tolist(), own_offsets(distinct)
        pairs = zip(
            micros, [None] * len(first) if offsets is None else offsets.tolist(), strict=True
        )
        levels = [time_text(Reading(t + (by or 0), by)) for t, by in pairs if not math.isnan(t)]
        return Coded(np.where(codes < len(levels), codes, -1), levels)
    if column.dtype == object:
        known: dict[Any, int] = {}
        codes = [-1 if v != v else known.setdefault(v, len(known)) for v in column.tolist()]
        return Coded(np.array(codes, np.int32), [*map(plain_level, known)])
    import pyarrow as pa

    encoded = pa.array(column, from_pandas=True).dictionary_encode()
    require_exact_codes(encoded.dictionary.to_numpy(zero_copy_only=False))
    levels = [*map(plain_level, encoded.dictionary.to_pylist())]
    found = Coded(encoded.indices.fill_null(-1).to_numpy(), levels)
    return (
        replace(found, codes=np.where(absent(found), -1, found.codes)) if None in levels else found
    )


def require_exact_codes(codes: np.ndarray) -> None:
    if codes.dtype.kind != "f":
        return
    limit = 2 ** (np.finfo(codes.dtype).nmant + 1)  # The dtype holds every integer up to this.
    if np.isfinite(codes[np.abs(codes) > limit]).any():
        raise CellError(
            f"it holds codes over {limit:,} as {codes.dtype}, which is too coarse to tell them "
            "apart, so some may have merged. Load them again as integers or text. If they are "
            "exact, convert them to those."
        )


def converted(column: Any, target: ColumnType) -> Any:
    """Convert a whole column, as `converter` would convert each value."""
    if target.is_time:
        return _instants(target, as_times(column))
    if target.kind == CATEGORY.kind:
        return as_category(column)
    convert = converter(target)
    if isinstance(column, Coded | Times):
        return as_category(column).converted(convert, np.nan, object if target.is_long else float)
    if column.dtype == bool:
        return (
            column
            if target.kind == "boolean"
            else column.astype(np.int8 if target.is_long else float)
        )
    if target.is_long and column.dtype.kind in "iu":
        return column
    numbers = np.asarray(column, np.float64)
    if column.dtype.kind in "iu" and target == INTEGER and type_of(column) == INTEGER:
        return numbers
    if target.kind == "boolean":
        is_bad = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
    elif target.kind == "integer":
        is_bad = (np.abs(numbers) >= LARGEST_EXACT) | (target.is_long and numbers % 1 > 0)
    else:
        return numbers
    if is_bad.any():
        try:
            convert(column[row := int(is_bad.argmax())].item())
        except CellError as error:
            raise CellError(str(error), row) from None
    return np.frompyfunc(convert, 1, 1)(numbers) if target.is_long else numbers
