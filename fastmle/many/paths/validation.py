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

from fastmle.data.readers.frames import ArrayTable, open_vector
from fastmle.data.readers.opening import is_stream, matrix_design, open_table
from fastmle.data.readers.table import Read, find_name
from fastmle.data.sources.dask import SharedFiles, is_dask
from fastmle.data.sources.opened import require_fit_for_matrix
from fastmle.data.terms.chunks import read_chunks, require_pairing
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.recipe import Recipe
from fastmle.data.terms.roles import CONDITION_ROLES, Beside, Role, RowVector
from fastmle.data.terms.selection import DataOptions, Selection, as_list
from fastmle.data.terms.where import kept_rows, matrix_rows
from fastmle.errors import InputError, collecting
from fastmle.expression.syntax import quoted
from fastmle.expression.values import is_absent
from fastmle.fitting.call import Call
from fastmle.support.remedies import speaking, spelt

_LEFT_OUT, _TRAINING, _HELD_OUT = range(3)  # The sides that a row can be on.


class Split(NamedTuple):
    X: Any  # It can be read again.
    exclude: Any  # With any columns that only say which side a row is on.
    training: Any
    held_out: Any


def _as_sides(values: Any, place: Any, drop: bool) -> np.ndarray:
    """From the values of `validation`. A row that does not say is left out."""
    with speaking(where=spelt("validation")):
        is_held_out, n_unknown = kept_rows(values, "validation", place, drop)
    sides = np.where(is_held_out, _HELD_OUT, _TRAINING).astype(np.int8)
    if n_unknown:
        sides[is_absent(as_column(values))] = _LEFT_OUT
    return sides


def _sides(meaning: DataOptions, X: Any, where: Any = None, validation: Any = None) -> np.ndarray:
    """Of all the rows of a table, a matrix or one partition."""
    table = open_table(X, meaning.landmarks)
    if table is None and not (isinstance(where, str) or isinstance(validation, str)):
        n_rows = matrix_design(X).n_rows
        rows = np.arange(n_rows)
        rows = rows if where is None else rows[matrix_rows(where, n_rows, meaning.drop)[0]]
        values, sides = open_vector(validation, "validation", n_rows), np.zeros(n_rows, np.int8)
        sides[rows] = _as_sides(values[rows], lambda row: f"Row {rows[row]}", meaning.drop)
        return sides
    if table is None:
        require_fit_for_matrix(X, meaning)
        table = ArrayTable(X)
    vectors: dict[Beside, RowVector] = {
        role: RowVector.beside(table, given, role, False)
        for role, given in zip(CONDITION_ROLES, (where, validation), strict=True)
        if given is not None
    }
    found = [np.zeros(0, np.int8)]
    by_row = any(vector.is_array for vector in vectors.values())
    recipe = Recipe(categories=tuple(map(str, as_list(meaning.categorical))))
    for chunk in read_chunks(table, {}, (), vectors, meaning.drop, recipe, by_row=by_row):
        found.append(sides := np.zeros(chunk.batch.n_rows, np.int8))
        if chunk.n_rows:
            kept = slice(None) if chunk.picks is None else chunk.picks
            sides[kept] = _as_sides(chunk.columns[Role.VALIDATION], chunk.place, meaning.drop)
    return np.concatenate(found)


def _count_sides(meaning: DataOptions, X: Any, **conditions: Any) -> np.ndarray:
    return np.bincount(_sides(meaning, X, **conditions), minlength=3)


def _spooled(stream: Any, meaning: DataOptions, cleanup: ExitStack) -> Any:
    """The columns in use, from a nameless file. A stream may not give the same rows twice."""
    import pyarrow as pa
    from pyarrow.dataset import dataset

    with collecting():  # Its warnings come again when the copy is read.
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


def split_rows(X: Any, call: Call, cleanup: ExitStack) -> Split:
    """`X` is as it was given. The call may have opened it since."""
    meaning, exclude = call.meaning, as_list(call.meaning.exclude)
    conditions = {role.value: meaning.vectors.get(role) for role in CONDITION_ROLES}
    if is_dask(X):
        names = [*map(str, getattr(X, "columns", ()))]
    else:
        table = open_table(X.paths if isinstance(X, SharedFiles) else call.X, meaning.landmarks)
        if table and is_stream(X):
            table = X = _spooled(table, meaning, cleanup)
            exclude = [name for name in exclude if table and find_name(name, table.names)]
        names = table.names if table else []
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
