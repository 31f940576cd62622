"""What the families whose y is a label have in common."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.labels import count_labels, match_label, number_labels, sort_labels
from fastmle.errors import InputError, RowError, listing
from fastmle.expression.values import RANKED, Coded
from fastmle.families.base import Family, Response


class Classifier(Family):
    has_labels = True
    most_labels: int
    skips_absent_labels: bool

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        labels = count_labels(y, weights, self.most_labels, self.skips_absent_labels)
        if isinstance(y, Coded):
            # Any category has an order, which is how `describe` tells it from plain text.
            order = y.levels if y.declared else sort_labels([*labels]) if y.is_category else ()
            return OutcomeSummary(labels=labels, order=order, is_ranked=y.declared == RANKED)
        return OutcomeSummary(labels=labels, dtype=y.dtype)

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        assert classes is not None
        labels, numbers = count_labels(y, None, self.most_labels), {}
        for label, seen in labels.items():
            if (number := match_label(label, classes.tolist())) is None:
                raise RowError(
                    "y at row ",
                    seen.first_row,
                    f" is {listing([label])}, but the classes are "
                    f"{listing(classes)}. Use those labels.",
                )
            numbers[label] = number
        if len(labels) > self.most_labels:
            raise InputError(f"y spells its labels in many ways ({listing(labels)}). Use one case.")
        return np.asarray(number_labels(y, numbers))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def with_classes(
        self, classes: list[Any], tally: OutcomeSummary, weighting: Weighting
    ) -> Response:
        """Describe a y that has any number of classes, numbered in the order of `classes`."""
        if len(classes) == 1:
            raise InputError(f"y has only one class ({listing(classes)}). It needs at least two.")
        totals = [tally.labels[label].weight for label in classes]
        if 0 in totals:
            raise InputError(
                f"The class {listing([classes[totals.index(0)]])} has weight 0 in all its rows, so "
                "it cannot be fitted. Give it some weight, or drop its rows."
            )
        numbers, labels = {label: k for k, label in enumerate(classes)}, as_classes(classes, tally)
        response = Response(labels, numbers, self.count_predictors(labels))
        return self.with_null(response, totals, weighting)

    def with_null(
        self, response: Response, totals: Sequence[float], weighting: Weighting
    ) -> Response:
        """Add the intercept-only fit, from each class's weight."""
        logs, total = np.log(totals), sum(totals)
        null_loss = weighting.unit / weighting.mean * float(np.dot(totals, math.log(total) - logs))
        return replace(
            response,
            null_eta=self.link.from_logit((logs - logs[0])[-response.n_predictors :]),
            null_loss=null_loss,
            information=len(totals) * min(totals) / total,
            totals=tuple(total / weighting.mean for total in totals),
        )

    @abstractmethod
    def probabilities(self, eta: np.ndarray) -> np.ndarray:
        """Return each row's probabilities, with one column for each class."""

    @abstractmethod
    def decide(self, eta: np.ndarray) -> np.ndarray:
        """The number of the most probable class."""

    def hits(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How much of each row is predicted rightly."""
        return np.asarray(self.decide(eta) == y)


def as_classes(classes: list[Any], tally: OutcomeSummary) -> np.ndarray:
    if tally.dtype is not None:
        return np.array(classes, tally.dtype)
    # NumPy would round integers that lie past int64.
    are_objects = any(isinstance(label, str) or abs(label) >= 2**63 for label in classes)
    return np.array(classes, object if are_objects else None)
