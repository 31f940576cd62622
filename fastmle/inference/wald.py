"""Standard errors, tests and intervals, from a square root of the covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import Coordinates
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.checks import require_number

# An error is NaN if the noise that it cannot see is over this share of the variance that it can.
# For a parameter or one row's prediction that is anything but rounding. An average over rows gives
# each of them a small part, so it may have a little.
_ROUNDING, _IN_AN_AVERAGE = 1e-6, 0.05
_MOST_VALUES = 2**20  # The most products with the root that are held at a time.


def _where_measured(stderr: np.ndarray, lacking: np.ndarray, share: float) -> np.ndarray:
    is_unseen = np.abs(np.hypot.reduce(lacking, axis=-1)) > share**0.5 * stderr
    return np.where(is_unseen, np.nan, stderr)


class DeltaMethod(NamedTuple):
    """The roots of an `Uncertainty` in the caller's units, with a row for each parameter.

    Undetermined parameters count as fixed.
    """

    root: np.ndarray
    unmeasured: np.ndarray | None

    def stderr_of(
        self, gradients: np.ndarray, places: Any = slice(None), are_averages: bool = True
    ) -> np.ndarray:
        """Give each gradient's standard error, over `places`, or NaN where nothing measures it."""
        stderr = np.linalg.norm(gradients @ self.root[places], axis=-1)
        if self.unmeasured is None:
            return np.asarray(stderr)
        share = _IN_AN_AVERAGE if are_averages else _ROUNDING
        return _where_measured(stderr, gradients @ self.unmeasured[places], share)


def _freedom(forms: np.ndarray) -> np.ndarray:
    return np.asarray((2 / np.sum(forms**2, axis=0).clip(1e-300)).clip(min=1.0))


def least_freedom(doubts: np.ndarray) -> float:
    """Bound any estimate's degrees of freedom from below. See `Uncertainty.doubts`."""
    return float(_freedom(np.abs(np.linalg.eigvalsh(doubts)).max(axis=1, initial=0.0)))


@dataclass(frozen=True)
class Uncertainty:
    """A covariance of the multipliers of (1, x - shift), held as the Gram matrix of `root`.

    The covariance itself would not do: x' cov x cancels for a column such as a timestamp.
    """

    kind: str
    root: np.ndarray
    shift: np.ndarray
    kept: np.ndarray  # The places of the model's parameters in (1, x), class by class.
    undetermined: Sequence[int]  # The kept places that are aliased or separated.
    separating: np.ndarray | None  # Directions, as in Objective.
    df: float | None  # Student's t's degrees of freedom, or None for the normal distribution.
    n_clusters: int | None
    # A root like `root`, of the noise that `root` lacks: in directions that rest on one row or
    # cluster, or whose digits are lost. Its size is only a guess.
    unmeasured: np.ndarray | None = None
    # For each aliased column, multipliers of the columns whose sum is constant.
    aliases: np.ndarray | None = None
    reason: str = ""  # Why the errors are robust, if the data alone made them so.
    # For Satterthwaite's (1946) degrees of freedom. An estimate's error is root @ its gradient.
    # With that scaled to 1, the squares of these matrices' quadratic forms add up to the
    # variance of the logarithm of its variance. `df` then holds for the worst of all estimates.
    doubts: np.ndarray | None = None

    def freedom_of(self, gradients: np.ndarray) -> np.ndarray:
        """The degrees of freedom of some estimates, from a row of derivatives in the parameters for
        each."""
        assert self.doubts is not None
        spreads = self._own(self.root) @ gradients.T
        sizes = np.einsum("ij,ij->j", spreads, spreads).clip(1e-300)
        return _freedom(np.einsum("kij,ij->kj", self.doubts @ spreads, spreads) / sizes)

    def joint_freedom(self, spreads: np.ndarray) -> float | None:
        """The degrees of freedom of a test, from `own_root` times its restrictions. It averages
        over their span."""
        if self.doubts is None:
            return self.df
        basis = np.linalg.qr(spreads[1:])[0]
        return float(_freedom(np.einsum("kij,ij->k", self.doubts @ basis, basis) / basis.shape[1]))

    def with_freedom(self, df: Any) -> "Uncertainty":
        """Set the degrees of freedom, if `doubts` gives each estimate its own."""
        return self if self.doubts is None else replace(self, df=df)

    @property
    def by_parameter(self) -> "Uncertainty":
        if self.doubts is None:
            return self
        return self.with_freedom(self.freedom_of(np.eye(len(self.kept))))

    def _own(self, root: np.ndarray) -> np.ndarray:
        """Convert a root to the caller's units, with undetermined parameters as fixed."""
        return Coordinates(self.shift, self.kept).uncentre(root)[:, self.kept]

    def own_root(self) -> np.ndarray:
        """Give the root in the caller's units, with NaN for undetermined parameters. An added first
        row of zeros carries the NaN even if there is no other row."""
        root = Coordinates(self.shift, self.kept).uncentre(self.root)
        root = np.vstack([np.zeros(root.shape[1]), root])
        root[:, list(self.undetermined)] = np.nan
        return root[:, self.kept]

    @np.errstate(over="ignore")
    def cov(self) -> np.ndarray:
        root = self.own_root()
        root[:, np.isnan(self.stderr())] = np.nan
        return np.asarray(root.T @ root)

    def stderr(self) -> np.ndarray:
        stderr = np.hypot.reduce(self.own_root(), axis=0)  # The squares might overflow.
        if self.unmeasured is None:
            return np.asarray(stderr)
        return _where_measured(stderr, self._own(self.unmeasured).T, _ROUNDING)

    def delta_method(self) -> DeltaMethod:
        unmeasured = None if self.unmeasured is None else self._own(self.unmeasured).T
        return DeltaMethod(self._own(self.root).T, unmeasured)

    def pvalues(self, statistics: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr, stdtr

        lower_tail = -np.abs(statistics)  # 1 - cdf would be 0 below 1e-16.
        return np.asarray(2 * (ndtr(lower_tail) if self.df is None else stdtr(self.df, lower_tail)))

    def around(self, centre: np.ndarray, stderr: np.ndarray, level: float) -> np.ndarray:
        """Wald intervals, on a last axis of 2."""
        from scipy.special import ndtri, stdtrit

        require_number("level", level, lambda level: 0 < level < 1, "between 0 and 1, such as 0.95")
        tail = (1 - level) / 2
        half_width = -(ndtri(tail) if self.df is None else stdtrit(self.df, tail)) * stderr
        return np.stack([centre - half_width, centre + half_width], axis=-1)

    def _squared_norms(self, root: np.ndarray, block: Block) -> np.ndarray:
        size = len(self.shift) + 1
        # The kernel wants a lower triangle, which is the upper one of the reversed columns.
        square = np.vstack([root, np.zeros((size, size))])
        lower = np.flip(np.linalg.qr(square[:, ::-1], "r"))
        request = Request(Kind.EACH_SQUARED_NORM, None, np.zeros(size), self.shift, lower)
        return each_row(block, request)

    def _by_predictor(self, root: np.ndarray, design: Design) -> np.ndarray:
        """What a root does to each row's predictors, by (row, root's row, predictor)."""
        found = each_row(Block(design), Request(Kind.EACH_ETA, None, root.ravel(), self.shift))
        return found.reshape(design.n_rows, len(root), -1)

    def predictor_moves(self, design: Design, slopes: np.ndarray) -> np.ndarray:
        """Give the likeliest move of each row's predictors when a function of them is off by one
        standard error. That is V g / √(g' V g), for its `slopes` g and their covariance V."""
        moves = np.full(slopes.shape, np.nan)
        length = max(32, _MOST_VALUES // (1 + len(self.root) * slopes.shape[1]))
        for start in range(
            0, len(slopes) * bool(len(self.root) and np.isfinite(self.root).all()), length
        ):
            rows = slice(start, stop := min(start + length, len(slopes)))
            found = self._by_predictor(self.root, part := design.slice(start, stop))
            stderr = np.linalg.norm(along := np.matvec(found, slopes[rows]), axis=1, keepdims=True)
            moves[rows] = np.vecmat(along, found) / np.where(stderr == 0, 1.0, stderr)
            if self.unmeasured is not None:
                lacking = np.matvec(self._by_predictor(self.unmeasured, part), slopes[rows])
                moves[rows][np.vecdot(lacking, lacking) > _ROUNDING * stderr[:, 0] ** 2] = np.nan
        return moves

    def predictor_variance(self, block: Block) -> np.ndarray:
        """x' cov x for each row. It is NaN where nothing measures it, or the row is separated."""
        block = Block(block.design)
        if not np.isfinite(self.root).all():
            return np.full(block.n_rows, np.nan)
        variance = self._squared_norms(self.root, block)
        if self.unmeasured is not None:
            variance[self._squared_norms(self.unmeasured, block) > _ROUNDING * variance] = np.nan
        for direction in () if self.separating is None else self.separating:
            moved = np.abs(each_row(block, Request(Kind.EACH_ETA, None, direction, self.shift))) > 1
            variance[moved] = np.nan
        return variance
