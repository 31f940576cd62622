"""Demean the columns of a finished fit under other weights, as robust errors need to."""

import math

import numpy as np

from fastmle.profiles.demeaning import Demeaner

_MOST_ROUNDS = 4


def demean_under(demeaner: Demeaner, curvatures: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Demean under `curvatures`. Returns the effects' Newton step in each row's eta, not taken."""
    for _ in range(_MOST_ROUNDS):
        demeaner.derivatives[:, : len(slopes)] = curvatures, slopes
        if demeaner.demean(True, math.inf).is_exact:
            break
    return demeaner.moves.copy()
