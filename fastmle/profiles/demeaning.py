"""Regress the columns and a working residual on all the absorbed dummies, in place.

The largest factor is eliminated exactly. What is left is a system on the other factors' levels,
which conjugate gradients solve for a line of columns at once.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmle.kernels.groups import sweeps
from fastmle.kernels.groups.sweeps import N_COLUMNS
from fastmle.kernels.jit.line import LINE
from fastmle.passes.groups import GroupPass
from fastmle.passes.request import PADDING
from fastmle.passes.workspace import Arena
from fastmle.profiles.panel import Panel
from fastmle.profiles.preconditioner import Preconditioner

# These are ratios of squares. A preconditioned residual understates the error along a poorly
# connected direction, so it must fall far below what the answer needs, which is 1e-10.
_TIGHT, _ROUNDING, _LOOSE = 1e-20, 1e-26, 1e-3
# The pairs' preconditioner sees poorly connected directions, so it needs less.
_TIGHT_WITH_PAIRS = 1e-16
# That preconditioner is made when the diagonal one is expected to take over _PATIENCE iterations.
_PATIENCE, _MOST_ITERATIONS = 40, 3000
# A column that the effects determine shrinks with every solve, until its squares would underflow.
_VANISHED = 1e-270
# Rows that are predicted perfectly lose their weight, and leave levels joined by next to nothing.
# This share of the diagonal is added, so that rounding cannot send those levels far apart.
_DAMPING = 1e-13


class Move(NamedTuple):
    """A Newton step in the effects."""

    decrement: float
    reach: float  # The most that it moves a row's eta.
    is_exact: bool  # Whether the step and each demeaned column have all their digits.


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def _ratios(a: np.ndarray, b: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(a, b, out=np.zeros_like(a), where=wanted & (b > 1e-290)))


class Demeaner:
    """Demeans columns while keeping eta = base + residuals @ coef. Here residuals = X - dummies @
    taken and base = offset + dummies @ added, so the effects are added - taken @ coef."""

    def __init__(self, panel: Panel, base: np.ndarray, added: np.ndarray, unit: float) -> None:
        """`unit` is a usual row's curvature, with its weight."""
        self._unit = unit
        n_rows, p, self.panel, self.base = len(base), panel.source.example.n_columns, panel, base
        n_levels = sum(panel.sizes) - len(added)
        self.derivatives = np.zeros((2, n_rows + PADDING))  # Each row's curvature, and slope.
        self.moves, self.coef = np.zeros(n_rows), np.zeros(p)
        # `_taken` and `_added` have rows for the primary's groups, and then for the other levels.
        # The last column of `_taken` is the latest step.
        self._taken = np.zeros((len(added) + n_levels, p + 1))
        self._added = np.append(added, np.zeros(n_levels))
        # A line that straddles two cache lines costs twice as much to read.
        self._by_level, self._most = (
            Arena({"by_level": (n_levels, LINE)}, 1, 0)["by_level"][0],
            np.zeros(1),
        )
        self._pairs: Preconditioner | None = None
        self.has_failed, self._tight = False, _TIGHT
        self._pass = GroupPass(
            n_levels,
            group_starts=panel.starts,
            levels=panel.levels,
            residuals=panel.residuals,
            by_column=self.coef,
            base=base,
            curvatures=self.derivatives[0],
            working=self.derivatives[1],
            moves=self.moves,
            pivots=np.zeros(len(added), np.int64),
            by_level=self._by_level,
            by_group=self._taken,
            parameters=self._most,
        )

    def resume(self, earlier: "Demeaner") -> None:
        """Copy the effects that `earlier` took from its first columns, and added to the offset."""
        mixes = np.eye(len(earlier.coef), len(self.coef))
        self._taken[:, :-1], self._added[:] = (
            earlier.taken(mixes),
            earlier.effects(0 * earlier.coef),
        )
        self._tight = _ROUNDING if earlier.is_at_rounding else _TIGHT

    def tighten(self) -> bool:
        """Solve to rounding from now on, if the levels are so well connected that it is cheap."""
        if self._pairs or not self.panel.others or self._tight == _ROUNDING:
            return False
        self._tight = _ROUNDING
        return True

    @property
    def is_at_rounding(self) -> bool:
        return self._tight == _ROUNDING and not (self._pairs or self.has_failed)

    def _weigh(self) -> None:
        diagonal = self._pass.run(sweeps.weigh(len(self.panel.others)))[:, :1]
        usual = min(diagonal.mean(), self._unit) if len(diagonal) else 0.0
        self._damping = _DAMPING * (diagonal + usual)
        self._inverse = _ratios(np.ones_like(diagonal), diagonal + self._damping, diagonal > 0)
        self._are_pairs_fresh = False

    def _make_pairs(self) -> None:
        weights = self.derivatives[0, : len(self.base)]
        self._pairs = Preconditioner(self.panel, weights, self._damping[:, 0])
        self._are_pairs_fresh = True

    def _solve(self, residual: np.ndarray, squares: np.ndarray, is_tight: bool) -> np.ndarray:
        """Preconditioned conjugate gradients. `squares` are the lanes' sizes before the solve."""
        direction, product = self._by_level, sweeps.product(len(self.panel.others))
        solution, left, n_steps, inverse = np.zeros_like(residual), squares.copy(), 0, self._inverse
        is_open, sizes = np.ones(LINE, bool), list[np.ndarray]()
        while n_steps < _MOST_ITERATIONS:
            step = self._pairs.solve(residual, inverse) if self._pairs else residual * inverse
            sizes.append(size := _dots(residual, step))
            aim = np.maximum(
                (_TIGHT_WITH_PAIRS if self._pairs else self._tight) * left, _ROUNDING * squares
            )
            aim = np.maximum(aim, _VANISHED if is_tight else _LOOSE * sizes[0] + _VANISHED)
            if not (is_open := is_open & (size > aim)).any():
                return solution
            if not self._are_pairs_fresh and len(sizes) > 6:
                rate = np.log(sizes[-5][is_open] / size[is_open]) / 4
                if len(sizes) > _PATIENCE or (np.log(size / aim)[is_open] > _PATIENCE * rate).any():
                    self._make_pairs()
                    is_open[:], sizes = True, []
                    continue
            direction *= _ratios(size, sizes[-2], is_open) if len(sizes) > 1 else 0.0
            direction += step
            image = self._pass.run(product) - self._damping * direction
            length = _ratios(size, -_dots(direction, image), is_open)
            solution += length * direction
            residual += length * image
            left -= length * size
            n_steps += 1
        self.has_failed = True
        return solution

    def demean(self, is_tight: bool, deviance: float, most: float = math.inf) -> Move:
        """Demean under the curvatures in `derivatives`, using up its slopes. Eta stays as it is.

        The `deviance` is the scale of the working residual. No group's own step is over `most`.
        """
        n_others, p, is_exact = len(self.panel.others), len(self.coef), is_tight
        self._most[0], n_groups = most, len(self.panel.starts) - 1
        self.has_failed = False  # Each solve mends whatever the last one left.
        before = self._taken[:, :p] @ self.coef
        self._weigh()
        if is_tight and self._pairs:  # Pairs with old weights might understate the error.
            self._make_pairs()
        for left in range(0, max(p, 1), N_COLUMNS):
            width, squares = min(N_COLUMNS, p - left), np.zeros(LINE)
            is_used = np.r_[np.arange(N_COLUMNS) < width, left + N_COLUMNS >= p]
            if n_others:
                right = self._pass.run(sweeps.right_side(n_others), left)
                right[:, ~is_used], squares = 0.0, np.where(is_used, self._pass.squares, 0.0)
                squares[-1] = min(squares[-1], deviance)
                self._by_level[:] = self._solve(right, squares, is_tight)
                self._taken[n_groups:, left : left + width] += self._by_level[:, :width]
                self._taken[n_groups:, p] = self._by_level[:, -1]
            self._pass.run(sweeps.subtract(n_others), left)
            is_exact &= bool((self._pass.squares >= 1e-6 * squares)[:width].all())
        self._added += self._taken[:, :p] @ self.coef - before
        return Move(math.sqrt(self._pass.squares[-1]), self._pass.reach, is_exact)

    @property
    def step(self) -> np.ndarray:
        """The latest step in the effects, for the primary's groups and then the other levels."""
        return self._taken[:, -1]

    def advance(self, length: float) -> None:
        """Move the effects by `length` times the latest step."""
        from scipy.linalg.blas import daxpy

        daxpy(self.moves, self.base, a=length)
        self._added += length * self.step

    def effects(self, coef: np.ndarray) -> np.ndarray:
        """Give the effects at `coef`, in the same order as `step`."""
        return np.asarray(self._added - self.taken(coef))

    def taken(self, mix: np.ndarray) -> np.ndarray:
        """The effects that have been taken out of a mix of the columns."""
        return np.asarray(self._taken[:, :-1] @ mix)
