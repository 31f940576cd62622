"""What the families of two classes have in common. Kernels see y as 0, 1 or a proportion."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastmle.data.readers.arrays import CHUNK, chunks, require_finite
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.labels import Seen, caseless, match_label, sort_labels
from fastmle.errors import InputError, RowError, listing
from fastmle.expression.spelling import require_one_spelling
from fastmle.families.base import Response
from fastmle.families.classifier import Classifier, as_classes
from fastmle.support.remedies import spelt


class Binary(Classifier):
    refuses: ClassVar[Mapping[str, str]] = {}
    most_labels = 8  # Enough for two words in lower, upper and title case.
    skips_absent_labels = True

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        if weights is None and (bits := _count_bits(y)):
            return bits
        tally = super().tally(y, weights, offset)
        if y.dtype.kind not in "biuf":
            return tally
        if {*tally.labels} <= {0, 1}:
            weight = {label: seen.weight for label, seen in tally.labels.items()}
            return replace(tally, sums={"zeros": weight.get(0, 0.0), "ones": weight.get(1, 0.0)})
        if outside := _first_outside(y):
            if len(tally.labels) > 2:
                require_finite(y, "y")
            return replace(tally, outside=outside)
        return replace(tally, sums=_sum_proportions(y, weights))

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        labels = tally.labels
        if "entropy" in tally.sums and not tally.outside:
            response = _describe_proportions(tally, weighting, positive)
            return self.with_null(response, [tally.sums["zeros"], tally.sums["ones"]], weighting)
        if tally.outside and len(labels) > 2 and any(0 < label < 1 for label in labels):
            row, value = tally.outside
            raise RowError(
                "y at row ",
                row,
                f" is {value}, but a {self.name} model needs two labels, or "
                f"proportions in [0, 1]. Correct it, or use {spelt('family', 'linear')}.",
            )
        classes = _two_classes(tally, positive, self.name)
        numbers = {label: match_label(label, classes) or 0 for label in labels}
        totals = [sum(labels[key].weight for key in labels if numbers[key] == k) for k in (0, 1)]
        return self.with_null(Response(as_classes(classes, tally), numbers), totals, weighting)

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        assert classes is not None
        if classes.tolist() == [0, 1] and y.dtype.kind == "f" and not _first_outside(y):
            return np.asarray(y, np.float64)
        return super().encode(y, classes)

    def deviances(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        losses = self.losses(eta, y)
        if y.dtype.kind == "f" and ((y > 0) & (y < 1)).any():
            from scipy.special import entr

            losses = np.maximum(losses - entr(y) - entr(1.0 - y), 0.0)
        return 2 * losses

    def probabilities(self, eta: np.ndarray) -> np.ndarray:
        return np.stack([self.link.complement(eta), self.mean(eta)], axis=-1)

    def decide(self, eta: np.ndarray) -> np.ndarray:
        return eta > self.link.median

    def hits(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.where(self.decide(eta), y, 1.0 - y)

    def draw(self, eta: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        return rng.random(len(eta)) < self.mean(eta)

    def free_side(self, y: np.ndarray) -> np.ndarray:
        return (y == 1).astype(np.float64) - (y == 0)


def _count_bits(y: Any) -> OutcomeSummary | None:
    """Tally the usual y, of both 0 and 1, with no search for labels, saving 4% of a small fit."""
    if not isinstance(y, np.ndarray) or y.dtype.kind not in "biuf" or len(y) > CHUNK:
        return None
    is_one = y == 1
    ones = int(np.count_nonzero(is_one))
    if not 0 < ones < len(y) or ones != np.count_nonzero(y != 0):
        return None
    seen = Seen(int(is_one.argmin()), float(len(y) - ones)), Seen(int(is_one.argmax()), float(ones))
    labels = {y[first.first_row]: first for first in sorted(seen)}
    return OutcomeSummary(
        {"zeros": seen[0].weight, "ones": seen[1].weight}, labels=labels, dtype=y.dtype
    )


def _first_outside(y: np.ndarray) -> tuple[int, float] | None:
    for rows in chunks(len(y)):
        if len(found := np.flatnonzero(~(np.abs(y[rows] - 0.5) <= 0.5))):
            return rows.start + found[0], y[rows.start + found[0]]
    return None


def _two_classes(tally: OutcomeSummary, positive: Any, family: str) -> list[Any]:
    """Return y's two classes, the negative one first."""
    classes = [*(labels := tally.labels)]
    if len(labels) > 2:
        spellings: dict[Any, tuple[Any, int]] = {}
        for label, (row, _) in labels.items():
            other, row = spellings.get(caseless(label), (label, row))
            spellings[caseless(label)] = max(label, other), row  # Lower case, if there is one.
        last = classes[-1], labels[classes[-1]].first_row
        classes = [label for label, _ in spellings.values()]
        if len(classes) > 2 or len(labels) > Binary.most_labels:
            third, row = [*spellings.values(), last][2]
            raise RowError(
                f"y has more than two labels: {listing(classes[:2])} and, at row ",
                row,
                f", "
                f"{listing([third])}. A {family} model needs two: recode y, drop those rows, or "
                f"use {spelt('family', 'multinomial')}.",
            )
    if len(classes) == 1:
        raise InputError(
            f"y has only one class ({listing(classes)}) in the rows that have weight. "
            f"A {family} model needs rows of both classes."
        )
    if not tally.order:
        require_one_spelling("y", classes)
    classes = sort_labels(classes)
    if positive is None:
        return classes[::-1] if _is_declared_first(classes[1], tally) else classes
    number = match_label(positive, classes)
    if number is None:
        raise InputError(
            f"{spelt('positive', positive)} is not in y. Use one of {listing(classes)}."
        )
    return [classes[1 - number], classes[number]]


def _is_declared_first(label: Any, tally: OutcomeSummary) -> bool:
    """Whether y's declared order puts `label` first. An unranked order that is merely Python's
    sorted one, such as "Yes", "no", does not count, because nobody chose it."""
    declared = [level for level in dict.fromkeys(tally.order) if level in tally.labels]
    if len(declared) < len(tally.labels) or (not tally.is_ranked and declared == sorted(declared)):
        return False
    return bool(declared[0] == label or (declared[2:] and caseless(declared[0]) == caseless(label)))


def _sum_proportions(y: np.ndarray, weights: np.ndarray | None) -> Mapping[str, float]:
    from scipy.special import entr, gammaln

    sums: Any = Counter()
    for rows in chunks(len(y)):
        share = y[rows].astype(np.float64)
        trials = 1.0 if weights is None else weights[rows].astype(np.float64)
        # Each class is summed alone, as the rarer could vanish in 1 - mean.
        ones, zeros = trials * share, trials * (1 - share)
        terms = {"ones": ones, "zeros": zeros, "entropy": trials * (entr(share) + entr(1 - share))}
        if weights is not None:
            terms["log_choose"] = gammaln(trials + 1) - gammaln(ones + 1) - gammaln(zeros + 1)
        sums.update({name: float(values.sum()) for name, values in terms.items()})
    return dict(sums)


def _describe_proportions(tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
    sums = tally.sums
    if positive not in (None, 1):
        raise InputError(
            f"y holds proportions, so {spelt('positive')} does not apply. Pass 1 - y instead."
        )
    if "log_choose" in sums and weighting.replicated:
        raise InputError(
            "y holds proportions, so the weights are taken to be numbers of trials, not copies of "
            f"rows. Pass {spelt('weight_type', 'precision')}."
        )
    return Response(
        np.array([0.0, 1.0]),
        shows_dispersion="log_choose" in sums,
        saturated_loss=sums["entropy"] * weighting.unit / weighting.mean,
        log_constant=sums.get("log_choose", 0.0) if weighting.kind == "precision" else 0.0,
    )
