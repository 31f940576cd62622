"""What a fit's sample means for later rows: their offset, their weights, and which of them count.

Every method that reads rows goes through these rules, so that none can forget one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.calls import checked, columns_of, uncoded
from fastmle.data.formula.formula import key_of, parse_condition
from fastmle.data.terms.roles import Extra
from fastmle.errors import InputError, listing
from fastmle.expression.column_types import BOOLEAN, NUMBER, ColumnType
from fastmle.expression.syntax import PI, Node, column_node, parse_expression
from fastmle.model.fitted import Fitted
from fastmle.support.remedies import spelt

HasColumn = Callable[[str], bool]


class Offsets(NamedTuple):
    """All that is added to a linear predictor. Any of them may be None."""

    written: Node | None  # The offset that is written in the formula.
    offset: Any
    exposure: Any


def _own_vector(role: str, name: str | None, has: HasColumn, opt_out: str) -> str:
    if name is not None and has(name):
        return name
    whence = (
        "which it does not know as a column" if name is None else f"and X lacks its column {name!r}"
    )
    raise InputError(f"The model was fitted with {role}, {whence}. {opt_out}")


def offsets_for(model: Fitted, has: HasColumn, offset: Any, exposure: Any) -> Offsets:
    """Choose the offsets of new rows. A given offset or exposure replaces the fit's, however that
    was written.

    If the fit had both, each takes the place of its own kind.
    """
    terms, record, family = model.terms, model.record, model.family
    if offset is not None and not np.array_equal(offset, 0):
        family.refuse("offset")
    if exposure is not None and "exposure" not in family.takes:
        if not np.array_equal(exposure, 1):
            family.refuse("exposure")
        exposure = None
    written = [*terms.recipe.offsets]
    had_argument = record.has_offset and (not written or terms.recipe.has_other_offset)
    needs_offset = had_argument and offset is None
    needs_exposure = record.has_exposure and exposure is None
    if offset is not None:
        needs_exposure = needs_exposure and record.has_offset
        # If the fit had `offset` beside the formula's offsets, a new nonzero one leaves those in.
        if not had_argument or np.array_equal(offset, 0):
            written = []
    if exposure is not None and not record.has_exposure:
        logs = [text for text in written if parse_expression(text).is_call("log")]
        if len(logs) == 1:
            written.remove(logs[0])
        elif offset is None and len(written) + needs_offset > 1:
            raise InputError(
                f"The model was fitted with several offsets, and {spelt('exposure')} could take "
                f"the place of any. Pass their new sum as {spelt('offset')}, or "
                f"{spelt('offset', 0)} beside {spelt('exposure')}."
            )
        elif offset is None:
            written, needs_offset = [], False
    if needs_offset:
        offset = _own_vector(
            "an offset", terms.offset, has, f"Pass {spelt('offset', ...)}, or {spelt('offset', 0)}."
        )
    if needs_exposure:
        remedy = f"Pass {spelt('exposure', ...)}, or {spelt('exposure', 1)} for a rate."
        exposure = _own_vector("an exposure", terms.exposure, has, remedy)
    recipe = terms.recipe
    if len(written) < len(recipe.offsets):
        recipe = replace(recipe, offsets=tuple(written))
    return Offsets(recipe.offset, offset, exposure)


def own_weights(model: Fitted, has: HasColumn) -> Any:
    """The fit's column of weights or its trials, or None if it had neither."""
    formula, weights = model.terms.recipe.parsed, model.record.sample.weights
    remedy = f"Pass {spelt('weights', ...)}, or {spelt('weights', 1)} to count each row once."
    if formula and formula.trials:
        for name in columns_of(formula.trials):
            _own_vector("trials", name, has, remedy)
        return formula.trials
    if isinstance(weights, float) or not model.record.weight_type:
        return weights
    return _own_vector("weights", weights, has, remedy)


def takes_precisions(model: Fitted) -> bool:
    """Whether a precision weight would divide its row's variance."""
    # A scale that has a formula of its own is the whole model of a row's spread.
    has_one_scale = model.family.name in ("normal", "student-t") and not any(
        name.startswith("log_scale~") for name in model.terms.names
    )
    return model.family.dispersion.is_estimated or has_one_scale


def has_precisions(model: Fitted) -> bool:
    """Whether a row's weight divides its variance. No other kind changes a row's distribution."""
    return model.record.weight_type == "precision" and takes_precisions(model)


def broken_aliasing(model: Fitted) -> str:
    return (
        f"in the fit, other columns determined {listing(model.aliased)}, but in this row they do "
        f"not, so the data cannot tell what to predict. Pass {spelt('unseen', 'nan')}, or fit "
        "again without the aliased columns or with rows like this one."
    )


def own_outcome(model: Fitted) -> Any:
    """Return the fit's outcome, as a column's name or an expression."""
    formula = model.terms.recipe.parsed
    if formula and formula.outcome.op != "column":
        return formula.outcome
    if model.terms.target is None:
        raise InputError("y is None. Pass the outcomes, or the name of their column.")
    return model.terms.target


def own_extras(model: Fitted) -> dict[Extra, Node]:
    """Return the columns or expressions that the model's family reads beside y."""
    formula = model.terms.recipe.parsed
    limits = formula.limits if formula else {}
    return {Extra(name): limits.get(name) or column_node(name) for name in model.family.columns}


class FittedRows(NamedTuple):
    """How to tell the rows that the fit would keep."""

    where: Any
    required: list[Node]  # The fit dropped any row in which one of these is missing.
    unknown: str | None  # Why `where` and `required` may not be enough to find the rows.


def _beside_predictors(model: Fitted) -> Iterator[Node]:
    """Yield every column and expression that the fit read by name, other than the predictors."""
    terms, sample = model.terms, model.record.sample
    formula = terms.recipe.parsed
    if formula and formula.outcome.op != "column":
        yield formula.outcome
    names = terms.target, terms.offset, terms.exposure, sample.weights
    yield from (column_node(name) for name in names if isinstance(name, str))
    yield from own_extras(model).values()
    yield from map(
        column_node, formula.instruments.columns if formula and formula.instruments else ()
    )
    yield from map(terms.recipe.parse, terms.recipe.offsets)
    yield from (checked(parse_expression(text)) for text in sample.groups)


def _own_where(model: Fitted, has: HasColumn) -> tuple[str | None, str | None]:
    """The fit's `where`, or else why it cannot be applied."""
    sample = model.record.sample
    if "where" in sample.unnamed:
        return None, f"its {spelt('where')} was given as values"
    if sample.where is None or has(sample.where):
        return sample.where, None
    is_column = model.terms.where is not None
    names = [sample.where] if is_column else columns_of(parse_condition(sample.where, has(PI)))
    if absent := [name for name in names if not has(name)]:
        return None, f"X lacks {listing(absent)}, which its {spelt('where')} used"
    return sample.where, None


def fitted_rows_for(model: Fitted, has: HasColumn, where: Any, passed: set[str]) -> FittedRows:
    """Work out which rows the fit would keep. A given `where` takes the place of the fit's, and
    `passed` names the vectors that came with X."""
    if where is True:
        return FittedRows(None, [], None)
    sample, required, absent = model.record.sample, [], []
    for node in _beside_predictors(model) if sample.drops else ():
        lacked = [name for name in columns_of(node) if not has(name)]
        required += [node] * (not lacked)
        absent += lacked
    if where is not None:
        return FittedRows(where, required, None)
    where, unknown = _own_where(model, has)
    if model.n_dropped and (unnamed := sorted({*sample.unnamed} - passed - {"where"})):
        unknown = f"it dropped incomplete rows, and its {spelt(unnamed[0])} was given as values"
    if model.n_dropped and absent:
        unknown = f"it dropped incomplete rows, and X lacks {listing([*dict.fromkeys(absent)])}"
    if sample.is_of_group:
        unknown = "this is the model of one group"
    return FittedRows(where, required, unknown)


def input_types(model: Fitted) -> dict[str, ColumnType]:
    """Return each input column's type. One that is used as a category is shown with its levels."""
    terms, recipe, levels = model.terms, model.terms.recipe, dict[str, Any]()
    names = [*terms.columns, *(recipe.offset.columns if recipe.offset else ())]
    names += filter(None, [terms.offset, terms.exposure])
    for factor in model.by_level.factors if model.by_level else ():
        for key, labels in zip(factor.keys, factor.labels, strict=True):
            names += [key.given] if isinstance(key.given, str) else columns_of(key.given)
            levels[key.name] = tuple(dict.fromkeys(labels.tolist()))
    for variable, known in terms.levels.items():
        levels[key_of(uncoded(recipe.node(variable)))] = tuple(k for k in known if k is not None)
    types = {name: recipe.types.get(name, NUMBER) for name in names}
    for name in types.keys() & levels.keys():
        fitted = types[name]
        if fitted.kind != BOOLEAN.kind and not fitted.ordered:
            types[name] = (
                replace(fitted, levels=levels[name])
                if fitted.is_time
                else ColumnType("category", levels[name])
            )
    return types
