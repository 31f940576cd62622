"""Survival curves."""

from typing import Any, Unpack

import numpy as np

from fastmle.api.model import Model, fitted_of
from fastmle.errors import InputError
from fastmle.model.reading import RowOptions
from fastmle.plot.axes import axes_for, drawn, legend

_MOST_CURVES, _MOST_TIMES = 20, 2000


def _times(model: Model, X: Any, options: RowOptions) -> np.ndarray:
    """Return the times of the events, or else even steps until the last curve is down to 5%."""
    if (strata := fitted_of(model).strata) is None:
        return np.linspace(0, np.nanmax(model.quantile(X, 0.95, **options)), 200)
    times = np.unique(strata.times)
    times = times[np.linspace(0, len(times) - 1, min(len(times), _MOST_TIMES)).round().astype(int)]
    return np.append(0.0, times) if times[0] > 0 else times


def survival(
    model: Model,
    X: Any,
    ax: Any = None,
    *,
    times: Any = None,
    labels: Any = None,
    **options: Unpack[RowOptions],
) -> Any:
    """A curve for each of a few rows, such as one patient with and without a treatment.

    `labels` has a name for each row.
    """
    if not 0 < (count := len(model.survival(X, 1.0, **options))) <= _MOST_CURVES:
        raise InputError(
            f"plot.survival draws 1 to {_MOST_CURVES} rows, and X has {count:,}. Pass a few "
            "typical ones."
        )
    names = [f"Row {k}" for k in range(count)] if labels is None else [*map(str, labels)]
    if len(names) != count:
        raise InputError(f"X has {count} rows and `labels` has {len(names)}. Give one for each.")
    times = _times(model, X, options) if times is None else np.sort(np.atleast_1d(times))
    curves, ax, fitted = (
        np.asarray(model.survival(X, times, **options)),
        axes_for(ax),
        fitted_of(model),
    )
    legend(
        ax, ax.plot(times, curves.T, drawstyle="steps-post" if fitted.strata else "default"), names
    )
    formula = fitted.terms.recipe.parsed
    ax.set_xlabel(formula.uncensored.text if formula else "Time", parse_math=False)
    ax.set(ylabel="Chance of no event", ylim=(0, 1.02))
    columns = {"row": np.repeat(names, len(times)), "time": np.tile(times, count)}
    return drawn(ax, columns | {"survival": curves.ravel()}, 2)
