"""Persisted Dask arrays, on local threads and on two worker processes."""

import pickle
import statistics
import time
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait

import fastmle
from bench.problems import synthetic
from bench.scoring import EQUAL_ACCURACY, gap, optimum
from bench.timing import side_by_side
from fastmle.data.sources.dask.graph import Parts

pytestmark = pytest.mark.filterwarnings("ignore")
fit = partial(fastmle.fit, family="logistic")


@pytest.fixture(scope="module")
def problem():
    return synthetic(4_000_000, 32)


@pytest.fixture(scope="module")
def folder(problem):
    with TemporaryDirectory() as name:
        np.save(f"{name}/X.npy", problem.X)
        np.save(f"{name}/y.npy", problem.y)
        yield name


@pytest.fixture
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "4GB"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as c:
        yield c


def load_rows(path, start, stop):
    return np.load(path, mmap_mode="r")[start:stop].copy().view(np.ndarray)


def persisted(folder, n_chunks, n_rows):
    """X and y. Each worker loads its own chunks, as the scheduler would keep copies of them."""
    length, arrays = n_rows // n_chunks, []
    for path in f"{folder}/X.npy", f"{folder}/y.npy":
        shape = (length, *np.load(path, mmap_mode="r").shape[1:])
        chunks = (dask.delayed(load_rows)(path, k, k + length) for k in range(0, n_rows, length))
        arrays.append(da.concatenate([da.from_delayed(c, shape, float) for c in chunks]))
    return dask.persist(*arrays)


def rounds_of(function):
    """The seconds that each round took, and the bytes of its total."""
    rounds, total = [], Parts.total

    def timed(parts, plus):
        start = time.perf_counter()
        result = total(parts, plus)
        rounds.append((time.perf_counter() - start, len(pickle.dumps(result))))
        return result

    with patch.object(Parts, "total", timed):
        function()
    return rounds


def test_dask_threads(benchmark, problem, folder):
    solvers = pytest.importorskip("dask_glm.algorithms")
    score = partial(gap, problem, best=optimum(problem))
    (X, y), peers = persisted(folder, 8, len(problem.y)), {}
    with_ones = X.map_blocks(
        np.insert, 0, 1, axis=1, chunks=(X.chunks[0], 33), meta=X._meta
    ).persist()
    # Its first-order solvers and ADMM take over three times as long as these to come as close.
    # These columns need no scaling, which would double its time.
    for name, loosest in ("lbfgs", 2), ("newton", -1):
        solver = partial(getattr(solvers, name), with_ones, y, normalize=False)
        tries = (partial(solver, tol=10.0**power) for power in range(loosest, -9, -1))
        peers[f"dask-glm {name}"] = next(f for f in tries if score(f()) <= EQUAL_ACCURACY)
    model, results = side_by_side(benchmark, partial(fit, X, y), peers, 3)
    benchmark.extra_info.update(
        label="logistic 4M × 32 in 8 chunks, local threads",
        gaps={name: score(params) for name, params in results.items()},
        rounds=len(rounds_of(partial(fit, X, y))),
    )
    assert score(model.params) < EQUAL_ACCURACY


def test_dask_workers(benchmark, problem, folder, client):
    wait(held := persisted(folder, 8, len(problem.y)))
    in_memory = {"our fit in memory": partial(fit, problem.X, problem.y)}
    assert side_by_side(benchmark, partial(fit, *held), in_memory, 9)[0].converged
    benchmark.extra_info.update(
        label="the same on two worker processes", rounds=len(rounds_of(partial(fit, *held)))
    )


def test_cost_model(benchmark, folder, client):
    """Seconds a round = a + b * partitions + c * rows a core, fitted to relative errors."""
    shapes = [(k, 64 * 512) for k in (2, 8, 32, 128, 512)] + [(8, 1_000_000), (8, 4_000_000)]
    terms, seconds = [], []
    for n_chunks, n_rows in shapes:
        wait(held := persisted(folder, n_chunks, n_rows))
        passes = [cost for _ in range(5) for cost in rounds_of(partial(fit, *held))[2:]]
        terms.append([1, n_chunks, n_rows / 2])
        seconds.append(statistics.median(time for time, _ in passes))
    relative = np.array(terms) / np.array(seconds)[:, None]
    model = np.linalg.lstsq(relative, np.ones(len(shapes)))[0]
    benchmark.extra_info.update(
        model=model.tolist(), misfit=np.abs(relative @ model - 1).max(), sent=passes[-1][1]
    )
    assert benchmark.pedantic(partial(fit, *held)).converged
