"""Arrow's arrays as columns, and what pandas writes into Arrow's schemas."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from fastmle.data.readers.arrays import as_numbers
from fastmle.data.readers.table import Column, Read, from_levels
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category, require_exact_codes
from fastmle.expression.times import times_of
from fastmle.expression.values import (
    LARGEST_EXACT,
    LISTED,
    RANKED,
    TRUTHS,
    WHOLE_FLOATS,
    CellError,
    Coded,
)
from fastmle.support.remedies import stock


class PandasNotes(NamedTuple):
    index_names: Collection[str] = ()
    categories: Collection[str] = ()  # Parquet stores a category of numbers as plain numbers.
    lost_orders: Collection[str] = ()  # Ordered categories whose order was lost in storage.
    ranked: Collection[str] = ()  # Ordered categories that Arrow does not mark, such as an ENUM.

    @classmethod
    def of(cls, schema: Any) -> "PandasNotes":
        import pyarrow as pa

        notes = schema.pandas_metadata or {}
        is_ordered = {
            str(column.get("field_name")): (column.get("metadata") or {}).get("ordered")
            for column in notes.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        fields = schema if any(is_ordered.values()) else ()
        return cls(
            [name for name in notes.get("index_columns", []) if isinstance(name, str)],
            {*is_ordered},
            {
                f.name
                for f in fields
                if is_ordered.get(f.name) and not pa.types.is_dictionary(f.type)
            },
        )

    def reading(self, name: str, wanted: Read) -> Read:
        return (
            Read.CATEGORY
            if wanted in (Read.AS_HELD, Read.ANY) and name in self.categories
            else wanted
        )

    def read(self, array: Any, name: str, wanted: Read) -> Column:
        """Convert an Arrow array. A category keeps the order of its levels, as in a frame."""
        column = from_arrow(array, name, self.reading(name, wanted))
        if name in self.categories and isinstance(column, Coded) and column.is_chosen:
            return replace(
                column, declared=RANKED if name in self.ranked else column.declared or LISTED
            )
        return column


def dates_error(name: str) -> InputError:
    return InputError(
        f"Column {name!r} holds dates or times. Turn it into a number, such as days since a "
        "start, or into categories, such as its month. A formula can do both. Or "
        f"{stock('leave_out')}."
    )


@contextmanager
def about(label: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise InputError(f"{label}: {error}") from None


def _is_too_long(array: Any) -> bool:
    import pyarrow.compute as pc

    ends = pc.min_max(array).as_py().values()
    return any(end is not None and abs(end) >= LARGEST_EXACT for end in ends)


def _levels(values: Any, name: str) -> list[Any]:
    import pyarrow as pa

    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        return [*values.to_pylist()]
    found = as_category(times_of(values))
    if len(found.levels) < len(values) - values.null_count:
        raise InputError(
            f"Column {name!r} has times that differ by under a microsecond, which would be one "
            "level. Convert them to integers, or round them."
        )
    return [None if code < 0 else found.levels[code] for code in found.codes.tolist()]


def _joined_categories(chunks: Sequence[Any], name: str) -> Coded:
    """Join chunks of a category here, as Arrow cannot join dictionaries that hold a null."""
    parts, ids = [_categories(chunk, name, False) for chunk in chunks], dict[Any, int]()
    tables = ([ids.setdefault(level, len(ids)) for level in part.levels] for part in parts)
    codes = [part.lookup(table, -1, np.int32) for part, table in zip(parts, tables, strict=True)]
    return replace(parts[0], codes=np.concatenate(codes), levels=[*ids])


def _floats(array: Any) -> np.ndarray:
    """Convert to float64. Decimals go through text, as Arrow's cast may miss the nearest float."""
    import pyarrow as pa

    is_whole = pa.types.is_integer(array.type) or getattr(array.type, "scale", None) == 0
    array = array.cast(pa.string()) if pa.types.is_decimal(array.type) else array
    floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(floats).view(WHOLE_FLOATS) if is_whole else np.asarray(floats)


def _categories(array: Any, name: str, is_uuid: bool) -> Coded:
    import pyarrow as pa

    if not (is_chosen := pa.types.is_dictionary(array.type)):
        try:
            array = array.dictionary_encode()
        except pa.ArrowNotImplementedError:
            raise InputError(
                f"Column {name!r} has the type {array.type}. Make it numbers or text."
            ) from None
    codes, levels = array.indices, _levels(array.dictionary, name)
    if codes.null_count or not pa.types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    if pa.types.is_floating(array.dictionary.type):
        with about(f"Column {name!r}"):
            require_exact_codes(array.dictionary.to_numpy(zero_copy_only=False))
    levels = [UUID(bytes=level) for level in levels] if is_uuid else levels
    column = from_levels(codes.to_numpy(), levels, RANKED * array.type.ordered)
    return replace(column, is_chosen=is_chosen)


def from_arrow(array: Any, name: str, wanted: Read) -> Column:
    """Convert an Arrow array to a column. Numbers are viewed in place, unless they have nulls."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        filled = [chunk for chunk in array.chunks if len(chunk)]
        if len(filled) > 1 and pa.types.is_dictionary(array.type):
            return _joined_categories(filled, name)
        array = filled[0] if len(filled) == 1 else array.combine_chunks()
    extension = getattr(array.type, "extension_name", None)
    array = array.storage if extension else array
    array = array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array
    kind, types = array.type, pa.types
    if wanted is Read.KEY:
        is_number = (types.is_integer(kind) or types.is_floating(kind)) and not extension
        wanted = Read.LABEL if is_number else Read.CATEGORY
    if wanted is Read.ANY and (types.is_timestamp(kind) or types.is_date(kind)):
        return times_of(array)
    if wanted in (Read.AS_HELD, Read.ANY) and types.is_boolean(kind) and array.null_count:
        return Coded(array.cast(pa.int8()).fill_null(-1).to_numpy(), TRUTHS)
    if (types.is_temporal(kind) or extension == "pandas.period") and wanted is not Read.CATEGORY:
        raise dates_error(name)
    if types.is_nested(kind):
        raise InputError(
            f"Column {name!r} holds {kind}. Split it into columns, or {stock('leave_out')}."
        )
    is_plain = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    is_numeric = is_plain or types.is_decimal(kind) or types.is_null(kind)
    if is_numeric and wanted is not Read.CATEGORY:
        if types.is_floating(kind) or (is_plain and not array.null_count):
            return as_numbers(array.to_numpy(zero_copy_only=False), name)
        is_whole = types.is_integer(kind) or getattr(kind, "scale", None) == 0
        is_exact = wanted is Read.LABEL or (wanted is Read.ANY and is_whole)
        if not is_exact or types.is_null(kind) or not _is_too_long(array):
            return _floats(array)
    return _categories(array, name, extension == "arrow.uuid")
