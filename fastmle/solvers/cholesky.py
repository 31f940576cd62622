"""A factorised Hessian: it turns gradients into steps, and says how far it can be trusted."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastmle.objective.point import FLOAT64_GRAM_ERROR, Point

# Rounding in a Gram matrix grows by amplification^2 in its inverse. This keeps eight digits.
WELL_CONDITIONED = 1e4
# A column is nearly dependent if it is this many times as long as its residual on earlier ones.
NEARLY_DEPENDENT = 100
# A Hessian whose inverse may be off by more is taken again in float64. Up to this, standard errors
# are off by a twentieth of what is promised, and the columns are surely independent.
MOST_BLUR = 1e-4
_LEAST_DAMPING = 1e-12
# Up to this many parameters the point itself is kept, which may spare a later pass.
_MOST_KEPT = 500


def amplifications(mixes: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """How much cancels in each mix of columns, where the mix has a norm of 1."""
    total = np.abs(mixes).dot(norms)
    if len(norms) <= 100:
        return np.asarray(total)
    # The rounding errors of thousands of terms do not all have one sign.
    return np.asarray(
        np.minimum(total, 10 * np.sqrt(np.einsum("jk,jk,k->j", mixes, mixes, norms**2)))
    )


class Cholesky:
    """A Hessian as H^-1 = root' @ root, for a lower-triangular `root`. No figure here has units."""

    def __init__(self, point: Point) -> None:
        assert point.curvature is not None
        (hessian, self.extent, self.rate, self.error, _, self._stiff), self.params = (
            point.curvature,
            point.params,
        )
        self.norms, self.hessian = (
            np.sqrt(hessian.diagonal()),
            None if point.lasso is None else hessian,
        )
        self.point = point if len(hessian) <= _MOST_KEPT else None
        if self.hessian is None:  # A lasso's steps factorise only a part, so its factor waits.
            self._factors = self._factorise(hessian)

    def _factorise(self, hessian: np.ndarray) -> tuple[np.ndarray, float]:
        if not hessian.size:
            return hessian, 0.0
        (lower, failed), damping, extent = dpotrf(hessian, lower=True), 0.0, self.extent
        while failed and damping < 1e3:
            damping = 100 * damping or _LEAST_DAMPING
            # A column with no curvature left still needs a scale, for the line search to shorten.
            scale = np.where(self.norms > 0, self.norms, np.where(extent > 0, 1e-8 * extent, 1.0))
            lower, failed = dpotrf(hessian + np.diag(damping * scale**2 + 1e-300), lower=True)
        if self._stiff is not None:  # Householder's QR keeps its digits if large rows come first.
            order = np.argsort(-np.abs(self._stiff).max(axis=1), kind="stable")
            upper = np.asarray(np.linalg.qr(np.vstack([self._stiff[order], lower.T]), "r"))
            lower = upper.T * np.sign(upper.diagonal())
        return dtrtri(lower, lower=True, overwrite_c=True)[0], damping

    @cached_property
    def _factors(self) -> tuple[np.ndarray, float]:
        assert self.hessian is not None
        return self._factorise(self.hessian)

    @property
    def root(self) -> np.ndarray:
        return self._factors[0]

    @property
    def damping(self) -> float:
        return self._factors[1]

    @property
    def amplification(self) -> float:
        """How much cancels when a column is made orthogonal to those before it. 1 is nothing."""
        if self.damping:
            return math.inf
        return max([1.0, *self.amplifications.tolist()])  # Less overhead than NumPy's max.

    @property
    def blur(self) -> float:
        """The relative error that float32 products may have left in the inverse, or else 0."""
        return self.error * self.amplification**2 if self.error > FLOAT64_GRAM_ERROR else 0.0

    @cached_property
    def amplifications(self) -> np.ndarray:
        return amplifications(self.root, self.norms)

    @property
    def uncertainty(self) -> float:
        """The most that one standard error of one parameter moves a row's linear predictor."""
        if not self.extent.all():
            return math.inf
        return float((np.linalg.norm(self.root * self.extent, axis=0)).max(initial=0.0))

    def whitening(self, sparingly: bool) -> np.ndarray:
        """Give the root or, `sparingly`, an identity with its rows for nearly dependent columns."""
        needed = self.root.diagonal() * self.norms > NEARLY_DEPENDENT
        if not (sparingly and needed.any()):
            return self.root
        return np.where(needed[:, None], self.root, np.eye(len(needed)))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(self.root.dot(gradient).dot(self.root))  # Less overhead than @.

    def eta_changes(self, step: np.ndarray) -> tuple[float, float]:
        """How far a row's linear predictor may move: through any one parameter, and through all.

        Both are times the curvature's rate, so a change of d alters a curvature by at most e^d.
        """
        if not self.rate:
            return 0.0, 0.0
        changes = np.abs(step * self.extent).tolist()
        return self.rate * max(changes, default=0.0), self.rate * sum(changes)
