import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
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


def stream(estimator, X, y, size):
    classes = {"classes": np.unique(y)} if isinstance(estimator, LogisticRegression) else {}
    for start in range(0, len(y), size):
        estimator.partial_fit(X[start : start + size], y[start : start + size], **classes)
    return estimator


@pytest.mark.parametrize("family", ESTIMATORS)
@pytest.mark.parametrize(("n_rows", "size"), [(300, 1), (6000, 200)])
def test_partial_fit_comes_within_the_noise_of_a_fit(family, n_rows, size, rng):
    X, y = simulate(family, n_rows, 3, rng)
    X = X * [1e-4, 1, 1e5] + [0, 2020, 0]
    ours, exact = stream(ESTIMATORS[family](), X, y, size), ESTIMATORS[family]().fit(X, y).model_
    assert (np.abs(ours.model_.params - exact.params) <= exact.stderr).all()
    assert "batch by batch" in str(pickle.loads(pickle.dumps(ours)).model_.summary())


@pytest.mark.parametrize("family", ESTIMATORS)
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_partial_fit_goes_on_from_a_penalised_fit(family, l1_ratio, rng):
    X, y = simulate(family, 3000, 6, rng)
    strength = {"C": 0.01} if ESTIMATORS[family] is LogisticRegression else {"alpha": 0.05}
    ours, exact = (ESTIMATORS[family](l1_ratio=l1_ratio, **strength) for _ in range(2))
    before = ours.fit(X[:1000], y[:1000]).coef_ - exact.fit(X, y).coef_
    after = stream(ours, X[1000:], y[1000:], 100).coef_ - exact.coef_
    assert np.linalg.norm(after) < np.linalg.norm(before) / 3


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_partial_fit_on_wide_sparse_batches(l1_ratio, rng):
    X = scipy.sparse.random_array((8000, 800), density=0.01, format="csr", rng=rng)
    y = X @ rng.normal(0, 2, 800) + rng.logistic(size=8000) > 0
    ours, exact = (LogisticRegression(1.0, l1_ratio=l1_ratio) for _ in range(2))
    assert np.corrcoef(stream(ours, X, y, 500).coef_, exact.fit(X, y).coef_)[0, 1] > 0.98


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


@pytest.mark.parametrize("rate", [1.0, 1e-6])
def test_partial_fit_is_free_of_shifts_and_of_the_size_of_rates(rate, rng):
    X, y = simulate("poisson", 2000, 3, rng)
    estimator = PoissonRegressor()
    for rows in np.split(np.arange(2000), 20):
        estimator.partial_fit(scipy.sparse.csr_array(X[rows] + [100, 2020, 0]), rate * y[rows])
    assert_allclose(estimator.coef_, PoissonRegressor().fit(X, y).coef_, atol=0.01)


def test_partial_fit_refuses_a_continuous_y(rng):
    with pytest.raises(InputError, match="continuous"):
        LogisticRegression().partial_fit(np.eye(3), rng.random(3), classes=[0, 1])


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


@pytest.mark.parametrize("family", ESTIMATORS)
@pytest.mark.parametrize("weight_type", [None, "sampling"])
def test_partial_fit_goes_on_from_weights_of_any_type(family, weight_type, rng):
    (X, y), weights = simulate(family, 300, 2, rng), rng.uniform(100, 200, 300)
    ours, copies = (
        ESTIMATORS[family](0.01, weight_type=kind)
        .fit(X[:200], y[:200], weights[:200])
        .partial_fit(X[200:], y[200:], sample_weight=weights[200:])
        for kind in (weight_type, "frequency")
    )
    assert_same(ours, copies, X)
    assert ours.model_.dispersion == pytest.approx(copies.model_.dispersion)


@pytest.mark.parametrize(("weight_type", "why"), [(None, "weight_type"), ("frequency", "repeat")])
def test_class_weights_do_not_settle_the_type_of_other_weights(weight_type, why, rng):
    X, y = simulate("logistic", 300, 2, rng)
    ours = LogisticRegression(class_weight="balanced", weight_type=weight_type)
    assert ours.fit(X, y).model_.stderr.all()
    with pytest.raises(InputError, match=why):
        ours.fit(X, y, rng.integers(1, 9, 300)).model_.stderr  # noqa: B018


@pytest.mark.parametrize("family", ["logistic", "multinomial", "poisson"])
@pytest.mark.parametrize(("size", "sign"), [(10, 1), (200, -1), (500, 1)])
def test_partial_fit_refuses_rows_that_are_sorted_by_y(family, size, sign, rng):
    X, y = simulate(family, 1000, 2, rng)
    order = np.argsort(sign * y, kind="stable")
    with pytest.raises(InputError, match="sorted by y"):
        stream(ESTIMATORS[family](), X[order], y[order], size)


@pytest.mark.parametrize("family", ESTIMATORS)
def test_partial_fit_takes_rows_that_are_sorted_by_a_column(family, rng):
    X, y = simulate(family, 2000, 2, rng)
    order, exact = X[:, 0].argsort(), ESTIMATORS[family]().fit(X, y).model_
    ours = stream(ESTIMATORS[family](), X[order], y[order], 100)
    assert (np.abs(ours.model_.params - exact.params) <= exact.stderr).all()


@pytest.mark.parametrize("family", ["logistic", "multinomial"])
def test_the_rows_of_an_earlier_fit_count_in_the_order(family, rng):
    X, y = simulate(family, 2000, 2, rng)
    is_late = (y == 1) & (np.arange(2000) > 200)
    ours = LogisticRegression().fit(X[~is_late], y[~is_late])
    with pytest.raises(InputError, match="sorted by y"):
        ours.partial_fit(X[is_late], y[is_late])


def test_partial_fit_tells_uneven_rows_from_a_few_sorted_ones():
    X, y = load_breast_cancer(return_X_y=True)  # Its first 50 rows have a fifth of the usual 1s.
    X, order = X[:, :2], y[::9].argsort()
    assert stream(LogisticRegression(), X, y, 50).score(X, y) > 0.88
    with pytest.raises(InputError, match="sorted by y"):
        stream(LogisticRegression(), X[::9][order], y[::9][order], 10)


def test_partial_fit_takes_a_skewed_column(rng):
    X = rng.lognormal(0, 2, size=(4000, 1))
    y = X[:, 0] + rng.logistic(size=4000) > 1
    exact, ours = LogisticRegression().fit(X, y).model_, stream(LogisticRegression(), X, y, 500)
    assert (np.abs(ours.model_.params - exact.params) <= 1.5 * exact.stderr).all()


def test_partial_fit_takes_a_category_and_a_first_batch_of_zeros(rng):
    frame = pd.DataFrame({"g": [*"ab"] * 200, "x": rng.normal(size=400)})
    y = rng.poisson(1, 400) * (np.arange(400) >= 5)
    ours = PoissonRegressor().partial_fit(frame[:5], y[:5]).partial_fit(frame[5:], y[5:])
    assert_allclose(ours.predict(frame), PoissonRegressor().fit(frame, y).predict(frame), rtol=0.05)


def test_partial_fit_takes_rare_events(rng):
    X = rng.normal(size=(20_000, 2))
    y = (X[:, 0] + rng.logistic(size=20_000) > 6) & (np.arange(20_000) > 1000)
    exact = LogisticRegression().fit(X, y).model_
    ours = stream(LogisticRegression(), X, y, 500)
    assert (np.abs(ours.model_.params - exact.params) <= exact.stderr).all()


@pytest.mark.parametrize("family", ESTIMATORS)
def test_partial_fit_can_meet_a_new_level(family, rng):
    X, y = simulate(family, 400, 1, rng)
    frame = pd.DataFrame({"x": X[:, 0], "g": [*"ab"] * 100 + [*"abcb"] * 50})
    with pytest.raises(InputError, match='unseen="zero"'):
        stream(ESTIMATORS[family](), frame, y, 200)
    ours = stream(ESTIMATORS[family](unseen="zero"), frame, y, 200)
    dummies = pd.get_dummies(frame, dtype=float).drop(columns="g_c")
    exact = ESTIMATORS[family]().fit(dummies, y).model_
    assert (np.abs(ours.model_.params - exact.params) <= exact.stderr / 4).all()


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


@pytest.mark.parametrize("family", ESTIMATORS)
@pytest.mark.parametrize(("size", "fit_intercept"), [(1, True), (31, True), (31, False)])
def test_a_pickled_stream_holds_no_cell_and_goes_on_alike(family, size, fit_intercept, rng):
    X, y = simulate(family, 31, 2, rng)
    y = y if ESTIMATORS[family] is LogisticRegression else rng.random(31)
    ours = stream(ESTIMATORS[family](fit_intercept=fit_intercept), X, y, size)
    assert cells_in(ours, np.append(X, y[y % 1 > 0])) == []
    assert_same(pickle.loads(pickle.dumps(ours)).partial_fit(X, y), ours.partial_fit(X, y), X, 0)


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


@pytest.mark.parametrize("family", ESTIMATORS)
def test_partial_fit_refuses_y_among_the_columns(family, rng):
    X, y = simulate(family, 200, 1, rng)
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    with pytest.raises(InputError, match="y equals the column 'y'"):
        stream(ESTIMATORS[family](), frame, frame["y"], 100)
    ours, plain = (stream(ESTIMATORS[family](), rows, y, 100) for rows in (frame[["x"]], X))
    assert_allclose(ours.coef_, plain.coef_)
