"""The type of a column, as a fit finds it and a model saves it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from fastmle.expression.levels import as_whole
from fastmle.expression.times import fixed_zone, is_iso, read_iso
from fastmle.expression.values import LARGEST_EXACT, RANKED, CellError, Coded, Times, is_truth

KINDS = "number", "integer", "boolean", "category", "date", "instant"


@dataclass(frozen=True, eq=False, repr=False)
class ColumnType:
    """A column's type as it was fitted. It also equals the name of its kind.

    Attributes:
        kind: "number", "integer", "boolean", "category", "date" or "instant".
        levels: A category's levels, as far as the model uses them.
        ordered: Whether each level is more than the last.
        zone: An instant's time zone, or None if its times had none.
    """

    kind: str
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    zone: str | None = None
    offsets: tuple[float, ...] = ()  # The offsets from UTC, if each time was written with one.
    is_long: bool = False  # Whether it holds integers that a float64 would round.
    is_declared: bool = False  # Whether a category's levels are taken just as they are spelt.
    # Model formats before 4 saved no zones or orders, so those of each new table are used.
    is_recorded: bool = True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ColumnType):
            return vars(self) == vars(other)
        return self.kind == other

    def __hash__(self) -> int:
        return hash(self.kind)

    def __repr__(self) -> str:
        if self.kind == "category" and self.levels:
            shown = [*map(repr, self.levels[:8]), *["..."] * (len(self.levels) > 8)]
            return f"category ({(' < ' if self.ordered else ', ').join(shown)})"
        return f"instant ({self.zone})" if self.zone else self.kind

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "instant")

    @property
    def is_zoned(self) -> bool:
        return bool(self.zone or self.offsets)

    def plus(self, later: "ColumnType") -> "ColumnType":
        """Merge with the type of later rows. Raise a CellError if the rows cannot share a type."""
        kinds = {self.kind, later.kind}
        if self is later or self == later or UNKNOWN.kind in kinds:
            return later if self == UNKNOWN else self
        if kinds <= {"boolean", "integer", "number"}:
            is_whole = "number" not in kinds
            return (
                ColumnType("integer", is_long=self.is_long or later.is_long) if is_whole else NUMBER
            )
        if self.is_time and later.is_time:
            if self.offsets and later.offsets:
                return _with_offsets({*self.offsets, *later.offsets})
            if self.is_zoned or later.is_zoned:
                raise CellError(
                    f"its times are in {later.zone or 'no one zone'} here, and in "
                    f"{self.zone or 'no one zone'} in earlier rows. Convert them all to one zone."
                )
            return INSTANT
        # Files may each declare only a part of an order.
        shorter, longer = sorted([self.levels, later.levels], key=len)
        agree = (
            self.ordered
            and later.ordered
            and shorter == tuple(k for k in longer if k in {*shorter})
        )
        is_declared = self.is_declared or later.is_declared
        return ColumnType("category", longer * agree, agree, is_declared=is_declared)


NUMBER, INTEGER, BOOLEAN, CATEGORY, DATE, INSTANT = map(ColumnType, KINDS)
LONG = ColumnType("integer", is_long=True)
UNKNOWN = ColumnType("unknown")  # The type of a column whose rows are all missing.


def _with_offsets(offsets: set[float]) -> ColumnType:
    zone = fixed_zone(*offsets) if len(offsets) == 1 else None
    return ColumnType("instant", zone=zone, offsets=tuple(sorted(offsets)))


def _of_times(times: Times) -> ColumnType:
    if times.offsets is not None:
        offsets = {*np.unique(times.offsets[~np.isnan(times.micros)]).tolist()}
        return _with_offsets(offsets) if offsets else UNKNOWN
    return DATE if times.are_dates else replace(INSTANT, zone=times.zone)


def _are_long(levels: Sequence[Any]) -> bool:
    return all(type(level) is int for level in levels) and max(map(abs, levels)) >= LARGEST_EXACT


def _of_levels(column: Coded, is_in_expression: bool) -> ColumnType:
    levels = [level for level in column.levels if level is not None]
    if not levels:
        return UNKNOWN
    if is_in_expression and not column.is_literal and all(map(is_iso, levels)):
        import pyarrow as pa

        with suppress(CellError):
            return _of_times(read_iso(pa.array(levels)))
    if column.is_text and is_in_expression and _are_long([*map(as_whole, levels)]):
        return LONG
    if column.is_text and all(str(level).lower() in ("true", "false") for level in levels):
        return BOOLEAN
    if column.is_category or isinstance(levels[0], str):
        is_ranked = column.declared == RANKED
        order = tuple(dict.fromkeys(levels)) if is_ranked else ()
        return ColumnType("category", order, is_ranked, is_declared=column.is_category)
    if any(isinstance(level, str) for level in levels):
        return CATEGORY
    if all(isinstance(level, bool) for level in levels):
        return BOOLEAN
    if all(isinstance(level, int) for level in levels):
        return LONG if _are_long(levels) else INTEGER
    return NUMBER


def type_of(column: Any, is_in_expression: bool = True) -> ColumnType:
    """Infer a column's type. Only in an expression is ISO text a date, or an integer long."""
    if is_truth(column):
        return BOOLEAN
    if isinstance(column, Coded):
        return _of_levels(column, is_in_expression)
    if isinstance(column, Times):
        return _of_times(column)
    if column.dtype.kind in "iu":
        may_be_long = is_in_expression and column.itemsize == 8
        is_long = (
            may_be_long
            and max(-int(column.min(initial=0)), int(column.max(initial=0))) >= LARGEST_EXACT
        )
        return LONG if is_long else INTEGER
    if not len(column) or (column[0] != column[0] and np.isnan(column).all()):
        return UNKNOWN
    return INTEGER if column.dtype.metadata else NUMBER


def type_state(column_type: ColumnType) -> dict[str, Any]:
    """Return what a model saves of a type: its kind, and the fields that are not the defaults."""
    pairs = zip(vars(column_type).items(), astuple(UNKNOWN), strict=True)
    return {"kind": column_type.kind} | {key: v for (key, v), default in pairs if v != default}


def type_from_state(state: dict[str, Any]) -> ColumnType:
    found = ColumnType(**state)
    found = replace(found, levels=tuple(found.levels), offsets=tuple(map(float, found.offsets)))
    if found.kind not in (*KINDS, UNKNOWN.kind) or (found.is_long and found.kind != INTEGER.kind):
        raise ValueError("a column's type is not known")
    return found
