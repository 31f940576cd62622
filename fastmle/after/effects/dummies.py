"""Comparisons with constants, such as g == 'a' and g == 'b', as levels of what they compare.

To switch one such dummy alone would make rows that cannot exist, which are both 'a' and 'b'.
"""

import operator
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from fastmle.data.formula.calls import columns_of, constant_of, walk
from fastmle.data.terms.recipe import Recipe
from fastmle.expression.levels import OTHER, plain_level
from fastmle.expression.syntax import Node
from fastmle.expression.times import is_iso

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MATCHES = {"==": True, "in": True, "!=": False, "not in": False}
_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class Dummy(NamedTuple):
    variable: str
    node: Node
    is_whole: bool  # Whether the comparison is all of its variable.
    op: str  # The operator, turned so that the constants are on its right.
    constants: tuple[Any, ...]

    def holds(self, place: int, places: dict[Any, int]) -> bool:
        own = [places[value] for value in self.constants]
        if self.op in _ORDERS:
            return bool(_ORDERS[self.op](place, own[0]))
        return (place in own) == _MATCHES[self.op]


def _bare(node: Node) -> Node:
    return _bare(node.args[0]) if node.op == "group" or node.is_call("I") else node


def _comparisons(recipe: Recipe, variable: str, root: Node) -> Iterator[tuple[Node, Dummy]]:
    for node in walk(root):
        if node.op not in _ORDERS and node.op not in _MATCHES:
            continue
        (subject, other), op = node.args, node.op
        if not columns_of(subject) and op in _FLIPPED:
            subject, other, op = other, subject, _FLIPPED[op]
        names = columns_of(subject)
        # In a hinge, such as (x - 3) * (x > 3), the comparison only shapes a slope.
        if (
            names
            and not columns_of(other)
            and not any(recipe.has_slope(root, name) for name in names)
        ):
            values = constant if isinstance(constant := constant_of(other), tuple) else (constant,)
            yield _bare(subject), Dummy(variable, node, _bare(root) is node, op, values)


def dummies_by_subject(recipe: Recipe) -> dict[Node, list[Dummy]]:
    found: dict[Node, list[Dummy]] = {}
    for variable, root in recipe.nodes.items():
        for subject, dummy in _comparisons(recipe, variable, root):
            found.setdefault(subject, []).append(dummy)
    return found


def _interval(first: int, last: int, shown: Sequence[Any]) -> str:
    """Label the places `first` to `last`. Constant k is at 2k + 1, and even places lie between."""
    if first == last and first % 2:
        return str(shown[first // 2])
    ends = ["-Inf", *shown, "Inf"]
    return f"{'(['[first % 2]}{ends[(first + 1) // 2]},{ends[last // 2 + 1]}{')]'[last % 2]}"


def levels_of(dummies: Sequence[Dummy]) -> dict[str, tuple[bool, ...]]:
    """The labels of the cases that the dummies tell apart, and each dummy's value in them.

    There are none if words are compared by their order, which only the data can tell.
    """
    constants = {value for dummy in dummies for value in dummy.constants}
    is_ordered = any(dummy.op in _ORDERS for dummy in dummies)
    if is_ordered and any(isinstance(v, str) and not is_iso(v) for v in constants):
        return {}
    rising = sorted(constants, key=lambda value: (isinstance(value, str), value))
    places, shown = {v: 2 * k + 1 for k, v in enumerate(rising)}, [*map(plain_level, rising)]
    every = range(2 * len(rising) + 1)
    patterns = [tuple(dummy.holds(place, places) for dummy in dummies) for place in every]
    pieces: dict[tuple[bool, ...], list[str]] = {}
    for pattern, run in groupby(every, patterns.__getitem__) if is_ordered else ():
        own = [*run]
        pieces.setdefault(pattern, []).append(_interval(own[0], own[-1], shown))
    if not is_ordered:
        for pattern, label in zip([patterns[0], *patterns[1::2]], [OTHER, *shown], strict=True):
            pieces.setdefault(pattern, []).append(str(label))
    return {" or ".join(labels): pattern for pattern, labels in pieces.items()}
