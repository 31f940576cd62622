"""How a table's columns become parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.passes.design import Design, Factors

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Terms:
    columns: tuple[str, ...]
    named: bool  # Whether the names are the caller's, and so are matched at prediction.
    levels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    with_reference: tuple[str, ...] = ()  # The factors whose first level has no parameter.
    # The columns that held these, if they were given by name.
    target: str | None = None
    offset: str | None = None

    def _dummies(self, column: str) -> tuple[Any, ...]:
        return self.levels[column][column in self.with_reference :]

    @cached_property
    def names(self) -> tuple[str, ...]:
        if not self.levels:
            return self.columns
        names: list[str] = []
        for column in self.columns:
            is_factor = column in self.levels
            names += (
                [f"{column}[{level}]" for level in self._dummies(column)] if is_factor else [column]
            )
        return tuple(names)

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each column's names start."""
        widths = [len(self._dummies(c)) if c in self.levels else 1 for c in self.columns]
        return dict(zip(self.columns, np.cumsum([0, *widths]).tolist(), strict=False))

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
            column: {levels[0]: self.zero_slot}
            | {level: k for k, level in enumerate(self._dummies(column), self.places[column] + 1)}
            for column, levels in self.levels.items()
        }

    def builder(self, slots: Mapping[str, Sequence[int]]) -> "DesignBuilder":
        """`slots` has one for each code of each factor, from code -1 up."""
        tables = [np.array(slots[column], np.int64) for column in self.levels]
        starts = 1 + np.cumsum([0, *map(len, tables)])[:-1]
        return DesignBuilder(self, np.concatenate(tables) if tables else starts, starts)


@dataclass(frozen=True)
class DesignBuilder:
    terms: Terms
    slots: np.ndarray
    starts: np.ndarray

    def __call__(self, n_rows: int, arrays: Mapping[Any, np.ndarray]) -> Design:
        """From each column's numbers or codes."""
        terms = self.terms
        numeric = [column for column in terms.columns if column not in terms.levels]
        dense = [arrays[column] for column in numeric]
        if not terms.levels:
            return Design(n_rows, len(dense), dense)
        factors = Factors([arrays[column] for column in terms.levels], self.slots, self.starts)
        places = np.array([terms.places[column] for column in numeric], np.int64)
        return Design(n_rows, len(terms.names), dense, factors, places)
