"""Read `penalty_factor`, `bounds` and `monotone`, which go by name, as arrays over the columns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastmle.data.formula.calls import nearest
from fastmle.data.terms.parts import Basis, Factor, Numbers, Term
from fastmle.data.terms.recipe import is_called, squeezed
from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.errors import InputError, listing
from fastmle.objective.limits import Limits
from fastmle.support.checks import require_choice, require_number
from fastmle.support.remedies import spelt


def _key(name: Any) -> str:
    return f"x{name}" if isinstance(name, int | np.integer) else str(name)


def _named(
    terms: Terms, option: str, given: Mapping[Any, Any]
) -> Iterator[tuple[str, Term | None, np.ndarray, Any]]:
    """Yield each name, its term or None, its columns and its value. Terms precede parameters."""
    by_label, start = {}, 0
    for label, term in terms.by_label():
        by_label[label] = term, np.arange(start, start := start + term.width)
    places, later = {name: j for j, name in enumerate(terms.names)}, []
    for key, value in given.items():
        name = str(key) if str(key) in by_label else _key(key)
        found = (
            [by_label[name]]
            if name in by_label
            else [
                own_places
                for own_places in by_label.values()
                if is_called(own_places[0].variables, terms.recipe, name)
            ]
        )
        if len(found) == 1:
            yield name, *found[0], value
        elif (
            alike := [places[name]]
            if name in places
            else [j for parameter, j in places.items() if squeezed(parameter) == squeezed(name)]
        ):
            later.append((name, None, np.array(alike[:1]), value))
        elif name == INTERCEPT:
            raise InputError(
                f"{spelt(option)} cannot name the intercept, which is never penalised or limited. "
                f"Pass {spelt('fit_intercept', False)} and a column of ones."
            )
        else:
            raise InputError(
                f"{spelt(option)} names {name!r}, which is not one term or parameter."
                f"{nearest(name, [*by_label, *places])} The terms are {listing(by_label)}. A "
                "reference level has no parameter."
            )
    yield from later


def _ends(name: str, pair: Any) -> tuple[float, float]:
    is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
    if not is_pair or not all(end is None or isinstance(end, Real) for end in pair):
        raise InputError(
            f"The bounds of {name} are {pair!r:.80}. Pass (lower, upper), with None for no bound."
        )
    low, high = (
        float(-math.inf if pair[0] is None else pair[0]),
        float(math.inf if pair[1] is None else pair[1]),
    )
    if not (low <= high and low < math.inf and high > -math.inf):
        raise InputError(
            f"No number lies within the bounds {pair!r} of {name}. Put the lower first."
        )
    return low, high


def _rising(name: str, term: Term | None, terms: Terms) -> list[int]:
    """List a term's parameters from its low end to its high. -1 is a reference, which is at 0."""
    if isinstance(term, Factor) and term.ranked:
        return [terms.positions[term.variable][level] - term.has_reference for level in term.ranked]
    # A B-spline rises wherever its coefficients do (de Boor 1978, "A Practical Guide to Splines").
    if isinstance(term, Basis) and terms.recipe.node(term.variable).is_call("bs"):
        return [*range(-term.shape.n_skipped, term.width)]
    remedy = "Name an ordered category, a cut() or a bs()"
    if isinstance(term, Factor):
        remedy = (
            "Its levels have no order. Make it an ordered categorical, or use factor(x, levels=)"
        )
    elif isinstance(term, Numbers):
        remedy = f"For the sign of one slope, give it a bound of 0 in {spelt('bounds')}"
    raise InputError(f"{name!r} cannot be monotone. {remedy}.")


@dataclass(frozen=True)
class Constraints:
    """The options `penalty_factor`, `bounds` and `monotone`, as the caller gave them."""

    penalty_factor: Any = None
    bounds: Any = None
    monotone: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.monotone, Mapping | None):
            raise InputError(
                f"{spelt('monotone')} must map terms to directions, as in {{'band': 'increasing'}}."
            )
        for name, value in vars(self).items():
            if isinstance(value, Mapping) and not value:
                object.__setattr__(self, name, None)

    @property
    def limit(self) -> str | None:
        """The name of an option that limits the parameters, if any does."""
        return "monotone" if self.monotone else None if self.bounds is None else "bounds"

    @property
    def unpenalised(self) -> list[str]:
        given = self.penalty_factor if isinstance(self.penalty_factor, Mapping) else {}
        return [_key(name) for name, factor in given.items() if np.isscalar(factor) and factor == 0]

    @property
    def plain(self) -> dict[str, Any]:
        """The options that were given, as plain JSON values for the model file."""

        def plain(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {_key(name): plain(inner) for name, inner in value.items()}
            if value is None or isinstance(value, Real | str):
                return (
                    value
                    if isinstance(value, str | None)
                    else float(value)
                    if math.isfinite(value)
                    else None
                )
            return [*map(plain, value)]

        return {name: plain(value) for name, value in vars(self).items() if value is not None}

    def factors(self, terms: Terms, n_columns: int) -> np.ndarray:
        given, factors = self.penalty_factor, np.ones(n_columns)
        if given is None:
            return factors
        if not isinstance(given, Mapping):
            if np.shape(given) != factors.shape:
                raise InputError(
                    f"{spelt('penalty_factor')} must map terms to numbers, as in {{'age': 0}}, or "
                    f"have one number for each of the {n_columns:,} coefficients."
                )
            given = dict(zip(terms.names, given, strict=True))
        for name, _, columns, factor in _named(terms, "penalty_factor", given):
            require_number(
                f"penalty_factor[{name!r}]",
                factor,
                lambda f: 0 <= f < math.inf,
                "finite, and 0 or more",
            )
            factors[columns] = factor
        return factors

    def limits(self, terms: Terms, size: int) -> Limits:
        """Build the limits for `size` parameters: the multipliers of (1, x), then any others."""
        lower, upper, chains = np.full(size, -np.inf), np.full(size, np.inf), {}
        if isinstance(self.bounds, Mapping):
            for name, _, columns, pair in _named(terms, "bounds", self.bounds):
                lower[columns + 1], upper[columns + 1] = _ends(repr(name), pair)
        elif self.bounds is not None:
            every = slice(1, len(terms.names) + 1)
            lower[every], upper[every] = _ends("all the coefficients", self.bounds)
        for name, term, columns, direction in _named(terms, "monotone", self.monotone or {}):
            require_choice(f"monotone[{name!r}]", direction, ("increasing", "decreasing"))
            order = np.array(_rising(name, term, terms))[:: 1 if direction == "increasing" else -1]
            if not len(columns):
                continue
            places = columns[order] + 1
            low = np.maximum.accumulate(np.where(order < 0, 0.0, lower[places]))
            high = np.minimum.accumulate(np.where(order < 0, 0.0, upper[places])[::-1])[::-1]
            if (low > high).any() or columns[0] in chains:
                raise InputError(
                    f"{name!r} cannot be {direction} within its other limits, with any reference "
                    "level at 0. Widen its bounds, or leave out one of the limits."
                )
            chains[columns[0]] = chain = places[order >= 0]
            lower[chain], upper[chain] = low[order >= 0], high[order >= 0]
        return Limits(lower, upper, [*chains.values()])
