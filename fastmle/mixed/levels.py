"""The random factors' dummies Z, and solves with Z'WZ plus each level's precision.

The largest factor's part of that matrix is a diagonal, and is eliminated exactly. What is left is
dense, but only among levels that rows connect. So nested factors give many small blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from fastmle.data.terms.keys import Grouping, number
from fastmle.errors import InputError
from fastmle.passes.threads import on_threads

# A block of this side takes 800 MB.
MOST_CONNECTED = 10_000
# Smaller blocks are joined, as each costs some calls.
_LEAST_BLOCK, _N_SHARES = 128, 16


class Weighed(NamedTuple):
    """Z'WZ for some weights of the rows."""

    diagonal: np.ndarray
    cells: np.ndarray
    among: list[np.ndarray]  # For each pair of the other factors, as `Levels.pairs` has them.


class Levels:
    """The random factors' levels. They are numbered through all the factors: the largest factor's
    first, and the rest by block."""

    def __init__(self, factors: Sequence[Grouping]) -> None:
        sizes = [factor.n_groups for factor in factors]
        self.largest = int(np.argmax(sizes))
        self.n_groups, self.size = sizes[self.largest], sum(sizes)
        self.others = [f for f in range(len(factors)) if f != self.largest]
        order = [self.largest, *self.others]
        firsts = dict(zip(order, np.cumsum([0, *(sizes[f] for f in order)]).tolist(), strict=False))
        # For each factor, the number of each of its levels.
        self.numbers = [firsts[f] + np.arange(size) for f, size in enumerate(sizes)]
        self.own_codes = [factor.codes for factor in factors]
        self.edges = np.zeros(1, np.int64)
        if self.others:
            self._find_blocks()
        self.codes = [
            numbers.take(own) for numbers, own in zip(self.numbers, self.own_codes, strict=True)
        ]
        self.members = np.zeros((len(factors), self.size))  # 1 where a level is a factor's.
        for row, own in zip(self.members, self.numbers, strict=True):
            row[own] = 1.0
        if self.others:
            self._find_cells()

    def _find_blocks(self) -> None:
        groups = np.tile(self.own_codes[self.largest], len(self.others))
        levels = np.concatenate([self.numbers[f].take(self.own_codes[f]) for f in self.others])
        graph = coo_array((np.ones(len(groups), bool), (groups, levels)), (self.size,) * 2)
        components = connected_components(graph, directed=False)[1][self.n_groups :]
        order = np.argsort(components, kind="stable")
        starts = np.flatnonzero(np.diff(components[order], prepend=-1, append=-1))
        if (count := np.diff(starts).max()) > MOST_CONNECTED:
            raise InputError(
                f"Beside the largest random factor, the rows connect {count:,} levels of the "
                f"others, and the limit is {MOST_CONNECTED:,}. Merge rare levels, or leave a "
                "factor out."
            )
        marks = np.append(np.arange(0, len(order), _LEAST_BLOCK), len(order))
        self.edges = np.unique(starts[starts.searchsorted(marks)])
        places = self.n_groups + np.argsort(order)
        for f in self.others:
            self.numbers[f] = places[self.numbers[f] - self.n_groups]

    def _find_cells(self) -> None:
        """Index the cells, which `kernels/groups/cells.py` defines."""
        n_others, sides = self.size - self.n_groups, np.diff(self.edges)
        own = [self.codes[f] - self.n_groups for f in self.others]
        cells, keys = number((self.codes[self.largest] * n_others + np.array(own)).ravel())
        self.cells = cells.astype(np.intp).reshape(len(own), -1)  # By other factor and row.
        groups, levels = (codes.astype(np.int32) for codes in np.divmod(keys, n_others))
        self.group_starts = np.append(0, np.bincount(groups, minlength=self.n_groups).cumsum())
        self.cell_groups, self.cell_levels = groups, levels
        numbered = csr_array((np.arange(len(keys)), levels, self.group_starts)).tocsc()
        self.block_starts = np.append(0, np.cumsum(sides**2))
        firsts, blocks = self.edges[:-1].repeat(sides), self.block_starts[:-1].repeat(sides)
        self.offsets = blocks + (np.arange(n_others) - firsts) * sides.repeat(sides) - firsts
        self.pattern = numbered.indptr.astype(np.int64), numbered.data, self.group_starts
        self.pattern += groups, levels, self.offsets  # type: ignore[assignment]
        # For each two other factors: each row's pair of levels, and each pair's place in a matrix.
        self.pairs = [
            number(self.offsets[np.maximum(a, b)] + np.minimum(a, b))
            for a, b in combinations(own, 2)
        ]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Z times a value for each level."""
        total = values.take(self.codes[0])
        for codes in self.codes[1:]:
            total += values.take(codes)
        return total

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Z' times a value for each row."""
        return np.asarray(sum(np.bincount(codes, values, self.size) for codes in self.codes))

    def weighed(self, weights: np.ndarray) -> Weighed:
        if not self.others:
            return Weighed(self.sums(weights), np.zeros(0), [])
        cells = sum(np.bincount(cell, weights, len(self.cell_groups)) for cell in self.cells)
        among = [np.bincount(codes, weights) for codes, _ in self.pairs]
        return Weighed(self.sums(weights), np.asarray(cells), among)

    def product(self, weights: np.ndarray, diagonal: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Multiply some columns by Z'WZ, whose diagonal is given."""
        total = diagonal[:, None] * values
        for a, b in combinations(self.codes, 2):
            pairs = coo_array((weights, (a, b)), (self.size,) * 2)
            total += pairs @ values + pairs.T @ values
        return total


class System:
    """A = Z'WZ + diag(precisions), factorised."""

    def __init__(self, levels: Levels, weighed: Weighed, precisions: np.ndarray) -> None:
        self._levels, count = levels, levels.n_groups
        diagonal = weighed.diagonal + precisions
        self._own = 1 / diagonal[:count]
        # Half of log|A| - log|diag(precisions)|. It is infinite if rounding has spoilt A.
        self.log_det = float(np.log1p(weighed.diagonal[:count] / precisions[:count]).sum()) / 2
        if not levels.others:
            return
        from fastmle.kernels.groups.cells import eliminate

        shares = weighed.cells * self._own.take(levels.cell_groups)
        shape = count, levels.size - count
        self._shares = csr_array((shares, levels.cell_levels, levels.group_starts), shape)
        self._matrix = np.zeros(levels.block_starts[-1])
        self._matrix[levels.offsets + np.arange(shape[1])] = diagonal[count:]
        for (_, places), weights in zip(levels.pairs, weighed.among, strict=True):
            self._matrix[places] += weights
        self._each_level(eliminate, weighed.cells, shares, self._matrix)
        for rows, block in self._blocks(self._matrix):
            failed = dpotrf(block, overwrite_a=True, clean=False)[1]
            logs = np.log(block.diagonal() / np.sqrt(precisions[count:][rows]))
            self.log_det += np.inf if failed else float(logs.sum())

    def _each_level(self, kernel: Callable[..., None], *arrays: np.ndarray) -> None:
        levels = self._levels
        count = _N_SHARES if len(levels.cell_groups) > 2**15 else 1
        edges = [0, *(int(levels.edges[-1]) * k // count for k in range(count + 1))]
        list(on_threads(lambda ends: kernel(*ends, *levels.pattern, *arrays), [*pairwise(edges)]))

    def _blocks(self, matrix: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each block's rows and its matrix as LAPACK sees it, the upper triangle filled."""
        levels = self._levels
        for (start, stop), at in zip(pairwise(levels.edges), levels.block_starts, strict=False):
            side = stop - start
            yield slice(start, stop), matrix[at : at + side**2].reshape(side, side).T

    def solve(self, sides: np.ndarray) -> np.ndarray:
        """A⁻¹ times a vector, or times some columns."""
        count = self._levels.n_groups
        own = (sides[:count].T * self._own).T
        if not self._levels.others:
            return np.asarray(own)
        rest = sides[count:] - self._shares.T @ sides[:count]
        for rows, block in self._blocks(self._matrix):
            rest[rows] = dpotrs(block, rest[rows])[0]
        return np.concatenate([own - self._shares @ rest, rest])

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """A⁻¹ where A has entries: its diagonal, the cells, and the pairs of other levels."""
        from fastmle.kernels.groups.cells import multiply

        levels, matrix, shares = self._levels, self._matrix.copy(), self._shares.data
        for _, block in self._blocks(matrix):
            dpotri(block, overwrite_c=True)
            for top in range(0, len(block), _LEAST_BLOCK):  # In bands, which stay in cache.
                band = slice(top, top + _LEAST_BLOCK)
                block[band, :top] = block[:top, band].T
                block[band, band] += np.triu(block[band, band], 1).T
        self._each_level(multiply, shares, matrix, products := np.empty(len(shares)))
        own = self._own + np.bincount(levels.cell_groups, shares * products, levels.n_groups)
        rest = matrix[levels.offsets + np.arange(len(levels.offsets))]
        return np.append(own, rest), -products, [matrix[places] for _, places in levels.pairs]

    @property
    def variances(self) -> np.ndarray:
        """The diagonal of A⁻¹."""
        return self._inverse[0] if self._levels.others else self._own

    def row_variances(self) -> Any:
        """The diagonal of Z A⁻¹ Z'."""
        levels = self._levels
        total = levels.spread(self.variances)
        if levels.others:
            _, cells, among = self._inverse
            total += 2 * sum(map(cells.take, levels.cells))
            total += 2 * sum(
                v.take(codes) for v, (codes, _) in zip(among, levels.pairs, strict=True)
            )
        return total
