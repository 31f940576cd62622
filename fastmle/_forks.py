"""Whether this process may use Numba's threads. GNU OpenMP aborts a forked child that does.

This module is imported with the package, before Numba is, so that no fork goes unseen.
"""

import os
import sys
import threading

# Whoever cannot get this lock runs serially, and a forked child never gets it. It also keeps two
# threads from entering Numba's workqueue layer at once, which would abort too.
pool = threading.Lock()


def _threads_may_have_started() -> bool:
    if "numba" not in sys.modules:
        return False
    try:
        sys.modules["numba"].threading_layer()
    except Exception as error:
        # Numba documents a ValueError for "not started". Any other answer leaves it in doubt, and
        # one thread is always safe.
        return not isinstance(error, ValueError)
    return True


def _after_fork() -> None:
    """Make a forked child run serially, unless it came from a fork server with no threads started.
    A fork server only imports modules, so its children seldom inherit any."""
    caller = sys._getframe().f_back  # noqa: SLF001
    is_served = caller and caller.f_globals.get("__name__") == "multiprocessing.forkserver"
    if not is_served or _threads_may_have_started():
        pool.acquire(blocking=False)


def watch_forks() -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _threads_may_have_started():
        pool.acquire(blocking=False)  # The fork came before this import.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
