"""Tables, sparse matrices and files."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import fastmle
from bench.peers import PEERS
from bench.problems import flights, sparse_words, synthetic
from bench.scoring import EQUAL_ACCURACY, gap, objective, optimum
from bench.timing import side_by_side
from examples.flights import FACTORS, NUMERIC, complete_flights

pytestmark = pytest.mark.filterwarnings(r"ignore:::(sklearn|glum|tabmat)")
SPLINES = "y ~ . - x0 - x1 + ns(x0, df=5) + bs(x1, df=8) * I(x2 > 0)"
PEAK = """
import re, sys, fastmle
fastmle.fit(*sys.argv[1:], family="logistic")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def against_peer(benchmark, problem, best, ours, name, peer, tolerances, rounds):
    score = partial(gap, problem, best=best)
    tol = next(tol for tol in tolerances if score(peer(tol)) <= EQUAL_ACCURACY)
    model, results = side_by_side(benchmark, ours, {name: partial(peer, tol)}, rounds)
    benchmark.extra_info.update(
        gap=score(model.params), passes=model.n_passes, gaps={name: score(results[name])}
    )
    assert benchmark.extra_info["gap"] < EQUAL_ACCURACY


def test_source_flights_frame(benchmark):
    glum, problem, table = pytest.importorskip("glum"), flights(), complete_flights()
    common = table.groupby("dest")["dest"].transform("size") >= 100
    table["dest"] = table["dest"].where(common, table["dest"][common].min())
    X = table[NUMERIC + FACTORS].astype(dict.fromkeys(FACTORS, "category"))

    def peer(tol):
        estimator = glum.GeneralizedLinearRegressor(
            family="binomial", alpha=0, drop_first=True, gradient_tol=tol
        )
        estimator.fit(X, problem.y)
        return np.append(estimator.intercept_, estimator.coef_)

    benchmark.extra_info["label"] = "flights, as a frame with 4 categorical columns"
    ours = partial(fastmle.fit, X, problem.y, family="logistic")
    against_peer(
        benchmark, problem, optimum(problem), ours, "glum", peer, np.logspace(-2, -9, 8), 7
    )


def test_source_sparse(benchmark):
    pytest.importorskip("sklearn")
    problem, name = sparse_words(), "scikit-learn newton-cg"
    ours = partial(fastmle.fit, problem.X, problem.y, family="logistic", l2=problem.l2)
    # No dense reference is possible. The peer must come within 1e-8 of this from its own side.
    best = objective(problem, ours(tol=1e-15).params)
    benchmark.extra_info["label"] = "sparse logistic 500k × 100k"
    against_peer(
        benchmark,
        problem,
        best,
        ours,
        name,
        partial(PEERS["logistic"][name], problem),
        np.logspace(-6, -12, 7),
        2,
    )
    assert benchmark.extra_info["gaps"][name] > -1e-12


def test_source_numeric_frame(benchmark):
    problem = synthetic(4_000_000, 32)
    array, frame = (
        partial(fastmle.fit, X, problem.y, family="logistic")
        for X in (problem.X, pd.DataFrame(np.asfortranarray(problem.X)))
    )
    benchmark.extra_info["label"] = "numeric frame 4M × 32"
    assert side_by_side(benchmark, frame, {"the C-order array": array}, 9)[0].converged


@pytest.mark.parametrize(
    ("kind", "n_pieces", "y"),
    [("parquet", 1, "y"), ("parquet", 10, "y"), ("parquet", 10, SPLINES), ("csv", 1, "y")],
    ids=["small", "large", "splines", "csv"],
)
def test_source_file(benchmark, kind, n_pieces, y):
    problem = synthetic(1_560_000, 32, fortran=True)
    table = pa.table({f"x{j}": column for j, column in enumerate(problem.X.T)} | {"y": problem.y})
    with TemporaryDirectory() as folder:
        path = Path(folder, f"data.{kind}")
        writer = (
            partial(pa.parquet.ParquetWriter, use_dictionary=False)
            if kind == "parquet"
            else pa.csv.CSVWriter
        )
        with writer(str(path), table.schema) as file:
            for _ in range(n_pieces):
                file.write_table(table)
        read = pa.parquet.read_table if kind == "parquet" else pa.csv.read_csv
        ours = partial(fastmle.fit, path, y, family="logistic")
        assert side_by_side(
            benchmark, ours, {f"pyarrow's {read.__name__}": lambda: len(read(path))}, 3
        )[0].converged
        benchmark.extra_info["label"] = f"{kind} file of {path.stat().st_size / 1e9:.1f} GB"
        benchmark.extra_info["label"] += ", with two splines" * (y == SPLINES)
        if sys.platform == "linux":
            process = subprocess.run(
                [sys.executable, "-c", PEAK, path, y], capture_output=True, check=True
            )
            benchmark.extra_info["peak"] = 1024 * int(process.stdout)
