"""Rows in memory: what one fused pass runs over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.kernels.arguments import Rows
from fastmle.kernels.readers import strided
from fastmle.kernels.readers.gather import gather
from fastmle.passes.design import Design


class HasVectors:
    """Values for each row, by name. Every pass reads these three, if they are there."""

    vectors: Mapping[str, Any]

    @property
    def y(self) -> Any:
        return self.vectors.get("y")

    @property
    def weights(self) -> Any:
        return self.vectors.get("weights")

    @property
    def offset(self) -> Any:
        return self.vectors.get("offset")

    def vectors_at(self, rows: slice | np.ndarray) -> dict[str, Any]:
        return {name: values[rows] for name, values in self.vectors.items()}


@dataclass(frozen=True, eq=False)
class Block(HasVectors):
    """A design and the vectors that go with it. `runs` samples rows, by start and stop."""

    design: Design
    vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    runs: np.ndarray | None = None
    workspaces: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def n_rows(self) -> int:
        if self.runs is None:
            return self.design.n_rows
        return int((self.runs[:, 1] - self.runs[:, 0]).sum())

    def slice(self, start: int, stop: int) -> "Block":
        return Block(self.design.slice(start, stop), self.vectors_at(slice(start, stop)))

    def take(self, rows: np.ndarray) -> "Block":
        """A copy of some rows, which `join` can add to those of other blocks."""
        return Block(self.design.take(rows), self.vectors_at(rows))

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        vectors = {
            name: np.concatenate([b.vectors[name] for b in blocks]) for name in blocks[0].vectors
        }
        return Block(Design.join([block.design for block in blocks]), vectors)

    def describe(self, tile_columns: int, n_blocks: int, groups: str | None) -> Rows:
        design, runs = self.design, self.runs
        tile_rows = design.tile_rows(tile_columns)
        if runs is None:
            n_tiles = -(-self.n_rows // tile_rows)
            edges = [n_tiles * k // n_blocks * tile_rows for k in range(n_blocks)] + [self.n_rows]
            runs = np.array([*pairwise(edges)], np.int64)
        codes = self.vectors[groups] if groups else None
        vectors = strided.describe_vectors([self.y, self.weights, self.offset, codes, design.picks])
        plan = design.plan(tile_rows, tile_columns > 0)
        address = 0 if design.picks is None else gather.address
        window = np.array([1, self.n_rows], np.int64)
        return Rows(
            design.columns, design.row_major, vectors, runs, tile_rows, plan, window, address
        )
