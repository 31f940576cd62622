"""Recognise a direction in which the likelihood rises for ever, and prove it.

Such a direction moves some rows towards their own label and leaves all the others exactly where
they are. Newton's steps come to point along it. The proof is that the rows which a step does not
move have aliased columns, and that the step still separates once it is put into their null space.
With many classes the same holds for each row's lead over each other class.

See Albert and Anderson (1984), "On the existence of maximum likelihood estimates in logistic
regression models".
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.diagnostics.aliasing import NEGLIGIBLE, Rank, find_rank
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.moves import Moves
from fastmle.objective.objective import Objective

# Moves of the linear predictor. A step's are times the family's `curvature_rate`, which makes
# them 1 or more in separated rows, while in the rest they shrink towards 0.
MOVED_BY_STEP, _MOVED_BY_DIRECTION = 0.1, 1e-5
# Rounding moves rows both ways. A direction is shortened until its largest wrong move is this
# small, so that no right move from rounding can pass for separation.
_CLEAR = _MOVED_BY_DIRECTION / 100
# A row that is this far out, as a logit, is a candidate for separation, even if no step moves it.
_FAR_OUT = 25.0


class Separation(NamedTuple):
    before: Objective
    after: Objective  # Without the separated rows, and the parameters that only they determined.
    rank: Rank | None
    direction: np.ndarray
    parameters: np.ndarray  # A mask of the parameters involved, in the caller's units.

    def pushed(self, params: np.ndarray, logit: float) -> np.ndarray:
        """Move centred parameters along the direction until every separated row is at `logit`."""
        moves = self.before.moves(params, self.direction, _MOVED_BY_DIRECTION, logit)
        return params + moves.push * self.direction


def without_separated(objective: Objective, direction: np.ndarray) -> Objective:
    return objective.without_moved(direction, _MOVED_BY_DIRECTION)


def _cleaned(rank: Rank) -> np.ndarray:
    """The null vectors, with exact zeros for the columns that play no part."""
    terms = np.abs(rank.null) * rank.norms
    null = np.where(terms > NEGLIGIBLE * terms.max(axis=1, keepdims=True), rank.null, 0.0)
    null[:, rank.aliased] = np.eye(len(null))
    return null


def involved(coordinates: Coordinates, directions: np.ndarray) -> np.ndarray:
    """A mask of the parameters, in the caller's units, that some centred directions move."""
    rows = directions.reshape(-1, coordinates.width).copy()
    # In the caller's units the intercept also takes the shifts, which may cancel it.
    own, terms = (
        coordinates.intercepts,
        replace(coordinates, shift=-np.abs(coordinates.shift)).uncentre(np.abs(rows)),
    )
    rows[:, own] = np.abs(coordinates.uncentre(rows)[:, own]) > 1e-3 * NEGLIGIBLE * terms[:, own]
    return np.asarray(rows.reshape(len(directions), -1).any(axis=0))


def inspect(objective: Objective, params: np.ndarray, step: np.ndarray) -> tuple[float, bool, int]:
    """A centred step's true reach, whether it looks like separation, and how many rows it moves."""
    moves = objective.moves(params, step, MOVED_BY_STEP)
    suspect = moves.live_reach > 0.5 and moves.live_against < MOVED_BY_STEP / 2
    return moves.live_reach, suspect, moves.n_moved


def prove(
    objective: Objective, params: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, Moves | None]:
    """Give the direction, perhaps shortened, and its moves: None if any row loses or none gains."""
    moves = objective.moves(params, direction, _MOVED_BY_DIRECTION)
    if _CLEAR < moves.against <= _MOVED_BY_DIRECTION:
        direction = direction * (_CLEAR / moves.against)
        moves = objective.moves(params, direction, _MOVED_BY_DIRECTION)
    return direction, moves if moves.n_moved and moves.against <= _MOVED_BY_DIRECTION else None


def steps_from(objective: Objective, params: np.ndarray) -> list[np.ndarray]:
    """Scale centred parameters into steps that move just the rows which they have put far out."""
    fars = np.unique(np.abs(objective.family.link.from_logit(np.array([-1, 1]) * _FAR_OUT)))
    return [params * (MOVED_BY_STEP / far) for far in fars]


def confirm_from_params(objective: Objective, params: np.ndarray) -> Separation | None:
    """Prove separation of rows that a start or long step put so far out that no step moves them."""
    for step in steps_from(objective, params):
        if found := confirm(objective, params, step, inspect(objective, params, step)[2]):
            return found
    return None


def confirm(
    objective: Objective, params: np.ndarray, step: np.ndarray, n_moved: int
) -> Separation | None:
    rank = find_rank(objective.without_moved(step, MOVED_BY_STEP))
    if not rank.aliased.size:
        return None
    # The errors on two nearly equal columns cancel, unless cleaning removes just one of them.
    cleaned = _cleaned(rank)
    for null in [cleaned] if np.array_equal(cleaned, rank.null) else [cleaned, rank.null]:
        direction, moves = prove(objective, params, step[rank.aliased] @ null)
        if moves:
            break
    else:
        return None
    rest = without_separated(objective, direction)
    if moves.n_moved != n_moved:
        rank = find_rank(rest)
        if not rank.aliased.size:
            return None
    after = replace(rest, coordinates=rank.coordinates)
    return Separation(objective, after, rank, direction, involved(rank.coordinates, _cleaned(rank)))
