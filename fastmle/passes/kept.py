"""Keep each row's curvature for the Hessian products that follow at the same point.

Such a product needs neither the predictors at that point nor the family. With many classes that
saves a third of its time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmle.kernels.kinds import KEEPS_CURVATURE, Kind
from fastmle.passes.block import Block
from fastmle.passes.request import KEPT_PRODUCT, PADDING, Request, Sums

# The kept values may number _SHARE of X's values, and _MOST_VALUES at most.
_SHARE, _MOST_VALUES = 0.25, 2**24


class _Kept(NamedTuple):
    request: Request
    values: np.ndarray
    bare: Block  # The block without its offset.

    def serves(self, request: Request) -> bool:
        ours = self.request
        return (
            (request.loss, request.expected) == (ours.loss, ours.expected)
            and request.separating is ours.separating
            and request.shift is ours.shift
            and np.array_equal(request.params, ours.params)
        )


def _fits(block: Block, request: Request) -> bool:
    design, count = block.design, request.n_predictors
    is_small = count <= _SHARE * (len(design.places) + design.entries_per_row)
    return is_small and count * block.n_rows <= _MOST_VALUES and block.runs is None


def with_kept_curvature(
    sums: Callable[[Block, Request], Sums], block: Block, request: Request
) -> Sums:
    kept: _Kept | None = block.workspaces.get(_Kept)
    if request.whitening is not None:
        return sums(block, request)
    if (request.kind is Kind.DIAGONAL or (kept and request.kind is Kind.GRADIENT)) and _fits(
        block, request
    ):
        shape = request.n_predictors, block.n_rows + PADDING
        if kept is None or kept.values.shape != shape:
            vectors = {name: vector for name, vector in block.vectors.items() if name != "offset"}
            kept = _Kept(request, np.zeros(shape), Block(block.design, vectors))
        block.workspaces[_Kept] = kept._replace(
            request=request._replace(params=request.params.copy())
        )
        return sums(
            block, request._replace(kind=Kind(request.kind | KEEPS_CURVATURE), kept=kept.values)
        )
    if request.kind is Kind.PRODUCT and kept and kept.serves(request):
        assert request.direction is not None
        moves = Request(Kind.GRADIENT, KEPT_PRODUCT, request.direction, request.shift)
        return sums(kept.bare, moves._replace(kept=kept.values))
    return sums(block, request)
