"""Rewrite operations on categories as look-ups of raw columns, for the scorer and SQL."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmle.expression.column_types import BOOLEAN, CATEGORY, NUMBER
from fastmle.expression.graph import NO_LEVEL, NULL, Expr, choose, column, constant, logical, node
from fastmle.expression.levels import OTHER, LevelIndex, lower_case, read_decimal, spellings_of
from fastmle.expression.spelling import (
    as_other_types,
)


def _own_levels(x: Expr) -> tuple[Any, ...]:
    """Return all the levels that a derived category can take, or () if it does not list them."""
    if x.op == "cut":
        return tuple(x.value.labels)
    return (*x.value, *[OTHER] * (x.op == "lump")) if x.op in ("with_levels", "lump") else ()


def by_level(
    x: Expr, results: Mapping[Any, Expr], missing: Expr, otherwise: Expr, is_exact: bool = False
) -> Expr:
    """The result for x's level, or `otherwise`. The key None is the level of missing values.

    Derived categories are undone, so that Python and SQL look up only columns and numbers.
    With `is_exact`, a column's text must be just that of a key.
    """
    index, kind = LevelIndex(results), missing.type

    def result(level: Any) -> Expr:
        if level is None:
            return results.get(None, otherwise)
        found = str(level) if is_exact else index.find(level)
        return otherwise if found is None else results.get(found, otherwise)

    def within(inner: Expr) -> Expr:
        return by_level(inner, results, missing, otherwise, is_exact)

    if x.is_constant:
        return result(x.value)
    if x.op == "pick_level":
        condition, yes, no = x.args
        picked = choose(condition, within(yes), within(no), kind)
        return choose(logical("is_missing", condition), missing, picked, kind)
    if x.op == "fill_level":
        filled = within(x.args[1])
        return by_level(x.args[0], {**results, None: filled}, filled, otherwise, is_exact)
    if x.op == "cut":
        bands, (number,) = x.value, x.args
        found = node(
            "steps",
            number,
            missing,
            *map(result, bands.labels),
            missing,
            value=bands[:1] + bands[2:],
            type=kind,
        )
        return (
            found
            if missing is NULL
            else choose(logical("is_missing", number), missing, found, kind)
        )
    if x.op in ("with_levels", "lump"):
        rest = result(OTHER) if x.op == "lump" else missing
        known = {level: result(level) for level in (*x.value, None)}
        return if_clear(x.args[0], x.value, by_level(x.args[0], known, missing, rest), False)
    if x.op == "lower" and (own := _own_levels(x.args[0])):
        known = {level: result(lower_case(level)) for level in (*own, None)}
        return by_level(x.args[0], known, missing, otherwise)
    if x.op == "factor" and x.args[0].type.kind == CATEGORY.kind:
        return within(x.args[0])
    key = x.args[0] if x.op == "factor" else x
    if key.type.kind != CATEGORY.kind:  # The key's levels are not text, whatever a formula wrote.
        results, is_exact = {read_decimal(level): found for level, found in results.items()}, False
    levels = tuple(level for level in results if level is not None)
    branches = (results[level] for level in levels)
    return node("lookup", key, missing, otherwise, *branches, value=(levels, is_exact), type=kind)


def _truth(value: Any) -> Expr:
    return constant(value, BOOLEAN)


def expand_among(expr: Expr) -> Expr:
    (x,), words = expr.args, expr.value
    hits = dict.fromkeys(spellings_of(words), _truth(True))
    found = by_level(x, hits, _truth(np.nan), _truth(False), is_exact=True)
    return if_clear(x, words, found, not x.type.is_declared)


def if_clear(x: Expr, words: Sequence[Any], result: Expr, checks_spelling: bool) -> Expr:
    """Make Python and SQL refuse what NumPy would, such as Male for male or 2 for '02'."""
    while x.op in ("fill_level", "factor"):
        x = x.args[0]
    words = tuple(word for word in words if isinstance(word, str))
    if x.op != "column" or not (words if checks_spelling else as_other_types(words)):
        return result
    return node("if_clear", x, result, value=(words, checks_spelling), type=result.type)


def expand_rank(expr: Expr) -> Expr:
    places = {level: constant(k) for k, level in enumerate(expr.value)}
    return by_level(
        expr.args[0], places | {None: NULL}, NULL, node("not_in_order", as_text(expr.args[0]))
    )


def expand_numbers(expr: Expr) -> Expr:
    (x,) = expr.args
    if x.op == "column":
        return column(x.value, NUMBER)
    if x.op == "fill_level" and x.args[1] is NO_LEVEL:
        return expand_numbers(node("numbers", x.args[0]))
    if x.op == "factor":
        inner = x.args[0]
        if inner.type.kind == CATEGORY.kind:
            return expand_numbers(node("numbers", inner))
        return inner if inner.type == NUMBER else node("number", inner)
    if not x.type.levels:
        return node("only_in_predict", value="it uses a derived category as a number")
    numbers = {k: constant(k) for k in x.type.levels if not isinstance(k, str)}
    return by_level(x, numbers, NULL, NULL)


def as_text(x: Expr) -> Expr:
    if x.op in ("column", "constant") or (x.op == "lower" and not _own_levels(x.args[0])):
        return x
    if x.op == "factor" and x.args[0].type.kind == CATEGORY.kind:
        return as_text(x.args[0])
    if x.op == "fill_level":
        inner, other = x.args
        if other is NO_LEVEL:
            return as_text(inner)
        return node("fill_text", as_text(inner), as_text(other), type=CATEGORY)
    return node("only_in_predict", value="it takes the text of a derived category", type=CATEGORY)


def expand_lower(expr: Expr) -> Expr:
    x = expr.args[0]
    if x.op != "lower" and not _own_levels(x):
        x = as_text(x)
    return x if x.op == "lower" else node("lower", x, type=CATEGORY)


def expand_is_missing(expr: Expr) -> Expr:
    return by_level(expr.args[0], {None: _truth(True)}, _truth(True), _truth(False))
