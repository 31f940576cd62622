"""Pair each partition of X with the same rows of y and the other vectors."""

import math
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode
from dask.utils import key_split

from fastmle.data.readers.arrays import as_matrix, as_vector
from fastmle.data.readers.frames import open_vector
from fastmle.data.readers.pairing import require_one_order, row_labels
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.dask.graph import Parts, new_name
from fastmle.errors import InputError

# The tasks that start a shuffle of a frame: through the disk, by tasks, and between workers.
_SHUFFLES = r"zpartd|(group|split)-(task|simple)shuffle|shuffle-transfer|hash-join-transfer"


def sample_of(X: Any) -> Any:
    """Return an empty frame or array with the columns of X."""
    if not isinstance(X, da.Array):
        if getattr(X, "ndim", None) != 2:
            raise InputError(f"X is a Dask {type(X).__name__}. Pass a Dask array or data frame.")
        return X._meta
    if X.ndim != 2:
        as_matrix(np.zeros((0,) * X.ndim))
    if math.isnan(X.shape[1]):
        raise InputError("X has an unknown number of columns. Call X.compute_chunk_sizes().")
    return np.zeros((0, X.shape[1]), X.dtype)


def _without_categorize(collection: Any) -> Any:
    """Replace each `categorize()` with a plain map over partitions, which reads all the columns.

    Dask's optimiser fails on a `categorize()` from which two different sets of columns are taken.
    """
    from dask.dataframe import get_collection_type

    while steps := [e for e in collection.expr.walk() if type(e).__name__ == "Categorize"]:
        step = steps[0]
        frame, *arguments = step.operands
        mapped = get_collection_type(frame._meta)(frame).map_partitions(
            step.operation, *arguments, meta=step._meta
        )
        collection = type(collection)(collection.expr.substitute(step, mapped.expr))
    return collection


def _blocks(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return [*whole_rows.to_delayed(optimize_graph=False).ravel()]
    # Optimised as `compute` would. Without that, a repartition by size can lose rows.
    try:
        return list(collection.to_delayed())
    except ValueError:
        if (plain := _without_categorize(collection)) is collection:
            raise
        return list(plain.to_delayed())


def _is_sibling(vector: Any, X: Any) -> bool:
    """Tell whether the vector and X come, partition by partition, from one frame."""
    if not (is_dask(vector) and hasattr(vector, "expr") and hasattr(X, "expr")):
        return False
    try:
        from dask.dataframe.dask_expr._expr import are_co_aligned
    except ImportError:  # It is private. Without it, rows are paired by position, which is checked.
        return False
    return bool(are_co_aligned(X.expr, vector.expr))


def _bundle(*pieces: Any) -> tuple[Any, ...]:
    return pieces


def _unbundled(block: Any) -> tuple[Any, ...]:
    return block if isinstance(block, tuple) else (block,)


def _shuffles(graph: Iterable[Any]) -> set[Any]:
    """Find the graph's shuffles. They leave the rows in a new order each time they run, or in a
    different order from the one that `compute` gives."""
    return {key for key in graph if re.match(_SHUFFLES, key_split(key))}


@cache
def _can_see_shuffles() -> bool:
    """Test that `_shuffles` detects trial shuffles, as the tasks' names are private to Dask."""
    import dask.dataframe as dd
    import pandas as pd

    frame = dd.from_pandas(pd.DataFrame({"key": [0, 1]}), npartitions=2)
    methods = ["disk", "tasks"] + ["p2p"] * ("distributed" in sys.modules)
    return all(_shuffles(_blocks(frame.shuffle("key", shuffle_method=m))[0].dask) for m in methods)


def require_fixed_order(graph: Iterable[Any], name: str, other: Iterable[Any] = ()) -> None:
    """Refuse a graph whose shuffles differ from those of `other`. The values that `other` makes
    would be paired with the wrong rows, and nothing would show it."""
    if "dask.dataframe" in sys.modules and not _can_see_shuffles():
        raise InputError(
            f"X cannot be paired with {name}: fastmle cannot tell whether Dask {dask.__version__} "
            "keeps rows in order. Name columns of X instead, and predict with map_partitions."
        )
    if _shuffles(graph) != _shuffles(other):
        raise InputError(
            f"X cannot be paired with {name}: after a shuffle (set_index, sort_values, merge), "
            "Dask leaves the rows in a new order each time. Call .persist() on the shuffled frame, "
            "and take everything from the result."
        )


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    is_known = isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    return collection.chunks[0] if is_known else None


def _count_rows(blocks: list[Any]) -> tuple[int, ...]:
    count = dask.delayed(lambda block: _unbundled(block)[0].shape[0])
    return tuple(dask.compute(*map(count, blocks)))


def _cut(vector: Any, name: str, lengths: tuple[int, ...]) -> list[Any]:
    """Cut a vector into pieces of these lengths: Dask blocks if it is lazy, or else slices."""
    if not is_dask(vector):
        values = open_vector(vector, name, sum(lengths))
        return [values[start:stop] for start, stop in pairwise([0, *accumulate(lengths)])]
    if not isinstance(vector, da.Array):
        if vector.ndim > 1 or vector.dtype == "category":  # An array would lose the levels' order.
            raise InputError(f"{name} is not partitioned like X. Make it a column of X.")
        vector = vector.to_dask_array()
    vector = vector if known_lengths(vector) else vector.copy().compute_chunk_sizes()
    as_vector(np.broadcast_to(0, vector.shape), name, sum(lengths))
    return _blocks(vector.rechunk({0: lengths}))


def _with_vectors(
    function: Callable[..., Any], shared: dict[str, Any], names: list[str], first: Any, *rest: Any
) -> Any:
    X, *pieces = *_unbundled(first), *rest
    for name, piece in zip(names, pieces, strict=True):
        if len(piece) != X.shape[0]:
            raise InputError(
                f"X has {X.shape[0]} rows but {name} has {len(piece)}. Give {name} the same rows "
                "and partitions as X, or make it a column of X."
            )
    return function(X, **shared, **dict(zip(names, pieces, strict=True)))


def align(
    X: Any, vectors: Mapping[str, Any], wanted: Collection[str] | None = None
) -> tuple[Parts, Callable[[Callable[..., Any]], Callable[..., Any]]]:
    """Return the partitions, and a wrapper for a `function(X, **vectors)` that is to run on them.

    Rows are matched by position. Of a frame, only the `wanted` columns are read.
    """
    if wanted and not isinstance(X, da.Array):
        X = X[[label for label in X.columns if str(label) in wanted]]
    shared = {name: v for name, v in vectors.items() if v is None or np.isscalar(v)}
    for name, vector in vectors.items():
        if is_dask(vector) and not getattr(vector, "ndim", 0):
            raise InputError(
                f"{name} is a lazy {type(vector).__name__}. Pass an array or series, or compute it."
            )
    # Bundled with X, vectors from the same frame are read once, and joined and shuffled as X is.
    siblings = {name: v for name, v in vectors.items() if _is_sibling(v, X)}
    labels = {
        name: row_labels(v) for name, v in {"X": X, **vectors}.items() if name not in siblings
    }
    if siblings:
        X = X.map_partitions(
            _bundle, *siblings.values(), meta=X._meta, enforce_metadata=False, clear_divisions=True
        )
    others = {name: v for name, v in vectors.items() if name not in shared | siblings}
    names, columns, lengths = [*siblings, *others], [_blocks(X)], known_lengths(X)
    for name, vector in others.items():
        blocks, vector_lengths = _blocks(vector) if is_dask(vector) else [], known_lengths(vector)
        require_fixed_order(columns[0][0].dask, name, blocks[0].dask if blocks else ())
        # Where lengths are unknown, each task checks its own.
        if not (vector_lengths == lengths if vector_lengths else len(blocks) == len(columns[0])):
            lengths = lengths or _count_rows(columns[0])
            blocks = _cut(vector, name, lengths)
        columns.append(blocks)
    require_one_order(labels)

    graph, keys = {}, []
    for blocks in columns:
        if is_dask(blocks[0]):
            graph.update(blocks[0].dask)
            keys.append([block.key for block in blocks])
        else:
            name = new_name("vector")
            keys.append([(name, k) for k in range(len(blocks))])
            graph.update({key: DataNode(key, v) for key, v in zip(keys[-1], blocks, strict=True)})
    parts = Parts(graph, dict(enumerate(zip(*keys, strict=True))))
    return parts, lambda function: partial(_with_vectors, function, shared, names)
