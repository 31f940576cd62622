"""A preconditioner for poorly connected levels: an approximate solve for each pair of factors.

The dummies of two factors, with one's signs flipped, have a graph's Laplacian as their Gram matrix.
Adding up the pairs' solutions is the additive Schwarz method.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastmle.kernels.groups.elimination import eliminate, substitute
from fastmle.kernels.jit.line import LINE
from fastmle.profiles.panel import Panel

# A factor with fewer levels costs conjugate gradients at most that many iterations.
_FEW_LEVELS = 40


class _PairFactor(NamedTuple):
    levels: np.ndarray  # The levels of its nodes, in the order of elimination.
    signs: np.ndarray
    arrays: tuple[np.ndarray, ...]  # The starts, degrees, nodes and shares for `substitute`.


def _by_degree(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Order and rank levels, fewest rows first. Shuffled ties bound the Cholesky factor's size."""
    noise = np.random.default_rng(0).random(size)
    order = np.argsort(np.bincount(codes, minlength=size) + noise)
    ranks = np.empty(size, np.int32)
    ranks[order] = np.arange(size)
    return order, ranks


def _factorise(
    panel: Panel, weights: np.ndarray, damping: np.ndarray, first: int, second: int
) -> _PairFactor:
    """Factorise a pair, eliminating `first`'s nodes first. The primary's have no right side."""
    (n_first, n_second), n_rows = (panel.sizes[first], panel.sizes[second]), len(weights)
    order, ranks = _by_degree(panel.codes(second), n_second)
    levels, signs = panel.others[second].start + order, np.ones(n_second)
    n_unwanted = n_first
    if first != panel.primary:
        levels, n_unwanted = np.r_[panel.others[first], levels], 0
        signs = np.append(-np.ones(n_first), signs)
    room, count = 16 * (n_first + n_second - n_unwanted), len(levels)
    while True:
        edges = np.empty((2, n_rows), np.int32)
        edges[0] = panel.codes(first)
        edges[1] = (n_first + ranks)[panel.codes(second)]
        arrays = (
            np.zeros(count + 1, np.int64),
            damping[levels],
            np.empty(room, np.int32),
            np.empty(room),
        )
        marks = np.full((2, n_first + n_second), -1, np.int32)
        if eliminate(edges, weights.copy(), n_unwanted, marks, np.empty(count), *arrays):
            return _PairFactor(levels, signs[:, None], arrays)
        room *= 4


class Preconditioner:
    def __init__(self, panel: Panel, weights: np.ndarray, damping: np.ndarray) -> None:
        large = [f for f in panel.others if panel.sizes[f] > _FEW_LEVELS] or [*panel.others]
        large = [panel.primary, *sorted(large, key=lambda f: -panel.sizes[f])]
        self._pairs = [
            _factorise(panel, weights, damping, *pair) for pair in combinations(large, 2)
        ]
        self._small = [levels for f, levels in panel.others.items() if f not in large]

    def solve(self, right: np.ndarray, inverse_diagonal: np.ndarray) -> np.ndarray:
        solution = np.zeros((len(right), LINE))
        for run in self._small:
            solution[run] = right[run] * inverse_diagonal[run]
        for levels, signs, arrays in self._pairs:
            substitute(*arrays, part := right.take(levels, axis=0) * signs)
            solution[levels] += part * signs
        return solution
