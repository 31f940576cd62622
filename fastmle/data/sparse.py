"""SciPy sparse matrices. CSR is read in place, and other formats are converted once."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.errors import InputError
from fastmle.kernels.design import Csr, Design


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def sparse_design(X: Any) -> Design:
    """Indices may be unsorted or repeated. Kernels check them as they go."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise InputError(
            f"X has shape {X.shape} and dtype {X.dtype}. Pass a matrix of real numbers."
        )
    X = X.tocsr()
    values = X.data if X.dtype in (np.float32, np.float64) else X.data.astype(np.float64)
    csr = Csr(*map(np.ascontiguousarray, (X.indptr, X.indices, values)))
    ordered = len(csr.pointers) == X.shape[0] + 1 and (np.diff(csr.pointers) >= 0).all()
    if not ordered or csr.pointers[0] < 0 or csr.pointers[-1] > min(map(len, csr[1:])):
        raise InputError("X.indptr does not describe X's rows. Rebuild the matrix.")
    return Design(X.shape[0], X.shape[1], sparse=csr, dense_places=np.zeros(0, np.int64))


def without_repeats(design: Design) -> Design:
    """With the entries of one place added up, in a copy if there may be any."""
    from scipy.sparse import csr_array

    assert design.sparse is not None
    X = csr_array(design.sparse[::-1], (design.n_rows, design.n_columns))
    if X.has_canonical_format:
        return design
    X = X.copy()
    X.sum_duplicates()
    return replace(design, sparse=Csr(X.indptr, X.indices, X.data))


def rows_with_nan(csr: Csr) -> np.ndarray:
    entries = np.flatnonzero(np.isnan(csr.values[: csr.pointers[-1]]))
    return np.searchsorted(csr.pointers, entries, "right") - 1
