"""Evaluate expressions on some rows, and say where one has no value."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmle.data.formula.building import Builder
from fastmle.data.formula.calls import UNFILLED, blaming, columns_of, operands, transform_of
from fastmle.data.formula.transforms import Learnt
from fastmle.data.readers.arrays import why_unusable
from fastmle.data.readers.table import Place
from fastmle.errors import InputError, listing
from fastmle.expression.arrays import ColumnError, evaluate
from fastmle.expression.coercion import category, days_or_number
from fastmle.expression.column_types import UNKNOWN, ColumnType, type_of
from fastmle.expression.graph import ZERO, Expr
from fastmle.expression.levels import plain_level
from fastmle.expression.slopes import slope_of
from fastmle.expression.syntax import Node
from fastmle.expression.values import Coded, Times, absent, not_finite, truths


@dataclass
class Scope:
    """Some rows, on which each expression is evaluated once."""

    column: Callable[[str], Any]
    n_rows: int
    place: Place
    learnt: Mapping[str, Learnt] = field(default_factory=dict)
    # What stands for a column's missing values: its mean, or None for a level of their own.
    fills: Mapping[str, float | None] = field(default_factory=dict)
    known: Collection[str] = ()  # Expressions that `column` has too, by their text.

    # The columns' types as fitted. Any other column has the type that these rows show.
    types: Mapping[str, ColumnType] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._values: dict[str, Any] = {}
        self.found_types: dict[str, ColumnType] = {}

    def type_of(self, name: str) -> ColumnType:
        if self.types.get(name, UNKNOWN) != UNKNOWN:
            return self.types[name]
        if name not in self.found_types:
            self.found_types[name] = type_of(self.column(name))
        return self.found_types[name]

    @property
    def builder(self) -> Builder:
        """A new Builder each time. Keeping one would make a cycle, and so hold on to the rows."""
        return Builder(self.type_of, self.learnt, self.fills, self.known)

    def evaluate(self, expr: Expr) -> Any:
        try:
            return evaluate(expr, self.column, self.n_rows)
        except ColumnError as error:
            cause, name = error.args
            raise InputError(f"{self.place(cause.row)}, column {name!r}: {cause}") from None

    @np.errstate(all="ignore")
    def _compute(self, node: Node) -> Any:
        if node.op == "column" and node.value not in self.fills:
            return self.column(node.value)
        expr = self.builder.build(node)
        with blaming(node):
            values = self.evaluate(expr)
        if (transform := transform_of(node)) and transform.is_basis:
            return transform.apply(values, self.learnt[node.text])
        if expr.type.is_time:
            return Times(values, expr.type.zone or ("UTC" if expr.type.offsets else None))
        if expr.type.kind == "boolean":
            return values if values.dtype == bool else truths(values == 1, np.isnan(values))
        return np.asarray(values, np.float64) if expr.type.is_long else values

    def rows(self, node: Node) -> Any:
        """An expression's value in each row: numbers, truth values, `Coded`, `Times` or
        `BasisValues`."""
        if node.text not in self._values:
            self._values[node.text] = self._compute(node)
        return self._values[node.text]

    def labels(self, node: Node) -> Any:
        """Evaluate as `rows` does, but give long integers and times as levels, which stay exact."""
        expr = self.builder.build(node)
        is_exact = expr.type.is_long or expr.type.is_time
        return self.evaluate(category(expr)) if is_exact else self.rows(node)

    def numbers(self, node: Node) -> np.ndarray:
        """Evaluate an expression as floats, with a date as its days since 1970."""
        with blaming(node):
            return np.asarray(self.evaluate(days_or_number(self.builder.build(node))))

    @np.errstate(all="ignore")
    def slope(self, node: Node, name: str) -> Any:
        """Evaluate a node's derivative in the column `name`, in each row. A date's is per day."""
        expr = self.builder.build(node)
        inner = self.evaluate(slope_of(expr, name) or ZERO)
        if not ((transform := transform_of(node)) and transform.is_basis):
            return inner
        outer = transform.slope(self.evaluate(expr), self.learnt[node.text])
        return outer._replace(columns=[values * inner for values in outer.columns])

    def _leaves(self, node: Node) -> Iterator[Node]:
        if node.op == "column" or node.text in self.known:
            yield node
        else:
            for operand in operands(node):
                yield from self._leaves(operand)

    def undefined(self, node: Node, or_missing: bool) -> np.ndarray | None:
        """Return a mask of the rows where the node has no finite value, or None if there are none.

        Without `or_missing`, the mask leaves out rows in which one of its columns is missing.
        """
        mask = not_finite(self.rows(node))
        if mask is None or or_missing:
            return mask
        for leaf in self._leaves(node):
            if leaf.value not in self.fills or node.is_call(*UNFILLED):
                mask = mask & ~absent(self.column(leaf.value if leaf.op == "column" else leaf.text))
        return mask if mask.any() else None

    def _shown(self, node: Node, row: int) -> Any:
        value = self.rows(node)
        if isinstance(value, Coded):
            return None if value.codes[row] < 0 else value.levels[value.codes[row]]
        return plain_level((value.micros if isinstance(value, Times) else value)[row].item())

    def _lacks(self, node: Node, row: int) -> bool:
        mask = not_finite(self.rows(node)) if columns_of(node) else None
        return mask is not None and bool(mask[row])

    def explain(self, node: Node, row: int, droppable: bool) -> InputError:
        """Make an error that names the node's innermost part with no finite value in this row."""
        varying = [] if node.text in self.known else [n for n in operands(node) if columns_of(n)]
        if inner := next((operand for operand in varying if self._lacks(operand, row)), None):
            return self.explain(inner, row, droppable)
        if node.op == "column":
            value = None if absent(self.rows(node))[row] else self.numbers(node)[row]
            return InputError(
                f"{self.place(row)}, column {node.value!r}{why_unusable(value, droppable)}"
            )
        causes = " and ".join(
            f"{n.text[:80]!r} is {listing([self._shown(n, row)])}" for n in varying
        )
        problem, remedy = "has no finite value", "Change the formula, as with log1p or clip"
        if node.is_call("cut", "qcut"):
            problem, remedy = "has no interval", "Widen the breaks, as with -Inf and Inf"
        elif node.op in ("share", "trials"):
            remedy = "Give cbind() successes and failures, both 0 or more"
        elif node.op == "censored":
            remedy = "Give it a lower limit that is below the upper one"
        elif node.is_call("factor"):
            problem, remedy = "has no level", "Add it to its levels"
        return InputError(
            f"{self.place(row)}: {node.text[:80]!r} {problem}{f', as {causes}' * bool(causes)}. "
            f"{remedy}, or leave out such rows."
        )

    def require_defined(self, node: Node, or_missing: bool, droppable: bool = False) -> None:
        if (mask := self.undefined(node, or_missing)) is not None:
            raise self.explain(node, int(mask.argmax()), droppable)
