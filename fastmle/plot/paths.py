"""Plots along a path of penalties."""

from typing import Any

import numpy as np

from fastmle.api.path import Path
from fastmle.data.terms.options import as_list
from fastmle.errors import InputError, listing
from fastmle.plot.axes import MOST_ROWS, axes_for, drawn, legend

_MOST_NAMED = 10  # The colours repeat after this many.


def _along_alphas(path: Path, ax: Any) -> Any:
    ax = axes_for(ax)
    for position, style, label in (path.best, "--", "best"), (path.best_1se, ":", "best_1se"):
        if position is not None:
            ax.axvline(
                path.alphas[position], color="0.4", linestyle=style, linewidth=1, label=label
            )
    ax.set(xscale="log", xlabel="alpha, from a strong penalty to a weak one")
    ax.xaxis.set_inverted(True)
    return ax


def path(path: Path, ax: Any = None, *, names: Any = None) -> Any:
    """Each coefficient against the penalty. `names` are labelled, or else the first ten to
    enter."""
    first, names = path.model(0), as_list(names)
    own = first.names[len(first.names) - first.coef.shape[-1] :]
    if unknown := [name for name in names if name not in own]:
        raise InputError(f"The path has no coefficient {listing(unknown)}. Choose from path.names.")
    coef = path.params[..., len(first.names) - len(own) :].reshape(len(path.alphas), -1, len(own))
    sizes = np.abs(coef).max(axis=1)
    used = np.lexsort((-sizes[-1], -np.count_nonzero(sizes, axis=0)))[
        : np.count_nonzero(sizes.any(axis=0))
    ]
    named = [own.index(name) for name in names] if names else used[:_MOST_NAMED].tolist()
    ax, lines = _along_alphas(path, ax), []
    if others := [j for j in used[: 5 * MOST_ROWS].tolist() if j not in named]:
        ax.plot(path.alphas, coef[..., others].reshape(len(coef), -1), color="0.8", linewidth=0.7)
    for k, j in enumerate(named):
        lines.append(ax.plot(path.alphas, coef[..., j], color=f"C{k}")[0])
    legend(ax, lines, [own[j] for j in named])
    ax.set_ylabel("Coefficient")
    shown = [*dict.fromkeys([*named, *others])]
    steps, classes, places = np.indices(coef[..., shown].shape).reshape(3, -1)
    labels = {"name": [own[shown[j]] for j in places]}
    labels |= {"class": np.asarray(first.classes)[classes].tolist()} if coef.shape[1] > 1 else {}
    numbers = {"alpha": path.alphas[steps], "coefficient": coef[..., shown].ravel()}
    return drawn(ax, labels | numbers, len(labels))


def cross_validation(path: Path, ax: Any = None) -> Any:
    """The held-out deviance against the penalty, with one standard error on each side."""
    if path.cv_deviance is None or path.cv_stderr is None:
        raise InputError("This path held out no rows. Fit it with cv=5, or with `validation`.")
    ax, ends = _along_alphas(path, ax), path.cv_deviance + np.outer([-1, 1], path.cv_stderr)
    ax.fill_between(path.alphas, *ends, alpha=0.2, linewidth=0)
    ax.plot(path.alphas, path.cv_deviance, "o-", markersize=3)
    ax.set_ylabel("Mean deviance of a held-out row")
    ax.legend()
    return drawn(ax, {"alpha": path.alphas, "deviance": path.cv_deviance, "stderr": path.cv_stderr})
