"""Standard errors, tests and intervals, from a square root of the covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import Coordinates
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.checks import require_number


@dataclass(frozen=True)
class Uncertainty:
    """`root`'s Gram matrix is the covariance of the multipliers of (1, x - shift).

    The covariance itself would not do: x' cov x cancels for a column such as a timestamp.
    """

    kind: str
    root: np.ndarray
    shift: np.ndarray
    kept: np.ndarray  # The places of the model's parameters in (1, x), class by class.
    undetermined: Sequence[int]  # Those of them that are aliased or separated.
    separating: np.ndarray | None  # Directions, as in Objective.
    df: float | None  # Of Student's t, or None for the normal distribution.
    n_clusters: int | None

    def own_root(self) -> np.ndarray:
        """In the caller's units. A first row of zeros carries NaN even if there is no other."""
        root = Coordinates(self.shift, self.kept).uncentre(self.root)
        root = np.vstack([np.zeros(root.shape[1]), root])
        root[:, list(self.undetermined)] = np.nan
        return root[:, self.kept]

    @np.errstate(over="ignore")
    def cov(self) -> np.ndarray:
        root = self.own_root()
        return np.asarray(root.T @ root)

    def stderr(self) -> np.ndarray:
        return np.asarray(np.hypot.reduce(self.own_root(), axis=0))  # The squares might overflow.

    def stderr_of(self, gradients: np.ndarray) -> np.ndarray:
        """By the delta method, for each row of `gradients`. Undetermined parameters count as
        fixed."""
        root = Coordinates(self.shift, self.kept).uncentre(self.root)[:, self.kept]
        return np.asarray(np.linalg.norm(gradients @ root.T, axis=-1))

    def pvalues(self, statistics: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr, stdtr

        lower_tail = -np.abs(statistics)  # 1 - cdf would be 0 below 1e-16.
        return np.asarray(2 * (ndtr(lower_tail) if self.df is None else stdtr(self.df, lower_tail)))

    def around(self, centre: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
        """Wald intervals, on a last axis of 2."""
        from scipy.special import ndtri, stdtrit

        require_number("level", level, lambda level: 0 < level < 1, "between 0 and 1, such as 0.95")
        tail = (1 - level) / 2
        half_width = -float(ndtri(tail) if self.df is None else stdtrit(self.df, tail)) * stderr
        return np.stack([centre - half_width, centre + half_width], axis=-1)

    def predictor_variance(self, block: Block) -> np.ndarray:
        """x' cov x for each row, or NaN where separation makes the linear predictor infinite."""
        size, block = len(self.shift) + 1, Block(block.design)
        if not np.isfinite(self.root).all():
            return np.full(block.n_rows, np.nan)
        # The kernel wants a lower triangle, which is the upper one of the reversed columns.
        square = np.vstack([self.root, np.zeros((size, size))])
        lower = np.flip(np.linalg.qr(square[:, ::-1], "r"))
        request = Request(Kind.EACH_SQUARED_NORM, None, np.zeros(size), self.shift, lower)
        variance = each_row(block, request)
        for direction in () if self.separating is None else self.separating:
            moved = np.abs(each_row(block, Request(Kind.EACH_ETA, None, direction, self.shift))) > 1
            variance[moved] = np.nan
        return variance
