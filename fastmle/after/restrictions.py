"""Read a hypothesis such as "2 * a = b + 1" as linear restrictions on a model's parameters."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from fastmle.after.naming import names_meant
from fastmle.data.formula.building import Builder
from fastmle.data.formula.calls import checked, nearest
from fastmle.errors import InputError
from fastmle.expression.arrays import evaluate
from fastmle.expression.column_types import NUMBER
from fastmle.expression.graph import NULL, nodes_of
from fastmle.expression.slopes import slope_of
from fastmle.expression.syntax import PI, Node, parse_equations
from fastmle.model.fitted import Fitted


def places_by_name(model: Fitted) -> dict[str, list[int]]:
    """Map each name to its places in the flat parameters. With several classes, a name alone means
    every class but the reference."""
    places = np.arange(model.params.size).reshape(len(np.atleast_2d(model.params)), -1)
    if len(places) == 1:
        return {name: [j] for j, name in enumerate(model.names)}
    classes = np.asarray(model.classes).tolist()
    found = {name: places[1:, j].tolist() for j, name in enumerate(model.names)}
    return found | {
        f"{classes[k]}: {model.names[j]}": [int(at)] for (k, j), at in np.ndenumerate(places)
    }


def _units(model: Fitted, places: list[int]) -> np.ndarray:
    rows = np.zeros((len(places), model.params.size + 1))
    rows[np.arange(len(places)), places] = 1.0
    return rows


def _name_at(text: str, names: Collection[str], start: int) -> tuple[str, int] | None:
    """Return the name at `start`, and its end. Names may hold any sign, so the longest is taken."""
    spellings = ((name, written) for name in names for written in (name, f"`{name}`"))
    ends = (
        (name, start + len(written))
        for name, written in spellings
        if text.startswith(written, start)
    )
    whole = (pair for pair in ends if not re.match(r"[\w.\[:]", text[pair[1] : pair[1] + 1]))
    return max(whole, key=lambda pair: pair[1], default=None)


def _linear_rows(model: Fitted, side: Node, places: Mapping[str, list[int]]) -> np.ndarray:
    """Write one side as rows of multipliers of (parameters, 1). Its slopes must be constants."""
    expr = Builder(lambda name: NUMBER, {}, {}).number(checked(side))
    slopes = {name: slope_of(expr, name) or NULL for name in side.columns}
    has_steps = any(e.args and e.op not in ("+", "-", "*", "/", "negate") for e in nodes_of(expr))
    if has_steps or not all(slope.is_constant for slope in slopes.values()):
        raise side.error("A test must be linear in the parameters. Multiply it out.")
    rows = _units(model, [-1]) * evaluate(expr, lambda name: np.zeros(1), 1)
    for name, slope in slopes.items():
        rows = rows + slope.value * _units(model, places[name])
    if not np.isfinite(rows).all():
        raise side.error("A test must be linear in the parameters, with finite numbers.")
    return np.asarray(rows)


def sides_of(text: str, names: Collection[str], may_call: bool = False) -> list[Node]:
    """Parse a = b = c into its sides, whose column nodes are the parameters with these names."""
    sides = parse_equations(text, partial(_name_at, text, names))
    for part in (part for side in sides for part in side.walk()):
        is_unknown = part.op == "column" and not (
            part.value in names or (may_call and part.value == PI)
        )
        if is_unknown or part.op == ":" or (part.op == "call" and part.columns and not may_call):
            advice = nearest(part.text, names)
            raise part.error(f"Expected a number or one of model.names.{advice}")
    return sides


def _equations(model: Fitted, text: str) -> np.ndarray:
    sides = sides_of(text, places := places_by_name(model))
    first, *others = (_linear_rows(model, side, places) for side in sides)
    return np.vstack([first - other for other in others] or [first])


def zero_restrictions(model: Fitted, names: list[str]) -> np.ndarray:
    places = places_by_name(model)
    return _units(model, [at for name in names for at in places[name]])


def _without_references(model: Fitted, names: list[str]) -> list[str]:
    """Drop the aliased names if only the rest of `names` and the absorbed effects determine them.

    As in an event study, such a parameter is 0 by choice, and the others are measured from it.
    """
    aliases = model.uncertainty.aliases if model.uncertainty else None
    free = [name for name in names if name not in model.aliased]
    if aliases is None or not free:
        return names
    is_outside = ~np.isin(model.terms.names, names)
    n_own = np.count_nonzero(~aliases[:, is_outside].any(axis=1))
    return free if len(free) + n_own == len(names) else names


def restrictions(model: Fitted, text: str) -> np.ndarray:
    """Return the rows R of the hypothesis R @ (parameters, 1) = 0."""
    if not isinstance(text, str):
        raise InputError(f"A hypothesis is text, such as 'a = b', and not {type(text).__name__}.")
    with suppress(InputError):
        names = names_meant(model, re.sub(r"\s*==?\s*0\s*$", "", text))
        return zero_restrictions(model, _without_references(model, names))
    return _equations(model, text)
