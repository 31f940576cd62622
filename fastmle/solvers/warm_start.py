"""Do most of Newton's work on growing samples. They choose the start, never the answer."""

import math
from dataclasses import dataclass

import numpy as np

from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.lbfgs import Lbfgs
from fastmle.solvers.newton import FallbackStart, Newton
from fastmle.solvers.protocol import Trace
from fastmle.support.checks import Seed

_LARGEST_SHARE, _GROWTH = 1 / 8, 16
# From a sample of this size, one gradient pass and one Hessian pass finish a plain fit.
_ENOUGH_PER_PARAMETER = 14_000
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 1024, 8
# Stops a level that is separated only in the sample at about 3 on the logit scale.
_RIDGE = 0.05
_MAX_ITER = 25


@dataclass(frozen=True)
class _WithinNoise:
    """A sample's optimum is itself sqrt(size) standard errors out, so going closer is waste."""

    size: int
    needs_hessian: bool = True

    def excess_ratio(self, decrement: float, move: float, value: float) -> float:
        return decrement / math.sqrt(self.size)

    def is_close(self, decrement: float, value: float) -> bool:
        return self.excess_ratio(decrement, 0.0, value) <= 1


def weak_ridge(objective: Objective, extent: np.ndarray) -> np.ndarray:
    return np.where(extent > 0, (1e-10 if objective.family.quadratic else _RIDGE) * extent**2, 1.0)


@dataclass
class _Ridged:
    """A sample's objective, held weakly to `centre` in each column's own scale."""

    objective: Objective
    centre: np.ndarray
    extent: np.ndarray | None
    ridge: np.ndarray | None = None

    @property
    def saturated(self) -> float:
        return self.objective.saturated

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        point = self.objective.evaluate(params, hessian, trial)
        if not math.isfinite(point.value):
            return point
        if self.ridge is None:
            extent = self.extent if point.extent is None else point.extent
            assert extent is not None
            self.ridge = weak_ridge(self.objective, extent)
        pull = self.ridge * (params - self.centre)
        return point._replace(
            value=point.value + float(pull @ (params - self.centre)) / 2,
            gradient=point.gradient + pull,
            hessian=None if point.hessian is None else point.hessian + np.diag(self.ridge),
        )


def sample_sizes(objective: Objective) -> list[int]:
    """Growing, and empty where sampling would not pay."""
    fewest = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * objective.size / objective.information)
    enough = _ENOUGH_PER_PARAMETER * objective.size / objective.information
    sizes = [min(objective.n_rows * _LARGEST_SHARE, enough, objective.source.most_sampled)]
    if sizes[0] < fewest:
        return []
    if (
        objective.family.quadratic
    ):  # A rough start keeps the residual sum of squares from cancelling.
        return [int(fewest)]
    while sizes[0] >= 3 * fewest:
        sizes.insert(0, max(fewest, sizes[0] / _GROWTH))
    return [int(size) for size in sizes]


def _guide(cholesky: Cholesky, sample: Objective, target: Objective) -> Lbfgs:
    noise = 1.5 * math.sqrt(sample.size / (sample.n_rows * sample.information))
    return Lbfgs(cholesky, sample.n_rows / target.n_rows, max(noise, cholesky.uncertainty / 2))


def warm_start(
    objective: Objective, fallback: FallbackStart, start: np.ndarray | None, seed: Seed
) -> tuple[np.ndarray, Lbfgs | None]:
    """Where to begin on all the rows, and a stand-in for their Hessian."""
    samples = []
    if sizes := sample_sizes(objective):
        rng = np.random.default_rng(seed)
        samples = [objective.sample(size, rng) for size in sizes]
    null = fallback.params
    params, lbfgs = null, None
    if start is not None:
        judge = samples[-1] if samples else objective
        params = better_of(judge, start, null)
        if samples and params is start:
            point = _Ridged(judge, null, None).evaluate(start, hessian=True)
            cholesky = Cholesky(point)
            # At the true optimum this is chi-squared. The sample cannot improve on such a start.
            if Lbfgs(cholesky).propose(point)[1] ** 2 < 3 * (objective.size + 4):
                return start, _guide(cholesky, judge, objective)

    for sample, target in zip(samples, [*samples[1:], objective], strict=False):
        function = _Ridged(sample, null, lbfgs.cholesky.extent if lbfgs else None)
        goal, quadratic = _WithinNoise(objective.size), objective.family.quadratic
        trace, share = Trace(1 if quadratic else _MAX_ITER), sample.n_rows / objective.n_rows
        back = FallbackStart(null, share * fallback.ceiling)
        newton = Newton(function, goal, trace, sample.hessian_cost, quadratic, fallback=back)
        outcome = newton.minimise(params, lbfgs)
        params = outcome.params
        lbfgs = _guide(outcome.cholesky, sample, target) if outcome.cholesky else None
    return params, lbfgs


def better_of(objective: Objective, start: np.ndarray, null: np.ndarray) -> np.ndarray:
    """A start that is worse than no predictors at all may have no curvature to steer by."""
    value = objective.evaluate(start, trial=True).value
    return start if value <= objective.evaluate(null).value else null
