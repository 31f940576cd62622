"""A Hessian that may be indefinite, made into a measure of distance.

Each eigenvalue is replaced by its magnitude, so that Newton's step goes downhill along every
eigenvector (Nocedal and Wright 2006, "Numerical Optimization", section 3.4).
"""

import math

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf

from fastmle.objective.point import Point
from fastmle.solvers.cholesky import Cholesky

# With a diagonal of 1, a smaller eigenvalue than this is lost in rounding.
_LEAST_EIGENVALUE = 1e-12
# A curvature this many times a parameter's own holds it still.
_STIFF = 1e12


def _factorised(point: Point, matrix: np.ndarray) -> Cholesky:
    assert point.curvature is not None
    return Cholesky(point._replace(curvature=point.curvature._replace(values=matrix)))


class Metric:
    """A measure of distance at a point: the Hessian itself, if clearly positive definite."""

    def __init__(self, point: Point) -> None:
        assert point.curvature is not None
        self.point, self.extent = point, point.curvature.extent
        self.hessian = self.matrix = point.curvature.values
        self.downhill: np.ndarray | None = None  # Along the most negative curvature, if any.
        self.is_positive = not (self.hessian.size and dpotrf(self.hessian, lower=True)[1])
        if self.is_positive:
            self.cholesky = Cholesky(point)
            self.is_positive = self.cholesky.amplification < _LEAST_EIGENVALUE**-0.5
        if not self.is_positive:
            self._mend()
        self.step = -self.cholesky.solve(point.gradient)
        self.decrement = self.length_of(point.gradient)

    def _mend(self) -> None:
        norms = np.sqrt(np.abs(self.hessian.diagonal()))
        norms = np.where(norms > 1e-140, norms, np.where(self.extent > 0, self.extent, 1.0))
        values, vectors = np.linalg.eigh(self.hessian / norms / norms[:, None])
        least = _LEAST_EIGENVALUE * max(1.0, np.abs(values).max(initial=0.0))
        scaled = vectors * norms[:, None]
        self.matrix = (scaled * np.maximum(np.abs(values), least)) @ scaled.T
        self.cholesky = _factorised(self.point, self.matrix)
        if values[0] < -1e4 * least:
            self.downhill = vectors[:, 0] / norms / math.sqrt(-values[0])

    def length_of(self, gradient: np.ndarray) -> float:
        """The length of the step that a gradient gives, in standard errors."""
        return float(np.linalg.norm(self.cholesky.root @ gradient))

    def damped_step(self, damping: np.ndarray) -> np.ndarray:
        return -_factorised(self.point, self.matrix + np.diag(damping)).solve(self.point.gradient)

    def _whitened(self, root: np.ndarray) -> np.ndarray:
        assert self.point.curvature is not None
        white, stiff = root @ self.hessian @ root.T, self.point.curvature.stiff
        return np.asarray(white if stiff is None else white + (root @ stiff.T) @ (stiff @ root.T))

    def drift_from(self, earlier: "Metric") -> float:
        """The largest share by which the curvature has changed in any direction."""
        root = earlier.cholesky.root
        return float(np.abs(np.linalg.eigvalsh(self._whitened(root)) - 1).max(initial=0))

    def split_by(self, earlier: "Metric", factor: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the directions whose curvature has changed by over `factor`, and then the others.

        Each is a row, and was one standard error long at `earlier`.
        """
        root = earlier.cholesky.root
        ratios, vectors = np.linalg.eigh(self._whitened(root))
        is_steady = (1 / factor < ratios) & (ratios < factor)
        return vectors.T[~is_steady] @ root, vectors.T[is_steady] @ root

    def holding(self, directions: np.ndarray) -> Cholesky:
        """The Hessian's factor, with one parameter held still for each of some flat directions.

        That changes no error of a parameter which those directions leave alone.
        """
        sizes = self.matrix.diagonal()
        held = qr(directions * np.sqrt(sizes), mode="r", pivoting=True)[1][: len(directions)]
        matrix = self.matrix.copy()
        matrix[held, held] += _STIFF * sizes[held]
        return _factorised(self.point, matrix)
