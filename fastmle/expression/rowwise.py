"""Make a graph ready for the writers that take one row at a time: Python and SQL.

These operations occur only there. Each writer has its own way with those that branch.

- lookup: the first argument's place among the levels picks a result. The second argument is for a
  missing value, and the third for any other level.
- steps: the first argument's interval among some edges picks one of the others.
- unseen: the fit says nothing of this row, and the value tells why.
- if_clear: its second argument, unless the first is another spelling of one of some words.
"""

import math
from collections.abc import Sequence
from typing import Any

from fastmle.errors import InputError
from fastmle.expression import special  # noqa: F401  It defines operations.
from fastmle.expression.graph import Expr, nodes_of, rewritten
from fastmle.expression.operations import OPERATIONS, define
from fastmle.expression.sql import means as sql_means

# The writers call themselves for each step, and Python limits how deep they may go.
_MOST_DEPTH = 200

for _name in "lookup", "steps", "unseen", "if_clear", "only_in_predict":
    define(_name, sees_missing=True)


def _softmax_share(own: int, *etas: float) -> float:
    top = max(etas)
    return math.exp(etas[own] - top) / sum(math.exp(eta - top) for eta in etas)


define("softmax", None, _softmax_share, sql_means.softmax, is_finite=True)


def expanded(roots: Sequence[Expr], for_sql: bool) -> list[Expr]:
    def rule(expr: Expr) -> Expr:
        operation: Any = OPERATIONS.get(expr.op)
        expand = operation and (operation.expand or (for_sql and operation.expand_for_sql))
        return expand(expr) if expand else expr

    found = rewritten(roots, rule)
    if max(root.depth for root in found) > _MOST_DEPTH:
        raise InputError(
            f"The model takes over {_MOST_DEPTH} nested steps, which is the limit for scorer() and "
            "SQL. Make deeply nested parts columns of their own, and fit again."
        )
    for expr in nodes_of(*found):
        if expr.op == "only_in_predict":
            raise InputError(
                f"Only `predict` can score this model, as {expr.value}. Make that part a column "
                "of its own, and fit again."
            )
    return found
