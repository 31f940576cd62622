"""Write a model's linear predictors as expressions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.after.effects.variables import is_date
from fastmle.after.scoring.expression import OPERATIONS, Expression, call, constant, total
from fastmle.data.formula.evaluation import HAS_MISSING_BAND, arguments, columns_of, transform_of
from fastmle.data.formula.evaluation import constant as constant_value
from fastmle.data.formula.syntax import Node, column_node
from fastmle.data.formula.transforms import Cut, Poly
from fastmle.data.formula.values import is_iso_date, to_days
from fastmle.data.readers.table import plain_level
from fastmle.data.terms.parts import Basis, Factor, Part, Truth, parts_of
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted
from fastmle.model.sample import broken_aliasing, offsets_for
from fastmle.profiles.effects import AbsorbedFactor, Effects
from fastmle.support.remedies import spelt

NULL = constant(math.nan)
_DATE_PARTS = {"year": (1, 4), "month": (6, 2), "hour": (12, 2)}


def _floor(a: Any, b: Any) -> Expression:
    return call("floor", call("/", a, b))


def _modulo(a: Any, b: Any) -> Expression:
    return call("-", a, call("*", b, _floor(a, b)))


def _days(date: Expression) -> Expression:
    """Since 1970. The year is taken to start in March, so that a leap day is its last."""
    year, month, day, hour, minute, second = (
        call("digits", date, *place)
        for place in [(1, 4), (6, 2), (9, 2), (12, 2), (15, 2), (18, 2)]
    )
    year = call("-", year, call("<", month, 3))
    before = _floor(call("sum", call("*", 153, _modulo(call("sum", month, 9), 12)), 2), 5)
    leaps = call("sum", call("-", _floor(year, 4), _floor(year, 100)), _floor(year, 400))
    seconds = call(
        "sum", call("*", hour, 3600), call("*", minute, 60), second, call("fraction", date)
    )
    return call(
        "sum",
        call("sum", call("*", 365, year), leaps, before, day, -719_469),
        call("/", seconds, 86_400),
    )


def _not(x: Expression) -> Expression:
    return call("==", x, 0)


class Lowering:
    def __init__(self, model: Fitted) -> None:
        self._model, self._recipe = model, model.terms.recipe

    def _is_text(self, node: Node) -> bool:
        if node.op == "constant":
            return isinstance(node.value, str) and not is_iso_date(node.value)
        if node.op != "column":
            return node.is_call("fill", "I", "factor", "C") and any(map(self._is_text, node.args))
        span = self._model.record.spans.get(node.value)
        return span is not None and span.is_text

    def _raw(self, node: Node) -> Expression:
        """Its value as a level or a word."""
        if node.op == "column":
            return Expression("raw", value=node.value)
        if node.is_call("I", "factor", "C"):
            return self._raw(arguments(node)["x"])
        if node.is_call("fill") and self._is_text(node):
            return call(
                "fill",
                call("text", self._raw(arguments(node)["x"])),
                self._raw(arguments(node)["value"]),
            )
        return constant(node.value) if self._is_text(node) else self.number(node)

    def _column(self, name: str, is_filled: bool = True) -> Expression:
        value = (
            _days(Expression("raw", value=name))
            if is_date(self._model, name)
            else Expression("number", value=name)
        )
        mean = self._recipe.fills.get(name)
        return call("fill", value, mean) if is_filled and mean is not None else value

    def _compare(self, sign: str, a: Node, b: Node) -> Expression:
        if not (self._is_text(a) or self._is_text(b)):
            return call(sign, self.number(a), self.number(b))
        if sign not in ("==", "!="):
            raise a.error(
                "Only == and != can compare text outside fastmle. Use `in` with the levels."
            )
        return call(sign, call("text", self._raw(a)), call("text", self._raw(b)))

    def _is_in(self, x: Node, choices: Node) -> Expression:
        values = its if isinstance(its := constant_value(choices), tuple) else (its,)
        nodes = [Node("constant", repr(value), value=value) for value in values]
        hits = total([self._compare("==", x, node) for node in nodes])
        return call("fill", call(">", hits, 0), 0)

    def _date_part(self, node: Node, x: Node) -> Expression:
        if node.value == "weekday":
            return call("sum", 1, _modulo(call("sum", call("floor", self.number(x)), 3), 7))
        if x.op != "column" or x.value in self._recipe.fills:
            raise node.error(
                "Outside fastmle, this needs a plain column with no missing values. Make one first."
            )
        return call("digits", self._raw(x), *_DATE_PARTS[node.value])

    def _call(self, node: Node) -> Expression:
        given, name = arguments(node), node.value
        if name in (*_DATE_PARTS, "weekday"):
            return self._date_part(node, given["x"])
        if name == "is_missing":
            return call(name, self._raw(given["x"]))
        if name == "fill" and given["x"].op == "column":
            return call(name, self._column(given["x"].value, False), self.number(given["value"]))
        if name == "cut":
            raise node.error(
                "Outside fastmle, cut() must be a term of its own. Compare the number."
            )
        x = self.number(given["x"])
        if name in ("scale", "center"):
            learnt = self._recipe.learnt[node.text]
            return call("/", call("-", x, learnt["center"]), learnt["scale"])
        others = {
            key: self.number(its)
            for key, its in given.items()
            if key in ("base", "low", "high", "value")
        }
        if name.startswith("log"):
            log = call("log", call("sum", x, 1) if name == "log1p" else x)
            base = {"log2": constant(2), "log10": constant(10)}.get(name, others.get("base"))
            return call("/", log, call("log", base)) if base else log
        for key, sign in ("low", "<"), ("high", ">"):
            x = call("if", call(sign, x, others[key]), others[key], x) if key in others else x
        return call(name, x, *others.values()) if name in OPERATIONS else x

    def number(self, node: Node) -> Expression:
        op, args = node.op, node.args
        if op == "constant":
            return constant(to_days(node.value) if is_iso_date(node.value) else float(node.value))
        if op == "column":
            return self._column(node.value)
        if op == "call":
            return self._call(node)
        if op in ("in", "not in"):
            return self._is_in(*args) if op == "in" else _not(self._is_in(*args))
        if op in ("<", "<=", ">", ">=", "==", "!="):
            return self._compare(op, *args)
        values = [*map(self.number, args)]
        if op == "sum":
            return total(
                [
                    v if sign == "+" else call("*", -1, v)
                    for sign, v in zip(node.value, values, strict=True)
                ]
            )
        made: dict[str, Callable[..., Expression]] = {
            "group": lambda x: x,
            "negate": partial(call, "*", -1),
            "!": _not,
            "&": lambda a, b: _not(call("|", _not(a), _not(b))),
            "%%": _modulo,
            "%/%": _floor,
        }
        return made.get(op, partial(call, op))(*values)

    def by_level(self, node: Node, values: Mapping[Any, Expression]) -> Expression:
        while node.is_call("factor", "C", "I"):
            node = arguments(node)["x"]
        if isinstance(cut := transform_of(node), Cut):
            edges = self._recipe.learnt[node.text]["breaks"] if cut.learns else sorted(cut.breaks)
            inside = [values.get(label, NULL) for label in cut.labels_for(edges)]
            # As for `steps`, an edge belongs to the interval above it.
            edges = [math.nextafter(edge, math.inf) if cut.right else edge for edge in edges]
            if cut.include_lowest:
                end = 0 if cut.right else -1
                edges[end] = math.nextafter(edges[end], -math.inf if cut.right else math.inf)
            x = self.number(arguments(node)["x"])
            found = Expression("steps", (x, NULL, *inside, NULL), tuple(edges))
            lacking = [x]
            if HAS_MISSING_BAND in self._recipe.learnt.get(node.text, {}):
                lacking = [
                    self._column(name, False)
                    for name in columns_of(node)
                    if name in self._recipe.fills
                ]
            is_missing = total([call("is_missing", its) for its in lacking])
            return call("if", is_missing, values[None], found) if None in values else found
        if node.is_call("fill") and (given := arguments(node))["value"].op == "constant":
            level = plain_level(given["value"].value)
            return self.by_level(
                given["x"], {**values, None: values.get(level, values.get(str(level), NULL))}
            )
        levels, name = (
            tuple(k for k in values if k is not None),
            node.value if node.op == "column" else node.text,
        )
        args = self._raw(node), *(values[level] for level in levels), values.get(None, NULL)
        return Expression("lookup", args, (name, levels))

    def _basis(self, variable: str, coef: np.ndarray) -> Expression:
        node = self._recipe.node(variable)
        x, learnt = self.number(arguments(node)["x"]), self._recipe.learnt[variable]
        transform: Any = transform_of(node)
        if isinstance(transform, Poly):
            centre, scale, rows = transform.powers(learnt)
            return Expression(
                "polynomial",
                (call("/", call("-", x, centre), scale),),
                tuple((coef @ rows).tolist()),
            )
        starts, pieces = (its.tolist() for its in transform.polynomials(coef, learnt))
        made = (
            Expression("polynomial", (call("-", x, start),), tuple(row))
            for start, row in zip(starts, pieces, strict=True)
        )
        return Expression("steps", (x, *made), tuple(starts[1:]))

    def _product(self, parts: Sequence[Part], coef: np.ndarray) -> Expression:
        """`coef` has an axis for each part."""
        if not parts:
            return constant(coef)
        part, node = parts[0], self._recipe.node(parts[0].variables[0])
        if isinstance(part, Basis) and len(parts) == 1:
            return self._basis(part.variable, coef)
        rest = [self._product(parts[1:], its) for its in coef]
        if isinstance(part, Factor):
            reference = [self._product(parts[1:], np.zeros(coef.shape[1:]))] * part.has_reference
            return self.by_level(node, dict(zip(part.levels, reference + rest, strict=True)))
        if isinstance(part, Truth):
            return call("if", self.number(node), rest[1], rest[0])
        own = (
            [self._basis(part.variable, unit) for unit in np.eye(len(coef))]
            if isinstance(part, Basis)
            else [self.number(node)]
        )
        return total([call("*", *pair) for pair in zip(rest, own, strict=True)])

    def _absorbed(self, factor: "AbsorbedFactor") -> Expression:
        def nested(k: int, rows: Sequence[Any]) -> Expression:
            if k == len(factor.keys):
                return constant(rows[0][-1])
            groups: dict[Any, list[Any]] = {}
            for row in rows:
                groups.setdefault(row[k], []).append(row)
            given = factor.keys[k].given
            node = given if isinstance(given, Node) else column_node(given)
            return self.by_level(node, {label: nested(k + 1, its) for label, its in groups.items()})

        return nested(
            0, [*zip(*(its.tolist() for its in (*factor.labels, factor.values)), strict=True)]
        )

    def _offsets(self, offset: Any, exposure: Any) -> list[Expression]:
        written, *given = offsets_for(self._model, lambda name: True, offset, exposure)
        found = [self.number(written)] if written else []
        for name, its, none in zip(("offset", "exposure"), given, (0, 1), strict=True):
            if not (its is None or np.isscalar(its)):
                raise InputError(f"Pass {spelt(name)} as a column's name or as one number.")
            if its not in (None, none):
                value = Expression("number", value=its) if isinstance(its, str) else constant(its)
                found.append(call("log", value) if name == "exposure" else value)
        return found

    def _linear(self, intercept: float, coef: np.ndarray, skips_zeros: bool) -> list[Expression]:
        terms, start = [constant(intercept)], 0
        for _, term in self._model.terms.by_label():
            parts = parts_of(term)
            own = coef[start : (start := start + term.width)]
            if skips_zeros and not own.any():
                continue
            own = own.reshape([p.width for p in parts], order="F")
            # Levels are looked up first, and a last basis becomes one polynomial.
            order = np.argsort(
                [isinstance(p, Basis) - isinstance(p, Factor) for p in parts], kind="stable"
            )
            terms.append(self._product([parts[k] for k in order], own.transpose(order)))
        return terms

    def _aliasing(self) -> list[Expression]:
        """Each adds 0 to a row that keeps the fit's aliases, and makes any other row unseen."""
        model, checks = self._model, self._model.alias_checks
        if checks is None:
            return []
        misses = (total(self._linear(its[0], its[1:], True)) for its in checks)
        return [
            Expression("unseen", (call(">", call("abs", miss), 1),), broken_aliasing(model))
            for miss in misses
        ]

    def _ties(self, effects: "Effects") -> Iterator[Expression]:
        """As `_aliasing`, for what the absorbed effects take part in."""
        for columns, values, why in effects.ties:
            terms = [self._absorbed(replace(effects.factors[f], values=values[f])) for f in values]
            terms += [] if columns is None else self._linear(columns[0], columns[1:], True)
            yield Expression("unseen", (call(">", call("abs", total(terms)), 1),), why)

    def predictors(self, offset: Any, exposure: Any) -> list[Expression]:
        model = self._model
        factors = model.effects.factors if model.effects else ()
        shared = [
            *self._offsets(offset, exposure),
            *map(self._absorbed, factors),
            *self._aliasing(),
            *(self._ties(model.effects) if model.effects else ()),
        ]
        pairs = zip(np.atleast_1d(model.intercept), np.atleast_2d(model.coef), strict=True)
        return [total(self._linear(intercept, coef, False) + shared) for intercept, coef in pairs]
