"""A member's objective about one point, to second order. For least squares that is exact."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dsymv

from fastmle.objective.objective import Objective
from fastmle.objective.point import Curvature
from fastmle.passes.request import Sums
from fastmle.solvers.l1.pivoting import FaceFactor

# Rounding in a Gram matrix changes a value by about 1e-15 times (|move| · norms)^2. Up to this
# multiple of the value, that is a tenth of the gap that is promised.
_MOST_CANCELLED = 1e5
# Skip `bend`'s correction for a point over this many times as far away as the known one.
_FURTHEST = 3.0


def extrapolated(sums: Sums, move: np.ndarray) -> Sums:
    """The loss and gradient after a move, at a constant Hessian."""
    pull, blank = dsymv(1.0, sums.gram.T, move), np.zeros(0)
    return Sums(
        sums.loss + float((sums.gradient + pull / 2) @ move), sums.gradient + pull, blank, blank
    )


@dataclass(frozen=True)
class Quadratic:
    objective: Objective  # The member's objective at an alpha of 1.
    params: np.ndarray
    sums: Sums  # Summed over the member's own rows.

    @cached_property
    def _unpenalised(self) -> Curvature:
        plain = replace(self.objective, penalty=self.objective.penalty.times(0.0))
        gram = self.sums.gram
        # A barrier adds to the Hessian in place, so it needs a copy.
        return self._curvature(plain, gram.copy() if plain.barrier else gram)

    @cached_property
    def _ridge(self) -> np.ndarray:
        """The ridge's Hessian at an alpha of 1."""
        return self._curvature(replace(self.objective, barrier=None), 0 * self.sums.gram).values

    def _curvature(self, objective: Objective, gram: np.ndarray) -> Curvature:
        sums = self.sums._replace(gram=gram, gradient=self.sums.gradient.copy())
        curvature = objective.point(
            self.params, objective.coordinates.centred(self.params), sums
        ).curvature
        assert curvature is not None
        return curvature._replace(values=np.ascontiguousarray(curvature.values))

    def curvature(self, objective: Objective) -> Curvature:
        """Give the curvature with the ridge of `objective`, which is this one at some alpha."""
        plain = self._unpenalised
        if not objective.penalty.l2:
            return plain
        share = objective.penalty.l2 / self.objective.penalty.l2
        return plain._replace(values=plain.values + share * self._ridge)

    @cached_property
    def _factor(self) -> FaceFactor:
        return FaceFactor(self._unpenalised.values)

    def factor(self, objective: Objective) -> FaceFactor:
        """Give the factor of `curvature(objective)`. Without a ridge, one serves all the alphas."""
        return (
            FaceFactor(self.curvature(objective).values) if objective.penalty.l2 else self._factor
        )

    def sums_at(self, params: np.ndarray) -> Sums:
        return extrapolated(self.sums, self.objective.coordinates.padded(params - self.params))

    def bend(self, known: np.ndarray, sums: Sums, params: np.ndarray) -> np.ndarray:
        """What the model's gradient misses at `params`, from what it misses at a `known` point.

        That error is of second order, so along the line through them it grows as the square.
        """
        padded = self.objective.coordinates.padded
        pull = self.sums.gram @ (move := padded(known - self.params))
        size, along = float(move @ pull), float(padded(params - self.params) @ pull)
        share = (along / size) ** 2 if abs(along) < _FURTHEST * size else 0.0
        return share * (sums.gradient - self.sums.gradient - pull)

    def drift(self, params: np.ndarray) -> float:
        """The eta change from the model's point to `params`. See `Cholesky.eta_changes`."""
        _, extent, rate, *_ = self._unpenalised
        return rate * float(np.abs((params - self.params) * extent).max(initial=0.0))

    def keeps_digits(self, params: np.ndarray, loss: float) -> bool:
        """Whether a loss that is extrapolated to `params` is as good as one from a pass."""
        move = self.objective.coordinates.padded(params - self.params)
        return (
            float(np.abs(move) @ np.sqrt(self.sums.gram.diagonal())) ** 2 <= _MOST_CANCELLED * loss
        )
