"""What a formula may write: each function and operator as a piece of the graph.

They settle the types, so a mistake such as comparing text with a date is found before any
arithmetic. A function's signature is the one that a formula uses. A list of constants is a tuple.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from fastmle.errors import listing
from fastmle.expression.categories import NO_LEVEL, lower_case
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
from fastmle.expression.conversion import TRUTH_TEXTS, to_number
from fastmle.expression.graph import NULL, Expr, choose, column, constant, logical, node, total
from fastmle.expression.levels import float32_twin, plain_level, read_decimal
from fastmle.expression.operations import COMPARISONS
from fastmle.expression.times import DAY, HOUR, is_iso
from fastmle.expression.values import CellError, MisuseError

LONGEST_RANGE, MOST_LISTED = 10_000, 50_000
_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


# Conversions.


def one(x: Any) -> Expr:
    if not isinstance(x, Expr):
        raise MisuseError("it needs one value for each row, and was given a list.")
    return x


def _is_word(x: Expr) -> bool:
    return x.is_constant and isinstance(x.value, str)


def _is_category(x: Expr) -> bool:
    return x.type.kind == CATEGORY.kind


def number(x: Any) -> Expr:
    if one(x).type.is_time or (x.is_constant and is_iso(x.value)):
        raise MisuseError(
            "it needs numbers, not dates. Subtract a date for days, as in day - '2013-01-01'."
        )
    if _is_word(x):
        raise MisuseError(f"it needs numbers, and {x.value!r:.60} is text.")
    if _is_category(x):
        return node("numbers", x)
    if x.op == "column" and x.type.kind != BOOLEAN.kind:
        return column(x.value, NUMBER)
    return x if x.type == NUMBER else node("number", x)


def days_or_number(x: Any) -> Expr:
    """As in R, a date is its days since 1970."""
    return x / DAY if one(x).type.is_time else number(x)


def truth(x: Any) -> Expr:
    """A number is true unless it is 0."""
    return x if one(x).type == BOOLEAN else logical("!=", number(x), 0)


def category(x: Any) -> Expr:
    if _is_category(one(x)):
        return x
    if x.is_constant and not x.type.is_time:
        level = bool(x.value) if x.type == BOOLEAN else plain_level(x.value)
        return constant(level, CATEGORY)
    if x.op == "column":  # Its values are taken as they are held, so codes stay exact.
        return column(x.value, replace(CATEGORY, is_declared=x.type != UNKNOWN))
    return node("factor", x, value=x.type, type=CATEGORY)


def time(x: Any, beside: ColumnType = INSTANT) -> Expr:
    if one(x).type.is_time:
        return x
    if _is_word(x):
        return time_literal(x.value, beside)
    if x.op == "column" and x.type == UNKNOWN:
        return column(x.value, beside if beside.is_time else INSTANT)
    held = "text" if _is_category(x) else "numbers"
    raise MisuseError(
        f"it needs dates, and this holds {held}. Convert that column to dates, or read it with "
        "date(x, format), as in date(x, '%d/%m/%Y')."
    )


def _is_time(x: Expr) -> bool:
    return x.type.is_time or (x.is_constant and is_iso(x.value))


def _on_one_clock(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Two instants stay so. Beside a time with no zone, an instant is read on its own clock."""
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
    """It as an exact integer, if it surely is one."""
    if x.type.is_long:
        return x
    if x.is_constant and x.type == NUMBER and x.value.is_integer() and abs(x.value) < 1e37:
        return constant(int(x.value), LONG)
    return column(x.value, LONG) if x.op == "column" and x.type in (INTEGER, UNKNOWN) else None


def _both_long(a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
    if (a.type.is_long or b.type.is_long) and (first := _long(a)) and (second := _long(b)):
        return first, second
    return None


def _exact(x: Expr) -> Expr:
    """A number for an operation that rounding would spoil, so an integer must not be long."""
    return x if x.op == "column" and x.type == INTEGER else number(x)


def at_thresholds(x: Expr, thresholds: Any) -> Expr:
    """A column's float32 0.3 is 0.3 here, however it has been widened."""
    is_column = x.op in ("column", "numbers") or (x.op == "fill" and x.args[0].op == "column")
    pairs = tuple((twin, at) for at in thresholds if (twin := float32_twin(at)))
    return node("snap", x, value=pairs) if pairs and is_column else x


def _alike(*values: Any) -> list[Expr]:
    """Of one type, for an operation that picks among them."""
    exprs = [*map(one, values)]
    if timed := [x for x in exprs if x.type.is_time]:
        times = [time(x, timed[0].type) for x in exprs]
        if len({x.type.is_zoned for x in times}) > 1:
            raise MisuseError(
                "it mixes times that have a zone or an offset from UTC with times that have none. "
                "Give them all one, as in '2013-07-01T00:00Z'."
            )
        return times
    if any(map(_is_category, exprs)):
        return [*map(category, exprs)]
    if all(x.type == BOOLEAN for x in exprs):
        return exprs
    longs = [*filter(None, map(_long, exprs))]
    is_long = len(longs) == len(exprs) and any(x.type.is_long for x in exprs)
    return longs if is_long else [*map(number, exprs)]


# Operators.


def _add(sign: str, a: Any, b: Any) -> Expr:
    """The difference of two times is in days, and so is a number beside a time."""
    if _is_time(one(b)) and sign == "-":
        return node("-", *_on_one_clock(one(a), b)) / DAY
    if _is_time(one(a)) or _is_time(b):
        a, b = (a, b) if _is_time(a) else (b, a)
        step = node("floor", number(b) * DAY + 0.5)  # A time is whole microseconds.
        return node(sign, a := time(a), node("finite", step), type=a.type)
    if pair := _both_long(a, b):
        return node(f"long {sign}", *pair, type=LONG)
    return node(sign, _exact(a), _exact(b))


def sum_of(signs: str, terms: Sequence[Any]) -> Expr:
    """Plain numbers make one node, so that a long sum is not deep."""
    if len(terms) == 1:
        return one(terms[0])
    if len(terms) > 2 and not any(_is_time(one(x)) or x.type.is_long for x in terms):
        pairs = zip(signs, map(_exact, terms), strict=True)
        return total([x if sign == "+" else -x for sign, x in pairs])
    found = terms[0]
    for sign, x in zip(signs[1:], terms[1:], strict=True):
        found = _add(sign, found, x)
    return one(found)


def _divide_wholly(sign: str, a: Any, b: Any) -> Expr:
    if pair := _both_long(one(a), one(b)):
        return node(f"long {sign}", *pair, type=LONG)
    if a.type.is_long:
        raise MisuseError(
            f"integers past 2^53 stay exact only if {sign} has a whole number or a column of "
            "integers on its right."
        )
    return node(sign, _exact(a), _exact(b))


def _negate(x: Any) -> Expr:
    return node("long -", constant(0, LONG), x, type=LONG) if one(x).type.is_long else -number(x)


def _read_word(word: Expr, beside: Expr) -> Expr:
    """Text that is compared with numbers or truth values."""
    if beside.type == BOOLEAN and word.value.lower() in TRUTH_TEXTS:
        return constant(TRUTH_TEXTS[word.value.lower()])
    try:
        found = read_decimal(word.value)
        if not math.isnan(value := to_number(found)):
            return constant(found if isinstance(found, int) else value)
    except CellError:
        pass
    raise MisuseError(f"it compares numbers with the text {word.value!r:.60}. Check the column.")


def _in_order(sign: str, x: Expr, other: Expr) -> Expr:
    """The alphabet would put '10' below '9', and 'high' below 'low'. So it serves only beside a
    letter or a code such as C50, and any other text needs a declared order."""
    levels = x.type.levels
    if _is_word(other) and not x.type.is_recorded:
        return logical("in_own_order", x, value=(sign, other.value))
    if x.type.ordered and other.type.ordered and other.type.levels == levels:
        return logical(sign, node("rank", x, value=levels), node("rank", other, value=levels))
    if _is_word(other) and not x.type.ordered and re.fullmatch(r"[^\W\d_][\d.]*", other.value):
        return logical("by_alphabet", x, value=(sign, other.value))
    if not (x.type.ordered and _is_word(other)):
        raise MisuseError(
            f"{sign} needs an order, and this text has none. For dates, write date(x, format). For "
            "numbers, convert the column. For levels, write factor(x, levels=c('low', 'high')), or "
            "list those that you want after `in`."
        )
    if other.value not in (texts := [*map(str, levels)]):
        raise MisuseError(f"{other.value!r:.60} is none of the levels. They are {listing(levels)}.")
    return logical(sign, node("rank", x, value=levels), texts.index(other.value))


def _compare_levels(sign: str, a: Expr, b: Expr) -> Expr:
    """Missing values that have been made a level equal nothing, and are in no order."""
    if a.is_constant:
        return constant(bool(getattr(operator, COMPARISONS[sign])(a.value, b.value)))
    if sign == "!=":
        return logical("not", _compare_levels("==", a, b))
    if sign != "==":
        found = _in_order(sign, a, b)
    else:
        found = (
            logical("among", a, value=(b.value,)) if b.is_constant else logical("same_text", a, b)
        )
    has_level = any(x.op == "fill_level" and x.args[1] is NO_LEVEL for x in (a, b))
    return logical("fill", found, False) if has_level else found


def compare(sign: str, a: Any, b: Any) -> Expr:
    if isinstance(a, tuple) or isinstance(b, tuple):
        raise MisuseError("it compares with one value. For several, write x in c(...).")
    if a.is_constant and not b.is_constant:
        return compare(_FLIPPED[sign], b, a)
    is_match, has_words = sign in ("==", "!="), _is_category(a) and _is_category(b)
    is_by_level = has_words and (is_match or a.type.ordered or not a.type.is_recorded)
    if (_is_time(a) or _is_time(b)) and not (is_by_level and not a.is_constant):
        return logical(sign, *_on_one_clock(a, b))
    if a.type == UNKNOWN and _is_category(b):
        a = category(a)
        if not is_match:  # Every row is missing, so no order is needed.
            return logical("among", a, value=())
        has_words = True
    if has_words:
        return _compare_levels(sign, a, b)
    if _is_word(a) or _is_word(b):
        a, b = (_read_word(a, b), b) if _is_word(a) else (a, _read_word(b, a))
    if pair := _both_long(a, b):
        return logical(sign, *pair)
    a, b = _exact(a), _exact(b)
    return logical(sign, at_thresholds(a, [b.value] * b.is_constant), b)


def _is_in(x: Any, choices: Any) -> Expr:
    """As in R, a missing value is in no list."""
    choices = choices if isinstance(choices, tuple) else (choices,)
    if not all(choice.is_constant for choice in choices):
        raise MisuseError("`in` needs a list of constants, such as c('a', 'b').")
    if not choices:
        return logical("and", gaps_in(x), False)
    if (_is_category(one(x)) or x.type == UNKNOWN) and not x.is_constant:
        words = tuple(category(choice).value for choice in choices)
        return logical("fill", logical("among", category(x), value=words), False)
    matches = [compare("==", x, choice) for choice in choices]
    subjects = {match.args[0] for match in matches if match.args}
    if x.is_constant or len(bare := {s.args[0] if s.op == "snap" else s for s in subjects}) > 1:
        return logical("fill", reduce(partial(logical, "or"), matches), False)
    (subject,), values = bare, tuple(match.args[1].value for match in matches)
    is_plain = not (subject.type.is_long or subject.type.is_time)
    return logical("in", at_thresholds(subject, values) if is_plain else subject, value=values)


def _range(first: Any, last: Any) -> tuple[Expr, ...]:
    ends: Any = [plain_level(end.value) if one(end).is_constant else None for end in (first, last)]
    if not all(isinstance(end, int) for end in ends) or not 0 <= ends[1] - ends[0] <= LONGEST_RANGE:
        raise MisuseError("inside a call, : needs two whole numbers, as in 1:12. Multiply with *.")
    return tuple(map(constant, range(ends[0], ends[1] + 1)))


def _trials(successes: Any, failures: Any) -> Expr:
    """Of cbind(). A negative count has none."""
    successes, failures = number(successes), number(failures)
    return choose(logical("<", node("min", successes, failures), 0), NULL, successes + failures)


def _share(successes: Any, failures: Any) -> Expr:
    trials = _trials(successes, failures)
    return choose(logical("==", trials, 0), 0, number(successes) / trials)


def _list(*items: Any) -> tuple[Expr, ...]:
    return tuple(x for item in items for x in (item if isinstance(item, tuple) else [item]))


def _of_numbers(op: str) -> Callable[..., Expr]:
    return lambda a, b: node(op, number(a), number(b))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{sign: _of_numbers(sign) for sign in "*/^"},
    **{sign: partial(_divide_wholly, sign) for sign in ("%%", "%/%")},
    **{sign: partial(compare, sign) for sign in COMPARISONS},
    "negate": _negate,
    "group": lambda x: x,
    "list": _list,
    ":": _range,
    "trials": _trials,
    "share": _share,
    "gaps": lambda *parts: total([choose(gaps_in(x), NULL, 0) for x in parts]),
    "in": _is_in,
    "not in": lambda x, choices: logical("not", _is_in(x, choices)),
    "!": lambda x: logical("not", truth(x)),
    "|": lambda a, b: logical("or", truth(a), truth(b)),
    "&": lambda a, b: logical("and", truth(a), truth(b)),
}


# Functions.


def _elementwise(op: str) -> Callable[[Any], Expr]:
    return lambda x: node(op, number(x))


def _log(x: Any, base: Any = None) -> Expr:
    if base is None:
        return node("log", number(x))
    if (base := number(base)).is_constant and base.value in (2, 10):
        return node(f"log{base.value:.0f}", number(x))
    return node("log", number(x)) / node("log", base)


def _round(x: Any, digits: Any = None) -> Expr:
    """As R 4 does: the nearer of the two candidates, as floats, and in a tie the even one."""
    places = 0.0 if digits is None else number(digits).value
    if not isinstance(places, float) or places not in range(-300, 301):
        raise MisuseError("`digits` must be a whole number.")
    x, unit = number(x), 10.0 ** abs(places)

    def scaled(value: Expr, upwards: bool) -> Expr:
        return value if not places else value * unit if upwards == (places > 0) else value / unit

    below = node("floor", scaled(x, True))
    low, high = scaled(below, False), scaled(node("ceiling", scaled(x, True)), False)
    is_even = logical("==", 2 * node("floor", below / 2), below)
    is_low = choose(
        is_even, logical("<=", x - low, high - x), logical("<", x - low, high - x), BOOLEAN
    )
    return choose(is_low, low, high)


def _extreme(op: str, x: Any, *others: Any) -> Expr:
    values = _alike(x, *others) if one(x).type.is_time else [*map(number, (x, *others))]
    return reduce(lambda a, b: node(op, a, b, type=values[0].type), values)


def _clip(x: Any, low: Any = None, high: Any = None) -> Expr:
    x = x if low is None else _extreme("max", x, low)
    x = (
        number(x)
        if high is None and low is None
        else x
        if high is None
        else _extreme("min", x, high)
    )
    if low is None or high is None or _is_time(low):
        return x
    if not (is_swapped := compare(">", number(low), number(high))).is_constant:
        return choose(is_swapped, NULL, x)
    if is_swapped.value:
        raise MisuseError("its low end is above its high end. Swap them.")
    return x


def fill(x: Any, value: Any) -> Expr:
    x, value = _alike(x, value)
    if not _is_category(x):
        return node("fill", x, value, type=x.type)
    keeps_order = value.is_constant and (value is NO_LEVEL or value.value in x.type.levels)
    kind = x.type if keeps_order else replace(CATEGORY, is_recorded=x.type.is_recorded)
    return node("fill_level", x, value, type=kind)


def _ifelse(test: Any, yes: Any, no: Any) -> Expr:
    yes, no = _alike(yes, no)
    if _is_category(yes):
        return node("pick_level", truth(test), yes, no, type=CATEGORY)
    return choose(truth(test), yes, no, yes.type)


def gaps_in(x: Any) -> Expr:
    if _is_category(one(x)) and not x.is_constant:
        return logical("has_no_level", x)
    return logical(
        "is_missing", number(x) if x.op == "column" and x.type in (INTEGER, UNKNOWN) else x
    )


def factor(x: Any, ref: Any = None, levels: Any = None) -> Expr:
    """`ref` is used later, when all the levels are known."""
    if one(x).is_constant:
        raise MisuseError("it needs a column.")
    if levels is None:
        x = category(x)
        return x if x.op == "factor" else node("factor", x, value=CATEGORY, type=x.type)
    if not isinstance(levels, tuple) or not all(isinstance(k, str | float | int) for k in levels):
        raise MisuseError("`levels` needs a list of constants, such as c('low', 'high').")
    order = tuple(level for level in dict.fromkeys(map(plain_level, levels)) if level is not None)
    chosen = node("factor", category(x), value=CATEGORY, type=CATEGORY)
    return node("with_levels", chosen, value=order, type=ColumnType("category", order, True))


def _lower(x: Any) -> Expr:
    x = category(x)
    if x.op in ("fill_level", "pick_level"):  # Row by row, only a column's text can be changed.
        *condition, first, second = x.args
        return node(x.op, *condition, _lower(first), _lower(second), type=CATEGORY)
    if x.op == "factor" and _is_category(x.args[0]):
        return _lower(x.args[0])
    return (
        constant(lower_case(x.value), CATEGORY)
        if x.is_constant
        else node("lower", x, type=CATEGORY)
    )


def _date(x: Any, format: Any) -> Expr:
    if not _is_word(one(format)) or not re.fullmatch(r"([^%]|%[YymdbBHIMSfp%])+", format.value):
        raise MisuseError(
            "`format` must be text such as '%d/%m/%Y', made of %Y %y %m %d %b %B %H %I %M %S %f %p."
        )
    parts = re.findall("%(.)", format.value)
    if not {"Y", "y"} & {*parts} or len({*parts}) < len(parts) or one(x).is_constant:
        raise MisuseError("it needs a column, and a format that has the year and no part twice.")
    return node("date", category(x), value=format.value, type=INSTANT)


def _whole_units(x: Any, unit: float) -> Expr:
    return node("floor", clock_of(time(x)) / unit)


def _remainder(x: Expr, divisor: int) -> Expr:
    return x - divisor * node("floor", x / divisor)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "I": lambda x: x,
    "offset": lambda x: number(x),
    **{
        name: _elementwise(name)
        for name in "log1p log2 log10 exp sqrt abs floor ceiling sin cos asinh".split()
    },
    "log": _log,
    "round": _round,
    "pmin": lambda x, *others: _extreme("min", x, *others),
    "pmax": lambda x, *others: _extreme("max", x, *others),
    "clip": _clip,
    "ifelse": _ifelse,
    "fill": fill,
    "is_missing": gaps_in,
    "factor": factor,
    "tolower": _lower,
    "date": _date,
    "year": lambda x: node("calendar", clock_of(time(x)), value="Y"),
    "month": lambda x: node("calendar", clock_of(time(x)), value="M"),
    "weekday": lambda x: (
        1 + _remainder(_whole_units(x, DAY) + 3, 7)
    ),  # Monday is 1, as in ISO 8601.
    "hour": lambda x: _remainder(_whole_units(x, HOUR), 24),
}
