"""`fit_path`: open the data once, fit every penalty and fold, and score the held-out rows."""

import inspect
from collections.abc import Callable
from contextlib import closing
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.evaluation import nearest
from fastmle.errors import ConvergenceWarning, InputError, InputWarning, collecting, warn
from fastmle.fitting.api import fit
from fastmle.fitting.call import read_call
from fastmle.fitting.concerns import warn_of_weights
from fastmle.fitting.result import build_model
from fastmle.fitting.start import fit_null
from fastmle.model import Model
from fastmle.model.record import settings_of
from fastmle.paths.folds import MOST_FOLDS, make_folds
from fastmle.paths.follow import Solved, follow, solution_of, teams
from fastmle.paths.grid import choose_alphas, fit_base, read_alphas
from fastmle.paths.members import Member, make_members
from fastmle.paths.path import Path
from fastmle.paths.scoring import held_out_deviances
from fastmle.solvers.protocol import Stop
from fastmle.support.checks import require_number
from fastmle.support.progress import Progress

_REFUSED = {
    "l1": "Pass `alphas` and `l1_ratio`",
    "l2": "Pass `alphas` and `l1_ratio`",
    "start": "Each fit starts from the last, so leave it out",
    "cluster": "Penalised fits have no standard errors. To keep clusters whole, pass `groups`",
    "absorb": "Held-out groups would have no effects. Make the factors ordinary terms",
}
_USUAL_FOLDS = 5


def _count_folds(cv: Any, groups: Any, validation: Any) -> int | None:
    """None if there are none, or if their labels are given."""
    if validation is not None and (cv is not None or groups is not None):
        raise InputError(
            "`validation` takes the place of `cv` and `groups`. Pass one or the other."
        )
    if isinstance(validation, int | float):
        raise InputError(
            "`validation` says which rows to hold out, as `where` does. For a random share, pass "
            "cv=5."
        )
    if cv is None:
        return None if groups is None else _USUAL_FOLDS
    are_splits = hasattr(cv, "get_n_splits") or (
        isinstance(cv, list) and cv and isinstance(cv[0], tuple)
    )
    if isinstance(cv, int | float | np.number) or are_splits:
        if not isinstance(cv, int | np.integer) or not 2 <= cv <= MOST_FOLDS:
            raise InputError(
                f"cv={cv!r:.40} must be from 2 to {MOST_FOLDS:,} folds, a label for each row, or a "
                f"column's name."
            )
        return int(cv)
    if groups is not None:
        raise InputError(
            "With labels in `cv`, the folds are settled. Leave out `groups`, or pass cv=5."
        )
    return None


def _models(
    whole: Member, solved: list[Solved], alphas: np.ndarray, concerns: list[Warning]
) -> tuple[Model, ...]:
    """Each records what was found of the data, and what was found of its own fit."""
    null, family, models, found = None, None, [], list[Warning]()
    for its, alpha in zip(solved, alphas.tolist(), strict=True):
        problem, plan, solution = its.alone or solution_of(whole.at(alpha), its.outcome)
        if null is None or problem.objective.family != family:
            null, family = fit_null(problem), problem.objective.family
        with collecting() as own:
            own += concerns
            models.append(build_model(problem, plan, solution, null.value, own))
        found += [c for c in own[len(concerns) :] if not isinstance(c, ConvergenceWarning)]
    for concern in found:
        warn(concern)
    return tuple(models)


class Scores(NamedTuple):
    """By fold and alpha."""

    deviances: np.ndarray  # Of a held-out row, on average.
    weights: np.ndarray

    def pooled(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The mean over the folds and its standard error, as in cv.glmnet."""
        if not len(self.weights):
            return None, None
        mean = np.average(self.deviances, 0, self.weights)
        with np.errstate(all="ignore"):
            variance = np.average((self.deviances - mean) ** 2, 0, self.weights)
            return np.where(np.isnan(mean), np.inf, mean), np.sqrt(
                variance / (len(self.weights) - 1)
            )


def _warn_of_ends(path: Path, is_at_base: bool) -> None:
    if (
        path.cv_deviance is None
        or len(path.alphas) < 2
        or 0 < (path.best or 0) < len(path.alphas) - 1
    ):
        return
    if path.best:
        text = "smallest, so a smaller one may be better. Lower `min_ratio`, or use no penalty"
    elif path.model(0).coef.any() and not is_at_base:
        text = "largest, so a larger one may be better. Pass larger `alphas`"
    else:
        text = "largest, at which no penalised column is used. They seem to predict nothing"
    warn(InputWarning(f"The best penalty is at an end of the grid. It is the {text}."))


def trace_path(given: SimpleNamespace) -> tuple[Path, Scores]:
    """`given` has all the arguments of `fit_path`, and those of `fit`."""
    wanted, count = (
        read_alphas(given.alphas, given.min_ratio),
        _count_folds(given.cv, given.groups, given.validation),
    )
    with collecting() as concerns:
        call = read_call(SimpleNamespace(**vars(given) | {"cv": None if count else given.cv}))
        if call.options.absorbs:
            raise InputError(f"fit_path cannot absorb effects. {_REFUSED['absorb']}.")
        seed = int(
            np.random.default_rng(
                given.random_state if isinstance(given.random_state, int) else call.seed
            ).integers(2**63)
        )
        with closing(Progress(given.progress)) as bar, call.prepare(bar.reading) as data:
            warn_of_weights(data.weighting)
            members = make_members(data, call.options, make_folds(data, count, seed))
            path, scores = _trace(members, wanted, given.min_ratio, concerns, bar.following)
        _warn_of_ends(path, isinstance(wanted, int) and path.l1_ratio > 0)
    for concern in concerns:
        warn(concern)
    return path, scores


def _trace(
    members: list[Member],
    alphas: np.ndarray | int,
    min_ratio: float | None,
    concerns: list[Warning],
    on_fit: Callable[[int, int], None],
) -> tuple[Path, Scores]:
    whole, n_done, n_failed = members[0], 0, 0
    models: tuple[Model, ...] = ()
    deviances, weights = [], []
    for team in teams(members):
        problems, starts = zip(
            *(fit_base(m.problem, fit_null(m.problem)) for m in team), strict=True
        )
        team = [m._replace(problem=its) for m, its in zip(team, problems, strict=True)]
        is_at_base = isinstance(alphas, int) and whole.problem.options.l1 > 0
        if isinstance(alphas, int):
            alphas = choose_alphas(problems[0], starts[0], alphas, min_ratio)
        solved = []
        for its in follow(team, [*starts], alphas, is_at_base):
            solved.append(
                its
                if its.member.fold is None
                else its._replace(alone=None, outcome=its.outcome._replace(cholesky=None))
            )
            on_fit(n_done := n_done + 1, len(members) * len(alphas))
            n_failed += its.outcome.stop is not Stop.CONVERGED
        for k, member in enumerate(team):
            own = solved[k :: len(team)]
            if member.fold is None:
                models = _models(member, own, alphas, [*concerns])
                continue
            params, weight = np.array([its.outcome.params for its in own]), member.held_out_weight
            sums = 2 * np.array([its.held_out_loss for its in own])
            if (unknown := np.isnan(sums)).any():
                # Deviances at different thetas cannot be compared, so all take the last fit's.
                sums[unknown], weight = held_out_deviances(
                    whole, member, settings_of(models[-1]).family, params[unknown]
                )
            if weight:
                deviances.append(sums / weight)
                weights.append(weight)
    assert not isinstance(alphas, int)
    if n_failed:
        warn(
            ConvergenceWarning(
                f"{n_failed:,} of the path's {n_done:,} fits did not converge. Raise max_iter or "
                "`min_ratio`, or look for separation by a column that has no penalty."
            )
        )
    scores = Scores(np.array(deviances), np.array(weights))
    return Path(alphas, whole.problem.options.l1, *scores.pooled(), models), scores


def arguments_of(
    X: Any, y: Any, l1_ratio: float, options: dict[str, Any], **own: Any
) -> SimpleNamespace:
    """With the defaults of `fit`, and the penalty at an alpha of 1."""
    require_number("l1_ratio", l1_ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1")
    for name, remedy in _REFUSED.items():
        if options.get(name) is not None:
            raise InputError(f"fit_path cannot take `{name}`. {remedy}.")
    signature = inspect.signature(fit)
    for name in options.keys() - signature.parameters.keys():
        advice = nearest(name, [*signature.parameters, *own, "l1_ratio"])
        raise TypeError(f"fit_path has no argument {name!r}.{advice}")
    bound = signature.bind(X, y, **options | {"l1": l1_ratio, "l2": 1 - l1_ratio})
    bound.apply_defaults()
    return SimpleNamespace(**bound.arguments, **own)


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
    **options: Any,
) -> Path:
    """Fit a model at many penalties, and score each on held-out rows.

    Args:
        X: As for `fit`. It is opened once, and no fold is copied.
        y: As for `fit`.
        family: As for `fit`.
        l1_ratio: A fit has l1 = alpha * l1_ratio and l2 = alpha * (1 - l1_ratio). So 1 is the
            lasso, and 0 a ridge.
        alphas: The penalties, or how many. Those are spaced evenly in the log, down from the least
            that sets every coefficient to 0.
        min_ratio: The last alpha over the first. By default 1e-4, or 1e-2 with more parameters than
            rows. For a ridge it is a thousandth of those.
        cv: A number of random folds, or each row's fold, as an array or a column's name. Random
            folds follow `random_state`, and share out each class evenly.
        groups: Labels, or a column's name. Each group is kept in one fold. `cv` is then 5 by
            default.
        validation: The rows to hold out, in place of folds. It is written like `where`.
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
    return trace_path(arguments_of(X, y, l1_ratio, options | {"family": family}, **own))[0]
