"""Turn checked data and options into an Objective, and a place to start."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.sources.clusters import Clusters
from fastmle.data.sources.opened import Opened
from fastmle.data.sources.row_summary import RowSummary
from fastmle.data.sources.source import Source
from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.errors import InputError
from fastmle.families import FAMILIES, Response
from fastmle.fitting.options import WIDE, Options
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.objective import Objective
from fastmle.objective.penalty import Penalty
from fastmle.passes.design import Csr
from fastmle.solvers.conjugate_gradients import Diagonal
from fastmle.support.checks import require_distinct


@dataclass(frozen=True)
class FitProblem:
    objective: Objective
    options: Options  # With the solver chosen.
    null: np.ndarray  # Parameters that use no column.
    terms: Terms
    response: Response
    weighting: Weighting
    clusters: Clusters | None
    is_csr: bool
    n_dropped: int
    has_offset: bool
    has_weights: bool

    @property
    def has_intercept(self) -> bool:
        return bool(self.options.fit_intercept)

    @property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.has_intercept + self.terms.names

    @property
    def places(self) -> np.ndarray:
        """Of a Model's parameters, among the centred ones. One row for each predictor."""
        coordinates = self.objective.coordinates
        return coordinates.by_predictor(np.arange(coordinates.size))[
            :, int(not self.has_intercept) :
        ]

    def names_at(self, places: Sequence[int]) -> list[str]:
        names, width = self.names, self.objective.coordinates.width
        return [names[j - width] for j in sorted({place % width for place in places})]

    def without_columns(self) -> tuple[Objective, np.ndarray]:
        """Also which of the parameters are left."""
        objective = self.objective
        coordinates, kept = objective.coordinates.select(np.zeros(0, np.int64))
        return replace(
            objective,
            source=objective.source.without_columns(),
            coordinates=replace(coordinates, scale=None, whitening=None),
            penalty=Penalty(),
            hessian_cost=1.0,
        ), kept


def _hessian_cost(source: Source, pilot: np.ndarray, shift: np.ndarray, n_predictors: int) -> float:
    """Fitted to measurements. It depends on the data alone, so that results repeat.

    The Gram tile skips dense columns that are all zero, which leaves about `n_active`.
    """
    design, n_rows = source.example, source.n_rows
    size, entries, n_dense = design.n_columns + 1, design.entries_per_row, len(design.places) + 1
    if n_rows * (size * n_predictors) ** 2 < 5e6:  # Python's overhead is most of either pass.
        return 1.0
    if source.is_remote and size * n_predictors <= 200:  # And here the scheduler's.
        return 1.0
    n_active = 1 + int(np.count_nonzero((shift[design.places] != pilot).any(axis=0)))
    hessian = n_active**2 / 32 + 2 * entries * (n_dense + entries / 2) + size**3 / (16 * n_rows)
    cost = 1.4 + hessian / (n_dense + (16 + 4 * entries if entries else 0))
    return cost * max(1.0, (n_predictors - 1) / 2)  # A Gram matrix for each pair of classes.


def _standard_deviations(objective: Objective) -> np.ndarray:
    """Of the columns, by the rows' weights and with no correction for small samples."""
    coordinates = objective.coordinates
    plain = replace(
        objective,
        family=FAMILIES["linear"],
        source=objective.source.without_repeats(),
        coordinates=replace(coordinates, free=np.arange(coordinates.width), n_predictors=1),
        diagonal_only=True,
    )
    point = plain.evaluate(np.zeros(coordinates.width), hessian=True)
    squares = Diagonal(plain, point).squares[0]
    sizes = np.sqrt(squares / squares[0]) / (1 if coordinates.scale is None else coordinates.scale)
    # A constant column adds nothing to an intercept, so any penalty holds it at 0.
    assert point.extent is not None
    idle = (squares == 0) & (0 in coordinates.columns[:1] or point.extent == 0)
    return np.where(idle, 1.0, sizes)[1:]


def with_penalty(objective: Objective, options: Options, n_present: float) -> Objective:
    if not options.penalised:
        return objective
    ones = np.ones(objective.coordinates.width - 1)
    sizes = np.append(0.0, _standard_deviations(objective) if options.standardize else ones)
    return replace(objective, penalty=Penalty(options.l1, options.l2, sizes).times(n_present))


def _describe(data: Opened, summary: RowSummary, positive: Any, options: Options) -> Response:
    response = FAMILIES[options.family].describe(summary.tally, summary.weighting, positive)
    classes = response.classes
    if (
        data.is_text
        and classes is not None
        and classes.dtype.kind == "f"
        and not (classes % 1).any()
    ):
        response = replace(response, classes=classes.astype(np.int64))
    return response


def build_problem(data: Opened, summary: RowSummary, positive: Any, options: Options) -> FitProblem:
    terms = data.terms
    if not terms.names and not options.fit_intercept:
        raise InputError("X has no columns and fit_intercept=False, so there is nothing to fit.")
    if terms.named:
        remedy = f"Rename it or, for {INTERCEPT!r}, drop it or pass fit_intercept=False."
        require_distinct((INTERCEPT,) * options.fit_intercept + terms.names, remedy)
    weighting = summary.weighting.require_rows()
    return _pose(data, options, weighting, _describe(data, summary, positive, options))


def _pose(data: Opened, options: Options, weighting: Weighting, response: Response) -> FitProblem:
    terms, count = data.terms, response.n_predictors
    n_free = count - (count > 1 and not options.penalised)
    options = options.for_size(n_free * (len(terms.names) + options.fit_intercept))
    source, clusters = data.numbered(response.numbers)
    if clusters and clusters.n_present < 2:
        raise InputError("`cluster` has only one cluster. Clustered errors need many.")

    pilot, design = source.pilot(), source.example
    centre = pilot.y.mean(dtype=np.float64) if response.null_eta is None else response.null_eta
    if pilot.offset is not None and not response.null_has_offset:
        centre = centre - pilot.offset.mean(dtype=np.float64)
    if not math.isfinite(np.sum(centre) + pilot.X.sum()):
        source.explain_non_finite()
    size, keep_tiny = design.n_columns + 1, options.penalised and not options.standardize
    coordinates = Coordinates.choose(pilot.X, design.places, size, options.fit_intercept, keep_tiny)
    if coordinates.scale is not None and (options.solver == "newton-cg" or size > WIDE):
        raise InputError(
            "A column's values are beyond 1e100 or within 1e-100 of each other, which is too "
            "extreme for this many parameters or for Newton-CG. Rescale it."
        )
    if count > 1:
        coordinates = coordinates.for_classes(count, own_coefficients=options.l1 > 0)
    objective = Objective(
        FAMILIES[options.family],
        source,
        coordinates,
        weight_scale=1 / weighting.mean,
        saturated=response.saturated_loss / weighting.unit,
        hessian_cost=_hessian_cost(source, pilot.X, coordinates.shift, count),
        information=response.information * weighting.n_present / source.n_rows,
    )
    null = np.zeros((count, size))
    null[:, 0] = centre
    return FitProblem(
        with_penalty(objective, options, weighting.n_present), options,
        null.ravel()[coordinates.free], terms, response, weighting, clusters,
        isinstance(design.sparse, Csr), data.n_dropped,
        pilot.offset is not None, weighting.is_given,
    )  # fmt: skip
