"""Open whatever was passed as X, with the columns that go with it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from fastmle.data.arrays import as_matrix, as_numeric_vector, chunks, require_finite_design
from fastmle.data.columns import Table, is_absent
from fastmle.data.csv_options import Csv
from fastmle.data.frames import ArrayTable, Frame, open_vector
from fastmle.data.gathering import Gatherer, Role, as_column, require_numbers
from fastmle.data.layout import Layout, require_distinct
from fastmle.data.paths import is_path
from fastmle.data.source import Source
from fastmle.data.sparse import is_sparse, rows_with_nan, sparse_design, with_far_columns_dense
from fastmle.data.store import MemoryStore, SpillStore
from fastmle.data.vectors import Vector, require_name
from fastmle.errors import InputError, listing
from fastmle.kernels.design import Csr, Design


def is_external(X: Any) -> bool:
    """Whether X names files, rather than holding the rows."""
    listed = isinstance(X, list | tuple) and bool(X) and all(map(is_path, X))
    return listed or is_path(X) or isinstance(X, Csv)


def open_table(X: Any, landmarks: Sequence[str]) -> Table | None:
    """None if X is a matrix. `landmarks` are names that a CSV file's header should hold."""
    if is_external(X):
        from fastmle.data.files import Files

        return Files(X, landmarks)
    return Frame.open(X)


def matrix_design(X: Any) -> Design:
    return sparse_design(X) if is_sparse(X) else Design.of(as_matrix(X))


def _as_list(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


@dataclass(frozen=True)
class DataOptions:
    """The arguments of `fit` that say what the data means."""

    vectors: Mapping[Role, Any]
    columns: Any
    categorical: Any
    reference: Mapping[Any, Any] | None
    drop: bool
    has_labels: bool
    fit_intercept: bool
    penalised: bool


@dataclass(frozen=True)
class Data:
    source: Source  # Its y and cluster are still as they were given.
    layout: Layout
    n_dropped: int = 0
    is_text: bool = False


def open_data(
    X: Any, options: DataOptions, cleanup: ExitStack, on_read: Callable[[int], None]
) -> Data:
    names = [given for given in options.vectors.values() if isinstance(given, str)]
    if table := open_table(X, names or _as_list(options.columns)):
        return _open_table(table, True, options, cleanup, on_read)
    if names:
        raise InputError(
            f"{names[0]!r} names a column, but X has no names. Pass the values, or a table."
        )
    if options.columns is None and options.categorical is None and not options.reference:
        return _open_matrix(X, options)
    if is_sparse(X):
        raise InputError(
            "`columns`, `categorical` and `reference` need a table. Slice a sparse X yourself."
        )
    return _open_table(ArrayTable(X), False, options, cleanup, on_read)


def _open_matrix(X: Any, options: DataOptions) -> Data:
    design, vectors = matrix_design(X), {}
    for role, given in options.vectors.items():
        if role in (Role.WEIGHTS, Role.OFFSET) and np.isscalar(given):
            given = as_numeric_vector(given, role.value, design.n_rows)
        vectors[role] = open_vector(given, role.value, design.n_rows)
        if role.holds_numbers(options.has_labels):
            vectors[role] = require_numbers(vectors[role], role.value, lambda row: f"Row {row}")

    n_rows = design.n_rows
    if options.drop:
        require_finite_design(design, (), allow_nan=True)
        complete = np.ones(n_rows, bool)
        if isinstance(design.sparse, Csr):
            complete[rows_with_nan(design.sparse)] = False
        elif isinstance(design.dense, np.ndarray):
            for rows in chunks(n_rows, 4096):
                complete[rows] = ~np.isnan(design.dense[rows]).any(axis=1)
        for values in vectors.values():
            complete &= ~is_absent(as_column(values))
        if not complete.all():
            design = matrix_design((X.tocsr() if is_sparse(X) else design.dense)[complete])  # type: ignore[call-overload]
            vectors = {role: values[complete] for role, values in vectors.items()}
    if is_sparse(X):
        design = with_far_columns_dense(design)
    layout = Layout(tuple(f"x{j}" for j in range(design.n_columns)), named=False)
    return Data(Source.of(design, *map(vectors.get, Role)), layout, n_rows - design.n_rows)


def _open_table(
    table: Table,
    named: bool,
    options: DataOptions,
    cleanup: ExitStack,
    on_read: Callable[[int], None],
) -> Data:
    names = table.names
    require_distinct(names, "Rename them.")
    vectors = {
        role: Vector.beside(table, given, role.value) for role, given in options.vectors.items()
    }
    by_name = {role: vector.name for role, vector in vectors.items() if vector.name is not None}
    if options.columns is None:
        predictors = [name for name in names if name not in {*by_name.values(), *table.index_names}]
    else:
        predictors = [
            require_name(name, names, "A predictor") for name in _as_list(options.columns)
        ]
        require_distinct(predictors, "List each once in `columns`.")
    if by_name.get(Role.Y) in predictors:
        raise InputError(f"{by_name[Role.Y]!r} is the target. Take it out of `columns`.")
    categorical = [
        require_name(name, [*predictors, *by_name.values()], "A categorical predictor")
        for name in _as_list(options.categorical)
    ]
    reference = {
        require_name(name, predictors, "A key of `reference`"): level
        for name, level in (options.reference or {}).items()
    }

    store = MemoryStore() if table.in_memory else SpillStore()
    cleanup.callback(store.close)
    gatherer = Gatherer(
        table, predictors, categorical, vectors, options.has_labels, options.drop, store
    )
    gatherer.read(on_read)

    factors = [name for name in predictors if name in gatherer.finders]
    if numeric := [name for name in reference if name not in factors]:
        raise InputError(
            f"{listing(numeric)} holds numbers, so it has no reference level. Name it in "
            "`categorical`."
        )
    found = {name: gatherer.finders[name].finish(reference.get(name)) for name in factors}
    layout = Layout(
        tuple(predictors),
        named,
        {name: levels for name, (levels, _) in found.items()},
        () if options.penalised else tuple(factors[not options.fit_intercept :]),
        by_name.get(Role.Y),
        by_name.get(Role.OFFSET),
    )
    # Levels that occur only in rows of weight 0 count for nothing.
    designer = layout.designer(
        {
            name: [
                layout.nan_slot,
                *(layout.slots[name].get(level, layout.zero_slot) for level in meanings),
            ]
            for name, (_, meanings) in found.items()
        }
    )

    def design(part: int) -> Design:
        return designer(store.edges[part + 1] - store.edges[part], store.load(part))

    source = Source(
        cache(design) if table.in_memory else design, store.edges, *map(gatherer.vector, Role)
    )
    return Data(
        replace(source, names=layout.names if named else ()),
        layout,
        gatherer.n_dropped,
        table.is_text,
    )
