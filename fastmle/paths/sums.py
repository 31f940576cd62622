"""The passes of a path. Each serves many fits, by going through the folds' rows in turn."""

from functools import partial
from typing import Any

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.request import Request, Sums
from fastmle.paths.folds import FOLD, split
from fastmle.paths.members import Member

# The most parameters, and the most linear predictors, that scoring holds at a time.
_MOST_VALUES = 2**22
_MOST_ETAS = 2**19


def _add(first: dict[int, Sums], later: dict[int, Sums]) -> dict[int, Sums]:
    return first | {k: first[k].plus(its) if k in first else its for k, its in later.items()}


def _parts(block: Block, by_fold: bool) -> list[tuple[int, Block]]:
    return split(block) if by_fold else [(-1, block)]


def _hessians(request: Request, by_fold: bool, source: LocalSource) -> dict[int, Sums]:
    total: dict[int, Sums] = {}
    for block in source.blocks():
        total = _add(total, {k: run.sums(its, request) for k, its in _parts(block, by_fold)})
    return total


def hessians(
    objective: Objective, params: np.ndarray, by_fold: bool, narrow: bool
) -> dict[int, Sums]:
    request = objective.request(Kind.NARROW_HESSIAN if narrow else Kind.HESSIAN, params)
    return dict(objective.source.total(partial(_hessians, request, by_fold), _add))


def _gradients(
    request: Request, models: np.ndarray, folds: np.ndarray, source: LocalSource
) -> np.ndarray:
    total = np.zeros((len(models), 1 + models.shape[1]))
    for block in source.blocks():
        for fold, its in _parts(block, bool((folds >= 0).any())):
            if (users := (folds != fold) | (folds < 0)).any():
                total[users] += run.side_by_side(its, request, models[users])
    return total


def gradients(objective: Objective, models: np.ndarray, folds: np.ndarray) -> list[Sums]:
    """For each row of `models`, without that one's fold. A fold of -1 is none."""
    request, models = (
        objective.request(Kind.GRADIENT, models[0]),
        objective.coordinates.padded(models),
    )
    total, blank = (
        objective.source.total(partial(_gradients, request, models, folds), np.add),
        np.zeros(0),
    )
    losses = total[:, 0] + 0.0 * total.sum(axis=1)  # A sum is finite only if all its terms are.
    return [
        Sums(loss, its, blank, blank)
        for loss, its in zip(losses.tolist(), total[:, 1:], strict=True)
    ]


def _score(block: Block, request: Request, families: list[Family]) -> np.ndarray:
    """Each model's summed deviance, and then the rows' weight."""
    weights = np.ones(block.n_rows) if block.weights is None else block.weights.astype(np.float64)
    etas = run.each_row(Block(block.design), request).reshape(block.n_rows, -1).T
    if block.offset is not None:
        etas = etas + block.offset
    if families[0].has_one_mean:  # All the models share one call.
        deviances = (
            families[0].deviances(etas.ravel(), np.tile(block.y, len(etas))).reshape(etas.shape)
        )
    else:
        own = etas.reshape(len(families), -1, block.n_rows)
        deviances = np.array(
            [
                f.deviances(eta[0] if len(eta) == 1 else eta.T, block.y)
                for f, eta in zip(families, own, strict=True)
            ]
        )
    return np.append(np.where(weights > 0, deviances, 0.0) @ weights, weights.sum())


def _held_out(
    fold: int, numbers: Any, request: Request, families: list[Family], source: LocalSource
) -> np.ndarray:
    total, length = np.zeros(len(families) + 1), max(256, _MOST_ETAS // request.n_predictors)
    for block in source.blocks():
        is_own = block.vectors[FOLD] == fold
        if numbers is not None:
            block = Block(block.design, {**block.vectors, "y": numbers[block.y.astype(np.intp)]})
            is_own &= block.y >= 0
        rows = np.flatnonzero(is_own)
        for start in range(0, len(rows), length):
            own = rows[start : start + length]
            total += _score(Block(block.design.keep(own), block.vectors_at(own)), request, families)
    return total


def held_out_deviances(
    whole: Member, member: Member, family: Family, params: np.ndarray
) -> tuple[np.ndarray, float]:
    """Summed over a member's fold, for each row of `params`. Also those rows' weight."""
    assert member.fold is not None
    coordinates, n_thresholds = member.problem.objective.coordinates, len(member.problem.thresholds)
    width, found = coordinates.width - coordinates.n_steps, []
    for some in np.array_split(params, min(len(params), 1 + params.size // _MOST_VALUES)):
        centred, families = coordinates.centred(some), [family] * len(some)
        if n_thresholds:  # In the centred parameters, the first is 0 and each other is a step.
            families = [family.at(-np.append(0.0, its[width:])) for its in centred]
            centred = centred[:, :width]
        request = Request(Kind.EACH_ETA, None, centred.ravel(), coordinates.shift[: width - 1])
        function = partial(_held_out, member.fold, member.numbers, request, families)
        found.append(whole.problem.data.source.total(function, np.add))
    return np.concatenate([its[:-1] for its in found]), float(found[0][-1])
