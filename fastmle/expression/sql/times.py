"""Times in SQL. They are read from their ISO text, which is the one way that databases share."""

import re
from functools import reduce
from typing import Any

from fastmle.errors import InputError
from fastmle.expression.column_types import ColumnType
from fastmle.expression.graph import Expr
from fastmle.expression.times import DAY, FIELD_WIDTHS, TABLED_SECONDS, clock_changes, digits_of

_DIGITS = "'0123456789'"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_OFFSET_SHAPES = "'Z', ' UTC', " + ", ".join(
    f"'{sign}{digits}'" for sign in ("+", "-", " +", " -") for digits in ("00", "00:00", "0000")
)


def _number(text: str) -> str:
    """SQL for the number in some digits, or 0 if there are none."""
    return f"CAST('0' || {text} AS DOUBLE PRECISION)"


def _shape(text: str) -> str:
    """Write SQL that replaces every digit of the text with 0."""
    return reduce(lambda inner, digit: f"REPLACE({inner}, '{digit}', '0')", range(1, 10), text)


def _micros(year: str, month: str, day: str, *clock: str) -> str:
    """Write SQL for microseconds since 1970. A year starts in March, so a leap day is its last."""
    shifted = f"({year} - CASE WHEN {month} < 3 THEN 1 ELSE 0 END)"
    since_march = f"FLOOR(30.6e0 * ({month} + CASE WHEN {month} < 3 THEN 9 ELSE -3 END) + 0.5e0)"
    leaps = f"FLOOR(365.25e0 * {shifted}) - FLOOR(0.75e0 * FLOOR({shifted} / 100) + 0.75e0)"
    days = f"({leaps} + {since_march} + {day} - 719469)"
    hour, minute, second = clock
    return (
        f"(({days} * 86400 + {hour} * 3600 + {minute} * 60) * 1e6 + FLOOR({second} * 1e6 + 1e-4))"
    )


def _is_in_range(year: str, month: str, day: str, hour: str, minute: str, second: str) -> str:
    whole = f"CAST({year} AS INTEGER)"
    is_leap = f"{whole} % 4 = 0 AND ({whole} % 100 <> 0 OR {whole} % 400 = 0)"
    n_days = (
        f"CASE WHEN {month} IN (4, 6, 9, 11) THEN 30 WHEN {month} <> 2 THEN 31 "
        f"WHEN {is_leap} THEN 29 ELSE 28 END"
    )
    return (
        f"{month} BETWEEN 1 AND 12 AND {day} BETWEEN 1 AND {n_days} AND {hour} < 24 AND "
        f"{minute} < 60 AND {second} < 60"
    )


class IsoText:
    """The parts of text such as 2013-07-01 18:30:05.25+09:00."""

    def __init__(self, text: str) -> None:
        self._text, rest = text, f"SUBSTR({text}, 12)"
        self.ending = f"LTRIM({rest}, '0123456789:.')"
        self._clock = f"SUBSTR({text}, 12, LENGTH({rest}) - LENGTH({self.ending}))"
        places = (1, 4), (6, 2), (9, 2), (12, 2), (15, 2)
        self.fields = [_number(f"SUBSTR({text}, {start}, {width})") for start, width in places]
        self.fields.append(_number(f"SUBSTR({self._clock}, 7)"))

    @property
    def offset(self) -> str:
        digits = f"LTRIM(REPLACE({self.ending}, ':', ''), '+-Z UTC')"
        size = f"{_number(f'SUBSTR({digits}, 1, 2)')} * 60 + {_number(f'SUBSTR({digits}, 3)')}"
        return f"(CASE WHEN LTRIM({self.ending}) LIKE '-%' THEN -6e7 ELSE 6e7 END * ({size}))"

    def is_valid(self, target: ColumnType) -> str:
        endings = _OFFSET_SHAPES if target.is_zoned else "''"
        endings = endings if target.is_recorded else f"'', {_OFFSET_SHAPES}"
        clock = _shape(self._clock)
        shapes = (
            f"{_shape(f'SUBSTR({self._text}, 1, 11)')} IN ('0000-00-00', '0000-00-00 ', "
            f"'0000-00-00T') AND {_shape(self.ending)} IN ({endings}) AND "
            f"(LENGTH({self._text}) = 10 OR {clock} IN ('00:00', '00:00:00') OR "
            f"RTRIM({clock}, '0') = '00:00:00.')"
        )
        return f"CASE WHEN {shapes} THEN {_is_in_range(*self.fields)} ELSE FALSE END"

    def micros(self, target: ColumnType) -> str:
        clock = _micros(*self.fields)
        return f"({clock} - {self.offset})" if target.is_zoned else clock


def written_offset(writer: Any, expr: Expr) -> str:
    text = writer.text_of(expr.args[0].value)
    offset, known = IsoText(text).offset, ", ".join(map(writer.literal, expr.value))
    is_valid = IsoText(text).is_valid(ColumnType("instant", offsets=expr.value))
    writer.require(
        f"CASE WHEN {text} IS NULL THEN TRUE WHEN {is_valid} THEN {offset} IN ({known}) END"
    )
    return str(writer.verbatim(offset))


def zone_offset(writer: Any, expr: Expr) -> str:
    """Write a zone's offset from UTC. SQLite knows no zones, so sum a list of their clock changes.

    That list serves PostgreSQL too. DuckDB uses TIMEZONE, as a subquery would shuffle its rows.
    """
    choices = {"sqlite": True, "postgres": True, "duckdb": False}
    is_listed = writer.by_dialect(choices, "each database has its own way with time zones")
    time = writer.named(writer.write(expr.args[0]))
    if not is_listed:
        first, last = TABLED_SECONDS
        second = f"LEAST(GREATEST(FLOOR({time} / 1e6), {first}), {last})"
        clock = f"EPOCH(TIMEZONE({writer.literal(expr.value)}, TO_TIMESTAMP({second})))"
        return str(writer.named(f"(({clock} - {second}) * 1e6)"))
    (starts, offsets), name = clock_changes(expr.value), writer.alias
    changes = zip(starts, offsets, [0.0, *offsets], strict=False)
    rows = ", ".join(
        f"({max(start / 1e6, -1e13):.0f}, {(new - old) / 1e6:.0f})" for start, new, old in changes
    )
    table = f"WITH {name}_zone({name}_from, {name}_by) AS (VALUES {rows})"
    total = f"CAST(SUM({name}_by) AS DOUBLE PRECISION) * 1e6"
    return str(
        writer.named(f"({table} SELECT {total} FROM {name}_zone WHERE {name}_from * 1e6 <= {time})")
    )


def calendar_part(writer: Any, expr: Expr) -> str:
    """The year or the month, by the formulas of Meeus, "Astronomical Algorithms", chapter 7."""
    (time,), is_year = expr.args, expr.value == "Y"
    if time.op == "column":
        writer.write(time)  # This registers the column's check.
        text = writer.text_of(time.value)
        return str(writer.verbatim(IsoText(text).fields[0 if is_year else 1]))
    julian = writer.repeated(f"(FLOOR({writer.write(time)} / {DAY:.0f}e0) + 2440588)", 20)
    centuries = f"FLOOR(({julian} - 1867216.25e0) / 36524.25e0)"
    days = f"({julian} + 1525 + {centuries} - FLOOR({centuries} / 4))"
    years = f"FLOOR(({days} - 122.1e0) / 365.25e0)"
    months = f"FLOOR(({days} - FLOOR(365.25e0 * {years})) / 30.6001e0)"
    is_early = f"FLOOR({months} / 14)"  # January and February count as months 14 and 15.
    part = f"({years} - 4716 + {is_early})" if is_year else f"({months} - 1 - 12 * {is_early})"
    return str(writer.verbatim(part))


def formatted(writer: Any, expr: Expr) -> str:
    """Write SQL that parses as strptime does, for numbers and short month names, or ISO text."""
    (source,), fields = expr.args, {"m": "1e0", "d": "1e0", "H": "0e0", "M": "0e0", "S": "0e0"}
    pieces = re.findall("%.|[^%]+", expr.value)
    if source.op != "column" or any(
        p[0] == "%" and p[1] not in (*FIELD_WIDTHS, "b") for p in pieces
    ):
        raise InputError(
            "In SQL, date() takes a plain column, and only %Y %y %m %d %b %H %M %S. Convert the "
            "column to dates, and fit again."
        )
    rest = text = writer.text_of(source.value)
    checks = []
    if sizes := digits_of(expr.value):
        bare = f"REPLACE(REPLACE({text} || '#', '.0#', '#'), '#', '')"
        checks.append(f"LENGTH({bare}) BETWEEN {sizes[0] - sizes[1]} AND {sizes[0]}")
        rest = f"SUBSTR('000' || {bare}, LENGTH({bare}) + {4 - sizes[0]})"
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=True):
        if piece == "%b":
            names = " ".join(f"WHEN '{name}' THEN {k}e0" for k, name in enumerate(_MONTHS, 1))
            fields["m"], width = f"CASE LOWER(SUBSTR({rest}, 1, 3)) {names} ELSE 0e0 END", 3
        elif piece[0] != "%":
            width = len(piece)
            checks.append(f"SUBSTR({rest}, 1, {width}) = {writer.literal(piece)}")
        elif piece[1] in "Yy" or following[:1] == "%":
            digits = f"SUBSTR({rest}, 1, {(width := FIELD_WIDTHS[piece[1]])})"
            checks.append(f"LENGTH({digits}) = {width} AND LTRIM({digits}, {_DIGITS}) = ''")
            fields[piece[1]] = _number(digits)
        else:  # One digit or two.
            length = f"LENGTH({rest}) - LENGTH(LTRIM({rest}, {_DIGITS}))"
            checks.append(f"{length} IN (1, 2)")
            fields[piece[1]] = _number(f"SUBSTR({rest}, 1, {length})")
            rest = f"LTRIM({rest}, {_DIGITS})"
            continue
        rest = f"SUBSTR({rest}, {width + 1})"
    if short := fields.get("y"):
        fields["Y"] = f"({short} + CASE WHEN {short} < 69 THEN 2000 ELSE 1900 END)"
    values, iso = [fields[part] for part in "YmdHMS"], IsoText(text)
    fits = " AND ".join([*checks, f"{rest} = ''"])
    fits = f"CASE WHEN {fits} THEN {_is_in_range(*values)} ELSE FALSE END"
    writer.require(f"({text} IS NULL OR {fits} OR {iso.is_valid(expr.type)})")
    found = f"CASE WHEN {fits} THEN {_micros(*values)} ELSE {iso.micros(expr.type)} END"
    return str(writer.verbatim(found))
