"""Workbooks, and the files of Stata and SPSS."""

from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

from fastmle import Csv, InputError, fit
from fastmle.data.readers import extras, labelled
from tests.reference import assert_same_fit

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": [date(2021, 1 + k % 12, 1 + k % 28) for k in range(60)],
        "x": _rng.normal(size=60).round(12) * 1e-9,
        "kind": ["a", "b", "c"] * 20,
        "flag": _rng.random(60) < 0.5,
        "y": _rng.uniform(1, 9, 60).round(3),
    }
)
TYPED = FRAME.astype({"day": "M8[us]"})
ROWS = [[*FRAME], *FRAME.to_numpy().tolist()]


def linear(X, **options):
    formula = "y ~ x + kind + flag + month(day)"
    return fit(X, formula, family="linear", where="day > '2021-01-20'", **options)


@pytest.fixture
def book(tmp_path):
    def save(name="book.xlsx", edit=None, **sheets):
        with xlsxwriter.Workbook(tmp_path / name, {"default_date_format": "d/m/yy"}) as workbook:
            for title, rows in sheets.items():
                sheet = workbook.add_worksheet(title)
                for k, row in enumerate(rows):
                    sheet.write_row(k, 0, row)
            if edit:
                edit(sheet)
        return tmp_path / name

    return save


def with_cell(row, column, value):
    rows = [[*cells] for cells in ROWS]
    rows[row][column] = value
    return rows


BOOKS = {
    "plain": {"Data": ROWS},
    "titles": {"Data": [[], ["Survey"], ["Target:", "y"], [], *ROWS]},
    "moved": {"Data": [[], *([None, *row] for row in ROWS)]},
    "notes": {"Notes": [["About"], ["y", "the outcome"]], "Data": ROWS, "Empty": []},
    "blank rows": {"Data": [*ROWS[:9], [], [" "], *ROWS[9:]]},
    "a number as text": {"Data": with_cell(3, 4, f" {ROWS[3][4]}")},
    "a date as text": {"Data": with_cell(3, 0, str(ROWS[3][0]))},
    "a truth as text": {"Data": with_cell(3, 3, str(ROWS[3][3]).upper())},
}


@pytest.mark.parametrize("form", BOOKS)
def test_workbooks_that_give_the_clean_model(form, book):
    assert_same_fit(linear(book(**BOOKS[form])), linear(TYPED))


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"A": ROWS, "B": ROWS}, "several sheets.*'A', 'B'.*sheet=.A"),
        ({"A": [*ROWS, [date(2022, 1, 1), 0, "Total", True, FRAME["y"].sum()]]}, "row 62.*totals"),
        ({"A": [[], *with_cell(3, 4, "<5")]}, "sheet 'A', row 5, column 'y': '<5' is not a number"),
        ({"A": with_cell(3, 4, "1,234")}, "row 4, column 'y'.*separators"),
        ({"A": with_cell(3, 4, "NA")}, "row 4, column 'y' is NaN"),
        ({"A": with_cell(3, 0, "13/01/2021")}, "row 4, column 'day'"),
        ({"A": []}, "has no cells"),
        ({"A": ROWS[:1]}, "no rows"),
    ],
)
def test_workbooks_that_are_refused(sheets, message, book):
    with pytest.raises(InputError, match=message):
        linear(book(**sheets))


def test_sheets_by_name_and_workbooks_in_a_folder(book, tmp_path):
    path = book(A=ROWS[:31], B=ROWS)
    model = linear(Csv(path, sheet="B"))
    assert_allclose(model.predict(Csv(path, sheet="A")), model.predict(TYPED[:30]))
    with pytest.raises(InputError, match=r"no sheet 'C'\. Choose one of 'A', 'B'"):
        linear(Csv(path, sheet="C"))
    book(A=ROWS[:31], B=ROWS, edit=lambda sheet: sheet.hide())
    book("more.xlsx", A=[ROWS[0], *ROWS[31:]])
    (tmp_path / "~$book.xlsx").write_text("locked")
    assert_same_fit(linear(tmp_path), model)


def test_errors_merges_and_codes_in_cells(book):
    path = book(A=ROWS, edit=lambda sheet: sheet.write_formula(3, 4, "=1/0", None, "#DIV/0!"))
    with pytest.raises(InputError, match="row 4, column 'y': '#DIV/0!'"):
        linear(path)
    rows = [["g", "y"], [], [], [2.5, 5], [2.5, 7], [2.5, -99]]

    def merge(sheet):
        sheet.merge_range(1, 0, 2, 0, "a")
        sheet.write_column(1, 1, [1, 3])

    X = Csv(book(A=rows, edit=merge), missing_values=[-99], text="g")
    model = fit(X, "y", family="linear", missing="drop")
    assert model.levels["g"] == ("2.5", "a")
    assert_allclose(model.params, [6, -4])


@pytest.mark.parametrize("column", [90, 16_000])
def test_a_far_cell_cannot_exhaust_memory(column, book):
    with pytest.raises(InputError, match="far from the table"):
        linear(book(A=ROWS, edit=lambda sheet: sheet.write(1_000_000, column, 1)))


def test_the_extra_is_named(book, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"fastmle\[formats\]"):
        linear(book(A=ROWS))


@pytest.fixture(params=["dta", "sav"])
def stored(request, tmp_path):
    def save(frame, **labels):
        path = tmp_path / f"data.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(frame, path, variable_value_labels=labels)
        return path

    return save


def test_numbers_text_and_dates(stored, monkeypatch):
    monkeypatch.setattr(labelled, "_VALUES_AT_ONCE", 100)
    frame = FRAME.astype({"flag": float})
    frame.loc[:24, "x"], frame.loc[30, "kind"] = np.nan, ""
    expected = linear(frame.astype({"day": "M8[us]"}).replace("", None), missing="drop")
    assert_same_fit(linear(stored(frame), missing="drop"), expected)
    with pytest.raises(InputError, match="observation 2, column 'x'"):
        linear(stored(frame))


def test_labels_are_levels_in_the_order_of_their_codes(stored):
    frame = pd.DataFrame({"x": FRAME["y"], "grade": [1, 2, 3, 3, 1] * 12})
    path = stored(frame, grade={3: "high", 1: "low", 2: "medium", 9: "refused"})
    model = fit(path, "grade", family="ordinal")
    assert model.classes.tolist() == ["low", "medium", "high"]
    assert_allclose(model.params, fit(frame, "grade", family="ordinal").params)
    assert fit(path, "x", family="linear").levels["grade"] == ("low", "medium", "high")
    slope = fit(Csv(path, codes="grade"), "x", family="linear")
    assert_same_fit(slope, fit(frame, "x", family="linear"))
    assert_array_equal(slope.predict(path), slope.predict(frame))
    twins = stored(frame, grade={1: "other", 2: "b", 3: "other"})
    assert fit(twins, "x", family="linear").levels["grade"] == ("other (1)", "b", "other (3)")


def test_columns_with_some_labels(stored):
    frame = pd.DataFrame({"y": FRAME["y"], "x": [1, 2, 3, 4, 5, 3] * 10})
    ends = {1: "never", 5: "always", 9: "refused"}
    expected = fit(frame, "y", family="linear")
    assert_same_fit(fit(stored(frame, x=ends), "y", family="linear"), expected)
    frame.loc[0, "x"] = 9
    path = stored(frame, x=ends)
    with pytest.raises(InputError, match=r"9 stands for 'refused'.*missing_values=\[9\].*codes="):
        fit(path, "y", family="linear")
    model = fit(Csv(path, missing_values=[9]), "y", family="linear", missing="drop")
    assert_same_fit(model, fit(frame[1:], "y", family="linear"))
    levels = fit(path, "y", family="linear", categorical="x").levels["x"]
    assert levels == ("never", "2", "3", "4", "always", "refused")


def test_missing_values_that_the_file_declares(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 4, 9], "x": [1, 2, 3, 99]})
    pyreadstat.write_sav(frame, tmp_path / "d.sav", missing_ranges={"x": [99]})
    pyreadstat.write_dta(
        frame.assign(x=[1, 2, 3, "a"]),
        tmp_path / "d.dta",
        missing_user_values={"x": ["a"]},
        variable_value_labels={"x": {"a": "refused"}},
    )
    model = fit(tmp_path / "d.*", "y", family="linear", missing="drop")
    assert (model.n_obs, model.params[1]) == (6, pytest.approx(1.5))
