"""What a conditional likelihood needs of its sets: Cox's risk sets, or matched sets."""

from typing import NamedTuple, Protocol

import numpy as np

from fastmle.profiles.sorting import Sorting


class SetSums(NamedTuple):
    """The gradient is X' slopes, and the Hessian is X' diag(curvatures) X + correction."""

    loss: float
    slopes: np.ndarray
    curvatures: np.ndarray
    correction: np.ndarray


class Sets(Protocol):
    """Sets whose rows are sorted into blocks. Moving all a block's etas alike changes nothing."""

    @property
    def edges(self) -> np.ndarray:
        """Each block's first row, and then the number of rows."""

    @property
    def is_event(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray | None: ...

    @property
    def saturated(self) -> float:
        """The least that the loss could be."""

    def sums(self, X: np.ndarray, eta: np.ndarray) -> SetSums:
        """Give the sums at `eta`. X is for the correction alone, so it may have no columns."""

    def scores(self, X: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Each row's part of the gradient, as its weight's derivative would give it."""

    def against(self, moves: np.ndarray) -> float:
        """The most by which a row's move is beyond that of an event that it is compared with."""

    def split(self, groups: np.ndarray) -> tuple["Sets", Sorting]:
        """Make sets that compare each row only within its group, which lies in one block."""

    def concordance(self, eta: np.ndarray) -> float:
        """Harrell's C: of the pairs that an event decides, the share that eta puts in order."""
