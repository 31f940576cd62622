"""Absorbed and random effects as a model keeps them, and their values in new rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.table import Place, require_usable
from fastmle.data.terms.key_index import KeyIndex
from fastmle.data.terms.keys import labels_of
from fastmle.data.terms.roles import Key, name_of
from fastmle.errors import InputError, listing
from fastmle.support.remedies import spelt


class Link(NamedTuple):
    """The connected components of two factors' levels, which rows join."""

    factor: int
    partner: int
    # For each level of the factor and then of its partner: its component's first level.
    components: np.ndarray

    @property
    def n_components(self) -> int:
        return int(np.count_nonzero(self.components == np.arange(len(self.components))))


class Aliasing(NamedTuple):
    """A random mix of the aliases, and the effects that cancel it in every fitted row."""

    names: Sequence[str]
    columns: np.ndarray
    values: Sequence[np.ndarray]


class Tie(NamedTuple):
    """A sum that is under 1 in size for every fitted row. The fit says nothing of other rows."""

    columns: np.ndarray | None  # Multipliers of (1, x).
    values: Mapping[int, np.ndarray]  # The terms that some factors add to the sum, by level.
    why: str


@dataclass(frozen=True, eq=False)
class AbsorbedFactor(KeyIndex):
    values: np.ndarray

    @property
    def name(self) -> str:
        return name_of(self.keys)

    @cached_property
    def by_level(self) -> dict[Any, float]:
        return dict(zip(labels_of(self.labels), self.values.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Effects:
    factors: Sequence[AbsorbedFactor]
    links: Sequence[Link]  # Only the links with several components.
    n_singletons: int
    n_decided: int
    rank: int  # The number of levels that are not redundant.
    cluster_rank: int | None  # The rank without factors that are nested in clusters.
    within_r2: float | None
    aliasing: Aliasing | None = None

    @property
    def keys(self) -> list[Key]:
        return [*dict.fromkeys(key for factor in self.factors for key in factor.keys)]

    def _refuse(self, factor: AbsorbedFactor, columns: Any, place: Place, row: int) -> InputError:
        removed = ", or its rows were removed from the fit" * bool(
            self.n_singletons + self.n_decided
        )
        return InputError(
            f"{place(row)}, absorbed factor {factor.name!r}: the level "
            f"{listing([factor.label_at(columns, row)])} was not met in "
            f"training{removed}. Pass {spelt('unseen', 'nan')}."
        )

    @cached_property
    def ties(self) -> list[Tie]:
        found = []
        for own, partner, components in self.links:
            ours, theirs = np.split(2.0 * components, [len(self.factors[own].values)])
            why = (
                f"no chain of fitted rows connects its levels of {self.factors[partner].name!r} "
                f"and {self.factors[own].name!r}, so the data cannot tell the sum of their "
                f"effects. Pass {spelt('unseen', 'nan')}, or fit again with rows that connect "
                "them."
            )
            found.append(Tie(None, {own: ours, partner: -theirs}, why))
        if self.aliasing:
            names, columns, values = self.aliasing
            why = (
                f"in the fit, the absorbed effects and other columns determined {listing(names)}, "
                "but in this row they do not, so the data cannot tell what to predict. Pass "
                f"{spelt('unseen', 'nan')}, or fit again without the aliased columns or with rows "
                "like this one."
            )
            found.append(Tie(columns, dict(enumerate(values)), why))
        return found

    def of_rows(
        self,
        columns: Mapping[Any, Any],
        products: Callable[[np.ndarray], np.ndarray],
        place: Place,
        unseen: str,
        allows_missing: bool,
    ) -> np.ndarray:
        """The sum of each row's effects. `products` multiplies the rows' (1, x) by a vector."""
        for key in self.keys:
            require_usable(columns[key], f"column {key.name!r}", place, allows_missing, False)
        total: Any = 0.0
        found = []
        for factor in self.factors:
            levels, is_missing = factor.levels_of(columns)
            is_new = (levels < 0) & ~is_missing
            if unseen == "zero":
                factor.require_kept_zeros(columns, is_new)
            if unseen == "raise" and is_new.any():
                raise self._refuse(factor, columns, place, int(is_new.argmax()))
            other = np.where(is_missing, np.nan, 0.0 if unseen == "zero" else np.nan)
            total = total + np.where(levels < 0, other, factor.values[levels])
            found.append(levels)
        for tie in () if unseen == "zero" else self.ties:
            miss = sum(values[found[f]] for f, values in tie.values.items())
            miss = miss if tie.columns is None else miss + products(tie.columns)
            is_broken = (np.abs(miss) > 1) & ~np.isnan(total)
            if unseen == "raise" and is_broken.any():
                raise InputError(f"{place(int(is_broken.argmax()))}: {tie.why}")
            total[is_broken] = np.nan
        return np.asarray(total)


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Random intercepts. A level that the fit never met has their mean, which is 0."""

    factors: Sequence[AbsorbedFactor]
    sds: Sequence[float]
    overdispersion: float | None  # How much y still varies, if that is more than its family allows.

    @property
    def keys(self) -> list[Key]:
        return self._as_absorbed.keys

    @property
    def sd_by_name(self) -> dict[str, float]:
        return {factor.name: sd for factor, sd in zip(self.factors, self.sds, strict=True)}

    @cached_property
    def _as_absorbed(self) -> Effects:
        return Effects(self.factors, (), 0, 0, 0, None, None)

    def of_rows(
        self,
        columns: Mapping[Any, Any],
        products: Any,
        place: Place,
        unseen: str,
        allows_missing: bool,
    ) -> np.ndarray:
        return self._as_absorbed.of_rows(columns, products, place, "zero", allows_missing)

    def unknown_variance(self, columns: Mapping[Any, Any]) -> Any:
        """Give the variance of the effects of each row's new levels."""
        pairs = zip(self.factors, self.sds, strict=True)
        return sum(sd**2 * (factor.levels_of(columns)[0] < 0) for factor, sd in pairs)
