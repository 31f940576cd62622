"""The range and a typical value of each raw column, so that a model can be drawn without data."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.values import from_days, is_iso_date, is_truth, to_days, truth_numbers
from fastmle.data.readers.table import Coded
from fastmle.support.grain import grain_of

# A plot needs no more rows than this from each chunk.
_MOST_ROWS = 2000


def is_zero_or_one(values: np.ndarray) -> np.ndarray:
    return np.asarray((values == 0) | (values == 1))


def blurred(values: Any, ranges: Any, rounding: Any) -> Any:
    """Rounded to a power of two of about a sixteenth of the range, or a quarter of the value."""
    sizes = np.abs(values) / 4
    steps = np.ldexp(0.5, np.frexp(np.where(ranges > 0, np.minimum(ranges / 16, sizes), sizes))[1])
    return rounding(values / steps) * steps


class Span(NamedTuple):
    """Of numbers, or of dates as days. Of a category it tells only whether that is text."""

    typical: float = 0.0
    low: float = math.nan
    high: float = math.nan
    is_date: bool = False
    is_text: bool = False
    n_rows: int = 0
    is_flag: bool = False  # Whether the numbers that were looked at are all 0 or 1.
    grain: float = 0.0  # Only a fit needs it.

    @classmethod
    def of_level(cls, level: Any, n_rows: int = 0) -> "Span":
        """From a category's most common level."""
        if is_iso_date(level):
            return cls(float(to_days(level)), is_date=True, n_rows=n_rows)
        is_text = isinstance(level, str)
        return cls(0.0 if is_text else float(level or 0), is_text=is_text, n_rows=n_rows)

    @classmethod
    def of(cls, column: Any) -> "Span":
        column = truth_numbers(column) if is_truth(column) else column
        some = column[:: 1 + len(column) // _MOST_ROWS]
        if isinstance(some, Coded):
            if not len(codes := some.codes[some.codes >= 0].astype(np.intp)):
                return cls()
            return cls.of_level(some.levels[int(np.bincount(codes).argmax())], len(column))
        is_date = column.dtype.kind == "M"
        some = to_days(some) if is_date else some
        if not len(some := np.sort(some[np.isfinite(some)])):
            return cls()
        ends = (
            to_days(end) if is_date else end
            for end in (np.fmin.reduce(column), np.fmax.reduce(column))
        )
        low, high = (
            float(end if np.isfinite(end) else its)
            for end, its in zip(ends, some[[0, -1]], strict=True)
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
        """With no cell of the data."""
        has_no_range = self.is_date and not self.high > self.low
        ends = (self.typical - 200, self.typical + 200) if has_no_range else (self.low, self.high)
        [span] = blurred_spans(*np.array([self.typical, *ends])[:, None])
        return span._replace(is_date=self.is_date, is_text=self.is_text)

    def values(self, numbers: Any) -> Any:
        """As a table would hold them."""
        return from_days(numbers) if self.is_date else numbers


def blurred_spans(typical: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[Span]:
    """The ends move inwards, so a term stays defined between them."""
    ranges = high - low
    typical = blurred(typical, ranges, np.rint)
    low = np.where(ranges == 0, typical, blurred(low, ranges, np.ceil))
    high = np.where(ranges == 0, typical, blurred(high, ranges, np.floor))
    typical = np.fmin(np.fmax(typical, low), high)
    return [Span(*its) for its in np.column_stack([typical, low, high]).tolist()]


def widened(spans: Mapping[str, Span], others: Mapping[str, Span]) -> dict[str, Span]:
    return {
        **spans,
        **{n: spans[n].plus(span) if n in spans else span for n, span in others.items()},
    }
