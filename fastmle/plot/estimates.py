"""Plots of parameters, terms and effects."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from fastmle.after.effects.curves import Profile, profiles
from fastmle.after.estimates import for_plots
from fastmle.after.naming import level_text, names_meant, parameter_labels, short_bands
from fastmle.after.summary import lines_of
from fastmle.api.model import Model, fitted_of
from fastmle.data.terms.options import as_list
from fastmle.errors import InputError, printable
from fastmle.plot.axes import MOST_ROWS, axes_for, drawn, label_ticks, legend

_DASHES = "-", "--", ":", "-.", (0, (7, 2)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (4, 5))
_MARKERS = "os^Dvx+*"


def _with_plain_ratios(ax: Any) -> None:
    """Label a log axis as 0.5, 1 and 2, and not as powers of ten."""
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

    own = parameter_labels(fitted_of(model), short_bands(fitted_of(model)))
    lines = [
        line._replace(label=line.label.replace(line.name, printable(own.get(line.name, line.name))))
        for line in lines
    ]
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
    keys = {"estimate": "params", "lower": "lower", "upper": "upper"}
    numbers = {name: np.take(table[key], shown) for name, key in keys.items() if key in table}
    return drawn(ax, {"name": [lines[place].label for place in places]} | numbers, 1)


def _styles(curves: Sequence[Profile], are_levels: bool) -> Iterator[dict[str, Any]]:
    """With both classes and levels, each class has a colour, and each level a dash or a marker."""
    classes, levels = ([*dict.fromkeys(curve[k] for curve in curves)] for k in (0, 1))
    for of_class, of_level, *_ in curves:
        shape = levels.index(of_level) * (len(classes) > 1) % len(_DASHES)
        colour = classes.index(of_class) if len(classes) > 1 else levels.index(of_level)
        own = {"marker": _MARKERS[shape], "markersize": 4, "linestyle": ""}
        yield {"color": f"C{colour}"} | (own if are_levels else {"linestyle": _DASHES[shape]})


def _add_legend(ax: Any, curves: Sequence[Profile], styles: Sequence[dict[str, Any]]) -> None:
    from matplotlib.lines import Line2D

    by_class, by_level = dict[Any, Any](), dict[Any, Any]()
    for (of_class, of_level, *_), style in zip(curves, styles, strict=True):
        by_class.setdefault(of_class, style)
        by_level.setdefault(of_level, style if of_class is None else style | {"color": "0.3"})
    keys = [entry for entry in (*by_class.items(), *by_level.items()) if entry[0] is not None]
    if keys:
        legend(ax, [Line2D([], [], **style) for _, style in keys], [str(key) for key, _ in keys])


def _numbers(column: str, values: Any, curves: Sequence[Profile]) -> tuple[dict[str, Any], int]:
    """Return the curves' columns for `drawn`, and how many of the columns are labels."""
    labels = {
        "class": [curve.of_class for curve in curves],
        "curve": [curve.of_level for curve in curves],
    }
    found = {
        k: [v for v in entry for _ in values] for k, entry in labels.items() if entry[0] is not None
    }
    column += " value" * (column in (*labels, "mean", "lower", "upper"))
    found[column] = (values.tolist() if hasattr(values, "tolist") else [*values]) * len(curves)
    numbers = {"mean": np.concatenate([curve.mean for curve in curves])}
    if bands := [curve.band for curve in curves if curve.band is not None]:
        numbers["lower"], numbers["upper"] = np.vstack(bands).T
    return found | numbers, len(found)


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
    empty cell, is left out. For Cox and the conditional logit it is the ratio to the held row.
    """
    column, values, are_levels, curves = profiles(fitted_of(model), name, by, at, values, level)
    ax = axes_for(ax)
    styles = [*_styles(curves, are_levels)]
    for k, ((*labels, mean, band), style) in enumerate(zip(curves, styles, strict=True)):
        x = np.arange(len(values)) + 0.6 * ((k + 0.5) / len(curves) - 0.5) if are_levels else values
        ax.plot(
            x, mean, label=", ".join(str(label) for label in labels if label is not None), **style
        )
        if band is not None and are_levels:
            ax.vlines(x, *band.T, color=style["color"])
        elif band is not None:
            ax.fill_between(x, *band.T, color=style["color"], alpha=0.2, linewidth=0)
    if are_levels:
        label_ticks(ax, [*map(level_text, values)])
    _add_legend(ax, curves, styles)
    ax.set_xlabel(printable(column), parse_math=False)
    what = "mean" if model.classes is None else "probability"
    if fitted_of(model).strata:
        what = "relative hazard" if model.classes is None else "relative odds"
    ax.set_ylabel(
        f"Fitted {what}" + f", with {100 * level:g}% interval" * (curves[0].band is not None)
    )
    return drawn(ax, *_numbers(column, values, curves))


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
    null, title, short = for_plots(table)
    numeric = [
        n for n in names if n != "class" and all(type(v) in (int, float) for v in columns[n])
    ]
    along = None if is_slope or not numeric else numeric[-1]
    cells = (
        [
            str(short.get(v, v)) if n in ("variable", "contrast", "expression") else f"{n} = {v}"
            for v in columns[n]
        ]
        for n in names
        if n != along
    )
    labels = [printable(", ".join(row).replace(", dY/dX", "")) for row in zip(*cells, strict=True)]
    labels = labels or [""] * len(columns["estimate"])
    if along:
        return drawn(_curves(ax, columns, along, labels), table)
    if len(labels) > MOST_ROWS:
        raise InputError(f"Over {MOST_ROWS} rows cannot be read. Choose some with variables=.")
    ax, places = axes_for(ax, 1.2 + 0.25 * len(labels)), range(len(labels))
    if null is not None:
        ax.axvline(null, color="0.6", linewidth=0.8)
    ax.hlines(places, columns["lower"], columns["upper"])
    ax.plot(columns["estimate"], places, "o", markersize=4)
    ax.set_yticks(places, labels, parse_math=False)
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlabel=title, xscale="log" if null else "linear")
    if null:
        _with_plain_ratios(ax)
    return drawn(ax, table)
