"""The function that solvers minimise: family + source + coordinates + penalty.

Values are sums over rows whose weights have mean 1, so that sqrt(g' H^-1 g), the Newton
decrement, measures a distance in standard errors whatever the weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmle.data.sources.source import Source
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.penalty import Penalty
from fastmle.objective.point import Point
from fastmle.passes.request import Loss, Request, Sums


@dataclass(frozen=True)
class Objective:
    family: Family
    source: Source
    coordinates: Coordinates
    penalty: Penalty = field(default_factory=Penalty)
    weight_scale: float = 1.0
    saturated: float = 0.0
    # How many passes without a Hessian take as long as one with.
    hessian_cost: float = 1.0
    # What an average row tells, beside a row of a linear model without weights.
    information: float = 1.0
    # Centred directions. Rows that one moves by more than 1 are perfectly predicted, and left out.
    separating: np.ndarray | None = None
    # Whether a Point's `hessian` is just the diagonal, which then has the fixed parameters too.
    diagonal_only: bool = False

    @property
    def size(self) -> int:
        return len(self.coordinates.free)

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    def request(self, kind: Kind, params: np.ndarray, **options: Any) -> Request:
        coordinates, name = self.coordinates, Loss(self.family.name)
        padded = coordinates.padded(params)
        return Request(
            kind, name, padded, coordinates.shift, coordinates.whitening, self.separating, **options
        )

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        """Only a `trial` point may come out non-finite. Elsewhere that means bad data."""
        kind = Kind.DIAGONAL if self.diagonal_only else Kind.HESSIAN
        sums = self.source.sums(self.request(kind if hessian else Kind.GRADIENT, params))
        if not math.isfinite(sums.loss):
            if not trial:
                self.source.explain_non_finite()
            return Point(params, math.inf, np.zeros(self.size))
        return self.point(params, self.coordinates.centred(params) if self.penalty else None, sums)

    def point(self, params: np.ndarray, centred: np.ndarray | None, sums: Sums) -> Point:
        """Add the penalty to the kernels' sums, and keep the free parameters."""
        scale, coordinates, penalty = self.weight_scale, self.coordinates, self.penalty
        value, gradient = scale * sums.loss - self.saturated, self.restrict(sums.gradient)
        hessian = extent = lasso = None
        if sums.gram.size:
            hessian = sums.gram if self.diagonal_only else self.restrict(sums.gram)
            extent = self.restrict(sums.extent)
        if scale != 1:
            gradient, hessian = scale * gradient, None if hessian is None else scale * hessian
        if centred is None or not penalty:
            return Point(params, value, gradient, hessian, extent)
        sizes = penalty.sizes if coordinates.scale is None else penalty.sizes * coordinates.scale
        sizes = np.tile(sizes, coordinates.n_predictors)
        if penalty.l1:
            lasso = penalty.l1 * self.restrict(sizes)
        if penalty.l2:
            gradient += coordinates.pulled_back(penalty.pull(centred))
        if penalty.l2 and hessian is not None:
            if self.diagonal_only:
                hessian += penalty.l2 * sizes**2
            elif coordinates.whitening is None and coordinates.n_predictors == 1:
                hessian[np.diag_indices(self.size)] += penalty.l2 * self.restrict(sizes) ** 2
            elif self.size:
                hessian += coordinates.pulled_back(
                    penalty.pull(coordinates.centred(np.eye(self.size)))
                )
        return Point(params, value + penalty.value(centred), gradient, hessian, extent, lasso)

    def product(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The Hessian at `params` times a direction, from one pass."""
        coordinates = self.coordinates
        request = self.request(Kind.PRODUCT, params, direction=coordinates.padded(direction))
        product = self.weight_scale * self.restrict(self.source.sums(request).gradient)
        if self.penalty.l2:
            product += coordinates.pulled_back(self.penalty.pull(coordinates.centred(direction)))
        return product

    def column_sums(self, params: np.ndarray) -> np.ndarray:
        """Weighted by curvature, for every parameter: the Hessian between it and its intercept."""
        return self.weight_scale * self.source.sums(self.request(Kind.MEANS, params)).gradient

    def restrict(self, matrix: np.ndarray) -> np.ndarray:
        free = self.coordinates.free
        return matrix if len(free) == len(matrix) else matrix[np.ix_(*[free] * matrix.ndim)]

    def _on(self, part: Source) -> "Objective":
        share = part.n_rows / self.n_rows
        return replace(
            self, source=part, penalty=self.penalty.times(share), saturated=self.saturated * share
        )

    def select(self, chosen: np.ndarray) -> tuple["Objective", np.ndarray]:
        """With only some columns of X. Also which of the parameters those keep."""
        coordinates, kept = self.coordinates.select(chosen)
        source, penalty = self.source.select(chosen), self.penalty.select(chosen)
        return replace(self, source=source, coordinates=coordinates, penalty=penalty), kept

    def sample(self, n_rows: int, rng: np.random.Generator) -> "Objective":
        return self._on(self.source.sample(n_rows, rng))

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator["Objective"]:
        return map(self._on, self.source.batches(n_batches, rng))
