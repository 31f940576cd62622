"""The arguments of a fit that say what its data means."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastmle.data.formula.formula import Formula
from fastmle.data.terms.roles import Beside, Key, Units


def as_list(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    vectors: Mapping[Beside, Any] = field(default_factory=dict)
    formula: Formula | None = None
    # Each predictor after the first, with its formula if it has more than an intercept.
    later: Mapping[str, Formula | None] = field(default_factory=dict)
    columns: Any = None
    exclude: Any = None
    categorical: Any = None
    reference: Mapping[Any, Any] | None = None
    drop: bool = False  # Whether incomplete rows are left out.
    fills: bool = False  # Whether missing predictors are filled in first, beside indicators.
    has_labels: bool = False
    # If so, whole weights count towards quantiles, and a row of several copies is no singleton.
    weights_may_be_copies: bool = True
    fit_intercept: bool
    penalised: bool  # If so, no level is a reference.
    unpenalised: Collection[Any] = ()  # The names of the terms that have no penalty.
    is_lasso: bool = False
    # The keys in these fields are in `vectors` too.
    absorbed: Sequence[tuple[Key, ...]] = ()
    random: Sequence[tuple[Key, ...]] = ()
    units: Units = field(default_factory=Units)
    by: Sequence[Key] = ()  # The grouping keys of `fit_groups`.
    needs_order: Collection[Any] = ()  # Role.Y and the variables whose levels' order matters.

    @property
    def names(self) -> list[str]:
        return [given for given in self.vectors.values() if isinstance(given, str)]

    @property
    def other_keys(self) -> list[Key]:
        return [*(key for keys in (*self.absorbed, *self.random) for key in keys), *self.units.keys]

    @property
    def landmarks(self) -> list[str]:
        """Names that a CSV file's header should hold."""
        return self.formula.columns if self.formula else self.names or as_list(self.columns)

    @property
    def needs_table(self) -> bool:
        chosen = self.formula, self.columns, self.exclude, self.categorical, *self.later.values()
        has_keys = any(isinstance(role, Key) for role in self.vectors)
        return any(names is not None for names in chosen) or bool(
            self.reference or self.fills or has_keys
        )
