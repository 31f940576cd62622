"""Terms: how the columns of a table become parameters.

Memory, files, Dask and prediction all build their designs here, so a new kind of term reaches every
source.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.calls import columns_of
from fastmle.data.terms.parts import (
    NAN,
    ZERO,
    Factor,
    Interaction,
    Numbers,
    Part,
    Term,
    Values,
    parts_of,
)
from fastmle.data.terms.recipe import Recipe
from fastmle.errors import InputError
from fastmle.passes.design import Design, Factors
from fastmle.support.remedies import spelt

INTERCEPT = "Intercept"
# The terms of a matrix up to this wide are cached, which saves a small fit 2%.
_MOST_CACHED = 100
_MOST_PARAMETERS = 20_000_000
# The limits for one interaction: its columns, and how many of them a row may touch.
_MOST_CELLS, _MOST_ENTRIES = 1_000_000, 2000


def require_within_limit(n_parameters: int) -> None:
    if n_parameters > _MOST_PARAMETERS:
        raise InputError(
            f"The model has {n_parameters:,} parameters, and the limit is {_MOST_PARAMETERS:,}. "
            "Use fewer columns."
        )


def _require_size(term: Interaction) -> None:
    n_entries, n_codes = term.size
    if (
        term.width > _MOST_CELLS
        or n_entries > _MOST_ENTRIES
        or n_entries * n_codes > 16 * _MOST_CELLS
    ):
        raise InputError(
            f"The term {':'.join(term.variables)[:200]!r} is too large, with {term.width:,} "
            f"columns. The limit is {_MOST_CELLS:,}, of which {_MOST_ENTRIES:,} may be non-zero "
            f"in a row. Use fewer variables, levels or knots in it, or {spelt('absorb')} it."
        )


def joined(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Merge each run of neighbouring `Numbers` terms into one."""
    found: list[Term] = []
    for are_numbers, group in groupby(terms, lambda term: isinstance(term, Numbers)):
        run = [*group]
        found += [Numbers(tuple(v for term in run for v in term.variables))] if are_numbers else run
    return tuple(found)


class Predictor(NamedTuple):
    """A linear predictor after the first. Its terms run from `first_term` to the next one's."""

    name: str
    first_term: int
    has_intercept: bool = True
    formula: str | None = None


@dataclass(frozen=True)
class Terms:
    terms: tuple[Term, ...]
    named: bool  # Whether the columns' names are the caller's, and so are matched at prediction.
    # The columns that held these, if they were given by name.
    target: str | None = None
    offset: str | None = None
    where: str | None = None
    recipe: Recipe = field(default_factory=Recipe)
    exposure: str | None = None
    later: tuple[Predictor, ...] = ()

    def __post_init__(self) -> None:
        for term in self.terms:
            if isinstance(term, Interaction):
                _require_size(term)
        require_within_limit(sum(term.width for term in self.terms))

    @classmethod
    def of_matrix(cls, n_columns: int, later: Collection[str] = ()) -> "Terms":
        """Make the terms of a matrix's columns. Any `later` predictors have only an intercept."""
        make = _unnamed if n_columns <= _MOST_CACHED else _unnamed.__wrapped__
        if not later:
            return make(n_columns)
        return replace(make(n_columns), later=tuple(Predictor(name, 1) for name in later))

    @property
    def has_formula(self) -> bool:
        return bool(self.recipe.formula or any(predictor.formula for predictor in self.later))

    @cached_property
    def _by_predictor(self) -> list[tuple[str, tuple[Term, ...]]]:
        """For each predictor, the prefix of its parameters' names, and its terms."""
        bounds = pairwise([0, *(predictor.first_term for predictor in self.later), len(self.terms)])
        prefixes = ["", *(f"{predictor.name}~" for predictor in self.later)]
        return [*zip(prefixes, (self.terms[a:b] for a, b in bounds), strict=True)]

    def split(self) -> list["Terms"]:
        """Return each predictor's terms, as if it were the only predictor."""
        return [replace(self, terms=terms, later=()) for _, terms in self._by_predictor]

    def first_predictor(self) -> "Terms":
        """Return the first predictor's terms, with a recipe that makes only their variables."""
        first = self.split()[0]
        expressions = tuple(filter({*first.variables}.__contains__, self.recipe.expressions))
        return replace(first, recipe=replace(self.recipe, expressions=expressions))

    @cached_property
    def edges(self) -> tuple[int, ...]:
        """The column where each predictor's terms start, and then where the last one's stop."""
        widths = (sum(term.width for term in terms) for _, terms in self._by_predictor)
        return tuple(accumulate(widths, initial=0))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        every = chain.from_iterable(term.variables for term in self.terms)
        return tuple(dict.fromkeys(every) if self.has_formula else every)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that the variables are made from."""
        if not (nodes := self.recipe.nodes):
            return self.variables
        lists = (columns_of(nodes[v]) if v in nodes else [v] for v in self.variables)
        return tuple(dict.fromkeys(chain.from_iterable(lists)))

    @cached_property
    def plain_names(self) -> tuple[str, ...]:
        """The names of the design's columns, without their predictors' names."""
        return tuple(chain.from_iterable(term.names for term in self.terms))

    @cached_property
    def names(self) -> tuple[str, ...]:
        if not self.later:
            return self.plain_names
        return tuple(
            prefix + n for prefix, terms in self._by_predictor for t in terms for n in t.names
        )

    @cached_property
    def _names_with_intercept(self) -> tuple[str, ...]:
        """The first predictor's parameter names. The models of a path or a stream share this
        tuple, as it may hold a million."""
        return (INTERCEPT, *self.names[: self.edges[1]])

    def parameter_names(
        self, has_intercept: bool, thresholds: tuple[str, ...] = ()
    ) -> tuple[str, ...]:
        names = self.names[: self.edges[1]]
        if thresholds or has_intercept:
            names = thresholds + names if thresholds else self._names_with_intercept
        for predictor, (start, stop) in zip(self.later, pairwise(self.edges[1:]), strict=True):
            names += (f"{predictor.name}~{INTERCEPT}",) * predictor.has_intercept + self.names[
                start:stop
            ]
        return names

    def parameter_places(self, has_intercept: bool) -> np.ndarray:
        """Return each parameter's place in (1, x). Each predictor's places follow the last's."""
        intercepts = [has_intercept, *(predictor.has_intercept for predictor in self.later)]
        width, found = self.edges[-1] + 1, list[int]()
        for k, (start, stop) in enumerate(pairwise(self.edges)):
            found += [k * width + j for j in [0] * intercepts[k] + [*range(start + 1, stop + 1)]]
        return np.array(found, np.int64)

    def _labelled(self) -> Iterator[tuple[str, str, Term]]:
        for prefix, terms in self._by_predictor:
            for term in terms:
                if isinstance(term, Numbers):
                    yield from ((prefix, v, Numbers((v,))) for v in term.variables)
                else:
                    yield prefix, ":".join(term.variables), term

    def by_label(self) -> Iterator[tuple[str, Term]]:
        """Each term as a formula writes it, after the name of any later predictor."""
        return ((prefix + label, term) for prefix, label, term in self._labelled())

    @cached_property
    def names_by_label(self) -> dict[str, tuple[str, ...]]:
        """The names of each term's parameters."""
        return {
            prefix + label: tuple(prefix + name for name in term.names)
            for prefix, label, term in self._labelled()
        }

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """For each variable, the columns of the design that it is in."""
        found, start = defaultdict(list), 0
        for _, term in self.by_label():
            for variable in term.variables:
                found[variable].append(np.arange(start, start + term.width))
            start += term.width
        return {variable: np.concatenate(pieces) for variable, pieces in found.items()}

    def only_in_use(self, is_used: np.ndarray) -> tuple["Terms", np.ndarray]:
        """Keep the terms that have a used column of the design. Also return all their columns."""
        kept, columns, start = [], [np.zeros(0, np.int64)], 0
        for _, term in self.by_label():
            if is_used[own := np.arange(start, start := start + term.width)].any():
                kept.append(term)
                columns.append(own)
        variables = {variable for term in kept for variable in term.variables}
        recipe = replace(
            self.recipe, expressions=tuple(filter(variables.__contains__, self.recipe.expressions))
        )
        return replace(self, terms=joined(kept), recipe=recipe), np.concatenate(columns)

    @cached_property
    def is_a_selection(self) -> bool:
        """Whether the fit took some of an array's columns, or took them in another order."""
        return not self.named and any(name != f"x{j}" for j, name in enumerate(self.columns))

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return tuple(part for term in self.terms for part in parts_of(term))

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {part.variable: part for part in self.parts if isinstance(part, Factor)}

    @cached_property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        return {variable: factor.levels for variable, factor in self.factors.items()}

    @cached_property
    def positions(self) -> dict[str, dict[Any, int]]:
        """For each category, each level's code. See `Factor`."""
        return {
            v: {level: k for k, level in enumerate(levels)} for v, levels in self.levels.items()
        }

    @cached_property
    def _layout(self) -> tuple[list[np.ndarray | None], np.ndarray]:
        """Each term's slots by entry and code, or None if it is dense. Also the dense places."""
        starts = [*accumulate((term.width for term in self.terms), initial=0)]
        slots, places = list[np.ndarray | None](), [np.zeros(0, np.int64)]
        for term, start in zip(self.terms, starts, strict=False):
            tables, has_codes = term.coding
            spare = {ZERO: starts[-1] + 1, NAN: starts[-1] + 2}
            if has_codes:
                slots.append(
                    np.select([tables == k for k in spare], [*spare.values()], 1 + start + tables)
                )
            else:
                slots.append(None)
                places.append(start + tables[:, 0])
        return slots, np.concatenate(places)

    def builder(self, positions: Mapping[str, Sequence[int]]) -> "DesignBuilder":
        """Make a design builder. `positions` has the level's position for each code, from -1 up."""
        tables = {
            variable: np.array(own_positions, np.int64)
            for variable, own_positions in positions.items()
        }
        rows, starts, size = [np.zeros(0, np.int64)], [], 0
        for term, slots in zip(self.terms, self._layout[0], strict=True):
            # A plain category's codes are read as they are, which saves a copy.
            table = tables.get(term.variable) if isinstance(term, Factor) else None
            for row in () if slots is None else slots:
                rows.append(row if table is None else row[table])
                starts.append(size + (table is not None))
                size += len(rows[-1])
        return DesignBuilder(self, tables, np.concatenate(rows), np.array(starts, np.int64))


@lru_cache
def _unnamed(n_columns: int) -> Terms:
    return Terms((Numbers(tuple(f"x{j}" for j in range(n_columns))),), named=False)


@dataclass(frozen=True)
class DesignBuilder:
    """The terms, with the slots that the codes of some particular data stand for."""

    terms: Terms
    positions: Mapping[str, np.ndarray]
    slots: np.ndarray
    starts: np.ndarray

    def _for_products(
        self, values: Values, variables: Collection[str], picks: Any
    ) -> dict[str, Any]:
        own = {}
        for variable in variables:
            own[variable] = value = values[variable]
            if (table := self.positions.get(variable)) is not None:
                own[variable] = (
                    np.roll(table, -1)
                    .astype(np.min_scalar_type(-table.max() - 1))
                    .take(value, mode="wrap")
                )
            elif isinstance(value, np.ndarray) and picks is not None and len(value) > len(picks):
                own[variable] = value[picks]
        return own

    def __call__(self, n_rows: int, values: Values, picks: np.ndarray | None = None) -> Design:
        terms, (slots, places) = self.terms, self.terms._layout
        in_products = {
            v for t in terms.terms if not isinstance(t, Numbers | Factor) for v in t.variables
        }
        own = self._for_products(values, in_products, picks)
        dense, codes, multipliers = list[Any](), list[Any](), list[Any]()
        for term, term_slots in zip(terms.terms, slots, strict=True):
            term_codes, columns = term.entries(
                values if isinstance(term, Numbers | Factor) else own
            )
            if term_slots is None:
                dense += columns
            else:
                codes += [term_codes] * len(columns)
                multipliers += columns
        if all(len(column) == n_rows for column in dense):
            picks = None
        if not codes:
            return Design(n_rows, len(dense), dense, picks=picks)
        factors = Factors(codes, self.slots, self.starts, multipliers)
        return Design(n_rows, len(terms.names), dense, factors, places, picks)
