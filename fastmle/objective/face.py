"""A fit at its limits is an ordinary fit of other columns.

A parameter at a bound is a known part of the offset. Equal neighbours in a chain are one parameter,
whose column is the sum of theirs.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.block import Block
from fastmle.passes.design import Factors
from fastmle.passes.request import Request
from fastmle.passes.run import each_row


@dataclass(frozen=True, eq=False)
class Face:
    """A source's `view` that fixes and merges columns. Its arrays go by place in (1, x)."""

    is_fixed: np.ndarray
    values: np.ndarray  # The fixed parameters' values, and 0 elsewhere.
    leaders: np.ndarray  # For each place, the first of its run of equal ones: mostly itself.

    @classmethod
    def at(cls, objective: Objective, params: np.ndarray) -> "Face":
        coordinates, limits = objective.coordinates, objective.limits
        assert limits is not None
        is_fixed, leaders = (
            (params == limits.lower) | (params == limits.upper),
            np.arange(coordinates.width),
        )
        for chain, start, stop in limits.runs(params):
            run = chain[start:stop]
            is_fixed[run] = is_fixed[run].any()
            leaders[coordinates.free[run]] = coordinates.free[run[0]]
        return cls(
            coordinates.padded(is_fixed) > 0, coordinates.centred(params * is_fixed), leaders
        )

    @property
    def held(self) -> list[int]:
        """The places that are at a bound, or equal to a neighbour."""
        return np.flatnonzero(
            self.is_fixed | (np.bincount(self.leaders)[self.leaders] > 1)
        ).tolist()

    def __call__(self, block: Block) -> list[Block]:
        design, vectors = block.design, dict(block.vectors)
        if design.n_columns + 1 < len(self.values):  # This pass reads only y.
            return [block]
        if self.values.any():
            request = Request(Kind.EACH_ETA, None, self.values, np.zeros(design.n_columns))
            vectors["offset"] = each_row(Block(design, vectors), request)
        leaders = self.leaders[1 + design.places] - 1
        if (leaders != design.places).any():
            columns = [*design.dense_columns]
            for j in np.flatnonzero(leaders != design.places):
                first = design.places.searchsorted(leaders[j])
                columns[first] = columns[first] + columns[j]
            design = replace(design, dense=columns)
        if isinstance(sparse := design.sparse, Factors):
            slots = np.append(self.leaders, len(self.leaders) + np.arange(2))
            design = replace(design, sparse=sparse._replace(slots=slots[sparse.slots]))
        return [Block(design, vectors, block.runs)]

    def restricted(self, objective: Objective) -> Objective:
        free = objective.coordinates.free
        free = free[~self.is_fixed[free] & (self.leaders[free] == free)]
        coordinates = replace(objective.coordinates, free=free)
        return replace(
            objective,
            source=objective.source.seen_through(self),
            coordinates=coordinates,
            limits=None,
        )

    def expanded(self, params: np.ndarray) -> np.ndarray:
        return np.asarray(params[self.leaders] + self.values)
