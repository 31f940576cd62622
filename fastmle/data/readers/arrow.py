"""Arrow's arrays as columns, and what pandas writes into Arrow's schemas."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from fastmle.data.readers.arrays import as_numbers
from fastmle.data.readers.table import (
    LARGEST_EXACT,
    LISTED,
    RANKED,
    TRUTHS,
    Coded,
    Column,
    Read,
    from_levels,
)
from fastmle.errors import InputError
from fastmle.support.remedies import stock


class PandasNotes(NamedTuple):
    index_names: Collection[str] = ()
    categories: Collection[str] = ()  # Parquet stores a category of numbers as plain numbers.
    lost_orders: Collection[str] = ()  # The ordered ones among those, whose order is gone.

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
        """A category keeps the order in which it listed its levels, as it does in a frame."""
        column = from_arrow(array, name, self.reading(name, wanted))
        if name in self.categories and isinstance(column, Coded) and column.is_chosen:
            return replace(column, declared=column.declared or LISTED)
        return column


def dates_error(name: str) -> InputError:
    return InputError(
        f"Column {name!r} holds dates or times. Turn it into a number, such as days since a "
        "start, or into categories, such as its month. A formula can do both. Or "
        f"{stock('leave_out')}."
    )


def require_exact_codes(codes: np.ndarray, label: str) -> None:
    if codes.dtype.kind != "f":
        return
    limit = 2 ** (np.finfo(codes.dtype).nmant + 1)  # Up to here, it holds every whole number.
    if np.isfinite(codes[np.abs(codes) > limit]).any():
        raise InputError(
            f"{label} holds codes over {limit:,} as {codes.dtype}, which is too coarse to tell "
            "them apart, so some may have merged. Load them again as integers or text. If they are "
            "exact, convert them to those."
        )


def local_dates(array: Any) -> np.ndarray:
    """As a clock in their own time zone shows them."""
    import pyarrow.compute as pc

    array = pc.local_timestamp(array) if getattr(array.type, "tz", None) else array
    return np.asarray(array.to_numpy(zero_copy_only=False), "M8[us]")


def _is_too_long(array: Any) -> bool:
    import pyarrow.compute as pc

    ends = pc.min_max(array).as_py().values()
    return any(end is not None and abs(end) > LARGEST_EXACT for end in ends)


def _categories(array: Any, name: str, is_uuid: bool) -> Column:
    import pyarrow as pa

    if not (is_chosen := pa.types.is_dictionary(array.type)):
        try:
            array = array.dictionary_encode()
        except pa.ArrowNotImplementedError:
            raise InputError(
                f"Column {name!r} has the type {array.type}. Make it numbers or text."
            ) from None
    codes, levels = array.indices, array.dictionary.to_pylist()
    if codes.null_count or not pa.types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    if pa.types.is_floating(array.dictionary.type):
        require_exact_codes(array.dictionary.to_numpy(zero_copy_only=False), f"Column {name!r}")
    levels = [UUID(bytes=level) for level in levels] if is_uuid else levels
    column = from_levels(codes.to_numpy(), levels, RANKED * array.type.ordered)
    return replace(column, is_chosen=is_chosen)


def from_arrow(array: Any, name: str, wanted: Read) -> Column:
    """Numbers are viewed in place, unless they have nulls."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        filled = [chunk for chunk in array.chunks if len(chunk)]
        array = filled[0] if len(filled) == 1 else array.combine_chunks()
    extension = getattr(array.type, "extension_name", None)
    array = array.storage if extension else array
    kind, types = array.type, pa.types
    if wanted is Read.KEY:
        wanted = Read.LABEL if types.is_integer(kind) or types.is_floating(kind) else Read.CATEGORY
    if wanted is Read.ANY and (types.is_timestamp(kind) or types.is_date(kind)):
        return local_dates(array)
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
        if wanted is not Read.LABEL or types.is_null(kind) or not _is_too_long(array):
            return as_numbers(
                array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), name
            )
    return _categories(array, name, extension == "arrow.uuid")
