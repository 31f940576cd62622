"""Which rows a table has, and in what order."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastmle import compare, fit
from fastmle.cli import main


@pytest.fixture
def frame(rng):
    x = rng.uniform(-30, 130, 200)
    return pd.DataFrame({"x": x, "g": rng.choice([*"abc"], 200), "y": x + rng.normal(size=200)})


@pytest.mark.parametrize("method", ["evaluate", "average_prediction", "marginal_effects"])
def test_groups_keep_their_declared_order(method, frame, tmp_path):
    bands, order = pd.qcut(frame.x, 8), ["c", "a", "b"]
    frame["g"] = pd.Categorical(frame.g, order, ordered=True)
    tabulate = getattr(fit(frame, "y ~ x", family="linear"), method)
    assert [*map(str, tabulate(frame, by=bands)["group"])] == [*map(str, bands.cat.categories)]
    frame.to_parquet(tmp_path / "d.parquet")
    for X in frame, dd.from_pandas(frame, npartitions=3), tmp_path / "d.parquet":
        assert tabulate(X, by="g")["g"] == order


def test_a_declared_order_outranks_the_models_reference(frame):
    model = fit(frame, "y ~ g", family="linear", reference={"g": "b"})
    assert model.evaluate(frame, by="g")["g"] == [*"bac"]
    frame["g"] = pd.Categorical(frame.g, [*"cba"], ordered=True)
    assert model.evaluate(frame, by="g")["g"] == [*"cba"]


def test_a_long_summary_is_cut(rng, tmp_path, capsys):
    X, y = scipy.sparse.random_array((200, 3000), density=0.01, rng=rng), rng.normal(size=200)
    model = fit(X, y, family="linear", l2=1)
    summary = model.summary()
    for text in str(summary), summary.to_html():
        assert "x48" in text
        assert "x49" not in text
        assert "Not shown: 2,951 more parameters" in text
    assert_allclose(summary.to_dict()["params"], model.params)
    assert len(summary.to_frame()) == 3001
    assert "x2999" in str(model.summary(keep="x2999"))

    model.save(tmp_path / "m.json")
    assert main(["summary", str(tmp_path / "m.json")]) == 0
    assert "2,951 more parameters\nFor every parameter, use --json" in capsys.readouterr().out

    lasso = fit(X, y, family="linear", l1=0.015)
    shown = [line.split()[0] for line in str(lasso.summary()).splitlines() if line[:1] == "x"]
    assert shown == [f"x{j}" for j in np.flatnonzero(lasso.coef)] != []


def test_a_category_has_one_row_however_it_is_written(frame):
    def terms(*sides):
        models = [fit(frame, f"y ~ {side}", family="linear") for side in sides]
        return [term for term in compare(models)["term"] if "g[" in term or "g)" in term]

    assert terms("g * x", "x * C(g)", "factor(g)") == ["g[b]", "g[c]", "g[b]:x", "g[c]:x"]
    table = compare([fit(frame, f"y ~ {g}", family="linear") for g in ("g", "C(g, ref='b')")])
    assert {"g[c], against g[a]", "Reference of g"} <= {*table["term"]}
