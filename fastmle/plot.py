"""Plots of a fitted model, with matplotlib (the `plot` extra). Each returns its axes."""

from typing import Any

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.sources.dask import is_dask
from fastmle.errors import InputError, listing
from fastmle.model import Model
from fastmle.model.summary import lines_of
from fastmle.support.checks import require_count

__all__ = ["binned_residuals", "calibration", "coefficients", "convergence"]

_MOST_PARAMETERS = 200
# Bin edges need only this many rows, and sorting millions would be most of the time.
_EDGE_ROWS = 100_000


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
    label = model._family.ratio_name if exponentiate else "Estimate"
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


def _bins(model: Model, X: Any, y: Any, bins: int, options: Any) -> tuple[np.ndarray, ...]:
    """For bins of about equal count: the mean prediction and residual, and that one's error."""
    require_count("bins", bins)
    if is_dask(X):
        raise InputError("Plots need X in memory. Compute it, or a sample of its rows.")
    eta, y = map(np.concatenate, zip(*model._scores(X, y, **options), strict=True))
    link: Any = model._family.mean
    if eta.ndim > 1:  # Each class of each row is a forecast of its own.
        eta, y, link = link(eta).ravel(), np.equal.outer(y, range(eta.shape[1])).ravel(), np.asarray
    some = eta[:: 1 + len(eta) // _EDGE_ROWS]
    if np.isnan(some).all():
        raise InputError("There are no complete rows to plot. Check X and y.")
    edges = np.unique(np.nanquantile(some, np.arange(1, bins) / bins))
    sums = np.zeros((4, len(edges) + 1))
    for rows in chunks(len(eta)):
        known = ~np.isnan(eta[rows])
        number, mean = (
            np.searchsorted(edges, eta[rows][known]),
            link(eta[rows][known]),
        )
        residual = y[rows][known] - mean
        # A bin of one class has no spread of its own, so the model's is used.
        variance = residual**2 if model.classes is None else mean * (1 - mean)
        sums += [np.bincount(number, v, sums.shape[1]) for v in (None, mean, residual, variance)]
    count, mean, residual, variance = sums[:, sums[0] > 0]
    return mean / count, residual / count, np.sqrt(variance) / count


def calibration(
    model: Model, X: Any, y: Any, ax: Any = None, *, bins: int = 20, **options: Any
) -> Any:
    """Observed against predicted means, with two standard errors. Options are as for `log_prob`."""
    predicted, residual, error = _bins(model, X, y, bins, options)
    ax, what = _axes(ax), "mean" if model.classes is None else "probability"
    ax.axline((predicted[0], predicted[0]), slope=1, color="0.6", linewidth=0.8)
    ax.errorbar(predicted, predicted + residual, 2 * error, fmt="o", markersize=4)
    ax.set(
        xlabel=f"Predicted {what}",
        ylabel=f"Observed {'mean' if model.classes is None else 'share'}",
    )
    return ax


def binned_residuals(
    model: Model, X: Any, y: Any, ax: Any = None, *, bins: int = 40, **options: Any
) -> Any:
    """Mean residuals by prediction. If the model is right, 95% of them lie in the band."""
    predicted, residual, error = _bins(model, X, y, bins, options)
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
