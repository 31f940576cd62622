"""Drive a solver to the optimum, mending the problem when it is aliased, ill-conditioned or
separated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastmle.diagnostics import aliasing, separation, wide
from fastmle.objective.moves import far_logit
from fastmle.objective.objective import Objective
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.iterations import Trace
from fastmle.solvers.protocol import Outcome, Solver, Start, Stop

_MOST_WHITENINGS = 8
# With this much amplification, the softest direction's curvature is mostly rounding.
_LOST = 1e6


@dataclass
class Repairs:
    """What has been found and mended so far in one solve. It is the solver's StepMonitor."""

    objective: Objective
    trace: Trace
    stall_decrement: float = 1.0
    unit: float = 1.0  # The unit of a decrement: the root of a usual row's loss.
    references: Callable[[], aliasing.References] = tuple
    aliased: list[int] = field(default_factory=list)
    separations: list[separation.Separation] = field(default_factory=list)
    running: list[int] = field(default_factory=list)  # The places that ran off, with no proof.
    rank: aliasing.Rank | None = None  # None unless a column is aliased.
    may_lengthen: bool = False
    solver: Solver | None = None  # The last solver that was run.
    _rank_known: bool = False
    _whitened_at: list[int] = field(default_factory=list)
    # A far-out row mimics separation for many steps, so each failed proof doubles the wait.
    _next_proof: int = 0
    _patience: int = 1
    _began: int = 0

    def check_conditioning(self, cholesky: Cholesky) -> bool:
        if not self._rank_known:
            self._rank_known = not aliasing.is_doubtful(self.objective, cholesky)
            return self._rank_known
        if self.objective.coordinates.n_predictors > 1:  # Classes share rows, so none is whitened.
            return not self._may_restart(cholesky)
        tried = self._whitened_at
        may_whiten = len(tried) < _MOST_WHITENINGS and len(self.trace.rows) not in tried
        return not (may_whiten and cholesky.amplification > WELL_CONDITIONED)

    def _may_restart(self, cholesky: Cholesky) -> bool:
        """Test whether to restart from 0, as a start far along a separating direction hides it."""
        is_start = len(self.trace.rows) == self._began and cholesky.params.any()
        return bool(is_start and not self.objective.penalty and cholesky.amplification > _LOST)

    def check_step(self, params: np.ndarray, step: np.ndarray) -> float | None:
        objective, iteration = self.objective, len(self.trace.rows)
        centred, rate = objective.coordinates.centred, objective.family.curvature_rate
        params, step = centred(params), rate * centred(step)
        reach, suspect, n_moved = separation.inspect(objective, params, step)
        if suspect and not objective.penalty and iteration >= self._next_proof:
            if found := separation.confirm(objective, params, step, n_moved):
                self.separations.append(found)
                self.may_lengthen = False
                return None
            self._next_proof = iteration + self._patience
            self._patience, self.may_lengthen = min(8, 2 * self._patience), True
        return reach

    def check_directions(
        self, params: np.ndarray, guesses: list[np.ndarray], step: np.ndarray
    ) -> bool:
        centred = self.objective.coordinates.centred
        found = wide.confirm(
            self.objective, centred(params), [*map(centred, guesses)], centred(step)
        )
        if found:
            self.separations.append(found)
        return found is not None

    @cached_property
    def has_aliases(self) -> bool:
        return wide.has_aliases(self.separations[0].before if self.separations else self.objective)

    @property
    def is_separated(self) -> bool:
        return bool(self.separations)

    def _is_already_separated(self, outcome: Outcome, centred: np.ndarray) -> bool:
        objective, cholesky = self.objective, outcome.cholesky
        if (
            objective.penalty
            or objective.has_constant_hessian
            or not (self._rank_known and cholesky)
        ):
            return False
        if outcome.stop is Stop.ILL_CONDITIONED and cholesky.amplification < _LOST:
            return False
        if outcome.stop is Stop.CONVERGED and not np.count_nonzero(
            cholesky.extent > _LOST / self.unit * cholesky.norms
        ):
            return False  # Else a column has lost its curvature, and its last step was rounding.
        if found := separation.confirm_from_params(objective, centred):
            self.separations.append(found)
        return found is not None

    def _note_constant(self, columns: np.ndarray) -> None:
        """Mark constant columns as aliased. A separated column is constant too in the rows that are
        left, so it is skipped."""
        if len(columns := np.setdiff1d(columns, self.separated)):
            self.aliased = sorted({*self.aliased, *columns.tolist()})
            whole = self.separations[0].before if self.separations else self.objective
            self.rank = aliasing.constant_rank(whole, columns)

    def run(self, solver: Solver, start: Start) -> Outcome:
        self.solver = solver
        self._began, self.may_lengthen = len(self.trace.rows), self.objective.is_penalised
        while True:
            outcome = solver.minimise(self.objective, start, self)
            centred = self.objective.coordinates.centred(outcome.params)
            if outcome.stop is Stop.DIVERGING or self._is_already_separated(outcome, centred):
                found = self.separations[-1]
                self.objective = found.after
                params = found.rank.project(centred) if found.rank else outcome.params
            elif outcome.stop is not Stop.ILL_CONDITIONED:
                if outcome.constant:
                    self._note_constant(self.objective.coordinates.free[[*outcome.constant]])
                return outcome
            elif not self._rank_known:
                rank = aliasing.find_rank(self.objective, self.references())
                self.objective = replace(self.objective, coordinates=rank.coordinates)
                self._rank_known, self.aliased = True, rank.aliased.tolist()
                self.rank, params = rank if self.aliased else None, rank.project(centred)
            elif self.objective.coordinates.n_predictors > 1:
                params = np.zeros(self.objective.size)
            else:  # The columns are independent, but few rows still have curvature. So whiten.
                assert outcome.cholesky is not None
                coordinates = self.objective.coordinates.whitened(
                    outcome.cholesky.whitening(self.objective.source.example.is_mostly_sparse)
                )
                self.objective = replace(self.objective, coordinates=coordinates)
                self._whitened_at.append(len(self.trace.rows))
                params = coordinates.from_centred(centred)
            start = Start(params)  # The first start's hints do not hold in the new coordinates.

    def in_callers_units(self, params: np.ndarray) -> np.ndarray:
        centred = self.objective.coordinates.centred(params)
        for found in reversed(self.separations):
            centred = found.pushed(centred, far_logit(self.unit))
        return self.objective.coordinates.uncentre(centred)

    @property
    def redundant(self) -> list[int]:
        """The aliased places, but for those that only stand for a reference level."""
        references = self.rank.references if self.rank else ()
        return [j for j in self.aliased if j % self.objective.coordinates.width not in references]

    @property
    def separated(self) -> list[int]:
        proved = (int(j) for found in self.separations for j in np.flatnonzero(found.parameters))
        return sorted({*proved, *self.running})
