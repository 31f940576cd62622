"""A table of columns: each is an address, a stride and a type code. This file needs no Numba."""

from collections.abc import Sequence

import numpy as np

# The fields of a column. A PICKED column still holds the rows that a filter leaves out.
ADDRESS, STRIDE, TYPE, PICKED = range(4)
N_FIELDS = 4
DTYPES = [np.dtype(code) for code in ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"]]
ITEM_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
FLOAT64, FLOAT32, ABSENT = 0, 1, -1
_CODES = {dtype: code for code, dtype in enumerate(DTYPES)} | {np.dtype(bool): len(DTYPES) - 1}


def readable(dtype: np.dtype) -> bool:
    return dtype in _CODES


def describe_matrix(X: np.ndarray) -> np.ndarray:
    """Make the table of X's columns, which is valid only while X is alive."""
    table = np.empty((X.shape[1], N_FIELDS), np.int64)
    table[:] = X.ctypes.data, X.strides[0], _CODES[X.dtype], 0
    table[:, ADDRESS] += X.strides[1] * np.arange(X.shape[1])
    return table


def describe_vectors(vectors: Sequence[np.ndarray | None]) -> np.ndarray:
    """Make a table of columns from separate arrays. None gets the type ABSENT."""
    rows = [
        (0, 0, ABSENT, 0) if v is None else (v.ctypes.data, v.strides[0], _CODES[v.dtype], 0)
        for v in vectors
    ]
    return np.array(rows, np.int64).reshape(-1, N_FIELDS)
