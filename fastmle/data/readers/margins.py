"""Rows at the top or the foot of a sheet or a text file that are no observations."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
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
_NEARBY_ROWS, _FOOT_ROWS, _MOST_COLUMNS = 200, 3, 12
# Without a label, the sum of this many values is no coincidence. They may lie in several columns.
_FEWEST_ADDED, _FEWEST_IN_A_COLUMN = 10, 5

# Gives a column of a batch as numbers, or None if it holds anything else.
AsNumbers = Callable[[Any, str], np.ndarray | None]


class _Others(NamedTuple):
    """A column's values, apart from the one that may be their total."""

    total: float = 0.0
    largest: float = 0.0
    n: int = 0
    n_nonzero: int = 0

    def plus(self, values: np.ndarray) -> "_Others":
        values = values[np.isfinite(values)]
        return _Others(
            self.total + float(values.sum()),
            max(self.largest, float(np.abs(values).max(initial=0))),
            self.n + len(values),
            self.n_nonzero + int(np.count_nonzero(values)),
        )

    def add_up_to(self, value: float, copies: int = 1) -> bool:
        """Each of them may have been rounded, unless they are whole."""
        is_whole = value.is_integer() and self.total.is_integer()
        slack = 0 if is_whole else min(_last_digit(value) * self.n**0.5, abs(value) / 100)
        return value != 0 and abs(value * copies - self.total) <= slack + 1e-9 * abs(value)

    def dwarfed_by(self, value: float) -> bool:
        return self.n_nonzero >= _FEWEST_IN_A_COLUMN and abs(value) > 3 * self.largest

    def summed_up_by(self, value: float) -> bool:
        """With subtotals among them, they add up to twice the total."""
        if self.n < 2:
            return False
        is_mean = abs(value - self.total / self.n) <= _last_digit(value) / 2 < self.largest / 1000
        is_sum = self.n_nonzero > 1 and (self.add_up_to(value) or self.add_up_to(value, 2))
        return is_sum or (is_mean and self.n > 2) or self.dwarfed_by(value)


def _last_digit(value: float) -> float:
    return 10.0 ** -len(np.format_float_positional(value).partition(".")[2])


def _label(rows: Any, row: int) -> str | None:
    """A word such as Total, unless the other rows have it too, as a level."""
    for column in rows.columns[:100]:
        text = column[row].as_py()
        is_label = isinstance(text, str) and len(text) < 60 and _LABEL.fullmatch(text.strip())
        if is_label and pc.equal(column, text).true_count == 1:
            return str(text.strip())
    return None


class Totals:
    """Looks for a file's row of totals. Only a row that looks like one costs another reading."""

    def __init__(
        self, names: Sequence[str], as_numbers: AsNumbers, reread: Callable[[], Iterable[Any]]
    ) -> None:
        self._names, self._as_numbers, self._reread = names[:_MOST_COLUMNS], as_numbers, reread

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
        """For row k of `nearby`, whose numbers are in `near`. `row` is its number in the file."""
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

    def require_none(
        self,
        batch: Any,
        start: int,
        filled: np.ndarray | None,
        is_last: bool,
        place: Place,
        picks: np.ndarray | None,
    ) -> None:
        """Among the picked rows of a batch, which begins at the file's row `start`."""
        rows = np.arange(len(batch)) if filled is None else filled
        edges = []
        if is_last:
            foot = rows[-_NEARBY_ROWS:]
            edges.append((foot, range(max(len(foot) - _FOOT_ROWS, 0), len(foot))))
        if not start and len(rows) and not rows[0]:
            edges.append((rows[:_NEARBY_ROWS], range(1)))
        for edge, suspects in edges:
            nearby = batch.take(edge)
            read = {name: self._as_numbers(nearby, name) for name in self._names}
            near = {name: values for name, values in read.items() if values is not None}
            for k in suspects:
                row = int(edge[k])
                if (picks is None or row in picks) and (
                    cause := self._cause(nearby, near, k, start + row)
                ):
                    raise InputError(
                        f"{place(row)} seems to be a row of totals, not an observation: {cause}. "
                        "Delete that row."
                    )


def require_no_units(batch: Any, names: Sequence[str], as_numbers: AsNumbers, place: Place) -> None:
    """For a file's first batch, once its columns `names` have failed to convert."""
    top = [column[0].as_py() for column in batch.columns]
    if len(batch) < 2 or any(isinstance(c, int | float) or is_number_like(c) for c in top):
        return
    below = batch[1:_NEARBY_ROWS]
    words = [
        batch[name][0].as_py()
        for name in names[:_MOST_COLUMNS]
        if pa.types.is_string(batch[name].type)
        and as_numbers(batch[:1], name) is None
        and as_numbers(below, name) is not None
    ]
    if words:
        raise InputError(
            f"{place(0)} has {listing(words, 3)} above the numbers, so it seems to be a row of "
            "units or a second header. Delete that row. If those cells mean missing, list them in "
            f"{spelt('missing_values', ...)}."
        ) from None
