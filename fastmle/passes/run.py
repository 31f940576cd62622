"""Run a fused pass over a Block, and add its partial sums in a fixed order."""

import math
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmle.kernels.arguments import SPARE_SLOTS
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
from fastmle.passes.block import Block
from fastmle.passes.kept import with_kept_curvature
from fastmle.passes.request import Request, Sums

if TYPE_CHECKING:
    from fastmle.passes.workspace import Workspace

# The most columns that `_whitened_apart` may make. Each takes a float for every row.
_MOST_MADE = 64
# The most parameters at which a workspace of one block is kept for the next pass.
_MOST_KEPT = {Kind.HESSIAN: 100, Kind.KEPT_DIAGONAL: 2**15}


@cache
def _kernels() -> Any:
    """Import the kernels on first use, so that loading a model needs no Numba."""
    from fastmle.passes import layout, program, workspace

    return layout.layout_of, program.Route, program.program_for, workspace.Workspace


def new_workspace(block: Block, request: Request, n_vectors: int, n_separating: int) -> "Workspace":
    (layout_of, Route, program_for, Workspace), design = _kernels(), block.design
    layout, kind = layout_of(design), request.kind | CURVATURE_IS_EXPECTED * request.expected
    program = program_for(
        Route(
            kind,
            request.loss and request.loss.graph,
            request.n_predictors,
            n_vectors,
            n_separating,
            request.whitening is not None,
            layout.is_row_major,
            design.picks is not None,
            layout.storage,
            len(request.loss.columns) if request.loss and request.edges else None,
        )
    )
    size = 1 + (len(layout.stored) if program.storage else design.n_columns)
    workspace = Workspace(block, program, size, request)
    workspace.attach("replicated", request.replicated)
    if request.whitening is not None:
        workspace.attach("whitening", request.whitening)
    if request.kept is not None:
        workspace.attach("each", request.kept)
    if request.left_out is not None:
        workspace.attach("left_out", request.left_out)
    if request.form is not None:
        workspace.attach("form", np.pad(request.form, (0, SPARE_SLOTS)))
    return workspace


def _run(block: Block, request: Request) -> "Workspace":
    design, width, kind = block.design, len(request.shift) + 1, request.kind
    given = [
        v.reshape(-1, width)
        for v in (request.params, request.direction, request.separating)
        if v is not None
    ]
    vectors = np.concatenate(given) if len(given) > 1 else given[0]
    n_separating = 0 if request.separating is None else len(given[-1])
    # A small problem takes longer to set up than to pass over, and products come by the hundred.
    # So the workspace of either is kept for the next pass.
    is_product = kind is Kind.PRODUCT or (kind is Kind.GRADIENT and request.kept is not None)
    is_small = len(request.params) <= _MOST_KEPT.get(kind, -1)
    is_plain = request.whitening is None and (is_product or is_small)
    key: Any = kind, request.loss, request.expected, request.edges, len(vectors), n_separating
    key = key if is_plain else None
    workspace = block.workspaces.get(key) or new_workspace(
        block, request, len(vectors) - n_separating, n_separating
    )
    if key and (is_product or workspace.n_blocks == 1):
        block.workspaces[key] = workspace
    shift = request.shift[design.places] if design.sparse else request.shift
    workspace.load(
        vectors,
        0.0 * shift if kind & SUMS_EXACTLY else -shift,
        request.loss.parameters if request.loss else (),
    )
    workspace.run()
    return workspace


def _with_sparse_uncentred(request: Request, dense_places: np.ndarray) -> Request:
    """Fold the sparse columns' shifts into the intercept.
    New rows may hold a column sparsely that the fit centred."""
    moved = request.shift.copy()
    moved[dense_places] = 0.0

    def folded(matrix: np.ndarray) -> np.ndarray:
        rows = np.array(matrix, np.float64).reshape(-1, len(moved) + 1)
        rows[:, 0] -= rows[:, 1:] @ moved
        return rows.reshape(matrix.shape)

    whitening = None if request.whitening is None else folded(request.whitening)
    return request._replace(params=folded(request.params), whitening=whitening)


def each_row(block: Block, request: Request) -> np.ndarray:
    """Run a pass that gives a value for each row, with a column for each of several predictors."""
    if block.design.sparse and request.shift.any():
        request = _with_sparse_uncentred(request, block.design.places)
    each = _run(block, request).arrays["each"][:, : block.n_rows]
    return each[0] if len(each) == 1 else each.T


def _whitened_apart(block: Block, request: Request, changed: np.ndarray) -> Sums:
    """Make the few columns that a whitening changes, and then sum, so that the rest stay sparse."""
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
    loss, gradient, gram, extent, column_sums = sums(
        Block(block.design.with_columns([*made]), block.vectors), wider
    )
    kept = (places + (width + len(changed)) * np.arange(count)[:, None]).ravel()
    if gram.size:
        gram = gram[np.ix_(kept, kept)] if request.kind & SUMS_GRAM else gram[..., kept]
    column_sums = None if column_sums is None else column_sums[kept]
    extent = extent[kept] if request.kind & SUMS_SQUARES else np.zeros(len(kept))
    return Sums(loss, gradient[kept], gram, extent, column_sums)


def _few_changed(block: Block, request: Request) -> np.ndarray | None:
    whitening = request.whitening
    if whitening is None or request.kind & WHOLE_ROWS or block.runs is not None:
        return None
    if request.edges or not block.design.is_mostly_sparse:
        return None
    # A row of zeros belongs to a fixed parameter, whose sums nobody reads.
    changed = np.flatnonzero(np.count_nonzero(whitening, axis=1) > (whitening.diagonal() == 1))
    return changed if 0 < len(changed) <= _MOST_MADE else None


def _added(workspace: "Workspace", name: str) -> np.ndarray:
    """Add an array over the blocks, in order. The result's first axis is the sets of sums."""
    partial = workspace.sums[name]
    return np.asarray(partial.reshape(workspace.n_blocks, -1, *partial.shape[1:]).sum(axis=0))


def _by_class(workspace: "Workspace", loss: float, extent: np.ndarray, width: int) -> Sums:
    program, arena = workspace.program, workspace.sums
    count, third = program.n_outputs, arena["table"].shape[2] // 3

    def section(first: int) -> np.ndarray:
        dense = arena.transposed_total("table", workspace.size, first, count)
        if not program.storage:
            return dense.ravel()
        full = arena.transposed_total("by_slot", width, first, count)
        full[:, workspace.arrays["places"]] = dense
        return full.ravel()

    gradient = section(0)
    loss += 0.0 * gradient.sum()  # A sum is finite only if all its terms are.
    if not program.route.kind & SUMS_SQUARES:
        return Sums(float(loss), gradient, np.zeros((0, 0)), np.broadcast_to(0.0, len(gradient)))
    if program.storage:
        dense, extent = extent, arena["slot_squares"][:, :width, 1].max(axis=0)
        extent[workspace.arrays["places"]] = dense
    squares = section(2 * third)
    loss += 0.0 * squares.sum()
    return Sums(float(loss), gradient, squares, np.tile(extent, count), section(third))


def _with_sparse(dense: Sums, workspace: "Workspace", size: int) -> Sums:
    kind, places = workspace.program.route.kind, workspace.arrays["places"]
    if kind & SUMS_BY_GROUP:
        table = dense.gram[..., len(places) :][..., :size]
        table[..., places] = dense.gram[..., : len(places)]
        return Sums(dense.loss, np.zeros((len(table), size)), table, np.zeros(size))
    by_slot = _added(workspace, "by_slot")[:, :size]
    gradient = np.ascontiguousarray(by_slot[..., 0])
    if not kind & SUMS_SQUARES:
        gradient[:, places] = dense.gradient
        return dense._replace(gradient=gradient)
    if not kind & SUMS_GRAM:
        column_sums, squares = by_slot[..., 1].copy(), by_slot[..., 2].copy()
        extent = workspace.sums["by_slot"][:, :size, 3].max(axis=0)
    elif not workspace.program.storage.value_size:  # type: ignore[union-attr]
        squares = by_slot[..., 1]
        extent = (by_slot[..., :2] != 0).any(axis=(0, 2)).astype(np.float64)
    else:
        squares = np.ascontiguousarray(_added(workspace, "slot_squares")[:, :size, 0])
        extent = workspace.sums["slot_squares"][:, :size, 1].max(axis=0)
    gradient[:, places], extent[places], loss = (
        dense.gradient,
        dense.extent,
        dense.loss + 0.0 * squares.sum(),
    )
    if not kind & SUMS_GRAM:
        squares[:, places], column_sums[:, places] = dense.gram, dense.column_sums
        return Sums(loss, gradient, squares, extent, column_sums)
    half = _added(workspace, "cross")[:, :size, :size]
    half[:, :, places] = by_slot[..., 1 : 1 + len(places)]
    gram = half + half.swapaxes(1, 2)
    gram[:, *np.diag_indices(size)] += squares
    gram[:, *np.ix_(places, places)] = dense.gram
    return Sums(loss, gradient, gram, extent)


def _of_pairs(by_pair: Sums, edges: tuple[int, ...]) -> Sums:
    """Join the pairs' blocks. A predictor's sums are 0 in the columns of the others."""
    (loss, gradients, grams, extent, _), count = by_pair, len(edges) - 1
    width, has_gram = gradients.shape[1], bool(grams.size)
    own = [np.r_[0, 1 + start : 1 + stop] for start, stop in pairwise(edges)]
    gradient, gram = np.zeros((count, width)), np.zeros((count * width * has_gram,) * 2)
    pairs = zip(*np.tril_indices(count) if has_gram else np.diag_indices(count), strict=True)
    for output, (later, earlier) in enumerate(pairs):
        if later == earlier:
            gradient[later, own[later]] = gradients[output, own[later]]
        if has_gram:
            rows, columns = (k * width + own[k] for k in (later, earlier))
            block = grams[output][own[later][:, None], own[earlier]]
            gram[rows[:, None], columns], gram[columns[:, None], rows] = block, block.T
    return Sums(loss, gradient.ravel(), gram, np.tile(extent, count))


def sums(block: Block, request: Request) -> Sums:
    return with_kept_curvature(_sums, block, request)


def _sums(block: Block, request: Request) -> Sums:
    if (changed := _few_changed(block, request)) is not None:
        return _whitened_apart(block, request, changed)
    workspace, kind, width = _run(block, request), int(request.kind), len(request.shift) + 1
    program, (loss, extent, gradient, gram) = workspace.program, workspace.collected()
    if program.is_by_class:
        return _by_class(workspace, loss, extent, width)
    column_sums = None
    if kind & SUMS_EXACTLY:
        gradient = _centre_exactly(workspace.sums["table"], request.shift)[None]
    elif kind & SUMS_SQUARES and not kind & SUMS_GRAM:
        gram, column_sums = np.split(_added(workspace, "table").sum(axis=2), 2, axis=1)
    elif kind & SUMS_BY_GROUP:
        gram = _added(workspace, "table")
    elif program.is_by_pair and kind & SUMS_GRAM:
        gram[:, 0] = gram[:, :, 0] = _added(workspace, "table").sum(axis=2)
        loss += 0.0 * gram.sum()
    if program.storage:
        dense = Sums(loss, gradient, gram, extent, column_sums)
        loss, gradient, gram, extent, column_sums = _with_sparse(dense, workspace, width)
    if kind & OVER_LEVERAGE:
        extent = np.full_like(extent, workspace.sums["table"][:, 0].max())

    if (count := program.route.n_predictors) == 1:
        return Sums(
            float(loss),
            gradient[0],
            gram[0],
            extent,
            None if column_sums is None else column_sums[0],
        )
    if program.is_by_pair and not kind & SUMS_BY_GROUP:
        # The kernel takes column 0 to be 1, so a whitening may only keep it or fix its parameter.
        assert request.whitening is None or request.whitening[0, 0] in (0, 1)
        return _of_pairs(Sums(float(loss), gradient, gram, extent), request.edges)
    from fastmle.kernels.losses.softmax import assemble

    gram = assemble(kind, gram, count) if kind & SUMS_GRAM else np.concatenate(gram, axis=-1)
    return Sums(float(loss), gradient[:count].ravel(), gram, np.tile(extent, count))


def _centre_exactly(table: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Total and centre the exact sums. Subtracting the shift in the kernel would round."""
    totals = []
    for parts in table.swapaxes(0, 1).reshape(table.shape[1], -1).tolist():
        high = math.fsum(parts)
        totals.append(Fraction(high) + Fraction(math.fsum([*parts, -high])))
    centred = (total - Fraction(c) * totals[0] for total, c in zip(totals[1:], shift, strict=True))
    return np.array([totals[0], *centred])


def losses_and_gradients(block: Block, request: Request, models: np.ndarray) -> np.ndarray:
    """Return a row of loss and gradient for each model of one predictor, by matrix products."""
    workspace = _run(block, request._replace(kind=Kind.SIDE_BY_SIDE, params=models.ravel()))
    gradients = _by_class(workspace, 0.0, models[0], models.shape[1]).gradient
    losses = workspace.sums["loss"][:, 1:].sum(axis=(0, 2))
    return np.column_stack([losses, gradients.reshape(models.shape)])
