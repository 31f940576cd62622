"""Robust errors beside factors with thousands of levels."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import fastmle
from bench.timing import side_by_side


@pytest.mark.filterwarnings("ignore::UserWarning:bench")  # A few levels have no events.
def test_levels_crossed(benchmark):
    rng, n_rows, n_levels = np.random.default_rng(0), 38_000, 3000
    X = pd.DataFrame({name: rng.integers(n_levels, size=n_rows) for name in "ab"})
    X["x"] = rng.standard_normal(n_rows)
    effects = rng.normal(0, 0.3, (2, n_levels))
    y = rng.poisson(np.exp(1 + X["x"] / 4 + effects[0, X["a"]] + effects[1, X["b"]]))
    matrix = np.eye(2 * n_levels) + 1e-3
    ours = partial(fastmle.fit, X, y, family="poisson", categorical=[*"ab"], cov="hc1")
    benchmark.extra_info["label"] = (
        'Poisson 38k with two factors of 3,000 levels and cov="hc1", against one Cholesky'
    )
    model, _ = side_by_side(
        benchmark, ours, {"cholesky": partial(scipy.linalg.cholesky, matrix)}, 3
    )
    assert np.isfinite(model.stderr[-1])


def test_levels_hc3(benchmark):
    rng, n_rows = np.random.default_rng(0), 300_000
    X = pd.DataFrame({"g": rng.integers(1000, size=n_rows), "x": rng.standard_normal(n_rows)})
    y = X["x"] + rng.logistic(size=n_rows) > 0
    fit = partial(fastmle.fit, X, y.to_numpy(), family="logistic", categorical="g")
    benchmark.extra_info["label"] = 'logistic 300k with 1,000 levels and cov="hc3", against "hc1"'
    assert side_by_side(benchmark, partial(fit, cov="hc3"), {"hc1": partial(fit, cov="hc1")}, 5)[
        0
    ].converged
