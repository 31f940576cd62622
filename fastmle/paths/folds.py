"""Give each row a fold. That depends on the rows' order, and never on how they are cut up."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.source import Source
from fastmle.data.terms.roles import Role
from fastmle.data.terms.where import kept_rows
from fastmle.errors import InputError
from fastmle.fitting.prepare import Prepared
from fastmle.lockstep.sums import FOLD
from fastmle.passes.block import Block

MOST_FOLDS = 1000
# Folds are dealt from one shuffled deck of this many cards after another, so memory stays flat.
_DECK = 2**16


class Folds(NamedTuple):
    source: Source  # With the vector.
    held_out: range  # The folds that are left out in turn.


@dataclass(frozen=True, eq=False)
class Training:
    """A source's `view`, in which one fold has no weight."""

    fold: int
    numbers: np.ndarray | None = None  # Of the classes, where these rows lack some.

    def __call__(self, block: Block) -> list[Block]:
        vectors = dict(block.without(FOLD, self.fold).vectors)
        if self.numbers is not None:
            vectors["y"] = np.maximum(self.numbers, 0)[block.y.astype(np.intp)]
        # A new Design, as the old one's notes may hold what was made from other weights.
        return [Block(replace(block.design), vectors, block.runs)]


def _strata(source: LocalSource, n_classes: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Each row's class, or 0 if there are none. Rows without weight come after them all."""
    for rows in chunks(source.n_rows):
        strata = np.rint(source.y[rows]) if n_classes > 1 else np.zeros(len(source.y[rows]))
        if source.weights is not None:
            strata = np.where(source.weights[rows] > 0, strata, n_classes)
        yield rows, strata.astype(np.int16)


def _count_strata(n_classes: int, source: LocalSource) -> list[np.ndarray]:
    counts = (
        np.bincount(strata, minlength=n_classes + 1) for _, strata in _strata(source, n_classes)
    )
    return [np.sum([*counts], axis=0)]


def _deal(
    count: int, seed: int, totals: np.ndarray, before: np.ndarray, source: LocalSource
) -> np.ndarray:
    """Each class goes round the folds from where the last one stopped, in a shuffled order."""
    folds, seen = np.empty(source.n_rows, np.min_scalar_type(-count)), before.copy()
    decks: dict[int, tuple[int, np.ndarray]] = {}
    for rows, strata in _strata(source, len(totals) - 1):
        for k in np.flatnonzero(np.bincount(strata)).tolist():
            waiting = rows.start + np.flatnonzero(strata == k)
            while len(waiting):
                number, used = divmod(int(seen[k]), _DECK)
                if decks.get(k, (-1,))[0] != number:
                    first, rng = (
                        int(totals[:k].sum()) + number * _DECK,
                        np.random.default_rng([seed, k, number]),
                    )
                    cards = rng.permutation(min(_DECK, totals[k] - number * _DECK))
                    decks[k] = number, ((first + cards) % count).astype(folds.dtype)
                dealt = decks[k][1][used : used + len(waiting)]
                folds[waiting[: len(dealt)]], waiting = dealt, waiting[len(dealt) :]
                seen[k] += len(dealt)
    return folds


def _survey(name: str, n_codes: int, source: LocalSource) -> tuple[int, np.ndarray, np.ndarray]:
    """The number of rows. For each group, its first row that has weight, and how many have."""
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


def _is_held_out(source: LocalSource) -> np.ndarray:
    values = source.vectors[Role.VALIDATION.value][:]
    try:
        return kept_rows(values, "validation", "Fitted row {}".format, False)[0].astype(np.int8)
    except InputError as error:
        raise InputError(str(error).replace("`where`", "`validation`")) from None


def _by_group(data: Prepared, count: int | None, seed: int) -> tuple[np.ndarray, int]:
    """Each group's fold, and how many there are. Without a `count`, each group is a fold."""
    assert data.clusters is not None
    name, n_codes, _ = data.clusters.ways[0]
    _, firsts, sizes = data.source.total(partial(_survey, name, n_codes), _join_surveys)
    order = np.argsort(firsts, kind="stable")[: np.count_nonzero(sizes)]
    if count is None and not 2 <= len(order) <= MOST_FOLDS:
        raise InputError(
            f"`cv` has {len(order):,} different label{'s' * (len(order) > 1)}, and needs from 2 to "
            f"{MOST_FOLDS:,}. To keep many groups whole, pass them as `groups`, with cv=5."
        )
    if count is not None and len(order) < count:
        raise InputError(
            f"{count} folds need as many groups, and there are {len(order)}. Use fewer folds."
        )
    table, count = np.zeros(n_codes, np.int16), count or len(order)
    if name == Role.GROUPS.value:
        # Largest first, and to and fro among the folds, so that they get about as many rows.
        order = np.random.default_rng(seed).permutation(order)
        order = order[np.argsort(-sizes[order], kind="stable")]
    turns, seats = np.divmod(np.arange(len(order)), count)
    table[order] = np.where(turns % 2, count - 1 - seats, seats)
    return table, count


def make_folds(data: Prepared, count: int | None, seed: int) -> Folds:
    source = data.source
    n_makers = source.n_parts if source.is_remote else 1
    if Role.VALIDATION in data.given:
        return Folds(source.with_vector(FOLD, [_is_held_out] * n_makers), range(1, 2))
    makers: list[Any]
    if data.clusters:
        table, count = _by_group(data, count, seed)
        makers = [partial(_look_up, data.clusters.ways[0].name, table)] * n_makers
    elif count is None:
        return Folds(source, range(0))
    elif count > data.weighting.n_present:
        raise InputError(
            f"{count} folds need as many rows, and there are {data.weighting.n_present}. Use "
            f"fewer folds."
        )
    else:
        n_classes = len(data.response.totals) or 1
        counts = np.array(source.total(partial(_count_strata, n_classes), operator.add))
        makers = [
            partial(_deal, count, seed, counts.sum(axis=0), before)
            for before in counts.cumsum(axis=0) - counts
        ]
    return Folds(source.with_vector(FOLD, makers), range(count))
