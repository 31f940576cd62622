"""Plots of a fitted model, with matplotlib (the `plot` extra). Each returns its axes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmle.errors import InputError, listing, printable
from fastmle.model import Model
from fastmle.model.metrics import binned, ranked_rows, require_metric
from fastmle.model.profiles import profiles
from fastmle.model.reading import given_rows, with_outcome, with_weights
from fastmle.model.record import settings_of
from fastmle.model.rows import NewData
from fastmle.model.summary import lines_of
from fastmle.support.checks import require_count

if TYPE_CHECKING:
    from fastmle.paths.path import Path

__all__ = [
    "binned_residuals",
    "calibration",
    "coefficients",
    "convergence",
    "cross_validation",
    "effects",
    "lift",
    "path",
    "roc",
    "term",
]

_MOST_PARAMETERS = 200
_MOST_NAMED = 10  # The colours repeat after this many.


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


def _rows(model: Model, X: Any, y: Any, weights: Any, options: dict[str, Any]) -> NewData:
    data = given_rows(model, X, options.pop("where", None), **options)
    return with_weights(with_outcome(data, y), weights)


def _with_plain_ratios(ax: Any) -> None:
    """A log axis that reads 0.5, 1 and 2, and not as powers of ten."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    low, high = ax.get_xlim()
    steps = (1.0,) if high > 1e3 * low else (1.0, 2.0, 5.0)
    ax.xaxis.set_major_locator(LogLocator(subs=steps) if high > 8 * low else MaxNLocator(6))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:.10g}")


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
        _with_plain_ratios(ax)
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
    default it is one that the column interacts with. A point that the data cannot tell, such as an
    empty cell, is left out.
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
    y: Any = None,
    ax: Any = None,
    *,
    bins: int = 20,
    weights: Any = None,
    **options: Any,
) -> Any:
    """Observed against predicted means, with two standard errors. Options are as for `log_prob`."""
    predicted, residual, error = binned(_rows(model, X, y, weights, options), bins)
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
    y: Any = None,
    ax: Any = None,
    *,
    bins: int | None = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """Mean residuals by prediction. If the model is right, 95% of them lie in the band."""
    predicted, residual, error = binned(_rows(model, X, y, weights, options), bins)
    ax = _axes(ax)
    ax.fill_between(predicted, -2 * error, 2 * error, color="0.88", label="±2 standard errors")
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.plot(predicted, residual, "o", markersize=4)
    ax.set(xlabel="Predicted value", ylabel="Mean of observed - predicted")
    ax.legend(loc="upper left")
    return ax


def roc(
    model: Model, X: Any, y: Any = None, ax: Any = None, *, weights: Any = None, **options: Any
) -> Any:
    """The share of positive rows that each threshold finds, against that of the negative rows."""
    require_metric(settings_of(model).family, "auc", "plot.roc")
    total, ones = (its[::-1] for its in ranked_rows(_rows(model, X, y, weights, options)).sums[:2])
    false, true = (np.append(0.0, np.cumsum(its)) for its in (total - ones, ones))
    if not (false[-1] and true[-1]):
        raise InputError("These rows have only one class, so they have no ROC curve. Check y.")
    ax, false, true = _axes(ax), false / false[-1], true / true[-1]
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    ax.plot(false, true, label=f"AUC {np.trapezoid(true, false):.3f}")
    ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    ax.legend(loc="lower right")
    return ax


def lift(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    bins: int = 10,
    weights: Any = None,
    **options: Any,
) -> Any:
    """The observed and predicted means, over the overall one, in equal bins of the prediction.

    With an exposure they are rates, and the bins are of equal exposure.
    """
    require_metric(settings_of(model).family, "gini", "plot.lift")
    require_count("bins", bins)
    ranking = ranked_rows(_rows(model, X, y, weights, options), by_rate=True)
    total, observed, predicted, *_ = ranking.binned(bins)
    ax, places, usual = _axes(ax), 1 + np.arange(len(total)), total * observed.sum() / total.sum()
    ax.axhline(1, color="0.6", linewidth=0.8)
    ax.bar(places, observed / usual, color="0.8", label="Observed")
    ax.plot(places, predicted / usual, "o-", markersize=4, label="Predicted")
    ax.set(xlabel="Bin of the prediction, from low to high", ylabel="Mean over that of all rows")
    ax.set_xticks(places[:: 1 + len(places) // 21])
    ax.legend()
    return ax


def _curves(ax: Any, columns: dict[str, Any], along: str, labels: list[str]) -> Any:
    ax, numbers = _axes(ax), np.array([columns[k] for k in (along, "estimate", "lower", "upper")])
    for label in dict.fromkeys(labels):
        x, y, *ends = numbers[:, np.equal(labels, label)]
        [line] = ax.plot(x, y, "o-", markersize=3, label=label.replace("$", r"\$"))
        ax.fill_between(x, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_xlabel(printable(along), parse_math=False)
    ax.set_ylabel("Average prediction")
    if any(labels):
        ax.legend()
    return ax


def effects(table: Any, X: Any = None, ax: Any = None, **options: Any) -> Any:
    """A table from `marginal_effects` or `average_prediction`, as estimates and intervals.

    Or pass a model, X and the options of `marginal_effects`. Predictions along a number are curves.
    """
    table = table.marginal_effects(X, **options) if isinstance(table, Model) else table
    if "estimate" not in (columns := table.to_dict()):
        raise InputError("plot.effects needs a table from marginal_effects or average_prediction.")
    names, is_slope = [*columns][:-5], "contrast" in columns
    numeric = [
        n for n in names if n != "class" and all(type(v) in (int, float) for v in columns[n])
    ]
    along = None if is_slope or not numeric else numeric[-1]
    cells = (
        [str(v) if n in ("variable", "contrast") else f"{n} = {v}" for v in columns[n]]
        for n in names
        if n != along
    )
    labels = [printable(", ".join(row).replace(", dY/dX", "")) for row in zip(*cells, strict=True)]
    labels = labels or [""] * len(columns["estimate"])
    if along:
        return _curves(ax, columns, along, labels)
    if len(labels) > _MOST_PARAMETERS:
        raise InputError(
            f"Over {_MOST_PARAMETERS} rows cannot be read. Choose some with variables=."
        )
    ax, places = _axes(ax, 1.2 + 0.25 * len(labels)), range(len(labels))
    if is_slope:
        ax.axvline(0, color="0.6", linewidth=0.8)
    ax.hlines(places, columns["lower"], columns["upper"])
    ax.plot(columns["estimate"], places, "o", markersize=4)
    ax.set_yticks(places, labels, parse_math=False)
    ax.set(
        ylim=(len(labels) - 0.5, -0.5),
        xlabel="Average marginal effect" if is_slope else "Average prediction",
    )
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


def _along_alphas(path: "Path", ax: Any) -> Any:
    ax = _axes(ax)
    for position, style, label in (path.best, "--", "best"), (path.best_1se, ":", "best_1se"):
        if position is not None:
            ax.axvline(
                path.alphas[position], color="0.4", linestyle=style, linewidth=1, label=label
            )
    ax.set(xscale="log", xlabel="alpha, from a strong penalty to a weak one")
    ax.xaxis.set_inverted(True)
    return ax


def path(path: "Path", ax: Any = None, *, names: Any = None) -> Any:
    """Each coefficient against the penalty. `names` are labelled, or else the first ten to
    enter."""
    first = path.model(0)
    own = first.names[len(first.names) - first.coef.shape[-1] :]
    if unknown := [name for name in names or () if name not in own]:
        raise InputError(f"The path has no coefficient {listing(unknown)}. Choose from path.names.")
    coef = path.params[..., len(first.names) - len(own) :].reshape(len(path.alphas), -1, len(own))
    sizes = np.abs(coef).max(axis=1)
    used = np.lexsort((-sizes[-1], -np.count_nonzero(sizes, axis=0)))[
        : np.count_nonzero(sizes.any(axis=0))
    ]
    named = [own.index(name) for name in names] if names else used[:_MOST_NAMED].tolist()
    ax, lines = _along_alphas(path, ax), []
    if others := [j for j in used[: 5 * _MOST_PARAMETERS].tolist() if j not in named]:
        ax.plot(path.alphas, coef[..., others].reshape(len(coef), -1), color="0.8", linewidth=0.7)
    for k, j in enumerate(named):
        lines.append(ax.plot(path.alphas, coef[..., j], color=f"C{k}")[0])
    legend = ax.legend(
        lines,
        [printable(own[j]) for j in named],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set_ylabel("Coefficient")
    return ax


def cross_validation(path: "Path", ax: Any = None) -> Any:
    """The held-out deviance against the penalty, with one standard error on each side."""
    if path.cv_deviance is None or path.cv_stderr is None:
        raise InputError("This path held out no rows. Fit it with cv=5, or with `validation`.")
    ax, ends = _along_alphas(path, ax), path.cv_deviance + np.outer([-1, 1], path.cv_stderr)
    ax.fill_between(path.alphas, *ends, alpha=0.2, linewidth=0)
    ax.plot(path.alphas, path.cv_deviance, "o-", markersize=3)
    ax.set_ylabel("Mean deviance of a held-out row")
    ax.legend()
    return ax
