"""Each later family beside its peer. Only fastmle and statsmodels compute standard errors."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmle
from bench.problems import policies, synthetic
from bench.scoring import EQUAL_ACCURACY
from bench.timing import side_by_side
from tests import reference

pytestmark = pytest.mark.filterwarnings(r"ignore:::(sklearn|glum|tabmat|statsmodels)")


def race(benchmark, label, ours, name, peer, loss, rounds=5):
    """`peer(tol)` runs at the loosest tolerance that is accurate. `loss` scores its result."""
    best = loss(ours(tol=1e-15))
    tols = np.logspace(-2, -10, 9)
    tol = next((tol for tol in tols if loss(peer(tol)) / best - 1 <= EQUAL_ACCURACY), tols[-1])
    model, results = side_by_side(benchmark, ours, {name: partial(peer, tol)}, rounds)
    benchmark.extra_info.update(label=label, gaps={name: loss(results[name]) / best - 1})
    assert abs(loss(model) / best - 1) < EQUAL_ACCURACY
    assert benchmark.extra_info["gaps"][name] > -1e-12


@pytest.mark.parametrize("family", ["gamma", "tweedie", "negative-binomial"])
def test_family_of_amounts(benchmark, family):
    glum, label = pytest.importorskip("glum"), f"{family.capitalize()} 2M × 32"
    problem = policies() if family == "tweedie" else synthetic(2_000_000, 32, family)
    X, y, theirs, scored = problem.X, problem.y, family, family
    if family == "tweedie":
        y, label = 1000 * np.random.default_rng(0).gamma(y), "Tweedie on 2M policies"
        theirs = glum.TweedieDistribution(1.5)
    ours = partial(fastmle.fit, X, y, family=family)
    if family == "negative-binomial":
        scored, label = reference.Counts(ours().theta), f"{label}, where glum is given θ"
        theirs = glum.NegativeBinomialDistribution(1 / scored.theta)

    def peer(tol):
        options = {"alpha": 0, "link": "log", "drop_first": True, "gradient_tol": tol}
        return glum.GeneralizedLinearRegressor(family=theirs, **options).fit(X, y)

    def loss(model):
        return reference.derivatives(scored, model.linear_predictor(X), y)[0].mean()

    race(benchmark, label, ours, "glum", peer, loss)


def test_family_probit(benchmark):
    sm, problem = pytest.importorskip("statsmodels.api"), synthetic(2_000_000, 32, "probit")
    X, y, A = problem.X, problem.y, reference.with_ones(problem.X)

    def peer(tol):
        return sm.Probit(y, A, check_rank=False).fit(tol=tol, disp=False)

    def loss(model):
        return reference.derivatives("probit", A @ model.params, y)[0].mean()

    ours = partial(fastmle.fit, X, y, family="probit")
    race(benchmark, "Probit 2M × 32", ours, "statsmodels", peer, loss, 3)


def test_family_ordinal(benchmark):
    ordered = pytest.importorskip("statsmodels.miscmodels.ordinal_model").OrderedModel
    problem = synthetic(200_000, 20, "ordinal")
    X, y = problem.X, problem.y

    def peer(tol):
        model = ordered(pd.Series(y.astype(int)), X, distr="logit")
        return model.fit(method="bfgs", gtol=tol / 100, maxiter=1000, disp=False)

    def loss(model):
        return -(model.loglik if isinstance(model, fastmle.Model) else model.llf)

    ours = partial(fastmle.fit, X, y, family="ordinal")
    race(benchmark, "Ordinal 200k × 20, 5 levels", ours, "statsmodels", peer, loss, 1)


def test_firth(benchmark):
    problem = synthetic(1_000_000, 32)
    plain = partial(fastmle.fit, problem.X, problem.y, family="logistic")
    benchmark.extra_info["label"] = "Firth 1M × 32"
    assert side_by_side(benchmark, partial(plain, firth=True), {"our plain fit": plain}, 9)[
        0
    ].converged
