"""Many targets share a pass, and each still gets the model of a fit of its own."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import fastmle
from fastmle import InputError, LinearRegression
from fastmle.api.model import fitted_of
from fastmle.many.targets import other_targets

FIGURES = "params loglik deviance null_deviance sigma sigma_unbiased dispersion aic df_resid"


@pytest.fixture
def data(rng):
    X = rng.standard_normal((400, 5)) * (rng.random((400, 5)) < 0.6) + [0, 0, 0, 0, 3]
    return X, (X @ rng.standard_normal((5, 4)) + rng.standard_normal((400, 4))) * [1, 1e-6, 1e6, 3]


def with_category(X):
    return pd.DataFrame(X).add_prefix("x").assign(g=pd.Categorical([*"abcd"] * 100))


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array, with_category])
@pytest.mark.parametrize("weights", [None, np.arange(400.0) % 3])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.1}, {"fit_intercept": False}, {"weight_type": "precision"}]
)
def test_each_is_its_own_fit(data, layout, weights, options):
    X, Y, options = layout(data[0]), data[1], {"weight_type": "frequency"} | options
    models = LinearRegression(**options).fit(X, Y, weights).model_
    assert [*other_targets(fitted_of(models[0]), X, Y, weights)] == [1, 2, 3]
    for model, y in zip(models, Y.T, strict=True):
        alone = LinearRegression(**options).fit(X, y, weights).model_
        for name in FIGURES.split() + ["stderr"] * ("alpha" not in options):
            assert_allclose(getattr(model, name), getattr(alone, name), rtol=1e-9)
        assert_allclose(model.history[-1].objective, alone.history[-1].objective, rtol=1e-9)


def test_a_near_perfect_target_keeps_its_digits(data):
    X, Y = data
    Y[:, 2] = X.sum(axis=1) + 1e-9 * Y[:, 0]
    expected = fastmle.fit(X, Y[:, 2], family="linear").sigma
    assert LinearRegression().fit(X, Y).model_[2].sigma == expected


def test_a_missing_value_in_a_later_target_is_explained(data):
    X, Y = data
    Y[7, 3] = np.nan
    with pytest.raises(InputError, match="row 7"):
        LinearRegression().fit(X, Y)


def test_a_level_without_weight(data):
    X, Y, weights = with_category(data[0]), data[1], np.arange(400.0) % 4
    alone = LinearRegression().fit(X, Y[:, 3], weights)
    assert_allclose(LinearRegression().fit(X, Y, weights).coef_[3], alone.coef_, rtol=1e-9)
