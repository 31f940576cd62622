"""The three ways in which a method reads rows: each one, those given, or those of the fit."""

from dataclasses import replace
from typing import Any, TypedDict, Unpack

from fastmle.data.formula.calls import columns_of
from fastmle.data.terms.roles import Beside, Role
from fastmle.data.terms.screening import Screen
from fastmle.expression.syntax import Node
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, Proviso, new_data
from fastmle.model.sample import (
    fitted_rows_for,
    has_precisions,
    own_extras,
    own_outcome,
    own_weights,
)


class RowOptions(TypedDict, total=False):
    """The options of every method that takes X."""

    offset: Any
    exposure: Any
    missing: str
    unseen: str


def without_offsets(model: Fitted, X: Any, **options: Unpack[RowOptions]) -> NewData:
    """Read X with no offset or exposure, so that it need not have their columns."""
    return new_data(model, X, **options | {"offset": 0, "exposure": 1})


def with_outcome(data: NewData, y: Any, needs_extras: bool = True) -> NewData:
    """Add y, by default the fit's outcome, and any other columns that its density reads."""
    data = replace(data, extras=own_extras(data.model) if needs_extras else {})
    if y is None:
        return replace(data, y=own_outcome(data.model))
    formula = data.model.terms.recipe.parsed
    if not formula or formula.uncensored.op == "column":
        return replace(data, y=y)
    # The outcome is then read too, to see that y is not the raw column behind it.
    is_readable = all(map(data.has_column, columns_of(formula.uncensored)))
    return replace(data, y=y, watched=[formula.uncensored] * is_readable)


def with_weights(data: NewData, weights: Any) -> NewData:
    """Add the rows' weights. By default they are read as the fit's weights or trials were."""
    weights = own_weights(data.model, data.has_column) if weights is None else weights
    return replace(data, weights=weights)


def with_precisions(data: NewData, weights: Any) -> NewData:
    """Add the weights if they set a new y's spread. After an unweighted fit they are precisions."""
    model = data.model
    is_plain = model.record.weight_type is None and model.family.dispersion.is_estimated
    return with_weights(data, weights) if is_plain or has_precisions(model) else data


def given_rows(
    model: Fitted, X: Any, where: Any, skips_nan: bool = True, **options: Unpack[RowOptions]
) -> NewData:
    """Select the rows of X that meet `where`, less the incomplete ones if the fit dropped those.

    Without `skips_nan`, missing="nan" keeps an incomplete row, for a missing result in its place.
    """
    data, sample, effects = new_data(model, X, **options), model.record.sample, model.effects
    is_asked = skips_nan and data.missing == "nan"
    follows_fit = options.get("missing") is None
    vectors: list[Beside] = [Role.Y, Role.WEIGHTS, Role.OFFSET, Role.EXPOSURE, Role.WHERE]
    vectors += [*(model.by_level.keys if model.by_level else ()), *own_extras(model)]
    vectors += model.strata.keys if model.strata else ()
    screen = Screen(
        predictors=is_asked or (follows_fit and sample.missing == "drop"),
        vectors=vectors if is_asked or (follows_fit and sample.drops) else (),
    )
    has_removed = bool(effects and effects.n_singletons + effects.n_decided)
    proviso = Proviso(skips_removed=True) if has_removed and data.unseen == "raise" else None
    return replace(data, where=None if where is True else where, screen=screen, proviso=proviso)


def fitted_rows(data: NewData, where: Any) -> NewData:
    """Narrow some `given_rows` to those that the fit would keep."""
    assert data.screen is not None
    passed = {name for name in ("y", "weights") if getattr(data, name) is not None}
    found = fitted_rows_for(data.model, data.has_column, where, {*passed, "offset", "exposure"})
    # The vectors that the calling method reads follow that method's rule for missing values.
    read = {
        given
        for given in (data.y, data.weights, *data.extras.values())
        if isinstance(given, str | Node)
    }
    others = [node for node in found.required if not {node, node.value} & read]
    proviso = data.proviso
    if found.unknown:
        proviso = (proviso or Proviso())._replace(unknown=found.unknown)
    screen = replace(data.screen, others=others)
    return replace(data, where=found.where, screen=screen, proviso=proviso)
