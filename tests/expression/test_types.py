"""Each type of column keeps its meaning. The laws behind these cases are in tests/laws."""

import json
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle import InputError, fit
from tests.laws.expressions import SIZES, typed_table
from tests.laws.scoring import assert_one_number, load

TYPED = typed_table(120, 0, gaps=0)
FIXTURES = Path(__file__).parents[1] / "fixtures"
NEW_YORK = "America/New_York"


def linear(X, formula, **options):
    return fit(X, formula, family="linear", **options)


def values(expression, **columns):
    """In each row, as an offset shows them."""
    n_rows = len(next(iter(columns.values())))
    model = linear({**columns, "y": np.arange(n_rows)}, f"y ~ offset({expression})", cov=None)
    return (model.predict(columns) - model.intercept).round(9).tolist()


def n_kept(X, where):
    return linear(X, "y ~ 1", where=where).n_obs


def test_a_model_saves_its_columns_types(tmp_path):
    formula = "y ~ x + k + flag + g + I(size > 'low') + year(day) + hour(t) + hour(stamp) + rate"
    linear(TYPED, formula).save(tmp_path / "m.json")
    columns = fastmle.load(tmp_path / "m.json").columns
    assert {name: str(found) for name, found in columns.items()} == {
        "x": "number",
        "k": "integer",
        "flag": "boolean",
        "g": """category ("O'Hare", 'a', 'b', 'Łódź')""",
        "size": "category ('low' < 'medium' < 'high')",
        "day": "date",
        "t": "instant (America/New_York)",
        "stamp": "instant",
        "rate": "number",
    }
    assert (columns["t"], columns["t"].zone, columns["size"].ordered) == ("instant", NEW_YORK, True)
    assert dict(fit(np.eye(3)[:, :1], [1, 2, 4], family="linear").columns) == {"x0": "number"}


@pytest.mark.parametrize(
    ("cells", "bound"),
    [
        (["05/03/2022", "25/03/2020"], "2021-01-01"),
        (["16-Mar-39", "01Jan2019"], "2021-01-01"),
        (["9", "10"], "5"),
        (["low", "high"], "medium"),
    ],
)
def test_text_is_not_compared_by_the_alphabet(cells, bound):
    with pytest.raises(InputError, match=r"date\(x, "):
        n_kept({"v": cells * 2, "y": range(4)}, f"v >= '{bound}'")


def test_dates_in_a_format():
    day = ["05/03/2022", "25/3/2020", "2021-06-01"]
    assert values("month(date(day, '%d/%m/%Y'))", day=day) == [3, 3, 6]
    assert values("year(date(day, '%Y%m%d'))", day=[20220115, 19991231]) == [2022, 1999]
    with pytest.raises(
        InputError, match="row 1, column 'day': '31/02/2020' is no date of the form"
    ):
        values("year(date(day, '%d/%m/%Y'))", day=["01/02/2020", "31/02/2020"])


def test_an_order_is_remembered():
    model = linear(TYPED, "y ~ I(size >= 'medium')")
    found = model.predict({"size": SIZES}) - model.intercept
    assert_allclose(found, [0, *model.coef, *model.coef], atol=1e-15)
    with pytest.raises(InputError, match="'Medium' has no place"):
        model.predict({"size": ["Medium"]})
    with pytest.raises(InputError, match="'Medium' is none of the levels"):
        linear(TYPED, "y ~ I(size >= 'Medium')")


def test_instants_across_zones_and_clock_changes():
    def times(zone, *texts):
        return pd.Series(pd.to_datetime(texts)).dt.tz_localize(zone)

    dep = times(NEW_YORK, "2021-06-01 09:00", "2021-03-14 01:00")
    arr = times("America/Los_Angeles", "2021-06-01 12:30", "2021-03-14 01:00")
    assert values("24 * (arr - dep)", arr=arr, dep=dep) == [6.5, 3]
    for literal in "2021-06-01 09:00", "2021-06-01T13:00Z", "2021-06-01T22:00+09:00":
        assert values(f"dep == '{literal}'", dep=dep) == [1, 0]
    assert values("hour(dep)", dep=dep.dt.tz_convert("+05:30")) == [18, 11]
    with pytest.raises(InputError, match="no zone"):
        values("dep > '2021-06-01T13:00Z'", dep=dep.dt.tz_localize(None))


def test_the_clock_is_that_of_the_fitted_zone():
    model, frame = linear(TYPED, "y ~ hour(t) + ns(t, 2)"), TYPED.to_pandas()
    expected = model.predict(frame)
    in_utc = frame.assign(t=frame["t"].dt.tz_convert("UTC"))
    for X in in_utc, duckdb.from_df(in_utc), in_utc.astype({"t": str}):
        assert_allclose(model.predict(X), expected)
    with pytest.raises(InputError, match="no zone, but in the fit they had"):
        model.predict(frame.assign(t=frame["t"].dt.tz_localize(None)))
    at_nine = model.average_prediction(frame, at={"t": "2020-06-01 09:00"})["estimate"]
    assert_allclose(at_nine, model.predict({"t": ["2020-06-01T13:00Z"]}))
    assert fastmle.lr_test(linear(TYPED, "y ~ I(hour(t) / 2)"), model).df == 2


@pytest.mark.parametrize("first", [15 * 10**17, 95 * 10**17])
@pytest.mark.parametrize("has_gap", [False, True])
def test_long_integers_are_exact(first, has_gap, tmp_path):
    ids = pa.array([first + j for j in range(400)] + [None] * has_gap, pa.uint64())
    table = pa.table({"id": ids, "y": np.arange(len(ids)) % 7})
    pa.csv.write_csv(table, path := tmp_path / "d.csv")
    for X in table, path:
        for where, count in (
            ("id %% 4 == 0", 100),
            (f"id - {first} < 3", 3),
            (f"id >= {first + 397}", 3),
        ):
            assert linear(X, "y ~ 1", where=where, missing="drop").n_obs == count
        model = linear(X, "y ~ 1 | I(id %/% 100)", missing="drop")
        assert len(model.fixed_effects["I(id %/% 100)"]) == 4
    with pytest.raises(InputError, match="not an exact integer"):
        model.predict({"id": [float(first)]})


def test_short_integers_take_fractions_but_not_long_ones():
    model = linear(TYPED, "y ~ I(k %% 2)")
    assert model.predict({"k": 2.5}) == pytest.approx(model.intercept + model.coef / 2)
    with pytest.raises(InputError, match=r"past 2\^53"):
        model.predict({"k": 2**60 + 1})


@pytest.mark.parametrize(
    "column", [pa.array(map(Decimal, ["0.57", "0.58"])), np.float32([0.57, 0.58]), [0.57, 0.58]]
)
def test_a_threshold_has_one_side(column):
    assert values("r <= 0.57", r=column) == values("r < 0.58", r=column) == [1, 0]
    assert values("cut(r, c(0, 0.57, 1), c('a', 'b')) == 'a'", r=column) == [1, 0]
    assert linear({"r": column, "y": [0, 1]}, "y ~ factor(r)", cov=None).levels == {
        "factor(r)": (0.57, 0.58)
    }


def test_a_sum_that_rounds_is_one_level():
    X = {"a": [0.1, 0.3, 0.5] * 2, "b": [0.2, 0.0, 0.0] * 2, "y": range(6)}
    assert linear(X, "y ~ factor(a + b)").levels == {"factor(a + b)": (0.3, 0.5)}


@pytest.mark.parametrize("terms", ["x | day", "x | flag", "x | r", "C(day)", "C(stamp)", "x | t"])
def test_levels_match_those_of_the_frames_csv(terms, tmp_path):
    frame = TYPED.to_pandas(date_as_object=False)
    frame.to_csv(path := tmp_path / "d.csv")
    models = [linear(X, f"y ~ {terms}") for X in (frame, path, TYPED)]
    for model in models:
        assert model.names == models[0].names
        for X in frame, path, TYPED:
            assert_allclose(model.predict(X), models[0].predict(frame), atol=1e-12)


def test_rare_arrow_types():
    parts = [
        pa.array(part).dictionary_encode("encode") for part in (["a", None, "b"], ["c", "a", None])
    ]
    table = pa.table(
        {
            "view": pa.array([*"uvuvuv"], pa.string_view()),
            "g": pa.chunked_array(parts),
            "t": pa.array([3600 * j for j in range(6)], pa.timestamp("s", "+05:30")),
            "y": [1.0, 2, 4, 3, 7, 5],
        }
    )
    for X in table, table.to_reader():
        model = linear(X, "y ~ view + fill(g, 'a')", where="hour(t) > 5 & view != 'w'")
        assert (model.n_obs, model.levels["fill(g, 'a')"]) == (5, ("a", "b", "c"))


def test_an_enum_keeps_its_order():
    with duckdb.connect() as database:
        database.register("given", TYPED)
        query = database.sql(f"SELECT size::ENUM{tuple(SIZES)} AS size, x, y FROM given")
        assert n_kept(query, "size >= 'medium' & x > 0") == 80
        assert fit(query, "size ~ y", family="ordinal").classes.tolist() == SIZES


def test_bands_as_an_outcome_and_with_shared_labels():
    model = fit(TYPED, "cut(y, 3) ~ x", family="ordinal")
    codes = pd.cut(TYPED["y"].to_numpy(), 3).codes
    assert_allclose(model.params, fit(TYPED, codes, columns="x", family="ordinal").params)
    assert model.evaluate(TYPED)["n_obs"] == 120
    banded = linear(TYPED, "y ~ cut(k, c(0, 2, 4, 10), c('out', 'in', 'out'))")
    assert [*banded.levels.values()] == [("out", "in")]
    chosen = linear(TYPED, "y ~ cut(k, c(0, 2, 10))", reference={"k": "(2,10]"})
    assert chosen.names[1].endswith("[(0,2]]")


@pytest.mark.parametrize("as_words", [False, True])
def test_twelve_flags_interact(as_words, rng):
    cells, names = rng.integers(4096, size=20_000), [f"f{j}" for j in range(12)]
    flags = {name: (cells >> j) % 2 == 1 for j, name in enumerate(names)}
    X = {name: np.where(on, "yes", "no") if as_words else on for name, on in flags.items()}
    model = linear({**X, "y": cells}, "y ~ 0 + " + ":".join(names), l2=1e-12, solver="newton-cg")
    assert_allclose(model.predict(X), cells, atol=0.01)


def test_a_backtick_in_a_name():
    table = TYPED.append_column("o`k", TYPED["k"])
    assert linear(table, "y ~ `o``k`", cluster=["o`k"]).names[1] == "o`k"
    assert len(linear(table, "y ~ x").evaluate(table, by="o`k")["n_obs"]) == 6


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("ifelse(x > 0, x, 9)", [9, 0.15, 0.5, 2.5]),
        ("pmin(x, 0.3, 2 * x)", [-3, 0.15, 0.3, 0.3]),
        ("pmax(x, 0.3)", [0.3, 0.3, 0.5, 2.5]),
        ("round(x)", [-2, 0, 0, 2]),
        ("round(x, 1)", [-1.5, 0.1, 0.5, 2.5]),
        ("round(100 * x, -2)", [-200, 0, 0, 200]),
        ("floor(x) + 10 * ceiling(x)", [-12, 10, 10, 32]),
        ("sin(pi * x)^2 + cos(pi * x)^2 + asinh(0 * x)", [1, 1, 1, 1]),
        ("is.na(log(x))", [1, 0, 0, 0]),
        ("tolower(ifelse(x > 0, 'UP', 'Down')) == 'up'", [0, 1, 1, 1]),
        ("as.factor(x) == '0.5'", [0, 0, 1, 0]),
    ],
)
def test_functions_have_rs_values(expression, expected):
    assert values(expression, x=[-1.5, 0.15, 0.5, 2.5]) == expected


def test_a_column_called_pi_is_that_column(tmp_path):
    assert values("2 * pi", pi=[1, 2]) == [2, 4]
    linear(TYPED, "y ~ sin(pi * x)", where="x < pi").save(tmp_path / "m.json")
    model = fastmle.load(tmp_path / "m.json")
    assert model.predict({"x": 0.5, "pi": 0}) == pytest.approx(model.params.sum())
    assert model.marginal_effects(TYPED)["variable"] == ["x"]


def test_lump_qcut_and_relevel(tmp_path):
    g = np.repeat(["a", "b", "rare", "rarer"], [60, 50, 7, 3])
    table = TYPED.set_column(TYPED.column_names.index("g"), "g", [g])
    model = linear(table, "y ~ lump(g) + qcut(k, 3) + relevel(size, 'high')")
    assert [*model.levels.values()] == [
        ("a", "b", "(other)"),
        ("(-Inf,2.67]", "(2.67,5]", "(5,Inf]"),
        ("high", "low", "medium"),
    ]
    new = {"g": ["rare", "never met"], "k": [99, 10], "size": ["low", "low"]}
    assert len({*model.predict(new)}) == 1
    model.save(tmp_path / "m.json")
    assert "rare" not in (tmp_path / "m.json").read_text()


def test_an_older_model_reads_zones_and_orders_as_it_did():
    model = fastmle.load(FIXTURES / "model-v3-types.json")
    expected = json.loads((FIXTURES / "model-v3-types-predictions.json").read_text())
    frame = TYPED.to_pandas()[:12]
    plain = frame.assign(t=frame["t"].dt.tz_convert("UTC"), size=frame["size"].astype(str))
    assert_allclose([model.predict(X) for X in (frame, plain)], expected)


@pytest.mark.parametrize(
    ("term", "fitted", "new", "n_scored"),
    [
        (
            "I(date(v, '%m%d%Y') - '2020-01-01')",
            [1012020, 11012020, 1112020],
            [1012020.0, 12020],
            1,
        ),
        ("year(date(v, '%y%m%d'))", [51001, 101, 991231], [51001, 101], 2),
        ("lump(v, 2)", ["1", "1", "2", "2", "x"], [1.0, 2.0, 3.0], 3),
        ("lump(v, 2)", ["01", "01", "02", "02", "x"], [2], 0),
        (
            "factor(v)",
            ["2021-03-21", "2021-03-22"],
            ["2021-03-22 00:00:00.000000", "2021-03-21T00:00"],
            2,
        ),
        ("factor(v, levels=1:3)", ["1", "2", "3"], ["1", "3", "x", "1-2"], 2),
        ("I(v == 'Yes')", ["Yes", "No"], [True], 0),
        ("I(v == '02')", ["01", "02"], [2], 0),
        ("I(v >= '2021-04')", ["2021-03", "2021-11"], ["2021-04", "2021-4"], 1),
        ("I(abs(v) %% 4)", [2**60 + 1, -(2**60) - 3], [-(2**60) - 2], 1),
        ("I(v %% 4)", [1.5, 2.0], [3.0, 2.0**60], 1),
        (
            "hour(v)",
            ["2021-03-05 10:00 -0500", "2021-03-05 11:00 -0500"],
            ["2021-03-05 15:00 +0100"],
            1,
        ),
        ("I(factor(v) > 'lo')", pd.Categorical(["lo", "hi"], ["lo", "hi"], True), ["hi", "mid"], 1),
    ],
)
def test_a_column_that_comes_back_in_another_form(term, fitted, new, n_scored, databases):
    X = pd.DataFrame({"v": fitted}).loc[[*range(len(fitted))] * (1 if "lump" in term else 2)]
    model = linear(X.assign(y=np.arange(len(X)) ** 2), f"y ~ {term}", cov=None)
    load(databases, table := pa.table({"v": new}))
    assert np.isfinite(assert_one_number(model, table, databases, "zero")).sum() == n_scored


def test_dates_that_have_lost_a_leading_zero():
    assert values("month(date(day, '%m%d%Y'))", day=[1012020, 10012020]) == [1, 10]


def test_numbers_in_a_declared_order():
    assert values("k > 2", k=pd.Categorical([1, 2, 3], [3, 2, 1], ordered=True)) == [1, 0, 0]
    assert values("k > 1.5", k=pd.Categorical([1, 2, 3], ordered=True)) == [0, 1, 1]


def test_gaps_in_lumped_levels_and_in_dates_as_text():
    table = typed_table(120, 0, gaps=0.1)
    as_text = table.set_column(
        table.column_names.index("day"), "day", table["day"].cast(pa.string())
    )
    models = [
        linear(X, "y ~ lump(g, 5) + month(day)", missing="indicator") for X in (table, as_text)
    ]
    assert "lump(g, 5)[(missing)]" in models[0].names
    assert_allclose(*(model.params for model in models))
