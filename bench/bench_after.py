"""What comes after the fit: effects, metrics and scoring one row."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmle
from bench.problems import synthetic
from bench.timing import side_by_side
from tests.reference import with_ones


def test_after_effects(benchmark):
    sm, problem = pytest.importorskip("statsmodels.api"), synthetic(1_000_000, 20)
    model = fastmle.fit(problem.X, problem.y, family="logistic")
    theirs = sm.Logit(problem.y, with_ones(problem.X)).fit(disp=False)
    ours = partial(model.marginal_effects, problem.X)
    table, results = side_by_side(benchmark, ours, {"statsmodels": theirs.get_margeff}, 3)
    benchmark.extra_info.update(label="all marginal effects with errors, logistic 1M × 20", gaps={})
    np.testing.assert_allclose(table["stderr"], results["statsmodels"].margeff_se, rtol=1e-3)


def against_a_tenth(benchmark, call_of, size, label):
    benchmark.extra_info["label"] = label
    table, _ = side_by_side(benchmark, call_of(size), {"a tenth": call_of(size // 10)}, 3)
    assert np.isfinite(table["pvalue"]).all()


def test_ten_times_the_groups(benchmark):
    problem = synthetic(200_000, 20)
    model = fastmle.fit(problem.X, problem.y, family="logistic")

    def call_of(count):
        rows = np.arange(10 * count)
        return partial(model.marginal_effects, problem.X[rows], by=rows % count)

    label = "20 marginal effects in 20,000 groups of 10 rows, against 2,000"
    against_a_tenth(benchmark, call_of, 20_000, label)


def test_ten_times_the_terms(benchmark):
    problem = synthetic(10_000, 1500)

    def call_of(count):
        return fastmle.fit(problem.X[:, :count], problem.y, family="linear").anova

    against_a_tenth(benchmark, call_of, 1500, "`anova` of 1,500 terms, against 150")


def test_ten_times_the_classes(benchmark):
    X, rng = synthetic(20_000, 10).X, np.random.default_rng(0)

    def call_of(count):
        model = fastmle.fit(X, rng.integers(0, count, len(X)), family="multinomial")
        return partial(model.marginal_effects, X)

    label = "marginal effects of 30 classes in 20,000 × 10, against 3"
    against_a_tenth(benchmark, call_of, 30, label)


def test_after_auc(benchmark):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    problem = synthetic(4_000_000, 20)
    X, y, theirs = problem.X, problem.y, LogisticRegression().fit(problem.X[:99], problem.y[:99])
    model = fastmle.fit(X, y, family="logistic")
    theirs.coef_, theirs.intercept_ = model.coef[None], model.params[:1]
    peer = {"scikit-learn": lambda: roc_auc_score(y, theirs.predict_proba(X)[:, 1])}
    scores, results = side_by_side(benchmark, partial(model.evaluate, X, y, metrics="auc"), peer, 5)
    benchmark.extra_info.update(label="`evaluate` with AUC, 4M × 20", gaps={})
    assert scores["auc"] == pytest.approx(results["scikit-learn"], rel=1e-10)


def test_after_scorer(benchmark):
    rng, problem = np.random.default_rng(0), synthetic(10_000, 15)
    table = pd.DataFrame(problem.X).add_prefix("x")
    table = table.assign(**{f"c{k}": rng.choice([*"abcdefgh"], len(table)) for k in range(5)})
    model = fastmle.fit(table, problem.y, family="logistic")
    scorer, row, frame = model.scorer(), table[:1].to_dict("records")[0], table[:1]
    peer = {"`predict_proba` on a frame": lambda: [model.predict_proba(frame) for _ in range(100)]}
    found, results = side_by_side(benchmark, lambda: [scorer(row) for _ in range(100)], peer, 9)
    benchmark.extra_info.update(
        label="`scorer()`, 100 calls on a row of 15 numbers and 5 levels", gaps={}
    )
    assert found[0] == pytest.approx(next(iter(results.values()))[0][0, 1], rel=1e-10)


@pytest.mark.parametrize("container", ["an array", "a frame"])
@pytest.mark.parametrize("call", ["contributions", "cross_validate"])
def test_deliverable(benchmark, call, container):
    problem = synthetic(1_000_000, 20)
    X = problem.X if container == "an array" else pd.DataFrame(problem.X).add_prefix("x").copy()
    model = (fit := partial(fastmle.fit, X, problem.y, family="logistic"))()
    if call == "contributions":
        ours, other = partial(model.contributions, X), {"predict": partial(model.predict, X)}
    else:
        ours, other = partial(fastmle.cross_validate, X, problem.y, family="logistic"), {"fit": fit}
    found, _ = side_by_side(benchmark, ours, other, 9)
    benchmark.extra_info["label"] = f"`{call}` of {container}, over `{next(iter(other))}`"
    if call == "contributions":
        np.testing.assert_allclose(
            found.to_frame().sum(axis=1), model.linear_predictor(X), atol=1e-12
        )
    else:
        assert np.abs(found.predictions - model.predict_proba(X)[:, 1]).max() < 0.02
