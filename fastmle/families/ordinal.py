"""p(y <= k | x) = sigmoid(threshold[k] - eta): the proportional odds model of McCullagh (1980).

A level's probability is a product of three factors,

    sigmoid(upper - eta) · sigmoid(eta - lower) · (1 - exp(lower - upper)),

for its own two thresholds. So its loss is that of two logistic rows, and a barrier that is free of
x. Kernels and solvers see just that. `objective/thresholds.py` makes the rows and the barrier.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError, listing
from fastmle.families.base import Response
from fastmle.families.classifier import Classifier
from fastmle.families.links import Logit
from fastmle.families.logistic import Logistic


@dataclass(frozen=True)
class Ordinal(Classifier):
    thresholds: tuple[float, ...] = ()  # Empty until the model is fitted.

    name = "ordinal"
    link = Logit()
    row_loss = staticmethod(Logistic.row_loss)
    curvature_rate = 2.0  # The gap between two thresholds may move twice as far as either.
    has_one_mean = False
    refuses: ClassVar[Mapping[Any, str]] = {
        "positive": "Its levels have an order of their own",
        "dispersion": "A row has no single variance to scale",
        ("cov", "hc3"): "A row has no single leverage",
        ("fit_intercept", False): "Its thresholds are its intercepts",
    }
    most_labels = 250
    skips_absent_labels = False

    def threshold_names(self, classes: np.ndarray | None) -> tuple[str, ...]:
        assert classes is not None
        return tuple(f"{low}|{high}" for low, high in pairwise(classes.tolist()))

    def at(self, params: np.ndarray) -> Self:
        return replace(self, thresholds=tuple(params.tolist()))

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        if len(labels := tally.labels) > self.most_labels:
            raise InputError(
                f"y has over {self.most_labels} levels, which is the limit. Merge some with cut() "
                "or, if y is a quantity, use family='linear'."
            )
        classes = [label for label in dict.fromkeys(tally.order) if label in labels]
        if not tally.is_ranked or len(classes) < len(labels):
            if not all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
                raise InputError(
                    f"y has the labels {listing(labels)}, but no declared order. Make it an "
                    f"ordered categorical, or write the formula's outcome as factor(y, "
                    f"levels=c('low', 'mid', 'high')). If it has no order, use "
                    f"family='multinomial'."
                )
            classes = sorted(labels)
        response = self.with_classes(classes, tally, weighting)
        below = np.cumsum(response.totals)[:-1]
        above = np.cumsum(response.totals[::-1])[-2::-1]
        return replace(response, null_eta=np.log(above / below))

    def _factors(self, eta: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, ...]:
        edges = np.array([-np.inf, *np.maximum.accumulate(self.thresholds), np.inf])
        lower, upper = edges[levels], edges[levels + 1]
        return upper - eta, eta - lower, -np.expm1(lower - upper)

    @np.errstate(divide="ignore", invalid="ignore")
    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        under, over, gap = self._factors(eta, y.astype(np.intp))
        return np.asarray(np.logaddexp(0, -under) + np.logaddexp(0, -over) - np.log(gap))

    def threshold_slopes(
        self, eta: np.ndarray, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slopes of each row's loss, in its upper threshold and in its lower."""
        under, over, gap = self._factors(eta, levels)
        barrier = (1 - gap) / gap
        return -self.link.mean(-under) - barrier, self.link.mean(-over) + barrier

    def loss_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the slopes of each row's loss in eta, and then in each threshold."""
        upper, lower = self.threshold_slopes(eta, levels := y.astype(np.intp))
        slopes, rows = np.zeros((len(eta), len(self.thresholds) + 2)), np.arange(len(eta))
        slopes[rows, levels + 1], slopes[rows, levels] = upper, lower
        slopes[:, 0] = -(upper + lower)
        return slopes[:, :-1]

    def probabilities(self, eta: np.ndarray) -> np.ndarray:
        under, over, gap = self._factors(eta[:, None], np.arange(len(self.thresholds) + 1))
        return np.asarray(self.link.mean(under) * self.link.mean(over) * gap)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.probabilities(eta)

    def decide(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(self.probabilities(eta).argmax(axis=1))

    def draw(self, eta: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        return np.searchsorted(self.thresholds, eta + rng.logistic(size=len(eta)))

    def free_side(self, y: np.ndarray) -> np.ndarray:
        """The free side of the logistic rows."""
        return 2.0 * y - 1.0
