"""Share a row's copies, or its trials, among random folds, as if each had a row of its own.

To hold out a whole row of a table of frequencies would take a cell out of the table. Instead each
copy is a card to be dealt, and the row becomes a *piece* for every fold that gets some of them.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.source import Source
from fastmle.families import Family
from fastmle.families.binary import Binary
from fastmle.fitting.prepare import Prepared
from fastmle.lockstep.sums import FOLD
from fastmle.many.paths.dealing import Dealer
from fastmle.passes.block import Block
from fastmle.passes.design import Design

# A row gets no more cards than its part of this total, or than this few if that is more.
_CARDS_IN_ALL, _CARDS_A_ROW = 2**21, 16
_CELLS_A_CHUNK = 2**16  # The cells of the table of rows by folds that are held at once.
_MOST_COPIED = 2**22  # The most values of X that are copied to join the parts.
_TRIALS_ROUNDING = 1e-6  # The relative rounding of a share times its trials, even in float32.


class _Lots(NamedTuple):
    """Copies that are all alike: those of a row or, with trials, its failures or its successes."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    classes: np.ndarray
    n_cards: np.ndarray


class _Pieces(NamedTuple):
    rows: np.ndarray  # Each piece's row. These numbers rise, and repeat.
    vectors: dict[str, np.ndarray]  # Each piece's y, weight and fold.


@dataclass(frozen=True)
class _Sharing:
    n_folds: int
    seed: int
    n_classes: int
    are_trials: bool
    most_cards: int

    def lots(self, block: Block) -> Iterator[_Lots]:
        for chunk in chunks(block.n_rows, _CELLS_A_CHUNK // self.n_folds):
            y, weights = block.y[chunk], block.weights[chunk].astype(np.float64)
            rows = chunk.start + np.arange(len(y))
            if self.are_trials:
                weights = np.rint(weights[:, None] * np.column_stack([1.0 - y, y])).ravel()
                rows, y = rows.repeat(2), np.tile([0.0, 1.0], len(y))
            classes = np.rint(y) if self.n_classes > 1 else np.zeros(len(y))
            n_cards = np.rint(weights).clip(weights > 0, self.most_cards).astype(np.intp)
            yield _Lots(rows, y, weights, classes.astype(np.int16), n_cards)

    def count_cards(self, source: LocalSource) -> list[np.ndarray]:
        counts = np.zeros(self.n_classes, np.int64)
        for block in _blocks(source):
            for lots in self.lots(block):
                np.add.at(counts, lots.classes[lots.n_cards > 0], lots.n_cards[lots.n_cards > 0])
        return [counts]

    def _shares(self, lots: _Lots, dealer: Dealer) -> np.ndarray:
        """Each lot's weight in each fold."""
        owners, n_folds = np.arange(len(lots.rows)).repeat(lots.n_cards), self.n_folds
        cells = owners * n_folds + dealer.deal(lots.classes[owners])
        dealt = np.bincount(cells, minlength=len(lots.rows) * n_folds).reshape(-1, n_folds)
        worth = lots.weights / np.maximum(lots.n_cards, 1)
        # Where a card stands for r copies, √r of them follow it and the rest are spread evenly.
        # The shares then have the mean and covariance that dealing every copy would give.
        following = np.where(lots.n_cards == self.most_cards, np.fmin(worth, worth**0.5), worth)
        spread = lots.n_cards * (worth - following) / n_folds
        return np.asarray(dealt * following[:, None] + spread[:, None])

    def pieces(self, block: Block, dealer: Dealer) -> _Pieces:
        found = []
        for lots in self.lots(block):
            shares = self._shares(lots, dealer)
            is_piece = shares > 0
            is_piece[0, 0] |= not is_piece.any()  # A part must keep a row, even with no weight.
            lot, fold = is_piece.nonzero()
            found.append((lots.rows[lot], lots.y[lot], shares[is_piece], fold.astype(dealer.dtype)))
        rows, y, weights, folds = map(np.concatenate, zip(*found, strict=True))
        return _Pieces(rows, {"y": y, "weights": weights, FOLD: folds})


def _blocks(source: LocalSource) -> Iterator[Block]:
    return source.without_columns().blocks()


def _has_whole_trials(source: LocalSource) -> bool:
    def is_whole(block: Block) -> bool:
        counts = np.stack([block.weights, np.multiply(block.weights, block.y, dtype=np.float64)])
        return bool((np.abs(counts - np.rint(counts)) <= _TRIALS_ROUNDING * counts).all())

    return all(map(is_whole, _blocks(source)))


def weighs_by_trials(data: Prepared, family: Family) -> bool:
    """Whether y is a share of the weight: through cbind(), or as R's weighted proportions."""
    weighting = data.weighting
    return isinstance(family, Binary) and weighting.is_given and weighting.kind == "precision"


def has_independent_trials(data: Prepared, family: Family) -> bool:
    """Test whether a row's trials can be dealt apart. A quasi model says that they go together, and
    amounts that are not whole cannot be dealt."""
    may_be = weighs_by_trials(data, family) and not family.dispersion.is_quasi
    return may_be and bool(data.source.total(_has_whole_trials, operator.and_))


def _in_layers(sharing: _Sharing, dealer: Dealer, source: LocalSource) -> LocalSource:
    """Make a source of the pieces, without copying X. A design can pick a row only once, so a part
    becomes one part for its rows' first pieces, one for their second pieces, and so on."""
    layers: list[tuple[int, np.ndarray]] = []
    vectors = []
    for part, block in enumerate(_blocks(source)):
        pieces = sharing.pieces(block, dealer)
        depths = np.arange(len(pieces.rows)) - pieces.rows.searchsorted(pieces.rows)
        order = depths.argsort(kind="stable")
        for start, stop in pairwise([0, *np.bincount(depths).cumsum()]):
            layers.append((part, rows := pieces.rows[order[start:stop]]))
            own = {name: values[order[start:stop]] for name, values in pieces.vectors.items()}
            vectors.append(block.vectors_at(rows) | own)
    return replace(
        source,
        design=lru_cache(1)(lambda k: source.design(layers[k][0]).keep(layers[k][1])),
        vectors={name: np.concatenate([layer[name] for layer in vectors]) for name in vectors[0]},
        row_numbers=None,
        edges=[0, *accumulate(len(rows) for _, rows in layers)],
    )


def _joined_if_small(source: LocalSource) -> LocalSource:
    """Join a small source's parts, as the fixed time for each would be most of a pass."""
    example = source.example
    if source.n_rows * (1 + len(example.places) + example.entries_per_row) > _MOST_COPIED:
        return source
    layers = map(source.design, range(source.n_parts))
    design = Design.join([layer.take(np.arange(layer.n_rows)) for layer in layers])
    return replace(source, design=lambda _: design, edges=(0, source.n_rows))


def _as_pieces(sharing: _Sharing, totals: np.ndarray, before: np.ndarray, block: Block) -> Block:
    """Turn a Dask partition into its pieces. It is one block, so each piece needs a row of X."""
    pieces = sharing.pieces(block, Dealer(sharing.n_folds, sharing.seed, totals, before))
    copy = Block.join([block.take(pieces.rows)])
    return Block(copy.design, {**copy.vectors, **pieces.vectors})


def _count_rows(source: LocalSource) -> list[int]:
    return [source.n_rows]


def share_copies(data: Prepared, n_folds: int, seed: int, are_trials: bool) -> Source:
    """A source of the pieces, with their folds. Its sums are those of the data's own source."""
    most_cards = max(_CARDS_A_ROW, _CARDS_IN_ALL // data.weighting.n_present)
    sharing = _Sharing(n_folds, seed, len(data.response.totals) or 1, are_trials, most_cards)
    source: Any = data.source
    counts = np.array(source.total(sharing.count_cards, operator.add))
    totals, befores = counts.sum(axis=0), counts.cumsum(axis=0) - counts
    if not source.is_remote:
        dealer = Dealer(n_folds, seed, totals, befores[0])
        shared = _joined_if_small(_in_layers(sharing, dealer, source))
    else:
        tasks = (partial(_as_pieces, sharing, totals, before) for before in befores)
        shared = replace(source, parts=source.parts.map(FOLD, tasks).persist(), fetched=None)
        shared = replace(shared, edges=[0, *accumulate(shared.total(_count_rows, operator.add))])
    return shared
