"""Detect rows of totals or of units, at the top or the foot of a sheet or a text file."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from fastmle.data.readers.csv.numbers import is_number_like
from fastmle.data.readers.table import Place
from fastmle.errors import InputError, listing
from fastmle.support.remedies import spelt

_LABEL = re.compile(
    r"(.*\W)?((sub)?totals?|totale|totaal|sum|summe|suma|somme|(ins)?gesamt\w*|average|mean|all"
    r"|overall|итого|合计|合計)(\W.*)?",
    re.IGNORECASE,
)
_NEARBY_ROWS, _FOOT_ROWS = 200, 3
_COLUMNS_SEARCHED, _COLUMNS_ADDED = 100, 12
# Without a label, the sum of this many values is no coincidence. They may lie in several columns.
_FEWEST_ADDED, _FEWEST_IN_A_COLUMN = 10, 5

# Gives a column of a batch as numbers, or None if it holds anything else.
AsNumbers = Callable[[Any, str], np.ndarray | None]


class _Others(NamedTuple):
    """Sums of a column's values, apart from the one value that may be their total."""

    total: float = 0.0
    largest: float = 0.0
    n: int = 0
    n_nonzero: int = 0
    absolute_total: float = 0.0

    def plus(self, values: np.ndarray) -> "_Others":
        values = values[np.isfinite(values)]
        return _Others(
            self.total + float(values.sum()),
            max(self.largest, float(np.abs(values).max(initial=0))),
            self.n + len(values),
            self.n_nonzero + int(np.count_nonzero(values)),
            self.absolute_total + float(np.abs(values).sum()),
        )

    def add_up_to(self, value: float, copies: int = 1) -> bool:
        """Tell whether the values add up to `copies` × `value`. Fractions may have been rounded.

        Values of both signs may add up to nearly an outlier by chance, so they must come closer.
        """
        is_whole = value.is_integer() and self.total.is_integer()
        share = 1e-4 if self.absolute_total > 3 * abs(self.total) else 1e-2
        slack = 0 if is_whole else min(_last_digit(value) * self.n**0.5, abs(value) * share)
        return value != 0 and abs(value * copies - self.total) <= slack + 1e-9 * abs(value)

    def dwarfed_by(self, value: float) -> bool:
        return self.n_nonzero >= _FEWEST_IN_A_COLUMN and abs(value) > 3 * self.largest

    def summed_up_by(self, value: float) -> bool:
        """Tell whether `value` is the sum or the mean of the values, or dwarfs them.
        If there are subtotals among the values, they add up to twice the total."""
        if self.n < 2:
            return False
        is_mean = abs(value - self.total / self.n) <= _last_digit(value) / 2 < self.largest / 1000
        is_sum = self.n_nonzero > 1 and (self.add_up_to(value) or self.add_up_to(value, 2))
        return is_sum or (is_mean and self.n > 2) or self.dwarfed_by(value)


def _last_digit(value: float) -> float:
    return 10.0 ** -len(np.format_float_positional(value).partition(".")[2])


def _label(rows: Any, row: int) -> str | None:
    """Find a word such as Total in the row. A word that other rows have too is only a level."""
    for column in islice(rows.itercolumns(), _COLUMNS_SEARCHED):
        text = column[row].as_py()
        is_label = isinstance(text, str) and len(text) < 60 and _LABEL.fullmatch(text.strip())
        if is_label and pc.equal(column, text).true_count == 1:
            return str(text.strip())
    return None


class Margins:
    """Checks the edge rows of a file's first or last batch, which begins at row `start`.

    `names` are the columns in use that may hold numbers, and `reread` gives all the file's batches.
    Only a row that looks like totals costs that second reading.
    """

    def __init__(
        self,
        batch: Any,
        start: int,
        is_last: bool,
        filled: np.ndarray | None,
        place: Place,
        names: Sequence[str],
        as_numbers: AsNumbers,
        reread: Callable[[], Iterable[Any]],
    ) -> None:
        self._batch, self._start, self._is_last, self._place = batch, start, is_last, place
        self._rows = np.arange(len(batch)) if filled is None else filled
        self._names, self._as_numbers, self._reread = names[:_COLUMNS_SEARCHED], as_numbers, reread
        self._has_first_row = not start and 0 in self._rows[:1]

    def _sums(self, names: Sequence[str], start: int, stop: float) -> dict[str, _Others]:
        sums, offset = dict.fromkeys(names, _Others()), 0
        for batch in self._reread():
            rows = batch[max(start - offset, 0) : int(np.clip(stop - offset, 0, len(batch)))]
            offset += len(batch)
            for name in names:
                if (values := self._as_numbers(rows, name)) is not None:
                    sums[name] = sums[name].plus(values)
        return sums

    def _cause(self, nearby: Any, near: dict[str, np.ndarray], k: int, row: int) -> str | None:
        """Say why row k of `nearby` seems to be totals, or return None.
        `near` has the numeric columns of `nearby`, and `row` is the row's number in the file."""
        values = {name: float(v[k]) for name, v in near.items() if np.isfinite(v[k])}
        if not (label := _label(nearby, k)):
            others = {n: _Others().plus(near[n][:k] if row else near[n][1:]) for n in values}
            values = {
                name: value
                for name, value in values.items()
                if others[name].dwarfed_by(value) and abs(value) > 0.99 * abs(others[name].total)
            }
        if not values:
            return None
        sums = self._sums([*values], 0, row) if row else self._sums([*values], 1, np.inf)
        if label:
            is_total = any(sums[name].summed_up_by(value) for name, value in values.items())
            return f"it is labelled {label!r}, and sums up the other rows" if is_total else None
        added = [name for name, value in values.items() if sums[name].add_up_to(value)]
        if sum(sums[name].n_nonzero for name in added) >= _FEWEST_ADDED:
            return f"it holds the sum of the other rows in {listing(added)}"
        return None

    @cached_property
    def _totals(self) -> dict[int, str]:
        """The batch's rows of totals, each with the reason for thinking so."""
        edges, found = [], {}
        if self._is_last:
            foot = self._rows[-_NEARBY_ROWS:]
            edges.append((foot, range(max(len(foot) - _FOOT_ROWS, 0), len(foot))))
        if self._has_first_row:
            edges.append((self._rows[:_NEARBY_ROWS], range(1)))
        for edge, suspects in edges:
            nearby = self._batch.take(edge)
            read = ((name, self._as_numbers(nearby, name)) for name in self._names)
            near = dict(islice(((n, v) for n, v in read if v is not None), _COLUMNS_ADDED))
            for k in suspects:
                if cause := self._cause(nearby, near, k, self._start + int(edge[k])):
                    found[int(edge[k])] = cause
        return found

    @cached_property
    def _units(self) -> list[str]:
        """The words above the numbers in use, if the file's first row has no number at all."""
        if not self._has_first_row or len(self._batch) < 2:
            return []
        top, below = self._batch[:1], self._batch[1:_NEARBY_ROWS]
        cells = (column[0].as_py() for column in top.itercolumns())
        if any(isinstance(cell, int | float) or is_number_like(cell) for cell in cells):
            return []
        return [
            top[name][0].as_py()
            for name in self._names
            if self._as_numbers(top, name) is None and self._as_numbers(below, name) is not None
        ]

    def place(self, row: int) -> str:
        """Say where a row lies, for a message, and whether it seems to be totals or units."""
        what = "totals" if row in self._totals else "units" if not row and self._units else None
        return self._place(row) + f" (which seems to be a row of {what})" * bool(what)

    def require_observations(self, picks: np.ndarray | None) -> None:
        for row, cause in self._totals.items():
            if picks is None or row in picks:
                raise InputError(
                    f"{self._place(row)} seems to be a row of totals, not an observation: {cause}. "
                    "Delete that row."
                )

    def require_no_units(self, picks: np.ndarray | None) -> None:
        """Refuse a first row of units. Call this after the picked rows have failed to convert."""
        if (picks is None or 0 in picks[:1]) and self._units:
            raise InputError(
                f"{self._place(0)} has {listing(self._units, 3)} above the numbers, so it seems to "
                "be a row of units or a second header. Delete that row. If those cells mean "
                f"missing, list them in {spelt('missing_values', ...)}."
            ) from None
