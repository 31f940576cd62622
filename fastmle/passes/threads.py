"""Decide how many threads a pass may use: several where that is safe, and one where it is not."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from fastmle._forks import pool

Item = TypeVar("Item")
Result = TypeVar("Result")
_LEAST_SHARE = 2**15  # Fewer rows than this are not worth starting a thread for.
_requested: ContextVar[int | None] = ContextVar("n_threads", default=None)


@contextmanager
def thread_limit(n_threads: int | None) -> Iterator[None]:
    token = _requested.set(n_threads)
    try:
        yield
    finally:
        _requested.reset(token)


def requested_threads() -> int | None:
    return _requested.get()


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # Numba ignores a container's quota.

    return int(cpu_count())


@contextmanager
def threads(wanted: int) -> Iterator[int]:
    """Reserve up to `wanted` threads, and say how many there are."""
    requested = _requested.get()
    if wanted == 1 or requested == 1 or not pool.acquire(blocking=False):
        yield 1
        return
    try:
        import numba

        before, most = numba.get_num_threads(), numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        count = min(wanted, most, requested or min(before, _usable_cores()))
        numba.set_num_threads(count)
        try:
            yield count
        finally:
            numba.set_num_threads(before)
    finally:
        pool.release()


def on_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map `work` over the items, on threads. The first item runs alone, as it may compile."""
    yield from map(work, items[:1])
    if len(items) > 1:
        with threads(len(items) - 1) as count, ThreadPoolExecutor(count) as pool:
            yield from pool.map(work, items[1:])


def in_shares(work: Callable[[int, int], None], n_rows: int) -> None:
    """Run `work(start, stop)` on shares of the rows, on threads. `work` must release the GIL."""
    if n_rows < 2 * _LEAST_SHARE:
        return work(0, n_rows)
    work(0, 0)  # The first call may compile, which only one thread should do.
    with threads(n_rows // _LEAST_SHARE) as count, ThreadPoolExecutor(count) as pool:
        edges = [n_rows * k // count for k in range(count + 1)]
        list(pool.map(work, edges, edges[1:]))
