"""Rows in memory, described for the kernels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.kernels import columns, row_major
from fastmle.kernels.arguments import Rows
from fastmle.kernels.prefetch import plan_tile

_NO_PLAN = np.zeros((0, 2), np.int64)


class Design:
    """A matrix that kernels read in place."""

    def __init__(self, X: np.ndarray) -> None:
        self.X = X
        self.n_rows, self.n_columns = X.shape
        self.row_major = row_major.applies_to(X)
        self._plans: dict[int, np.ndarray] = {}

    @cached_property
    def columns(self) -> np.ndarray:
        return columns.describe_matrix(self.X)

    def tile_rows(self, tiled: bool) -> int:
        p = self.n_columns
        if not tiled:
            # Columns are fast only in long runs. Rows are read twice, best from L1.
            return (128 if p < 16 else 64 if p < 32 else 32) if self.row_major else 1024
        # More rows spread the cost of a block of the Gram matrix. Fewer keep the tile in cache,
        # and leave more of its dummy columns all zero.
        return 128 if 48 <= p < 200 else 256

    def plan(self, tiled: bool) -> np.ndarray:
        if not self.n_columns or not (tiled or self.row_major):
            return _NO_PLAN
        rows = self.tile_rows(tiled)
        if rows not in self._plans:
            origins, strides = self.columns[:, columns.ADDRESS], self.columns[:, columns.STRIDE]
            self._plans[rows] = plan_tile(origins, strides, self.row_major, rows)
        return self._plans[rows]


@dataclass(frozen=True, eq=False)
class Block:
    """A design and the vectors that go with it. `runs` picks rows, by start and stop."""

    design: Design
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    cluster: np.ndarray | None = None
    runs: np.ndarray | None = None
    workspaces: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def n_rows(self) -> int:
        if self.runs is None:
            return int(self.design.n_rows)
        return int((self.runs[:, 1] - self.runs[:, 0]).sum())

    def take(self, rows: slice | np.ndarray) -> "Block":
        vectors = (self.y, self.weights, self.offset, self.cluster)
        return Block(Design(self.design.X[rows]), *(v if v is None else v[rows] for v in vectors))

    def without_columns(self) -> "Block":
        return replace(self, design=Design(self.design.X[:, :0]))

    def describe(self, tiled: bool, n_blocks: int) -> Rows:
        design, runs = self.design, self.runs
        tile_rows = design.tile_rows(tiled)
        if runs is None:
            n_tiles = -(-self.n_rows // tile_rows)
            edges = [n_tiles * k // n_blocks * tile_rows for k in range(n_blocks)] + [self.n_rows]
            runs = np.array([*pairwise(edges)], np.int64)
        plan = design.plan(tiled)
        vectors = columns.describe_vectors([self.y, self.weights, self.offset, self.cluster])
        return Rows(design.columns, design.row_major, vectors, runs, tile_rows, plan)
