"""The kinds of term. Each names its parameters, and says which of them a row touches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.formula.transforms import Shape

# In a table of columns, these stand for no contribution, and for a missing result.
ZERO, NAN = -1, -2
_MOST_DENSE_TRUTHS = 4
Values = Mapping[Any, Any]  # By variable: its numbers, its levels' positions, or its BasisValues.


class Coding(NamedTuple):
    """Maps a row's entries to a term's columns: an entry's column is `tables[entry][code]`."""

    tables: np.ndarray
    has_codes: bool  # If not, every row's code is 0, and so the columns are dense.


def _dense(width: int) -> Coding:
    return Coding(np.arange(width)[:, None], False)


@dataclass(frozen=True)
class Numbers:
    """Numeric variables, with one parameter each.

    Neighbours share one object, because a sparse matrix may have millions of them.
    """

    variables: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.variables

    @property
    def width(self) -> int:
        return len(self.variables)

    @property
    def coding(self) -> Coding:
        return _dense(self.width)

    def entries(self, values: Values) -> tuple[Any, Sequence[Any]]:
        """Return the rows' codes, or None, and each entry's values, where None stands for 1."""
        return None, [values[variable] for variable in self.variables]


@dataclass(frozen=True)
class _OfOne:
    variable: str

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.variable,)


@dataclass(frozen=True)
class Truth(_OfOne):
    """A truth value with a parameter for each side. One with a reference is `Numbers` instead."""

    width = 2

    @property
    def names(self) -> tuple[str, ...]:
        return f"{self.variable}[False]", f"{self.variable}[True]"

    @property
    def coding(self) -> Coding:
        return _dense(2)

    def entries(self, values: Values) -> tuple[Any, Sequence[Any]]:
        return None, [1.0 - values[self.variable], values[self.variable]]


class _CodedTruth(Truth):
    @property
    def coding(self) -> Coding:
        return Coding(np.arange(2)[None], True)

    def entries(self, values: Values) -> tuple[Any, Sequence[Any]]:
        """Return the rows' codes and one entry, which is 1, or NaN where the value is missing."""
        truths = values[self.variable]
        return (truths == 1).view(np.int8), [None if truths.dtype == bool else 1 + 0 * truths]


@dataclass(frozen=True)
class Factor(_OfOne):
    """A category, with one parameter for each level but any reference, which is the first.

    A row's code is its level's position. The two codes after the last level mean ZERO and NAN.
    """

    levels: tuple[Any, ...]
    has_reference: bool
    # How a CSV file wrote its numeric levels, which may not be how Python would, such as "3.10".
    spellings: tuple[str, ...] = ()
    # The levels from least to greatest, if they have such an order. Only a fit needs it.
    ranked: tuple[Any, ...] = field(default=(), compare=False)
    stem: str = ""  # What its names start with, if that is not `variable`.

    @property
    def width(self) -> int:
        return len(self.levels) - self.has_reference

    @cached_property
    def names(self) -> tuple[str, ...]:
        shown = (
            "(missing)" if level is None else level for level in self.levels[self.has_reference :]
        )
        return tuple(f"{self.stem or self.variable}[{level}]" for level in shown)

    @property
    def coding(self) -> Coding:
        return Coding(np.r_[-self.has_reference : self.width, ZERO, NAN][None], True)

    def entries(self, values: Values) -> tuple[Any, Sequence[Any]]:
        return values[self.variable], [None]


@dataclass(frozen=True)
class Basis(_OfOne):
    """The columns of poly(), bs() or ns(). A B-spline's row has only its few non-zeros."""

    shape: Shape

    @property
    def width(self) -> int:
        return self.shape.width

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.variable}[{k + 1}]" for k in range(self.width))

    @property
    def coding(self) -> Coding:
        _, n_values, n_firsts, n_skipped = self.shape
        if not n_firsts:
            return _dense(n_values)
        return Coding(np.add.outer(np.arange(n_values), np.arange(n_firsts) - n_skipped), True)

    def entries(self, values: Values) -> tuple[Any, Sequence[Any]]:
        return values[self.variable].first, values[self.variable].columns


Part = Numbers | Truth | Factor | Basis


def has_every_level(part: Part) -> bool:
    return isinstance(part, Truth) or (isinstance(part, Factor) and not part.has_reference)


@np.errstate(all="ignore")  # An infinite value is refused later, with its row.
def _times(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else np.multiply(a, b, dtype=np.float64)


@dataclass(frozen=True)
class Interaction:
    """Every product of its parts' columns. As in R, the first part varies fastest."""

    parts: tuple[Part, ...]
    # Whether its `references` are the first to be left out, if it is aliased. Only a fit needs it.
    prefers_references: bool = field(default=False, compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(part.variables[0] for part in self.parts)

    @property
    def width(self) -> int:
        return math.prod(part.width for part in self.parts)

    @property
    def references(self) -> np.ndarray:
        """The columns at the first level of a part that keeps every level. Those at the first level
        of the most such parts come first."""
        counts = np.zeros(1, int)
        for part in self.parts:
            is_full = has_every_level(part)
            counts = np.add.outer(is_full & (np.arange(part.width) == 0), counts).ravel()
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]

    @cached_property
    def _coded_parts(self) -> list[Any]:
        """The parts. Each truth value would double a row's entries, so many become codes."""
        are_many = sum(isinstance(part, Truth) for part in self.parts) > _MOST_DENSE_TRUTHS
        return [
            _CodedTruth(p.variable) if are_many and isinstance(p, Truth) else p for p in self.parts
        ]

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        """The parts' tables, less each factor's ZERO and NAN codes. The whole term has one pair."""
        codings = ((part, part.coding.tables) for part in self._coded_parts)
        return [tables[:, :-2] if isinstance(part, Factor) else tables for part, tables in codings]

    @property
    def size(self) -> tuple[int, int]:
        """The number of entries in a row, and the number of codes apart from ZERO and NAN."""
        n_entries, n_codes = zip(*(tables.shape for tables in self._tables), strict=True)
        return math.prod(n_entries), math.prod(n_codes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        slowest_first = product(*(part.names for part in reversed(self.parts)))
        return tuple(":".join(reversed(names)) for names in slowest_first)

    @cached_property
    def coding(self) -> Coding:
        tables, stride = np.zeros((1, 1), np.int64), 1
        for part, own in zip(self.parts, self._tables, strict=True):
            new, old = own[:, None, :, None], tables[None, :, None, :]
            least = np.minimum(new, old)
            tables = np.where(least < 0, least, new * stride + old)
            tables, stride = tables.reshape(-1, new.shape[2] * old.shape[3]), stride * part.width
        if not any(part.coding.has_codes for part in self._coded_parts):
            return Coding(tables, False)
        return Coding(np.hstack([tables, np.tile([ZERO, NAN], (len(tables), 1))]), True)

    def entries(self, values: Values) -> tuple[Any, Sequence[Any]]:
        found, n_codes = [part.entries(values) for part in self._coded_parts], self.size[1]
        dtype, codes, stride = np.min_scalar_type(-n_codes - 3), None, 1
        spares: list[
            Any
        ] = []  # For factors with spare codes: 0 for ZERO, 1 for NAN, and else below 0.
        for (own, _), tables in zip(found, self._tables, strict=True):
            if own is not None:
                step = np.multiply(own, stride, dtype=dtype, casting="unsafe")
                codes = step if codes is None else np.add(step, codes, out=step)
                stride *= (count := tables.shape[1])
                if own.max(initial=0) >= count:
                    spares.append(own.astype(np.int64) - count)
        if spares:
            spare = np.maximum.reduce(spares)
            codes = np.where(spare < 0, np.asarray(codes), n_codes + spare).astype(dtype)
        slowest_first = product(*(columns for _, columns in reversed(found)))
        return codes, [reduce(_times, columns) for columns in slowest_first]


Term = Part | Interaction


def parts_of(term: Term) -> tuple[Part, ...]:
    return term.parts if isinstance(term, Interaction) else (term,)
