"""A model as a function of one row, in plain Python. It is made of closures, and runs no text."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import pairwise
from operator import itemgetter, mul
from typing import Any

import numpy as np

from fastmle._pickles import restore
from fastmle.after.scoring.expression import OPERATIONS, Expression, exp, is_missing
from fastmle.after.scoring.lowering import Lowering
from fastmle.data.readers.table import plain_level
from fastmle.data.terms.levels import match_level
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted
from fastmle.support.checks import require_choice
from fastmle.support.remedies import spelt

Row = Mapping[str, Any]
Function = Callable[[Row], Any]


class _UnseenError(Exception):
    pass


def _number(name: str, row: Row) -> float:
    if is_missing(value := row[name]):
        return math.nan
    try:
        if not math.isinf(value):
            return float(value)
    except TypeError:
        pass
    raise InputError(f"{name!r} is {value!r}, which is no finite number. Correct it.")


def _sigmoid(eta: float) -> float:
    odds = math.exp(-abs(eta))
    return (odds if eta < 0 else 1.0) / (1 + odds)


_MEANS: dict[str, Callable[[float], float]] = {
    "Identity": float,
    "Logit": _sigmoid,
    "Probit": lambda eta: math.erfc(-eta / math.sqrt(2)) / 2,
    "Cloglog": lambda eta: -math.expm1(-exp(eta)),
    **dict.fromkeys(["Log", "LogOfAmount", "Softmax"], exp),
}


class Scorer:
    """Call it with a dict of one row's raw columns. It gives the mean, the positive class's
    probability, or a dict of each class's."""

    def __init__(
        self, model: Fitted, offset: Any, exposure: Any, missing: str, unseen: str
    ) -> None:
        require_choice("missing", missing, ("raise", "nan"))
        require_choice("unseen", unseen, ("raise", "nan"))
        self._arguments, self._missing, self._unseen = (model, offset, exposure), missing, unseen
        self._columns: dict[str, None] = {}
        self._etas = [*map(self._compiled, Lowering(model.pruned).predictors(offset, exposure))]
        self._mean = _MEANS[type(model.family.link).__name__]
        self._classes = None if model.family.has_one_mean else np.asarray(model.classes).tolist()
        self._thresholds = None if model.thresholds is None else model.thresholds.tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("scorer", [*self._arguments, self._missing, self._unseen])

    def _sum(self, terms: tuple[Expression, ...]) -> Function:
        """Plain numbers are taken all at once, which saves three calls for each."""
        is_plain = [
            t.op == "*" and (t.args[0].op, t.args[1].op) == ("constant", "number") for t in terms
        ]
        every = [*map(self._compiled, terms)]
        if sum(is_plain) < 2:
            return lambda row: sum([function(row) for function in every])
        plain = [t.args for t, its in zip(terms, is_plain, strict=True) if its]
        coef, values = [a.value for a, _ in plain], itemgetter(*(b.value for _, b in plain))
        others = [function for function, its in zip(every, is_plain, strict=True) if not its]

        def total(row: Row) -> float:
            try:  # An array of doubles refuses text and None, and widens a float32.
                found = sum(map(mul, coef, array("d", values(row))))
            except TypeError:
                found = math.nan
            rest = others if math.isfinite(found) else every
            return sum([function(row) for function in rest], found if rest is others else 0.0)

        return total

    def _lookup(self, expression: Expression) -> Function:
        (name, levels), (key, *results, missing) = expression.value, expression.args
        read, otherwise = self._compiled(key), self._compiled(missing)
        table = {
            k: its.value if its.op == "constant" else self._compiled(its)
            for k, its in zip(levels, results, strict=True)
        }

        def lookup(row: Row) -> Any:
            if (found := table.get(value := read(row))) is None:
                if is_missing(value):
                    return otherwise(row)
                found = table.get(
                    match_level(plain_level(getattr(value, "item", lambda: value)()), table)
                )
                if found is None:
                    raise _UnseenError(
                        f"{name!r}: the level {value!r} was not met in training. Pass "
                        f"{spelt('unseen', 'nan')}."
                    )
            return found if type(found) is float else found(row)

        return lookup

    def _compiled(self, expression: Expression) -> Function:
        op, value = expression.op, expression.value
        if op == "constant":
            return lambda row: value
        if op in ("raw", "number"):
            self._columns[value] = None
            return itemgetter(value) if op == "raw" else lambda row: _number(value, row)
        if op in ("sum", "lookup"):
            return self._sum(expression.args) if op == "sum" else self._lookup(expression)
        first, *rest = args = [*map(self._compiled, expression.args)]
        if op == "steps":
            return lambda row: (
                x if math.isnan(x := first(row)) else rest[bisect_right(value, x)](row)
            )
        if op == "unseen":

            def guard(row: Row) -> float:
                if (is_unseen := first(row)) > 0:
                    raise _UnseenError(value[0].upper() + value[1:])
                return float(is_unseen)

            return guard
        if op == "polynomial":

            def horner(row: Row) -> float:
                x, found = first(row), 0.0
                for coef in reversed(value):
                    found = found * x + coef
                return found

            return horner
        function = OPERATIONS[op][1]
        return lambda row: function(*[its(row) for its in args])

    def _explain(self, row: Row) -> InputError:
        if name := next((name for name in self._columns if is_missing(row[name])), None):
            return InputError(f'{name!r} is missing. Fill it in, or pass missing="nan".')
        return InputError(
            'A term has no value in this row, as with log(0). Correct it, or pass missing="nan".'
        )

    def __call__(self, row: Row) -> Any:
        try:
            etas = [function(row) for function in self._etas]
            if math.isnan(sum(etas)) and self._missing == "raise":
                raise self._explain(row)
        except KeyError as error:
            raise InputError(f"The row lacks {error}, which the model needs. Add it.") from None
        except (IndexError, TypeError):
            if isinstance(row, Mapping):
                raise
            raise InputError(
                "A scorer takes one row as a dict of its columns. For arrays, use predict."
            ) from None
        except _UnseenError as error:
            if self._unseen == "raise":
                raise InputError(str(error)) from None
            etas = [math.nan] * len(self._etas)
        if self._classes is None:
            return self._mean(etas[0])
        if self._thresholds is None:
            top = max(etas)
            whole = sum(odds := [math.exp(eta - top) for eta in etas])
            shares = [its / whole for its in odds]
        else:
            below = [0.0, *(_sigmoid(its - etas[0]) for its in self._thresholds), 1.0]
            shares = [high - low for low, high in pairwise(below)]
        return dict(zip(self._classes, shares, strict=True))
