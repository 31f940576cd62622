"""Take several fits down the path together, a few penalties at a time, so that they share passes.

Each takes proximal Newton steps with a Hessian from nearby, which is taken again only when the path
has moved on. Wide data is solved on the columns whose gradient, extrapolated along the path, comes
nearest to its penalty, and checked by a gradient on all its columns. A fit that cannot be proved
here is left to the solvers of `fit`.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from fastmle.lockstep import sums as passes
from fastmle.lockstep.fit import Fit
from fastmle.lockstep.quadratic import Quadratic
from fastmle.objective.objective import Objective
from fastmle.passes.request import Sums
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.l1.duality import LEAST_GAP, gap_bound
from fastmle.solvers.l1.proximal import is_resolved
from fastmle.solvers.l1.step import UnsolvedError
from fastmle.solvers.l1.working_set import VIOLATION, column_scores, likeliest
from fastmle.solvers.protocol import Outcome

# As in Newton: after this eta change, a new Hessian pays.
_DUE_DRIFT = 0.15
_MOST_ROUNDS = 12
# Beyond this many parameters in use, steps with a Hessian lose to conjugate gradients.
MOST_IN_USE = 1000
_MOST_WITH_FEW_ROWS = 5000
_STEPS_A_DECADE = 8
# Columns in play beyond those in use: a number, and a share of those. A miss costs another pass
# over all the columns, so the number grows with them, until the Hessian's cost would show.
_FEWEST_SPARE, _MOST_SPARE, _COLUMNS_A_SPARE, _SPARE = 100, 200, 100, 0.25
# Under this many columns in play, a pass for their Gram matrix costs less than mending the last.
_FEWEST_REGROWN = 500
_TREND = 4  # The alphas over which a gradient's trend is measured.


Known = tuple[np.ndarray, Sums]  # Parameters, and the sums of a pass there.


def _positions(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The position of each value among some that are sorted, or -1 if it is not there."""
    return np.where(np.isin(values, among), among.searchsorted(values), -1)


def _next_in(trail: list[np.ndarray]) -> np.ndarray:
    """Guess the next solution in a trail, by repeating the last move but stopping at 0."""
    if len(trail) < 2:
        return trail[-1]
    guess = 2 * trail[-1] - trail[-2]
    return np.where(np.sign(guess) == np.sign(trail[-1]), guess, 0.0)


@dataclass
class Lockstep:
    """Fits that go down a path together. With `is_screened`, there must be only one member."""

    members: Sequence[Objective]  # Each member's objective at an alpha of 1.
    # The fold that each member holds out. Member 0's source has the other members' rows too.
    folds: np.ndarray
    accuracies: Sequence[Accuracy]
    is_screened: bool
    latest: list[np.ndarray]  # Each member's parameters at the last alpha.

    def __post_init__(self) -> None:
        self._whole = self.members[0]
        self._parts = [*self.members]
        self._chosen, self._kept = np.zeros(0, np.int64), np.arange(self._whole.size)
        self._by_fold: dict[int, Sums] = {}
        self._models: list[Quadratic] = []
        # For each member, the last point with a known gradient on the columns in play.
        self._known: list[Known] = []
        self._everywhere: Known | None = None  # Likewise, on all the columns.
        self._checked: deque[tuple[float, np.ndarray]] = deque(maxlen=_TREND)  # Alphas, gradients.
        self.can_go_on = True

    def _take_hessians(self, params: np.ndarray) -> bool:
        """Take each fold's Hessian at one point. A member adds up those of its own folds."""
        first = self._parts[0]
        is_narrow = first.may_narrow and not first.has_constant_hessian
        self._by_fold = passes.hessians(first, params, len(self.members) > 1, is_narrow)
        self._models = [
            Quadratic(
                part,
                params,
                reduce(
                    Sums.plus, (sums for k, sums in self._by_fold.items() if k != fold or k < 0)
                ),
            )
            for part, fold in zip(self._parts, self.folds, strict=True)
        ]
        self._known = [(params, model.sums_at(params)) for model in self._models]
        return all(math.isfinite(sums.loss + sums.gram.sum()) for sums in self._by_fold.values())

    def _predict(self, fits: list[Fit], behind: Sequence[Known] = ()) -> None:
        """Step each fit from its last known point. For least squares, that gives the answer.

        `behind` has a point for each member from before its Hessian was taken.
        """
        trails = [[params[self._kept]] for params in self.latest]
        for fit in fits:
            model, trail = self._models[fit.member], trails[fit.member]
            params, sums = self._known[fit.member]
            guess = fit.params if len(fit.params) else _next_in(trail)
            if behind:
                missed = model.bend(*behind[fit.member], guess)
                sums = sums._replace(gradient=sums.gradient + missed)
            fit.step(model, fit.point_from(params, sums), guess)
            trail.append(fit.params)
            if fit.objective.has_constant_hessian:
                sums = model.sums_at(fit.params)
                if model.keeps_digits(fit.params, sums.loss):
                    fit.point, fit.decrement = fit.point_from(fit.params, sums), 0.0
                    fit.judge(model, is_exact=True)

    def _correct(self, fits: list[Fit]) -> None:
        for _ in range(_MOST_ROUNDS):
            if not fits:
                return
            folds = self.folds[[fit.member for fit in fits]]
            found, going = (
                passes.gradients(self._parts[0], np.array([f.params for f in fits]), folds),
                [],
            )
            for fit, sums in zip(fits, found, strict=True):
                assert fit.point is not None
                point, model, last = (
                    fit.point_from(fit.params, sums),
                    self._models[fit.member],
                    fit.decrement,
                )
                if math.isfinite(point.value):
                    self._known[fit.member] = fit.params, sums
                    fit.step(model, point, fit.params)
                    fit.judge(model, is_exact=False)
                    going += [fit] * (fit.outcome is None and fit.decrement < 0.7 * last)
            fits = going

    def _is_sound(self, fit: Fit) -> bool:
        """Whether the gradient proves a result or, failing that, the Hessian has enough digits."""
        point, penalty = fit.point, fit.objective.penalty
        assert point is not None
        is_lasso = penalty.l1 and fit.objective.penalises_every_column
        if is_lasso and gap_bound(point) <= max(fit.accuracy.gap, LEAST_GAP) * point.value:
            return True
        return is_resolved(self._models[0].curvature(fit.objective), fit.params)

    def _solve(self, alphas: np.ndarray, guesses: Iterable[np.ndarray] = ()) -> list[Fit]:
        """Solve on the columns in play, by alpha and then member. Guesses have all the columns."""
        fits = [
            Fit(replace(part, penalty=part.penalty.times(alpha)), k, self.accuracies[k])
            for alpha in alphas.tolist()
            for k, part in enumerate(self._parts)
        ]
        for fit, guess in zip(fits, guesses, strict=False):
            fit.params = guess[self._kept]
        try:
            if not (self._models or self._take_hessians(self.latest[0][self._kept])):
                return fits
            behind = list[Known]()
            if not self._whole.has_constant_hessian:
                self._predict([middle := fits[len(alphas) // 2 * len(self.members)]])
                if self._models[0].drift(middle.params) > _DUE_DRIFT:
                    behind = self._known
                    if not self._take_hessians(middle.params):
                        return fits
            self._predict(fits, behind)
            self._correct([fit for fit in fits if fit.outcome is None])
            # With few rows the curvature changes fast, and each fit may need Hessians of its own.
            for _ in range(0 if self._whole.has_constant_hessian else 2 * len(alphas)):
                left = [fit for fit in fits if fit.outcome is None]
                if not left or left[0].member or not self._take_hessians(left[0].params):
                    break
                self._predict(left)
                self._correct(left)
        except UnsolvedError:
            pass
        for fit in fits[:: len(self.members)]:
            if fit.outcome and not self._is_sound(fit):
                fit.outcome = None
            if fit.outcome and fit.objective.penalty.l2 and fit.objective.has_constant_hessian:
                hessian = self._models[0].curvature(fit.objective).values
                fit.outcome = fit.outcome._replace(path_hessian=(self._kept, hessian))
        return fits

    def _bring_into_play(self, chosen: np.ndarray) -> bool:
        part, kept = self._whole.select(chosen)
        most = _MOST_WITH_FEW_ROWS if part.n_rows < 4 * part.size else MOST_IN_USE
        self.can_go_on = (
            part.size <= most and not part.source.example.is_csr
        ) or part.size <= MOST_IN_USE
        regrown = self._regrown(part, chosen, kept) if self.can_go_on and self._models else None
        self._chosen, self._kept, self._parts = chosen, kept, [part]
        self._models = [regrown] if regrown else []
        self._known = [(model.params, model.sums_at(model.params)) for model in self._models]
        return self.can_go_on

    def _regrown(self, part: Objective, chosen: np.ndarray, kept: np.ndarray) -> Quadratic | None:
        """Model least squares on the new columns in play, reusing most of the last Gram matrix."""
        earlier, last = (
            _positions(np.append(-1, chosen), np.append(-1, self._chosen)),
            self._models[0],
        )
        is_dense = not part.source.example.sparse
        if not (part.has_constant_hessian and is_dense and len(chosen) > _FEWEST_REGROWN):
            return None
        sums = part.sums(params := self.latest[0][kept], hessian=False)
        gram = passes.regrown(part, last.sums.gram, earlier)
        # A column's norm bounds its extent, which least squares needs only as a scale.
        model = Quadratic(part, params, sums._replace(gram=gram, extent=np.sqrt(gram.diagonal())))
        model.factor(part).inherit(last.factor(part), _positions(self._kept, kept))
        return model

    def _scores(self, alpha: float, params: np.ndarray, sums: Sums) -> np.ndarray:
        fit = Fit(
            replace(self._whole, penalty=self._whole.penalty.times(alpha)), 0, self.accuracies[0]
        )
        return column_scores(self._whole, fit.point_from(params, sums))

    def _widened(self, params: np.ndarray) -> np.ndarray:
        whole = np.zeros(self._whole.size)
        whole[self._kept] = params
        return whole

    def _screened(self, alphas: np.ndarray) -> list[Fit]:
        if self._everywhere is None or self._everywhere[0] is not self.latest[0]:
            self._everywhere = self.latest[0], self._whole.sums(self.latest[0], hessian=False)
        params, sums = self._everywhere
        if len(self._checked) > 1:  # Between its corners, a lasso's gradient is linear in alpha.
            (older, before), (newer, after) = self._checked[0], self._checked[-1]
            ahead = min(_TREND, (newer - alphas[-1]) / (older - newer)) if older > newer else 0.0
            sums = sums._replace(gradient=sums.gradient + ahead * (after - before))
        scores = self._scores(alphas[-1], params, sums)
        n_used, count = int(np.isinf(scores).sum()), self._whole.coordinates.n_predictors
        room = max(_FEWEST_SPARE, min(_MOST_SPARE, len(scores) // _COLUMNS_A_SPARE) // count)
        room += int(n_used * _SPARE)
        chosen, fits = likeliest(scores, n_used + room), list[Fit]()
        # Idle columns stay in play until they are many, as the factor may still have their rows.
        if len(both := np.union1d(chosen, self._chosen)) < 1.15 * len(chosen):
            chosen = both
        models: Any = np.zeros(0)  # The last solutions, which are guesses if columns were missing.
        n_before = 0
        while len(left := alphas[len(fits) :]) and self._bring_into_play(chosen):
            found = self._solve(left, models[len(fits) - n_before :])
            n_before = len(fits)
            if not (
                n_solved := next((k for k, fit in enumerate(found) if not fit.outcome), len(found))
            ):
                break
            models = np.array([self._widened(fit.params) for fit in found[:n_solved]])
            checks = passes.gradients(self._whole, models, np.full(n_solved, -1))
            missing = np.zeros(len(scores))
            for fit, alpha, params, sums in zip(found, left, models, checks, strict=False):
                scores = self._scores(alpha, params, sums)
                scores[chosen] = 0.0
                if not (missing > VIOLATION).any() and not (scores > VIOLATION).any():
                    assert fit.outcome is not None
                    fit.outcome = fit.outcome._replace(params=params)
                    self.latest[0], self._everywhere = params, (params, sums)
                    self._checked.append((alpha, sums.gradient))
                    fits.append(fit)
                missing = np.maximum(missing, scores)
            chosen = np.union1d(chosen, likeliest(missing, max(room, len(chosen) // 2)))
        return fits

    def advance(self, alphas: np.ndarray) -> list[list[Outcome | None]]:
        """Solve at some alphas, and give outcomes by alpha and then member. The caller solves any
        that is None, and then sets `latest`."""
        count, fits = len(self.members), list[Fit]()
        if self.can_go_on:
            fits = self._screened(alphas) if self.is_screened else self._solve(alphas)
        outcomes = [fit.outcome for fit in fits] + [None] * (count * len(alphas) - len(fits))
        if None in outcomes:  # What is known here is now of little use.
            self._models, self._everywhere = [], None
        return [outcomes[k : k + count] for k in range(0, len(outcomes), count)]

    def held_out_loss(self, fold: int, params: np.ndarray) -> float:
        """Give a fold's loss from its Gram matrix where that is exact, and otherwise NaN."""
        if not (self._models and self._whole.has_constant_hessian and fold in self._by_fold):
            return math.nan
        own = Quadratic(self._whole, self._models[0].params, self._by_fold[fold])
        loss = own.sums_at(params).loss
        return loss if own.keeps_digits(params, loss) else math.nan


def descend(objective: Objective, null: np.ndarray, accuracy: Accuracy) -> np.ndarray:
    """A start for one wide lasso, from a short path down to it.

    On the way no more columns are in use than there are rows, so no step meets dependent ones.
    """
    scores = column_scores(objective, objective.evaluate(null))
    if not 1 < (largest := float(scores[np.isfinite(scores)].max(initial=0.0))) < 1e12:
        return null
    multiples = np.geomspace(largest, 1, 2 + int(_STEPS_A_DECADE * math.log10(largest)))[1:]
    lockstep = Lockstep([objective], np.array([-1]), [accuracy], True, [null])
    for first in range(0, len(multiples), 2):
        if lockstep.advance(multiples[first : first + 2])[-1][0] is None:
            break
    return lockstep.latest[0]
