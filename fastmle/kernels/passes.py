"""Run a fused pass over a Block, and add its partial sums in a fixed order."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastmle.kernels import arguments as kinds
from fastmle.kernels import row_major
from fastmle.kernels.arguments import Task
from fastmle.kernels.block import Block
from fastmle.kernels.collect import collect
from fastmle.kernels.workspace import Workspace

_NOTHING = np.zeros((0, 0))
_UNTILED = (kinds.GRADIENT, kinds.PRODUCT, kinds.EACH_ETA, kinds.EACH_LOSS)
_SPARSE = (*_UNTILED, kinds.HESSIAN, kinds.SCORES, kinds.DIAGONAL)


class Request(NamedTuple):
    """A pass of some `kind` over the rows `whitening @ (1, x - shift)`. See `Task`."""

    kind: int
    family: int
    params: np.ndarray
    shift: np.ndarray  # 0 for sparse columns.
    whitening: np.ndarray | None = None
    limits: np.ndarray | None = None
    replicated: bool = False
    n_clusters: int = 0
    direction: np.ndarray | None = None


class Sums(NamedTuple):
    loss: float  # Not finite if any sum is not.
    gradient: np.ndarray  # For EXACT, as Fractions.
    gram: np.ndarray  # For CLUSTER_SCORES, one row for each cluster. For DIAGONAL, just that.
    extent: np.ndarray

    def plus(self, other: "Sums") -> "Sums":
        extent = np.maximum(self.extent, other.extent)
        return Sums(
            self.loss + other.loss, self.gradient + other.gradient, self.gram + other.gram, extent
        )


def _run(block: Block, request: Request) -> tuple[Workspace, np.ndarray | None]:
    """The finished workspace and, if a sparse part was summed apart, the dense part's places."""
    kind, design = request.kind, block.design
    whitening = _NOTHING if request.whitening is None else np.array(request.whitening, order="C")
    limits = _NOTHING if request.limits is None else np.array(request.limits, order="C")
    expand = kind not in _SPARSE or bool(whitening.size or limits.size)
    tiled = expand or kind not in _UNTILED
    given = [request.params] if request.direction is None else [request.params, request.direction]
    vectors = params = np.array(given, np.float64)
    bias, places = np.zeros_like(request.shift) if kind == kinds.EXACT else -request.shift, None
    if design.sparse:
        bias = bias[design.places]
        if not expand:
            places = np.append(0, design.places + 1)
            params = vectors.take(places, axis=1)
    coef = (
        params
        if tiled or not design.row_major
        else np.array([row_major.by_chunk(v[1:]) for v in params])
    )

    # On a small problem, setting up takes longer than the pass, so Newton's workspace is kept.
    size, plain = params.shape[1], kind == kinds.HESSIAN and not expand
    workspace = block.workspaces.get(kind) if plain else None
    workspace = workspace or Workspace(block, kind, size, tiled, expand, request.n_clusters)
    if plain and workspace.n_blocks == 1 and design.n_columns < 100:
        block.workspaces[kind] = workspace
    task = Task(
        kind, request.family, bias, whitening, params, coef, limits, request.replicated, tiled
    )
    workspace.run(task, vectors)
    return workspace, places


def each_row(block: Block, request: Request) -> np.ndarray:
    return _run(block, request)[0].results.each[: block.n_rows]


def sums(block: Block, request: Request) -> Sums:
    (workspace, places), kind = _run(block, request), request.kind
    results, size = workspace.results, len(request.params if places is None else places)
    gradient, extent = np.zeros(size), np.zeros(size)
    gram = np.zeros((size, size)) if kind in kinds.WITH_GRAM else _NOTHING
    loss = collect(results, gradient, gram, extent)
    if kind == kinds.EXACT:
        gradient = _centre_exactly(results.table, request.shift)
    elif kind == kinds.DIAGONAL:
        gram = results.table[:, :size].sum(axis=(0, 2))
    elif kind == kinds.CLUSTER_SCORES:
        gram = results.table[0]
        for table in results.table[1:]:
            gram += table
    elif kind in _UNTILED and block.design.row_major:
        gradient[1:] += row_major.by_column(results.chunked_gradient.sum(axis=0), size - 1)
        loss += 0.0 * gradient.sum()
    dense = Sums(float(loss), gradient, gram, extent)
    return dense if places is None else _with_sparse(dense, places, workspace, len(request.params))


def _with_sparse(dense: Sums, places: np.ndarray, workspace: Workspace, size: int) -> Sums:
    by_slot, cross = workspace.sparse_sums
    gradient, gram, extent = by_slot[:, 0, :size].sum(axis=0), _NOTHING, dense.extent
    gradient[places] = dense.gradient
    if not dense.gram.size:
        return Sums(dense.loss, gradient, gram, extent)
    gram, extent = by_slot[:, 1, :size].sum(axis=0), by_slot[:, 2, :size].max(axis=0)
    extent[places], loss = dense.extent, dense.loss + 0.0 * gram.sum()
    if dense.gram.ndim == 1:
        gram[places] = dense.gram
    else:
        half, diagonal = cross[:, :size, :size].sum(axis=0), gram
        gram = half + half.T
        gram[np.diag_indices(size)] += diagonal
        gram[np.ix_(places, places)] = dense.gram
    return Sums(loss, gradient, gram, extent)


def _centre_exactly(table: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Subtracting the shift in the kernel would round, so the exact sums are centred here."""
    totals = []
    for parts in table.swapaxes(0, 1).reshape(table.shape[1], -1).tolist():
        high = math.fsum(parts)
        totals.append(Fraction(high) + Fraction(math.fsum([*parts, -high])))
    centred = (total - Fraction(c) * totals[0] for total, c in zip(totals[1:], shift, strict=True))
    return np.array([totals[0], *centred])
