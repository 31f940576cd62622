"""Sums over Cox's risk sets, which only ever add. `profiles/risk_sets.py` lays out the rows.

A row that entered late must leave the sums as they go back in time, and subtracting it would lose
the digits of the rows that stay. So rows go into a Fenwick (1994) tree, in a slot for the time at
which they leave, and each time reads just the slots that are still at risk. Without late entry the
tree has one slot, and is a running sum.

A number is a value times exp(BAND * band), so no exp(eta) overflows or vanishes.
"""

import math
from typing import Any

import numpy as np

from fastmle.kernels.jit.compile import entry, inlined

u = np.uint64  # An unsigned index skips Numba's test for a negative one.
_signed: Any = np.int64
BAND = 256.0
_ONE_BAND = math.exp(-BAND)
# Efron's terms are summed in blocks over which they change by this share. The error is its 4th
# power over 36.
_BLOCK = 5e-4


@inlined
def _factor(n_bands: float) -> float:
    """Return the factor that moves a value up `n_bands`. From two on it is negligible, so 0."""
    return 1.0 if n_bands == 0 else _ONE_BAND if n_bands == 1 else 0.0


@inlined
def _make_room(sums: np.ndarray, bands: np.ndarray, k: int, band: float) -> float:
    """Raise sums[k] to at least a band. Returns the factor for a value of that band."""
    if band > bands[k]:
        factor, bands[k] = _factor(band - bands[k]), band
        for j in range(sums.shape[1]):
            sums[k, j] *= factor
    return _factor(bands[k] - band)


@inlined
def _add_row(sums: np.ndarray, k: int, risk: float, X: np.ndarray, i: int) -> None:
    sums[k, 0] += risk
    for j in range(u(X.shape[1])):
        sums[k, j + u(1)] += risk * X[i, j]


@inlined
def _add(sums: np.ndarray, k: int, factor: float, others: np.ndarray, i: int) -> None:
    for j in range(u(sums.shape[1])):
        sums[k, j] += factor * others[i, j]


@entry()
def gather(
    X: np.ndarray,
    risks: np.ndarray,
    bands: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    reaches: np.ndarray,
    sizes: np.ndarray,
    tree: np.ndarray,
    tree_bands: np.ndarray,
    others: np.ndarray,
    events: np.ndarray,
    found_bands: np.ndarray,
) -> None:
    """At each of some times, sum risk * (1, x) over its events and over the others at risk, in one
    band. `events` and `others` must come as zeros. A later call goes on with the same tree."""
    for time in range(len(reaches)):
        if sizes[time] < 0:  # A new chain.
            for node in range(1, 1 - sizes[time]):
                tree_bands[node] = -np.inf
        size, band = abs(sizes[time]), -np.inf
        for side in range(2):
            if side:
                for i in range(starts[2 * time + 1], starts[2 * time + 2]):
                    band = max(band, bands[u(i)])
                found_bands[time], node = band, _signed(reaches[time])
                while node:
                    if tree_bands[node] > -np.inf:
                        factor = _make_room(others, found_bands, time, tree_bands[node])
                        _add(others, time, factor, tree, node)
                    node &= node - 1
            for i in range(u(starts[2 * time + side]), u(starts[2 * time + side + 1])):
                if side:
                    _add_row(
                        events, u(time), risks[i] * _factor(found_bands[time] - bands[i]), X, i
                    )
                node = 2 if side and size == 1 else _signed(slots[i])
                while node <= size:
                    factor = _make_room(tree, tree_bands, u(node), bands[i])
                    _add_row(tree, u(node), risks[i] * factor, X, i)
                    node += node & -node
        if size == 1:  # The events share one slot, so they go in together.
            _add(tree, 1, _make_room(tree, tree_bands, 1, found_bands[time]), events, time)


@entry()
def spread(
    risks: np.ndarray,
    bands: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    reaches: np.ndarray,
    sizes: np.ndarray,
    tree: np.ndarray,
    tree_bands: np.ndarray,
    others: np.ndarray,
    events: np.ndarray,
    time_bands: np.ndarray,
    found: np.ndarray,
) -> None:
    """Apply the transpose of `gather`. Each row gets its risk times the sum of `others` over its
    times, with `events` instead at the time of its own event. A time's values in both arrays are in
    the band -time_bands[time].
    """
    for time in range(len(reaches) - 1, -1, -1):
        size = abs(sizes[time])
        if time == len(reaches) - 1 or sizes[time + 1] < 0:
            for node in range(1, size + 1):
                tree_bands[node] = -np.inf
        for side in range(1, -1, -1):
            node = 0 if side else _signed(reaches[time])
            while node:
                _add(
                    tree, node, _make_room(tree, tree_bands, node, -time_bands[time]), others, time
                )
                node &= node - 1
            for i in range(u(starts[2 * time + side]), u(starts[2 * time + side + 1])):
                own = risks[i] * _factor(time_bands[time] - bands[i]) if side else 0.0
                for j in range(u(found.shape[1])):
                    found[i, j] = own * events[time, j]
                node = _signed(slots[i])
                while node <= size:
                    _add(
                        found, i, risks[i] * _factor(-tree_bands[u(node)] - bands[i]), tree, u(node)
                    )
                    node += node & -node


@entry()
def efron(shares: np.ndarray, counts: np.ndarray, found: np.ndarray) -> None:
    """For d events that have a share s of the risk, the risk sets are r = 1 - s + s f of the whole,
    for f = 1/d, 2/d ... 1. Find the means of log r, 1/r, f/r, 1/r^2, f/r^2 and f^2/r^2.

    A weight may count a billion events, so neighbours are taken in blocks, by Gauss's rule of two
    points for a sum.
    """
    for time in range(len(shares)):
        share, count, done = shares[time], counts[time], 0.0
        if count == 1:
            for k in range(6):
                found[k, time] = min(k, 1)
            continue
        while done < count:
            length = np.floor(_BLOCK * (count * (1 - share) / share + done))
            length = min(length, count - done) if length >= 1 else 1.0
            for sign in (-1.0, 1.0):
                f = (done + (length + 1) / 2 + sign * math.sqrt((length * length - 1) / 12)) / count
                rest, weight = 1 - share + share * f, length / (2 * count)
                found[0, time] += weight * math.log(rest)
                found[1, time] += weight / rest
                found[2, time] += weight * f / rest
                found[3, time] += weight / (rest * rest)
                found[4, time] += weight * f / (rest * rest)
                found[5, time] += weight * f * f / (rest * rest)
            done += length


@inlined
def _before(tree: np.ndarray, time: int) -> float:
    total, node = 0.0, _signed(time)
    while node:
        total += tree[u(node)]
        node &= node - 1
    return total


@entry()
def count_concordant(
    eta: np.ndarray, firsts: np.ndarray, ends: np.ndarray, weights: np.ndarray, tree: np.ndarray
) -> float:
    """Sum the weight of the pairs in which a row outlives an event of higher eta. Ties count half.
    Rows come by falling eta, so `eta` may be any numbers that tie where the true eta does.
    `firsts` is twice a row's time, plus 1 for an event."""
    total, start = 0.0, 0
    while start < len(eta):
        stop = start + 1
        while stop < len(eta) and eta[stop] == eta[start]:
            stop += 1
        share = 1.0 if stop == start + 1 else 0.5  # Ties are counted before they join, and after.
        for has_joined in range(1 + (stop > start + 1)):
            for i in range(u(start), u(stop)):
                outlived = _before(tree, ends[i]) - _before(tree, (firsts[i] + 1) >> 1)
                total += share * weights[i] * outlived
            for i in range(u(start), u(start if has_joined else stop)):
                node = _signed(firsts[i] >> 1) + 1 if firsts[i] & 1 else len(tree)
                while node < len(tree):
                    tree[u(node)] += weights[i]
                    node += node & -node
        start = stop
    return total
