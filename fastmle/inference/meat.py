"""A sandwich's meat: the sum of the outer products of the rows' scores, or of the clusters'."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.clusters import Way
from fastmle.data.sources.local import LocalSource
from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import as_index
from fastmle.objective.objective import Objective
from fastmle.passes.block import Block
from fastmle.passes.request import Groups, Request

# Rows' scores are written out this many values at a time.
_MOST_VALUES = 2**16
# The clusters' scores that are held at a time: this many, or two for each cluster.
_MOST_SCORES = 2**20


class _OrdinalScores(NamedTuple):
    """Ordinal scores. A row's is the sum of its two halves' and its level's barrier's."""

    request: Request
    by_level: np.ndarray  # The barrier's score for each level, in the last places.
    replicated: bool = False

    def of_groups(self, source: LocalSource) -> np.ndarray:
        assert self.request.groups is not None
        name, table = self.request.groups.name, source.sums(self.request).gram
        for block in replace(source, view=None).chunks():
            weights = 1.0 if block.weights is None else block.weights[:, None]
            scores = weights * self.by_level[block.y.astype(np.intp)]
            np.add.at(table[:, table.shape[1] - scores.shape[1] :], block.vectors[name], scores)
        return table

    def meat_of_rows(self, source: LocalSource) -> np.ndarray:
        size = len(self.request.params)
        meat = np.zeros((size, size))
        for whole in replace(source, view=None).chunks():
            for rows in chunks(whole.n_rows, max(64, _MOST_VALUES // size)):
                block: Block = whole.slice(rows.start, rows.stop)
                vectors = {**block.vectors, "row": np.arange(block.n_rows)}
                each = self._replace(
                    request=self.request._replace(groups=Groups("row", block.n_rows))
                )
                scores = each.of_groups(LocalSource.of(block.design, vectors, view=source.view))
                if self.replicated and block.weights is not None:
                    scores /= np.sqrt(np.where(block.weights > 0, block.weights, 1.0))[:, None]
                meat += scores.T @ scores
        return meat


def _ordinal_scores(
    objective: Objective, params: np.ndarray, groups: Groups | None
) -> _OrdinalScores:
    barrier, coordinates = objective.barrier, objective.coordinates
    assert barrier is not None
    slopes = barrier.terms(coordinates.centred(params), objective.separating)[1]
    rows = coordinates.pulled_back(barrier.spread(np.diag(slopes), coordinates.size))
    # A whitening is lower triangular, so it keeps these in the last places.
    by_level = np.pad(coordinates.padded(rows)[:, -len(slopes) :], [(1, 1), (0, 0)])
    return _OrdinalScores(objective.request(Kind.CLUSTER_SCORES, params, groups=groups), by_level)


def _group_sums(request: Request, source: LocalSource) -> np.ndarray:
    return source.sums(request).gram


def _within(
    function: Callable[[LocalSource], Any], name: str, some: slice, source: LocalSource
) -> Any:
    """Apply `function` to the rows of some clusters, which are renumbered from 0."""
    codes = source.vectors[name][:]
    if not (mask := (some.start <= codes) & (codes < some.stop)).any():
        return 0.0
    source = source.where(mask)
    codes = np.subtract(source.vectors[name][:], some.start, dtype=np.int64)
    return function(replace(source, vectors={**source.vectors, name: codes}))


def cluster_scores(objective: Objective, params: np.ndarray, way: Way) -> Iterator[np.ndarray]:
    """Yield the clusters' total scores, in the order of their codes. With many clusters, take a
    share of them at a time, and read only those rows."""
    size, free = objective.coordinates.size, objective.coordinates.free
    for some in chunks(way.n_codes, max(_MOST_SCORES, 2 * way.n_codes, size) // size):
        groups = Groups(way.name, some.stop - some.start)
        function: Callable[[LocalSource], Any] = (
            _ordinal_scores(objective, params, groups).of_groups
            if objective.barrier
            else partial(_group_sums, objective.request(Kind.CLUSTER_SCORES, params, groups=groups))
        )
        if groups.n_groups < way.n_codes:
            function = partial(_within, function, way.name, some)
        scores = objective.source.total(function, np.add)
        yield np.broadcast_to(scores, (groups.n_groups, size))[:, as_index(free)]


def cluster_meat(objective: Objective, params: np.ndarray, way: Way) -> np.ndarray:
    return np.asarray(sum(scores.T @ scores for scores in cluster_scores(objective, params, way)))


def row_meat(objective: Objective, params: np.ndarray, replicated: bool) -> np.ndarray:
    if objective.barrier:
        scores = _ordinal_scores(objective, params, None)._replace(replicated=replicated)
        return objective.restrict(objective.source.total(scores.meat_of_rows, np.add))
    request = objective.request(Kind.SCORES, params, replicated=replicated)
    return objective.restrict(objective.source.sums(request).gram)
