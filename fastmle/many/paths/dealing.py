"""Deal cards into random folds, evenly within each class, and whatever pieces they come in."""

from dataclasses import dataclass

import numpy as np

# Folds are dealt from one shuffled deck of this many cards after another, so memory stays flat.
_DECK = 2**16


@dataclass
class Dealer:
    """Each class goes round the folds from where the last one stopped, in a shuffled order."""

    n_folds: int
    seed: int
    totals: np.ndarray  # Each class's cards, in all the data.
    before: np.ndarray  # Those that come before this dealer's.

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
