"""Decide when two values are one level of a category, though sources give them other types."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.expression.times import is_iso, read_time, time_text
from fastmle.expression.values import CellError

OTHER = "(other)"  # The level that lump() gives to rare ones.
# Stricter than float(), which reads the codes 1_11 and 0E1 as numbers too.
_DECIMAL = re.compile(r"(?P<whole>[-+]?[0-9]{1,30})(?P<fraction>\.[0-9]*)?")
_WHOLE = re.compile(r"(?P<whole>0|-?[1-9][0-9]{0,29})(?P<fraction>\.0*)?")
ANSWERS = {"yes": "yes", "no": "no", "true": 1, "false": 0}
# A float64 that is a float32 and needs this many characters was widened from one.
_WIDENED_LENGTH = 15


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return True


def plain_level(level: Any) -> Any:
    """Convert a level to what JSON can hold, and 1.0 to 1. Return None for a missing value."""
    if level is None or isinstance(level, str | int):
        return level
    if isinstance(level, date | np.datetime64):
        return None if is_missing(level) else time_text(read_time(level))
    if isinstance(level, Decimal) and level.is_finite() and not level % 1:
        return int(level)
    if isinstance(level, float | Decimal):
        level = float(level)
        return None if not math.isfinite(level) else int(level) if level.is_integer() else level
    if isinstance(level, np.generic):
        return plain_level(level.item())
    return None if is_missing(level) else str(level)


def read_decimal(level: Any, pattern: re.Pattern[str] = _DECIMAL) -> Any:
    """Read text such as 007 or 2.50 as a number. Anything else stays as it is."""
    if not isinstance(level, str) or not (match := pattern.fullmatch(level)):
        return level
    return float(level) if (match["fraction"] or "").strip(".0") else int(match["whole"])


def as_whole(level: Any) -> Any:
    """Read a text file's 7 or 7.0 as that number. Any other text stays as it is."""
    return read_decimal(level, _WHOLE)


def float32_twin(number: float) -> float | None:
    """Return this decimal as a float32 stores it, if that is no plausible float64, or else None.

    The twin of 0.3 is 0.30000001192092896. It counts as 0.3 at thresholds and in levels.
    """
    if not (0 < abs(number) < 2**24 and float(str(single := np.float32(number))) == number):
        return None
    twin = float(single)
    return twin if twin != number and len(repr(abs(twin))) >= _WIDENED_LENGTH else None


def tidied(level: Any) -> Any:
    """Round a float to 15 digits, as R does, so 0.1 + 0.2 and 0.3's float32 twin are both 0.3."""
    if not isinstance(level, float):
        return level
    if float32_twin(decimal := float(str(np.float32(min(max(level, -1e9), 1e9))))) == level:
        return decimal
    return plain_level(float(f"{level:.15g}"))


def _loose_key(level: Any) -> Any:
    """Return a key that all spellings of a yes/no answer, or of a time, share. Else return None."""
    if isinstance(level, str) and is_iso(level):
        with suppress(CellError):
            clock, offset = read_time(level)
            return clock - (offset or 0.0), offset is None
    return ANSWERS.get(level.lower()) if isinstance(level, str) else {0: 0, 1: 1}.get(level)


class LevelIndex:
    """Finds the known level that a value means, though its type or spelling may differ."""

    def __init__(self, known: Collection[Any]) -> None:
        self._known = known

    @cached_property
    def _by_loose_key(self) -> dict[Any, Any]:
        return {_loose_key(level): level for level in reversed([*self._known])} | {None: None}

    def find(self, level: Any) -> Any:
        """Return the known level that this one means, or None."""
        if level in self._known:
            return level
        number = read_decimal(level)
        others = [number, tidied(number)]
        if isinstance(level, str):
            others += [level[:-2]] * (level.endswith(".0") and level[:-2] == str(number))
        else:
            others += str(tidied(level)), f"{level}.0"
        found = next((other for other in others if other in self._known), None)
        if found is None and (key := _loose_key(level)) is not None:
            return self._by_loose_key.get(key)
        return found


def match_level(level: Any, known: Collection[Any]) -> Any:
    return LevelIndex(known).find(plain_level(level))


def lower_case(level: Any) -> Any:
    return level.lower() if isinstance(level, str) else level


def spellings_of(words: Sequence[Any]) -> list[str]:
    """List the words as text, with a whole number written both as 2 and as 2.0."""
    texts = [*map(str, words)]
    return [*dict.fromkeys(texts + [f"{text}.0" for text in texts if text.isdigit()])]
