"""Prove separation, and notice aliasing, with too many columns for a Hessian.

The proof is that of `separation.py`. The null space of the unmoved rows is never formed: conjugate
gradients project one vector at a time onto it, by least squares.
"""

import numpy as np

from fastmle.diagnostics import separation
from fastmle.diagnostics.separation import Separation, involved
from fastmle.objective.objective import Objective
from fastmle.solvers.conjugate_gradients import conjugate_gradients, find_softest

# A part of a projection that is this small, beside the vector's largest, is the solve's error.
_NEGLIGIBLE = 1e-8
# Rows that a direction does not move may be this far from 0, beside the terms that cancel in them.
_UNMOVED = 1e-9


class _NullSpace:
    """The parameters that predict 0 in each of an objective's rows."""

    def __init__(self, objective: Objective) -> None:
        self._coordinates = coordinates = objective.coordinates
        if coordinates.n_predictors == 1:
            objective = objective.least_squares(coordinates)
        self._squares = objective.with_diagonal()
        self._origin = self._squares.evaluate(np.zeros(objective.size), hessian=True)
        self._diagonal = self._squares.diagonal(self._origin)
        self._norms = np.sqrt(objective.restrict(self._diagonal.squares.ravel()))

    @property
    def has_mixes(self) -> bool:
        """Whether the null space holds more than the constant columns."""
        return find_softest(self._squares, self._origin, self._diagonal) is None

    def project(self, params: np.ndarray) -> np.ndarray | None:
        """Project onto the null space, as centred parameters, or give None if the solve fails."""
        origin = self._origin._replace(gradient=self._squares.product(self._origin.params, params))
        least = _NEGLIGIBLE * np.abs(params * self._norms).max(initial=0.0)
        found = conjugate_gradients(self._squares, origin, self._diagonal, 0.0, least / 1e4, 1.0)
        if not found.square <= least**2:
            return None
        null = params + found.step
        is_error = (np.abs(null * self._norms) <= least) & (self._norms > 0)
        return self._coordinates.centred(np.where(is_error, 0.0, null))

    def undetermined(self) -> np.ndarray:
        """Mask undetermined parameters, in the caller's units. A random null vector moves each."""
        random = np.random.default_rng(0).uniform(1, 2, len(self._norms))
        null = self.project(random / np.where(self._norms > 0, self._norms, 1.0))
        if null is None:
            null = self._coordinates.centred(self._diagonal.constant * 1.0)
        return involved(self._coordinates, null[None])


def has_aliases(objective: Objective) -> bool:
    """Whether any columns but constant ones are aliased, under the rows' own weights."""
    return _NullSpace(objective).has_mixes


def _proved(objective: Objective, params: np.ndarray, direction: np.ndarray) -> Separation | None:
    direction, moves = separation.prove(objective, params, direction)
    if not moves:
        return None
    rest = separation.without_separated(objective, direction)
    if moves.unmoved_square:
        # Beside a far-out row, the others move very little too. Under separation they either have
        # zeros in these columns, or their terms cancel.
        squares = (
            rest if rest.coordinates.n_predictors > 1 else rest.least_squares(rest.coordinates)
        )
        norms = squares.with_diagonal().sums(np.zeros(rest.size), hessian=True).gram
        if not moves.unmoved_square <= _UNMOVED**2 * norms @ direction**2:
            return None
    lost = _NullSpace(rest).undetermined() & ~_NullSpace(objective).undetermined()
    moved = involved(objective.coordinates, direction[None])
    return Separation(objective, rest, None, direction, lost | moved)


def confirm(
    objective: Objective, params: np.ndarray, guesses: list[np.ndarray], step: np.ndarray
) -> Separation | None:
    """Try to prove separation, from centred vectors. First try the `guesses` as they are. Then try
    the step and the parameters, each projected to move none of the rows that it leaves in place."""
    for guess in guesses:
        if guess.any() and (found := _proved(objective, params, guess)):
            return found
    for rough in [
        objective.family.curvature_rate * step,
        *separation.steps_from(objective, params),
    ]:
        if not separation.inspect(objective, params, rough)[2]:
            continue
        rest = objective.without_moved(rough, separation.MOVED_BY_STEP)
        null = _NullSpace(rest).project(objective.coordinates.from_centred(rough))
        if null is not None and null.any() and (found := _proved(objective, params, null)):
            return found
    return None
