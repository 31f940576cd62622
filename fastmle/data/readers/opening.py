"""Choose the reader for whatever was passed as X."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastmle.data.readers.arrays import as_matrix
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.frames import Frame
from fastmle.data.readers.paths import is_path
from fastmle.data.readers.sparse import is_sparse, sparse_design
from fastmle.data.readers.table import Table
from fastmle.passes.design import Design


def _names_files(X: Any) -> bool:
    listed = isinstance(X, list | tuple) and bool(X) and all(map(is_path, X))
    return listed or is_path(X) or isinstance(X, Csv)


def is_stream(X: Any) -> bool:
    """Frames and series export streams too, but they hold their rows, which NumPy can see."""
    marks = "__arrow_c_stream__", "scanner", "collect_batches"
    return not hasattr(type(X), "__array__") and any(hasattr(type(X), mark) for mark in marks)


def is_external(X: Any) -> bool:
    """Whether X says where the rows are to be read from, rather than holding them."""
    return _names_files(X) or is_stream(X)


def with_options(X: Any, **fitted: Any) -> Any:
    """If X names files, give it those of the `fitted` options of `Csv` that it leaves unset."""
    if not _names_files(X):
        return X
    options = X if isinstance(X, Csv) else Csv(X)
    lacking = {k: v for k, v in fitted.items() if v is not None and getattr(options, k) is None}
    return replace(options, **lacking) if lacking else X


def open_table(X: Any, landmarks: Sequence[str]) -> Table | None:
    """Open X as a table, or return None for a matrix. A CSV header should hold the `landmarks`."""
    if hasattr(type(X), "batches") and hasattr(X, "index_names"):  # X is an open table.
        return X
    if _names_files(X):
        from fastmle.data.readers.files import Files

        return Files(X, landmarks)
    if is_stream(X):
        from fastmle.data.readers.streams import ArrowStream

        return ArrowStream(X)
    return Frame.open(X)


def matrix_design(X: Any) -> Design:
    return sparse_design(X) if is_sparse(X) else Design.of(as_matrix(X))
