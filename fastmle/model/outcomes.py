"""New rows whose y is known, with that y as kernels read it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.calls import columns_of
from fastmle.data.formula.evaluation import Scope
from fastmle.data.readers.arrays import require_finite, why_unusable
from fastmle.data.readers.table import require_numbers
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.new_data import NewRows
from fastmle.data.terms.screening import missing_rows
from fastmle.errors import InputError, RowError, numbered_among
from fastmle.expression.syntax import Node
from fastmle.expression.values import is_truth, truth_numbers
from fastmle.families.traced import Traced
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, counted_rows


class Outcomes(NamedTuple):
    eta: np.ndarray  # NaN in an incomplete row. Any columns that the family reads are appended.
    y: np.ndarray  # Encoded for the kernels.
    weights: np.ndarray | None
    rows: NewRows


def _encoded(model: Fitted, y: Any) -> np.ndarray:
    return model.family.encode(y, classes=model.classes)


def _same(first: Any, second: Any) -> bool:
    first, second = (truth_numbers(v) if is_truth(v) else v for v in (first, second))
    are_numbers = all(isinstance(v, np.ndarray) and v.dtype.kind in "biuf" for v in (first, second))
    return are_numbers and np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True)


def _fits_better_made(model: Fitted, outcome: Node, eta: np.ndarray, given: Any) -> bool:
    """Whether applying the outcome's expression to the given y brings it nearer the predictions."""
    scope = model.terms.recipe.scope(lambda name: as_column(given), len(eta), str)
    with suppress(InputError), np.errstate(all="ignore"):  # If it fails, y is no raw column.
        made, plain = (_encoded(model, y) for y in (scope.rows(outcome), given))
        deviances = [model.family.deviances(eta, y).sum() for y in (made, plain)]
        return bool(deviances[0] < deviances[1])
    return False


def _is_raw(model: Fitted, outcome: Node, rows: NewRows, eta: np.ndarray, is_read: bool) -> bool:
    """Whether y is a column that the outcome is made from, such as `spend` for log(spend)."""
    names = columns_of(outcome)
    if is_read and rows.chunk and rows.chunk.scope:
        scope: Scope = replace(rows.chunk.scope, fills={})
        if _same(rows.y, scope.rows(outcome)):
            return False
        if any(_same(rows.y, scope.column(name)) for name in names):
            return True
    some, has_columns = (
        counted_rows(eta, None),
        np.atleast_2d(eta.T).shape[0] >= model.n_predictors + len(model.family.columns),
    )
    return (
        len(names) == 1
        and has_columns
        and _fits_better_made(model, outcome, eta[some], rows.y[some])
    )


def _refuse_raw(data: NewData, rows: NewRows, eta: np.ndarray) -> None:
    formula = data.model.terms.recipe.parsed
    if not formula or formula.uncensored.op == "column" or isinstance(data.y, Node):
        return
    outcome = formula.uncensored
    if _is_raw(data.model, outcome, rows, eta, outcome in data.watched):
        raise InputError(
            f"The model's outcome is {outcome.text[:80]!r}, and y seems to be a plain column that "
            "it is made from. Leave y out, and give X that column, so that the formula makes it."
        )


def _extras(data: NewData, rows: NewRows) -> dict[str, np.ndarray]:
    """Read and check the columns that the family needs beside y, as float64 arrays by name."""
    found = {}
    for role, node in data.extras.items():
        values = require_numbers(rows.groups[role], repr(node.text), rows.place)
        found[role.name] = values = np.asarray(values, np.float64)
        finite = np.where(np.isinf(values), 0.0, values)  # A limit may be infinite.
        require_finite(finite, repr(node.text), allow_nan=data.missing == "nan")
    if found and isinstance(family := data.model.family, Traced):
        family.require_columns([*found.values()], 0)
    return found


def _within_limits(model: Fitted, y: Any, extras: dict[str, np.ndarray]) -> Any:
    """Censor a given y at its limits, just as the fit's y was censored."""
    formula = model.terms.recipe.parsed
    if not (formula and formula.outcome.op == "censored" and extras):
        return y
    y = require_numbers(y, "y", None)
    low, high = (
        extras[name] if name in formula.limits else end
        for name, end in (("lower", -np.inf), ("upper", np.inf))
    )
    # A float32 y is compared with a limit as a float32 would hold it.
    seen = partial(np.asarray, dtype=y.dtype if y.dtype.kind == "f" else np.float64)
    return np.where(y <= seen(low), low, np.where(y >= seen(high), high, y))


def outcomes(
    data: NewData, checks_range: bool = True, may_prune: bool = True
) -> Iterator[Outcomes]:
    """Yield each chunk's eta, y and weights. Without `checks_range`, y may be any number."""
    encoded = (
        partial(_encoded, data.model)
        if checks_range
        else partial(require_numbers, label="y", place=None)
    )
    for rows, eta in data.scored(may_prune):
        with numbered_among(rows.numbers):
            given = _within_limits(data.model, rows.y, extras := _extras(data, rows))
            if (unknown := missing_rows(given)).any() and data.missing != "nan":
                raise RowError("y at row ", unknown.argmax(), why_unusable(None))
            eta = np.column_stack([eta, *extras.values()]) if extras else eta
            eta[unknown] = np.nan
            _refuse_raw(data, rows, eta)
            if unknown.any():
                y = np.zeros(len(eta))
                with numbered_among(known := np.flatnonzero(~unknown)):
                    y[known] = encoded(given[known])
            else:
                y = encoded(given)
            require_finite(y, "y")
            weights = data.weights_of(rows, eta)
        yield Outcomes(eta, y, weights, rows)
