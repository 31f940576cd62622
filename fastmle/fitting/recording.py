"""What a Model records of its fit: the options, and the sample that it stands on."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.roles import Role, name_of
from fastmle.data.terms.spans import Span, is_zero_or_one
from fastmle.families.base import Response
from fastmle.fitting.plan import Plan
from fastmle.fitting.prepare import Prepared
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import Solution
from fastmle.model.fingerprints import fingerprints
from fastmle.model.fitted import Fitted
from fastmle.model.privacy import off_the_data
from fastmle.model.record import FitRecord

_MOST_SPANS, _ROWS_APART = 1000, 15


def _spans(data: Prepared) -> dict[str, Span]:
    """The columns' ranges. Those of plain numeric columns come from the pilot rows, which costs no
    read of X."""
    terms, plain = data.terms, {}
    if terms.named and data.pilot.X.shape[1] <= _MOST_SPANS:
        ordered, places = np.sort(data.pilot.X, axis=0), data.source.example.places.tolist()
        found = zip(places, ordered[[len(ordered) // 2, 0, -1]].T.tolist(), strict=True)
        plain = {terms.plain_names[j]: Span(*figures) for j, figures in found}
    if not (spans := plain | {**data.spans}):
        return {}
    offset = terms.recipe.offset
    columns = {*terms.columns, *(offset.columns if offset else ())}
    return {name: span.blurred() for name, span in spans.items() if name in columns}


def _widths(data: Prepared, size: int) -> list[float]:
    """Rough ranges of the columns, from a few rows."""
    widths, rows = [0.0] * size, data.pilot.X[::_ROWS_APART].T.tolist()
    for place, values in zip(data.source.example.places.tolist(), rows, strict=True):
        widths[place] = max(values) - min(values)
    return widths


def _flags(data: Prepared) -> list[str] | None:
    """Name the 0/1 columns. A CSR X gives None, as the pilot rows hold only dense columns."""
    if data.source.example.is_csr:
        return None
    X, names, places = data.pilot.X, data.terms.plain_names, data.source.example.places
    # The first row rules out most columns, and on so few values Python is faster than NumPy.
    likely = [j for j, value in enumerate(X[0].tolist()) if value in (0, 1)]
    are_flags: Any = is_zero_or_one(X[:, likely]).all(axis=0) if likely else ()
    plain = (names[places[j]] for j in compress(likely, are_flags))
    return sorted({*plain, *(name for name, span in data.spans.items() if span.is_flag)})


def columns_record(data: Prepared) -> dict[str, Any]:
    """What a record holds of the columns' values."""
    return {"spans": _spans(data), "flags": _flags(data)}


def outcome_sums(weighting: Weighting, response: Response) -> list[float]:
    return [weighting.total, response.mean, *map(float, response.totals)]


def new_model(
    problem: FitProblem,
    plan: Plan,
    solution: Solution,
    concerns: Sequence[Warning] = (),
    notes: Sequence[str] = (),
    **figures: Any,
) -> Fitted:
    """Assemble a `Fitted`. The `figures` are those of its fields that take all the rows to know."""
    options, data = problem.options, problem.data
    is_weighted = data.weighting.is_given and not options.is_online
    record = FitRecord(
        family_options=problem.objective.family.options,
        fit_intercept=problem.has_intercept,
        has_offset=Role.OFFSET in data.given or bool(data.terms.recipe.offsets),
        has_exposure=Role.EXPOSURE in data.given,
        firth=bool(options.firth),
        weight_type=data.weighting.kind if is_weighted else None,
        sample=options.sample._replace(n_rows=data.weighting.n_present),
        l1=float(options.l1),
        l2=float(options.l2),
        standardize=bool(options.standardize),
        constraints=options.constraints.plain,
        solver=plan.name,
        warnings=tuple(map(str, concerns)),
        notes=tuple(notes),
        **columns_record(data),
        outcome_sums=outcome_sums(data.weighting, data.response),
        fingerprints=fingerprints(data.pilot, data.terms),
        clustered_by=dict(
            zip(
                map(name_of, data.units.clusters),
                data.clusters.counts if data.clusters else (),
                strict=False,
            )
        ),
        design=data.rule.facts,
        why_no_cov=plan.why_no_cov,
    )
    if errors := figures.get("uncertainty"):
        figures["uncertainty"] = off_the_data(errors, _widths(data, len(errors.shift)))
    return Fitted(
        family_name=options.family.name,
        names=problem.names,
        params=problem.reported(solution.params),
        classes=data.response.classes,
        n_dropped=data.n_dropped,
        terms=data.terms,
        record=record,
        **figures,
    )
