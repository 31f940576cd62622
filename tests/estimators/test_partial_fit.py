"""Learning batch by batch."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from fastmle import InputError, LinearRegression, LogisticRegression, PoissonRegressor
from fastmle.estimators import online
from tests.estimators.test_estimators import ESTIMATORS, assert_same, cells_in, stream
from tests.reference import simulate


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


@pytest.mark.parametrize("family", ESTIMATORS)
@pytest.mark.parametrize(("size", "fit_intercept"), [(1, True), (31, True), (31, False)])
def test_a_pickled_stream_holds_no_cell_and_goes_on_alike(family, size, fit_intercept, rng):
    X, y = simulate(family, 31, 2, rng)
    y = y if ESTIMATORS[family] is LogisticRegression else rng.random(31)
    ours = stream(ESTIMATORS[family](fit_intercept=fit_intercept), X, y, size)
    assert cells_in(ours, np.append(X, y[y % 1 > 0])) == []
    assert_same(pickle.loads(pickle.dumps(ours)).partial_fit(X, y), ours.partial_fit(X, y), X, 0)


@pytest.mark.parametrize("family", ESTIMATORS)
def test_partial_fit_refuses_y_among_the_columns(family, rng):
    X, y = simulate(family, 200, 1, rng)
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    with pytest.raises(InputError, match="y equals the column 'y'"):
        stream(ESTIMATORS[family](), frame, frame["y"], 100)
    ours, plain = (stream(ESTIMATORS[family](), rows, y, 100) for rows in (frame[["x"]], X))
    assert_allclose(ours.coef_, plain.coef_)


@pytest.mark.parametrize("after_fit", [False, True])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("logistic", {"C": 1.0}),
        ("logistic", {"C": 1.0, "l1_ratio": 0.5, "fit_intercept": False}),
        ("multinomial", {"C": 1.0}),
        ("linear", {"alpha": 1e-3}),  # Its summed penalty grows with each batch.
        ("poisson", {"alpha": 1e-3, "l1_ratio": 0.5}),
    ],
)
def test_a_step_on_a_batchs_own_columns_is_that_on_them_all(
    family, options, after_fit, rng, monkeypatch
):
    X = scipy.sparse.random_array((1200, 6000), density=5e-4, format="lil", rng=rng)
    X[:, 7] = 2000 + rng.normal(size=(1200, 1))  # It is made dense, and centred.
    X[:, 8:14] = rng.normal(size=(1200, 6)) * (rng.random((1200, 6)) < 0.3)
    eta, X = X[:, 8:14] @ rng.normal(0, 0.5, 6), X.tocsr()
    y = rng.poisson(np.exp(eta)).clip(max={"logistic": 1, "multinomial": 2}.get(family))

    def learnt():
        estimator = ESTIMATORS[family](**options)
        return stream(
            estimator.fit(X[:400], y[:400]) if after_fit else estimator, X[400:], y[400:], 200
        )

    narrow = learnt()
    monkeypatch.setattr(online, "_FEWEST_TO_NARROW", 10**9)
    whole = learnt()
    assert not np.array_equal(narrow.coef_, whole.coef_)
    assert np.linalg.norm(narrow.coef_ - whole.coef_) < 0.1 * np.linalg.norm(whole.coef_)
    assert narrow.score(X, y) == pytest.approx(whole.score(X, y), abs=0.02)


def test_a_batch_may_hold_few_of_a_categorys_levels(rng):
    frame = pd.DataFrame({"x": rng.normal(size=9000), "shop": np.arange(9000) % 3000})
    effects, frame["shop"] = rng.normal(size=3000), frame["shop"].astype("category")
    y = frame["x"] + effects[frame["shop"].cat.codes] + rng.normal(0, 0.1, 9000)
    ours = LinearRegression(1e-6).partial_fit(frame[:3000], y[:3000])
    assert stream(ours, frame[3000:], y[3000:], 300).score(frame, y) > 0.99
