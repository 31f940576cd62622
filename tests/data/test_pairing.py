"""What is passed beside X meets the right rows, and is not among the predictors by accident."""

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastmle import InputError, fit
from tests.reference import assert_same_fit


def linear(X, y="y", **options):
    return fit(X, y, family="linear", **options)


@pytest.fixture
def frame(rng):
    x, z, w = rng.standard_normal(600), rng.standard_normal(600), rng.uniform(1, 9, 600)
    y = np.exp((2 * x + rng.standard_normal(600)) / 3)
    return pd.DataFrame({"x": x, "z": z, "w": w, "id": np.arange(600) % 60, "y": y})


HOLDERS = {
    "frame": lambda X: X,
    "dict": lambda X: dict(X.items()),
    "Dask": lambda X: dd.from_pandas(X, 3, sort=False),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("role", ["y", "weights", "offset", "exposure", "cluster", "where"])
def test_an_index_in_another_order(role, holder, frame):
    series = frame["id"] > 9 if role == "where" else frame["id"] + 1
    shuffled = frame[["x"]].sample(frac=1, random_state=0)
    X, given = HOLDERS[holder](shuffled), {"y": frame["y"].to_numpy(), "family": "gamma"}
    given["weight_type"] = "precision"
    with pytest.raises(InputError, match=rf"index of {role}.*\.loc\[X.index\].*np.asarray"):
        fit(X, **given | {role: series})
    model = fit(X, **given | {role: series.loc[shuffled.index]})
    assert_same_fit(model, fit(shuffled, **given | {role: series.to_numpy()[shuffled.index]}))
    if role in ("y", "weights", "where"):
        with pytest.raises(InputError, match=f"index of {role}"):
            model.evaluate(X, **{"y": given["y"], role: series})


def test_indexes_are_compared_with_each_other(frame):
    backwards = frame[::-1]
    with pytest.raises(InputError, match=r"index of X\['y'\]"):
        linear({"x": frame["x"], "y": backwards["y"]})
    for X in frame[["x"]].to_numpy(), pl.from_pandas(frame[["x"]]):
        with pytest.raises(InputError, match="index of offset has the labels of y"):
            linear(X, frame["y"], offset=backwards["z"])
    with pytest.raises(InputError, match="index of y"):
        linear(dd.from_pandas(frame[["x"]], 2), dd.from_pandas(backwards["y"], 2, sort=False))
    with pytest.raises(InputError, match="index of y"):
        linear(frame[["x"]].sample(500, random_state=0), frame["y"].sample(500, random_state=1))


def test_indexes_that_say_nothing_against_position(frame):
    some = frame.sample(500, random_state=0)
    for X, y in [
        (some[["x"]], some["y"].reset_index(drop=True)),
        (frame[["x"]][1:], frame["y"][:-1]),
        (frame[["x"]], frame["y"].set_axis(frame["id"])),
        (frame[["x"]].set_axis(frame.index.astype(str)), frame["y"]),
    ]:
        assert_same_fit(linear(X, y), linear(X, y.to_numpy()))


@pytest.mark.parametrize(
    ("query", "has_order"),
    [
        (lambda d: d.filter(pl.col("z") < 9).with_columns(z=pl.col("z").mean().over("id")), True),
        (lambda d: d.group_by("w", maintain_order=True).mean(), True),
        (lambda d: d.group_by("w").mean().sort("w"), True),
        (lambda d: d.sort("id", maintain_order=True), True),
        (lambda d: d.group_by("w").mean(), False),
        (lambda d: d.unique().sort("id", maintain_order=True), False),
        (lambda d: d.join(d.select("w"), on="w"), False),
        ("select * from d where z < 9", True),
        ("select w, avg(x) as x, avg(y) as y from d group by w order by w", True),
        ("select w, avg(x) as x, avg(y) as y from d group by w", False),
        ("select * from d order by random()", False),
        ("select distinct * from d order by id", False),
        ("select * from d join (select w from d) using (w)", False),
    ],
)
def test_a_query_with_no_order(query, has_order, frame):
    if isinstance(query, str):
        X = duckdb.connect().from_df(frame).query("d", query)
        rows = X.df()
    else:
        rows = (X := query(pl.from_pandas(frame).lazy())).collect()
    model = linear(X, "y ~ x")
    assert_same_fit(model, linear(frame, "y ~ x"))
    assert model.evaluate(X) == pytest.approx(model.evaluate(frame))
    if has_order:
        assert_same_fit(linear(X, rows["y"].to_numpy(), columns="x"), model)
        np.testing.assert_array_equal(model.predict(X), model.predict(rows))
        return
    with pytest.raises(InputError, match=r"new order each time.*name a column of X"):
        linear(X, rows["y"].to_numpy(), columns="x")
    with pytest.raises(InputError, match="cannot be paired with a result for each row"):
        model.predict(X)


class Exporter:
    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("wrap", [lambda stream: stream, Exporter])
def test_a_stream_is_read_once(wrap, frame):
    table = pa.table(frame.assign(x=frame["x"].mask(frame.index == 150)))
    stream = wrap(table.to_reader(100))
    with pytest.raises(InputError, match="no such column"):
        linear(stream, "why")
    with pytest.raises(InputError, match="row 150"):
        linear(stream)
    for _ in range(2):
        with pytest.raises(InputError, match="only once"):
            linear(stream, missing="drop")
    model = linear(stream := wrap(table.to_reader(100)), missing="drop")
    with pytest.raises(InputError, match="only once"):
        model.predict(stream)


def test_batches_of_polars_are_read_once(frame):
    stream = pl.from_pandas(frame).lazy().collect_batches(chunk_size=100)
    if not hasattr(stream, "__arrow_c_stream__"):
        pytest.skip("This Polars exports no stream of its batches.")
    assert_same_fit(linear(stream), linear(frame))
    with pytest.raises(InputError, match="only once"):
        linear(stream)


def test_a_stream_that_starts_again(frame):
    stream = Exporter(pa.table(frame))
    assert linear(stream).n_obs == linear(stream).n_obs == 600


@pytest.fixture(params=["pandas", "Polars", "Dask", "CSV"])
def table(request, frame, tmp_path):
    frame.to_csv(tmp_path / "d.csv", index=False, float_format="%.10g")
    forms = {"Polars": pl.from_pandas(frame), "Dask": dd.from_pandas(frame, 3)}
    return (forms | {"CSV": tmp_path / "d.csv"}).get(request.param, frame)


def test_y_is_no_predictor_of_itself(table, frame):
    y = frame["y"]
    assert_same_fit(linear(table, y), linear(frame))
    for made in (
        y.to_numpy(),
        np.log(y),
        np.log(y.to_numpy()),
        y.to_numpy() / 9,
        y.rank(),
        y > 1,
        np.arctan(y.to_numpy()),
        y / frame["w"],
        np.log(y / frame["w"]),
        y.round(1).to_numpy(),
    ):
        with pytest.raises(InputError, match=r"y (equals|is made from) the column 'y'.*`exclude`"):
            linear(table, made)
    assert_same_fit(linear(table, np.log(y), exclude="y"), linear(frame, "log(y) ~ ."))
    assert "y" in linear(table, np.log(y), columns=["x", "y"]).names


def test_labels_are_no_predictor_of_themselves(frame):
    labelled = frame.assign(y=np.where(frame["y"] > 1, "yes", "no"))
    assert fit(labelled, labelled["y"], family="logistic").names == linear(frame).names
    for X, y in [
        (labelled, labelled["y"].to_numpy()),
        (labelled, labelled["y"] == "yes"),
        (labelled, (labelled["y"] == "yes").to_numpy()),
        (frame.assign(y=1 * (frame["y"] > 1)), 1 - (frame["y"] > 1).to_numpy()),
        (frame, pd.qcut(frame["y"], 2, labels=["low", "high"])),
    ]:
        with pytest.raises(InputError, match="the column 'y'"):
            fit(X, y, family="logistic", l2=0.1)


def test_other_vectors_are_no_predictors(table, frame):
    w = frame["w"]
    for options in {"weights": w.to_numpy()}, {"weights": 1 / w}, {"offset": np.log(w.to_numpy())}:
        for y in "y", "y ~ .":
            with pytest.raises(InputError, match="the column 'w'"):
                linear(table, y, **options)
        assert "w" in linear(table, "y ~ . + w", **options).names
    for y in "y", "y ~ .", frame["y"]:
        assert linear(table, y, weights=w, cluster=frame["id"], weight_type="sampling").names == (
            "Intercept",
            "x",
            "z",
        )
    with pytest.raises(InputError, match="`weights` equals the column 'w'"):
        linear(frame[["x", "w"]], frame["y"], weights=w)


def test_vectors_that_are_only_named_after_a_predictor(frame, rng):
    X = frame[["x", "z", "w"]]
    for y, options in [
        (2 * X["x"] + 0.01 * rng.standard_normal(600), {}),
        (frame["y"], {"weights": 1 / X["w"] ** 2}),
        (frame["y"], {"offset": X["w"] / 9}),
        (frame["y"], {"where": X["x"] > 0}),
        (frame["y"], {"cluster": (X["w"] * 10).round()}),
    ]:
        assert linear(X, y, **options).names == ("Intercept", "x", "z", "w")
    trend, shuffled = frame["y"].cumsum().to_numpy(), rng.permutation(600)
    assert "z" in linear(X.assign(z=X["w"].cumsum()), trend).names
    assert "z" in linear(X.assign(z=1400 + shuffled), trend[shuffled]).names
    assert linear(X[["x"]], 2 * X["x"]).params == pytest.approx([0, 2])


def test_the_order_of_a_query_follows_duckdbs_settings(frame):
    model, connection = linear(frame, "y ~ x"), duckdb.connect()
    connection.execute("set explain_output = 'all'")
    query = connection.from_df(frame)
    np.testing.assert_array_equal(model.predict(query), model.predict(frame))
    connection.execute("set preserve_insertion_order = false")
    with pytest.raises(InputError, match="new order each time"):
        model.predict(query)
    expected = model.predict(frame.sort_values("w"))
    np.testing.assert_array_equal(model.predict(query.order("w")), expected)


def test_the_index_that_an_arrow_table_kept_is_compared(rng):
    frame = pd.DataFrame(rng.normal(size=(50, 2)), columns=["x", "y"])
    X = pa.Table.from_pandas((shuffled := frame.sample(frac=1, random_state=0))[["x"]])
    with pytest.raises(InputError, match="another order"):
        fit(X, frame["y"], family="linear")
    expected = fit(frame, "y", family="linear").params
    np.testing.assert_allclose(fit(X, shuffled["y"], family="linear").params, expected)


def test_a_sorted_query_of_a_reader_is_refused_with_a_remedy(rng):
    table = pa.table({"x": rng.random(50), "y": rng.random(50)})
    model = fit(table, "y", family="linear")
    with pytest.raises(InputError, match=r"(?i)collect .* as a data frame"):
        model.predict(duckdb.from_arrow(table.to_reader()).order("x"))
