"""R's bs() and ns(), as piecewise polynomials (de Boor 1978, "A Practical Guide to Splines")."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.sample import Sample
from fastmle.data.formula.transforms import (
    MOST_PIECES,
    Learnt,
    Shape,
    Transform,
    require_flags,
    require_spread,
    sorted_numbers,
    whole_number,
)
from fastmle.expression.graph import Expr, node
from fastmle.expression.values import BasisValues, MisuseError
from fastmle.passes.threads import in_shares

_MOST_DEGREE = 10
# A natural spline is dense, so its table of pieces grows as the square of this.
_MOST_NATURAL = 200
# With so few knots, a B-spline's zeros cost less as dense columns than its non-zeros do as entries.
_MOST_DENSE_KNOTS = 3


class Pieces(NamedTuple):
    """Polynomials for `evaluate_pieces`. The first and last lie beyond the boundary knots."""

    starts: np.ndarray
    coef: np.ndarray
    first: np.ndarray  # For each piece, the first B-spline that is not 0 on it.

    def at(self, x: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        from fastmle.kernels.piecewise import evaluate_pieces

        pieces, out = np.empty(len(x), np.int16), np.empty((self.coef.shape[1], len(x)))
        x = np.require(x, np.float64, ["C", "W"])  # So that the kernel is compiled only once.
        coef = np.ascontiguousarray(self.coef.transpose(1, 2, 0))
        in_shares(partial(evaluate_pieces, x, self.starts, coef, pieces, out), len(x))
        return [*out], pieces

    def derivative(self) -> "Pieces":
        return self._replace(coef=self.coef[..., 1:] * np.arange(1, self.coef.shape[2]))


def _on_interval(knots: np.ndarray, i: int, degree: int, origin: float) -> np.ndarray:
    """The B-splines that live on knots[i:i + 2], in powers of x - origin, by Cox and de Boor."""
    splines = np.eye(1, degree + 1)
    for order in range(1, degree + 1):
        left, right = knots[i + 1 - order : i + 1, None], knots[i + 1 : i + 1 + order, None]
        shares = splines / (right - left)
        times_x = np.roll(shares, 1, axis=1)
        splines = np.zeros((order + 1, degree + 1))
        splines[:-1] += (right - origin) * shares - times_x
        splines[1:] += (origin - left) * shares + times_x
    return splines


@lru_cache(64)
def b_splines(inner: tuple[float, ...], low: float, high: float, degree: int) -> Pieces:
    """Build the B-splines' pieces. Beyond the boundary the end polynomials carry on, as in R."""
    knots = np.array([low] * (degree + 1) + [*inner] + [high] * (degree + 1))
    intervals = np.flatnonzero(np.diff(knots) > 0)
    if not np.isfinite(knots).all() or (np.diff(knots) < 0).any() or not len(intervals):
        raise ValueError("its knots are out of order")
    # A piece of its own at each end makes the zeros there exact.
    starts, intervals = (
        np.r_[low, knots[intervals], high],
        intervals[np.r_[0, : len(intervals), -1]],
    )
    coef = [
        _on_interval(knots, i, degree, at) for i, at in zip(intervals.tolist(), starts, strict=True)
    ]
    return Pieces(starts, np.array(coef), (intervals - degree).astype(np.int16))


def spread(pieces: Pieces, n_skipped: int) -> np.ndarray:
    """The coefficients of all the B-splines on each piece, most of which are 0 there."""
    starts, local, first = pieces
    coef = np.zeros((len(starts), first[-1] + local.shape[1], local.shape[2]))
    for piece, k in enumerate(first):
        coef[piece, k : k + local.shape[1]] = local[piece]
    return coef[:, n_skipped:]


@lru_cache(64)
def _natural_splines(inner: tuple[float, ...], low: float, high: float, n_skipped: int) -> Pieces:
    """The mixes of cubic B-splines that are straight at and beyond the boundary."""
    starts, _, first = pieces = b_splines(inner, low, high, 3)
    coef = spread(pieces, n_skipped)
    for k, end in enumerate([0, -1]):  # R's basis comes from these two Householder reflections.
        normal = coef[end, k:, 2].copy()
        normal[0] += math.copysign(np.linalg.norm(normal), normal[0] + 0.0)
        coef[:, k:] -= normal[:, None] * (2 * normal @ coef[:, k:] / (normal @ normal))[:, None]
    coef[[0, -1], :, 2:] = 0.0
    return Pieces(starts, np.ascontiguousarray(coef[:, 2:]), first)


def _moved_inside(knots: np.ndarray, low: float, high: float) -> np.ndarray:
    """As in R, a quantile that equals a boundary moves an eighth of the way to the next knot."""
    for end in low, high:
        if (is_at_end := knots == end).any():
            others = knots[~is_at_end]
            if not len(others):
                raise MisuseError(
                    f"so many rows are {end:g} that every knot falls there. Give `knots` yourself."
                )
            knots[is_at_end] += (others[np.abs(others - end).argmin()] - end) / 8
    return knots


class Spline(Transform):
    df: Any
    knots: Any
    intercept: Any
    boundary_knots: Any

    is_basis = True

    def _check(self, fewest_columns: int, most: int) -> None:
        require_flags(intercept=self.intercept)
        if self.knots is not None:
            count = len(sorted_numbers("knots", self.knots))
            if self.df not in (None, fewest_columns + count) or count > most:
                raise MisuseError(f"give `df` or at most {most:,} `knots`, not both.")
        elif self.df is not None:
            whole_number("df", self.df, fewest_columns, most)
        if self.boundary_knots is not None:
            ends = sorted_numbers("Boundary.knots", self.boundary_knots)
            if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
                raise MisuseError("`Boundary.knots` must be two different numbers.")

    def _learn(self, sample: Sample, fewest_columns: int) -> Learnt:
        if self.boundary_knots is None:
            require_spread(sample)
            low, high = sample.moments.low, sample.moments.high
        else:
            sample = sample.within(*(ends := sorted(self.boundary_knots)))
            low, high = ends
        knots = [] if self.knots is None else sorted_numbers("knots", self.knots)
        if self.knots is None and self.df is not None and (count := int(self.df) - fewest_columns):
            require_spread(sample)
            shares = np.arange(1, count + 1) * (1 / (count + 1))
            knots = _moved_inside(sample.quantiles(shares), low, high).tolist()
        if knots and not low < knots[0] <= knots[-1] < high:
            raise MisuseError(
                f"its knots must lie between its boundaries, {low:g} and {high:g}. Drop the "
                f"others, "
                "or widen Boundary.knots."
            )
        return {"knots": knots, "boundary": [low, high]}

    @abstractmethod
    def pieces(self, learnt: Learnt) -> Pieces: ...

    def _values(self, pieces: Pieces, x: np.ndarray, learnt: Learnt) -> BasisValues:
        columns, piece = pieces.at(x)
        return BasisValues(
            columns, pieces.first.take(piece) if self.shape(learnt).n_firsts else None
        )

    def apply(self, x: np.ndarray, learnt: Learnt) -> Any:
        return self._values(self.pieces(learnt), x, learnt)

    def slope(self, x: np.ndarray, learnt: Learnt) -> Any:
        return self._values(self.pieces(learnt).derivative(), x, learnt)

    def mixed(self, x: Expr, coef: np.ndarray, learnt: Learnt) -> Expr:
        (starts, local, first), shape = self.pieces(learnt), self.shape(learnt)
        firsts = first if shape.n_firsts else np.full(len(first), shape.n_skipped)
        places = np.arange(shape.n_values) + firsts[:, None]
        rows = np.einsum("pj,pjk->pk", np.append(np.zeros(shape.n_skipped), coef)[places], local)
        pairs = zip(starts.tolist(), rows.tolist(), strict=True)
        pieces = (node("polynomial", x - start, value=tuple(row)) for start, row in pairs)
        return node("steps", x, *pieces, value=(tuple(starts[1:].tolist()), False, False))


@dataclass(frozen=True)
class BSpline(Spline):
    df: Any = None
    knots: Any = None
    degree: Any = 3.0
    intercept: Any = False
    boundary_knots: Any = None

    def __post_init__(self) -> None:
        self._check(
            whole_number("degree", self.degree, 1, _MOST_DEGREE) + bool(self.intercept), MOST_PIECES
        )

    def learn(self, sample: Sample) -> Learnt:
        return self._learn(sample, int(self.degree) + bool(self.intercept))

    def pieces(self, learnt: Learnt) -> Pieces:
        pieces = b_splines(tuple(learnt["knots"]), *learnt["boundary"], int(self.degree))
        if len(learnt["knots"]) > _MOST_DENSE_KNOTS:
            return pieces
        return pieces._replace(coef=spread(pieces, int(not self.intercept)))

    def shape(self, learnt: Learnt) -> Shape:
        n_values, n_firsts = self.pieces(learnt).coef.shape[1], len(learnt["knots"]) + 1
        n_skipped = int(not self.intercept)
        if n_firsts - 1 <= _MOST_DENSE_KNOTS:
            return Shape(n_values, n_values, 0, n_skipped)
        return Shape(n_firsts + n_values - 1 - n_skipped, n_values, n_firsts, n_skipped)


@dataclass(frozen=True)
class NaturalSpline(Spline):
    df: Any = None
    knots: Any = None
    intercept: Any = False
    boundary_knots: Any = None

    def __post_init__(self) -> None:
        self._check(1 + bool(self.intercept), _MOST_NATURAL)

    def learn(self, sample: Sample) -> Learnt:
        return self._learn(sample, 1 + bool(self.intercept))

    def pieces(self, learnt: Learnt) -> Pieces:
        if len(learnt["knots"]) > _MOST_NATURAL:
            raise ValueError("it has too many knots")
        return _natural_splines(
            tuple(learnt["knots"]), *learnt["boundary"], int(not self.intercept)
        )

    def shape(self, learnt: Learnt) -> Shape:
        return Shape(width := self.pieces(learnt).coef.shape[1], width)
