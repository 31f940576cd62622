"""Learn from batches that are each seen once, by implicit second-order SGD.

A step minimises the new batch's loss plus a quadratic that stands for all the earlier ones. So the
learning rate is the inverse of their summed Hessians, and needs no tuning or scaled columns.
"""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle._pickles import restore
from fastmle.api.model import Model, fitted_of
from fastmle.data.readers.sparse import is_sparse
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.opened import open_data
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.roles import Role
from fastmle.data.terms.terms import Terms
from fastmle.estimators.past import PastBatches, WithPast, replaced, rough
from fastmle.estimators.row_order import history_of, require_mixed
from fastmle.families import FAMILIES
from fastmle.fitting.options import Options
from fastmle.fitting.plan import MOST_FOR_PAST_HESSIAN, plan
from fastmle.fitting.prepare import Prepared, count_parameters, prepare_batch
from fastmle.fitting.problem import FitProblem, build_problem, choose_coordinates
from fastmle.fitting.recording import new_model
from fastmle.fitting.solve import solve
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.objective import Objective
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.request import Sums
from fastmle.solvers.protocol import Start
from fastmle.solvers.warm_start import weak_ridge
from fastmle.support.checks import require_known_version

_STATE_VERSION = 2
_MOST_SOLVES = 20  # A batch is solved again while its ridge weakens. One solve is usual.
# A first batch is searched for the column that y came from. A few rows may match one by chance.
_FEWEST_TO_SEARCH = 50
# With fewer columns, a step on them all costs less than choosing some.
_FEWEST_TO_NARROW = 4 * MOST_FOR_PAST_HESSIAN


def _middles(rows: np.ndarray) -> np.ndarray:
    """Average each column's middle half. This resists outliers as a median does, but is not a cell
    of the data."""
    quarter = len(rows) // 4
    return np.asarray(np.sort(rows, axis=0)[quarter : len(rows) - quarter].mean(axis=0))


@dataclass(frozen=True)
class Stream:
    """What is kept between batches. `model` is the latest, and `origin` any fit that came first."""

    family: str
    classes: np.ndarray | None
    fit_intercept: bool
    model: Model | None = None
    origin: Model | None = None
    seen: PastBatches | None = None
    shift: np.ndarray | None = None
    n_rows: int = 0
    weight: float = 0.0
    largest_y: float = 0.0  # Rounded to a power of 2, and no more than 1.
    totals: np.ndarray | None = None  # See `require_mixed`. Version 1 had none.

    @classmethod
    def after(cls, model: Model) -> "Stream":
        record = fitted_of(model).record
        stream = cls(model.family, model.classes, record.fit_intercept, model, model)
        if model.classes is None or record.weight_type or not record.outcome_sums:
            return stream
        return replace(stream, totals=history_of(record.outcome_sums[2:]))

    @property
    def _origin_weight(self) -> float:
        """The total weight of the rows of `origin`. The oldest pickles have only `n_obs`, which
        equals it only for frequency weights."""
        if self.origin is None:
            return 0.0
        return float([*fitted_of(self.origin).record.outcome_sums, self.origin.n_obs][0])

    def __reduce__(self) -> tuple[Any, ...]:
        seen = self.seen and (self.seen.centre, self.seen.sums[:4])
        return restore, ("stream", vars(self) | {"seen": seen, "version": _STATE_VERSION})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle whose state has no version. Such a state has the keys of version 1."""
        vars(self).update(vars(stream_from_state(state | {"version": 1})))

    def _terms(self, X: Any, y: Any) -> Terms:
        if self.model:
            return fitted_of(self.model).terms
        is_searched = len(y) >= _FEWEST_TO_SEARCH and not (
            isinstance(X, np.ndarray) or is_sparse(X)
        )
        meaning = DataOptions(
            vectors={Role.Y: y} if is_searched else {},
            has_labels=self.classes is not None,
            fit_intercept=self.fit_intercept,
            penalised=True,
        )
        with ExitStack() as stack:
            return open_data(X, meaning, stack, lambda _: None).terms

    def _ridge(self, objective: Objective, streamed: PastBatches) -> np.ndarray:
        """Size a ridge to keep early fits finite, yet move no slope over half its standard error.

        A ridge that suited a skewed column's largest value would swamp the rest of that column.
        """
        # A Poisson row's curvature is its rate. Where rates are tiny, the ridge must be so too.
        unit = min(self.largest_y or 1, 1)
        ridge = unit * weak_ridge(objective, streamed.sums.extent) / objective.weight_scale
        if objective.has_constant_hessian:
            return ridge
        information = unit * streamed.curvatures / objective.weight_scale
        most = np.sqrt(information) / np.abs(2 * streamed.centre)
        most[:: objective.coordinates.width] = np.inf
        return np.where(most > 0, np.minimum(ridge, most), ridge)

    def _anchor(
        self, objective: Objective, streamed: Sums, ridge: np.ndarray, columns: np.ndarray | None
    ) -> PastBatches:
        """Return a quadratic for the ridge, and for the rows of any fit that came first.

        That fit kept no Hessian, so its rows are taken to be like those that have come since.
        """
        coordinates, origin, size = objective.coordinates, self.origin, objective.coordinates.size
        gram = np.diag(ridge) if streamed.gram.ndim == 2 else ridge
        if origin is None:
            return PastBatches(np.zeros(size), Sums(0.0, np.zeros(size), gram, streamed.extent))
        centre = coordinates.centre(fitted_of(origin).full_params(columns))
        record = fitted_of(origin).record
        # At that fit's optimum, the gradient of its loss balanced that of its penalty.
        sizes = np.tile(np.arange(coordinates.width) > 0, coordinates.n_predictors)
        weight = self._origin_weight
        gradient = -weight * sizes * (record.l2 * centre + record.l1 * np.sign(centre))
        gram = gram + weight / self.weight * streamed.gram
        unit = weight / origin.n_obs if record.weight_type == "sampling" else 1.0
        sums = Sums(unit * origin.deviance / 2, gradient, gram, streamed.extent)
        return PastBatches(coordinates.against_reference(centre), sums)

    def _problem(
        self, data: Prepared, options: Options, n_obs: float, is_wide: bool
    ) -> tuple[FitProblem, WithPast]:
        """The batch's own problem, and its objective with the earlier batches added."""
        shift = choose_coordinates(data, options).shift if self.shift is None else self.shift
        coordinates = Coordinates(shift, np.arange(not self.fit_intercept, len(shift) + 1))
        problem = build_problem(data, options, coordinates=coordinates)
        own, scale = problem.objective, self.n_rows / self.weight
        return problem, WithPast(
            own.family,
            own.source,
            own.coordinates,
            replace(own.penalty, l1=options.l1, l2=options.l2).times(
                n_obs * self.n_rows / self.weight
            ),
            scale,
            diagonal_only=is_wide or own.size > MOST_FOR_PAST_HESSIAN,
            past=(self.seen,) if self.seen else (),
        )

    @np.errstate(all="ignore")
    def step(self, X: Any, y: Any, weights: Any, strengths: Any, unseen: str) -> "Stream":
        """Learn from one more batch. `strengths` gives l1 and l2 from the total weight."""
        family = FAMILIES[self.family]
        data = prepare_batch(
            X, y, weights, family, self._terms(X, y), self.classes, self.shift, unseen
        )
        counted = replace(
            self,
            n_rows=self.n_rows + data.source.n_rows,
            weight=self.weight + data.weighting.total,
            largest_y=max(self.largest_y, float(data.source.total(lambda rows: rows.y.max(), max))),
        )
        with single_threaded_blas():
            options = counted.options(strengths)
            if (columns := self._columns_to_move(data, options, counted.n_obs)) is None:
                return counted.solved(data, options)
            return counted.solved_on(columns, data, options)

    @property
    def n_obs(self) -> float:
        return self.weight + self._origin_weight

    def options(self, strengths: Any) -> Options:
        (l1, l2), family = strengths(self.n_obs), FAMILIES[self.family]
        return Options(
            family=family, fit_intercept=self.fit_intercept, l1=l1, l2=l2, is_online=True
        )

    def _columns_to_move(self, data: Prepared, options: Options, n_obs: float) -> np.ndarray | None:
        """The columns that a sparse batch can change, if they are few.

        The past is a diagonal, so a column that the batch lacks is still at its optimum, unless the
        summed penalty has changed.
        """
        design = data.source.example
        if not design.sparse or data.source.n_parts > 1 or design.n_columns < _FEWEST_TO_NARROW:
            return None
        is_moved = design.has_entries()
        if self.model:
            last = fitted_of(self.model)
            before = last.n_obs * np.array([last.record.l1, last.record.l2])
            if not np.allclose(n_obs * np.array([options.l1, options.l2]), before, 1e-9, 0):
                is_moved |= np.atleast_2d(last.coef).any(axis=0)
        columns = np.flatnonzero(is_moved)
        return columns if 0 < len(columns) < design.n_columns / 2 else None

    def solved_on(self, columns: np.ndarray, data: Prepared, options: Options) -> "Stream":
        """Run `solved` on `columns` alone, in a time that hardly depends on the other columns."""
        width, count = data.source.example.n_columns + 1, data.response.n_predictors
        places = (np.append(0, columns + 1) + width * np.arange(count)[:, None]).ravel()
        shift = choose_coordinates(data, options).shift if self.shift is None else self.shift
        narrow = replace(self, seen=self.seen and self.seen.at(places), shift=shift[columns])
        found = narrow.solved(data, options, columns)
        assert found.model is not None
        assert found.seen is not None
        assert found.shift is not None
        fitted, n_intercepts = fitted_of(found.model), int(self.fit_intercept)
        params = np.zeros((*fitted.params.shape[:-1], width - 1 + n_intercepts))
        if self.model:
            params[...] = fitted_of(self.model).params
        params[..., np.r_[:n_intercepts, n_intercepts + columns]] = fitted.params
        return replace(
            found,
            model=Model(replace(fitted, params=params)),
            seen=(self.seen or PastBatches.none(count * width)).updated(places, found.seen),
            shift=replaced(shift, columns, found.shift) if len(data.pilot.X.T) else shift,
        )

    def without_cells(self, data: Prepared) -> "Stream":
        """Disguise the medians and extremes that a step leaves: a pickle must hold no data values.

        The shift becomes a running mean, because a batch may be a single row.
        """
        assert self.seen is not None
        assert self.shift is not None
        move, places = np.zeros(len(self.shift)), data.source.example.places
        if self.fit_intercept:
            share = data.source.n_rows / self.n_rows
            move[places] = share * (_middles(data.pilot.X) - self.shift[places])
        return replace(
            self,
            seen=self.seen.shifted(move).with_rough_extent(len(move) + 1),
            shift=self.shift + move,
            largest_y=float(rough(min(self.largest_y, 1.0))),
        )

    def _totals_with(self, data: Prepared, drift: np.ndarray) -> np.ndarray | None:
        if self.family == "linear":  # Its loss is a quadratic, so no order of rows is worse.
            return None
        assert isinstance(data.source, LocalSource)
        y, weights = data.source.vectors["y"], data.source.weights
        return require_mixed(
            self.totals,
            np.asarray(y if weights is None else y[weights > 0], np.float64),
            0 if self.classes is None else len(self.classes),
            drift,
        )

    def solved(
        self, whole: Prepared, options: Options, columns: np.ndarray | None = None
    ) -> "Stream":
        """Return the stream after this batch. If `columns` are given, the stream and its model's
        parameters have only those."""
        data = whole if columns is None else replace(whole, source=whole.source.select(columns))
        n_obs, family = self.n_obs, options.family
        problem, objective = self._problem(data, options, n_obs, is_wide=columns is not None)
        coordinates = objective.coordinates
        start = (
            coordinates.centre(fitted_of(self.model).full_params(columns))
            if self.model
            else np.zeros(coordinates.size)
        )
        params = coordinates.against_reference(start)[coordinates.free]

        seen = PastBatches(coordinates.padded(params), objective.sums(params, hessian=True))
        if not math.isfinite(seen.sums.loss):
            objective.source.explain_non_finite()
        earlier, ridge = self.seen or seen, self._ridge(objective, seen)
        for _ in range(_MOST_SOLVES):
            past = *objective.past, self._anchor(objective, seen.sums, ridge, columns)
            problem = replace(problem, objective=replace(objective, past=past))
            chosen = plan(problem)
            solution = solve(problem, chosen, Start(params))
            params = solution.outcome.params
            seen = PastBatches(coordinates.padded(params), objective.sums(params, hessian=True))
            used, ridge = ridge, np.minimum(ridge, self._ridge(objective, seen))
            if (ridge > used / 2).all():
                break

        totals = self._totals_with(data, earlier.drift(seen.centre, coordinates.width))
        variance = 2 * max(seen.sums.loss, 0.0) / self.weight
        sigma = math.sqrt(variance) if family.dispersion.is_variance else None
        unknown = dict.fromkeys(["_loglik", "deviance", "null_deviance"], math.nan)
        fitted = new_model(
            replace(problem, data=whole),
            chosen,
            solution,
            n_obs=n_obs,
            _df_resid=n_obs - count_parameters(whole.terms, whole.response, options),
            _sigma=sigma,
            _sigma_unbiased=sigma,
            _dispersion=1.0 if sigma is None else variance,
            converged=False,
            n_passes=1.0,
            history=(),
            aliased=(),
            separated=(),
            uncertainty=None,
            **unknown,  # type: ignore[arg-type]
        )
        return replace(
            self, model=Model(fitted), seen=seen, shift=coordinates.shift, totals=totals
        ).without_cells(data)


def stream_from_state(state: Mapping[str, Any]) -> Stream:
    fields = dict(state)
    require_known_version("This estimator", fields.pop("version"), _STATE_VERSION)
    if seen := fields["seen"]:
        fields["seen"] = PastBatches(seen[0], Sums(*seen[1]))
    return Stream(**fields)
