"""Learn from batches that are each seen once, by implicit second-order SGD.

A step minimises the new batch's loss plus a quadratic that stands for all the earlier ones. So the
learning rate is the inverse of their summed Hessians, and needs no tuning or scaled columns.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import as_numeric_vector
from fastmle.data.readers.sparse import far_columns, is_sparse, with_dense
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.opened import open_data
from fastmle.data.sources.weights import describe_weights
from fastmle.data.terms.new_data import Matcher
from fastmle.data.terms.selection import DataOptions
from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.families import FAMILIES, Family
from fastmle.fitting.solve import solve_lasso
from fastmle.kernels.kinds import SUMS_SQUARES, Kind
from fastmle.model import Model
from fastmle.model.record import FitRecord
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.objective import Objective
from fastmle.objective.penalty import Penalty
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.request import Request, Sums
from fastmle.solvers.newton import Accuracy, Newton
from fastmle.solvers.newton_cg import NewtonCg
from fastmle.solvers.protocol import Trace
from fastmle.solvers.warm_start import weak_ridge

# Past this many parameters only the Hessian's diagonal is kept.
_MOST_FOR_HESSIAN = 500
_ACCURACY = Accuracy(1e-7, 0.1, 0.05, needs_hessian=True)


class Quadratic(NamedTuple):
    """Sums that were taken at `centre`. `gram` may be just the diagonal."""

    centre: np.ndarray
    sums: Sums

    def _times(self, vector: np.ndarray) -> np.ndarray:
        gram = self.sums.gram
        return np.asarray(gram @ vector if gram.ndim == 2 else gram * vector)

    def answer(self, request: Request) -> Sums:
        """What a pass would give, over rows whose loss were this quadratic."""
        (loss, gradient, gram, extent), kind = self.sums, request.kind
        step = request.params - self.centre
        loss, gradient = (
            loss + (gradient + self._times(step) / 2) @ step,
            gradient + self._times(step),
        )
        if request.direction is not None:
            gradient = self._times(request.direction)
        elif kind == Kind.MEANS:  # A diagonal has nothing between a column and the intercept.
            gradient = np.zeros_like(gradient)
        if kind == Kind.DIAGONAL and gram.ndim == 2:
            gram = gram.diagonal()
        return Sums(float(loss), gradient, gram if kind & SUMS_SQUARES else np.zeros(1), extent)


@dataclass(frozen=True)
class _WithPast(LocalSource):
    past: tuple[Quadratic, ...] = ()

    def sums(self, request: Request) -> Sums:
        total = super().sums(request)
        for quadratic in self.past:
            total = total.plus(quadratic.answer(request))
        return total


@dataclass(frozen=True)
class Stream:
    """What is kept between batches. `model` is the latest, or the fit that this continues."""

    family: str
    classes: np.ndarray | None
    fit_intercept: bool
    model: Model | None = None
    origin: Model | None = None
    seen: Quadratic | None = None
    shift: np.ndarray | None = None
    n_rows: int = 0
    weight: float = 0.0
    largest_y: float = 0.0

    @classmethod
    def after(cls, model: Model) -> "Stream":
        return cls(model.family, model.classes, model._record.fit_intercept, model, model)

    def _terms(self, X: Any) -> Terms:
        if self.model:
            return self.model._terms
        options = DataOptions({}, None, None, None, False, False, self.fit_intercept, True)
        with ExitStack() as stack:
            return open_data(X, options, stack, lambda _: None).terms

    def _read(self, family: Family, terms: Terms, X: Any, y: Any, weights: Any) -> _WithPast:
        pieces = [*Matcher(terms, False, family.has_labels, "raise").rows(X, y, None)]
        for piece in pieces:
            piece.require_finite(allow_nan=False)
        designs = [piece.block.design for piece in pieces]
        if is_sparse(X) and designs[0].n_rows:
            # The anchor's ridge would swamp a column that is not centred.
            far = far_columns(designs[0], 1.0) if self.shift is None else np.flatnonzero(self.shift)
            designs = [with_dense(designs[0], far)]
        edges = [0, *accumulate(design.n_rows for design in designs)]
        coded = np.concatenate([family.encode(piece.y, self.classes) for piece in pieces])
        vectors: dict[str, Any] = {"y": coded}
        if weights is not None:
            vectors["weights"] = as_numeric_vector(weights, "weights", edges[-1])
        return _WithPast(designs.__getitem__, vectors, edges=edges)

    def _anchor(
        self, objective: Objective, streamed: Sums, weight: float, unit: float
    ) -> Quadratic:
        """A weak ridge that keeps early batches finite, and the rows of any fit that came first.

        That fit kept no Hessian, so its rows are taken to be like those that have come since.
        """
        coordinates, origin, size = objective.coordinates, self.origin, objective.coordinates.size
        # A row of a tiny rate has as little curvature.
        ridge = min(unit or 1, 1) * weak_ridge(objective, streamed.extent) / objective.weight_scale
        gram = np.diag(ridge) if streamed.gram.ndim == 2 else ridge
        if origin is None:
            return Quadratic(np.zeros(size), Sums(0.0, np.zeros(size), gram, streamed.extent))
        centre, record = coordinates.centre(origin._full_params), origin._record
        # At its optimum the gradient balanced the penalty.
        sizes = np.tile(np.arange(coordinates.width) > 0, coordinates.n_predictors)
        gradient = -origin.n_obs * sizes * (record.l2 * centre + record.l1 * np.sign(centre))
        gram = gram + origin.n_obs / weight * streamed.gram
        sums = Sums(origin.deviance / 2, gradient, gram, streamed.extent)
        return Quadratic(coordinates.against_reference(centre), sums)

    @np.errstate(all="ignore")
    def step(self, X: Any, y: Any, weights: Any, strengths: Any) -> "Stream":
        """`strengths` gives l1 and l2 from the total weight."""
        family, terms = FAMILIES[self.family], self._terms(X)
        source = self._read(family, terms, X, y, weights)
        weight = self.weight + describe_weights(source.weights, "frequency", source.n_rows).total
        n_obs, n_rows = (
            weight + (self.origin.n_obs if self.origin else 0),
            self.n_rows + source.n_rows,
        )
        (l1, l2), width = strengths(n_obs), len(terms.names) + 1

        shift, largest_y = self.shift, max(self.largest_y, float(source.y.max()))
        if shift is None:
            pilot, places = source.pilot().X, source.design(0).places
            shift = Coordinates.choose(pilot, places, width, self.fit_intercept, True).shift
        coordinates = Coordinates(shift, np.arange(not self.fit_intercept, width))
        if self.family == "multinomial":
            coordinates = coordinates.for_classes(np.size(self.classes), own_coefficients=l1 > 0)  # type: ignore[arg-type]
        penalty = Penalty(l1, l2, 1.0 * (np.arange(width) > 0)).times(n_obs * n_rows / weight)
        source = replace(source, past=(self.seen,) if self.seen else ())
        objective = Objective(family, source, coordinates, penalty, n_rows / weight)
        kind = Kind.HESSIAN if objective.size <= _MOST_FOR_HESSIAN else Kind.DIAGONAL

        start = (
            coordinates.centre(self.model._full_params)
            if self.model
            else np.zeros(coordinates.size)
        )
        params = coordinates.against_reference(start)[coordinates.free]
        with single_threaded_blas():
            streamed = source.sums(objective.request(kind, params))
            if not math.isfinite(streamed.loss):
                source.explain_non_finite()
            past = (*source.past, self._anchor(objective, streamed, weight, largest_y))
            params = _minimise(replace(objective, source=replace(source, past=past)), params, kind)
            seen = Quadratic(
                coordinates.padded(params), source.sums(objective.request(kind, params))
            )

        reported = coordinates.reported(
            coordinates.uncentre(seen.centre), self.fit_intercept, bool(penalty)
        )
        why = "It was learnt batch by batch. Use fit() on all the rows."
        record = FitRecord(self.fit_intercept, False, None, l2, "sgd", (), why, l1)
        sigma = math.sqrt(2 * max(seen.sums.loss, 0.0) / weight) if family.quadratic else None
        model = Model(
            self.family, (INTERCEPT,) * self.fit_intercept + terms.names, reported, self.classes,
            n_obs, n_obs - objective.size, math.nan, math.nan, math.nan, sigma, sigma,
            False, 1.0, (), (), (), terms, record, None,
        )  # fmt: skip
        return replace(
            self,
            model=model,
            seen=seen,
            shift=shift,
            n_rows=n_rows,
            weight=weight,
            largest_y=largest_y,
        )


def _minimise(objective: Objective, params: np.ndarray, kind: int) -> np.ndarray:
    trace = Trace(30)
    if objective.penalty.l1:
        most = objective.size if kind == Kind.HESSIAN else 0
        return solve_lasso(objective, params, _ACCURACY, trace, most_for_hessian=most).params
    if kind == Kind.DIAGONAL:
        return NewtonCg(objective, _ACCURACY, trace, lambda *_: True).minimise(params).params
    newton = Newton(objective, _ACCURACY, trace, 1.0, objective.family.quadratic)
    return newton.minimise(params, None).params
