"""Evaluate the graph on whole columns, with NumPy."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmle.expression.column_types import UNKNOWN
from fastmle.expression.conversion import converted
from fastmle.expression.graph import Expr, nodes_of
from fastmle.expression.operations import OPERATIONS
from fastmle.expression.values import CellError, Coded


class ColumnError(ValueError):
    """A bad cell in an expression. Its arguments are a CellError, and the column that it came from
    or else None."""


def _constant(expr: Expr, n_rows: int) -> Any:
    if expr.type.kind == "category":
        return Coded(np.zeros(n_rows, np.int8), [expr.value])
    if expr.type.kind == "boolean" and expr.value == expr.value:
        return np.bool_(expr.value)
    return expr.value if expr.type.is_long else np.float64(expr.value)


def _value(expr: Expr, args: list[Any], column: Callable[[str], Any], n_rows: int) -> Any:
    if expr.is_constant:
        return _constant(expr, n_rows)
    if expr.op == "column":
        raw = column(expr.value)
        return raw if expr.type == UNKNOWN else converted(raw, expr.type)
    function = OPERATIONS[expr.op].array
    assert function is not None
    return function(*args) if expr.value is None else function(expr.value, *args)


@np.errstate(all="ignore")
def evaluate(root: Expr, column: Callable[[str], Any], n_rows: int) -> Any:
    """Return an array, or `Coded` for a category. A node's values are freed after the last use."""
    order, values = [*nodes_of(root)], dict[Expr, Any]()
    n_uses = Counter(arg for expr in order for arg in expr.args)
    for expr in order:
        try:
            values[expr] = _value(expr, [values[arg] for arg in expr.args], column, n_rows)
        except CellError as error:
            name = next((e.value for e in nodes_of(expr) if e.op == "column"), None)
            raise ColumnError(error, name) from None
        for arg in expr.args:
            n_uses[arg] -= 1
            if not n_uses[arg]:
                del values[arg]
    found = values[root]
    return found if isinstance(found, Coded) or np.ndim(found) else np.full(n_rows, found)
