"""Turn a parsed expression into the typed graph, given its columns' types and what was learnt."""

from collections.abc import Callable, Collection, Mapping
from functools import partial, reduce
from typing import Any

from fastmle.data.formula.calls import (
    HAS_MISSING_BAND,
    UNFILLED,
    blaming,
    columns_of,
    express,
    operands,
    transform_of,
)
from fastmle.data.formula.transforms import Learnt, Transform
from fastmle.expression import graph
from fastmle.expression.coercion import category, days_or_number, gaps_in, number, one
from fastmle.expression.column_types import ColumnType
from fastmle.expression.functions import fill
from fastmle.expression.graph import NO_LEVEL, Expr, logical
from fastmle.expression.syntax import Node
from fastmle.expression.times import DAY


class Builder:
    """Builds graphs. `fills` gives what replaces a column's gaps: a mean, or None for a level.

    The `known` expressions have been evaluated already, and are columns named by their text.
    """

    def __init__(
        self,
        type_of: Callable[[str], ColumnType],
        learnt: Mapping[str, Learnt],
        fills: Mapping[str, float | None],
        known: Collection[str] = (),
    ) -> None:
        self._type_of, self._learnt, self._fills, self._known = type_of, learnt, fills, known
        self._built: dict[str, Any] = {}

    def column(self, name: str) -> Expr:
        """Return a column's node, with its missing values left unfilled."""
        return graph.column(name, self._type_of(name))

    def _filled(self, name: str) -> Expr:
        raw = self.column(name)
        if name not in self._fills:
            return raw
        if (mean := self._fills[name]) is None:
            return fill(category(raw), NO_LEVEL)
        if raw.type.is_time:
            return fill(raw, graph.constant(round(mean * DAY, -3), raw.type))
        return fill(raw, graph.constant(mean))

    def _transformed(self, node: Node, transform: Transform) -> Expr:
        learnt = self._learnt.get(node.text, {})
        found = transform.express(self.operand(node), learnt)
        if HAS_MISSING_BAND not in learnt:
            return found
        gaps = (gaps_in(self.column(name)) for name in columns_of(node) if name in self._fills)
        is_gap = reduce(partial(logical, "or"), gaps, graph.constant(False))
        return graph.node("pick_level", is_gap, NO_LEVEL, found, type=found.type)

    def _build(self, node: Node) -> Any:
        if node.op == "column":
            return self._filled(node.value)
        if node.op != "constant" and node.text in self._known:
            return self.column(node.text)
        if transform := transform_of(node):
            return self._transformed(node, transform)
        return express(node, self._unfilled if node.is_call(*UNFILLED) else self._any)

    def _unfilled(self, node: Node) -> Any:
        return self.column(node.value) if node.op == "column" else self._any(node)

    def _any(self, node: Node) -> Any:
        if node.text not in self._built:
            with blaming(node):
                self._built[node.text] = self._build(node)
        return self._built[node.text]

    def build(self, node: Node) -> Expr:
        """The graph of an expression. For a basis, it is the number that the basis is a function
        of."""
        found = self._any(node)
        if isinstance(found, tuple) or (found.is_constant and isinstance(found.value, str)):
            raise node.error(
                "This has no value for each row. Put backticks, not quotes, round a name."
            )
        return one(found)

    def number(self, node: Node) -> Expr:
        with blaming(node):
            return number(self.build(node))

    def operand(self, call: Node) -> Expr:
        """Build a transform's input: a category if it takes levels, or else numbers."""
        transform, inner = transform_of(call), self._any(operands(call)[0])
        with blaming(call):
            return (
                category(inner) if transform and transform.takes_levels else days_or_number(inner)
            )
