import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.timing import extra_memory
from fastmle import InputError, fit
from fastmle.data.terms.levels import LevelFinder
from fastmle.expression.values import Coded
from tests.reference import assert_same_fit, simulate
from tests.sources import TABLES, table


@pytest.fixture
def frame():
    return table("linear", 600)[["a", "colour", "month", "y"]]


def linear(X, **options):
    return fit(X, "y", family="linear", **options)


@pytest.mark.parametrize("source", ["pandas", "Polars in pieces", "Arrow in pieces"])
def test_float_columns_are_read_in_place(source, rng):
    X, y = simulate("linear", 300_000, 20, rng)
    data = TABLES[source](pd.DataFrame(X).add_prefix("c").assign(y=y), None)
    linear(data)
    pool, grown = pa.total_allocated_bytes(), []
    peak = extra_memory(
        lambda: linear(data, callback=lambda _: grown.append(pa.total_allocated_bytes() - pool))
    )
    assert peak + max(grown) < 0.15 * X.nbytes


def test_columns_with_a_role_are_not_predictors():
    frame = table("linear", 600).set_index("a")
    model = linear(frame, weights="w", weight_type="frequency", offset="shift", cluster="group")
    assert model.names == ("Intercept", "colour[green]", "colour[red]", "count", "month", "flag")
    assert_allclose(model.predict(frame), model.predict(frame, offset=0) + frame["shift"])
    with pytest.raises(InputError, match="'shift'"):
        model.predict(frame.drop(columns="shift"))


def test_the_order_of_levels(frame):
    order = ["red", "unused", "blue", "green"]
    codes = pa.array(frame["colour"].map(order.index))
    declared = [
        frame.assign(colour=pd.Categorical(frame["colour"], order)),
        pl.from_pandas(frame).cast({"colour": pl.Enum(order)}),
        pa.table(frame).set_column(
            1, "colour", pa.DictionaryArray.from_arrays(codes, order, ordered=True)
        ),
    ]
    for X in declared:
        assert linear(X).levels == {"colour": ("red", "blue", "green")}
    unordered = pa.table(frame).set_column(
        1, "colour", pa.DictionaryArray.from_arrays(codes, order)
    )
    assert linear(unordered).levels["colour"] == ("blue", "green", "red")
    assert linear(frame.astype({"month": float}), categorical="month").names[-2:] == (
        "month[2]",
        "month[10]",
    )


def test_a_reference_changes_names_and_not_predictions(frame):
    model = linear(frame, categorical=["month"], reference={"colour": "red", "month": np.int64(10)})
    assert model.names[2:] == ("colour[blue]", "colour[green]", "month[1]", "month[2]")
    assert_allclose(model.predict(frame), linear(frame, categorical=["month"]).predict(frame))


def test_a_level_without_weight_is_absent(frame):
    kept = frame["colour"] != "blue"
    model = linear(frame, weights=kept, weight_type="frequency")
    assert model.levels["colour"] == ("green", "red")
    assert_same_fit(model, linear(frame[kept]))


def test_levels_come_and_go(frame, tmp_path):
    yesterday = linear(frame[frame["colour"] != "red"])
    yesterday.save(tmp_path / "old.json")
    today = frame[frame["colour"] != "blue"]
    assert_same_fit(linear(today, start=tmp_path / "old.json"), linear(today))

    red = (frame["colour"] == "red").to_numpy()
    with pytest.raises(
        InputError, match=f"row {red.argmax()}, column 'colour': the level 'red'.*unseen"
    ):
        yesterday.predict(frame)
    assert_array_equal(np.isnan(yesterday.predict(frame, unseen="nan")), red)
    assert_array_equal(
        yesterday.predict(frame, unseen="zero"), yesterday.predict(frame.replace("red", "blue"))
    )
    assert len(yesterday.predict(frame.astype({"colour": "category"})[~red])) == (~red).sum()


def test_a_missing_level_is_not_an_unseen_one(frame):
    model, frame.loc[3, "colour"] = linear(frame), None
    with pytest.raises(InputError, match="row 3, column 'colour' is NaN or missing"):
        model.predict(frame, unseen="zero")
    assert np.flatnonzero(np.isnan(model.predict(frame, missing="nan"))).tolist() == [3]
    assert linear(frame, missing="drop").n_dropped == 1


def test_categories_and_chosen_columns_of_an_array(frame):
    X = frame[["a", "month", "y"]].to_numpy()
    model = fit(X, frame["y"], family="linear", columns=["x0", 1], categorical=[1])
    assert model.names == ("Intercept", "x0", "x1[2]", "x1[10]")
    assert_allclose(
        model.predict(X),
        linear(frame, columns=["a", "month"], categorical=["month"]).predict(frame),
    )


def test_an_arrays_chosen_columns_keep_their_places(rng):
    X, y = simulate("linear", 50, 2, rng)
    model = fit(X, y, family="linear", columns=[1, 0])
    assert_allclose(
        model.predict(pd.DataFrame(X, columns=["p", "q"])), fit(X, y, family="linear").predict(X)
    )


def test_text_labels_in_a_column(frame):
    frame["y"] = np.where(frame["y"] > 0, "late", "Early")
    for X in (frame, pl.from_pandas(frame), frame.astype({"y": "category"})):
        model = fit(X, "y", family="logistic")
        assert model.classes.tolist() == ["Early", "late"]
        assert model.log_prob(X, "y").sum() == pytest.approx(model.loglik)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"day": pd.date_range("2020", periods=600)}, {}, "'day' holds dates.*days since"),
        ({"id": [f"u{k}" for k in range(600)]}, {}, "'id' looks like an ID.*`exclude`"),
        (
            {"n": ["unknown", *map(str, np.arange(599) % 99)]},
            {},
            "'n' holds numbers as text.*'unknown'",
        ),
        ({"mix": ["a", 1] * 300}, {}, "'mix' mixes"),
        ({"lists": [[1]] * 600}, {}, "'lists' holds list"),
        ({"Intercept": 1}, {}, "'Intercept'"),
        ({"a": np.nan}, {"missing": "drop"}, "every row has a missing value"),
        ({"a": np.inf}, {"missing": "drop"}, "row 0, column 'a' is infinite"),
        ({"y": "word"}, {}, "row 0: column 'y' is 'word'"),
        ({}, {"columns": ["a", "b"]}, "'b', but X has no such column"),
        ({}, {"columns": ["a", "y"]}, "'y' is the target"),
        ({}, {"weights": "w"}, "weights is 'w'"),
        ({}, {"offset": [1, 2]}, "600 rows but offset has 2"),
        ({}, {"reference": {"colour": "pink"}}, "'pink' is not in column 'colour'"),
        ({}, {"reference": {"month": 1}}, "`categorical`"),
    ],
)
def test_refusals(change, options, message, frame):
    with pytest.raises(InputError, match=message):
        linear(frame.assign(**change), **options)


def test_levels_are_counted_in_pairs_without_losing_the_odd_row(rng):
    codes = rng.integers(5, size=200_001).astype(np.int8)
    codes[-1] = 6
    finder = LevelFinder("g", chosen=True)
    finder.recode(Coded(codes, [*"abcdefg"]), None)
    assert finder._counts.tolist() == np.bincount(codes).tolist()


@pytest.mark.parametrize(
    "traits",
    [
        {"is_text": True},
        {"is_literal": True},
        {"missing_marks": frozenset(["NA"])},
        {"declared": 1},
    ],
)
def test_two_level_finders_add_up_to_one_that_saw_all_the_rows(traits):
    pieces = Coded(np.array([0, 1]), ["a", "b"]), Coded(np.array([1, 0]), ["c", "b"], **traits)
    whole, *halves = (LevelFinder("g", chosen=False) for _ in range(3))
    for half, piece in zip(halves, pieces, strict=True):
        whole.recode(piece, None)
        half.recode(piece, None)
    assert halves[0].plus(halves[1]).column(0) == whole.column(0)
