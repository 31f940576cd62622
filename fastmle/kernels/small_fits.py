"""Whole Newton fits of small runs of rows, with no Python between their passes.

The loop repairs nothing. If it cannot prove that a run converged, it marks the run for the general
solver. A single `fit` does not use the loop, which would save a fifth of the time but add a second
of compiling.
"""

import math

import numpy as np

from fastmle.kernels.arguments import Tile
from fastmle.kernels.jit.compile import entry, stage
from fastmle.kernels.jit.linking import call_at
from fastmle.kernels.jit.llvm import LANES, keep_loops_small
from fastmle.kernels.jit.record import tile_at

# Columns of `figures`. UNIT is given: the squared decrement of one standard error, or 0 if that is
# the mean deviance. The others are found, and N_STEPS stays 0 for a run that is not proved.
UNIT, VALUE, NULL_VALUE, N_PASSES, N_STEPS, N_FIGURES = range(6)
# Rows of `vectors`, with a value for each parameter.
PARAMS, NORMS, EXTENT, N_VECTORS = range(4)
# Rows of `scratch`. The Hessian follows them.
_GRADIENT, _STEP, _PIVOTS, N_SCRATCH = range(4)
MOST_STEPS, _MOST_PASSES = 12, 40
# The most that the last step may be, in standard errors, for the whole model and the null model.
# The error in the null model's value is about the cube of its limit.
_DECREMENT, _NULL_DECREMENT = 1e-6, 1e-4
# The last step may move an eta by _ETA_CHANGE, and the step before may move a pivot by the share
# _DRIFT. A parameter that runs off fails both tests. docs/architecture.md has the proof.
_ETA_CHANGE, _DRIFT = 1e-8, 0.01


@stage
def _lanes(sums: np.ndarray, j: int) -> float:
    total = 0.0
    for lane in range(LANES):
        total += sums[j, lane]
    return total


@stage
def _collect(tile: Tile, places: np.ndarray, found: np.ndarray, scratch: np.ndarray) -> float:
    """Copy the last pass's gradient, Hessian and extents, and return its loss.
    `places` has each parameter's predictor and column."""
    is_by_pair, tile.at = len(tile.edges) > 0, 0
    loss = _lanes(tile.loss, 0)
    keep_loops_small()
    for a in range(len(places)):
        later, j = places[a, 0], places[a, 1]
        tile.at = later * (later + 3) // 2
        scratch[_GRADIENT, a], found[EXTENT, a] = _lanes(tile.gradient, j), 0.0
        for lane in range(LANES):
            found[EXTENT, a] = max(found[EXTENT, a], tile.extent[j, lane])
        for b in range(a + 1):
            earlier, k = places[b, 0], places[b, 1]
            tile.at = max(later, earlier) * (max(later, earlier) + 1) // 2 + min(later, earlier)
            if is_by_pair and not (j and k):  # See `pairs.add_block`.
                scratch[N_SCRATCH + a, b] = _lanes(tile.table, j + k)
            else:
                scratch[N_SCRATCH + a, b] = tile.gram[max(j, k), min(j, k)]
    return loss


@stage
def _factorise(count: int, found: np.ndarray, scratch: np.ndarray, root: np.ndarray) -> float:
    """Find the step and `root`, where H^-1 = root' root, for the first `count` parameters.

    Returns the squared decrement, which is NaN unless the Hessian is positive definite.
    """
    squared = 0.0
    keep_loops_small()
    for a in range(count):
        pivot = scratch[N_SCRATCH + a, a]
        found[NORMS, a], scratch[_STEP, a] = math.sqrt(pivot), 0.0
        for b in range(a):
            root[a, b] = 0.0
        for b in range(a):  # Row a of Cholesky's factor, and that times the rows of its inverse.
            lower = 0.0
            for c in range(b + 1):
                lower += root[b, c] * scratch[N_SCRATCH + a, c]
            pivot -= lower * lower
            for c in range(b + 1):
                root[a, c] -= lower * root[b, c]
        root[a, a], white, scale = 1.0, 0.0, 1 / math.sqrt(pivot)
        for b in range(a + 1):
            root[a, b] *= scale
            white += root[a, b] * scratch[_GRADIENT, b]
        for b in range(a + 1):
            scratch[_STEP, b] -= root[a, b] * white
        squared += white * white
    return squared


@stage
def _is_settled(found: np.ndarray, scratch: np.ndarray, root: np.ndarray, rate: float) -> bool:
    change, drift = 0.0, 0.0
    keep_loops_small()
    for a in range(len(root)):
        change += abs(scratch[_STEP, a]) * found[EXTENT, a]
        drift = max(drift, abs(scratch[_PIVOTS, a] / root[a, a] - 1))
        scratch[_PIVOTS, a] = root[a, a]
    return rate * change <= _ETA_CHANGE and drift <= _DRIFT


@entry()
def fit_runs(
    record: int,
    add_blocks: int,
    starts: np.ndarray,
    shifts: np.ndarray,
    places: np.ndarray,
    n_intercepts: int,
    rate: float,
    scratch: np.ndarray,
    figures: np.ndarray,
    vectors: np.ndarray,
    roots: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Fit each run's intercepts, which lead `places`, and then all its parameters.

    `vectors` holds the starting values.
    `steps` gets the value, the squared decrement and the count of passes after each step.
    """
    tile, size = tile_at(record), len(places)
    keep_loops_small()
    for run in range(len(figures)):
        own, found, root = figures[run], vectors[run], roots[run]
        n_rows = starts[run + 1] - starts[run]
        tile.runs[0, 0], tile.runs[0, 1] = starts[run], starts[run + 1]
        for j in range(shifts.shape[1]):
            tile.bias[j] = -shifts[run, j]
        for a in range(size):
            scratch[_STEP, a] = scratch[_PIVOTS, a] = 0.0
        count, n_steps, length, value, squared, is_null = n_intercepts, 0, 1.0, math.inf, 0.0, True
        for n_passes in range(1, _MOST_PASSES):
            for a in range(size):
                tile.params[places[a, 0], places[a, 1]] = (
                    found[PARAMS, a] + length * scratch[_STEP, a]
                )
            tile.tickets[0] = 0
            if call_at(add_blocks, record):
                raise IndexError("a step failed a bounds check")
            loss = _collect(tile, places, found, scratch)
            if not loss <= value - 0.1 * length * squared + 1e-12 * (
                abs(loss) + own[UNIT] * n_rows
            ):
                length /= 2
                continue
            for a in range(size):
                found[PARAMS, a] += length * scratch[_STEP, a]
            value, length, unit = loss, 1.0, own[UNIT] or 2 * loss / n_rows
            squared = _factorise(count, found, scratch, root)
            if not is_null:
                steps[run, n_steps, 0], steps[run, n_steps, 1] = value, squared
                steps[run, n_steps, 2], n_steps = n_passes, n_steps + 1
            elif squared <= _NULL_DECREMENT**2 * unit:
                own[NULL_VALUE], count, is_null = value - squared / 2, size, False
                squared = _factorise(count, found, scratch, root)
            is_settled = not is_null and _is_settled(found, scratch, root, rate)
            if is_settled and squared <= _DECREMENT**2 * unit:
                for a in range(size):
                    found[PARAMS, a] += scratch[_STEP, a]
                own[VALUE], own[N_PASSES], own[N_STEPS] = value - squared / 2, n_passes, n_steps
                break
            if n_steps == MOST_STEPS or not squared < math.inf:
                break
