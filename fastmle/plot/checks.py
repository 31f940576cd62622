"""Plots that check a model against rows, or its solver."""

from typing import Any

import numpy as np

from fastmle.after.metrics import binned, ranked_rows, require_metric
from fastmle.api.keywords import checks_keywords
from fastmle.api.model import Model, fitted_of
from fastmle.errors import InputError
from fastmle.model.reading import given_rows, with_outcome, with_weights
from fastmle.model.rows import NewData
from fastmle.plot.axes import axes_for
from fastmle.support.checks import require_count


def _rows(
    model: Model, X: Any, y: Any, where: Any, weights: Any, options: dict[str, Any]
) -> NewData:
    data = given_rows(fitted_of(model), X, where, **options)
    return with_weights(with_outcome(data, y), weights)


@checks_keywords
def calibration(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    bins: int = 20,
    where: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """Observed against predicted means, with two standard errors. Options are as for `log_prob`."""
    predicted, residual, error = binned(_rows(model, X, y, where, weights, options), bins)
    ax, what = axes_for(ax), "mean" if model.classes is None else "probability"
    ax.axline((predicted[0], predicted[0]), slope=1, color="0.6", linewidth=0.8)
    ax.errorbar(predicted, predicted + residual, 2 * error, fmt="o", markersize=4)
    ax.set(
        xlabel=f"Predicted {what}",
        ylabel=f"Observed {'mean' if model.classes is None else 'share'}",
    )
    return ax


@checks_keywords
def binned_residuals(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    bins: int | None = None,
    where: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """Mean residuals by prediction. If the model is right, 95% of them lie in the band."""
    predicted, residual, error = binned(_rows(model, X, y, where, weights, options), bins)
    ax = axes_for(ax)
    ax.fill_between(predicted, -2 * error, 2 * error, color="0.88", label="±2 standard errors")
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.plot(predicted, residual, "o", markersize=4)
    ax.set(xlabel="Predicted value", ylabel="Mean of observed - predicted")
    ax.legend(loc="upper left")
    return ax


@checks_keywords
def roc(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    where: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """The share of positive rows that each threshold finds, against that of the negative rows."""
    require_metric(fitted_of(model).family, "auc", "plot.roc")
    total, ones = (
        its[::-1] for its in ranked_rows(_rows(model, X, y, where, weights, options)).sums[:2]
    )
    false, true = (np.append(0.0, np.cumsum(its)) for its in (total - ones, ones))
    if not (false[-1] and true[-1]):
        raise InputError("These rows have only one class, so they have no ROC curve. Check y.")
    ax, false, true = axes_for(ax), false / false[-1], true / true[-1]
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    ax.plot(false, true, label=f"AUC {np.trapezoid(true, false):.3f}")
    ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    ax.legend(loc="lower right")
    return ax


@checks_keywords
def lift(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    bins: int = 10,
    where: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """The observed and predicted means, over the overall one, in equal bins of the prediction.

    With an exposure they are rates, and the bins are of equal exposure.
    """
    require_metric(fitted_of(model).family, "gini", "plot.lift")
    require_count("bins", bins)
    ranking = ranked_rows(_rows(model, X, y, where, weights, options), by_rate=True)
    total, observed, predicted, *_ = ranking.binned(bins)
    ax, places, usual = (
        axes_for(ax),
        1 + np.arange(len(total)),
        total * observed.sum() / total.sum(),
    )
    ax.axhline(1, color="0.6", linewidth=0.8)
    ax.bar(places, observed / usual, color="0.8", label="Observed")
    ax.plot(places, predicted / usual, "o-", markersize=4, label="Predicted")
    ax.set(xlabel="Bin of the prediction, from low to high", ylabel="Mean over that of all rows")
    ax.set_xticks(places[:: 1 + len(places) // 21])
    ax.legend()
    return ax


def convergence(model: Model, ax: Any = None) -> Any:
    """The estimated distance from the optimum after each iteration, against the data read."""
    ax, floor = axes_for(ax), np.finfo(float).eps
    passes, gaps = [row.n_passes for row in model.history], [row.gap for row in model.history]
    ax.semilogy(passes, np.maximum(gaps, floor), "o-", markersize=4)
    ax.axhline(floor, color="0.6", linewidth=0.8, label="Rounding level")
    ax.set(xlabel="Passes over the data", ylabel="Objective above its optimum, relatively")
    ax.set(
        xlim=(0, None),
        ylim=(floor / 10, 1),
        title="Converged" if model.converged else "Not converged",
    )
    ax.legend(loc="upper right")
    return ax
