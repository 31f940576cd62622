"""Formulas, conditions and indicators on every source, family and solver, and once saved."""

import json
import pickle
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle import InputError, fit
from fastmle.cli import main
from tests import reference
from tests.edited_files import signed
from tests.sources import TABLES
from tests.strategies import ONE_PREDICTOR

FORMULA = (
    "y ~ bs(z, df=5) * b + a:x + ns(scale(x^2), df=2):flag + cut(k, 3) + factor(month(day) > 6)"
)
SOURCES = [
    name for name in TABLES if name not in ("pandas objects", "pandas categories", "JSON lines")
]


def held(name, frame, folder):
    return TABLES[name](frame.assign(colour="red"), folder)


@pytest.mark.parametrize("source", SOURCES)
def test_every_source(source, frame, tmp_path, monkeypatch):
    monkeypatch.setattr("fastmle.data.sources.opened._MOST_DERIVED_ROWS", 200)
    frame.loc[::50, "z"], frame.loc[3::70, "a"] = np.nan, None
    X, condition = held(source, frame, tmp_path), "day < '2014-09-01' & c != 'k'"
    subset = frame.query(condition)
    for formula, missing in (FORMULA, "drop"), (FORMULA.replace("y", "scale(y)", 1), "indicator"):
        model = fit(X, formula, family="linear", where=condition, missing=missing)
        expected = fit(subset, formula, family="linear", missing=missing)
        assert (model.names, model.n_dropped) == (expected.names, expected.n_dropped)
        reference.assert_same_fit(model, expected)
        assert_allclose(model.predict(X, missing="nan"), expected.predict(frame, missing="nan"))
        scores = expected.evaluate(subset, missing="nan")
        assert model.evaluate(X, where=condition, missing="nan") == pytest.approx(scores)


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "hc1"},
        {"cluster": "k"},
        {"solver": "newton-cg"},
        {"solver": "sgd"},
        {"l1": 1e-3, "standardize": True},
        {"cov": "hc3"},
    ],
    ids=str,
)
def test_every_family_and_solver(family, options, frame, rng):
    options = {} if options.get("cov") == "hc3" and family not in ONE_PREDICTOR else options
    if family == "ordinal":  # Its thresholds cannot be left out.
        with pytest.raises(InputError, match="thresholds"):
            fit(frame, "y ~ 0 + x", family=family)
        model = fit(frame.assign(y=frame["z"].round()), "y ~ a:x", family=family, **options)
        dense = pd.get_dummies(frame["a"]).mul(frame["x"], axis=0).assign(k=frame["k"])
        expected = fit(dense, frame["z"].round(), family=family, exclude="k", **options)
        return assert_allclose(
            model.params, expected.params, atol=0.02 if "solver" in options else 1e-5
        )
    frame["y"] = reference.draw(family, frame["x"].to_numpy() / 2, rng)
    model = fit(frame, "y ~ 0 + bs(z, knots=3, degree=1):b + a:x", family=family, **options)
    z, low, high = frame["z"], frame["z"].min(), frame["z"].max()
    hats = [np.interp(z, [low, 3, high], corner) for corner in np.eye(3)[1:]]
    dense = [hat * (frame["b"] == k) for k in "uv" for hat in hats]
    dense = np.column_stack(dense + [frame["x"] * (frame["a"] == k) for k in "pqr"])
    options = {key: frame[value] if key == "cluster" else value for key, value in options.items()}
    expected = fit(dense, frame["y"], family=family, fit_intercept=False, **options)
    assert_allclose(
        model.params, expected.params, atol=0.02 if options.get("solver") == "sgd" else 1e-5
    )
    if "cov" in options or "cluster" in options:
        assert_allclose(model.stderr, expected.stderr, rtol=1e-6)


def test_the_design_is_never_held_whole(rng):
    n = 200_000
    frame = pd.DataFrame({"g": rng.integers(20, size=n), "x": rng.random(n), "y": rng.random(n)})
    formula = "y ~ bs(x, df=20) * factor(g)"
    fit(frame, formula, family="linear")
    tracemalloc.start()
    model = fit(frame, formula, family="linear")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * n * len(model.names)


def test_indicators(frame):
    frame = frame[["x", "a", "z", "y"]].copy()
    frame.loc[::9, "x"], frame.loc[::7, "a"], frame.loc[::11, "y"] = np.nan, None, np.nan
    model, kept = fit(frame, "y", family="linear", missing="indicator"), frame.dropna(subset="y")
    assert model.names == ("Intercept", "x", "is_missing(x)", "a[q]", "a[r]", "a[(missing)]", "z")
    filled = frame.assign(m=frame["x"].isna()).fillna({"x": kept["x"].mean(), "a": "zz"})
    expected = fit(filled, "y ~ x + m + a + z", family="linear", missing="drop")
    reference.assert_same_fit(model, expected)
    assert model.n_dropped == len(frame) - len(kept)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(frame), expected.predict(filled))
    with pytest.raises(InputError, match="column 'z' is NaN"):
        model.predict(frame.assign(z=np.nan))
    X = frame[["x", "z"]].to_numpy()
    on_array = fit(X, frame["y"], family="linear", missing="indicator")
    on_table = fit(frame, "y ~ x + z", family="linear", missing="indicator")
    assert_allclose(on_array.predict(X), on_table.predict(frame))
    manual = fit(
        frame,
        "y ~ fill(x, 9) + is_missing(x) + fill(a, 'none') + z",
        family="linear",
        missing="drop",
    )
    assert_allclose(manual.predict(frame), model.predict(frame))


def test_a_saved_formula_predicts_from_raw_columns(frame, tmp_path):
    model = fit(frame, FORMULA + " + offset(log(z))", family="linear")
    model.save(tmp_path / "m.json")
    for loaded in fastmle.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model)):
        assert (loaded.formula, loaded.terms, str(loaded.summary())) == (
            model.formula,
            model.terms,
            str(model.summary()),
        )
        assert_array_equal(loaded.interval(frame), model.interval(frame))
        assert_allclose(
            loaded.predict(frame[5:6].drop(columns=["y", "c"])), model.predict(frame)[5]
        )
    new = frame[:3].assign(a=["p", "new", None])
    assert np.isnan(model.predict(new, unseen="nan", missing="nan")).tolist() == [False, True, True]
    with pytest.raises(InputError, match="'new' was not met"):
        model.predict(new)


@pytest.mark.parametrize(
    "change",
    [
        lambda saved: saved["expressions"].append("__import__('os').getcwd()"),
        lambda saved: saved["learnt"]["bs(z, df=5)"]["knots"].append(9.0),
        lambda saved: saved["learnt"]["bs(z, df=5)"]["knots"].reverse(),
        lambda saved: saved["learnt"].pop("scale(x^2)"),
        lambda saved: saved["terms"][1]["levels"].append("w"),
    ],
)
def test_an_edited_file_is_refused_even_with_a_new_checksum(change, frame, tmp_path):
    fit(frame, FORMULA, family="linear").save(path := tmp_path / "m.json")
    change(saved := json.loads(path.read_text()))
    path.write_text(signed(saved))
    with pytest.raises(InputError, match="damaged"):
        fastmle.load(path)


def test_the_command(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.assign(junk="a;b").to_csv("d.csv", index=False)
    command = "fit d.csv --family linear --out m.json --where k>2 --formula".split()
    assert main([*command, "log(z) ~ ns(x, df=3) * b"]) == 0
    expected = fit(frame[frame["k"] > 2], "log(z) ~ ns(x, df=3) * b", family="linear")
    assert capsys.readouterr().out == f"{expected.summary()}\n"
    assert main("evaluate m.json d.csv --json".split()) == 0
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected.evaluate(frame))
    assert main("predict m.json d.csv --out p.csv".split()) == 0
    assert_allclose(pd.read_csv("p.csv")["prediction"], expected.predict(frame))
    assert main([*command, "y ~ x + + ) z"]) == 2
    assert capsys.readouterr().err.endswith("  y ~ x + + ) z\n            ^\n")


@pytest.mark.parametrize("cut", ["cut(x, c(-Inf, 0, 1, Inf))", "cut(exp(x / 9), 3)"])
def test_cut_gives_missing_values_a_band(cut, rng, tmp_path):
    x, z = rng.standard_normal((2, 400))
    x[::5] = np.nan
    table = pd.DataFrame({"x": x, "z": z, "y": np.nan_to_num(x, nan=3) + z**2})
    model = fit(table, f"y ~ {cut} + z", family="linear", missing="indicator")
    assert model.names[-2:] == (f"{cut}[(missing)]", "z")
    bands = pd.cut(np.exp(x / 9), 3) if "exp" in cut else pd.cut(x, [-np.inf, 0, 1, np.inf])
    expected = fit(table.assign(x=bands.codes % 4), "y ~ factor(x) + z", family="linear")
    reference.assert_same_fit(model, expected)
    rows, predicted = table[:9], model.predict(table[:9])
    assert_allclose([*map(model.scorer(), rows.to_dict("records"))], predicted)
    in_sql = duckdb.from_df(rows).project(model.to_sql()).fetchall()
    assert_allclose(np.ravel(in_sql), predicted)
    model.save(tmp_path / "m.json")
    assert_allclose(
        fastmle.load(tmp_path / "m.json").predict(table),
        expected.predict(table.assign(x=bands.codes % 4)),
    )
    assert not fit(table, f"y ~ {cut} + x", family="linear", missing="indicator").aliased
