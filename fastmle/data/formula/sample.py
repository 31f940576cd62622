"""What a transform may learn from: the moments and exact quantiles of the fitted rows.

Each is a sum over parts of the data, so it is the same however the rows are cut up.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

# A range of values is split into 2**12 bins until it holds few enough to be fetched and sorted.
_BITS, _MOST_SORTED = 12, 2**19
_MOST_DISTINCT, _MIXER = 2**20, np.uint64(0x9E3779B97F4A7C15)
_SIGN = np.uint64(2**63)
Copies = np.ndarray | None  # How many times each row counts, or None for once.


class Moments(NamedTuple):
    n_rows: int = 0
    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # The sum of squares about the mean.
    low: float = math.inf
    high: float = -math.inf
    n_parts: int = 1

    @classmethod
    def of(cls, x: np.ndarray, copies: Copies) -> "Moments":
        if not len(x):
            return cls()
        mean = float(np.average(x, weights=copies))
        count, apart = len(x) if copies is None else copies.sum(), x - mean
        squares = apart @ (apart if copies is None else copies * apart)
        return cls(len(x), float(count), mean, float(squares), float(x.min()), float(x.max()))

    def plus(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque (1979)."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        count, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / count
        return Moments(
            self.n_rows + other.n_rows,
            count,
            self.mean + step * share,
            self.squares + other.squares + step * step * self.weight * share,
            min(self.low, other.low),
            max(self.high, other.high),
            self.n_parts + other.n_parts,
        )


def _keys(x: Any) -> np.ndarray:
    """Map floats to integers that sort in the same order."""
    bits = (np.atleast_1d(x) + 0.0).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _from_key(key: int) -> float:
    bits = np.uint64(key)
    return float((bits ^ _SIGN if bits >= _SIGN else ~bits).view(np.float64))


def _at_ranks(ranks: np.ndarray, x: np.ndarray, copies: Copies) -> np.ndarray:
    """Return the values at these ranks in sorted x, counting copies. An empty x gives none."""
    if not len(x):
        return x
    if copies is None:
        return np.asarray(np.sort(x)[ranks])
    order = x.argsort()
    return x[order[copies[order].cumsum().searchsorted(ranks, "right")]]


class _Window(NamedTuple):
    """A range of values, with the rows in it and the count of those below it."""

    low: float
    high: float
    n_rows: int
    below: float

    @property
    def shift(self) -> int:
        first, last = _keys([self.low, self.high]).tolist()
        return max(0, (last - first).bit_length() - _BITS)

    def look(self, x: np.ndarray, copies: Copies) -> tuple[Any, ...]:
        """Return the values in the window or, if it has too many rows to sort, their histogram."""
        if not (inside := (x >= self.low) & (x <= self.high)).all():
            x, copies = x[inside], None if copies is None else copies[inside]
        if self.n_rows <= _MOST_SORTED:
            return x, copies
        bins = ((_keys(x) - _keys(self.low)) >> np.uint64(self.shift)).astype(np.intp)
        n_rows = np.bincount(bins, minlength=2**_BITS)
        counts = n_rows if copies is None else np.bincount(bins, copies, 2**_BITS)
        return n_rows, counts, x.min(initial=math.inf), x.max(initial=-math.inf)

    def narrowed(self, seen: list[tuple[Any, ...]], ranks: Sequence[int]) -> list["_Window"]:
        """For each rank, a smaller window that holds it."""
        if self.n_rows <= _MOST_SORTED:
            x = np.concatenate([values for values, _ in seen])
            copies = None if seen[0][1] is None else np.concatenate([values for _, values in seen])
            found = _at_ranks(np.array(ranks) - int(self.below), x, copies)
            return [_Window(value, value, 1, 0) for value in found.tolist()]
        n_rows, counts, lows, highs = zip(*seen, strict=True)
        sizes, before = (
            np.sum(n_rows, axis=0),
            self.below + np.append(0, np.sum(counts, axis=0).cumsum()),
        )
        (first, last), windows = _keys([self.low, self.high]).tolist(), []
        for k in (before.searchsorted(ranks, "right") - 1).tolist():
            low = _from_key(first + (k << self.shift))
            high = _from_key(min(last, first + (k + 1 << self.shift) - 1))
            windows.append(_Window(max(low, min(lows)), min(high, max(highs)), sizes[k], before[k]))
        return windows


def _look(windows: Sequence[_Window], x: np.ndarray, copies: Copies) -> list[list[Any]]:
    return [[window.look(x, copies)] for window in windows]


def _join(a: list[Any], b: list[Any]) -> list[Any]:
    """Join what two parts saw. Histograms are added at once, so many parts take no more memory."""
    if len(a[0]) == 2:
        return a + b
    (n_rows, counts, low, high), other = a[0], b[0]
    return [(n_rows + other[0], counts + other[1], min(low, other[2]), max(high, other[3]))]


def _joined(first: list[list[Any]], second: list[list[Any]]) -> list[list[Any]]:
    return [*map(_join, first, second)]


class _Distinct(NamedTuple):
    """The different values whose hashes start with `level` zero bits. Runs may share some."""

    runs: list[np.ndarray]
    level: int = 0

    @classmethod
    def of(cls, x: np.ndarray, copies: Copies) -> "_Distinct":
        return cls([x]).merged()

    def merged(self) -> "_Distinct":
        values, level = np.concatenate(self.runs, dtype=np.float64) + 0.0, self.level
        values.sort()
        values = values[np.append(True, values[1:] != values[:-1])[: len(values)]]
        if level or len(values) > _MOST_DISTINCT:
            hashes = values.view(np.uint64) * _MIXER
            hashes = (hashes ^ hashes >> np.uint64(32)) * _MIXER
            while np.count_nonzero(is_kept := hashes <= 2**64 - 1 >> level) > _MOST_DISTINCT:
                level += 1
            values = values[is_kept]
        return _Distinct([values], level)

    def plus(self, other: "_Distinct") -> "_Distinct":
        both = _Distinct(self.runs + other.runs, max(self.level, other.level))
        return both.merged() if sum(map(len, both.runs)) > 3 * _MOST_DISTINCT else both


def _within(
    low: float, high: float, function: Callable[..., Any], x: np.ndarray, copies: Copies
) -> Any:
    inside = (x >= low) & (x <= high)
    return function(x[inside], None if copies is None else copies[inside])


@dataclass(frozen=True)
class Sample:
    """The rows' values, through `total(function, plus)`, which adds up function(x, copies) over
    the parts. Both of its arguments must pickle."""

    total: Callable[[Callable[[np.ndarray, Copies], Any], Callable[[Any, Any], Any]], Any]

    def within(self, low: float, high: float) -> "Sample":
        return Sample(
            lambda function, plus: self.total(partial(_within, low, high, function), plus)
        )

    @cached_property
    def moments(self) -> Moments:
        return self.total(Moments.of, Moments.plus)

    def distinct(self) -> np.ndarray:
        """Return the distinct values in order or, of very many, a share that is chosen by hash."""
        found = self.total(_Distinct.of, _Distinct.plus)
        return np.asarray((found.merged() if len(found.runs) > 1 else found).runs[0])

    def _ranked(self, ranks: Sequence[int]) -> np.ndarray:
        """The values that would stand at these places, from 0, if all were sorted."""
        n_rows, *_, low, high, n_parts = self.moments
        if n_parts == 1:  # Sorting takes a quarter of the time of narrowing.
            return np.asarray(self.total(partial(_at_ranks, np.array(ranks)), np.append))
        windows = dict.fromkeys(ranks, _Window(low, high, n_rows, 0))
        while wide := [*{w: None for w in windows.values() if w.low < w.high}]:
            for window, seen in zip(wide, self.total(partial(_look, wide), _joined), strict=True):
                window_ranks = [rank for rank in windows if windows[rank] == window]
                windows.update(zip(window_ranks, window.narrowed(seen, window_ranks), strict=True))
        return np.array([windows[rank].low for rank in ranks])

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Compute quantiles by R's default, type 7 of Hyndman and Fan (1996), with R's rounding."""
        places = 1 + (round(self.moments.weight) - 1) * shares
        ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.int64) - 1
        (low, high), part = np.split(self._ranked(ranks.tolist()), 2), places % 1
        return np.where(low == high, low, (1 - part) * low + part * high)
