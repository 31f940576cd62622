import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import fastmle
import fastmle.sklearn
from fastmle import InputError, LinearRegression, LogisticRegression, PoissonRegressor
from tests.reference import simulate

ESTIMATORS = {
    "logistic": LogisticRegression,
    "multinomial": LogisticRegression,
    "linear": LinearRegression,
    "poisson": PoissonRegressor,
}
CONVERGED = {"tol": 1e-10, "max_iter": 100_000}


def stream(estimator, X, y, size):
    classes = {"classes": np.unique(y)} if isinstance(estimator, LogisticRegression) else {}
    for start in range(0, len(y), size):
        estimator.partial_fit(X[start : start + size], y[start : start + size], **classes)
    return estimator


def cells_in(thing, cells):
    """Those that its pickle holds, as a float or in an array, or as the sum of two such numbers."""
    found = [np.zeros(1)]
    for _, value, _ in pickletools.genops(pickle.dumps(thing, protocol=4)):
        if isinstance(value, bytes):
            found.append(np.frombuffer(value, count=len(value) // 8))
        elif isinstance(value, float):
            found.append([value])
    numbers = np.unique(np.abs(np.concatenate(found)))
    numbers = numbers[numbers < 1e100]
    derived = np.append(numbers + numbers[:, None], numbers - numbers[:, None])
    return np.intersect1d(derived.round(11), np.abs(cells).round(11)).tolist()


def assert_same(ours, theirs, X, atol=1e-6):
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=atol)
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        if hasattr(theirs, name):
            assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=10 * atol)


@pytest.mark.filterwarnings("ignore")  # The checks' data is often separated or aliased.
@pytest.mark.parametrize("kind", [LogisticRegression, LinearRegression, PoissonRegressor])
def test_scikit_learns_own_checks(kind):
    estimator_checks.check_estimator(kind())
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("family", ["logistic", "multinomial"])
@pytest.mark.parametrize(
    "options",
    [
        {"C": np.inf},
        {"C": 0.05, "class_weight": "balanced"},
        {"C": 0.05, "l1_ratio": 0.4, "solver": "saga", "class_weight": {"b": 3}},
        {"C": 0.05, "l1_ratio": 1, "solver": "saga", "fit_intercept": False},
    ],
    ids=str,
)
def test_classifiers_agree(family, options, rng):
    (X, y), weights = simulate(family, 300, 5, rng), rng.uniform(0, 2, 300)
    y = np.array(["b", "C", "a"])[y.astype(int)]  # scikit-learn sorts capitals first.
    ours = LogisticRegression(**options).fit(X, y, weights)
    if "l1_ratio" in options and linear_model.LogisticRegression().penalty == "l2":  # Before 1.8.
        options = options | {"penalty": "elasticnet"}
    theirs = linear_model.LogisticRegression(**options, **CONVERGED).fit(X, y, weights)
    assert_same(ours, theirs, X)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LinearRegression(), linear_model.LinearRegression()),
        (
            LinearRegression(0.1, l1_ratio=0.7),
            linear_model.ElasticNet(0.1, l1_ratio=0.7, **CONVERGED),
        ),
        (PoissonRegressor(0.3), linear_model.PoissonRegressor(alpha=0.3, **CONVERGED)),
    ],
)
def test_regressors_agree(ours, theirs, rng):
    (X, y), weights = simulate("poisson", 300, 5, rng), rng.uniform(0, 2, 300)
    assert_same(ours.fit(X, y, weights), theirs.fit(X, y, weights), X)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize("n_targets", [1, 2, 4])
def test_several_targets(n_targets, rng):
    X, y, weights = rng.random((50, 3)), rng.random((50, n_targets)), rng.random(50)
    ours, theirs = (home.LinearRegression().fit(X, y, weights) for home in (fastmle, linear_model))
    assert_same(ours, theirs, X)
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_pipeline_search_and_calibration(rng):
    X, y = simulate("multinomial", 600, 3, rng)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(solver="liblinear"))
    grid = {"logisticregression__C": [1e-5, np.inf]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, n_jobs=2, cv=3).fit(X, y)
    best = search.best_estimator_[-1]
    assert (best.C, best.model_.names[1:]) == (np.inf, tuple(best.feature_names_in_))
    assert best.model_.stderr[1:].all()
    calibrated = CalibratedClassifierCV(LogisticRegression()).fit(X, y)
    assert calibrated.score(X, y) == pytest.approx(search.score(X, y), abs=0.03)


def test_a_row_that_breaks_an_aliasing_is_unseen(rng):
    X, y = rng.normal(size=(20, 2))[:, [0, 1, 1]], rng.normal(size=20)
    with pytest.warns(fastmle.AliasedColumnWarning):
        ours = LinearRegression().fit(X, y)
    with pytest.raises(InputError, match='unseen="nan"'):
        ours.predict(np.eye(3))
    assert np.isnan(ours.set_params(unseen="nan").predict(np.eye(3))).tolist() == [0, 1, 1]


def test_warm_start(rng):
    X, y = simulate("logistic", 500, 4, rng)
    estimator = LogisticRegression(warm_start=True).fit(X, y)
    assert estimator.n_iter_[0] > 3
    assert estimator.fit(X, y).n_iter_[0] == 1


def test_files_and_categories(tmp_path, rng):
    X, y = simulate("logistic", 200, 1, rng)
    frame = pd.DataFrame({"x": X[:, 0], "colour": rng.choice(["red", "green", "blue"], 200)})
    frame.to_parquet(path := tmp_path / "x.parquet")
    ours = LogisticRegression().fit(path, y)
    assert (ours.n_features_in_, ours.coef_.shape) == (2, (1, 3))
    assert_allclose(
        ours.predict_proba(path), LogisticRegression().fit(frame, y).predict_proba(frame)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: LogisticRegression().fit(X, X[:, 0]), "continuous"),
        (lambda X, y: LogisticRegression(penalty="l1").fit(X, y), "Pass C=1.0"),
        (lambda X, y: LogisticRegression(C=0).fit(X, y), "above 0"),
        (lambda X, y: LogisticRegression(solver="adam").fit(X, y), "not known"),
        (lambda X, y: LogisticRegression().partial_fit(X, y), "needs `classes`"),
        (lambda X, y: LogisticRegression().partial_fit(X, y, [0, 1]), "classes are"),
        (lambda X, y: PoissonRegressor().fit(X, y - 1), "negative"),
        (lambda X, y: LinearRegression(1, l1_ratio=2).fit(X, y), "from 0 to 1"),
    ],
)
def test_mistakes_are_explained(call, message, rng):
    with pytest.raises(InputError, match=message):
        call(*simulate("multinomial", 60, 2, rng))


def test_nothing_else_imports_scikit_learn():
    code = "from fastmle import *; import sys; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_category_of_integers_becomes_dummies(method, rng):
    codes = rng.choice([1, 2, 10], 300)
    frame, y = pd.DataFrame({"g": pd.Categorical(codes)}), 3.0 * (codes == 2)
    ours = getattr(LinearRegression(n_jobs=-2), method)(frame, y)
    for new in frame, frame.astype(int):
        assert_allclose(ours.predict(new), y, atol=0.1)


def test_a_column_that_was_fitted_as_numbers_stays_numbers(rng):
    frame = pd.DataFrame({"x": rng.choice([1, 2, 10], 300)})
    ours = LogisticRegression(C=1, l1_ratio=None).fit(frame, rng.integers(2, size=300))
    assert_allclose(ours.predict_proba(frame.astype("category")), ours.predict_proba(frame))
    assert np.isfinite(ours.predict_log_proba(frame * 1e6)).all()


@pytest.mark.parametrize("kind", [LogisticRegression, LinearRegression, PoissonRegressor])
@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masks_and_other_orders_are_refused(kind, method, name, rng):
    X, y = simulate("logistic", 100, 2, rng)
    given = {"X": X, "y": y, "sample_weight": rng.uniform(1, 2, 100)}
    call, values = getattr(kind().fit(X, y), method), given[name]
    with pytest.raises(InputError, match=rf"{name} at row \d.* masked"):
        call(**given | {name: np.ma.masked_equal(values, values.max())})
    call(**given | {name: np.ma.masked_array(values)})
    if name != "X":
        given["X"], shuffled = pd.DataFrame(X), pd.Series(values).sample(frac=1, random_state=0)
        with pytest.raises(InputError, match=f"index of {name}"):
            call(**given | {name: shuffled})
        call(**given | {name: shuffled.loc[given["X"].index]})


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(l1_ratio=1),
        LogisticRegression(1, penalty=None),
        LogisticRegression(penalty=None, l1_ratio=1),
        LogisticRegression(1, penalty="l2", l1_ratio=1),
        LogisticRegression(1, penalty="l1", l1_ratio=0.5),
        LinearRegression(l1_ratio=0.5),
        PoissonRegressor(l1_ratio=1),
    ],
    ids=repr,
)
def test_an_option_that_would_be_ignored_is_refused(estimator, rng):
    X, y = simulate("logistic", 60, 2, rng)
    with pytest.raises(InputError, match="ignore"):
        estimator.fit(X, y)
    with pytest.raises(InputError, match="ignore"):
        stream(estimator, X, y, 60)


@pytest.mark.parametrize("family", ESTIMATORS)
def test_weights_need_a_type_only_for_errors(family, rng):
    (X, y), weights = simulate(family, 300, 2, rng), rng.uniform(0, 2, 300)
    ours = ESTIMATORS[family]().fit(X, y, weights)
    typed = ESTIMATORS[family](weight_type="sampling").fit(X, y, weights)
    assert_same(ours, typed, X)
    assert ours.score(X, y, weights) == pytest.approx(typed.score(X, y, weights))
    assert typed.model_.stderr[-1].all()
    with pytest.raises(InputError, match="weight_type"):
        ours.model_.stderr  # noqa: B018


@pytest.mark.parametrize(("weight_type", "why"), [(None, "weight_type"), ("frequency", "repeat")])
def test_class_weights_do_not_settle_the_type_of_other_weights(weight_type, why, rng):
    X, y = simulate("logistic", 300, 2, rng)
    ours = LogisticRegression(class_weight="balanced", weight_type=weight_type)
    assert ours.fit(X, y).model_.stderr.all()
    with pytest.raises(InputError, match=why):
        ours.fit(X, y, rng.integers(1, 9, 300)).model_.stderr  # noqa: B018


@pytest.mark.parametrize("family", ["logistic", "multinomial"])
def test_the_rows_of_an_earlier_fit_count_in_the_order(family, rng):
    X, y = simulate(family, 2000, 2, rng)
    is_late = (y == 1) & (np.arange(2000) > 200)
    ours = LogisticRegression().fit(X[~is_late], y[~is_late])
    with pytest.raises(InputError, match="sorted by y"):
        ours.partial_fit(X[is_late], y[is_late])


@pytest.mark.parametrize(
    "kind",
    [LinearRegression, *(getattr(fastmle.sklearn, name) for name in fastmle.sklearn.__all__)],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_pickled_estimator_holds_no_cell(kind, rng):
    X, y, weights = rng.normal(size=(61, 2)), rng.random(61), rng.random(61)
    options = {key: 3 for key in ("Cs", "alphas") if key in kind().get_params()}
    ours = kind(**options).fit(X, y > 0.5 if hasattr(kind, "predict_proba") else y, weights)
    assert cells_in(ours, np.column_stack([X, y, weights])) == []
