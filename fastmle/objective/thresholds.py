"""An ordinal model as logistic rows and a barrier. `families/ordinal.py` has the identity.

Each row becomes two. The upper one says that y is under its level's upper threshold, and the lower
one that it is over the lower. The first level has no lower row, and the last no upper one. The
intercept is minus the first threshold, and a 0/1 column for each later one holds the step to it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.objective.coordinates import Coordinates
from fastmle.passes.block import Block
from fastmle.passes.design import Design, Factors


def _with_steps(design: Design, levels: np.ndarray, thresholds: np.ndarray, count: int) -> Design:
    """Add `count` 0/1 columns. A row has its 1 in the column of `thresholds[level]`, if any."""
    if design.is_csr:
        return design.with_columns([thresholds[levels] == k + 1 for k in range(count)])
    last, old = design.n_columns, design.sparse
    slots = np.where((thresholds > 0) & (thresholds <= count), last + thresholds, last + count + 1)
    new = Factors([levels], slots, np.zeros(1, np.int64), [None])
    if isinstance(old, Factors):  # The two spare slots stay at the end.
        new = Factors(
            [*old.codes, levels],
            np.append(old.slots + count * (old.slots > last), slots),
            np.append(old.starts, len(old.slots)),
            [*old.values, None],
        )
    return Design(design.n_rows, last + count, design.dense, new, design.places, design.picks)


def _are_same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return (
        first is second if first is None or second is None else np.may_share_memory(first, second)
    )


@dataclass(frozen=True, eq=False)
class Halves:
    """A source's `view` that turns each ordinal row into its upper and lower logistic rows."""

    n_levels: int

    def _make(self, block: Block) -> list[tuple[Design, dict[str, Any]]]:
        levels, count, halves = block.y.astype(np.int16), self.n_levels - 2, []
        for is_lower, absent in (False, self.n_levels - 1), (True, 0):
            present = levels != absent
            vectors = {
                "y": np.broadcast_to(float(is_lower), len(levels)),
                "weights": present if block.weights is None else present * block.weights,
            }
            thresholds = np.arange(self.n_levels) - is_lower
            design = _with_steps(block.design, levels, thresholds, count) if count else None
            halves.append((design or replace(block.design), vectors))
        return halves

    def __call__(self, block: Block) -> list[Block]:
        notes, key = block.design.notes, (Halves, self.n_levels)
        # Samples and batches come back to the same design many times, mostly with the same weights.
        if key not in notes or not _are_same(notes[key][0], block.weights):
            notes[key] = block.weights, self._make(block)
        return [
            Block(design, {**block.vectors, **own}, block.runs) for design, own in notes[key][1]
        ]


@dataclass(frozen=True)
class Barrier:
    """-sum(weight * log(1 - exp(-gap))), over the levels that lie between two thresholds.

    No optimum has a gap under log(1 + weight / all the rows' weight). Below half of that, the
    barrier goes on as a parabola, so that no step can leave its domain.
    """

    weights: np.ndarray
    least_gaps: np.ndarray

    @classmethod
    def of(cls, totals: tuple[float, ...]) -> "Barrier":
        weights = np.array(totals[1:-1])
        return cls(weights, np.log1p(weights / sum(totals)) / 2)

    def times(self, share: float) -> "Barrier":
        return replace(self, weights=share * self.weights)

    def gaps(self, centred: np.ndarray) -> np.ndarray:
        """Give the gaps between thresholds. The map is linear, and takes a matrix row by row."""
        return -np.diff(centred[..., -len(self.weights) :], prepend=0.0)

    def spread(self, by_gap: np.ndarray, size: int) -> np.ndarray:
        """The transpose of `gaps`."""
        full = np.zeros((*by_gap.shape[:-1], size))
        full[..., -len(self.weights) :] = np.diff(by_gap, append=0.0)
        return full

    def terms(self, centred: np.ndarray, separating: np.ndarray | None) -> np.ndarray:
        """Give the value and two derivatives in the gap, for one row of each level."""
        gaps = self.gaps(centred)
        short = np.minimum(gaps - self.least_gaps, 0.0)
        slope = -1 / np.expm1(np.minimum(gaps - short, 700.0))
        curvature = slope * (slope - 1)
        value = np.log1p(-slope) + short * (slope + short * curvature / 2)
        # Separation takes some gaps to infinity, where they add nothing.
        is_finite = separating is None or (np.abs(self.gaps(separating)) <= 1).all(axis=0)
        return np.array([value, slope + short * curvature, curvature]) * is_finite


class BarrierTerm(NamedTuple):
    """A barrier as a term of an objective."""

    barrier: Barrier
    separating: np.ndarray | None

    def _terms(self, centred: np.ndarray) -> np.ndarray:
        return np.asarray(self.barrier.weights * self.barrier.terms(centred, self.separating))

    def at(self, centred: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes, _ = self._terms(centred)
        return float(values.sum()), self.barrier.spread(slopes, len(centred))

    def product(self, centred: np.ndarray, direction: np.ndarray) -> np.ndarray:
        pulls = self._terms(centred)[2] * self.barrier.gaps(direction)
        return self.barrier.spread(pulls, len(centred))

    def add_hessian(
        self, centred: np.ndarray, hessian: np.ndarray, coordinates: Coordinates
    ) -> None:
        curvatures = self._terms(centred)[2]
        if hessian.ndim == 1:
            hessian[-len(curvatures) :] += curvatures + np.append(curvatures[1:], 0.0)
        else:
            gaps = self.barrier.spread(np.eye(len(curvatures)), len(centred))
            rows = coordinates.pulled_back(gaps)
            hessian += (rows.T * curvatures) @ rows
