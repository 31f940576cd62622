"""What makes a fit slow, counted without a clock. `make bench-compare` does the timing."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse

from bench.timing import extra_memory
from fastmle import fit, log_loss
from tests.reference import simulate


@pytest.mark.parametrize(
    ("family", "options", "passes", "iterations", "megabytes"),
    [
        ("logistic", {}, 2.3, 2, 1),
        ("logistic", {"cov": "hc3"}, 4.3, 3, 1),
        ("logistic", {"solver": "sgd"}, 2.1, 1, 1),
        ("logistic", {"l1": 0.01}, 4.3, 4, 1),
        ("linear", {}, 1.1, 1, 1),
        ("linear", {"solver": "sgd"}, 2.1, 1, 1),
        ("poisson", {}, 2.3, 2, 1.5),
        ("multinomial", {}, 3.3, 3, 3),
    ],
    ids=str,
)
def test_a_million_rows(family, options, passes, iterations, megabytes, rng):
    run = partial(fit, *simulate(family, 1_000_000, 8, rng), family=family, n_threads=2, **options)
    model = run()
    assert model.converged
    assert model.n_passes < passes
    assert model.n_iter <= iterations
    assert extra_memory(run) < 1e6 * megabytes


def test_a_small_fit(rng):
    assert fit(*simulate("logistic", 1000, 10, rng), family="logistic").n_passes <= 6


def test_wide_sparse_data(rng):
    X = scipy.sparse.random_array((20_000, 5000), density=0.004, format="csr", rng=rng)
    y = X @ rng.standard_normal(5000) + rng.logistic(size=20_000) > 0
    model = fit(X, y, family="logistic", l2=1 / 20_000)
    assert model.n_iter <= 8
    assert model.n_passes < 48


@pytest.mark.parametrize("negative", [0, -1])
def test_log_loss_allocates_nothing_for_each_row(negative, rng):
    X, y = simulate("logistic", 2_000_000, 2, rng)
    run = partial(log_loss, np.zeros(3), X, np.where(y, 1.0, negative))
    run()  # Compiling allocates.
    assert extra_memory(run) < len(y)
