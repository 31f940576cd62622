"""Find the rows that a combination of effects predicts perfectly, though no one group decides them.

A Newton step comes to move such rows towards their own y, and the others hardly at all. The proof
is that the step still does so once it is made exactly 0 in the others (Correia, Guimarães and
Zylkin 2019, "Verifying the existence of maximum likelihood estimates for generalized linear
models").
"""

from typing import NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families import Family
from fastmle.profiles.demeaning import Demeaner

# As shares of the step's longest move: what is rounding, and what is surely a move.
_UNMOVED, _MOVED = 1e-8, 1e-4


class Perfect(NamedTuple):
    rows: np.ndarray
    gains: np.ndarray  # How far the direction moves each row towards its own y.
    direction: np.ndarray  # A move in each level's effect.


def candidates(demeaner: Demeaner, source: LocalSource, family: Family) -> np.ndarray | None:
    """Mask the rows that the latest step moves towards their y, if it does little else."""
    sides, moves = family.free_side(source.y), demeaner.moves * (source.weights > 0)
    gains = sides * moves
    against, most = np.where(sides == 0, np.abs(moves), -gains).max(), gains.max()
    return gains > max(3 * against, 1e-6 * most) if most > max(10 * against, 0.0) else None


def prove(
    demeaner: Demeaner, source: LocalSource, family: Family, moved: np.ndarray
) -> Perfect | None:
    """Try to prove that the `moved` rows are predicted perfectly. This leaves the columns demeaned
    in the other rows, and overwrites the latest step."""
    moves, direction = demeaner.moves.copy(), demeaner.step.copy()
    longest, is_rest = np.abs(moves[moved]).max(), (source.weights > 0) & ~moved
    weights, slopes = demeaner.derivatives[:, : len(moves)]
    weights[:], slopes[:] = is_rest, np.where(is_rest, -moves, 0.0)
    demeaner.demean(True, 1e-4 * longest**2)
    moves -= demeaner.moves
    gains = (family.free_side(source.y) * moves)[rows := np.flatnonzero(moved)]
    if max(np.abs(moves[is_rest]).max(initial=0.0), -gains.min()) > _UNMOVED * longest:
        return None
    is_moved = gains > _MOVED * longest
    found = Perfect(rows[is_moved], gains[is_moved], direction - demeaner.step)
    return found if is_moved.any() else None
