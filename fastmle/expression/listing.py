"""A graph of numbers as plain lists, for model files, Dask's workers and the cache of kernels.

Each line is an operation and then its arguments, as the numbers of earlier lines. A constant or a
column has its value instead. A polynomial has its coefficients last.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fastmle.expression.column_types import BOOLEAN, NUMBER
from fastmle.expression.graph import Expr, column, constant, node, nodes_of
from fastmle.expression.operations import COMPARISONS
from fastmle.expression.special import FOR_QUANTILES, polynomial

_LOGIC = {"and": 2, "or": 2, "not": 1}
# The operations that tracing can make, each with its number of arguments.
TRACEABLE = {
    **dict.fromkeys("negate number abs sign floor ceiling sqrt exp expm1 log log1p".split(), 1),
    **dict.fromkeys("sin cos tanh atan asinh expit ndtr log_ndtr gammaln".split(), 1),
    **dict.fromkeys([*"+ - * / ^ chain min max logaddexp".split(), *COMPARISONS], 2),
    **_LOGIC,
    **FOR_QUANTILES,
    "if": 3,
}


def listed(roots: Sequence[Expr]) -> dict[str, Any]:
    numbers, lines = dict[Expr, int](), list[list[Any]]()
    for expr in nodes_of(*roots):
        numbers[expr], args = len(lines), [numbers[arg] for arg in expr.args]
        if expr.is_constant:  # As text, because JSON has no infinity.
            lines.append(["truth" if expr.type == BOOLEAN else "constant", repr(expr.value)])
        else:
            lines.append([expr.op, *args, *[expr.value] * (expr.value is not None)])
    return {"lines": lines, "roots": [numbers[root] for root in roots]}


def _checked(op: str, args: Sequence[Expr]) -> Expr:
    n_truths = len(args) if op in _LOGIC else int(op in ("if", "number"))
    kinds = [BOOLEAN] * n_truths + [NUMBER] * (TRACEABLE[op] - n_truths)
    if [arg.type for arg in args] != kinds:
        raise ValueError(f"its operation {op!r} has the wrong arguments")
    return node(op, *args, type=BOOLEAN if op in _LOGIC or op in COMPARISONS else NUMBER)


def unlisted(listing: Mapping[str, Any], names: Collection[str]) -> list[Expr]:
    """Rebuild the graphs. Raise unless tracing could have made them from the columns in `names`."""
    found: dict[int, Expr] = {}
    for number, (op, *rest) in enumerate(listing["lines"]):
        if op == "column" and rest[0] in names:
            found[number] = column(rest[0], NUMBER)
        elif op in ("constant", "truth"):
            found[number] = constant(float(rest[0]), BOOLEAN if op == "truth" else NUMBER)
        elif op == "polynomial" and rest[1] and found[rest[0]].type == NUMBER:
            found[number] = polynomial(map(float, rest[1]), found[rest[0]])
        else:
            found[number] = _checked(op, [found[arg] for arg in rest])
    return [found[root] for root in listing["roots"]]
