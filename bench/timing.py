"""Time fastmle with its yardsticks in between, because the machine's speed drifts."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# Peers' idle threads spin for a while, on the cores that the next call needs.
_SETTLE = 0.25


def side_by_side(
    benchmark: Any,
    ours: Callable[[], Any],
    others: dict[str, Callable[[], Any]],
    rounds: int,
    before_round: Callable[[], None] = lambda: None,
    settle: float = _SETTLE,
) -> tuple[Any, dict[str, Any]]:
    """Benchmark `ours`, and record the median times of `others`. Returns everyone's last result."""
    times: dict[str, list[float]] = {name: [] for name in others}
    results = {}

    def run_others() -> None:
        before_round()
        for name, function in others.items():
            start = time.perf_counter()
            results[name] = function()
            times[name].append(time.perf_counter() - start)
            if times[name][-1] > settle:
                time.sleep(_SETTLE)

    result = benchmark.pedantic(ours, setup=run_others, rounds=rounds, warmup_rounds=1)
    benchmark.extra_info["others"] = {name: statistics.median(t[1:]) for name, t in times.items()}
    return result, results


def extra_memory(function: Callable[[], Any]) -> int:
    """Kernels allocate nothing themselves, so NumPy's allocations are all there are."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@numba.njit(parallel=True, fastmath=True, cache=True)
def _sum_in_parts(values: np.ndarray, sums: np.ndarray) -> None:
    length = len(values) // len(sums)
    for k in numba.prange(len(sums)):
        part, total = values[k * length : (k + 1) * length], sums[k]
        for i in range(length):
            total += part[i]
        sums[k] = total


def read(X: np.ndarray) -> None:
    """One parallel read of X in memory order: the least that any pass could cost."""
    _sum_in_parts(X.ravel("K"), np.zeros(64, X.dtype))
