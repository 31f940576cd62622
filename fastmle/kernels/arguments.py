"""What the fused pass is given. The types never vary, so there is one build."""

from typing import NamedTuple

import numpy as np

# Rows of `Rows.vectors`. PICKS holds the numbers of the rows that a filter keeps.
# They are NumPy integers, because Numba would compile a step again for each plain int.
Y, WEIGHTS, OFFSET, GROUPS, PICKS = np.arange(5)
# Rows of `Scratch.work`, with one column for each row of the tile.
# From ETA on there is one for each row of `Task.params`, and then of `Task.separating`.
OUTCOME, WEIGHT, LOSS, SLOPE, CURVATURE, COMPLEMENT, SPARE, ETA = range(8)


class Rows(NamedTuple):
    """Where the data lies, and which rows to read."""

    columns: np.ndarray
    row_major: bool
    vectors: np.ndarray
    runs: np.ndarray  # The start and stop of each run of rows.
    tile_rows: int
    plan: np.ndarray  # For prefetching.
    window: np.ndarray  # The first and last of each block's tiles that this call adds, from 1.
    gather: int  # The address of the stage that gathers picked rows, or 0 if all are read.


class Task(NamedTuple):
    """What to compute, on the rows `whitening @ (1, x + bias)`."""

    kind: int  # The traits of `kinds`.
    likelihood: int  # The address of the family's tile function, or 0 if none is needed.
    family_parameters: np.ndarray
    stage: int  # The address of a function of a `Stage`, or 0 if the kind needs none.
    n_predictors: int
    n_outputs: int  # How many sets of sums. See `softmax`.
    bias: np.ndarray
    whitening: np.ndarray  # Lower triangular, or empty for none.
    params: np.ndarray  # A row for each predictor, and for PRODUCT as many for the direction.
    chunked_coef: np.ndarray  # params[:, 1:], for the row-major layout.
    separating: np.ndarray  # Unwhitened directions. A row that one moves by over 1 is absent.
    replicated: bool  # Whether a weight counts copies of its row.
    tiled: bool  # Whether rows are copied to a tile. A plain gradient is faster without.


class Tile(NamedTuple):
    """What a family's tile function is given, to fill LOSS, SLOPE and CURVATURE of n rows."""

    work: np.ndarray
    loss: np.ndarray  # The sum to add to.
    ys: int  # The address of y, as float64.
    n: int
    kind: int
    parameters: np.ndarray  # Of the family, such as a shape. They are the same in every row.
    n_predictors: int
    # These rows of `work` hold how far each separating direction moves the predictors.
    first_separating: int
    last_separating: int
    output: int


class Stage(NamedTuple):
    """What a step that few passes need is given, after the tile function.

    Such steps are called by address, so that a fit compiles only those that it runs.
    """

    kind: int
    tile: np.ndarray
    work: np.ndarray
    vectors: np.ndarray
    first: int
    n: int
    params: np.ndarray
    replicated: bool
    loss: np.ndarray  # This and the next are the block's own part of `Results`.
    table: np.ndarray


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
    gathered: np.ndarray
    tickets: np.ndarray  # Shared: the next block that no thread has taken.
    n_threads: int
    stride: int


_VECTOR, _MATRIX, _TABLE = np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0), np.int64)
# Only the types of these matter.
ANY_TILE = Tile(_MATRIX, _MATRIX, 0, 0, 0, _VECTOR, 0, 0, 0, 0)
ANY_STAGE = Stage(0, _MATRIX, _MATRIX, _TABLE, 0, 0, _MATRIX, False, _MATRIX, _MATRIX)
ANY_GATHER = _TABLE, False, _VECTOR, 0, 0, _TABLE
