"""Turn the graph into a function of one row, in plain Python. It is closures, and runs no text."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter, mul
from typing import Any

import numpy as np

from fastmle.expression.arrays import ColumnError
from fastmle.expression.column_types import CATEGORY, NUMBER, UNKNOWN
from fastmle.expression.conversion import converter
from fastmle.expression.graph import Expr, nodes_of
from fastmle.expression.levels import LevelIndex, plain_level
from fastmle.expression.operations import OPERATIONS
from fastmle.expression.rowwise import expanded
from fastmle.expression.spelling import as_other_types, why_no_clear_match
from fastmle.expression.times import Reading, time_text
from fastmle.expression.values import CellError, Coded

Row = Mapping[str, Any]
# A compiled node. It takes the row, and the values of the shared nodes met so far.
Function = Callable[[Row, dict[Expr, Any]], Any]


class UnseenError(Exception):
    """The fit says nothing of this row. Its argument tells why."""


def _plain_column(term: Expr) -> Expr | None:
    """Return the column if the term is just a constant times that finite column, or else None."""
    is_product = term.op == "*" and term.args[0].is_constant and term.args[1].op == "finite"
    inner = term.args[1].args[0] if is_product else None
    return inner if inner and inner.op == "column" and inner.type == NUMBER else None


def _as_level(key: Expr) -> Callable[[Any], Any]:
    if key.type.is_time:
        offset = 0.0 if key.type.is_zoned else None
        return lambda micros: None if math.isnan(micros) else time_text(Reading(micros, offset))
    return plain_level


def _naming(name: str | None, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except CellError as error:
        raise ColumnError(error, name) from None


class _Compiler:
    def __init__(self, roots: Sequence[Expr]) -> None:
        self._n_uses = Counter(arg for expr in nodes_of(*roots) for arg in expr.args)
        self._functions: dict[Expr, Function] = {}

    def _column(self, expr: Expr) -> Function:
        name = expr.value
        if expr.type == UNKNOWN:
            return lambda row, known: row[name]
        convert = converter(expr.type)
        ready = {NUMBER.kind: float, CATEGORY.kind: str}.get(expr.type.kind)  # Needs no converting.
        return lambda row, known: (
            value if type(value := row[name]) is ready else _naming(name, convert, value)
        )

    def _sum(self, expr: Expr) -> Function:
        """Compile a sum. Plain numeric columns are read at once, saving three calls for each."""
        every, columns = [*map(self.compile, expr.args)], [*map(_plain_column, expr.args)]
        plain = [
            (term.args[0].value, c.value) for term, c in zip(expr.args, columns, strict=True) if c
        ]
        if len(plain) < 2:
            return lambda row, known: sum([function(row, known) for function in every])
        coef, values = [c for c, _ in plain], itemgetter(*(name for _, name in plain))
        others = [function for function, c in zip(every, columns, strict=True) if not c]

        def total(row: Row, known: Any) -> float:
            try:  # An array of doubles refuses text and None, and widens a float32.
                found = sum(map(mul, coef, array("d", values(row))))
            except TypeError:
                found = math.nan
            rest = others if math.isfinite(found) else every
            return float(
                sum([function(row, known) for function in rest], found if rest is others else 0.0)
            )

        return total

    def _lookup(self, expr: Expr) -> Function:
        (key, *branches), (levels, is_exact) = expr.args, expr.value
        read, missing, otherwise = map(self.compile, expr.args[:3])
        # A constant stays a float, as a factor may have a million.
        results = (b.value if b.is_constant else self.compile(b) for b in branches[2:])
        index, as_level = (
            LevelIndex(table := dict(zip(levels, results, strict=True))),
            _as_level(key),
        )

        def lookup(row: Row, known: Any) -> Any:
            if (found := table.get(value := read(row, known))) is None:
                if (level := as_level(value)) is None:
                    return missing(row, known)
                if (found := table.get(str(level) if is_exact else index.find(level))) is None:
                    known[None] = level  # For the message.
                    return otherwise(row, known)
            return found if type(found) is float else found(row, known)

        return lookup

    def _steps(self, expr: Expr) -> Function:
        (read, *results), (edges, is_right_closed, includes_lowest) = (
            map(self.compile, expr.args),
            expr.value,
        )
        search = bisect_left if is_right_closed else bisect_right
        end, place = (edges[0], 1) if is_right_closed else (edges[-1], len(edges) - 1)

        def steps(row: Row, known: Any) -> Any:
            if math.isnan(x := read(row, known)):
                return x
            return results[place if includes_lowest and x == end else search(edges, x)](row, known)

        return steps

    def _if(self, expr: Expr) -> Function:
        condition, yes, no = map(self.compile, expr.args)

        def choose(row: Row, known: Any) -> Any:
            holds = condition(row, known)
            return holds if holds != holds else (yes if holds else no)(row, known)

        return choose

    def _if_clear(self, expr: Expr) -> Function:
        read, result = map(self.compile, expr.args)
        (words, checks_spelling), code = expr.value, np.zeros(1, np.int8)
        exact, retyped = {*words}, as_other_types(words)

        def checked(row: Row, known: Any) -> Any:
            level = read(row, known)
            if level not in exact and (checks_spelling or str(level).lower() in retyped):
                column = Coded(code, [level], is_chosen=not checks_spelling)
                if cause := why_no_clear_match(column, words):
                    raise ColumnError(CellError(cause), expr.args[0].value)
            return result(row, known)

        return checked

    def _unseen(self, expr: Expr) -> Function:
        def refuse(row: Row, known: Any) -> Any:
            raise UnseenError(expr.value, known.get(None))

        return refuse

    def _operation(self, expr: Expr) -> Function:
        function: Any = OPERATIONS[expr.op].scalar
        function = function if expr.value is None else partial(function, expr.value)
        first, *rest = args = [*map(self.compile, expr.args)]
        if expr.args[0].type.kind in (CATEGORY.kind, UNKNOWN.kind) and expr.args[0].op == "column":
            function = partial(_naming, expr.args[0].value, function)
        if not rest:
            return lambda row, known: function(first(row, known))
        if len(rest) == 1:
            second = rest[0]
            return lambda row, known: function(first(row, known), second(row, known))
        return lambda row, known: function(*[arg(row, known) for arg in args])

    def compile(self, expr: Expr) -> Function:
        if expr.is_constant:
            value = expr.value
            return lambda row, known: value
        if expr not in self._functions:
            own = {
                "column": self._column,
                "+": self._sum,
                "lookup": self._lookup,
                "steps": self._steps,
                "if": self._if,
                "if_clear": self._if_clear,
                "unseen": self._unseen,
            }
            function = own.get(expr.op, self._operation)(expr)
            is_cheap = expr.op == "column" and not expr.type.is_time
            is_shared = self._n_uses[expr] > 1 and not is_cheap
            self._functions[expr] = _once(expr, function) if is_shared else function
        return self._functions[expr]


def _once(expr: Expr, function: Function) -> Function:
    def remembered(row: Row, known: dict[Expr, Any]) -> Any:
        if expr not in known:
            known[expr] = function(row, known)
        return known[expr]

    return remembered


def _may_refuse(expr: Expr) -> bool:
    is_converted = expr.op == "column" and expr.type.kind not in (CATEGORY.kind, UNKNOWN.kind)
    return is_converted or expr.op in ("if_clear", "date", "written_offset")


def compile_rows(roots: Sequence[Expr]) -> Callable[[Row], list[float]]:
    """Compile a function of one row. It converts each column used, even in a branch not taken."""
    roots = expanded(roots, for_sql=False)
    compiler = _Compiler(roots)
    lazy = (
        arg
        for expr in nodes_of(*roots)
        if expr.op in ("if", "lookup", "steps")
        for arg in expr.args[1:]
    )
    checked = [e for e in nodes_of(*lazy) if _may_refuse(e)]
    functions = [*map(compiler.compile, [*checked, *roots])]

    def values(row: Row) -> list[float]:
        known: dict[Expr, Any] = {}
        return [function(row, known) for function in functions][len(checked) :]

    return values
