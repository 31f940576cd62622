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
_LONGEST, _MOST_STEPS, _MOST_TRIALS = 3.0, 200, 30
# Where rounding stops the search, this many standard errors still count as the optimum.
_NEAR = 3e-3


def precisions(t: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (units * np.expm1(t)))


def point_in(
    x: np.ndarray, count: int, value: float, gradient: np.ndarray, hessian: np.ndarray
) -> Point:
    """The last `count` of x are t's. The derivatives given are in their precisions' logarithms."""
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


class Minimum(NamedTuple):
    point: Point  # The last at which the function was called.
    params: np.ndarray  # After one more step.
    decrement: float  # Of that step.
    is_converged: bool


class Box(NamedTuple):
    """Parameters with finite bounds have no units, and their steps are kept short."""

    lower: np.ndarray
    upper: np.ndarray

    def _step(self, point: Point) -> tuple[np.ndarray, float]:
        x, step = point.params, -point.gradient
        is_free = np.ones(len(x), bool)
        for attempt in range(len(x) + 2):
            is_held = ((x <= self.lower) & (step < 0)) | ((x >= self.upper) & (step > 0))
            if attempt and not is_held.any():
                break
            is_free &= ~is_held
            metric, step = metric_of(point, is_free), np.zeros(len(x))
            step[is_free] = metric.step
        longest = np.where(np.isfinite(self.lower), _LONGEST, np.inf)
        cut = np.clip(
            step, np.maximum(-longest, self.lower - x), np.minimum(longest, self.upper - x)
        )
        if not cut @ point.gradient < 0:  # Then the whole step is shortened instead.
            cut = step * np.min(cut[step != 0] / step[step != 0], initial=1.0)
        return cut, metric.decrement

    def _moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        """A step to a bound ends exactly there."""
        return np.where(step <= self.lower - x, self.lower, np.minimum(x + step, self.upper))

    def minimise(
        self, function: Callable[[np.ndarray], Point], x: np.ndarray, aim: float, noise: float
    ) -> Minimum:
        """Until a step is under `aim` standard errors. The Hessians may be rough, or indefinite."""
        point = function(x.clip(self.lower, self.upper))
        if not math.isfinite(point.value):
            return Minimum(point, point.params, math.inf, False)
        step, decrement = self._step(point)
        for _ in range(_MOST_STEPS):
            x = point.params
            reaches_bound = ((x > self.lower) & (step <= self.lower - x)).any()
            if decrement <= aim and not reaches_bound:
                return Minimum(point, self._moved(x, step), decrement, True)
            for _ in range(_MOST_TRIALS):
                new, descent = function(self._moved(x, step)), float(step @ point.gradient)
                if new.value <= point.value + 0.1 * descent + noise:
                    found = self._step(new)
                    # A gain that is lost in the value's noise still shows in the gradient.
                    if -descent > 10 * noise or found[1] < decrement:
                        break
                step = step / 2
                if -descent < noise * 1e-3:
                    return Minimum(function(x), x, decrement, decrement <= max(aim, _NEAR))
            else:
                break
            point, (step, decrement) = new, found
        return Minimum(
            function(point.params), point.params, decrement, decrement <= max(aim, _NEAR)
        )
