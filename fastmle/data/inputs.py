"""Open the X of a fit or a prediction, with its column names."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmle.data.arrays import as_matrix
from fastmle.errors import InputError, listing


def _column_names(X: Any) -> list[str] | None:
    columns = getattr(X, "column_names", None) or getattr(X, "columns", None)
    return None if columns is None else [str(name) for name in columns]


def open_for_fit(X: Any) -> tuple[np.ndarray, list[str], bool]:
    """The matrix, a name for each column, and whether the names are the caller's."""
    names, matrix = _column_names(X), as_matrix(X)
    if names is None:
        return matrix, [f"x{j}" for j in range(matrix.shape[1])], False
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"X has more than one column called {listing(repeated)}. Rename them.")
    return matrix, names, True


def open_for_prediction(X: Any, columns: Sequence[str], named: bool) -> np.ndarray:
    """A table's columns are matched by name, if the model's came from a table."""
    names = _column_names(X)
    if names is not None and named:
        if absent := [name for name in columns if name not in names]:
            raise InputError(f"X lacks the columns {listing(absent)}, which the model needs.")
        labels = dict(zip(names, getattr(X, "column_names", None) or X.columns, strict=True))
        wanted = [labels[name] for name in columns]
        X = X.select(wanted) if hasattr(X, "column_names") else X[wanted]
    matrix = as_matrix(X)
    if matrix.shape[1] != len(columns):
        raise InputError(
            f"X has {matrix.shape[1]} columns, but the model was fitted on {len(columns)}. "
            "Pass the same columns in the same order, with none for the intercept."
        )
    return matrix
