"""Files as people save them."""

import csv
import gzip
import io
import os
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmle import Csv, InputError, fit
from tests.reference import assert_same_fit
from tests.sources import table

FRAME = table("logistic", 200)[["a", "colour", "count", "flag", "y"]].round(2)
FRAME = FRAME.assign(a=FRAME["a"] * 16, y=np.where(FRAME["y"], "yes", "no")).replace("red", "rosé")
CLEAN = FRAME.to_csv(index=False)


def logistic(X, **options):
    return fit(X, "y", family="logistic", **options)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def with_cell(row, column, text):
    rows = list(csv.reader(io.StringIO(CLEAN)))
    rows[row + 1][column] = text
    return "".join(",".join(cells) + "\n" for cells in rows)


FORMS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n "),
    "empty rows": CLEAN.replace("no\n", "no\n\n  \n"),
    "title": "Survey, with y\n\nTarget:,y\n" + CLEAN,
    "index": FRAME.to_csv(),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no final newline": CLEAN.rstrip(),
    "mixed case": CLEAN.replace("yes", "YES", 9)
    .replace("no", "No", 5)
    .replace("True", "TRUE", 7)
    .replace("False", "false", 7),
    "separate accents": CLEAN.replace("é", "e\u0301", 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_give_the_clean_model(form, saved):
    path, expected = saved(FORMS[form]), logistic(FRAME)
    model = logistic(path)
    assert (model.names, model.classes.tolist()) == (expected.names, ["no", "yes"])
    assert_same_fit(model, expected)
    assert_array_equal(expected.log_prob(path, "y"), expected.log_prob(FRAME, "y"))


@pytest.mark.parametrize("row", [0, 2, 3])
@pytest.mark.parametrize(
    ("header", "empty"), [("x,id,z", ",,"), ("x\tz", " \t"), ("x", ""), ("x", '""')]
)
def test_a_row_of_empty_cells_has_a_prediction_of_its_own(header, empty, row, saved):
    model, x = fit({"x": [0, 1, 2], "y": [1, 2, 4]}, "y", family="linear"), np.arange(4.0)
    lines = [empty if k == row else header.replace("x", str(k)) for k in range(4)]
    path, x[row] = saved("\n".join([header, *lines]) + "\n\n"), np.nan
    if lines[-1]:
        with pytest.raises(InputError, match=f"line {row + 2}, column 'x' is NaN or missing"):
            model.predict(path)
    else:
        x = x[:-1]  # Empty lines at the end of a file are no rows.
    assert_array_equal(model.predict(path, missing="nan"), model.predict({"x": x}, missing="nan"))


def test_too_few_empty_cells_may_or_may_not_be_a_row(saved):
    model = logistic(path := saved(CLEAN.replace("no\n", "no\n,,\n", 1)))
    assert model.evaluate(path) == model.evaluate(FRAME)
    with pytest.raises(InputError, match="not clear whether that is a row"):
        model.predict(path)


def test_rows_of_empty_cells_are_no_observations(saved):
    lines = CLEAN.splitlines(keepends=True)
    path = saved("".join([*lines[:9], ",,,,\n", *lines[9:], ",,,,\n" * 3]))
    for options in {}, {"where": "a > 0"}, {"missing": "drop"}, {"missing": "indicator"}:
        model = logistic(path, **options)
        assert_same_fit(model, logistic(FRAME, **options))
        assert model.n_dropped == 4 * ("missing" in options)
        assert model.evaluate(path) == model.evaluate(FRAME)
    y = np.arange(204.0)  # Beside an array, they keep their places.
    model = fit(path, y, family="linear", missing="drop")
    assert_same_fit(model, fit(FRAME, np.delete(y, [8, 201, 202, 203]), family="linear"))
    with pytest.raises(InputError, match=r"line 10.*missing"):
        fit(path, y, family="linear")


@pytest.mark.parametrize(
    ("no", "yes", "classes"), [("FALSE", "true", [False, True]), ("0", "1.0", [0, 1])]
)
def test_other_labels(no, yes, classes, saved):
    model = logistic(
        saved(CLEAN.replace("no", no).replace("yes", yes)),
        positive=yes.upper() if no != "0" else "1",
    )
    assert repr(model.classes.tolist()) == repr(classes)
    assert_same_fit(model, logistic(FRAME))


@pytest.mark.parametrize("blank", ["", "NA", "N/A", " ", " NA "])
@pytest.mark.parametrize("column", range(5))
def test_blanks(blank, column, saved):
    path = saved(with_cell(7, column, blank))
    with pytest.raises(
        InputError, match=f"data.csv, line 9, column '{FRAME.columns[column]}'.*missing=.drop"
    ):
        logistic(path)
    assert_same_fit(logistic(path, missing="drop"), logistic(FRAME.drop(index=7)))


def test_a_first_decimal_or_word_after_a_million_integers(saved):
    text = "x,y\n" + "1,2\n3,5\n" * 500_000
    model = fit(saved(text + "1000.7,9\n"), "y", family="linear")
    x, y = np.append(np.tile([1, 3], 500_000), 1000.7), np.append(np.tile([2, 5], 500_000), 9)
    assert_same_fit(model, fit(x[:, None], y, family="linear"), 1e-6)
    with pytest.raises(InputError, match="line 1000002, column 'x': 'ten' is not a number"):
        fit(saved(text + "ten,9\n"), "y", family="linear")


def test_an_ambiguous_comma_names_the_flags_that_settle_it(saved):
    path = saved("x;y\n1,234;1\n2,500;3\n12;2\n")
    with pytest.raises(
        InputError, match=r"line 2, column 'x': '1,234' is ambiguous.*decimal=.*thousands="
    ):
        fit(path, "y", family="linear")
    for options, x in [
        ({"decimal": ","}, [1.234, 2.5, 12]),
        ({"thousands": ","}, [1234, 2500, 12]),
    ]:
        assert_same_fit(
            fit(Csv(path, **options), "y", family="linear"),
            fit(np.c_[x], [1, 3, 2], family="linear"),
        )


def test_encodings_are_never_guessed(saved):
    for encoding in ("cp1252", "utf-16"):
        path = saved(CLEAN.encode(encoding))
        with pytest.raises(InputError, match="encoding="):
            logistic(path)
        assert logistic(Csv(path, encoding=encoding)).names == logistic(FRAME).names
    with pytest.raises(InputError, match="encoding="):
        logistic(
            saved(
                (CLEAN.replace("é", "e") + CLEAN.split("\n", 1)[1].replace("é", "e") * 50).encode()
                + b"1,ros\xe9,1,True,no\n"
            )
        )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "d.csv",
            with_cell(0, 0, "unknown"),
            r"d.csv, line 2, column 'a': 'unknown' is not a number",
        ),
        (
            "d.csv",
            "Title\n\n" + with_cell(150, 2, "3+").replace("\n", "\n\n", 1),
            "line 155, column 'count'",
        ),
        ("d.csv", with_cell(5, 0, '"1,234"'), "line 7, column 'a'.*thousands="),
        ("d.csv", with_cell(5, 0, '"12,5"'), "line 7, column 'a'.*decimal="),
        ("d.csv", with_cell(5, 0, "inf"), "line 7, column 'a' is infinite"),
        ("d.csv", with_cell(5, 1, "x,y"), "line 7: 6 fields"),
        ("d.csv", CLEAN[:-12], "line 201: . fields.*cut off"),
        ("d.csv", FRAME.assign(day="2024-01-31").to_csv(), "'day' holds dates"),
        ("d.csv", FRAME.assign(id=[f"u{k}" for k in range(200)]).to_csv(), "looks like an ID"),
        ("d.csv", CLEAN.replace("count", "a"), "More than one column is called 'a'"),
        ("d.csv", CLEAN.replace(",y\n", ",z\n"), "no such column. It has 'a', 'colour'"),
        ("d.csv", CLEAN.split("\n")[0], "no rows"),
        ("d.csv", "", "is empty"),
        ("d.csv.gz", gzip.compress(CLEAN.encode())[:-20], "cut off"),
        ("d.parquet", FRAME.to_parquet()[:-20], "cut off"),
        ("d.xlsx", "PK", "cannot be read as a workbook"),
    ],
    ids=range(16),
)
def test_refusals(name, content, message, saved):
    with pytest.raises(InputError, match=message):
        logistic(saved(content, name))


def test_files_must_agree_and_exist(saved, tmp_path):
    first, second = saved(CLEAN), saved(CLEAN.replace("count", "n"), "other.csv")
    numbers, text = (
        saved(FRAME.to_parquet(), "1.parquet"),
        saved(FRAME.assign(count="many").to_parquet(), "2.parquet"),
    )
    for X, message in [
        ([first, second], "disagree about the columns 'count', 'n'"),
        ([numbers, text], "2.parquet.*numbers in one file and text in another"),
        ([first, first], "twice"),
        (tmp_path / "*.arrow", "No data file matches"),
    ]:
        with pytest.raises(InputError, match=message):
            logistic(X)


def test_partition_folders_are_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "d", partition_cols=["colour", "count"])
    expected = logistic(FRAME[["a", "flag", "colour", "count", "y"]])
    assert logistic(tmp_path / "d").names == expected.names
    assert_same_fit(logistic(tmp_path / "d"), expected)


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, InputError])
def test_spilled_blocks_never_outlive_the_fit(ending, saved, tmp_path, monkeypatch):
    (spill := tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spill))
    path, files, make = saved(CLEAN), [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **options: files.append(make(**options)) or files[-1]
    )

    def callback(_):
        path.unlink(missing_ok=True)  # A CSV is parsed once, so it is not needed again.
        if ending:
            raise ending

    if ending:
        with pytest.raises(ending):
            logistic(path, callback=callback)
    else:
        assert logistic(path, callback=callback).converged
    assert [file.closed for file in files] == [True]
    assert not os.listdir(spill)


def test_numeric_categories_are_the_same_from_text_and_frames(saved):
    path = saved(FRAME.astype({"count": float}).to_csv(index=False))
    model = fit(path, "a", family="linear", categorical=["count"], reference={"count": "3"})
    assert model.levels["count"][:3] == (3, 0, 1)
    assert_array_equal(model.predict(path), model.predict(FRAME))


def test_labels_that_equal_the_targets_name_are_not_the_header(saved):
    path = saved(FRAME.replace({"yes": "y", "no": "n"}).to_csv())
    assert_same_fit(logistic(path), logistic(FRAME))


@pytest.mark.parametrize("ending", ["\n" + "1,2,b\n" * 9, ""])
def test_an_unclosed_quote_cannot_swallow_rows(ending, saved):
    text = "x,y,note\n" + '1,2,"two\nlines, closed"\n3,5,b\n4,5,b\n'
    assert fit(saved(text), "y", family="linear", columns=["x"]).n_obs == 3
    with pytest.raises(InputError, match="line 6: a quote opens"):
        fit(saved(text + '7,1,"b' + ending), "y", family="linear", columns=["x"])


@pytest.mark.parametrize("codes", [["1_11", "11_1"], ["0E1", "0E2"], ["01", "1"], ["1.1", "1.10"]])
def test_codes_that_resemble_one_number_stay_apart(codes, saved):
    path = saved(FRAME.assign(code=codes * 100).to_csv())
    assert logistic(path, categorical=["code"]).levels["code"] == tuple(sorted(codes))
    assert "in 2 groups" in str(logistic(path, cluster="code").summary())


def test_globs_keep_partitions_and_a_folder_called_na(tmp_path):
    FRAME.replace("blue", "NA").to_parquet(tmp_path, partition_cols=["colour"])
    for X in (tmp_path, tmp_path / "colour=*", tmp_path / "*" / "*.parquet", tmp_path / "**"):
        assert logistic(X).levels["colour"] == ("NA", "green", "rosé")


def test_arrays_may_go_with_a_file(saved):
    path, y = saved(FRAME.drop(columns="y").to_csv()), FRAME["y"].to_numpy(str)
    options = {"offset": 0.5, "weights": 1 + FRAME.index % 3, "weight_type": "frequency"}
    model = fit(path, y, family="logistic", **options)
    assert_same_fit(model, logistic(FRAME, **options))
    for wrong in (y[:-1], np.append(y, "no")):
        with pytest.raises(InputError, match=f"rows but y has {len(wrong)}"):
            fit(path, wrong, family="logistic")
        with pytest.raises(InputError, match=f"rows but y has {len(wrong)}"):
            model.log_prob(path, wrong, offset=0)


@pytest.mark.skipif(
    not os.path.exists("/dev/full"), reason="There is no device that is always full"
)
def test_a_full_temporary_folder(saved, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(InputError, match="Set TMPDIR"):
        logistic(saved(CLEAN))
