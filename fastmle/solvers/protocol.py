"""The record of a fit's iterations, and how a solver ended."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastmle.solvers.cholesky import Cholesky
from fastmle.support.history import Iteration


class Stop(Enum):
    CONVERGED = auto()
    MAX_ITER = auto()
    STALLED = auto()
    UNBOUNDED = auto()  # Steps still go far and gain nothing, and no separation was proved.
    # With these two the caller changes the objective, and solves again.
    ILL_CONDITIONED = auto()
    DIVERGING = auto()


class Outcome(NamedTuple):
    stop: Stop
    params: np.ndarray
    value: float
    gap: float
    cholesky: Cholesky | None = None  # Exact at `params`, to the promised accuracy.
    last_decrement: float = 0.0  # Of a last step that no pass has checked.


@dataclass
class Trace:
    max_iter: int
    n_present: int = 1
    passes: Callable[[], float] = float
    callback: Callable[[Iteration], object] | None = None
    rows: list[Iteration] = field(default_factory=list)

    @property
    def exhausted(self) -> bool:
        return len(self.rows) >= self.max_iter

    def record(self, value: float, gap: float) -> None:
        self.rows.append(Iteration(len(self.rows) + 1, value / self.n_present, gap, self.passes()))
        if self.callback is not None:
            self.callback(self.rows[-1])


def relative_gap(decrement: float, value: float) -> float:
    """Near the optimum the objective is above it by half the squared decrement."""
    return min(1.0, decrement**2 / (2 * value)) if value > 0 else 0.0
