"""Rows are paired by position. Refuse the inputs whose pandas indexes say otherwise."""

import sys
from collections.abc import Mapping
from typing import Any

from fastmle.errors import InputError


def _stored_index(table: Any) -> Any:
    """Return the pandas index stored in an Arrow table, or None. If pandas is not imported, no
    vector has an index to compare with."""
    notes = getattr(table.schema, "pandas_metadata", None) or {}
    names = [name for name in notes.get("index_columns", ()) if name in table.schema.names]
    return table.select(names).to_pandas().index if names and "pandas" in sys.modules else None


def row_labels(values: Any) -> Any:
    """The index of a pandas or Dask object, of a dict of series or of an open table. Else None."""
    if isinstance(values, Mapping):
        indexes = map(row_labels, values.values())
        return next((index for index in indexes if index is not None), None)
    if hasattr(type(values), "from_pandas") and hasattr(values, "schema"):
        return _stored_index(values)
    if hasattr(type(values), "loc"):
        return getattr(values, "index", None)
    return vars(values).get("row_labels") if hasattr(values, "__dict__") else None


def _are_positions(index: Any) -> bool:
    import pandas as pd

    return bool(index.equals(pd.RangeIndex(len(index))))


def _is_reordered(first: Any, second: Any) -> bool:
    """Whether the labels that two indexes share come in different orders."""
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    ours, theirs = first[first.isin(second)], second[second.isin(first)]
    if len(ours) != len(theirs) or ours.equals(theirs):
        return False
    if len(ours) == len(first):
        return True
    # An index that was reset to 0, 1, 2, ... shares labels with another only by chance.
    return all(index.is_unique and not _are_positions(index) for index in (first, second))


def require_one_order(labels: Mapping[str, Any]) -> None:
    """Refuse indexes that differ in order. `labels` maps argument names to their `row_labels`."""
    indexes = {name: index for name, index in labels.items() if index is not None}
    if len(indexes) < 2:
        return
    (first_name, first), *others = (
        (name, index.compute() if hasattr(index, "compute") else index)
        for name, index in indexes.items()
    )
    for name, index in others:
        if _is_reordered(first, index):
            raise InputError(
                f"The index of {name} has the labels of {first_name} in another order, so it is "
                f"not clear which rows go together. To pair them by label, pass "
                f"{name}.loc[{first_name}.index], or make both columns of one frame. To pair them "
                f"by position, pass np.asarray({name})."
            )
