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
