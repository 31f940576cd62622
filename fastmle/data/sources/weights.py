"""Row weights, and what each kind of weight means."""

from dataclasses import dataclass, replace

import numpy as np

from fastmle.data.readers.arrays import chunks, require_finite
from fastmle.errors import InputError, RowError
from fastmle.support.remedies import spelt, stock

WEIGHT_TYPES = ("frequency", "precision", "sampling")
# Marks weights given with no type. That is enough for the estimates, which all three types share.
UNSTATED = "unstated"


def require_stated(weight_type: str | None, what: str) -> None:
    """Refuse `what`, which differs among the types of weight, unless the type is known."""
    if weight_type == UNSTATED:
        raise InputError(
            f"{what} depends on what the weights mean, and no {spelt('weight_type')} was given. "
            f"{stock('choose_a_type')}"
        )


@dataclass(frozen=True)
class Weighting:
    kind: str
    total: float
    n_present: int  # Rows of weight 0 are absent.
    log_total: float = 0.0  # The sum of the weights' logs, where the likelihood needs it.
    is_given: bool = True  # False if every row has the default weight of 1.

    @property
    def replicated(self) -> bool:
        return self.kind == "frequency"

    @property
    def mean(self) -> float:
        return self.total / self.n_present

    @property
    def unit(self) -> float:
        """The factor that takes a sum with weights of mean 1 back to the caller's units."""
        return 1.0 if self.kind == "sampling" else self.mean

    @property
    def n_obs(self) -> float:
        if not self.replicated:
            return self.n_present
        return int(self.total) if self.total.is_integer() else self.total

    def plus(self, other: "Weighting") -> "Weighting":
        total, n_present = self.total + other.total, self.n_present + other.n_present
        log_total = self.log_total + other.log_total
        return replace(self, total=total, n_present=n_present, log_total=log_total)

    def require_rows(self) -> "Weighting":
        if not self.n_present:
            raise InputError(
                "All weights are zero, which leaves no rows. Give some a positive weight."
            )
        return self


def describe_weights(weights: np.ndarray | None, kind: str, n_rows: int) -> Weighting:
    if n_rows == 0:
        raise InputError("X has no rows. Check what produced it.")
    return sum_weights(weights, kind, n_rows).require_rows()


def sum_weights(weights: np.ndarray | None, kind: str, n_rows: int) -> Weighting:
    if weights is None:
        return Weighting(kind, float(n_rows), n_rows, is_given=False)

    total, n_present, log_total = 0.0, 0, 0.0
    for rows in chunks(n_rows):
        part = weights[rows].astype(np.float64, copy=False)
        if not 0 <= part.min() <= part.max() < np.inf:
            require_finite(weights, "weights")
            row = rows.start + int(np.argmax(part < 0))
            raise RowError("weights at row ", row, f" is negative ({weights[row]}). Use 0 or more.")
        present = part > 0
        total += float(part.sum())
        n_present += int(np.count_nonzero(present))
        if kind in ("precision", "sampling"):
            log_total += float(np.log(part[present]).sum())
    return Weighting(kind, total, n_present, log_total)
