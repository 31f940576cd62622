"""Plots of a fitted model, with matplotlib (the `plot` extra). Each returns its axes."""

from typing import Any

import numpy as np

from fastmle.errors import InputError, listing, printable
from fastmle.model import Model
from fastmle.model.metrics import binned
from fastmle.model.profiles import profiles
from fastmle.model.record import settings_of
from fastmle.model.rows import new_data
from fastmle.model.summary import lines_of

__all__ = ["binned_residuals", "calibration", "coefficients", "convergence", "term"]

_MOST_PARAMETERS = 200


def _axes(ax: Any, height: float = 4.0) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("fastmle.plot needs matplotlib. Install the `plot` extra.") from error
    ax = pyplot.subplots(figsize=(6.0, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def coefficients(
    model: Model,
    ax: Any = None,
    *,
    names: Any = None,
    level: float = 0.95,
    exponentiate: bool = False,
) -> Any:
    """Estimates, with intervals if the model has them. By default all but the intercept."""
    table = model.summary(exponentiate, level).to_dict()
    if names is None:
        names = model.names[len(model.names) - model.coef.shape[-1] :] or model.names
    if unknown := [name for name in names if name not in model.names]:
        raise InputError(f"The model has no {listing(unknown)}. Choose from model.names.")
    order = {name: k for k, name in enumerate(names)}
    lines = sorted(
        (line for line in lines_of(model) if line.name in order), key=lambda line: order[line.name]
    )
    if len(lines) > _MOST_PARAMETERS:
        raise InputError(
            f"Over {_MOST_PARAMETERS} parameters cannot be read. Choose some with names=."
        )

    places = [place for place, line in enumerate(lines) if not line.remark]
    shown = [int(np.ravel_multi_index(lines[place].place, model.params.shape)) for place in places]
    ax = _axes(ax, 1.2 + 0.25 * len(lines))
    ax.axvline(int(exponentiate), color="0.6", linewidth=0.8)
    label = settings_of(model).family.link.ratio_name if exponentiate else "Estimate"
    if "lower" in table:
        ax.hlines(places, np.take(table["lower"], shown), np.take(table["upper"], shown))
        label = f"{label}, with {100 * level:g}% interval"
    ax.plot(np.take(table["params"], shown), places, "o", markersize=4)
    labels = [f"{line.label} ({line.remark})" if line.remark else line.label for line in lines]
    ax.set_yticks(range(len(lines)), labels, parse_math=False)
    ax.set(ylim=(len(lines) - 0.5, -0.5), xlabel=label, xscale="log" if exponentiate else "linear")
    if exponentiate:
        ax.xaxis.set_major_formatter("{x:g}")
    return ax


def term(
    model: Model,
    name: str,
    ax: Any = None,
    *,
    by: str | None = None,
    at: Any = None,
    values: Any = None,
    level: float = 0.95,
) -> Any:
    """The fitted mean along one column, or at each of its levels, with its band.

    Other columns are held at a typical value or their reference level, or as `at` maps them, and
    the offset at 0 and any exposure at 1. `by` gives a curve for each level of a category. By
    default it is one that the column interacts with.
    """
    column, values, are_levels, curves = profiles(model, name, by, at, values, level)
    ax = _axes(ax)
    for k, (label, mean, band) in enumerate(curves):
        if are_levels:
            places = np.arange(len(values)) + 0.6 * ((k + 0.5) / len(curves) - 0.5)
            [line] = ax.plot(places, mean, "o", markersize=4, label=label)
            if band is not None:
                ax.vlines(places, *band.T, color=line.get_color())
        else:
            [line] = ax.plot(values, mean, label=label)
            if band is not None:
                ax.fill_between(values, *band.T, color=line.get_color(), alpha=0.2, linewidth=0)
    if are_levels:
        labels = [printable("(missing)" if value is None else str(value)) for value in values]
        is_crowded = sum(map(len, labels)) > 50
        ax.set_xticks(range(len(values)), labels, parse_math=False, rotation=90 * is_crowded)
    if curves[0].label:
        for text in ax.legend(
            ax.lines[-len(curves) :], [printable(c.label or "") for c in curves]
        ).get_texts():
            text.set_parse_math(False)
    ax.set_xlabel(printable(column), parse_math=False)
    what = "mean" if model.classes is None else "probability"
    ax.set_ylabel(
        f"Fitted {what}" + f", with {100 * level:g}% interval" * (curves[0].band is not None)
    )
    return ax


def calibration(
    model: Model,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    bins: int = 20,
    weights: Any = None,
    **options: Any,
) -> Any:
    """Observed against predicted means, with two standard errors. Options are as for `log_prob`."""
    predicted, residual, error = binned(new_data(model, X, y, None, weights, **options), bins)
    ax, what = _axes(ax), "mean" if model.classes is None else "probability"
    ax.axline((predicted[0], predicted[0]), slope=1, color="0.6", linewidth=0.8)
    ax.errorbar(predicted, predicted + residual, 2 * error, fmt="o", markersize=4)
    ax.set(
        xlabel=f"Predicted {what}",
        ylabel=f"Observed {'mean' if model.classes is None else 'share'}",
    )
    return ax


def binned_residuals(
    model: Model,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    bins: int | None = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """Mean residuals by prediction. If the model is right, 95% of them lie in the band."""
    predicted, residual, error = binned(new_data(model, X, y, None, weights, **options), bins)
    ax = _axes(ax)
    ax.fill_between(predicted, -2 * error, 2 * error, color="0.88", label="±2 standard errors")
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.plot(predicted, residual, "o", markersize=4)
    ax.set(xlabel="Predicted value", ylabel="Mean of observed - predicted")
    ax.legend()
    return ax


def convergence(model: Model, ax: Any = None) -> Any:
    """The estimated distance from the optimum after each iteration, against the data read."""
    ax, floor = _axes(ax), np.finfo(float).eps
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
