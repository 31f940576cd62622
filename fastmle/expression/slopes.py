"""The derivative of an expression in one column, by the chain rule."""

from fastmle.expression.graph import ONE, ZERO, Expr, choose, constant, node, nodes_of, total
from fastmle.expression.operations import OPERATIONS
from fastmle.expression.times import DAY


def _times(partial: Expr | float, inner: Expr) -> Expr:
    partial = partial if isinstance(partial, Expr) else constant(partial)
    return partial if inner is ONE else inner if partial is ONE else node("chain", partial, inner)


def _slope(expr: Expr, inner: list[Expr | None]) -> Expr | None:
    operation = OPERATIONS[expr.op]
    if operation.picks:
        condition, *places = operation.picks(expr)
        yes, no = (inner[place] for place in places)
        return choose(condition, yes or ZERO, no or ZERO) if yes or no else None
    if not operation.partials:
        return None
    pairs = zip(operation.partials(expr, *expr.args), inner, strict=True)
    terms = [_times(partial, slope) for partial, slope in pairs if slope and partial is not None]
    return total(terms) if terms else None


def slope_of(root: Expr, name: str) -> Expr | None:
    """Differentiate in the column `name`, per day if it is a time. Return None if the expression
    changes with the column only in steps, or not at all."""
    slopes: dict[Expr, Expr | None] = {}
    for expr in nodes_of(root):
        inner = [slopes[arg] for arg in expr.args]
        if expr.op == "column":
            slopes[expr] = constant(DAY if expr.type.is_time else 1) if expr.value == name else None
        else:
            slopes[expr] = _slope(expr, inner) if any(inner) else None
    return slopes[root]
