"""Find the row in which a likelihood has no value, and the operation that is the cause."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.errors import InputError, RowError, numbered_among
from fastmle.expression.arrays import evaluate
from fastmle.expression.graph import Expr
from fastmle.families.losses import with_derivatives
from fastmle.families.traced import Traced
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.request import Request
from fastmle.passes.run import each_row

_REMEDY = (
    "Check that y lies in the distribution's range. Keep a branch from such rows with np.where, "
    "write the log of a sum with np.logaddexp, or begin elsewhere with Likelihood(start=...)."
)


def _cause(expr: Expr, value_of: Callable[[Expr], float]) -> str:
    """Describe the first operation on the way to `expr` that turns finite numbers non-finite."""
    while True:
        args = expr.args
        if expr.op == "if" and not np.isnan(is_met := value_of(args[0])):
            args = (args[1 if is_met else 2],)
        if not (lost := [arg for arg in args if not np.isfinite(value_of(arg))]):
            break
        expr = lost[0]
    if expr.is_constant:
        return f"it takes a branch that is {expr.value}"
    shown, op = [f"{value_of(arg):g}" for arg in expr.args], expr.op.replace("^", "**")
    call = f"{op}({', '.join(shown)})" if op.isidentifier() else f" {op} ".join(shown)
    return f"{call} is {value_of(expr):g}"


def _explain(family: Traced, eta: np.ndarray, y: np.ndarray, row: int) -> RowError:
    """The error for one row, whose eta is as `Traced` takes it."""
    inputs, log_prob = family.inputs(eta, y=y), family.graph("log_prob", "")

    def value_of(expr: Expr) -> float:
        return float(evaluate(expr, inputs, 1)[0])

    roots = with_derivatives(log_prob, len(family.predictors))
    root = next(root for root in roots if not np.isfinite(value_of(root)))
    what = "log p" if root is log_prob else "a derivative of log p"
    pairs = zip(["y", *family.predictors, *family.columns], [*y, *eta[0]], strict=True)
    return RowError(
        "At row ",
        row,
        f", {what} is {value_of(root):g} where the search starts, as {_cause(root, value_of)}. "
        f"There {', '.join(f'{name} = {value:g}' for name, value in pairs)}. {_REMEDY}",
    )


def _require_defined(family: Traced, request: Request, source: LocalSource) -> None:
    roots, first = with_derivatives(family.graph("log_prob", ""), len(family.predictors)), 0
    for block in source.chunks():
        own = (block.vectors[name] for name in family.loss.columns)
        eta = np.column_stack([each_row(block, request), *own])
        inputs = family.inputs(eta, y=block.y)
        is_lost = ~np.isfinite([evaluate(root, inputs, len(eta)) for root in roots]).all(axis=0)
        if (is_lost := is_lost & (block.weights is None or block.weights > 0)).any():
            row = int(is_lost.argmax())
            with numbered_among(source.row_numbers):
                raise _explain(family, eta[[row]], block.y[[row]], first + row)
        first += block.n_rows


def explain_undefined(objective: Objective, params: np.ndarray) -> NoReturn:
    family, coordinates = objective.family, objective.coordinates
    assert isinstance(family, Traced)
    objective.source.require_finite()
    request = Request(Kind.EACH_ETA, None, coordinates.centred(params), coordinates.shift)
    objective.source.total(partial(_require_defined, family, request), lambda *_: None)
    raise InputError(
        "The log-likelihood or its derivatives overflow where the search starts, though each "
        "row's is finite. Rescale y and X, or begin elsewhere with Likelihood(start=...)."
    )
