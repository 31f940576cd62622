"""Drive a solver to the optimum, mending the problem when it is aliased, ill-conditioned or
separated."""

from dataclasses import dataclass, field, replace

import numpy as np

from fastmle.diagnostics import aliasing, separation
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
    aliased: list[int] = field(default_factory=list)
    separations: list[separation.Separation] = field(default_factory=list)
    rank: aliasing.Rank | None = None  # If any column is aliased.
    may_lengthen: bool = False
    solver: Solver | None = None  # The last that was run.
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
        """A start far along a separating direction hides it. Steps from 0 would show it."""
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

    def check_directions(self, params: np.ndarray, directions: list[np.ndarray]) -> bool:
        objective, centred = self.objective, self.objective.coordinates.centred
        for direction in directions:
            if found := separation.confirm_direction(
                objective, centred(params), centred(direction)
            ):
                self.separations.append(found)
                return True
        return False

    def _is_already_separated(self, outcome: Outcome, centred: np.ndarray) -> bool:
        objective = self.objective
        if outcome.stop is Stop.CONVERGED or not self._rank_known or not outcome.cholesky:
            return False
        if (
            objective.penalty
            or objective.has_constant_hessian
            or outcome.cholesky.amplification < _LOST
        ):
            return False
        if found := separation.confirm_from_params(objective, centred):
            self.separations.append(found)
        return found is not None

    def run(self, solver: Solver, start: Start) -> Outcome:
        self.solver = solver
        self._began, self.may_lengthen = len(self.trace.rows), self.objective.is_penalised
        while True:
            outcome = solver.minimise(self.objective, start, self)
            centred = self.objective.coordinates.centred(outcome.params)
            if outcome.stop is Stop.DIVERGING or self._is_already_separated(outcome, centred):
                found = self.separations[-1]
                assert found.rank is not None
                self.objective, params = found.after, found.rank.project(centred)
            elif outcome.stop is not Stop.ILL_CONDITIONED:
                if outcome.constant:
                    constant = self.objective.coordinates.free[[*outcome.constant]]
                    self.aliased = sorted({*self.aliased, *constant.tolist()})
                    self.rank = aliasing.constant_rank(self.objective, constant)
                return outcome
            elif not self._rank_known:
                rank = aliasing.find_rank(self.objective)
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
            centred = found.pushed(centred)
        return self.objective.coordinates.uncentre(centred)

    @property
    def separated(self) -> list[int]:
        return sorted(
            {int(j) for found in self.separations for j in np.flatnonzero(found.parameters)}
        )
