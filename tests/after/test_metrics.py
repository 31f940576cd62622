import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics as theirs

from fastmle import InferenceWarning, InputError, fit, plot
from fastmle.after import metrics
from tests.after.conftest import rows


@pytest.mark.parametrize("weights", [None, "z"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ a + b"], ids=["distinct", "tied"])
def test_against_scikit_learn(formula, weights, table):
    model = fit(table, formula, family="logistic")
    found = model.evaluate(table, metrics=metrics.METRICS, weights=weights, by="k").to_frame()
    for k, group in table.groupby("k"):
        y, p, w = group["y"], model.predict_proba(group)[:, 1], group[weights] if weights else None
        false, true, _ = theirs.roc_curve(y, p, sample_weight=w)
        expected = {
            "auc": (auc := theirs.roc_auc_score(y, p, sample_weight=w)),
            "ks": np.abs(true - false).max(),
            "brier": theirs.brier_score_loss(y, p, sample_weight=w),
            "gini": 2 * auc - 1,
            "deviance": 2 * theirs.log_loss(y, p, sample_weight=w),
            "mae": theirs.mean_absolute_error(y, p, sample_weight=w),
            "actual_over_expected": np.average(y, weights=w) / np.average(p, weights=w),
        }
        assert_allclose(found.set_index("k").loc[k, [*expected]], [*expected.values()], rtol=1e-10)


def test_the_deviance_is_the_fits_own(family, rng):
    model = fit(table := rows(family, rng), "y ~ x", family=family)
    assert 500 * model.evaluate(table, metrics="deviance")["deviance"] == pytest.approx(
        model.deviance
    )


def test_the_gini_of_amounts(rng):
    model = fit(table := rows("tweedie", rng), "y ~ x", family="tweedie")
    y, rises = table["y"].to_numpy(), np.sign(np.subtract.outer(*[model.predict(table)] * 2))
    gaps = np.subtract.outer(y, y)
    assert model.evaluate(table, metrics="gini")["gini"] == pytest.approx(
        (rises * gaps).sum() / np.abs(gaps).sum()
    )
    with pytest.raises(InputError, match="two classes"):
        model.evaluate(table, metrics="auc")


def test_a_streamed_auc_is_within_its_bound(rng, tmp_path, monkeypatch):
    table = pd.DataFrame({"x": rng.standard_t(2, 1_500_000)})
    table["y"] = table["x"] + rng.logistic(size=len(table)) > 2
    table.to_parquet(path := tmp_path / "rows.parquet")
    model = fit(table, "y", family="logistic")
    exact, streamed, spread = (
        model.evaluate(X, metrics=["auc", "ks"]) for X in (table, path, dd.from_pandas(table, 5))
    )
    assert streamed == pytest.approx(exact, abs=1e-5)
    assert spread == pytest.approx(streamed, rel=1e-12)
    monkeypatch.setattr("fastmle.after.scored._MOST_SCORES", 1000)
    with pytest.warns(InferenceWarning, match="may be off"):
        model.evaluate(path, metrics="auc")


def test_plots_stream(table, tmp_path):
    table.to_parquet(path := tmp_path / "rows.parquet")
    model = fit(table, "y ~ x + a", family="logistic")
    for draw in plot.roc, plot.lift, plot.calibration, plot.binned_residuals:
        lines = [
            draw(model, X, ax=Figure().subplots()).lines[1].get_xydata()
            for X in (table, path, dd.from_pandas(table, 3))
        ]
        assert_allclose(lines[1:], [lines[0]] * 2)
    false, true = plot.roc(model, table, ax=Figure().subplots()).lines[1].get_data()
    assert np.trapezoid(true, false) == pytest.approx(model.evaluate(table, metrics="auc")["auc"])
    drawn = plot.effects(found := model.marginal_effects(table), ax=Figure().subplots())
    assert_allclose(drawn.lines[1].get_xdata(), found["estimate"])
    curves = model.average_prediction(table, at={"x": [0, 1, 2]}, by="b")
    assert_allclose(
        plot.effects(curves, ax=Figure().subplots()).lines[1].get_ydata(), curves["estimate"][3:]
    )
    ax = plot.coefficients(model, Figure().subplots(), exponentiate=True)
    assert all(float(label.get_text()) > 0 for label in ax.get_xticklabels(which="both"))
