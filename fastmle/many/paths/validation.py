"""Turn `validation` into two `where`s: that of the training rows, and that of the held-out ones.

The path is then an ordinary one of the training rows, so nothing else can reach what it learns.
"""

import mmap
import operator
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.opening import is_stream, open_table
from fastmle.data.readers.table import Read, find_name
from fastmle.data.sources.dask import SharedFiles, is_dask
from fastmle.data.terms.chunks import require_pairing
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.options import DataOptions, as_list
from fastmle.data.terms.roles import CONDITION_ROLES, RowVector
from fastmle.data.terms.selection import Selection
from fastmle.data.terms.where import kept_rows
from fastmle.errors import InputError, collecting
from fastmle.expression.syntax import quoted
from fastmle.expression.values import is_absent
from fastmle.fitting.call import Call
from fastmle.many.folds import pieces_of
from fastmle.support.remedies import speaking, spelt

_LEFT_OUT, _TRAINING, _HELD_OUT = range(3)  # The sides that a row can be on.


class Split(NamedTuple):
    X: Any  # The data, in a form that can be read again.
    exclude: Any  # The caller's `exclude`, plus columns that only say which side a row is on.
    training: Any
    held_out: Any


def _as_sides(values: Any, place: Any, drop: bool) -> np.ndarray:
    """Give each row's side, from the values of `validation`. A missing value leaves its row out."""
    with speaking(where=spelt("validation")):
        is_held_out, n_unknown = kept_rows(values, "validation", place, drop)
    sides = np.where(is_held_out, _HELD_OUT, _TRAINING).astype(np.int8)
    if n_unknown:
        sides[is_absent(as_column(values))] = _LEFT_OUT
    return sides


def _sides(meaning: DataOptions, X: Any, **conditions: Any) -> np.ndarray:
    """Which side of the split each row is on, in a table, a matrix or one partition."""
    found = [np.zeros(0, np.int8)]
    by_row = any(not isinstance(given, str | None) for given in conditions.values())
    for n_rows, picks, columns, place in pieces_of(meaning, X, by_row, **conditions):
        found.append(sides := np.zeros(n_rows, np.int8))
        if len(picks):
            sides[picks] = _as_sides(columns["validation"], place, meaning.drop)
    return np.concatenate(found)


def _count_sides(meaning: DataOptions, X: Any, **conditions: Any) -> np.ndarray:
    return np.bincount(_sides(meaning, X, **conditions), minlength=3)


def _spooled(stream: Any, meaning: DataOptions, cleanup: ExitStack) -> Any:
    """Copy a stream's used columns to a nameless file, as it may not give the same rows twice."""
    import pyarrow as pa
    from pyarrow.dataset import dataset

    with collecting():  # These warnings come again when the copy is read.
        vectors = {
            role: RowVector.beside(stream, given, role, meaning.has_labels)
            for role, given in meaning.vectors.items()
        }
        require_pairing(stream, vectors, by_row=False)  # The copy has an order, whatever X had.
        used = Selection.of(stream, meaning).columns(stream.names)
    wanted = {name: Read.AS_HELD for name in stream.names if name in used}
    file, writer = cleanup.enter_context(tempfile.TemporaryFile(prefix="fastmle-")), None  # noqa: SIM115
    for batch in stream.batches(wanted):
        piece = batch.stored.select([*wanted])
        writer = writer or pa.ipc.new_stream(file, piece.schema)
        writer.write(piece)
    if writer is None:
        raise InputError("X has no rows. Check what produced it.")
    writer.close()
    file.flush()
    stored = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return stream.reading_from(dataset(pa.ipc.open_stream(stored).read_all()))


def _as_condition(given: str, names: list[str]) -> str:
    name = find_name(given, names)
    return f"({given})" if name is None else quoted(name)


def rereadable(X: Any, call: Call, cleanup: ExitStack) -> tuple[Any, Any, list[str], list[Any]]:
    """Return X in a form that can be read again, any table of it, its columns, and `exclude`.

    `X` is as it was given. The call may have opened it since.
    """
    meaning, exclude = call.meaning, as_list(call.meaning.exclude)
    if is_dask(X):
        return X, None, [*map(str, getattr(X, "columns", ()))], exclude
    table = open_table(X.paths if isinstance(X, SharedFiles) else call.X, meaning.landmarks)
    if table and is_stream(X):
        table = X = _spooled(table, meaning, cleanup)
        exclude = [name for name in exclude if table and find_name(name, table.names)]
    return X, table, [*table.names] if table else [], exclude


def split_rows(X: Any, call: Call, cleanup: ExitStack) -> Split:
    meaning, (X, table, names, exclude) = call.meaning, rereadable(X, call, cleanup)
    conditions = {role.value: meaning.vectors.get(role) for role in CONDITION_ROLES}
    texts = [given for given in conditions.values() if isinstance(given, str)]
    are_texts = len(texts) == 1 + (conditions["where"] is not None)

    named = {role: given for role, given in meaning.vectors.items() if isinstance(given, str)}
    bare = replace(meaning, vectors=named)  # No task is to carry whole arrays.
    if is_dask(X):
        from fastmle.data.sources.dask.predict import lazily, total

        counts = total(repeat(partial(_count_sides, bare)), X, conditions, operator.add)
        sides = None if are_texts else lazily(repeat(partial(_sides, bare)), X, conditions, False)
    else:
        sides = _sides(bare, table or X, **conditions)
        counts = np.bincount(sides, minlength=3)
    if not (counts[_TRAINING] and counts[_HELD_OUT]):
        raise InputError(
            f"{spelt('validation')} must hold out some rows, and not all. Check the condition."
        )

    if meaning.columns is None:  # A column with a role is no predictor, unless it is a category.
        categories = {find_name(name, names) for name in as_list(meaning.categorical)}
        exclude += sorted({find_name(text, names) for text in texts} - {None} - categories, key=str)
    if not are_texts:
        return Split(X, exclude or None, sides == _TRAINING, sides == _HELD_OUT)
    # As text, the model can tell its own rows again in the same table.
    *kept, held_out = (_as_condition(text, names) for text in texts)
    training, held_out = (" & ".join([*kept, side]) for side in (f"!{held_out}", held_out))
    return Split(X, exclude or None, training, held_out)
