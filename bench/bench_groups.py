"""10,000 models of 200 × 6, from one shuffled frame. polars-ds computes no standard errors."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import fastmle
from bench.scoring import EQUAL_ACCURACY
from bench.timing import side_by_side
from tests import reference

N_GROUPS, COLUMNS = 10_000, [f"x{j}" for j in range(6)]


@pytest.mark.parametrize("family", ["logistic", "linear"])
def test_groups(benchmark, family):
    pds, rng = pytest.importorskip("polars_ds"), np.random.default_rng(0)
    groups = rng.permutation(np.arange(200 * N_GROUPS) % N_GROUPS)
    X = rng.standard_normal((len(groups), len(COLUMNS)))
    eta = np.vecdot(X, rng.normal(0, 0.4, (N_GROUPS, len(COLUMNS)))[groups])
    y = eta + rng.standard_normal(len(X)) if family == "linear" else eta > rng.logistic(size=len(X))
    frame = pl.DataFrame(dict(zip(COLUMNS, X.T.copy(), strict=True)) | {"y": 1.0 * y, "g": groups})
    ours = partial(fastmle.fit_groups, frame, "y", by="g", family=family)

    def peer(**options):
        regress = pds.lin_reg if family == "linear" else pds.logistic_reg
        return frame.group_by("g").agg(regress(*COLUMNS, target="y", add_bias=True, **options))

    def gap(result):
        params = np.roll(
            np.array(result.sort("g").to_series(1).to_list()).reshape(best.shape), 1, 1
        )
        return loss(params) / loss(best) - 1

    def loss(params):
        eta = params[groups, 0] + np.vecdot(X, params[groups, 1:])
        return reference.derivatives(family, eta, 1.0 * y)[0].mean()

    best = ours().params
    choices = [{}] if family == "linear" else [{"tol": 10.0**-k} for k in range(2, 9)]
    options = next(
        (choice for choice in choices if gap(peer(**choice)) <= EQUAL_ACCURACY), choices[-1]
    )
    found, results = side_by_side(benchmark, ours, {"polars-ds": partial(peer, **options)}, 7)
    label = f"{N_GROUPS:,} {family} models of 200 × 6"
    benchmark.extra_info.update(label=label, gaps={"polars-ds": gap(results["polars-ds"])})
    assert found.converged.all()
    assert -1e-12 < benchmark.extra_info["gaps"]["polars-ds"] <= EQUAL_ACCURACY
