"""Choose the strengths of some penalties by REML, for a loss that is taken to be a quadratic.

The criterion is m + log|H + S| / 2 - log|S| / 2, where m is the least penalised loss. If the
dispersion is to be estimated, m becomes log(m) times half the residual degrees of freedom. See Wood
(2011), "Fast stable restricted maximum likelihood and marginal likelihood estimation of
semiparametric generalized linear models". No step here reads a row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtri

from fastmle.objective.coordinates import Coordinates
from fastmle.objective.point import Curvature, Point
from fastmle.objective.roughness import Roughness
from fastmle.solvers.metric import Metric
from fastmle.solvers.variances import LEAST, Box, point_in, precisions

# A penalty need be no weaker than this share of the rows' curvature, along any axis.
_WEAKEST = 1e-8
_AIM = 1e-7
# A second start must beat the first by this much.
_CLEAR_GAIN = 1e-4
_SECANT_TURNS = 15


class Choice(NamedTuple):
    strengths: np.ndarray
    value: float  # The criterion, without its constant.
    least: float  # m, the least penalised loss.
    params: np.ndarray
    root: np.ndarray  # (H + S)^-1 = root' root.
    moves: np.ndarray  # For each penalty, the derivative of `params` in its strength's logarithm.
    is_converged: bool = True


class Reml:
    """The loss in new parameters: first those along the penalties' axes, and then the rest.

    There the penalty is a diagonal, so no strength is too great for a Cholesky factor. The rest are
    eliminated once.
    """

    def __init__(
        self,
        terms: Sequence[Roughness],
        coordinates: Coordinates,
        point: Point,
        n_rows: float | None,
        tilt: np.ndarray | None = None,
    ) -> None:
        """Set up from an unpenalised `point`. `n_rows` is given to estimate the dispersion. `tilt`
        is the gradient of log|H + S| / 2 in the parameters, which a quadratic would lack."""
        assert point.curvature is not None
        hessian, size = point.curvature.values, len(point.params)
        axes = np.vstack([np.zeros((0, size)), *(term.rows(coordinates) for term in terms)])
        self._sizes, count = np.concatenate([[], *(term.sizes for term in terms)]), len(axes)
        self._members = np.eye(len(terms)).repeat([len(term.sizes) for term in terms], axis=1)
        usual = np.array([term.usual for term in terms]) @ self._members
        norms = np.sqrt(np.abs(hessian.diagonal()) + usual @ axes**2).clip(1e-150)
        basis, upper = qr((axes / norms).T) if count else (np.eye(size), np.zeros((0, 0)))
        along = solve_triangular(upper[:count], basis[:, :count].T) / norms if count else axes
        rest = basis[:, count:].T / norms
        inner = Curvature(rest @ hessian @ rest.T, np.ones(size - count), 0.0)
        root = Metric(Point(np.zeros(len(rest)), 0.0, rest @ point.gradient, inner)).cholesky.root
        self._rest = root @ rest
        self._along = along - (along @ hessian @ self._rest.T) @ self._rest
        self._log_det = np.log(norms).sum() - np.log(root.diagonal()).sum()
        self._log_det += np.log(np.abs(upper.diagonal())).sum()
        white = self._rest @ point.gradient
        self._params, self._value = (
            point.params - white @ self._rest,
            point.value - white @ white / 2,
        )
        self._start, self._gradient = axes @ point.params, self._along @ point.gradient
        self._hessian = self._along @ hessian @ self._along.T
        self._tilt = np.zeros(count) if tilt is None else self._along @ tilt
        self.n_spare = None if n_rows is None else n_rows - len(rest)

        # Each axis has half a degree of freedom at about this variance.
        whole = np.abs(np.einsum("ij,jk,ik->i", along, hessian, along, optimize=True))
        # A curve that no row can bend, beside the other terms, is held straight.
        self.is_held = self._members @ (self._hessian.diagonal() > 1e-10 * (whole + usual)) == 0
        least = np.where(self.is_held @ self._members, 1.0, 1e-12) * (whole + usual)
        halves = self._sizes / np.maximum(self._hessian.diagonal(), least)
        self._rounding = 1e-24 * abs(point.params @ hessian @ point.params)
        self._halves = [np.sort(halves[member > 0]) for member in self._members]
        self._units = np.array([halves[0] for halves in self._halves])

    def _solved(
        self, strengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float] | None:
        """The penalty's diagonal, a root of the inverse Hessian, the optimum and its value."""
        stiffness = (strengths @ self._members) * self._sizes
        root, failed = np.zeros((0, 0)), 0
        if len(stiffness):
            lower, failed = dpotrf(self._hessian + np.diag(stiffness), lower=True)
            root = dtrtri(lower, lower=True)[0]
        best = (root @ (self._hessian @ self._start - self._gradient)) @ root
        move = best - self._start
        least = self._value + (self._gradient + self._hessian @ move / 2) @ move
        least += stiffness @ best**2 / 2
        return None if failed else (stiffness, root, best, float(least))

    def _criterion(self, stiffness: np.ndarray, root: np.ndarray, least: float) -> float:
        fit = least if self.n_spare is None else self.n_spare / 2 * math.log(max(least, 1e-300))
        return float(fit + self._log_det - np.log(root.diagonal() * np.sqrt(stiffness)).sum())

    def _point(self, t: np.ndarray) -> Point:
        if not (found := self._solved(self.of_t(t))):
            return Point(t, math.inf, 0 * t)
        (stiffness, root, best, least), members = found, self._members
        inverse, pulls = root.T @ root, members * (stiffness * best)
        moves, gradient = -pulls @ inverse, pulls @ best / 2
        hessian = np.diag(gradient) + pulls @ moves.T
        if self.n_spare is not None:
            if not least > 0:  # The fit is perfect but for rounding, so no strength is better.
                return Point(t, math.inf, 0 * t)
            gradient = gradient / least
            hessian = self.n_spare / 2 * (hessian / least - np.outer(gradient, gradient))
            gradient = self.n_spare / 2 * gradient
        # Each axis's degrees of freedom, which 1 - stiffness * inverse would lose to rounding.
        freedom = np.einsum("ij,ij->i", inverse, self._hessian)
        shared = -(inverse**2) * stiffness * stiffness[:, None]
        np.fill_diagonal(shared, freedom * (1 - freedom))
        tilted = moves @ self._tilt
        crossed = (members * (stiffness * (inverse @ self._tilt))) @ moves.T
        gradient += tilted - members @ freedom / 2
        hessian += members @ shared @ members.T / 2 + np.diag(tilted) - crossed - crossed.T
        value = self._criterion(stiffness, root, least) + float(self._tilt @ (best - self._start))
        return point_in(t, len(t), value, gradient, hessian)

    def at(self, strengths: np.ndarray) -> Choice | None:
        """Evaluate some strengths, or give None if the penalised loss has no minimum."""
        if not (found := self._solved(strengths)):
            return None
        stiffness, root, best, least = found
        moves = -(self._members * (stiffness * best)) @ root.T @ root
        return Choice(
            strengths,
            self._criterion(stiffness, root, least),
            least,
            self._params + (best - self._start) @ self._along,
            np.vstack([root @ self._along, self._rest]),
            moves @ self._along,
        )

    def as_t(self, strengths: np.ndarray) -> np.ndarray:
        return np.asarray(np.log1p(1 / (strengths * self._units)))

    def of_t(self, t: np.ndarray) -> np.ndarray:
        return precisions(t, self._units)

    def choose(self, strengths: np.ndarray, tries_others: bool) -> Choice | None:
        """Search from these strengths and, as there may be several optima, perhaps from others."""
        if not len(strengths):
            return self.at(strengths)
        straight = self.at(self.of_t(lower := np.full(len(strengths), LEAST)))
        if self.is_held.all() or (straight and self.n_spare and straight.least <= self._rounding):
            return straight
        stiffest = np.array([halves[-1] for halves in self._halves]) / self._units
        box = Box(lower, np.where(self.is_held, LEAST, np.log(stiffest / _WEAKEST)))
        starts = [strengths]
        for share in (0.25, 0.75) if tries_others else ():
            starts.append(
                np.array([1 / halves[int(share * len(halves))] for halves in self._halves])
            )
        noise, best = 1e-12 * (1 + (self.n_spare or abs(self._value))), None
        for start in starts:
            found = box.minimise(self._point, self.as_t(start), _AIM, noise)
            if not best or found.point.value < best.point.value - _CLEAR_GAIN:
                best = found
        assert best is not None
        choice = self.at(self.of_t(best.params))
        is_perfect = bool(choice and self.n_spare and choice.least < 1e-10 * self._value + 1e-300)
        return choice and choice._replace(is_converged=best.is_converged or is_perfect)


@dataclass
class Turns:
    """Alternates REML with a solve. The strengths may swing from side to side, so the secant method
    sets the share of each move that is taken.

    Where the criterion is nearly flat, the wanted strength may jump as the solve's result moves,
    and no share helps. So later turns bisect: each time that a strength turns back, it may go only
    half as far as it came.
    """

    share: float = 1.0
    count: int = 0
    _last: np.ndarray | None = None  # The last wanted move in t.
    _reach: np.ndarray = field(default_factory=lambda: np.array(math.inf))

    def choose(self, reml: Reml, old: np.ndarray, tries_others: bool) -> Choice | None:
        choice = reml.choose(old, tries_others)
        if not choice or self._last is None or self.count < _SECANT_TURNS:
            return choice
        move = reml.as_t(choice.strengths) - (here := reml.as_t(old))
        self._reach = np.where(move * self._last < 0, np.abs(self._last) / 2, 1.2 * self._reach)
        # A curve that separates the rows is let go until none can bend it. That is no optimum.
        self._reach[reml.is_held] = math.inf
        if (np.abs(move) <= self._reach).all():
            return choice
        nearer = reml.at(reml.of_t(here + move.clip(-self._reach, self._reach)))
        return nearer and nearer._replace(is_converged=choice.is_converged)

    def next_strengths(self, reml: Reml, old: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        here, last = reml.as_t(old), self._last
        self._last, self.count = (move := reml.as_t(wanted) - here), self.count + 1
        self.share, share = 1.0, self.share
        if (
            last is not None
            and 2 < self.count <= _SECANT_TURNS
            and (shrunk := (last - move) @ last) > 0
        ):
            self.share = min(max(share * (last @ last) / shrunk, 0.05), 1.0)
        return wanted if self.share == 1 else reml.of_t(here + self.share * move)
