"""Smooths beside mgcv's bam, and random intercepts beside GPBoost. Each call is from a frame."""

from functools import partial

import numba
import numpy as np
import pytest

import fastmle
from bench.interpreters import r_with
from bench.problems import four_curves, grouped
from bench.timing import side_by_side


def test_strength_smooths(benchmark):
    table, formula = four_curves(), "y ~ " + " + ".join(f"s(x{j}, k=20, bs='cr')" for j in range(4))
    ours, rows = partial(fastmle.fit, table, formula, family="logistic"), table[:1000]
    with r_with("mgcv") as r:
        if not r:
            pytest.skip("R's mgcv is not installed")
        for name in table:
            r.assign(name, table[name].to_numpy())
        r.numbers(f"d <- data.frame({', '.join(table)}); 0")
        call = f"bam({formula}, binomial, d, discrete = TRUE, nthreads = {{}})"
        peers = {
            f"bam on {n} thread{'s' * (n > 1)}": partial(
                r.numbers, f"{call.format(n)}$fitted[1:1000]"
            )
            for n in {1, numba.get_num_threads()}
        }
        model, results = side_by_side(benchmark, ours, peers, 3)
    error = np.diff(model.interval(rows))[:, 0] / 3.92
    distances = (model.predict_proba(rows)[:, 1] - np.array([*results.values()])) / error
    gaps = dict(zip(results, np.sqrt(np.mean(distances**2, axis=1)).tolist(), strict=True))
    benchmark.extra_info.update(label="logistic, four smooths with k = 20", gaps=gaps, enough=1.0)
    assert max(gaps.values()) < 1  # It rounds x to 1,000 values.


@pytest.mark.parametrize("is_crossed", [False, True])
@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_strength_random(benchmark, family, is_crossed):
    gpboost, table = pytest.importorskip("gpboost"), grouped(family, is_crossed)
    columns, factors = [f"x{j}" for j in range(5)], ["g", "h"][: 1 + is_crossed]
    formula = "y ~ " + " + ".join([*columns, *(f"(1 | {name})" for name in factors)])

    def peer():
        likelihood = "gaussian" if family == "linear" else "bernoulli_logit"
        found = gpboost.GPModel(group_data=table[factors].to_numpy(), likelihood=likelihood)
        found.fit(table["y"].to_numpy(), np.column_stack([np.ones(len(table)), table[columns]]))
        return np.ravel(found.get_coef())

    ours = partial(fastmle.fit, table, formula, family=family)
    model, results = side_by_side(benchmark, ours, {"GPBoost": peer}, 1 if is_crossed else 3)
    distance = float(np.abs((results["GPBoost"] - model.params) / model.stderr).max())
    label = f"{family}, {'both factors crossed' if is_crossed else 'one random factor'}"
    benchmark.extra_info.update(label=label, gaps={"GPBoost": distance}, enough=1.0)
    assert model.converged
    assert distance < 1
