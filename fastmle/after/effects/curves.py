"""Made-up rows that vary one column and hold the others at typical values, for drawing a term."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.effects.variables import as_fitted, levels_by_column, require_column
from fastmle.after.estimates import Results, errors_of
from fastmle.after.matrices import design
from fastmle.data.formula.calls import columns_of, uncoded
from fastmle.data.formula.formula import key_of
from fastmle.data.terms.spans import Span
from fastmle.errors import InputError, collecting, listing
from fastmle.expression.levels import OTHER
from fastmle.model.fitted import Fitted
from fastmle.model.predict import interval
from fastmle.model.rows import NewData, new_data, products

_N_POINTS, _MOST_LEVELS, _MOST_CURVES = 200, 200, 8


class Profile(NamedTuple):
    of_class: Any  # None if the model has one mean.
    of_level: str | None
    mean: np.ndarray
    band: np.ndarray | None


def _partner(model: Fitted, column: str, levels: dict[str, tuple[Any, ...]]) -> str | None:
    """Find a category with few levels that shares a term with the column."""
    for term in model.terms.terms:
        used = [n for v in term.variables for n in columns_of(model.terms.recipe.node(v))]
        if column in used and hasattr(term, "parts"):
            for other in used:
                if other != column and 0 < len(levels.get(other, ())) <= _MOST_CURVES:
                    return other
    return None


def typical_row(model: Fitted) -> dict[str, Any]:
    spans, levels = model.record.spans, levels_by_column(model)
    row = {n: OTHER if span.is_text else span.values(span.typical) for n, span in spans.items()}
    return (
        dict.fromkeys(model.terms.columns, 0.0)
        | row
        | {n: own_levels[0] for n, own_levels in levels.items()}
    )


def repeated(model: Fitted, row: dict[str, Any], count: int) -> dict[str, Any]:
    return {n: as_fitted(model.terms, n, np.repeat(np.array([v]), count)) for n, v in row.items()}


def made_up_rows(model: Fitted, X: dict[str, Any]) -> NewData:
    """Read made-up rows, with no offset, and no effect for a level that the fit never met."""
    return new_data(model, X, offset=0, exposure=1, missing="nan", unseen="zero")


def _checks(model: Fitted, X: dict[str, Any]) -> np.ndarray:
    """Evaluate the fit's checks of its aliases on each row."""
    if (checks := model.alias_checks) is None:
        return np.zeros((len(next(iter(X.values()))), 1))
    scored = made_up_rows(model, X).scored(may_prune=False)
    return np.vstack([products(rows.block.design, checks) for rows, _ in scored])


def _arbitrary(model: Fitted, column: str, tables: list[dict[str, Any]]) -> np.ndarray:
    """For each curve, a mask of the points that break an aliasing, such as empty cells.

    If the held values break it alike everywhere, the curves only shift, so no point is masked.
    """
    checks = np.array([_checks(model, X) for X in tables])
    known = checks[np.isfinite(checks).all(axis=-1)]
    is_broken = (np.abs(checks) > 1).any(axis=-1) & (np.abs(known - known[:1]) > 2).any()
    if is_broken.sum() == len(known) > 0:
        raise InputError(
            f"In the fit, other columns determined {listing(model.aliased)}, so the data cannot "
            f"tell what {column!r} does while they are held. Fit again without the aliased columns."
        )
    return np.asarray(is_broken)


def refuse_strata(model: Fitted, variables: Iterable[str]) -> None:
    names = {key.name for key in model.strata.keys} if model.strata else ()
    for variable in variables:
        if (name := key_of(uncoded(model.terms.recipe.node(variable)))) in names:
            raise InputError(
                f"{name!r} is after the bar, so its levels are never compared with each other. For "
                "a ratio within one of them, use estimate."
            )


def _against_held(
    model: Fitted, X: dict[str, Any], held: dict[str, Any], level: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the ratios to the `held` row and their band, for a model that only compares rows."""
    gradients = design(made_up_rows(model, X)) - design(made_up_rows(model, held))
    logs = gradients @ model.params
    logs[np.nan_to_num(gradients)[:, np.isin(model.names, model.aliased)].any(axis=1)] = np.nan
    errors = errors_of(model, model.delta_method(), gradients, are_averages=False)
    found = Results(model, logs, errors, None, level, True).numbers()
    band = np.column_stack([found["lower"], found["upper"]]) if model.uncertainty else None
    return np.array(found["estimate"]), band


def profiles(
    model: Fitted, name: str, by: str | None, at: Any, values: Any, level: float
) -> tuple[str, Any, bool, list[Profile]]:
    """The column, its values, whether those are levels, and a curve for each level of `by`."""
    model.refuse_absorbed("plot.term")
    model = replace(model, random=None)  # The curve is that of a level whose effect is 0.
    terms, levels, spans = model.terms, levels_by_column(model), model.record.spans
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

    refuse_strata(model, [column])
    row, tables, bases = typical_row(model) | held, {}, []
    for by_level in [None] if by is None or by in held else levels[by]:
        given = row | ({} if by is None or by in held else {by: by_level})
        X = repeated(model, given, len(values)) | {column: as_fitted(terms, column, values)}
        tables[None if by is None or by in held else f"{by} = {by_level}"] = X
        bases.append(repeated(model, given, 1))
    curves = []
    with collecting():  # Made-up rows may well fall in an empty cell.
        masks = _arbitrary(model, column, [*tables.values()])
    for (label, X), base, is_arbitrary in zip(tables.items(), bases, masks, strict=True):
        with collecting():
            if model.strata:
                mean, band = _against_held(model, X, base, level)
            else:
                mean = model.family.mean((data := made_up_rows(model, X)).eta())
                has_band = model.uncertainty is not None and mean.ndim == 1
                band = interval(data, level, "mean", None) if has_band else None
        mean[is_arbitrary] = np.nan
        if band is not None:
            band[is_arbitrary] = np.nan
        if mean.ndim == 1:
            curves.append(Profile(None, label, mean, band))
        else:
            for k, of_class in zip(np.asarray(model.classes).tolist(), mean.T, strict=True):
                curves.append(Profile(k, label, of_class, None))
    return column, values, column in levels, curves
