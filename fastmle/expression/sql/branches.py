"""The operations that pick a result by a level or an interval, in SQL."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from fastmle.expression.column_types import BOOLEAN, INSTANT, NUMBER, ColumnType
from fastmle.expression.graph import Expr
from fastmle.expression.levels import ANSWERS, float32_twin, tidied
from fastmle.expression.spelling import as_other_types
from fastmle.expression.sql.limits import within_limit
from fastmle.expression.times import is_iso, read_time
from fastmle.expression.values import LARGEST_EXACT, CellError


def _truth_of(level: Any) -> bool | None:
    answer = ANSWERS.get(str(level).lower(), level)
    return bool(answer) if answer in (0, 1) else None


def _instant_of(level: Any) -> float | None:
    try:
        clock, offset = read_time(level)
    except CellError:
        return None
    return clock - (offset or 0.0)


def _number_is(writer: Any, x: str, level: Any) -> str:
    """Write the SQL test of whether x, once rounded by `tidied`, is this level."""
    if tidied(level) != level or not 1e-300 < abs(level) < 1e15:
        return f"{x} = {writer.literal(level)}"
    decimal = Decimal(repr(level))
    half = Decimal(5).scaleb(decimal.adjusted() - 15)
    inward = half / 10 if decimal.normalize().as_tuple().digits == (1,) else half
    ends = sorted(
        float(end.copy_sign(decimal)) for end in (abs(decimal) - inward, abs(decimal) + half)
    )
    found = f"{x} BETWEEN {writer.literal(ends[0])} AND {writer.literal(ends[1])}"
    twin = float32_twin(float(level))
    return f"{found} OR {x} = {writer.literal(twin)}" if twin else found


def _lower(writer: Any, text: str, words: Sequence[Any]) -> str:
    """Write LOWER. SQLite's knows only ASCII, so the words' other letters are replaced by name."""
    for letter in sorted({c for word in words for c in str(word) if not c.isascii()}):
        if letter.upper() != letter and letter.upper().lower() == letter:
            text = f"REPLACE({text}, {writer.literal(letter.upper())}, {writer.literal(letter)})"
    return f"LOWER({text})"


def _as_text(writer: Any, key: Expr, words: Sequence[Any]) -> str:
    """Write a key as text. If a word is padded, skip the cast: PostgreSQL's strips a char(n)."""
    is_padded = any(isinstance(word, str) and word.endswith(" ") for word in words)
    is_text = key.op == "column" and key.type.kind == "category"
    return str(writer.name(key.value) if is_padded and is_text else writer.write(key))


def _view(
    writer: Any, key: Expr, levels: Sequence[Any], is_exact: bool
) -> tuple[str, list[Any], str]:
    """Return SQL for the key in its levels' type, the values to match, and SQL for its absence."""
    x = (
        _lower(writer, writer.write(key.args[0]), levels)
        if key.op == "lower"
        else _as_text(writer, key, levels)
    )
    if key.op != "column" or key.type.kind != "category":
        if key.type.is_time:
            return x, [*map(_instant_of, levels)], f"{x} IS NULL"
        if key.type.kind == BOOLEAN.kind:
            return (
                x,
                [_truth_of(k) for k in levels],
                f"{x} IS NULL",
            )
        is_text = key.type.kind == "category"
        values = [str(k) if is_text else None if isinstance(k, str) else k for k in levels]
        return x, values, f"{x} IS NULL"
    if writer.may_misread_names and key.value not in levels:
        writer.require(f"COALESCE({x} <> {writer.literal(key.value)}, TRUE)")
    # A NaN casts to the text 'nan'. But in a category of text, that may be a true level.
    is_number = bool(levels) and not any(isinstance(level, str) for level in levels)
    absent = f"COALESCE(LOWER({x}), 'nan') = 'nan'" if is_number else f"{x} IS NULL"
    answers = [ANSWERS.get(str(level).lower(), level) for level in levels]
    if is_exact or not levels:
        return x, [*map(str, levels)], absent
    if {*answers} <= {0, 1}:
        is_valid, value = writer.typed(key.value, BOOLEAN, False)
        return f"CASE WHEN {is_valid} THEN {value} END", [*map(bool, answers)], absent
    if {*answers} <= {"yes", "no"} and len({*answers}) == len(levels):
        return f"LOWER({x})", answers, absent
    if is_number and max(map(abs, levels)) < LARGEST_EXACT:
        # The column may be stored as text, with words among the numbers.
        is_valid = (
            f"LTRIM({x}, '0123456789.e+-') = '' AND LTRIM({x}, '.e+-') <> '' AND "
            f"({x} NOT LIKE '_%-%' OR {x} LIKE '%e-%')"
        )
        value = writer.typed(key.value, NUMBER, False)[1]
        return f"CASE WHEN {is_valid} THEN {value} END", [*levels], absent
    if all(map(is_iso, levels)) and None not in (instants := [*map(_instant_of, levels)]):
        target = (
            INSTANT if read_time(levels[0]).offset is None else ColumnType("instant", zone="UTC")
        )
        is_valid, value = writer.typed(key.value, target, False)
        return f"CASE WHEN {is_valid} THEN {value} END", instants, absent
    texts = [*map(str, levels)]
    if any(map(str.isdigit, texts)) and not any(text.endswith(".0") for text in texts):
        whole = f"LTRIM({x}, '0123456789') = '.0' AND {x} NOT LIKE '0_%.0'"  # Stored as floats.
        x = f"CASE WHEN {whole} THEN REPLACE({x}, '.0', '') ELSE {x} END"
    return x, texts, absent


def lookup(writer: Any, expr: Expr, keeps_infinity: bool) -> str:
    (key, *branches), (levels, is_exact) = expr.args, expr.value
    missing, otherwise, *results = (writer.write(arg, keeps_infinity) for arg in branches)
    x, values, is_absent = _view(writer, key, levels, is_exact)
    x = writer.repeated(x, 3 * len(values))  # DuckDB copies it for each level.
    pairs = [
        (value, result) for value, result in zip(values, results, strict=True) if value is not None
    ]
    is_rounded = key.type == NUMBER or (
        not key.type.is_time and any(isinstance(v, float) and not v.is_integer() for v in values)
    )
    if not pairs:
        found = otherwise
    elif is_rounded:  # A level that an earlier format left unrounded comes first.
        pairs.sort(key=lambda pair: tidied(pair[0]) == pair[0])
        cases = (f"WHEN {_number_is(writer, x, value)} THEN {result}" for value, result in pairs)
        found = f"CASE {' '.join(within_limit(cases))} ELSE {otherwise} END"
    else:
        cases = (f"WHEN {writer.literal(value)} THEN {result}" for value, result in pairs)
        found = f"CASE {x} {' '.join(within_limit(cases))} ELSE {otherwise} END"
    if missing == otherwise:
        return found
    return f"CASE WHEN {is_absent} THEN {missing} ELSE {found} END"


def steps(writer: Any, expr: Expr, keeps_infinity: bool) -> str:
    x, (edges, is_right_closed, includes_lowest) = writer.write(expr.args[0], True), expr.value
    *results, last = (writer.write(arg, keeps_infinity) for arg in expr.args[1:])
    x = writer.repeated(x, len(edges) + 1)
    signs = ["<=" if is_right_closed else "<"] * len(edges)
    if includes_lowest:
        signs[0 if is_right_closed else -1] = "<" if is_right_closed else "<="
    triples = zip(signs, edges, results, strict=True)
    cases = (f"WHEN {x} {sign} {writer.literal(edge)} THEN {then}" for sign, edge, then in triples)
    return f"CASE {' '.join(within_limit(cases))} WHEN {x} IS NOT NULL THEN {last} END"


def if_clear(writer: Any, expr: Expr, keeps_infinity: bool) -> str:
    words, checks_spelling = expr.value
    x = _as_text(writer, expr.args[0], words)
    folded = [word.lower().strip().rstrip(".") for word in words] * checks_spelling
    doubtful = [*filter(None, folded), *as_other_types(words)]
    if doubtful:
        exact, alike = (", ".join(map(writer.literal, some)) for some in (words, doubtful))
        loose = f"RTRIM(TRIM({_lower(writer, x, folded)}), '.')"
        writer.require(f"COALESCE({x} IN ({exact}) OR {loose} NOT IN ({alike}), TRUE)")
    return str(writer.write(expr.args[1], keeps_infinity))
