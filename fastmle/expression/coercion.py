"""Make a node into the type that an operation needs, or say why it cannot be one.

So a mistake such as comparing text with a date is found before any arithmetic.
"""

from dataclasses import replace
from typing import Any

from fastmle.expression.clocks import clock_of, time_literal
from fastmle.expression.column_types import (
    BOOLEAN,
    CATEGORY,
    INSTANT,
    INTEGER,
    LONG,
    NUMBER,
    UNKNOWN,
    ColumnType,
)
from fastmle.expression.graph import Expr, column, constant, logical, node
from fastmle.expression.levels import float32_twin, plain_level
from fastmle.expression.times import DAY, is_iso
from fastmle.expression.values import MisuseError


def one(x: Any) -> Expr:
    if not isinstance(x, Expr):
        raise MisuseError("it needs one value for each row, and was given a list.")
    return x


def is_word(x: Expr) -> bool:
    return x.is_constant and isinstance(x.value, str)


def is_category(x: Expr) -> bool:
    return x.type.kind == CATEGORY.kind


def number(x: Any) -> Expr:
    if one(x).type.is_time or (x.is_constant and is_iso(x.value)):
        raise MisuseError(
            "it needs numbers, not dates. Subtract a date for days, as in day - '2013-01-01'."
        )
    if x.is_constant and is_category(x):
        raise MisuseError(f"it needs numbers, and {x.value!r:.60} is text.")
    if is_category(x):
        return node("numbers", x)
    if x.op == "column" and x.type.kind != BOOLEAN.kind:
        return column(x.value, NUMBER)
    return x if x.type == NUMBER else node("number", x)


def days_or_number(x: Any) -> Expr:
    """Convert to a number. As in R, a date becomes its days since 1970."""
    return x / DAY if one(x).type.is_time else number(x)


def truth(x: Any) -> Expr:
    """Convert to a truth value. A number is true unless it is 0."""
    return x if one(x).type == BOOLEAN else logical("!=", number(x), 0)


def category(x: Any) -> Expr:
    if is_category(one(x)):
        return x
    if x.is_constant and not x.type.is_time:
        level = bool(x.value) if x.type == BOOLEAN else plain_level(x.value)
        return constant(level, CATEGORY)
    if x.op == "column":  # A column is read as it is held, so its codes stay exact.
        return column(x.value, replace(CATEGORY, is_declared=x.type != UNKNOWN))
    return node("factor", x, value=x.type, type=CATEGORY)


def time(x: Any, beside: ColumnType = INSTANT) -> Expr:
    if one(x).type.is_time:
        return x
    if is_word(x):
        return time_literal(x.value, beside)
    if x.op == "column" and x.type == UNKNOWN:
        return column(x.value, beside if beside.is_time else INSTANT)
    held = "text" if is_category(x) else "numbers"
    raise MisuseError(
        f"it needs dates, and this holds {held}. Convert that column to dates, or read it with "
        "date(x, format), as in date(x, '%d/%m/%Y')."
    )


def is_time(x: Expr) -> bool:
    return x.type.is_time or (x.is_constant and is_iso(x.value))


def on_one_clock(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Make two times comparable. If only one has a zone, it is read as its local clock time."""
    a, b = time(a, b.type), time(b, a.type)
    if a.type.is_zoned == b.type.is_zoned:
        return a, b
    if any(x.is_constant and x.type.is_zoned for x in (a, b)):
        raise MisuseError(
            "a time with an offset from UTC meets times that have no zone. Leave out the offset, "
            "or give the column its zone."
        )
    return clock_of(a), clock_of(b)


def _long(x: Expr) -> Expr | None:
    """Return x as an exact integer if it surely is one, or else None."""
    if x.type.is_long:
        return x
    if x.is_constant and x.type == NUMBER and x.value.is_integer() and abs(x.value) < 1e37:
        return constant(int(x.value), LONG)
    return column(x.value, LONG) if x.op == "column" and x.type in (INTEGER, UNKNOWN) else None


def both_long(a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
    if (a.type.is_long or b.type.is_long) and (first := _long(a)) and (second := _long(b)):
        return first, second
    return None


def exact(x: Expr) -> Expr:
    """Convert to a number, but keep an integer column's type, which refuses values past 2^53."""
    return x if x.op == "column" and x.type == INTEGER else number(x)


def at_thresholds(x: Expr, thresholds: Any) -> Expr:
    """Snap a column's widened float32 values to the thresholds, so that its 0.3 equals 0.3."""
    is_column = x.op in ("column", "numbers") or (x.op == "fill" and x.args[0].op == "column")
    pairs = tuple((twin, at) for at in thresholds if (twin := float32_twin(at)))
    return node("snap", x, value=pairs) if pairs and is_column else x


def alike(*values: Any) -> list[Expr]:
    """Convert the operands to one type, for an operation that picks among them."""
    exprs = [*map(one, values)]
    if timed := [x for x in exprs if x.type.is_time]:
        times = [time(x, timed[0].type) for x in exprs]
        if len({x.type.is_zoned for x in times}) > 1:
            raise MisuseError(
                "it mixes times that have a zone or an offset from UTC with times that have none. "
                "Give them all one, as in '2013-07-01T00:00Z'."
            )
        return times
    if any(map(is_category, exprs)):
        return [*map(category, exprs)]
    if all(x.type == BOOLEAN for x in exprs):
        return exprs
    longs = [*filter(None, map(_long, exprs))]
    is_long = len(longs) == len(exprs) and any(x.type.is_long for x in exprs)
    return longs if is_long else [*map(number, exprs)]


def gaps_in(x: Any) -> Expr:
    if is_category(one(x)) and not x.is_constant:
        return logical("has_no_level", x)
    return logical(
        "is_missing", number(x) if x.op == "column" and x.type in (INTEGER, UNKNOWN) else x
    )
