"""Find the directions of the parameters whose noise a sandwich cannot see.

If the other rows do not determine some mix of the parameters, one row or cluster alone does. The
fit then makes its score 0, whatever its noise was. These are the mixes that a jackknife could not
estimate (MacKinnon, Nielsen and Webb 2023, "Leverage, influence, and the jackknife in clustered
regression models").

Every function returns rows of directions, in the solver's coordinates, with a curvature of 1.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.clusters import Way
from fastmle.data.sources.local import LocalSource
from fastmle.inference.covariance import Information, evaluated, factorised
from fastmle.inference.rowwise import (
    Demean,
    Derivatives,
    Leverages,
    reweighed,
    weights_of,
)
from fastmle.objective.objective import Objective
from fastmle.objective.point import FLOAT64_GRAM_ERROR
from fastmle.passes.block import Block

# If a sample of this many rows determines every direction many times over, so do all the rows.
_SAMPLED_ROWS = 20_000
# A direction that keeps under this share of its curvature has none but for rounding.
_NOTHING_LEFT = 1e-9
# Shares of the usual squared residual that count as close to 0, and as 0 but for rounding.
_SMALL_RESIDUAL, _NO_RESIDUAL = 1e-6, 1e-14
# Up to five rows with the same y show no more noise than one. Many, as in a control group with no
# events, do show that there is little.
_FEW_ROWS_LEVERAGE = 0.19


def _hessian(objective: Objective, params: np.ndarray) -> np.ndarray:
    return objective.weight_scale * objective.restrict(objective.sums(params, hessian=True).gram)


def _lost(at: Information, hessian: np.ndarray) -> np.ndarray:
    """The directions in which the Hessian of some of the rows has no curvature."""
    root = at.cholesky.root
    values, vectors = np.linalg.eigh(root @ hessian @ root.T)
    limit = max(_NOTHING_LEFT, 1e-15 * at.cholesky.amplification**2)
    return np.asarray(vectors[:, values < min(limit, 1e-4)].T @ root)


class FittedExactly(NamedTuple):
    """Marks the rows that have no residual because the fit must pass through them."""

    derivatives: Derivatives
    leverages: Leverages
    usual: float  # A row's squared residual, on average.
    most_residual: float  # A share of `usual`, for rows whose leverage is not 1.
    least_leverage: float

    @classmethod
    def at(
        cls, at: Information, usual: float, replicated: bool, least_leverage: float
    ) -> "FittedExactly":
        objective, params, cholesky = at
        # A large fit that takes several steps stops short of rounding level.
        is_exact = objective.has_constant_hessian or objective.n_rows <= 100_000
        leverages = Leverages.at(objective, cholesky.params, cholesky.root, replicated)
        most_residual = _NO_RESIDUAL if is_exact else _SMALL_RESIDUAL**1.5
        return cls(
            Derivatives.at(objective, params), leverages, usual, most_residual, least_leverage
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def others(self, block: Block) -> np.ndarray:
        """Mask the rows that are not fitted exactly."""
        curvatures, slopes = self.derivatives(block)
        squares = slopes**2 / (curvatures * (weights_of(block) if self.leverages.replicated else 1))
        mask = np.ones(block.n_rows, bool)
        if len(rows := np.flatnonzero(squares <= _SMALL_RESIDUAL * self.usual)):
            leverages = self.leverages(Block(block.design.keep(rows), block.vectors_at(rows)))
            is_zero = squares[rows] < self.most_residual * self.usual
            is_alone = leverages > max(0.999, self.least_leverage)
            mask[rows] = ~(is_alone | (is_zero & (leverages > self.least_leverage)))
        return mask


def _marks(way: Way | None, power: int, block: Block) -> np.ndarray:
    """A power of a number between 1 and 2, which differs for every cluster, or else row."""
    count, rng = way.n_codes if way else block.n_rows, np.random.default_rng(0)
    marks = (1 + (rng.permutation(count) + rng.random(count) / 2) / count) ** power
    return np.asarray(marks[block.vectors[way.name]] if way else marks)


def _within_one(objective: Objective, params: np.ndarray, way: Way | None) -> np.ndarray | None:
    """The directions that move the rows of just one cluster, or None if some move no row.

    Hessians whose weights are multiplied by a mark and by its square give the mark's mean and
    variance over the rows that a direction moves. A direction in one cluster is an eigenvector of
    the first, with no variance. So three passes serve for any number of clusters.
    """
    cholesky = factorised(_hessian(objective, params))
    if (rounding := FLOAT64_GRAM_ERROR * cholesky.amplification**2) > 1e-4:
        return None
    first, second = (
        _hessian(reweighed(objective, partial(_marks, way, power)), params) for power in (1, 2)
    )
    means, vectors = np.linalg.eigh(cholesky.root @ first @ cholesky.root.T)
    directions = vectors.T @ cholesky.root
    variances = np.vecdot(directions @ second, directions) - means**2
    return np.asarray(directions[np.abs(variances) < 10 * rounding])


def _sample(objective: Objective) -> Objective | None:
    if objective.n_rows <= 2 * _SAMPLED_ROWS:
        return None
    return objective.sample(_SAMPLED_ROWS, np.random.default_rng(0))


def on_one_cluster(at: Information, way: Way | None) -> np.ndarray:
    objective, params, _ = at
    if way and (sample := _sample(objective)):
        found = _within_one(sample, params, way)
        if found is not None and not len(found):
            return found
    found = _within_one(objective, params, way)
    return np.zeros((0, objective.size)) if found is None else found


def on_one_row(at: Information, usual: float, replicated: bool) -> np.ndarray:
    if (
        at.objective.family.predictors or not at.objective.family.has_one_mean
    ):  # The family's rows have no single leverage.
        return on_one_cluster(at, None)
    exact = FittedExactly.at(at, usual, replicated, _FEW_ROWS_LEVERAGE)
    return _lost(at, _hessian(reweighed(at.objective, exact.others), at.params))


# With absorbed effects. Demeaning spreads a column that is 0 outside one cluster over the others.
# So each suspect is left out, and the columns are demeaned again.


class _Rows(NamedTuple):
    """All the rows of a fit with absorbed effects, or a sample of them."""

    block: Block
    curvatures: np.ndarray
    whitening: np.ndarray  # With the curvatures, it makes the columns' Gram matrix about I.

    @classmethod
    def of(cls, at: Information, sample: Objective | None) -> "_Rows":
        objective, params, cholesky = at
        source = (sample or objective).source
        assert isinstance(source, LocalSource)
        (block,) = source.chunks() if sample else source.blocks()
        scale = objective.weight_scale * objective.n_rows / block.n_rows
        whitening = objective.coordinates.centred(cholesky.root)[:, 1:].T * scale**0.5
        return cls(block, Derivatives.at(objective, params)(block)[0], whitening)

    def whitened(self, rows: slice | np.ndarray) -> np.ndarray:
        columns = np.asarray(self.block.design.dense)[rows]
        return np.asarray(columns @ self.whitening * np.sqrt(self.curvatures[rows, None]))

    def pieces(self) -> Iterator[np.ndarray]:
        length = 1 + 2**18 // len(self.whitening)
        return map(self.whitened, chunks(self.block.n_rows, length))

    def leverages(self) -> np.ndarray:
        return np.concatenate([np.vecdot(piece, piece) for piece in self.pieces()])

    def is_representative(self) -> bool:
        return bool(np.linalg.eigvalsh(sum(z.T @ z for z in self.pieces()))[0] > 0.5)

    def suspects(self, way: Way) -> list[int]:
        """The clusters that hold much more of some direction's curvature than of the whole.

        A column that is 0 outside a cluster keeps about 1 - that cluster's weight there.
        """
        codes = self.block.vectors[way.name]
        weights = np.bincount(codes, self.curvatures) / self.curvatures.sum()
        limits = np.minimum(0.3 * (1 - weights), 0.05 + 3 * weights)
        clusters = np.flatnonzero(np.bincount(codes, self.leverages()) > limits).tolist()
        if not clusters:
            return []
        order, starts = np.argsort(codes, kind="stable"), np.append(0, np.bincount(codes).cumsum())

        def largest_share(cluster: int) -> float:
            """A close upper bound: the 4-norm of the eigenvalues of its Gram matrix."""
            z = self.whitened(order[starts[cluster] : starts[cluster + 1]])
            gram = z.T @ z if len(z) > z.shape[1] else z @ z.T
            return float(np.linalg.norm(gram @ gram)) ** 0.5

        return [cluster for cluster in clusters if largest_share(cluster) > limits[cluster]]


def _bisect(
    lost_without: Callable[[Sequence[int]], np.ndarray], clusters: Sequence[int]
) -> Iterator[np.ndarray]:
    """Yield the directions lost without each cluster. Most often none is lost without them all."""
    if len(clusters) and len(lost := lost_without(clusters)):
        if len(clusters) == 1:
            yield lost
        else:
            yield from _bisect(lost_without, clusters[::2])
            yield from _bisect(lost_without, clusters[1::2])


def _by_least_squares(
    objective: Objective, demean: Demean, ways: Sequence[Way]
) -> tuple[Information, Sequence[Way]]:
    """Switch to least squares: rows compared within sets have no curvature, so weights stand in."""
    plain = objective.least_squares(objective.coordinates)
    if not ways:
        source = plain.source.with_made("row", lambda source: np.arange(source.n_rows))
        plain, ways = replace(plain, source=source), [Way("row", plain.n_rows)]
    assert isinstance(plain.source, LocalSource)
    demean(weights := weights_of(*plain.source.blocks()), weights)
    return evaluated(plain, np.zeros(plain.size)), ways


def beside_effects(
    at: Information, demean: Demean, ways: Sequence[Way], usual: float, replicated: bool
) -> np.ndarray:
    """Find the unmeasured directions of a fit with absorbed effects. This leaves the columns
    demeaned under other weights, so it must come last."""
    found = [np.zeros((0, at.objective.size))]
    if at.objective.family.is_conditional:
        at, ways = _by_least_squares(at.objective, demean, ways)
    if sample := _sample(at.objective):
        rows = _Rows.of(at, sample)
        has_suspects = any(map(rows.suspects, ways)) if ways else rows.leverages().max() > 0.05
        if rows.is_representative() and not has_suspects:
            return found[0]
    rows = _Rows.of(at, None)

    def lost_but_for(kept: np.ndarray) -> np.ndarray:
        rest = rows._replace(curvatures=rows.curvatures * kept)
        demean(rest.curvatures, np.zeros(len(kept)))
        values, vectors = np.linalg.eigh(sum(z.T @ z for z in rest.pieces()))
        return np.asarray(vectors[:, values < _NOTHING_LEFT].T @ at.cholesky.root)

    def lost_without(way: Way, clusters: Sequence[int]) -> np.ndarray:
        return lost_but_for(~np.isin(rows.block.vectors[way.name], clusters))

    if not ways:
        # The effects take a part of a row's leverage, which may be most of it.
        others = FittedExactly.at(at, usual, replicated, 1e-3).others
        return found[0] if (kept := others(rows.block)).all() else lost_but_for(kept)
    for way, clusters in [(way, rows.suspects(way)) for way in ways]:
        found += _bisect(partial(lost_without, way), clusters)
    return np.vstack(found)
