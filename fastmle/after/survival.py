"""Survival curves."""

from functools import partial
from typing import Any

import numpy as np

from fastmle.after.matrices import require_room
from fastmle.data.readers.arrays import as_array, as_numbers
from fastmle.data.readers.table import require_usable
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, listing
from fastmle.families.conditional import Cox
from fastmle.families.location_scale import LocationScale
from fastmle.model.rows import NewData, reduce_rows
from fastmle.model.strata import Strata
from fastmle.support.remedies import spelt


def _strata_of(data: NewData, strata: Strata, rows: NewRows) -> np.ndarray:
    """Return each row's stratum, or -1 where the row is to have no result."""
    if not strata.keys:
        return np.zeros(rows.block.n_rows, np.int64)
    for key in strata.keys:
        label = f"column {key.name!r}"
        require_usable(rows.groups[key], label, rows.place, data.missing == "nan", False)
    found, is_missing = strata.levels_of(rows.groups)
    if data.unseen != "nan" and (is_new := (found < 0) & ~is_missing).any():
        row = int(is_new.argmax())
        raise InputError(
            f"{rows.place(row)}: the stratum {listing([strata.label_at(rows.groups, row)])} was "
            f"not met in training, so it has no baseline hazard. Pass {spelt('unseen', 'nan')}."
        )
    return found


@np.errstate(over="ignore", invalid="ignore")
def _curves(times: np.ndarray, data: NewData) -> np.ndarray:
    family, strata, pieces = data.model.family, data.model.strata, [np.zeros((0, times.size))]
    for rows, eta in data.scored():
        require_room(len(eta), times.size)
        if isinstance(family, LocationScale):
            pieces.append(family.survival(eta, times.ravel()))
            continue
        assert strata is not None
        used, own = np.unique(_strata_of(data, strata, rows), return_inverse=True)
        logs = np.full((len(used), times.size), np.nan)
        for k in np.flatnonzero(used >= 0):
            logs[k] = strata.log_hazards(used[k], times.ravel())
        pieces.append(np.exp(-np.exp(logs[own] + eta[:, None])))
    return np.concatenate(pieces).reshape(-1, *times.shape)


def survival(data: NewData, given: Any) -> np.ndarray:
    family = data.model.family
    if not (isinstance(family, Cox) or (isinstance(family, LocationScale) and family.is_of_log)):
        raise InputError(
            f"survival needs a time to an event, which {family.title} has not. Use "
            f"{spelt('family', 'cox')}, 'weibull' or 'lognormal', or else cdf."
        )
    times = as_numbers(as_array(given, "times"), "times").astype(np.float64)
    if times.ndim > 1 or not times.size or np.isnan(times).any():
        raise InputError("`times` must be a list of numbers, such as [30, 365].")
    return reduce_rows(data.with_strata(), partial(_curves, times))
