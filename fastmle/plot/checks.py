"""Plots that check a model against rows, or its solver."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from fastmle.after import calibration as totals
from fastmle.after.calibration import binned, ranked_rows
from fastmle.after.grouped import TooManyGroupsError
from fastmle.after.metrics import require_metric
from fastmle.after.naming import level_text
from fastmle.api.keywords import checks_keywords
from fastmle.api.model import Model, fitted_of
from fastmle.errors import InputError, printable
from fastmle.expression.syntax import quoted
from fastmle.expression.times import is_iso
from fastmle.model.reading import given_rows, with_outcome, with_weights
from fastmle.model.rows import NewData
from fastmle.plot.axes import MOST_ROWS, axes_for, drawn, label_ticks
from fastmle.support.checks import require_count
from fastmle.support.table import Table

_MOST_POINTS = 100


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
    return drawn(ax, {"predicted": predicted, "observed": predicted + residual, "stderr": error})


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
    return drawn(ax, {"predicted": predicted, "residual": residual, "stderr": error})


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
        column[::-1] for column in ranked_rows(_rows(model, X, y, where, weights, options)).sums[:2]
    )
    false, true = (np.append(0.0, np.cumsum(counts)) for counts in (total - ones, ones))
    if not (false[-1] and true[-1]):
        raise InputError("These rows have only one class, so they have no ROC curve. Check y.")
    ax, false, true = axes_for(ax), false / false[-1], true / true[-1]
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    ax.plot(false, true, label=f"AUC {np.trapezoid(true, false):.3f}")
    ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    ax.legend(loc="lower right")
    return drawn(ax, {"false_positive_rate": false, "true_positive_rate": true})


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
    ratios = {"observed": observed / usual, "predicted": predicted / usual}
    return drawn(ax, {"bin": places, "weight": total} | ratios, 1)


def _by_few_groups(data: NewData, by: str, bins: int) -> Table:
    """Return the calibration table of `by`. A number with many values is cut at its quantiles."""
    with suppress(TooManyGroupsError):
        labels = next(iter((table := totals.calibration(data, by, bins)).to_dict().values()))
        is_number = not any(isinstance(label, str) for label in labels)
        if len(labels) <= (_MOST_POINTS if is_number else MOST_ROWS):
            return table
        if not (is_number or all(label is None or is_iso(label) for label in labels)):
            raise InputError(f"Over {MOST_ROWS} levels cannot be read. Pass lump({by}, min=1000).")
    return totals.calibration(
        data, f"qcut({quoted(by) if data.has_column(by) else by}, {bins})", bins
    )


def _rounded(texts: list[str]) -> list[str]:
    """Round the labels of bands at quantiles, if the bands can then still be told apart."""
    long = re.compile(r"(?:(?<=^[(\[])|(?<=, ))-?\d+\.\d{3,}(?=, |[)\]]$)")
    short = [long.sub(lambda x: f"{float(f'{float(x[0]):.3g}'):g}", text) for text in texts]
    return short if len({text.split(",")[0] for text in short}) == len(texts) else texts


@checks_keywords
def one_way(
    model: Model,
    X: Any,
    by: str,
    ax: Any = None,
    *,
    y: Any = None,
    bins: int = 10,
    where: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """The actual and expected means along a column or an expression, over bars of the weight.

    It draws `Model.calibration`, with two standard errors. A number with over 100 values is cut
    into `bins`. With an exposure the means are rates.
    """
    if not (family := fitted_of(model).family).has_one_mean:
        raise InputError(
            f"plot.one_way needs one mean, which {family.title} has not. Use "
            "model.calibration(X, by=...), which has a row for each class."
        )
    if not isinstance(by, str):
        raise InputError("plot.one_way takes one column's name or one expression as `by`.")
    table = _by_few_groups(_rows(model, X, y, where, weights, options), by, bins)
    name, labels = next(iter(table.to_dict().items()))
    weight, actual, expected, error = (
        np.array(table[k]) for k in ("weight", "actual", "expected", "stderr")
    )
    is_number = all(type(label) in (int, float) for label in labels)
    x = np.array(labels, float) if is_number else np.arange(len(labels))
    ax, is_rate = axes_for(ax), fitted_of(model).record.has_exposure
    bars = ax.twinx()
    bars.bar(x, weight, 0.8 * np.diff(x).min(initial=np.ptp(x) or 1), color="0.88")
    bars.set(ylim=(0, 3 * weight.max()), ylabel=("Exposure" if is_rate else "Weight") + " (bars)")
    bars.spines["top"].set_visible(False)
    ax.set(zorder=bars.get_zorder() + 1, frame_on=False)
    style = {"markersize": 4, "elinewidth": 0.8, "label": "Actual, ±2 standard errors"}
    ax.errorbar(x, actual / weight, 2 * error / weight, fmt="o", **style)
    ax.plot(x, expected / weight, "_-", label="Expected", zorder=3)
    if not is_number:
        label_ticks(ax, _rounded([*map(level_text, labels)]))
    ax.set_xlabel(printable(name), parse_math=False)
    ax.set_ylabel("Rate" if is_rate else "Mean" if model.classes is None else "Share")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return drawn(ax, table)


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
    return drawn(ax, {"n_passes": passes, "gap": gaps})
