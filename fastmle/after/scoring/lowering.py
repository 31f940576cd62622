"""A model's predictions as one graph of its raw columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.contributions import factors_of, predictors_of
from fastmle.after.naming import level_texts, short_names
from fastmle.data.formula.calls import UNFILLED, columns_of, transform_of
from fastmle.data.formula.formula import key_of
from fastmle.data.terms.parts import Basis, Factor, Part, Truth, parts_of
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError
from fastmle.expression import graph
from fastmle.expression.coercion import category, gaps_in, truth
from fastmle.expression.column_types import NUMBER
from fastmle.expression.graph import NULL, Expr, choose, logical, node, total
from fastmle.expression.lookups import by_level, if_clear
from fastmle.expression.spelling import padded_codes
from fastmle.expression.syntax import Node, column_node
from fastmle.families.losses import eta_name
from fastmle.families.traced import Traced
from fastmle.model.fitted import Fitted
from fastmle.model.sample import broken_aliasing, offsets_for
from fastmle.profiles.effects import AbsorbedFactor, Tie
from fastmle.support.remedies import spelt


class Reason(NamedTuple):
    """A term's contribution to a row."""

    prefix: str
    # For each variable: its name, any levels, and the position of the row's among those.
    parts: Sequence[tuple[str, Sequence[str], Expr | None]]
    value: Expr


class _Lowering:
    def __init__(self, model: Fitted, unseen: str) -> None:
        model = model.with_new_gaps if unseen == "zero" else model
        self._model, self._recipe, self._unseen = model, model.terms.recipe, unseen
        self._builder = self._recipe.builder

    def _number(self, syntax: Node) -> Expr:
        return node("finite", self._builder.number(syntax))

    def _takes_new_levels(self, is_key: bool) -> bool:
        return self._unseen == "zero" or bool(is_key and self._model.random)

    def _by_level(
        self, syntax: Node, results: Mapping[Any, Expr], zero: Expr, is_key: bool = False
    ) -> Expr:
        """Choose among `results` by the variable's level. `zero` is the result with no effect."""
        is_column = syntax.op == "column"
        builder = replace(self._recipe, fills={}).builder if is_key else self._builder
        x = builder.column(syntax.value) if is_column else builder.build(syntax)
        missing = results.get(None, zero if self._recipe.takes_new_gaps and not is_key else NULL)
        # A row that log(-1) or cut() leaves with no level is not in the level of missing values.
        if not is_column and missing is not NULL:
            fills = {} if syntax.is_call(*UNFILLED) else self._recipe.fills
            names = (name for name in columns_of(syntax) if fills.get(name) is None)
            gaps = (gaps_in(builder.column(name)) for name in names)
            is_gap = reduce(partial(logical, "or"), gaps, graph.constant(False))
            missing = choose(is_gap, missing, NULL)
        otherwise = (
            zero if self._takes_new_levels(is_key) else node("unseen", value=(key_of(syntax), None))
        )
        return by_level(category(x), results, missing, otherwise)

    def _basis(self, variable: str, coef: np.ndarray) -> Expr:
        syntax = self._recipe.node(variable)
        transform = transform_of(syntax)
        assert transform is not None
        return transform.mixed(self._number(syntax), coef, self._recipe.learnt[variable])

    def _product(self, parts: Sequence[Part], coef: np.ndarray) -> Expr:
        """Build a term's value from its parts. `coef` has an axis for each part."""
        if not parts:
            return graph.constant(float(coef))
        part, syntax = parts[0], self._recipe.node(parts[0].variables[0])
        if isinstance(part, Basis) and len(parts) == 1:
            return self._basis(part.variable, coef)
        rest = [self._product(parts[1:], row) for row in coef]
        if isinstance(part, Factor):
            zero = self._product(parts[1:], np.zeros(coef.shape[1:]))
            results = dict(zip(part.levels, [zero] * part.has_reference + rest, strict=True))
            return self._by_level(syntax, results, zero)
        if isinstance(part, Truth):
            return choose(truth(self._builder.build(syntax)), rest[1], rest[0])
        if isinstance(part, Basis):
            columns = [self._basis(part.variable, unit) for unit in np.eye(len(coef))]
            return total([a * b for a, b in zip(rest, columns, strict=True)])
        return rest[0] * self._number(syntax)

    def _absorbed(self, factor: AbsorbedFactor) -> Expr:
        keys = [
            column_node(key.given) if isinstance(key.given, str) else key.given
            for key in factor.keys
        ]

        def nested(k: int, rows: Sequence[Any]) -> Expr:
            """Look up the keys from the k-th on. With no rows, give 0 unless a key is missing."""
            if k == len(keys):
                return graph.constant(rows[0][-1] if rows else 0.0)
            groups: dict[Any, list[Any]] = {}
            for row in rows:
                groups.setdefault(row[k], []).append(row)
            results = {label: nested(k + 1, group) for label, group in groups.items()}
            return self._by_level(keys[k], results, nested(k + 1, []), is_key=True)

        arrays = *factor.labels, factor.values
        found = nested(0, [*zip(*(array.tolist() for array in arrays), strict=True)])
        is_silent = self._takes_new_levels(is_key=True)
        for key, labels in zip(keys, factor.labels, strict=True):
            if is_silent and key.op == "column" and (codes := padded_codes(labels.tolist())):
                found = if_clear(category(self._builder.column(key.value)), codes, found, False)
        return found

    def _offsets(self, offset: Any, exposure: Any) -> list[Expr]:
        written, *given = offsets_for(self._model, lambda name: True, offset, exposure)
        unfilled = replace(self._recipe, fills={}).builder
        found = [unfilled.number(written)] if written else []
        for name, value, neutral in zip(("offset", "exposure"), given, (0, 1), strict=True):
            if not (value is None or np.isscalar(value)):
                raise InputError(f"Pass {spelt(name)} as a column's name or as one number.")
            if value not in (None, neutral):
                x = (
                    graph.column(value, NUMBER)
                    if isinstance(value, str)
                    else graph.constant(value, NUMBER)
                )
                found.append(node("log", x) if name == "exposure" else x)
        return [node("finite", x) for x in found]

    def _linear(
        self, intercept: float, coef: np.ndarray, skips_zeros: bool, own_terms: Terms | None = None
    ) -> list[Expr]:
        terms, start = [graph.constant(float(intercept))], 0
        for _, term in (own_terms or self._model.terms).by_label():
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

    def _ties(self) -> Iterator[Expr]:
        """Yield terms that add 0 to a row that keeps the fit's aliases, and make others unseen."""
        model, effects = self._model, self._model.effects
        checks = () if model.alias_checks is None else model.alias_checks
        ties = [Tie(check, {}, broken_aliasing(model)) for check in checks]
        for columns, values, why in (*ties, *(effects.ties if effects else ())):
            factors = effects.factors if effects else ()
            terms = [self._absorbed(replace(factors[f], values=values[f])) for f in values]
            terms += [] if columns is None else self._linear(columns[0], columns[1:], True)
            is_broken = logical(">", node("abs", total(terms)), 1)
            yield choose(is_broken, node("unseen", value=(None, why)), 0)

    def _level(self, syntax: Node, levels: Iterable[Any]) -> Expr:
        """The position of a category's value among its levels, or -1."""
        places = {level: graph.constant(float(k)) for k, level in enumerate(levels)}
        return self._by_level(syntax, places, graph.constant(-1.0))

    def reasons(self, centres: Sequence[float]) -> Iterator[Reason]:
        """Yield a reason for each column of `contributions`, except the bases."""
        model, each = self._model, iter(centres)
        for predictor in predictors_of(model):
            short, params = short_names(model, predictor.terms.variables), predictor.params
            values = self._linear(
                0.0, params[1 + predictor.first_column :], False, predictor.terms
            )[1:]
            for (_, term), value in zip(predictor.by_label, values, strict=True):
                parts: list[tuple[str, Sequence[Any], Expr | None]] = []
                for part in parts_of(term):
                    variable, levels = part.variables[0], getattr(part, "levels", ())
                    position = self._level(self._recipe.node(variable), levels) if levels else None
                    parts.append((short[variable], level_texts(model, variable, levels), position))
                yield Reason(predictor.prefix, parts, value - next(each))
            for factor in factors_of(model, predictor):
                yield Reason("", [(factor.name, (), None)], self._absorbed(factor) - next(each))
            next(each)

    def predictors(self, offset: Any, exposure: Any) -> list[Expr]:
        model = self._model
        shared = [
            *self._offsets(offset, exposure),
            *map(self._absorbed, model.by_level.factors if model.by_level else ()),
            *(self._ties() if self._unseen != "zero" else ()),
        ]
        rows = model.full_params().reshape(model.n_predictors, -1)
        if not model.terms.later:
            return [total(self._linear(row[0], row[1:], False) + shared) for row in rows]
        parts = zip(rows, model.terms.split(), pairwise(model.terms.edges), strict=True)
        own = [
            self._linear(row[0], row[1 + a : 1 + b], False, terms) for row, terms, (a, b) in parts
        ]
        return [total(own[0] + shared), *map(total, own[1:])]


def reasons_of(model: Fitted, unseen: str, centres: Sequence[float]) -> list[Reason]:
    """List the reasons, less the terms that a lasso left out, whose columns a row may then lack."""
    is_used = {*model.pruned.terms.variables}.issuperset
    variables = (
        own
        for terms in predictors_of(model)
        for own in (
            *(term.variables for _, term in terms.by_label),
            *[()] * len(factors_of(model, terms)),
        )
    )
    reasons = zip(_Lowering(model, unseen).reasons(centres), variables, strict=True)
    return [reason for reason, own in reasons if is_used(own)]


def means_of(model: Fitted, offset: Any, exposure: Any, unseen: str) -> list[Expr]:
    """Build the graph of the mean or the positive class's probability, or else of each class's."""
    etas = _Lowering(model := model.pruned, unseen).predictors(offset, exposure)
    if isinstance(family := model.family, Traced):
        mean = graph.substituted(
            family.mean_graph, {eta_name(k): eta for k, eta in enumerate(etas)}
        )
        # As in `predict`, a row must have every predictor, though its mean may not use them all.
        used = {*graph.nodes_of(mean)}
        return [total([mean, *(0 * eta for eta in etas if not (eta in used or eta.is_constant))])]
    if family.has_one_mean:
        return [family.link.inverse(etas[0])]
    if model.thresholds is None:
        return [node("softmax", *etas, value=k) for k in range(len(etas))]
    below = [family.link.inverse(threshold - etas[0]) for threshold in model.thresholds.tolist()]
    last = family.link.inverse(etas[0] - float(model.thresholds[-1]))
    return [below[0], *(high - low for low, high in pairwise(below)), last]
