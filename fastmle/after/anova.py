"""Type II tests: each term after all the others that do not contain it, as in R's car::Anova.

The statistic is Wald's for the term and those that contain it, less Wald's for just those. Neither
depends on a reference level.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from fastmle.data.formula.calls import uncoded
from fastmle.data.terms.parts import (
    Factor,
    Interaction,
    Term,
    has_every_level,
    parts_of,
)
from fastmle.errors import InputError, printable
from fastmle.inference.hypothesis import HypothesisTest
from fastmle.model.fitted import Fitted
from fastmle.model.wald_tests import Wald
from fastmle.support.table import Table, table_of

# A difference is taken to be 0 but for rounding if it is at most this share of its operands.
_CANCELLED = 1e-6


def _variables(model: Fitted, term: Term) -> set[str]:
    """Return a term's variables. A category has one name, whether coded `g` or `C(g, ref='b')`."""
    recipe = model.terms.recipe
    categories = {part.variable for part in parts_of(term) if isinstance(part, Factor)}
    return {
        f"C({uncoded(recipe.node(v)).text})" if v in categories or v in recipe.truths else v
        for v in term.variables
    }


def _is_smooth(model: Fitted, term: Term) -> bool:
    return model.terms.recipe.node(term.variables[0]).is_call("s")


def _lent_margins(
    model: Fitted, terms: Sequence[Term], has_constant: bool
) -> Iterator[tuple[int, int, np.ndarray]]:
    """A term that keeps all its levels may stand in for a margin that another term relies on.

    So `a` is the intercept of `b` in 0 + a + b. This gives the borrower, the lender, and the mixes
    of the lender's columns that make the margin.
    """
    present = {frozenset(term.variables) for term in terms}
    if has_constant:
        present.add(frozenset())
    lenders = [k for k, term in enumerate(terms) if any(map(has_every_level, parts_of(term)))]
    for borrower, term in enumerate(terms if lenders else ()):
        for part in parts_of(term):
            is_category = isinstance(part, Factor) or part.variables[0] in model.terms.recipe.truths
            margin = frozenset(term.variables) - {*part.variables}
            if not is_category or has_every_level(part) or margin in present:
                continue
            for lender in lenders:
                parts = parts_of(terms[lender])
                summed = [p for p in parts if p.variables[0] not in margin]
                if len(parts) - len(summed) == len(margin) and all(map(has_every_level, summed)):
                    mixes = [
                        np.ones((1, p.width)) if p in summed else np.eye(p.width) for p in parts
                    ]
                    yield borrower, lender, reduce(np.kron, reversed(mixes))


def _testable(null: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find a basis of the restrictions that are 0 along `null`'s rows, by Gaussian elimination.

    Each restriction ends at a different parameter, and those places are returned too.
    """
    null, rows = null[null.any(axis=1)], np.eye(null.shape[1])
    is_kept = np.ones(len(rows), bool)
    for j in range(len(rows) if len(null) else 0):
        if null[:, j].any():
            pivot = np.argmax(np.abs(null[:, j]) / np.abs(null).max(axis=1).clip(1e-300))
            multiples, is_kept[j] = null[pivot] / null[pivot, j], False
            rows[j + 1 :] -= np.outer(multiples[j + 1 :], rows[j])
            taken = np.outer(null[:, j], multiples)
            null = np.where(np.abs(null - taken) > _CANCELLED * np.abs(taken), null - taken, 0.0)
    return rows[is_kept], np.flatnonzero(is_kept)


def _for_each_class(model: Fitted, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Expand restrictions on some columns to each class's parameters, in the form `Wald` takes."""
    n_classes, width = np.atleast_2d(model.params).shape
    classes = np.arange(n_classes > 1, n_classes)
    found = np.zeros((len(rows), len(classes), model.params.size + 1))
    for k, first in enumerate(classes * width):
        found[:, k, first + model.column_places[columns]] = rows
    return found.reshape(-1, found.shape[-1])


def anova(model: Fitted) -> Table:
    errors, by_label = model.errors, dict(model.terms.by_label())
    terms, n_columns = [*by_label.values()], len(model.terms.names)
    variables, lent = list[set[tuple[int, str]]](), defaultdict(list)
    for k, (own_terms, has_constant) in enumerate(
        zip(model.terms.split(), model.have_constants, strict=True)
    ):
        # A term contains, and lends to, only the terms of its own predictor.
        first, predictor_terms = len(variables), [term for _, term in own_terms.by_label()]
        variables += [{(k, name) for name in _variables(model, term)} for term in predictor_terms]
        for borrower, lender, mixes in _lent_margins(model, predictor_terms, has_constant):
            lent[first + lender].append((first + borrower, mixes))
    places = np.split(np.arange(n_columns), np.cumsum([term.width for term in terms])[:-1])
    products = defaultdict(list)
    for k, term in enumerate(terms):
        # A smooth's curves each sum to 0, so they do not contain its `by`.
        is_product = isinstance(term, Interaction) and not _is_smooth(model, term)
        for variable in variables[k] if is_product else ():
            products[variable].append(k)
    aliases = np.zeros((0, n_columns)) if errors.aliases is None else errors.aliases
    wald, results, notes = Wald(model), [], []
    for k, label in enumerate(by_label):
        fewest = min((products[variable] for variable in variables[k]), key=len)
        tested = [other for other in fewest if variables[k] < variables[other]] + [k]
        columns = np.concatenate([places[other] for other in tested])
        # The terms that stay can make these mixes of the columns, so those cannot be tested.
        null = [aliases[:, columns]]
        for lender in tested:
            for mixes in (needs for borrower, needs in lent[lender] if borrower not in tested):
                null.append(np.zeros((len(mixes), len(columns))))
                null[-1][:, np.isin(columns, places[lender])] = mixes
        rows, ends = _testable(np.vstack(null))
        is_own = ends >= len(columns) - terms[k].width
        given, own = (_for_each_class(model, columns, rows[mask]) for mask in (~is_own, is_own))
        try:
            if not len(own):
                raise InputError("It is aliased with the other terms, so it adds nothing to them.")
            results.append(wald.test(own, given, are_estimable=errors.aliases is not None))
        except InputError as error:
            results.append(HypothesisTest(math.nan, len(own), math.nan))
            notes.append(printable(f"{label}: {error}"))
    numbers = {
        key: [getattr(test, key) for test in results] for key in ("df", "statistic", "pvalue")
    }
    kind = "chi-squared" if errors.df is None else "F"
    heading = f"Wald's {kind} tests of each term, after those that do not contain it (type II)"
    return table_of({"term": [*by_label]}, numbers, [heading], notes)
