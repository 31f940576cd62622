"""Whole calls with a formula, from the frame or the file."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmle
from bench.problems import four_splines, synthetic
from bench.scoring import EQUAL_ACCURACY
from bench.timing import side_by_side
from examples.flights import complete_flights

pytestmark = pytest.mark.filterwarnings(r"ignore:::(sklearn|glum|tabmat|formulaic)")
FLIGHTS = "late ~ dep_delay + bs(hour, df=6) * origin + carrier * log(distance) + dest + C(month)"


# A few destinations have no late flight, and three carriers fly just one distance.
@pytest.mark.filterwarnings(
    "ignore::fastmle.SeparationWarning", "ignore::fastmle.AliasedColumnWarning"
)
def test_formula_flights(benchmark):
    glum, flights = pytest.importorskip("glum"), complete_flights()
    flights["late"] = late = (flights["arr_delay"] > 15).astype(float)
    ours = partial(fastmle.fit, flights, FLIGHTS, family="logistic")

    def peer(tol):
        # glum refuses aliased columns unless there is a ridge. This one moves no score.
        options = {"family": "binomial", "alpha": 1e-14, "drop_first": True, "gradient_tol": tol}
        return glum.GeneralizedLinearRegressor(formula=FLIGHTS, **options).fit(flights)

    def loss(eta):
        return np.logaddexp(0, (1 - 2 * late) * eta).mean()

    def gap(estimator):
        return loss(estimator.linear_predictor(flights)) / best - 1

    best = loss(ours(tol=1e-15).linear_predictor(flights))
    tol = next(tol for tol in np.logspace(-3, -10, 8) if gap(peer(tol)) <= EQUAL_ACCURACY)
    model, results = side_by_side(benchmark, ours, {"glum": partial(peer, tol)}, 5)
    label = f"flights with splines and interactions, {len(model.names)} parameters"
    benchmark.extra_info.update(label=label, gaps={"glum": gap(results["glum"])})
    assert loss(model.linear_predictor(flights)) / best - 1 < EQUAL_ACCURACY
    assert benchmark.extra_info["gaps"]["glum"] > -1e-12


@pytest.mark.parametrize("n_rows", [1_000_000, 10_000])
def test_formula_of_plain_columns(benchmark, n_rows):
    problem = synthetic(n_rows, 32, fortran=True)
    frame = pd.DataFrame(problem.X).add_prefix("x")
    names, fit = [*frame], partial(fastmle.fit, frame.assign(y=problem.y), family="logistic")
    benchmark.extra_info["label"] = f"a formula of 32 plain columns, on {n_rows:,} rows"
    ours, plain = partial(fit, f"y ~ {' + '.join(names)}"), partial(fit, "y", columns=names)
    assert side_by_side(benchmark, ours, {"`columns=`": plain}, 21)[0].converged


def test_formula_of_splines(benchmark):
    splines, plain = (
        partial(fastmle.fit, problem.X, problem.y, family="logistic")
        for problem in (four_splines(), synthetic(1_000_000, 19))
    )
    benchmark.extra_info["label"] = "logistic 1M with four splines, of 19 columns in all"
    assert side_by_side(benchmark, splines, {"19 plain columns": plain}, 7)[0].converged
