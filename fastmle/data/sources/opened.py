"""Open whatever was passed as X, with the columns that go with it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np

from fastmle.data.readers.arrays import as_numeric_vector, require_finite, require_finite_design
from fastmle.data.readers.frames import ArrayTable, open_vector
from fastmle.data.readers.opening import matrix_design, open_table
from fastmle.data.readers.pairing import require_one_order, row_labels
from fastmle.data.readers.sparse import FAR_FOR_LASSO, far_columns, is_sparse, with_dense
from fastmle.data.readers.table import Table, require_numbers
from fastmle.data.sources.census import Census
from fastmle.data.sources.clusters import Clusters, Labels, with_clusters
from fastmle.data.sources.gather import Gatherer, require_rows
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.row_summary import RowSummary
from fastmle.data.sources.source import Source
from fastmle.data.sources.store import MemoryStore, SpillStore
from fastmle.data.terms.labels import as_column, number_labels
from fastmle.data.terms.learning import Held, learn_coding
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.roles import Key, Role, Units, with_exposure
from fastmle.data.terms.selection import Selection
from fastmle.data.terms.spans import Span
from fastmle.data.terms.terms import Terms, require_within_limit
from fastmle.data.terms.where import matrix_rows
from fastmle.errors import InputError, numbered_among
from fastmle.expression.values import Coded, is_absent
from fastmle.passes.design import Design
from fastmle.support.remedies import spelt

# A formula may make a few columns into many, so its parts are kept short.
_MOST_DERIVED_ROWS = 2**17


class Opened(Protocol):
    """The data of a fit, on this machine or in partitions."""

    @property
    def terms(self) -> Terms: ...

    @property
    def n_dropped(self) -> int: ...

    @property
    def is_text(self) -> bool: ...

    @property
    def spans(self) -> Mapping[str, Span]: ...

    @property
    def census(self) -> Census: ...

    @property
    def row_numbers(self) -> Any:
        """Each kept row's number in the caller's data, or None if those were not stored."""

    def summary(self, summarise: Callable[[LocalSource], RowSummary]) -> RowSummary: ...

    def numbered(self, labels: Mapping[Any, int] | None) -> tuple[Source, Clusters | None, Labels]:
        """Return the source with y and the clusters coded as the numbers that kernels read."""


@dataclass(frozen=True)
class Data:
    source: LocalSource  # Its y and cluster are still as they were given.
    terms: Terms
    n_dropped: int = 0
    is_text: bool = False
    spans: Mapping[str, Span] = field(default_factory=dict)
    units: Units = field(default_factory=Units)
    dropped: Sequence[Mapping[Key, Any]] = ()  # The `by` columns of dropped rows, a chunk each.
    census: Census = field(default_factory=Census)

    @property
    def row_numbers(self) -> Any:
        return self.source.row_numbers

    def summary(self, summarise: Callable[[LocalSource], RowSummary]) -> RowSummary:
        return summarise(self.source)

    def numbered(self, labels: Mapping[Any, int] | None) -> tuple[Source, Clusters | None, Labels]:
        y = number_labels(self.source.y, labels)
        vectors, clusters, others = with_clusters({**self.source.vectors, "y": y}, self.units)
        return replace(self.source, vectors=vectors), clusters, others


def open_data(
    X: Any, options: DataOptions, cleanup: ExitStack, on_read: Callable[[int], None]
) -> Data:
    if table := open_table(X, options.landmarks):
        return _open_table(table, True, options, cleanup, on_read)
    require_fit_for_matrix(X, options)
    if options.needs_table:
        return _open_table(ArrayTable(X), False, options, cleanup, on_read)
    data = open_matrix(X, options)
    require_rows(data.source.n_rows, data.n_dropped, options)
    if not is_sparse(X):
        return data
    design = data.source.design(0)
    design = with_dense(design, far_columns(design, FAR_FOR_LASSO if options.is_lasso else None))
    return replace(data, source=replace(data.source, design=lambda _: design))


def require_fit_for_matrix(X: Any, options: DataOptions) -> None:
    if options.names and not (
        options.formula or any(options.later.values()) or options.other_keys or options.by
    ):
        raise InputError(
            f"{options.names[0]!r} names a column, but X has no names. Pass the values, or a table."
        )
    if options.needs_table and is_sparse(X):
        raise InputError(
            f"A formula, {spelt('columns')}, {spelt('categorical')}, {spelt('reference')}, "
            f"{spelt('strata')}, {spelt('time')} and "
            "indicators of missing values need a table. Slice a sparse X yourself."
        )


def _complete_rows(design: Design, vectors: Mapping[str, Any]) -> np.ndarray:
    complete = np.ones(design.n_rows, bool)
    for rows, _, values in design.non_finite():
        if np.isinf(values).any():
            require_finite_design(design, (), allow_nan=True)
        complete[rows] = False
    for values in vectors.values():
        complete &= ~is_absent(as_column(values))
    return complete


def _as_numbers(vectors: Mapping[str, Any], has_labels: bool) -> dict[str, Any]:
    return {
        name: require_numbers(values, name, None)
        if Role(name).holds_numbers(has_labels)
        else values
        for name, values in vectors.items()
    }


def open_matrix(X: Any, options: DataOptions) -> Data:
    design, vectors, n_dropped = matrix_design(X), {}, 0
    require_within_limit(design.n_columns + options.fit_intercept)
    require_one_order({role.value: row_labels(v) for role, v in options.vectors.items()})
    for role, given in options.vectors.items():
        if role.may_be_scalar and np.isscalar(given):
            given = as_numeric_vector(given, role.value, design.n_rows)
        if role is not Role.WHERE:
            vectors[role.value] = open_vector(
                given, role.value, design.n_rows, role.reading(options.has_labels)
            )
    if Role.WHERE in options.vectors:
        mask, n_dropped = matrix_rows(options.vectors[Role.WHERE], design.n_rows, options.drop)
        kept = LocalSource.of(design, vectors).where(mask)
        design, vectors = kept.design(0), dict(kept.vectors)

    with numbered_among(design.picks):
        vectors = _as_numbers(vectors, options.has_labels)
        if (exposure := vectors.pop("exposure", None)) is not None:
            vectors["offset"] = with_exposure(vectors.get("offset"), exposure, None)
            require_finite(exposure, "exposure", allow_nan=options.drop)
        source = LocalSource.of(design, vectors)
        # With y = 0, a loss can be finite at an offset of -inf, so the kernels would not object.
        if source.offset is not None and not np.isfinite(source.offset.sum()):
            require_finite(source.offset, "offset", allow_nan=options.drop)
        if options.drop:
            source = source.where(_complete_rows(design, source.vectors))
    n_dropped += design.n_rows - source.n_rows
    return Data(source, Terms.of_matrix(design.n_columns, options.later), n_dropped)


def _spilled(
    designs: Iterator[tuple[Design, Held]], store: MemoryStore, cleanup: ExitStack
) -> Callable[[int], Design]:
    """Write out the arrays that each part's design made, so that no pass makes them again."""
    cleanup.callback((made := SpillStore(most_rows=1)).close)
    outlines = []
    for design, held in designs:
        keys = {id(array): key for key, array in held.arrays.items()}
        arrays: dict[int, np.ndarray] = {}

        def key_of(array: np.ndarray, keys: Any = keys, arrays: Any = arrays) -> Any:
            if id(array) not in keys:
                keys[id(array)] = key = len(arrays) + 1
                arrays[key] = array
            return keys[id(array)]

        outlines.append(design.with_arrays(key_of))
        made.add(design.n_rows, arrays or {0: np.zeros(design.n_rows, bool)})
    made.finish()
    return lambda part: outlines[part].with_arrays(
        {**store.load(part), **made.load(part)}.__getitem__
    )


def _open_table(
    table: Table,
    named: bool,
    options: DataOptions,
    cleanup: ExitStack,
    on_read: Callable[[int], None],
) -> Data:
    selection = Selection.of(table, options)
    is_derived = (
        selection.expressions or selection.fills or any(len(t) > 1 for t in selection.layout)
    )
    store = (
        MemoryStore()
        if table.in_memory
        else SpillStore(_MOST_DERIVED_ROWS if is_derived else math.inf)
    )
    cleanup.callback(store.close)
    gatherer = Gatherer(table, selection, options, store)
    gatherer.read(on_read)
    require_rows(store.edges[-1], gatherer.n_dropped, options)
    parts, vectors = range(len(store.edges) - 1), gatherer.named_vectors()

    def total(function: Callable[[Held], Any], plus: Callable[[Any, Any], Any]) -> Any:
        return reduce(plus, map(function, map(gatherer.held, parts)))

    selection = selection.without_leaks(gatherer.suspects)
    coding = learn_coding(selection, gatherer.kinds, named, options, total)
    builder = coding.builder(gatherer.kinds)
    if coding.outcome:
        cleanup.callback((outcomes := type(store)()).close)
        for held in map(gatherer.held, parts):
            y = coding.y(held)
            outcomes.add(held.n_rows, {Role.Y: y.codes if isinstance(y, Coded) else y})
        outcomes.finish()
        stored = outcomes.vector(Role.Y)
        vectors["y"] = replace(y, codes=stored) if isinstance(y, Coded) else stored

    def view(part: int) -> Design:
        return coding.design(builder, gatherer.held(part))

    design: Callable[[int], Design] = view
    if table.in_memory:
        design = [*map(view, parts)].__getitem__
    elif not coding.is_plain:
        design = _spilled(
            ((coding.design(builder, held), held) for held in map(gatherer.held, parts)),
            store,
            cleanup,
        )
    numbers, names = (
        gatherer.row_numbers if table.in_memory else None,
        coding.terms.names if named else (),
    )
    source = LocalSource(design, vectors, numbers, edges=store.edges, names=names)
    return Data(
        source,
        coding.terms,
        gatherer.n_dropped,
        table.is_text,
        gatherer.spans,
        options.units,
        gatherer.dropped,
        gatherer.census,
    )
