"""Turn prepared data and the options of one solve into an Objective."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.sources.source import Meter, Source
from fastmle.errors import InputError
from fastmle.families import Family
from fastmle.fitting.columns import grains
from fastmle.fitting.options import WIDE, Options
from fastmle.fitting.prepare import Prepared
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.limits import Limits
from fastmle.objective.objective import Objective
from fastmle.objective.penalty import Penalty
from fastmle.objective.thresholds import Barrier, Halves
from fastmle.passes.design import Design


@dataclass(frozen=True)
class FitProblem:
    objective: Objective
    options: Options
    data: Prepared

    @property
    def has_intercept(self) -> bool:
        return bool(self.options.fit_intercept)

    @property
    def thresholds(self) -> tuple[str, ...]:
        return self.options.family.threshold_names(self.data.response.classes)

    @property
    def names(self) -> tuple[str, ...]:
        return self.data.terms.parameter_names(self.has_intercept, self.thresholds)

    @property
    def unit(self) -> float:
        """What the objective's values are multiplied by, to be in the caller's units."""
        return self.data.weighting.unit * self.objective.family.loss_unit

    def with_family(self, family: Family) -> "FitProblem":
        return replace(self, objective=replace(self.objective, family=family))

    @property
    def places(self) -> np.ndarray:
        """The places of a Model's parameters, among the centred ones. One row for each class, or
        just one."""
        coordinates = self.objective.coordinates
        if coordinates.edges:
            return self.data.terms.parameter_places(self.has_intercept)[None]
        if count := coordinates.n_steps:
            return np.r_[coordinates.intercepts, 1 : coordinates.width - count][None]
        return coordinates.by_predictor(np.arange(coordinates.size))[
            :, int(not self.has_intercept) :
        ]

    def signed(self, values: np.ndarray) -> np.ndarray:
        """Flip the last axis to or from a Model's signs. A threshold is minus an intercept."""
        if not (count := len(self.thresholds)):
            return values
        return values * np.where(np.arange(values.shape[-1]) < count, -1.0, 1.0)

    def reported(self, params: np.ndarray) -> np.ndarray:
        """Arrange uncentred parameters as in a Model. With a penalty no class is the reference."""
        coordinates = self.objective.coordinates
        rows = coordinates.by_predictor(params).copy()
        if self.options.penalised and len(rows) > 1:
            rows[:, coordinates.tied] -= rows[:, coordinates.tied].mean(axis=0)
        rows = self.signed(rows.ravel()[self.places])
        return np.ascontiguousarray(rows if len(rows) > 1 else rows[0])

    def names_at(self, places: Sequence[int]) -> list[str]:
        if not len(places):
            return []
        coordinates = self.objective.coordinates
        wanted = np.isin(
            self.places[0], np.mod(places, coordinates.width) if coordinates.has_classes else places
        )
        names = self.names
        return [names[j] for j in np.flatnonzero(wanted)]

    def without_columns(self) -> tuple[Objective, np.ndarray]:
        """The objective with only intercepts, and which of the parameters are left."""
        objective = self.objective
        coordinates, kept = objective.coordinates.select(objective.coordinates.intercepts[1:] - 1)
        return replace(
            objective,
            source=objective.source.without_columns(),
            coordinates=replace(coordinates, scale=None, whitening=None),
            penalty=Penalty(),
            roughness=(),
            limits=None,
            grains=None,
            hessian_cost=1.0,
        ), kept


def _count_active(design: Design, pilot: np.ndarray, shift: np.ndarray) -> int:
    return 1 + int(np.count_nonzero((shift[design.places] != pilot).any(axis=0)))


def _may_narrow(source: Source, pilot: np.ndarray, shift: np.ndarray) -> bool:
    """Test whether float32 pays. It does where the Gram matrix is much of a pass: with dense
    columns, but not dummies."""
    if (design := source.example).sparse or source.n_rows < 50_000 or design.n_columns < 12:
        return False
    return _count_active(design, pilot, shift) > 0.75 * design.n_columns


def _hessian_cost(source: Source, pilot: np.ndarray, shift: np.ndarray, n_predictors: int) -> float:
    """The time of a pass with a Hessian over that of one without, from counts of their operations.

    It is not timed, because results must repeat. It only steers when Newton takes a Hessian, so it
    may be rough: compare it with the ratio in bench/bench_kernels.py. The Gram tile skips dense
    columns that are all zero, which leaves about `n_active`.
    """
    design, n_rows = source.example, source.n_rows
    size, entries, n_dense = design.n_columns + 1, design.entries_per_row, len(design.places) + 1
    if n_rows * (size * n_predictors) ** 2 < 5e6:  # Python's overhead is most of either pass.
        return 1.0
    # On Dask, the scheduler's overhead is most of either pass.
    if source.is_remote and size * n_predictors <= 200:
        return 1.0
    hessian = (
        _count_active(design, pilot, shift) ** 2 / 32
        + 2 * entries * (n_dense + entries / 2)
        + size**3 / (16 * n_rows)
    )
    cost = 1.4 + hessian / (n_dense + (16 + 4 * entries if entries else 0))
    return cost * max(1.0, (n_predictors - 1) / 2)  # A Gram matrix for each pair of classes.


def _standard_deviations(objective: Objective) -> np.ndarray:
    """The standard deviations of the columns, by the rows' weights and with no correction for small
    samples."""
    coordinates = objective.coordinates
    every = replace(coordinates.single(), free=np.arange(coordinates.width))
    plain = replace(objective, source=objective.source.without_repeats())
    plain = plain.least_squares(every).with_diagonal()
    point = plain.evaluate(np.zeros(coordinates.width), hessian=True)
    squares = plain.diagonal(point).squares[0]
    sizes = np.sqrt(squares / squares[0]) / (1 if coordinates.scale is None else coordinates.scale)
    # A constant column adds nothing to an intercept, so any penalty holds it at 0.
    assert point.curvature is not None
    is_idle = (squares == 0) & (0 in coordinates.columns[:1] or point.curvature.extent == 0)
    return np.where(is_idle, 1.0, sizes)[1:]


def require_ordinary_scales(coordinates: Coordinates) -> None:
    if coordinates.scale is not None:
        raise InputError(
            "A column's values are beyond 1e100 or within 1e-100 of each other, which is too "
            "extreme for this many parameters or for Newton-CG. Rescale it."
        )


def choose_coordinates(data: Prepared, options: Options) -> Coordinates:
    """Choose the coordinates of one linear predictor."""
    pilot = data.search_pilot if options.family.predictors else data.pilot
    if not math.isfinite(pilot.X.sum()):
        data.source.explain_non_finite()
    places, width = data.source.example.places, len(data.terms.names) + 1
    keep_tiny = options.penalised and not options.standardize
    has_intercept: Any = bool(options.fit_intercept)
    if (later := data.terms.later) and options.family.predictors:
        intercepts = [has_intercept, *(predictor.has_intercept for predictor in later)]
        has_intercept = np.repeat(intercepts, np.diff(data.terms.edges))
    return Coordinates.choose(pilot.X, places, width, has_intercept, keep_tiny)


def _with_thresholds(objective: Objective, totals: tuple[float, ...]) -> Objective:
    count, penalty = len(totals) - 2, objective.penalty
    return replace(
        objective,
        source=objective.source.seen_through(Halves(len(totals))),
        coordinates=objective.coordinates.with_steps(count),
        penalty=replace(
            penalty,
            sizes=np.append(penalty.sizes, np.zeros(count)),
            emphasis=np.append(penalty.emphasis, np.ones(count)),
        ),
        barrier=Barrier.of(totals) if count else None,
        may_narrow=False,
    )


def _with_limits(objective: Objective, limits: Limits) -> Objective:
    if (scale := objective.coordinates.scale) is not None:
        limits = replace(limits, lower=limits.lower / scale, upper=limits.upper / scale)
    shift = objective.coordinates.shift.copy()
    for chain in limits.chains:  # Its columns may be added together, so none is centred.
        shift[chain - 1] = 0.0
    coordinates = replace(objective.coordinates, shift=shift)
    return replace(objective, coordinates=coordinates, limits=limits.at(coordinates.free))


def build_problem(
    data: Prepared,
    options: Options,
    on_read: Callable[[int], None] | None = None,
    coordinates: Coordinates | None = None,
) -> FitProblem:
    """Build the objective of one solve. `on_read` is told how many rows it has read so far."""
    response, weighting, count = data.response, data.weighting, data.response.n_predictors
    coordinates = coordinates or choose_coordinates(data, options)
    if coordinates.width > WIDE:
        require_ordinary_scales(coordinates)
    if options.family.predictors:
        free = data.terms.parameter_places(options.fit_intercept)
        coordinates = coordinates.for_predictors(data.terms.edges, free)
    elif count > 1:
        coordinates = coordinates.for_classes(count, own_coefficients=options.l1 > 0)
    # Each solve has a source of its own, so that none shares a count or a workspace with another.
    source = replace(data.source, meter=Meter(on_read=on_read))
    objective = Objective(
        family := options.family.suited_to(response),
        source,
        coordinates,
        weight_scale=1 / weighting.mean,
        saturated=response.saturated_loss / weighting.unit,
        hessian_cost=_hessian_cost(source, data.pilot.X, coordinates.shift, count),
        information=response.information * weighting.n_present / source.n_rows,
        may_narrow=_may_narrow(source, data.pilot.X, coordinates.shift),
        grains=None if options.penalised else partial(grains, data),
    )
    if options.penalised:
        ones = np.ones(coordinates.width - 1)
        sizes = np.append(0.0, _standard_deviations(objective) if options.standardize else ones)
        emphasis = np.sqrt(np.append(1.0, options.constraints.factors(data.terms, len(ones))))
        penalty = Penalty(
            options.l1, options.l2, sizes * emphasis, emphasis, coordinates.has_classes
        ).times(weighting.n_present / family.loss_unit)
        objective = replace(objective, penalty=penalty)
    if family.threshold_names(response.classes):
        objective = _with_thresholds(objective, response.totals)
    if options.constraints.limit:
        objective = _with_limits(
            objective, options.constraints.limits(data.terms, objective.coordinates.width)
        )
    return FitProblem(objective, options, data)
