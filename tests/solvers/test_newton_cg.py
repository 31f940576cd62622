import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from numpy.testing import assert_allclose

import fastmle
from fastmle import InputError, fit
from fastmle.data.readers.opening import matrix_design
from fastmle.families import FAMILIES
from fastmle.kernels.kinds import Kind
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from tests import reference
from tests.laws.cases import thinned
from tests.reference import simulate
from tests.strategies import CONVEX, fittable


@pytest.fixture(autouse=True, scope="module")
def _without_newtons_help():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastmle.fitting.plan._MOST_FOR_NEWTONS_FINISH", 0)
        yield


@given(fittable())
def test_it_matches_newton_on_raw_columns(p):
    X = (p.X + 30) * np.geomspace(1, 1e4, p.shape[1])
    exact = reference.fit(p.family, X, p.y, p.weights)
    for layout in (X, np.asfortranarray(X), scipy.sparse.csr_array(X)):
        assert (
            reference.distance(
                fit(layout, p.y, family=p.family, weights=p.weights, solver="newton-cg"), exact
            )
            < 1e-6
        )


@pytest.mark.parametrize("family", thinned([*CONVEX]))
def test_large_correlated_data(family, rng):
    X, y = reference.simulate(family, 120_000, 30, rng)
    X = X.cumsum(axis=1)
    reference.assert_promised_accuracy(
        fit(X, y, family=family, solver="newton-cg"), reference.fit(family, X, y), False
    )


def words(family, n_rows, n_columns, rng):
    frequency = 1 / (np.arange(n_columns) + 10)
    indices = rng.choice(n_columns, 10 * n_rows, p=frequency / frequency.sum())
    X = scipy.sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, 10 * np.arange(n_rows + 1)),
        (n_rows, n_columns),
    )
    return X, reference.draw(family, X @ rng.normal(0, 0.5, n_columns), rng) + 150 * (
        family == "linear"
    )


def objective(model, X, y, l2):
    loss = reference.derivatives(model.family, X @ model.coef + model.intercept, y)[0]
    return loss.mean() + l2 / 2 * model.coef @ model.coef


def gradient_norm(model, X, y, l2):
    slope = reference.derivatives(model.family, X @ model.coef + model.intercept, y)[1] / len(y)
    return np.linalg.norm(np.append(slope.sum(), X.T @ slope + l2 * model.coef))


@pytest.mark.parametrize("family", ["logistic", "linear", "probit"])
def test_wide_sparse_data_by_both_solvers(family, rng):
    X, y = words(family, 20_000, 30_000, rng)
    model, sgd = (fit(X, y, family=family, l2=1e-3, solver=solver) for solver in ("auto", "sgd"))
    assert gradient_norm(model, X, y, 1e-3) < 1e-10
    assert 0 < objective(sgd, X, y, 1e-3) / objective(model, X, y, 1e-3) - 1 < 5e-5
    with pytest.raises(InputError, match=r'7\.2 GB.*solver="newton-cg"'):
        fit(X, y, family=family, solver="newton")


def test_a_category_with_100_000_levels(rng):
    level = np.append(np.arange(100_000), rng.integers(0, 100_000, 200_000))
    frame = pd.DataFrame(
        {"shop": [f"s{k:06}" for k in level], "x": rng.standard_normal(len(level)) + level / 1e5}
    )
    frame["y"] = np.sin(level) + 2 * frame["x"] + rng.standard_normal(len(level))
    model, within = (
        fit(frame, "y", family="linear"),
        frame[["x", "y"]] - frame.groupby("shop").transform("mean"),
    )
    assert len(model.params) == 100_001
    assert model.params[-1] == pytest.approx(
        within["x"] @ within["y"] / (within["x"] @ within["x"]), abs=2e-6
    )


@pytest.mark.parametrize("family", ["logistic", "probit"])
def test_it_names_separated_levels_and_empty_columns(family, rng):
    X, y = reference.simulate("logistic", 3000, 2, rng)
    level = rng.integers(0, 6, 3000)
    y[level == 2], y[level == 4] = 1, 0
    X = np.column_stack([X, np.zeros(3000), np.eye(6)[level, 1:]])
    models = []
    for solver in ("newton-cg", "newton"):
        with pytest.warns(fastmle.SeparationWarning), pytest.warns(fastmle.AliasedColumnWarning):
            models.append(fit(scipy.sparse.csr_array(X), y, family=family, solver=solver))
        assert (models[-1].aliased, models[-1].separated) == (("x2",), ("x4", "x6"))
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-7)


def test_a_sparse_column_with_a_large_mean(family, rng):
    X, y = reference.simulate(family, 500, 2, rng)
    X[:, 0] += 1e7
    model = fit(scipy.sparse.csr_array(X), y, family=family, solver="newton-cg", l2=1e-9)
    params = model.params - (model.params[0] if model.params.ndim > 1 else 0)
    exact = reference.fit(family, X, y)
    assert reference.distance(exact._replace(params=params), exact) < 1e-3


def test_too_few_iterations_are_reported(rng):
    with pytest.warns(fastmle.ConvergenceWarning):
        assert not fit(
            *words("logistic", 2000, 3000, rng), family="logistic", l2=1e-4, max_iter=1
        ).converged


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("data", np.nan, "row 5, column"), ("indices", 999, "outside"), ("indices", -7, "outside")],
)
@pytest.mark.parametrize("solver", ["newton", "newton-cg", "sgd"])
def test_a_damaged_matrix(field, value, message, solver, rng):
    X, y = words("linear", 100, 20, rng)
    getattr(X, field)[55] = value
    with pytest.raises(InputError, match=message):
        fit(X, y, family="linear", solver=solver, l2=0.1)


@pytest.mark.parametrize("name", ["logistic", "probit", "multinomial"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_products_from_kept_curvatures_are_those_of_the_hessian(name, layout, rng):
    X, y = simulate(name, 700, 30, rng)
    vectors = {"y": y, "weights": rng.integers(3, size=700)}
    block, count = Block(matrix_design(layout(X)), vectors), 3 if name == "multinomial" else 1
    (params, other, direction), loss = rng.normal(0, 0.2, (3, 31 * count)), FAMILIES[name].loss
    request = Request(Kind.HESSIAN, loss, params, np.zeros(30))
    diagonal = run.sums(block, request._replace(kind=Kind.DIAGONAL))
    hessian = run.sums(block, request).gram
    np.testing.assert_allclose(diagonal.gram, hessian.diagonal())
    firsts = np.arange(31 * count) // 31 * 31
    np.testing.assert_allclose(diagonal.column_sums, hessian[firsts, range(31 * count)])
    for point in params, other:  # What was kept must not serve the second.
        request = request._replace(params=point)
        product = run.sums(block, request._replace(kind=Kind.PRODUCT, direction=direction))
        np.testing.assert_allclose(product.gradient, run.sums(block, request).gram @ direction)
