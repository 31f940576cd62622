"""Send each new row to the model of its group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.readers.table import require_usable
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, listing
from fastmle.many.groups.collection import Collection
from fastmle.many.groups.products import row_products
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, joined, new_data
from fastmle.model.sample import broken_aliasing
from fastmle.passes.block import Block
from fastmle.support.remedies import spelt


def _by_group(levels: np.ndarray, is_wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    rows = np.flatnonzero(is_wanted)
    rows = rows[np.argsort(levels[rows], kind="stable")]
    for own in np.split(rows, 1 + np.flatnonzero(np.diff(levels[rows]))) if len(rows) else ():
        yield int(levels[own[0]]), own


@dataclass(frozen=True, kw_only=True)
class GroupedData(NewData):
    """New rows for a model of each group. Its `model` is the example, which reads the rows."""

    groups: Collection

    def _levels(self, rows: NewRows) -> np.ndarray:
        """Each row's group, or -1."""
        index = self.groups.index
        columns = dict(zip(index.keys, (rows.groups[key] for key in self.by_keys), strict=True))
        levels, is_missing = index.levels_of(columns)
        for key in index.keys if is_missing.any() and self.missing != "nan" else ():
            require_usable(columns[key], f"column {key.name!r}", rows.place, False, droppable=False)
        if self.unseen != "nan" and (is_new := (levels < 0) & ~is_missing).any():
            label = index.label_at(columns, row := int(is_new.argmax()))
            raise InputError(
                f"{rows.place(row)}: the group {listing([label])} has no model, as it was not met "
                f"in training. Pass {spelt('unseen', 'nan')}."
            )
        return levels

    def with_levels(self) -> Iterator[tuple[NewRows, np.ndarray, np.ndarray]]:
        groups = self.groups
        for rows in self._rows(self.model):
            eta = row_products(rows.block, groups.full_params, levels := self._levels(rows))
            if not np.isfinite(eta).all():
                rows.require_finite(allow_nan=self.missing == "nan")
            eta[levels < 0] = np.nan
            is_checked = (
                groups.figures.has_aliases[levels] & (levels >= 0) & (self.unseen != "zero")
            )
            for group, own in _by_group(levels, is_checked):
                model, block = groups.member(group), Block.join([rows.block.take(own)])
                broken = own[replace(self, model=model).breaks_aliasing(NewRows(block))]
                if len(broken) and self.unseen == "raise":
                    raise InputError(f"{rows.place(int(broken[0]))}: {broken_aliasing(model)}")
                eta[broken] = np.nan
            yield rows, eta[:, 0] if self.model.n_predictors == 1 else eta, levels

    def scored(self, may_prune: bool = True) -> Iterator[tuple[NewRows, np.ndarray]]:
        return (found[:2] for found in self.with_levels())


def grouped_data(groups: Collection, X: Any, by: Any, **options: Any) -> GroupedData:
    if groups.example.effects:
        raise InputError("Each group has absorbed effects of its own. Use groups[key].predict.")
    if by is None and not groups.is_named:
        raise InputError(f"The groups came as an array, so pass each row's as {spelt('by')}.")
    by = [key.name for key in groups.index.keys] if by is None else by
    data = GroupedData(**vars(new_data(groups.example, X, **options)) | {"by": by}, groups=groups)
    if len(data.by_keys) != len(groups.index.keys):
        names = listing(key.name for key in groups.index.keys)
        raise InputError(f"{spelt('by')} must name a column for each of {names}.")
    return data


def of_each_row(function: Callable[[Fitted, np.ndarray], np.ndarray], data: Any) -> np.ndarray:
    """Apply `function(model, eta)` to each row. Only an ordinal fit needs a group's own model."""
    if data.model.thresholds is None:
        return function(data.model, data.eta())
    pieces = [function(data.model, data.no_eta)]
    for _, eta, levels in data.with_levels():
        pieces.append(found := function(data.model, eta))
        for group, own in _by_group(levels, ~np.isnan(eta)):
            found[own] = function(data.groups.member(group), eta[own])
    return joined(pieces)
