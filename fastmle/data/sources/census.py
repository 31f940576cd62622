"""Count a survey's strata and clusters in all its rows, before any is left out of the fit."""

from collections import Counter
from functools import reduce
from typing import Any

import numpy as np

from fastmle.data.terms.keys import MISSING, Grouping, KeyFinder, labels_of
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.roles import Beside, Role, Units

# The number of rows in each (stratum, cluster). Without clusters the second label is None.
Census = Counter[tuple[Any, Any]]


def census_of(columns: dict[Beside, Any], units: Units, counts_copies: bool) -> Census:
    """Count the rows of each (stratum, cluster), leaving out any with no label or with weight 0."""
    finders = {key: KeyFinder(f"Column {key.name!r}") for key in units.keys}
    keys = {key: finder.keys(as_column(columns[key])) for key, finder in finders.items()}
    is_in = np.logical_and.reduce([column.astype(np.int64) != MISSING for column in keys.values()])
    weights = columns.get(Role.WEIGHTS)
    weights = np.nan_to_num(weights, nan=1.0) if isinstance(weights, np.ndarray) else None
    if not (is_in := is_in if weights is None else is_in & (weights != 0)).any():
        return Census()
    groupings = {key: finders[key].grouping(column[is_in]) for key, column in keys.items()}
    crossed = [*units.strata, *(key for way in units.clusters for key in way)]
    both, count = reduce(Grouping.crossed, map(groupings.__getitem__, crossed)), len(units.strata)
    sizes = np.bincount(
        both.codes, weights[is_in] if counts_copies and weights is not None else None
    )
    clusters = labels_of(both.labels[count:]) if units.clusters else [None] * len(sizes)
    pairs = zip(labels_of(both.labels[:count]), clusters, strict=True)
    return Census(dict(zip(pairs, sizes.tolist(), strict=True)))
