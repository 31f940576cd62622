"""Maximise a logistic likelihood times Jeffreys' prior: minimise loss - log|H| / 2.

See Firth (1993), "Bias reduction of maximum likelihood estimates". The optimum is always finite
(Kosmidis and Firth 2021). Steps use the loss's own Hessian H. The prior's Hessian is at most
q H in size, for the largest q = x' H^-1 x of any row, so with many rows those are Newton's steps.
Where q is large, as under separation, L-BFGS learns the difference.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fastmle.objective.point import Point
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.iterations import Trace, relative_gap
from fastmle.solvers.lbfgs import Lbfgs, free_step
from fastmle.solvers.line_search import line_search
from fastmle.solvers.newton import first_point
from fastmle.solvers.protocol import Logistic, Outcome, Start, StepMonitor, Stop

# Where no bound holds, a step is taken to leave this many times its own length.
_MARGIN = 10.0
# The gain of a shorter step than this is lost in the rounding of log|H|.
_UNSEEN = 1e-4
_MOST_SECANTS = 30


@dataclass
class WithPrior:
    """The loss with Jeffreys' prior. A point takes two passes: for H, and for the leverages."""

    function: Logistic
    strength: float
    last: tuple[Point, Cholesky, float] = field(init=False)  # The plain point, its factor, and q.
    hessian_cost, has_constant_hessian = 1.0, False

    @property
    def saturated(self) -> float:
        return self.function.saturated

    def narrowed(self) -> "WithPrior":
        return self

    def add_prior(self, plain: Point, cholesky: Cholesky) -> Point:
        gradient, q = self.function.jeffreys_gradient(plain.params, cholesky.root)
        value = plain.value + self.strength * float(np.log(cholesky.root.diagonal()).sum())
        self.last = plain, cholesky, q
        return plain._replace(value=value, gradient=gradient)

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        plain = self.function.evaluate(params, True, trial)
        if plain.curvature is None or (cholesky := Cholesky(plain)).damping:
            return Point(params, math.inf, np.zeros(len(params)))
        return self.add_prior(plain, cholesky)


@dataclass(frozen=True)
class Firth:
    """Newton's method with Jeffreys' prior. Its values, in the trace and the outcome, are the plain
    loss's."""

    accuracy: Accuracy
    trace: Trace
    strength: float  # The prior's strength, for rows whose weights have mean 1.

    def minimise(self, function: Logistic, start: Start, monitor: StepMonitor | None) -> Outcome:
        if start.lbfgs and start.fallback:  # A sample's Hessian brings the start closer cheaply.
            rough = first_point(function, start, hessian=False)
            step = free_step(start.lbfgs, rough)[0]
            if rough.curvature is None and start.lbfgs.cholesky.eta_changes(step)[0] < 1:
                start = start._replace(params=rough.params + step)
        plain, whole = (
            first_point(function, start, hessian=True),
            WithPrior(function, self.strength),
        )
        cholesky, last = Cholesky(plain), math.inf
        point: Point | None = None
        lbfgs = Lbfgs(cholesky)
        while True:
            here = Outcome(Stop.MAX_ITER, plain.params, plain.value, 1.0, cholesky)
            if monitor and not monitor.check_conditioning(cholesky):
                return here._replace(stop=Stop.ILL_CONDITIONED)
            point = point or whole.add_prior(plain, cholesky)
            q = whole.last[2]
            lbfgs = lbfgs.rebased(cholesky, _MOST_SECANTS if q > 0.1 else 0)
            step, decrement = free_step(lbfgs, point)
            here = here._replace(gap=relative_gap(decrement, plain.value))
            if last < math.inf:
                self.trace.record(plain.value, here.gap)

            eta_change = cholesky.eta_changes(step)[0]
            share = eta_change / 2 + q
            left = decrement * (share / (1 - share) if q <= 0.1 and share < 0.5 else _MARGIN)
            is_settled = eta_change <= self.accuracy.eta_change or last <= decrement < 1e-7
            if is_settled and self.accuracy.is_close(left, plain.value):
                value = plain.value + plain.descent(step) + decrement**2 / 2
                gap = relative_gap(left, value)
                return Outcome(Stop.CONVERGED, plain.params + step, value, gap, cholesky, decrement)
            if self.trace.exhausted:
                return here
            new = line_search(whole, point, step, True, decrement < _UNSEEN)[0]
            if new is None and not lbfgs.has_learnt:
                return here._replace(stop=Stop.STALLED)
            new = new or point
            if whole.last[0].params is not new.params:
                new = whole.evaluate(new.params)
            if new.params is point.params:
                lbfgs = Lbfgs(cholesky)
            lbfgs.learn(new.params - point.params, new.gradient - point.gradient)
            point, (plain, cholesky, _), last = new, whole.last, decrement
