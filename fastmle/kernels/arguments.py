"""What the fused pass is given. The types never vary, so there is one build."""

from typing import NamedTuple

import numpy as np

# Rows of `Rows.vectors`.
Y, WEIGHTS, OFFSET, CLUSTER = range(4)
# Rows of `Scratch.work`, with one column for each row of the tile. INDEX holds 0, 1, 2, ...
# MOVE is what a direction adds to ETA.
ETA, MOVE, WEIGHT, LOSS, SLOPE, CURVATURE, SPARE, INDEX, WORK_ROWS = range(9)

# The kinds of pass.
GRADIENT = 0  # Loss and gradient.
PRODUCT = 1  # The Hessian times a direction, in place of the gradient.
DIAGONAL = 2  # Loss, gradient, the Hessian's diagonal, and each column's extent.
HESSIAN = 3  # The same, with the whole Hessian.
SCORES = 4  # The same, with the products of the rows' scores in place of the Hessian.
JACKKNIFE = 5  # SCORES, each over (1 - leverage)^2. The whitening must be the Hessian's.
CLUSTER_SCORES = 6  # The gradient of each cluster.
EXACT = 7  # Squared loss and its gradient, in twice the precision.
EACH_ETA, EACH_LOSS, EACH_SQUARED_NORM = 8, 9, 10  # One value for each row.
WITH_GRAM = (HESSIAN, SCORES, JACKKNIFE)


class Rows(NamedTuple):
    """Where the data lies, and which rows to read."""

    columns: np.ndarray
    row_major: bool
    vectors: np.ndarray
    runs: np.ndarray  # The start and stop of each run of rows.
    tile_rows: int
    plan: np.ndarray  # For prefetching.


class Task(NamedTuple):
    """What to compute, on the rows `whitening @ (1, x + bias)`."""

    kind: int
    family: int
    bias: np.ndarray
    whitening: np.ndarray  # Lower triangular, or empty for none.
    params: np.ndarray  # One row, or for PRODUCT a second with the direction.
    chunked_coef: np.ndarray  # params[:, 1:], for the row-major layout.
    limits: np.ndarray  # Unwhitened directions. Rows that one moves by over 1 are left out.
    replicated: bool  # Whether a weight counts copies of its row.
    tiled: bool  # Whether rows are copied to a tile. A plain gradient is faster without.


class Results(NamedTuple):
    """Sums have a first axis for the block of runs. Most keep LANES partial sums on the last."""

    loss: np.ndarray
    gradient: np.ndarray
    chunked_gradient: np.ndarray
    gram: np.ndarray
    extent: np.ndarray
    table: np.ndarray  # Sums by cluster, the diagonal, or the two halves of an exact gradient.
    each: np.ndarray


class Scratch(NamedTuple):
    """Working space, with a first axis for the thread."""

    tile: np.ndarray
    work: np.ndarray
    peaks: np.ndarray
    packed: np.ndarray
    used: np.ndarray
    tickets: np.ndarray  # Shared: the next block that no thread has taken.
