"""Single calls of `log_loss`, in parallel reads of X."""

from functools import partial

import numpy as np
import pytest

import fastmle
from bench.timing import read, side_by_side


@pytest.mark.parametrize(
    ("n_columns", "dtype", "order", "hessian"),
    [(p, "float64", order, False) for p in (8, 32, 37, 100, 500) for order in "CF"]
    + [(32, "float32", order, False) for order in "CF"]
    + [(32, "float64", order, True) for order in "CF"],
)
def test_log_loss(benchmark, n_columns, dtype, order, hessian):
    rng, n_rows = np.random.default_rng(0), 128_000_000 // n_columns
    X = rng.random(n_rows * n_columns, dtype).reshape(n_rows, n_columns, order=order)
    y, params = rng.integers(0, 2, n_rows).astype(float), rng.normal(0, 0.1, n_columns + 1)
    benchmark.extra_info["label"] = (
        f"{n_columns} columns, {dtype}, {order} order" + ", with Hessian" * hessian
    )
    ours = partial(fastmle.log_loss, params, X, y, hessian=hessian)
    assert side_by_side(benchmark, ours, {"read": partial(read, X)}, 15)[0][0] > 0
