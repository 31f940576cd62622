"""Minimise a quadratic plus an L1 penalty from a good guess at its signs, by block pivoting.

Each round solves exactly at the present signs. It then drops every parameter that changed sign, and
takes in every one that is pulled from 0. See Kim and Park (2010), "Fast active-set-type algorithms
for L1-regularized linear regression". That may cycle, so the caller keeps a sure method in reserve.
"""

import math

import numpy as np
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dposv, dpotrf, dtrtrs

from fastmle.objective.point import Point

# Each column must keep this share of its squared norm beside the earlier ones.
_FIRM = 1e-4
_MOST_ROUNDS = 20
# Up to this size a new factor costs less than the calls that would change an old one.
_SMALL = 100
# A factor is made again once it holds this share of its parameters at 0.
_MOST_HELD = 0.1
# A copy of a column that is in use sits on the threshold, and rounding must not let it in.
_TIE = 1e-12


def is_firm(lower: np.ndarray, squares: np.ndarray) -> bool:
    """Whether a Cholesky factor has the digits for updates. `squares` is the Hessian's diagonal."""
    return bool((lower.diagonal() ** 2 > _FIRM * squares).all())


class FaceFactor:
    """Solves with the Hessian of some parameters, the *face*, at O(n²) for each that comes or goes.

    One that comes adds a row to the Cholesky factor L. One that goes stays in L, and a multiplier
    holds it at 0, as in Gill, Murray, Saunders and Wright (1990), "A Schur-complement method for
    sparse quadratic programming".
    """

    def __init__(self, hessian: np.ndarray) -> None:
        self.hessian = hessian
        self._clear()

    def _clear(self) -> None:
        self.order = np.zeros(0, np.int64)  # The parameter of each row of L.
        # Runs of L's rows: what lies left of the diagonal, and the triangle on it.
        self.bands: list[tuple[np.ndarray, np.ndarray]] = []
        self.held = np.zeros(0, np.int64)  # The rows that have ever been held at 0,
        self.normals = np.zeros((0, 0))  # and for each, L⁻¹ times its unit vector.

    def inherit(self, other: "FaceFactor", places: np.ndarray) -> None:
        """Take over a factor whose parameters are now at `places`, or at -1 if they have gone."""
        if (order := places[other.order]).min(initial=0) >= 0:
            self.order, self.bands = order, other.bands
            self.held, self.normals = other.held, other.normals

    def _forward(self, sides: np.ndarray) -> np.ndarray:
        """L⁻¹ times some columns, in place."""
        for left, triangle in self.bands:
            start, stop = left.shape[1], left.shape[1] + len(left)
            rest = sides[start:stop] - left @ sides[:start]
            sides[start:stop] = dtrtrs(triangle, rest, lower=True, overwrite_b=True)[0]
        return sides

    def _backward(self, side: np.ndarray) -> np.ndarray:
        """L⁻ᵀ times a vector, in place."""
        for left, triangle in reversed(self.bands):
            start, stop = left.shape[1], left.shape[1] + len(left)
            side[start:stop] = dtrtrs(triangle, side[start:stop], lower=True, trans=True)[0]
            side[:start] -= side[start:stop] @ left
        return side

    def _add(self, new: np.ndarray) -> bool:
        rows = self.hessian.take(new, 0)
        left, corner = self._forward(rows.take(self.order, 1).T).T, rows.take(new, 1)
        if len(self.order):
            corner -= left @ left.T
        triangle, failed = dpotrf(corner.T, lower=True, overwrite_a=True, clean=False)
        if failed or not is_firm(triangle, self.hessian.diagonal()[new]):
            return False
        below = np.zeros((len(new), 0))
        if len(self.held):
            below = dtrtrs(triangle, -left @ self.normals, lower=True)[0]
        self.bands.append((left, triangle))
        self.order, self.normals = np.append(self.order, new), np.vstack([self.normals, below])
        return True

    def _cover(self, in_face: np.ndarray) -> bool:
        """Give L a row for each parameter of the face, unless they are nearly dependent."""
        n_held = np.count_nonzero(~in_face[self.order])
        is_new = in_face.copy()
        is_new[self.order] = False
        if len(self.order) > _SMALL and n_held <= _MOST_HELD * len(self.order):
            if not is_new.any() or self._add(np.flatnonzero(is_new)):
                return True
            if not n_held:
                return False
        elif not n_held and not is_new.any():
            return True
        self._clear()
        return self._add(np.flatnonzero(in_face))

    def solve(self, in_face: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
        """Multiply `slopes` by the inverse of the face's Hessian. Entries off the face are 0."""
        if not (in_face.any() and self._cover(in_face)):
            return None
        order = self.order
        white = self._forward(np.where(in_face, slopes, 0.0)[order])
        if len(held := np.flatnonzero(~in_face[order])):
            if len(new := np.setdiff1d(held, self.held, assume_unique=True)):
                units = np.zeros((len(order), len(new)))
                units[new, np.arange(len(new))] = 1.0
                self.held = np.append(self.held, new)
                self.normals = np.hstack([self.normals, self._forward(units)])
            normals = self.normals[:, ~in_face[order[self.held]]]
            _, multipliers, failed = dposv(normals.T @ normals, white @ normals)
            if failed:
                return None
            white -= normals @ multipliers
        solution = np.zeros(len(slopes))
        solution[order] = self._backward(white)
        return np.where(in_face, solution, 0.0)


def pivot(factor: FaceFactor, point: Point, guess: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Find the optimum of the model about a point, and the step's decrement, or give None."""
    lasso, start = point.lasso, point.params
    assert lasso is not None
    hessian, is_free = factor.hessian, lasso == 0

    def gradient_at(params: np.ndarray) -> np.ndarray:
        return np.asarray(dsymv(1.0, hessian.T, params - start, 1.0, point.gradient))

    params, signs = guess, np.sign(guess)
    gradient = point.gradient if guess is start else gradient_at(guess)
    for n_rounds in range(_MOST_ROUNDS):
        leaves = ~is_free & (signs != 0) & (params * signs <= 0)
        # The gradient at a mere guess would take in too many.
        comes = ~is_free & (signs == 0) & (np.abs(gradient) > lasso * (1 + _TIE)) & (n_rounds > 0)
        if n_rounds and not (leaves.any() or comes.any()):
            step = params - start
            gained = -point.descent(step) - float(step @ (gradient - point.gradient)) / 2
            return params, math.sqrt(2 * max(gained, 0.0))
        signs = np.where(comes, -np.sign(gradient), np.where(leaves, 0.0, signs))
        slopes = gradient + lasso * signs - params[leaves] @ hessian[leaves]
        if (step := factor.solve(is_free | (signs != 0), slopes)) is None:
            return None
        params = np.where(leaves, 0.0, params) - step
        gradient = gradient_at(params)
    return None
