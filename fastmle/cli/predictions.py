"""Stream a model's predictions for files into a CSV or Parquet file."""

import gzip
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fastmle.data.readers.table import find_name
from fastmle.errors import InputError
from fastmle.families.classifier import Classifier
from fastmle.model import Model
from fastmle.model.predict import decide
from fastmle.model.record import settings_of
from fastmle.model.rows import new_data, unknown_rows
from fastmle.support.atomic import writing
from fastmle.support.checks import require_distinct

_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet", ".pq")
_FORMULA, _NUMBER = r"^(\s*[-+=@]|[\t\r])", r"^[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$"


def _inert(column: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not any(
        test(column.type)
        for test in (
            pa.types.is_string,
            pa.types.is_large_string,
            pa.types.is_string_view,
            pa.types.is_binary,
            pa.types.is_large_binary,
        )
    ):
        return column
    column = column.cast(pa.string())
    risky = pc.and_not(
        *(pc.match_substring_regex(column, pattern) for pattern in (_FORMULA, _NUMBER))
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _tables(
    model: Model, X: Any, keep: Sequence[str], threshold: float | None, **options: Any
) -> Iterator[Any]:
    labels = [] if model.classes is None else model.classes.tolist()
    names = ["prediction", *(f"p_{label}" for label in labels)]
    require_distinct([*keep, *names], "Leave it out of --keep.")
    family = settings_of(model).family
    for rows, eta in replace(new_data(model, X, **options), keep=keep).scored():
        unknown = unknown_rows(eta)
        if isinstance(family, Classifier):
            decided = pa.array(labels).take(
                pa.array(decide(model, eta, threshold).astype(np.int16), mask=unknown)
            )
            probabilities = family.probabilities(eta)
            columns = [decided, *(pa.array(p, mask=unknown) for p in probabilities.T)]
        else:
            columns = [pa.array(decide(model, eta, threshold), mask=unknown)]
        assert rows.chunk is not None
        kept = [find_name(name, rows.chunk.batch.stored.schema.names) for name in keep]
        yield pa.table([*map(rows.chunk.batch.stored.column, kept), *columns], [*kept, *names])


def _writer(sink: Any, schema: Any, name: str, is_text: bool) -> Any:
    if not is_text:
        return pa.parquet.ParquetWriter(sink, schema)
    style = pa.csv.WriteOptions(delimiter="\t" if ".tsv" in name else ",")
    return pa.csv.CSVWriter(sink, schema, write_options=style)


def write_predictions(
    model: Model, X: Any, path: Path, on_write: Callable[[int], None], **options: Any
) -> tuple[int, int]:
    """Returns how many rows were written, and how many of them have no prediction."""
    name = path.name.lower()
    if not name.endswith(_SUFFIXES):
        raise InputError(
            f"The format of {path} is not clear. End its name in one of {', '.join(_SUFFIXES)}."
        )
    is_text, n_rows, n_blank, writer = not name.endswith((".parquet", ".pq")), 0, 0, None
    with writing(path) as file, ExitStack() as stack:
        sink: Any = (
            stack.enter_context(gzip.GzipFile("", "wb", 6, file)) if name.endswith(".gz") else file
        )
        for table in _tables(model, X, **options):
            n_rows, n_blank = n_rows + len(table), n_blank + table["prediction"].null_count
            try:
                if is_text:
                    header = _inert(pa.array(table.column_names)).to_pylist()
                    table = pa.table(
                        [_inert(column.combine_chunks()) for column in table.columns], header
                    )
                if writer is None:
                    schema = table.schema
                    writer = stack.enter_context(_writer(sink, schema, name, is_text))
                writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                raise InputError(
                    f"A --keep column cannot be written ({error}). Give it one plain type in all "
                    "the files."
                ) from None
            on_write(n_rows)
        if writer is None:
            raise InputError("The data has no rows. Check the export that made it.")
    return n_rows, n_blank
