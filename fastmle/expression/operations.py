"""Every operation on numbers and truth values: in NumPy, in Python, in SQL, and its slope.

They follow IEEE 754, with NaN for a missing value: log(0) is -inf, 1 / 0 is inf, 0 / 0 is missing,
and an overflow is infinite. A missing argument gives a missing result unless `sees_missing` is set.
Categories and times have their operations in `categories` and `clocks`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fastmle.expression.graph import FOLDERS, Expr, choose, logical, node
from fastmle.expression.values import LARGEST_EXACT, absent, is_absent

NAN = math.nan


@dataclass(frozen=True)
class Operation:
    """One operation in every writer. `array` and `scalar` take any `value` of the node first."""

    array: Callable[..., Any] | None = None
    scalar: Callable[..., Any] | None = None
    # A template, or a function of the writer and the node. It gives NULL for an infinite result.
    sql: Any = None
    sql_with_infinity: str | None = None  # Used where a later step can tell inf from missing.
    # Takes the node and its arguments. Gives the derivative in each argument, or None for none.
    partials: Callable[..., Sequence[Any]] | None = None
    # If the operation picks one of two arguments, this takes the node. It gives the condition
    # for picking the first, and the places of the two.
    picks: Callable[[Expr], tuple[Expr, int, int]] | None = None
    sees_missing: bool = False
    # The places of the arguments whose infinity may give a finite result.
    sees_infinity: tuple[int, ...] = ()
    is_finite: bool = False  # Whether an infinite argument gives a missing result.
    # These rewrite the node in other operations: for both Python and SQL, or for SQL alone.
    expand: Callable[[Expr], Expr] | None = None
    expand_for_sql: Callable[[Expr], Expr] | None = None


OPERATIONS: dict[str, Operation] = {}


def define(name: str, *functions: Any, **traits: Any) -> None:
    OPERATIONS[name] = operation = Operation(*functions, **traits)
    if operation.scalar:
        FOLDERS[name] = operation.scalar


def _like_numpy(function: Callable[..., Any], array: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function to fall back on slower NumPy, where Python raises instead of inf or NaN."""

    def scalar(*args: Any) -> Any:
        try:
            return function(*args)
        except (ValueError, ArithmeticError):
            with np.errstate(all="ignore"):
                return float(array(*map(np.float64, args)))

    return scalar


def define_numeric(name: str, array: Any, scalar: Any, *sql: Any, **traits: Any) -> None:
    """Define an operation whose scalar function, from `math`, may raise."""
    define(name, array, _like_numpy(scalar, array), *sql, **traits)


def _with_gaps(is_true: Any, *arguments: Any) -> Any:
    gaps = [is_absent(a) for a in arguments if np.asarray(a).dtype.kind in "fO"]
    if not any(mask.any() for mask in gaps):
        return np.asarray(is_true, bool)
    return np.where(reduce(operator.or_, gaps), np.nan, np.asarray(is_true, bool))


# Arithmetic.


def _power(a: Any, b: Any) -> Any:
    """Return a**b, but missing for NaN^0 and 1^NaN, which IEEE 754 makes 1."""
    result = a**b
    return (
        result if np.ndim(b) == 0 and abs(b) > 0 else np.where((a != a) | (b != b), np.nan, result)
    )


def _power_in_sql(writer: Any, expr: Expr) -> str:
    """Write a guarded POWER, as PostgreSQL fails the whole query if a power is not finite."""
    exponent = expr.args[1]
    if exponent.is_constant and exponent.value in range(1, 26):
        return "POWER({0}, {1})"
    size, infinite = "{1} * LN(ABS({0}))", "{inf}" if writer.keeps_infinity else "NULL"
    return (
        "CASE WHEN {0} = 0 THEN CASE WHEN {1} > 0 THEN 0e0 WHEN {1} = 0 THEN 1e0 "
        f"WHEN {{1}} < 0 THEN {infinite} END WHEN {{0}} < 0 AND {{1}} <> FLOOR({{1}}) THEN NULL "
        f"WHEN {size} < -708 THEN 0e0 WHEN {size} < 709.78 THEN POWER({{0}}, {{1}}) "
        f"WHEN {size} > 0 THEN POWER(SIGN({{0}}), {{1}}) * {infinite} END"
    )


def _floor_and_remainder(expr: Expr) -> tuple[Expr, Expr]:
    """Match NumPy's divmod, even where a / b rounds up to a whole number, as 1 / 0.1 does.

    b is split into two halves of 26 bits (Veltkamp), so that q * b is subtracted exactly.
    """
    a, b = expr.args
    quotient, scaled = node("floor", a / b), b * (2.0**27 + 1)
    high = scaled - (scaled - b)
    rest = a - quotient * high
    rest = rest if high is b else rest - quotient * (b - high)
    is_over = node("number", logical("<", rest * node("sign", b), 0))
    return quotient - is_over, rest + is_over * b


def _by_finite(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(a, np.where(np.isinf(b) | (b == 0), np.nan, b))


def _remainder(a: Any, b: Any) -> Any:
    is_exact = np.min(a, initial=0) > -LARGEST_EXACT and np.max(a, initial=0) < LARGEST_EXACT
    return np.mod(a if is_exact else np.where(np.abs(a) < LARGEST_EXACT, a, np.nan), b)


define(
    "+",
    lambda *terms: reduce(np.add, terms),
    lambda *terms: reduce(operator.add, terms),
    lambda writer, expr: writer.joined([f"{{{k}}}" for k in range(len(expr.args))], "+"),
    partials=lambda expr, *terms: [1.0] * len(terms),
)
define("-", np.subtract, operator.sub, "({0} - {1})", partials=lambda expr, a, b: (1.0, -1.0))
define("negate", np.negative, operator.neg, "(- {0})", partials=lambda expr, x: [-1.0])
define("*", np.multiply, operator.mul, "({0} * {1})", partials=lambda expr, a, b: (b, a))
define_numeric(
    "/",
    lambda a, b: a / (b + 0.0),  # No database keeps the sign of a zero.
    operator.truediv,
    lambda writer, expr: (
        "({0} / {1})"
        if expr.args[1].is_constant and expr.args[1].value
        else "CASE WHEN {1} = 0 THEN {0} * {inf} ELSE {0} / {1} END"
        if writer.keeps_infinity
        else "({0} / NULLIF({1}, 0))"
    ),
    partials=lambda expr, a, b: (1 / b, -expr / b),
    sees_infinity=(1,),
)
define_numeric(
    "^",
    _power,
    lambda a, b: math.pow(a, b) if a == a and b == b else NAN,
    _power_in_sql,
    partials=lambda expr, a, b: (b * node("^", a, b - 1), expr * node("log", a)),
    sees_infinity=(0, 1),
)
# Past 2^53 a float has lost the digits that a remainder is made of, so the result is missing.
define_numeric(
    "%%",
    _by_finite(_remainder),
    lambda a, b: NAN if math.isinf(b) or abs(a) >= LARGEST_EXACT else a % b,
    partials=lambda expr, a, b: (1.0, -node("%/%", a, b)),
    expand_for_sql=lambda expr: choose(
        logical("<", node("abs", expr.args[0]), LARGEST_EXACT),
        node("finite", _floor_and_remainder(expr)[1]),
        NAN,
    ),
    is_finite=True,
)
define_numeric(
    "%/%",
    _by_finite(np.floor_divide),
    lambda a, b: NAN if math.isinf(b) else a // b,
    expand_for_sql=lambda expr: node("finite", _floor_and_remainder(expr)[0]),
    is_finite=True,
)
# A product that is 0 if either factor is, so that a constant part adds nothing to a slope.
define(
    "chain",
    lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    lambda a, b: a * b if a and b else 0.0,
    partials=lambda expr, a, b: (b, a),
)

# Integers that a float64 would round. NumPy's integers would overflow, so sums use Python's.


def _long(function: Callable[[Any, Any], Any], divides: bool) -> Callable[[Any, Any], Any]:
    def array(a: Any, b: Any) -> Any:
        if divides and np.ndim(b) == 0 and 0 < b < 2**63 and np.asarray(a).dtype.itemsize == 8:
            return function(a, b)
        a, b = np.asarray(a, object), np.asarray(b, object)
        return function(a, np.where(b == 0, np.nan, b) if divides else b)

    return array


def _long_quotient(writer: Any, expr: Expr) -> str:
    templates = {"sqlite": "({} / {})", "duckdb": "({} // {})", "postgres": "DIV({}, {})"}
    template = writer.by_dialect(templates, "each database divides long integers in its own way")
    return str(template.format(f"({{0}} - {_LONG_REMAINDER})", "NULLIF({1}, 0)"))


_LONG_REMAINDER = "(({0} % NULLIF({1}, 0) + {1}) % NULLIF({1}, 0))"
define("long +", _long(np.add, False), operator.add, "({0} + {1})", partials=lambda *_: (1.0, 1.0))
define(
    "long -",
    _long(np.subtract, False),
    operator.sub,
    "({0} - {1})",
    partials=lambda *_: (1.0, -1.0),
)
define(
    "long %%",
    _long(np.mod, True),
    lambda a, b: a % b if b else NAN,
    _LONG_REMAINDER,
    partials=lambda *_: (1.0, None),
)
define("long %/%", _long(np.floor_divide, True), lambda a, b: a // b if b else NAN, _long_quotient)
# A truth value or a long integer as a float.
define(
    "number",
    lambda x: np.asarray(x, np.float64),
    float,
    lambda writer, expr: (
        "CAST({0} AS DOUBLE PRECISION)"
        if expr.args[0].type.is_long
        else "CAST(CAST({0} AS INTEGER) AS DOUBLE PRECISION)"
    ),
    partials=lambda expr, x: [1.0],
)

# Functions of one number.


def _log_in_base(base: float) -> Callable[[Expr], Expr]:
    """Make a logarithm exact at powers of the base. LN(1000) / LN(10) falls short of 3, which a
    floor or a threshold would show."""

    def expand(expr: Expr) -> Expr:
        rough = node("log", x := expr.args[0]) / math.log(base)
        nearest = node("floor", rough + 0.5)
        return choose(logical("==", node("^", base, nearest), x), nearest, rough)

    return expand


def _logarithm(cases: str, edge: int) -> tuple[str, str]:
    return f"CASE {cases} END", f"CASE {cases} WHEN {{0}} = {edge} THEN -{{inf}} END"


def _exp_in_sql(writer: Any, expr: Expr) -> str:
    """Write a guarded EXP, as PostgreSQL fails the whole query on an overflow or an underflow."""
    beyond = " WHEN {0} > 0 THEN {inf}" * writer.keeps_infinity
    return f"CASE WHEN {{0}} < -708 THEN 0e0 WHEN {{0}} < 709.78 THEN EXP({{0}}){beyond} END"


def _rounding(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: float(function(x))


define_numeric(
    "exp", np.exp, math.exp, _exp_in_sql, partials=lambda expr, x: [expr], sees_infinity=(0,)
)
define_numeric(
    "log",
    np.log,
    math.log,
    *_logarithm("WHEN {0} > 0 THEN LN({0})", 0),
    partials=lambda expr, x: [1 / x],
)
define_numeric(
    "log1p",
    np.log1p,
    math.log1p,
    # 1 + x would lose a small x.
    *_logarithm(
        "WHEN ABS({0}) < 0.5 THEN 2 * ATANH({0} / (2 + {0})) WHEN {0} > -1 THEN LN(1 + {0})", -1
    ),
    partials=lambda expr, x: [1 / (1 + x)],
)
for _base in 2, 10:
    define_numeric(
        f"log{_base}",
        getattr(np, f"log{_base}"),
        getattr(math, f"log{_base}"),
        partials=lambda expr, x, base=_base: [1 / (x * math.log(base))],
        expand_for_sql=_log_in_base(_base),
    )
define_numeric(
    "sqrt",
    np.sqrt,
    math.sqrt,
    "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    partials=lambda expr, x: [0.5 / expr],
)
define("abs", np.abs, abs, "ABS({0})", partials=lambda expr, x: [node("sign", x)])
define(
    "sign",
    np.sign,
    lambda x: x if x != x else float((x > 0) - (x < 0)),
    "CAST(SIGN({0}) AS DOUBLE PRECISION)",
    sees_infinity=(0,),
)
define_numeric("floor", np.floor, _rounding(math.floor), "FLOOR({0})")
define_numeric("ceiling", np.ceil, _rounding(math.ceil), "CEIL({0})")
define_numeric(
    "sin", np.sin, math.sin, "SIN({0})", partials=lambda expr, x: [node("cos", x)], is_finite=True
)
define_numeric(
    "cos", np.cos, math.cos, "COS({0})", partials=lambda expr, x: [-node("sin", x)], is_finite=True
)
define_numeric(
    "asinh",
    np.arcsinh,
    math.asinh,
    "ASINH({0})",
    partials=lambda expr, x: [1 / node("sqrt", x * x + 1)],
)
define(
    "finite",
    lambda x: np.where(np.isinf(x), np.nan, x),
    lambda x: NAN if math.isinf(x) else x,
    "{0}",
    partials=lambda expr, x: [1.0],
    is_finite=True,
)


def _snap(pairs: Sequence[tuple[float, float]], x: Any) -> Any:
    for twin, decimal in pairs:
        if (is_twin := x == twin).any():
            x = np.where(is_twin, decimal, x)
    return x


# The node's value holds pairs of a `float32_twin` and the decimal that replaces it.
define(
    "snap",
    _snap,
    lambda pairs, x: next((decimal for twin, decimal in pairs if x == twin), x),
    lambda writer, expr: "CASE {{0}} {} ELSE {{0}} END".format(
        " ".join("WHEN {} THEN {}".format(*map(writer.literal, pair)) for pair in expr.value)
    ),
    partials=lambda expr, x: [1.0],
)

# Comparisons and logic, which has R's three values.

COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def _define_comparison(sign: str, compare: Callable[[Any, Any], Any]) -> None:
    define(
        sign,
        lambda a, b: _with_gaps(compare(a, b), a, b),
        lambda a, b: float(compare(a, b)) if a == a and b == b else NAN,
        f"({{0}} {sign.replace('==', '=').replace('!=', '<>')} {{1}})",
        sees_infinity=(0, 1),
    )


for _sign, _name in COMPARISONS.items():
    _define_comparison(_sign, getattr(operator, _name))


def _either(a: Any, b: Any) -> Any:
    is_true = (a == 1) | (b == 1)
    found = _with_gaps(is_true, a, b)
    return found if found.dtype == bool else np.where(is_true, 1.0, found)


define("not", lambda x: _with_gaps(x == 0, x), lambda x: 1.0 - x, "(NOT {0})")
define("or", _either, lambda a, b: 1.0 if 1 in (a, b) else a + b, "({0} OR {1})", sees_missing=True)
define(
    "and",
    lambda a, b: _with_gaps((none := _either(*(_with_gaps(x == 0, x) for x in (a, b)))) == 0, none),
    lambda a, b: 0.0 if 0 in (a, b) else a * b,
    "({0} AND {1})",
    sees_missing=True,
)
define(
    "is_missing",
    absent,
    lambda x: float(x is None or x != x),
    "({0} IS NULL)",
    sees_missing=True,
    sees_infinity=(0,),
)


def _is_in(choices: Sequence[Any], x: np.ndarray) -> np.ndarray:
    if x.dtype == float:
        return np.isin(x, choices)
    return np.asarray(np.frompyfunc({*choices}.__contains__, 1, 1)(x), bool)  # Long integers.


# The node's value lists the numbers to match. As in R, a missing value is in no list.
define(
    "in",
    _is_in,
    lambda choices, x: float(x in choices),
    lambda writer, expr: (
        f"COALESCE({{0}} IN ({', '.join(map(writer.literal, expr.value))}), FALSE)"
    ),
    sees_missing=True,
    sees_infinity=(0,),
)

# Operations that pick one of their arguments.


def _pick(condition: Any, yes: Any, no: Any) -> Any:
    if any(isinstance(x, int) or np.asarray(x).dtype.kind in "iuO" for x in (yes, no)):
        yes, no = np.asarray(yes, object), np.asarray(no, object)  # Long integers stay exact.
    picked, gaps = np.where(condition == 1, yes, no), is_absent(condition)
    return np.where(gaps, np.nan, picked) if gaps.any() else picked


def _extreme(sign: str) -> dict[str, Any]:
    """Return the traits of min or max, for `define`. A tie goes to the first argument."""

    def sql(writer: Any, expr: Expr) -> str:
        if expr.args[1].is_constant:
            return f"CASE WHEN {{1}} {sign} {{0}} THEN {{1}} ELSE {{0}} END"
        return f"CASE {{1}} {sign} {{0}} WHEN TRUE THEN {{1}} WHEN FALSE THEN {{0}} END"

    return {
        "sql": sql,
        "picks": lambda expr: (logical(f"{sign}=", *expr.args), 0, 1),
        "sees_infinity": (0, 1),
    }


define(
    "if",
    _pick,
    lambda condition, yes, no: yes if condition == 1 else no if condition == 0 else NAN,
    "CASE {0} WHEN TRUE THEN {1} WHEN FALSE THEN {2} END",
    picks=lambda expr: (expr.args[0], 1, 2),
    sees_missing=True,
)
define(
    "fill",
    lambda x, other: _pick(is_absent(x), other, x),
    lambda x, other: other if x != x else x,
    "COALESCE({0}, {1})",
    picks=lambda expr: (logical("is_missing", expr.args[0]), 1, 0),
    sees_missing=True,
    sees_infinity=(0, 1),
)
define("min", np.minimum, lambda a, b: b if b < a or b != b else a, **_extreme("<"))
define("max", np.maximum, lambda a, b: b if b > a or b != b else a, **_extreme(">"))
