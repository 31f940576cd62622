"""The rows of a fit with absorbed effects: pruned, and copied in the order of the largest
factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import CHUNK, chunks
from fastmle.data.sources.local import LocalSource
from fastmle.data.terms.keys import Grouping
from fastmle.errors import InputError
from fastmle.families import Family
from fastmle.kernels.groups import graphs
from fastmle.passes.design import Design
from fastmle.profiles.effects import Link
from fastmle.profiles.sorting import Sorting

MOST_LEVELS, _MOST_ROWS = 50_000_000, 2**31 - 2


@dataclass(frozen=True)
class Panel:
    """Rows sorted by the `primary` factor. The factors themselves are in the caller's order."""

    source: LocalSource  # Its X is a view of `residuals`.
    residuals: np.ndarray  # The columns, row by row. Demeaning overwrites them.
    labels: Sequence[tuple[np.ndarray, ...]]  # The labels of each factor's levels.
    primary: int
    starts: np.ndarray  # The first row of each primary group, and then the number of rows.
    levels: np.ndarray  # Each row's level of each other factor, numbered through them all.
    rounding: np.ndarray | float  # The relative precision that each column came in.
    n_singletons: int
    n_decided: int
    _links: dict[tuple[int, int], Link] = field(default_factory=dict)  # The links found so far.

    @cached_property
    def sizes(self) -> list[int]:
        return [len(values[0]) for values in self.labels]

    @cached_property
    def others(self) -> dict[int, slice]:
        """The slice of each factor but the primary, in the numbering of `levels`."""
        factors = [f for f in range(len(self.labels)) if f != self.primary]
        ends = accumulate(self.sizes[f] for f in factors)
        return {f: slice(end - self.sizes[f], end) for f, end in zip(factors, ends, strict=True)}

    def codes(self, factor: int) -> np.ndarray:
        if factor == self.primary:
            return np.arange(self.sizes[factor], dtype=np.int32).repeat(np.diff(self.starts))
        column = self.levels[:, [*self.others].index(factor)]
        return np.asarray(column - np.int32(self.others[factor].start))

    def by_factor(self, values: np.ndarray) -> list[np.ndarray]:
        """Split by factor an array for the primary's groups and then the other levels."""
        own, rest = np.split(values, [self.sizes[self.primary]])
        return [rest[self.others[f]] if f in self.others else own for f in range(len(self.sizes))]

    def sums_in(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Sum values that are laid out as for `by_factor` over each of these rows' levels."""
        others = values[self.sizes[self.primary] + self.levels[rows]].sum(axis=1)
        return np.asarray(values[self.starts.searchsorted(rows, "right") - 1] + others)

    def _link(self, factor: int, partner: int) -> Link:
        if (factor, partner) not in self._links:
            size = self.sizes[factor]
            parents = np.arange(size + self.sizes[partner], dtype=np.int32)
            graphs.join_levels(self.codes(partner), self.codes(factor), size, parents)
            self._links[factor, partner] = Link(factor, partner, parents)
        return self._links[factor, partner]

    def cut_to(self, width: int, last: Sequence[np.ndarray], vectors: Mapping[str, Any]) -> "Panel":
        """Keep the first `width` columns, with `last` as the last of them. X is overwritten."""
        old = np.asarray(self.source.example.dense)
        new = self.residuals[: len(old) * width].reshape(-1, width)
        for rows in chunks(len(old), CHUNK // 4):
            kept = old[rows, :width].copy()
            kept[:, width - len(last) :] = np.transpose([column[rows] for column in last])
            new[rows] = kept
        source = LocalSource.of(Design.of(new), vectors, names=self.source.names[:width])
        rounding = np.broadcast_to(self.rounding, old.shape[1])[:width]
        return replace(self, source=source, rounding=rounding)

    def links(self, factors: Sequence[int]) -> tuple[list[Link], list[Link]]:
        """Link each factor after the first to the earlier one that leaves the most components. Also
        returns every link that has several components."""
        widest, split = [], []
        for k, factor in enumerate(factors[1:], 1):
            links = [self._link(factor, other) for other in factors[:k]]
            widest.append(max(links, key=lambda link: link.n_components))
            split += [link for link in links if link.n_components > 1]
        return widest, split

    def rank(self, factors: Sequence[int], links: Sequence[Link]) -> int:
        """Give the rank of the factors' dummies. Each component makes one level redundant. That is
        exact for two factors (Abowd, Creecy and Kramarz 2002), and an upper bound for more."""
        return sum(self.sizes[f] for f in factors) - sum(link.n_components for link in links)

    def is_nested(self, factor: int, clusters: np.ndarray) -> bool:
        codes, homes = self.codes(factor), np.empty(self.sizes[factor], clusters.dtype)
        # If a factor is not nested, its first rows usually show that.
        for rows in slice(10_000), slice(None):
            homes[codes[rows]] = clusters[rows]
            if not (homes[codes[rows]] == clusters[rows]).all():
                return False
        return True


def _prune(
    source: LocalSource, factors: Sequence[Grouping], family: Family, replicated: bool
) -> tuple[np.ndarray, int, int]:
    """Return a mask of the rows that say something of the coefficients, the number of singletons,
    and the number of rows in perfectly predicted groups."""
    n_rows, weights = source.n_rows, source.weights
    kept = np.ones(n_rows, bool) if weights is None else weights[:] > 0
    copied = weights[:] > 1 if weights is not None and replicated else np.zeros(n_rows, bool)
    sides, n_present = np.empty(n_rows, np.uint8), int(np.count_nonzero(kept))
    for rows in chunks(n_rows):
        sides[rows] = family.free_side(source.y[rows]) + 1
    codes = np.stack([factor.codes for factor in factors])
    firsts = np.array([0, *accumulate(factor.n_groups for factor in factors)])
    heads, links = np.full(firsts[-1], -1, np.int32), np.empty_like(codes)
    counts = np.zeros((firsts[-1], 3), np.int32)
    for f, (start, stop) in enumerate(pairwise(firsts)):
        graphs.link_rows(codes[f], sides, kept, heads[start:stop], links[f], counts[start:stop])
    stack = np.empty_like(heads)
    n_singletons = graphs.peel(codes, firsts, sides, copied, kept, heads, links, counts, stack)
    return kept, n_singletons, n_present - int(np.count_nonzero(kept)) - n_singletons


def sort_panel(
    source: LocalSource, factors: Sequence[Grouping], family: Family, replicated: bool
) -> Panel:
    if (
        count := sum(factor.n_groups for factor in factors)
    ) > MOST_LEVELS or source.n_rows > _MOST_ROWS:
        raise InputError(
            f"The absorbed factors have {count:,} levels in {source.n_rows:,} rows, and the limits "
            f"are {MOST_LEVELS:,} and {_MOST_ROWS:,}. Absorb coarser factors, or fit fewer rows."
        )
    if not all(np.isfinite(v[:].sum()) for v in (source.y, source.offset) if v is not None):
        source.explain_non_finite()
    kept, n_singletons, n_decided = _prune(source, factors, family, replicated)
    if not (n_kept := int(np.count_nonzero(kept))):
        raise InputError(
            f"The absorbed effects leave no rows to fit: {n_singletons:,} are alone in a group, "
            f"and "
            f"{n_decided:,} are in groups whose y is all 0 or all 1. Absorb coarser factors."
        )
    primary = int(np.argmax([factor.n_groups for factor in factors]))
    sorting = Sorting(factors[primary].codes, kept)
    counts, in_order = sorting.counts, sorting.vector
    labels, levels, n_before = [], np.empty((n_kept, len(factors) - 1), np.int32), 0
    for f, factor in enumerate(factors):
        if f == primary:
            labels.append(tuple(values[np.flatnonzero(counts)] for values in factor.labels))
            continue
        factor = factor._replace(codes=in_order(factor.codes))
        factor = factor if n_kept == len(kept) else factor.without_empty()
        np.add(factor.codes, n_before, out=levels[:, f - (f > primary)])
        labels.append(factor.labels)
        n_before += factor.n_groups
    residuals, p = sorting.columns(source), source.example.n_columns
    design = Design.of(residuals[: n_kept * p].reshape(n_kept, p))
    vectors = {name: in_order(values) for name, values in source.vectors.items()}
    return Panel(
        LocalSource.of(design, vectors, names=source.names),
        residuals,
        labels,
        primary,
        np.append(sorting.starts[:-1][counts > 0], n_kept),
        levels,
        source.example.rounding,
        n_singletons,
        n_decided,
    )
