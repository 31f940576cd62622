"""Threads, forks and the cache. Each needs a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastmle

PREAMBLE = """
import hashlib, multiprocessing, numpy as np, numba, fastmle
from concurrent.futures import ThreadPoolExecutor
rng = np.random.default_rng(0)
X = rng.standard_normal((105_000, 24))
y = X[:, 0] + rng.logistic(size=len(X)) > 0

def digest(n_threads=None):
    parts = []
    for family in ("logistic", "linear"):
        for options in ({}, {"solver": "sgd", "cov": "hc3"}, {"cluster": np.arange(len(X)) % 99}):
            model = fastmle.fit(X, y, family=family, n_threads=n_threads, **options)
            parts += [model.params, model.stderr, [model.loglik], model.linear_predictor(X)]
    return hashlib.sha256(np.concatenate(parts)).hexdigest()
"""
SMALL_FIT = "import fastmle; fastmle.fit([[0], [1], [2], [4]], [0, 1, 1, 2], family='linear')\n"


def python(code, cwd=None, **env):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, env=os.environ | env, cwd=cwd, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_results_are_bit_identical_across_runs_and_thread_counts():
    code = PREAMBLE + "print(*map(digest, (None, 1, 2, 3, 64)))"
    digests = python(code, NUMBA_NUM_THREADS="5", OPENBLAS_NUM_THREADS="2")
    digests += python(code, NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    assert len(digests) == 10
    assert len(set(digests)) == 1


@pytest.mark.parametrize(("layer", "module"), [("omp", "omppool"), ("workqueue", "workqueue")])
def test_python_threads_and_forked_children(layer, module):
    if subprocess.run([sys.executable, "-c", f"import numba.np.ufunc.{module}"]).returncode:
        pytest.skip(f"Numba has no {layer} layer here")
    code = """
print(digest(2), numba.threading_layer())
with ThreadPoolExecutor(4) as threads:
    running = threads.map(digest, [2] * 4)
    print(*running)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map_async(digest, [None, 2]).get(100))
print(digest(2))
"""
    first, used, *rest = python(PREAMBLE + code, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="2")
    assert used == layer
    assert rest == [first] * 7


@pytest.mark.parametrize(
    ("before_forking", "is_serial"),
    [
        ("pass", False),
        ("numba.get_num_threads()", True),
        ("del numba.threading_layer", True),  # As if Numba had changed what the guard asks.
    ],
)
def test_a_child_that_imports_fastmle_after_the_fork(before_forking, is_serial):
    code = f"""
import multiprocessing, numba
{before_forking}
def child():
    from fastmle.passes.threads import _pool
    print(_pool.locked())
multiprocessing.get_context("fork").Process(target=child).start()
"""
    assert python(code) == [str(is_serial)]


def test_a_fit_restores_the_thread_settings():
    code = """
from threadpoolctl import threadpool_info
def settings():
    blas = [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]
    return numba.get_num_threads(), blas
fastmle.fit  # Loads SciPy's BLAS.
before = settings()
digest(2)
print(settings() == before)
"""
    assert python(PREAMBLE + code, NUMBA_NUM_THREADS="3", OPENBLAS_NUM_THREADS="2") == ["True"]


def test_a_later_process_compiles_nothing_and_stays_light():
    python(SMALL_FIT)
    code = """
import sys, numba.np.ufunc.parallel as layer
from fastmle.kernels.fused import add_blocks
print(len(add_blocks.stats.cache_hits), len(add_blocks.stats.cache_misses), layer._is_initialized)
print(*{"pandas", "matplotlib", "sklearn", "joblib"} & {*sys.modules})
"""
    assert python(SMALL_FIT + code) == ["1", "0", "False"]


@pytest.fixture
def copy(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fastmle.__file__).parent, tmp_path / "fastmle", ignore=ignore)


SIGMOID = "import fastmle; print(fastmle.sigmoid(0.0))"


def test_the_cache_notices_a_change_in_another_file(copy):
    assert python(SIGMOID, copy.parent) == ["0.5"]
    source = copy / "kernels" / "losses" / "maths.py"
    source.write_text(source.read_text().replace("1.0 / (1.0 + e)", "4.0 / (1.0 + e)"))
    assert python(SIGMOID, copy.parent) == ["2.0"]


def test_it_runs_with_nowhere_to_cache(copy):
    blocked = copy / "kernels" / "__pycache__"
    blocked.touch()  # A file in the folder's place stops even root.
    env = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocked))
    assert python(SIGMOID, copy.parent, **env) == ["0.5"]
