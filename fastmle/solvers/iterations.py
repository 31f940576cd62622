"""The count and record of a fit's iterations."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fastmle.support.history import Iteration


@dataclass
class Trace:
    max_iter: int
    n_rows: float = 1  # The recorded objective is the value divided by this.
    passes: Callable[[], float] = float
    callback: Callable[[Iteration], object] | None = None
    rows: list[Iteration] = field(default_factory=list)

    @property
    def exhausted(self) -> bool:
        return len(self.rows) >= self.max_iter

    def first_half(self) -> "Trace":
        """Leave half the iterations to the next solver. Both traces fill the same rows."""
        return replace(self, max_iter=-(-self.max_iter // 2))

    def record(self, value: float, gap: float) -> None:
        self.rows.append(Iteration(len(self.rows) + 1, value / self.n_rows, gap, self.passes()))
        if self.callback is not None:
            self.callback(self.rows[-1])


def relative_gap(decrement: float, value: float) -> float:
    """Estimate the relative gap. Near the optimum, the gap is half the squared decrement."""
    return min(1.0, decrement**2 / (2 * value)) if value > 0 else 0.0
