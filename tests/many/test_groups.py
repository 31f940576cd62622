"""What a `Groups` does beside fitting. tests/laws/test_groups.py compares its models with `fit`."""

import json
import pickle
import tracemalloc
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle import ConvergenceWarning, InputError, fit, fit_groups, lr_test
from fastmle.cli import main
from fastmle.many.groups import fit as fitting
from fastmle.many.groups import rows as sorting
from tests.edited_files import signed
from tests.laws.test_groups import stores

FORMULA = "bought ~ ns(x, df=2) + g"


@pytest.fixture
def frame(rng):
    return stores(rng)


@pytest.fixture
def troubled(frame):
    """Store a has one class, b is separated, c lacks a level, and f has two rows."""
    frame.loc[frame["store"] == "a", "bought"] = "no"
    frame.loc[frame.eval("store == 'b' and g == 'top'"), "bought"] = "yes"
    frame.loc[frame.eval("store == 'c' and g == 'top'"), "g"] = "mid"
    frame.loc[:1, ["store", "bought"]] = [["f", "yes"], ["f", "no"]]
    with pytest.warns(ConvergenceWarning) as caught:
        return frame, fit_groups(frame, FORMULA, by="store", family="logistic"), caught


def test_trouble_stops_no_other_group_and_one_warning_counts_it(troubled):
    frame, groups, (warning,) = troubled
    assert str(warning.message).startswith(
        "Of 6 groups, 1 could not be fitted ('a'); 2 had separation ('b', 'f'); 1 had aliased"
    )
    assert groups.converged.tolist() == [False, False, True, True, True, False]
    assert groups.n_obs.tolist() == frame["store"].value_counts().sort_index().tolist()
    assert "only one class ('no')" in str(groups["a"].summary())
    assert np.isnan([groups["a"].loglik, *groups["a"].params, *groups["a"].stderr]).all()
    assert (groups["b"].separated, groups["c"].aliased) == (("g[top]",), ("g[top]",))
    assert_array_equal(np.isnan(groups.predict_proba(frame)[:, 0]), frame["store"] == "a")


def test_a_row_that_its_group_cannot_predict_is_named(troubled):
    _, groups, _ = troubled
    rows = {"store": ["d", "c", "new", None], "x": [0.0] * 4, "g": ["top"] * 4}
    with pytest.raises(InputError, match="row 3, column 'store'"):
        groups.predict(rows)
    with pytest.raises(InputError, match="row 2: the group 'new' has no model"):
        groups.predict(rows, missing="nan")
    with pytest.raises(InputError, match=r"row 1: .*aliased"):
        groups.predict({name: values[:2] for name, values in rows.items()})
    found = groups.predict(rows, missing="nan", unseen="nan")
    assert found.tolist() == [groups["d"].predict({"x": 0.0, "g": "top"})[0], None, None, None]


def test_it_is_saved_and_pickled_whole(troubled, tmp_path):
    frame, groups, _ = troubled
    groups.save(tmp_path / "groups.json")
    for other in fastmle.load(tmp_path / "groups.json"), pickle.loads(pickle.dumps(groups)):
        assert [str(m.summary()) for m in other.values()] == [
            str(m.summary()) for m in groups.values()
        ]
        pd.testing.assert_frame_equal(other.to_frame(), groups.to_frame())
        assert_array_equal(other.predict_proba(frame), groups.predict_proba(frame))
    text = (tmp_path / "groups.json").read_text()
    assert not any(repr(value)[:9] in text for value in frame["x"][:300] if abs(value) < 2)
    for key, value in ("labels", [[1]]), ("by", []), ("figures", {}), ("groups", 3):
        document = json.loads(text) | {key: value}
        (tmp_path / "bad.json").write_text(signed(document))
        with pytest.raises(InputError, match="damaged"):
            fastmle.load(tmp_path / "bad.json")


def test_the_version_6_file_still_opens():
    """In store a, y = 1 + 2 x. In store b, y = 5 - x. Both are off by 0.5 either way."""
    groups = fastmle.load(Path(__file__).parents[1] / "fixtures" / "groups-v6.json")
    assert_allclose(groups.predict({"store": ["b", "a"], "x": [2, 2]}), [3, 5])
    assert_allclose([model.sigma for model in groups.values()], 0.5)


def test_the_formula_is_learnt_from_all_the_rows(frame):
    groups = fit_groups(frame, "amount ~ scale(x)", by="store", family="linear")
    slope = fit(frame[frame["store"] == "b"], "amount ~ x", family="linear").params["x"]
    assert groups["b"].params["scale(x)"] == pytest.approx(slope * frame["x"].std())
    smaller = fit(frame[frame["store"] == "b"], "amount ~ 1", family="linear")
    assert lr_test(smaller, groups["b"]).pvalue < 1e-6


def test_keys_may_be_several_columns_or_an_array(frame):
    table = frame[["store", "g", "x", "amount"]]
    groups = fit_groups(table, "amount", by=["store", "g"], family="linear")
    assert (groups.names, [*groups][:2]) == (("Intercept", "x"), [("a", "low"), ("a", "mid")])
    found = groups.to_frame()
    assert [*found] == ["store", "g", "name", "estimate", "stderr", "n_obs", "converged"]
    assert found.iloc[3].tolist()[:4] == ["a", "mid", "x", groups["a", "mid"].params["x"]]

    X, labels = table[["x"]].to_numpy(), (table["store"] + table["g"]).to_numpy()
    same = fit_groups(X, table["amount"].to_numpy(), by=labels, family="linear")
    assert_allclose(same.params, groups.params)
    assert_allclose(same.predict(X, by=labels), groups.predict(table))
    assert_allclose(groups.predict(dd.from_pandas(table, 3)).compute(), groups.predict(table))
    with pytest.raises(InputError, match="came as an array"):
        same.predict(X)


def test_sources_batches_and_threads_change_no_bit(frame, tmp_path, monkeypatch):
    def fitted(X, **options):
        groups = fit_groups(X, "bought ~ x * g", by="store", family="logistic", **options)
        return [groups.params, groups.stderr]

    whole = fitted(frame)
    monkeypatch.setattr(sorting, "_BATCH_ROWS", 100)
    for k in range(3):
        frame[500 * k : 500 * (k + 1)].to_parquet(tmp_path / f"{k}.parquet")
    parts = pl.concat([pl.from_pandas(frame[:700]), pl.from_pandas(frame[700:])], rechunk=False)
    for X, n_threads in (frame, 1), (frame, 2), (str(tmp_path / "*.parquet"), 2), (parts, 2):
        assert_array_equal(fitted(X, n_threads=n_threads), whole)
    monkeypatch.setattr(fitting, "MOST_ROWS", 300)
    assert_allclose(fitted(frame), whole, rtol=1e-8)


def test_what_is_kept_does_not_grow_with_the_rows(rng):
    def kept(n_rows):
        table = {"x": rng.normal(size=n_rows), "y": rng.normal(size=n_rows)}
        table["g"] = np.arange(n_rows) % 100
        tracemalloc.start()
        groups = fit_groups(table, "y ~ x", by="g", family="linear")
        found = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert groups.converged.all()
        return found

    kept(1000)
    assert kept(400_000) < 1.5 * kept(40_000)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("amount ~ gappy", {}, "column .*'gappy'.* is NaN"),
        ("amount ~ x", {"by": "gappy"}, "'gappy' is NaN"),
        ("amount ~ x", {"by": "shop"}, "no such column"),
        ("amount ~ x", {"by": None}, "must name a column"),
        ("amount ~ x", {"l2": 1, "cov": "hc1"}, "cannot go with a penalty"),
        ("bought ~ x", {"by": "bought", "family": "logistic"}, "No group can be fitted"),
    ],
)
def test_a_mistake_stops_them_all(formula, options, message, frame):
    with pytest.raises(InputError, match=message), warnings.catch_warnings(action="ignore"):
        fit_groups(frame, formula, **{"by": "store", "family": "linear"} | options)


def test_the_command(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("data.csv", index=False)
    groups = fit_groups(frame, "bought ~ x", by=["store", "g"], family="logistic")
    command = "fit data.csv --formula bought~x --family logistic --by store,g --out groups.json"
    assert main([*command.split(), "--json"]) == 0
    assert_allclose(json.loads(capsys.readouterr().out)["estimate"], groups.params.ravel())
    assert main(["summary", "groups.json"]) == 0
    assert "15 groups" in capsys.readouterr().out
    assert main("predict groups.json data.csv --out out.csv".split()) == 0
    assert_allclose(pd.read_csv("out.csv")[["p_no", "p_yes"]], groups.predict_proba(frame))
    assert main("evaluate groups.json data.csv".split()) == 2
    assert "a model for each group" in capsys.readouterr().err
