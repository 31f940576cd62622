"""Formulas, gaps and limits in the top-level estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from fastmle import InputError, LinearRegression, LogisticRegression, PoissonRegressor, fit


def people(rng, n=400):
    frame = pd.DataFrame({"age": rng.uniform(18, 80, n), "town": rng.choice([*"abc"], n)})
    frame["y"], frame["note"] = rng.normal(size=n), [f"row {k}" for k in range(n)]
    counts = rng.poisson(np.exp(((frame["age"] - 50) / 25) ** 2 - 0.8))
    frame.loc[::9, "age"], frame.loc[::11, "town"] = np.nan, None
    return frame, counts


@pytest.mark.parametrize(
    ("estimator", "family"),
    [(LinearRegression, "linear"), (PoissonRegressor, "poisson"), (LogisticRegression, "logistic")],
)
def test_a_grid_of_formulas(rng, estimator, family):
    X, counts = people(rng)
    y, formulas = (
        counts > 0 if family == "logistic" else counts,
        ["~ age + y", "~ ns(age, df=3) + town"],
    )
    pipeline = make_pipeline(estimator(missing="indicator"))
    grid = {f"{estimator.__name__.lower()}__formula": formulas}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y)
    assert [*search.best_params_.values()] == formulas[1:]
    whole = X.assign(visits=y)
    model = fit(whole, f"visits {formulas[1]}", family=family, missing="indicator")
    assert_allclose(search.predict(X), model.predict(X))
    assert search.n_features_in_ == 4
    named = estimator(formula=f"visits {formulas[1]}", missing="indicator")
    for arguments in [whole], [whole, y], [X, y]:
        assert_allclose(np.ravel(named.fit(*arguments).coef_), model.coef)
        assert_allclose(named.predict(X[["town", "age"]]), model.predict(X))


def test_limits_and_dropped_rows(rng):
    X, counts = people(rng)
    X, kept = X[["age", "y"]], X["age"].notna()
    dropping = LogisticRegression(C=0.01, missing="drop").fit(X, counts > 0)
    assert_allclose(dropping.coef_, LogisticRegression(C=0.01).fit(X[kept], counts[kept] > 0).coef_)
    assert (LinearRegression(bounds=(1, None), missing="drop").fit(X, counts).coef_ == 1).all()
    rising = PoissonRegressor(
        formula="~ cut(age, 5)", monotone={"age": "increasing"}, missing="drop"
    )
    assert (np.diff(rising.fit(X, counts).coef_) >= 0).all()
    with pytest.raises(InputError, match="partial_fit cannot take"):
        rising.partial_fit(X, counts)
    with pytest.raises(InputError, match="TransformedTargetRegressor"):
        LinearRegression(formula="log(n) ~ age").fit(X, counts)


def test_gaps_that_a_fit_never_met(rng):
    X, counts = people(rng)
    whole = X.assign(n=counts, code=np.arange(len(X)) % 3).dropna()
    model = fit(whole, "n ~ log(age) * town + C(code)", family="poisson", missing="indicator")
    row = {"age": None, "town": None, "code": None}
    with pytest.raises(InputError, match='no gaps in the fit, pass unseen="zero"'):
        model.predict({name: [np.nan] for name in row})
    expected = model.predict({"age": whole["age"].mean(), "town": "a", "code": 0})
    assert_allclose(model.predict(whole[:2].assign(**row), unseen="zero"), expected[0])
    assert_allclose(model.scorer(unseen="zero")(row), expected)
