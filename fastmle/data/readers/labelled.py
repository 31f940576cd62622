"""Stata, SPSS and SAS files, whose codes may have labels."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.cells import Blanks
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.extras import require_extra, whole_as_integers
from fastmle.data.readers.table import Read, batch_rows, find_name
from fastmle.errors import InputError, listing
from fastmle.expression.levels import plain_level
from fastmle.support.remedies import spelt, stock

_READERS = {"Stata": "read_dta", "SPSS": "read_sav", "SAS": "read_sas7bdat"}
_VALUES_AT_ONCE = 2**22  # Values arrive as Python objects, at 32 bytes each.
_LONGEST_SCALE = 10


def _as_category(values: Any, labels: Mapping[Any, str]) -> Any:
    """Make a category of the labels, in code order. A code with no label is its own level."""
    codes = sorted({*labels, *values.unique().drop_null().to_pylist()})
    names = [labels.get(code) or str(plain_level(code)) for code in codes]
    counts = Counter(names)
    levels = [
        name if counts[name] == 1 else f"{name} ({plain_level(code)})"
        for name, code in zip(names, codes, strict=True)
    ]
    kind = values.type if pa.types.is_string(values.type) else pa.float64()
    indices = pc.index_in(values.cast(kind), pa.array(codes, kind))
    return pa.DictionaryArray.from_arrays(indices, pa.array(levels, pa.string()), ordered=True)


def _doubtful_codes(present: set[Any], labels: Mapping[Any, str]) -> list[Any]:
    """Find the labelled codes among plain numbers, such as 99 for 'refused'.
    Codes that label the points of a short scale are left out."""
    if not (plain := present - {*labels}):
        return []
    low = max((code for code in labels if code < min(plain)), default=None)
    high = min((code for code in labels if code > max(plain)), default=None)
    doubtful = present - plain
    if (
        low is not None
        and high is not None
        and high - low <= _LONGEST_SCALE
        and low in (0, 1, -high)
    ):
        ends = {min(plain) - 1, max(plain) + 1}
        doubtful = {c for c in doubtful if not (low < c < high or c in ends)}
    return sorted(doubtful)


class LabelledFile:
    is_text, delimiter, notes = False, None, PandasNotes()

    def __init__(self, path: Path, program: str, options: Csv) -> None:
        require_extra("pyreadstat", path, f"a file of {program}'s")
        self.path, self._program, self._options = path, program, options
        _, about = self._read(metadataonly=True)
        self.names: list[str] = about.column_names
        self._types = about.readstat_variable_types
        unlabelled = {find_name(name, self.names) for name in options.codes or ()}
        self._labels = {
            name: labels
            for name, labels in about.variable_value_labels.items()
            if name not in unlabelled
        }

    def _read(self, **options: Any) -> tuple[Any, Any]:
        """Read values and metadata. System-missing and user-missing values both come as None."""
        import pyreadstat

        if self._options.encoding != "utf-8":  # Otherwise the file names its encoding.
            options["encoding"] = self._options.encoding
        read = getattr(pyreadstat, _READERS[self._program])
        try:
            values, about = read(str(self.path), output_format="dict", **options)
        except (
            pyreadstat.ReadstatError,
            pyreadstat.PyreadstatError,
            ValueError,
            OverflowError,
        ) as error:
            raise InputError(
                f"{self.path} cannot be read as a file of {self._program}'s ({error}). Copy or "
                f"write it again or, if its text is at fault, set {spelt('encoding', ...)}."
            ) from None
        return values, about

    def place(self, row: int) -> str:
        return f"{self.path}, observation {row + 1}"

    def _column(self, values: Any, name: str, wanted: Read) -> Any:
        blanks, is_text = Blanks.of(self._options), pa.types.is_string(values.type)
        if is_text:
            marks = pa.array(["", *(self._options.missing_values or ())])
            values = pc.if_else(pc.is_in(values, marks), None, values)
        elif pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
            values = whole_as_integers(blanks.without_numbers(values.cast(pa.float64())))
            if self._types[name] == "float" and pa.types.is_floating(values.type):
                values = values.cast(pa.float32())
        else:
            return values
        labels = {  # Stata labels its missing values too, by their letters.
            code: label
            for code, label in self._labels.get(name, {}).items()
            if isinstance(code, str) == is_text
        }
        if not labels:
            return values
        present = {*values.unique().drop_null().to_pylist()}
        is_category = wanted is not Read.NUMBER and present <= {*labels}
        if is_text or is_category or wanted in (Read.CATEGORY, Read.KEY):
            return _as_category(values, labels)
        if doubtful := [*map(plain_level, _doubtful_codes(present, labels))]:
            raise InputError(
                f"{self.path}, column {name!r}: some codes are plain numbers, but "
                f"{listing(doubtful)} stands for {listing([labels[code] for code in doubtful])}. "
                f"If that means missing, pass {spelt('missing_values', doubtful)}. If it is a "
                f"number like the rest, pass {spelt('codes', [name])}. For a category, "
                f"{stock('make_category')}."
            )
        return values

    def batches(self, wanted: Mapping[str, Read]) -> Iterator[Any]:
        """Whole columns are held, as only all its values show whether a column is labelled."""
        parts, size = [], max(_VALUES_AT_ONCE // len(wanted), 1)
        for start in count(0, size):
            values, _ = self._read(usecols=[*wanted], row_offset=start, row_limit=size)
            parts.append(pa.table({n: pa.array(values[n], from_pandas=True) for n in wanted}))
            if len(parts[-1]) < size:
                break
        table = pa.concat_tables(parts, promote_options="permissive")
        columns = {n: self._column(table[n].combine_chunks(), n, wanted[n]) for n in wanted}
        yield from pa.table(columns).to_batches(batch_rows(len(wanted)))
