"""What may hold the columns."""

import atexit
import tempfile
import uuid
from pathlib import Path

import pandas as pd
import polars as pl

from tests.sources import TABLES

_FOLDER = tempfile.TemporaryDirectory()
atexit.register(_FOLDER.cleanup)


def new_file(suffix):
    return Path(_FOLDER.name, uuid.uuid4().hex + suffix)


def _polars(columns):
    return pl.DataFrame(columns, nan_to_null=True)


def _written(write, suffix):
    def container(columns):
        write(_polars(columns), path := new_file(suffix))
        return path

    return container


def _from_frame(make):
    def container(columns):
        (folder := new_file("")).mkdir()
        return make(pd.DataFrame(columns), folder)

    return container


# Any law may draw these. The others are slower, and have a law of their own.
EVERYDAY = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "Polars": _polars,
    "Parquet": _written(pl.DataFrame.write_parquet, ".parquet"),
    "CSV": _written(pl.DataFrame.write_csv, ".csv"),
}
CONTAINERS = EVERYDAY | {
    name: _from_frame(TABLES[name])
    for name in [
        *["pandas nullable", "pandas on Arrow", "Polars in pieces", "Arrow in pieces"],
        *["DuckDB query", "Polars LazyFrame", "mixed list", "Arrow batches", "Dask frame"],
    ]
}
