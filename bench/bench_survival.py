"""Cox regression beside our Poisson fit and R, and two stages beside one."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmle
from bench.interpreters import r_with
from bench.problems import panel
from bench.timing import extra_memory, side_by_side

COLUMNS = [f"x{j}" for j in range(20)]
COX = f"Surv(time, event) ~ {' + '.join(COLUMNS)}"


def lives(n_rows, n_times=None):
    """About two in three end in an event."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.standard_normal(n_rows) for name in COLUMNS})
    rates = np.exp(
        sum(
            slope * table[name]
            for name, slope in zip(COLUMNS, np.linspace(-0.3, 0.3, 20), strict=True)
        )
    )
    ends, limits = rng.exponential(1 / rates), rng.exponential(2, n_rows)
    times = np.minimum(ends, limits)
    if n_times:
        times = np.ceil(pd.Series(times).rank() * n_times / n_rows)
    return table.assign(time=times, event=ends < limits, count=rng.poisson(rates))


def cox(table):
    return partial(fastmle.fit, table, COX, family="cox")


def test_cox_in_poisson_fits(benchmark):
    table = lives(1_000_000, 500)
    poisson = partial(fastmle.fit, table, f"count ~ {' + '.join(COLUMNS)}", family="poisson")
    benchmark.extra_info["label"] = "Cox, 1M × 20 with 500 times"
    assert side_by_side(benchmark, cox(table), {"our Poisson fit": poisson}, 9)[0].converged


def test_cox_beside_r(benchmark):
    table = lives(1_000_000, 500).drop(columns="count")
    with r_with("survival") as r:
        if not r:
            pytest.skip("R's survival is not installed")
        for name in table:
            r.assign(name, table[name].to_numpy(float))
        r.numbers(f"d <- data.frame({', '.join(table)}); 0")
        peer = {"`coxph`": partial(r.numbers, f"coef(coxph({COX}, d))")}
        model, found = side_by_side(benchmark, cox(table), peer, 2)
    distance = np.abs((found["`coxph`"] - model.params) / model.stderr).max()
    benchmark.extra_info.update(label="the same", gaps={"`coxph`": distance})
    assert distance < 0.01


def test_cox_with_no_ties(benchmark):
    large, small = cox(lives(10_000_000)), cox(lives(1_000_000))
    memory = extra_memory(large) / (8 * 20 * 10_000_000)
    benchmark.extra_info["label"] = (
        f"Cox, 10M × 20 with no ties, in {memory:.1f}× the columns' memory"
    )
    assert side_by_side(benchmark, large, {"1M rows": small}, 2)[0].converged


def test_two_stages(benchmark):
    table, rng = panel("linear", 0.05), np.random.default_rng(1)
    table = table.assign(**{z: table.x4 + rng.standard_normal(len(table)) for z in ("z1", "z2")})
    two, one = (
        partial(
            fastmle.fit, table, f"y ~ x0 + x1 + x2 + x3 {rest}", family="linear", cluster="firm"
        )
        for rest in ("| worker + firm + year | x4 ~ z1 + z2", "+ x4 | worker + firm + year")
    )
    benchmark.extra_info["label"] = "two stages on a panel of 2M rows, with two instruments"
    model, _ = side_by_side(benchmark, two, {"one stage": one}, 7)
    assert abs(model.params["x4"] + 0.1) < 4 * model.stderr["x4"]
