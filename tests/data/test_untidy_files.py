"""Files with more in them than a table, or under the wrong name, or past a limit."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmle import Csv, InputError, fit
from fastmle.data.readers.csv import file
from tests.data.test_files import CLEAN, FRAME, logistic, saved  # noqa: F401
from tests.reference import assert_same_fit

# ruff: noqa: F811
_rng = np.random.default_rng(0)
SHOPS = pd.DataFrame(
    {"shop": [f"s{k}" for k in range(900)], "x": _rng.uniform(1, 9, 900), "y": _rng.poisson(9, 900)}
).round(2)


def linear(X, **options):
    return fit(X, "y ~ x", family="linear", **options)


def summary(label, how):
    return pd.DataFrame([{"shop": label, **SHOPS[["x", "y"]].agg(how).round(2)}])


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("parts", "line"),
    [
        ([SHOPS, summary("Total", "sum")], 902),
        ([SHOPS, summary("", "sum")], 902),
        ([SHOPS, summary("Yhteensä", "sum")], 902),
        ([SHOPS, summary("Average", "mean")], 902),
        ([SHOPS, summary("GRAND TOTAL:", "sum"), summary("Median", "median")], 902),
        ([summary("All shops", "sum"), SHOPS], 2),
    ],
)
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_a_row_of_totals(parts, line, style, saved, monkeypatch):
    monkeypatch.setattr(file, "_BLOCK_BYTES", 1)
    path = saved(pd.concat(parts).to_csv(index=False, **style) + "\n")
    for options in {}, {"where": "y >= 0"}, {"missing": "drop"}:
        with pytest.raises(InputError, match=f"line {line} seems to be a row of totals"):
            linear(path, **options)


def test_an_error_in_a_filter_says_what_the_row_is(saved):
    header, rows = SHOPS.assign(age=3).to_csv(index=False).split("\n", 1)
    total = f"Total,{SHOPS['x'].sum():.2f},{SHOPS['y'].sum()},\n"
    for text, what in (rows + total, "totals"), (",kg,,\n" + rows, "units"):
        with pytest.raises(InputError, match=f"seems to be a row of {what}.*'age'"):
            linear(saved(f"{header}\n{text}"), where="age > 1")


def test_rows_that_are_no_totals(saved):
    path = saved(pd.concat([SHOPS, summary("Total", "sum")]).to_csv(index=False))
    assert_same_fit(linear(path, where="shop != 'Total'"), linear(SHOPS))
    for last in "Total,5.5,9", "huge,1e6,1e6":
        assert linear(saved(SHOPS.to_csv(index=False) + last)).n_obs == 901
    assert linear(saved("x,y\n1,1\n2,1\n3,1\n6,3\n")).n_obs == 4


@pytest.mark.parametrize("form", ["{} mg", "{}kg", "USD {}", "{} °C", "{} mmol/L"])
def test_amounts_with_units_are_no_levels(form, saved):
    path = saved(SHOPS.assign(x=SHOPS["x"].round(1).map(form.format)).to_csv())
    with pytest.raises(InputError, match=r"'x' holds amounts with their units.*categorical"):
        linear(path)
    assert len(linear(path, categorical="x").levels["x"]) == 81
    few = SHOPS.assign(x=(SHOPS["x"] // 3).map(form.format))
    assert_same_fit(linear(saved(few.to_csv())), linear(few))


def test_another_column_may_show_the_decimal_mark(saved):
    text = 'x,y\n"1,200",2.5\n987,1.25\n"3,400",4\n'
    assert_same_fit(linear(saved(text)), linear({"x": [1200, 987, 3400], "y": [2.5, 1.25, 4]}))
    with pytest.raises(InputError, match="ambiguous"):
        linear(saved('x,y\n"1,200",2.500\n987,1.250\n"3,400",4\n'))


def test_a_repeated_name_matters_only_if_it_is_used(saved):
    path = saved("note,x,note,y\na,1,b,2\na,2,b,3\na,4,b,4\n")
    assert_same_fit(fit(path, "y", family="linear", exclude="note"), linear(path))
    with pytest.raises(InputError, match="More than one column is called 'note'"):
        fit(path, "y", family="linear")


def test_rows_that_leave_off_their_last_fields(saved):
    path = saved('y,x,note\n1,1\n\n3,2,"a,\nb"\n2,3\n5\n7,4\n')
    with pytest.raises(InputError, match=r"line 2: 2 fields.*short_rows=True"):
        linear(path)
    with pytest.raises(InputError, match=r"line 7, column 'x' is NaN"):
        linear(Csv(path, short_rows=True))
    model = linear(Csv(path, short_rows=True), missing="drop")
    assert_same_fit(model, linear({"x": [1, 2, 3, 4], "y": [1, 3, 2, 7]}))
    with pytest.raises(InputError, match="line 3: 3 fields"):
        linear(Csv(saved("y,x\n1,1\n1,2,3\n1\n"), short_rows=True))


def test_json_types_come_from_every_row(saved):
    first = {"x": 1, "y": 2, "id": 2**60 + 1, "n": 1, "late": None, "day": "2020-01-01", "odd": 1}
    last = {"x": 2.5, "y": 5, "id": 2**60, "n": 2.5, "late": 1, "day": "never", "new": 1}
    path = saved((json.dumps(first) + "\n") * 15_000 + json.dumps(last), "d.jsonl")
    assert_allclose(linear(path).params, [0, 2], atol=1e-9)
    assert len(fit(path, "y ~ C(id)", family="linear").names) == 2
    assert fit(path, "y ~ 1", family="linear", where="late == 1 | x == 1", missing="drop").n_obs
    path = saved('{"x": 1, "y": 2, "n": 1}\n{"x": 2.5, "y": 5, "n": "a"}\n' * 2, "d.jsonl")
    assert_allclose(linear(path).params, [0, 2], atol=1e-9)
    with pytest.raises(InputError, match=r"'n' does not keep one type.*exclude"):
        fit(path, "y", family="linear")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_zip_of_one_csv(encoding, saved):
    members = {"a/d.csv": ("Title\n" + CLEAN).encode(encoding), "__MACOSX/a/._d.csv": "x"}
    model = logistic(Csv(saved(zipped(members), "d.ZIP"), encoding=encoding))
    assert model.names == logistic(FRAME).names
    assert_array_equal(model.params, logistic(saved(CLEAN)).params)


_HEADER, _ROWS = CLEAN.split("\n", 1)
_QUOTED = [f'"{line}"\n' for line in CLEAN.splitlines()]
_WIDE = ",".join(["x", "y"] * 450_000) + "\n"
CAUSES = [
    ("d.csv", gzip.compress(CLEAN.encode()), r"compressed with gzip.*End its name in \.gz"),
    ("d.jsonl", gzip.compress(b"{}"), "compressed with gzip"),
    ("d.csv.gz", CLEAN, r"not compressed.*take \.gz off"),
    ("d.csv", "a,y\n".encode("utf-16-le"), "NUL characters.*utf-16-le"),
    ("d.zip", CLEAN, "not compressed"),
    ("d.xls", CLEAN, r"If it is text, end its name in \.csv"),
    ("d.csv", f"{_HEADER}\nkg,,items,,\n{_ROWS}", "line 2 has 'kg', 'items'.*row of units"),
    ("d.csv", "".join(_QUOTED), "line 1: a whole line is in quotes"),
    ("d.csv", f"{_HEADER}\n" + "".join(_QUOTED[1:]), "line 2: a whole line is in quotes"),
    ("d.zip", zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "holds 'a.csv', 'b.csv'"),
    ("d.zip", zipped({"a.xlsx": ""}), "holds 'a.xlsx'"),
    ("d.zip", zipped({"a.csv": CLEAN}, zipfile.ZIP_BZIP2), "unusual compression"),
    ("d.zip", zipped({"a.csv": b"0" * 2**25}), "a line of over 32 MB"),
    ("d.csv", _WIDE * 3, "900,000 columns, and the limit for a file is 100,000"),
    ("d.jsonl", json.dumps({"y": "a" * 2**21}), "a line of over 1 MB"),
]


@pytest.mark.parametrize(("name", "content", "message"), CAUSES, ids=range(len(CAUSES)))
def test_the_true_cause_is_named(name, content, message, saved):
    with pytest.raises(InputError, match=message):
        logistic(saved(content, name))


def test_an_outlier_near_the_sum_of_both_signs_is_an_observation(saved, rng):
    x = rng.normal(size=239)
    x = np.append(x + (16.1 - x.sum()) / len(x), 16)
    path = saved(pd.DataFrame({"x": x, "y": rng.normal(size=240)}).to_csv(index=False))
    assert fit(path, "y ~ x", family="linear").n_obs == 240
