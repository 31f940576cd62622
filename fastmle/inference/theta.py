"""A negative binomial's theta as one more parameter of a sandwich, after the coefficients.

Their observed cross derivative has a mean of 0, but in one sample with skewed columns it can be
large. So a sandwich that holds theta fixed can be far too small.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families.linear import Linear
from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.inference.rowwise import Demean, Derivatives, Leverages, weights_of
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.request import Request

# A row vector: how fast the absorbed effects move each eta, as they follow a change of theta.
_DRIFT = "drift with theta"


class ThetaTerms(NamedTuple):
    family: NegativeBinomial
    derivatives: Derivatives
    summing: Request  # Its gradient is the sum of the rows times minus their y.
    curvature: float  # Of the objective in theta.

    @np.errstate(over="ignore", invalid="ignore")
    def of_rows(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's weighted loss has these derivatives: in eta, in theta, and in both."""
        (curvatures, slopes), request = self.derivatives(block), self.derivatives.request
        weights = np.where(curvatures > 0, weights_of(block), 0.0)
        counts = np.where(weights > 0, block.y, 0.0)
        each = Request(Kind.EACH_LOSS, self.family.shape_loss, request.params, request.shift)
        scores = run.each_row(block, each) - self.family.saturated_slopes(counts)[0]
        scores = np.where(weights > 0, weights * scores, 0.0)
        eta = run.each_row(block, each._replace(kind=Kind.EACH_ETA, loss=None))
        # The slope is theta (mean - y) / (mean + theta), so its derivative in theta is this.
        theta = self.family.theta or math.inf
        mixed = slopes / (theta * (1 + theta * np.exp(-eta)))
        return slopes, scores + slopes * block.vectors.get(_DRIFT, 0.0), mixed

    def _sum_of_rows(self, block: Block, multipliers: np.ndarray) -> np.ndarray:
        return run.sums(Block(block.design, {"y": -multipliers}), self.summing).gradient

    def of_groups(self, name: str, n_groups: int, source: LocalSource) -> np.ndarray:
        """Each cluster's score."""
        total = np.zeros(n_groups)
        for block in source.chunks():
            total += np.bincount(block.vectors[name], self.of_rows(block)[1], n_groups)
        return total

    def _mixed_sums(self, source: LocalSource) -> np.ndarray:
        return np.sum([self._sum_of_rows(b, self.of_rows(b)[2]) for b in source.chunks(8)], axis=0)

    def _meat_sums(
        self, replicated: bool, leverages: Leverages | None, source: LocalSource
    ) -> np.ndarray:
        total = np.zeros(len(self.summing.params) + 1)
        for block in source.chunks(8):
            slopes, scores, _ = self.of_rows(block)
            divisors = weights_of(block) if replicated else np.ones(block.n_rows)
            divisors = divisors * (1 - leverages(block)) ** 2 if leverages else divisors
            shares = scores / np.where(scores == 0, 1.0, divisors)
            total += np.append(self._sum_of_rows(block, shares * slopes), shares @ scores)
        return total

    def hessian_row(self, objective: Objective) -> np.ndarray:
        """The objective's second derivatives in theta and each coefficient."""
        sums = objective.source.total(self._mixed_sums, np.add)
        return objective.weight_scale * objective.restrict(sums)

    def meat_row(
        self, objective: Objective, replicated: bool, leverages: Leverages | None
    ) -> tuple[np.ndarray, float]:
        """The sums of theta's scores times each coefficient's, and times themselves."""
        sums = objective.source.total(partial(self._meat_sums, replicated, leverages), np.add)
        return objective.restrict(sums[:-1]), float(sums[-1])


def theta_terms(objective: Objective, params: np.ndarray, curvature: float) -> ThetaTerms:
    assert isinstance(objective.family, NegativeBinomial)
    coordinates = objective.coordinates
    zeros, loss = np.zeros(coordinates.size), Linear().loss
    summing = Request(Kind.GRADIENT, loss, zeros, coordinates.shift, coordinates.whitening)
    return ThetaTerms(objective.family, Derivatives.at(objective, params), summing, curvature)


def with_effects_following(
    objective: Objective, terms: ThetaTerms, demean: Demean
) -> tuple[Objective, float]:
    """Profile the absorbed effects out of theta's score, and out of its curvature.

    The objective gains the row vector that corrects the scores. The new curvature is returned too.
    """
    source = objective.source
    assert isinstance(source, LocalSource)
    (block,) = source.blocks()
    mixed = terms.of_rows(block)[2]
    drift = demean(terms.derivatives(block)[0], mixed)
    source = replace(source, vectors={**source.vectors, _DRIFT: drift})
    curvature = terms.curvature + objective.weight_scale * float(mixed @ drift)
    return replace(objective, source=source), curvature
