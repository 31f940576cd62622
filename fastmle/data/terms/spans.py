"""The range and a typical value of each raw column, so that a model can be drawn without data."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastmle.expression.times import DAY, is_iso, own_offsets, read_time
from fastmle.expression.values import CellError, Coded, Times, is_truth, truth_numbers
from fastmle.support.grain import grain_of

# A plot needs no more rows than this from each chunk.
_MOST_ROWS = 2000


def is_zero_or_one(values: np.ndarray) -> np.ndarray:
    return np.asarray((values == 0) | (values == 1))


def blurred(value: float, width: float, rounding: Callable[[float], int] = round) -> float:
    """Round to a power of two: about a sixteenth of a range's width, or a quarter of the value.

    It takes one number, as a small fit would spend a tenth of its time on NumPy's overhead.
    """
    if not math.isfinite(value):
        return value
    size = min(abs(value) / 4, width / 16 if width > 0 else math.inf)
    step = math.ldexp(0.5, math.frexp(size)[1])
    return rounding(value / step) * step


class Span(NamedTuple):
    """A column's range and typical value. Dates are in days, by their local clocks. A category has
    no range: it records its commonest level if that is a number or a date, or else `is_text`."""

    typical: float = 0.0
    low: float = math.nan
    high: float = math.nan
    is_date: bool = False
    is_text: bool = False
    n_rows: int = 0
    is_flag: bool = False  # Whether the numbers that were looked at are all 0 or 1.
    grain: float = 0.0  # The rounding error, from `grain_of`. Only a fit needs it.

    @classmethod
    def of_level(cls, level: Any, n_rows: int = 0) -> "Span":
        """Make the span of a category from its most common level."""
        if is_iso(level):
            with suppress(CellError):
                return cls(read_time(level).clock / DAY, is_date=True, n_rows=n_rows)
        is_text = isinstance(level, str)
        return cls(0.0 if is_text else float(level or 0), is_text=is_text, n_rows=n_rows)

    @classmethod
    def of(cls, column: Any) -> "Span":
        column = truth_numbers(column) if is_truth(column) else column
        if is_date := isinstance(column, Times):
            offsets = own_offsets(column)
            column = (column.micros if offsets is None else column.micros + offsets) / DAY
        some = column[:: 1 + len(column) // _MOST_ROWS]
        if isinstance(some, Coded):
            if not len(codes := some.codes[some.codes >= 0].astype(np.intp)):
                return cls()
            return cls.of_level(some.levels[int(np.bincount(codes).argmax())], len(column))
        if not len(some := np.sort(some[np.isfinite(some)])):
            return cls()
        ends = np.fmin.reduce(column), np.fmax.reduce(column)
        low, high = (
            float(end if np.isfinite(end) else value)
            for end, value in zip(ends, some[[0, -1]], strict=True)
        )
        is_flag = not is_date and bool(is_zero_or_one(some).all())
        typical = float(some[len(some) // 2])
        return cls(typical, low, high, is_date, False, len(column), is_flag, grain_of(some))

    def plus(self, other: "Span") -> "Span":
        larger = max(self, other, key=lambda span: span.n_rows)
        return larger._replace(
            low=float(np.fmin(self.low, other.low)),
            high=float(np.fmax(self.high, other.high)),
            is_flag=all(span.is_flag for span in (self, other) if span.n_rows),
        )

    def blurred(self) -> "Span":
        """Round so that no cell of the data shows. The ends move inwards, so terms stay defined."""
        typical, low, high = self[:3]
        width = high - low
        typical = blurred(typical, 365 if self.is_date and not width > 0 else width)
        if width > 0:
            low, high = blurred(low, width, math.ceil), blurred(high, width, math.floor)
            typical = min(max(typical, low), high)
        elif width == 0:
            low = high = typical
        return Span(typical, low, high, self.is_date, self.is_text)

    def values(self, numbers: Any) -> Any:
        """Convert numbers in the span to what a table would hold: dates, for a column of dates."""
        if not self.is_date:
            return numbers
        return np.datetime64(0, "us") + np.rint(np.multiply(numbers, DAY / 1e3)).astype("m8[ms]")


def widened(spans: Mapping[str, Span], others: Mapping[str, Span]) -> dict[str, Span]:
    return {
        **spans,
        **{n: spans[n].plus(span) if n in spans else span for n, span in others.items()},
    }
