"""Arrow's arrays as columns, and what pandas writes into Arrow's schemas."""

from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from fastmle.data.readers.arrays import as_numbers
from fastmle.data.readers.table import (
    LARGEST_EXACT,
    RANKED,
    TRUTHS,
    Coded,
    Column,
    Read,
    from_levels,
)
from fastmle.errors import InputError, InputWarning, warn


class PandasNotes(NamedTuple):
    index_names: list[str]
    categories: list[str]  # Parquet stores a category of numbers as plain numbers.

    @classmethod
    def of(cls, schema: Any) -> "PandasNotes":
        notes = schema.pandas_metadata or {}
        return cls(
            [name for name in notes.get("index_columns", []) if isinstance(name, str)],
            [
                str(column.get("field_name"))
                for column in notes.get("columns", [])
                if column.get("pandas_type") == "categorical"
            ],
        )

    def reading(self, name: str, wanted: Read) -> Read:
        return (
            Read.CATEGORY
            if wanted in (Read.AS_HELD, Read.ANY) and name in self.categories
            else wanted
        )


def dates_error(name: str) -> InputError:
    return InputError(
        f"Column {name!r} holds dates or times. Turn it into a number, such as days since a "
        "start, or into categories, such as its month. A formula can do both. Or leave it out "
        "with `exclude`."
    )


def warn_of_float_codes(codes: np.ndarray, label: str) -> None:
    if codes.dtype.kind == "f" and (np.abs(codes) > 2.0 ** (np.finfo(codes.dtype).nmant + 1)).any():
        warn(
            InputWarning(
                f"{label} holds codes as {codes.dtype}, which is too coarse to tell such large "
                "ones apart, so some may have merged. Load them as integers or text."
            )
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

    if not pa.types.is_dictionary(array.type):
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
        warn_of_float_codes(array.dictionary.to_numpy(zero_copy_only=False), f"Column {name!r}")
    levels = [UUID(bytes=level) for level in levels] if is_uuid else levels
    return from_levels(codes.to_numpy(), levels, RANKED * array.type.ordered)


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
            f"Column {name!r} holds {kind}. Split it into columns, or leave it out with `exclude`."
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
