"""Damping for Newton steps on a convex function: a line search for the strong Wolfe conditions.

See Nocedal and Wright (2006), "Numerical Optimization", chapter 3.
"""

import math

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.protocol import Function

# Armijo's share of the expected decrease. It is stricter than the usual 1e-4, because a step that
# overshoots leaves rows with no curvature at all.
_ARMIJO = 0.1
# The relative noise in a sum of losses. A change smaller than this shows nothing.
VALUE_NOISE = 1e-13
_MOST_TRIALS, _LONGEST = 40, 1e155


def line_search(
    function: Function, origin: Point, step: np.ndarray, hessian: bool, safe: bool
) -> tuple[Point | None, bool]:
    """Give a lower point or None, and whether the whole step was taken, as a `safe` one is."""
    descent = origin.descent(step)
    noise = VALUE_NOISE * (abs(origin.value) + function.saturated)
    low, best = (0.0, origin.value, descent), None
    length, high, n_slow = 1.0, (1.0, math.inf, 0.0), 0
    for trial in range(_MOST_TRIALS):
        point = function.evaluate(origin.params + length * step, hessian and not trial, trial=True)
        lower = point.value <= origin.value + _ARMIJO * length * descent + noise
        if not trial and (lower or (safe and math.isfinite(point.value))):
            return point, True
        slope = point.slope(step)
        # Stopping at the first decrease would zigzag across the bend that a far-out row makes.
        if lower and abs(slope) <= -descent / 2:
            return point, False
        width = high[0] - low[0]
        if lower and slope < 0:
            low, best = (length, point.value, slope), point
        else:
            high = (length, point.value, slope)
        # On an exponential, tangents cross close to one end and shrink the bracket slowly. So after
        # two slow trials the bracket is bisected.
        n_slow = n_slow + 1 if high[0] - low[0] > 0.6 * width else 0
        length = (low[0] + high[0]) / 2 if n_slow > 1 else _between(low, high)
    return (best if best and best.value < origin.value - noise else None), False


def _between(low: tuple[float, float, float], high: tuple[float, float, float]) -> float:
    """Find where the two tangents cross: the middle of a parabola, or the corner of a bend."""
    (start, low_value, low_slope), (stop, high_value, high_slope) = low, high
    width = stop - start
    if not math.isfinite(high_value + high_slope) or high_slope <= low_slope:
        return start + width / 1000
    crossing = (high_slope * width - (high_value - low_value)) / (high_slope - low_slope)
    return start + min(max(crossing, 1e-10 * width), (1 - 1e-10) * width)


def lengthen(
    function: Function, origin: Point, step: np.ndarray, changes: np.ndarray
) -> Point | None:
    """Go on along the parameters that a far-out row holds back, or None if no minimum lies there.

    Such a row has most of their curvature, so Newton moves its eta by about 1 a step, and it may
    have 1e30 to go. The gain is lost in rounding, so only slopes are used. `changes` has the step's
    eta change through each parameter.
    """
    direction = np.where(changes > 0.25, step, 0.0)
    if not (direction.any() and origin.descent(direction) < 0):
        return None
    low, high, best = 1.0, math.inf, None
    for _ in range(_MOST_TRIALS):
        # Square the length until the slope turns, and then bisect its logarithm.
        length = max(4.0, low * low) if math.isinf(high) else math.sqrt(low * high)
        if length > _LONGEST:
            break
        point = function.evaluate(origin.params + length * direction, trial=True)
        slope = point.slope(direction) if math.isfinite(point.value) else math.inf
        if slope <= 0:
            low, best = length, point
        else:
            high = length
        # A row's curvature is 0 once it has gone 750. Short of that, Newton has the rest to walk.
        if high < 1.2 * low or (low > 1e3 and high < math.inf):
            break
    noise = VALUE_NOISE * (abs(origin.value) + function.saturated)
    return best if best and high < math.inf and best.value <= origin.value + noise else None
