"""A model remembers its rows, weights, trials and exposure. The laws cross these with families."""

import pickle
import sqlite3

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmle.plot
from fastmle import AliasedColumnWarning, InputError, fit
from tests.after.conftest import rows


def effects(model, X, **options):
    found = model.marginal_effects(X, **options)
    return [found["estimate"], found["stderr"]]


def in_sql(model, table, **options):
    table.to_sql("rows", connection := sqlite3.connect(":memory:"))
    found = connection.execute(f"SELECT {model.to_sql(**options)} FROM rows").fetchall()
    connection.close()
    return np.array(found, float)[:, 0]


@pytest.fixture
def gappy(table):
    """The level "s" is only in rows that the fit leaves out."""
    y, a = table["y"].mask(table["x"] > 1), table["a"].mask(table["z"] > 4.5, "s")
    return table.assign(y=y, a=a, w=table["w"] - 1).drop(columns="day")


def test_every_source_gives_the_fitted_rows(gappy, tmp_path):
    options = {"family": "logistic", "weights": "w", "weight_type": "frequency"}
    model = fit(gappy, "y ~ x + z + a", where="z < 4", missing="drop", **options)
    kept = gappy.query("z < 4").dropna().loc[lambda t: t.index.repeat(t["w"])]
    expected = effects(fit(kept, "y ~ x + z + a", family="logistic"), kept)
    model.save(tmp_path / "m.json")
    gappy.to_csv(tmp_path / "rows.csv", index=False)
    for X in gappy, tmp_path / "rows.csv", dd.from_pandas(gappy, 3):
        assert_allclose(effects(fastmle.load(tmp_path / "m.json"), X), expected, rtol=1e-7)
    assert f"N = {len(kept)}." in str(model.average_prediction(gappy))
    assert len(model.influence(gappy).leverage) == kept.index.nunique()


def test_a_files_codes_for_missing_values_are_remembered(table, tmp_path):
    table.assign(x=table["x"].mask(table["t"], -99)).to_csv(path := tmp_path / "rows.csv")
    coded = fastmle.Csv(path, missing_values=["-99.0"])
    model = fit(coded, "y ~ x", family="logistic", missing="drop")
    assert model.evaluate(path) == pytest.approx(model.evaluate(table[~table["t"]]))
    assert model.evaluate(fastmle.Csv(path, missing_values=[]))["n_obs"] == len(table)


def test_where_takes_the_place_of_the_fits_and_evaluate_has_none(table):
    model = fit(table, "y ~ x + z", family="logistic", where="z < 3")
    means = model.predict_proba(table)[:, 1]
    for where, expected in (None, table["z"] < 3), (True, table["z"] > 0), ("t", table["t"]):
        found = model.average_prediction(table, where=where)["estimate"]
        assert_allclose(found, means[expected].mean())
    assert model.evaluate(table)["n_obs"] == len(table)


@pytest.mark.parametrize("container", [pd.DataFrame, lambda table: dd.from_pandas(table, 2)])
def test_rows_that_cannot_be_told_are_refused(container, gappy):
    mask = gappy["y"].notna().to_numpy()
    by_values = fit(gappy, "y ~ x", family="logistic", where=mask)
    by_dropping = fit(gappy, "y ~ x", family="logistic", missing="drop")
    X = gappy[["x"]]
    for model in by_values, by_dropping:
        with pytest.raises(InputError, match=r"cannot be told.*where=True"):
            model.marginal_effects(container(X))
        assert_allclose(effects(model, container(X[mask])), effects(model, X, where=mask))
        assert "N = 500." in str(model.marginal_effects(container(X), where=True))


def test_a_matrix_with_dropped_rows(table):
    X, y = table[["x", "z"]].mask(table[["x", "z"]] > 4).to_numpy(), table["y"].to_numpy()
    kept = ~np.isnan(X).any(axis=1)
    model, expected = (
        fit(X, y, family="probit", missing="drop"),
        fit(X[kept], y[kept], family="probit"),
    )
    assert_allclose(effects(model, X), effects(expected, X[kept]), rtol=1e-7)
    assert_allclose(model.influence(X, y), expected.influence(X[kept], y[kept]), rtol=1e-6)


def test_weights_that_are_not_at_hand_are_asked_for(table):
    options = {"family": "logistic", "weight_type": "frequency"}
    named, unnamed = (fit(table, "y ~ x", weights=w, **options) for w in ("w", table["w"]))
    for model, X in (named, table.drop(columns="w")), (unnamed, table):
        for method in model.evaluate, model.marginal_effects, model.influence:
            with pytest.raises(InputError, match="weights=1"):
                method(X)
        assert model.evaluate(X, weights=table["w"]) == pytest.approx(named.evaluate(table))
        assert model.evaluate(X, weights=1)["n_obs"] == len(table)


def test_rows_that_absorbing_removed_are_skipped_only_in_the_fitted_table(table):
    table = table.assign(id=np.minimum(table.index, 450) // 2 + table.index % 7 // 6 * table.index)
    model = fit(table, "z ~ x | id", family="linear")
    assert model.evaluate(table)["n_obs"] == model.n_obs < len(table)
    with pytest.raises(InputError, match="removed from the fit"):
        model.evaluate(table[:300])


@pytest.mark.parametrize("family", ["linear", "gamma", "tweedie"])
def test_a_precision_narrows_its_rows_distribution(family, rng):
    w = rng.choice([0.05, 20], 4000)
    table = pd.DataFrame({"w": w, "y": rng.gamma(40 * w, 0.25 / w)})
    model = fit(table, "y ~ 1", family=family, weights="w", weight_type="precision")
    draws = pd.Series(model.sample(table, 0))
    assert_allclose(draws.groupby(w).std(), table["y"].groupby(w).std(), rtol=0.1)
    grid = pd.DataFrame({"y": np.linspace(5, 15, 2001), "w": 4.0})
    density = np.exp(model.log_prob(grid))
    assert np.average((grid["y"] - 10) ** 2, weights=density) == pytest.approx(2.5 / 4, rel=0.1)
    assert model.evaluate(table)["log_prob"] == pytest.approx(model.log_prob(table).mean())
    if family == "linear":
        low, high = model.interval(table, 0.9, "observation").T
        assert_allclose(table["y"].between(low, high).groupby(w).mean(), 0.9, atol=0.03)


WAYS = [("", {"exposure": "z"}), ("+ offset(log(z))", {}), ("", {"offset": "log_z"})]


@pytest.mark.parametrize(("written", "options"), WAYS)
def test_an_exposure_takes_the_place_of_the_fits(written, options, rng):
    table = rows("poisson", rng).assign(log_z=lambda t: np.log(t["z"])).drop(columns="day")
    model = fit(table, f"y ~ x {written}", family="poisson", **options)
    rates = np.exp(model.intercept + model.coef[0] * table["x"])
    for given, factor in ({"exposure": 1}, 1), ({"offset": 0}, 1), ({"exposure": "w"}, table["w"]):
        assert_allclose(model.predict(table.drop(columns=["z", "log_z"]), **given), rates * factor)
        assert_allclose(in_sql(model, table, **given), rates * factor)
        assert_allclose([*map(model.scorer(**given), table.to_dict("records"))], rates * factor)


@pytest.mark.parametrize(("written", "options"), WAYS)
def test_gini_and_lift_give_no_credit_for_the_exposure(written, options, rng):
    table = rows("poisson", rng).assign(log_z=lambda t: np.log(t["z"]))
    empty, model = (fit(table, f"y ~ {x} {written}", family="poisson", **options) for x in "1x")
    assert empty.evaluate(table, metrics="gini")["gini"] == 0
    rates = table.assign(y=table["y"] / table["z"])
    as_rate = fit(rates, "y ~ x", family="poisson", weights="z", weight_type="precision")
    assert model.evaluate(table, metrics="gini")["gini"] == pytest.approx(
        as_rate.evaluate(rates, metrics="gini")["gini"]
    )
    lifts = (
        fastmle.plot.lift(*pair).lines[-1].get_ydata()
        for pair in [(model, table), (as_rate, rates)]
    )
    assert_allclose(*lifts, rtol=1e-6)


def test_a_raw_column_is_not_taken_for_the_outcome(table):
    model = fit(
        table := table.assign(spend=np.exp(table["x"] + 5)), "log(spend) ~ z", family="linear"
    )
    for X, y in (
        (table, "spend"),
        (table, table["spend"]),
        (table[["z"]], table["spend"].to_numpy()),
    ):
        with pytest.raises(InputError, match="Leave y out"):
            model.evaluate(X, y)
        assert model.evaluate(X, np.log(table["spend"])) == pytest.approx(model.evaluate(table))


@pytest.mark.parametrize("terms", ["x + z + I(k + 0)", "I(k + 0) + z + x"])
def test_a_row_that_breaks_an_aliasing_is_unseen(terms, table):
    table = table.assign(z=table["x"] + table["k"] + 1.7e9).drop(columns="day")
    with pytest.warns(AliasedColumnWarning):
        model = fit(table, f"w ~ {terms}", family="linear")
    new = table[:3].assign(z=table["z"][:3] + np.array([0, 0.5, 0]))
    expected = model.predict(table[:3]) * [1, np.nan, 1]
    with pytest.raises(InputError, match="row 1: in the fit, other columns determined"):
        model.predict(new)
    with pytest.raises(InputError, match="other columns determined"):
        model.scorer()(new.iloc[1].to_dict())
    assert_allclose(model.predict(new, unseen="nan"), expected)
    assert_allclose(in_sql(model, new), expected, rtol=1e-6)
    assert_allclose([*map(model.scorer(unseen="nan"), new.to_dict("records"))], expected, rtol=1e-6)


def test_a_column_that_was_declared_a_category_stays_one(table):
    table = table.assign(sex=table["a"].map({"p": "male", "q": "Male", "r": "female"}))
    options = {"family": "linear", "categorical": "sex", "where": "sex != 'Male' | t"}
    model = pickle.loads(pickle.dumps(fit(table, "x ~ I(sex == 'male')", **options)))
    assert_allclose(model.predict(table), model.intercept + model.coef * (table["a"] == "p"))
    assert f"N = {model.n_obs}." in str(model.marginal_effects(table))
