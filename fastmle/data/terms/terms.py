"""Terms: how the columns of a table become parameters.

A term names its parameters, and turns its columns into entries of the design. Memory, files, Dask
and prediction all build their designs here, so a new kind of term reaches every source.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np

from fastmle.errors import InputError
from fastmle.passes.design import Design, Factors

INTERCEPT = "Intercept"
# The terms of a narrow matrix are kept for the next fit, which saves a small one 2%.
_MOST_CACHED = 100
_MOST_PARAMETERS = 20_000_000
Arrays = Mapping[Any, np.ndarray]  # By column: its numbers, or the codes of its levels.


def require_within_limit(n_parameters: int) -> None:
    if n_parameters > _MOST_PARAMETERS:
        raise InputError(
            f"The model has {n_parameters:,} parameters, and the limit is {_MOST_PARAMETERS:,}. "
            "Use fewer columns."
        )


@dataclass(frozen=True)
class Numbers:
    """Neighbouring numeric columns, with one parameter each.

    They share one object, because a sparse matrix may have millions of them.
    """

    columns: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns

    def dense(self, arrays: Arrays) -> list[np.ndarray]:
        return [arrays[column] for column in self.columns]


@dataclass(frozen=True)
class Factor:
    """A category, with one parameter for each level but any reference, which is the first."""

    column: str
    levels: tuple[Any, ...]
    has_reference: bool
    # How a CSV file wrote its numeric levels, where that is not how Python would, such as "3.10".
    spellings: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def dummies(self) -> tuple[Any, ...]:
        return self.levels[self.has_reference :]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.column}[{level}]" for level in self.dummies)

    def codes(self, arrays: Arrays) -> np.ndarray:
        return arrays[self.column]


Term = Numbers | Factor
# By the name that a saved model gives them.
TERM_KINDS: dict[str, type[Term]] = {"numbers": Numbers, "factor": Factor}


def terms_of_columns(
    columns: Sequence[str],
    levels: Mapping[str, Sequence[Any]],
    with_reference: Collection[str],
    spellings: Mapping[str, Sequence[str]],
) -> tuple[Term, ...]:
    """The terms of a model without a formula. The columns that have `levels` are categories."""
    terms: list[Term] = []
    for is_factor, run in groupby(columns, levels.__contains__):
        if is_factor:
            terms += (
                Factor(
                    name,
                    tuple(levels[name]),
                    name in with_reference,
                    tuple(spellings.get(name, ())),
                )
                for name in run
            )
        else:
            terms.append(Numbers(tuple(run)))
    return tuple(terms)


@dataclass(frozen=True)
class Terms:
    terms: tuple[Term, ...]
    named: bool  # Whether the columns' names are the caller's, and so are matched at prediction.
    # The columns that held these, if they were given by name.
    target: str | None = None
    offset: str | None = None
    where: str | None = None

    @classmethod
    def of_matrix(cls, n_columns: int) -> "Terms":
        make = _unnamed if n_columns <= _MOST_CACHED else _unnamed.__wrapped__
        return make(n_columns)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those that the terms read."""
        return tuple(chain.from_iterable(term.columns for term in self.terms))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable(term.names for term in self.terms))

    def parameter_names(self, has_intercept: bool) -> tuple[str, ...]:
        return (INTERCEPT,) * has_intercept + self.names

    def _placed(self) -> Iterator[tuple[Term, int]]:
        """Each term, with the place of its first name."""
        starts = accumulate((len(term.names) for term in self.terms), initial=0)
        return zip(self.terms, starts, strict=False)

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(term for term in self.terms if isinstance(term, Factor))

    @cached_property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        return {factor.column: factor.levels for factor in self.factors}

    @cached_property
    def spellings(self) -> dict[str, set[str]]:
        return {factor.column: {*factor.spellings} for factor in self.factors}

    @cached_property
    def dense_places(self) -> np.ndarray:
        dense = ((term, first) for term, first in self._placed() if not isinstance(term, Factor))
        places = (range(first, first + len(term.names)) for term, first in dense)
        return np.fromiter(chain.from_iterable(places), np.int64)

    @property
    def zero_slot(self) -> int:
        return len(self.names) + 1

    @property
    def nan_slot(self) -> int:
        return len(self.names) + 2

    @cached_property
    def slots(self) -> dict[str, dict[Any, int]]:
        """For each factor, each level's place in (intercept, *names)."""
        return {
            term.column: {term.levels[0]: self.zero_slot}
            | {level: slot for slot, level in enumerate(term.dummies, first + 1)}
            for term, first in self._placed()
            if isinstance(term, Factor)
        }

    def builder(self, slots: Mapping[str, Sequence[int]]) -> "DesignBuilder":
        """`slots` has one for each code of each factor, from code -1 up."""
        tables = [np.array(slots[factor.column], np.int64) for factor in self.factors]
        starts = 1 + np.cumsum([0, *map(len, tables)])[:-1]
        return DesignBuilder(self, np.concatenate(tables) if tables else starts, starts)


@lru_cache
def _unnamed(n_columns: int) -> Terms:
    return Terms((Numbers(tuple(f"x{j}" for j in range(n_columns))),), named=False)


@dataclass(frozen=True)
class DesignBuilder:
    """The terms, with the slots that the codes of some particular data stand for."""

    terms: Terms
    slots: np.ndarray
    starts: np.ndarray

    def __call__(self, n_rows: int, arrays: Arrays, picks: np.ndarray | None = None) -> Design:
        terms, dense = self.terms, []
        for term in terms.terms:
            dense += [] if isinstance(term, Factor) else term.dense(arrays)
        if all(len(column) == n_rows for column in dense):
            picks = None
        if not terms.factors:
            return Design(n_rows, len(dense), dense, picks=picks)
        factors = Factors([term.codes(arrays) for term in terms.factors], self.slots, self.starts)
        return Design(n_rows, len(terms.names), dense, factors, terms.dense_places, picks)
