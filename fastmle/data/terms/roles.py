"""The vectors beside a table, such as y: each a column, an expression, a number or an array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.calls import checked, columns_of, nearest, walk
from fastmle.data.formula.evaluation import Scope
from fastmle.data.formula.formula import parse_condition
from fastmle.data.readers.frames import open_vector
from fastmle.data.readers.pairing import row_labels
from fastmle.data.readers.table import (
    Place,
    Read,
    Table,
    find_name,
    looks_numeric,
    placed,
    require_numbers,
)
from fastmle.data.terms.where import open_where
from fastmle.errors import InputError, listing
from fastmle.expression.syntax import PI, Node, parse_expression
from fastmle.support.remedies import spelt


def _advice(name: Any, names: Sequence[str]) -> str:
    text = f" It has {listing(names, 12)}.{nearest(str(name), names)}"
    if any(map(looks_numeric, names[:12])):
        text += f" For a file with no header, pass {spelt('names', ...)}."
    return text


def require_name(name: Any, names: Sequence[str], what: str) -> str:
    found = find_name(name, names)
    if found is None and isinstance(name, int | np.integer):
        found = find_name(f"x{name}", names)
    if found is None:
        raise InputError(f"{what} is {name!r}, but X has no such column.{_advice(name, names)}")
    return found


def require_columns(root: Node, names: Sequence[str]) -> Node:
    for node in walk(root):
        if node.op == "column" and find_name(node.value, names) is None:
            raise node.error(
                f"X has no such column as {node.value[:80]!r}.{_advice(node.value, names)}"
            )
    return root


def condition_of(given: Any, names: Sequence[str]) -> Node | None:
    """Parse `where` as an expression. Return None if it is an array or a column's name."""
    if not isinstance(given, str) or find_name(given, names) is not None:
        return None
    node = require_columns(parse_condition(given, find_name(PI, names) is not None), names)
    if not columns_of(node):
        raise node.error(
            f"{spelt('where')} uses no column. Put backticks, not quotes, round a name."
        )
    return node


class Beside:
    """The key of a vector beside the predictors. No column's name can equal it."""

    value: Any

    @property
    def subject(self) -> str:
        """What to call the vector in a message that goes on to name its column."""
        return str(self.value)

    @property
    def may_be_scalar(self) -> bool:
        return False

    def holds_numbers(self, has_labels: bool) -> bool:
        return False

    def reading(self, has_labels: bool) -> Read:
        return Read.KEY


@dataclass(frozen=True)
class Key(Beside):
    """A variable that only sorts rows into groups, such as an absorbed factor or a cluster."""

    text: str  # As a formula writes it.

    @property
    def value(self) -> str:
        return f"The group {self.text}"

    @property
    def subject(self) -> str:
        return "A factor"

    @cached_property
    def given(self) -> str | Node:
        """A column's name, or an expression."""
        node = checked(parse_expression(self.text))
        return str(node.value) if node.op == "column" else node

    @property
    def name(self) -> str:
        return self.given if isinstance(self.given, str) else self.text


class Units(NamedTuple):
    """What a robust covariance sorts the rows by. Each tuple crosses its variables, as a:b does."""

    clusters: Sequence[tuple[Key, ...]] = ()  # In place of Role.CLUSTER.
    strata: tuple[Key, ...] = ()
    time: tuple[Key, ...] = ()

    @property
    def keys(self) -> list[Key]:
        every = (key for crossing in (*self.clusters, self.strata, self.time) for key in crossing)
        return [*dict.fromkeys(every)]


def name_of(keys: Sequence[Key]) -> str:
    return ":".join(key.name for key in keys)


@dataclass(frozen=True)
class Extra(Beside):
    """A number that a likelihood reads in each row beside y, such as an event or a limit."""

    name: str

    @property
    def value(self) -> str:
        return f"The likelihood's {self.name}"

    def holds_numbers(self, has_labels: bool) -> bool:
        return True

    def reading(self, has_labels: bool) -> Read:
        return Read.NUMBER


class Role(Beside, Enum):
    """The arguments of `fit` that have a value for each row."""

    Y, WEIGHTS, OFFSET, CLUSTER, WHERE = "y", "weights", "offset", "cluster", "where"
    EXPOSURE = "exposure"  # Its logarithm joins the offset as it is read.
    CV, GROUPS, VALIDATION = "cv", "groups", "validation"  # Of `fit_path`.

    @property
    def may_be_scalar(self) -> bool:
        return self in (Role.WEIGHTS, Role.OFFSET, Role.EXPOSURE)

    def holds_numbers(self, has_labels: bool) -> bool:
        return self.may_be_scalar or (self is Role.Y and not has_labels)

    def reading(self, has_labels: bool) -> Read:
        if self.holds_numbers(has_labels):
            return Read.NUMBER
        return Read.CATEGORY if self in GROUPING_ROLES else Read.LABEL


# A call has at most one of these roles. Its labels are numbered, as those of clusters are.
GROUPING_ROLES = Role.CLUSTER, Role.CV, Role.GROUPS
CONDITION_ROLES = Role.WHERE, Role.VALIDATION


def undefined_in(scope: Scope, role: Any, node: Node, or_missing: bool) -> np.ndarray | None:
    """Mask rows as `Scope.undefined` does, but allow an infinite limit: it means no censoring."""
    mask = scope.undefined(node, or_missing)
    if mask is not None and isinstance(role, Extra):
        mask = mask & ~np.isinf(scope.rows(node))
    return mask if mask is not None and mask.any() else None


def beside_named(name: str) -> Beside:
    """Return the Key, Extra or Role whose `value` is this name."""
    for kind in Key, Extra:
        if name.startswith(prefix := kind("").value):
            return kind(name.removeprefix(prefix))
    return Role(name)


def with_exposure(offset: Any, exposure: Any, place: Place | None) -> Any:
    """The offset plus log(exposure). Either may be None. A missing exposure stays missing."""
    if exposure is None:
        return offset
    if (is_bad := (exposure <= 0) | np.isinf(exposure)).any():
        row = int(is_bad.argmax())
        raise placed(
            place,
            row,
            f"the exposure is {exposure[row]}, and must be finite and over 0. Pass "
            f"it as it is, not as a logarithm, and leave out unexposed rows with {spelt('where')}.",
        )
    logs = np.log(exposure, dtype=np.float64)
    return logs if offset is None else logs + offset


@dataclass(frozen=True)
class RowVector:
    what: str
    name: str | None = None
    values: Any = None
    reading: Read = Read.AS_HELD
    expression: Node | None = None  # For an offset, it may be added to `name` or `values`.
    row_labels: Any = None  # The pandas index that `values` came with.
    is_key: bool = False  # Whether its expression gives labels, which must stay exact.

    @classmethod
    def beside(cls, table: Table, given: Any, role: Beside, has_labels: bool) -> "RowVector":
        what, reading, n_rows = role.value, role.reading(has_labels), getattr(table, "n_rows", None)
        if reading is Read.KEY and table.is_text:  # As numbers, 007 would pass for 7.
            reading = Read.CATEGORY
        if role in CONDITION_ROLES:
            given = condition_of(given, table.names) or given
        if isinstance(given, Node):
            is_key = isinstance(role, Key)
            return cls(what, expression=require_columns(given, table.names), is_key=is_key)
        if isinstance(given, str):
            return cls(what, require_name(given, table.names, role.subject), reading=reading)
        if role is Role.WHERE:
            return cls(what, values=open_where(given, n_rows), row_labels=row_labels(given))
        if np.isscalar(given) and role.may_be_scalar:
            return cls(what, values=given)
        values = open_vector(given, what, n_rows, reading)
        return cls(what, values=values, row_labels=row_labels(given))

    def plus(self, other: "RowVector | None") -> "RowVector":
        return replace(other, expression=self.expression) if other else self

    @property
    def label(self) -> str:
        return self.what if self.name is None else f"column {self.name!r}"

    @property
    def is_array(self) -> bool:
        return self.values is not None and not np.isscalar(self.values)

    def _slice(self, start: int, n_rows: int) -> Any:
        if np.isscalar(self.values):
            return np.broadcast_to(self.values, n_rows)
        if len(self.values) < start + n_rows:
            raise self._mismatch("more")
        return self.values[start : start + n_rows]

    def piece(self, scope: Scope, start: int, n_rows: int, picks: np.ndarray | None) -> Any:
        """The vector's values in the picked rows of a batch, whose first row is `start`."""
        given = None if self.name is None else scope.column(self.name)
        if self.values is not None:
            given = (
                self._slice(start, n_rows) if picks is None else self._slice(start, n_rows)[picks]
            )
        if self.expression is None:
            return given
        made = (scope.labels if self.is_key else scope.rows)(self.expression)
        return made if given is None else made + require_numbers(given, self.label, scope.place)

    def require_length(self, n_rows: int) -> None:
        if self.is_array and len(self.values) != n_rows:
            raise self._mismatch(n_rows)

    def _mismatch(self, n_rows: object) -> InputError:
        return InputError(
            f"X has {n_rows} rows but {self.what} has {len(self.values)}. Pass one value for each "
            "row."
        )
