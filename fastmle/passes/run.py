"""Run a fused pass over a Block, and add its partial sums in a fixed order."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from fastmle.kernels.arguments import Task
from fastmle.kernels.collect import collect
from fastmle.kernels.kinds import (
    CURVATURE_IS_EXPECTED,
    OVER_LEVERAGE,
    SUMS_BY_GROUP,
    SUMS_EXACTLY,
    SUMS_GRAM,
    SUMS_SQUARES,
    WHOLE_ROWS,
    Kind,
)
from fastmle.kernels.losses import softmax
from fastmle.kernels.losses.likelihoods import TILE_FUNCTIONS
from fastmle.kernels.readers import row_major
from fastmle.kernels.sums.double_double import add_exact
from fastmle.kernels.sums.scores import add_by_group, find_squared_norms, weigh_by_squared_score
from fastmle.passes.block import Block
from fastmle.passes.request import Request, Sums
from fastmle.passes.workspace import Workspace

_NONE, _NOTHING = np.zeros(0), np.zeros((0, 0))
# Each column that is made apart takes a float for every row.
_MOST_MADE = 64
_STAGES = {
    Kind.SCORES: weigh_by_squared_score,
    Kind.JACKKNIFE: weigh_by_squared_score,
    Kind.SPARSE_JACKKNIFE: weigh_by_squared_score,
    Kind.CLUSTER_SCORES: add_by_group,
    Kind.EXACT: add_exact,
    Kind.EACH_SQUARED_NORM: find_squared_norms,
}


def _run(block: Block, request: Request) -> tuple[Workspace, Task, np.ndarray | None]:
    """The finished workspace and, if a sparse part was summed apart, the dense part's places."""
    kind = request.kind | CURVATURE_IS_EXPECTED * request.expected
    design, width = block.design, len(request.shift) + 1
    whitening = _NOTHING if request.whitening is None else np.array(request.whitening, order="C")
    separating = _NOTHING
    if request.separating is not None:
        separating = np.array(request.separating, order="C").reshape(-1, width)
    expand = bool(kind & WHOLE_ROWS or whitening.size)
    tiled = expand or bool(kind & (SUMS_SQUARES | SUMS_BY_GROUP) or separating.size)
    given = [request.params] if request.direction is None else [request.params, request.direction]
    vectors = params = np.array(given, np.float64).reshape(-1, width)
    bias, places = np.zeros_like(request.shift) if kind & SUMS_EXACTLY else -request.shift, None
    if design.sparse:
        bias = bias[design.places]
        if not expand:
            places = np.append(0, design.places + 1)
            params = vectors.take(places, axis=1)
            if separating.size:
                vectors, separating = np.vstack([vectors, separating]), separating.take(places, 1)
    coef = params if tiled or not design.row_major else row_major.by_chunk(params[:, 1:])
    loss, stage, n_predictors = request.loss, _STAGES.get(request.kind), request.n_predictors
    task = Task(
        kind=kind,
        likelihood=TILE_FUNCTIONS[loss.name].address if loss else 0,
        family_parameters=np.array(loss.parameters, np.float64)
        if loss and loss.parameters
        else _NONE,
        stage=stage.address if stage else 0,
        n_predictors=n_predictors,
        n_outputs=softmax.count_outputs(kind, n_predictors),
        bias=bias,
        whitening=whitening,
        params=params,
        chunked_coef=coef,
        separating=separating,
        replicated=request.replicated,
        tiled=tiled,
    )

    # On a small problem, setting up takes longer than the pass, so Newton's workspace is kept.
    plain = kind == Kind.HESSIAN and not (expand or separating.size)
    workspace = block.workspaces.get(n_predictors) if plain else None
    workspace = workspace or Workspace(block, task, expand, request.groups)
    if plain and workspace.n_blocks == 1 and len(request.params) <= 100:
        block.workspaces[n_predictors] = workspace
    workspace.run(task, vectors, request.form)
    return workspace, task, places


def _with_sparse_uncentred(request: Request, dense_places: np.ndarray) -> Request:
    """New rows may hold a column sparsely that the fit centred. Its shift joins the intercept."""
    moved = request.shift.copy()
    moved[dense_places] = 0.0

    def folded(matrix: np.ndarray) -> np.ndarray:
        rows = np.array(matrix, np.float64).reshape(-1, len(moved) + 1)
        rows[:, 0] -= rows[:, 1:] @ moved
        return rows.reshape(matrix.shape)

    whitening = None if request.whitening is None else folded(request.whitening)
    return request._replace(params=folded(request.params), whitening=whitening)


def each_row(block: Block, request: Request) -> np.ndarray:
    """One value a row or, with several predictors, one column for each."""
    if block.design.sparse and request.shift.any():
        request = _with_sparse_uncentred(request, block.design.places)
    each = _run(block, request)[0].results.each[:, : block.n_rows]
    return each[0] if len(each) == 1 else each.T


def _by_output(partial: np.ndarray, task: Task) -> np.ndarray:
    return partial.reshape(len(partial) // task.n_outputs, task.n_outputs, *partial.shape[1:])


def _whitened_apart(block: Block, request: Request, changed: np.ndarray) -> Sums:
    """Make the few columns that a whitening changes first, so that the rest stay sparse."""
    assert request.whitening is not None
    width, count = len(request.whitening), request.n_predictors
    making = Request(Kind.EACH_ETA, None, request.whitening[changed].ravel(), request.shift)
    made = np.atleast_2d(each_row(Block(block.design), making).T)
    places = np.arange(width)
    places[changed] = width + np.arange(len(changed))

    def widened(vectors: Any, to: np.ndarray = places) -> Any:
        if vectors is None:
            return None
        rows = np.zeros((vectors.size // width, width + len(changed)))
        rows[:, to] = vectors.reshape(-1, width)
        return rows.reshape(*vectors.shape[:-1], -1)

    wider = request._replace(
        params=widened(request.params),
        shift=np.append(request.shift, np.zeros(len(changed))),
        whitening=None,
        separating=widened(request.separating, np.arange(width)),
        direction=widened(request.direction),
    )
    loss, gradient, gram, extent = sums(
        Block(block.design.with_columns([*made]), block.vectors), wider
    )
    kept = (places + (width + len(changed)) * np.arange(count)[:, None]).ravel()
    if gram.size:
        gram = gram[np.ix_(kept, kept)] if request.kind & SUMS_GRAM else gram[..., kept]
    return Sums(loss, gradient[kept], gram, extent[kept])


def _few_changed(block: Block, request: Request) -> np.ndarray | None:
    whitening = request.whitening
    if whitening is None or request.kind & WHOLE_ROWS or block.runs is not None:
        return None
    if not block.design.is_mostly_sparse:
        return None
    # A row of zeros belongs to a fixed parameter, whose sums nobody reads.
    changed = np.flatnonzero(np.count_nonzero(whitening, axis=1) > (whitening.diagonal() == 1))
    return changed if 0 < len(changed) <= _MOST_MADE else None


def sums(block: Block, request: Request) -> Sums:
    if (changed := _few_changed(block, request)) is not None:
        return _whitened_apart(block, request, changed)
    (workspace, task, places), kind = _run(block, request), request.kind
    results, size, count = workspace.results, task.params.shape[1], task.n_predictors
    gradient, extent = np.zeros((task.n_outputs, size)), np.zeros(size)
    side = size if kind & SUMS_GRAM else 0
    gram = np.zeros((task.n_outputs, side, side))
    loss = collect(results, gradient, gram, extent)
    if kind & SUMS_EXACTLY:
        gradient = _centre_exactly(results.table, request.shift)[None]
    elif kind & SUMS_SQUARES and not side:
        gram = _by_output(results.table, task)[:, :, :size].sum(axis=(0, 3))
    elif kind & SUMS_BY_GROUP:
        gram, *others = _by_output(results.table, task)
        for table in others:
            gram += table
    elif not task.tiled and block.design.row_major:
        chunked = _by_output(results.chunked_gradient, task).sum(axis=0)
        gradient[:, 1:] += row_major.by_column(chunked, size - 1)
        loss += 0.0 * gradient.sum()
    if places is not None:
        dense = Sums(loss, gradient, gram, extent)
        loss, gradient, gram, extent = _with_sparse(dense, places, workspace, task, request)
    if kind & OVER_LEVERAGE:
        extent = np.full_like(extent, results.table[:, 0].max())

    if count == 1:
        return Sums(float(loss), gradient[0], gram[0], extent)
    gram = softmax.assemble(kind, gram, count) if side else np.concatenate(gram, axis=-1)
    return Sums(float(loss), gradient[:count].ravel(), gram, np.tile(extent, count))


def _with_sparse(
    dense: Sums, places: np.ndarray, workspace: Workspace, task: Task, request: Request
) -> Sums:
    size = len(request.shift) + 1
    if task.kind & SUMS_BY_GROUP:
        table = dense.gram[..., len(places) :][..., :size]
        table[..., places] = dense.gram[..., : len(places)]
        return Sums(dense.loss, np.zeros((len(table), size)), table, np.zeros(size))
    by_slot, cross = (_by_output(partial, task) for partial in workspace.sparse_sums)
    gradient = by_slot[:, :, 0, :size].sum(axis=0)
    gradient[:, places] = dense.gradient
    if not dense.gram.size:
        return dense._replace(gradient=gradient)
    gram, extent = by_slot[:, :, 1, :size].sum(axis=0), by_slot[:, 0, 2, :size].max(axis=0)
    extent[places], loss = dense.extent, dense.loss + 0.0 * gram.sum()
    if not task.kind & SUMS_GRAM:
        gram[:, places] = dense.gram
    else:
        half, diagonal = cross[:, :, :size, :size].sum(axis=0), gram
        gram = half + half.swapaxes(1, 2)
        gram[:, *np.diag_indices(size)] += diagonal
        gram[:, *np.ix_(places, places)] = dense.gram
    return Sums(loss, gradient, gram, extent)


def _centre_exactly(table: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Subtracting the shift in the kernel would round, so the exact sums are centred here."""
    totals = []
    for parts in table.swapaxes(0, 1).reshape(table.shape[1], -1).tolist():
        high = math.fsum(parts)
        totals.append(Fraction(high) + Fraction(math.fsum([*parts, -high])))
    centred = (total - Fraction(c) * totals[0] for total, c in zip(totals[1:], shift, strict=True))
    return np.array([totals[0], *centred])
