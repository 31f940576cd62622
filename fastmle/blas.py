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
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The setting is process-wide, so the first fit in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limiter: Any = None


_limit = _Limit()
if hasattr(os, "register_at_fork"):  # Another thread may have held the lock.
    os.register_at_fork(after_in_child=lambda: setattr(_limit, "lock", threading.Lock()))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _limit.lock:
        if not _limit.users:
            _limit.limiter = _controller().limit(limits=1)
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                _limit.limiter.restore_original_limits()
