"""The objective at the best effects for each vector of coefficients: a profile likelihood.

Once the columns are demeaned under the rows' curvatures, the ordinary sums over them are the
profile's gradient and Hessian (Frisch and Waugh 1933). So Newton, the diagnostics and the
sandwiches all work on it as they are.

Only a point that Newton has accepted moves the effects. At a trial point they just follow the
coefficients along their tangent, so a line search sees one fixed convex function: the very one that
it would see with dummies.
"""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.moves import far_logit
from fastmle.objective.objective import Objective
from fastmle.objective.point import Point
from fastmle.profiles.demeaning import Demeaner, Move
from fastmle.profiles.panel import Panel
from fastmle.profiles.perfect import Perfect, candidates, prove
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.lbfgs import Lbfgs
from fastmle.solvers.line_search import line_search
from fastmle.solvers.newton import Step
from fastmle.support.grain import MOST_GRAIN

# In eta: the longest step of one group's own effect, and the longest first trial of any row.
_LONGEST_OWN, _LONGEST = 3.0, 10.0
_MOST_STEPS, _MOST_ROUNDS = 200, 4
# What demeaning may leave wrong in a column, beside its spread before and its size after.
# One factor alone is eliminated exactly.
_BEFORE, _AFTER = 1e-9, 1e-7
_AT_ROUNDING = 1e-4  # The share of those errors left by solves that go on to rounding.


class RowsLeftError(Exception):
    """Some rows have lost their weight. The columns must be judged again on the rest."""


@dataclass
class _State:
    """What every copy of the objective shares."""

    demeaner: Demeaner
    accuracy: Accuracy
    noise: np.ndarray  # The error in each demeaned column, with 0 for the intercept's place.
    stored_noise: np.ndarray  # The part of `noise` that no solve can remove.
    # The last step's reach. It starts at 0, so the first solve is tight and shows any aliases.
    reach: float = 0.0
    is_screened: bool = False
    is_always_tight: bool = False
    # The objective under whose rows' weights the columns were last demeaned, if not a point's.
    demeaned_for: Objective | None = None
    is_settled: bool = False
    perfect: list[Perfect] = field(default_factory=list)
    # A step may be checked for perfect rows if its decrement is under this many `accuracy.unit`.
    next_proof: float = 1.0


@dataclass(frozen=True)
class _Along:
    """The loss along a step in the effects, as a function of its length. It moves no effect."""

    objective: Objective  # Its offset is a scratch array.
    params: np.ndarray
    demeaner: Demeaner
    hessian_cost, has_constant_hessian = 1.0, False

    @classmethod
    def of(cls, plain: Objective, params: np.ndarray, demeaner: Demeaner) -> "_Along":
        source = plain.source
        assert isinstance(source, LocalSource)
        vectors = {**source.vectors, "offset": np.empty(source.n_rows)}
        source = LocalSource.of(source.example, vectors, meter=source.meter)
        return cls(replace(plain, source=source), params, demeaner)

    @property
    def saturated(self) -> float:
        return self.objective.saturated

    def narrowed(self) -> "_Along":
        return self

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        objective, demeaner = self.objective, self.demeaner
        offset = objective.source.offset  # type: ignore[attr-defined]
        np.add(demeaner.base, np.multiply(demeaner.moves, params[0], out=offset), out=offset)
        value = _write_derivatives(objective, self.params, demeaner)
        slope = demeaner.derivatives[1, : objective.n_rows] @ demeaner.moves
        return Point(params, value, np.array([objective.weight_scale * slope]))


def _write_derivatives(objective: Objective, params: np.ndarray, demeaner: Demeaner) -> float:
    """Write each row's derivatives for the demeaner. Returns the objective's value without any
    penalty."""
    request = objective.request(Kind.DERIVATIVES, params, kept=demeaner.derivatives)
    loss = objective.source.sums(request).loss
    return objective.weight_scale * loss - objective.saturated if math.isfinite(loss) else math.inf


def _first_effects(panel: Panel, family: Family) -> np.ndarray:
    """Choose a first effect for each of the primary's groups, from about the group's mean."""
    source, starts = panel.source, panel.starts[:-1]
    if family.has_constant_hessian:
        return np.zeros(len(starts))

    def means(values: np.ndarray) -> np.ndarray:
        if (weights := source.weights) is None:
            return np.asarray(np.add.reduceat(values, starts, dtype=float) / np.diff(panel.starts))
        sums = (
            np.add.reduceat(terms, starts, dtype=float) for terms in (weights * values, weights)
        )
        return np.asarray(np.divide(*sums))

    effects = family.link.eta(means(source.y))
    if source.offset is not None:
        tops = np.maximum.reduceat(source.offset, starts, dtype=float)
        effects -= tops + np.log(means(np.exp(source.offset - tops.repeat(np.diff(panel.starts)))))
    return np.nan_to_num(effects, posinf=30.0, neginf=-30.0)


@dataclass(frozen=True, kw_only=True)
class Absorbed(Objective):
    """The profile objective. Evaluating a point that is no trial moves the effects, which are in
    the source's offset, and demeans the source's X."""

    state: _State = field(repr=False)

    @classmethod
    def of(cls, objective: Objective, panel: Panel, accuracy: Accuracy) -> "Absorbed":
        source, p = panel.source, panel.source.example.n_columns
        first = _first_effects(panel, objective.family)
        base = first.repeat(np.diff(panel.starts))
        base += 0.0 if source.offset is None else source.offset
        vectors = {**source.vectors, "offset": base}
        if not objective.has_constant_hessian:  # Perfectly predicted rows will lose their weight.
            vectors["weights"] = (
                np.ones(len(base), np.uint8) if source.weights is None else source.weights.copy()
            )
        source = LocalSource.of(source.example, vectors, meter=objective.source.meter)
        coordinates = Coordinates(np.zeros(p), np.arange(1, p + 1))
        plain = replace(objective, source=source, coordinates=coordinates, hessian_cost=1.0)
        squares, sums = _column_sums(plain)
        spread = np.sqrt(np.maximum(squares - sums**2 / squares[0], 0.0))[1:]
        noise = np.maximum(panel.rounding, 1e-13) * np.sqrt(squares[1:])
        stored, noise = np.append(0.0, noise), noise + _BEFORE * spread * bool(panel.others)
        curvature = 1.0 if objective.has_constant_hessian else accuracy.unit**2
        demeaner = Demeaner(panel, base, first, curvature / plain.weight_scale)
        state = _State(demeaner, accuracy, np.append(0.0, noise), stored)
        plain = replace(plain, may_narrow=False, noise=state.noise, spreads=np.append(0.0, spread))
        return cls(**_fields(plain), state=state)

    @property
    def plain(self) -> Objective:
        """An ordinary objective, with the effects and the demeaning fixed as they stand."""
        return Objective(**_fields(self))

    def resume(self, earlier: "Absorbed") -> None:
        """Resume from `earlier`, whose first columns match these but for parts with no effects."""
        state, old, count = self.state, earlier.state, self.coordinates.width
        assert self.spreads is not None
        assert earlier.spreads is not None
        state.demeaner.resume(old.demeaner)
        state.noise[:], state.stored_noise[:] = old.noise[:count], old.stored_noise[:count]
        self.spreads[:] = earlier.spreads[:count]
        state.is_settled = state.is_screened = earlier.is_solved

    @property
    def is_solved(self) -> bool:
        return self.state.is_settled and not self.state.demeaner.has_failed

    def _demean_for(self, plain: Objective, params: np.ndarray) -> None:
        for _ in range(_MOST_ROUNDS):
            _write_derivatives(plain, params, self.state.demeaner)
            self.state.demeaner.derivatives[1] = 0.0
            if self.state.demeaner.demean(True, 0.0).is_exact:
                return

    def sharpen(self) -> None:
        """Demean to rounding, if that is cheap. Columns that nearly cancel, as g and g * timestamp
        do, take more digits to tell apart."""
        state = self.state
        if self.separating is None and not state.demeaned_for and state.demeaner.tighten():
            at = self.coordinates.from_centred(np.append(0.0, state.demeaner.coef))
            self._demean_for(self.plain, at)
            if state.demeaner.is_at_rounding:
                is_left = _column_sums(self.plain)[0] > 0  # A zeroed column gained no digits.
                state.noise -= is_left * (1 - _AT_ROUNDING) * (state.noise - state.stored_noise)

    def least_squares(self, coordinates: Coordinates) -> Objective:
        """Give the least-squares objective. It is demeaned again if separation has left rows out,
        as the effects may determine a column in the other rows."""
        self.sharpen()
        squares, last = self.plain.least_squares(coordinates), self.state.demeaned_for
        if self.separating is not None and (last is None or last.separating is not self.separating):
            self._demean_for(squares, np.zeros(squares.size))
            self.state.demeaned_for = squares
        return squares

    def _screen(self, is_last: bool) -> None:
        """Set to exactly 0 any column that the effects determine, so that it is found aliased."""
        state, sizes = self.state, np.sqrt(_column_sums(self.plain)[0])
        assert self.spreads is not None
        noise, spreads = state.noise[1:], self.spreads[1:]
        if self.grains and (sizes[1:] < MOST_GRAIN * spreads).any():
            noise = noise + self.grains() * spreads
        for j in np.flatnonzero(sizes[1:] <= noise):
            self.source.example.dense[:, j] = 0.0  # type: ignore[index]
        if is_last and state.demeaner.panel.others:
            state.noise[1:] += _AFTER * sizes[1:]

    def _step_effects(self, params: np.ndarray, value: float) -> Move:
        """Take a Newton step in the effects, from a point whose derivatives have been written."""
        state, scale = self.state, self.weight_scale
        is_tight = state.is_always_tight or state.reach < 0.1
        most = math.inf if self.has_constant_hessian else _LONGEST_OWN
        move = state.demeaner.demean(is_tight, 2 * max(value, 0.0) / scale, most)
        move = move._replace(decrement=move.decrement * math.sqrt(scale))
        if not state.is_screened:
            self._screen(move.is_exact)
            state.is_screened = move.is_exact
        if self.family.curvature_rate * move.reach < 0.5:
            state.demeaner.advance(1.0)
            return move
        origin = Point(np.zeros(1), value, np.array([-(move.decrement**2)]))
        step = np.array([min(1.0, _LONGEST / move.reach)])
        along = _Along.of(self.plain, params, state.demeaner)
        if best := line_search(along, origin, step, False, False)[0]:
            state.demeaner.advance(float(best.params[0]))
        return move

    def _tries_proof(self, move: Move) -> bool:
        """Test the step for separation. If it is proved, drop the rows that it moves, and raise
        `RowsLeftError`."""
        state, source, family = self.state, self.source, self.family
        assert isinstance(source, LocalSource)
        decrement = move.decrement / state.accuracy.unit
        is_stalled = decrement < state.next_proof and family.curvature_rate * move.reach > 0.5
        if not is_stalled or self.separating is not None:
            return False
        if (moved := candidates(state.demeaner, source, family)) is None:
            return False
        if not (found := prove(state.demeaner, source, family, moved)):
            state.next_proof = decrement / 3
            return True
        source.weights[found.rows] = 0
        state.perfect.append(found)
        state.is_screened, state.is_settled, state.reach, state.next_proof = False, False, 0.0, 1.0
        raise RowsLeftError

    def effects(self, coef: np.ndarray) -> list[np.ndarray]:
        """The effects of each factor. Perfectly predicted rows are taken far enough to stand for
        infinity."""
        demeaner, source = self.state.demeaner, self.state.demeaner.panel.source
        panel, values = demeaner.panel, demeaner.effects(coef)
        for rows, gains, direction in reversed(self.state.perfect):
            eta = self.source.offset[rows] + source.example.dense[rows] @ coef  # type: ignore[attr-defined]
            eta += panel.sums_in(rows, values - demeaner.effects(coef))
            sides = self.family.free_side(source.y[rows])
            lacking = self.family.margin(far_logit(self.state.accuracy.unit), sides) - sides * eta
            values = values + max(0.0, float((lacking / gains).max())) * direction
        return panel.by_factor(values)

    def _may_stop(self, move: Move, point: Point) -> bool:
        """Whether the effects are at their optimum, or near enough for Newton's next step."""
        state, accuracy, size = self.state, self.state.accuracy, math.sqrt(2 * abs(point.value))
        state.is_settled = move.is_exact and move.decrement <= 1e3 * size
        if self.has_constant_hessian:
            return state.is_settled
        left = move.decrement * min(1.0, self.family.curvature_rate * move.reach / 2)
        # The step changed the curvatures under which the columns were demeaned by about this share.
        change = move.decrement / (accuracy.unit + size)
        is_close = accuracy.is_close(left, point.value) and change < max(
            accuracy.eta_change / 10, 1e-8
        )
        state.is_settled &= is_close or change < 1e-9 or move.reach < 1e-11
        cholesky = Cholesky(point)
        state.is_always_tight |= cholesky.amplification > 1e3  # Loose solves would hide an alias.
        if state.is_settled or not state.is_screened:
            return state.is_settled
        step = Step.propose(point, Lbfgs(cholesky), True)
        is_far = accuracy.excess_ratio(step.decrement, step.eta_change, point.value) > 1
        is_far &= not accuracy.is_close(step.decrement, point.value)
        return bool(cholesky.damping or (is_far and left <= step.decrement))

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        state, plain, coordinates = self.state, self.plain, self.coordinates
        coef = state.demeaner.coef
        if self.has_constant_hessian and state.is_settled:
            return plain.evaluate(params, hessian, trial)
        if trial:
            return plain.evaluate(params, False, trial)
        if state.demeaned_for or self.expected:
            at = params if self.expected else coordinates.from_centred(np.append(0.0, coef))
            self._demean_for(plain, at)
            state.demeaned_for = None
        if self.expected:
            return plain.evaluate(params, hessian)
        point = Point(params, math.inf, 0 * params)
        for _ in range(_MOST_STEPS):
            if math.isinf(value := _write_derivatives(plain, params, state.demeaner)):
                return plain.evaluate(params)
            coef[:] = coordinates.centred(params)[1:]
            move = self._step_effects(params, value)
            if self._tries_proof(move):
                continue
            point = plain.evaluate(params, hessian=True)
            state.reach = move.reach * state.is_screened
            state.reach *= not self.has_constant_hessian and move.decrement > 1
            if self._may_stop(move, point):
                break
        return point


def _fields(objective: Objective) -> dict[str, Any]:
    return {member.name: getattr(objective, member.name) for member in fields(Objective)}


def _column_sums(plain: Objective) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums of the squares of (1, x), and of its values."""
    coordinates = plain.coordinates.unwhitened()
    squares = replace(plain, separating=None).least_squares(coordinates).with_diagonal()
    sums = squares.sums(np.zeros(squares.size), hessian=True)
    assert sums.column_sums is not None
    return plain.weight_scale * sums.gram, plain.weight_scale * sums.column_sums
