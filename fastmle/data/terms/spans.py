"""The range and a typical value of each raw column, so that a model can be drawn without data."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.values import from_days, is_truth, to_days, truth_numbers
from fastmle.data.readers.table import Coded

# A plot needs no more rows than this from each chunk.
_MOST_ROWS = 2000


def is_zero_or_one(values: np.ndarray) -> np.ndarray:
    return np.asarray((values == 0) | (values == 1))


class Span(NamedTuple):
    """Of numbers, or of dates as days. A category has only a `typical` level."""

    typical: Any
    low: float = math.nan
    high: float = math.nan
    is_date: bool = False
    n_rows: int = 0
    is_flag: bool = False  # Whether the numbers that were looked at are all 0 or 1.

    @classmethod
    def of(cls, column: Any) -> "Span":
        column = truth_numbers(column) if is_truth(column) else column
        some = column[:: 1 + len(column) // _MOST_ROWS]
        if isinstance(some, Coded):
            codes = some.codes[some.codes >= 0].astype(np.intp)
            return (
                cls(some.levels[int(np.bincount(codes).argmax())], n_rows=len(column))
                if len(codes)
                else cls(None)
            )
        is_date = column.dtype.kind == "M"
        some = to_days(some) if is_date else some
        if not len(some := np.sort(some[np.isfinite(some)])):
            return cls(None)
        ends = (
            to_days(end) if is_date else end
            for end in (np.fmin.reduce(column), np.fmax.reduce(column))
        )
        low, high = (
            float(end if np.isfinite(end) else its)
            for end, its in zip(ends, some[[0, -1]], strict=True)
        )
        is_flag = not is_date and bool(is_zero_or_one(some).all())
        return cls(float(some[len(some) // 2]), low, high, is_date, len(column), is_flag)

    def plus(self, other: "Span") -> "Span":
        larger = max(self, other, key=lambda span: span.n_rows)
        return larger._replace(
            low=float(np.fmin(self.low, other.low)),
            high=float(np.fmax(self.high, other.high)),
            is_flag=all(span.is_flag for span in (self, other) if span.n_rows),
        )

    def values(self, numbers: Any) -> Any:
        """As a table would hold them."""
        return from_days(numbers) if self.is_date else numbers


def widened(spans: Mapping[str, Span], others: Mapping[str, Span]) -> dict[str, Span]:
    return {
        **spans,
        **{n: spans[n].plus(span) if n in spans else span for n, span in others.items()},
    }
