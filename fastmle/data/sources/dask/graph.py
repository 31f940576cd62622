"""Task graphs: apply a function to each partition, and add the results in a fixed tree."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask.threaded
import numpy as np
from dask.bag import Bag
from dask.base import get_scheduler
from dask.task_spec import Task, TaskRef

from fastmle.errors import InputError
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.threads import requested_threads, thread_limit
from fastmle.support.remedies import Vocabulary, current_vocabulary, speaking

# Each level of the tree adds a wait on the network, and each branch a copy of the sums in memory.
_BRANCHES = 8


def _run_task(function: Callable[..., Any], number: int, words: Vocabulary, *values: Any) -> Any:
    """Run a task on one thread, as Dask gives it one core. An InputError names the partition."""
    with thread_limit(1), single_threaded_blas(), np.errstate(all="ignore"), speaking(words):
        try:
            return function(*values)
        except InputError as error:
            raise InputError(f"Partition {number}: {error}") from None


def task_of(function: Callable[..., Any], number: int) -> Callable[..., Any]:
    """Wrap `function` as partition `number`'s task. Its messages use the caller's vocabulary."""
    return partial(_run_task, function, number, current_vocabulary())


def _unless_failed(function: Callable[..., Any], *values: Any) -> Any:
    """Call `function`, unless one of the values is an InputError. Such errors travel as values,
    so the caller gets the first partition's, and logs stay clean."""
    try:
        return next((v for v in values if isinstance(v, InputError)), None) or function(*values)
    except InputError as error:
        return error


def _add(plus: Callable[[Any, Any], Any], *values: Any) -> Any:
    return reduce(plus, values)


def _scheduler() -> tuple[Any, dict[str, Any]]:
    if get := get_scheduler():
        return get, {}
    return dask.threaded.get, {"num_workers": requested_threads()}


def new_name(job: str) -> str:
    return f"fastmle-{job}-{uuid4().hex}"


@dataclass(frozen=True)
class Parts:
    """For each partition's number, the keys in `graph` of the values that make it up."""

    graph: Mapping[Any, Any]
    keys: Mapping[int, Sequence[Any]]

    def only(self, numbers: Iterable[int]) -> "Parts":
        return replace(self, keys={number: self.keys[number] for number in numbers})

    def map(self, job: str, functions: Iterable[Callable[..., Any]]) -> "Parts":
        """Add a task for each partition, which applies one of `functions`. Nothing runs yet."""
        name, graph, keys = new_name(job), dict(self.graph), {}
        for k, ((number, inputs), function) in enumerate(
            zip(self.keys.items(), functions, strict=False)
        ):
            call = partial(_unless_failed, task_of(function, number))
            graph[name, k], keys[number] = Task((name, k), call, *map(TaskRef, inputs)), [(name, k)]
        return Parts(graph, keys)

    def persist(self) -> "Parts":
        """Keep the results of `map` where they are made. Dask remakes any that a worker loses."""
        (name, _), (get, options) = next(iter(self.keys.values()))[0], _scheduler()
        held = Bag(self.graph, name, len(self.keys)).persist(
            scheduler=get, optimize_graph=False, **options
        )
        return replace(self, graph=dict(held.dask))

    def total(self, plus: Callable[[Any, Any], Any]) -> Any:
        """Run the graph and add up the results, in an order fixed by the number of partitions."""
        graph, keys = dict(self.graph), [key for [key] in self.keys.values()]
        add = partial(_unless_failed, partial(_add, plus))
        while len(keys) > _BRANCHES:
            name, groups = new_name("add"), range(0, len(keys), _BRANCHES)
            for k in groups:
                graph[name, k] = Task((name, k), add, *map(TaskRef, keys[k : k + _BRANCHES]))
            keys = [(name, k) for k in groups]
        get, options = _scheduler()
        if isinstance(result := add(*get(graph, keys, **options)), InputError):
            raise result
        return result
