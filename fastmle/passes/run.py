"""Run a fused pass over a Block, and add its partial sums in a fixed order."""

import math
from fractions import Fraction

import numpy as np

from fastmle.kernels.arguments import Task
from fastmle.kernels.collect import collect
from fastmle.kernels.kinds import (
    CURVATURE_IS_EXPECTED,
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
_STAGES = {
    Kind.SCORES: weigh_by_squared_score,
    Kind.JACKKNIFE: weigh_by_squared_score,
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
    expand = bool(kind & WHOLE_ROWS or whitening.size or separating.size)
    tiled = expand or bool(kind & SUMS_SQUARES)
    given = [request.params] if request.direction is None else [request.params, request.direction]
    vectors = params = np.array(given, np.float64).reshape(-1, width)
    bias, places = np.zeros_like(request.shift) if kind & SUMS_EXACTLY else -request.shift, None
    if design.sparse:
        bias = bias[design.places]
        if not expand:
            places = np.append(0, design.places + 1)
            params = vectors.take(places, axis=1)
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
    plain = kind == Kind.HESSIAN and not expand
    workspace = block.workspaces.get(n_predictors) if plain else None
    workspace = workspace or Workspace(block, task, expand, request.groups)
    if plain and workspace.n_blocks == 1 and len(request.params) <= 100:
        block.workspaces[n_predictors] = workspace
    workspace.run(task, vectors)
    return workspace, task, places


def each_row(block: Block, request: Request) -> np.ndarray:
    """One value a row or, with several predictors, one column for each."""
    each = _run(block, request)[0].results.each[:, : block.n_rows]
    return each[0] if len(each) == 1 else each.T


def _by_output(partial: np.ndarray, task: Task) -> np.ndarray:
    return partial.reshape(len(partial) // task.n_outputs, task.n_outputs, *partial.shape[1:])


def sums(block: Block, request: Request) -> Sums:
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

    if count == 1:
        return Sums(float(loss), gradient[0], gram[0], extent)
    gram = softmax.assemble(kind, gram, count) if side else np.concatenate(gram, axis=-1)
    return Sums(float(loss), gradient[:count].ravel(), gram, np.tile(extent, count))


def _with_sparse(
    dense: Sums, places: np.ndarray, workspace: Workspace, task: Task, request: Request
) -> Sums:
    size = len(request.shift) + 1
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
