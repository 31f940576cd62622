"""`fit_path`: open the data, fit every penalty and fold, and score the held-out rows."""

import inspect
import re
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastmle.api.fit import arguments_with, fit
from fastmle.api.model import Model, fitted_of
from fastmle.api.path import Path
from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.roles import Role
from fastmle.errors import InputError, InputWarning, collecting, prefixed, warn
from fastmle.expression.syntax import quoted
from fastmle.families import choose_family
from fastmle.fitting.call import Call, read_call
from fastmle.many.paths.dealing import count_folds
from fastmle.many.paths.folds import with_folds
from fastmle.many.paths.grid import read_alphas
from fastmle.many.paths.held_out import validation_deviances
from fastmle.many.paths.members import make_members
from fastmle.many.paths.trace import Scores, trace
from fastmle.many.paths.validation import split_rows
from fastmle.support.checks import require_number
from fastmle.support.progress import Progress
from fastmle.support.remedies import spelt

_NO_ABSORBING = "Held-out groups would have no effects. Make the factors ordinary terms"
_SHARE = r"0?\.\d+|\d+%"  # A share of the rows, as the command line passes one on.
# The share of the held-out deviance that a ten times smaller penalty must save, to matter.
_LEAST_GAIN = 1e-3


def _has_levelled_off(path: Path) -> bool:
    """Whether the last penalty is as good as none, so that no smaller one is worth a try."""
    assert path.cv_deviance is not None
    last = path.model(-1)
    with np.errstate(all="ignore"):
        gains = np.diff(path.cv_deviance[-3:]) / np.diff(np.log10(path.alphas[-3:]))
    # A column in small units may have yet to come in. A lasso never needs all a category's levels.
    n_unused = np.count_nonzero(~np.atleast_2d(last.coef).any(axis=0))
    is_flat = len(gains) == 2 and gains[1] <= min(gains[0], _LEAST_GAIN * path.cv_deviance[-1])
    return bool(is_flat and n_unused <= len(last.levels))


def _warn_of_ends(path: Path, is_at_base: bool) -> None:
    if path.best is None or len(path.alphas) < 2 or 0 < path.best < len(path.alphas) - 1:
        return
    if path.best and _has_levelled_off(path):
        return
    if path.best:
        text = (
            f"smallest, so a smaller one may be better. Lower {spelt('min_ratio')}, or use no "
            "penalty"
        )
    elif path.model(0).coef.any() and not is_at_base:
        text = f"largest, so a larger one may be better. Pass larger {spelt('alphas')}"
    else:
        text = "largest, at which no penalised column is used. They seem to predict nothing"
    warn(InputWarning(f"The best penalty is at an end of the grid. It is the {text}."))


def _read_call(given: SimpleNamespace, **changes: Any) -> Call:
    if (family := choose_family(given.family)).predictors:
        raise InputError(
            f"fit_path needs a loss that is known to be convex, which {family.title} has not. For "
            f"a ridge, call fit with each {spelt('l2')}."
        )
    call = read_call(SimpleNamespace(**vars(given) | changes))
    if call.options.family.is_conditional:
        raise InputError(
            f"fit_path cannot take {call.options.family.title}, whose rows have no loss of their "
            "own. Call cross_validate with each l1 or l2."
        )
    if call.options.absorbs:
        raise InputError(f"fit_path cannot absorb effects. {_NO_ABSORBING}.")
    # A row with no label is dropped, as one with no cluster is, so the model must know of them.
    sample = call.options.sample
    for role in Role.CV, Role.GROUPS:
        if isinstance(labels := call.meaning.vectors.get(role), str):
            sample = sample._replace(groups=(quoted(labels),))
        elif labels is not None:
            sample = sample._replace(unnamed=(*sample.unnamed, role.value))
    return call._replace(options=replace(call.options, sample=sample))


def trace_path(given: SimpleNamespace) -> tuple[Path, Scores]:
    """Fit a path and score its folds. `given` has all the arguments of `fit`, and `alphas`,
    `min_ratio`, `cv` and `groups`."""
    wanted = read_alphas(given.alphas, given.min_ratio)
    count = count_folds(given.cv, given.groups)
    with collecting() as concerns:
        call = _read_call(given, cv=None if count else given.cv)
        if count and given.groups is None:
            require_stated(call.options.weight_type, "How rows are dealt into random folds")
        seed = given.random_state if isinstance(given.random_state, int) else call.seed
        seed = int(np.random.default_rng(seed).integers(2**63))
        with closing(Progress(given.progress)) as bar, call.prepare(bar.reading) as data:
            members = make_members(data, call.options, with_folds(data, call.options, count, seed))
            alphas, fits, scores = trace(members, wanted, given.min_ratio, concerns, bar.following)
    for concern in concerns:
        warn(concern)
    return Path(alphas, call.options.l1, *scores.pooled(), tuple(map(Model, fits))), scores


def _validated_path(given: SimpleNamespace, refit: bool) -> Path:
    """The path of the training rows, scored on the others."""
    if given.cv is not None or given.groups is not None:
        raise InputError(
            f"{spelt('validation')} takes the place of {spelt('cv')} and {spelt('groups')}. Pass "
            "one or the other."
        )
    is_share = isinstance(given.validation, str) and re.fullmatch(_SHARE, given.validation)
    if is_share or isinstance(given.validation, int | float):
        raise InputError(
            f"{spelt('validation')} says which rows to hold out, as {spelt('where')} does. For a "
            f"random share, pass {spelt('cv', 5)}."
        )
    with ExitStack() as cleanup:
        with collecting():  # These warnings come again when the training rows are read.
            split = split_rows(given.X, _read_call(given), cleanup)
        every: dict[str, Any] = vars(given) | {
            "X": split.X,
            "exclude": split.exclude,
            "validation": None,
        }
        with prefixed("The training rows cannot be fitted."):
            path = trace_path(SimpleNamespace(**every | {"where": split.training}))[0]
        models = [fitted_of(path.model(k)) for k in range(len(path.alphas))]
        deviances = validation_deviances(models, split.X, split.held_out, given)
        path = replace(path, cv_deviance=deviances, cv_stderr=np.full(len(models), np.nan))
        if not refit:
            return path
        alpha = float(path.alphas[path.best])
        every |= {"l1": alpha * given.l1, "l2": alpha * given.l2}
        model = fit(**{name: every[name] for name in inspect.signature(fit).parameters})
    return replace(path, _refitted=model)


def arguments_of(
    X: Any, y: Any, l1_ratio: float, options: dict[str, Any], **own: Any
) -> SimpleNamespace:
    """Bind a path's arguments, with the defaults of `fit` and the penalty at an alpha of 1."""
    require_number("l1_ratio", l1_ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1")
    refused = {
        **dict.fromkeys(["l1", "l2"], f"Pass {spelt('alphas')} and {spelt('l1_ratio')}"),
        "start": "Each fit starts from the last, so leave it out",
        "cluster": (
            "Penalised fits have no standard errors. To keep clusters whole, pass "
            f"{spelt('groups')}"
        ),
        **dict.fromkeys(["strata", "time"], "Penalised fits have no standard errors"),
        "absorb": _NO_ABSORBING,
    }
    for name, remedy in refused.items():
        if options.get(name) is not None:
            raise InputError(f"fit_path cannot take {spelt(name)}. {remedy}.")
    options = options | {"l1": l1_ratio, "l2": 1 - l1_ratio}
    return arguments_with("fit_path", X, y, options, "l1_ratio", "refit", **own)


def fit_path(
    X: Any,
    y: Any,
    *,
    family: str,
    l1_ratio: float = 1.0,
    alphas: Any = 100,
    min_ratio: float | None = None,
    cv: Any = None,
    groups: Any = None,
    validation: Any = None,
    refit: bool = False,
    **options: Any,
) -> Path:
    """Fit a model at many penalties, and score each on held-out rows.

    Args:
        X: As for `fit`. No fold is copied.
        y: As for `fit`.
        family: As for `fit`.
        l1_ratio: A fit has l1 = alpha * l1_ratio and l2 = alpha * (1 - l1_ratio). So 1 is the
            lasso, and 0 a ridge.
        alphas: The penalties, or how many. Those are spaced evenly in the log, down from the least
            that sets every coefficient to 0.
        min_ratio: The last alpha over the first. By default 1e-4, or 1e-2 with more parameters than
            rows. For a ridge it is a thousandth of those.
        cv: A number of random folds, or each row's fold, as an array or a column's name. Random
            folds follow `random_state`, and share out each class evenly. They share out a row's
            copies or trials too, so with `weights` they need a `weight_type`.
        groups: Labels, or a column's name. Each group is kept in one fold. `cv` is then 5 by
            default.
        validation: The rows to hold out, in place of folds. It is written like `where`. The path,
            and all that its formula learns, then comes from the other rows alone.
        refit: Whether to fit the best penalty again on all the rows, after `validation`. Folds
            always give fits of all the rows.
        **options: The other arguments of `fit`, such as `weights`, `standardize` and `bounds`.

    Raises:
        InputError: With the cause, the place and the remedy.
    """
    own = {
        "alphas": alphas,
        "min_ratio": min_ratio,
        "cv": cv,
        "groups": groups,
        "validation": validation,
    }
    given = arguments_of(X, y, l1_ratio, options | {"family": family}, **own)
    if not isinstance(refit, bool | np.bool_):
        raise InputError(f"{spelt('refit', refit)} must be True or False.")
    if refit and validation is None and cv is None and groups is None:
        raise InputError(
            f"No rows are held out, so {spelt('refit')} has no choice to fit. Pass "
            f"{spelt('validation')}."
        )
    is_at_base = isinstance(read_alphas(alphas, min_ratio), int) and l1_ratio > 0
    with collecting() as concerns:
        path = trace_path(given)[0] if validation is None else _validated_path(given, refit)
        _warn_of_ends(path, is_at_base)
    for concern in concerns:
        warn(concern)
    return path
