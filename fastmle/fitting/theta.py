"""Estimate a negative binomial's theta, in turns with the coefficients.

The two are orthogonal: their expected cross derivative is 0 (Lawless 1987, "Negative binomial and
mixed Poisson regression"). So with many rows, one turn leaves almost nothing for the next.

Theta is sought as u = log(1 + mean / theta). That is 0 for Poisson, and the log-likelihood is close
to a parabola in it, both near there and far from there.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families.negative_binomial import LEAST_THETA, NegativeBinomial
from fastmle.fitting.plan import SMALL, Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.repair import Repairs
from fastmle.fitting.start import choose_start, fit_null
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.request import Request
from fastmle.solvers.protocol import Outcome, Start, Stop
from fastmle.solvers.warm_start import sample_sizes
from fastmle.support.checks import Seed

# Less overdispersion than this is none. Rounding would hide the slope there.
_LEAST_U = 1e-8
_LONGEST_STEP, _MOST_STEPS, _MOST_TURNS = 2.0, 60, 50


class Shape(NamedTuple):
    """The log-likelihood at one theta, for rows whose weights have mean 1."""

    saturated: float  # The log-likelihood if each row's mean were its y.
    slope: float  # The derivative in theta.
    curvature: float


def _sums(family: NegativeBinomial, request: Request | None, source: LocalSource) -> np.ndarray:
    total = np.zeros(3)
    for block in source.without_columns().chunks():
        total += family.sum_saturated(block.y, block.weights)
    if request:
        sums = source.sums(request)
        total[1:] += -sums.loss, sums.gradient[0]
    return total


def _measure(objective: Objective, params: np.ndarray, theta: float, slopes: bool = True) -> Shape:
    family, coordinates = NegativeBinomial(theta=theta), objective.coordinates
    centred, shift = coordinates.centred(params), coordinates.shift
    request = Request(Kind.GRADIENT, family.shape_loss, centred, shift, None, objective.separating)
    sums = objective.source.total(partial(_sums, family, request if slopes else None), np.add)
    return Shape(*(objective.weight_scale * sums).tolist())


class _Search(NamedTuple):
    """A search for the u that maximises the likelihood, at fixed coefficients."""

    mean: float

    def theta(self, u: float) -> float:
        return max(LEAST_THETA, self.mean / math.expm1(u))

    def step(self, shape: Shape, u: float) -> tuple[float, float]:
        """Return Newton's step in u, within bounds, and its length in standard errors."""
        theta = self.theta(u)
        rate = -theta * (1 + theta / self.mean)  # The derivative of theta in u.
        slope = shape.slope * rate
        curvature = shape.curvature * rate**2 - slope * (1 + 2 * theta / self.mean)
        step = slope / max(-curvature, abs(slope) / _LONGEST_STEP, 1e-300)
        step = min(max(step, _LEAST_U - u), math.log1p(self.mean / LEAST_THETA) - u)
        return step, math.sqrt(abs(step * slope))

    def run(
        self, objective: Objective, params: np.ndarray, u: float, shape: Shape | None = None
    ) -> float:
        """Step in u until a step is so short that the error left is under a hundredth of it."""
        low, high = 0.0, math.inf
        for _ in range(_MOST_STEPS):
            step, length = self.step(shape or _measure(objective, params, self.theta(u)), u)
            if not math.isfinite(step):
                return u
            if abs(step) < 0.02 * min(1.0, u) or length < 1e-2:
                return max(_LEAST_U, u + step)
            low, high, shape = (u, high, None) if step > 0 else (low, u, None)
            u = max(_LEAST_U, u + step if low < u + step < high else (low + high) / 2)
        return u


def _theta_of(objective: Objective) -> float:
    assert isinstance(objective.family, NegativeBinomial)
    return objective.family.theta or 1.0


def begin(
    problem: FitProblem, plan: Plan, given: np.ndarray | None, seed: Seed
) -> tuple[FitProblem, Start]:
    """Find a first theta on a sample, correct it on all the rows, and choose a start to suit it."""
    objective, search = problem.objective, _Search(problem.data.response.mean)
    start = choose_start(problem, plan, fit_null(problem), given, seed)
    u, sizes = math.log1p(search.mean / _theta_of(objective)), sample_sizes(objective)
    if start.lbfgs and sizes:
        u = search.run(objective.sample(sizes[-1], np.random.default_rng(seed)), start.params, u)
    u = search.run(objective, start.params, u)
    problem = problem.with_family(NegativeBinomial(theta=search.theta(u)))
    return problem, choose_start(problem, plan, fit_null(problem), start.params, seed)


def settle_theta(
    problem: FitProblem, repairs: Repairs, outcome: Outcome
) -> tuple[Outcome, Shape | None]:
    """Solve again at better thetas, until the next would make no difference."""
    if not isinstance(problem.options.family, NegativeBinomial):
        return outcome, None
    theta, options, solver = _theta_of(repairs.objective), problem.options, repairs.solver
    if options.family.options["theta"] is not None:
        return outcome, _measure(repairs.objective, outcome.params, theta, slopes=False)

    def solve_at(theta: float) -> Outcome:
        if outcome.last_decrement is not None:
            repairs.trace.record(outcome.value, outcome.gap)
        if repairs.trace.exhausted:
            return outcome._replace(
                stop=Stop.MAX_ITER,
                last_decrement=None,
                gap=min(1.0, length**2 / (2 * outcome.value)),
            )
        repairs.objective = replace(repairs.objective, family=NegativeBinomial(theta=theta))
        assert solver is not None
        return repairs.run(solver, Start(outcome.params))

    search, weighting = _Search(problem.data.response.mean), problem.data.weighting
    is_small = options.tol is None and weighting.n_present <= SMALL
    aim = (
        1e-10
        if is_small
        else 5e-4 * math.sqrt((options.tol or 1e-9) / 1e-9 / max(1.0, weighting.unit))
    )
    u, before, last = max(_LEAST_U, math.log1p(search.mean / theta)), None, math.inf
    for _ in range(_MOST_TURNS):
        shape = _measure(repairs.objective, outcome.params, _theta_of(repairs.objective))
        step, length = search.step(shape, u)
        if outcome.stop is not Stop.CONVERGED:
            return outcome, shape
        if u <= _LEAST_U * (1 + 1e-6) and step <= 0:
            outcome = solve_at(math.inf)
            break
        # A rough solve leaves noise in theta, and so does rounding.
        if (
            length <= max(aim, 3 * math.sqrt(outcome.gap * len(outcome.params)))
            or last <= length < 1e-5
        ):
            return outcome, shape
        move = search.run(repairs.objective, outcome.params, u, shape) - u
        # With few rows a coefficient, alternation converges linearly, so extrapolate by the secant
        # method.
        gain = (u - before[0]) / (before[1] - move) if before and before[1] != move else 1.0
        before, last = (u, move), length
        u = max(_LEAST_U, u + move * (min(gain, 30.0) if gain > 0.1 and abs(move) < 0.5 else 1.0))
        outcome = solve_at(search.theta(u))
    else:
        outcome = outcome._replace(stop=Stop.MAX_ITER)
    return outcome, _measure(repairs.objective, outcome.params, _theta_of(repairs.objective), False)
