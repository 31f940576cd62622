"""Rows in memory: what one fused pass runs over."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.kernels.arguments import Rows
from fastmle.kernels.readers import strided
from fastmle.passes.design import Design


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
            return self.design.n_rows
        return int((self.runs[:, 1] - self.runs[:, 0]).sum())

    @property
    def vectors(self) -> list[np.ndarray | None]:
        return [self.y, self.weights, self.offset, self.cluster]

    def slice(self, start: int, stop: int) -> "Block":
        vectors = (v if v is None else v[start:stop] for v in self.vectors)
        return Block(self.design.slice(start, stop), *vectors)

    def describe(self, tile_columns: int, n_blocks: int) -> Rows:
        design, runs = self.design, self.runs
        tile_rows = design.tile_rows(tile_columns)
        if runs is None:
            n_tiles = -(-self.n_rows // tile_rows)
            edges = [n_tiles * k // n_blocks * tile_rows for k in range(n_blocks)] + [self.n_rows]
            runs = np.array([*pairwise(edges)], np.int64)
        plan, vectors = (
            design.plan(tile_rows, tile_columns > 0),
            strided.describe_vectors(self.vectors),
        )
        return Rows(design.columns, design.row_major, vectors, runs, tile_rows, plan)
