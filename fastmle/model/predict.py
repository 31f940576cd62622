"""What a model says of each new row. Each function of NewData is for `reduce_rows`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import as_array, as_numbers
from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, numbered_among
from fastmle.families.base import Family
from fastmle.families.classifier import Classifier
from fastmle.families.quantity import Quantity
from fastmle.families.traced import Traced
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.reading import with_precisions
from fastmle.model.rows import NewData, joined, products, reduce_rows, unknown_rows
from fastmle.model.sample import takes_precisions
from fastmle.support.checks import generator, require_choice, require_number
from fastmle.support.remedies import spelt


def _classifier(model: Fitted, what: str) -> Classifier:
    model.family.refuse_method(what)
    if not isinstance(model.family, Classifier):
        raise InputError(
            f"{what} needs classes, and this model is {model.family_name}. Use predict(X)."
        )
    return model.family


def _distribution(model: Fitted, what: str) -> Family:
    model.family.refuse_method(what)
    if model.family.dispersion.is_quasi:
        raise InputError(
            f"{what} needs a distribution, and {spelt('dispersion', 'pearson')} models only a "
            "mean and a variance. Fit again without it."
        )
    return model.family


def _labels(model: Fitted, numbers: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    if model.classes is None or model.strata:
        return numbers
    labels = model.classes[np.where(unknown, 0, numbers).astype(np.intp)]
    if unknown.any():
        numeric = labels.dtype.kind in "iuf"
        labels = labels.astype(float if numeric else object)
        labels[unknown] = np.nan if numeric else None
    return np.asarray(labels)


def decide(model: Fitted, eta: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return each row's mean or, for a classifier, the number of its predicted class."""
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


def predicted(threshold: float | None, model: Fitted, eta: np.ndarray) -> np.ndarray:
    return _labels(model, decide(model, eta, threshold), unknown_rows(eta))


def predictions(threshold: float | None, data: NewData) -> np.ndarray:
    return predicted(threshold, data.model, data.eta())


def probabilities_of(model: Fitted, eta: np.ndarray) -> np.ndarray:
    return _classifier(model, "predict_proba").probabilities(eta)


def probabilities(data: NewData) -> np.ndarray:
    return probabilities_of(data.model, data.eta())


def _positive(precisions: np.ndarray | None) -> Any:
    """Return the precisions, with NaN for 0, as a row of no weight has no distribution."""
    return 1.0 if precisions is None else np.where(precisions > 0, precisions, np.nan)


def scales(model: Fitted, precisions: np.ndarray | None, added_variance: np.ndarray | None) -> Any:
    """Return the `scale` for `Family.log_prob`. A precision divides its row's dispersion."""
    if takes_precisions(model):
        require_stated(model.record.weight_type, "The spread of a new y")
    if model.family.has_spread and precisions is not None:  # The spread is for the mean weight.
        return model.record.outcome_sums[0] / model.n_obs / _positive(precisions)
    if model.sigma is None:
        return model.dispersion / _positive(precisions)
    own = model.sigma / np.sqrt(_positive(precisions))
    return own if added_variance is None else np.hypot(own, np.sqrt(added_variance))


def _scored_with_precisions(
    data: NewData,
) -> Iterator[tuple[NewRows, np.ndarray, np.ndarray | None]]:
    for rows, eta in data.scored():
        with numbered_among(rows.numbers):
            precisions = data.weights_of(rows, eta)
        yield rows, eta, precisions


def _eta_of_known_effects(data: NewData, rows: NewRows, eta: np.ndarray) -> np.ndarray:
    """Return `eta` with NaN for a count at a new random level, or refuse such a row.

    The unknown effect would raise y's mean above the prediction, as well as widen its spread.
    """
    model = data.model
    is_count = isinstance(model.family, Quantity) and model.sigma is None
    if not (is_count and model.random and rows.chunk and data.unseen != "zero"):
        return eta
    is_new = (model.random.unknown_variance(rows.chunk.columns) > 0) & ~unknown_rows(eta)
    if data.unseen == "raise" and is_new.any():
        raise InputError(
            f"{rows.place(int(is_new.argmax()))}: a random factor has a new level, whose "
            "unknown effect would change the distribution of a count. Pass "
            f"{spelt('unseen', 'zero')} for that of a level whose effect is 0, which is "
            f"narrower, or {spelt('unseen', 'nan')}."
        )
    return np.where(is_new, np.nan, eta)


def _scales_of(data: NewData, rows: NewRows, precisions: np.ndarray | None) -> Any:
    return scales(data.model, precisions, data.added_variance(rows))


def scored_with_scales(data: NewData) -> Iterator[tuple[NewRows, np.ndarray, Any]]:
    for rows, eta, precisions in _scored_with_precisions(data):
        yield rows, _eta_of_known_effects(data, rows, eta), _scales_of(data, rows, precisions)


def log_probs(data: NewData) -> np.ndarray:
    family, pieces = _distribution(data.model, "log_prob"), []
    for eta, y, precisions, rows in outcomes(data):
        pieces.append(family.log_prob(eta, y, _scales_of(data, rows, precisions)))
    return joined(pieces)


def draws(seed: Any, data: NewData) -> np.ndarray:
    model, pieces = data.model, [scored[1:] for scored in scored_with_scales(data)]
    eta = joined([eta for eta, _ in pieces]) if pieces else data.no_eta
    scale = joined([np.broadcast_to(scale, len(eta)) for eta, scale in pieces])
    rng = generator(seed if data.partition is None else [seed, data.partition])
    return _labels(model, _distribution(model, "sample").draw(eta, scale, rng), unknown_rows(eta))


def _quantity(model: Fitted, what: str) -> Quantity:
    if not isinstance(family := _distribution(model, what), Quantity):
        raise InputError(
            f"{what} needs a y that is a number, and {family.title} has classes. Use predict_proba."
        )
    return family


def read_levels(model: Fitted, q: Any) -> np.ndarray:
    _quantity(model, "quantile")
    levels = as_numbers(as_array(q, "q"), "q").astype(np.float64)
    if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise InputError(
            "The levels of quantiles must lie strictly between 0 and 1, as in [0.1, 0.9]."
        )
    return levels


def quantiles_of(
    model: Fitted, eta: np.ndarray, scale: Any, levels: np.ndarray
) -> list[np.ndarray]:
    """Return an array of the rows' quantiles for each level."""
    return [
        _quantity(model, "quantile").quantile(eta, np.full(len(eta), q), scale)
        for q in levels.ravel()
    ]


def quantiles(levels: np.ndarray, data: NewData) -> np.ndarray:
    """Return each row's quantiles, with an axis for the levels unless they are one number."""
    pieces = [np.zeros((0, levels.size))]
    for _, eta, scale in scored_with_scales(data):
        pieces.append(np.column_stack(quantiles_of(data.model, eta, scale, levels)))
    return np.concatenate(pieces).reshape(-1, *levels.shape)


def cdfs(data: NewData) -> np.ndarray:
    family, pieces = _quantity(data.model, "cdf"), []
    for eta, y, precisions, rows in outcomes(data, checks_range=False):
        known = _eta_of_known_effects(data, rows, eta)
        found = family.cdf(known, y.astype(np.float64), _scales_of(data, rows, precisions))
        pieces.append(np.where(unknown_rows(known), np.nan, found))
    return joined(pieces)


def interval(data: NewData, level: float, kind: str, weights: Any) -> np.ndarray:
    require_choice("kind", kind, ("mean", "observation"))
    model, family = data.model, data.model.family
    model.refuse_random(
        "interval", "Their levels' errors are not kept. Use plot.term or average_prediction"
    )
    if kind == "observation" and not family.dispersion.is_variance:
        _quantity(model, 'kind="observation"')
        require_number("level", level, lambda level: 0 < level < 1, "between 0 and 1, such as 0.95")
        levels = np.array([1 - level, 1 + level]) / 2
        return reduce_rows(with_precisions(data, weights), partial(quantiles, levels))
    model.refuse_absorbed("interval")
    if not family.has_one_mean:
        title = family.title.capitalize()
        raise InputError(f"{title} has no one mean to bound. Use conf_int or cov.")
    if kind == "mean":
        bounds = (
            partial(_traced_intervals, level)
            if family.predictors
            else partial(_intervals, level, 0.0)
        )
        return reduce_rows(data, bounds)
    data = with_precisions(data, weights)
    return reduce_rows(data, partial(_intervals, level, model.dispersion))


@np.errstate(divide="ignore", invalid="ignore")
def _traced_intervals(level: float, data: NewData) -> np.ndarray:
    """Bound the mean by its values where its slope leads to the predictors' confidence ellipse.

    That is the delta method to first order, and it never leaves the mean's own range.
    """
    model, pieces = data.model, [np.zeros((0, 2))]
    family, reach = model.family, model.errors.around(np.zeros(()), np.ones(()), level)
    assert isinstance(family, Traced)
    is_lost = np.isin(model.names, model.separated)[model.column_places]
    for rows, eta in data.scored():
        slopes = family.mean_slopes(eta)[0].T
        move = model.errors.predictor_moves(rows.block.design, slopes).reshape(eta.shape)
        ends = np.sort([family.mean(eta + end * move) for end in reach], axis=0).T
        ends[np.flatnonzero(data.breaks_aliasing(rows))] = np.nan
        if is_lost.any():
            mixes = np.append(0, is_lost * np.linspace(1, math.e, len(is_lost)))
            ends[products(rows.block.design, mixes[None])[:, 0] != 0] = np.nan
        pieces.append(ends)
    return np.concatenate(pieces)


def _intervals(level: float, noise: float, data: NewData) -> np.ndarray:
    """Return each row's interval. `noise` is the variance of a new y of precision 1, or 0 for
    bounds on the mean."""
    errors, pieces = data.model.errors, []
    for rows, eta, precisions in _scored_with_precisions(data):
        variance = errors.predictor_variance(rows.block) + noise / _positive(precisions)
        variance[np.flatnonzero(data.breaks_aliasing(rows))] = np.nan
        pieces.append((eta, variance))
    eta, variance = (joined([piece[k] for piece in pieces]) for k in (0, 1))
    return data.model.family.mean(errors.around(eta, np.sqrt(variance), level))
