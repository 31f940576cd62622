"""The derivative of an expression in one column, by the chain rule."""

import math
from typing import Any

import numpy as np

from fastmle.data.formula.evaluation import Scope, arguments, numbers_for, operands, transform_of
from fastmle.data.formula.syntax import Node
from fastmle.data.formula.transforms import Cut
from fastmle.data.formula.values import BasisValues, absent

# The derivative in each argument, by its name or place, as a function of them all.
_PARTIALS: dict[str, dict[Any, Any]] = {
    **{name: {"x": lambda x: 1.0} for name in ("I", "offset")},
    "log": {
        "x": lambda x, base=math.e: 1 / (x * np.log(base)),
        "base": lambda x, base: -np.log(x) / (base * np.log(base) ** 2),
    },
    "log1p": {"x": lambda x: 1 / (1 + x)},
    "log2": {"x": lambda x: 1 / (x * math.log(2))},
    "log10": {"x": lambda x: 1 / (x * math.log(10))},
    "exp": {"x": lambda x: np.exp(x)},
    "sqrt": {"x": lambda x: 0.5 / np.sqrt(x)},
    "abs": {"x": lambda x: np.sign(x)},
    "clip": {
        "x": lambda x, low=-math.inf, high=math.inf: (low <= x) & (x <= high),
        "low": lambda x, low, high=math.inf: x < low,
        "high": lambda x, high, low=-math.inf: x > high,
    },
    "fill": {"x": lambda x, value: ~np.isnan(x), "value": lambda x, value: np.isnan(x)},
    "group": {0: lambda a: 1.0},
    "negate": {0: lambda a: -1.0},
    "*": {0: lambda a, b: b, 1: lambda a, b: a},
    "/": {0: lambda a, b: 1 / b, 1: lambda a, b: -a / b**2},
    "^": {0: lambda a, b: b * a ** (b - 1), 1: lambda a, b: a**b * np.log(a)},
    "%%": {0: lambda a, b: 1.0, 1: lambda a, b: -(a // b)},
}


def _smooth_operands(node: Node) -> dict[Any, Node]:
    if transform := transform_of(node):
        return {} if isinstance(transform, Cut) else {"x": operands(node)[0]}
    if node.op == "sum":
        return dict(enumerate(node.args))
    given: Any = arguments(node) if node.op == "call" else dict(enumerate(node.args))
    return given if (node.value if node.op == "call" else node.op) in _PARTIALS else {}


def has_slope(node: Node, column: str) -> bool:
    """False if it changes with the column only in steps, or not at all."""
    if node.op == "column":
        return bool(node.value == column)
    return any(has_slope(operand, column) for operand in _smooth_operands(node).values())


@np.errstate(all="ignore")
def slope(scope: Scope, node: Node, column: str) -> Any:
    """In each row, for a node that `has_slope`. A date's is for one day."""
    if node.op == "column":  # A value that was filled in does not move.
        return (
            1.0 - absent(scope.column(column)) if column in scope.fills else np.ones(scope.n_rows)
        )
    given = _smooth_operands(node)
    inner = {k: slope(scope, its, column) for k, its in given.items() if has_slope(its, column)}
    if node.op == "sum":
        return sum(its if node.value[k] == "+" else -its for k, its in inner.items())
    values = {k: numbers_for(scope.value(its)) for k, its in given.items()}
    if transform := transform_of(node):
        outer = transform.slope(values["x"], scope.learnt[node.text])
        if isinstance(outer, BasisValues):
            return outer._replace(columns=[its * inner["x"] for its in outer.columns])
        return outer * inner["x"]
    if node.op == "call":
        partials = {k: _PARTIALS[node.value][k](**values) for k in inner}
    else:
        partials = {k: _PARTIALS[node.op][k](*values.values()) for k in inner}
    # A part that does not move adds nothing, even where the other is infinite or missing.
    return sum(
        np.where((its == 0) | (partials[k] == 0), 0.0, partials[k] * its)
        for k, its in inner.items()
    )
