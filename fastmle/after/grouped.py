"""Sums over new rows that are kept apart for each group of `by`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastmle.data.terms.keys import number
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category
from fastmle.expression.levels import as_whole
from fastmle.families.linear import Linear
from fastmle.kernels.kinds import Kind
from fastmle.model.rows import NewData
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Groups, Request
from fastmle.support.remedies import spelt

_MOST_GROUPS = 100_000


class _Group(tuple[Any, ...]):
    """A label from each column of `by`. As a key, it brings their orders from any partition."""

    orders: Sequence[Mapping[Any, int]]  # Each column's declared places, which may be none.

    @classmethod
    def of(cls, labels: tuple[Any, ...], orders: Sequence[Mapping[Any, int]]) -> "_Group":
        group = cls(labels)
        group.orders = orders
        return group


def _require_few(count: int) -> None:
    if count > _MOST_GROUPS:
        raise InputError(
            f"`by` makes over {_MOST_GROUPS:,} groups, which is the limit. Bin it first."
        )


def groups_of(
    data: NewData, rows: NewRows, some: Any
) -> tuple[np.ndarray | None, list[tuple[Any, ...]]]:
    """Each of some rows' group, unless there is just the one, and the groups' labels."""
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
    both = first | {key: first[key] + its if key in first else its for key, its in second.items()}
    _require_few(len(both))
    return both


def _declared_order(groups: Collection[_Group], column: int) -> Mapping[Any, int]:
    """Chunks that each list only their own levels have declared no order for them all."""
    longest = max((group.orders[column] for group in groups), key=len)
    return longest if all(group[column] in longest for group in groups) else {}


def in_order(data: NewData, found: Mapping[Any, Any]) -> list[tuple[Any, ...]]:
    """The groups: in their declared order, or else the model's, and missing values last."""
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
    """The sum of values * (1, x) in each group: a linear model's gradient at 0, where y =
    -values."""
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
