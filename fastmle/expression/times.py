"""Dates and instants as microseconds since 1970: their ISO text, and their zones."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from fastmle.expression.values import CellError, MisuseError, Times

SECOND, HOUR, DAY = 1e6, 3600e6, 86_400e6
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_OFFSET = r"Z| UTC| ?[-+]\d\d(?::?\d\d)?"
_ISO = re.compile(
    rf"\d{{4}}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?P<offset>{_OFFSET})?)?", re.ASCII
)
FIELD_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2}  # By strptime's code.
# Clock changes are tabled from 1900 to 2100. Outside those, a zone keeps its nearest offset.
TABLED_SECONDS = tuple((datetime(year, 1, 1) - _EPOCH).days * 86_400 for year in (1900, 2100))


class Reading(NamedTuple):
    """What a clock showed, and its offset from UTC if that is known. Both are in microseconds."""

    clock: float
    offset: float | None = None


def is_iso(text: Any) -> bool:
    return isinstance(text, str) and _ISO.fullmatch(text) is not None


def _offset_of(text: str) -> float:
    digits = re.sub(r"\D", "", text).ljust(4, "0")
    return (-1 if "-" in text else 1) * (int(digits[:2]) * HOUR + int(digits[2:]) * 60 * SECOND)


def _no_date(value: Any, row: int = 0) -> CellError:
    return CellError(
        f"{value!r:.60} is no date. Write dates as 2013-07-01 or 2013-07-01 18:30, or read them "
        "in a formula with date(x, format).",
        row,
    )


def read_time(value: Any) -> Reading:
    """Read ISO text, or a date or time of Python, NumPy or pandas."""
    if isinstance(value, np.datetime64):
        return Reading(float(value.astype("M8[us]").astype(np.int64)))
    if isinstance(value, datetime):
        offset = value.utcoffset()
        clock = datetime.combine(value.date(), value.time()) - _EPOCH
        return Reading(clock / _MICROSECOND, None if offset is None else offset / _MICROSECOND)
    if isinstance(value, date):
        return Reading((value - _EPOCH.date()).days * DAY)
    if not (isinstance(value, str) and (match := _ISO.fullmatch(value))):
        raise _no_date(value)
    written = match["offset"] or ""
    try:
        clock = datetime.fromisoformat(value.removesuffix(written)) - _EPOCH
    except ValueError:
        raise _no_date(value) from None
    return Reading(clock / _MICROSECOND, _offset_of(written) if written else None)


def as_datetime(reading: Reading) -> datetime:
    zone = None if reading.offset is None else timezone(reading.offset * _MICROSECOND)
    try:
        return (_EPOCH + reading.clock * _MICROSECOND).replace(tzinfo=zone)
    except OverflowError:
        raise CellError("a time lies outside the years 1 to 9999. Correct it.") from None


def time_text(reading: Reading) -> str:
    """Write a time in the one form that levels use. A midnight with no offset is just its date."""
    return str(as_datetime(reading)).removesuffix(" 00:00:00")


def times_of(array: Any) -> Times:
    """Convert an Arrow array of dates or timestamps."""
    import pyarrow as pa

    values = np.asarray(array.to_numpy(zero_copy_only=False), "M8[us]")
    micros = np.where(np.isnat(values), np.nan, values.view(np.int64))
    return Times(micros, getattr(array.type, "tz", None), are_dates=pa.types.is_date(array.type))


def read_iso(cells: Any) -> Times:
    """Read an Arrow array of ISO text, as `read_time` reads one value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    ending = rf"(:\d\d(?:\.\d{{1,6}})?)\d*({_OFFSET})?$"
    clock_text = pc.replace_substring_regex(cells, ending, r"\1")
    try:
        clocks = times_of(clock_text.cast(pa.timestamp("us"))).micros
    except pa.ArrowInvalid:
        for row, text in enumerate(cells.to_pylist()):
            try:
                read_time("1970-01-01" if text is None else text)
            except CellError:
                raise _no_date(text, row) from None
        raise _no_date(cells[0].as_py()) from None
    if cells.equals(clock_text):
        return Times(clocks, are_dates=pc.max(pc.binary_length(cells)).as_py() == 10)
    written = pc.extract_regex(cells, rf":\d\d(?:\.\d+)?(?P<offset>{_OFFSET})$")
    endings = pc.struct_field(written, "offset").dictionary_encode()
    if not len(endings.dictionary):
        return Times(clocks)
    table = np.array([*map(_offset_of, endings.dictionary.to_pylist()), np.nan])
    offsets = table.take(endings.indices.fill_null(-1).to_numpy(), mode="wrap")
    if (lacks := np.isnan(offsets) & ~np.isnan(clocks)).any():
        text = cells[row := int(lacks.argmax())].as_py()
        raise CellError(f"{text!r} has no offset from UTC, but other rows do. Add it.", row)
    return Times(clocks - offsets, offsets=offsets)


def digits_of(form: str) -> tuple[int, int] | None:
    """Count the digits of a format of only numbers, and how many of them may be leading zeros.

    A column of integers has lost those zeros. Without them, 1012020 could be 1 or 10 January.
    """
    if not re.fullmatch(f"(%[{''.join(FIELD_WIDTHS)}])+", form):
        return None
    return sum(FIELD_WIDTHS[code] for code in form[1::2]), {"Y": 0, "y": 3}.get(form[1], 1)


def fixed_zone(offset: float) -> str:
    hours, minutes = divmod(round(abs(offset) / (60 * SECOND)), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


@cache
def zone_named(name: str) -> tzinfo:
    if re.fullmatch(r"UTC|Z|[-+]([01]\d|2[0-3]):?[0-5]\d", name):
        return timezone(_offset_of(name) * _MICROSECOND)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise MisuseError(
            f"the time zone {name!r:.60} is not known here. Install the package tzdata, or convert "
            "the column to a zone such as 'Europe/Paris'."
        ) from None


def _changes(zone: tzinfo) -> Iterator[tuple[float, float]]:
    """Yield each offset from UTC, after its start. zoneinfo does not list its changes, so every
    third day is probed and then bisected."""

    def offset_at(second: int) -> float:
        offset = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(0, second)).astimezone(zone)
        return (offset.utcoffset() or timedelta()) / _MICROSECOND

    first, last = TABLED_SECONDS
    step, known = 3 * 86_400, offset_at(first)
    yield -np.inf, known
    for high in range(first + step, last, step) if isinstance(zone, ZoneInfo) else ():
        if offset_at(high) != known:
            low = high - step
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset_at(middle) == known else (low, middle)
            yield high * SECOND, (known := offset_at(high))


@cache
def clock_changes(zone: str) -> tuple[list[float], list[float]]:
    """The instants from which each offset from UTC holds, and those offsets."""
    starts, offsets = zip(*_changes(zone_named(zone)), strict=True)
    return [*starts], [*offsets]


def offsets_in(zone: str, instants: Any) -> Any:
    starts, offsets = clock_changes(zone)
    return np.take(offsets, np.searchsorted(starts, instants, "right") - 1)


def instant_in(zone: str, clock: float) -> float:
    """Return the instant when a zone's clocks showed this time, or the first if there were two."""
    shown = read_time(as_datetime(Reading(clock)).replace(tzinfo=zone_named(zone)))
    return shown.clock - (shown.offset or 0.0)


def own_offsets(times: Times) -> np.ndarray | None:
    return offsets_in(times.zone, times.micros) if times.zone else times.offsets
