"""An event study: one effect for each time, against a reference."""

from typing import Any

import numpy as np

from fastmle.after.naming import level_text, names_meant, short_name
from fastmle.api.model import Model, fitted_of
from fastmle.data.formula.indicators import is_indicators, pooled_references
from fastmle.data.terms.parts import Factor, parts_of
from fastmle.errors import InputError, listing, printable
from fastmle.expression.levels import read_decimal
from fastmle.expression.syntax import Node
from fastmle.expression.times import is_iso, read_time
from fastmle.model.fitted import Fitted
from fastmle.plot.axes import axes_for, drawn, label_ticks


def _term(model: Fitted, name: str | None) -> tuple[str, Factor]:
    """Find the term to plot, which is a category, alone or times some numbers."""
    found = {
        label: factors[0]
        for label, term in model.terms.by_label()
        if len(factors := [part for part in parts_of(term) if isinstance(part, Factor)]) == 1
        and term.width == factors[0].width
    }
    if name is not None:
        meant = {*names_meant(model, name)}
        found = {
            k: factor for k, factor in found.items() if meant >= {*model.terms.names_by_label[k]}
        }
    own = {
        k: factor
        for k, factor in found.items()
        if is_indicators(model.terms.recipe.node(factor.variable))
    }
    if len(found := own or found) != 1 or model.params.ndim > 1:
        choice = f"Pass `term`, as one of {listing(found)}" if len(found) > 1 else "Fit one"
        raise InputError(
            f"plot.event_study needs one term such as i(year, treated, ref=2009), with one "
            f"coefficient for each time. {choice}."
        )
    return next(iter(found.items()))


def _places(times: list[Any]) -> list[Any] | None:
    """Place the times on a true axis if they are numbers or dates, or else return None."""
    if all(map(is_iso, times)):
        return [np.datetime64(int(read_time(time).clock), "us") for time in times]
    return None if any(isinstance(time, str | bool | None) for time in times) else times


def _references_among(times: list[Any], node: Node) -> list[Any]:
    """List the other references of ref=c(-1, -2). One beyond the times is a code, such as -1000."""
    pooled = pooled_references(node)
    if not all(type(time) in (int, float) for time in (*times, *pooled)):
        return []
    return [time for time in pooled if min(times) < time < max(times) and time not in times]


def _in_order(model: Fitted, factor: Factor) -> np.ndarray:
    """Order the levels as declared, or else by number or text. The fit put the reference first."""
    declared = model.terms.recipe.types.get(short_name(model, factor.variable))
    ranks = {level: k for k, level in enumerate(declared.levels if declared else ())}
    numbers = [*map(read_decimal, factor.levels)]
    if not all(type(value) in (int, float) for value in numbers):
        numbers = [*map(str, factor.levels)]
    keys = [
        (ranks.get(k, len(ranks)), place) for k, place in zip(factor.levels, numbers, strict=True)
    ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def event_study(
    model: Model, ax: Any = None, *, term: str | None = None, level: float = 0.95
) -> Any:
    """The coefficients of i(year, treated, ref=2009) against time, with the reference at 0.

    `term` chooses among several. A time whose coefficient is aliased is left out.
    """
    label, factor = _term(fitted := fitted_of(model), term)
    names, times = fitted.terms.names_by_label[label], [*factor.levels]
    own = [fitted.places[name] for name in names]
    ends = fitted.conf_int(level)[own] if fitted.uncertainty else np.full((len(own), 2), np.nan)
    values = np.column_stack([fitted.params[own], ends])
    is_lost = np.isin(names, [*fitted.aliased, *fitted.separated])
    values = np.vstack([np.zeros((int(factor.has_reference), 3)), values])
    is_reference = np.arange(len(times)) < factor.has_reference
    if not factor.has_reference and np.isin(names, fitted.aliased).sum() == 1:
        is_reference = np.isin(names, fitted.aliased)  # The others are measured from it.
    values[int(factor.has_reference) :][is_lost], values[is_reference] = np.nan, 0.0
    if others := _references_among(times, fitted.terms.recipe.node(factor.variable)):
        times, values = times + others, np.vstack([values, np.zeros((len(others), 3))])
        is_reference = np.append(is_reference, [True] * len(others))
    places = _places(times)
    order = np.argsort(places) if places else _in_order(fitted, factor)
    x = np.arange(len(times)) if places is None else np.array(places)[order]
    times, (estimate, lower, upper), is_reference = (
        [times[k] for k in order],
        values[order].T,
        is_reference[order],
    )

    ax = axes_for(ax)
    ax.axhline(0, color="0.6", linewidth=0.8)
    [line] = ax.plot(x[~is_reference], estimate[~is_reference], "o", markersize=5)
    ax.vlines(x, lower, upper, color=line.get_color())
    for place in x[is_reference]:
        ax.axvline(place, color="0.6", linewidth=0.8, linestyle="--", zorder=0)
        ax.plot([place], [0], "o", markersize=6, color=line.get_color(), markerfacecolor="white")
        ax.text(place, 1.01, "Reference", ha="center", transform=ax.get_xaxis_transform())
    if places is None:
        label_ticks(ax, [*map(level_text, times)])
    elif all(isinstance(time, int) for time in times):
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    ax.set_xlabel(printable(short_name(fitted, factor.variable)), parse_math=False)
    ax.set_ylabel("Estimate" + f", with {100 * level:g}% interval" * bool(fitted.uncertainty))
    numbers = {"estimate": estimate, "lower": lower, "upper": upper}
    return drawn(ax, {"time": times, "is_reference": is_reference} | numbers, 2)
