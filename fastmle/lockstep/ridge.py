"""Ridge fits that are too wide for a Hessian, side by side: L-BFGS, with one pass for them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastmle.lockstep import sums as passes
from fastmle.objective.diagonal import Diagonal
from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.passes.request import Sums
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.lbfgs import Secant, two_loops
from fastmle.solvers.line_search import VALUE_NOISE
from fastmle.solvers.protocol import Outcome, Stop

_MOST_PASSES, _MOST_SECANTS = 150, 5
# As a weak ridge lets the classes part, most rows lose their curvature. So the diagonal is taken
# again after this many passes, which saves a sixth of them.
_RENEWALS = 4, 12


@dataclass
class _Descent:
    objective: Objective
    fold: int
    accuracy: Accuracy
    params: np.ndarray  # The next parameters to evaluate.
    point: Point | None = None  # The lowest point so far.
    secants: list[Secant] = field(default_factory=list)
    scale: float = 1.0
    is_proven: bool = False

    def precondition(self, diagonal: Diagonal) -> None:
        assert self.objective.ridge is not None
        self._diagonal, self._floor = diagonal, diagonal.floor(self.objective.ridge)

    def learn(self, sums: Sums) -> None:
        objective, last = self.objective, self.point
        point = objective.point(self.params, objective.coordinates.centred(self.params), sums)
        if last:
            step, change = point.params - last.params, point.gradient - last.gradient
            if not point.value <= last.value + VALUE_NOISE * (last.value + objective.saturated):
                self.params = last.params + step / 4
                return
            if (curvature := float(step @ change)) > 0:
                self.secants = [*self.secants[1 - _MOST_SECANTS :], (step, change, curvature)]
                self.scale = curvature / float(change @ self._diagonal.solve(change))
        step = -two_loops(self.secants, point.gradient, self._diagonal.solve, self.scale)
        self.point, self.params = point, point.params + step
        # This first test is cheaper than the bound itself.
        if self.accuracy.ridge_excess(-point.gradient @ step, point.value) <= 1:
            bound = float(point.gradient @ self._floor.solve(point.gradient))
            self.is_proven = self.accuracy.ridge_excess(bound, point.value) <= 1


def _renew(descents: list[_Descent]) -> None:
    """Renew the preconditioners. The descents of one alpha share the first one's diagonal."""
    if (first := descents[0]).is_proven or not first.point or first.objective.has_constant_hessian:
        return
    objective = first.objective.with_diagonal()
    diagonal = objective.diagonal(objective.evaluate(first.point.params, hessian=True))
    for descent in descents:
        descent.precondition(diagonal)


@dataclass
class RidgeLockstep:
    """A Lockstep for wide ridges. An unproven outcome is a start for a solver of `fit`."""

    members: Sequence[Objective]  # Each member's objective at an alpha of 1.
    # The fold that each member holds out. Member 0's source has the other members' rows too.
    folds: np.ndarray
    accuracies: Sequence[Accuracy]
    latest: list[np.ndarray]

    def advance(self, alphas: np.ndarray) -> list[list[Outcome | None]]:
        whole, descents = self.members[0].with_diagonal(), []
        start = self.latest[0]
        sums = whole.sums(start, hessian=True)
        for alpha in alphas.tolist():
            first = replace(whole, penalty=whole.penalty.times(alpha))
            copied = sums._replace(gradient=sums.gradient.copy(), gram=sums.gram.copy())
            diagonal = first.diagonal(first.point(start, whole.coordinates.centred(start), copied))
            for k, member in enumerate(self.members):
                own = replace(member, penalty=member.penalty.times(alpha))
                descents.append(_Descent(own, self.folds[k], self.accuracies[k], self.latest[k]))
                descents[-1].precondition(diagonal)
        going, count = descents, len(self.members)
        for n_passes in range(_MOST_PASSES):
            if n_passes in _RENEWALS:
                for k in range(0, len(descents), count):
                    _renew(descents[k : k + count])
            models, folds = (
                np.array([descent.params for descent in going]),
                np.array([descent.fold for descent in going]),
            )
            for descent, found in zip(going, passes.gradients(whole, models, folds), strict=True):
                descent.learn(found)
            if not (going := [descent for descent in going if not descent.is_proven]):
                break
        outcomes: list[Outcome | None] = []
        for descent in descents:
            assert descent.point is not None
            stop = Stop.CONVERGED if descent.is_proven else Stop.UNPROVEN
            outcomes.append(
                Outcome(stop, descent.point.params, descent.point.value, descent.accuracy.gap)
            )
        return [outcomes[k : k + count] for k in range(0, len(outcomes), count)]

    def held_out_loss(self, fold: int, params: np.ndarray) -> float:
        return math.nan
