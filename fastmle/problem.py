"""Turn checked data and options into an Objective, and a place to start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.coordinates import Coordinates
from fastmle.data.arrays import as_numeric_vector, as_vector
from fastmle.data.inputs import open_for_fit
from fastmle.data.labels import number_clusters
from fastmle.data.source import MemorySource
from fastmle.data.weights import Weighting, describe_weights
from fastmle.errors import InputError
from fastmle.families import FAMILIES, Response
from fastmle.kernels.block import Block, Design
from fastmle.objective import Objective
from fastmle.options import MOST_PARAMETERS, Options

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Problem:
    objective: Objective
    null: np.ndarray  # Parameters that use no column.
    columns: Sequence[str]
    named: bool
    response: Response
    weighting: Weighting
    n_clusters: int | None

    @property
    def has_offset(self) -> bool:
        return self.objective.source.block.offset is not None

    @property
    def has_intercept(self) -> bool:
        return self.objective.size > len(self.columns)

    @property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.has_intercept + tuple(self.columns)

    def without_columns(self) -> Objective:
        objective, free = self.objective, self.objective.coordinates.free
        coordinates = Coordinates(np.zeros(0), free[free == 0])
        source = objective.source.without_columns()
        return replace(
            objective, source=source, coordinates=coordinates, ridge=0.0, hessian_cost=1.0
        )


def _hessian_cost(pilot: np.ndarray, shift: np.ndarray, n_rows: int) -> float:
    """Fitted to measurements. It depends on the data alone, so that results repeat."""
    size = len(shift) + 1
    if n_rows * size * size < 5e6:  # Python's overhead is most of either pass.
        return 1.0
    active = 1 + np.count_nonzero((pilot != shift).any(axis=0))  # The Gram tile skips the rest.
    return float(1.4 + active**2 / (32 * size))


def pose(
    X: Any, y: Any, weights: Any, offset: Any, cluster: Any, positive: Any, options: Options
) -> Problem:
    family = FAMILIES[options.family]
    X, columns, named = open_for_fit(X)
    n_rows, n_parameters = len(X), len(columns) + options.fit_intercept
    if n_parameters == 0:
        raise InputError("X has no columns and fit_intercept=False, so there is nothing to fit.")
    if n_parameters > MOST_PARAMETERS:
        raise InputError(
            f"X has {len(columns):,} columns, and the limit is {MOST_PARAMETERS:,} parameters. "
            "Use fewer columns, or transpose X if its rows are variables."
        )
    if options.fit_intercept and INTERCEPT in columns:
        raise InputError(
            f"X has a column called {INTERCEPT!r}. Drop it, or pass fit_intercept=False."
        )

    y = as_vector(y, "y", n_rows)
    weights = as_numeric_vector(weights, "weights", n_rows)
    offset = as_numeric_vector(offset, "offset", n_rows)
    weighting = describe_weights(weights, options.weight_type, n_rows)
    response = family.read(y, weights, weighting, positive)
    n_clusters = None
    if cluster is not None:
        cluster, n_clusters = number_clusters(as_vector(cluster, "cluster", n_rows), weights)
        if n_clusters < 2:
            raise InputError("`cluster` has only one cluster. Clustered errors need many.")
    block = Block(Design(X), response.values, weights, offset, cluster)
    source = MemorySource(block, columns if named else ())

    pilot = source.pilot()
    typical = pilot.design.X.astype(np.float64)
    assert pilot.y is not None
    centre = pilot.y.mean(dtype=np.float64) if response.null_eta is None else response.null_eta
    centre -= 0.0 if pilot.offset is None else pilot.offset.mean(dtype=np.float64)
    if not np.isfinite(centre + typical.sum()):
        source.explain_non_finite()
    coordinates = Coordinates.choose(typical, options.fit_intercept, options.l2 > 0)
    objective = Objective(
        family,
        source,
        coordinates,
        ridge=options.l2 * weighting.n_present,
        weight_scale=1 / weighting.mean,
        saturated=response.saturated_loss / weighting.unit,
        hessian_cost=_hessian_cost(typical, coordinates.shift, n_rows),
        information=response.information * weighting.n_present / n_rows,
    )
    null = np.where(coordinates.free == 0, centre, 0.0)
    return Problem(objective, null, columns, named, response, weighting, n_clusters)
