"""Residuals, leverage and Cook's distance, as R defines them (Pregibon 1981)."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.reread import information_at_fit, reread
from fastmle.data.sources.weights import require_stated
from fastmle.errors import InputError
from fastmle.families import Family
from fastmle.inference.wald import Uncertainty
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import Outcomes, outcomes
from fastmle.model.reading import with_weights
from fastmle.model.rows import NewData, joined, reduce_rows
from fastmle.support.checks import require_choice
from fastmle.support.remedies import speaking, spelt


class Influence(NamedTuple):
    """Each row's leverage, and its Cook's distance."""

    leverage: np.ndarray
    cooks_distance: np.ndarray


def _precisions(model: Fitted, weights: np.ndarray | None) -> Any:
    """Return the rows' precisions. Frequency weights give 1, as each copy is judged alone."""
    return 1.0 if weights is None or model.record.weight_type == "frequency" else weights


def _variance(family: Family, eta: np.ndarray) -> np.ndarray:
    mean = family.mean(eta)
    return mean * family.link.complement(eta) if family.has_labels else family.variance(mean)


@np.errstate(divide="ignore", invalid="ignore")
def _residuals(model: Fitted, kind: str, known: Outcomes) -> np.ndarray:
    family, (eta, y, weights, _) = model.family, known
    mean = family.mean(eta)
    if not family.has_one_mean:
        return np.asarray(np.equal.outer(y, range(mean.shape[1])) - mean)
    if kind == "response":
        return np.asarray(y - mean)
    squares = (
        family.deviances(eta, y)
        if kind == "deviance"
        else np.where(y == mean, 0.0, (y - mean) ** 2 / _variance(family, eta))
    )
    return np.asarray(np.copysign(np.sqrt(squares * _precisions(model, weights)), y - mean))


def _each(function: Any, data: NewData) -> np.ndarray:
    return joined([function(data.model, known=known) for known in outcomes(data)])


def residuals(data: NewData, kind: str, weights: Any) -> np.ndarray:
    require_choice("kind", kind, ("response", "pearson", "deviance"))
    model, weight_type = data.model, data.model.record.weight_type
    model.refuse_censored("A residual")
    if kind != "response":
        if model.family.predictors:
            raise InputError(
                f'{model.family.title.capitalize()} has no {kind} residual. Use kind="response", '
                "or model.cdf(X), which is uniform for a continuous y if the model is right."
            )
        if not model.family.has_one_mean:
            raise InputError(
                f'{model.family.title.capitalize()} has no one residual. Use kind="response".'
            )
        require_stated(weight_type, f"A {kind} residual")
        data = data if weight_type == "frequency" else with_weights(data, weights)
    return reduce_rows(data, partial(_each, partial(_residuals, kind=kind)))


@np.errstate(divide="ignore", invalid="ignore")
def _influence(model: Fitted, bread: Uncertainty, known: Outcomes) -> np.ndarray:
    family, eta = model.family, known.eta
    slope, variance = family.link.slopes(eta)[0], _variance(family, eta)
    information = np.where(variance == 0, 0.0, slope * (slope / variance)) * _precisions(
        model, known.weights
    )
    leverage = np.minimum(information * bread.predictor_variance(known.rows.block), 1.0)
    size = model.dispersion * model.edf
    distance = (_residuals(model, "pearson", known) / (1 - leverage)) ** 2 * leverage / size
    return np.column_stack([leverage, np.where(leverage > 1 - 1e-10, np.nan, distance)])


def _has_own_bread(model: Fitted) -> bool:
    """Whether the model's covariance gives the bread. If not, X is read for it and opened again."""
    errors = model.uncertainty
    return bool(errors and errors.kind == "classical" and model.dispersion > 0)


def _bread(data: NewData) -> Uncertainty:
    """Return an `Uncertainty` whose covariance is the inverse of the expected information."""
    model, errors = data.model, data.model.uncertainty
    if errors and _has_own_bread(model):
        return replace(errors, root=errors.root / model.dispersion**0.5)
    if hasattr(type(data.X), "read_next_batch"):
        raise InputError(
            "influence reads X twice unless the errors are classical, and a reader is read once. "
            "Pass a table or a file."
        )
    with reread(data, "influence") as objective:
        objective, _, cholesky = information_at_fit(replace(objective, expected=True), data)
    coordinates = objective.coordinates
    root, separating = coordinates.centred(cholesky.root), errors.separating if errors else None
    return Uncertainty(
        "classical", root, coordinates.shift, coordinates.free, (), separating, None, None
    )


def _types_with_leverage() -> str:
    return (
        f"Fit with {spelt('weight_type', 'frequency')} if a weight counts copies of its row, or "
        f"else with {spelt('weight_type', 'precision')}, which gives R's figures."
    )


def influence(data: NewData) -> Influence:
    model = data.model
    model.refuse_absorbed("influence")
    model.refuse_instruments("influence", "Use residuals")
    model.refuse_random("influence", "Use residuals")
    is_penalised = model.record.is_penalised or bool(model.curves)
    if is_penalised or model.family.predictors or not model.family.has_one_mean:
        cause = "a penalty or a smooth" if is_penalised else model.family.title
        raise InputError(f"Leverage is not defined for {cause}. Use residuals.")
    if model.record.is_limited:
        raise InputError(
            f"Leverage is not defined within {spelt('bounds')} or {spelt('monotone')}. Use "
            "residuals."
        )
    if model.record.weight_type == "sampling":
        raise InputError(
            "Leverage is not defined for sampling weights. For R's figures, fit again with "
            f"{spelt('weight_type', 'precision')}."
        )
    with speaking(choose_a_type=_types_with_leverage()):
        require_stated(model.record.weight_type, "Leverage")
    bread, data = _bread(data), data if _has_own_bread(model) else replace(data, table=None)
    both = reduce_rows(data, partial(_each, partial(_influence, bread=bread)))
    both = both if both.ndim > 1 else both.reshape(0, 2)
    return Influence(both[:, 0], both[:, 1])
