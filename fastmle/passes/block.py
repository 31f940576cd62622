"""Rows in memory: what one fused pass runs over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.passes.design import Design


class HasVectors:
    """Values for each row, by name. Every pass reads y, weights and offset, if they are there."""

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
    workspaces: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def n_rows(self) -> int:
        if self.runs is None:
            return self.design.n_rows
        return int((self.runs[:, 1] - self.runs[:, 0]).sum())

    def slice(self, start: int, stop: int) -> "Block":
        return Block(self.design.slice(start, stop), self.vectors_at(slice(start, stop)))

    def without(self, name: str, value: float) -> "Block":
        """Return a block in which the rows where vector `name` equals `value` have no weight."""
        kept = self.vectors[name] != value
        weights = kept if self.weights is None else kept * self.weights
        return Block(self.design, {**self.vectors, "weights": weights}, self.runs)

    def take(self, rows: np.ndarray) -> "Block":
        """Copy some rows, in a form that `join` can add to copies from other blocks."""
        return Block(self.design.take(rows), self.vectors_at(rows))

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        vectors = {
            name: np.concatenate([b.vectors[name] for b in blocks]) for name in blocks[0].vectors
        }
        return Block(Design.join([block.design for block in blocks]), vectors)
