"""What a model says of each new row. Each function of NewData is for `reduce_rows`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, numbered_among
from fastmle.families.base import Family
from fastmle.families.classifier import Classifier
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.reading import with_precisions
from fastmle.model.rows import NewData, joined, reduce_rows, unknown_rows
from fastmle.support.checks import generator, require_choice, require_number
from fastmle.support.remedies import spelt


def _classifier(model: Fitted, what: str) -> Classifier:
    if not isinstance(model.family, Classifier):
        raise InputError(
            f"{what} needs classes, and this model is {model.family_name}. Use predict(X)."
        )
    return model.family


def _distribution(model: Fitted, what: str) -> Family:
    if model.family.dispersion.is_quasi:
        raise InputError(
            f"{what} needs a distribution, and {spelt('dispersion', 'pearson')} models only a "
            "mean and a variance. Fit again without it."
        )
    return model.family


def _labels(model: Fitted, numbers: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    if model.classes is None:
        return numbers
    labels = model.classes[np.where(unknown, 0, numbers).astype(np.intp)]
    if unknown.any():
        numeric = labels.dtype.kind in "iuf"
        labels = labels.astype(float if numeric else object)
        labels[unknown] = np.nan if numeric else None
    return np.asarray(labels)


def decide(model: Fitted, eta: np.ndarray, threshold: float | None) -> np.ndarray:
    """The mean, or the number of the class."""
    family = model.family
    if threshold is None:
        return family.decide(eta) if isinstance(family, Classifier) else family.mean(eta)
    by_class = _classifier(model, spelt("threshold")).probabilities(eta)
    if by_class.shape[1] > 2:
        raise InputError(
            f"{spelt('threshold')} needs two classes. Apply your costs to predict_proba(X)."
        )
    require_number("threshold", threshold, lambda p: 0 <= p <= 1, "a probability")
    return by_class[:, 1] > threshold


def predictions(threshold: float | None, data: NewData) -> np.ndarray:
    eta = data.eta()
    return _labels(data.model, decide(data.model, eta, threshold), unknown_rows(eta))


def probabilities(data: NewData) -> np.ndarray:
    return _classifier(data.model, "predict_proba").probabilities(data.eta())


def _positive(precisions: np.ndarray | None) -> Any:
    """A row of no weight has no distribution."""
    return 1.0 if precisions is None else np.where(precisions > 0, precisions, np.nan)


def scales(model: Fitted, precisions: np.ndarray | None) -> Any:
    """As `Family.log_prob` takes them. A precision divides its row's dispersion."""
    if model.sigma is None:
        return model.dispersion / _positive(precisions)
    return model.sigma / np.sqrt(_positive(precisions))


def _with_precisions(data: NewData) -> Iterator[tuple[NewRows, np.ndarray, np.ndarray | None]]:
    for rows, eta in data.scored():
        with numbered_among(rows.numbers):
            precisions = data.weights_of(rows, eta)
        yield rows, eta, precisions


def log_probs(data: NewData) -> np.ndarray:
    model, family = data.model, _distribution(data.model, "log_prob")
    return joined([family.log_prob(eta, y, scales(model, w)) for eta, y, w, _ in outcomes(data)])


def draws(seed: Any, data: NewData) -> np.ndarray:
    model, pieces = data.model, [its[1:] for its in _with_precisions(data)]
    eta = joined([eta for eta, _ in pieces]) if pieces else data.no_eta
    given = [precisions for _, precisions in pieces if precisions is not None]
    rng = generator(seed if data.partition is None else [seed, data.partition])
    scale = scales(model, joined(given) if given else None)
    return _labels(model, _distribution(model, "sample").draw(eta, scale, rng), unknown_rows(eta))


def interval(data: NewData, level: float, kind: str, weights: Any) -> np.ndarray:
    require_choice("kind", kind, ("mean", "observation"))
    model, family = data.model, data.model.family
    model.refuse_absorbed("interval")
    if not family.has_one_mean:
        title = family.title.capitalize()
        raise InputError(f"{title} has no one mean to bound. Use conf_int or cov.")
    if kind == "mean":
        return reduce_rows(data, partial(_intervals, level, 0.0))
    if not family.dispersion.is_variance:
        raise InputError('kind="observation" is for linear models. Use kind="mean".')
    data = with_precisions(data, weights)
    return reduce_rows(data, partial(_intervals, level, model.dispersion))


def _intervals(level: float, noise: float, data: NewData) -> np.ndarray:
    """`noise` is the variance of a new y of precision 1, or 0 for bounds on the mean."""
    errors, pieces = data.model.errors, []
    for rows, eta, precisions in _with_precisions(data):
        variance = errors.predictor_variance(rows.block) + noise / _positive(precisions)
        variance[np.flatnonzero(data.breaks_aliasing(rows))] = np.nan
        pieces.append((eta, variance))
    eta, variance = (joined([piece[k] for piece in pieces]) for k in (0, 1))
    return data.model.family.mean(errors.around(eta, np.sqrt(variance), level))
