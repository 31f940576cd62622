"""Do most of Newton's work on growing samples. They choose the start, never the answer."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmle.objective.point import FLOAT32_GRAM_ERROR, Point
from fastmle.solvers.cholesky import MOST_BLUR, Cholesky
from fastmle.solvers.iterations import Trace
from fastmle.solvers.lbfgs import Lbfgs, StepRule
from fastmle.solvers.newton import VALUE_ERROR, Newton
from fastmle.solvers.protocol import Divisible, FallbackStart, Function, Start
from fastmle.support.checks import Seed

_LARGEST_SHARE, _GROWTH = 1 / 8, 16
# From a sample of this size, one gradient pass and one Hessian pass finish a plain fit.
_ENOUGH_PER_PARAMETER = 14_000
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 1024, 8
# A level may be separated in the sample alone. This ridge stops it at an eta of about 3.
_RIDGE = 0.05
# In a sample, the ridge pulls at most as hard as this share of a row at the column's extent.
_PULL = 0.3
_MAX_ITER = 25


@dataclass(frozen=True)
class _WithinNoise:
    """A sample's Goal. Its optimum is sqrt(size) standard errors out, so going closer is waste."""

    size: int
    needs_hessian: bool = True

    def excess_ratio(self, decrement: float, eta_change: float, value: float) -> float:
        return decrement / math.sqrt(self.size)

    def is_close(self, decrement: float, value: float) -> bool:
        return self.excess_ratio(decrement, 0.0, value) <= 1


def weak_ridge(function: Function, extent: np.ndarray) -> np.ndarray:
    return np.where(
        extent > 0, (1e-10 if function.has_constant_hessian else _RIDGE) * extent**2, 1.0
    )


@dataclass
class _Ridged:
    """A sample's objective, held weakly to `centre` in each column's own scale."""

    function: Divisible
    centre: np.ndarray
    extent: np.ndarray | None
    ridge: np.ndarray | None = None

    @property
    def saturated(self) -> float:
        return self.function.saturated

    @property
    def hessian_cost(self) -> float:
        return self.function.hessian_cost

    @property
    def has_constant_hessian(self) -> bool:
        return self.function.has_constant_hessian

    def narrowed(self) -> "_Ridged":
        return replace(self, function=self.function.narrowed())

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        point = self.function.evaluate(params, hessian, trial)
        if not math.isfinite(point.value):
            return point
        if self.ridge is None:
            extent = self.extent if point.curvature is None else point.curvature.extent
            assert extent is not None
            self.ridge = weak_ridge(self.function, extent) * (_PULL / _RIDGE)
        # The pull levels off, as in a pseudo-Huber loss. A plain ridge would hold back a column
        # with a long tail, whose far-out rows have large etas.
        distance, curvature = params - self.centre, point.curvature
        roots = np.sqrt(1 + self.ridge / _PULL * distance**2 * (not self.has_constant_hessian))
        stiffness = self.ridge / roots
        if curvature:
            curvature = curvature._replace(values=curvature.values + np.diag(stiffness))
        return point._replace(
            value=point.value + float((self.ridge / (1 + roots)) @ distance**2),
            gradient=point.gradient + stiffness * distance,
            curvature=curvature,
        )


def sample_sizes(function: Divisible) -> list[int]:
    """Give the samples' sizes in growing order, or none where sampling would not pay."""
    fewest = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * function.size / function.information)
    enough = _ENOUGH_PER_PARAMETER * function.size / function.information
    sizes = [min(function.n_rows * _LARGEST_SHARE, enough, function.most_sampled)]
    if sizes[0] < fewest:
        return []
    # Least squares needs only a rough start, to keep the residual sum of squares from cancelling.
    if function.has_constant_hessian:
        return [int(fewest)]
    while sizes[0] >= 3 * fewest:
        sizes.insert(0, max(fewest, sizes[0] / _GROWTH))
    return [int(size) for size in sizes]


def stand_in(cholesky: Cholesky, sample: Divisible, target: Divisible) -> Lbfgs:
    """Make a sample's Hessian stand in for that of the target, which has more rows."""
    noise = 1.5 * math.sqrt(sample.size / (sample.n_rows * sample.information))
    # Without a bound on the third derivative, the predictors' units are not known.
    doubt = cholesky.uncertainty / 2 if cholesky.rate < math.inf else 0.0
    return Lbfgs(cholesky, sample.n_rows / target.n_rows, max(noise, doubt))


def warm_start(
    function: Divisible,
    null: Start,
    ceiling: float,
    given: np.ndarray | None,
    seed: Seed,
    rule: StepRule,
    may_narrow: bool,
) -> Start:
    """Where to begin on all the rows, with a stand-in for their Hessian.

    A start whose objective is over `ceiling` is to fall back towards the `null` one.
    """
    samples = []
    if sizes := sample_sizes(function):
        rng = np.random.default_rng(seed)
        samples = [function.sample(size, rng) for size in sizes]
    fallback, judge = FallbackStart(null.params, ceiling), samples[-1] if samples else function
    start = null._replace(null_rows=None) if samples else null
    if given is not None and is_better(judge, given, null.params):
        start = Start(given, None, fallback)
        if samples:
            point = _Ridged(judge, null.params, None).evaluate(given, hessian=True)
            cholesky = Cholesky(point)
            # At the true optimum the squared decrement is chi-squared, with `size` degrees of
            # freedom. The sample cannot improve on a start that looks like that.
            if rule(Lbfgs(cholesky), point)[1] ** 2 < 3 * (function.size + 4):
                return Start(given, stand_in(cholesky, judge, function), fallback)

    for sample, target in zip(samples, [*samples[1:], function], strict=False):
        ridged = _Ridged(sample, null.params, start.lbfgs.cholesky.extent if start.lbfgs else None)
        if start.fallback:
            share = sample.n_rows / function.n_rows
            start = start._replace(fallback=FallbackStart(null.params, share * ceiling))
        trace = Trace(1 if function.has_constant_hessian else _MAX_ITER)
        outcome = Newton(_WithinNoise(function.size), trace, rule).minimise(ridged, start, None)
        lbfgs = stand_in(outcome.cholesky, sample, target) if outcome.cholesky else None
        start = Start(
            outcome.params,
            lbfgs,
            fallback,
            is_narrow=may_narrow and _suits_float32(outcome.cholesky),
        )
    if start.is_narrow and function.has_constant_hessian:
        return _closer_for_least_squares(function, start, rng)
    return start


def _suits_float32(cholesky: Cholesky | None) -> bool:
    return cholesky is not None and FLOAT32_GRAM_ERROR * cholesky.amplification**2 < MOST_BLUR


def _closer_for_least_squares(function: Divisible, start: Start, rng: np.random.Generator) -> Start:
    """Bring a least-squares start closer. Its one step must be short, or float32's error in it
    would call for a second.

    From a share s of the rows, the squared decrement is about size / s times the variance.
    """
    assert start.lbfgs is not None
    blur = FLOAT32_GRAM_ERROR * start.lbfgs.cholesky.amplification**2
    n_rows = int(4 * blur * function.size / VALUE_ERROR)
    if n_rows > min(function.n_rows / 8, function.most_sampled):
        return start._replace(is_narrow=False)
    point = function.sample(n_rows, rng).narrowed().evaluate(start.params, hessian=True)
    if not _suits_float32(cholesky := Cholesky(point)):
        return start._replace(is_narrow=False)
    return start._replace(params=start.params - cholesky.solve(point.gradient))


def is_better(function: Function, given: np.ndarray, null: np.ndarray) -> bool:
    """Whether a start matches or beats the null. A worse one may have no curvature to steer by."""
    return function.evaluate(given, trial=True).value <= function.evaluate(null).value
