"""Frames that Dask has rearranged. X and y must still meet row for row."""

import dask.dataframe as dd
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import InputError, fit
from fastmle.data.sources.dask import align
from tests.reference import assert_same_fit


def linear(X, y, **options):
    return fit(X, y, family="linear", **options)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.standard_normal((6000, 9))).add_prefix("x")
    return frame.assign(key=rng.integers(0, 50, 6000), y=frame["x0"] + frame["x1"])


@pytest.mark.parametrize("shuffle", ["set_index", "sort_values", "shuffle"])
def test_a_shuffled_frame_has_no_positions_until_it_is_persisted(shuffle, frame):
    shuffled, expected = (
        getattr(dd.from_pandas(frame, 3), shuffle)("key"),
        linear(frame[["x0"]], frame["y"]),
    )
    assert_same_fit(linear(shuffled, "y", columns=["x0"]), expected)
    X, y = shuffled[["x0"]], shuffled["y"]
    assert_same_fit(linear(X, y), expected)
    assert expected.evaluate(X, y)["rmse"] == pytest.approx(expected.sigma)
    for call in (
        lambda: linear(X, y.compute()),
        lambda: linear(X.to_dask_array(), y.to_dask_array()),
        lambda: expected.predict(X),
    ):
        with pytest.raises(InputError, match="persist"):
            call()
    held = shuffled.persist()
    assert_same_fit(linear(held[["x0"]], held["y"].compute()), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda files: (files[["x0"]], files["y"]),
        lambda files: (files[["x0"]], files["y"].compute()),
        lambda files: (files[["x0"]].repartition(npartitions=4), files["y"]),
        lambda files: (files.repartition(partition_size="30kB")[["x0", "y"]], "y"),
        lambda files: (files[["x0", "y"]].repartition(partition_size="8kB"), "y"),
    ],
)
def test_a_few_columns_of_parquet_files_which_dask_reads_together(arguments, frame, tmp_path):
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    model = linear(*arguments(dd.read_parquet(tmp_path)))
    assert model.n_obs == len(frame)
    assert_same_fit(model, linear(frame[["x0"]], frame["y"]))


def test_wide_x_beside_narrow_series_and_an_array(frame, tmp_path):
    frame["y"], weights = pd.Categorical(frame["y"] > frame["x8"].to_numpy()[::-1]), frame["key"]
    dd.from_pandas(frame.astype({"y": bool}), 6).to_parquet(tmp_path)
    files, names = dd.read_parquet(tmp_path), [*frame.columns[:9]]
    options = {"family": "logistic", "weights": weights.to_numpy(), "weight_type": "frequency"}
    model = fit(files[names], files["y"].astype("category"), offset=files["x0"] / 2, **options)
    assert_same_fit(model, fit(frame[names], frame["y"], offset=frame["x0"] / 2, **options))


def test_what_cannot_be_used_is_explained(frame):
    lazy = dd.from_pandas(frame, 2)
    with pytest.raises(
        InputError, match=r"Partition 0: X has 100 rows .* same rows and partitions"
    ):
        linear(lazy[["x0"]].repartition(divisions=[0, 100, 5999]), lazy["y"])
    with pytest.raises(InputError, match="offset is a lazy Scalar"):
        linear(lazy, "y", offset=lazy["y"].mean())


def test_pairing_is_refused_if_dask_renames_its_shuffle(frame, monkeypatch):
    monkeypatch.setattr(align, "_SHUFFLES", "renamed")
    monkeypatch.setattr(align, "_can_see_shuffles", align._can_see_shuffles.__wrapped__)
    shuffled = dd.from_pandas(frame, 3).shuffle("key")
    with pytest.raises(InputError, match="cannot tell whether Dask"):
        linear(shuffled[["x0"]], shuffled["y"].compute())
    assert_same_fit(linear(shuffled, "y", columns=["x0"]), linear(frame, "y", columns=["x0"]))


def test_a_series_is_paired_rightly_without_dasks_private_helper(frame, monkeypatch):
    lazy = dd.from_pandas(frame, 3)
    X, y = lazy[["x0"]], lazy["y"]
    monkeypatch.delattr("dask.dataframe.dask_expr._expr.are_co_aligned")
    assert not align._is_sibling(y, X)
    monkeypatch.undo()
    monkeypatch.setattr(align, "_is_sibling", lambda *_: False)
    assert_same_fit(linear(X, y), linear(frame, "y", columns=["x0"]))


def test_columns_of_a_categorized_frame(rng):
    frame = pd.DataFrame({"x": rng.random(90), "g": [*"abc"] * 30, "y": rng.random(90), "z": 1})
    coded = dd.from_pandas(frame, npartitions=3).categorize()
    model = fit(coded[["x", "g"]], coded.y, family="linear")
    assert_allclose(model.params, fit(frame[["x", "g"]], frame.y, family="linear").params)
    assert model.evaluate(coded[["x", "g"]], coded.y) == pytest.approx(model.evaluate(frame, "y"))
    filtered = fit(coded[coded.x > 0.5], "y ~ g", family="linear")
    assert_allclose(filtered.params, fit(frame[frame.x > 0.5], "y ~ g", family="linear").params)
