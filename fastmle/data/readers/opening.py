"""Choose the reader for whatever was passed as X."""

from collections.abc import Sequence
from typing import Any

from fastmle.data.readers.arrays import as_matrix
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.frames import Frame
from fastmle.data.readers.paths import is_path
from fastmle.data.readers.sparse import is_sparse, sparse_design
from fastmle.data.readers.table import Table
from fastmle.passes.design import Design


def is_external(X: Any) -> bool:
    """Whether X names files, rather than holding the rows."""
    listed = isinstance(X, list | tuple) and bool(X) and all(map(is_path, X))
    return listed or is_path(X) or isinstance(X, Csv)


def open_table(X: Any, landmarks: Sequence[str]) -> Table | None:
    """None if X is a matrix. `landmarks` are names that a CSV file's header should hold."""
    if is_external(X):
        from fastmle.data.readers.files import Files

        return Files(X, landmarks)
    return Frame.open(X)


def matrix_design(X: Any) -> Design:
    return sparse_design(X) if is_sparse(X) else Design.of(as_matrix(X))
