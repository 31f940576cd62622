"""Fits and whole processes, beside the same calls of the last release."""

import compileall
import os
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import fastmle
from bench.problems import PROBLEMS, flights_frame, four_splines, policies
from bench.timing import side_by_side

RELEASE, ROOT = "4a5efbe", Path(__file__).parents[1]
CORE = {
    name: make
    for name, make in PROBLEMS.items()
    if not any(word in name for word in ("raw", "flights", "Poisson", "L1"))
} | {"flights, as a frame": flights_frame, "Poisson on 2M policies": policies}
CORE["logistic 1M with four splines"] = four_splines
SERVER = """
import sys, fastmle
from bench.bench_release import CORE
problem = CORE[sys.argv[1]]()
for _ in sys.stdin:
    print(fastmle.fit(problem.X, problem.y, family=problem.family).loglik, flush=True)
"""
SETUP = """
import numpy as np, fastmle
rng = np.random.default_rng(0)
X, y = rng.standard_normal(({0}, 32)), rng.random({0}) < 0.5
"""
DENSE = SETUP + "model = fastmle.fit(X, y, family='logistic')"
PROCESSES = {
    "first process: fit 300k × 32": DENSE.format(300_000),
    "first process: fit 300k with a category": SETUP.format(300_000)
    + "import pandas as pd\n"
    + "table = pd.DataFrame({'x': X[:, 0], 'g': X[:, 1].round().clip(-2, 2)})\n"
    + "fastmle.fit(table, y, family='logistic', categorical='g')",
    "first process: load a model and predict": SETUP.format(1)
    + "fastmle.load('model.json').predict(X)",
    "later process: fit 1,000 × 32": DENSE.format(1000),
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE, "fastmle"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for package in folder, ROOT:
        compileall.compile_dir(package / "fastmle", quiet=1)
    return folder


@pytest.mark.parametrize("name", CORE)
def test_release_fit(benchmark, release, name):
    problem, pipes = CORE[name](), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"PYTHONPATH": f"{release}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-c", SERVER, name]
    with subprocess.Popen(command, cwd=release, env=env, **pipes) as server, closing(server.stdin):

        def released():
            os.write(server.stdin.fileno(), b"\n")
            return float(server.stdout.readline())

        ours = partial(fastmle.fit, problem.X, problem.y, family=problem.family)
        rounds = 7 if ours().n_obs > 10_000 else 300
        model, results = side_by_side(benchmark, ours, {RELEASE: released}, rounds, settle=0.02)
    benchmark.extra_info.update(label=name, gaps={})
    assert model.loglik == pytest.approx(results[RELEASE], rel=1e-8)


@pytest.mark.parametrize("name", PROCESSES)
def test_release_process(benchmark, release, tmp_path, name):
    is_first, numbers = name.startswith("first"), count()

    def run(package, code=PROCESSES[name]):
        env = os.environ | {"PYTHONPATH": str(package)}
        env["NUMBA_CACHE_DIR"] = str(tmp_path / str(next(numbers) * is_first))
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)

    if "load" in name:
        run(release, DENSE.format(1000) + "; model.save('model.json')")
    benchmark.extra_info["label"] = name
    others = {RELEASE: partial(run, release)}
    side_by_side(benchmark, partial(run, ROOT), others, 5 if is_first else 15)
