"""Arithmetic, comparisons and logic inside a call, with R's rules for missing values."""

import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from fastmle.data.formula.values import (
    DAY,
    MisuseError,
    absent,
    as_dates,
    as_numbers,
    from_days,
    is_date,
    is_truth,
    to_days,
    truths,
)
from fastmle.data.readers.spelling import why_no_clear_match
from fastmle.data.readers.table import Coded, plain_level

_LONGEST_RANGE = 10_000


def _arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return function(as_numbers(a), as_numbers(b))


def _add(sign: int, a: Any, b: Any) -> Any:
    """The difference of two dates is in days, and so is a number beside a date."""
    if is_date(b) and sign < 0:
        return (as_dates(a) - as_dates(b)) / DAY
    if is_date(a):
        return from_days(to_days(a) + sign * as_numbers(b))
    return _arithmetic(np.add if sign > 0 else np.subtract, a, b)


def _is_words(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Coded) and not is_truth(value))


def _require_clear_match(column: Coded, words: Collection[str]) -> None:
    if cause := why_no_clear_match(column, words):
        raise MisuseError(cause)


def _compare_levels(function: Callable[[Any, Any], Any], column: Coded, word: str) -> Any:
    """Levels are compared as text or, if they have a declared order, by that."""
    texts = [None if level is None else str(level) for level in column.levels]
    if function in (operator.eq, operator.ne):
        _require_clear_match(column, [word])
        results = [function(text, word) for text in texts]
    elif column.declared and word in texts:
        results = [function(k, texts.index(word)) for k in range(len(texts))]
    else:
        results = [text is not None and function(text, word) for text in texts]
    return truths(column.lookup(results, False, bool), column.codes < 0)


def _texts(column: Coded) -> np.ndarray:
    return column.lookup([*map(str, column.levels)], "", str)


def _compare(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if isinstance(a, tuple) or isinstance(b, tuple):
        raise MisuseError("it compares with one value. For several, write x in c(...).")
    if (is_date(a) and is_date(b)) or any(not _is_words(v) and is_date(v) for v in (a, b)):
        a, b = as_dates(a), as_dates(b)
    elif isinstance(a, Coded) and isinstance(b, str):
        return _compare_levels(function, a, b)
    elif isinstance(a, str) and isinstance(b, Coded):
        flipped = {operator.lt: operator.gt, operator.le: operator.ge}
        flipped |= {after: before for before, after in flipped.items()}
        return _compare_levels(flipped.get(function, function), b, a)
    elif isinstance(a, Coded) and isinstance(b, Coded) and function in (operator.eq, operator.ne):
        return truths(function(_texts(a), _texts(b)), (a.codes < 0) | (b.codes < 0))
    elif isinstance(a, str) or isinstance(b, str):
        a, b = (_read_number(v) if isinstance(v, str) else v for v in (a, b))
        return _compare(function, a, b)
    else:
        # NumPy compares two integers exactly, and a float32 with a constant as a float32.
        a, b = (as_numbers(v) if isinstance(v, Coded) else v for v in (a, b))
    return truths(function(a, b), absent(a) | absent(b))


def _read_number(text: str) -> Any:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise MisuseError(
            f"it compares numbers with the text {text!r}. Check the column."
        ) from None


def _is_true(value: Any) -> np.ndarray:
    return np.asarray(value.codes == 1 if isinstance(value, Coded) else value)


def _is_in(value: Any, choices: Any) -> Any:
    """As in R, a missing value is in no list."""
    choices = choices if isinstance(choices, tuple) else (choices,)
    if not all(isinstance(choice, str | float | int) for choice in choices):
        raise MisuseError("`in` needs a list of constants, such as c('a', 'b').")
    if isinstance(value, Coded) and all(isinstance(choice, str) for choice in choices):
        _require_clear_match(value, wanted := dict.fromkeys(choices))
        return value.lookup([k is not None and str(k) in wanted for k in value.levels], False, bool)
    if isinstance(value, Coded):  # The words are checked together, and not one by one.
        _require_clear_match(value, [choice for choice in choices if isinstance(choice, str)])
        value = replace(value, is_chosen=True)
    return reduce(
        operator.or_, (_is_true(_compare(operator.eq, value, c)) for c in choices), np.False_
    )


def _logical(value: Any) -> tuple[Any, Any]:
    """Where it is true, and where it is missing. A number is true unless it is 0."""
    if is_truth(value):
        return _is_true(value), isinstance(value, Coded) and value.codes < 0
    numbers = as_numbers(value)
    return np.abs(numbers) > 0, np.isnan(numbers)


def _not(value: Any) -> Any:
    is_true, unknown = _logical(value)
    return truths(~is_true, unknown)


def _or(a: Any, b: Any) -> Any:
    """True or missing is true."""
    (first, first_unknown), (second, second_unknown) = _logical(a), _logical(b)
    return truths(is_true := first | second, (first_unknown | second_unknown) & ~is_true)


def _range(first: Any, last: Any) -> tuple[float, ...]:
    ends = [plain_level(end) for end in (first, last)]
    if (
        not all(isinstance(end, int) for end in ends)
        or not 0 <= ends[1] - ends[0] <= _LONGEST_RANGE
    ):
        raise MisuseError("inside a call, : needs two whole numbers, as in 1:12. Multiply with *.")
    return tuple(map(float, range(ends[0], ends[1] + 1)))


def _trials(successes: Any, failures: Any) -> Any:
    """Of cbind(). A negative count has none."""
    successes, failures = as_numbers(successes), as_numbers(failures)
    return np.where((successes < 0) | (failures < 0), np.nan, successes + failures)


def _share(successes: Any, failures: Any) -> Any:
    trials = _trials(successes, failures)
    return np.where(trials == 0, 0.0, as_numbers(successes) / trials)


_ARITHMETIC: dict[str, Any] = {"*": np.multiply, "/": np.divide, "^": operator.pow}
_ARITHMETIC |= {"%%": np.mod, "%/%": np.floor_divide}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{sign: partial(_arithmetic, function) for sign, function in _ARITHMETIC.items()},
    **{sign: partial(_compare, getattr(operator, name)) for sign, name in _COMPARISONS.items()},
    "+": partial(_add, 1),
    "-": partial(_add, -1),
    "negate": lambda x: -as_numbers(x),
    "group": lambda x: x,
    "list": lambda *items: tuple(
        x for item in items for x in (item if isinstance(item, tuple) else [item])
    ),
    ":": _range,
    "trials": _trials,
    "share": _share,
    "in": _is_in,
    "not in": lambda value, choices: ~_is_in(value, choices),
    "!": _not,
    "|": _or,
    "&": lambda a, b: _not(_or(_not(a), _not(b))),
}
