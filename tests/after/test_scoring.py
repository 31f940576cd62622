"""SQL and `scorer` agree with `predict`."""

import os
import pickle
import sqlite3
import subprocess
import sys
from functools import reduce

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle import InputError, fit
from tests.after.conftest import rows
from tests.after.test_margins import TERMS
from tests.laws.expressions import typed_table
from tests.laws.scoring import assert_one_number, load, predicted

MORE_TERMS = [
    "0 + t + t:x + a:b:z",
    "bs(z, df=4):poly(x, 2) + poly(z, 9)",
    "cut(z, 4) + cut(k, c(1, 2, 3), include.lowest=TRUE) + cut(w, c(-Inf, 2, Inf), right=FALSE)",
    "I(a == 'p' | x > 1) + I(a in c('q', 'r') & !t) + I(k not in 2:3) + I(z %/% 2)",
    "ns(day, df=3) + C(weekday(day)) + month(day) + hour(day) + year(day) + I(day > '2020-06-01')",
    "I(day - '2020-01-01') + factor(a, levels=c('r', 'q', 'p')) + center(x) + offset(z / 9)",
    "x | a:k + b",
]


def assert_all_agree(model, table, databases):
    load(databases, table := pa.Table.from_pandas(table, preserve_index=False))
    return assert_one_number(model, table, databases)


@pytest.mark.parametrize("terms", TERMS + MORE_TERMS)
def test_every_term(terms, rng, databases):
    model, new = fit(rows("linear", rng), f"y ~ {terms}", family="linear"), rows("linear", rng, 60)
    new["z"] = 1.2 * new["z"] - 0.6  # Beyond the knots too.
    for k, column in enumerate(["x", "z", "a", "k"]):
        new[column] = new[column].mask(new.index == k)
    new.loc[5, "b"] = "new"
    assert np.isfinite(assert_all_agree(model, new, databases)).sum() > 30


def test_every_family(family, rng, databases):
    table = rows(family, rng)
    options = {"exposure": "z"} if family == "poisson" else {}
    model = fit(table, "y ~ x + z + a", family=family, **options)
    assert_all_agree(model, table.eval("x = x * 8"), databases)


def test_awkward_names_and_missing_indicators(table, databases):
    name = 'it\'s "x"; DROP TABLE held; -- {0}'
    table[name] = table["x"].mask(table["k"] == 1)
    table["select"] = table["a"].map({"p": "O'Hare", "q": "é\\\n"})
    model = fit(table, "y", columns=[name, "select", "t"], family="logistic", missing="indicator")
    assert np.isfinite(assert_all_agree(model, table, databases)).all()
    model = fit(table, "y ~ fill(select, 'none') + fill(z, 1)", family="logistic")
    assert np.isfinite(assert_all_agree(model, table, databases)).all()


def test_thousands_of_columns(rng, databases):
    table = pd.DataFrame(rng.standard_normal((20, 1500))).add_prefix("x")
    assert_all_agree(fit(table, np.arange(20), family="linear", l2=1), table, databases[:2])


def test_a_lasso_needs_only_its_columns(table):
    model = fit(table, "y ~ x + b + log(z) + k", family="logistic", l1=0.06)
    assert np.count_nonzero(model.coef) == 1
    expected = model.predict_proba(table)[:2, 1]
    records = table[["x"]][:2].to_dict("records")
    assert_allclose(model.predict_proba(records)[:, 1], expected)
    assert_allclose([model.predict_proba(records[0])[0, 1], model.scorer()(records[1])], expected)
    assert '"b"' not in model.to_sql()


def test_a_scorer_explains_bad_rows_and_needs_no_numba(table):
    scorer = fit(table, "y ~ x + k + ns(z, df=2) + a", family="logistic").scorer()
    row = {"x": 1, "k": np.float32(2), "z": 2.0, "a": "q"}
    for change, match in [
        ({"x": None}, "'x' is missing"),
        ({"k": "two"}, "not a number"),
        ({"a": "s"}, "not met"),
    ]:
        with pytest.raises(InputError, match=match):
            scorer(row | change)
    with pytest.raises(InputError, match="lacks 'k'"):
        scorer({"x": 1, "z": 2, "a": "q"})
    code = "import pickle, sys; sys.modules['numba'] = None; "
    code += "scorer, row = pickle.load(sys.stdin.buffer); print(scorer(row))"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((scorer, row)), capture_output=True
    )
    assert float(done.stdout) == scorer(row), done.stderr


def scores(model, columns, databases, **options):
    load(databases, table := pa.table(columns))
    return assert_one_number(model, table, databases, **options)[:, 0]


@pytest.mark.parametrize("terms", ["x + a * b", "x | a + b", "x:a + lump(b, 5)"])
def test_unseen_levels_may_add_nothing(terms, table, databases):
    model = fit(table, f"y ~ {terms}", family="logistic")
    new = {"x": [1.0, 1.0, 1.0], "a": ["new", "p", None], "b": ["new", "new", "new"]}
    assert np.isnan(scores(model, new, databases, unseen="zero")).tolist() == [False, False, True]


def test_the_tails_of_every_link(family, rng, databases):
    model = fit(rows(family, rng), "y ~ x", family=family)
    scores(model, {"x": [-1e6, -2000.0, -40.0, 0.0, 40.0, 2000.0, 1e6]}, databases)


@pytest.mark.parametrize("value", ["20220115", "01/02/2020", "", "1642204800000", "2021-02-30"])
def test_what_is_no_date_has_no_score(value, table, databases):
    model = fit(table, "y ~ month(day) + I(day - '2020-01-01')", family="logistic")
    found = scores(model, {"day": ["2020-05-01", value, "2020-05-01T10:30:00.5"]}, databases)
    assert np.isnan(found).tolist() == [False, True, False]


@pytest.mark.parametrize("missing", ["raise", "indicator"])
def test_text_among_numbers_in_sqlite(missing, table, databases):
    gappy = table.assign(x=table["x"].mask((table["k"] == 1) & (missing == "indicator")))
    model = fit(gappy, "y ~ x", family="logistic", missing=missing)
    found = scores(model, {"x": ["1.5", "", "NA", "True", "$67,349", "67,349"]}, databases[:1])
    assert np.isnan(found).tolist() == [False, *[missing == "raise"] * 2, True, True, True]


def test_an_absent_column_in_sqlite(table, databases):
    model, (sqlite, *_) = fit(table, "y ~ I(a == 'p')", family="logistic"), databases
    sqlite.load(pa.table({"other": [1]}))
    assert np.isnan(sqlite.scores(model.to_sql())).all()
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        sqlite.scores(model.to_sql(dialect="sqlite"))


def test_names_that_databases_confuse(table, databases):
    table = table.assign(n=table["x"], N=table["z"], eta=table["x"], fastmle_0=table["z"])
    model = fit(table, "y ~ eta + fastmle_0", family="probit")
    assert_all_agree(model, table[["eta", "fastmle_0"]], databases)
    model = fit(table, "y ~ n + N", family="probit")
    with pytest.raises(InputError, match="differ only in case"):
        model.to_sql()
    assert np.isfinite(scores(model, {"n": [1.0], "N": [2.0]}, databases[2:], dialects=[True]))


@pytest.mark.parametrize("call", ["log1p({})", "clip({}, z / 9, 9)", "round({}, 1)"])
def test_deep_nesting_stays_short(call, table, databases):
    text = reduce(lambda inner, _: call.format(inner), range(14 if "clip" in call else 20), "z")
    model = fit(table, f"y ~ {text}", family="logistic")
    assert len(model.to_sql()) < 200_000
    assert np.isfinite(assert_all_agree(model, table[["z"]][:5], databases)).all()


def test_limits_and_dialects(table):
    many = pd.DataFrame({"id": np.arange(600_000) // 2, "y": np.arange(600_000) % 7})
    with pytest.raises(InputError, match="10,000,000 characters"):
        fit(many, "y ~ 1 | id", family="linear", cov=None).to_sql()
    model = fit(table, "y ~ I(a < 'q')", family="logistic")
    with pytest.raises(InputError, match="needs a dialect"):
        model.to_sql()
    with pytest.raises(InputError, match="'sqlite', 'duckdb', 'postgres'"):
        model.to_sql(dialect="mysql")


def test_the_command_writes_sql_as_utf8(table, tmp_path):
    fit(table.replace({"p": "Łódź"}), "y ~ a", family="logistic").save(path := tmp_path / "m.json")
    command = [sys.executable, "-m", "fastmle", "sql", path, "--unseen", "zero"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.stdout.decode().strip() == fastmle.load(path).to_sql(unseen="zero")


def test_a_time_beside_hundreds_of_levels(databases, rng):
    table = typed_table(3000, 0, gaps=0).append_column("shop", [rng.integers(300, size=3000)])
    model = fit(
        table, "y ~ factor(shop):I(stamp - day) + factor(shop):hour(t)", family="linear", l2=1
    )
    load(databases, table[:5])
    assert np.isfinite(assert_one_number(model, table[:5], databases, dialects=[False])).all()


@pytest.mark.parametrize("terms", ["x + month(day) + ns(stamp, 2)", "month(day + 1) + hour(t)"])
@pytest.mark.parametrize("family", ["linear", "probit"])
def test_duckdb_keeps_the_order_of_the_rows(family, terms):
    table = typed_table(120, 0, gaps=0)
    model = fit(table, f"{'y > 0' if family == 'probit' else 'y'} ~ {terms}", family=family)
    many = table.take(np.random.default_rng(0).integers(120, size=10_000))
    for dialect in ["duckdb", None][: 1 if "hour" in terms else 2]:
        found = duckdb.from_arrow(many).select(model.to_sql(dialect=dialect)).fetchall()
        assert_allclose(found, predicted(model, many), 1e-9, 1e-12)


@pytest.mark.parametrize("derived", ["lump(g, 5)", "cut(x, c(-9, 0.4, 9), labels=c('A', 'B'))"])
@pytest.mark.parametrize("term", ["tolower({})", "I(tolower(tolower({})) == 'a')"])
def test_the_lower_case_of_a_derived_category(term, derived, databases):
    table = typed_table(120, 0, gaps=0)
    model = fit(table, f"y ~ {term.format(derived)}", family="linear", missing="drop")
    load(databases, table)
    assert np.isfinite(assert_one_number(model, table, databases)).any()


def test_what_is_no_date_has_no_score_in_a_subquery(table, databases):
    model = fit(table, "y ~ month(day + 1)", family="logistic")
    assert "WITH" in model.to_sql()
    found = scores(model, {"day": ["2020-05-01", "01/02/2020", ""]}, databases)
    assert np.isnan(found).tolist() == [False, True, True]


def by_code(rng, codes):
    places = rng.integers(len(codes), size=200)
    return pd.DataFrame({"code": np.array(codes)[places], "y": 3 * places + rng.normal(size=200)})


def test_a_code_that_lost_its_zeros_is_no_new_level(rng, databases):
    model = fit(by_code(rng, ["007", "012", "345"]), "y ~ (1 | code)", family="linear")
    for score in model.predict, lambda X: model.scorer()({"code": X["code"][0]}):
        with pytest.raises(InputError, match="once have been the text '007'"):
            score({"code": [7]})
    assert_allclose(
        scores(model, {"code": [345, 999]}, databases), model.predict({"code": ["345", "a"]})
    )
    load(databases, pa.table({"code": [7]}))
    for database in databases:
        query = f"SELECT {model.to_sql(dialect=database.dialect)} FROM held"
        assert database.connection.execute(query).fetchall() == [(None,)]


@pytest.mark.parametrize("terms", ["code", "(1 | code)", "I(code == 'NY ')"])
def test_padded_levels_are_found_in_a_column_of_fixed_width(terms, rng, databases):
    model = fit(by_code(rng, ["NY ", "LAX", "SF "]), f"y ~ {terms}", family="linear")
    for database in databases:
        row = "SELECT CAST('NY ' AS CHAR(3)) AS code"
        query = f"SELECT {model.to_sql(dialect=database.dialect)} FROM ({row}) AS one"
        assert_allclose(
            database.connection.execute(query).fetchall()[0], model.predict({"code": ["NY "]})
        )


@pytest.mark.parametrize("terms", ["tolower(code)", "lump(code, 3)", "(1 | code)", "1 | code"])
def test_a_level_that_a_file_reads_as_missing_is_named(terms, rng, tmp_path):
    (frame := by_code(rng, ["NA", "EU", "AS"])).to_csv(path := tmp_path / "new.csv", index=False)
    model = fit(frame, f"y ~ {terms}", family="linear")
    with pytest.raises(InputError, match="missing_values"):
        model.predict(path, missing="nan")
    assert_allclose(model.predict(fastmle.Csv(path, missing_values=[])), model.predict(frame))
