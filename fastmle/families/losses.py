"""Make the graph that a tile function is compiled from: a loss, and its derivatives.

A family with one convex predictor states its derivatives, in forms that keep their digits. For any
other family they are found by the chain rule.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from fastmle.expression.graph import ZERO, Expr
from fastmle.expression.listing import listed
from fastmle.expression.slopes import slope_of
from fastmle.expression.tracing import Symbol, graph_of, primitive

# A `row_loss` may call these beside NumPy's functions. `kernels/losses/maths.py` describes them.
muladd, exp_excess, log1p_unit, log_in_range, log_deficit, hazard_excess = map(
    primitive, "muladd exp_excess log1p_unit log_in_range log_deficit hazard_excess".split()
)


def as_json(roots: Sequence[Expr]) -> str:
    return json.dumps(listed(roots))


def eta_name(predictor: int) -> str:
    return f"eta {predictor}"


@cache
def stated(row_loss: Callable[..., Sequence[Any]]) -> str:
    """Trace `row_loss` into a graph, as JSON. It takes eta, y and any constants, and gives the
    loss, its slope and its curvature, and then the expected curvature if that differs."""
    count = len(inspect.signature(row_loss).parameters) - 2
    names = [eta_name(0), "y", *(f"parameter {k}" for k in range(count))]
    roots = [*map(graph_of, row_loss(*map(Symbol.named, names)))]
    return as_json([*roots, roots[2]][:4])


def with_derivatives(root: Expr, n_predictors: int) -> list[Expr]:
    """List `root`, its slope in each predictor, and its curvature in (0, 0), (1, 0), (1, 1) etc."""
    names = [*map(eta_name, range(n_predictors))]
    slopes = [slope_of(root, name) or ZERO for name in names]
    pairs = [(slope, name) for k, slope in enumerate(slopes) for name in names[: k + 1]]
    return [root, *slopes, *(slope_of(*pair) or ZERO for pair in pairs)]
