"""Keep BLAS on one thread during a fit.

Its threads spin for 50 ms after each small factorisation, on the cores that the kernels need, and
their number changes the last bits of its results.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)


class _Limit:
    """The setting is process-wide, so the first fit in sets it and the last one out restores it."""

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
        if not _limit.users:
            _limit.before = [library.get_num_threads() for library in _libraries()]
            _set_threads([1] * len(_limit.before))
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                _set_threads(_limit.before)
