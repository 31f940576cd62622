"""The steps that depend on y, weights and offset, and not on how X is laid out."""

from fastmle.kernels.arguments import (
    COMPLEMENT,
    CURVATURE,
    ETA,
    GROUPS,
    LOSS,
    OFFSET,
    OUTCOME,
    SLOPE,
    SPARE,
    WEIGHT,
    WEIGHTS,
    Tile,
    Y,
)
from fastmle.kernels.columns import ABSENT, ADDRESS, FLOAT64, STRIDE, TYPE
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.llvm import address_of
from fastmle.kernels.jit.prefetch import fetch_half_vector
from fastmle.kernels.jit.simd import (
    WIDTH,
    absolute,
    lane_numbers,
    load,
    muladd,
    splat,
    store,
    where,
)
from fastmle.kernels.kinds import (
    KEEPS_CURVATURE,
    KEEPS_SLOPE,
    LOSS_IS_ETA,
    UNRELATED,
)
from fastmle.kernels.readers.strided import as_floats, copy_column


@Step
def start_tile(tile: Tile) -> None:
    """Find y. Fill WEIGHT, which is 0 past the last row, and start each eta at its constants."""
    vectors, work, n, first = tile.vectors, tile.work, tile.n, tile.first
    for k in range(OFFSET + 1):
        address, stride = vectors[k, ADDRESS], vectors[k, STRIDE]
        if 0 < stride <= 8:
            for i in range(0, n * stride, 4 * WIDTH):
                fetch_half_vector(address + tile.ahead * stride + i, 8)
        if vectors[k, TYPE] == ABSENT:
            continue
        if k == Y:
            tile.ys = as_floats(tile, vectors, k, first, address_of(work, OUTCOME, 0), FLOAT64)[0]
        else:
            copy_column(
                tile, vectors, k, first, address_of(work, WEIGHT if k == WEIGHTS else ETA, 0)
            )
    has_offset, has_weights = vectors[OFFSET, TYPE] != ABSENT, vectors[WEIGHTS, TYPE] != ABSENT
    for i in range(0, n, WIDTH):
        weight = load(work, WEIGHT, i) if has_weights else splat(1.0)
        if i + WIDTH > n:
            weight = where(lane_numbers() < float(n - i), weight, 0.0)
        store(weight, work, WEIGHT, i)
    for k in range(tile.last_separating - ETA):
        intercept = 0.0 if tile.is_tiled else tile.params[k, 0]
        for i in range(0, n, WIDTH):
            is_offset = has_offset and (not k or tile.kind & UNRELATED)
            store(
                load(work, ETA, i) + intercept if is_offset else splat(intercept), work, ETA + k, i
            )


@Step
def open_model(tile: Tile) -> None:
    """Put one of many models' predictors where a tile function looks for it.

    The rows of the group that this model leaves out lose their weight.
    """
    work, k = tile.work, tile.output
    if k == 0:
        if tile.vectors[GROUPS, TYPE] != ABSENT:
            copy_column(tile, tile.vectors, GROUPS, tile.first, address_of(work, COMPLEMENT, 0))
        for i in range(0, tile.n, WIDTH):
            store(load(work, WEIGHT, i), work, SPARE, i)
    left_out = tile.left_out[k]
    for i in range(0, tile.n, WIDTH):
        store(load(work, ETA + k, i), work, ETA, i)
        store(
            where(load(work, COMPLEMENT, i) == left_out, 0.0, load(work, SPARE, i)), work, WEIGHT, i
        )


@Step
def close_model(tile: Tile) -> None:
    """Move the loss that a tile function has just added into the present model's sum."""
    loss = tile.loss
    for lane in range(loss.shape[1]):
        loss[1 + tile.output, lane] += loss[0, lane]
        loss[0, lane] = 0.0


@Step
def write_each(tile: Tile) -> None:
    work, each, output, first = tile.work, tile.each, tile.output, tile.first
    row = ETA + output if tile.kind & LOSS_IS_ETA else LOSS
    if tile.kind & KEEPS_CURVATURE:  # With many classes, probabilities are kept instead.
        row = CURVATURE if tile.n_predictors == 1 else ETA + output
    for i in range(0, tile.n, WIDTH):
        store(load(work, row, i), each, output, first + i)
        if tile.kind & KEEPS_SLOPE:
            store(load(work, SLOPE, i), each, 1, first + i)


@Step
def drop_separated(tile: Tile) -> None:
    """A row that a separating direction moves loses its weight."""
    work = tile.work
    for move in range(tile.first_separating, tile.last_separating):
        for i in range(0, tile.n, WIDTH):
            moved = absolute(load(work, move, i)) > 1.0
            store(where(moved, 0.0, load(work, WEIGHT, i)), work, WEIGHT, i)


@Step
def multiply_move(tile: Tile) -> None:
    """For a Hessian product, the slope becomes the curvature times the direction's move."""
    work = tile.work
    for i in range(0, tile.n, WIDTH):
        store(load(work, CURVATURE, i) * load(work, ETA + 1, i), work, SLOPE, i)


@Step
def kept_product(tile: Tile) -> None:
    """Find a Hessian product's slopes from kept curvatures. Each eta is a direction's move."""
    work, kept, first, k, count = tile.work, tile.each, tile.first, tile.output, tile.n_predictors
    for i in range(0, tile.n, WIDTH):
        move, weight = load(work, ETA + k, i), load(work, WEIGHT, i)
        if count == 1:  # The curvature has the weight in it.
            weight = where(weight > 0.0, 1.0, 0.0)
        else:
            if k == 0:
                mean = splat(0.0)
                for j in range(count):
                    mean = muladd(load(kept, j, first + i), load(work, ETA + j, i), mean)
                store(mean, work, COMPLEMENT, i)
            move = move - load(work, COMPLEMENT, i)
        store(move * weight * load(kept, k, first + i), work, SLOPE, i)
