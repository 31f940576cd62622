"""Give each row a fold. That depends on the rows' order, and never on how they are cut up."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.source import Source
from fastmle.data.terms.roles import Role
from fastmle.errors import InputError
from fastmle.fitting.options import Options
from fastmle.fitting.prepare import Prepared
from fastmle.lockstep.sums import FOLD
from fastmle.many.paths.copies import has_independent_trials, share_copies
from fastmle.many.paths.dealing import Dealer, deal_groups, require_fold_labels
from fastmle.passes.block import Block


@dataclass(frozen=True, eq=False)
class Training:
    """A source's `view`, in which one fold has no weight."""

    fold: int
    numbers: np.ndarray | None = None  # Each class's new number, if these rows lack some.

    def __call__(self, block: Block) -> list[Block]:
        vectors = dict(block.without(FOLD, self.fold).vectors)
        if self.numbers is not None:
            vectors["y"] = np.maximum(self.numbers, 0)[block.y.astype(np.intp)]
        # A new Design, as the old one's notes may hold what was made from other weights.
        return [Block(replace(block.design), vectors, block.runs)]


def _strata(source: LocalSource, n_classes: int) -> Iterator[np.ndarray]:
    """Each row's class, or 0 if there are none. Rows without weight come after them all."""
    for rows in chunks(source.n_rows):
        strata = np.rint(source.y[rows]) if n_classes > 1 else np.zeros(len(source.y[rows]))
        if source.weights is not None:
            strata = np.where(source.weights[rows] > 0, strata, n_classes)
        yield strata.astype(np.int16)


def _count_strata(n_classes: int, source: LocalSource) -> list[np.ndarray]:
    counts = (np.bincount(strata, minlength=n_classes + 1) for strata in _strata(source, n_classes))
    return [np.sum([*counts], axis=0)]


def _deal(
    count: int, seed: int, totals: np.ndarray, before: np.ndarray, source: LocalSource
) -> np.ndarray:
    dealer = Dealer(count, seed, totals, before)
    return np.concatenate([dealer.deal(strata) for strata in _strata(source, len(totals) - 1)])


def _survey(name: str, n_codes: int, source: LocalSource) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the number of rows, and each group's first row with weight and count of such rows."""
    firsts, sizes = np.full(n_codes, np.inf), np.zeros(n_codes, np.int64)
    for rows in chunks(source.n_rows):
        codes = source.vectors[name][rows]
        kept = (
            np.arange(len(codes))
            if source.weights is None
            else np.flatnonzero(source.weights[rows])
        )
        np.minimum.at(firsts, codes[kept], rows.start + kept.astype(np.float64))
        np.add.at(sizes, codes[kept], 1)
    return source.n_rows, firsts, sizes


def _join_surveys(first: Any, later: Any) -> tuple[int, np.ndarray, np.ndarray]:
    return first[0] + later[0], np.minimum(first[1], first[0] + later[1]), first[2] + later[2]


def _look_up(name: str, table: np.ndarray, source: LocalSource) -> np.ndarray:
    return np.concatenate([table[source.vectors[name][rows]] for rows in chunks(source.n_rows)])


def _by_group(data: Prepared, count: int | None, seed: int) -> np.ndarray:
    """Each group's fold. Without a `count`, each group is a fold."""
    assert data.clusters is not None
    name, n_codes, _ = data.clusters.ways[0]
    _, firsts, sizes = data.source.total(partial(_survey, name, n_codes), _join_surveys)
    order = np.argsort(firsts, kind="stable")[: np.count_nonzero(sizes)]
    if count is None:
        require_fold_labels(len(order))
    if count is not None and len(order) < count:
        raise InputError(
            f"{count} folds need as many groups, and there are {len(order)}. Use fewer folds."
        )
    table, is_random = np.zeros(n_codes, np.int16), name == Role.GROUPS.value
    table[order] = deal_groups(sizes[order], count or len(order), seed if is_random else None)
    return table


def with_folds(data: Prepared, options: Options, count: int | None, seed: int) -> Source | None:
    """Return the source with a vector of folds, or None if there are no folds. `count` random folds
    are dealt, unless the data has their labels."""
    source, weighting = data.source, data.weighting
    if data.clusters:
        table = _by_group(data, count, seed)
        maker = partial(_look_up, data.clusters.ways[0].name, table)
        return source.with_made(FOLD, maker)
    if count is None:
        return None
    are_trials = has_independent_trials(data, options.family)
    is_shared = are_trials or (weighting.is_given and weighting.replicated)
    n_units = max(weighting.n_present, int(weighting.total) * is_shared)
    if count > n_units:
        raise InputError(
            f"{count} folds need as many rows, and there are {n_units}. Use fewer folds."
        )
    if is_shared:
        return share_copies(data, count, seed, are_trials)
    n_classes = len(data.response.totals) or 1
    counts = np.array(source.total(partial(_count_strata, n_classes), operator.add))
    befores = counts.cumsum(axis=0) - counts
    return source.with_vector(
        FOLD, [partial(_deal, count, seed, counts.sum(axis=0), before) for before in befores]
    )
