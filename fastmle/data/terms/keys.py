"""Number the groups of a variable that may have millions, without a Python object for each ID."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.arrow import about
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category, require_exact_codes
from fastmle.expression.levels import ANSWERS, LevelIndex, as_whole, read_decimal, tidied
from fastmle.expression.spelling import require_one_way_to_write, why_read_as_missing
from fastmle.expression.values import Coded

# A whole number is its own key. Any other label takes one of the keys from _FIRST_OTHER on.
MISSING, UNKNOWN, _FIRST_OTHER = range(-(2**63), -(2**63) + 3)
_LEAST_WHOLE = MISSING + 2**40


class Grouping(NamedTuple):
    """Row i is in the group `codes[i]`. There is an array of labels for each variable."""

    codes: np.ndarray
    labels: tuple[np.ndarray, ...]

    @property
    def n_groups(self) -> int:
        return len(self.labels[0])

    def crossed(self, other: "Grouping") -> "Grouping":
        """Group the rows by the pairs of groups that occur in the two groupings."""
        codes, pairs = number(self.codes * np.int64(other.n_groups) + other.codes)
        ours, theirs = np.divmod(pairs, other.n_groups)
        labels = (
            *(values[ours] for values in self.labels),
            *(values[theirs] for values in other.labels),
        )
        return Grouping(codes, labels)

    def without_empty(self) -> "Grouping":
        codes, used = number(self.codes)
        return Grouping(codes, tuple(values[used] for values in self.labels))

    def as_coded(self) -> Coded:
        return Coded(self.codes, labels_of(self.labels))


def labels_of(labels: Sequence[np.ndarray]) -> list[Any]:
    """Convert the labels to Python's values, which are tuples for several variables."""
    lists = [values.tolist() for values in labels]
    return lists[0] if len(lists) == 1 else [*zip(*lists, strict=True)]


def number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each integer's rank among the distinct ones, and the distinct ones in order."""
    low, high, codes = int(keys.min()), int(keys.max()), np.empty(len(keys), np.int32)
    if high - low > 4 * len(keys) + 1000:  # Too spread out for a table, so they are hashed.
        import pyarrow as pa

        hashed = pa.array(keys).dictionary_encode()
        distinct, ranks = np.unique(hashed.dictionary.to_numpy(), return_inverse=True)
        return ranks.astype(np.int32).take(hashed.indices.to_numpy()), distinct
    is_used = np.zeros(high - low + 1, bool)
    for rows in chunks(len(keys)):
        is_used[shifted := np.subtract(keys[rows], low, dtype=np.intp)] = True
        np.copyto(codes[rows], shifted)
    if not is_used.all():
        table = np.cumsum(is_used, dtype=np.int32) - 1
        for rows in chunks(len(keys)):
            codes[rows] = table.take(codes[rows])
    return codes, np.flatnonzero(is_used) + low


class KeyFinder:
    """Turns chunks of one variable into integers that mean the same in all of them."""

    def __init__(self, label: str, is_closed: bool = False) -> None:
        self._label, self.is_closed = label, is_closed  # If closed, a new label is UNKNOWN.
        self._others: dict[Any, int] = {}
        self._written: dict[Any, str] = {}

    def _key(self, level: Any) -> int:
        if level is None:
            return MISSING
        if isinstance(level, int) and _LEAST_WHOLE <= level < 2**63:
            return level
        if self.is_closed:
            return self._others.get(level, UNKNOWN)
        return self._others.setdefault(level, _FIRST_OTHER + len(self._others))

    def of_labels(self, labels: np.ndarray) -> np.ndarray:
        is_whole = labels.dtype != object
        return labels if is_whole else np.fromiter(map(self._key, labels), np.int64, len(labels))

    def keys(self, column: Any) -> np.ndarray:
        with about(self._label):
            return self._keys(column)

    def _meant(self, level: Any) -> Any:
        """The known label that a new one means, though its source gave it another type."""
        if level is None or (found := self._index.find(level)) is not None:
            return None if level is None else found
        if isinstance(answer := ANSWERS.get(str(level).lower()), int):
            return answer
        return tidied(level) if self._others else read_decimal(level)

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self._others)

    def _keys(self, column: Any) -> np.ndarray:
        may_mean_others = self.is_closed and bool(self._others)
        if column.dtype.kind in "biuf" and not may_mean_others:
            require_exact_codes(column)
            if np.can_cast(column.dtype, np.int32):
                return np.asarray(column)
            with np.errstate(invalid="ignore"):
                whole = column.astype(np.int64, copy=False)
            if (whole is column or (whole == column).all()) and whole.min(
                initial=0
            ) >= _LEAST_WHOLE:
                return np.asarray(whole)
        column = as_category(column)
        if self.is_closed and (cause := why_read_as_missing(column, self._others)):
            raise InputError(f"{self._label}: {cause}")
        if (levels := column.levels) and column.is_text:
            levels = [level if level in self._others else as_whole(level) for level in levels]
            require_one_way_to_write(self._label, column.levels, levels, self._written)
        levels = [*map(self._meant if self.is_closed else tidied, levels)]
        return column.lookup([*map(self._key, levels)], MISSING, np.int64)

    def grouping(self, keys: np.ndarray) -> Grouping:
        """Group rows by key. Labels are sorted, so it does not matter how the rows were split."""
        codes, distinct = number(keys.view(np.uint8) if keys.dtype == bool else keys)
        if not self._others:
            return Grouping(codes, (distinct.astype(np.int64),))
        others = [*self._others]
        labels = [k if k >= _LEAST_WHOLE else others[k - _FIRST_OTHER] for k in distinct.tolist()]
        is_mixed = len({*map(type, labels)}) > 1
        ranked = [(isinstance(k, str), k) for k in labels] if is_mixed else labels
        order = np.array(sorted(range(len(labels)), key=ranked.__getitem__))
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        return Grouping(ranks.take(codes), (np.array(labels, object)[order],))
