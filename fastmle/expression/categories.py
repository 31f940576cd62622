"""The operations on categories. NumPy works on their codes, and `lookups.py` on single rows."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.errors import InputError
from fastmle.expression.column_types import ColumnType
from fastmle.expression.conversion import as_category, to_number
from fastmle.expression.graph import Expr, logical, node
from fastmle.expression.levels import OTHER, LevelIndex, lower_case, spellings_of
from fastmle.expression.lookups import (
    as_text,
    expand_among,
    expand_is_missing,
    expand_lower,
    expand_numbers,
    expand_rank,
)
from fastmle.expression.operations import COMPARISONS, define
from fastmle.expression.spelling import (
    why_no_clear_match,
    why_read_as_missing,
    why_retyped,
)
from fastmle.expression.values import (
    LISTED,
    RANKED,
    CellError,
    Coded,
    MisuseError,
    Times,
    absent,
    is_absent,
    truths,
)


class Bands(NamedTuple):
    """The bands of a cut(). Labels may repeat."""

    edges: tuple[float, ...]
    labels: tuple[Any, ...]
    is_right_closed: bool
    includes_lowest: bool


def _cut(bands: Bands, x: np.ndarray) -> Coded:
    edges, labels, right, includes_lowest = bands
    codes = np.searchsorted(edges, x, "left" if right else "right").astype(np.int16) - 1
    if includes_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes >= len(edges) - 1] = -1
    found, order = Coded(codes, [*labels], RANKED), [*dict.fromkeys(labels)]
    return found if len(order) == len(labels) else found.relabelled(labels, order, RANKED)


def _factor(source: ColumnType, x: Any) -> Coded:
    if source.kind == "boolean":
        x = truths(x == 1, is_absent(x))
    elif source.is_time:
        x = Times(x, source.zone or ("UTC" if source.offsets else None))
    return replace(as_category(x), is_chosen=True)


def _require_clear_match(words: Sequence[Any], x: Coded) -> None:
    if cause := why_no_clear_match(x, [word for word in words if isinstance(word, str)]):
        raise MisuseError(cause)


def _known_labels(levels: Sequence[Any], x: Coded) -> list[Any]:
    index = LevelIndex(dict.fromkeys(levels))
    return [None if level is None else index.find(level) for level in x.levels]


def _with_levels(levels: tuple[Any, ...], x: Coded) -> Coded:
    _require_clear_match(levels, x)
    return x.relabelled(_known_labels(levels, x), levels, RANKED)


def _lump(levels: tuple[Any, ...], x: Coded) -> Coded:
    if cause := why_read_as_missing(x, levels) or why_retyped(x.levels, levels):
        raise MisuseError(cause)
    pairs = zip(x.levels, _known_labels(levels, x), strict=True)
    labels = [OTHER if label is None and level is not None else label for level, label in pairs]
    order = [*dict.fromkeys([*levels, OTHER]), *[None] * (None in x.levels)]
    return x.relabelled(labels, order, LISTED)


def _pick(condition: Any, yes: Coded, no: Coded) -> Coded:
    codes = np.where(
        condition == 1, np.where(yes.codes < 0, -1, yes.codes + np.int32(len(no.levels))), no.codes
    )
    levels = [*no.levels, *yes.levels]
    if (
        no.is_text
        or no.is_literal
        or not (no.declared or len({*map(type, levels)} - {type(None)}) < 2)
    ):
        levels = [None if level is None else str(level) for level in levels]
    codes = np.where(is_absent(condition), -1, codes)
    return replace(no, codes=codes, levels=levels)


def _fill(x: Coded, other: Coded) -> Coded:
    filled = _pick(absent(x), other, x)
    # A word that was read as missing can still be searched for by mistake, unless it is filled in.
    return filled if other.levels == [None] else replace(filled, missing_marks=frozenset())


def _lower(x: Coded) -> Coded:
    marks = x.missing_marks | {*map(lower_case, x.missing_marks)}
    return replace(x, levels=[*map(lower_case, x.levels)], declared=0, missing_marks=marks)


def _lower_in_sql(writer: Any, expr: Expr) -> str:
    raise InputError(
        "In SQL, tolower() can only be looked up among known words, as the databases differ on "
        "letters beyond ASCII. Make it a column of its own, and fit again."
    )


def _among(words: tuple[Any, ...], x: Coded) -> Any:
    _require_clear_match(words, x)
    wanted = {*spellings_of(words)}
    hits = [level is not None and str(level) in wanted for level in x.levels]
    return x.lookup(hits, np.nan, float) if is_absent(x).any() else x.lookup(hits, False, bool)


def _not_in_order(level: Any) -> CellError:
    return CellError(f"{level!r:.60} has no place in the order that was fitted. Correct it.")


def _rank(levels: tuple[Any, ...], x: Coded) -> np.ndarray:
    index = LevelIndex(places := {level: k for k, level in enumerate(levels)})

    def place(level: Any) -> int:
        if (found := index.find(level)) is None:
            raise _not_in_order(level)
        return places[found]

    return x.converted(place, np.nan, float)


def _in_own_order(comparison: tuple[str, str], x: Coded) -> np.ndarray:
    """Compare in the column's declared order, or else as text. For a model that saved no orders."""
    compare, word = getattr(operator, COMPARISONS[comparison[0]]), comparison[1]
    texts = [None if level is None else str(level) for level in x.levels]
    if x.declared and word in texts:
        return x.lookup([compare(k, texts.index(word)) for k in range(len(texts))], np.nan, float)
    return x.lookup([text is not None and compare(text, word) for text in texts], np.nan, float)


def _shape(text: str) -> str | None:
    """Mask the digits of text that starts with one, such as a month or a time of day. Such text
    sorts rightly beside other text of the same shape."""
    return re.sub(r"\d", "_", text) if text[:1].isdigit() else None


def _by_alphabet(comparison: tuple[str, str], level: Any) -> float:
    sign, word = comparison
    if level is not None and _shape(word) not in (None, _shape(str(level))):
        raise CellError(f"{level!r:.60} is not written as {word!r} is. Write them alike.")
    return (
        np.nan if level is None else float(getattr(operator, COMPARISONS[sign])(str(level), word))
    )


def _by_alphabet_in_sql(writer: Any, expr: Expr) -> str:
    (sign, word), collation = expr.value, ""
    if shape := _shape(word):
        writer.require(f"COALESCE({writer.write(expr.args[0])} LIKE '{shape}', TRUE)")
    else:
        collations = {"sqlite": "", "duckdb": "", "postgres": ' COLLATE "C"'}
        collation = writer.by_dialect(collations, "PostgreSQL orders text by its locale")
    return f"({{0}}{collation} {sign} {writer.verbatim(writer.literal(word))})"


def _numbers(x: Coded) -> np.ndarray:
    def number(level: Any) -> float:
        if isinstance(level, str) and not x.is_text:
            raise CellError(
                f"it needs numbers, and {level!r:.60} is text. Convert the column to numbers, or "
                "use it as a category."
            )
        return to_number(level)

    try:
        return x.converted(number, np.nan, float)
    except CellError as error:
        raise MisuseError(str(error)) from None


def _same_text(a: Coded, b: Coded) -> np.ndarray:
    ids: dict[str, int] = {}
    first, second = (
        x.converted(lambda level: ids.setdefault(str(level), len(ids)), np.nan, float)
        for x in (a, b)
    )
    return np.where(np.isnan(first + second), np.nan, first == second)


define("factor", _factor)
define("cut", _cut)
define("with_levels", _with_levels)
define("lump", _lump)
define("pick_level", lambda *args: replace(_pick(*args), is_chosen=True))
define("fill_level", _fill)
define(
    "lower",
    _lower,
    lower_case,
    _lower_in_sql,
    expand=expand_lower,
)
define(
    "fill_text",
    None,
    lambda x, other: other if x is None else x,
    "COALESCE({0}, {1})",
    sees_missing=True,
)
define("among", _among, expand=expand_among)
define("rank", _rank, expand=expand_rank)
define("numbers", _numbers, partials=lambda expr, x: [1.0], expand=expand_numbers)
define("has_no_level", absent, expand=expand_is_missing)
define(
    "same_text",
    _same_text,
    lambda a, b: np.nan if a is None or b is None else float(str(a) == str(b)),
    "({0} = {1})",
    expand=lambda expr: logical("same_text", *map(as_text, expr.args)),
)
define(
    "by_alphabet",
    lambda comparison, x: x.converted(partial(_by_alphabet, comparison), np.nan, float),
    _by_alphabet,
    _by_alphabet_in_sql,
    expand=lambda expr: logical("by_alphabet", as_text(expr.args[0]), value=expr.value),
)
define(
    "in_own_order",
    _in_own_order,
    expand=lambda expr: node(
        "only_in_predict", value="it was saved without the order of a category that it compares"
    ),
)


def _refuse_level(level: Any) -> float:
    raise _not_in_order(level)


define("not_in_order", None, _refuse_level, "NULL")
