"""`fastmle.sklearn` against the classes that it stands in for."""

import inspect
import sys
import warnings
from unittest import mock

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, exceptions, linear_model, model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import fastmle
import fastmle.sklearn
from tests.reference import simulate

# Like scikit-learn's, the classes warn of the arguments and defaults that it is about to change.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")

as_of_1_9 = pytest.mark.skipif(
    tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9),
    reason="An older scikit-learn is no reference for this",
)
CONVERGED = {"tol": 1e-11, "max_iter": 100_000}
ROWS = np.arange(300)
ATTRIBUTES = "coef_ intercept_ alpha_ alphas_ mse_path_ C_ Cs_ rank_ singular_ scores_ coefs_paths_"


def converged(name, options, *data):
    kind = getattr(linear_model, name)
    with warnings.catch_warnings(action="ignore"):
        return kind(**options, **({} if name == "LinearRegression" else CONVERGED)).fit(*data)


def assert_same(name, options, *data, has_model=None):
    ours, theirs = (
        getattr(fastmle.sklearn, name)(**options).fit(*data),
        converged(name, options, *data),
    )
    if has_model is None:
        has_model = options.get("refit", True) and options.get("solver") != "liblinear"
    assert hasattr(ours, "model_") == has_model  # Without one, scikit-learn may have done the fit.
    assert {key for key in vars(theirs) if key.endswith("_")} <= {*vars(ours)}
    for key in filter(vars(theirs).__contains__, ATTRIBUTES.split()):
        found, expected = (
            [*values.values()] if isinstance(values, dict) else values
            for values in (getattr(ours, key), getattr(theirs, key))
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
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.filterwarnings("ignore:l1_ratio parameter is only used")  # Before version 1.8.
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
    assert_same("LinearRegression", {}, X[:5], y[:5], has_model=False)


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
        fastmle.sklearn.LogisticRegressionCV(Cs=3, scoring="recall").fit(X, labels).scores_
        for labels in (y, y + 1)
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


@pytest.mark.parametrize("layout", [np.asarray, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("decimals", [6, 8, 10])
@pytest.mark.parametrize("is_weighted", [False, True])
@as_of_1_9
def test_rounded_shares_fall_under_the_cut_off(layout, decimals, is_weighted, rng):
    shares = rng.dirichlet([1, 1, 1], 300).round(decimals + 1)
    data = layout(shares), shares @ [1, 2, 3] + rng.normal(size=300), 1 + is_weighted * ROWS % 3
    found = fastmle.sklearn.LinearRegression().fit(*data[: 2 + is_weighted])
    assert_allclose(found.coef_, converged("LinearRegression", {}, *data).coef_, atol=1e-4)


@pytest.mark.parametrize(("tol", "has_model"), [(1e-2, False), (1e-6, False), (1e-12, True)])
def test_tol_is_a_cut_off_for_the_rank(tol, has_model, rng):
    X, y = simulate("linear", 300, 3, rng)
    assert_same("LinearRegression", {"tol": tol}, X * [1, 1e4, 1e7], y, has_model=has_model)


@pytest.mark.parametrize(
    ("name", "options", "family"),
    [
        ("LogisticRegression", {"C": np.inf}, "logistic"),
        ("LogisticRegression", {"C": np.inf}, "multinomial"),
        ("PoissonRegressor", {"alpha": 0}, "poisson"),
        ("GammaRegressor", {"alpha": 0, "fit_intercept": False}, "gamma"),
        ("Ridge", {"alpha": 0, "solver": "lsqr"}, "linear"),
    ],
)
def test_with_no_penalty_dummies_share_their_effect(name, options, family, rng):
    X, y = simulate(family, 300, 2, rng)
    assert_same(name, options, np.hstack([X, np.eye(3)[ROWS % 3]]), y, rng.uniform(0, 2, 300))


def test_weights_give_no_errors_but_singular_values(rng):
    (X, y), weights = simulate("linear", 300, 3, rng), rng.uniform(0, 2, 300)
    model = fastmle.sklearn.LinearRegression().fit(X, y, weights).model_
    expected = fastmle.fit(X, y, family="linear", weights=weights)
    assert str(model.summary()) == str(expected.summary())
    with pytest.raises(fastmle.InputError, match="weight_type"):
        model.stderr  # noqa: B018


@as_of_1_9
def test_a_scorer_gets_the_weights_and_keeps_its_state(rng):
    class Scorer:
        def __init__(self):
            self.seen = []

        def __call__(self, estimator, X, y, **given):
            self.seen.append((estimator.C, given["sample_weight"].sum()))
            return 0.0

    X, y = simulate("logistic", 300, 3, rng)
    ours, theirs = (
        home.LogisticRegressionCV(Cs=2, cv=2, scoring=Scorer()).fit(X, y, ROWS).scoring.seen
        for home in (fastmle.sklearn, linear_model)
    )
    assert_allclose(ours, theirs)


@pytest.mark.parametrize("is_requested", [False, True])
def test_routing_decides_whether_scores_are_weighted(is_requested, rng):
    with config_context(enable_metadata_routing=True):
        scoring = make_scorer(accuracy_score).set_score_request(sample_weight=is_requested)
        data = *simulate("logistic", 300, 3, rng), rng.exponential(size=300)
        assert_same("LogisticRegressionCV", {"Cs": 3, "scoring": scoring}, *data)


def outcome(home, name, options, *data):
    """The warnings, and then the error or what was fitted."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            fitted = getattr(home, name)(**options).fit(*data)
            result = (fitted.coef_.round(2) + 0.0).tolist(), getattr(fitted, "solver_", None)
        except (TypeError, ValueError) as error:
            result = repr(error)
    return {repr(warning.message) for warning in caught}, result


@pytest.mark.parametrize(
    ("name", "options", "y"),
    [
        ("LassoCV", {"eps": 1, "alphas": 3}, ROWS),
        ("LassoCV", {"alphas": [0.1, -1]}, ROWS),
        ("ElasticNetCV", {"l1_ratio": 0}, ROWS),
        ("ElasticNetCV", {"alphas": 3}, 0 * ROWS),
        ("LogisticRegression", {"max_iter": 0}, ROWS % 2),
        ("LogisticRegression", {"penalty": "l2", "n_jobs": 1, "tol": 1e-9}, ROWS % 2),
        ("LogisticRegression", {}, 0 * ROWS),
        ("LogisticRegressionCV", {"Cs": [1], "tol": 1e-9}, ROWS % 2),
        ("LogisticRegressionCV", {"class_weight": {5: 1}}, ROWS % 2),
        ("PoissonRegressor", {}, -ROWS),
        ("Ridge", {}, ROWS),
        ("Ridge", {"alpha": [-1.0]}, ROWS),
        ("Ridge", {"alpha": [1, 2]}, ROWS),
    ],
)
def test_odd_arguments_end_as_in_scikit_learn(name, options, y, rng):
    X = rng.normal(size=(300, 2))
    assert outcome(fastmle.sklearn, name, options, X, y) == outcome(
        linear_model, name, options, X, y
    )


def test_a_lasso_that_can_take_no_step():
    X, y = np.array([[-1, -1, 1, 1], [1, 1, -1, -1]]), [-1, 1]
    assert_allclose(fastmle.sklearn.Lasso(1e-10, fit_intercept=False).fit(X, y).predict(X), y)


def test_callbacks_are_called(rng):
    recording = pytest.importorskip("sklearn.callback.tests._utils").RecordingCallback()
    ours = fastmle.sklearn.LogisticRegression().set_callbacks(recording)
    ours.fit(*simulate("logistic", 300, 3, rng))
    assert recording.count_hooks("on_fit_task_end") > ours.n_iter_[0]


def test_the_classes_can_be_patched_into_scikit_learn(monkeypatch, rng):
    X, y = simulate("logistic", 300, 3, rng)
    expected = converged("LogisticRegressionCV", {"Cs": 2}, X, y)
    for name in fastmle.sklearn.__all__:
        monkeypatch.setattr(linear_model, name, getattr(fastmle.sklearn, name))
    assert_allclose(linear_model.LogisticRegressionCV(Cs=2).fit(X, y).coef_, expected.coef_, 1e-5)
    assert linear_model.LogisticRegression().fit(X, y).model_.converged


def test_other_names_are_scikit_learns_own():
    for name in {*linear_model.__all__} - {*fastmle.sklearn.__all__}:
        assert getattr(fastmle.sklearn, name) is getattr(linear_model, name)
    assert not hasattr(fastmle.sklearn, "Rigde")


def test_skl2onnx_is_told_of_the_classes_when_it_is_imported(tmp_path, monkeypatch):
    (package := tmp_path / "skl2onnx").mkdir()
    (package / "__init__.py").write_text("from . import _parse")
    (package / "_parse.py").write_text(
        "from sklearn.linear_model import Ridge; sklearn_parsers_map = {Ridge: 'parser'}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        for name in "skl2onnx", "skl2onnx._parse":
            sys.modules.pop(name, None)
        assert __import__("skl2onnx")._parse.sklearn_parsers_map[fastmle.sklearn.Ridge] == "parser"


@pytest.mark.filterwarnings("ignore")  # The exporters call deprecated parts of their dependencies.
@pytest.mark.parametrize("name", ["LogisticRegression", "LassoCV"])
def test_a_pipeline_is_exported_as_scikit_learns_is(name, rng):
    orbital = pytest.importorskip("orbital")  # It calls skl2onnx. Both are too heavy to require.
    X, y = simulate("logistic", 300, 2, rng)
    frame, found = pd.DataFrame(X, columns=["a", "b"]), []
    for home in fastmle.sklearn, linear_model:
        scaler = ColumnTransformer([("scaled", StandardScaler(), ["a", "b"])])
        pipeline = make_pipeline(scaler, getattr(home, name)(**CONVERGED)).fit(frame, y.astype(int))
        parsed = orbital.parse_pipeline(
            pipeline, dict.fromkeys("ab", orbital.types.DoubleColumnType())
        )
        found.append(duckdb.sql(orbital.export_sql("frame", parsed, dialect="duckdb")).df())
    pd.testing.assert_frame_equal(*found, atol=1e-5)
