"""The graph itself: typed nodes, of which equal ones are one object.

The functions here take numbers as they are. `functions` converts whatever a formula passes.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from fastmle.expression.column_types import BOOLEAN, CATEGORY, LONG, NUMBER, ColumnType


class Expr:
    """A node. `op` names an entry of `OPERATIONS`. `value` holds what it needs beside `args`."""

    __slots__ = "__weakref__", "args", "depth", "op", "type", "value"

    def __init__(self, op: str, args: tuple["Expr", ...], value: Any, type: ColumnType) -> None:
        self.op, self.args, self.value, self.type = op, args, value, type
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)

    def __repr__(self) -> str:
        return f"<{self.op}: {self.type}>"

    def __add__(self, other: Any) -> "Expr":
        return total([self, other])

    def __radd__(self, other: Any) -> "Expr":
        return total([other, self])

    def __sub__(self, other: Any) -> "Expr":
        return node("-", self, other)

    def __rsub__(self, other: Any) -> "Expr":
        return node("-", other, self)

    def __mul__(self, other: Any) -> "Expr":
        return node("*", self, other)

    def __rmul__(self, other: Any) -> "Expr":
        return node("*", other, self)

    def __truediv__(self, other: Any) -> "Expr":
        return node("/", self, other)

    def __rtruediv__(self, other: Any) -> "Expr":
        return node("/", other, self)

    def __neg__(self) -> "Expr":
        return node("negate", self)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"


_nodes: WeakValueDictionary[Any, Expr] = WeakValueDictionary()
# By operation, the function that gives its result on constants. `operations` fills it.
FOLDERS: dict[str, Callable[..., Any]] = {}


def _interned(op: str, args: tuple[Expr, ...], value: Any, type: ColumnType) -> Expr:
    # The repr tells 0 from -0.0 and True from 1, and makes every NaN the same.
    key = op, args, repr(value), type
    return _nodes.get(key) or _nodes.setdefault(key, Expr(op, args, value, type))


def constant(value: Any, type: ColumnType | None = None) -> Expr:
    """Make a constant node. A number or a truth value is a float, unless it is a long integer."""
    if isinstance(value, str) or (type and type.kind == "category"):
        return _interned("constant", (), value, type or CATEGORY)
    if type is None:
        is_long = isinstance(value, int) and float(value) != value
        type = BOOLEAN if isinstance(value, bool) else LONG if is_long else NUMBER
    return _interned("constant", (), value if type.is_long else float(value), type)


def column(name: str, type: ColumnType) -> Expr:
    return _interned("column", (), name, type)


def node(op: str, *args: Any, value: Any = None, type: ColumnType = NUMBER) -> Expr:
    """Make a node. Plain numbers in `args` become constants, as does an operation on constants."""
    nodes = tuple(arg if isinstance(arg, Expr) else constant(arg) for arg in args)
    if value is None and op in FOLDERS and all(arg.is_constant for arg in nodes):
        return constant(FOLDERS[op](*(arg.value for arg in nodes)), type)
    return _interned(op, nodes, value, type)


def logical(op: str, *args: Any, value: Any = None) -> Expr:
    return node(op, *args, value=value, type=BOOLEAN)


def total(terms: Sequence[Any]) -> Expr:
    """Add the terms in one node, so that a sum of many terms is not deep."""
    if len(terms) == 1:
        return terms[0] if isinstance(terms[0], Expr) else constant(terms[0])
    return node("+", *terms) if terms else ZERO


def choose(condition: Expr, yes: Any, no: Any, type: ColumnType = NUMBER) -> Expr:
    """Pick `yes` or `no`, or missing if the condition is. The branch not taken may be anything."""
    return node("if", condition, yes, no, type=type)


def nodes_of(*roots: Expr) -> Iterator[Expr]:
    """Yield each node of the graphs once, after its arguments."""
    seen, stack = set[Expr](), [(root, False) for root in reversed(roots)]
    while stack:
        expr, is_ready = stack.pop()
        if is_ready:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack += ((arg, False) for arg in reversed(expr.args))


def rewritten(roots: Sequence[Expr], rule: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuild the graphs with `rule` applied to each node, after its arguments."""
    new: dict[Expr, Expr] = {}
    for expr in nodes_of(*roots):
        args = tuple(new[arg] for arg in expr.args)
        new[expr] = rule(
            expr if args == expr.args else _interned(expr.op, args, expr.value, expr.type)
        )
    return [new[root] for root in roots]


def substituted(root: Expr, columns: Mapping[str, Expr]) -> Expr:
    """Replace each column with a graph, and then work out any operations on constants."""

    def rule(expr: Expr) -> Expr:
        if expr.op == "column" or expr.is_constant:
            return expr if expr.is_constant else columns[expr.value]
        return node(expr.op, *expr.args, value=expr.value, type=expr.type)

    return rewritten([root], rule)[0]


ZERO, ONE, NULL = constant(0), constant(1), constant(math.nan)
NO_LEVEL = constant(None, CATEGORY)  # The level that missing values may have.
