"""Put every question to both sides of a law, and list the answers that differ."""

from dataclasses import dataclass, field

import numpy as np

from fastmle import InputError
from tests.laws.fits import Fit
from tests.laws.observers import OBSERVERS


@dataclass(frozen=True)
class Pair:
    """Two fits that are one model.

    Attributes:
        exceptions: From a reason to the values that may differ for it. Those are phrases between
            commas, and a phrase means every value that has all its words in its label.
        tolerance: One that takes the place of any smaller one of an observer.
    """

    left: Fit
    right: Fit
    exceptions: dict[str, str] = field(default_factory=dict)
    tolerance: float = 0.0


def labelled(answer, label):
    """Each value in nested dicts, by the words that lead to it."""
    if not isinstance(answer, dict):
        return {label: answer}
    parts = (labelled(inner, f"{label} {key}") for key, inner in answer.items())
    return {label: value for part in parts for label, value in part.items()}


def ask(fit, name):
    if name not in fit.answers:
        fit.answers[name] = labelled(OBSERVERS[name].ask(fit), name)
    return fit.answers[name]


def is_same(left, right, tolerance):
    left, right = np.asarray(left), np.asarray(right)
    if left.shape != right.shape or {left.dtype.kind, right.dtype.kind} - {*"iuf"}:
        return np.array_equal(left, right)
    with np.errstate(invalid="ignore"):
        is_close = np.abs(left - right) / (1 + np.abs(left)) <= tolerance
    return (is_close | (left == right) | (np.isnan(left) & np.isnan(right))).all()


def _shown(value):
    return np.array2string(np.asarray(value), precision=12, threshold=6, max_line_width=200)


def _faults(pair, name, is_excepted):
    observer, sides = OBSERVERS[name], (pair.left, pair.right)
    refusals = [(fit, r.reason) for fit in sides for r in observer.refusals if r.applies(fit)]
    for fit, reason in refusals:
        try:
            ask(fit, name)
        except InputError:
            continue
        yield f"{name} has an answer, though {reason}"
    if refusals or is_excepted(name):
        return
    left, right = (ask(fit, name) for fit in sides)
    # A strength is found to 1e-7 of a standard error, or to the noise of a differenced gradient.
    has_strengths = pair.left.case.is_smooth or pair.left.case.random
    tolerance = max(observer.tolerance, pair.tolerance, 1e-5 * bool(has_strengths))
    for label in left | right:
        values = left.get(label, "absent"), right.get(label, "absent")
        if not (is_excepted(label) or is_same(*values, tolerance)):
            yield f"{label}: {_shown(values[0])} and {_shown(values[1])}"


def faults(pair, names=OBSERVERS):
    """The first of each observer. A warning, or a refusal that it does not name, is one too."""
    phrases = [{*phrase.split()} for text in pair.exceptions.values() for phrase in text.split(",")]

    def is_excepted(label):
        words = {*label.replace(".", " ", 1).split()}
        return any(phrase <= words for phrase in phrases if phrase)

    found = []
    for name in names:
        try:
            found.append(next(_faults(pair, name, is_excepted), None))
        except Exception as error:
            found.append(f"{name} raised {error!r}")
    return [*filter(None, found)]


def assert_holds(pair, names=OBSERVERS):
    if found := faults(pair, names):
        raise AssertionError("\n".join(["The two sides differ.", *found]))
