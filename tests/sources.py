"""One data set in every form that `fit` takes."""

import gzip

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import scipy.sparse

from tests import reference

PREDICTORS = ["a", "colour", "count", "month", "flag"]


def table(family, n_rows, seed=0):
    """Sorted by month, so that the last level appears only in the last file."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.normal(100, 3, n_rows),
            "colour": rng.choice(["red", "green", "blue"], n_rows),
            "count": rng.poisson(3, n_rows),
            "month": np.sort(rng.choice([1, 2, 10], n_rows, p=[0.5, 0.4, 0.1])),
            "flag": rng.random(n_rows) < 0.3,
            "w": rng.integers(0, 4, n_rows),
            "shift": rng.normal(0, 0.3, n_rows),
            "group": rng.integers(0, 25, n_rows),
        }
    )
    eta = (frame["a"] - 100) / 3 + (frame["colour"] == "red") - frame["month"] / 10
    return frame.assign(y=reference.draw(family, eta.to_numpy(), rng))


def dummies(frame, predictors=PREDICTORS, drop=("colour", "month")):
    """The dense equivalent, whose column names are those that a model should have."""
    columns = {}
    for name in predictors:
        if name in ("colour", "month"):
            levels = sorted({*frame[name]})[name in drop :]
            columns |= {f"{name}[{level}]": frame[name] == level for level in levels}
        else:
            columns[name] = frame[name]
    return pd.DataFrame(columns).astype(float)


def _pieces(frame, count=3):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]


def _file(name, write):
    def make(frame, folder):
        write(frame, folder / name)
        return folder / name

    return make


def _many(frame, folder):
    for k, piece in enumerate(_pieces(frame)):
        piece.iloc[:, :: 1 if k == 0 else -1].to_parquet(folder / f"part-{k}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def _mixed(frame, folder):
    first, second, third = _pieces(frame)
    first.to_csv(folder / "1.csv")
    second.to_parquet(folder / "2.parquet")
    third.to_csv(folder / "3.tsv", sep="\t", index=False)
    return [folder / name for name in ("1.csv", "2.parquet", "3.tsv")]


def _stream(frame, path):
    data = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, data.schema) as writer:
        writer.write_table(data, 500)


class _Batches:
    """All that it offers is the stream protocol."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(700).__arrow_c_stream__(requested_schema)


def _arrow_in_pieces(frame, _):
    return pa.concat_tables(
        pa.Table.from_pandas(piece, preserve_index=False) for piece in _pieces(frame)
    )


def _dask_unevenly(frame, _):
    """More partitions than one task adds up, of which some are empty or lack a level."""
    pieces = [frame[:0], frame[:1], frame[:0], *_pieces(frame[1:], 7)]
    return dd.from_map(lambda k: pieces[k], range(10), meta=frame[:0]).astype(
        {"colour": "category"}
    )


TABLES = {
    "pandas": lambda frame, _: frame,
    "pandas objects": lambda frame, _: frame.astype({"colour": object, "count": object}),
    "pandas categories": lambda frame, _: frame.astype({"colour": "category", "month": "category"}),
    "pandas nullable": lambda frame, _: frame.convert_dtypes(),
    "pandas on Arrow": lambda frame, _: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": lambda frame, _: pl.from_pandas(frame).with_columns(
        pl.col("colour").cast(pl.Categorical)
    ),
    "Polars in pieces": lambda frame, _: pl.concat(
        map(pl.from_pandas, _pieces(frame)), rechunk=False
    ),
    "Arrow in pieces": _arrow_in_pieces,
    "Arrow batches": lambda frame, _: _Batches(pa.table(frame)),
    "Arrow dataset": lambda frame, folder: pa.dataset.dataset(_many(frame, folder)),
    "DuckDB query": lambda frame, _: duckdb.connect().from_df(frame),
    "Polars LazyFrame": lambda frame, _: pl.from_pandas(frame).lazy(),
    "JSON lines": _file(
        "d.jsonl.gz",
        lambda frame, path: frame.to_json(path, orient="records", lines=True, double_precision=15),
    ),
    "Parquet": _file(
        "d.parquet", lambda frame, path: frame.set_axis(frame.index**2).to_parquet(path)
    ),
    "Arrow file": _file("d.arrow", lambda frame, path: frame.to_feather(path)),
    "Arrow stream": _file("d.arrows", _stream),
    "CSV": _file("d.csv", lambda frame, path: frame.to_csv(path, index=False)),
    "gzipped TSV": _file(
        "d.tsv.gz",
        lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv(sep="\t").encode(), 1)),
    ),
    "folder": _many,
    "glob": lambda frame, folder: str(_many(frame, folder) / "*"),
    "mixed list": _mixed,
    "Dask frame": lambda frame, _: dd.from_pandas(frame, npartitions=3),
    "Dask frame with unknown categories": _dask_unevenly,
}


def _wide_indices(X):
    X = scipy.sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def _untidy(X):
    """Every entry split in two, in reversed order, and read-only."""
    X = scipy.sparse.csr_matrix(X[:, ::-1])
    X = scipy.sparse.csr_matrix(
        (X.data.repeat(2) / 2, X.shape[1] - 1 - X.indices.repeat(2), 2 * X.indptr), X.shape
    )
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    return X


MATRICES = {
    "CSR": scipy.sparse.csr_matrix,
    "CSR with 64-bit indices": _wide_indices,
    "untidy CSR": _untidy,
    "CSC": scipy.sparse.csc_array,
    "COO": scipy.sparse.coo_matrix,
    "Fortran array": np.asfortranarray,
    "Dask array": lambda X: da.from_array(X, ((700, 0, 1, len(X) - 701), 3)),
    "Dask array of CSR": lambda X: da.from_array(X, (len(X) // 3, -1)).map_blocks(
        scipy.sparse.csr_array
    ),
}
