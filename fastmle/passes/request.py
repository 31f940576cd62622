"""What a pass is asked for, and what it gives back."""

from typing import NamedTuple

import numpy as np

from fastmle.kernels.kinds import Kind

PADDING = 32  # Spare values after each line of `Request.kept`, because kernels write whole vectors.


class Loss(NamedTuple):
    """What a tile function is made from. See `kernels/losses/tile_function.py`."""

    graph: str  # A listing as JSON, or else one of the two names below.
    parameters: tuple[float, ...] = ()
    columns: tuple[str, ...] = ()  # The row vectors that it reads beside y.


# These two are written by hand.
SOFTMAX, KEPT_PRODUCT = Loss("softmax"), Loss("kept product")


class Groups(NamedTuple):
    """The name of a row vector that numbers the groups from 0, and how many there are."""

    name: str
    n_groups: int


class Request(NamedTuple):
    """A pass of some `kind` over the rows `whitening @ (1, x - shift)`.

    With several linear predictors, a vector holds the first one's parameters, then the next one's.
    """

    kind: Kind
    loss: Loss | None
    params: np.ndarray
    shift: np.ndarray  # 0 for sparse columns.
    whitening: np.ndarray | None = None
    separating: np.ndarray | None = None
    replicated: bool = False
    groups: Groups | None = None
    direction: np.ndarray | None = None
    form: np.ndarray | None = None  # The inverse Hessian, for the leverages of sparse rows.
    kept: np.ndarray | None = None  # Each row's curvature, to write or to read. See `kept.py`.
    left_out: np.ndarray | None = None  # The group that each of many models leaves out, or NaN.
    expected: bool = False  # Whether curvatures are expected information, and not observed.
    # Predictor k has the columns edges[k]:edges[k + 1] of X. It is empty for a softmax, and for a
    # loss that is convex in one predictor.
    edges: tuple[int, ...] = ()

    @property
    def n_predictors(self) -> int:
        return len(self.params) // (len(self.shift) + 1)


class Sums(NamedTuple):
    loss: float  # Not finite if any sum is not.
    gradient: np.ndarray  # For EXACT, as Fractions.
    gram: np.ndarray  # For CLUSTER_SCORES, one row for each cluster. For DIAGONAL, the diagonal.
    extent: np.ndarray  # With leverages, every value is the largest one (for Firth, of x' H^-1 x).
    # For DIAGONAL, the Hessian between each parameter and its intercept.
    column_sums: np.ndarray | None = None

    def plus(self, other: "Sums") -> "Sums":
        ours, theirs = self.column_sums, other.column_sums
        return Sums(
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.gram + other.gram,
            np.maximum(self.extent, other.extent),
            ours if ours is None or theirs is None else ours + theirs,
        )
