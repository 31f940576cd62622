import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from fastmle import AliasedColumnWarning, InputError, SeparationWarning, fit, plot
from tests import reference
from tests.strategies import LAYOUTS


def simulate(n_rows, n_columns, n_classes, rng):
    X = rng.standard_normal((n_rows, n_columns))
    eta = X @ rng.standard_normal((n_columns, n_classes)) / np.sqrt(2 * n_columns)
    return X, (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)


def multinomial(X, y, **options):
    return fit(X, y, family="multinomial", **options)


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(2, 7), st.sampled_from([*LAYOUTS]))
def test_the_fit_is_the_optimum_with_its_errors(seed, n_columns, n_classes, layout):
    rng = np.random.default_rng(seed)
    (X, y), weights = simulate(500, n_columns, n_classes, rng), rng.integers(0, 4, 500)
    model = multinomial(
        LAYOUTS[layout](X),
        y,
        weights=weights,
        weight_type="frequency",
        fit_intercept=bool(seed % 2),
    )
    step, stderr = reference.newton_step(model, X, y, weights)
    assert np.abs(step / stderr).max() < 1e-8
    assert_allclose(model.stderr[1:].ravel(), stderr, rtol=1e-6)
    assert weights @ model.log_prob(X, y) == pytest.approx(model.loglik)


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "sgd"])
def test_each_solver_on_many_sorted_rows(solver, rng):
    X, y = simulate(150_000, 5, 4, rng)
    X, y = X[y.argsort()] * [1, 1e5, 1, 1, 1e-4] + [2020, 0, 0, 0, 0], np.sort(y)
    model = multinomial(X, y, solver=solver)
    step, stderr = reference.newton_step(model, X, y)
    assert model.converged
    assert np.abs(step / stderr).max() < (3 if solver == "sgd" else 1e-3)


def test_shapes_figures_and_predictions(rng):
    X, y = simulate(600, 2, 3, rng)
    labels = np.array(["ash", "Beech", "cedar"])[y]
    model, theirs = multinomial(X, labels), sm.MNLogit(y, reference.with_ones(X)).fit(disp=False)
    assert model.classes.tolist() == ["ash", "Beech", "cedar"]
    assert (model.coef.shape, model.intercept.shape, model.conf_int().shape) == (
        (3, 2),
        (3,),
        (3, 3, 2),
    )
    assert not model.params[0].any()
    assert_allclose(model.pvalues[1:], theirs.pvalues.T, rtol=1e-6)
    assert_allclose(model.cov[3:, 3:], theirs.cov_params(), rtol=1e-6)
    assert_allclose([model.aic, model.bic, model.r2], [theirs.aic, theirs.bic, theirs.prsquared])
    assert_allclose(model.predict_proba(X), theirs.predict())
    assert_array_equal(model.predict(X), model.classes[theirs.predict().argmax(axis=1)])
    assert model.evaluate(X, labels)["accuracy"] == np.mean(model.predict(X) == labels)
    shares = np.equal.outer(model.sample(X[[0] * 20_000], 0), model.classes).mean(axis=0)
    assert_allclose(shares, model.predict_proba(X[:1])[0], atol=0.015)
    assert model.predict([[np.nan, 0], [0, 0]], missing="nan")[0] is None
    assert model.predict_proba(X[:0]).shape == (0, 3)
    assert "cedar: x1" in str(model.summary())
    assert model.summary().to_frame().loc[("cedar", "x1"), "stderr"] == model.stderr[2, 2]
    assert len(plot.coefficients(model).get_yticks()) == 4
    assert len(plot.calibration(model, X, labels, bins=7).lines[1].get_xdata()) == 7


def test_log_prob_keeps_both_tails(rng):
    model, far = multinomial(*simulate(600, 1, 3, rng)), np.array([[1e4], [200.0]])
    eta = model.linear_predictor(far)
    worst, (_, second, best) = eta.argmin(axis=1), np.sort(eta[1])
    assert model.log_prob(far, worst)[0] == pytest.approx(-np.ptp(eta[0]))
    assert 1 <= model.log_prob(far, eta.argmax(axis=1))[1] / -np.exp(second - best) * 1.001 <= 2


def test_a_declared_order_chooses_the_reference(rng):
    X, y = simulate(400, 2, 3, rng)
    ordered = pd.Series(pd.Categorical.from_codes(y + 1, ["unused", "low", "medium", "high"]))
    for model in multinomial(X, ordered), multinomial(pd.DataFrame(X).assign(y=ordered), "y"):
        assert model.classes.tolist() == ["low", "medium", "high"]
        assert_allclose(model.params, multinomial(X, y).params)


@pytest.mark.parametrize("clustered", [False, True])
def test_sandwiches(clustered, rng):
    (X, y), groups = simulate(700, 3, 4, rng), rng.integers(0, 30, 700)
    model = multinomial(X, y, cov="hc0", cluster=groups if clustered else None)
    scores, bread = reference.softmax_scores(model.params, X, y)[1], multinomial(X, y).cov
    if clustered:
        scores = np.equal.outer(np.arange(30), groups) @ scores * np.sqrt(30 / 29)
    assert_allclose(model.cov, bread @ scores.T @ scores @ bread, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("solver", ["newton", "newton-cg"])
@pytest.mark.parametrize("l2", [1e-20, 0.05])
def test_a_ridge_frees_every_class(l2, solver, rng):
    X, y = simulate(500, 4, 3, rng)
    model = multinomial(X + 3, y, l2=l2, solver=solver)
    assert_allclose(model.params.sum(axis=0), 0, atol=1e-12)
    assert reference.violation(model, X + 3, y, l2=l2) < 1e-7


def test_aliased_and_ill_conditioned_columns(rng):
    X, y = simulate(800, 2, 3, rng)
    mixed = np.column_stack([X[:, 0], 3 * X[:, 0] + 1, X[:, 0] + 1e-7 * X[:, 1]])
    with pytest.warns(AliasedColumnWarning):
        model, plain = multinomial(mixed, y), multinomial(X, y)
    assert (model.aliased, model.df_resid) == (("x1",), plain.df_resid)
    assert_allclose(model.stderr[:, 3] * 1e-7, plain.stderr[:, 2], rtol=1e-6)
    assert model.loglik == pytest.approx(plain.loglik)


@pytest.mark.parametrize("first", [0, 1])
def test_iris_keeps_the_two_classes_that_overlap(first):
    X, y = load_iris(return_X_y=True)
    with pytest.warns(SeparationWarning):
        model = multinomial(X, (y - first) % 3)
    pair = fit(X[50:], y[50:], family="logistic")
    assert (model.separated, model.converged, model.n_iter < 30) == (model.names, False, True)
    assert model.loglik == pytest.approx(pair.loglik)
    assert model.evaluate(X, (y - first) % 3)["accuracy"] == 148 / 150
    if first:
        assert_allclose([model.params[1], model.stderr[1]], [pair.params, pair.stderr], rtol=1e-6)


def test_a_level_that_lacks_one_class_separates_only_that_parameter(rng):
    X, y = simulate(900, 2, 4, rng)
    X[:, 1] = (np.arange(900) < 60) & (y != 2)
    with pytest.warns(SeparationWarning, match="'x1'"):
        model = multinomial(X, y)
    assert np.argwhere(np.isnan(model.stderr)).tolist() == [[2, 2]]
    assert model.params[2, 2] < -20
    assert np.abs(reference.softmax_loss(model.params, X, y)[1]).max() < 1e-12
    assert str(model.summary()).count("separated") == 1


def test_a_start_is_matched_by_class_and_name(rng):
    X, y = simulate(2000, 3, 4, rng)
    model = multinomial(X, y)
    for start in (model, model.params + 5, multinomial(X, y, l2=1e-12)):
        assert multinomial(X, y, start=start).n_iter <= 2
    assert (
        multinomial(X[y > 0], y[y > 0], start=model).n_iter < multinomial(X[y > 0], y[y > 0]).n_iter
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": np.zeros(300)}, "cannot take `offset`"),
        ({"cov": "hc3"}, "cannot take cov"),
        ({"positive": 1}, "cannot take `positive`"),
        ({"weights": np.arange(300) % 3}, "class 0 has weight 0"),
        ({"y": np.arange(300) / 7}, "row 1 .* continuous"),
        ({"y": np.arange(300), "cov": "hc0"}, "at most 250 classes"),
        ({"y": np.ones(300)}, "only one class"),
        ({"start": np.zeros(3)}, "3 rows, one for each class"),
    ],
)
def test_what_cannot_be_fitted_is_explained(options, message, rng):
    with pytest.raises(InputError, match=message):
        multinomial(rng.random((300, 2)), **{"y": np.arange(300) % 3} | options)


@pytest.mark.parametrize("seed", range(4))
def test_separation_is_found_from_far_along_its_direction(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2000, 3))
    y = np.where(X[:, 0] > 0.5, 0, rng.integers(1, 3, 2000))
    with pytest.warns(SeparationWarning):
        expected = fit(X, y, family="multinomial")
    for options in {"solver": "newton-cg"}, {"start": expected.params}:
        with pytest.warns(SeparationWarning):
            model = fit(X, y, family="multinomial", **options)
        assert model.separated == expected.separated
        assert model.loglik == pytest.approx(expected.loglik, rel=1e-10)
