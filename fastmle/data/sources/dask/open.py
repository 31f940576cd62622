"""Open each partition where it lies, and agree on levels, labels and clusters in one round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import DataNode

from fastmle.data.readers.frames import ArrayTable, Frame
from fastmle.data.readers.sparse import FAR_FOR_LASSO, far_columns, is_sparse, with_dense
from fastmle.data.sources.census import Census
from fastmle.data.sources.clusters import (
    STRATA,
    TIME,
    Clusters,
    Labels,
    cluster_vectors,
    may_be_misspelt,
    number_clusters,
)
from fastmle.data.sources.dask import SharedFiles
from fastmle.data.sources.dask.align import align, sample_of
from fastmle.data.sources.dask.graph import Parts, new_name
from fastmle.data.sources.dask.partitioned import Partitioned
from fastmle.data.sources.gather import Gatherer, require_rows
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.opened import open_matrix, require_fit_for_matrix
from fastmle.data.sources.row_summary import RowSummary
from fastmle.data.sources.source import Source
from fastmle.data.sources.store import MemoryStore
from fastmle.data.terms.keys import Grouping
from fastmle.data.terms.labels import number_labels
from fastmle.data.terms.leaks import NO_SUSPECTS, Suspects, in_both
from fastmle.data.terms.learning import Coding, Held, Kinds, learn_coding
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.roles import GROUPING_ROLES, Beside, Role, beside_named
from fastmle.data.terms.selection import Selection
from fastmle.data.terms.spans import Span, widened
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError, numbered_among
from fastmle.expression.spelling import require_one_spelling
from fastmle.expression.values import Coded
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.support.remedies import spelt


class _Findings(NamedTuple):
    sizes: list[tuple[int, int, int]]  # Each partition's rows, rows with weight, and values.
    n_dropped: int
    summary: RowSummary | None = None  # None without rows.
    kinds: Kinds = Kinds()
    clusters: Mapping[str, Mapping[Any, None]] = {}  # For each way, the clusters with any weight.
    suspects: Suspects = NO_SUSPECTS
    undeclared: frozenset[str] = frozenset()  # The ways whose clusters may be misspelt.
    spans: Mapping[str, Span] = {}
    far: frozenset[int] = frozenset()  # The columns of a sparse X that need centring.
    census: Census = Census()

    def plus(self, later: "_Findings") -> "_Findings":
        sizes, n_dropped = self.sizes + later.sizes, self.n_dropped + later.n_dropped
        census = self.census + later.census
        if not (self.summary and later.summary):
            filled = self if self.summary else later
            return filled._replace(sizes=sizes, n_dropped=n_dropped, census=census)
        kinds, spans = self.kinds.plus(later.kinds), widened(self.spans, later.spans)
        clusters = {
            name: {**labels, **later.clusters[name]} for name, labels in self.clusters.items()
        }
        summary, suspects = self.summary.plus(later.summary), in_both(self.suspects, later.suspects)
        undeclared = self.undeclared | later.undeclared
        return _Findings(
            sizes,
            n_dropped,
            summary,
            kinds,
            clusters,
            suspects,
            undeclared,
            spans,
            self.far | later.far,
            census,
        )


@dataclass(frozen=True)
class _Read:
    """A partition as it was read, before all the partitions have agreed on their codes."""

    findings: _Findings
    columns: Design | Held | None = None
    vectors: Mapping[str, Any] = field(default_factory=dict)

    def __sizeof__(self) -> int:
        columns = self.columns
        held = Block(columns) if isinstance(columns, Design) else columns and columns.arrays
        parts = held, *self.vectors.values()
        return sum(sizeof(part.codes if isinstance(part, Coded) else part) for part in parts)


def _open_partition(
    selection: Selection | None,
    options: DataOptions,
    summary: Callable[[LocalSource], RowSummary],
    X: Any,
    **vectors: Any,
) -> _Read:
    options = replace(
        options, vectors={beside_named(name): given for name, given in vectors.items()}
    )
    columns: Any
    far, census = frozenset[int](), Census()
    suspects, kinds, spans, categories = NO_SUSPECTS, Kinds(), dict[str, Span](), set[Beside]()
    if selection is None:
        # Sending a strided block would pack it, and its layout sets the order of additions.
        strided = isinstance(X, np.ndarray) and not X.flags.forc
        data = open_matrix(X.copy() if strided else X, options)
        source, n_dropped = data.source, data.n_dropped
        columns = source.design(0)
        if is_sparse(X) and source.n_rows:
            far = frozenset(
                far_columns(columns, FAR_FOR_LASSO if options.is_lasso else None).tolist()
            )
        width = len(columns.places) + 2 * columns.entries_per_row
    else:
        table = X if hasattr(X, "is_text") else Frame.open(X) or ArrayTable(X)
        gatherer = Gatherer(table, selection, options, store := MemoryStore())
        gatherer.read(lambda _: None)
        census, keys = gatherer.census, options.units.keys
        if not (n_rows := store.edges[-1]):
            return _Read(_Findings([(0, 0, 0)], gatherer.n_dropped, census=census))
        # A partition in memory is one chunk, so its picks need no joining.
        arrays = {
            key: store.vector(key)
            for key in store.load(0)
            if key not in (Role.Y, Role.OFFSET, Role.VALIDATION, *GROUPING_ROLES, *keys)
        }
        columns = gatherer.held(0)._replace(n_rows=n_rows, arrays=arrays)
        kinds, spans = gatherer.kinds, gatherer.spans
        source = LocalSource.of(Design(n_rows, 0), gatherer.named_vectors())
        source = replace(source, row_numbers=gatherer.row_numbers if table.in_memory else None)
        n_dropped, width = gatherer.n_dropped, len(selection.layout)
        suspects, categories = gatherer.suspects, gatherer.categories
    if not source.n_rows:
        return _Read(_Findings([(0, 0, 0)], n_dropped))

    with numbered_among(source.row_numbers):
        found, clusters, undeclared = summary(source), {}, set()
        kept = {
            name: vector
            for name, vector in source.vectors.items()
            if not isinstance(vector, Grouping)
        }
        for name, grouping in cluster_vectors(source.vectors, options.units).items():
            grouping = grouping.as_coded() if isinstance(grouping, Grouping) else grouping
            kept[name], present = number_clusters(grouping, source.weights, name)
            clusters[name] = dict.fromkeys(compress(kept[name].levels, present))
            if may_be_misspelt(kept[name]) and categories.isdisjoint(options.units.keys):
                undeclared.add(name)
    size = source.n_rows, found.weighting.n_present, int(source.n_rows * (width + len(kept)))
    findings = _Findings(
        [size],
        n_dropped,
        found,
        kinds,
        clusters,
        suspects,
        frozenset(undeclared),
        spans,
        far,
        census,
    )
    return _Read(findings, columns, kept)


def _findings(read: _Read) -> _Findings:
    return read.findings


def _of_held(function: Callable[[Held], Any], read: _Read) -> Any:
    assert isinstance(read.columns, Held)
    return function(read.columns)


def _with_outcome(
    coding: Coding, summary: Callable[[LocalSource], RowSummary], read: _Read
) -> _Read:
    if not isinstance(held := read.columns, Held):
        return read
    vectors = {**read.vectors, "y": coding.y(held)}
    found = summary(LocalSource.of(Design(held.n_rows, 0), vectors))
    return _Read(read.findings._replace(summary=found), held, vectors)


def _as_block(
    coding: Coding,
    labels: Any,
    clusters: Mapping[str, Any],
    far: np.ndarray,
    n_rows: int,
    read: _Read,
) -> Block:
    if read.findings.sizes[0][0] != n_rows or read.columns is None:
        raise InputError(
            "It came out differently when Dask computed it again. Seed what is random in X, or "
            "write X to files first."
        )
    vectors, design = {**read.vectors, "y": number_labels(read.vectors["y"], labels)}, read.columns
    if isinstance(design, Design):
        design = with_dense(design, far)
    else:
        design = coding.design(coding.builder(design.kinds), design)
    for name, known in clusters.items():  # A cluster without weight may take any number.
        numbers = [known.get(level, 0) for level in vectors[name].levels]
        vectors[name] = vectors[name].lookup(numbers, 0, np.int64)
    return Block(design, vectors)


def _file_parts(files: Any) -> Parts:
    name, pieces = new_name("file"), files.pieces()
    graph = {(name, k): DataNode((name, k), piece) for k, piece in enumerate(pieces)}
    return Parts(graph, {k: [key] for k, key in enumerate(graph)})


class PartitionedData:
    """The counterpart of `Data` for partitions. `summary` reads one partition's y and weights."""

    row_numbers = None

    def __init__(
        self,
        X: Any,
        options: DataOptions,
        summary: Callable[[LocalSource], RowSummary],
        rng: np.random.Generator,
    ) -> None:
        self._rng, vectors = rng, {role.value: given for role, given in options.vectors.items()}
        table: Any
        if isinstance(X, SharedFiles):
            from fastmle.data.readers.files import Files

            table, named = Files(X.paths, options.landmarks), True
        else:
            table = Frame.open(empty := sample_of(X))
            if not (named := table is not None):
                require_fit_for_matrix(X._meta, options)
                table = ArrayTable(empty)
        selection = Selection.of(table, options) if named or options.needs_table else None
        read = partial(_open_partition, selection, replace(options, vectors={}), summary)
        if isinstance(X, SharedFiles):
            parts, task = _file_parts(table), partial(read, **vectors)
        else:
            wanted = selection.columns(table.names) if selection else None
            parts, with_vectors = align(X, vectors, wanted)
            task = with_vectors(read)  # type: ignore[assignment]

        self._parts = parts.map("read", repeat(task)).persist()
        self._found = found = self._parts.map("summary", repeat(_findings)).total(_Findings.plus)
        require_rows(found.summary.n_rows if found.summary else 0, found.n_dropped, options)
        self._coding = Coding(Terms.of_matrix(len(table.names), options.later))
        for name in found.undeclared:
            require_one_spelling(spelt(name.split()[0]), found.clusters[name])
        if selection:
            selection = selection.without_leaks(found.suspects)
            self._coding = learn_coding(selection, found.kinds, named, options, self._total)
        if self._coding.outcome:
            task = partial(_with_outcome, self._coding, summary)
            self._parts = self._parts.map("outcome", repeat(task)).persist()
            self._found = self._parts.map("summary", repeat(_findings)).total(_Findings.plus)
        self.spans, self.census = found.spans, found.census
        self.terms = self._coding.terms
        self.n_dropped, self.is_text = found.n_dropped, table.is_text

    def _total(self, function: Callable[[Held], Any], plus: Callable[[Any, Any], Any]) -> Any:
        filled = [k for k, (n_rows, *_) in enumerate(self._found.sizes) if n_rows]
        return (
            self._parts.only(filled).map("learn", repeat(partial(_of_held, function))).total(plus)
        )

    def summary(self, summarise: Callable[[LocalSource], RowSummary]) -> RowSummary:
        """Return the summary that was made when the partitions were opened, which saves a round."""
        assert self._found.summary is not None
        return self._found.summary

    def numbered(self, labels: Mapping[Any, int] | None) -> tuple[Source, Clusters | None, Labels]:
        sizes, terms = np.array(self._found.sizes), self.terms
        clusters = {
            name: {level: k for k, level in enumerate(labels)}
            for name, labels in self._found.clusters.items()
        }
        filled = np.flatnonzero(sizes[:, 0]).tolist()
        far = np.array(sorted(self._found.far), np.int64)
        tasks = (
            partial(_as_block, self._coding, labels, clusters, far, sizes[k, 0]) for k in filled
        )
        parts = self._parts.only(filled).map("part", tasks).persist()
        del self._parts  # The workers may now let go of what the blocks do not use.
        names = terms.names if terms.named else ()
        source = Partitioned.open(parts, sizes[filled], names, self._rng)
        others = {name: [*numbers] for name, numbers in clusters.items() if name in (STRATA, TIME)}
        return (
            source,
            Clusters.of({n: (len(numbers),) * 2 for n, numbers in clusters.items()}),
            others,
        )
