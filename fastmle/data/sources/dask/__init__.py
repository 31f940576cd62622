"""Dask collections as a source. Only this file is imported until a collection is passed."""

import sys
from typing import Any, NamedTuple


class SharedFiles(NamedTuple):
    """Parquet files that the workers read, each at the same path as the caller."""

    paths: list[str]


def is_dask(value: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)


def is_partitioned(X: Any) -> bool:
    return is_dask(X) or isinstance(X, SharedFiles)
