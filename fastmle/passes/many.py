"""The losses and gradients of many models over one Block, for far less than a pass for each."""

from collections.abc import Iterator

import numpy as np

from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import PADDING, Request

# Past this many columns, a tile of whole rows leaves the cache.
_WIDE = 2000
# Centring after the sum loses digits. A column whose shift is this many times its spread over the
# first rows would lose too many.
_FAR, _FIRST_ROWS = 1e3, 16


def _each(block: Block, request: Request, models: np.ndarray) -> Iterator[tuple[Block, Request]]:
    assert request.left_out is not None
    for params, group in zip(models, request.left_out.tolist(), strict=True):
        own = block.without(request.groups.name, group) if request.groups and group >= 0 else block
        yield own, request._replace(params=params, groups=None)


def _few_in_use(block: Block, request: Request, models: np.ndarray) -> np.ndarray | None:
    """Find a wide matrix's columns that are in use or far from 0, or None unless they are few."""
    design, X = block.design, block.design.dense
    is_plain = design.picks is None and block.runs is None and not design.sparse
    if not (isinstance(X, np.ndarray) and is_plain and X.shape[1] > max(_WIDE, len(X))):
        return None
    spread = np.abs(X[:_FIRST_ROWS] - request.shift).max(axis=0)
    used = np.flatnonzero(models[:, 1:].any(axis=0) | (np.abs(request.shift) > _FAR * spread))
    return used if 0 < len(used) < X.shape[1] / 4 else None


def _through_transpose(
    block: Block, request: Request, models: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """Find each model's loss and gradient. The columns in use give each row's slope, and then
    X' slopes is a prediction from X's transpose, which is tall."""
    places, n_rows = np.append(0, used + 1), block.n_rows
    narrow = Block(block.design.select(used), block.vectors)
    by_row = request._replace(kind=Kind.DERIVATIVES, shift=request.shift[used])
    derivatives = np.zeros((len(models), 2, n_rows + PADDING))
    exact = [
        run.sums(own, own_request._replace(kept=derivatives[k]))
        for k, (own, own_request) in enumerate(_each(narrow, by_row, models[:, places]))
    ]
    slopes = np.pad(derivatives[:, 1, :n_rows], ((0, 0), (1, 0)))  # With an intercept of 0.
    transpose = Block(Design.of(np.transpose(block.design.dense)))
    products = Request(Kind.EACH_ETA, None, slopes.ravel(), np.zeros(n_rows))
    found = np.empty((len(models), 1 + models.shape[1]))
    found[:, 2:] = run.each_row(transpose, products).T - np.outer(slopes.sum(1), request.shift)
    found[:, 0], found[:, 1 + places] = (
        [sums.loss for sums in exact],
        [sums.gradient for sums in exact],
    )
    return found


def side_by_side(block: Block, request: Request, models: np.ndarray) -> np.ndarray:
    """Return a row for each of `models`: its loss and then its gradient, without the group that the
    model leaves out."""
    if request.n_predictors == 1:
        if (used := _few_in_use(block, request, models)) is not None:
            return _through_transpose(block, request, models, used)
        if len(models) > 1:
            return run.losses_and_gradients(block, request, models)
    found = (run.sums(*arguments) for arguments in _each(block, request, models))
    return np.array([np.append(sums.loss, sums.gradient) for sums in found])
