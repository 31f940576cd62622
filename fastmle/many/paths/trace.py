"""Follow every member of a path, and turn what they find into models and scores."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastmle.errors import ConvergenceWarning, collecting, warn
from fastmle.families import Family
from fastmle.fitting.result import build_model
from fastmle.fitting.start import fit_null
from fastmle.many.paths.follow import Solved, follow, solution_of, teams
from fastmle.many.paths.grid import choose_alphas, fit_base
from fastmle.many.paths.members import Member
from fastmle.many.paths.scoring import held_out_deviances
from fastmle.model.fitted import Fitted
from fastmle.solvers.protocol import Stop
from fastmle.support.remedies import spelt


@dataclass
class _Models:
    """The path's models. Each is built at once, so that its solve's matrices can be freed."""

    concerns: list[Warning]  # The data's warnings, which every model records beside its own.
    built: list[Fitted] = field(default_factory=list)
    _nulls: dict[Family, float] = field(default_factory=dict)

    def add(self, solved: Solved, alpha: float) -> None:
        problem, plan, solution = solved.alone or solution_of(
            solved.member.at(alpha), solved.outcome
        )
        if (family := problem.objective.family) not in self._nulls:
            self._nulls[family] = fit_null(problem).value
        with collecting() as own:
            own += self.concerns
            self.built.append(build_model(problem, plan, solution, self._nulls[family], own))
        for concern in own[len(self.concerns) :]:
            if not isinstance(concern, ConvergenceWarning):  # The path counts those.
                warn(concern)


class Scores(NamedTuple):
    """The held-out deviances by fold and alpha, and each fold's weight."""

    deviances: np.ndarray  # The mean deviance of a held-out row.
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


def _at_base(member: Member) -> tuple[Member, np.ndarray]:
    family, params = fit_base(problem := member.at(1.0), fit_null(problem))
    return member._replace(problem=member.problem.with_family(family)), params


def _score(
    member: Member, family: Family, found: list[tuple[np.ndarray, float]]
) -> tuple[np.ndarray, float]:
    """A fold's summed deviance at each alpha, and its weight."""
    params, losses = map(np.array, zip(*found, strict=True))
    sums, weight = 2 * losses, member.held_out_weight
    if (unknown := np.isnan(sums)).any():
        sums[unknown], weight = held_out_deviances(member, family, params[unknown])
    return sums, weight


def trace(
    members: list[Member],
    alphas: np.ndarray | int,
    min_ratio: float | None,
    concerns: list[Warning],
    on_fit: Callable[[int, int], None],
) -> tuple[np.ndarray, list[Fitted], Scores]:
    """The alphas, the fit of all the rows at each, and the folds' scores."""
    whole, models, scores, n_done, n_failed = members[0], _Models([*concerns]), [], 0, 0
    for team in teams(members):
        team, starts = map(list, zip(*map(_at_base, team), strict=True))
        is_at_base = isinstance(alphas, int) and whole.problem.options.l1 > 0
        if isinstance(alphas, int):
            alphas = choose_alphas(team[0].problem, starts[0], alphas, min_ratio)
        found = defaultdict(list)
        for solved in follow(team, starts, alphas, is_at_base):
            if solved.member.fold is None:
                models.add(solved, float(alphas[solved.position]))
            else:
                found[solved.member.fold].append((solved.outcome.params, solved.held_out_loss))
            on_fit(n_done := n_done + 1, len(members) * len(alphas))
            n_failed += solved.outcome.stop is not Stop.CONVERGED
        # Deviances at different thetas cannot be compared, so all take the last fit's.
        family = models.built[-1].family
        scores += [_score(m, family, found[m.fold]) for m in team if m.fold is not None]
    if n_failed:
        warn(
            ConvergenceWarning(
                f"{n_failed:,} of the path's {n_done:,} fits did not converge. Raise "
                f"{spelt('max_iter')} or {spelt('min_ratio')}, or look for separation by a column "
                "that has no penalty."
            )
        )
    scores = [(sums / weight, weight) for sums, weight in scores if weight]
    by_fold = Scores(
        np.array([mean for mean, _ in scores]), np.array([weight for _, weight in scores])
    )
    return np.asarray(alphas), models.built, by_fold
