"""Sums of (1, x) for each pair of classes, which a softmax's gradients are made of."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastmle.after.grouped import column_sums
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.design import Csr, Design

# Up to this many classes, a pass for each pair is faster than matrix products.
_FEW_CLASSES = 6
_LONGEST_RUN, _MOST_VALUES = 256, 2**18


class Pairs(NamedTuple):
    """Stands for a[c] * b[k] + a[k] * b[c], where c != k. `a` and `b` have a row for each class."""

    a: np.ndarray
    b: np.ndarray


class _Entries(NamedTuple):
    """A design's entries. Each has a row, a slot, and a value at each of `places` past the slot."""

    rows: np.ndarray
    slots: np.ndarray
    places: np.ndarray
    values_at: Callable[[np.ndarray], np.ndarray]


def _entries(design: Design) -> Iterator[_Entries]:
    def dense(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), design.dense_rows(rows)])

    def sparse(rows: np.ndarray, slots: np.ndarray, values: np.ndarray) -> _Entries:
        is_used = slots <= design.n_columns
        column = values[is_used, None]
        return _Entries(rows[is_used], slots[is_used], np.zeros(1, int), column.__getitem__)

    every = np.arange(design.n_rows)
    yield _Entries(every, 0 * every, np.append(0, design.places + 1), dense)
    own = replace(design, dense=()).take(every).sparse
    if isinstance(own, Csr):
        yield sparse(every.repeat(np.diff(own.pointers)), own.indices + 1, own.values)
    elif own:
        for slots, values in zip(own.codes, own.values, strict=True):
            yield sparse(every, slots, np.ones(len(every)) if values is None else values)


def _runs(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the entries by cell into runs of one length, padded with -1. Give their cells too."""
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    # No run is longer than an average cell, so the padding at most doubles the work.
    length = min(_LONGEST_RUN, len(cells) // len(starts))
    ranks = np.arange(len(cells)) - starts.repeat(np.diff(starts, append=len(cells)))
    is_first = (within := ranks % length) == 0
    runs = np.full((np.count_nonzero(is_first), length), -1)
    runs[is_first.cumsum() - 1, within] = order
    return runs, cells[is_first]


def _by_products(design: Design, pairs: Pairs, codes: np.ndarray | None, sums: np.ndarray) -> None:
    """Add a[c] * b[k] * (1, x). The rows that share a group and a slot make a matrix product."""
    (a, b), (_, count, _, width) = (np.ascontiguousarray(side.T) for side in pairs), sums.shape
    for rows, slots, places, values_at in (
        entries for entries in _entries(design) if len(entries.rows)
    ):
        runs, cells = _runs(slots if codes is None else codes[rows] * np.int64(width) + slots)
        step = 1 + _MOST_VALUES // (len(places) * count * max(count, runs.shape[1]))
        for start in range(0, len(runs), step):
            at, own = runs[start : start + step], cells[start : start + step]
            x, left, right = values_at(at.ravel()).reshape(*at.shape, -1), a[rows[at]], b[rows[at]]
            x[at < 0] = left[at < 0] = right[at < 0] = 0.0
            left = np.einsum("rij,ric->rijc", x, left).reshape(*at.shape, -1)
            found = left.swapaxes(1, 2) @ right
            firsts = np.flatnonzero(np.diff(own, prepend=-1))
            found = np.add.reduceat(found, firsts).reshape(len(firsts), -1, count, count)
            groups, first_places = np.divmod(own[firsts, None], width)
            sums[groups, :, :, first_places + places] += found


def pair_sums(design: Design, pairs: Pairs, codes: np.ndarray | None, n_groups: int) -> np.ndarray:
    """Return `column_sums` of the pairs, by group, class, class and place, with 0 where c == k."""
    (a, b), count = pairs, len(pairs.a)
    half = np.zeros((n_groups, count, count, design.n_columns + 1))
    if count <= _FEW_CLASSES:
        for c, k in combinations(range(count), 2):
            half[:, c, k] = column_sums(design, a[c] * b[k] + a[k] * b[c], codes, n_groups)
    else:
        with single_threaded_blas():  # Each product is too small to share out.
            _by_products(design, pairs, codes, half)
        half[:, range(count), range(count)] = 0.0
    return np.asarray(half + half.swapaxes(1, 2))
