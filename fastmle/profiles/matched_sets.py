"""The conditional logit: each set's cases against every other way to choose as many of its rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastmle.errors import InputError
from fastmle.kernels.sets.matched import sweep
from fastmle.profiles.risk_sets import RiskSets
from fastmle.profiles.sets import SetSums
from fastmle.profiles.sorting import Sorting
from fastmle.support.remedies import spelt

_MOST_STATES = 2**25  # The most states of one set. Its tables then take 500 MB.
_MOST_VALUES = 2**17  # The most values of X that are swept at once, so that they stay in cache.


def require_small(n_cases: np.ndarray, n_controls: np.ndarray) -> None:
    states = (n_cases + 1.0) * (n_controls + 1.0)
    if states[k := states.argmax()] > _MOST_STATES:
        raise InputError(
            f"A set has {n_cases[k]:,.0f} cases and {n_controls[k]:,.0f} controls, and the limit "
            f"of their product is {_MOST_STATES:,}. Sets that large leave no bias to remove, so "
            f"use {spelt('family', 'logistic')} with the same formula."
        )


@dataclass(frozen=True, eq=False)
class MatchedSets:
    """Matched sets, each with one weight. A row that is compared with no other is a set alone."""

    edges: np.ndarray
    is_event: np.ndarray
    weights: np.ndarray | None
    saturated = 0.0

    @classmethod
    def of(
        cls, sets: np.ndarray, is_case: np.ndarray, weights: np.ndarray | None
    ) -> tuple["MatchedSets", Sorting]:
        sorting = Sorting(sets, np.ones(len(sets), bool) if weights is None else weights > 0)
        is_case, sizes = sorting.vector(is_case), sorting.counts[sorting.counts > 0]
        n_cases = np.add.reduceat(is_case, firsts := sizes.cumsum() - sizes, dtype=np.int64)
        is_first = np.append(((n_cases == 0) | (n_cases == sizes)).repeat(sizes), True)
        is_first[firsts] = True
        weights = None if weights is None else sorting.vector(weights).astype(np.float64)
        return cls(np.flatnonzero(is_first), is_case, weights), sorting

    @cached_property
    def n_cases(self) -> np.ndarray:
        found = np.add.reduceat(self.is_event, self.edges[:-1], dtype=np.int64)
        require_small(found, np.diff(self.edges) - found)
        return found

    def sums(self, X: np.ndarray, eta: np.ndarray) -> SetSums:
        edges, n_cases, p = self.edges, self.n_cases, X.shape[1]
        weights = np.ones(len(eta)) if self.weights is None else self.weights
        tables = np.empty((2, ((n_cases + 1) * (np.diff(edges) - n_cases + 1)).max()))
        line, means = np.empty(n_cases.max() + 1), np.zeros((n_cases.max() + 1, p))
        logs, chances, cross = np.empty(len(n_cases)), np.zeros(len(eta)), np.zeros((p, p))
        cuts = edges.searchsorted(np.r_[: len(eta) : 1 + _MOST_VALUES // (1 + p), len(eta)])
        for start, stop in pairwise(np.unique(cuts).tolist()):
            partners = np.zeros_like(X[rows := slice(edges[start], edges[stop])])
            sets = edges[start : stop + 1] - rows.start, n_cases[start:stop]
            found = logs[start:stop], chances[rows], partners
            sweep(X[rows], eta[rows], *sets, tables, line, means, *found)
            cross += X[rows].T @ (partners * weights[rows, None])
        loss = weights[edges[:-1]] @ (logs - np.add.reduceat(eta * self.is_event, edges[:-1]))
        slopes = weights * (chances - self.is_event)
        return SetSums(float(loss), slopes, weights * chances, cross + cross.T)

    def scores(self, X: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Give each row's score. Only their total over a set has a meaning."""
        return np.asarray(X * self.sums(X[:, :0], eta).slopes[:, None])

    def against(self, moves: np.ndarray) -> float:
        tops = np.maximum.reduceat(np.where(self.is_event, -np.inf, moves), self.edges[:-1])
        lows = np.minimum.reduceat(np.where(self.is_event, moves, np.inf), self.edges[:-1])
        return float((tops - lows).max(initial=0.0))

    def split(self, groups: np.ndarray) -> tuple["MatchedSets", Sorting]:
        return self.of(groups, self.is_event, self.weights)

    def concordance(self, eta: np.ndarray) -> float:
        """Give Harrell's C, pairing each case with each control of its set, as in a risk set."""
        sets = np.arange(len(self.edges) - 1).repeat(np.diff(self.edges))
        roots = None if self.weights is None else np.sqrt(self.weights)
        times, sorting = RiskSets.of(sets, None, 0 * sets, self.is_event, roots, "breslow")
        return times.concordance(sorting.vector(eta))
