"""Cox's (1972) partial likelihood: each event against the rows that were at risk at its time.

Times are those with events. They are numbered stratum by stratum, from the latest back, so a row is
at risk for a run of them. Rows are sorted by the first of their run, with its events last. A chain
is a run of times that no row links to the others: a stratum, or a part of one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.terms.keys import number
from fastmle.kernels.sets import risk
from fastmle.kernels.sets.risk import BAND
from fastmle.profiles.sets import SetSums
from fastmle.profiles.sorting import Sorting

# Times that differ by under this share are one, as 0.1 + 0.2 and 0.3 are.
_SAME_TIME = 1e-12
_MOST_VALUES = 2**15  # The most values of the times' sums held at once, so they stay in cache.


def rank_times(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each time's rank, and the distinct times."""
    times = np.asarray(times, np.float64)
    if len(np.unique(times[:: 1 + len(times) // 4000])) < 2000:  # Hashing a few beats a sort.
        codes, bits = number(times.view(np.int64))
        distinct, own = np.unique(bits.view(np.float64), return_inverse=True)
    else:
        (distinct, codes), own = np.unique(times, return_inverse=True), slice(None)  # type: ignore[assignment]
    is_new = np.append(True, ~(np.diff(distinct) <= _SAME_TIME * np.abs(distinct[1:])))
    is_new[1:] |= np.isinf(distinct[1:])
    return (np.cumsum(is_new, dtype=np.int32) - 1)[own].take(codes), distinct[is_new]


def _stratum_of(keys: np.ndarray) -> np.ndarray:
    return np.asarray(-(-keys.astype(np.int64) >> 32))


def _falling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values' falling order, and integer levels that keep 32+ bits of their range.

    Each row's number goes in the low bits, as a sort is four times as fast as an argsort. Values
    that differ only by rounding mostly become ties.
    """
    n_bits = max(len(values).bit_length(), 20)
    keys = (values.max() - values) * (2.0 ** (62 - n_bits) / (np.ptp(values) or 1.0))
    keys = keys.astype(np.int64) << n_bits | np.arange(len(values))
    keys.sort()
    return keys & 2**n_bits - 1, keys >> n_bits


class _Times(NamedTuple):
    """The sums at some times. `others` and `events` sum risk * (1, x), as shares of `totals`."""

    others: np.ndarray
    events: np.ndarray
    totals: np.ndarray  # Each time's total risk, in its band.
    bands: np.ndarray
    efron: np.ndarray  # The means that `risk.efron` gives, times the events' weight.


@dataclass(frozen=True, eq=False)
class RiskSets:
    starts: np.ndarray  # For each time, the first of its rows with no event, and of its events.
    ends: np.ndarray  # For each row, the first time after its run.
    weights: np.ndarray | None
    ties: str  # "breslow", "efron" or, where a weight counts copies of its row, "copies".
    keys: np.ndarray  # The key of each time. See `of`.

    @classmethod
    def of(
        cls,
        strata: np.ndarray | None,
        entries: np.ndarray | None,
        exits: np.ndarray,
        is_event: np.ndarray,
        weights: np.ndarray | None,
        ties: str,
    ) -> tuple["RiskSets", Sorting]:
        """Build the sets from the times' ranks. Rows never at risk of an event are left out.

        A time's key is its stratum's number times 2^32, less its rank.
        """
        bases = 0 if strata is None else strata.astype(np.int64) << 32
        kept = np.ones(len(exits), bool) if weights is None else weights > 0
        cells, keys = number(bases - exits)
        has_event = np.zeros(len(keys), bool)
        has_event[cells[is_event & kept]] = True
        times = keys[has_event]
        firsts = (np.cumsum(has_event, dtype=np.int32) - has_event).take(cells)
        if entries is not None:
            cells, keys = number(bases - entries)
        stops = keys if entries is not None else (_stratum_of(keys) << 32) + 1
        ends = times.searchsorted(stops).astype(np.int32).take(cells)
        sorting = Sorting(2 * firsts + is_event, kept & (firsts < ends), 2 * len(times))
        weights = None if weights is None else sorting.vector(weights).astype(np.float64)
        return cls(sorting.starts, sorting.vector(ends), weights, ties, times), sorting

    @property
    def strata(self) -> np.ndarray:
        """The stratum of each time."""
        return np.asarray(_stratum_of(self.keys))

    @property
    def ranks(self) -> np.ndarray:
        return np.asarray((self.strata << 32) - self.keys)

    def _by_row(self, by_side: np.ndarray) -> np.ndarray:
        """Spread over the rows two values for each time: one for its others, one for its events."""
        return by_side.repeat(np.diff(self.starts))

    @cached_property
    def is_event(self) -> np.ndarray:
        return self._by_row(np.tile([False, True], len(self.keys)))

    @property
    def _event_weights(self) -> np.ndarray:
        return self.is_event if self.weights is None else self.is_event * self.weights

    @cached_property
    def totals(self) -> np.ndarray:
        """The weight of each time's events."""
        return np.add.reduceat(self._event_weights, self.starts[:-1:2], dtype=np.float64)

    @cached_property
    def counts(self) -> np.ndarray:
        """Efron's number of events at each time."""
        if self.ties == "efron":
            return np.diff(self.starts)[1::2].astype(np.float64)
        return np.rint(self.totals * (self.ties == "copies")).clip(min=1.0)

    @cached_property
    def chains(self) -> np.ndarray:
        """Each chain's first time, and then the number of times."""
        reached = np.maximum.accumulate(np.maximum.reduceat(self.ends, self.starts[:-1:2]))
        return np.append(0, 1 + np.flatnonzero(reached == np.arange(1, len(reached) + 1)))

    @cached_property
    def edges(self) -> np.ndarray:
        return np.asarray(self.starts[2 * self.chains])

    @cached_property
    def _tree(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's slot, and each time's counts of slots at risk and in its chain. That last
        count is negated at a chain's first time. The rows that stay longest have the first slot."""
        is_end = np.zeros(len(self.keys) + 1, np.int32)
        is_end[self.ends] = 1
        ranks = np.cumsum(is_end, dtype=np.int32)
        lasts, lengths = ranks[self.chains[1:]], np.diff(self.chains)
        sizes = np.diff(ranks[self.chains]).repeat(lengths)
        sizes[self.chains[:-1]] *= -1
        slots = (lasts + 1).repeat(np.diff(self.edges)) - ranks.take(self.ends)
        return slots, lasts.repeat(lengths) - ranks[:-1], sizes

    def _new_tree(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        count = 1 - self._tree[2].min()
        return np.zeros((count, width)), np.zeros(count)

    def _risks(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give weight * exp(eta) as values and bands, where a risk is value * exp(BAND * band)."""
        bands = np.zeros(len(eta))
        if not -BAND / 2 < eta.min() <= eta.max() < BAND / 2:
            eta = eta - BAND * np.rint(eta / BAND, out=bands)
        return np.exp(eta) if self.weights is None else np.exp(eta) * self.weights, bands

    def _gathered(self, X: np.ndarray, risks: np.ndarray, bands: np.ndarray) -> Iterator[Any]:
        (slots, reaches, sizes), tree = self._tree, self._new_tree(width := X.shape[1] + 1)
        for some in chunks(len(self.keys), 1 + _MOST_VALUES // width):
            sums, found = np.zeros((2, count := some.stop - some.start, width)), np.empty(count)
            layout = self.starts[2 * some.start :], reaches[some], sizes[some]
            risk.gather(X, risks, bands, slots, *layout, *tree, *sums, found)
            yield some, sums, found

    def _times(self, X: np.ndarray, risks: np.ndarray, bands: np.ndarray) -> Iterator[_Times]:
        for some, sums, found in self._gathered(X, risks, bands):
            totals, efron = sums[0, :, 0] + sums[1, :, 0], np.zeros((6, len(found)))
            sums /= totals[:, None]
            risk.efron(sums[1, :, 0].copy(), self.counts[some], efron)
            yield _Times(sums[0], sums[1], totals, found, efron * self.totals[some])

    def _spread(self, risks: tuple[np.ndarray, ...], *by_time: np.ndarray) -> np.ndarray:
        (slots, *layout), width = self._tree, by_time[0].shape[1]
        found = np.empty((len(slots), width))
        risk.spread(*risks, slots, self.starts, *layout, *self._new_tree(width), *by_time, found)
        return found

    @cached_property
    def saturated(self) -> float:
        from scipy.special import gammaln

        logs = gammaln(self.counts + 1) / self.counts - np.log(self.counts)  # The mean of log f.
        return float(self.totals @ (np.log(self.totals) + logs))

    def sums(self, X: np.ndarray, eta: np.ndarray, emphasis: np.ndarray | None = None) -> SetSums:
        """Give the sums. Any `emphasis`, never negative, scales each time's derivatives."""
        risks, count = self._risks(eta), len(self.keys)
        hazards, bands, loss = np.empty((2, count, 1)), np.empty(count), 0.0
        correction, stop = np.zeros((X.shape[1],) * 2), 0
        for others, events, totals, own_bands, efron in self._times(X, *risks):
            some = slice(stop, stop := stop + len(totals))
            loss += self.totals[some] @ (np.log(totals) + BAND * own_bands) + efron[0].sum()
            efron = efron if emphasis is None else efron * emphasis[some]
            hazards[:, some, 0], bands[some] = efron[1:3] / totals, own_bands
            # The sum over f of (others + f events)^2 / r^2, as two squares.
            lean = np.divide(efron[4], efron[3], out=np.zeros(len(totals)), where=efron[3] > 0)
            means = (others + lean[:, None] * events) * np.sqrt(efron[3, :, None])
            rest = efron[5] - lean * efron[4]
            tied = events[rest > 0] * np.sqrt(rest[rest > 0, None])
            correction -= (means.T @ means + tied.T @ tied)[1:, 1:]
        curvatures, observed = self._spread(risks, *hazards, bands)[:, 0], self._event_weights
        del risks, hazards, bands  # With no ties, each array is as long as the rows.
        loss -= observed @ eta
        observed = observed if emphasis is None else observed * self._by_row(emphasis.repeat(2))
        return SetSums(float(loss), curvatures - observed, curvatures, correction)

    def _whole(self, X: np.ndarray, risks: tuple[np.ndarray, np.ndarray]) -> _Times:
        *by_time, efron = zip(*self._times(X, *risks), strict=True)
        joined: list[Any] = [*map(np.concatenate, by_time), np.hstack(efron)]
        return _Times._make(joined)

    def scores(self, X: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Give Lin and Wei's (1989) scores, negated. With many times, few columns go at once."""
        risks, found = self._risks(eta), X * self.sums(X[:, :0], eta).slopes[:, None]
        for some in chunks(X.shape[1], max(1, X.size // (16 * len(self.keys)))):
            others, events, totals, bands, efron = self._whole(
                np.ascontiguousarray(X[:, some]), risks
            )
            means, of_others, of_events = (
                efron[k, :, None] * others[:, 1:] + efron[k + 1, :, None] * events[:, 1:]
                for k in (1, 3, 4)
            )
            by_time = of_others / totals[:, None], of_events / totals[:, None]
            found[:, some] -= self._spread(risks, *by_time, bands)
            means = (means / self.totals[:, None]).repeat(np.diff(self.starts)[1::2], axis=0)
            found[self.is_event, some] += self._event_weights[self.is_event, None] * means
        return found

    def log_hazards(self, eta: np.ndarray) -> np.ndarray:
        """The step of the cumulative hazard at each time, for a row whose eta is 0."""
        times = self._times(np.zeros((len(eta), 0)), *self._risks(eta))
        return np.concatenate(
            [np.log(time.efron[1] / time.totals) - BAND * time.bands for time in times]
        )

    def against(self, moves: np.ndarray) -> float:
        """See `Sets.against`. The moves are passed as bands, as a time takes its rows' highest."""
        found = self._gathered(np.zeros((len(moves), 0)), np.ones(len(moves)), moves)
        tops = np.concatenate([bands for *_, bands in found])
        return float((self._by_row(tops.repeat(2)) - moves)[self.is_event].max())

    @property
    def _firsts(self) -> np.ndarray:
        return self._by_row(np.arange(2 * len(self.keys), dtype=np.int32))

    def split(self, groups: Any, rows: slice = slice(None)) -> tuple["RiskSets", Sorting]:
        """Split the sets by `groups`, as in `Sets.split`, keeping only `rows`."""
        entries, exits = (
            len(self.keys) - self.ends[rows],
            len(self.keys) - (self._firsts[rows] >> 1),
        )
        weights = None if self.weights is None else self.weights[rows]
        return self.of(groups, entries, exits, self.is_event[rows], weights, self.ties)

    def concordance(self, eta: np.ndarray) -> float:
        (order, levels), firsts = _falling(eta), self._firsts
        weights = np.ones(len(eta)) if self.weights is None else self.weights
        before = np.append(0.0, self.totals.cumsum())
        of_sides = np.add.reduceat(np.append(weights, 0.0), self.starts[:-1]) * (
            np.diff(self.starts) > 0
        )
        n_pairs = weights @ before.take(self.ends) - of_sides @ before.repeat(2)[1:-1]
        weights = weights if self.weights is None else weights.take(order)
        rows = levels, firsts.take(order), self.ends.take(order), weights
        count = risk.count_concordant(*rows, np.zeros(len(before)))
        return float(count / n_pairs) if n_pairs > 1e-12 * before[-1] * of_sides.sum() else math.nan
