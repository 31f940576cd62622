"""Sums over new rows that are kept apart for each group of `by`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.formula.calls import blaming, learns, transform_of, walk
from fastmle.data.formula.sample import Sample
from fastmle.data.readers.opening import is_stream
from fastmle.data.terms.keys import number
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category
from fastmle.expression.levels import as_whole
from fastmle.expression.syntax import Node
from fastmle.expression.values import is_absent
from fastmle.families.linear import Linear
from fastmle.kernels.kinds import Kind
from fastmle.model.rows import NewData, counted_rows, reduce_rows
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Groups, Request
from fastmle.support.remedies import spelt

_MOST_GROUPS = 100_000


class _Group(tuple[Any, ...]):
    """A group's label in each column of `by`. It carries the columns' orders out of a partition."""

    orders: Sequence[Mapping[Any, int]]  # Each column's declared places, which may be none.

    @classmethod
    def of(cls, labels: tuple[Any, ...], orders: Sequence[Mapping[Any, int]]) -> "_Group":
        group = cls(labels)
        group.orders = orders
        return group


class TooManyGroupsError(InputError):
    pass


def _require_few(count: int) -> None:
    if count > _MOST_GROUPS:
        raise TooManyGroupsError(
            f"`by` makes over {_MOST_GROUPS:,} groups, which is the limit. Bin it, as "
            "in qcut(x, 20)."
        )


def plus_any(plus: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """Add two parts' sums with `plus`. A part that has no rows gives None, and is skipped."""
    return second if first is None else first if second is None else plus(first, second)


def _of_operand(call: Node, function: Callable[..., Any], plus: Any, data: NewData) -> Any:
    total = None
    for rows, eta in data.scored():
        assert rows.chunk is not None
        assert rows.chunk.scope is not None
        scope, weights = replace(rows.chunk.scope, fills={}), data.weights_of(rows, eta)
        x = scope.evaluate(scope.builder.operand(call))[some := counted_rows(eta, weights)]
        are_copies = weights is not None and data.model.record.weight_type == "frequency"
        copies = np.ceil(weights[some][~is_absent(x)]) if are_copies else None  # type: ignore[index]
        total = plus(total, function(x[~is_absent(x)], copies))
    return total


def _total(data: NewData, call: Node, function: Callable[..., Any], plus: Any) -> Any:
    plus, data = partial(plus_any, plus), replace(data, by=None, watched=[call])
    if (found := reduce_rows(data, partial(_of_operand, call, function, plus), plus)) is None:
        in_order(data, {})
    return found


def with_groups(data: NewData, by: Any) -> NewData:
    """Add `by` to the data. An expression such as qcut(age, 5) learns from these rows, unless the
    model has it too."""
    data = replace(data, by=by)
    roots = [given for given in data.by_keys.values() if isinstance(given, Node)]
    for call in (node for root in roots for node in walk(root) if learns(node)):
        terms, transform = data.model.terms, transform_of(call)
        if transform and call.text not in terms.recipe.learnt:
            if is_stream(data.X):
                raise call.error("A stream cannot be read twice to learn this. Give its breaks.")
            with blaming(call):
                learnt = {call.text: transform.learn(Sample(partial(_total, data, call)))}
            recipe = replace(terms.recipe, learnt={**terms.recipe.learnt, **learnt})
            data = replace(data, model=replace(data.model, terms=replace(terms, recipe=recipe)))
    return data


def groups_of(
    data: NewData, rows: NewRows, some: Any
) -> tuple[np.ndarray | None, list[tuple[Any, ...]]]:
    """Return the group code of each of `some` rows (None with no `by`), and the groups' labels."""
    codes, labels = None, list[tuple[Any, ...]]([()])
    orders = []
    for key in data.by_keys:
        column = as_category(as_column(rows.groups[key][some]))
        read = [*map(as_whole, column.levels)] if column.is_text else column.levels
        places = {level: k for k, level in enumerate(dict.fromkeys([*read, None]))}
        orders.append(places if column.declared else {})
        own, levels = (
            column.lookup([places[level] for level in read], places[None], np.int64),
            [*places],
        )
        codes, pairs = number(own if codes is None else codes * np.int64(len(levels)) + own)
        _require_few(len(pairs))
        labels = [(*labels[k // len(levels)], levels[k % len(levels)]) for k in pairs.tolist()]
    return codes, [_Group.of(group, orders) for group in labels]


def add_by_key(first: dict[Any, Any], second: Mapping[Any, Any]) -> dict[Any, Any]:
    both = first | {
        key: first[key] + sums if key in first else sums for key, sums in second.items()
    }
    _require_few(len(both))
    return both


def _declared_order(groups: Collection[_Group], column: int) -> Mapping[Any, int]:
    """Return a column's declared order, or none if no one chunk's order has every group's level."""
    longest = max((group.orders[column] for group in groups), key=len)
    return longest if all(group[column] in longest for group in groups) else {}


def in_order(data: NewData, found: Mapping[Any, Any]) -> list[tuple[Any, ...]]:
    """Sort the groups into their declared order, or else the model's, with missing values last."""
    if not found:
        given = "X and y" if data.where is None else f"X, y and {spelt('where')}"
        raise InputError(f"There are no complete rows to evaluate. Check {given}.")
    orders = [
        _declared_order(found, k) or data.model.terms.positions.get(key.name, {})
        for k, key in enumerate(data.by_keys)
    ]

    def place(labels: tuple[Any, ...]) -> list[Any]:
        pairs = zip(labels, orders, strict=True)
        return [
            (k is None, order.get(k, len(order)), isinstance(k, str), 0 if k is None else k)
            for k, order in pairs
        ]

    return sorted(found, key=place)


def column_sums(
    design: Design, values: np.ndarray, codes: np.ndarray | None = None, n_groups: int = 1
) -> np.ndarray:
    """Sum values * (1, x) in each group, as a linear model's gradient at 0 with y = -values."""
    if not (p := design.n_columns):  # A pass would take longer to set up.
        with np.errstate(invalid="ignore"):
            if codes is None:
                return np.full((1, 1), values.sum(dtype=float))
        return np.bincount(codes, values, n_groups)[:, None]
    request = Request(Kind.GRADIENT, Linear().loss, np.zeros(p + 1), np.zeros(p))
    if codes is None:
        return run.sums(Block(design, {"y": -values}), request).gradient[None]
    request = request._replace(kind=Kind.CLUSTER_SCORES, groups=Groups("by", n_groups))
    return run.sums(Block(design, {"y": -values, "by": codes}), request).gram
