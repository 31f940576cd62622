"""Each family's tile function: half its deviance, and two derivatives in the linear predictor.

A family names its function here. Each is compiled on first use, and the fused pass calls it by
address, so no family adds to the compile time of another.
"""

import math
from functools import cache

import numpy as np

from fastmle.kernels.arguments import WEIGHT, Tile
from fastmle.kernels.jit.compile import entry, inlined
from fastmle.kernels.jit.linking import Linked
from fastmle.kernels.jit.simd import WIDTH, Vector, absolute, load, muladd, splat, where
from fastmle.kernels.losses.maths import exp, exp_and_excess, log, log1p_unit
from fastmle.kernels.losses.rowwise import read_rows, write_rows
from fastmle.kernels.losses.softmax import find_probabilities, write_output


@entry()
def linear(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        write_rows(tile, i, 0.5 * (eta - y) * (eta - y), eta - y, splat(1.0))


@inlined
def _logistic(tile: Tile, i: int, eta: Vector, y: Vector) -> None:
    # Written about the less likely class, so that nothing cancels in either tail.
    odds = exp(0.0 - absolute(eta))
    likely = 1.0 / (1.0 + odds)
    unlikely = odds * likely
    missed = where(eta > 0.0, 1.0 - y, y)
    slope = where(eta > 0.0, missed - unlikely, unlikely - missed)
    loss = muladd(missed, absolute(eta), log1p_unit(odds))
    write_rows(tile, i, loss, slope, unlikely * likely)


@entry()
def logistic(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        _logistic(tile, i, eta, y)


@inlined
def _checked_logistic(tile: Tile, negative: float) -> None:
    """Any label but 1 and `negative` gives NaN. A read of y beforehand would add up to a third."""
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        is_negative = y == where(load(tile.work, WEIGHT, i) > 0.0, negative, 0.0)
        _logistic(tile, i, eta, where(y == 1.0, y, where(is_negative, 0.0, math.nan)))


@entry()
def logistic_of_bits(tile: Tile) -> None:
    _checked_logistic(tile, 0.0)


@entry()
def logistic_of_signs(tile: Tile) -> None:
    _checked_logistic(tile, -1.0)


@entry()
def poisson(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        # Written about log(mean / y), because mean - y * eta would cancel for large counts.
        is_zero = y < 1e-200
        unit = where(is_zero, 1.0, y)
        ratio, excess = exp_and_excess(eta - log(unit, unit - 1.0))
        mean = unit * ratio
        write_rows(tile, i, where(is_zero, mean, y * excess), mean - y, mean)


@entry()
def multinomial(tile: Tile) -> None:
    if tile.output == 0:
        find_probabilities(tile)
    write_output(tile)


@cache
def address(name: str) -> int:
    sums = np.zeros((1, 1))
    return Linked(globals()[name]).address(Tile(sums, sums, 0, 0, 0, 0, 0, 0, 0))
