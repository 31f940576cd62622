"""p(y = k | x) = exp(eta[k]) / sum(exp(eta)). Kernels see y as the number of its class."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.labels import Seen, sort_labels
from fastmle.errors import InputError, RowError
from fastmle.expression.spelling import require_one_spelling
from fastmle.families.base import Response
from fastmle.families.classifier import Classifier
from fastmle.families.links import Softmax
from fastmle.passes.request import SOFTMAX


class Multinomial(Classifier):
    name = "multinomial"
    link, loss = Softmax(), SOFTMAX
    curvature_rate = 1.0  # As for the logistic loss, in each class's lead over another.
    has_predictor_per_class, has_one_mean = True, False
    refuses: ClassVar[Mapping[Any, str]] = {
        "positive": "Its reference is the first class, in a categorical y's own order",
        "offset": "It would add the same to every class",
        "bounds": "Only differences between its classes' coefficients have a meaning",
        "monotone": "Only differences between its classes' coefficients have a meaning",
        "dispersion": "A row has no single variance to scale",
        ("cov", "hc3"): "A row has no single leverage",
    }
    most_labels = 2000
    skips_absent_labels = False

    @classmethod
    def require_discrete(cls, labels: Mapping[Any, Seen]) -> None:
        for label, seen in labels.items():
            if isinstance(label, float | np.floating) and label % 1:
                raise RowError(
                    "y at row ",
                    seen.first_row,
                    f" is {label}, so y seems continuous. Classes "
                    "must be text or whole numbers. Recode y, or fit a linear model.",
                )
        if len(labels) > cls.most_labels:
            raise InputError(
                f"y has over {cls.most_labels:,} classes, which is the limit. Merge rare ones or, "
                "if y is a quantity, fit a linear or Poisson model."
            )

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        self.require_discrete(labels := tally.labels)
        if not tally.order:
            require_one_spelling("y", labels)
        classes = [label for label in dict.fromkeys(tally.order) if label in labels]
        classes = classes if len(classes) == len(labels) else sort_labels([*labels])
        return self.with_classes(classes, tally, weighting)

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        from scipy.special import logsumexp

        return np.asarray(logsumexp(-self.contrasts(eta, y), axis=0))

    def loss_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean(eta) - np.equal.outer(y, range(eta.shape[1])))

    def probabilities(self, eta: np.ndarray) -> np.ndarray:
        return self.mean(eta)

    def decide(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(eta.argmax(axis=1))

    def draw(self, eta: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        return self.decide(eta + rng.gumbel(size=eta.shape))

    def contrasts(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far the row's own class leads each class."""
        return np.asarray(eta[np.arange(len(y)), y.astype(np.intp)] - eta.T)

    def free_side(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y))
