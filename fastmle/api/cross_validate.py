"""`cross_validate`: fit each fold's training rows as `fit` would, and score the others."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastmle.after.held_out import HeldOut, score_held_out
from fastmle.api.fit import arguments_with, fit
from fastmle.api.model import Model, fitted_of
from fastmle.data.formula.calls import learns, walk
from fastmle.data.readers.table import find_name
from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.options import as_list
from fastmle.data.terms.roles import Role
from fastmle.errors import InputError, InputWarning, collecting, listing, prefixed, warn
from fastmle.families.likelihood import Likelihood
from fastmle.fitting.call import Call, read_call
from fastmle.many.folds import Folds, Rows, deal
from fastmle.many.paths.dealing import count_folds
from fastmle.many.paths.held_out import held_out_rows
from fastmle.many.paths.validation import rereadable
from fastmle.support.checks import require_choice
from fastmle.support.remedies import spelt
from fastmle.support.table import Table, number, table_of

_REFUSED = {
    "cluster": "To keep each cluster in one fold, pass it as `groups`",
    "strata": "It changes only the standard errors, so leave it out",
    "time": "To predict later times from earlier ones, pass it as `groups` with forward=True",
    "start": "It may have seen the held-out rows, so leave it out",
}


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        scores: A Table with a row for each fold that was predicted.
        predictions: For each row of X, the mean or the positive class's probability, from the model
            that did not see it. With more classes there is a column for each. NaN if it has none.
        folds: Each row's position among the folds, or -1 if it was left out.
        models: The fit for each row of `scores`.
        classes: The labels of y, as `predictions` has them, or None.
    """

    scores: Table
    predictions: np.ndarray
    folds: np.ndarray
    models: tuple[Model, ...]
    classes: np.ndarray | None

    def __repr__(self) -> str:
        return repr(self.scores)

    def _repr_html_(self) -> str:
        return self.scores.to_html()


def _outcome(call: Call) -> Any:
    """The classes that random folds are to share out evenly, if they are known before a fit."""
    formula = call.meaning.formula
    if not call.options.family.has_labels or (formula and formula.trials):
        return None
    if Role.Y in call.meaning.vectors or not formula:
        return call.meaning.vectors.get(Role.Y)
    return None if any(map(learns, walk(formula.outcome))) else formula.outcome


def _deal(X: Any, call: Call, given: SimpleNamespace) -> tuple[Folds, Sequence[int]]:
    """Deal the rows into folds. Also returns where X's partitions start."""
    count, kind = count_folds(given.cv, given.groups), call.options.weight_type
    if is_random := bool(count and given.groups is None and not given.forward):
        require_stated(kind, "How rows are dealt into random folds")
    vectors = {"where": given.where, "groups": given.groups, "cv": None if count else given.cv}
    vectors["weights"] = (
        given.weights if isinstance(given.weights, str) or np.ndim(given.weights) else None
    )
    rows = Rows.read(X, call.meaning, vectors | {"y": _outcome(call) if is_random else None})
    seed = int(np.random.default_rng(call.seed).integers(2**63))
    return deal(
        rows, count, given.forward, call.meaning.drop, kind == "frequency", seed
    ), rows.starts


def _sides(folds: Folds, forward: bool) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """Each fold's label, and the arguments that pick its training rows and its own."""
    if folds.weights is not None:
        for label, share in zip(folds.labels, folds.shares(), strict=True):
            rest = folds.weights - share
            yield (
                label,
                {"where": rest > 0, "weights": rest},
                {"where": share > 0, "weights": share},
            )
        return
    is_dealt = folds.numbers >= 0
    for k, label in [*enumerate(folds.labels)][forward:]:
        training = is_dealt & (folds.numbers < k if forward else folds.numbers != k)
        yield label, {"where": training}, {"where": folds.numbers == k}


def _predictions(
    found: Sequence[HeldOut], models: Sequence[Model], folds: Folds
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's held-out prediction, and the classes. A row whose copies are in several
    folds gets the weighted mean of those folds' predictions."""
    classes, n_rows = models[0].classes, len(folds.numbers)
    if fitted_of(models[0]).family.has_one_mean:
        places, width = [[0]] * len(models), 1
    else:
        each = [np.asarray(model.classes).tolist() for model in models]
        every = [
            *dict.fromkeys(
                k for own_classes in sorted(each, key=len, reverse=True) for k in own_classes
            )
        ]
        places, width, classes = (
            [[*map(every.index, own_classes)] for own_classes in each],
            len(every),
            np.array(every),
        )
    sums = np.full((width, n_rows), np.nan)
    if folds.weights is not None:
        totals = sum(np.bincount(fold.rows, fold.weights, n_rows) for fold in found)
        sums[:, np.greater(totals, 0)] = 0.0
    for fold, columns in zip(found, places, strict=True):
        for column in range(width):
            means = fold.means[:, columns.index(column)] if column in columns else 0.0
            if folds.weights is not None:
                means = sums[column, fold.rows] + means * fold.weights / totals[fold.rows]  # type: ignore[index]
            sums[column][fold.rows] = means
    return sums[0] if width == 1 else sums.T, classes


def _table(found: Sequence[HeldOut], labels: Sequence[Any], forward: bool) -> Table:
    columns = {name: [fold.scores[name] for fold in found] for name in found[0].scores}
    heading = "Scores of each fold, from a fit to " + (
        "the earlier ones" if forward else "the others"
    )
    weights = np.array(columns["n_obs"], float)
    means = (
        f"{name} "
        f"{number(np.average(np.compress(weights > 0, scores), weights=weights[weights > 0]))}"
        for name, scores in columns.items()
        if name != "n_obs"
    )
    return table_of({"fold": labels}, columns, [heading], [f"Means, by n_obs: {', '.join(means)}"])


def _warn_of_unscored(found: Sequence[HeldOut], is_absorbed: bool) -> None:
    cause = (
        "Each has a level, a class or a gap that its fold's training rows lack, or lies beyond them"
    )
    remedy = f"Pool rare levels with lump(), or pass {spelt('unseen', 'zero')}"
    remedy = (
        "Make the absorbed factor random, or use folds that share its levels"
        if is_absorbed
        else remedy
    )
    if not any(len(fold.rows) for fold in found):
        raise InputError(f"No held-out row can be predicted. {cause}. {remedy}.")
    if count := sum(fold.n_unscored for fold in found):
        text = f"The scores leave out {count:,} held-out rows that cannot be predicted"
        warn(InputWarning(f"{text}. {cause}. {remedy}."))


def _whole_sets(call: Call, given: SimpleNamespace) -> Any:
    """Return `groups`. The default is any matched sets, as half a set is another likelihood."""
    family, is_dealt = call.options.family, count_folds(given.cv, given.groups)
    if not (family.is_conditional and family.has_labels and is_dealt and given.groups is None):
        return given.groups
    if given.forward or len(keys := call.meaning.absorbed[0]) > 1:
        raise InputError(
            f"A matched set must stay in one fold. Pass {spelt('groups')}, as a column that is the "
            "same throughout each set."
        )
    return keys[0].given


def _validate(given: SimpleNamespace, cleanup: ExitStack) -> CrossValidation:
    arguments = {name: getattr(given, name) for name in inspect.signature(fit).parameters}
    with collecting():  # These warnings come again in each fold.
        call = read_call(
            SimpleNamespace(
                **vars(given) | {"cv": None if count_folds(given.cv, given.groups) else given.cv}
            )
        )
        X, table, names, exclude = rereadable(given.X, call, cleanup)
        given.groups = _whole_sets(call, given)
        folds, starts = _deal(X if table is None else table, call, given)
    # The folds are passed on as values, so the columns that they came from must be named.
    roles = [given.cv, given.groups, given.where, None if folds.weights is None else given.weights]
    categories = {find_name(name, names) for name in as_list(given.categorical)}
    taken = (
        {find_name(role, names) for role in roles if isinstance(role, str)} - {None} - categories
    )
    exclude += sorted(taken, key=str) if given.columns is None else []
    arguments |= {"X": X, "exclude": exclude or None}
    unseen = given.unseen or (
        "zero" if call.options.penalised and not call.options.absorbs else "nan"
    )
    labels, models, found = [], [], []
    for label, training, held_out in _sides(folds, given.forward):
        with prefixed(f"The rows for fold {listing([label])} cannot be fitted."):
            models.append(model := fit(**arguments | training))
        with prefixed(f"Fold {listing([label])} cannot be scored."):
            own = SimpleNamespace(**vars(given) | held_out)
            data = held_out_rows(fitted_of(model), X, own.where, own, unseen)
            found.append(score_held_out(data, given.metrics, starts))
        labels.append(label)
    _warn_of_unscored(found, call.options.absorbs)
    predictions, classes = _predictions(found, models, folds)
    return CrossValidation(
        _table(found, labels, given.forward), predictions, folds.numbers, (*models,), classes
    )


def cross_validate(
    X: Any,
    y: Any,
    cv: Any = 5,
    groups: Any = None,
    forward: bool = False,
    metrics: Any = None,
    *,
    family: str | Likelihood,
    unseen: str | None = None,
    **options: Any,
) -> CrossValidation:
    """Score a model on rows that it has not seen.

    Each fold's model is that of `fit` on the other rows alone, with its own knots, fills, levels
    and strengths.

    Args:
        X: As for `fit`. No fold is copied.
        y: As for `fit`.
        cv: A number of folds, or each row's fold, as an array or a column's name. Random folds
            follow `random_state`, and share out each class evenly, and a row's copies too.
        groups: Labels, or a column's name. Each group is kept in one fold. A conditional logit's
            are by default its sets.
        forward: Whether to predict each fold from the earlier ones alone, so that the first has no
            score. Time runs by the labels of `cv` or `groups`, or else down the rows.
        metrics: As for `Model.evaluate`.
        family: As for `fit`.
        unseen: For a level that a fold's model never met: "nan" leaves the row out, with a warning,
            and "zero" gives the level no effect. That is the default with a penalty.
        **options: The other arguments of `fit`, such as `weights`. `cov` is None by default.

    Raises:
        InputError: With the cause, the place and the remedy.
    """
    require_choice("unseen", unseen, (None, "nan", "zero"))
    if not isinstance(forward, bool | np.bool_):
        raise InputError(f"{spelt('forward', forward)} must be True or False.")
    for name, remedy in _REFUSED.items():
        if options.get(name) is not None:
            raise InputError(f"cross_validate cannot take {spelt(name)}. {remedy}.")
    own = {
        "cv": 5 if cv is None else cv,
        "groups": groups,
        "forward": bool(forward),
        "metrics": metrics,
        "unseen": unseen,
    }
    given = arguments_with("cross_validate", X, y, {"cov": None, "family": family} | options, **own)
    with collecting() as concerns, ExitStack() as cleanup:
        found = _validate(given, cleanup)
    for concern in concerns:
        warn(concern)
    return found
