"""The data that is fitted is the data that the caller meant. Otherwise there is a warning."""

import decimal
import os
import tracemalloc
import uuid

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from examples.flights import complete_flights
from fastmle import InputError, InputWarning, LinearRegression, fit, load
from tests.reference import assert_same_fit, simulate

LONG = 10**18 + np.arange(60)


def linear(X, y="y", **options):
    return fit(X, y, family="linear", **options)


@pytest.fixture
def frame(rng):
    x, group = rng.standard_normal(600), np.arange(600) % 60
    return pd.DataFrame({"x": x + group / 30, "id": group, "y": 2 * x + rng.standard_normal(600)})


@pytest.fixture(params=["pandas", "Polars", "Dask", "CSV", "Parquet"])
def held(request, tmp_path):
    def hold(frame):
        frame.to_csv(tmp_path / "d.csv", index=False)
        frame.to_parquet(tmp_path / "d.parquet")
        forms = {"Polars": pl.from_pandas(frame), "Dask": dd.from_pandas(frame, 3)}
        forms |= {"CSV": tmp_path / "d.csv", "Parquet": tmp_path / "d.parquet"}
        return forms.get(request.param, frame)

    return hold


def test_a_category_that_is_also_the_cluster_stays_a_predictor(frame, held):
    with pytest.warns(match="robust errors"):
        model = linear(held(frame), categorical=["id"], cluster="id")
    assert_allclose(model.params, linear(frame, categorical=["id"]).params)
    assert linear(held(frame), cluster="id").names == ("Intercept", "x")


@pytest.mark.parametrize("role", ["y", "weights", "offset", "cluster", "where"])
def test_an_index_in_another_order(role, frame):
    series = frame["id"] > 9 if role == "where" else frame["id"] + 1
    X, given = frame[["x"]].sample(frac=1, random_state=0), {"y": frame["y"].to_numpy()}
    with pytest.warns(InputWarning, match=f"index of {role}"):
        model = linear(X, **given | {role: series})
    assert_same_fit(model, linear(X, **given | {role: series.to_numpy()}))
    assert "index of" in str(model.summary())
    linear(X, **given | {role: series.loc[X.index]})
    linear(X.set_axis(X.index + 1000), **given | {role: series})
    with pytest.warns(InputWarning, match="index of y"):
        LinearRegression().fit(X, series)


def test_y_is_no_predictor_of_itself(frame, held):
    X, expected = held(frame), linear(frame)
    model = linear(X, frame["y"] if isinstance(X, os.PathLike) else X["y"])
    assert model.names == expected.names
    assert_same_fit(model, expected)
    with pytest.warns(InputWarning, match="'y' equals y.*exclude"):
        linear(X, frame["y"].to_numpy())
    assert_same_fit(linear(X, frame["y"].to_numpy(), exclude="y"), expected)
    assert "x" in linear(frame[["x"]], frame["x"] + frame["y"].to_numpy()).names
    labelled = frame.assign(y=np.where(frame["y"] > 0, "yes", "no"))
    assert fit(labelled, labelled["y"], family="logistic").names == expected.names


@pytest.mark.parametrize(
    "wrap", [pd.Series, lambda y: y, pd.CategoricalIndex, pa.array, pd.DataFrame]
)
def test_a_declared_order_of_labels(wrap, frame):
    X = frame[["x"]]
    y = wrap(pd.cut(frame["y"].to_numpy(), [-99, 0, 99], labels=["low", "high"]))
    with pytest.warns(InputWarning, match="positive='high'"):
        model = fit(X, y, family="logistic")
    assert_allclose(fit(X, y, family="logistic", positive="high").params, -model.params)
    y = wrap(pd.qcut(frame["y"].to_numpy(), 3, labels=["low", "mid", "high"]))
    assert fit(X, y, family="multinomial").classes.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ids: pd.Series(ids, dtype="Int64"),
        lambda ids: pd.array(ids, dtype="UInt64"),
        lambda ids: pd.Series(ids, dtype=object),
        lambda ids: pa.array([k and decimal.Decimal(k) for k in ids]),
        pl.Series,
        pa.array,
        list,
    ],
)
def test_long_ids_beside_a_null(wrap, frame):
    ids, X = [None, *LONG[frame["id"][1:]].tolist()], frame[["x"]]
    expected = linear(X[1:], frame["y"][1:], cluster=frame["id"][1:])
    assert_allclose(
        linear(X, frame["y"], cluster=wrap(ids), missing="drop").stderr, expected.stderr
    )


def test_long_labels(frame, held):
    labels = pd.array([None, *LONG[frame["id"][1:] // 10]], "Int64")
    X = held(frame[["x"]].assign(y=labels))
    model = fit(X, "y", family="multinomial", missing="drop")
    assert model.classes.tolist() == LONG[:6].tolist()
    assert model.evaluate(X, "y", missing="nan")["n_obs"] == 599


def test_ids_that_floats_have_already_merged(frame):
    with pytest.warns(InputWarning, match="too coarse"):
        linear(frame, cluster=1e18 + 100.0 * frame["id"].to_numpy())
    with pytest.warns(InputWarning, match="too coarse"):
        linear(frame.assign(id=(2**24 + frame["id"]).astype("float32")), categorical="id")


def test_a_category_of_integers_through_parquet(frame, tmp_path):
    frame = frame.astype({"id": "category"})
    frame.to_parquet(path := tmp_path / "d.parquet")
    for X in path, pa.parquet.read_table(path), pa.dataset.dataset(path):
        assert_same_fit(linear(X), linear(frame))


@pytest.mark.parametrize(
    ("mark", "reader"),
    [("_delta_log/0.json", "DeltaTable"), ("metadata/v1.metadata.json", "pyiceberg")],
)
def test_a_table_with_a_log_is_refused(mark, reader, frame, tmp_path):
    frame.to_parquet(tmp_path / "data", partition_cols=["id"])
    (tmp_path / mark).parent.mkdir()
    (tmp_path / mark).write_text("{}")
    for X in tmp_path, tmp_path / "data", tmp_path / "data" / "*" / "*.parquet":
        with pytest.raises(InputError, match=reader):
            linear(X)
    with pytest.warns(InputWarning, match=reader):
        linear(sorted(tmp_path.rglob("*.parquet")), exclude="id")


@pytest.fixture
def lake(frame, tmp_path):
    frame.assign(id=frame["id"] % 3).to_parquet(tmp_path / "lake", partition_cols=["id"])
    return tmp_path / "lake"


def test_linked_folders_are_read(lake, tmp_path):
    expected = linear(lake)
    (lake / "id=1").symlink_to((lake / "id=1").rename(tmp_path / "elsewhere"))
    assert_same_fit(linear(lake), expected)
    (lake / "id=0" / "back").symlink_to(lake)
    with pytest.raises(InputError, match="links back"):
        linear(lake)
    (lake / "id=0" / "back").unlink()
    (tmp_path / "elsewhere").rename(tmp_path / "gone")
    with pytest.raises(InputError, match="id=1 cannot be opened"):
        linear(lake)


@pytest.mark.parametrize("pattern", ["", "*/*.parquet", "**/*.parquet"])
def test_an_unreadable_folder_is_an_error(pattern, lake, monkeypatch):
    def refusing(real):  # Permissions would not stop root.
        def listing(path):
            if str(path).rstrip(os.sep).endswith("id=1"):
                raise PermissionError(13, "Permission denied")
            return real(path)

        return listing

    for name in "listdir", "scandir":
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    with pytest.raises(InputError, match="id=1 cannot be read"):
        linear(lake / pattern)


def test_a_data_file_with_a_hidden_name_is_mentioned(lake, frame):
    frame.to_parquet(lake / "_late.parquet")
    with pytest.warns(InputWarning, match="_late.parquet"):
        assert linear(lake).n_obs == 600


@pytest.mark.parametrize("pattern", ["*/*.parquet", "*"])
def test_paths_that_a_shell_has_expanded(pattern, lake):
    paths = sorted(lake.glob(pattern))
    with pytest.warns(InputWarning, match="differ in 'id'"):
        model = linear(paths)
    assert_same_fit(model, linear(paths, exclude="id"))
    assert_same_fit(linear(paths, columns=["x", "id"]), linear(lake))
    assert_same_fit(linear(paths, categorical="id"), linear(lake, categorical="id"))
    assert linear(paths[:1]).names == ("Intercept", "x")


def test_a_flipped_bit_fails_its_checksum(frame, tmp_path):
    path = tmp_path / "d.parquet"
    frame.to_parquet(path, write_page_checksum=True, compression=None, use_dictionary=False)
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        linear(path)


@pytest.mark.parametrize("method", ["tasks", "p2p"])
@pytest.mark.parametrize("how", ["sort", "merge"])
def test_every_kind_of_shuffle_loses_positions(method, how, frame):
    import distributed  # noqa: F401

    with dask.config.set({"dataframe.shuffle.method": method}):
        lazy = dd.from_pandas(frame, 3)
        X = lazy.sort_values("id") if how == "sort" else lazy.merge(lazy[["x"]], on="x")
        with pytest.raises(InputError, match="persist"):
            linear(X[["x"]], frame["y"].to_numpy())


@pytest.mark.parametrize(
    "options", [{}, {"solver": "newton-cg"}, {"l1": 0.01}, {"cov": "hc3"}], ids=str
)
def test_sparse_indices(options, rng):
    dense, y = simulate("linear", 300, 3, rng)
    X, expected = scipy.sparse.csr_array(dense), linear(dense, y, **options)
    X.indices, X.indptr = X.indices.astype(np.int16), X.indptr.astype(np.int16)
    assert_allclose(linear(X, y, **options).params, expected.params, atol=1e-5)
    for index in -1, 3, 4:
        X.indices[100] = index
        for call in lambda: linear(X, y, **options), lambda: expected.predict(X):
            with pytest.raises(InputError, match="outside"):
                call()


@pytest.mark.parametrize("other", ["Male", "male.", "\uff4dale"])
def test_levels_that_are_nearly_the_same(other, frame, held):
    sex = np.array(["male", "female", other])[frame["id"] % 3]
    with pytest.warns(InputWarning, match=f"'{other}'.*kept apart"):
        assert len(linear(held(frame.assign(sex=sex))).levels["sex"]) == 3


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_an_offset_of_minus_infinity(missing, frame, held):
    frame = frame.assign(y=frame["id"] % 3, o=np.where(frame.index == 3, -np.inf, 0.0))
    options = {"family": "poisson", "missing": missing}
    with pytest.raises(InputError, match="log of 0"):
        fit(held(frame), "y", offset="o", **options)
    with pytest.raises(InputError, match=r"row 3 .*log of 0"):
        fit(frame[["x"]].to_numpy(), frame["y"], offset=frame["o"], **options)


def test_extension_types(frame):
    ids = pa.array([uuid.UUID(int=k).bytes for k in frame["id"]], pa.uuid())
    table = pa.table(frame).set_column(1, "id", ids)
    assert_same_fit(linear(table), linear(frame, categorical="id"))
    assert linear(table).levels["id"][1] == str(uuid.UUID(int=1))
    for values in pd.period_range("2000", periods=600), pd.interval_range(0, 600):
        with pytest.raises(InputError, match="Column 'id' holds"):
            linear(pa.table(frame.assign(id=values)))


def test_unusual_names_and_types(frame, tmp_path):
    unnamed = frame.rename(columns={"x": ""})
    linear(unnamed, l2=np.float32(0.1)).save(tmp_path / "m.json")
    assert_allclose(
        load(tmp_path / "m.json").predict(unnamed), linear(frame, l2=0.1).predict(frame)
    )
    columns = {name: frame[name].tolist() for name in frame}
    assert_same_fit(linear(columns), linear(frame))
    assert linear(frame).predict({"x": 1.0, "id": 3}).shape == (1,)


@pytest.mark.parametrize("dtype", [">f8", ">i4", "float16", "longdouble", "S1", object])
@pytest.mark.parametrize("family", ["logistic", "multinomial"])
def test_unusual_labels(dtype, family, frame, held, tmp_path):
    X, plain = held(frame[["x"]]), (frame["y"] > 0).to_numpy(int)
    y = plain.astype("S1" if dtype is object else dtype).astype(dtype)
    model = fit(X, y, family=family)
    assert_same_fit(model, fit(X, plain, family=family))
    model.save(tmp_path / "m.json")
    assert_array_equal(load(tmp_path / "m.json").log_prob(X, y), model.log_prob(X, y))
    assert model.evaluate(frame[["x"]].to_numpy(), y) == pytest.approx(model.evaluate(X, y))


def test_too_many_columns_are_refused_before_they_are_named():
    tracemalloc.start()
    with pytest.raises(InputError, match="limit is 20,000,000"):
        linear(scipy.sparse.csr_array((100, 30_000_000)), np.arange(100.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


def test_a_stream_is_read_once(frame):
    stream = pa.table(frame).to_reader()
    model = linear(stream)
    with pytest.raises(InputError, match="only once"):
        model.predict(stream)


def test_healthy_real_data_gives_no_warning(tmp_path):
    flights = complete_flights().sample(30_000, random_state=0)
    flights["late"] = flights["arr_delay"] > 15
    flights = flights[flights.groupby("carrier")["late"].transform("size") > 200]
    flights.to_csv(tmp_path / "d.csv")
    for X in flights, tmp_path / "d.csv":
        options = {"columns": ["distance", "carrier", "month"], "categorical": "month"}
        model = fit(X, "late", family="logistic", cov="hc1", **options)
        assert np.isfinite(model.interval(X)).all()
        assert model.summary().to_dict()["warnings"] == model.summary().to_dict()["notes"] == []
