"""The function that solvers minimise: family + source + coordinates + penalty.

Values are sums over rows whose weights have mean 1, so that sqrt(g' H^-1 g), the Newton
decrement, measures a distance in standard errors whatever the weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.coordinates import Coordinates
from fastmle.data.source import Source
from fastmle.families import Family
from fastmle.kernels import arguments as kinds
from fastmle.kernels.passes import Request, Sums


class Point(NamedTuple):
    """The objective at `params`. `extent` is each column's largest magnitude."""

    params: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: np.ndarray | None = None
    extent: np.ndarray | None = None


@dataclass(frozen=True)
class Objective:
    family: Family
    source: Source
    coordinates: Coordinates
    # The penalty is ridge / 2 times the sum of squared coefficients, in the caller's units.
    ridge: float = 0.0
    weight_scale: float = 1.0
    saturated: float = 0.0
    # How many passes without a Hessian take as long as one with.
    hessian_cost: float = 1.0
    # What an average row tells, beside a row of a linear model without weights.
    information: float = 1.0
    # Centred directions. Rows that one moves by more than 1 are perfectly predicted, and left out.
    limits: np.ndarray | None = None
    # Whether a Point's `hessian` is just the diagonal.
    diagonal_only: bool = False

    @property
    def size(self) -> int:
        return len(self.coordinates.free)

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    def request(self, kind: int, params: np.ndarray, **options: Any) -> Request:
        basis, code = self.coordinates, self.family.code
        padded = basis.padded(params)
        return Request(kind, code, padded, basis.shift, basis.whitening, self.limits, **options)

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        """Only a `trial` point may come out non-finite. Elsewhere that means bad data."""
        kind = kinds.DIAGONAL if self.diagonal_only else kinds.HESSIAN
        sums = self.source.sums(self.request(kind if hessian else kinds.GRADIENT, params))
        if not math.isfinite(sums.loss):
            if not trial:
                self.source.explain_non_finite()
            return Point(params, math.inf, np.zeros(self.size))
        return self.point(params, self.coordinates.centred(params) if self.ridge else None, sums)

    def point(self, params: np.ndarray, centred: np.ndarray | None, sums: Sums) -> Point:
        """Add the penalty to the kernels' sums, and keep the free parameters."""
        free, scale, whitening = (
            self.coordinates.free,
            self.weight_scale,
            self.coordinates.whitening,
        )
        value, gradient = scale * sums.loss - self.saturated, self.restrict(sums.gradient)
        hessian = extent = None
        if sums.gram.size:
            hessian, extent = self.restrict(sums.gram), self.restrict(sums.extent)
        if scale != 1:
            gradient, hessian = scale * gradient, None if hessian is None else scale * hessian
        if centred is not None:
            value += self.penalty(centred)
            pull = np.append(0.0, self.ridge * centred[1:])
            gradient += (pull if whitening is None else whitening @ pull)[free]
            if hessian is not None and whitening is None:
                hessian[np.diag_indices(self.size, hessian.ndim)] += self.ridge * (free > 0)
            elif hessian is not None and whitening is not None:
                hessian += self.ridge * whitening[free, 1:] @ whitening[free, 1:].T
        return Point(params, value, gradient, hessian, extent)

    def product(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The Hessian at `params` times a direction, from one pass. There is no whitening."""
        padded = self.coordinates.padded(direction)
        sums = self.source.sums(self.request(kinds.PRODUCT, params, direction=padded))
        product = self.weight_scale * sums.gradient
        product[1:] += self.ridge * padded[1:]
        return self.restrict(product)

    def penalty(self, centred: np.ndarray) -> float:
        return self.ridge / 2 * float(centred[1:] @ centred[1:]) if self.ridge else 0.0

    def restrict(self, matrix: np.ndarray) -> np.ndarray:
        free = self.coordinates.free
        return matrix if len(free) == len(matrix) else matrix[np.ix_(*[free] * matrix.ndim)]

    def _on(self, part: Source) -> "Objective":
        share = part.n_rows / self.n_rows
        return replace(
            self, source=part, ridge=self.ridge * share, saturated=self.saturated * share
        )

    def sample(self, n_rows: int, rng: np.random.Generator) -> "Objective":
        return self._on(self.source.sample(n_rows, rng))

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator["Objective"]:
        return map(self._on, self.source.batches(n_batches, rng))
