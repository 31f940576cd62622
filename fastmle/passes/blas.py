"""Keep BLAS on one thread during a fit.

Its threads spin for 50 ms after each small factorisation, on the cores that the kernels need, and
their number changes the last bits of its results.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from inspect import signature
from typing import Any

import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """List the BLAS libraries whose limit is for the process, and those with one per thread."""
    shared, own = list[Any](), list[Any]()
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        # Older versions of threadpoolctl set only shared limits, and have no such argument.
        can_tell = "debugging_info" in signature(library.info).parameters
        is_plain = getattr(library, "threading_layer", None) == "pthreads"
        scope = (
            can_tell and not is_plain and library.info(debugging_info=True)["thread_limit_scope"]
        )
        (own if scope == "current_thread" else shared).append(library)
    return shared, own


def _set_threads(libraries: list[Any], counts: list[int]) -> list[int]:
    """Set each library's number of threads, and return the earlier numbers."""
    before = [library.get_num_threads() for library in libraries]
    for library, count, old in zip(libraries, counts, before, strict=True):
        if count != old:
            # threadpoolctl 3.8 ignores every thread but the first that sets OpenBLAS's limit.
            release = getattr(library, "clear_controlling_thread", lambda force: None)
            release(force=True)
            library.set_num_threads(count)
            release(force=True)
    return before


class _Limit:
    """Counts the holders of the shared limits. The first fit in sets them, and the last one out
    restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[int] = []


_limit = _Limit()
if hasattr(os, "register_at_fork"):  # Another thread may have held the lock.
    os.register_at_fork(after_in_child=lambda: setattr(_limit, "lock", threading.Lock()))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _limit.lock:
        shared, own = _libraries()
        if not _limit.users:
            _limit.before = _set_threads(shared, [1] * len(shared))
        _limit.users += 1
    before = _set_threads(own, [1] * len(own))
    try:
        yield
    finally:
        _set_threads(own, before)
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                _set_threads(shared, _limit.before)
