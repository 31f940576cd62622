"""Turn checked data and options into an Objective, and a place to start."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.coordinates import Coordinates
from fastmle.data.labels import Clusters, number_clusters
from fastmle.data.layout import INTERCEPT, Layout, require_distinct
from fastmle.data.opening import Data
from fastmle.data.weights import Weighting, describe_weights
from fastmle.errors import InputError
from fastmle.families import FAMILIES, Response
from fastmle.kernels.design import Csr, Design
from fastmle.objective import Objective
from fastmle.options import WIDE, Options


@dataclass(frozen=True)
class Problem:
    objective: Objective
    null: np.ndarray  # Parameters that use no column.
    layout: Layout
    response: Response
    weighting: Weighting
    clusters: Clusters | None
    is_csr: bool
    n_dropped: int

    @property
    def has_offset(self) -> bool:
        return self.objective.source.offset is not None

    @property
    def has_intercept(self) -> bool:
        return self.objective.size > len(self.layout.names)

    @property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.has_intercept + self.layout.names

    def without_columns(self) -> Objective:
        objective, free = self.objective, self.objective.coordinates.free
        coordinates = Coordinates(np.zeros(0), free[free == 0])
        source = objective.source.without_columns()
        return replace(
            objective, source=source, coordinates=coordinates, ridge=0.0, hessian_cost=1.0
        )


def _hessian_cost(design: Design, n_active: int, n_rows: int) -> float:
    """Fitted to measurements. It depends on the data alone, so that results repeat.

    The Gram tile skips dense columns that are all zero, which leaves about `n_active`.
    """
    size, entries, n_dense = design.n_columns + 1, design.entries_per_row, len(design.places) + 1
    if n_rows * size * size < 5e6:  # Python's overhead is most of either pass.
        return 1.0
    hessian = n_active**2 / 32 + 2 * entries * (n_dense + entries / 2) + size**3 / (16 * n_rows)
    return 1.4 + hessian / (n_dense + (16 + 4 * entries if entries else 0))


def pose(data: Data, positive: Any, options: Options) -> Problem:
    family, layout, source = FAMILIES[options.family], data.layout, data.source
    if not layout.names and not options.fit_intercept:
        raise InputError("X has no columns and fit_intercept=False, so there is nothing to fit.")
    if layout.named:
        remedy = f"Rename it or, for {INTERCEPT!r}, drop it or pass fit_intercept=False."
        require_distinct((INTERCEPT,) * options.fit_intercept + layout.names, remedy)

    weighting = describe_weights(source.weights, options.weight_type, source.n_rows)
    response = family.read(source.y, source.weights, weighting, positive)
    classes = response.classes
    if (
        data.is_text
        and classes is not None
        and classes.dtype.kind == "f"
        and not (classes % 1).any()
    ):
        response = replace(response, classes=classes.astype(np.int64))
    clusters = None if source.cluster is None else number_clusters(source.cluster, source.weights)
    if clusters and clusters.n_present < 2:
        raise InputError("`cluster` has only one cluster. Clustered errors need many.")
    source = replace(source, y=response.values, cluster=clusters and clusters.codes)

    pilot, design = source.pilot(), source.design(0)
    centre = pilot.y.mean(dtype=np.float64) if response.null_eta is None else response.null_eta
    centre -= 0.0 if pilot.offset is None else pilot.offset.mean(dtype=np.float64)
    if not np.isfinite(centre + pilot.X.sum()):
        source.explain_non_finite()
    size, penalised = design.n_columns + 1, options.l2 > 0
    coordinates = Coordinates.choose(pilot.X, design.places, size, options.fit_intercept, penalised)
    if coordinates.scale is not None and (options.solver == "newton-cg" or size > WIDE):
        raise InputError(
            "A column's values are beyond 1e100 or within 1e-100 of each other, which is too "
            "extreme for this many parameters or for Newton-CG. Rescale it."
        )
    n_active = 1 + int(np.count_nonzero((coordinates.shift[design.places] != pilot.X).any(axis=0)))
    objective = Objective(
        family,
        source,
        coordinates,
        ridge=options.l2 * weighting.n_present,
        weight_scale=1 / weighting.mean,
        saturated=response.saturated_loss / weighting.unit,
        hessian_cost=_hessian_cost(design, n_active, source.n_rows),
        information=response.information * weighting.n_present / source.n_rows,
    )
    null, is_csr = np.where(coordinates.free == 0, centre, 0.0), isinstance(design.sparse, Csr)
    return Problem(objective, null, layout, response, weighting, clusters, is_csr, data.n_dropped)
