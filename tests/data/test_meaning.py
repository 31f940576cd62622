"""The data that is fitted is the data that the caller meant. Otherwise it is refused."""

import decimal
import os
import re
import tracemalloc
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from examples.flights import complete_flights
from fastmle import InputError, fit, load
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


@pytest.mark.parametrize(
    "wrap", [pd.Series, lambda y: y, pd.CategoricalIndex, pa.array, pd.DataFrame]
)
def test_a_declared_order_of_labels(wrap, frame):
    X = frame[["x"]]
    y = wrap(pd.cut(frame["y"].to_numpy(), [-99, 0, 99], labels=["low", "high"]))
    model = fit(X, y, family="logistic")
    assert model.classes.tolist() == ["low", "high"]
    assert_same_fit(model, fit(X, frame["y"] > 0, family="logistic"))
    assert_allclose(fit(X, y, family="logistic", positive="low").params, -model.params)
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


@pytest.mark.parametrize("ordered", [False, True])
def test_the_positive_class_is_the_second_that_was_declared(ordered, frame, held):
    is_high = frame["y"] > 0
    y = pd.Categorical(np.where(is_high, "high", "low"), ["low", "high"], ordered)
    X, expected = held(frame[["x"]].assign(y=y)), fit(frame[["x"]], is_high, family="probit")
    for outcome in "factor(y, levels=c('low', 'high'))", "C(y, ref='low')":
        assert_same_fit(fit(X, f"{outcome} ~ x", family="probit"), expected)
    assert_allclose(fit(X, "C(y, ref='high') ~ x", family="probit").params, -expected.params)
    if not (str(X).endswith(".csv") or isinstance(X, pl.DataFrame)):  # Those lose the order.
        assert_same_fit(fit(X, "y", family="probit"), expected)


def test_a_listed_order_in_a_dict_and_in_duckdb(frame):
    frame = frame.assign(y=pd.Categorical(np.where(frame["y"] > 0, "high", "low"), ["low", "high"]))
    for X in dict(frame.items()), duckdb.from_df(frame):
        for formula in "y ~ x", "factor(y) ~ x":
            assert fit(X, formula, family="logistic").classes.tolist() == ["low", "high"]


def test_a_timestamp_in_sparse_partitions(frame):
    X = np.c_[1.7e9 + 600 * frame["x"], frame["id"]]
    lazy = da.from_array(X, 200).map_blocks(scipy.sparse.csr_array)
    expected = linear(X, frame["y"], l1=0.01)
    assert_allclose(linear(lazy, frame["y"], l1=0.01).params, expected.params, rtol=1e-6)


def test_an_order_that_nobody_chose(frame):
    y = pd.Categorical(np.where(frame["y"] > 0, "Yes", "no"))
    assert fit(frame[["x"]], y, family="logistic").classes.tolist() == ["no", "Yes"]


def test_a_reference_class(frame):
    frame = frame.assign(y=np.array([*"abc"])[frame["id"] % 3])
    assert fit(frame, "C(y, ref='b') ~ x", family="multinomial").classes.tolist() == [*"bac"]
    for family, ref in ("multinomial", "z"), ("logistic", "z"), ("ordinal", "a"), ("linear", "a"):
        with pytest.raises(InputError, match="reference class"):
            fit(frame, f"C(y, ref='{ref}') ~ x", family=family, where="y != 'c'")


def test_an_order_that_parquet_loses(frame, tmp_path):
    rank = pd.qcut(frame["y"], 3, labels=[3, 2, 1])
    frame.assign(rank=rank).to_parquet(path := tmp_path / "d.parquet")
    for X in path, pa.parquet.read_table(path), pa.dataset.dataset(path):
        for formula, options in [
            ("rank ~ x", {"family": "ordinal"}),
            ("factor(rank) ~ x", {"family": "logistic", "where": "rank > 1"}),
            ("y ~ x", {"family": "linear", "where": "rank > '2'"}),
            ("y ~ rank", {"family": "linear", "monotone": {"rank": "increasing"}}),
        ]:
            with pytest.raises(InputError, match=r"order of the levels of 'rank'.*levels=c"):
                fit(X, formula, **options)
    model = fit(path, "factor(rank, levels=c(3, 2, 1)) ~ x", family="ordinal")
    assert_same_fit(model, fit(frame[["x"]], rank, family="ordinal"))


def test_ids_that_floats_have_already_merged(frame):
    coarse = frame.assign(id=(2**24 + frame["id"]).astype("float32"))
    for options in {"categorical": "id"}, {"cluster": "id"}, {"absorb": "id"}:
        with pytest.raises(InputError, match="too coarse"):
            linear(coarse, **options)
    with pytest.raises(InputError, match="too coarse"):
        linear(frame[["x"]].to_numpy(), frame["y"], cluster=1e18 + 100.0 * frame["id"])
    assert len(linear(frame.astype({"id": "float32"}), categorical="id").levels["id"]) == 60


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
    with pytest.raises(InputError, match=reader):
        linear(sorted(tmp_path.rglob("*.parquet")))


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


@pytest.mark.parametrize("name", ["_late.parquet", "_2023/late.parquet"])
def test_data_under_a_name_that_may_hide_it(name, frame, tmp_path):
    frame.to_parquet(first := tmp_path / "first.parquet")
    for own in "_SUCCESS", "_common_metadata", "_started_1", "_temporary/0.parquet", name:
        (tmp_path / own).parent.mkdir(exist_ok=True)
        assert linear(tmp_path).n_obs == 600
        frame.to_parquet(tmp_path / own)
    for X in tmp_path, tmp_path / "*", tmp_path / "**" / "*.parquet":
        with pytest.raises(InputError, match=r"late\.parquet holds rows.*list the files"):
            linear(X)
    assert linear([first, tmp_path / name]).n_obs == 1200
    assert linear(tmp_path / "_[2l]*").n_obs == 600


@pytest.mark.parametrize("pattern", ["*/*.parquet", "*"])
def test_paths_that_a_shell_has_expanded(pattern, lake):
    (lake / "_SUCCESS").touch()
    lake = lake.rename(lake.with_name("run=7"))
    paths = sorted(lake.glob(pattern))
    assert linear(paths).names == ("Intercept", "x", "id")
    assert_same_fit(linear(paths), linear(lake / pattern))
    assert linear(paths[-1:]).names == ("Intercept", "x")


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


@pytest.fixture
def people(frame):
    """Only the last partition has the other spelling."""
    sex = np.where(frame["id"] % 2, "male", "female").astype(object)
    sex[400:] = np.where(frame["id"][400:] % 2, "Male", "female")
    return frame.assign(sex=sex)


@pytest.mark.parametrize("other", ["male ", "male.", "\uff4dale", "male\0"])
def test_other_spellings_of_a_level(other, people):
    with pytest.raises(InputError, match=f"differ only in case.*{re.escape(repr(other))}"):
        linear(people.replace("Male", other))


@pytest.mark.filterwarnings("ignore::fastmle.InferenceWarning")  # There are only three clusters.
def test_levels_that_are_nearly_the_same(people, held):
    X = held(people)
    uses = [{}, {"where": "sex == 'male'"}, {"cluster": "sex"}, {"cluster": ["sex", "id"]}]
    for options in uses + [{"absorb": "sex"}] * (not isinstance(X, dd.DataFrame)):
        with pytest.raises(InputError, match="differ only in case"):
            linear(X, columns=["x"] if options else None, **options)
    for formula in "sex ~ x", "y ~ x:sex", "y ~ I(sex in ['male'])":
        with pytest.raises(InputError, match="differ only in case"):
            fit(X, formula, family="multinomial" if formula[0] == "s" else "linear")
    assert linear(X, "y ~ x", where="sex in ['male', 'Male']").n_obs == 300
    assert linear(X, "y ~ x", where="factor(sex) == 'male'").n_obs == 200
    assert linear(X, "y ~ x", where="sex == 'female'").n_obs == 300
    assert len(linear(X, "y ~ factor(sex)").names) == 3


@pytest.mark.filterwarnings("ignore::fastmle.InferenceWarning")
@pytest.mark.parametrize("by_type", [False, True])
def test_a_declared_category_keeps_its_spellings(by_type, people, held):
    X = held(people.astype({"sex": "category"}) if by_type else people)
    declared = {} if by_type and not str(X).endswith(".csv") else {"categorical": "sex"}
    assert len(linear(X, **declared).levels["sex"]) == 3
    assert linear(X, "y ~ sex", where="sex != 'male'", **declared).n_obs == 400
    assert linear(X, "y ~ x", where="sex == 'male'", **declared).n_obs == 200
    assert len(fit(X, "sex ~ x", family="multinomial", **declared).classes) == 3
    for cluster in "sex", ["sex"]:
        assert "3 groups" in str(linear(X, "y ~ x", cluster=cluster, **declared).summary())


def test_spellings_in_arrays(people):
    X, sex = people[["x"]].to_numpy(), people["sex"].to_numpy(str)
    with pytest.raises(InputError, match="differ only in case"):
        fit(X, sex, family="multinomial")
    with pytest.raises(InputError, match="differ only in case"):
        linear(X, people["y"], cluster=sex)
    with pytest.raises(InputError, match="differ only in case"):
        fit(X[1::2], sex[1::2], family="logistic")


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
