"""Data frames, through narwhals: pandas, Polars and Arrow. Also arrays that stand in for one."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import as_array, as_matrix, as_numbers, as_vector
from fastmle.data.readers.table import Batch, Coded, Column, from_arrow, from_levels
from fastmle.errors import InputError, numbered_among
from fastmle.kernels.readers.strided import readable

# Shorter pieces of a frame are joined, as each costs a call in every pass.
_SHORTEST_CHUNK = 20_000


def _is_foreign(value: Any) -> bool:
    return value is not None and type(value).__module__.partition(".")[0] not in (
        "numpy",
        "builtins",
        "scipy",
    )


def _from_values(values: Any, name: str, as_category: bool) -> Column:
    import pyarrow as pa

    try:
        return from_arrow(pa.array(values, from_pandas=True), name, as_category)
    except (
        pa.ArrowInvalid,
        pa.ArrowTypeError,
        pa.ArrowNotImplementedError,
        OverflowError,
    ) as error:
        raise InputError(
            f"Column {name!r} mixes kinds of value, or has an unusable one ({error}). Make it all "
            "numbers or all text."
        ) from None


def _from_series(series: Any, name: str, as_category: bool) -> Column:
    import narwhals as nw

    native = series.to_native()
    if series.implementation.is_pandas():
        if isinstance(native.dtype, np.dtype) and native.dtype.kind in "biuf" and not as_category:
            return as_numbers(native.to_numpy(), name)
        if series.dtype in (nw.Categorical, nw.Enum) and hasattr(native, "cat"):
            return from_levels(native.array.codes, native.cat.categories.tolist(), declared=True)
        if isinstance(native.dtype, np.dtype) or not hasattr(native.array, "__arrow_array__"):
            return _from_values(native.to_numpy(), name, as_category)
    try:
        # narwhals would copy an Arrow column to join its chunks, even if there is only one.
        array = native if series.implementation.is_pyarrow() else series.to_arrow()
        column = from_arrow(array, name, as_category)
    except (ValueError, NotImplementedError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"Column {name!r} has the type {native.dtype}. Make it numbers or text."
        ) from error
    return (
        replace(column, declared=True)
        if series.dtype == nw.Enum and isinstance(column, Coded)
        else column
    )


def open_vector(values: Any, name: str, n_rows: int | None) -> Any:
    """y, weights, offset or cluster, given apart from X: an array of any dtype, or `Coded`."""
    if _is_foreign(values):
        import narwhals as nw

        series = nw.from_native(values, series_only=True, pass_through=True)
        # Categories are read as codes, which is faster than comparing text. Others may hold nulls.
        if (
            isinstance(series, nw.Series)
            and series.dtype != nw.Object
            and not series.dtype.is_temporal()
        ):
            if n_rows is not None:
                as_vector(np.broadcast_to(0, len(series)), name, n_rows)
            return _from_series(series, name, False)
    array = as_array(values, name)
    return as_vector(array, name, array.size if n_rows is None else n_rows)


def pandas_index_names(schema: Any) -> list[str]:
    """The columns of an Arrow schema that hold a stored pandas index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str)]


def _place(start: int, row: int) -> str:
    return f"X at row {start + row}"


class Frame:
    in_memory, is_text = True, False

    def __init__(self, frame: Any) -> None:
        self._frame, self._labels = frame, {str(label): label for label in frame.columns}
        self.names, self.n_rows = [*map(str, frame.columns)], len(frame)
        is_arrow = frame.implementation.is_pyarrow()
        self.index_names: Collection[str] = (
            pandas_index_names(frame.to_native().schema) if is_arrow else ()
        )

    @classmethod
    def open(cls, X: Any) -> "Frame | None":
        if not _is_foreign(X):
            return None
        import narwhals as nw

        if type(X).__name__ == "RecordBatch":
            import pyarrow as pa

            X = pa.table(X)
        try:
            frame = nw.from_native(X, pass_through=True)
        except nw.exceptions.DuplicateError as error:
            raise InputError(f"X has columns of the same name. Rename them. {error}") from None
        if isinstance(frame, nw.LazyFrame):
            raise InputError("X is a lazy frame. Collect it, or pass the files behind it.")
        return cls(frame) if isinstance(frame, nw.DataFrame) else None

    def _edges(self, wanted: Sequence[str]) -> list[int]:
        """Where Arrow memory breaks, so that each piece can be viewed in place."""
        breaks, edges = set[int](), [0]
        for name in wanted if not self._frame.implementation.is_pandas() else ():
            native = self._frame.get_column(self._labels[name]).to_native()
            lengths = (
                map(len, native.chunks) if hasattr(native, "chunks") else native.chunk_lengths()
            )
            breaks.update(accumulate(lengths))
        for edge in sorted(breaks):
            if edges[-1] + _SHORTEST_CHUNK <= edge < self.n_rows:
                edges.append(edge)
        return [*edges, self.n_rows]

    def _read(
        self,
        frame: Any,
        categories: Collection[str],
        names: Sequence[str],
        picks: np.ndarray | None,
    ) -> dict[str, Column]:
        columns = {}
        for name in names:
            series, as_category = frame.get_column(self._labels[name]), name in categories
            if picks is not None and (as_category or not series.dtype.is_numeric()):
                series = series[picks]
            columns[name] = _from_series(series, name, as_category)
        return columns

    def batches(
        self, wanted: Sequence[str], categories: Collection[str], numbers: Collection[str] = ()
    ) -> Iterator[Batch]:
        edges = self._edges(wanted)
        for start, stop in pairwise(edges):
            frame = self._frame[start:stop] if len(edges) > 2 else self._frame
            yield Batch(
                stop - start, partial(_place, start), partial(self._read, frame, categories)
            )


class ArrayTable:
    """An array whose columns are chosen, or are categories."""

    in_memory, is_text = True, False
    index_names: Collection[str] = ()

    def __init__(self, X: Any) -> None:
        self._X = as_array(X, "X")
        if self._X.ndim != 2:
            as_matrix(self._X)
        self.n_rows = len(self._X)
        self.names = [f"x{j}" for j in range(self._X.shape[1])]

    def _read(
        self, categories: Collection[str], names: Sequence[str], picks: np.ndarray | None
    ) -> dict[str, Column]:
        given, columns = dict(zip(self.names, self._X.T, strict=True)), {}
        for name in names:
            values, as_category = given[name], name in categories
            if picks is not None and (as_category or not readable(values.dtype)):
                values = values[picks]
            with numbered_among(picks):
                columns[name] = (
                    _from_values(values, name, True)
                    if as_category
                    else as_numbers(values, f"Column {name!r}")
                )
        return columns

    def batches(
        self, wanted: Sequence[str], categories: Collection[str], numbers: Collection[str] = ()
    ) -> Iterator[Batch]:
        yield Batch(self.n_rows, partial(_place, 0), partial(self._read, categories))
