"""Compile policy: the options and the cache that every kernel shares.

No kernel uses fastmath. Loops are vectorised explicitly, so NaN, compensated arithmetic and the
order of additions all survive the optimiser.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_features
from numba.core.caching import FunctionCache

from fastmle.errors import InputError

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise InputError("fastmle's kernels cannot run uncompiled. Unset NUMBA_DISABLE_JIT.")

Function = Callable[..., Any]

# Python's check for division by zero would stop loops from vectorising.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Stages allocate nothing. Without the runtime they skip an atomic count on every array they see.
_STAGE: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}


def _fingerprint() -> str:
    """Hash the kernels' sources, the processor and the bounds-check switch, for the cache's key.
    Numba's cache watches only the entry point's own file, and not that switch."""
    config: Any = numba.config
    # Processors that share a folder get separate indexes, or they would race to write one.
    processor = config.CPU_NAME, config.CPU_FEATURES, get_host_cpu_features().flatten()
    digest = hashlib.sha256(repr((config.BOUNDSCHECK, processor)).encode())
    kernels = Path(__file__).parents[1]
    for path in [*sorted(kernels.rglob("*.py")), kernels.parent / "expression" / "special.py"]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


FINGERPRINT = _fingerprint()


@cache
def announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print(
            "fastmle is compiling for this processor. Later runs will not need to.", file=sys.stderr
        )


class _Cache(FunctionCache):
    """A cache that is damaged, or cannot be written, costs only the time to compile again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first loads all its libraries, which is a third of a process's
        # start-up. Code that allocates nothing needs none of them.
        try:
            found = self._load_overload(signature, context)
        except Exception:  # Unpickling a damaged file may raise anything.
            found = None
            with suppress(OSError):
                self.flush()
        if found is None:
            announce()
        return found

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(*arguments)


@cache
def cache_folder() -> Path | None:
    """Return the folder where Numba would cache this package's kernels, or None if it has none."""
    with suppress(RuntimeError):
        return Path(_Cache(announce.__wrapped__).cache_path)
    return None


def stage(function: Function) -> Function:
    """Compile a part of a kernel, which only compiled code can call."""
    # Without an explicit False, a stage inherits `forceinline` from an inlined caller.
    return numba.njit(forceinline=False, **_STAGE)(function)


def inlined(function: Function) -> Function:
    """Compile a small function that must be inlined into its caller's loop."""
    return numba.njit(forceinline=True, **_STAGE)(function)


def entry(parallel: bool = False, is_wrapped: bool = True) -> Callable[[Function], Function]:
    """Compile a cached kernel that releases the GIL. Python can call it only if it `is_wrapped`."""

    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{FINGERPRINT}"
        options: dict[str, Any] = _OPTIONS | {"parallel": parallel, "_nrt": False}
        options["no_cpython_wrapper"] = not is_wrapped
        kernel: Any = numba.njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # Nowhere to write a cache: compile in each process.
            kernel._cache = _Cache(function)
        return kernel

    return decorate
