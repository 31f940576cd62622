"""Gather a factor's levels as its chunks go by, and match them again at prediction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import CHUNK, chunks
from fastmle.data.readers.table import looks_numeric
from fastmle.data.terms.roles import GROUPING_ROLES, Role
from fastmle.errors import InputError, listing
from fastmle.expression.levels import (
    ANSWERS,
    as_whole,
    match_level,
    read_decimal,
    tidied,
)
from fastmle.expression.spelling import require_one_spelling, require_one_way_to_write
from fastmle.expression.times import is_iso, read_time, time_text
from fastmle.expression.values import RANKED, CellError, Coded
from fastmle.support.remedies import spelt, stock

MOST_LEVELS = 1_000_000
# A text column is an ID if nearly every row has a level of its own. 100,000 true levels look like
# that in their first rows too, so an early verdict waits for this many.
_ID_SHARE, _ID_EARLY_ROWS, _ID_FEWEST_ROWS = 0.9, 200_000, 50
# With fewer levels than this, a mix such as 1, 2, 3, "4+" is a plausible factor.
_FEW_LEVELS = 20


def _count(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Count each code. Counting one-byte codes two at a time is nearly three times as fast."""
    if codes.itemsize > 1 or len(codes) < CHUNK or not codes.flags.c_contiguous or n_levels > 128:
        return np.bincount(codes, minlength=n_levels)
    pairs, table = codes[: len(codes) // 2 * 2].view(np.uint16), np.zeros(256 * n_levels, np.int64)
    for rows in chunks(len(pairs)):
        table += np.bincount(pairs[rows], minlength=len(table))
    table = table.reshape(n_levels, 256)[:, :n_levels]
    return np.asarray(table.sum(0) + table.sum(1) + _count(codes[2 * len(pairs) :], n_levels))


class LevelFinder:
    """Numbers the levels in order of appearance. `chosen`: the caller made it a category."""

    def __init__(self, name: str | Role, chosen: bool) -> None:
        self.name, self._chosen = name, chosen
        self._is_text = self._is_literal = False
        self.is_category, self._missing_marks = False, frozenset[str]()  # As for `Coded`.
        self.spellings: list[str] = []  # As for `Factor`.
        self.ranked: tuple[Any, ...] = ()  # As for `Factor`.
        self._written: dict[Any, str] = {}
        self.ids: dict[Any, int] = {}
        self._order: Sequence[Any] = ()
        self._is_pieced = False
        self._counts, self._n_rows, self._declared = np.zeros(0, np.int64), 0, RANKED

    def recode(self, column: Coded, present: np.ndarray | None) -> np.ndarray:
        self._is_text |= column.is_text
        self._is_literal |= column.is_literal
        self._chosen |= column.is_literal
        self.is_category |= column.is_category
        self._missing_marks |= column.missing_marks
        levels, limited = column.levels, not isinstance(self.name, Role)
        # Predictors are unified at the end, when all their levels are known.
        if column.is_text and self.name in GROUPING_ROLES:
            levels = [as_whole(level) for level in levels]
            require_one_way_to_write(
                f"The {Role(self.name).value} column", column.levels, levels, self._written
            )
        if limited and float in map(type, levels):
            levels = [*map(tidied, levels)]
        ids = [self.ids.setdefault(level, len(self.ids)) for level in levels]
        same = ids == list(range(len(ids)))
        codes = (
            column.codes if same else column.lookup(ids, -1, np.min_scalar_type(-len(self.ids) - 1))
        )
        self._declared = min(self._declared, column.declared)
        self._order = max(self._order, levels, key=len)  # Files may declare only a part.
        if limited:
            counts = _count(codes if present is None else codes[present], len(self.ids))
            counts[: len(self._counts)] += self._counts
            self._counts, self._n_rows = counts, self._n_rows + len(codes)
            self._check(_ID_EARLY_ROWS)
        return np.asarray(codes)

    def plus(self, other: "LevelFinder") -> "LevelFinder":
        """Combine two finders, as if one had seen the rows of both."""
        both = LevelFinder(self.name, self._chosen or other._chosen)
        both._is_text = self._is_text or other._is_text
        both._is_literal = self._is_literal or other._is_literal
        both._missing_marks = self._missing_marks | other._missing_marks
        both.is_category = self.is_category or other.is_category
        both.ids = {level: k for k, level in enumerate(self.ids | other.ids)}
        both._counts = np.zeros(len(both.ids), np.int64)
        for finder in self, other:
            both._counts[[both.ids[level] for level in finder.ids]] += finder._counts
        both._n_rows, both._declared = (
            self._n_rows + other._n_rows,
            min(self._declared, other._declared),
        )
        both._order, both._is_pieced = max(self._order, other._order, key=len), True
        both._check(_ID_EARLY_ROWS)
        return both

    def column(self, codes: np.ndarray) -> Coded:
        """Wrap the codes that `recode` gave as a column with their levels."""
        return Coded(
            codes,
            [*self.ids],
            self.keeps_order,
            self._is_text,
            self._is_literal,
            self.is_category,
            self._missing_marks,
        )

    @property
    def has_lost_order(self) -> bool:
        """Whether every chunk ranked its levels, but not all in the same way."""
        return self._declared == RANKED and not self.keeps_order

    @property
    def keeps_order(self) -> int:
        """The value for `Coded.declared`: 0 unless the codes follow an order that was declared."""
        return self._declared and self._declared * (list(self.ids) == list(self._order))

    def _check(self, fewest_rows: int) -> None:
        n_levels = int(np.count_nonzero(self._counts))
        suspect = not self._chosen and not self._declared
        if suspect and self._n_rows >= fewest_rows and n_levels > _ID_SHARE * self._n_rows:
            self._check_for_numbers()
            raise InputError(
                f"Column {self.name!r} looks like an ID: it has {n_levels:,} different values in "
                f"{self._n_rows:,} rows. Either {stock('leave_out')} or, if it is a "
                f"category, {stock('make_category')} or {spelt('absorb')}."
            )
        if n_levels > MOST_LEVELS:
            raise InputError(
                f"Column {self.name!r} has over {MOST_LEVELS:,} levels, which is the limit. Merge "
                f"rare levels, {spelt('absorb')} it, or {stock('leave_out')}."
            )

    def _check_for_numbers(self) -> None:
        words = [level for level in self.ids if level is not None and not looks_numeric(level)]
        if (
            len(self.ids) > _FEW_LEVELS
            and len(words) < len(self.ids) / 10
            and isinstance(next(iter(words), ""), str)
        ):
            among = f", among them {listing(words, 3)}" if words else ""
            raise InputError(
                f"Column {self.name!r} holds numbers as text{among}. Convert it to numbers or, if "
                f"they are categories, {stock('make_category')}."
            )

    def finish(self, reference: Any) -> tuple[tuple[Any, ...], list[Any]]:
        """The levels in use, with any `reference` first, and the level that each number means."""
        self._check(_ID_FEWEST_ROWS)
        if not self._chosen and not self._declared:
            self._check_for_numbers()
        meanings = list(self.ids)
        if self._is_text and not self._declared:
            meanings = _unify(meanings, self._counts)
            require_one_way_to_write(
                f"Column {self.name!r}", self.ids, _unrounded(self.ids, meanings), {}
            )
            pairs = zip(self.ids, meanings, strict=True)
            self.spellings = sorted(
                text for text, level in pairs if _is_read_as_number(text, level)
            )
        used = dict.fromkeys(level for level, n in zip(meanings, self._counts, strict=True) if n)
        if not self.is_category:
            require_one_spelling(f"Column {self.name!r}", used)
        order = {level: k for k, level in enumerate(self._order if self._declared else ())}

        place = {level: order.get(level, len(order) + k) for k, level in enumerate(used)}.get

        # Partitions that each list only their own categories have declared no order for them all.
        is_ordered = self._declared and (used.keys() <= {*order, None} or not self._is_pieced)
        try:
            levels = sorted(used.keys() - {None}, key=place if is_ordered else None)  # type: ignore[arg-type]
        except TypeError:
            raise InputError(
                f"Column {self.name!r} mixes numbers and text ({listing(used)}). Use one kind."
            ) from None
        if is_ordered and self._declared == RANKED:
            self.ranked = tuple(levels)
        elif not any(isinstance(level, str) for level in levels):
            self.ranked = tuple(sorted(levels))
        levels += [None] * (None in used)  # Where missing values are a level, it is the last.
        if reference is not None:
            first = match_level(reference, dict.fromkeys(levels))
            if first is None:
                raise InputError(
                    f"The reference level {reference!r} is not in column {self.name!r}. Choose one "
                    f"of {listing(levels)}."
                )
            levels.insert(0, levels.pop(levels.index(first)))
        return tuple(levels), meanings


def _unrounded(texts: Iterable[Any], meanings: Iterable[Any]) -> Iterator[Any]:
    """Undo the rounding, as 0.3 and 0.30000000000000004 are one level but not one number."""
    pairs = zip(texts, meanings, strict=True)
    return (read_decimal(text) if isinstance(level, float) else level for text, level in pairs)


def _unify(levels: list[Any], counts: np.ndarray) -> list[Any]:
    """Merge a text file's spellings: 1 and 1.0 are one number, and YES and yes one answer."""
    numbers = [*map(read_decimal, levels)]
    distinct = len({*numbers}) == len({as_whole(level) for level in levels})
    if distinct and not any(isinstance(number, str) for number in numbers):  # Not 01 beside 1.
        return [*map(tidied, numbers)]
    if all(level is None or is_iso(level) for level in levels):
        with suppress(CellError):
            return [level and time_text(read_time(level)) for level in levels]
    if not {str(level).lower() for level in levels if level is not None} <= ANSWERS.keys():
        return levels
    commonest = {str(levels[k]).lower(): levels[k] for k in np.argsort(counts, kind="stable")}
    return [commonest[str(level).lower()] for level in levels]


def _is_read_as_number(text: Any, level: Any) -> bool:
    return isinstance(text, str) and not isinstance(level, str | bool | None)


def is_odd_spelling(text: Any, level: Any) -> bool:
    """Whether text that was read as a number is not how Python or pandas would write it."""
    return _is_read_as_number(text, level) and text not in (str(read_decimal(text)), f"{level}.0")
