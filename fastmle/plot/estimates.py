"""Plots of parameters, terms and effects."""

from itertools import chain
from typing import Any

import numpy as np

from fastmle.after.effects.curves import profiles
from fastmle.after.naming import names_meant
from fastmle.after.summary import lines_of
from fastmle.api.model import Model, fitted_of
from fastmle.data.terms.selection import as_list
from fastmle.errors import InputError, printable
from fastmle.plot.axes import MOST_ROWS, axes_for


def _with_plain_ratios(ax: Any) -> None:
    """A log axis that reads 0.5, 1 and 2, and not as powers of ten."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    low, high = ax.get_xlim()
    steps = (1.0,) if high > 1e3 * low else (1.0, 2.0, 5.0)
    ax.xaxis.set_major_locator(LogLocator(subs=steps) if high > 8 * low else MaxNLocator(6))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:.10g}")


def _parameters_meant(model: Model, names: Any) -> list[str]:
    own = {*model.names}
    meant = (
        [name] if name in own else names_meant(fitted_of(model), name) for name in as_list(names)
    )
    return [*dict.fromkeys(chain(*meant))]


def coefficients(
    model: Model,
    ax: Any = None,
    *,
    names: Any = None,
    level: float = 0.95,
    exponentiate: bool = False,
) -> Any:
    """Estimates, with intervals if the model has them.

    `names` chooses parameters, terms or columns. By default it is all but the intercept.
    """
    table = model.summary(exponentiate, level).to_dict()
    if names is None:
        names = fitted_of(model).terms.names or model.names
    else:
        names = _parameters_meant(model, names)
    order = {name: k for k, name in enumerate(names)}
    lines = sorted(
        (line for line in lines_of(fitted_of(model)) if line.name in order),
        key=lambda line: order[line.name],
    )
    if len(lines) > MOST_ROWS:
        raise InputError(f"Over {MOST_ROWS} parameters cannot be read. Choose some with names=.")

    places = [place for place, line in enumerate(lines) if not line.remark]
    shown = [int(np.ravel_multi_index(lines[place].place, model.params.shape)) for place in places]
    ax = axes_for(ax, 1.2 + 0.25 * len(lines))
    ax.axvline(int(exponentiate), color="0.6", linewidth=0.8)
    label = fitted_of(model).family.link.ratio_name if exponentiate else "Estimate"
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
    column, values, are_levels, curves = profiles(fitted_of(model), name, by, at, values, level)
    ax = axes_for(ax)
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


def _curves(ax: Any, columns: dict[str, Any], along: str, labels: list[str]) -> Any:
    ax, numbers = (
        axes_for(ax),
        np.array([columns[k] for k in (along, "estimate", "lower", "upper")]),
    )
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
    if len(labels) > MOST_ROWS:
        raise InputError(f"Over {MOST_ROWS} rows cannot be read. Choose some with variables=.")
    ax, places = axes_for(ax, 1.2 + 0.25 * len(labels)), range(len(labels))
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
