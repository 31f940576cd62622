"""The objective of a conditional likelihood, which compares rows within their sets.

For given coefficients the sets give each row a slope and a curvature, and the Hessian a correction.
So its passes are the ordinary kernels', and Newton and the diagnostics work on it as they are.
"""

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.local import LocalSource
from fastmle.families.linear import Linear
from fastmle.families.losses import stated
from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.moves import Moves
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Loss, Request, Sums
from fastmle.passes.threads import in_shares
from fastmle.profiles.risk_sets import RiskSets
from fastmle.profiles.sets import Sets, SetSums
from fastmle.profiles.sorting import Sorting


def _given(eta: Any, y: Any) -> tuple[Any, ...]:
    """A row loss whose slope comes as y, and whose curvature as the offset."""
    return 0 * eta, y, eta


def derivatives(X: np.ndarray, found: SetSums, hessian: bool = True) -> Sums:
    """Sum the loss, gradient and any Hessian from `found`, in the places of (1, x)."""
    p, kind = X.shape[1], Kind.HESSIAN if hessian else Kind.GRADIENT
    block = Block(Design.of(X), {"y": found.slopes, "offset": found.curvatures})
    sums = run.sums(block, Request(kind, Loss(stated(_given)), np.zeros(p + 1), np.zeros(p)))
    gram = sums.gram + np.pad(found.correction, [(1, 0), (1, 0)]) if hessian else sums.gram
    return sums._replace(loss=found.loss + sums.loss, gram=gram)


def less_pivots(X: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Subtract each block's middle row, its pivot, from its rows in place. Returns the pivots.

    A mix of the columns is then 0 just if no set tells it apart, and the sums do not cancel.
    """
    pivots = X[(edges[:-1] + edges[1:]) // 2]

    def subtract(start: int, stop: int) -> None:
        for some in chunks(stop - start, 4096):
            rows = slice(start + some.start, start + some.stop)
            first, last = edges.searchsorted([rows.start, rows.stop - 1], "right") - 1
            counts = np.diff(edges[first : last + 2].clip(rows.start, rows.stop))
            X[rows] -= (
                pivots[first] if first == last else pivots[first : last + 1].repeat(counts, 0)
            )

    in_shares(subtract, len(X))
    return pivots


def sorted_source(source: LocalSource, sorting: Sorting) -> LocalSource:
    p = source.example.n_columns
    X = sorting.columns(source)[: sorting.n_kept * p].reshape(sorting.n_kept, p)
    vectors = {name: sorting.vector(values) for name, values in source.vectors.items()}
    return LocalSource.of(Design.of(X), vectors, names=source.names, meter=source.meter)


@dataclass(frozen=True, kw_only=True)
class Conditional(Objective):
    """A partial likelihood. Its source has the sets' rows in their order, each less its block's
    pivot."""

    sets: Sets = field(repr=False)
    pivots: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, plain: Objective, source: LocalSource, sets: Sets) -> Self:
        """Build the objective on `source`, which is a sorted copy and is overwritten."""
        source = replace(source, vectors={**source.vectors, "y": sets.is_event.view(np.uint8)})
        pivots = less_pivots(np.asarray(source.example.dense), sets.edges)
        sizes = np.sqrt(np.einsum("i,ij,ij->j", np.diff(sets.edges), pivots, pivots))
        noise = plain.noise + np.append(0.0, np.maximum(plain.rounding, 1e-13) * sizes)
        own: Any = {member.name: getattr(plain, member.name) for member in fields(Objective)}
        own |= {"source": source, "noise": noise, "may_narrow": False, "hessian_cost": 1.0}
        own["saturated"] = plain.weight_scale * sets.saturated
        return cls(**own, sets=sets, pivots=pivots)

    @property
    def X(self) -> np.ndarray:
        return np.asarray(self.source.example.dense)

    @cached_property
    def _whitened(self) -> np.ndarray:
        """X under any whitening. The correction is subtracted, so it too needs those digits."""
        whitening = self.coordinates.whitening
        return self.X if whitening is None else self.X @ whitening[1:, 1:].T

    def _products(self, X: np.ndarray, full: np.ndarray, with_offset: bool = True) -> np.ndarray:
        offset = self.source.offset if with_offset else None  # type: ignore[attr-defined]
        if not full.any():
            return np.zeros(len(X)) if offset is None else offset.astype(np.float64)
        block = Block(Design.of(X), {} if offset is None else {"offset": offset})
        return run.each_row(block, Request(Kind.EACH_ETA, None, full, np.zeros(X.shape[1])))

    def eta(self, centred: np.ndarray) -> np.ndarray:
        """Give each row's eta, less the eta of its block's pivot."""
        return self._products(self.X, centred)

    def sums(self, params: np.ndarray, hessian: bool) -> Sums:
        X = self._whitened
        eta = self._products(X, self.coordinates.padded(params))
        if not math.isfinite(eta.sum()):
            return Sums(math.inf, *np.zeros((3, 0)))
        self.source.meter.add(len(X))
        return derivatives(X, self.sets.sums(X if hessian else X[:, :0].copy(), eta), hessian)

    def thinned(self, step: int) -> Self:
        """Return the objective on every `step`-th row. The sets must be risk sets."""
        source, rows = self.source, slice(None, None, step)
        assert isinstance(source, LocalSource)
        assert isinstance(self.sets, RiskSets)
        sets, sorting = self.sets.split(None, rows)
        few = LocalSource.of(Design.of(self.X[rows]), source.vectors_at(rows), meter=source.meter)
        return self.of(self, sorted_source(few, sorting), sets)

    def least_squares(self, coordinates: Coordinates) -> Objective:
        own = {member.name: getattr(self, member.name) for member in fields(Objective)}
        return Objective(**own).least_squares(coordinates)

    def constant_mixes(self, null: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """Keep the aliases that have one value in all blocks, as mixes of (1, x) that give 0. The
        baselines have taken up the others."""
        values = null[:, 1:] @ self.pivots.T
        is_constant = np.ptp(values, axis=1) <= 1e-6 * np.abs(null) @ norms / self.n_rows**0.5
        return np.column_stack([-values[:, 0], null[:, 1:]])[is_constant]

    def of_scores(self, params: np.ndarray) -> tuple[Objective, np.ndarray]:
        """A linear objective whose columns are the scores, and whose residuals are all 1."""
        source, X = self.source, self._whitened
        assert isinstance(source, LocalSource)
        scores = self.sets.scores(X, self._products(X, self.coordinates.padded(params)))
        scores /= 1.0 if source.weights is None else source.weights[:, None]
        vectors = {name: vector for name, vector in source.vectors.items() if name != "offset"}
        source = LocalSource.of(Design.of(scores), vectors | {"y": np.full(len(X), -1.0)})
        plain = Coordinates(self.coordinates.shift, self.coordinates.free)
        return Objective(Linear(), source, plain, weight_scale=self.weight_scale), 0 * params

    def demean(self, weights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Centre the columns in each block. See `rowwise.Demean`."""
        firsts, sizes = self.sets.edges[:-1], np.diff(self.sets.edges)
        totals = np.add.reduceat(weights, firsts).clip(min=1e-300)
        for some in chunks(self.X.shape[1], 4):
            columns = self.X[:, some]
            means = np.add.reduceat(columns * weights[:, None], firsts) / totals[:, None]
            columns -= means.repeat(sizes, axis=0)
        return slopes

    # For separation. Along a direction that puts no row ahead of an event that it is compared
    # with, the likelihood rises for ever. In the limit, only rows that move alike are compared.

    def _alike(self, moves: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
        """Group each block's rows where their moves have no gap over `least`. Also returns the gaps
        between the groups."""
        blocks = np.arange(len(self.pivots)).repeat(np.diff(self.sets.edges))
        order, groups = np.lexsort([moves, blocks]), np.empty(len(moves), np.int32)
        gaps, is_next = np.diff(moves[order]), np.diff(blocks) > 0
        groups[order] = np.append(0, np.cumsum(is_next | (gaps > least)))
        return groups, gaps[~is_next & (gaps > least)]

    def moves(
        self, centred: np.ndarray, direction: np.ndarray, least: float, logit: float = 0.0
    ) -> Moves:
        moves = self._products(self.X, direction, with_offset=False)
        reach, against = float(np.abs(moves).max()), self.sets.against(moves)
        gaps = self._alike(moves, least)[1] if against <= least else moves[:0]
        push = (logit + np.ptp(self.eta(centred))) / gaps.min() if len(gaps) else 0.0
        return Moves(len(gaps), 0.0, reach, against, against, float(push))

    def without_moved(self, direction: np.ndarray, least: float) -> Self:
        moves = self._products(self.X, direction, with_offset=False)
        sets, sorting = self.sets.split(self._alike(moves, least)[0])
        assert isinstance(self.source, LocalSource)
        found = self.of(self, sorted_source(self.source, sorting), sets)
        return replace(found, saturated=self.saturated, grains=None)
