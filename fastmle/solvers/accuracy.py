"""When Newton may stop. docs/architecture.md derives these bounds."""

import math
from dataclasses import dataclass
from typing import Protocol

# A step whose eta change is under 1 proves that the optimum is finite, and under separation every
# step has one of 1 or more. Half of that is also short enough to be sure to lower the loss.
SAFE_ETA_CHANGE = 0.5
# A decrement, in `Accuracy.unit`, that is good enough even where the fit is perfect.
_LEAST_DECREMENT = 1e-10
# After eta changes that add up to this, an old Hessian says little about the present one.
STALE_DRIFT = 2.0


def most_distance(decrement: float, drift: float) -> float:
    """Bound the true decrement, from the decrement under a Hessian that was taken `drift` away.

    No row's curvature has since fallen by more than a factor of e^drift.
    """
    return decrement * math.exp(drift / 2) if drift < STALE_DRIFT else math.inf


class Goal(Protocol):
    @property
    def needs_hessian(self) -> bool:
        """Whether the last step must be exact."""

    def excess_ratio(self, decrement: float, eta_change: float, value: float) -> float:
        """How many times too long an exact step is to be the last. It scales with the step."""

    def is_close(self, decrement: float, value: float) -> bool:
        """Whether a point at this distance is good enough as it is."""


@dataclass(frozen=True)
class Accuracy:
    """What a finished fit promises."""

    gap: float  # The objective's relative excess over its optimum.
    decrement: float  # The distance from the optimum, in standard errors.
    eta_change: float  # The last step's limit. Its Hessian gives errors good to half of this.
    needs_hessian: bool
    is_rounding_level: bool = False
    needs_proof: bool = True  # False where the result is only a stage on the way.
    # The number of rows, if standard errors are scaled by a dispersion that is yet to be estimated.
    dispersion_rows: int | None = None
    # What a step of one standard error may add to its eta change, by moving a barrier's curvature.
    steepness: float = 0.0
    unit: float = 1.0  # A decrement's unit: the root of a usual row's loss.

    def standard_error(self, value: float) -> float:
        """The decrement of a step one standard error long: about the root of the mean deviance."""
        return (
            math.sqrt(2 * max(value, 0.0) / self.dispersion_rows) if self.dispersion_rows else 1.0
        )

    def _distance(self, value: float) -> float:
        by_errors = self.decrement * self.standard_error(value)
        by_gap = math.sqrt(self.gap * max(value, 0.0))
        return max(_LEAST_DECREMENT * self.unit, min(by_errors, by_gap))

    def excess_ratio(self, decrement: float, eta_change: float, value: float) -> float:
        # Along the step the curvature changes by at most `eta_change`, and so on average by half
        # of that. This share of the step is the error that it leaves.
        eta_change += self.steepness * decrement
        left = decrement * eta_change / 2
        return max(eta_change / self.eta_change, math.sqrt(left / self._distance(value)))

    def ridge_excess(self, bound: float, value: float) -> float:
        """How many times too large g' R⁻¹ g is. No curvature is below the ridge R, so half of that
        bounds the gap."""
        return bound / max(2 * self.gap * value, 1e-300)

    def is_close(self, decrement: float, value: float) -> bool:
        return decrement <= self._distance(value)
