"""SciPy sparse matrices. CSR is read in place, and other formats are converted once."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import require_valid_indices
from fastmle.errors import InputError
from fastmle.passes.design import Csr, Design

# A column this many times its range from 0 costs a Hessian six digits, unless it is centred.
_FAR = 300
# The lasso cannot whiten its columns later, so it can spare fewer digits.
FAR_FOR_LASSO = 3


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def sparse_design(X: Any) -> Design:
    """Wrap X as a CSR design. Indices may be unsorted or repeated, and kernels check them later."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise InputError(
            f"X has shape {X.shape} and dtype {X.dtype}. Pass a matrix of real numbers."
        )
    X = X.tocsr()
    values = X.data if X.dtype in (np.float32, np.float64) else X.data.astype(np.float64)
    places = (
        a if a.dtype in (np.int32, np.int64) else a.astype(np.int64) for a in (X.indptr, X.indices)
    )
    csr = Csr(*map(np.ascontiguousarray, (*places, values)))
    ordered = len(csr.pointers) == X.shape[0] + 1 and (np.diff(csr.pointers) >= 0).all()
    if not ordered or csr.pointers[0] < 0 or csr.pointers[-1] > min(map(len, csr[1:])):
        raise InputError("X.indptr does not describe X's rows. Rebuild the matrix.")
    return Design(X.shape[0], X.shape[1], sparse=csr, dense_places=np.zeros(0, np.int64))


def far_columns(design: Design, ratio: float | None = None) -> np.ndarray:
    """The columns that lie `ratio` times their range from 0, like a timestamp, and need
    centring."""
    rows = design.take(np.linspace(0, design.n_rows - 1, 15).astype(np.int64)).as_scipy()
    if rows.nnz and not 0 <= rows.indices.min() <= rows.indices.max() < design.n_columns:
        return np.zeros(0, np.int64)  # The kernels report the bad index.
    candidates = np.unique(rows.indices[: rows.indptr[1]]).astype(np.int64)
    values = rows[:, candidates].toarray()
    spread = np.ptp(values, axis=0)
    return np.asarray(candidates[(spread > 0) & (np.abs(values[0]) > (ratio or _FAR) * spread)])


def with_dense(design: Design, far: np.ndarray) -> Design:
    """Make the `far` columns dense, so that they can be centred. If there are any, X is copied."""
    if not len(far):
        return design
    X = design.as_scipy()
    require_valid_indices(design)  # SciPy trusts the indices.
    dense, X = [*X[:, far].toarray("F").T], X.copy()
    X.data[np.isin(X.indices, far)] = 0
    X.eliminate_zeros()
    return Design(design.n_rows, design.n_columns, dense, Csr.of(X), far, design.picks)


def without_repeats(design: Design) -> Design:
    """Add up a CSR matrix's duplicate entries. The matrix is copied if it may have any."""
    X = design.as_scipy()
    if X.has_canonical_format:
        return design
    X = X.copy()
    X.sum_duplicates()
    return replace(design, sparse=Csr.of(X))
