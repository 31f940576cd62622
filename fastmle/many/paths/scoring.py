"""Score a fold's fits on the rows that they left out."""

from functools import partial
from typing import Any

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.lockstep.sums import FOLD
from fastmle.many.paths.members import Member
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.many import side_by_side
from fastmle.passes.request import Request

# The most parameters, and the most linear predictors, that scoring holds at a time.
_MOST_VALUES = 2**22
_MOST_ETAS = 2**19


def _score(block: Block, request: Request, families: list[Family]) -> np.ndarray:
    weights = np.ones(block.n_rows) if block.weights is None else block.weights.astype(np.float64)
    y, family, models = block.y, families[0], request.params.reshape(len(families), -1)
    if family.has_one_mean:
        gradient = request._replace(
            kind=Kind.GRADIENT,
            loss=family.loss,
            params=models[0],
            left_out=np.full(len(models), np.nan),
        )
        excess = 2 * family.losses(0 * weights, y) - family.deviances(
            0 * weights, y
        )  # The excess is a perfect fit's doubled loss, which is not 0 for proportions.
        sums = 2 * side_by_side(block, gradient, models)[:, 0] - np.nan_to_num(excess) @ weights
    else:
        etas = run.each_row(Block(block.design), request).reshape(block.n_rows, len(models), -1)
        etas = (
            etas
            if etas.shape[2] > 1
            else etas[..., 0] + (0 if block.offset is None else block.offset[:, None])
        )
        sums = np.array([own.deviances(etas[:, k], y) @ weights for k, own in enumerate(families)])
    return np.append(sums, weights.sum())


def score_rows(
    block: Block, rows: np.ndarray, request: Request, families: list[Family]
) -> np.ndarray:
    """Sum each model's deviance over some of a block's rows, and append those rows' weight."""
    total = np.zeros(len(families) + 1)
    length = max(256, _MOST_ETAS // (4 if families[0].has_one_mean else request.n_predictors))
    for start in range(0, len(rows), length):
        some = rows[start : start + length]
        total += _score(Block(block.design.keep(some), block.vectors_at(some)), request, families)
    return total


def _held_out(
    fold: int, numbers: Any, request: Request, families: list[Family], source: LocalSource
) -> np.ndarray:
    total = np.zeros(len(families) + 1)
    for block in source.blocks():
        is_own = block.vectors[FOLD] == fold
        is_own &= block.weights is None or block.weights > 0
        if numbers is not None:
            block = Block(block.design, {**block.vectors, "y": numbers[block.y.astype(np.intp)]})
            is_own &= block.y >= 0
        total += score_rows(block, np.flatnonzero(is_own), request, families)
    return total


def held_out_deviances(
    member: Member, family: Family, params: np.ndarray
) -> tuple[np.ndarray, float]:
    """Sum the deviance over a member's fold, for each row of `params`. Also returns the weight of
    the rows that were scored."""
    assert member.fold is not None
    assert member.folded is not None
    coordinates, n_thresholds = member.problem.objective.coordinates, len(member.problem.thresholds)
    width, found = coordinates.width - coordinates.n_steps, []
    for some in np.array_split(params, min(len(params), 1 + params.size // _MOST_VALUES)):
        centred, families = coordinates.centred(some), [family] * len(some)
        if n_thresholds:  # When centred, the first threshold is 0 and each other is a step.
            families = [family.at(-np.append(0.0, row[width:])) for row in centred]
            centred = centred[:, :width]
        request = Request(Kind.EACH_ETA, None, centred.ravel(), coordinates.shift[: width - 1])
        function = partial(_held_out, member.fold, member.numbers, request, families)
        found.append(member.folded.total(function, np.add))
    return np.concatenate([sums[:-1] for sums in found]), float(found[0][-1])
