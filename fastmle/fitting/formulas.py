"""Tell a formula from a column's name, and settle what it implies for the other arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fastmle.data.formula.calls import arguments, constant_of
from fastmle.data.formula.formula import Formula
from fastmle.data.readers.opening import open_table
from fastmle.data.readers.table import find_name
from fastmle.data.sources.dask import SharedFiles, is_dask
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.terms.labels import match_label, sort_labels
from fastmle.errors import InputError, listing
from fastmle.families.base import Family
from fastmle.families.binary import Binary
from fastmle.families.ordinal import Ordinal
from fastmle.support.remedies import spelt


class WithOutcomes(NamedTuple):
    """A y for `fit`: the outcomes' values, with a formula whose left side only names them."""

    formula: str
    values: Any


def with_names(X: Any, landmarks: Sequence[str]) -> tuple[Any, Sequence[str]]:
    """Return X and its columns' names. X is opened as a table if the names need that."""
    if is_dask(X):
        return X, [*map(str, getattr(X, "columns", ()))]
    if not isinstance(X, SharedFiles) and (table := open_table(X, landmarks)):
        return table, table.names
    return X, ()


def read_formula(X: Any, y: Any) -> tuple[Any, Formula | None]:
    """Return X and any formula in y. X is opened as a table if its names had to be checked."""
    if isinstance(y, WithOutcomes):
        return X, Formula.parse(y.formula)
    if not isinstance(y, str) or "~" not in y:
        return X, None
    formula, mistake = None, None
    try:
        formula = Formula.parse(y)
    except InputError as error:
        mistake = error
    X, names = with_names(X, [y, *(formula.columns if formula else ())])
    if find_name(y, names) is not None:
        return X, None
    if mistake:
        raise mistake
    return X, formula


def read_predictors(given: Any, family: Family) -> dict[str, Formula | None]:
    """The predictors after the first, each with its formula or None for just an intercept."""
    later, given = family.predictors[1:], {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(text, str) for text in given.values())):
        raise InputError(
            f"{spelt('predictors')} must map predictors to formulas, as in {{'zero': '~ age'}}."
        )
    if unknown := [name for name in given if name not in later]:
        remedy = f"Leave it out or, for a variance with a formula, use {spelt('family', 'normal')}"
        remedy = f"Choose from {listing(later, 12)}" if later else remedy
        if unknown[0] in family.predictors:
            remedy = f"That is its first, which the main formula or X gives. {remedy}"
        raise InputError(
            f"{spelt('predictors')} names {unknown[0]!r}, which is no later predictor of "
            f"{family.title}. {remedy}."
        )
    is_plain = {name: "".join(given.get(name, "1").split()) in ("1", "~1") for name in later}
    return {name: None if is_plain[name] else Formula.parse_right(given[name]) for name in later}


def reference_class(formula: Formula | None) -> Any:
    """The `ref` of an outcome such as factor(y, ref='no'), or None."""
    if formula is None or not formula.outcome.is_call("factor"):
        return None
    ref = arguments(formula.outcome).get("ref")
    return None if ref is None else constant_of(ref)


def with_first_class(tally: OutcomeSummary, ref: Any) -> OutcomeSummary:
    """Return the tally with `ref` first in the order of y's classes."""
    if ref is None:
        return tally
    classes = [label for label in dict.fromkeys(tally.order) if label in tally.labels]
    classes = classes if len(classes) == len(tally.labels) else sort_labels([*tally.labels])
    if (first := match_label(ref, classes)) is None:
        raise InputError(f"The reference class {ref!r} is not in y. Use one of {listing(classes)}.")
    return replace(tally, order=[classes.pop(first), *classes], is_ranked=True)


def order_of_y_matters(family: Family, formula: Formula | None, positive: Any) -> bool:
    is_open = positive is None and reference_class(formula) is None
    return isinstance(family, Ordinal) or (isinstance(family, Binary) and is_open)


def require_fit_for(
    formula: Formula, family: Family, columns: Any, weights: Any, fit_intercept: Any
) -> None:
    if columns is not None:
        raise InputError(f"A formula names its own columns. Leave out {spelt('columns')}.")
    if formula.intercept and not fit_intercept:
        raise InputError(
            f"The formula has + 1, but {spelt('fit_intercept', False)}. Leave out one of them."
        )
    if formula.absorbed and len(family.predictors) > 1:
        raise InputError(
            f"What follows a bar is absorbed, which {family.title} cannot do. Make it an ordinary "
            f"term or, as R's second formula, pass {spelt('predictors')} with a formula for "
            f"{family.predictors[1]!r}."
        )
    if any(node.is_call("offset") for node in formula.right.walk()):
        family.refuse("offset")
    if reference_class(formula) is not None and (
        isinstance(family, Ordinal) or not family.has_labels
    ):
        raise InputError(
            f"The outcome has a `ref`, but {family.title} has no reference class. Leave it out. "
            "For an order of levels, write factor(y, levels=c('low', 'mid', 'high'))."
        )
    if formula.trials and not isinstance(family, Binary):
        raise InputError(
            f"cbind() holds successes and failures, which {family.title} has not. Use "
            f"family='logistic'."
        )
    if formula.trials and weights is not None:
        raise InputError(
            f"cbind() cannot go with {spelt('weights')}, as its trials are the weights. Multiply "
            "both counts by them in the formula."
        )
