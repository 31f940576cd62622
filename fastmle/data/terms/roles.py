"""The vectors beside a table, such as y: each a column's name, one number, or a value a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from fastmle.data.readers.frames import open_vector, warn_of_other_order
from fastmle.data.readers.table import Column, Read, Table, find_name, looks_numeric
from fastmle.data.terms.where import open_where
from fastmle.errors import InputError, listing


def require_name(name: Any, names: Sequence[str], what: str) -> str:
    found = find_name(name, names)
    if found is None and isinstance(name, int | np.integer):
        found = find_name(f"x{name}", names)
    if found is None:
        text = f"{what} is {name!r}, but X has no such column. It has {listing(names, 12)}."
        if any(map(looks_numeric, names[:12])):
            text += " For a file with no header, pass fastmle.Csv(path, names=...)."
        raise InputError(text)
    return found


@dataclass(frozen=True)
class RowVector:
    what: str
    name: str | None = None
    values: Any = None
    reading: Read = Read.AS_HELD

    @classmethod
    def beside(cls, table: Table, given: Any, role: "Role", has_labels: bool) -> "RowVector":
        what, reading, n_rows = role.value, role.reading(has_labels), getattr(table, "n_rows", None)
        if isinstance(given, str):
            return cls(what, require_name(given, table.names, what), reading=reading)
        warn_of_other_order(getattr(table, "native", None), given, what)
        if role is Role.WHERE:
            return cls(what, values=open_where(given, n_rows))
        if np.isscalar(given) and role in (Role.WEIGHTS, Role.OFFSET):
            return cls(what, values=given)
        return cls(what, values=open_vector(given, what, n_rows, reading))

    @property
    def label(self) -> str:
        return self.what if self.name is None else f"column {self.name!r}"

    @property
    def wanted(self) -> dict[str, Read]:
        """The columns that it reads."""
        return {} if self.name is None else {self.name: self.reading}

    def piece(self, columns: Mapping[str, Column], start: int, n_rows: int) -> Any:
        """Its values for the batch that has these columns, and whose first row is `start`."""
        if self.name is not None:
            return columns[self.name]
        if np.isscalar(self.values):
            return np.broadcast_to(self.values, n_rows)
        if len(self.values) < start + n_rows:
            raise self._mismatch("more")
        return self.values[start : start + n_rows]

    def require_length(self, n_rows: int) -> None:
        if self.name is None and not np.isscalar(self.values) and len(self.values) != n_rows:
            raise self._mismatch(n_rows)

    def _mismatch(self, n_rows: object) -> InputError:
        return InputError(
            f"X has {n_rows} rows but {self.what} has {len(self.values)}. Pass one value for each "
            "row."
        )


class Role(Enum):
    """Keys that no column's name can equal."""

    Y, WEIGHTS, OFFSET, CLUSTER, WHERE = "y", "weights", "offset", "cluster", "where"

    def holds_numbers(self, has_labels: bool) -> bool:
        return self in (Role.WEIGHTS, Role.OFFSET) or (self is Role.Y and not has_labels)

    def reading(self, has_labels: bool) -> Read:
        if self.holds_numbers(has_labels):
            return Read.NUMBER
        return Read.CATEGORY if self is Role.CLUSTER else Read.LABEL
