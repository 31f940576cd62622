import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastmle import InputError, SeparationWarning, fit
from tests import reference

GRADES = ["poor", "fair", "good", "best"]


@pytest.fixture
def graded(rng):
    X = rng.standard_normal((600, 3)) * (rng.random((600, 3)) < 0.6)
    return X, np.searchsorted([-1, 0, 1.5], X @ [1, -1, 0] + rng.logistic(size=600))


def test_text_needs_a_declared_order(graded):
    X, y = graded
    words = np.array(GRADES)[y]
    for undeclared in words, pd.Categorical(words):
        with pytest.raises(InputError, match="no declared order"):
            fit(X, undeclared, family="ordinal")
    frame = pd.DataFrame(X).add_prefix("x").assign(y=words)
    by_formula = fit(frame, f"factor(y, levels={GRADES}) ~ .", family="ordinal")
    by_type = fit(X, pd.Categorical(words, GRADES, ordered=True), family="ordinal")
    for model in by_formula, by_type:
        assert model.names[:3] == ("poor|fair", "fair|good", "good|best")
        assert model.classes.tolist() == GRADES
        assert_allclose(model.params, fit(X, y, family="ordinal").params)


def test_two_levels_are_a_logistic_model(graded):
    X, y = graded
    ordinal, logistic = (fit(X, y > 1, family=family) for family in ("ordinal", "logistic"))
    assert_allclose(ordinal.params * [-1, 1, 1, 1], logistic.params)
    assert_allclose(ordinal.stderr, logistic.stderr)
    assert_allclose(ordinal.predict_proba(X), logistic.predict_proba(X))


@pytest.mark.parametrize(
    "form", [np.asarray, scipy.sparse.csr_array, lambda X: da.from_array(X, (200, 3))]
)
def test_robust_errors_come_from_whole_rows_scores(form, graded, rng):
    (X, y), weights, groups = graded, rng.integers(3, size=600), np.arange(600) % 40
    options = {"family": "ordinal", "weights": weights, "weight_type": "frequency", "cov": "hc0"}
    model = fit(form(X), y, **options)
    bread = np.linalg.inv(reference.ordinal_loss(model.params, X, y, weights)[2] * weights.sum())
    scores = reference.ordinal_scores(model.params, X, y)[1]
    assert_allclose(model.cov, bread @ (scores.T * weights) @ scores @ bread, atol=1e-9)
    sums = np.equal.outer(range(40), groups) * weights @ scores
    clustered = fit(form(X), y, cluster=groups, **options)
    assert_allclose(clustered.cov, 40 / 39 * bread @ sums.T @ sums @ bread, atol=1e-9)


def test_a_column_that_marks_only_the_top_level_is_separated(graded):
    X, y = graded
    marks = (y == 3) & (np.arange(600) % 2 == 0)
    with pytest.warns(SeparationWarning, match="'x3'"):
        model = fit(np.column_stack([X, marks]), y, family="ordinal")
    assert model.separated == ("x3",)
    assert_allclose(model.params[:-1], fit(X[~marks], y[~marks], family="ordinal").params, 1e-6)
