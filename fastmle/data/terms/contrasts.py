"""R's rule for which factors keep all their levels in which terms.

Absorbed factors count as the first terms.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fastmle.data.formula.calls import uncoded
from fastmle.data.formula.formula import key_of
from fastmle.data.formula.indicators import has_own_reference, is_indicators
from fastmle.data.terms.parts import Factor, Interaction, Numbers, Part, Term, Truth
from fastmle.data.terms.roles import Key
from fastmle.data.terms.selection import Selection
from fastmle.expression.syntax import Node, column_node


def _grouped(node: Node) -> str:
    return key_of(uncoded(node))


def _full_codings(
    selection: Selection,
    layout: Sequence[Sequence[str]],
    categories: Collection[str],
    absorbed: Sequence[Sequence[Key]],
    has_intercept: bool,
) -> Iterator[set[str]]:
    """Yield, for each term, the factors that keep all their levels.

    A factor has a reference level if the rest of its term lies within an earlier term.
    Without an intercept, the very first factor keeps all its levels in any case.
    """
    homes: dict[object, set[int]] = defaultdict(set)  # The earlier terms that have each variable.
    factors = [
        {given if isinstance(given := key.given, str) else _grouped(given) for key in keys}
        for keys in absorbed
    ]

    def node_of(variable: str) -> Node:
        return selection.expressions.get(variable) or column_node(variable)

    def meaning(variable: str) -> object:
        return (_grouped(node_of(variable)),) if variable in categories else variable

    def homes_of(variable: str) -> set[int]:
        node = node_of(variable)
        is_within = (_grouped(node) in keys or {*node.columns} <= keys for keys in factors)
        return homes[meaning(variable)] | {~k for k, it in enumerate(is_within) if it}

    for k, term in enumerate(layout):
        full = set()
        for variable in filter(categories.__contains__, term):
            rest = [homes_of(other) for other in term if other != variable]
            if not has_intercept or (rest and not set.intersection(*rest)):
                full.add(variable)
            has_intercept = True
        yield full
        for variable in term:
            homes[meaning(variable)].add(k)


def code_terms(
    selection: Selection,
    layout: Sequence[Sequence[str]],
    parts: Mapping[str, Part],
    absorbed: Sequence[Sequence[Key]],
    has_intercept: bool,
    is_penalised: Callable[[Sequence[str]], bool],
) -> Iterator[Term]:
    """Code each term. `layout` has their variables, and `parts` those that are not plain numbers.

    A penalty makes a reference level unnecessary, and would favour it, so then there is none.
    """
    categories = {variable for variable, part in parts.items() if isinstance(part, Factor | Truth)}
    codings = _full_codings(selection, layout, categories, absorbed, has_intercept)
    for term, full in zip(layout, codings, strict=True):
        coded: list[Part] = []
        nodes = {v: selection.expressions.get(v) or column_node(v) for v in term}
        fixed = {v for v, node in nodes.items() if has_own_reference(node)}
        if len(term) > 1 and any(map(is_indicators, nodes.values())):  # As in fixest.
            full = {v for v in term if isinstance(parts.get(v), Factor)}
        for variable in term:
            part = parts.get(variable)
            if isinstance(part, Factor):
                part = replace(
                    part,
                    has_reference=variable in fixed or not (is_penalised(term) or variable in full),
                )
            if part is None or (isinstance(part, Truth) and variable not in full):
                part = Numbers((variable,))
            coded.append(part)
        if len(coded) == 1:
            yield coded[0]
        else:  # Only the data can show that effects, or dummies, determine the rest of the term.
            yield Interaction(tuple(coded), bool(absorbed or full & selection.reference.keys()))
