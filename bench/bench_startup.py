"""Whole processes: the first ever, which compiles, and later ones, which load the cache."""

import compileall
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np

import fastmle
from bench.problems import synthetic

SCRIPT = """
import sys, numpy as np, fastmle
X, y = (np.load(f"{sys.argv[1]}/{name}.npy", mmap_mode="r") for name in "Xy")
assert fastmle.fit(X, y, family="logistic").converged
"""


def time_process(benchmark, folder, n_rows, caches, **rounds):
    problem = synthetic(n_rows, 32)
    np.save(folder / "X.npy", problem.X)
    np.save(folder / "y.npy", problem.y)
    compileall.compile_dir(Path(fastmle.__file__).parent, quiet=1)

    def run():
        env = os.environ | {"NUMBA_CACHE_DIR": str(folder / str(caches()))}
        subprocess.run([sys.executable, "-c", SCRIPT, folder], env=env, check=True)

    benchmark.pedantic(run, **rounds)


def test_first_large_fit(benchmark, tmp_path):
    benchmark.extra_info["label"] = "First process ever: import, compile and fit 1M × 32"
    time_process(benchmark, tmp_path, 1_000_000, count().__next__, rounds=3)


def test_later_small_fit(benchmark, tmp_path):
    benchmark.extra_info["label"] = "Later process: import and fit 1,000 × 32"
    time_process(benchmark, tmp_path, 1000, lambda: "cache", rounds=7, warmup_rounds=1)
