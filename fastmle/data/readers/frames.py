"""Data frames, through narwhals: pandas, Polars and Arrow. Also arrays that stand in for one."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import as_array, as_matrix, as_numbers, as_vector
from fastmle.data.readers.arrow import PandasNotes, from_arrow
from fastmle.data.readers.pairing import require_one_order, row_labels
from fastmle.data.readers.table import Batch, Column, Read, from_levels, place_in_x
from fastmle.errors import InputError, numbered_among
from fastmle.expression.values import LISTED, RANKED, Coded
from fastmle.kernels.columns import readable

# Shorter pieces of a frame are joined, as each costs a call in every pass.
_SHORTEST_CHUNK = 20_000


def _is_foreign(value: Any) -> bool:
    return value is not None and type(value).__module__.partition(".")[0] not in (
        "numpy",
        "builtins",
        "scipy",
    )


def _from_values(values: Any, name: str, wanted: Read) -> Column:
    import pyarrow as pa

    try:
        return from_arrow(pa.array(values, from_pandas=True), name, wanted)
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


def _from_series(series: Any, name: str, wanted: Read) -> Column:
    import narwhals as nw

    native = series.to_native()
    if series.implementation.is_pyarrow():  # narwhals would copy it, and knows fewer types.
        return from_arrow(native, name, wanted)
    if series.implementation.is_pandas():
        if (
            isinstance(native.dtype, np.dtype)
            and native.dtype.kind in "biuf"
            and wanted is not Read.CATEGORY
        ):
            return as_numbers(native.to_numpy(), name)
        if native.dtype == "category":
            declared = RANKED if native.cat.ordered else LISTED
            return from_levels(native.array.codes, native.cat.categories.tolist(), declared)
        if native.dtype.kind == "M":
            return _from_values(native, name, wanted)
        if isinstance(native.dtype, np.dtype) or not hasattr(native.array, "__arrow_array__"):
            return _from_values(native.to_numpy(), name, wanted)
    try:
        column = from_arrow(series.to_arrow(), name, wanted)
    except (ValueError, NotImplementedError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"Column {name!r} has the type {native.dtype}. Make it numbers or text."
        ) from error
    return (
        replace(column, declared=RANKED)
        if series.implementation.is_polars()
        and series.dtype == nw.Enum
        and isinstance(column, Coded)
        else column
    )


def _holds_numbers(series: Any) -> bool:
    if not series.implementation.is_pyarrow():
        return getattr(series.to_native().dtype, "kind", "") != "M" and series.dtype.is_numeric()
    import pyarrow as pa

    kind = series.to_native().type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _taken(array: Any, picks: Any) -> Any:
    """Take the picked rows, a chunk at a time.
    Arrow cannot take from views of strings, nor across dictionaries that hold a null."""
    import pyarrow as pa

    array = array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array
    starts = [*accumulate(map(len, array.chunks), initial=0)]
    by_chunk = np.split(picks, picks.searchsorted(starts[1:-1]))
    pieces = zip(array.chunks, by_chunk, starts, strict=False)
    return pa.chunked_array([chunk.take(rows - start) for chunk, rows, start in pieces], array.type)


def _as_series(values: Any) -> Any:
    """Make a series of a bare pandas or Arrow array, or of a one-column pandas frame.
    In NumPy, such an array would lose the order of its levels or its exact integers."""
    home = type(values).__module__.partition(".")[0]
    if home == "pyarrow" and isinstance(values, sys.modules[home].Array):
        return sys.modules[home].chunked_array([values])
    if home == "pandas" and getattr(values, "ndim", 0) == 1 and not hasattr(values, "iloc"):
        return sys.modules[home].Series(values)
    if home == "pandas" and getattr(values, "shape", ())[1:] == (1,):
        return values.iloc[:, 0]
    return values


def open_vector(values: Any, name: str, n_rows: int | None, wanted: Read = Read.LABEL) -> Any:
    """Read a separate y, weights, offset or cluster, as an array of any dtype or as `Coded`."""
    if _is_foreign(values):
        import narwhals as nw

        series = nw.from_native(_as_series(values), series_only=True, pass_through=True)
        # Categories are read as codes, which is faster than comparing text. Others may hold nulls.
        if (
            isinstance(series, nw.Series)
            and series.dtype != nw.Object
            and not series.dtype.is_temporal()
        ):
            if n_rows is not None:
                as_vector(np.broadcast_to(0, len(series)), name, n_rows)
            return _from_series(series, name, wanted if wanted is Read.NUMBER else Read.LABEL)
    array = as_array(values, name)
    array = as_vector(array, name, array.size if n_rows is None else n_rows)
    return as_numbers(array, name) if array.dtype.kind in "biuf" else array


def _table_of(columns: Mapping[Any, Any]) -> Any:
    """Make an Arrow table from a dict of columns, or from a dict of one row's values."""
    import pyarrow as pa

    require_one_order({f"X[{name!r}]": row_labels(values) for name, values in columns.items()})
    try:
        return pa.table(
            {
                str(name): pa.array(values if np.ndim(values) else [values], from_pandas=True)
                for name, values in columns.items()
            }
        )
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"X is a dict, but no table ({error}). Give each key one column, all of one length."
        ) from None


class Frame:
    in_memory, is_text = True, False

    def __init__(self, frame: Any, given: Any) -> None:
        self._frame, self._labels = frame, {str(label): label for label in frame.columns}
        self.names, self.n_rows = [*map(str, frame.columns)], len(frame)
        is_arrow = frame.implementation.is_pyarrow()
        self._notes = PandasNotes.of(frame.to_native().schema) if is_arrow else PandasNotes()
        if isinstance(given, Mapping):
            listed = {
                str(name) for name, v in given.items() if str(getattr(v, "dtype", "")) == "category"
            }
            self._notes = PandasNotes(categories=listed)
        self.index_names, self.lost_orders = self._notes.index_names, self._notes.lost_orders
        self.row_labels = row_labels(given)

    @classmethod
    def open(cls, X: Any) -> "Frame | None":
        if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
            names = dict.fromkeys(name for row in X for name in row)
            X = {name: [row.get(name) for row in X] for name in names}
        if not (isinstance(X, Mapping) or _is_foreign(X)):
            return None
        given, X = X, _table_of(X) if isinstance(X, Mapping) else X
        import narwhals as nw

        if type(X).__name__ == "RecordBatch":
            import pyarrow as pa

            X = pa.table(X)
        try:
            frame = nw.from_native(X, pass_through=True)
        except nw.exceptions.DuplicateError as error:
            raise InputError(f"X has columns of the same name. Rename them. {error}") from None
        return cls(frame, given) if isinstance(frame, nw.DataFrame) else None

    def _edges(self, wanted: Collection[str]) -> list[int]:
        """Cut the rows where Arrow's chunks end, so that each piece can be viewed in place."""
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
        self, frame: Any, wanted: Mapping[str, Read], names: Sequence[str], picks: np.ndarray | None
    ) -> dict[str, Column]:
        columns = {}
        for name in names:
            series = frame.get_column(self._labels[name])
            reading = self._notes.reading(name, wanted[name])
            is_cut = picks is not None and (
                reading in (Read.CATEGORY, Read.LABEL, Read.KEY) or not _holds_numbers(series)
            )
            if frame.implementation.is_pyarrow():
                array = series.to_native()
                columns[name] = self._notes.read(
                    _taken(array, picks) if is_cut else array, name, reading
                )
            else:
                columns[name] = _from_series(series[picks] if is_cut else series, name, reading)
        return columns

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        edges = self._edges(wanted)
        for start, stop in pairwise(edges):
            frame = self._frame[start:stop] if len(edges) > 2 else self._frame
            yield Batch(
                stop - start, partial(place_in_x, start), partial(self._read, frame, wanted)
            )


class ArrayTable:
    """An array read as a table, so that its columns can be chosen or made categories."""

    in_memory, is_text = True, False
    index_names: Collection[str] = ()

    def __init__(self, X: Any) -> None:
        self._X = as_array(X, "X")
        if self._X.ndim != 2:
            as_matrix(self._X)
        self.n_rows = len(self._X)
        self.names = [f"x{j}" for j in range(self._X.shape[1])]

    def _read(
        self, wanted: Mapping[str, Read], names: Sequence[str], picks: np.ndarray | None
    ) -> dict[str, Column]:
        given, columns = dict(zip(self.names, self._X.T, strict=True)), {}
        for name in names:
            values, as_category = given[name], wanted[name] is Read.CATEGORY
            as_category |= wanted[name] is Read.KEY and not readable(values.dtype)
            if picks is not None and (as_category or not readable(values.dtype)):
                values = values[picks]
            with numbered_among(picks):
                columns[name] = (
                    _from_values(values, name, Read.CATEGORY)
                    if as_category
                    else as_numbers(values, f"Column {name!r}")
                )
        return columns

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Batch]:
        yield Batch(self.n_rows, partial(place_in_x, 0), partial(self._read, wanted))
