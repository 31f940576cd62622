"""A model as SQL that SQLite and DuckDB both run."""

import math
import sys
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.after.scoring.expression import OPERATIONS, Expression, as_double
from fastmle.after.scoring.lowering import Lowering
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted

_MOST_NUMBERS = 200_000
# Databases limit the depth of an expression, and a + b + c is as deep as it is long.
_LONGEST_SUM = 30


def _name(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return "'{}'".format(value.replace("'", "''"))
    if not isinstance(value, float):
        return str(value).upper()
    if not math.isfinite(value):
        return "NULL" if math.isnan(value) else repr(math.copysign(sys.float_info.max, value))
    return repr(value) if "e" in repr(value) else f"{value!r}e0"  # Or DuckDB would take a DECIMAL.


def _sum(terms: Sequence[str]) -> str:
    while len(terms) > _LONGEST_SUM:
        terms = [_sum(terms[k : k + _LONGEST_SUM]) for k in range(0, len(terms), _LONGEST_SUM)]
    return f"({' + '.join(terms)})"


def _horner(x: str, coef: Sequence[float]) -> str:
    text = _literal(coef[-1])
    for value in reversed(coef[:-1]):
        text = f"({text} * {x} + {_literal(value)})"
    return text


def _written(prefix: str, expression: Expression) -> str:
    op, value, args = (
        expression.op,
        expression.value,
        [_written(prefix, its) for its in expression.args],
    )
    if op == "constant":
        return _literal(value)
    if op in ("raw", "number"):
        return prefix + _name(value) if op == "raw" else as_double(prefix + _name(value))
    if op == "sum":
        return _sum(args)
    if op == "unseen":
        return f"CASE WHEN {args[0]} = 0 THEN 0 END"
    if op == "polynomial":
        return _horner(args[0], value)
    if op == "steps":
        x, *pieces = args
        cases = [
            f"WHEN {x} < {_literal(edge)} THEN {its}"
            for edge, its in zip(value, pieces, strict=False)
        ]
        return f"CASE {' '.join(cases)} WHEN {x} IS NOT NULL THEN {pieces[-1]} END"
    if op == "lookup":
        (x, *results, missing), levels = args, value[1]
        if len({isinstance(level, str) for level in levels}) > 1:
            x, levels = f"CAST({x} AS VARCHAR)", [*map(str, levels)]
        cases = [
            f"WHEN {_literal(level)} THEN {its}" for level, its in zip(levels, results, strict=True)
        ]
        found = f"CASE {x} {' '.join(cases)} END" if cases else "NULL"
        return (
            found if missing == "NULL" else f"CASE WHEN {x} IS NULL THEN {missing} ELSE {found} END"
        )
    return OPERATIONS[op][0].format(*args)


@cache
def _normal_tail() -> list[float]:
    """Φ(-t) exp(t² / 2), in powers of (4 - t) / (4 + t)."""
    from numpy.polynomial.chebyshev import cheb2poly, chebinterpolate
    from scipy.special import erfcx

    return cheb2poly(
        chebinterpolate(lambda s: erfcx(4 * (1 - s) / (1 + s) / 2**0.5) / 2, 22)
    ).tolist()


def _probit(eta: str) -> str:
    """Neither database has the normal distribution. A subquery names eta, which is used often."""
    tail = (
        f"EXP(-0.5e0 * eta * eta) * {_horner('((4 - ABS(eta)) / (4 + ABS(eta)))', _normal_tail())}"
    )
    probability = f"CASE WHEN eta < 0 THEN {tail} ELSE 1 - {tail} END"
    return f"(SELECT {probability} FROM (SELECT {eta} AS eta) AS scored)"


def _sigmoid(eta: str) -> str:
    return f"(1 / (1 + EXP(-({eta}))))"


_MEANS: dict[str, Any] = {
    "Identity": str,
    "Logit": _sigmoid,
    "Probit": _probit,
    "Cloglog": "(1 - EXP(-EXP({})))".format,
    "Log": "EXP({})".format,
    "LogOfAmount": "EXP({})".format,
}


def to_sql(model: Fitted, table: str | None, offset: Any, exposure: Any) -> str | dict[Any, str]:
    model = model.pruned
    count = model.params.size * len(np.atleast_2d(model.params))
    if effects := model.effects:
        count += sum(len(its.values) for its in effects.factors)
        count += sum(len(its) for tie in effects.ties for its in tie.values.values())
    if count > _MOST_NUMBERS:
        raise InputError(
            f"The SQL would hold {count:,} numbers, and the limit is {_MOST_NUMBERS:,}. Use "
            f"scorer(), "
            "or load the parameters as a table and join it."
        )
    prefix = "" if table is None else f"{_name(table)}."
    etas = [_written(prefix, its) for its in Lowering(model).predictors(offset, exposure)]
    if model.family.has_one_mean:
        return str(_MEANS[type(model.family.link).__name__](etas[0]))
    if model.thresholds is None:
        odds = (
            [f"EXP({its} - {own})" for its in etas[:k] + etas[k + 1 :]]
            for k, own in enumerate(etas)
        )
        shares = [f"(1 / {_sum(['1', *its])})" for its in odds]
    else:
        below = [
            "0",
            *(_sigmoid(f"{_literal(its)} - {etas[0]}") for its in model.thresholds.tolist()),
            "1",
        ]
        shares = [f"({high} - {low})" for low, high in pairwise(below)]
    return dict(zip(np.asarray(model.classes).tolist(), shares, strict=True))
