"""What the fused pass is given. The types never vary, so there is one build."""

from typing import NamedTuple

import numpy as np

# Rows of `Rows.vectors`.
Y, WEIGHTS, OFFSET, CLUSTER = range(4)
# Rows of `Scratch.work`, with one column for each row of the tile. INDEX holds 0, 1, 2, ...
ETA, WEIGHT, LOSS, SLOPE, CURVATURE, SPARE, INDEX, WORK_ROWS = range(8)

# The kinds of pass.
GRADIENT = 0  # Loss and gradient.
HESSIAN = 1  # The same, with the Hessian and each column's extent.
SCORES = 2  # The same, with the products of the rows' scores in place of the Hessian.
JACKKNIFE = 3  # SCORES, each over (1 - leverage)^2. The whitening must be the Hessian's.
CLUSTER_SCORES = 4  # The gradient of each cluster.
EXACT = 5  # Squared loss and its gradient, in twice the precision.
EACH_ETA, EACH_LOSS, EACH_SQUARED_NORM = 6, 7, 8  # One value for each row.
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
    params: np.ndarray
    chunked_coef: np.ndarray  # params[1:], for the row-major layout.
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
    table: np.ndarray  # Sums by cluster, or the two halves of an exact gradient.
    each: np.ndarray


class Scratch(NamedTuple):
    """Working space, with a first axis for the thread."""

    tile: np.ndarray
    work: np.ndarray
    peaks: np.ndarray
    packed: np.ndarray
    used: np.ndarray
    tickets: np.ndarray  # Shared: the next block that no thread has taken.
