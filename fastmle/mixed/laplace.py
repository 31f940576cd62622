"""Laplace's approximation to a likelihood with random intercepts b, and its derivatives.

It is J + log|A| / 2 - log|T| / 2 at the b that minimises J = loss + b'Tb / 2, where T holds the
precisions and A = Z'WZ + T. W depends on the coefficients and on b. Leaving that out of the
gradient would give PQL, which shrinks the coefficients where groups have few rows.

The derivatives follow b as it moves with each parameter, by the implicit function theorem, as in
Kristensen and others (2016), "TMB: automatic differentiation and Laplace approximation".
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmle.families import Family
from fastmle.mixed.levels import System
from fastmle.mixed.rows import Rows
from fastmle.objective.point import Point
from fastmle.solvers.variances import point_in, precisions

# The move in eta over which a row's curvature is differenced, for the loss's next two derivatives.
_NUDGE = 2.0**-11
_LONGEST, _MOST_STEPS = 3.0, 200


class _Mode(NamedTuple):
    """The last point of the search for b, and the step that is left."""

    effects: np.ndarray
    gradient: np.ndarray
    step: np.ndarray
    eta: np.ndarray
    loss: float
    slopes: np.ndarray
    weights: np.ndarray
    system: System


@dataclass
class Laplace:
    """Laplace's criterion, as a function of the coefficients and then of each factor's t."""

    rows: Rows
    family: Family
    units: np.ndarray
    effects: np.ndarray  # Where each search for b starts, as of the last call.
    precision: float  # The longest last step in b.

    def __post_init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # The last x, and db/dx there.
        self._system: System | None = None

    def effects_at(self, x: np.ndarray) -> np.ndarray:
        """Predict b by the last call's tangent. Near a variance of 0, b is proportional to it."""
        if self._last is None:
            return self.effects
        (before, moves), count = self._last, len(self.units)
        change = x - before
        ratios = np.expm1(x[-count:]) / np.expm1(before[-count:])
        change[-count:] = np.where(ratios < 1, 1 - ratios, -np.log(ratios.clip(max=math.e)))
        return np.asarray(self.effects + moves @ change)

    def _mode(self, fixed: np.ndarray, by_level: np.ndarray, effects: np.ndarray) -> _Mode | None:
        """Find b by Newton's method. Crossed factors keep the last System while it serves."""
        levels, system = self.rows.levels, self._system
        value, step, longest = math.inf, np.zeros(levels.size), math.inf
        for _ in range(_MOST_STEPS):
            trial = effects + step
            loss, slopes, weights = self.rows.derivatives(
                self.family, eta := fixed + levels.spread(trial)
            )
            found = loss + by_level @ trial**2 / 2
            if not found <= value + 1e-12 * abs(value) or not math.isfinite(found):
                if not (step.any() or effects.any()):
                    return None
                step, effects, longest = step / 2, effects * step.any(), 0.0
                continue
            value, effects = found, trial
            gradient = levels.sums(slopes) + by_level * effects
            if system and levels.others:
                step = -system.solve(gradient)
                if self.precision / 2 < np.abs(step).max() < longest / 2:
                    longest = np.abs(step).max()
                    step = step.clip(-_LONGEST, _LONGEST)
                    continue
            self._system = system = System(levels, levels.weighed(weights), by_level)
            if not math.isfinite(system.log_det):
                self._system = None
                return None
            step = -system.solve(gradient)
            if (
                longest := np.abs(step).max()
            ) <= self.precision or -gradient @ step < 1e-22 * value:
                return _Mode(effects, gradient, step, eta, loss, slopes, weights, system)
            cut = step.clip(-_LONGEST, _LONGEST)
            step = cut if cut @ gradient < 0 else step * (_LONGEST / longest)
        return None

    def _hessian(
        self,
        mode: _Mode,
        moves: np.ndarray,
        by_level: np.ndarray,
        following: np.ndarray,
        thirds: np.ndarray,
        curvatures: np.ndarray,
    ) -> np.ndarray:
        """Give the criterion's Hessian. `moves` are b's derivatives, so X + Z @ moves are eta's.

        It is exact for one factor. With several, the trace of (A⁻¹ dA)² keeps just its diagonal.
        """
        rows, levels, members = self.rows, self.rows.levels, self.rows.levels.members
        size, variances = rows.objective.size, mode.system.variances
        hessian = moves.T @ levels.product(curvatures, levels.sums(curvatures) + by_level, moves)
        hessian[:size, :size] += rows.gram(curvatures)
        own = members * (by_level * (mode.effects - following))
        crossed = np.vstack([rows.by_level(curvatures).T @ moves, own @ moves])
        changes = levels.product(thirds, levels.sums(thirds), moves)  # The changes in A's diagonal.
        changes[:, :size] += rows.by_level(thirds)
        changes[:, size:] += (members * by_level).T
        changes *= variances[:, None]
        alone = members @ (
            by_level * (mode.effects * (mode.effects / 2 - following) + variances / 2)
        )
        hessian[size:, size:] += np.diag(alone)
        return np.asarray(hessian + crossed + crossed.T - changes.T @ changes / 2)

    def __call__(self, x: np.ndarray) -> Point:
        rows, levels, members = self.rows, self.rows.levels, self.rows.levels.members
        size = rows.objective.size
        by_level = precisions(x[size:], self.units) @ members
        if not (mode := self._mode(rows.eta(x[:size]), by_level, self.effects_at(x))):
            return Point(x, math.inf, 0 * x)
        system, step, weights = mode.system, mode.step, mode.weights
        value = mode.loss + by_level @ mode.effects**2 / 2 + system.log_det
        value += step @ mode.gradient / 2
        self.effects = mode.effects + step

        above, below = (rows.derivatives(self.family, mode.eta + h)[2] for h in (_NUDGE, -_NUDGE))
        thirds, halves = (above - below) / (2 * _NUDGE), system.row_variances() / 2
        tilts = halves * thirds  # The derivative of log|A| / 2 in each row's eta.
        following = system.solve(summed := levels.sums(tilts))
        value += float(step @ summed)
        slopes = mode.slopes + tilts + weights * levels.spread(step - following)
        by_factor = self.effects * (self.effects / 2 - following) * by_level
        by_factor += (by_level * system.variances - 1) / 2
        gradient = np.append(rows.total(slopes), members @ by_factor)

        pulls = np.column_stack([rows.by_level(weights), (members * (by_level * self.effects)).T])
        self._last = x, (moves := -system.solve(pulls))
        fourths = (above + below - 2 * weights) / _NUDGE**2
        curvatures = weights + halves * fourths - thirds * levels.spread(following)
        mode = mode._replace(effects=self.effects)
        hessian = self._hessian(mode, moves, by_level, following, thirds, curvatures)
        return point_in(x, len(self.units), float(value), gradient, hessian)
