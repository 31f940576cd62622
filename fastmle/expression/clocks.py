"""The operations on times, which the graph holds as microseconds."""

import math
from bisect import bisect_right
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from fastmle.expression.column_types import INSTANT, UNKNOWN, ColumnType
from fastmle.expression.conversion import as_times
from fastmle.expression.graph import Expr, column, constant, node, nodes_of
from fastmle.expression.levels import is_missing, plain_level
from fastmle.expression.lookups import as_text
from fastmle.expression.operations import define
from fastmle.expression.sql import times as sql_times
from fastmle.expression.times import (
    clock_changes,
    digits_of,
    instant_in,
    is_iso,
    offsets_in,
    own_offsets,
    read_time,
)
from fastmle.expression.values import CellError, Coded, MisuseError

_NO_ZONE = (
    "its offset from UTC is none of those in the fit, which had several and no zone, so it is not "
    "clear which clock to read. Convert the column to the zone of the fitted times, or fit on a "
    "column that has a zone."
)


def _written_offsets(known: tuple[float, ...], raw: Any) -> np.ndarray:
    offsets = own_offsets(times := as_times(raw))
    if offsets is None:  # The times are refused, unless they are all missing.
        return times.micros
    if (is_new := ~np.isin(offsets, known) & ~np.isnan(times.micros)).any():
        raise CellError(_NO_ZONE, int(is_new.argmax()))
    return offsets


def _written_offset(known: tuple[float, ...], value: Any) -> float:
    if is_missing(value):
        return math.nan
    if (offset := read_time(value).offset) not in known:
        raise CellError(_NO_ZONE)
    return float(offset)


def _offset_in(zone: str, instant: float) -> float:
    starts, offsets = clock_changes(zone)
    return offsets[bisect_right(starts, instant) - 1]


def _calendar_part(unit: str, clock: Any) -> Any:
    known = np.isfinite(clock)
    whole = np.where(known, clock, 0).astype(np.int64).astype("M8[us]").astype(f"M8[{unit}]")
    count = whole.astype(np.int64)
    return np.where(known, 1970 + count if unit == "Y" else 1 + count % 12, np.nan)


def _parse_date(form: str, value: Any) -> float:
    """Parse a value in the format `form`. A value that is a date already is taken as it is."""
    if (text := plain_level(value)) is None:
        return math.nan
    written = str(text)
    if digits := digits_of(form):
        written, (width, n_zeros) = written.removesuffix(".0"), digits
        written = written.zfill(width) if width - n_zeros <= len(written) <= width else ""
    try:
        clock, offset = read_time(datetime.strptime(written, form))
    except ValueError:
        clock, offset = read_time(text) if is_iso(text) else (None, None)  # type: ignore[assignment]
    if clock is None or offset is not None:
        raise CellError(f"{text!r:.60} is no date of the form {form!r}. Correct it.")
    return clock


def _parse_dates(form: str, values: Coded) -> np.ndarray:
    return values.converted(partial(_parse_date, form), np.nan, float)


def _of_plain_text(expr: Expr) -> Expr:
    return node("date", as_text(expr.args[0]), value=expr.value, type=expr.type)


define("zone_offset", offsets_in, _offset_in, sql_times.zone_offset)
# The argument is a column of the type UNKNOWN, so it is read without conversion.
define("written_offset", _written_offsets, _written_offset, sql_times.written_offset)
define(
    "calendar",
    _calendar_part,
    lambda unit, t: float(_calendar_part(unit, t)),
    sql_times.calendar_part,
    is_finite=True,
)
define("date", _parse_dates, _parse_date, sql_times.formatted, expand=_of_plain_text)


def clock_of(time: Expr) -> Expr:
    """Return what a clock showed at this time, in the zone that was fitted."""
    zone, offsets = time.type.zone, time.type.offsets
    if zone:
        changes = clock_changes(zone)[1]
        shift = node("zone_offset", time, value=zone) if changes[1:] else constant(changes[0])
    elif offsets:
        name = next(e.value for e in nodes_of(time) if e.op == "column" and e.type.offsets)
        shift = node("written_offset", column(name, UNKNOWN), value=offsets)
        shift = node("fill", shift, offsets[0])  # A time that was filled in has no offset.
    else:
        return time
    return node("+", time, shift, type=INSTANT)


def time_literal(text: str, beside: ColumnType) -> Expr:
    """Make a constant from ISO text. Text with no offset is read in the zone of `beside`."""
    try:
        clock, offset = read_time(text)
    except CellError:
        raise MisuseError(f"{text!r:.60} is no date. Write dates as '2013-07-01'.") from None
    if not beside.is_recorded:
        return constant(clock, beside)
    if offset is not None:
        return constant(clock - offset, ColumnType("instant", zone="UTC"))
    return (
        constant(instant_in(beside.zone, clock), beside)
        if beside.zone
        else constant(clock, INSTANT)
    )
