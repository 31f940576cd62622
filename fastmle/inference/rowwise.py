"""What inference needs to know of single rows, and a way to give rows other weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.request import PADDING, Request

# A function with a value for each row of a block. It goes where the rows lie, so it must pickle.
RowFunction = Callable[[Block], np.ndarray]
# For absorbed effects: a function that takes the rows' curvatures and slopes, and demeans the
# columns under those curvatures. It returns the Newton step that the effects would give each eta.
Demean = Callable[[np.ndarray, np.ndarray], np.ndarray]


def weights_of(block: Block) -> np.ndarray:
    return np.ones(block.n_rows) if block.weights is None else block.weights.astype(np.float64)


class Derivatives(NamedTuple):
    """The derivatives of each row's loss in eta, times its weight. They are 0 for a separated
    row."""

    request: Request

    @classmethod
    def at(cls, objective: Objective, params: np.ndarray) -> "Derivatives":
        request = objective.request(Kind.DERIVATIVES, params)
        return cls(request._replace(params=objective.coordinates.centred(params), whitening=None))

    def __call__(self, block: Block) -> np.ndarray:
        """Give the rows' curvatures, and then their slopes."""
        kept = np.zeros((2, block.n_rows + PADDING))
        run.sums(block, self.request._replace(kept=kept))
        return kept[:, : block.n_rows]


class Leverages(NamedTuple):
    """Each row's leverage, curvature * x' H^-1 x. With frequency weights, it is one copy's."""

    derivatives: Derivatives
    norms: Request
    replicated: bool

    @classmethod
    def at(
        cls, objective: Objective, params: np.ndarray, root: np.ndarray, replicated: bool
    ) -> "Leverages":
        """Prepare the leverages. root' root inverts the objective's Hessian at `params`."""
        white = objective.coordinates.whitened(root * math.sqrt(objective.weight_scale))
        zeros = np.zeros(white.size)
        norms = Request(Kind.EACH_SQUARED_NORM, None, zeros, white.shift, white.whitening)
        return cls(Derivatives.at(objective, params), norms, replicated)

    def __call__(self, block: Block) -> np.ndarray:
        curvatures = self.derivatives(block)[0]
        if self.replicated:
            curvatures = curvatures / np.where(curvatures > 0, weights_of(block), 1.0)
        return np.asarray(curvatures * run.each_row(Block(block.design), self.norms))


def _with_weights_times(multipliers: RowFunction, block: Block) -> list[Block]:
    whole = Block(block.design, block.vectors)
    weights = weights_of(whole) * multipliers(whole)
    return [Block(block.design, {**block.vectors, "weights": weights}, block.runs)]


def reweighed_gram(multipliers: RowFunction, request: Request, source: LocalSource) -> np.ndarray:
    """The Gram matrix of one pass over a `reweighed` objective, with no array as long as the
    rows."""
    blocks = (_with_weights_times(multipliers, block)[0] for block in source.chunks(8))
    return np.asarray(sum(run.sums(block, request).gram for block in blocks))


def reweighed(objective: Objective, multipliers: RowFunction) -> Objective:
    view = partial(_with_weights_times, multipliers)
    return replace(objective, source=objective.source.seen_through(view))
