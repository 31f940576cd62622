import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import InputError, fit
from fastmle.objective.objective import Objective


def clustered(rng, n_rows, n_columns, n_classes):
    y = rng.permutation(n_rows) % n_classes
    return rng.standard_normal((n_rows, n_columns)) + rng.normal(0, 0.3, (n_classes, n_columns))[
        y
    ], y


@pytest.mark.parametrize("label", [lambda y: 3 * y, lambda y: np.char.mod("c%04d", y), None])
def test_two_thousand_classes(label, rng, tmp_path):
    X, y = clustered(rng, 4000, 2, 2000)
    if label:
        model = fit(X, label(y), family="multinomial", l2=1e-3)
        assert (model.classes == label(np.arange(2000))).all()
    else:
        frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.char.mod("c%04d", y)})
        frame.to_parquet(path := tmp_path / "data.parquet")
        model = fit(path, "y", family="multinomial", l2=1e-3)
    residuals = model.predict_proba(X) - (y[:, None] == np.arange(2000))
    assert model.converged
    assert_allclose(residuals.T @ X / len(y), -1e-3 * model.coef, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"l1": 1e-4}, {"solver": "sgd", "l2": 1e-3}])
def test_too_many_classes_for_a_hessian(options, rng):
    X, y = clustered(rng, 6000, 1, 300)
    weights = rng.integers(1, 4, len(y))
    model = fit(X, y.astype(object), family="multinomial", weights=weights, **options)
    assert model.converged
    assert_allclose(weights @ model.predict_proba(X), np.bincount(y, weights), rtol=0.02)
    with pytest.raises(Exception, match=r"at most 250 classes"):
        model.conf_int()


def test_one_class_too_many():
    with pytest.raises(InputError, match="over 2,000 classes"):
        fit(np.ones((2001, 1)), np.arange(2001), family="multinomial")


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"fit_intercept": False}, {"weights": np.arange(3000) % 3}],
)
def test_the_kronecker_preconditioner_saves_passes_and_changes_no_answer(options, rng, monkeypatch):
    X, y = clustered(rng, 3000, 30, 6)
    X = X * np.geomspace(1, 0.01, 30) @ rng.standard_normal((30, 30)) + 1
    options = options | {"family": "multinomial", "l2": 1e-4}
    model, exact = (fit(X, y, solver=solver, **options) for solver in ("newton-cg", "newton"))
    assert_allclose(model.params, exact.params, atol=1e-5)
    monkeypatch.setattr(Objective, "sharpener", lambda self: None)
    assert model.n_passes < fit(X, y, solver="newton-cg", **options).n_passes / 3


@pytest.mark.parametrize("n_rows", [1500, 20_000])
def test_the_kronecker_preconditioner_on_dask_with_and_without_a_subsample(n_rows, rng):
    X, y = clustered(rng, n_rows, 8, 3)
    X, options = X + 3 * X[:, :1], {"family": "multinomial", "l2": 1e-3}
    parts = da.from_array(X, (n_rows // 3, 8)), da.from_array(y, n_rows // 3)
    model = fit(*parts, solver="newton-cg", **options)
    assert_allclose(model.params, fit(X, y, **options).params, atol=1e-6)
