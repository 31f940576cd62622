"""What the families whose y is a number have in common: a range, and a whole distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmle.errors import RowError
from fastmle.families.base import Family

# As in R, a probability is lowered by this share, so that rounding cannot pass over a step.
_FUZZ = 1e-14


class Quantity(Family):
    """A family whose y is a number. In its methods, `scale` is as for `log_prob`."""

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        """A mask of the values that the distribution never takes."""
        return np.zeros(len(y), bool)

    def range_advice(self, value: float) -> str:
        """Say what y must be, and what to do about this value, as the end of an error message."""
        return f"{self.title} never gives that. Correct it."

    def require_range(self, y: np.ndarray, first_row: int, is_outside: np.ndarray) -> None:
        if is_outside.any():
            value = y[row := int(is_outside.argmax())]
            shown = f"negative ({value})" if value < 0 else value
            raise RowError(
                "y at row ", first_row + row, f" is {shown}, but {self.range_advice(value)}"
            )

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        values = super().encode(y, classes)
        self.require_range(values, 0, self.is_outside(values))
        return values

    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        """P(Y <= y) in each row, for any real y."""
        raise NotImplementedError

    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        """The least y whose cdf reaches each row's q. This default is for counts."""
        q = q * (1 - _FUZZ)
        return least_count(lambda rows, y: self.cdf(eta[rows], y, scale) - q[rows], len(q))


def is_no_count(y: np.ndarray) -> np.ndarray:
    return (y < 0) | (np.floor(y) < y) if y.dtype.kind == "f" else y < 0


def least_count(excess: Callable[[np.ndarray, np.ndarray], np.ndarray], n_rows: int) -> np.ndarray:
    """For each row, the least whole y from 0 up at which `excess(rows, y)` is 0 or more.

    It is found by doubling and then by bisection. A row whose excess is NaN gets NaN.
    """
    low, high, rows = np.full(n_rows, -1.0), np.full(n_rows, np.inf), np.arange(n_rows)
    while len(rows):
        below, above = low[rows], high[rows]
        y = np.where(above == np.inf, 2 * below + 2, np.floor((below + above) / 2))
        found = excess(rows, y)
        low[rows] = below = np.where(found < 0, y, below)
        high[rows] = above = np.where(found < 0, above, y + 0 * found)
        is_apart = above - below > np.maximum(1.0, np.spacing(below))
        is_open = np.where(above == np.inf, below < 1e300, is_apart)
        rows = rows[is_open]
    return high


def least_number(
    is_reached: Callable[[np.ndarray], np.ndarray], n_rows: int, most: float
) -> np.ndarray:
    """For each row, find the least float from 0 to `most` at which `is_reached` is true. The search
    bisects their bits, which are in the same order as the floats."""
    low, high = np.full(n_rows, -1), np.full(n_rows, most).view(np.int64)
    while (high - low > 1).any():
        middle = high - (high - low) // 2
        is_above = is_reached(middle.view(np.float64))
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return high.view(np.float64)
