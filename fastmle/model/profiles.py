"""Made-up rows that vary one column and hold the others at typical values, for drawing a term."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmle.data.formula.evaluation import columns_of
from fastmle.data.terms.spans import Span
from fastmle.errors import InputError, collecting
from fastmle.model.dummies import OTHER
from fastmle.model.record import refuse_absorbed
from fastmle.model.variables import levels_by_column, require_column

if TYPE_CHECKING:
    from fastmle.model.model import Model

_N_POINTS, _MOST_LEVELS, _MOST_CURVES = 200, 200, 8


class Profile(NamedTuple):
    label: str | None
    mean: np.ndarray
    band: np.ndarray | None


def _partner(model: "Model", column: str, levels: dict[str, tuple[Any, ...]]) -> str | None:
    """A category with few levels that shares a term with the column."""
    for term in model._terms.terms:
        used = [n for v in term.variables for n in columns_of(model._terms.recipe.node(v))]
        if column in used and hasattr(term, "parts"):
            for other in used:
                if other != column and 0 < len(levels.get(other, ())) <= _MOST_CURVES:
                    return other
    return None


def profiles(
    model: "Model", name: str, by: str | None, at: Any, values: Any, level: float
) -> tuple[str, Any, bool, list[Profile]]:
    """The column, its values, whether those are levels, and a curve for each level of `by`."""
    refuse_absorbed(model, "plot.term")
    terms, levels, spans = model._terms, levels_by_column(model), model._record.spans
    column, held = (
        require_column(model, name),
        {require_column(model, k): v for k, v in (at or {}).items()},
    )
    if values is None and column in levels:
        values = levels[column]
        if len(values) > _MOST_LEVELS:
            raise InputError(
                f"Over {_MOST_LEVELS} levels cannot be read. Choose some with values=."
            )
    elif values is None:
        if not (span := spans.get(column, Span())).low <= span.high:
            raise InputError(f"The model holds no range for {column!r}. Pass values=.")
        values = span.values(np.linspace(span.low, span.high, _N_POINTS))
    by = _partner(model, column, levels) if by is None else require_column(model, by)
    if by is not None and by not in levels:
        raise InputError(f"by={by!r} is no category. To hold a number at a value, pass at=.")

    row = {n: OTHER if span.is_text else span.values(span.typical) for n, span in spans.items()}
    row = dict.fromkeys(terms.columns, 0.0) | row | {n: its[0] for n, its in levels.items()} | held
    curves = []
    for its in [None] if by is None or by in held else levels[by]:
        given = row | ({} if by is None or by in held else {by: its})
        X = {n: np.repeat(np.array([v]), len(values)) for n, v in given.items()} | {column: values}
        options: Any = {"offset": 0, "exposure": 1, "missing": "nan", "unseen": "zero"}
        label = None if by is None or by in held else f"{by} = {its}"
        with collecting():  # Made-up rows may well fall in an empty cell.
            mean = model._family.mean(model.linear_predictor(X, **options))
            has_band = model._uncertainty is not None and mean.ndim == 1
            band = model.interval(X, level, **options) if has_band else None
        if mean.ndim == 1:
            curves.append(Profile(label, mean, band))
        else:
            for k, its_mean in zip(np.asarray(model.classes).tolist(), mean.T, strict=True):
                curves.append(Profile(", ".join(filter(None, [str(k), label])), its_mean, None))
    return column, values, column in levels, curves
