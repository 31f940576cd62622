"""Write the graph as SQL that SQLite, DuckDB and PostgreSQL all run, or as one of them prefers.

A missing value is NULL. So is an infinite one, except below an operation that can tell them apart.
Each column is checked once, in a CASE round the whole, so a row that `predict` refuses is NULL.

Long or deep parts get names, in a subquery. DuckDB runs that as a join, which shuffles the rows, so
SQL that DuckDB may run is written inline for as long as it can be.
"""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fastmle.errors import InputError, listing
from fastmle.expression.column_types import BOOLEAN, NUMBER, ColumnType
from fastmle.expression.conversion import BLANKS, TRUTH_TEXTS
from fastmle.expression.graph import Expr, nodes_of
from fastmle.expression.operations import OPERATIONS
from fastmle.expression.rowwise import expanded
from fastmle.expression.sql import branches
from fastmle.expression.sql.limits import MOST_CHARACTERS, too_long, within_limit
from fastmle.expression.sql.times import IsoText
from fastmle.expression.values import LARGEST_EXACT
from fastmle.support.remedies import spelt

DIALECTS = "sqlite", "duckdb", "postgres"
# Databases limit the depth of an expression, and a + b + c is as deep as it is long.
_LONGEST_CHAIN = 30
# A value gets a name if its copies would take this many characters, or it is nested this deep.
# SQLite's parser has room for about 20 levels of CASE and calls.
_MOST_WASTED, _MOST_DEPTH, _MOST_NAMES = 8000, 9, 200
# The same for inline SQL. A short text, such as a column's, is copied however often it is needed.
_MOST_WASTED_INLINE, _MOST_DEPTH_INLINE, _SHORT_TEXT = 200_000, 18, 1000
_MOST_COMPREHENSIONS = 4  # Each one that is nested doubles the time that DuckDB takes to plan.
_NESTING = re.compile(r"'[^']*'|\"[^\"]*\"|(\w?\(|\bCASE\b)|(\)|\bEND\b)")
_DOUBLE = "CAST({} AS DOUBLE PRECISION)".format
# SQLite reads the word as 0, and PostgreSQL refuses the number.
_INFINITY: dict[Any, str] = {
    "sqlite": _DOUBLE("9e999"),
    **dict.fromkeys(["duckdb", "postgres"], _DOUBLE("'Infinity'")),
    None: _DOUBLE(f"""CASE WHEN {_DOUBLE("'Infinity'")} > 1 THEN 'Infinity' ELSE '9e999' END"""),
}
_MAY_OVERFLOW = "/", "^", "exp", "log", "log1p"
_MAY_CANCEL = "+", "-", "*", "/"  # As inf - inf does. Only SQLite makes that NULL.


def _depth(text: str) -> float:
    """The nesting of calls and of CASE. A plain bracket costs a parser a quarter as much."""
    depths, deepest = [0.0], 0.0
    for opening, closing in _NESTING.findall(text):
        if opening:
            depths.append(depths[-1] + (0.25 if opening == "(" else 1))
            deepest = max(deepest, depths[-1])
        elif closing and depths[1:]:
            depths.pop()
    return deepest


def _needed_columns(root: Expr) -> set[Expr]:
    """The columns that leave the result with no value if they are missing or infinite."""
    found, stack = {root}, [root]
    while stack:
        expr = stack.pop()
        if (operation := OPERATIONS.get(expr.op)) and not operation.sees_missing:
            args = {arg for k, arg in enumerate(expr.args) if k not in operation.sees_infinity}
            stack += args - found
            found |= args
    return {expr for expr in found if expr.op == "column"}


class _NeedsNames(Exception):
    """The expression is too long or too deep to be written inline."""


class Writer:
    """Writes one expression. An operation's `sql` function takes it, and returns a template."""

    def __init__(self, root: Expr, dialect: str | None, table: str | None, is_inline: bool) -> None:
        self.dialect, self._table, self._root, self._is_inline = dialect, table, root, is_inline
        self.may_misread_names = dialect is None and table is None  # See `name`.
        self.keeps_infinity = False  # For the node whose template is being made.
        self._needed, self._checks = _needed_columns(root), dict[str, None]()
        self._names: dict[str, str] = {}
        self._written: dict[tuple[Expr, bool], str] = {}
        self._may_be_infinite: dict[Expr, bool] = {}
        names = set[str]()
        for expr in nodes_of(root):
            self._may_be_infinite[expr] = self._finds_infinity(expr)
            names.update([expr.value] * (expr.op == "column"))
        self._require_distinct(names)
        self._n_uses = Counter(arg for expr in nodes_of(root) for arg in expr.args)
        self.alias = "fastmle"  # Names in subqueries start with it, and must hide no column.
        while any(name.lower().startswith(self.alias) for name in names):
            self.alias += "_"

    def _require_distinct(self, names: set[str]) -> None:
        first = {name.lower(): name for name in sorted(names)}
        if self.dialect != "postgres" and (twins := sorted(names - {*first.values()})):
            raise InputError(
                f"The columns {listing([twins[0], first[twins[0].lower()]])} differ only in case, "
                "which SQLite and DuckDB ignore. Rename one and fit again, or pass "
                f"{spelt('dialect', 'postgres')}."
            )

    def _finds_infinity(self, expr: Expr) -> bool:
        if expr.type != NUMBER:
            return False
        if expr.is_constant:
            return math.isinf(expr.value)
        if expr.op == "column":
            return expr not in self._needed
        is_by_constant = expr.op == "/" and expr.args[1].is_constant and expr.args[1].value
        if expr.op in _MAY_OVERFLOW and not is_by_constant:
            return True
        operands = expr.args[1:] if expr.op in ("lookup", "steps") else expr.args
        return not OPERATIONS[expr.op].is_finite and any(map(self._may_be_infinite.get, operands))

    # For the operations' templates.

    def literal(self, value: Any) -> str:
        if isinstance(value, str):
            return "'{}'".format(value.replace("'", "''"))
        if value is None or value != value:
            return "NULL"
        if isinstance(value, int):
            return f"({value})" if value < 0 else str(value).upper()
        if math.isinf(value):
            return _INFINITY[self.dialect] if value > 0 else f"(- {_INFINITY[self.dialect]})"
        return repr(value) if "e" in repr(value) else f"{value!r}e0"  # Else DuckDB reads DECIMAL.

    @staticmethod
    def verbatim(text: str) -> str:
        """A template that is just this text."""
        return text.replace("{", "{{").replace("}", "}}")

    def joined(self, terms: Sequence[str], sign: str) -> str:
        while len(terms) > _LONGEST_CHAIN:
            starts = range(0, len(terms), _LONGEST_CHAIN)
            terms = [self.joined(terms[k : k + _LONGEST_CHAIN], sign) for k in starts]
        return f"({f' {sign} '.join(terms)})"

    def horner(self, x: str, coef: Sequence[float]) -> str:
        text = self.literal(coef[-1])
        for value in reversed(coef[:-1]):
            text = f"({text} * {x} + {self.literal(value)})"
        return text if coef[1:] else f"({text} + 0 * {x})"

    def named(self, text: str) -> str:
        """A name for a value, which is then worked out once."""
        if text not in self._names:
            self._names[text] = f"{self.alias}_{len(self._names)}"
        return self._names[text]

    def repeated(self, text: str, count: int, most_wasted: int = _MOST_WASTED) -> str:
        """Return text that is needed `count` times or, if so many copies would be long, a name."""
        wasted = len(text) * (count - 1)
        if not self._is_inline:
            return self.named(text) if wasted > most_wasted else text
        if len(text) > _SHORT_TEXT and wasted > max(most_wasted, _MOST_WASTED_INLINE):
            raise _NeedsNames
        return text

    def by_dialect(self, choices: Mapping[str, Any], why: str) -> Any:
        if self.dialect is None:
            raise InputError(
                f"This model's SQL needs a dialect, as {why}. Pass {spelt('dialect', ...)}, with "
                f"one of {listing(DIALECTS)}."
            )
        return choices[self.dialect]

    def require(self, condition: str) -> None:
        """Add a check. The whole result is NULL in a row where the condition does not hold."""
        self._checks[condition] = None

    # Columns.

    def name(self, name: str) -> str:
        """Quote a column's name. SQLite would read an unknown name in double quotes as text."""
        quote = "`" if self.dialect == "sqlite" else '"'
        parts = [name] if self._table is None else [self._table, name]
        return ".".join(quote + part.replace(quote, 2 * quote) + quote for part in parts)

    def text_of(self, name: str) -> str:
        return f"CAST({self.name(name)} AS VARCHAR)"

    def typed(self, name: str, target: ColumnType, may_be_infinite: bool) -> tuple[str, str]:
        """Return SQL that tests whether a column's value has a type, and SQL for the value."""
        raw, text = self.name(name), self.text_of(name)
        if target.is_time:
            return IsoText(text).is_valid(target), IsoText(text).micros(target)
        if target.kind == BOOLEAN.kind:
            texts = [*map(self.literal, TRUTH_TEXTS)]
            return tuple(f"(LOWER({text}) IN ({', '.join(some)}))" for some in (texts, texts[:3]))  # type: ignore[return-value]
        if target.is_long:
            whole = "HUGEINT" if self.dialect == "duckdb" else "DECIMAL(38, 0)"
            is_whole = f"{text} <> '' AND LTRIM({text}, '-0123456789') IN ('', '.0')"
            return f"({is_whole})", f"CAST({raw} AS {whole})"
        most = LARGEST_EXACT - 1.0 if target.kind == "integer" else sys.float_info.max
        high, value = self.literal(math.inf if may_be_infinite else most), _DOUBLE(raw)
        is_valid = f"{value} BETWEEN - {high} AND {high}"  # NaN is above infinity.
        if self.dialect in (None, "sqlite"):  # SQLite casts any text to a number, so compare.
            is_valid += f" AND ({raw} = {value} OR ABS({value}) > 9e15)"
        return f"({is_valid})", value

    def _column(self, expr: Expr, keeps_infinity: bool) -> str:
        name, text = expr.value, self.text_of(expr.value)
        if expr.type.kind in ("category", "unknown"):
            return text
        is_valid, value = self.typed(name, expr.type, self._may_be_infinite[expr])
        if expr in self._needed:
            self.require(is_valid)
            return value
        if expr.type.is_time:
            self.require(f"({text} IS NULL OR {is_valid})")
            return value
        blanks = ", ".join(map(self.literal, BLANKS))
        self.require(f"({is_valid} OR COALESCE(LOWER(TRIM({text})), '') IN ({blanks}))")
        return f"CASE WHEN {self.typed(name, expr.type, keeps_infinity)[0]} THEN {value} END"

    # Operations, constants and the whole expression.

    def _operation(self, expr: Expr, keeps_infinity: bool) -> str:
        operation, infinity = OPERATIONS[expr.op], _INFINITY[self.dialect]
        self.keeps_infinity = keeps_infinity
        template = (keeps_infinity and operation.sql_with_infinity) or operation.sql
        template = template if isinstance(template, str) else template(self, expr)
        passes_on = keeps_infinity and not operation.is_finite
        used = Counter(map(int, re.findall(r"(?<!\{)\{(\d+)\}", template)))
        args = {
            k: self.write(expr.args[k], passes_on or k in operation.sees_infinity) for k in used
        }
        # A link repeats the whole predictor. Naming that would put a subquery in every model's SQL.
        most = MOST_CHARACTERS // 10 if expr is self._root else _MOST_WASTED
        args = {k: self.repeated(text, used[k], most) for k, text in args.items()}
        if sum(len(args[k]) * count for k, count in used.items()) > MOST_CHARACTERS:
            raise too_long()
        text: str = template.format(*map(args.get, range(len(expr.args))), inf=infinity)
        if keeps_infinity and expr.op in _MAY_CANCEL and self.dialect != "sqlite":
            return f"NULLIF({text}, {infinity} - {infinity})"
        may_leak = any(self._may_be_infinite[expr.args[k]] for k in operation.sees_infinity)
        if (
            may_leak
            and not keeps_infinity
            and self._may_be_infinite[expr]
            and expr.op not in ("/", "exp")
        ):
            return f"NULLIF(NULLIF({text}, {infinity}), - {infinity})"
        return text

    def _constant(self, expr: Expr, keeps_infinity: bool) -> str:
        value = expr.value
        if expr.type.kind == BOOLEAN.kind:
            return "CAST(NULL AS BOOLEAN)" if math.isnan(value) else self.literal(bool(value))
        if isinstance(value, float) and not (
            math.isfinite(value) or (keeps_infinity and value == value)
        ):
            return _DOUBLE("NULL")
        return self.literal(str(value) if expr.type.kind == "category" else value)

    def write(self, expr: Expr, keeps_infinity: bool = False) -> str:
        key = expr, keeps_infinity and self._may_be_infinite[expr]
        if key not in self._written:
            own: dict[str, Callable[[Expr, bool], str]] = {
                "constant": self._constant,
                "column": self._column,
                "lookup": partial(branches.lookup, self),
                "steps": partial(branches.steps, self),
                "if_clear": partial(branches.if_clear, self),
                "unseen": lambda *_: _DOUBLE("NULL"),
            }
            text = own.get(expr.op, self._operation)(*key)
            if self._is_inline:
                self.repeated(text, self._n_uses[expr])
            # Name a much-used part early, or each of the many parts that use it would need a name.
            most = _MOST_DEPTH / 2 if self._n_uses[expr] > 3 else _MOST_DEPTH
            is_deep = not self._is_inline and expr is not self._root and expr.op != "constant"
            self._written[key] = self.named(text) if is_deep and _depth(text) > most else text
        return self._written[key]

    def _in_steps(self, is_valid: str, text: str) -> str:
        """Write each named value as a column of a new table, which the database may not merge."""
        steps = [f"{self.alias}_step_{k}" for k in range(len(self._names) + 1)]
        # DuckDB works out a subquery for every row, so each step needs the check.
        valid = f"{self.alias}_valid"
        queries = [f"SELECT {is_valid} AS {valid}"] + [
            f"SELECT {before}.*, CASE WHEN {valid} THEN {value} END AS {name} FROM {before}"
            for before, (value, name) in zip(steps, self._names.items(), strict=False)
        ]
        tables = ", ".join(map("{} AS MATERIALIZED ({})".format, steps, queries))
        return f"(WITH {tables} SELECT CASE WHEN {valid} THEN {text} END FROM {steps[-1]})"

    def whole(self, keeps_infinity: bool) -> str:
        text, checks = _DOUBLE(self.write(self._root, keeps_infinity)), [*self._checks]
        is_valid = self.joined(checks, "AND") if checks else "TRUE"
        if len(self._names) > _MOST_NAMES:
            raise too_long()
        if self._is_inline and max(map(_depth, [text, *self._names])) > _MOST_DEPTH_INLINE:
            raise _NeedsNames
        if self._is_inline and self._names and self.dialect is None:  # A link's argument is named.
            ((value, name),) = self._names.items()
            row = f"(SELECT CASE WHEN {is_valid} THEN {value} END AS {name}) AS {self.alias}_row"
            return f"(SELECT {text} FROM {row})"
        if len(self._names) > _MOST_COMPREHENSIONS * (self.dialect == "duckdb"):
            return self._in_steps(is_valid, text)
        for value, name in reversed(self._names.items()):
            text = f"[{text} FOR {name} IN [{value}]][1]"
        return f"CASE WHEN {is_valid} THEN {text} END" if checks else text


def write_sql(
    roots: Sequence[Expr], dialect: str | None, table: str | None, keeps_infinity: bool
) -> list[str]:
    """Write each root. An infinite result is NULL, as an overflow, unless `keeps_infinity`."""

    def written(root: Expr) -> str:
        if dialect in (None, "duckdb"):
            with suppress(_NeedsNames):
                return Writer(root, dialect, table, is_inline=True).whole(keeps_infinity)
        return Writer(root, dialect, table, is_inline=False).whole(keeps_infinity)

    return [*within_limit(map(written, expanded(roots, for_sql=True)))]
