"""p(y | x) = 1 / (1 + exp(-y eta)) for y = +-1. Kernels see y as 0, 1 or a proportion."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.arrays import chunks, require_finite
from fastmle.data.columns import Coded
from fastmle.data.labels import caseless, find_labels, match_label, sort_labels
from fastmle.data.weights import Weighting
from fastmle.errors import InputError, listing
from fastmle.families.base import Family, Response
from fastmle.kernels import elementwise
from fastmle.kernels.likelihoods import LOGISTIC

# Enough for two words in lower, upper and title case.
_MOST_SPELLINGS = 8


class Logistic(Family):
    name = "logistic"
    code = LOGISTIC
    has_labels = True
    ratio_name = "Odds ratio"

    def read(
        self, y: np.ndarray, weights: np.ndarray | None, weighting: Weighting, positive: Any
    ) -> Response:
        labels, first_rows, codes = find_labels(y, weights, _MOST_SPELLINGS)
        if _are_proportions(y, labels):
            response = _read_proportions(y, weights, weighting, positive)
        else:
            classes = _two_classes(labels, first_rows, positive)
            response = Response(_is_positive(codes, labels, classes), _as_array(classes, y))

        # Each class is summed alone, as the rarer could vanish in 1 - mean.
        ones, zeros = _class_totals(response.values, weights)
        log_total, scale = math.log(ones + zeros), weighting.unit / weighting.mean
        return replace(
            response,
            null_eta=math.log(ones) - math.log(zeros),
            null_loss=scale * sum(count * (log_total - math.log(count)) for count in (ones, zeros)),
            information=2 * min(ones, zeros) / (ones + zeros),
        )

    def encode(self, y: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        assert classes is not None
        labels, first_rows, codes = find_labels(y, None, _MOST_SPELLINGS)
        if classes.tolist() == [0, 1] and _are_proportions(y, labels):
            return y.astype(np.float64, copy=False)
        for label, row in zip(labels, first_rows, strict=True):
            if match_label(label, classes.tolist()) is None:
                raise InputError(
                    f"y at row {row} is {listing([label])}, but the classes are "
                    f"{listing(classes)}. Use those labels."
                )
        if len(labels) > _MOST_SPELLINGS:
            raise InputError(f"y spells its labels in many ways ({listing(labels)}). Use one case.")
        return _is_positive(codes, labels, classes.tolist())

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        return response.log_constant - loss

    def log_prob(self, loss: np.ndarray, sigma: float | None) -> np.ndarray:
        return -loss

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return elementwise.apply(elementwise.SIGMOID, eta)

    def draw(self, eta: np.ndarray, sigma: float | None, rng: np.random.Generator) -> np.ndarray:
        return np.where(np.isnan(eta), np.nan, rng.random(len(eta)) < self.mean(eta))

    def free_side(self, y: np.ndarray) -> np.ndarray:
        return (y == 1).astype(np.float64) - (y == 0)


def _as_array(classes: list[Any], y: Any) -> np.ndarray:
    numbers = isinstance(y, Coded) and not isinstance(classes[0], str)
    return np.array(classes, None if numbers else y.dtype)


def _are_proportions(y: np.ndarray, labels: list[Any]) -> bool:
    if y.dtype.kind != "f":
        return False
    if all(label in (0, 1) for label in labels):
        return False
    outside = (
        rows.start + np.flatnonzero(~(np.abs(y[rows] - 0.5) <= 0.5)) for rows in chunks(len(y))
    )
    row = next((found[0] for found in outside if len(found)), None)
    if row is None:
        return True
    if len(labels) > 2:
        require_finite(y, "y")
    if any(0 < label < 1 for label in labels) and len(labels) > 2:
        raise InputError(
            f"y at row {row} is {y[row]}, but a logistic model needs two labels, or proportions "
            "in [0, 1]. Correct it, or use family='linear'."
        )
    return False


def _two_classes(labels: list[Any], first_rows: list[int], positive: Any) -> list[Any]:
    """The negative class, then the positive."""
    classes = labels
    if len(labels) > 2:
        spellings: dict[Any, tuple[Any, int]] = {}
        for label, row in zip(labels, first_rows, strict=True):
            other, row = spellings.get(caseless(label), (label, row))
            spellings[caseless(label)] = max(label, other), row  # Lower case, if there is one.
        classes = [label for label, _ in spellings.values()]
        if len(classes) > 2 or len(labels) > _MOST_SPELLINGS:
            third, row = [*spellings.values(), (labels[-1], first_rows[-1])][2]
            raise InputError(
                f"y has more than two labels: {listing(classes[:2])} and, at row {row}, "
                f"{listing([third])}. A logistic model needs two: recode y or drop those rows."
            )
    if len(classes) == 1:
        raise InputError(
            f"y has only one class ({listing(classes)}) in the rows that have weight. "
            "A logistic model needs rows of both classes."
        )
    classes = sort_labels(classes)
    if positive is None:
        return classes
    number = match_label(positive, classes)
    if number is None:
        raise InputError(f"positive={positive!r} is not in y. Use one of {listing(classes)}.")
    return [classes[1 - number], classes[number]]


def _is_positive(codes: np.ndarray, labels: list[Any], classes: list[Any]) -> np.ndarray:
    """Turn the label numbers into booleans, in place."""
    positives = [k for k, label in enumerate(labels) if match_label(label, classes) == 1]
    if len(labels) > 2:
        for rows in chunks(len(codes)):
            codes[rows] = np.isin(codes[rows], positives)
    elif 0 in positives:
        codes ^= 1
    if len(labels) == 2 and len(positives) != 1:  # Two spellings of one class.
        codes[:] = bool(positives)
    return codes.view(bool)


def _class_totals(y: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    if weights is None and y.dtype == bool:
        count = int(np.count_nonzero(y))
        return count, len(y) - count
    ones = zeros = 0.0
    for rows in chunks(len(y)):
        part, weight = y[rows].astype(np.float64), 1.0 if weights is None else weights[rows]
        ones += float((part * weight).sum())
        zeros += float(((1 - part) * weight).sum())
    return ones, zeros


def _read_proportions(
    y: np.ndarray, weights: np.ndarray | None, weighting: Weighting, positive: Any
) -> Response:
    from scipy.special import entr, gammaln

    if positive not in (None, 1):
        raise InputError("y holds proportions, so `positive` does not apply. Pass 1 - y instead.")
    if weights is not None and weighting.replicated:
        raise InputError(
            "y holds proportions, so the weights are taken to be numbers of trials, not copies of "
            'rows. Pass weight_type="precision".'
        )
    saturated = constant = 0.0
    for rows in chunks(len(y)):
        share, trials = (
            y[rows].astype(np.float64),
            1.0 if weights is None else weights[rows].astype(np.float64),
        )
        saturated += float((trials * (entr(share) + entr(1 - share))).sum())
        if weights is not None and weighting.kind == "precision":
            successes, failures = trials * share, trials * (1 - share)
            log_choose = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
            constant += float(log_choose.sum())
    return Response(y, np.array([0.0, 1.0]), saturated * weighting.unit / weighting.mean, constant)
