"""Find the variances and coefficients of a model with random intercepts, and their errors."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.families import Family
from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.mixed.laplace import Laplace
from fastmle.mixed.levels import Levels
from fastmle.mixed.linear import LinearCriterion
from fastmle.mixed.rows import Rows
from fastmle.objective.point import Curvature, Point
from fastmle.objective.roughness import Roughness
from fastmle.objective.terms import add_terms
from fastmle.solvers.reml import Reml, Turns
from fastmle.solvers.variances import LEAST, Box, Minimum, metric_of

# The most that t may be. Past it, rounding takes the digits of the intercept.
_MOST = 25.0
# Up to this many rows, and levels beside the largest factor's, a call of the criterion is cheap.
# The search then goes to rounding, and a Hessian that is only rough is taken again by differences.
_FEW_ROWS, _FEW_OTHERS = 100_000, 500
_AIM, _ROUGH_AIM = 1e-7, 0.03  # In standard errors.
_MOST_TURNS = 60
# The move in log(1 + mean / theta) over which the criterion is differenced.
_THETA_NUDGE = 1e-3

Function = Callable[[np.ndarray], Point]


class Optimum(NamedTuple):
    params: np.ndarray  # In the objective's coordinates.
    root: np.ndarray  # root' root is their covariance, over the dispersion.
    effects: np.ndarray
    variances: np.ndarray  # The factors' variances, over the dispersion.
    value: float  # The criterion, without its constant.
    terms: list[Roughness]  # At their strengths, for a summed loss in the caller's units.
    family: Family
    is_converged: bool
    dispersion: float = 1.0
    theta_stderr: float = math.nan
    doubts: np.ndarray | None = None  # As in `Uncertainty`.
    is_determined: np.ndarray | bool = True  # For each factor, whether rows tell its variance.


def _first_guess(
    levels: Levels, slopes: np.ndarray, weights: np.ndarray, n_rows: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Guess each factor's unit and t, and the effects, from one Newton step's working residuals.

    The factors take turns, and each follows the update of MacKay (1992), "Bayesian interpolation".
    `n_rows` is given if the dispersion is to be estimated.
    """
    count, slopes, dispersion = len(levels.numbers), slopes.copy(), 1.0
    totals = [np.bincount(codes, weights) for codes in levels.own_codes]
    units = np.array([total.sum() / (total @ total) for total in totals])
    variances, effects, spent = 10 * units, [0 * total for total in totals], np.zeros(count)
    for f in [*range(count)] * min(count, 3):
        codes, total = levels.own_codes[f], totals[f]
        pulls = total * effects[f] - np.bincount(codes, slopes)
        if n_rows:  # The residual squares, were this factor's effects 0.
            squares = slopes @ (slopes / np.where(weights > 0, weights, 1.0))
            squares += effects[f] @ (2 * pulls - total * effects[f])
        for _ in range(8):
            shares = 1 / (total + 1 / variances[f])
            new, spent[f] = pulls * shares, total @ shares
            if n_rows:
                left = max(squares - new @ (2 * pulls - total * new), 1e-10 * squares, 1e-300)
                dispersion = left / max(n_rows - spent.sum(), 1.0)
            variances[f] = max(new @ new / (spent[f] * dispersion), units[f] / 100)
        if count > 1:
            slopes += weights * (new - effects[f]).take(codes)
        effects[f] = new
    joined = np.empty(levels.size)
    joined[np.concatenate(levels.numbers)] = np.concatenate(effects)
    if not n_rows:  # One step overshoots an exponential.
        variances, joined = variances.clip(max=4.0), joined.clip(-2.0, 2.0)
    return units, np.log1p(variances / units), joined


def _is_cheap(rows: Rows, reads_rows: bool) -> bool:
    has_few_rows = not reads_rows or rows.objective.n_rows <= _FEW_ROWS
    return has_few_rows and rows.levels.size - rows.levels.n_groups <= _FEW_OTHERS


def _by_differences(function: Function, point: Point, box: Box) -> Point:
    """Retake the Hessian by central differences of the gradient, well within a standard error."""
    assert point.curvature is not None
    hessian = point.curvature.values.copy()
    widths = 1e-3 / np.sqrt(np.abs(hessian.diagonal()) + 1e-300)
    widths = np.where(np.isfinite(box.lower), np.minimum(widths, point.params / 100), widths)
    for j in np.flatnonzero(point.params > box.lower):
        step = widths * (np.arange(len(widths)) == j)
        above, below = function(point.params + step), function(point.params - step)
        if math.isfinite(above.value + below.value):
            hessian[j] = (above.gradient - below.gradient) / (2 * step[j])
    return point._replace(curvature=point.curvature._replace(values=(hessian + hessian.T) / 2))


def _variances(t: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.where(t > LEAST, units * np.expm1(t), 0.0)


def _at_zero(x: np.ndarray, count: int) -> np.ndarray:
    """Move each t that is at its bound much nearer 0. Only the curvature in those is then lost."""
    return np.append(x[:-count], np.where(x[-count:] > LEAST, x[-count:], 1e-14))


def fit_linear(rows: Rows, start: np.ndarray, n_rows: float, unit: float) -> Optimum | None:
    family, count = rows.objective.family, len(rows.levels.members)
    loss, slopes, weights = rows.derivatives(family, rows.eta(start))
    criterion = LinearCriterion(rows, start, slopes, weights, loss, n_rows, unit)
    criterion.units, t, _ = _first_guess(rows.levels, slopes, weights, n_rows)
    is_cheap, box = _is_cheap(rows, False), Box(np.full(count, LEAST), np.full(count, _MOST))
    is_tight = is_cheap and rows.levels.size <= _FEW_ROWS / 10
    found = box.minimise(criterion, t, _AIM if is_tight else _ROUGH_AIM, 1e-12 * n_rows)
    point, is_free = found.point, found.params > LEAST
    if not math.isfinite(point.value):
        return None
    is_determined = criterion.freedom > 1e-6 * -np.expm1(-point.params)
    if is_tight:
        point = _by_differences(criterion, point, box)
    if is_cheap or not is_free.all():
        found = found._replace(point=criterion(_at_zero(found.params, count)), decrement=0.0)
    errors, choice = metric_of(point, is_free).cholesky.root, criterion.choice
    errors = errors / np.expm1(-point.params[is_free])  # Of the precisions' logarithms.
    doubts = np.tensordot(errors, criterion.variance_slopes()[is_free], 1)
    residual = math.sqrt(2 / criterion.n_spare) * np.eye(len(start))
    pairs = zip(rows.objective.roughness, choice.strengths.tolist(), strict=True)
    return Optimum(
        choice.params,
        choice.root,
        criterion.effects,
        _variances(found.params, criterion.units),
        found.point.value - found.decrement**2 / 2,
        [replace(term.times(unit), strength=strength) for term, strength in pairs],
        family,
        found.is_converged and choice.is_converged and bool((found.params < _MOST).all()),
        2 * choice.least / criterion.n_spare,
        doubts=np.concatenate([residual[None], doubts]),
        is_determined=is_determined,
    )


class _Marginal:
    """Laplace's criterion in the coefficients, any u = log(1 + mean / theta), and the t's."""

    def __init__(self, laplace: Laplace, terms: list[Roughness], mean: float | None) -> None:
        self.laplace, self.terms, self.mean = laplace, terms, mean
        self.size = laplace.rows.objective.size

    def family_at(self, u: float) -> NegativeBinomial:
        assert self.mean is not None
        return NegativeBinomial(theta=self.mean / math.expm1(u))

    def _at_theta(self, x: np.ndarray, u: float) -> Point:
        self.laplace.family = family = self.family_at(u)
        point, rows = self.laplace(x), self.laplace.rows
        return point._replace(value=point.value - family.sum_saturated(rows.y, rows.weights)[0])

    def bare(self, x: np.ndarray) -> Point:
        """Evaluate the criterion without the smooths' penalties."""
        if self.mean is None:
            return self.laplace(x)
        k, rest = self.size, np.delete(x, self.size)
        above, below, here = (
            self._at_theta(rest, x[k] + h) for h in (_THETA_NUDGE, -_THETA_NUDGE, 0)
        )
        if not (here.curvature and math.isfinite(above.value + below.value)):
            return Point(x, math.inf, 0 * x)
        bend = (above.value + below.value - 2 * here.value) / _THETA_NUDGE**2
        crossed = (above.gradient - below.gradient) / (2 * _THETA_NUDGE)
        hessian = np.insert(here.curvature.values, k, crossed, 0)
        hessian = np.insert(hessian, k, np.insert(crossed, k, bend), 1)
        gradient = np.insert(here.gradient, k, (above.value - below.value) / (2 * _THETA_NUDGE))
        return Point(x, here.value, gradient, Curvature(hessian, np.ones(len(x)), 0.0))

    def penalised(self, point: Point) -> Point:
        if not (self.terms and point.curvature):
            return point
        own, coordinates = slice(self.size), self.laplace.rows.objective.coordinates
        gradient, hessian = point.gradient.copy(), point.curvature.values.copy()
        centred = coordinates.centred(point.params[own])
        value, stiff = add_terms(self.terms, coordinates, centred, gradient[own], hessian[own, own])
        stiff = None if stiff is None else np.pad(stiff, [(0, 0), (0, len(gradient) - self.size)])
        curvature = point.curvature._replace(values=hessian, stiff=stiff)
        return Point(point.params, point.value + value, gradient, curvature)

    def __call__(self, x: np.ndarray) -> Point:
        self.last = self.bare(x)
        return self.penalised(self.last)

    def update_strengths(self, turns: Turns) -> float:
        """Update the smooths' strengths by REML, on the last call's Hessian. Return the squared
        length of the move that this calls for, or NaN if there is no optimum."""
        point, own = self.last, slice(self.size)
        assert point.curvature is not None
        curvature = Curvature(point.curvature.values[own, own], np.ones(self.size), 0.0)
        profile = Point(point.params[own], 0.0, point.gradient[own], curvature)
        reml = Reml(self.terms, self.laplace.rows.objective.coordinates, profile, None)
        old = np.array([term.strength for term in self.terms])
        if not (choice := turns.choose(reml, old, tries_others=not turns.count)):
            return math.nan
        pairs = zip(
            self.terms, turns.next_strengths(reml, old, choice.strengths).tolist(), strict=True
        )
        self.terms = [replace(term, strength=strength) for term, strength in pairs]
        step = choice.params - profile.params
        return abs(float(step @ curvature.values @ step))


def _with_strengths(
    function: _Marginal, box: Box, x: np.ndarray, aim: float, noise: float
) -> Minimum:
    found, turns = box.minimise(function, x, aim, noise), Turns()
    for turn in range(_MOST_TURNS if function.terms else 0):
        if not found.is_converged:
            return found
        if math.isnan(squared := function.update_strengths(turns)):
            break
        found = box.minimise(function, found.params, aim, noise)
        if squared < max(10 * aim, 1e-3 * (turn > _MOST_TURNS / 2)) ** 2:
            return found
    return found._replace(is_converged=False) if function.terms else found


def fit_laplace(
    rows: Rows, family: Family, start: np.ndarray, unit: float, mean: float | None
) -> Optimum | None:
    """Fit by Laplace's approximation. `mean` is the mean of y, if theta is to be estimated."""
    size, count, is_cheap = len(start), len(rows.levels.members), _is_cheap(rows, True)
    loss, slopes, weights = rows.derivatives(family, rows.eta(start))
    units, t, effects = _first_guess(rows.levels, slopes, weights, None)
    laplace = Laplace(rows, family, units, effects, 1e-9 if is_cheap else 1e-5 if mean else 1e-3)
    function = _Marginal(laplace, [term.times(unit) for term in rows.objective.roughness], mean)
    u = [math.log1p(mean / family.options["theta"]) / 2] if mean else []
    lower = np.r_[np.full(size, -np.inf), [1.001 * _THETA_NUDGE] * len(u), np.full(count, LEAST)]
    box, x = Box(lower, np.where(np.isfinite(lower), _MOST, np.inf)), np.r_[start, u, t]
    aim, noise = (_AIM, 1e-12 * (1 + loss)) if is_cheap else (_ROUGH_AIM, 1e-4 + 1e-10 * loss)
    found = _with_strengths(function, box, x, aim * (10 if mean and is_cheap else 1), noise)
    if not math.isfinite(found.point.value):
        return None
    x, is_free, point = found.params, found.params > lower, function.last
    if mean and not is_free[size]:  # The effects leave no overdispersion.
        return fit_laplace(rows, NegativeBinomial(theta=math.inf), x[:size], unit, None)
    last = x if is_free.all() else _at_zero(x, count)
    value = point.value + float(point.gradient @ (x - point.params)) + found.decrement**2 / 2
    if is_cheap or not is_free.all():
        value = (point := function.bare(last)).value
    effects = laplace.effects_at(np.delete(last, size) if mean else last)
    if is_cheap and count > 1 and size <= 100:
        point = _by_differences(function.bare, point, box)
    metric = metric_of(function.penalised(point), is_free)
    root, theta_stderr = metric.cholesky.root, math.nan
    if not is_free.all():  # The others follow the variances that last short way to 0.
        x[is_free] += metric.step
    if mean:
        family = function.family_at(x[size])
        theta_stderr = family.options["theta"] / -math.expm1(-x[size]) * math.hypot(*root[:, size])
        value += family.sum_saturated(rows.y, rows.weights)[0]
    return Optimum(
        x[:size],
        np.asarray(np.linalg.qr(root[:, :size], "r")),
        effects,
        _variances(x[-count:], units),
        value,
        function.terms,
        family,
        found.is_converged and metric.is_positive and bool((x < box.upper).all()),
        theta_stderr=theta_stderr,
    )
