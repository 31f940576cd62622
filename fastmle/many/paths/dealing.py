"""Deal cards into random folds, evenly within each class, and whatever pieces they come in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmle.errors import InputError
from fastmle.support.remedies import spelt

# Folds are dealt from one shuffled deck of this many cards after another, so memory stays flat.
_DECK = 2**16
MOST_FOLDS, _USUAL_FOLDS = 1000, 5


def count_folds(cv: Any, groups: Any) -> int | None:
    """Give the number of folds to deal, or None if there are none or `cv` gives their labels."""
    if cv is None:
        return None if groups is None else _USUAL_FOLDS
    are_splits = hasattr(cv, "get_n_splits") or (
        isinstance(cv, list) and cv and isinstance(cv[0], tuple)
    )
    if isinstance(cv, int | float | np.number) or are_splits:
        if not isinstance(cv, int | np.integer) or not 2 <= cv <= MOST_FOLDS:
            raise InputError(
                f"{spelt('cv', cv)} must be from 2 to {MOST_FOLDS:,} folds, a label for each row, "
                "or a column's name."
            )
        return int(cv)
    if groups is not None:
        raise InputError(
            f"With labels in {spelt('cv')}, the folds are settled. Leave out {spelt('groups')}, "
            f"or pass {spelt('cv', 5)}."
        )
    return None


def require_fold_labels(count: int) -> None:
    if not 2 <= count <= MOST_FOLDS:
        raise InputError(
            f"{spelt('cv')} has {count:,} different label{'s' * (count > 1)}, and needs "
            f"from 2 to {MOST_FOLDS:,}. To keep many groups whole, pass them as "
            f"{spelt('groups')}, with {spelt('cv', 5)}."
        )


def deal_groups(sizes: np.ndarray, count: int, seed: int | None) -> np.ndarray:
    """Each group's fold. With a seed the largest go first, so the folds get about as many rows."""
    order, folds = np.arange(len(sizes)), np.zeros(len(sizes), np.int16)
    if seed is not None:
        order = np.random.default_rng(seed).permutation(order)
        order = order[np.argsort(-sizes[order], kind="stable")]
    turns, seats = np.divmod(np.arange(len(order)), count)
    folds[order] = np.where(turns % 2, count - 1 - seats, seats)  # To and fro.
    return folds


@dataclass
class Dealer:
    """Deals each class round the folds, from where the last class stopped, in a shuffled order."""

    n_folds: int
    seed: int
    totals: np.ndarray  # Each class's cards, in all the data.
    before: np.ndarray  # Each class's cards that come before this dealer's.

    def __post_init__(self) -> None:
        self.dtype = np.min_scalar_type(-self.n_folds)
        self._seen = self.before.copy()
        self._decks: dict[int, tuple[int, np.ndarray]] = {}

    def _deck(self, k: int, number: int) -> np.ndarray:
        if self._decks.get(k, (-1,))[0] != number:
            first = int(self.totals[:k].sum()) + number * _DECK
            rng = np.random.default_rng([self.seed, k, number])
            cards = rng.permutation(min(_DECK, self.totals[k] - number * _DECK))
            self._decks[k] = number, ((first + cards) % self.n_folds).astype(self.dtype)
        return self._decks[k][1]

    def deal(self, classes: np.ndarray) -> np.ndarray:
        """The folds of the next cards, which are of these classes."""
        folds = np.empty(len(classes), self.dtype)
        for k in np.flatnonzero(np.bincount(classes)).tolist():
            waiting = np.flatnonzero(classes == k)
            while len(waiting):
                number, used = divmod(int(self._seen[k]), _DECK)
                dealt = self._deck(k, number)[used : used + len(waiting)]
                folds[waiting[: len(dealt)]], waiting = dealt, waiting[len(dealt) :]
                self._seen[k] += len(dealt)
        return folds
