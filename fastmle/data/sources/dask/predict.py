"""Run a fitted model's methods on each partition."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from fastmle.data.sources.dask.align import align, known_lengths, require_fixed_order, sample_of
from fastmle.data.sources.dask.graph import new_name, task_of


def _as_type(function: Callable[..., np.ndarray], dtype: np.dtype, *values: Any) -> np.ndarray:
    return function(*values).astype(dtype, copy=False)


def lazily(
    methods: Iterable[Callable[..., np.ndarray]], X: Any, vectors: Mapping[str, Any], has_nan: bool
) -> Any:
    """Return a Dask array of one method's results on each partition of X.
    An extra first method is run at once on no rows, so that its errors are raised early."""
    methods, empty = (
        iter(methods),
        {name: v if v is None or np.isscalar(v) else np.zeros(0) for name, v in vectors.items()},
    )
    meta = next(methods)(sample_of(X), **empty)
    if has_nan and meta.dtype.kind != "f":  # Every block needs the same type.
        meta = meta.astype(float if meta.dtype.kind in "iu" else object)
    (parts, with_vectors), name = align(X, vectors), new_name("predict")
    require_fixed_order(parts.graph, "its predictions")
    graph = dict(parts.graph)
    for (number, inputs), method in zip(parts.keys.items(), methods, strict=False):
        key = name, number, *(0,) * (meta.ndim - 1)
        call = task_of(partial(_as_type, with_vectors(method), meta.dtype), number)
        graph[key] = Task(key, call, *map(TaskRef, inputs))
    lengths = known_lengths(X) or (math.nan,) * len(parts.keys)
    return da.Array(graph, name, (lengths, *((n,) for n in meta.shape[1:])), meta=meta)


def total(
    methods: Iterable[Callable[..., Any]],
    X: Any,
    vectors: Mapping[str, Any],
    plus: Callable[[Any, Any], Any],
) -> Any:
    """Run one of the methods on each partition, and add up the results."""
    sample_of(X)
    parts, with_vectors = align(X, vectors)
    return parts.map("evaluate", map(with_vectors, methods)).total(plus)
