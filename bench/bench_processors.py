"""The kernels as Numba builds them for older x86 processors, beside the build for this one."""

import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import pytest

import fastmle
from bench.problems import synthetic
from bench.timing import side_by_side

problem = cache(lambda: synthetic(4_000_000, 32))


def fit():
    return fastmle.fit(problem().X, problem().y, family="logistic").params


@pytest.mark.skipif(platform.machine() != "x86_64", reason="These are x86 processors")
@pytest.mark.parametrize(("name", "vectors"), [("haswell", "AVX2"), ("generic", "SSE2")])
def test_processor(benchmark, monkeypatch, name, vectors):
    monkeypatch.setenv("NUMBA_CPU_NAME", name)
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "")  # Or Numba adds this processor's own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(int).result()
        monkeypatch.undo()  # Numba rereads the environment whenever it compiles.
        found, results = side_by_side(
            benchmark, lambda: other.submit(fit).result(), {"native": fit}, 9
        )
    benchmark.extra_info["label"] = (
        f"logistic 4M × 32 built for `{name}` ({vectors}), against this processor's build"
    )
    assert found == pytest.approx(results["native"], abs=1e-9)
