"""Find which of some known groups each new row is in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.data.terms.keys import MISSING, KeyFinder, number
from fastmle.data.terms.roles import Key
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category
from fastmle.expression.spelling import as_other_types, padded_codes
from fastmle.expression.values import Coded


def _find(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Find each key's place in the sorted array `known`, or -1."""
    low, high = int(known[0]) - 1, int(known[-1]) + 1
    if high - low < 16 * len(keys) and high < 2**63:  # Then a table is faster than a search.
        table = np.full(high - low + 1, -1)
        table[known - low] = np.arange(len(known))
        return table.take(keys.astype(np.int64).clip(low, high) - low)
    places = known.searchsorted(keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, -1)


def _label_at(column: Any, row: int) -> Any:
    return column.levels[column.codes[row]] if isinstance(column, Coded) else column[row].item()


@dataclass(frozen=True, eq=False)
class KeyIndex:
    keys: tuple[Key, ...]
    labels: tuple[np.ndarray, ...]  # For each key, its label in each known group.

    @cached_property
    def _index(self) -> tuple[list[tuple[KeyFinder, np.ndarray, np.ndarray]], np.ndarray]:
        """The look-up. For each key: its finder, its distinct values, and their pairs with the keys
        before. Then an array that maps each of the last key's pairs to its level."""
        steps, codes = [], np.zeros(len(self.labels[0]), np.int32)
        for key, labels in zip(self.keys, self.labels, strict=True):
            finder = KeyFinder(f"Column {key.name!r}")
            own, distinct = number(finder.of_labels(labels))
            codes, pairs = number(codes * np.int64(len(distinct)) + own)
            finder.is_closed = True
            steps.append((finder, distinct, pairs))
        return steps, np.append(np.argsort(codes), -1)

    def levels_of(self, columns: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's level or -1, and a mask of the rows where a key is missing."""
        (steps, levels), codes, is_missing = self._index, np.zeros(1, np.int64), np.zeros(1, bool)
        for key, (finder, distinct, pairs) in zip(self.keys, steps, strict=True):
            own = _find(distinct, keys := finder.keys(columns[key]))
            codes = np.where((own < 0) | (codes < 0), -1, codes * len(distinct) + own)
            codes = codes if key == self.keys[0] else _find(pairs, codes)
            is_missing = is_missing | (keys.astype(np.int64, copy=False) == MISSING)
        return levels[codes], is_missing

    @cached_property
    def _padded(self) -> dict[Key, dict[str, str]]:
        pairs = zip(self.keys, self.labels, strict=True)
        return {key: as_other_types(padded_codes(v)) for key, v in pairs if v.dtype == object}

    def require_kept_zeros(self, columns: Mapping[Any, Any], is_new: np.ndarray) -> None:
        """Refuse new levels such as 7 if the fit had the code 007."""
        for key, codes in self._padded.items():
            if not (codes and is_new.any()):
                continue
            column = as_category(columns[key][is_new])
            used = (column.levels[code] for code in np.unique(column.codes).tolist() if code >= 0)
            lost = (k for k in used if str(k) in codes and (column.is_text or type(k) is not str))
            if (level := next(lost, None)) is not None:
                raise InputError(
                    f"Column {key.name!r} has {level!r}, which may once have been the text "
                    f"{codes[str(level)]!r}. Load it as text, with its zeros."
                )

    def label_at(self, columns: Mapping[Any, Any], row: int) -> Any:
        """Return a row's label, which is a tuple if there are several keys."""
        labels = tuple(_label_at(columns[key], row) for key in self.keys)
        return labels[0] if len(labels) == 1 else labels
