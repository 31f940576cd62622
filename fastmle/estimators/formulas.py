"""A formula in an estimator, which gets its y apart from X."""

import re
from typing import Any

import numpy as np

from fastmle.data.formula.formula import Formula
from fastmle.errors import InputError
from fastmle.expression.syntax import quoted
from fastmle.fitting.formulas import WithOutcomes


def _outcome(formula: Any) -> str | None:
    """Return the column that is named on the left of the formula's ~, or None."""
    if not isinstance(formula, str):
        raise InputError("`formula` must be text, such as '~ ns(age, df=4) + region'.")
    if not re.match(r"\s*[^\s~]", formula) or "~" not in re.sub(
        r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", formula
    ):
        return None
    if (outcome := Formula.parse(formula).outcome).op != "column":
        raise outcome.error(
            "An estimator predicts the y that it is given. Write just ~ and the terms, and "
            "transform y itself, as with TransformedTargetRegressor."
        )
    return str(outcome.value)


def own_outcomes(formula: Any, X: Any) -> Any:
    """The column that the formula names as y, or None."""
    name, columns = _outcome(formula), getattr(X, "column_names", getattr(X, "columns", X))
    has_names = hasattr(X, "columns") or isinstance(X, dict)
    return X[name] if name is not None and has_names and name in columns else None


def with_formula(formula: Any, X: Any, y: np.ndarray) -> WithOutcomes:
    """Pair a formula with y. If it has no left side, give it one that is no column's name."""
    if _outcome(formula) is None:
        name, terms = "y", formula.strip().removeprefix("~").strip()
        taken = {*Formula.parse(f"`` ~ {terms}").columns, *map(str, getattr(X, "columns", ()))}
        while name in taken:
            name += "_"
        formula = f"{quoted(name)} ~ {terms}"
    return WithOutcomes(formula, y)
