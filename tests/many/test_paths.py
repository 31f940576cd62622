"""A path gives what a loop over `fit` would."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastmle import InputError, InputWarning, fit, fit_path
from fastmle.errors import collecting
from fastmle.testing import Problem, problems
from tests import reference
from tests.after.conftest import rows
from tests.inference.test_published_results import formula_case
from tests.strategies import CONVEX

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty is at an end")


def by_hand(table, formula, folds, alpha, l1_ratio=1.0, **options):
    """The mean held-out deviance, and its error."""
    scores, totals = [], []
    for k in np.unique(folds):
        model = fit(
            table[folds != k], formula, l1=alpha * l1_ratio, l2=alpha * (1 - l1_ratio), **options
        )
        held, weights = table[folds == k], options.get("weights")
        scores.append(
            model.evaluate(held, metrics=["deviance"], weights=weights, unseen="zero")["deviance"]
        )
        totals.append(held[weights].sum() if weights else len(held))
    mean = np.average(scores, weights=totals)
    return mean, np.sqrt(np.average((scores - mean) ** 2, weights=totals) / (len(scores) - 1))


@pytest.mark.parametrize("name", ["boston_lasso", "pima_net"])
def test_glmnet(name, reference_data):
    case, table = formula_case(reference_data, name)
    path = fit_path(table, case["formula"], alphas=25, min_ratio=1e-3, **case["options"])
    assert_allclose(path.alphas, case["alphas"], rtol=1e-6)
    assert_allclose(path.params, case["coef"], rtol=1e-4, atol=1e-5)
    assert_allclose(
        [path.cv_deviance, path.cv_stderr], [case["cv_deviance"], case["cv_stderr"]], 1e-4
    )
    assert (path.best, path.best_1se) == (case["best"], case["best_1se"])


@pytest.mark.parametrize("l1_ratio", [1, 0.4, 0])
def test_every_family(family, l1_ratio, rng):
    table, formula = rows(family, rng), "y ~ x + z + a * b"
    options = {"family": family, "weights": "w", "standardize": l1_ratio < 1}
    options |= {"weight_type": "frequency"}
    options |= {"theta": 2.0} if family == "negative-binomial" else {}
    options |= {} if family == "multinomial" else {"offset": "shift"}
    table["shift"] = table["z"] / 9
    path = fit_path(table, formula, l1_ratio=l1_ratio, alphas=12, min_ratio=0.01, cv="k", **options)
    if l1_ratio:
        assert not path.model(0).coef.any()
        assert fit(table, formula, l1=0.999 * l1_ratio * path.alphas[0], **options).coef.any()
    for i in 1, 6, 11:
        alpha, found = path.alphas[i], path.model(i)
        model = fit(table, formula, l1=alpha * l1_ratio, l2=alpha * (1 - l1_ratio), **options)
        for name in "deviance", "null_deviance", "loglik":
            assert_allclose(getattr(found, name), getattr(model, name), rtol=1e-6, err_msg=name)
        if l1_ratio < 1:  # A lasso may share a coefficient among a factor's levels in many ways.
            assert_allclose(path.params[i], model.params, rtol=1e-5, atol=1e-7)
            assert found.dispersion == pytest.approx(model.dispersion)
        expected = by_hand(table, formula, table["k"], alpha, l1_ratio, **options)
        assert_allclose([path.cv_deviance[i], path.cv_stderr[i]], expected, rtol=1e-5)


def test_theta_is_estimated_at_each_penalty(rng):
    table = rows("negative-binomial", rng)
    path = fit_path(table, "y ~ x + z", family="negative-binomial", alphas=5, cv=3)
    for i, alpha in enumerate(path.alphas):
        model = fit(table, "y ~ x + z", family="negative-binomial", l1=alpha)
        assert_allclose(
            [path.model(i).theta, *path.params[i]], [model.theta, *model.params], 1e-5, 1e-8
        )
    assert path.best > 0


@pytest.mark.parametrize("family", ["linear", "logistic", "gamma"])
def test_many_rows_keep_the_accuracy_of_fit(family, rng):
    X = rng.standard_normal((150_000, 20)) + rng.standard_normal((150_000, 1))
    y = reference.draw(family, X[:, :8] @ rng.uniform(-0.4, 0.4, 8), rng)
    folds = np.arange(len(y)) % 3
    path = fit_path(X, y, family=family, alphas=20, cv=folds)
    errors = fit(X, y, family=family).stderr
    for i in 3, 10, 19:
        model = fit(X, y, family=family, l1=path.alphas[i], tol=1e-15)
        assert np.abs((path.params[i] - model.params) / errors).max() < 1e-3
        scores = [
            fit(X, y, family=family, l1=path.alphas[i], where=folds != k).evaluate(
                X, y, metrics="deviance", where=folds == k
            )["deviance"]
            for k in range(3)
        ]
        assert path.cv_deviance[i] == pytest.approx(np.mean(scores), 2e-4)  # Folds stop sooner.


@pytest.mark.parametrize("family", ["linear", "logistic", "multinomial", "ordinal"])
@pytest.mark.parametrize(("l1_ratio", "density"), [(1, 1), (0.5, 1), (1, 0.1), (0, 0.1)])
def test_wide_data(family, l1_ratio, density, rng):
    X = rng.standard_normal((90, 1200)) * (rng.random((90, 1200)) < density)
    y = reference.draw(family, X[:, :9].sum(axis=1), rng)
    X, held = X if density == 1 else scipy.sparse.csr_array(X), np.arange(90) % 4 == 0
    path = fit_path(X, y, family=family, l1_ratio=l1_ratio, alphas=20, validation=held)
    for i in 5, 19:
        options = {
            "family": family,
            "l1": path.alphas[i] * l1_ratio,
            "l2": path.alphas[i] * (1 - l1_ratio),
        }
        model = fit(X, y, where=~held, **options)
        assert_allclose(path.params[i], model.params, atol=1e-5)
        scores = model.evaluate(X, y, metrics="deviance", where=held)
        assert path.cv_deviance[i] == pytest.approx(scores["deviance"], 1e-4)


@pytest.mark.parametrize(
    ("family", "order", "dtype", "l1_ratio"),
    [("linear", "C", "f8", 1), ("logistic", "F", "f8", 0.5), ("poisson", "C", "f4", 1)],
)
def test_a_very_wide_path_is_optimal_in_every_column(family, order, dtype, l1_ratio, rng):
    X = rng.standard_normal((70, 2500)) + rng.normal(0, 3, 2500)
    eta = (X[:, :6] - X[:, :6].mean(axis=0)).sum(axis=1) / 3
    y, weights, offset = reference.draw(family, eta, rng), rng.integers(0, 3, 70), eta[::-1] / 2
    far = np.where(np.arange(2500) % 50, 0, 2.0**46) * (dtype == "f8")  # As timestamps are.
    X = np.asarray(X + far, dtype, order)
    options = {"family": family, "weights": weights, "offset": offset, "l1_ratio": l1_ratio}
    moved, near = fit_path(X, y, alphas=30, min_ratio=0.03, **options), X - far
    path = fit_path(near, y, alphas=moved.alphas, **options)
    assert_allclose(moved.params[:, 1:], path.params[:, 1:], atol=1e-6)
    mean = {"linear": lambda eta: eta, "logistic": expit, "poisson": np.exp}[family]
    for alpha, params in zip(path.alphas, path.params, strict=True):
        residuals, coef = y - mean(params[0] + near @ params[1:] + offset), params[1:]
        pull = (weights * residuals) @ near / weights.sum() / alpha - (1 - l1_ratio) * coef
        assert_allclose(pull[coef != 0], l1_ratio * np.sign(coef[coef != 0]), atol=1e-4)
        assert np.abs(pull).max() <= l1_ratio + 1e-4


@pytest.mark.parametrize("family", ["linear", "logistic"])
@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_nothing_held_out_reaches_a_fit(family, column, rng):
    table, alphas = rows(family, rng).astype({"y": float}), [0.1, 0.01]
    held = table["k"] == 1
    table.loc[held, column] = {
        "x": 1e7 * table["x"],
        "y": 1e9 if family == "linear" else 1,
        "w": 1000,
    }[column]
    options = {"family": family, "standardize": True, "weights": "w"}
    path = fit_path(table, "y ~ x + z + a", alphas=alphas, validation="k == 1", **options)
    for alpha, found in zip(alphas, path.cv_deviance, strict=True):
        model = fit(table[~held], "y ~ x + z + a", l1=alpha, **options)
        assert found == pytest.approx(
            model.evaluate(table[held], metrics="deviance", weights="w")["deviance"], 1e-6
        )
    assert np.isnan(path.cv_stderr).all()
    assert path.best_1se == path.best


@pytest.mark.parametrize(
    "split",
    [
        {"cv": 4},
        {"cv": "a"},
        {"groups": "g", "cv": 3},
        {"validation": "z > 4"},
        {"validation": "t"},
    ],
    ids=str,
)
def test_every_source_has_the_same_folds(split, rng, tmp_path):
    table = (
        rows("logistic", rng, 3000).drop(columns="day").assign(g=rng.integers(0, 70, 3000) * 997)
    )
    options = {"family": "logistic", "alphas": 6, "where": "x > -2", **split}
    expected = fit_path(table, "y ~ x + b + bs(w * x, df=4)", **options)
    for k in range(3):
        table[1000 * k : 1000 * (k + 1)].to_parquet(tmp_path / f"{k}.parquet")
    table.to_csv(tmp_path / "rows.csv", index=False)
    for X in tmp_path / "rows.csv", tmp_path / "*.parquet", dd.from_pandas(table, 7):
        path = fit_path(X, "y ~ x + b + bs(w * x, df=4)", **options)
        assert_allclose(path.cv_deviance, expected.cv_deviance, rtol=1e-7)


def test_random_folds_are_seeded_and_stratified(rng):
    X, y = rng.standard_normal((200_000, 2)), np.arange(200_000) % 40_000 == 0
    options = {"family": "logistic", "alphas": [1.0], "cv": 5}
    assert fit_path(X, y, **options).cv_stderr[0] < 1e-12  # Each fold has one event.
    options["family"], y = "linear", X[:, 0]
    first, again, other = (
        fit_path(given, y, random_state=seed, **options).cv_stderr
        for given, seed in [(X, 1), (da.from_array(X, (70_001, 2)), 1), (X, 2)]
    )
    assert again == pytest.approx(first, 1e-7)
    assert other != pytest.approx(first, 1e-3)


def test_groups_stay_whole(rng):
    table = pd.DataFrame({"g": np.repeat(np.arange(40), 10), "x": rng.standard_normal(400)})
    table["y"] = np.repeat(rng.standard_normal(40), 10)
    options = {"family": "linear", "alphas": [1e-4], "cv": 4}
    assert fit_path(table, "y ~ C(g)", **options).cv_deviance[0] < 0.01
    assert fit_path(table, "y ~ C(g)", groups="g", **options).cv_deviance[0] > 0.5


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_a_class_or_level_that_a_fold_lacks(family, rng):
    table = rows(family, rng)
    table["y"] = np.where(table.index == 0, 1, 2 * table["y"])
    table.loc[1, "a"] = "rare"
    with pytest.warns(InputWarning, match="class 1"):
        path = fit_path(table, "y ~ x + a", family=family, l1_ratio=0.5, alphas=5, cv=4)
    assert np.isfinite(path.cv_deviance).all()
    assert path.best > 0


def test_constraints(rng):
    table, formula = rows("tweedie", rng, 2000), "y ~ x + k + a + bs(z, df=5)"
    options = {
        "family": "tweedie",
        "bounds": {"x": (None, 0.2)},
        "monotone": {"z": "decreasing"},
        "penalty_factor": {"a": 0, "x": 9},
    }
    path = fit_path(table, formula, alphas=9, min_ratio=1e-3, cv=3, **options)
    assert np.flatnonzero(path.model(0).coef).tolist() == [2, 3]
    assert np.count_nonzero(fit(table, formula, l1=0.999 * path.alphas[0], **options).coef) > 2
    for i, alpha in enumerate(path.alphas):
        assert_allclose(path.params[i], fit(table, formula, l1=alpha, **options).params, atol=1e-6)
    assert path.model(-1).coef[0] == 0.2


def test_the_path_as_an_object(rng):
    table = rows("linear", rng)
    with pytest.warns(InputWarning, match="It is the smallest"):
        path = fit_path(table, "y ~ x", family="linear", alphas=[0.2, 0.4], cv=3)
    assert path.summary()["alpha"] == [0.4, 0.2]
    assert "best" in str(path.summary())
    assert_array_equal(pickle.loads(pickle.dumps(path)).model().params, path.params[1])
    with pytest.raises(InputError, match="No rows were held out"):
        fit_path(table, "y ~ x", family="linear", alphas=2).model()
    with pytest.raises(InputError, match="no position"):
        path.model(0.2)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"l1": 0.1}, "alphas"),
        ({"alphas": [1, 0]}, "over 0"),
        ({"alphas": 0.1}, "a list"),
        ({"alphas": [1], "min_ratio": 0.1}, "count"),
        ({"l1_ratio": 2}, "from 0 to 1"),
        ({"cv": 1}, "from 2"),
        ({"cv": 501}, "as many rows"),
        ({"cv": "kk"}, "no such column"),
        ({"cv": np.ones(500)}, "1 different label,"),
        ({"cv": "k", "groups": "a"}, "settled"),
        ({"groups": "a"}, "as many groups"),
        ({"cv": 3, "validation": "t"}, "place of"),
        ({"validation": "k"}, "`validation` needs True or False"),
        ({"validation": "z > 0"}, "not all"),
        ({"validation": "y == 1"}, "cannot be fitted"),
        ({"cluster": "a"}, "groups"),
        ({"penalty_factor": {"x": 0}}, "no path"),
    ],
)
def test_mistakes(options, match, rng):
    with pytest.raises(InputError, match=match):
        fit_path(rows("logistic", rng), "y ~ x", family="logistic", **options)


@pytest.mark.parametrize("family", ["linear", "ordinal"])
def test_a_lasso_has_one_answer_for_a_category_of_two_levels(family, rng):
    table = rows(family, rng)
    path = fit_path(table, "y ~ b + cut(z, 4) + x", family=family, alphas=12, standardize=True)
    assert not path.params[:, path.names.index("b[u]")].any()
    model = fit(table, "y ~ b + cut(z, 4) + x", family=family, l1=path.alphas[9], standardize=True)
    assert_allclose(path.params[9], model.params, atol=1e-7)
    assert model.evaluate(table, metrics="deviance")["deviance"] == pytest.approx(
        model.deviance / 500
    )


def test_a_step_so_far_off_that_curvature_underflows_is_not_the_end():
    problem = Problem("multinomial", seed=1, shape=(29, 1), decades=6, weighting="skewed")
    options = {"family": "multinomial", "weights": problem.weights, "weight_type": "sampling"}
    with collecting():
        path = fit_path(problem.X, problem.y, l1_ratio=0, alphas=9, cv=3, **options)
        for alpha, params in zip(path.alphas, path.params, strict=True):
            assert_allclose(params, fit(problem.X, problem.y, l2=alpha, **options).params, 1e-6)


def test_a_constant_column_has_no_penalty_once_standardized(rng):
    table = rows("poisson", rng).assign(one=1.0)
    path = fit_path(table, "y ~ 0 + one + x", family="poisson", standardize=True, alphas=3)
    assert_allclose(path.params[0], [np.log(table["y"].mean()), 0], atol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
def test_memory_does_not_grow_with_folds_times_rows(solver, rng):
    X, weights, peaks = rng.standard_normal((200_000, 3)), rng.integers(1, 4, 200_000) * 1.0, []
    y, options = X[:, 0] > rng.logistic(size=len(X)), {"standardize": True, "solver": solver}
    options |= {"weight_type": "frequency"}
    for n_folds in 3, 3, 20:  # The first compiles.
        tracemalloc.start()
        fit_path(X, y, family="logistic", weights=weights, alphas=2, cv=n_folds, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@given(
    problems(family=[*CONVEX]),
    st.sampled_from([1, 0.5, 0]),
    st.booleans(),
    st.sampled_from([1, 1e4, 1e9]),
)
def test_awkward_data_gives_the_objective_of_fit(problem, l1_ratio, standardize, far_out):
    X, y = problem.X, problem.y
    is_present = np.ones(len(y), bool) if problem.weights is None else problem.weights > 0
    # No folds can share a class, or the events, of just one row.
    assume(1 not in np.unique(y[is_present] > 0, return_counts=True)[1])
    if far_out > 1:
        X = X.astype(float)
        X[0, 0] = far_out * np.abs(X[:, 0]).max()
    options = {"family": problem.family, "weights": problem.weights, "standardize": standardize}
    options |= {"weight_type": "frequency"}
    options |= {"theta": 2.0} if problem.family == "negative-binomial" else {}
    sizes = (
        np.sqrt(np.cov(X.T, aweights=problem.weights, ddof=0).reshape(X.shape[1], -1).diagonal())
        if standardize
        else 1
    )
    with collecting():
        path = fit_path(X, y, l1_ratio=l1_ratio, alphas=9, cv=3, **options)
        for i in 0, 4, 8:
            l1, l2 = path.alphas[i] * l1_ratio, path.alphas[i] * (1 - l1_ratio)
            ours, theirs = (
                fitted.deviance / (2 * fitted.n_obs)
                + np.sum(l1 * np.abs(fitted.coef * sizes) + l2 / 2 * (fitted.coef * sizes) ** 2)
                for fitted in (path.model(i), fit(X, y, l1=l1, l2=l2, **options))
            )
            assert ours <= theirs * (1 + 1e-8) or not path.model(i).converged
