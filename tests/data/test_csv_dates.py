"""Dates in text files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle import Csv, InputError, fit
from fastmle.data.readers.csv import file
from tests.data.test_files import saved  # noqa: F401
from tests.reference import assert_same_fit

# ruff: noqa: F811
TIMES = pd.Timestamp("2019-11-08") + pd.to_timedelta(np.arange(40) * 8009, "min")
FRAME = pd.DataFrame({"day": TIMES, "y": np.sin(np.arange(40))})
MODEL = {"y": "y ~ month(day) + weekday(day)", "family": "linear", "where": "day >= '2019-12-03'"}


def written(cells):
    return "day,y\n" + "".join(f'"{cell}",{k % 3}\n' for k, cell in enumerate(cells))


def months(X, **options):
    """As a model reads them."""
    known = {"day": TIMES.to_numpy(), "y": TIMES.month.to_numpy(float)}
    return fit(known, "y ~ I(month(day) + 0)", family="linear").predict(X, **options).round()


@pytest.mark.parametrize(
    "form",
    "%Y/%m/%d|%d %b %Y|%d.%m.%Y|%m/%d/%Y|%d-%m-%Y|%d%b%Y|%B %d, %Y|%d-%b-%Y|%Y.%m.%d".split("|"),
)
@pytest.mark.parametrize("time", ["", " %H:%M", " %I:%M:%S %p", " %H:%M:%S.%f"])
def test_a_column_that_settles_its_format(form, time, saved):
    path = saved(FRAME.to_csv(index=False, date_format=form + time))
    model = MODEL | {"y": MODEL["y"] + " + hour(day)" * bool(time)}
    assert_same_fit(fit(path, **model), fit(FRAME, **model))
    with pytest.raises(InputError, match="'day' holds dates"):
        fit(path, "y", family="linear")


def test_unpadded_numbers_and_times_left_off_at_midnight(saved):
    assert_array_equal(months(saved(written(["3/25/2022", "4/1/2022 9:05"]))), [3, 4])
    assert_array_equal(months(saved(written(["2022-03-25", "2022-4-1"]))), [3, 4])
    assert_array_equal(months(saved(written(["1/1/2022", "2/2/2022"]))), [1, 2])
    for cells in ["Mar 2022", "April 2022"], ["03/2022", "04/2022"]:
        assert_array_equal(months(saved(written(cells))), [3, 4])


def test_an_open_order_needs_the_option(saved):
    path = saved(written(["1/1/2022", "05/03/2022"]))
    with pytest.raises(InputError, match=r"line 3.*ambiguous.*date_format='%d/%m/%Y'.*%m/%d/%Y"):
        months(path)
    assert_array_equal(months(Csv(path, date_format="%d/%m/%Y")), [1, 3])
    assert_array_equal(months(Csv(path, date_format="%m/%d/%Y")), [1, 5])


def test_any_row_of_any_file_may_settle_the_order(saved, monkeypatch):
    monkeypatch.setattr(file, "_BLOCK_BYTES", 1)
    early, late = ["05/03/2022"] * 2000, ["25/04/2022"]
    assert_array_equal(months(saved(written(early + late))), [3] * 2000 + [4])
    files = [saved(written(early[:2]), "a.csv"), saved(written(late), "b.csv")]
    assert_array_equal(months(files), [3, 3, 4])
    path = saved(written(["25/04/2022", "05/03/2022", "05/04/2022"]))
    assert_allclose(fit(path, "y ~ month(day)", family="linear", where="y > 0").params, [-2, 1])


def test_a_settled_order_must_hold(saved, monkeypatch):
    monkeypatch.setattr(file, "_BLOCK_BYTES", 1)
    with pytest.raises(InputError, match=r"line 2002.*'04/25/2022' is no date in the format %d/%m"):
        months(saved(written(["25/04/2022"] * 2000 + ["04/25/2022"])))
    files = [saved(written([day]), f"{day[:2]}.csv") for day in ("25/04/2022", "04/25/2022")]
    with pytest.raises(InputError, match=r"04\.csv, line 2"):
        months(files)


@pytest.mark.parametrize(
    ("cells", "form", "message"),
    [
        (["25/03/2022", "31/02/2022"], None, "line 3.*'31/02/2022' is no date"),
        (["25/03/2022", "26/03/2022", "25/03/22"], "%d/%m/%Y", "line 4.*'25/03/22' is no date"),
        (["16-Mar-39", "01-Apr-85"], None, "century.*date_format='%d-%b-%y'"),
        (["3/25/22", "4/1/22"], None, "century.*date_format='%m/%d/%y'"),
        (["3/25/2022", "4/26/2022"], "%d/%m/%Y", "is no date in the format of"),
        (["March 3rd, 2022", "April 1st, 2022"], None, "not a date in a known format"),
        (["Fri, 25 Mar 2022"], None, "not a date in a known format"),
        (["25. März 2022"], None, "not a date in a known format"),
        (["2022-03-25", "25/03/2022"], None, "line 3"),
        (["Mar-22", "Apr-22"], None, "century.*date_format='%b-%y'"),
        (
            ["28/02/2022 10:00 +0200", "1/3/2022 10:00 Z", "30/02/2022 10:00 Z"],
            "%d/%m/%Y %H:%M %z",
            "line 4",
        ),
        (["2022-03-25"], "dd/mm/yyyy", "has no year"),
    ],
)
def test_dates_are_never_compared_as_text(cells, form, message, saved):
    with pytest.raises(InputError, match=message):
        fit(
            Csv(saved(written(cells)), date_format=form),
            "y ~ 1",
            family="linear",
            where="day > '2'",
        )


@pytest.mark.parametrize("form", ["%d-%b-%y", "%Y%m%d", "%a, %d %b %Y %H.%M", "%Y-%d-%m"])
def test_a_given_format_serves_the_columns_that_have_it(form, saved):
    frame = FRAME.assign(iso=TIMES.strftime("%Y-%m-%d"), n=np.arange(40) ** 2 + 202011)
    path = Csv(saved(frame.to_csv(index=False, date_format=form)), date_format=form)
    model = MODEL | {"y": "y ~ weekday(day) + log(n)" + " + month(iso)" * (form != "%Y-%d-%m")}
    assert_same_fit(fit(path, **model), fit(frame.assign(iso=TIMES), **model))


def test_dates_as_levels(saved):
    path = saved(written(["05/03/2022", "01/04/2022"] * 3))
    for X, levels in [
        (path, ("01/04/2022", "05/03/2022")),
        (Csv(path, date_format="%d/%m/%Y"), ("2022-03-05", "2022-04-01")),
        (Csv(path, date_format="%d/%m/%Y", text="day"), ("01/04/2022", "05/03/2022")),
    ]:
        assert fit(X, "y", family="linear", categorical="day").levels["day"] == levels


def test_a_model_remembers_the_format(tmp_path):
    (path := tmp_path / "d.csv").write_text("day,y\n01/02/2020,1\n01/03/2020,2\n01/05/2020,4\n")
    model = fastmle.fit(
        fastmle.Csv(path, date_format="%d/%m/%Y"), "y ~ month(day)", family="linear"
    )
    assert model.predict(path).round(9).tolist() == [1, 2, 4]
