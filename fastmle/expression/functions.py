"""A formula's functions as pieces of the graph. Each signature is the one that a formula uses."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

from fastmle.expression import categories  # noqa: F401  It defines operations.
from fastmle.expression.clocks import clock_of
from fastmle.expression.coercion import (
    alike,
    category,
    gaps_in,
    is_category,
    is_time,
    is_word,
    number,
    one,
    time,
    truth,
)
from fastmle.expression.column_types import (
    BOOLEAN,
    CATEGORY,
    INSTANT,
    ColumnType,
)
from fastmle.expression.graph import NO_LEVEL, NULL, ZERO, Expr, choose, constant, logical, node
from fastmle.expression.levels import lower_case, plain_level
from fastmle.expression.operators import OPERATORS, compare
from fastmle.expression.times import DAY, HOUR
from fastmle.expression.values import MisuseError


def _elementwise(op: str) -> Callable[[Any], Expr]:

    def function(x: Any) -> Expr:
        if one(x).type.is_long and op == "abs":  # Hashes are often split by abs(id) %% 10.
            return choose(compare("<", x, ZERO), OPERATORS["negate"](x), x, x.type)
        return x if x.type.is_long and op in ("floor", "ceiling") else node(op, number(x))

    return function


def _log(x: Any, base: Any = None) -> Expr:
    if base is None:
        return node("log", number(x))
    if (base := number(base)).is_constant and base.value in (2, 10):
        return node(f"log{base.value:.0f}", number(x))
    return node("log", number(x)) / node("log", base)


def _round(x: Any, digits: Any = None) -> Expr:
    """Round as R 4 does: to the nearer of two candidates, as floats, or in a tie the even one."""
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
    values = (
        alike(x, *others)
        if any(one(v).type.is_time for v in (x, *others))
        else [*map(number, (x, *others))]
    )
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
    if low is None or high is None or is_time(low):
        return x
    if not (is_swapped := compare(">", number(low), number(high))).is_constant:
        return choose(is_swapped, NULL, x)
    if is_swapped.value:
        raise MisuseError("its low end is above its high end. Swap them.")
    return x


def fill(x: Any, value: Any) -> Expr:
    x, value = alike(x, value)
    if x.is_constant:
        raise MisuseError("it needs a column.")
    if not is_category(x):
        return node("fill", x, value, type=x.type)
    keeps_order = value.is_constant and (value is NO_LEVEL or value.value in x.type.levels)
    kind = x.type if keeps_order else replace(CATEGORY, is_recorded=x.type.is_recorded)
    return node("fill_level", x, value, type=kind)


def _ifelse(test: Any, yes: Any, no: Any) -> Expr:
    yes, no = alike(yes, no)
    if is_category(yes):
        return node("pick_level", truth(test), yes, no, type=CATEGORY)
    return choose(truth(test), yes, no, yes.type)


def factor(x: Any, ref: Any = None, levels: Any = None) -> Expr:
    """Make x a category. `ref` is used later, when all the levels are known."""
    if one(x).is_constant:
        raise MisuseError("it needs a column.")
    if levels is None:
        x = category(x)
        return (
            x
            if x.op == "factor"
            else node("factor", x, value=CATEGORY, type=replace(x.type, is_declared=True))
        )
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
    if x.op == "factor" and is_category(x.args[0]):
        return _lower(x.args[0])
    return (
        constant(lower_case(x.value), CATEGORY)
        if x.is_constant
        else node("lower", x, type=CATEGORY)
    )


def _date(x: Any, format: Any) -> Expr:
    if not is_word(one(format)) or not re.fullmatch(r"([^%]|%[YymdbBHIMSfp%])+", format.value):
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
