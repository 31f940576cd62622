"""The functions that work row by row. Each signature is the one that a formula may use."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.formula.values import (
    MisuseError,
    absent,
    as_dates,
    as_numbers,
    is_date,
    is_truth,
)
from fastmle.data.readers.arrow import from_arrow
from fastmle.data.readers.spelling import why_no_clear_match
from fastmle.data.readers.table import RANKED, Coded, Read, plain_level


def _of_numbers(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(as_numbers(x))


def _log(x: Any, base: Any = math.e) -> Any:
    return np.log(as_numbers(x)) / np.log(as_numbers(base))


def _clip(x: Any, low: Any = -math.inf, high: Any = math.inf) -> Any:
    if np.any(as_numbers(low) > as_numbers(high)):
        raise MisuseError("its low end is above its high end. Swap them.")
    return np.clip(as_numbers(x), as_numbers(low), as_numbers(high))


def _fill(x: Any, value: Any) -> Any:
    if is_date(x) and not isinstance(x, Coded):
        return np.where(absent(x), as_dates(value), x)
    if isinstance(value, str) or (isinstance(x, Coded) and not is_truth(x)):
        if not isinstance(value, str | float):
            raise MisuseError("a category can be filled only with a constant, such as 'unknown'.")
        x = x if isinstance(x, Coded) and not is_truth(x) else factor(x)
        codes = np.where(absent(x), np.int32(len(x.levels)), x.codes)
        level = str(plain_level(value)) if x.is_text or x.is_literal else plain_level(value)
        return replace(x, codes=codes, levels=[*x.levels, level], missing_marks=frozenset())
    return np.where(absent(x), as_numbers(value), as_numbers(x))


def factor(x: Any, ref: Any = None, levels: Any = None) -> Coded:
    """`ref` is used later, when all the levels are known."""
    import pyarrow as pa

    if is_truth(x):
        x = Coded(x.codes if isinstance(x, Coded) else np.asarray(x).view(np.int8), [False, True])
    elif not isinstance(x, np.ndarray | Coded):
        raise MisuseError("it needs a column.")
    elif not isinstance(x, Coded):
        x = from_arrow(pa.array(x, from_pandas=True), "factor()", Read.CATEGORY)
    x = replace(x, is_chosen=True)
    if levels is None:
        return x
    if not isinstance(levels, tuple) or not all(isinstance(k, str | float) for k in levels):
        raise MisuseError("`levels` needs a list of constants, such as c('low', 'high').")
    if cause := why_no_clear_match(x, [k for k in levels if isinstance(k, str)]):
        raise MisuseError(cause)
    order = [*dict.fromkeys(map(plain_level, levels))]
    places = {str(level): k for k, level in enumerate(order)}
    codes = x.lookup(
        [places.get(str(k).removesuffix(".0"), places.get(str(k), -1)) for k in x.levels],
        -1,
        np.int32,
    )
    return Coded(codes, order, declared=RANKED)


def _date_part(unit: str, part: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any], Any]:
    """`part` takes the whole units since 1970."""

    def of(x: Any) -> Any:
        dates = as_dates(x)
        return np.where(np.isnat(dates), np.nan, part(dates.astype(f"M8[{unit}]").astype(np.int64)))

    return of


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "log": _log,
    **{name: _of_numbers(getattr(np, name)) for name in "log1p log2 log10 exp sqrt abs".split()},
    "offset": _of_numbers(np.asarray),
    "factor": factor,
    "C": factor,
    "clip": _clip,
    "fill": _fill,
    "is_missing": lambda x: absent(x),
    "year": _date_part("Y", lambda years: 1970 + years),
    "month": _date_part("M", lambda months: 1 + months % 12),
    "weekday": _date_part("D", lambda days: 1 + (days + 3) % 7),  # Monday is 1, as in ISO 8601.
    "hour": _date_part("h", lambda hours: hours % 24),
}
