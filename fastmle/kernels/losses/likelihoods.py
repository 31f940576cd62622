"""Each family's tile function: half its deviance, and two derivatives in the linear predictor.

A family names its function here. Each is compiled on first use, and the fused pass calls it by
address, so no family adds to the compile time of another.
"""

import math
from collections.abc import Callable

from fastmle.kernels.arguments import COMPLEMENT, ETA, SLOPE, WEIGHT, Tile
from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.jit.simd import WIDTH, Vector, absolute, load, muladd, splat, store, where
from fastmle.kernels.kinds import CURVATURE_IS_EXPECTED
from fastmle.kernels.losses.maths import exp, exp_and_excess, log, log1p_unit, log_deficit
from fastmle.kernels.losses.normal import hazard_excess
from fastmle.kernels.losses.rowwise import read_rows, write_rows
from fastmle.kernels.losses.softmax import find_probabilities, write_output

TILE_FUNCTIONS: dict[str, Step] = {}
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# Within this, a mean and its ratios to y and theta stay in the range of `log`.
_LARGEST_ETA = 550.0
_LEAST_MEAN = math.exp(-_LARGEST_ETA)


def _tile_function(function: Callable[[Tile], None]) -> None:
    TILE_FUNCTIONS[function.__name__] = Step(function)


@_tile_function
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


@_tile_function
def logistic(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        _logistic(tile, i, eta, y)


@_tile_function
def checked_logistic(tile: Tile) -> None:
    """For `log_loss`. Any label but 1 and the negative one gives NaN.

    Checking the labels in a read of their own would add up to a third to the time.
    """
    negative = tile.parameters[0]
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        is_negative = y == where(load(tile.work, WEIGHT, i) > 0.0, negative, 0.0)
        _logistic(tile, i, eta, where(y == 1.0, y, where(is_negative, 0.0, math.nan)))


@_tile_function
def probit(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        hit, missed = where(eta > 0.0, y, 1.0 - y), where(eta > 0.0, 1.0 - y, y)
        # The less likely class has the probability density / hazard. Its logarithm is taken from
        # those two, so it stays exact long after the probability itself has underflowed.
        t = absolute(eta)
        excess, density = hazard_excess(t), exp(-0.5 * t * t) * (1 / _ROOT_TWO_PI)
        hazard = t + excess
        mills = density * hazard / (hazard - density)  # The density over the likely probability.
        scaled = _ROOT_TWO_PI * hazard
        surprise = missed * t * (0.5 * t) + missed * log(scaled, scaled - 1.0)
        loss = muladd(hit, log1p_unit(mills / hazard), surprise)
        outwards = missed * hazard - hit * mills
        curvature = hit * mills * (mills + t) + missed * hazard * excess
        if tile.kind & CURVATURE_IS_EXPECTED:
            curvature = mills * hazard
        write_rows(tile, i, loss, where(eta > 0.0, outwards, 0.0 - outwards), curvature)


@_tile_function
def cloglog(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        # The event has the probability p = 1 - exp(-rate). Outside these bounds on the rate, p is
        # the rate itself, or 1.
        rate = exp(eta)
        is_rare, bounded = rate < 1e-18, where(rate > 1e3, 1e3, where(rate < 1e-18, 1e-18, rate))
        survival, excess = exp_and_excess(0.0 - bounded)
        inverse = 1.0 / where(bounded < 0.3, bounded - excess, 1.0 - survival)
        pull = bounded * survival * inverse
        surprise = where(is_rare, 0.0 - eta, log(inverse, survival * inverse))
        missed = where(y == 1.0, 0.0, (1.0 - y) * rate)
        curvature = muladd(y, where(is_rare, 0.5 * rate, pull * excess * inverse), missed)
        if tile.kind & CURVATURE_IS_EXPECTED:
            curvature = where(is_rare, rate, bounded * pull)
        write_rows(tile, i, muladd(y, surprise, missed), missed - y * pull, curvature)


@_tile_function
def poisson(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        # Written about log(mean / y), because mean - y * eta would cancel for large counts.
        is_zero = y < 1e-200
        unit = where(is_zero, 1.0, y)
        ratio, excess = exp_and_excess(eta - log(unit, unit - 1.0))
        mean = unit * ratio
        write_rows(tile, i, where(is_zero, mean, y * excess), mean - y, mean)


@_tile_function
def gamma(tile: Tile) -> None:
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        y = where(y == 0.0, 1.0, y)  # Only in rows without weight.
        ratio, excess = exp_and_excess(log(y, y - 1.0) - eta)
        curvature = splat(1.0) if tile.kind & CURVATURE_IS_EXPECTED else ratio
        write_rows(tile, i, excess, 1.0 - ratio, curvature)


@_tile_function
def tweedie(tile: Tile) -> None:
    """Its loss is divided by typical^a, so that it is free of the units of y."""
    power, log_typical = tile.parameters[0], tile.parameters[1]
    a, b = 2.0 - power, power - 1.0
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        # Written about t = log(mean / y): the loss is y^a [(e^at - 1) / a + (e^-bt - 1) / b].
        is_zero = y < 1e-300
        unit = where(is_zero, 1.0, y)
        log_y = where(is_zero, log_typical, log(unit, unit - 1.0))
        size, t = exp(a * (log_y - log_typical)), eta - log_y
        rising, above = exp_and_excess(a * t)
        falling, below = exp_and_excess(where(is_zero, 0.0, -b * t))
        loss = muladd(where(is_zero, rising, above), 1.0 / a, below * (1.0 / b))
        rising, falling = size * rising, where(is_zero, 0.0, size * falling)
        curvature = rising if tile.kind & CURVATURE_IS_EXPECTED else a * rising + b * falling
        write_rows(tile, i, size * loss, rising - falling, curvature)


@inlined
def _count_terms(eta: Vector, y: Vector, theta: float) -> tuple[Vector, Vector, Vector, Vector]:
    """The negative binomial's mean, mean / (mean + theta), z = (y - mean) / that sum, and 1 + z."""
    mean = exp(where(eta > _LARGEST_ETA, _LARGEST_ETA, eta))
    inverse = 1.0 / (mean + theta)
    return mean, mean * inverse, (y - mean) * inverse, (y + theta) * inverse


@_tile_function
def negative_binomial(tile: Tile) -> None:
    theta = tile.parameters[0]
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        # Half the deviance is y d(r) + theta d(1 + z), for r = mean (1 + z) / y and the deficit
        # d(x) = x - 1 - log(x). Both terms are positive, so nothing cancels for any theta.
        mean, share, z, growth = _count_terms(eta, y, theta)
        inverse = 1.0 / where(y == 0.0, 1.0, y)
        ratio = where(eta < -_LARGEST_ETA, _LEAST_MEAN, mean) * growth * inverse
        own = where(y == 0.0, mean * growth, y * log_deficit(ratio, -theta * z * inverse))
        beyond = absolute(eta) - _LARGEST_ETA  # Out there the loss is a straight line.
        rest = where(beyond > 0.0, beyond * where(eta > 0.0, theta, y), 0.0)
        curvature = theta * share
        if not tile.kind & CURVATURE_IS_EXPECTED:
            curvature = where(eta > _LARGEST_ETA, 0.0, curvature * growth)
        loss = muladd(theta, log_deficit(growth, z), own + rest)
        write_rows(tile, i, loss, -theta * z, curvature)


@_tile_function
def negative_binomial_shape(tile: Tile) -> None:
    """That loss's derivative in theta as the loss, and minus its second derivative as the slope."""
    theta = tile.parameters[0]
    for i in range(0, tile.n, WIDTH):
        eta, y = read_rows(tile, i)
        _, _, z, growth = _count_terms(eta, y, theta)
        rest = where(eta > _LARGEST_ETA, eta - _LARGEST_ETA, 0.0)
        write_rows(tile, i, log_deficit(growth, z) + rest, z * z / (y + theta), splat(0.0))


@_tile_function
def multinomial(tile: Tile) -> None:
    if tile.output == 0:
        find_probabilities(tile)
    write_output(tile)


@_tile_function
def kept_product(tile: Tile) -> None:
    """The slopes of a Hessian product, from kept curvatures. Each eta is a direction's move."""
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
