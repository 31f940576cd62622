"""What the fused pass is given. The types never vary, so there is one build."""

from typing import NamedTuple

import numpy as np

# Rows of `Rows.vectors`. Numba would compile a step again for each plain int that it is given.
Y, WEIGHTS, OFFSET, CLUSTER = np.arange(4)
# Rows of `Scratch.work`, with one column for each row of the tile.
# From ETA on there is one for each row of `Task.params`, and then of `Task.limits`.
OUTCOME, WEIGHT, LOSS, SLOPE, CURVATURE, COMPLEMENT, SPARE, ETA = range(8)

# The kinds of pass.
GRADIENT = 0  # Loss and gradient.
PRODUCT = 1  # The Hessian times a direction, in place of the gradient.
MEANS = 2  # The columns' sums, weighted by curvature, in place of the gradient.
DIAGONAL = 3  # Loss, gradient, the Hessian's diagonal, and each column's extent.
HESSIAN = 4  # The same, with the whole Hessian.
SCORES = 5  # The same, with the products of the rows' scores in place of the Hessian.
JACKKNIFE = 6  # SCORES, each over (1 - leverage)^2. The whitening must be the Hessian's.
CLUSTER_SCORES = 7  # The gradient of each cluster.
EXACT = 8  # Squared loss and its gradient, in twice the precision.
EACH_ETA, EACH_LOSS, EACH_SQUARED_NORM = 9, 10, 11  # Values for each row.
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
    likelihood: int  # The address of the family's tile function, or 0 if none is needed.
    n_predictors: int
    n_outputs: int  # How many sets of sums. See `softmax`.
    bias: np.ndarray
    whitening: np.ndarray  # Lower triangular, or empty for none.
    params: np.ndarray  # A row for each predictor, and for PRODUCT as many for the direction.
    chunked_coef: np.ndarray  # params[:, 1:], for the row-major layout.
    limits: np.ndarray  # Unwhitened directions. Rows that one moves by over 1 are left out.
    replicated: bool  # Whether a weight counts copies of its row.
    tiled: bool  # Whether rows are copied to a tile. A plain gradient is faster without.


class Tile(NamedTuple):
    """What a family's tile function is given, to fill LOSS, SLOPE and CURVATURE of n rows."""

    work: np.ndarray
    loss: np.ndarray  # The sum to add to.
    ys: int  # The address of y, as float64.
    n: int
    kind: int
    n_predictors: int
    first_limit: int  # The rows of `work` from here to `last_limit` hold what the limits move.
    last_limit: int
    output: int


class Results(NamedTuple):
    """Sums have a first axis for block and output. Most keep LANES partial sums on the last."""

    loss: np.ndarray
    gradient: np.ndarray
    chunked_gradient: np.ndarray
    gram: np.ndarray
    extent: np.ndarray
    table: np.ndarray  # Sums by cluster, the diagonal, or the two halves of an exact gradient.
    each: np.ndarray


class Scratch(NamedTuple):
    """The first thread's working space. Each other's lies `stride` bytes further on."""

    tile: np.ndarray
    work: np.ndarray
    peaks: np.ndarray
    packed: np.ndarray
    used: np.ndarray
    tickets: np.ndarray  # Shared: the next block that no thread has taken.
    n_threads: int
    stride: int
