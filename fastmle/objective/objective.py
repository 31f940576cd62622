"""The function that solvers minimise: family + source + coordinates + penalty.

Values are sums over rows whose weights have mean 1, so that sqrt(g' H^-1 g), the Newton
decrement, measures a distance in standard errors whatever the weights.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dlauum

from fastmle.data.sources.source import Source
from fastmle.families import Family
from fastmle.families.linear import Linear
from fastmle.kernels.kinds import Kind
from fastmle.objective.coordinates import Coordinates, as_index
from fastmle.objective.diagonal import Diagonal
from fastmle.objective.kronecker import Kronecker, Spectrum, column_spectrum
from fastmle.objective.limits import Limits
from fastmle.objective.moves import Moves, Ruler
from fastmle.objective.penalty import Penalty
from fastmle.objective.point import FLOAT32_GRAM_ERROR, Curvature, Point
from fastmle.objective.roughness import Roughness
from fastmle.objective.terms import PenaltyTerm, add_terms
from fastmle.objective.thresholds import Barrier, BarrierTerm
from fastmle.passes.request import Request, Sums

# A narrow pass leaves out curvatures under 1e-20. Those must be nothing beside a column's mean one.
_NARROW_MARGIN = 1e-12
# Enough for the covariance of the classes in a preconditioner.
_ROWS_FOR_CLASSES = 4000
# A pass with a Hessian keeps a Gram matrix for each pair of classes.
MOST_CLASSES_FOR_HESSIAN = 250


@dataclass(frozen=True)
class Objective:
    """A summed loss and its penalties. Solvers see it only through `solvers.protocol`."""

    family: Family
    source: Source
    coordinates: Coordinates
    penalty: Penalty = field(default_factory=Penalty)
    weight_scale: float = 1.0  # 1 / the mean weight.
    saturated: float = 0.0  # The loss of a perfect fit, which is subtracted from every value.
    # How many passes without a Hessian take as long as one with.
    hessian_cost: float = 1.0
    information: float = 1.0  # A row's average information. See `Response.information`.
    # Centred directions. A row that any moves by over 1 is perfectly predicted, and is left out.
    separating: np.ndarray | None = None
    # Whether curvatures are just the diagonal, which then has the fixed parameters too.
    diagonal_only: bool = False
    expected: bool = False  # Whether curvatures are expected information, and not observed.
    may_narrow: bool = False  # Whether float32 products would make its Hessians faster.
    is_narrow: bool = False
    barrier: Barrier | None = None
    roughness: tuple[Roughness, ...] = ()
    limits: Limits | None = None  # On the solver's own parameters.
    noise: np.ndarray | float = 0.0  # The norm of any error in each column, beyond its rounding.
    # How coarsely each column of X seems to have been rounded, as a share of its spread. It is
    # asked only where some columns are nearly dependent.
    grains: Callable[[], np.ndarray] | None = None
    spreads: np.ndarray | None = None  # The columns' centred norms before any demeaning.

    @property
    def size(self) -> int:
        return len(self.coordinates.free)

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    @property
    def allows_hessian(self) -> bool:
        return self.coordinates.n_predictors <= MOST_CLASSES_FOR_HESSIAN

    @property
    def is_penalised(self) -> bool:
        return bool(self.penalty)

    @property
    def penalises_every_column(self) -> bool:
        return np.count_nonzero(self.penalty.sizes == 0) == len(self.coordinates.intercepts)

    @property
    def has_constant_hessian(self) -> bool:
        return self.family.has_constant_hessian

    @cached_property
    def terms(self) -> list[PenaltyTerm]:
        """The penalties and any barrier that are added to the rows' loss."""
        barriers = [BarrierTerm(self.barrier, self.separating)] if self.barrier else []
        return [*filter(None, [self.penalty]), *barriers, *self.roughness]

    def request(self, kind: Kind, params: np.ndarray, **options: Any) -> Request:
        return Request(
            kind,
            self.family.loss,
            self.coordinates.padded(params),
            self.coordinates.shift,
            self.coordinates.whitening,
            self.separating,
            expected=self.expected,
            edges=self.coordinates.edges,
            **options,
        )

    def sums(self, params: np.ndarray, hessian: bool) -> Sums:
        """One pass: the loss and its derivatives, for the weights as they were given."""
        kind = Kind.DIAGONAL if self.diagonal_only else Kind.HESSIAN
        return self.source.sums(self.request(kind if hessian else Kind.GRADIENT, params))

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        """Evaluate by a pass. A non-finite value means bad data, except at a `trial` point."""
        if trial and self.limits and not self.limits.admit(params):
            return Point(params, math.inf, np.zeros(self.size))
        if hessian and self.is_narrow and (point := self._narrow_point(params)):
            return point
        sums = self.sums(params, hessian)
        if not math.isfinite(sums.loss):
            if not trial:
                self.source.explain_non_finite()
            return Point(params, math.inf, np.zeros(self.size))
        return self.point(params, None, sums)

    def narrowed(self) -> Self:
        is_plain = self.separating is None and self.coordinates.whitening is None
        return replace(self, is_narrow=self.may_narrow and is_plain and not self.diagonal_only)

    def _narrow_point(self, params: np.ndarray) -> Point | None:
        """Evaluate with float32 products, or give None if some overflowed or may have vanished."""
        sums = self.source.sums(self.request(Kind.NARROW_HESSIAN, params))
        squares, extent = (self.restrict(vector) for vector in (sums.gram.diagonal(), sums.extent))
        least = _NARROW_MARGIN * self.n_rows * np.maximum(extent, 1e-6) ** 2
        if not (
            math.isfinite(sums.loss) and np.isfinite(sums.gram).all() and (squares > least).all()
        ):
            return None
        point = self.point(params, None, sums)
        assert point.curvature is not None
        return point._replace(curvature=point.curvature._replace(error=FLOAT32_GRAM_ERROR))

    def point(self, params: np.ndarray, centred: np.ndarray | None, sums: Sums) -> Point:
        """Add the terms to the kernels' sums, perhaps in place, and keep the free parameters."""
        scale, coordinates = self.weight_scale, self.coordinates
        value, gradient = scale * sums.loss - self.saturated, self.restrict(sums.gradient)
        hessian = curvature = None
        if sums.gram.size:
            hessian = sums.gram if self.diagonal_only else self.restrict(sums.gram)
        if scale != 1:
            gradient, hessian = scale * gradient, None if hessian is None else scale * hessian
        stiff = None
        if self.terms:
            centred = coordinates.centred(params) if centred is None else centred
            added, stiff = add_terms(self.terms, coordinates, centred, gradient, hessian)
            value += added
        if hessian is not None:
            extent, rate = self.restrict(sums.extent), self.family.curvature_rate
            curvature = Curvature(hessian, extent, rate, stiff=stiff)
            if sums.column_sums is not None:
                curvature = curvature._replace(column_sums=scale * sums.column_sums)
        return Point(params, value, gradient, curvature, self.lasso, self.limits)

    @cached_property
    def lasso(self) -> np.ndarray | None:
        if not self.penalty.l1:
            return np.zeros(self.size) if self.limits else None
        emphasis = np.tile(self.penalty.emphasis, self.coordinates.n_predictors)
        return self.penalty.l1 * self.restrict(self.penalty.sizes_in(self.coordinates) * emphasis)

    @property
    def rounding(self) -> Any:
        """The relative precision of the stored columns: a figure for each, or one for all."""
        rounding, count = self.source.example.rounding, self.coordinates.n_steps
        return np.append(rounding, np.zeros(count)) if np.ndim(rounding) else rounding

    def restrict(self, matrix: np.ndarray) -> np.ndarray:
        """Keep the free parameters, on every axis."""
        free = self.coordinates.free
        if len(free) == len(matrix):
            return matrix
        return matrix[as_index(free)] if matrix.ndim == 1 else matrix[np.ix_(free, free)]

    def pearson(self, params: np.ndarray) -> float:
        """Pearson's χ², from one pass."""
        return self.weight_scale * self.source.sums(self.request(Kind.PEARSON, params)).loss

    def with_leverages(
        self, kinds: tuple[Kind, Kind], params: np.ndarray, root: np.ndarray, **options: Any
    ) -> tuple[Sums, bool]:
        """Take one pass in which each row has its x' H^-1 x, where H^-1 = root' root.

        The pass is of `kinds[0]`, on rows whitened by the root, or of `kinds[1]` if that would fill
        in sparse rows. The second result says whether the rows were whitened.
        """
        coordinates, scale = self.coordinates, self.weight_scale
        if coordinates.whitening is not None or not self.source.example.is_mostly_sparse:
            white = replace(self, coordinates=coordinates.whitened(root * math.sqrt(scale)))
            params = white.coordinates.from_centred(coordinates.centred(params))
            return self.source.sums(white.request(kinds[0], params, **options)), True
        lower, form = np.tril(dlauum(root, lower=True)[0]), np.zeros((coordinates.size,) * 2)
        form[np.ix_(coordinates.free, coordinates.free)] = scale * (lower + np.tril(lower, -1).T)
        return self.source.sums(self.request(kinds[1], params, form=form, **options)), False

    def jeffreys_gradient(self, params: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, float]:
        """Give the gradient of the kernels' loss - log|H| / 2, and the largest x' H^-1 x."""
        sums, is_whitened = self.with_leverages((Kind.FIRTH, Kind.SPARSE_FIRTH), params, root)
        gradient, scale = self.restrict(sums.gradient), self.weight_scale
        if is_whitened:
            gradient = solve_triangular(root, gradient, lower=True, check_finite=False) / math.sqrt(
                scale
            )
        return scale * gradient, float(sums.extent[0])

    def least_squares(self, coordinates: Coordinates) -> "Objective":
        """Give an objective whose Hessian is the columns' Gram matrix, under the rows' weights."""
        terms = tuple(term.for_rank(coordinates.size) for term in self.roughness)
        plain = replace(self, family=Linear(), barrier=None, limits=None, roughness=terms)
        return replace(plain, coordinates=coordinates)

    @property
    def _ruler(self) -> Ruler:
        return Ruler(
            self.family, self.coordinates.shift, self.separating, self.coordinates.n_predictors
        )

    def moves(
        self, centred: np.ndarray, direction: np.ndarray, least: float, logit: float = 0.0
    ) -> Moves:
        """Measure a direction's moves in one pass. Both vectors are centred. See `Ruler.moves`."""
        measure = partial(self._ruler.moves, centred, direction, least, logit)
        return self.source.total(measure, Moves.plus)

    def without_moved(self, direction: np.ndarray, least: float) -> Self:
        """Give the objective in the limit along a centred direction, where the rows that move
        beyond `least` are predicted perfectly."""
        earlier = () if self.separating is None else self.separating
        return replace(self, separating=np.array([*earlier, direction / least]))

    def of_scores(self, params: np.ndarray) -> "tuple[Objective, np.ndarray]":
        """Give an objective, and parameters at which its rows' gradients are these rows' scores."""
        return self, params

    def eta_change(self, params: np.ndarray, step: np.ndarray) -> float:
        """The most that a step moves a row that still has curvature, times the curvature's rate."""
        centred, rate = self.coordinates.centred, self.family.curvature_rate
        return rate * self.moves(centred(params), centred(step), math.inf).live_reach

    def norms_of(self, mixes: np.ndarray) -> np.ndarray:
        """The norms of some centred mixes of the columns. They are summed row by row, to keep all
        their digits."""
        squares = self.source.total(partial(self._ruler.squares, mixes), np.add)
        return np.asarray(np.sqrt(self.weight_scale * squares))

    # For solvers that form no Hessian.

    @property
    def ridge(self) -> np.ndarray | None:
        is_whole = self.penalises_every_column and not self.barrier  # No ridge holds thresholds.
        if not (self.penalty.l2 and is_whole):
            return None
        return self.penalty.l2 * np.tile(self.penalty.sizes, self.coordinates.n_predictors) ** 2

    def with_diagonal(self) -> Self:
        return replace(self, diagonal_only=True)

    def _loss_product(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.source.sums(self.request(Kind.PRODUCT, params, direction=direction)).gradient

    def product(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The Hessian at `params` times a direction, from one pass."""
        coordinates = self.coordinates
        full = coordinates.padded(direction)
        product = self.restrict(self._loss_product(params, full))
        if self.weight_scale != 1:
            product *= self.weight_scale
        along = full if coordinates.whitening is None else coordinates.centred(direction)
        for term in self.terms:
            if (pulls := term.product(coordinates.centred(params), along)) is not None:
                product += coordinates.pulled_back(pulls)
        return product

    def diagonal(self, point: Point) -> Diagonal:
        assert point.curvature is not None
        return Diagonal(self.coordinates, point.curvature, partial(self.product, point.params))

    def _suits_kronecker(self) -> bool:
        coordinates, penalty, design = self.coordinates, self.penalty, self.source.example
        count, p = coordinates.n_predictors, design.n_columns
        # The Gram matrix and its eigenvectors must cost no more than a few products.
        pays = 2 < p <= min(100 * count, 4096) and p**2 <= 10 * self.n_rows * count
        is_plain = coordinates.is_free[-1, 1:].all() and coordinates.whitening is None
        is_ridge = penalty.l2 and not penalty.l1 and penalty.sizes[1:].all()
        is_dense = not design.is_mostly_sparse
        return bool(
            count > 1 and self.allows_hessian and pays and is_plain and is_ridge and is_dense
        )

    def sharpener(self) -> Callable[[Diagonal, Point], Diagonal] | None:
        """Give a function that makes a point's Diagonal a closer preconditioner, if that pays."""
        if not self._suits_kronecker():
            return None
        coordinates, sample = self.coordinates, self.source
        zeros, sizes = np.zeros(coordinates.width), self.penalty.sizes[1:]
        kind = Kind.NARROW_HESSIAN if self.may_narrow else Kind.HESSIAN
        gram = self.source.sums(Request(kind, Linear().loss, zeros, coordinates.shift)).gram
        if (columns := column_spectrum(gram, sizes, coordinates.is_free[-1, 0])) is None:
            return None
        if 0 < 2 * (n_rows := int(min(_ROWS_FOR_CLASSES, self.most_sampled))) < self.n_rows:
            sample = sample.sample(n_rows, np.random.default_rng(0))

        def sharpened(diagonal: Diagonal, point: Point) -> Diagonal:
            found = partial(self._ruler.class_covariance, coordinates.centred(point.params))
            # The sample gives the classes' correlations, and all the rows their curvatures.
            covariance = sample.total(found, np.add)
            scales = np.sqrt(diagonal.squares[:, 0] / np.maximum(covariance.diagonal(), 1e-100))
            classes = Spectrum.of(covariance * scales * scales[:, None])
            return Kronecker(diagonal, classes, columns, self.penalty.l2)

        return sharpened

    # For solvers that work on some of the columns.

    def largest_by_column(self, values: np.ndarray) -> np.ndarray:
        """Reduce a value for each parameter to the largest for each column of X."""
        return np.asarray(
            self.coordinates.by_predictor(self.coordinates.padded(values)).max(axis=0)[1:]
        )

    def select(self, chosen: np.ndarray) -> tuple[Self, np.ndarray]:
        """Give the objective on some columns of X, and which of the parameters they keep."""
        steps = self.coordinates.intercepts[1:] - 1  # Thresholds always stay.
        own = np.setdiff1d(chosen, steps, assume_unique=True)
        coordinates, kept = self.coordinates.select(chosen := np.append(own, steps))
        return replace(
            self,
            source=self.source.select(own),
            coordinates=coordinates,
            penalty=self.penalty.select(chosen),
            limits=self.limits and self.limits.at(kept),
            grains=None,
            hessian_cost=1 + (self.hessian_cost - 1) * len(kept) / self.size,
        ), kept

    # For solvers that work on some of the rows.

    @property
    def most_sampled(self) -> float:
        return self.source.most_sampled

    @property
    def is_in_parts(self) -> bool:
        return self.source.n_parts > 1

    def _on(self, part: Source) -> Self:
        share = part.n_rows / self.n_rows
        return replace(
            self,
            source=part,
            penalty=self.penalty.times(share),
            saturated=self.saturated * share,
            barrier=self.barrier and self.barrier.times(share),
            roughness=tuple(term.times(share) for term in self.roughness),
        )

    def sample(self, n_rows: int, rng: np.random.Generator) -> Self:
        return self._on(self.source.sample(n_rows, rng))

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator[Self]:
        return map(self._on, self.source.batches(n_batches, rng))

    # For refining least squares. Centring parameters would round them, so these take and give
    # them in the caller's units.

    @property
    def is_whitened(self) -> bool:
        return self.coordinates.whitening is not None

    def evaluate_exactly(self, params: np.ndarray) -> Point:
        """The value and gradient, from residuals in twice the precision."""
        whitening = self.coordinates.whitening
        sums = self.source.sums(Request(Kind.EXACT, None, params, self.coordinates.shift))
        gradient = sums.gradient.astype(np.float64)
        gradient = gradient if whitening is None else whitening @ gradient
        return self.point(params, params, sums._replace(gradient=gradient))

    def in_callers_units(self, step: np.ndarray) -> np.ndarray:
        return self.coordinates.uncentre(self.coordinates.centred(step))
