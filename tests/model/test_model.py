import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import fastmle
from fastmle import InputError, fit
from tests.reference import simulate


@pytest.fixture
def logistic(rng):
    X, y = simulate("logistic", 400, 3, rng)
    y = np.where(y, "yes", "no")
    return fit(X, y, family="logistic"), X, y


@pytest.fixture
def linear(rng):
    X, y = simulate("linear", 400, 3, rng)
    return fit(X, y, family="linear"), X, y


def test_logistic_distribution(logistic):
    model, X, y = logistic
    p = expit(X @ model.coef + model.intercept)
    assert model.names == ("Intercept", "x0", "x1", "x2")
    assert_allclose(model.predict_proba(X), np.column_stack([1 - p, p]))
    assert_allclose(model.log_prob(X, y), np.log(np.where(y == "yes", p, 1 - p)))
    assert_array_equal(model.predict(X), np.where(p > 0.5, "yes", "no"))
    assert_array_equal(model.predict(X, threshold=0.2), np.where(p > 0.2, "yes", "no"))
    expected = {
        "n_obs": 400,
        "log_prob": model.loglik / 400,
        "accuracy": (model.predict(X) == y).mean(),
    }
    assert model.evaluate(X, y) == pytest.approx(expected)


def test_linear_distribution(linear):
    model, X, y = linear
    mean = X @ model.coef + model.intercept
    assert_allclose(model.predict(X), mean)
    assert_allclose(model.log_prob(X, y), stats.norm.logpdf(y, mean, model.sigma))
    expected = {"n_obs": 400, "log_prob": model.loglik / 400, "rmse": model.sigma}
    assert model.evaluate(X, y) == pytest.approx(expected)


def test_samples_are_seeded(logistic, linear):
    for model, X, _ in (logistic, linear):
        assert_array_equal(model.sample(X, random_state=1), model.sample(X, random_state=1))
        assert (model.sample(X) != model.sample(X)).any()


def test_labels_of_one_class_can_be_scored(logistic):
    model, X, _ = logistic
    for k, label in enumerate(model.classes):
        assert_allclose(model.log_prob(X, [label] * 400), np.log(model.predict_proba(X)[:, k]))


def test_immutable_picklable_and_free_of_data(plain_family, rng):
    X, y = simulate(plain_family, 20_000, 3, rng)
    vectors = {"weights": np.ones(len(y)), "cluster": np.arange(len(y)) // 2}
    model = fit(X, y, family=plain_family, weight_type="frequency", **vectors)
    assert len(pickle.dumps(model)) < 4000
    for each in (model, pickle.loads(pickle.dumps(model, protocol=4))):
        assert_array_equal(each.interval(X), model.interval(X))
        with pytest.raises(dataclasses.FrozenInstanceError):
            each.loglik = 0
        with pytest.raises(ValueError, match="read-only"):
            each.coef[0] = 0


def test_an_offset_is_required_if_the_fit_had_one(plain_family, rng):
    (X, y), offset = simulate(plain_family, 300, 2, rng), rng.standard_normal(300)
    model = fit(X, y, family=plain_family, offset=offset)
    with pytest.raises(InputError, match="offset=0"):
        model.predict(X)
    assert_allclose(
        model.linear_predictor(X, offset=offset), model.linear_predictor(X, offset=0) + offset
    )
    if plain_family not in ("gamma", "tweedie"):  # Their `loglik` is R's, at another dispersion.
        assert model.log_prob(X, y, offset=offset).sum() == pytest.approx(model.loglik)


def test_missing_values_raise_or_stay_in_their_row(logistic, linear):
    for model, X, y in (logistic, linear):
        X[7, 1] = np.nan
        with pytest.raises(InputError, match="X at row 7, column 1 is NaN"):
            model.predict(X)
        y = np.where(np.arange(400) == 9, None if model.classes is not None else np.nan, y)
        for method in (model.predict, model.sample, model.linear_predictor):
            assert np.flatnonzero(pd.isna(method(X, missing="nan"))).tolist() == [7]
        assert np.flatnonzero(np.isnan(model.log_prob(X, y, missing="nan"))).tolist() == [7, 9]
        assert model.evaluate(X, y, missing="nan")["n_obs"] == 398


def test_no_rows_give_no_results(logistic):
    assert logistic[0].predict_proba(np.empty((0, 3))).shape == (0, 2)


def test_misuse(logistic, linear):
    (classifier, X, y), regression = logistic, linear[0]
    for call, message in [
        (lambda: classifier.predict(X[:, :2]), "2 columns, but the model was fitted on 3"),
        (
            lambda: classifier.log_prob(X, np.where(y == "no", "maybe", y)),
            "'maybe', but the classes",
        ),
        (lambda: classifier.predict(X, threshold=50), "a probability"),
        (lambda: classifier.predict(X, missing="drop"), "'raise', 'nan'"),
        (lambda: classifier.interval(X, kind="observation"), "a y that is a number"),
        (lambda: classifier.conf_int(95), "such as 0.95"),
        (lambda: regression.predict_proba(X), "needs classes"),
        (lambda: regression.predict(X, threshold=0.5), "needs classes"),
        (lambda: regression.summary(exponentiate=True), "means nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"cov": None}, 'cov="auto"'), ({"l2": 0.1}, "l2=0"), ({"solver": "sgd"}, 'cov="classical"')],
)
def test_absent_standard_errors_say_how_to_get_them(options, remedy, linear):
    model = fit(*linear[1:], family="linear", **options)
    for name in ("cov", "stderr", "pvalues"):
        with pytest.raises(InputError, match=remedy):
            getattr(model, name)
    assert remedy in " ".join(str(model.summary()).split())


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_a_few_rows_of_a_wide_model_read_only_their_own_parameters(family, rng):
    n_rows, n_levels = 12_000, 6000
    frame = pd.DataFrame({"x": rng.random(n_rows), "g": np.arange(n_rows) % n_levels})
    matrix = scipy.sparse.random_array((n_rows, n_levels), density=1e-3, format="csr", rng=rng)
    y = rng.integers(3, size=n_rows)
    for X, options in (frame, {"categorical": "g"}), (matrix, {}):
        model = fastmle.fit(X, y, family=family, l2=1e-3, **options)
        whole = model.linear_predictor(X)
        for rows in slice(0, 1), slice(5998, 6003), slice(-1, None):
            assert_allclose(model.linear_predictor(X[rows]), whole[rows], atol=1e-14)
