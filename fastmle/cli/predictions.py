"""Stream a model's predictions for files into a CSV or Parquet file."""

import csv
import gzip
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fastmle.api.groups import Groups, collection_of
from fastmle.api.model import Model, fitted_of
from fastmle.data.readers.table import find_name
from fastmle.errors import InputError
from fastmle.families.classifier import Classifier
from fastmle.many.groups.predict import grouped_data
from fastmle.model.fitted import Fitted
from fastmle.model.predict import decide, quantiles_of, read_levels, scored_with_scales
from fastmle.model.reading import with_precisions
from fastmle.model.rows import new_data, unknown_rows
from fastmle.support.atomic import Output, writing
from fastmle.support.checks import require_distinct
from fastmle.support.spreadsheets import FORMULA, NUMBER

_PARQUET = (".parquet", ".pq")
_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", *_PARQUET)


@dataclass
class Written:
    n_rows: int = 0
    n_blank: int = 0  # Rows with no prediction.
    n_guarded: int = 0  # Cells that got an apostrophe.


def _inert(column: Any, written: Written) -> Any:
    """Put an apostrophe before text that starts like a formula, so no spreadsheet will run it."""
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
        *(pc.match_substring_regex(column, pattern) for pattern in (FORMULA, NUMBER))
    )
    written.n_guarded += risky.true_count
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _example(model: Model | Groups) -> Fitted:
    return collection_of(model).example if isinstance(model, Groups) else fitted_of(model)


def _tables(
    model: Model | Groups,
    X: Any,
    keep: Sequence[str],
    threshold: float | None,
    quantiles: Sequence[float],
    **options: Any,
) -> Iterator[Any]:
    labels = [] if model.classes is None or _example(model).strata else model.classes.tolist()
    names = ["prediction", *(f"p_{label}" for label in labels), *(f"q_{q:g}" for q in quantiles)]
    require_distinct([*keep, *names], "Leave it out of --keep.")
    family = (fitted := _example(model)).family
    if isinstance(model, Groups) and (quantiles or fitted.thresholds is not None):
        raise InputError(
            "Quantiles and grades need each group's own model. In Python, use fastmle.load(path)."
        )
    data = replace(
        grouped_data(collection_of(model), X, None, **options)
        if isinstance(model, Groups)
        else new_data(fitted, X, **options),
        keep=keep,
    )
    levels = read_levels(fitted, quantiles) if quantiles else np.zeros(0)
    # Only quantiles need y's spread, which weights of no stated type leave unknown.
    means = ((rows, eta, None) for rows, eta in data.scored())
    for rows, eta, scale in scored_with_scales(with_precisions(data, None)) if quantiles else means:
        unknown = unknown_rows(eta)
        if isinstance(family, Classifier):
            decided = pa.array(labels).take(
                pa.array(decide(fitted, eta, threshold).astype(np.int16), mask=unknown)
            )
            probabilities = family.probabilities(eta)
            columns = [decided, *(pa.array(p, mask=unknown) for p in probabilities.T)]
        else:
            columns = [pa.array(decide(fitted, eta, threshold), mask=unknown)]
        found = quantiles_of(fitted, eta, scale, levels)
        columns += [pa.array(values, mask=unknown) for values in found]
        assert rows.chunk is not None
        kept = [find_name(name, rows.chunk.batch.stored.schema.names) for name in keep]
        yield pa.table([*map(rows.chunk.batch.stored.column, kept), *columns], [*kept, *names])


def _delimiter(name: str) -> str:
    return "\t" if name.endswith((".tsv", ".tsv.gz")) else ","


def _writer(sink: Any, schema: Any, name: str) -> Any:
    if name.endswith(_PARQUET):
        return pa.parquet.ParquetWriter(sink, schema)
    style = pa.csv.WriteOptions(delimiter=_delimiter(name))
    return pa.csv.CSVWriter(sink, schema, write_options=style)


def _lone_column(column: Any) -> bytes:
    """Encode a CSV file's only column, with "" for each missing value. Most readers skip a blank
    line, which would shift the later rows."""
    cells = column.cast(pa.string()).fill_null('""').to_pylist()
    return "".join(f"{cell}\n" for cell in cells).encode()


def _holds_predictions(name: str, needed: Sequence[str], path: Path) -> bool:
    """Whether a file ends in the columns that `predict` writes. Data may have those too, so a file
    with all the `needed` columns does not count."""
    try:
        if name.endswith(_PARQUET):
            header = pa.parquet.read_schema(path).names
        else:
            with (gzip.open if name.endswith(".gz") else open)(
                path, "rt", encoding="utf-8"
            ) as file:
                header = next(csv.reader(file, delimiter=_delimiter(name)), [])
                if len(header) < 2 and not file.read(1):  # One cell is no table.
                    return True
    except (ValueError, EOFError, csv.Error, gzip.BadGzipFile):
        return False
    last = next(dropwhile(lambda column: column.startswith(("p_", "q_")), reversed(header)), None)
    is_data = needed and all(find_name(column, header) for column in needed)
    return last == "prediction" and not is_data


def predictions_file(model: Model, path: Path, keep: Sequence[str]) -> Output:
    """The kind of file that this run writes."""
    name = path.name.lower()
    if not name.endswith(_SUFFIXES):
        raise InputError(
            f"The format of {path} is not clear. End its name in one of {', '.join(_SUFFIXES)}."
        )
    needed = [column for column in _example(model).terms.columns if not find_name(column, keep)]
    return Output("an earlier output of predict", partial(_holds_predictions, name, needed))


def write_predictions(
    model: Model,
    X: Any,
    path: Path,
    on_write: Callable[[int], None],
    keep: Sequence[str],
    **options: Any,
) -> Written:
    name, written, writer = path.name.lower(), Written(), None
    with writing(path, predictions_file(model, path, keep)) as file, ExitStack() as stack:
        sink: Any = (
            stack.enter_context(gzip.GzipFile("", "wb", 6, file)) if name.endswith(".gz") else file
        )
        for table in _tables(model, X, keep, **options):
            written.n_rows += len(table)
            written.n_blank += table["prediction"].null_count
            try:
                if not name.endswith(_PARQUET):
                    if writer is None:
                        header = _inert(pa.array(table.column_names), written).to_pylist()
                    cells = [_inert(column.combine_chunks(), written) for column in table.columns]
                    table = pa.table(cells, header)
                if writer is None:
                    schema = table.schema
                    writer = stack.enter_context(_writer(sink, schema, name))
                if table.num_columns == 1 and table[0].null_count and not name.endswith(_PARQUET):
                    sink.write(_lone_column(table[0]))
                else:
                    writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                raise InputError(
                    f"A --keep column cannot be written ({error}). Give it one plain type in all "
                    "the files."
                ) from None
            on_write(written.n_rows)
        if writer is None:
            raise InputError("The data has no rows. Check the export that made it.")
    return written
