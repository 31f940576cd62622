"""`fastmle.sklearn` against the classes that it stands in for."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import exceptions, linear_model, model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import fastmle
import fastmle.sklearn
from tests.reference import simulate

CONVERGED = {"tol": 1e-11, "max_iter": 100_000}
ROWS = np.arange(300)
ATTRIBUTES = "coef_ intercept_ alpha_ alphas_ mse_path_ C_ Cs_ rank_ singular_ scores_ coefs_paths_"


def converged(name, options, *data):
    kind = getattr(linear_model, name)
    with warnings.catch_warnings(action="ignore"):
        return kind(**options, **({} if name == "LinearRegression" else CONVERGED)).fit(*data)


def assert_same(name, options, *data):
    ours, theirs = (
        getattr(fastmle.sklearn, name)(**options).fit(*data),
        converged(name, options, *data),
    )
    assert {key for key in vars(theirs) if key.endswith("_")} <= {*vars(ours)}
    for key in filter(vars(theirs).__contains__, ATTRIBUTES.split()):
        found, expected = (
            [*its.values()] if isinstance(its, dict) else its
            for its in (getattr(ours, key), getattr(theirs, key))
        )
        assert np.shape(found) == np.shape(expected), key
        assert_allclose(found, expected, 2e-4, 2e-5, err_msg=key)
    assert ours.score(*data[:2]) == pytest.approx(theirs.score(*data[:2]), 1e-5)


@pytest.mark.parametrize("name", fastmle.sklearn.__all__)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::fastmle.SeparationWarning", "ignore:The least populated class")
def test_scikit_learns_own_checks(name):
    kind = getattr(fastmle.sklearn, name)
    assert inspect.signature(kind) == inspect.signature(getattr(linear_model, name))
    fewer = {"Cs": 2} if name == "LogisticRegressionCV" else {"alphas": 4} if "CV" in name else {}
    estimator_checks.check_estimator(kind(**fewer))


@pytest.mark.parametrize("name", fastmle.sklearn.__all__)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_defaults_give_the_same_model(name, is_weighted, rng):
    X, y = simulate("logistic" if "Logistic" in name else "gamma", 300, 5, rng)
    assert_same(
        name,
        {},
        X,
        y if "Logistic" in name else 9 * y,
        rng.uniform(0, 2, 300) if is_weighted else None,
    )


@pytest.mark.parametrize(
    ("name", "options", "family"),
    [
        ("LogisticRegression", {"class_weight": "balanced", "C": 0.1}, "multinomial"),
        (
            "LogisticRegression",
            {"solver": "liblinear", "C": 0.1, "intercept_scaling": 2},
            "logistic",
        ),
        ("LogisticRegression", {"solver": "saga", "penalty": "l1", "l1_ratio": 1}, "logistic"),
        ("LogisticRegression", {"penalty": None, "fit_intercept": False}, "logistic"),
        (
            "LogisticRegressionCV",
            {"Cs": [1, 0.01, 0.1], "scoring": "neg_log_loss", "class_weight": "balanced"},
            "multinomial",
        ),
        (
            "LogisticRegressionCV",
            {
                "Cs": [0.1, 1],
                "l1_ratios": [0.2, 0.8],
                "penalty": "elasticnet",
                "solver": "saga",
                "scoring": "neg_log_loss",
            },
            "logistic",
        ),
        ("LogisticRegressionCV", {"Cs": 3, "refit": False, "scoring": "neg_log_loss"}, "logistic"),
        ("LogisticRegressionCV", {"Cs": 3, "cv": [(ROWS < 200, ROWS >= 200)]}, "logistic"),
        (
            "LassoCV",
            {"alphas": 5, "cv": [(ROWS // 2, ROWS[100:]), (ROWS > 99, -ROWS[1:50])]},
            "linear",
        ),
        ("LinearRegression", {"positive": True}, "linear"),
        ("Ridge", {"alpha": 30, "fit_intercept": False}, "linear"),
        ("Lasso", {"alpha": 0.05, "positive": True}, "linear"),
        (
            "LassoCV",
            {"alphas": 9, "cv": model_selection.KFold(4, shuffle=True, random_state=0)},
            "linear",
        ),
        ("LassoCV", {"alphas": [0.01, 0.1], "cv": model_selection.TimeSeriesSplit(3)}, "linear"),
        ("ElasticNetCV", {"alphas": 9, "l1_ratio": [0.1, 1], "eps": 0.01}, "linear"),
        *[("TweedieRegressor", {"power": power, "alpha": 0.1}, "gamma") for power in (1, 1.5, 2)],
    ],
    ids=lambda its: its if isinstance(its, str) else "",
)
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_arguments_mean_the_same(name, options, family, layout, rng):
    X, y = simulate(family, 300, 5, rng)
    if layout is np.asarray or name != "LinearRegression":
        assert_same(name, options, np.asarray(X) if "solver" in options else layout(X), y)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso"])
@pytest.mark.parametrize("n_targets", [1, 3])
def test_several_targets(name, n_targets, rng):
    options = {"alpha": np.arange(n_targets) + 0.5} if name == "Ridge" else {}
    assert_same(
        name, options, X := rng.random((50, 3)), 30 * X[:, :n_targets] + rng.random((50, 1))
    )


def test_dependent_columns_share_their_effect(rng):
    X = OneHotEncoder(sparse_output=False).fit_transform(rng.integers(4, size=(200, 2)))
    assert_same("LinearRegression", {}, X, y := rng.random((200, 2)), rng.random(200))
    found = fastmle.sklearn.LinearRegression().fit(scipy.sparse.csr_array(X), y)
    assert_allclose(found.coef_, converged("LinearRegression", {}, X, y).coef_)
    assert_same("LinearRegression", {}, X[:5], y[:5])


@pytest.mark.parametrize("home", [fastmle, fastmle.sklearn])
@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, fastmle.ConvergenceWarning])
def test_either_filter_catches_a_convergence_warning(home, category, rng):
    with pytest.warns(category):
        home.LogisticRegression(max_iter=1).fit(*simulate("logistic", 300, 5, rng))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: make_pipeline(StandardScaler(), inner),
        lambda inner: BaggingClassifier(inner, 4, max_features=0.7, random_state=0),
        lambda inner: CalibratedClassifierCV(inner, cv=3),
        lambda inner: RFE(inner, n_features_to_select=3),
    ],
)
def test_inside_other_estimators(wrap, rng):
    X, y = simulate("multinomial", 300, 6, rng)
    ours, theirs = (
        fastmle.sklearn.LogisticRegression(),
        linear_model.LogisticRegression(**CONVERGED),
    )
    assert_allclose(
        wrap(ours).fit(X, y).predict_proba(X), wrap(theirs).fit(X, y).predict_proba(X), atol=1e-5
    )


def test_a_lasso_selects_its_columns(rng):
    X, y = simulate("linear", 100, 12, rng)
    selector = SelectFromModel(fastmle.sklearn.Lasso(0.05)).fit(X, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_ != 0)


def test_scorers_are_told_of_the_classes(rng):
    X, y = simulate("logistic", 300, 3, rng)
    found = [
        fastmle.sklearn.LogisticRegressionCV(Cs=3, scoring="recall").fit(X, its).scores_
        for its in (y, y + 1)
    ]
    assert_allclose(found[0][1], found[1][2])
    ours = fastmle.sklearn.LogisticRegressionCV(
        Cs=3, scoring="neg_log_loss", cv=model_selection.KFold(3)
    )
    assert np.isfinite(ours.fit(X, np.where(ROWS % 150 == 0, 2, y)).scores_[0]).all()


def test_the_model_goes_by_a_frames_names(rng):
    X, y = simulate("logistic", 300, 3, rng)
    ours = fastmle.sklearn.LogisticRegression().fit(frame := pd.DataFrame(X, columns=[*"abc"]), y)
    assert_allclose(ours.model_.predict_proba(frame[[*"cba"]]), ours.predict_proba(frame))
