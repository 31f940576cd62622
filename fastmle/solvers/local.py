"""Newton for a function that need not be convex. docs/architecture.md explains when it stops.

Nothing bounds the third derivative here, so every claim is measured. A minimum is a point whose
Hessian is positive definite, whose step is short, and whose curvature the last whole step left as
it was. A parameter that runs off fails the last test: its curvature falls with every step.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.iterations import Trace
from fastmle.solvers.lbfgs import free_step
from fastmle.solvers.line_search import VALUE_NOISE
from fastmle.solvers.metric import Metric
from fastmle.solvers.protocol import Divisible, Outcome, Start, Stop

# How far a first step may move a predictor that has no units. A longer one could land on a plateau.
_RADIUS = 3.0
_ARMIJO, _MOST_TRIALS = 0.1, 60
# The most that a confirming step may change the curvature. Running off changes it by 60% or more.
_MOST_DRIFT = 0.2
# Steps under the first decrement gain almost nothing. At the second, what is left to gain is 1e-12.
_STALLED, _SPENT = 0.03, 1e-6
_FEWEST_STALLED, _MOST_STALLED, _MOST_ESCAPES = 4, 40, 5
# The most steps in a row that gain next to nothing of their promise, as at a corner or a wall.
_MOST_CRAWLS = 4
# Rounding a parameter moves it by this many standard errors only if some rows are fitted exactly.
_UNRESOLVED = 0.05
_EPSILON = float(np.finfo(np.float64).eps)


class Aim(NamedTuple):
    decrement: float  # The longest last step, in standard errors.
    # The most that the last step may be expected to change the curvature, as a share. None is for a
    # solve that only leads to another, and so needs no confirming.
    drift: float | None = None


@dataclass(frozen=True)
class LocalNewton:
    aim: Aim
    trace: Trace
    # For each parameter of a predictor with no units, its column's usual magnitude. Else it is 0.
    sizes: np.ndarray

    def minimise(self, function: Divisible, start: Start) -> Outcome | None:
        """Search for a local minimum. Return None if the function has no value at the start."""
        if (point := _approach(function, start)) is None:
            return None
        recent: list[Metric] = []
        radius, is_whole, n_stalled, n_crawls, n_escapes = _RADIUS, False, 0, 0, 0
        while True:
            here, last = Metric(point), recent[-1] if recent else None
            if last:
                self.trace.record(point.value, _gap(here, function))
            if self._is_last(here, last if is_whole else None):
                return _converged(here, function)
            if self.trace.exhausted or n_crawls > _MOST_CRAWLS:
                stop = Stop.STALLED if n_crawls > _MOST_CRAWLS else Stop.MAX_ITER
                return Outcome(stop, point.params, point.value, _gap(here, function))
            n_stalled = n_stalled + 1 if here.decrement < _STALLED else 0
            is_spent = n_stalled >= _FEWEST_STALLED and here.decrement < _SPENT
            may_escape = n_escapes < _MOST_ESCAPES
            if (
                may_escape
                and (n_stalled == 1 or is_spent)
                and (new := self._off_saddle(function, here))
            ):
                point, recent, is_whole, n_stalled, n_escapes = new, [here], False, 0, n_escapes + 1
                continue
            if last and _has_met_noise(function, here, last, is_whole):
                if here.decrement > last.decrement:
                    here, recent = last, [*recent[:-1], here]
                return self._conclude(function, here, recent, is_whole)
            new = None
            if not is_spent and n_stalled <= _MOST_STALLED:
                new, is_whole, radius = self._advance(function, here, radius)
            if new is None:
                if not (new := _past_far_row(function, here) if may_escape else None):
                    return self._conclude(function, here, recent, is_spent and is_whole)
                is_whole, n_stalled, n_escapes = False, 0, n_escapes + 1
            gain = point.value - new.value
            is_crawl = not is_whole and gain < 1e-3 * min(1.0, here.decrement**2)
            n_crawls = n_crawls + 1 if is_crawl or _is_unresolved(here) else 0
            # The first stalled point is kept, as rounding may make the last few wander.
            point, recent = new, [*(recent[::2] if n_stalled > 3 else recent[-2:]), here]

    def _is_last(self, here: Metric, last: Metric | None) -> bool:
        """Whether the step from `here` may be the last. `last` is where a whole step came from."""
        if here.decrement > self.aim.decrement:
            return False
        if self.aim.drift is None:
            return here.downhill is None
        if not (last and here.is_positive) or (drift := here.drift_from(last)) > _MOST_DRIFT:
            return False
        # A step changes the curvature in proportion to its length.
        return drift * here.decrement <= self.aim.drift * last.decrement or drift < 1e-9

    def _changes(self, here: Metric, step: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(step) * np.minimum(self.sizes, here.extent))

    def _within(self, radius: float, here: Metric, step: np.ndarray) -> np.ndarray:
        return step / max(1.0, self._changes(here, step).max(initial=0.0) / radius)

    def _advance(
        self, function: Divisible, here: Metric, radius: float
    ) -> tuple[Point | None, bool, float]:
        """Give a lower point, whether it is a whole Newton step away, and the next radius."""
        step, origin = here.step, here.point
        if is_cut := self._changes(here, step).max(initial=0.0) > radius:
            # This damps just the parameters whose own curvature is too weak to hold them.
            damping = self._changes(here, origin.gradient) / radius
            step = self._within(radius, here, here.damped_step(damping))
        new, is_whole = _search(function, here, step)
        if new and is_whole and here.decrement**2 > 4 * function.n_rows:
            new = _lengthened(function, new, np.where(self._changes(here, step) > 0.25, step, 0.0))
        radius = max(_RADIUS, radius / 3) if not is_whole else 3 * radius if is_cut else radius
        return new, is_whole and not is_cut, radius

    def _off_saddle(self, function: Divisible, here: Metric) -> Point | None:
        """A lower point along the most negative curvature, where the gradient shows no way."""
        if here.downhill is None:
            return None
        origin, step = here.point, self._within(_RADIUS, here, here.downhill)
        for length in (side * 4.0**-k for k in range(3) for side in (1, -1)):
            point = function.evaluate(origin.params + length * step, True, trial=True)
            is_lower = point.value < origin.value - max(1e-4, 10 * here.decrement**2)
            if is_lower and not _is_noise(function, Metric(point)):
                return point
        return None

    def _conclude(
        self, function: Divisible, here: Metric, others: list[Metric], is_whole: bool
    ) -> Outcome:
        """Decide the outcome once no step gains. `others` are points nearby, the nearest last."""
        point, near = here.point, [other for other in others if other.decrement < 1] or [here]
        is_steady = near[-1] is not here and here.drift_from(near[-1]) < 0.02
        if is_steady and is_whole and here.is_positive and here.decrement <= self.aim.decrement:
            return _converged(here, function)
        outcome = Outcome(Stop.STALLED, point.params, point.value, _gap(here, function))
        flat, steady = here.split_by(near[0], math.e)
        if not len(flat):
            flat, steady = here.split_by(near[-1], 1.02)
        if not len(flat) or here.decrement > 10 * _STALLED or _is_unresolved(here):
            return outcome
        held = here.holding(flat)
        if np.linalg.norm(held.root @ point.gradient) > max(self.aim.decrement, _STALLED):
            return outcome
        params = point.params - held.solve(point.gradient)
        return outcome._replace(
            stop=Stop.CONVERGED, params=params, cholesky=held, flat=(flat, steady)
        )


def _gap(here: Metric, function: Divisible) -> float:
    """A density's logarithm has no natural zero, so the gap is relative to one for each row."""
    return min(1.0, here.decrement**2 / (2 * function.n_rows))


def _is_unresolved(here: Metric) -> bool:
    return bool((_EPSILON * np.abs(here.point.params) * here.cholesky.norms > _UNRESOLVED).any())


def _converged(here: Metric, function: Divisible) -> Outcome:
    point, gap = here.point, _gap(here, function)
    if _is_unresolved(here):
        return Outcome(Stop.STALLED, point.params, point.value, gap)
    params, value = point.params + here.step, point.value - here.decrement**2 / 2
    return Outcome(Stop.CONVERGED, params, value, gap, here.cholesky, here.decrement)


def _approach(function: Divisible, start: Start) -> Point | None:
    """Reach the first point with a Hessian. While steps shrink fast, they use a sample's."""
    lbfgs = start.lbfgs
    point = function.evaluate(start.params, not lbfgs, trial=True)
    if not point.value < (start.fallback.ceiling if start.fallback else math.inf):
        return _approach(function, Start(start.fallback.params)) if start.fallback else None
    last = math.inf
    while lbfgs and point.curvature is None:
        step, decrement = free_step(lbfgs, point)
        contraction = lbfgs.contraction if last == math.inf else decrement / last
        # From within one standard error, one Newton step usually ends the fit.
        is_close = decrement * contraction < 1 or contraction > 0.3
        new = function.evaluate(point.params + step, is_close, trial=True)
        if not new.value < point.value + _ARMIJO * point.descent(step):
            new = function.evaluate(point.params, True, trial=True)
            return new if math.isfinite(new.value) else None
        lbfgs.learn(step, new.gradient - point.gradient)
        point, last = new, decrement
    return point


def _search(function: Divisible, here: Metric, step: np.ndarray) -> tuple[Point | None, bool]:
    """Give a lower point with its Hessian, or None, and whether the whole step was taken."""
    origin, length = here.point, 1.0
    descent, noise = origin.descent(step), VALUE_NOISE * (abs(origin.value) + function.n_rows)
    for trial in range(_MOST_TRIALS):
        point = function.evaluate(origin.params + length * step, not trial, trial=True)
        rise = point.value - origin.value
        # Close to the end, rounding may hide the gain in the value but not that in the gradient.
        is_closer = not trial and here.decrement < 0.3 and rise < 0.1
        is_closer = is_closer and here.length_of(point.gradient) < 0.7 * here.decrement
        if is_closer or rise <= _ARMIJO * length * descent + noise:
            point = function.evaluate(point.params, True, trial=True) if trial else point
            if math.isfinite(point.value):
                return point, not trial
        # The least of the parabola through both ends, within bounds.
        share = (
            -descent * length / (2 * (rise - descent * length)) if rise > descent * length else 0.0
        )
        length *= min(max(share, 0.1), 0.5)
        if -descent * length < noise:
            break
    return None, False


def _lengthened(function: Divisible, point: Point, step: np.ndarray) -> Point:
    """Double a step while that pays. Far up an exponential, Newton comes down only 1 a step."""
    best = point
    while (
        step.any() and (new := function.evaluate(best.params + step, trial=True)).value < best.value
    ):
        best, step = new, 2 * step
    best = function.evaluate(best.params, True, trial=True) if best is not point else point
    return best if math.isfinite(best.value) else point


def _past_far_row(function: Divisible, here: Metric) -> Point | None:
    """A point far along the step that has more to gain, if there is one.

    A far-out row holds Newton to a step of 1 in its predictor at a time, just as a parameter that
    runs off does. But once that row has saturated, the others have a say.
    """
    for length in 1000, 60:
        point = function.evaluate(here.point.params + length * here.step, True, trial=True)
        if point.value < here.point.value + 1e-2:
            there = Metric(point)
            is_new = there.decrement > max(0.2, 10 * here.decrement)
            return point if is_new and not _is_noise(function, there) else None
    return None


def _has_met_noise(function: Divisible, here: Metric, last: Metric, is_whole: bool) -> bool:
    """Test for noise, but only after an odd step. Running off leaves 0.6 of a decrement a step."""
    is_odd = not is_whole or here.decrement > 0.75 * last.decrement
    return is_odd and min(here.decrement, last.decrement) < 1 and _is_noise(function, here)


def _is_noise(function: Divisible, here: Metric) -> bool:
    """Whether much of the gradient is rounding, which shows when a tiny move changes it a lot."""
    params = here.point.params
    moved = params + 1e-7 * here.step + 4 * np.spacing(params)
    point = function.evaluate(moved, trial=True)
    change = here.length_of(point.gradient - here.point.gradient)
    return not (math.isfinite(point.value) and change < 0.1 * here.decrement)
