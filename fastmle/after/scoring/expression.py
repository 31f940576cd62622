"""The few operations that a model comes to. Each has its SQL and its Python side by side.

A missing value is NULL in one and NaN in the other, and a truth value is the number 0 or 1.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Expression(NamedTuple):
    """Beside those of `OPERATIONS`, there are these.

    - constant, number, raw: `value` is a constant, or a column's name.
    - sum: of the arguments.
    - lookup: the first argument's place in the levels of `value` picks from the others. The last is
      for a missing one.
    - steps: the first argument's interval among the rising edges of `value` picks from the others.
    - polynomial: in its argument, with the coefficients of `value` from the lowest power up.
    - unseen: 0 if its argument is 0. Else the fit says nothing of the row, and `value` tells why.
    """

    op: str
    args: tuple["Expression", ...] = ()
    value: Any = None


def constant(value: Any) -> Expression:
    return Expression("constant", value=value if isinstance(value, str) else float(value))


def call(op: str, *args: Any) -> Expression:
    return Expression(
        op, tuple(its if isinstance(its, Expression) else constant(its) for its in args)
    )


def total(terms: Sequence[Expression]) -> Expression:
    return terms[0] if len(terms) == 1 else call("sum", *terms) if terms else constant(0)


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return True


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], float]:
    return lambda a, b: math.nan if is_missing(a) or is_missing(b) else float(function(a, b))


def exp(x: float) -> float:
    return math.inf if x > 709.7 else math.exp(x)


def _power(a: float, b: float) -> float:
    try:
        return math.pow(a, b) + 0 * (a + b)
    except (ValueError, OverflowError):
        return math.nan


def _digits(date: Any, first: float, count: float) -> float:
    if is_missing(date):
        return math.nan
    return float(str(date)[int(first) - 1 : int(first + count) - 1] or 0)


def _fraction(date: Any) -> float:
    return float(match[0]) if (match := re.match(r"\.\d+", str(date)[19:])) else 0.0


def as_double(sql: str) -> str:
    return f"CAST({sql} AS DOUBLE PRECISION)"


_TEXT = "CAST({0} AS VARCHAR)"
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "-": ("({0} - {1})", operator.sub),
    "*": ("({0} * {1})", operator.mul),
    "/": ("({0} / NULLIF({1}, 0))", lambda a, b: a / b if b else math.nan),
    "^": ("POWER({0}, {1})", _power),
    "floor": ("FLOOR({0})", lambda x: x // 1),
    "exp": ("EXP({0})", exp),
    "abs": ("ABS({0})", abs),
    "log": ("CASE WHEN {0} > 0 THEN LN({0}) END", lambda x: math.log(x) if x > 0 else math.nan),
    "sqrt": (
        "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
        lambda x: math.sqrt(x) if x >= 0 else math.nan,
    ),
    "if": (
        "CASE {0} <> 0 WHEN TRUE THEN {1} WHEN FALSE THEN {2} END",
        lambda c, a, b: c if c != c else a if c else b,
    ),
    "fill": ("COALESCE({0}, {1})", lambda a, b: b if is_missing(a) else a),
    "is_missing": (as_double("({0} IS NULL)"), lambda x: float(is_missing(x))),
    "|": (
        as_double("({0} <> 0 OR {1} <> 0)"),
        lambda a, b: 1.0 if abs(a) > 0 or abs(b) > 0 else a + b,
    ),
    "text": (_TEXT, lambda x: x if is_missing(x) else str(x)),
    # Dates are read from their ISO text, which is the one way that databases share.
    "digits": (
        as_double(f"('0' || SUBSTR({_TEXT}, CAST({{1}} AS INTEGER), CAST({{2}} AS INTEGER)))"),
        _digits,
    ),
    "fraction": (
        f"CASE SUBSTR({_TEXT}, 20, 1) WHEN '.' THEN {as_double(f'SUBSTR({_TEXT}, 20)')} ELSE 0 END",
        _fraction,
    ),
    **{
        sign: (
            as_double(f"({{0}} {sign.replace('==', '=')} {{1}})"),
            _comparison(getattr(operator, name)),
        )
        for sign, name in _COMPARISONS.items()
    },
}
