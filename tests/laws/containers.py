"""What may hold the columns."""

import atexit
import tempfile
import uuid
from pathlib import Path

import pandas as pd
import polars as pl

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


CONTAINERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "Polars": _polars,
    "Parquet": _written(pl.DataFrame.write_parquet, ".parquet"),
    "CSV": _written(pl.DataFrame.write_csv, ".csv"),
}
