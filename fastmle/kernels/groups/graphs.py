"""Walks over the graph whose nodes are the absorbed levels, and whose edges are the rows."""

import numpy as np

from fastmle.kernels.jit.compile import entry, inlined

u = np.uint64  # An unsigned index skips Numba's test for a negative one.


@entry()
def link_rows(
    codes: np.ndarray,
    sides: np.ndarray,
    kept: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    counts: np.ndarray,
) -> None:
    """List each level's rows, and count them by their free side, which is 0, 1 or 2."""
    for i in range(len(codes)):
        if kept[i]:
            level = u(codes[i])
            links[i], heads[level] = heads[level], i
            counts[level, u(sides[i])] += 1


@inlined
def _is_decided(counts: np.ndarray, level: int) -> bool:
    low, middle, high = counts[level, 0], counts[level, 1], counts[level, 2]
    return bool(middle == 0 and (low == 0) != (high == 0))


@inlined
def _is_idle(counts: np.ndarray, level: int) -> bool:
    return bool(
        _is_decided(counts, level) or counts[level, 0] + counts[level, 1] + counts[level, 2] == 1
    )


@entry()
def peel(
    codes: np.ndarray,
    firsts: np.ndarray,
    sides: np.ndarray,
    copied: np.ndarray,
    kept: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    counts: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Remove singletons and decided groups until none is left, in linear time.

    Factor f's levels are numbered from firsts[f]. A `copied` row stands for several, so it is no
    singleton. Returns how many of the removed rows were singletons.
    """
    top, n_singletons = 0, 0
    for level in range(len(counts)):
        if _is_idle(counts, level):
            stack[top], top = level, top + 1
    while top:
        top -= 1
        level, own = stack[top], 0
        while firsts[own + 1] <= level:
            own += 1
        is_alone = counts[level, 0] + counts[level, 1] + counts[level, 2] == 1
        i, is_decided = heads[level], _is_decided(counts, level)
        while i >= 0:
            is_singleton = is_alone and not copied[i]
            if kept[i] and (is_decided or is_singleton):
                kept[i], n_singletons = False, n_singletons + is_singleton
                for f in range(len(codes)):
                    other = firsts[f] + codes[f, i]
                    was_idle = _is_idle(counts, other)
                    counts[other, sides[i]] -= 1
                    if not was_idle and _is_idle(counts, other):
                        stack[top], top = other, top + 1
            i = links[own, i]
    return n_singletons


@entry()
def place_rows(
    codes: np.ndarray, kept: np.ndarray, cursors: np.ndarray, places: np.ndarray
) -> None:
    """Find each row's place in a counting sort. Rows that are not kept all go after the last."""
    for i in range(len(codes)):
        if kept[i]:
            places[i] = cursors[u(codes[i])]
            cursors[u(codes[i])] += 1
        else:
            places[i] = cursors[-1]


@entry()
def sort_rows(codes: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` by a counting sort. `starts` comes as zeros, two more than there are levels."""
    for i in range(len(codes)):
        starts[u(codes[i] + 2)] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    for i in range(len(codes)):
        order[u(starts[u(codes[i] + 1)])] = i
        starts[u(codes[i] + 1)] += 1


@entry()
def scatter(columns: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """rows[places] = columns.T. Writing whole rows takes one trip to memory for each."""
    for i in range(len(places)):
        place = u(places[i])
        for j in range(len(columns)):
            rows[place, j] = columns[j, i]


@inlined
def _root(parents: np.ndarray, node: int) -> int:
    while parents[u(node)] != node:
        parents[u(node)] = parents[u(parents[u(node)])]
        node = parents[u(node)]
    return node


@entry()
def join_levels(left: np.ndarray, right: np.ndarray, n_right: int, parents: np.ndarray) -> None:
    """Label each node with the least node of its component, by union and find (Tarjan 1975).

    The levels of `right` are the first nodes, and those of `left` follow.
    """
    n_components = len(parents)
    for i in range(len(left)):
        a, b = _root(parents, n_right + left[i]), _root(parents, np.int64(right[i]))
        if a != b:
            parents[max(a, b)], n_components = min(a, b), n_components - 1
            if n_components == 1:
                break
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
