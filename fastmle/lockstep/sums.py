"""The passes that serve many fits at once."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fastmle.data.readers.arrays import row_numbers
from fastmle.data.sources.local import LocalSource
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.many import side_by_side
from fastmle.passes.request import Groups, Request, Sums

FOLD = "fold"  # The name of the row vector.
_ROWS_A_PRODUCT = 512


def split(block: Block) -> list[tuple[int, Block]]:
    """Split a block into each fold's rows. Together they copy y once, and X never."""
    if (folds := block.vectors.get(FOLD)) is None:
        return [(0, block)]
    if FOLD not in block.workspaces:
        read = replace(
            block,
            vectors={n: v for n, v in block.vectors.items() if n in ("y", "weights", "offset")},
        )
        found = ((k, row_numbers(folds == k)) for k in np.flatnonzero(np.bincount(folds)).tolist())
        block.workspaces[FOLD] = [
            (k, Block(block.design.keep(rows), read.vectors_at(rows))) for k, rows in found
        ]
    return list(block.workspaces[FOLD])


def _add(first: dict[int, Sums], later: dict[int, Sums]) -> dict[int, Sums]:
    return first | {k: first[k].plus(sums) if k in first else sums for k, sums in later.items()}


def _hessians(request: Request, by_fold: bool, source: LocalSource) -> dict[int, Sums]:
    total: dict[int, Sums] = {}
    for block in source.blocks():
        parts = split(block) if by_fold else [(-1, block)]
        total = _add(total, {k: run.sums(part, request) for k, part in parts})
    return total


def hessians(
    objective: Objective, params: np.ndarray, by_fold: bool, narrow: bool
) -> dict[int, Sums]:
    request = objective.request(Kind.NARROW_HESSIAN if narrow else Kind.HESSIAN, params)
    return dict(objective.source.total(partial(_hessians, request, by_fold), _add))


def _gradients(request: Request, models: np.ndarray, source: LocalSource) -> np.ndarray:
    return reduce(np.add, (side_by_side(block, request, models) for block in source.blocks()))


def gradients(objective: Objective, models: np.ndarray, folds: np.ndarray) -> list[Sums]:
    """Sum the loss and gradient for each row of `models`, without its fold. -1 leaves none out."""
    groups = Groups(FOLD, 0) if folds.max() >= 0 else None
    request = objective.request(
        Kind.GRADIENT, models[0], groups=groups, left_out=np.where(folds < 0, np.nan, folds)
    )
    total = objective.source.total(
        partial(_gradients, request, objective.coordinates.padded(models)), np.add
    )
    losses, blank = (
        total[:, 0] + 0.0 * total.sum(axis=1),
        np.zeros(0),
    )  # A NaN anywhere shows in the loss.
    return [
        Sums(loss, gradient, blank, blank)
        for loss, gradient in zip(losses.tolist(), total[:, 1:], strict=True)
    ]


def _cross_products(shift: np.ndarray, places: np.ndarray, source: LocalSource) -> np.ndarray:
    total = np.zeros((len(places), 1 + len(shift)))
    for block in source.blocks():
        for start in range(0, block.n_rows, _ROWS_A_PRODUCT):
            part = block.slice(start, min(start + _ROWS_A_PRODUCT, block.n_rows))
            rows = part.design.dense_rows(np.arange(part.n_rows))
            rows -= shift
            some = rows[:, places - 1].T * (1.0 if part.weights is None else part.weights)
            total[:, 0] += some.sum(axis=1)
            total[:, 1:] += some @ rows
    return total


def regrown(objective: Objective, gram: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The Gram matrix of some dense columns, from one that had most of them.

    `earlier` has each place's position in `gram`, or -1 if it is new.
    """
    new = np.flatnonzero(earlier < 0)
    crossed = objective.source.total(
        partial(_cross_products, objective.coordinates.shift, new), np.add
    )
    grown = np.empty((len(earlier),) * 2)
    for row, old in zip(grown, earlier.tolist(), strict=True):  # So each is read once, in cache.
        gram[old].take(earlier, out=row, mode="clip")
    grown[:, new] = crossed.T
    grown[new] = crossed
    return grown
