"""SQL and `scorer` agree with `predict`."""

import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import InputError, fit
from tests.after.conftest import means, rows
from tests.after.test_margins import TERMS

MORE_TERMS = [
    "0 + t + t:x + a:b:z",
    "bs(z, df=4):poly(x, 2) + poly(z, 9)",
    "cut(z, 4) + cut(k, c(1, 2, 3), include.lowest=TRUE) + cut(w, c(-Inf, 2, Inf), right=FALSE)",
    "I(a == 'p' | x > 1) + I(a in c('q', 'r') & !t) + I(k not in 2:3) + I(z %/% 2)",
    "ns(day, df=3) + C(weekday(day)) + month(day) + hour(day) + year(day) + I(day > '2020-06-01')",
    "I(day - '2020-01-01') + factor(a, levels=c('r', 'q', 'p')) + center(x) + offset(z / 9)",
    "x | a:k + b",
]


def assert_all_agree(model, table):
    expected, sql = means(model, table, missing="nan", unseen="nan"), model.to_sql()
    query = f"SELECT {', '.join(sql.values()) if isinstance(sql, dict) else sql} FROM held"
    with closing(sqlite3.connect(":memory:")) as lite, duckdb.connect() as duck:
        (table.astype({"day": str}) if "day" in table else table).to_sql("held", lite)
        duck.register("held", table)
        for database in lite, duck:
            assert_allclose(
                np.array(database.execute(query).fetchall(), float), expected, 1e-10, 1e-12
            )
    scorer = pickle.loads(pickle.dumps(model.scorer(missing="nan", unseen="nan")))
    found = pd.DataFrame([*map(scorer, table.to_dict("records"))])
    assert_allclose(found, expected, rtol=1e-10, atol=1e-12)
    return expected


@pytest.mark.parametrize("terms", TERMS + MORE_TERMS)
def test_every_term(terms, rng):
    model, new = fit(rows("linear", rng), f"y ~ {terms}", family="linear"), rows("linear", rng, 60)
    new["z"] = 1.2 * new["z"] - 0.6  # Beyond the knots too.
    for k, column in enumerate(["x", "z", "a", "k"]):
        new[column] = new[column].mask(new.index == k)
    new.loc[5, "b"] = "new"
    assert np.isfinite(assert_all_agree(model, new)).sum() > 30


def test_every_family(family, rng):
    table = rows(family, rng)
    options = {"exposure": "z"} if family == "poisson" else {}
    model = fit(table, "y ~ x + z + a", family=family, **options)
    assert_all_agree(model, table.eval("x = x * 8"))


def test_awkward_names_and_missing_indicators(table):
    name = 'it\'s "x"; DROP TABLE held; -- {0}'
    table[name] = table["x"].mask(table["k"] == 1)
    table["select"] = table["a"].map({"p": "O'Hare", "q": "é\\\n"})
    model = fit(table, "y", columns=[name, "select", "t"], family="logistic", missing="indicator")
    assert np.isfinite(assert_all_agree(model, table)).all()
    model = fit(table, "y ~ fill(select, 'none') + fill(z, 1)", family="logistic")
    assert np.isfinite(assert_all_agree(model, table)).all()


def test_thousands_of_columns(rng):
    table = pd.DataFrame(rng.standard_normal((20, 1500))).add_prefix("x")
    assert_all_agree(fit(table, np.arange(20), family="linear", l2=1), table)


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
        scorer({"x": 1})
    code = "import pickle, sys; sys.modules['numba'] = None; "
    code += "scorer, row = pickle.load(sys.stdin.buffer); print(scorer(row))"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((scorer, row)), capture_output=True
    )
    assert float(done.stdout) == scorer(row), done.stderr
