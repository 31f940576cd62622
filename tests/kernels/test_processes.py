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
    from fastmle._forks import pool
    print(pool.locked())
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
stats = add_blocks.kernel.stats
print(len(stats.cache_hits), len(stats.cache_misses), layer._is_initialized)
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


def test_a_damaged_cache_is_rebuilt(tmp_path):
    code = "import fastmle; print(fastmle.squared_loss([0, 0], [[1], [2]], [0, 1])[0])"
    python(code, NUMBA_CACHE_DIR=str(tmp_path))
    for suffix in "nbi", "nbc", "o":
        whole = {path: path.stat().st_size for path in tmp_path.rglob(f"*.{suffix}")}
        for path, size in whole.items():
            os.truncate(path, size // 2)
        assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == ["0.5"]
        assert whole
        assert all(path.stat().st_size > 0.9 * size for path, size in whole.items()), suffix


def test_it_says_that_it_cannot_run_uncompiled():
    with pytest.raises(AssertionError, match=r"InputError: .*Unset NUMBA_DISABLE_JIT"):
        python(SMALL_FIT, NUMBA_DISABLE_JIT="1")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork")
def test_a_fork_after_other_parallel_code():
    code = """
import os
@numba.njit(parallel=True)
def total(x):
    return x.sum()
total(X[0])
if not (child := os.fork()):
    os._exit(not fastmle.fit(X, y, family="logistic").converged)
print(os.waitpid(child, 0)[1])
"""
    assert python(PREAMBLE + code, NUMBA_NUM_THREADS="2") == ["0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork")
def test_a_fork_servers_children_keep_their_threads():
    code = """
import multiprocessing
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["fastmle.api.fit"])
with context.Pool(1) as workers:
    print(workers.apply(eval, ["__import__('sys').modules['fastmle._forks'].pool.locked()"]))
"""
    assert python(code) == ["False"]


def test_overlapping_fits_keep_blas_limited_and_then_restore_it():
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from fastmle.passes.blas import single_threaded_blas
def counts():
    return max(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")
with threadpool_limits(3), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
    first, second = single_threaded_blas(), single_threaded_blas()
    one.submit(first.__enter__).result()
    print(one.submit(counts).result())
    other.submit(second.__enter__).result()
    one.submit(first.__exit__, None, None, None).result()
    print(other.submit(counts).result())
    other.submit(second.__exit__, None, None, None).result()
    print(counts())
"""
    assert python(code) == ["1", "1", "3"]


def test_a_long_pass_comes_back_to_python_often(monkeypatch, rng):
    """That is where Ctrl-C is answered."""
    from fastmle.kernels.arguments import PLACES
    from fastmle.passes.workspace import Workspace

    X, y = rng.standard_normal((40_000, 700)), rng.standard_normal(40_000)
    expected, run, windows = fastmle.fit(X, y, family="linear"), Workspace._call, []

    def counted(workspace):
        windows.append(workspace._records[0, PLACES["first_tile"]])
        run(workspace)

    monkeypatch.setattr(Workspace, "_call", counted)
    monkeypatch.setattr("fastmle.passes.workspace._CALL_VALUES", 2**27)
    assert (fastmle.fit(X, y, family="linear").params == expected.params).all()
    assert len({*windows}) >= 4


def test_a_summary_needs_no_numba():
    path = Path(__file__).parents[1] / "fixtures" / "model-v3.json"
    code = f"""
import sys, fastmle
assert str(fastmle.load({str(path)!r}).summary())
print("numba" in sys.modules)
"""
    assert python(code) == ["False"]


def test_the_compile_command_leaves_nothing_for_a_later_fit():
    python("from fastmle.cli.commands import main; assert main(['compile']) == 0")
    code = """
from numba.core.event import install_recorder
with install_recorder("numba:compile") as recorder:
    digest()
print(len(recorder.buffer))
"""
    assert python(PREAMBLE + code) == ["0"]


@pytest.mark.parametrize(("is_terminal", "count"), [(True, 1), (False, 0)])
def test_a_compile_is_announced_once_and_only_on_a_terminal(is_terminal, count, tmp_path):
    code = f"""
import sys, fastmle
sys.stderr, sys.stdout.isatty = sys.stdout, lambda: {is_terminal}
fastmle.sigmoid(0.0), fastmle.log_sigmoid(0.0)
"""
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).count("compiling") == count
    assert "compiling" not in python(code, NUMBA_CACHE_DIR=str(tmp_path))
