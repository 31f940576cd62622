"""A formula's operators as pieces of the graph. A list of constants is a tuple of nodes."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from fastmle.errors import listing
from fastmle.expression.coercion import (
    at_thresholds,
    both_long,
    category,
    exact,
    gaps_in,
    is_category,
    is_time,
    is_word,
    number,
    on_one_clock,
    one,
    time,
    truth,
)
from fastmle.expression.column_types import (
    BOOLEAN,
    LONG,
    NUMBER,
    UNKNOWN,
)
from fastmle.expression.conversion import TRUTH_TEXTS, to_number
from fastmle.expression.graph import NO_LEVEL, NULL, Expr, choose, constant, logical, node, total
from fastmle.expression.levels import plain_level, read_decimal
from fastmle.expression.operations import COMPARISONS
from fastmle.expression.syntax import LONGEST_RANGE
from fastmle.expression.times import DAY
from fastmle.expression.values import CellError, MisuseError

_SORTS_AS_TEXT = re.compile(r"[^\W\d_][\d.]*|\d{4}-\d\d|\d\d:\d\d(:\d\d)?")
_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def _add(sign: str, a: Any, b: Any) -> Expr:
    """Add or subtract. The difference of two times is in days, and so is a number beside a time."""
    if is_time(one(b)) and sign == "-":
        return node("-", *on_one_clock(one(a), b)) / DAY
    if is_time(one(a)) or is_time(b):
        a, b = (a, b) if is_time(a) else (b, a)
        step = node("floor", number(b) * DAY + 0.5)  # A time is whole microseconds.
        return node(sign, a := time(a), node("finite", step), type=a.type)
    if pair := both_long(a, b):
        return node(f"long {sign}", *pair, type=LONG)
    return node(sign, exact(a), exact(b))


def sum_of(signs: str, terms: Sequence[Any]) -> Expr:
    """Add signed terms. Plain numbers make one node, so that a long sum is not deep."""
    if len(terms) == 1:
        return one(terms[0])
    if len(terms) > 2 and not any(is_time(one(x)) or x.type.is_long for x in terms):
        pairs = zip(signs, map(exact, terms), strict=True)
        return total([x if sign == "+" else -x for sign, x in pairs])
    found = terms[0]
    for sign, x in zip(signs[1:], terms[1:], strict=True):
        found = _add(sign, found, x)
    return one(found)


def _divide_wholly(sign: str, a: Any, b: Any) -> Expr:
    if pair := both_long(one(a), one(b)):
        return node(f"long {sign}", *pair, type=LONG)
    if a.type.is_long:
        raise MisuseError(
            f"integers past 2^53 stay exact only if {sign} has a whole number or a column of "
            "integers on its right."
        )
    return node(sign, exact(a), exact(b))


def _negate(x: Any) -> Expr:
    return node("long -", constant(0, LONG), x, type=LONG) if one(x).type.is_long else -number(x)


def _read_word(word: Expr, beside: Expr) -> Expr:
    """Read text as a number, for comparison with numbers or truth values."""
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
    """Compare a category by order. Text needs a declared order, as the alphabet would put '10'
    below '9', and 'high' below 'low'. The alphabet serves only beside a letter, a code such as C50,
    an ISO month or a time of day."""
    levels = x.type.levels
    if is_word(other) and not x.type.is_recorded:
        return logical("in_own_order", x, value=(sign, other.value))
    if x.type.ordered and other.type.ordered and other.type.levels == levels:
        return logical(sign, node("rank", x, value=levels), node("rank", other, value=levels))
    if is_word(other) and not x.type.ordered and _SORTS_AS_TEXT.fullmatch(other.value):
        return logical("by_alphabet", x, value=(sign, other.value))
    if not (x.type.ordered and is_word(other)):
        raise MisuseError(
            f"{sign} needs an order, and this text has none. For dates, write date(x, format). For "
            "numbers, convert the column. For levels, write factor(x, levels=c('low', 'high')), or "
            "list those that you want after `in`."
        )
    if other.value not in (texts := [*map(str, levels)]):
        raise MisuseError(f"{other.value!r:.60} is none of the levels. They are {listing(levels)}.")
    return logical(sign, node("rank", x, value=levels), texts.index(other.value))


def _compare_levels(sign: str, a: Expr, b: Expr) -> Expr:
    """Compare categories. The level of missing values equals nothing, and is in no order."""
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
    if a.type.ordered and b.is_constant and b.type == NUMBER and sign not in ("==", "!="):
        levels = a.type.levels  # Numbers that are declared in another order follow that.
        if not all(isinstance(level, int | float) for level in levels) or [*levels] != sorted(
            levels
        ):
            b = constant(str(plain_level(b.value)))
    is_match, has_words = sign in ("==", "!="), is_category(a) and is_category(b)
    is_by_level = has_words and (is_match or a.type.ordered or not a.type.is_recorded)
    if (is_time(a) or is_time(b)) and not (is_by_level and not a.is_constant):
        return logical(sign, *on_one_clock(a, b))
    if a.type == UNKNOWN and is_category(b):
        a = category(a)
        if not is_match:  # Every row is missing, so no order is needed.
            return logical("among", a, value=())
        has_words = True
    if has_words:
        return _compare_levels(sign, a, b)
    if is_word(a) or is_word(b):
        a, b = (_read_word(a, b), b) if is_word(a) else (a, _read_word(b, a))
    if pair := both_long(a, b):
        return logical(sign, *pair)
    a, b = exact(a), exact(b)
    return logical(sign, at_thresholds(a, [b.value] * b.is_constant), b)


def _is_in(x: Any, choices: Any) -> Expr:
    """Test whether x is among the constant choices. As in R, a missing value is in no list."""
    choices = choices if isinstance(choices, tuple) else (choices,)
    if not all(choice.is_constant and choice.value is not None for choice in choices):
        raise MisuseError("`in` needs a list of constants, such as c('a', 'b').")
    if not choices:
        return logical("and", gaps_in(x), False)
    if (is_category(one(x)) or x.type == UNKNOWN) and not x.is_constant:
        words = tuple(category(choice).value for choice in choices)
        return logical("fill", logical("among", category(x), value=words), False)
    if any(is_category(choice) and not is_word(choice) for choice in choices):
        raise MisuseError("`in` needs a list of constants, such as c('a', 'b').")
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
    """Count the trials of cbind(). The result is missing if either count is negative."""
    successes, failures = number(successes), number(failures)
    return choose(logical("<", node("min", successes, failures), 0), NULL, successes + failures)


def _share(successes: Any, failures: Any) -> Expr:
    trials = _trials(successes, failures)
    return choose(logical("==", trials, 0), 0, number(successes) / trials)


def _censored(y: Any, lower: Any, upper: Any) -> Expr:
    """Clip y to exactly its limits. The result is missing unless `lower` is below `upper`."""
    y, lower, upper = map(number, (y, lower, upper))
    within = choose(compare("<=", y, lower), lower, choose(compare(">=", y, upper), upper, y))
    return choose(logical("<", lower, upper), within, NULL)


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
    "censored": _censored,
    "gaps": lambda *parts: total([choose(gaps_in(x), NULL, 0) for x in parts]),
    "in": _is_in,
    "not in": lambda x, choices: logical("not", _is_in(x, choices)),
    "!": lambda x: logical("not", truth(x)),
    "|": lambda a, b: logical("or", truth(a), truth(b)),
    "&": lambda a, b: logical("and", truth(a), truth(b)),
}
