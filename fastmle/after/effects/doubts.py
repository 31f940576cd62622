"""Which averages the data cannot tell: those that break an aliasing, or that separation moves.

Each row is judged alone. An average's gradient would hide a break among columns of other sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmle.model.fitted import Fitted
from fastmle.model.rows import products
from fastmle.objective.coordinates import Coordinates
from fastmle.passes.design import Design

# A result's doubts are the weights of the rows where it is arbitrary, where a separated parameter
# changes it, and where the prediction is finite.
N_DOUBTS = 3
_FAR = 1e3


def _separating(model: Fitted, width: int) -> np.ndarray:
    errors = model.uncertainty
    if errors is None or not model.separated:
        return np.zeros((0, width))
    if errors.separating is None:  # An ordinal or traced model keeps only its parameters' names.
        places = np.flatnonzero(np.isin(model.terms.names, model.separated))
        return _FAR * np.equal.outer(places + 1, range(width))
    return Coordinates(errors.shift, errors.kept).uncentre(errors.separating).reshape(-1, width)


def _exceeds(values: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(values) > 1).any(axis=1))


@dataclass(frozen=True)
class Probes:
    """Multipliers of (1, x) that detect doubtful rows. An ordinary row gives under 1 in size."""

    multipliers: np.ndarray  # The checks of aliases, and then the separating directions.
    n_checks: int
    is_linear: bool

    @classmethod
    def of_model(cls, model: Fitted) -> "Probes":
        width, checks = len(model.terms.names) + 1, model.alias_checks
        # The effects' share of the check is left out, as it cancels in a linear model's steps.
        if model.effects and model.effects.aliasing:
            checks = model.effects.aliasing.columns[None]
        checks = np.zeros((0, width)) if checks is None else checks
        if model.strata:  # What is constant in each set is aliased, though any row may be scored.
            places = np.flatnonzero(np.isin(model.terms.names, model.aliased))
            checks = np.vstack([checks, 1e100 * np.equal.outer(places + 1, range(width))])
        both = np.vstack([checks, _separating(model, width)])
        return cls(both, len(checks), model.family.has_constant_hessian)

    def masked(self, mask: np.ndarray) -> "Probes":
        return replace(self, multipliers=self.multipliers * mask)

    def of(self, design: Design, pinned: tuple[int, float] | None = None) -> np.ndarray:
        """Probe each row. `pinned` is a column's place, and a value to use for it in every row."""
        multipliers = self.multipliers.copy()
        if not len(multipliers):
            return np.zeros((1, 0))
        if pinned:
            multipliers[:, 0] += pinned[1] * multipliers[:, 1 + pinned[0]]
            multipliers[:, 1 + pinned[0]] = 0.0
        return products(design, multipliers)

    def _split(self, probed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _exceeds(probed[:, : self.n_checks]), _exceeds(probed[:, self.n_checks :])

    def of_prediction(self, probed: np.ndarray, seen: np.ndarray) -> Sequence[np.ndarray]:
        """Mask the rows for each doubt of a prediction. `seen` is `probed` before any column was
        set to a value."""
        if not probed.size:
            return ()
        is_broken, is_infinite = self._split(probed)
        return is_broken, is_infinite & self._split(probed - seen)[1], ~is_infinite

    def of_effect(self, step: np.ndarray, *ends: np.ndarray) -> Sequence[np.ndarray]:
        """Mask the rows for each of an effect's doubts. In a linear model only the step matters."""
        if not step.size:
            return ()
        (is_broken, is_shifted), is_finite = self._split(step), np.zeros(1, bool)
        for is_broken_here, is_infinite in map(self._split, ends):
            is_broken = is_broken | (is_broken_here & (not self.is_linear))
            is_finite = is_finite | ~is_infinite
        return is_broken, is_shifted, is_finite


def is_arbitrary(doubts: np.ndarray) -> np.ndarray:
    return np.asarray(doubts[:, 0] > 0)


def is_separated(doubts: np.ndarray) -> np.ndarray:
    return np.asarray((doubts[:, 1] > 0) | (doubts[:, 2] == 0))
