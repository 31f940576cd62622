"""Spelling absorbed effects, reading them from each source, and using the model afterwards."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.timing import extra_memory
from fastmle import AliasedColumnWarning, InputError, fit, load
from fastmle.cli import main
from tests.after.test_scoring import assert_all_agree
from tests.profiles.panels import panel

FORMULA = "y ~ x0 + x1 | f0 + f1:f2"
IDS = {
    "integers": lambda codes: codes,
    "past a float": lambda codes: 2**62 + codes,
    "spread out": lambda codes: (codes - 5) * 10**15,
    "past an int64": lambda codes: np.uint64(2**63) + codes.astype(np.uint64),
    "fractions": lambda codes: codes / 4,
    "text": lambda codes: codes.map("id {}".format),
    "categories": lambda codes: codes.map("id {}".format).astype("category"),
    "dates": lambda codes: pd.to_datetime(codes, unit="D"),
}


@pytest.fixture
def table(rng):
    return panel("linear", rng, 900, (30, 4, 3))


def same(model, other):
    assert_allclose([model.params, model.stderr], [other.params, other.stderr], rtol=1e-8)
    assert model.n_obs == other.n_obs


def test_every_spelling(table):
    model, named = fit(table, FORMULA, family="linear"), table.rename(columns={"f0": "my firm"})
    assert model.names == ("x0", "x1")
    assert [*model.fixed_effects] == ["f0", "f1:f2"]
    same(model, fit(table, "y ~ . | f0 + f1^f2", family="linear"))
    same(model, fit(table, "y ~ 0 + x0 + x1 | factor(f0) + I(10 * f1 + f2)", family="linear"))
    same(model, fit(table, "y ~ x0 + x1 | f0", absorb="f1:f2", family="linear"))
    same(model, fit(named, "y", absorb=["my firm", "f1:f2"], family="linear"))
    same(model, fit(table.to_numpy()[:, :5], table["y"], absorb=["x0", "x1:x2"], family="linear"))


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("source", ["frame", "polars", "csv", "parquet"])
def test_every_source_and_kind_of_id(kind, source, table, tmp_path):
    expected, X = (
        fit(table, FORMULA, family="linear", cluster="f0"),
        table.assign(f0=IDS[kind](table["f0"])),
    )
    if source in ("csv", "parquet"):
        for k, rows in enumerate([X[:500], X[500:]]):
            getattr(rows, f"to_{source}")(tmp_path / f"{k}.{source}", index=False)
    X = {"frame": X, "polars": pl.from_pandas(X)}.get(source, str(tmp_path / f"*.{source}"))
    model = fit(X, FORMULA, family="linear", cluster="f0")
    same(model, expected)
    model.save(tmp_path / "model.json")
    for copy in model, load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict(X), expected.predict(table), atol=1e-8)
        assert copy.fixed_effects == model.fixed_effects
        assert str(copy.summary()) == str(model.summary())


def test_a_prediction_is_the_sum_of_the_effects(table):
    model = fit(table, FORMULA, family="linear")
    own, pairs = model.fixed_effects.values()
    effects = [own[a] + pairs[b, c] for a, b, c in table[["f0", "f1", "f2"]].to_numpy().tolist()]
    assert_allclose(model.predict(table), table[["x0", "x1"]] @ model.params + effects)
    assert_allclose(model.predict(dd.from_pandas(table, 3)).compute(), model.predict(table))
    assert pairs[0, 0] == 0
    new = table[:3].assign(f0=[99, np.nan, 1])
    with pytest.raises(InputError, match="row 1, column 'f0'"):
        model.predict(new)
    with pytest.raises(InputError, match=r"row 0, absorbed factor 'f0': the level 99"):
        model.predict(new, missing="nan")
    assert np.isnan(model.predict(new, missing="nan", unseen="nan")).tolist() == [True, True, False]
    found = model.predict(new, missing="nan", unseen="zero")
    assert found[0] == pytest.approx(model.predict(table[:1])[0] - own[table["f0"][0]])
    assert np.isnan(found[1])


def assert_last_is_unseen(model, rows, match, tmp_path, databases):
    model.save(tmp_path / "model.json")
    for copy in model, load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        is_nan = np.isnan(assert_all_agree(copy, rows, databases))
        assert is_nan.ravel().tolist() == [False] * (len(rows) - 1) + [True]
    with pytest.raises(InputError, match=f"row {len(rows) - 1}: .*{match}"):
        model.predict(rows)
    with pytest.raises(InputError, match=match):
        model.scorer()(rows.iloc[-1].to_dict())
    assert np.isfinite(model.predict(rows, unseen="zero")).all()


@pytest.mark.parametrize("factors", ["f0 + f1", "f0 + f2 + f1", "f3 + f0 + f1"])
def test_levels_that_no_rows_connect_are_unseen(factors, table, tmp_path, databases):
    table = table.eval("f1 = f1 + 10 * (f0 % 2)").eval("f3 = f1 % 10")
    model, row = fit(table, f"y ~ x0 | {factors}", family="linear"), table[:1]
    rows = pd.concat([table[:50], row.assign(f0=row["f0"] ^ 1)])
    assert_last_is_unseen(model, rows, "chain of fitted rows", tmp_path, databases)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("column", ["f0 % 5", "1.7e9 + f0 + 3 * f1", "1e-15 * (x0 + sqrt(f1))"])
def test_a_row_in_which_the_effects_do_not_determine_a_column_is_unseen(
    column, family, rng, tmp_path, databases
):
    table = panel(family, rng).eval(f"z = {column}")
    with pytest.warns(AliasedColumnWarning):
        model = fit(table, "y ~ x0 + z + x1 | f0 + f1", family=family)
    odd = table[:1].assign(z=table["z"][0] + table["z"].std() / 100)
    assert_last_is_unseen(
        model, pd.concat([table.assign(x1=7), odd]), "determined 'z'", tmp_path, databases
    )


@pytest.mark.parametrize("kind", ["frame", "whole", "csv"])
def test_a_continuous_column_is_not_absorbed_unless_it_is_declared(kind, table, rng, tmp_path):
    wage = np.append(rng.lognormal(3, 0.5, 850).round(2), np.full(50, 10.0))
    X = table.assign(wage=(wage * 100).round().astype(int) if kind == "whole" else wage)[300:]
    if kind == "csv":
        X.to_csv(X := tmp_path / "wages.csv", index=False)
    for formula in "y ~ x0 | wage", "y ~ x0 | f1 + wage:f2":
        with pytest.raises(InputError, match=r"'wage' looks continuous.*factor\(wage\)"):
            fit(X, formula, family="linear")
    model = fit(X, "y ~ x0 | factor(wage)", family="linear")
    same(model, fit(X, "y ~ x0 | wage", family="linear", categorical="wage"))


def test_ids_that_are_mostly_alone_are_absorbed(table):
    model = fit(table.assign(id=np.r_[:800, :100]), "y ~ x0 | id", family="linear")
    assert model.n_obs == 200


def test_where_missing_values_and_terms_before_the_bar(table):
    formula = "y ~ bs(x0, df=4) + C(f2) * x1 | f0 + f1"
    holes = table.assign(f1=table["f1"].mask(table.index % 9 == 0))
    model = fit(holes, formula, family="linear", where="x1 < 1", missing="drop")
    kept = holes.dropna().query("x1 < 1")
    dense = fit(kept, formula.replace("| f0 + f1", "+ C(f0) + C(f1)"), family="linear")
    places = [dense.names.index(name) for name in model.names]
    assert_allclose(
        [model.params, model.stderr], [dense.params[places], dense.stderr[places]], 1e-7
    )
    with pytest.raises(InputError, match="row 0, column 'f1'"):
        fit(holes, formula, family="linear")
    with pytest.raises(InputError, match=r"row 7, column .*'x1'"):
        fit(table.assign(x1=table["x1"].mask(table.index == 7)), FORMULA, family="linear")


def test_effects_alone(plain_family, rng):
    table = panel(plain_family, rng, 1500)
    model = fit(table, "y ~ 1 | f0 + f1", family=plain_family)
    dense = fit(table, "y ~ C(f0) + C(f1)", family=plain_family)
    assert_allclose(model.linear_predictor(table), dense.linear_predictor(table), atol=1e-6)
    assert "K = 32" in str(model.summary())


def test_removal_goes_on_until_none_is_left(rng):
    table = panel("logistic", rng, 900, (100, 5))
    table = table[table.groupby("f0")["y"].transform("nunique") == 2]
    steps = np.arange(20_000)
    tail = pd.DataFrame(
        {"f0": 200 + steps // 2, "f1": 4 + (steps + 1) // 2, "y": steps % 2, "x0": 0}
    )
    zeros = table[:7].assign(f0=150, y=0)
    model = fit(pd.concat([table, tail, zeros]), "y ~ x0 | f0 + f1", family="logistic")
    same(model, fit(table, "y ~ x0 | f0 + f1", family="logistic"))
    text = " ".join(str(model.summary()).split())
    assert "20,000 rows alone in a group (singletons) and 7 rows in perfectly predicted" in text
    assert "biased away from 0" in text


def test_the_summary(table):
    model = fit(table, FORMULA, family="linear", cluster=["f0"])
    alone = fit(table, "y ~ C(f0) + C(I(10 * f1 + f2))", family="linear")
    text = " ".join(str(model.summary()).split())
    assert "f0 (30 levels), f1:f2 (12 levels)" in text
    assert "K = 43: 2 parameters and 41 levels" in text
    assert "take K = 14" in text
    assert f"Within: {1 - model.deviance / alone.deviance:.4f}" in text


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"cov": "hc3"}, "hc3"),
        ({"l1": 0.1}, "l1"),
        ({"solver": "sgd"}, "sgd"),
        ({"family": "multinomial"}, "multinomial"),
        ({"family": "ordinal"}, "ordinal"),
        ({"family": "logistic", "firth": True}, "firth"),
        ({"absorb": "x0"}, "no rows to fit: 900 are alone"),
        ({"absorb": "frm"}, "no such column"),
        ({"absorb": [[1, 2]]}, "names of columns"),
        ({"y": "y ~ x0 | f0 | x1"}, "one bar"),
        ({"y": "y ~ x0 | f0 * f1"}, "only factors"),
    ],
    ids=str,
)
def test_refusals(options, match, table):
    with pytest.raises(InputError, match=match):
        fit(table, **{"y": FORMULA, "family": "linear"} | options)


def test_dask_and_intervals_are_refused(table):
    with pytest.raises(InputError, match="Dask"):
        fit(dd.from_pandas(table, 2), FORMULA, family="linear")
    with pytest.raises(InputError, match="interval cannot go with absorbed"):
        fit(table, FORMULA, family="linear").interval(table)


def test_the_command(table, tmp_path, capsys):
    table.to_csv(path := tmp_path / "panel.csv", index=False)
    flags = "--target y --family linear --absorb f0,f1:f2 --cluster f0,f1 --json".split()
    assert main(["fit", str(path), *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    expected = fit(table, FORMULA, family="linear", cluster=["f0", "f1"])
    assert_allclose(found["stderr"], expected.stderr)
    assert found["absorbed"] == {"f0": 30, "f1:f2": 12}


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_memory_is_under_twice_the_columns_and_they_are_not_modified(family, rng):
    table = panel(family, rng, 500_000, (50_000, 2000, 10), 5)
    copy, run = (
        table.copy(),
        lambda: fit(table, "y ~ . | f0 + f1 + f2", family=family, cluster="f1"),
    )
    run()
    assert extra_memory(run) < 2 * table.memory_usage().sum()
    assert_array_equal(table, copy)
