"""Newton's method for a criterion in variances, any of which may be best at 0.

A variance v is sought as t = log(1 + v / unit), where the unit is about the least that the data
could detect. Far above that a criterion is close to a parabola in log v, and far below it in v. So
a variance that is truly 0 gets there in a step or two, where its logarithm would run off for ever.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmle.objective.point import Curvature, Point
from fastmle.solvers.metric import Metric

# A t at this bound stands for 0. Any less, and rounding would spoil the curvature there.
LEAST = 1e-5
_LONGEST, _MOST_STEPS, _MOST_TRIALS = 3.0, 100, 30
# Where rounding stops the search, this many standard errors still count as the optimum.
_NEAR = 3e-3


def precisions(t: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (units * np.expm1(t)))


def point_in(
    x: np.ndarray, count: int, value: float, gradient: np.ndarray, hessian: np.ndarray
) -> Point:
    """Make a Point in x, whose last `count` are t's, from derivatives in their log precisions."""
    own, rates = np.arange(len(x) - count, len(x)), np.ones(len(x))
    rates[own] = 1 / np.expm1(-x[own])
    hessian = hessian * rates * rates[:, None]
    hessian[own, own] -= gradient[own] * rates[own] / np.expm1(x[own])
    return Point(x, value, gradient * rates, Curvature(hessian, np.ones(len(x)), 0.0))


def metric_of(point: Point, is_free: np.ndarray) -> Metric:
    assert point.curvature is not None
    values, extent, *_, stiff = point.curvature
    stiff = None if stiff is None else stiff[:, is_free]
    curvature = Curvature(values[is_free][:, is_free], extent[is_free], 0.0, stiff=stiff)
    return Metric(Point(point.params[is_free], point.value, point.gradient[is_free], curvature))


def _corrected(point: Point, correction: np.ndarray) -> Point:
    assert point.curvature is not None
    return point._replace(
        curvature=point.curvature._replace(values=point.curvature.values + correction)
    )


def _learnt(correction: np.ndarray, old: Point, new: Point) -> np.ndarray:
    """Update the correction to rough Hessians, by rank one, from the change in the gradient. See
    Dennis, Gay and Welsch (1981), "An adaptive nonlinear least-squares algorithm"."""
    assert old.curvature is not None
    assert new.curvature is not None
    step, hessian = new.params - old.params, (old.curvature.values + new.curvature.values) / 2
    missed = new.gradient - old.gradient - (hessian + correction) @ step
    if (stiff := new.curvature.stiff) is not None:
        missed -= (stiff @ step) @ stiff
    missed *= step != 0
    norms = np.sqrt(np.abs(hessian.diagonal())).clip(1e-150)
    is_firm = abs(missed @ step) > 0.05 * np.linalg.norm(missed / norms) * np.linalg.norm(
        step * norms
    )
    return correction + np.outer(missed, missed / (missed @ step)) if is_firm else correction


class Minimum(NamedTuple):
    point: Point  # The last point at which the function was called.
    params: np.ndarray  # The parameters after one more step.
    decrement: float  # The decrement of that step.
    is_converged: bool


class Box(NamedTuple):
    """Bounds for a search. Parameters with finite bounds have no units, and take short steps."""

    lower: np.ndarray
    upper: np.ndarray

    def _step(self, point: Point) -> tuple[np.ndarray, float]:
        """Newton's step, and its length in standard errors. A parameter that would pass a bound
        stops there, and the others allow for that."""
        x, gradient = point.params, point.gradient
        least, most = self.lower - x, self.upper - x
        is_free = ~(((least >= 0) & (gradient > 0)) | ((most <= 0) & (gradient < 0)))
        is_free &= self.lower < self.upper
        step = np.zeros(len(x))
        step[is_free] = (metric := metric_of(point, is_free)).step
        whole, is_bounded = step.copy(), np.isfinite(self.lower)
        least = np.where(is_bounded, np.maximum(least, -_LONGEST), least)
        most = np.where(is_bounded, np.minimum(most, _LONGEST), most)
        places, inverse = np.flatnonzero(is_free), metric.cholesky.root.T @ metric.cholesky.root
        is_held = np.zeros(len(places), bool)
        while (is_out := ((step < least) | (step > most))[places] & ~is_held).any():
            held = places[is_held := is_held | is_out]
            ends = step[held].clip(least[held], most[held])
            pulls = np.linalg.lstsq(inverse[is_held][:, is_held], ends - whole[held])[0]
            step[places] = whole[places] + inverse[:, is_held] @ pulls
            step[held] = ends
        if is_held.any() and not step @ gradient < 0:  # Then the gradient's own way must do.
            step[places] = -gradient[places] / metric.matrix.diagonal()
            step = step.clip(least, most)
        return step, math.sqrt(max(0.0, -float(step @ gradient)))

    def _moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Add a step to x. A step to a bound ends exactly there."""
        return np.where(step <= self.lower - x, self.lower, np.minimum(x + step, self.upper))

    def minimise(
        self, function: Callable[[np.ndarray], Point], x: np.ndarray, aim: float, noise: float
    ) -> Minimum:
        """Stop at a step under `aim` standard errors. The Hessians may be rough, or indefinite."""
        point = function(x.clip(self.lower, self.upper))
        if not math.isfinite(point.value):
            return Minimum(point, point.params, math.inf, False)
        (step, decrement), correction = self._step(point), np.zeros((len(x),) * 2)
        for _ in range(_MOST_STEPS):
            x = point.params
            reaches_bound = ((x > self.lower) & (step <= self.lower - x)).any()
            if decrement <= aim and not reaches_bound:
                return Minimum(point, self._moved(x, step), decrement, True)
            for _ in range(_MOST_TRIALS):
                new, descent = function(self._moved(x, step)), float(step @ point.gradient)
                if new.value <= point.value + 0.1 * descent + noise:
                    # A long step says little of the curvature at its end, and a tiny one is noise.
                    learnt = (
                        _learnt(correction, point, new) if _NEAR**2 < decrement < 1 else correction
                    )
                    found = self._step(_corrected(new, learnt))
                    # A gain that is lost in the value's noise still shows in the gradient.
                    if -descent > 10 * noise or found[1] < decrement or reaches_bound:
                        break
                step, reaches_bound = step / 2, False
                if -descent < noise * 1e-3:
                    return Minimum(function(x), x, decrement, decrement <= max(aim, _NEAR))
            else:
                break
            point, (step, decrement), correction = new, found, learnt
        return Minimum(
            function(point.params), point.params, decrement, decrement <= max(aim, _NEAR)
        )
