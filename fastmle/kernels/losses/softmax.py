"""The softmax, as several outputs. The fused pass sums each like another family's single output.

Output k has the slope of class k. The Hessian is the sum, over pairs of classes j > k, of
p[j] p[k] (e[j] - e[k]) (e[j] - e[k])' times x x'. So a pass with a Gram matrix has one output for
each pair, whose weights are positive and cancel nowhere. Products of scores have either sign, so a
sandwich has two outputs for each pair, one for each sign, and one more for each class's squares.
"""

import math

import numpy as np

from fastmle.kernels.arguments import COMPLEMENT, CURVATURE, ETA, SLOPE, WEIGHT, Tile
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.emitting import for_kernels
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.simd import (
    WIDTH,
    Vector,
    absolute,
    add_dot,
    load,
    muladd,
    splat,
    sqrt,
    store,
    where,
)
from fastmle.kernels.kinds import (
    CURVATURE_IS_SCORE,
    SLOPE_IS_PRODUCT,
    SUMS_GRAM,
)
from fastmle.kernels.losses import maths
from fastmle.kernels.readers.strided import load_at

# The linear predictor of a class that separation rules out for a row.
_EXCLUDED = -1e30
exp, log = for_kernels(maths.exp), for_kernels(maths.log_in_range)


def count_outputs(kind: int, n_classes: int) -> int:
    if kind & CURVATURE_IS_SCORE:
        return n_classes**2
    if kind & SUMS_GRAM:
        return max(n_classes, n_classes * (n_classes - 1) // 2)
    return n_classes


def assemble(kind: int, grams: np.ndarray, n_classes: int) -> np.ndarray:
    """Build the class-major Hessian, or products of scores, from the Gram matrix of each pair."""
    size, (later, earlier) = grams.shape[-1], np.tril_indices(n_classes, -1)
    if kind & CURVATURE_IS_SCORE:
        blocks = grams.reshape(n_classes, n_classes, size, size)
        products = blocks[later, earlier] - blocks[earlier, later]
        blocks[later, earlier] = blocks[earlier, later] = products
    else:
        blocks = np.zeros((n_classes, n_classes, size, size))
        blocks[later, earlier] = blocks[earlier, later] = -grams[: len(later)]
        blocks[np.diag_indices(n_classes)] = -blocks.sum(axis=1)
    return blocks.swapaxes(1, 2).reshape(n_classes * size, -1)


@inlined
def _of_class(work: np.ndarray, first: int, n_classes: int, y: Vector, i: int) -> Vector:
    chosen = splat(0.0)
    for k in range(n_classes):
        chosen = where(y == float(k), load(work, first + k, i), chosen)
    return chosen


@inlined
def find_probabilities(tile: Tile) -> None:
    """Add the loss, turn the predictors into probabilities, and centre any direction's moves."""
    work, n_classes = tile.work, tile.n_predictors
    for i in range(0, tile.n, WIDTH):
        weight, y = load(work, WEIGHT, i), load_at(tile.ys, i)
        for moves in range(tile.first_separating, tile.last_separating, n_classes):
            own = _of_class(work, moves, n_classes, y, i)
            for k in range(n_classes):
                moved = absolute(own - load(work, moves + k, i)) > 1.0
                store(where(moved, _EXCLUDED, load(work, ETA + k, i)), work, ETA + k, i)

        top, best = load(work, ETA, i), splat(0.0)
        for k in range(1, n_classes):
            eta = load(work, ETA + k, i)
            top, best = where(eta > top, eta, top), where(eta > top, float(k), best)
        shortfall, rest = top - _of_class(work, ETA, n_classes, y, i), splat(0.0)
        for k in range(n_classes):
            odds = exp(load(work, ETA + k, i) - top)
            store(odds, work, ETA + k, i)
            rest = rest + where(best == float(k), 0.0, odds)  # Apart, as 1 - p would cancel.
        add_dot(shortfall + log(1.0 + rest, rest), weight, tile.loss, 0)
        share = 1.0 / (1.0 + rest)
        store(rest * share, work, COMPLEMENT, i)
        for k in range(n_classes):
            store(load(work, ETA + k, i) * share, work, ETA + k, i)

        if tile.kind & SLOPE_IS_PRODUCT:
            moves, mean = ETA + n_classes, splat(0.0)
            for k in range(n_classes):
                mean = muladd(load(work, ETA + k, i), load(work, moves + k, i), mean)
            for k in range(n_classes):
                store(load(work, moves + k, i) - mean, work, moves + k, i)


@inlined
def _derivatives(tile: Tile, k: int, i: int) -> tuple[Vector, Vector]:
    p = load(tile.work, ETA + k, i)
    complement = where(p > 0.5, load(tile.work, COMPLEMENT, i), 1.0 - p)
    return where(load_at(tile.ys, i) == float(k), 0.0 - complement, p), p * complement


@inlined
def write_output(tile: Tile) -> None:
    """Write one output's slopes and curvatures.
    Outputs that the classes or the pairs do not need repeat the last, and are ignored."""
    work, kind, last = tile.work, tile.kind, tile.n_predictors - 1
    later = int((1 + math.sqrt(1 + 8 * tile.output)) / 2)
    earlier, later = tile.output - later * (later - 1) // 2, min(later, last)
    k = min(tile.output, last)
    if kind & CURVATURE_IS_SCORE:
        k, earlier = divmod(tile.output, last + 1)
    for i in range(0, tile.n, WIDTH):
        slope, curvature = _derivatives(tile, k, i)
        if kind & SLOPE_IS_PRODUCT:
            slope = load(work, ETA + k, i) * load(work, ETA + last + 1 + k, i)
        elif kind & CURVATURE_IS_SCORE:
            product = slope * _derivatives(tile, earlier, i)[0] * (1.0 if k >= earlier else -1.0)
            slope = sqrt(where(product < 0.0, 0.0, product))  # The next stage squares it.
        elif kind & SUMS_GRAM:
            curvature = load(work, ETA + later, i) * load(work, ETA + earlier, i)
        store(slope * load(work, WEIGHT, i), work, SLOPE, i)
        store(curvature * load(work, WEIGHT, i), work, CURVATURE, i)


@Step
def multinomial(tile: Tile) -> None:
    if tile.output == 0:
        find_probabilities(tile)
    write_output(tile)
