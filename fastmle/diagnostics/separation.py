"""Recognise a direction in which the likelihood rises for ever, and prove it.

Such a direction moves some rows towards their own label and leaves all the others exactly where
they are. Newton's steps come to point along it. The proof is that the rows which a step does not
move have aliased columns, and that the step still separates once it is put into their null space.
With many classes the same holds for each row's lead over each other class.

See Albert and Anderson (1984), "On the existence of maximum likelihood estimates in logistic
regression models".
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.diagnostics.aliasing import Rank, find_rank
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.passes.run import each_row

# Moves of the linear predictor. A step's are times the family's `curvature_rate`, which makes
# them 1 or more in separated rows, while in the rest they shrink towards 0.
_MOVED_BY_STEP, _MOVED_BY_DIRECTION = 0.1, 1e-5
# Rounding moves rows both ways. A direction is shortened until its largest wrong move is this
# small, so that no right move from rounding can pass for separation.
_CLEAR = _MOVED_BY_DIRECTION / 100
# The next three are logits, which the link converts. Past the first, a row's curvature is 0.
_SATURATED = 700.0
# Separated rows are left here, where their probability is 1 to within 2e-16.
_MARGIN = 36.0
# A row this far out is a candidate for separation, even if no step moves it.
_FAR_OUT = 25.0
# Smaller parts of a null vector than this are rounding.
_NEGLIGIBLE = 1e-6


class Moves(NamedTuple):
    """What a direction does to the linear predictors. Live rows are not saturated."""

    n_moved: int
    live_reach: float
    live_against: float  # The largest move that does not lower its row's loss for ever.
    against: float
    push: float  # The multiple of the direction that takes every moved row to the margin.

    def plus(self, other: "Moves") -> "Moves":
        return Moves(self.n_moved + other.n_moved, *np.maximum(self[1:], other[1:]).tolist())


def measure(objective: Objective, params: np.ndarray, direction: np.ndarray, least: float) -> Moves:
    """One pass. Both vectors are centred. A row counts as moved beyond `least`."""
    family, shift, separating = objective.family, objective.coordinates.shift, objective.separating
    moves = partial(_measure, family, shift, separating, params, direction, least)
    return objective.source.total(moves, Moves.plus)


def _measure(
    family: Family,
    shift: np.ndarray,
    separating: np.ndarray | None,
    params: np.ndarray,
    direction: np.ndarray,
    least: float,
    source: LocalSource,
) -> Moves:
    def contrasts(block: Block, vector: np.ndarray) -> np.ndarray:
        return family.contrasts(
            each_row(block, Request(Kind.EACH_ETA, None, vector, shift)), block.y
        )

    n_moved, peaks = 0, np.zeros(4)
    saturated, far = family.link.from_logit(_SATURATED), family.link.from_logit(_MARGIN)
    for block in source.chunks():
        bare, side = Block(block.design, {"y": block.y}), family.free_side(block.y)
        present = np.ones(block.n_rows, bool) if block.weights is None else block.weights > 0
        for earlier in () if separating is None else separating:
            present = present & (np.abs(contrasts(bare, earlier)) <= 1)
        move = np.where(present, contrasts(bare, direction), 0.0)
        margin, gain = side * contrasts(block, params), side * move
        against = np.where(side == 0, np.abs(move), -gain)
        live, moved = margin + np.minimum(gain, 0) < saturated, gain > least
        push = (far - margin[moved]) / gain[moved]
        found = np.abs(move) * live, against * live, against, push
        peaks = np.maximum(peaks, [values.max(initial=0.0) for values in found])
        n_moved += int(np.count_nonzero(np.abs(move) > least))
    return Moves(n_moved, *peaks.tolist())


class Separation(NamedTuple):
    before: Objective
    after: Objective  # Without the separated rows, and the parameters that only they determined.
    rank: Rank | None
    direction: np.ndarray
    parameters: np.ndarray  # A mask, in the caller's units.

    def pushed(self, params: np.ndarray) -> np.ndarray:
        """Centred parameters, far enough along the direction to stand for infinity."""
        moves = measure(self.before, params, self.direction, _MOVED_BY_DIRECTION)
        return params + moves.push * self.direction


def _without_moved(objective: Objective, direction: np.ndarray, least: float) -> Objective:
    earlier = () if objective.separating is None else objective.separating
    return replace(objective, separating=np.array([*earlier, direction / least]))


def _cleaned(rank: Rank) -> np.ndarray:
    """The null vectors, with exact zeros for the columns that play no part."""
    terms = np.abs(rank.null) * rank.norms
    null = np.where(terms > _NEGLIGIBLE * terms.max(axis=1, keepdims=True), rank.null, 0.0)
    null[:, rank.aliased] = np.eye(len(null))
    return null


def _involved(rank: Rank) -> np.ndarray:
    shift = rank.coordinates.shift
    null = _cleaned(rank).reshape(-1, len(shift) + 1)
    # In the caller's units the intercept also takes the shifts, which may cancel it.
    terms = np.abs(null[:, 0]) + np.abs(null[:, 1:]) @ np.abs(shift)
    intercept = rank.coordinates.uncentre(null)[:, 0]
    null[:, 0] = np.abs(intercept) > 1e-3 * _NEGLIGIBLE * terms
    return np.asarray(null.reshape(len(rank.null), -1).any(axis=0))


def inspect(objective: Objective, params: np.ndarray, step: np.ndarray) -> tuple[float, bool, int]:
    """A centred step's true reach, whether it looks like separation, and how many rows it moves."""
    moves = measure(objective, params, step, _MOVED_BY_STEP)
    suspect = moves.live_reach > 0.5 and moves.live_against < _MOVED_BY_STEP / 2
    return moves.live_reach, suspect, moves.n_moved


def _prove(
    objective: Objective, params: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, int]:
    """The direction, perhaps shortened, and how many rows it separates: 0 if any row loses."""
    moves = measure(objective, params, direction, _MOVED_BY_DIRECTION)
    if _CLEAR < moves.against <= _MOVED_BY_DIRECTION:
        direction = direction * (_CLEAR / moves.against)
        moves = measure(objective, params, direction, _MOVED_BY_DIRECTION)
    return direction, moves.n_moved if moves.against <= _MOVED_BY_DIRECTION else 0


def confirm_direction(
    objective: Objective, params: np.ndarray, direction: np.ndarray
) -> Separation | None:
    """Without a Hessian there is no null space, but a guess can still be checked row by row."""
    direction, n_separated = _prove(objective, params, direction)
    if not n_separated:
        return None
    return Separation(
        objective, objective, None, direction, objective.coordinates.uncentre(direction) != 0
    )


def confirm_from_params(objective: Objective, params: np.ndarray) -> Separation | None:
    """For rows that a start or a long step has put so far out that no step points along them."""
    step = params * (_MOVED_BY_STEP / objective.family.link.from_logit(_FAR_OUT))
    return confirm(objective, params, step, inspect(objective, params, step)[2])


def confirm(
    objective: Objective, params: np.ndarray, step: np.ndarray, n_moved: int
) -> Separation | None:
    rank = find_rank(_without_moved(objective, step, _MOVED_BY_STEP))
    if not rank.aliased.size:
        return None
    # The errors on two nearly equal columns cancel, unless cleaning removes just one of them.
    cleaned = _cleaned(rank)
    for null in [cleaned] if np.array_equal(cleaned, rank.null) else [cleaned, rank.null]:
        direction, n_separated = _prove(objective, params, step[rank.aliased] @ null)
        if n_separated:
            break
    else:
        return None
    rest = _without_moved(objective, direction, _MOVED_BY_DIRECTION)
    if n_separated != n_moved:
        rank = find_rank(rest)
        if not rank.aliased.size:
            return None
    after = replace(rest, coordinates=rank.coordinates)
    return Separation(objective, after, rank, direction, _involved(rank))
