"""`where`: which rows a fit or an evaluation keeps."""

from typing import Any

import numpy as np

from fastmle.data.readers.arrays import as_vector
from fastmle.data.readers.frames import open_vector
from fastmle.data.readers.table import Place, require_usable
from fastmle.data.terms.labels import as_column
from fastmle.errors import InputError, listing
from fastmle.expression.values import Coded, is_absent
from fastmle.support.remedies import spelt


def _remedy() -> str:
    return f"{spelt('where')} needs True or False for each row of X, such as X['year'] > 2020."


def open_where(given: Any, n_rows: int | None) -> Any:
    """Open an array for `where`. Integers are refused, as they could as well be row numbers."""
    if np.isscalar(given):
        raise InputError(f"where is {listing([given])}. {_remedy()}")
    values = open_vector(given, "where", None)
    if values.dtype.kind in "iu":
        raise InputError(f"where holds integers. {_remedy()}")
    if n_rows is not None:
        as_vector(np.broadcast_to(0, len(values)), "where", n_rows)
    return values


def kept_rows(values: Any, label: str, place: Place, drop: bool) -> tuple[np.ndarray, int]:
    """Return a mask from truth values or 0 and 1, and how many rows it drops as missing."""
    if values.dtype == bool:
        return values, 0
    column = as_column(values)
    require_usable(column, label, place, drop, droppable=True)
    if isinstance(column, Coded):
        is_true, is_false = (
            column.lookup([v == k for v in column.levels], 0, bool) for k in (1, 0)
        )
    else:
        is_true, is_false = column == 1, column == 0
    absent = is_absent(column)
    if not (is_clear := is_true | is_false | absent).all():
        row = int(is_clear.argmin())
        value = column.levels[column.codes[row]] if isinstance(column, Coded) else column[row]
        raise InputError(f"{place(row)}, {label} is {listing([value])}. {_remedy()}")
    return is_true, int(absent.sum())


def matrix_rows(given: Any, n_rows: int, drop: bool) -> tuple[np.ndarray, int]:
    """Apply `kept_rows` to the `where` of a matrix."""
    return kept_rows(open_where(given, n_rows), "where", lambda row: f"Row {row}", drop)
