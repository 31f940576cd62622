"""Text files from other tools, and the options that say what their cells mean."""

import bz2
import csv
import lzma
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastmle import Csv, InputError, fit, load
from tests.data.test_files import CLEAN, FRAME, logistic, saved, with_cell  # noqa: F401
from tests.reference import assert_same_fit

# ruff: noqa: F811
Y = [1, 3, 2, 7, 4, 4]


def column(cells, sep=","):
    return f"x{sep}y\n" + "".join(f'"{x}"{sep}{y}\n' for x, y in zip(cells, Y, strict=True))


def linear(X, **options):
    return fit(X, "y", family="linear", **options)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("8.90%|-1%|12 %|0.5%|100%|7%", [0.089, -0.01, 0.12, 0.005, 1, 0.07]),
        ("8,9%|1%|12%|0,5%|100%|7%", [0.089, 0.01, 0.12, 0.005, 1, 0.07]),
        ("$1,200.50|$3|-$4.25|($5.00)|$1,000,000|$-2", [1200.5, 3, -4.25, -5, 1e6, -2]),
        ("12,50 €|3 €|4,25 €|5 €|1 €|2 €", [12.5, 3, 4.25, 5, 1, 2]),
        (" $ 1,200.50 | $ -   | $ (4.25)|-$ 5|$(1.00)| $ 2 ", [1200.5, 0, -4.25, -5, -1, 2]),
        (
            "1,731.28|987.10|2,000|1,000,000.5|-1,234.00|3",
            [1731.28, 987.1, 2e3, 1e6 + 0.5, -1234, 3],
        ),
        ("1.200,50 €|3 €|4,25 €|2.000 €|-1.000,00 €|2 €", [1200.5, 3, 4.25, 2000, -1000, 2]),
        ("1.234.567|1.234|987|1|2|3", [1234567, 1234, 987, 1, 2, 3]),
        ("1 234,5|12\u00a0000|\u22123,5|1|2|3", [1234.5, 12000, -3.5, 1, 2, 3]),
        ("1'234.5|12\u2019000|3.5|1|2|3", [1234.5, 12000, 3.5, 1, 2, 3]),
        ("987|1.234|2.5|1|2|3", [987, 1.234, 2.5, 1, 2, 3]),
    ],
)
@pytest.mark.parametrize("sep", ",;")
def test_numbers_with_signs(cells, numbers, sep, saved):
    path = saved(column(cells.split("|"), sep))
    model = linear(path)
    assert_same_fit(model, fit(np.c_[numbers], Y, family="linear"))
    assert_array_equal(model.predict(path), model.predict(np.c_[numbers]))


@pytest.mark.parametrize("cells", ["1%|2%|3%|4|5%|6%", "$1|$2|$3|£4|$5|$6", "1|2|3|4%|5|6"])
def test_a_sign_must_be_on_the_whole_column(cells, saved):
    with pytest.raises(InputError, match="line 5, column 'x'"):
        linear(saved(column(cells.split("|"))))


@pytest.mark.parametrize("sep", ";\t|")
def test_a_point_is_ambiguous_where_commas_are_free(sep, saved):
    path = saved(column([987, "1.234", 12, "2.500", 5, 6], sep))
    with pytest.raises(InputError, match=r"'1\.234' is ambiguous.*thousands='\.'"):
        linear(path)
    for options, scale in ({"thousands": "."}, 1000), ({"decimal": "."}, 1):
        x = np.c_[[987, 1.234 * scale, 12, 2.5 * scale, 5, 6]]
        assert_same_fit(linear(Csv(path, **options)), fit(x, Y, family="linear"))


@pytest.mark.parametrize(
    ("cell", "marks"), [(".", None), ("?", "?"), ("-200", [-200]), ("-200.0", ["NA", "-200"])]
)
@pytest.mark.parametrize("categorical", [None, "count"])
def test_marks_for_missing(cell, marks, categorical, saved):
    path, options = saved(with_cell(7, 2, cell)), {"categorical": categorical}
    model = fit(Csv(path, missing_values=marks), "a", family="linear", missing="drop", **options)
    assert_same_fit(model, fit(FRAME.drop(index=7), "a", family="linear", **options))


def test_errors_point_to_the_options_that_mend_them(saved):
    with pytest.raises(InputError, match="missing_values="):
        logistic(saved(with_cell(7, 0, "?")))
    path = saved(CLEAN.replace("blue", "NA"))
    with pytest.raises(InputError, match=r"missing_values=\[\]"):
        logistic(path)
    assert logistic(Csv(path, missing_values=[])).levels["colour"][0] == "NA"
    for text in FRAME.to_csv(index=False, header=False), "1,2\n3,4\n":
        with pytest.raises(InputError, match="names="):
            logistic(saved(text))
    with pytest.raises(InputError, match="does not have 2 fields"):
        logistic(Csv(saved(CLEAN), names=["a", "y"]))
    with pytest.raises(InputError, match="`text` names 'zip'"):
        logistic(Csv(saved(CLEAN), text="zip"))


@pytest.mark.parametrize("sep", ",;\t ")
@pytest.mark.parametrize("header", [False, True])
def test_names(sep, header, saved):
    path = saved("\ufeff" + FRAME.to_csv(index=False, header=header, sep=sep))
    assert_same_fit(logistic(Csv(path, names=FRAME.columns)), logistic(FRAME))


def test_codes_that_are_one_number(saved):
    path = saved(column(["250", "250.0", "250.00", "401"] + ["401"] * 2))
    for options in {"categorical": "x"}, {"cluster": "x"}:
        with pytest.raises(InputError, match=r"'250' and '250\.0'.*text=.*factor\(I"):
            linear(path, **options)
    with pytest.raises(InputError, match="one number"):
        linear(path, absorb="x")
    assert fit(path, "y ~ factor(I(x))", family="linear").levels["factor(I(x))"] == (250, 401)
    assert linear(Csv(path, text="x")).levels["x"] == ("250", "250.0", "250.00", "401")


def test_codes_with_leading_zeros(saved):
    path = saved(column(["10001", "02116"] * 3))
    with pytest.raises(InputError, match=r"line 3.*'02116'.*text=.*I\(x\)"):
        linear(path)
    assert fit(path, "y ~ I(x)", family="linear").names[1:] == ("I(x)",)
    model = linear(Csv(path, text=["x"]))
    assert model.names[1:] == ("x[10001]",)
    assert_array_equal(model.predict(path), model.predict({"x": ["10001", "02116"] * 3}))


def test_another_spelling_at_prediction(saved, tmp_path):
    linear(saved(column(["3.1", "3.20"] * 3)), categorical="x").save(tmp_path / "m.json")
    model = load(tmp_path / "m.json")
    model.predict(saved(column(["3.1", "3.20", "3.2"] * 2)))
    path = saved(column(["3.10"] * 6))
    with pytest.raises(InputError, match=r"'3\.10'.*text="):
        model.predict(path)
    assert np.isnan(model.predict(Csv(path, text="x"), unseen="nan")).all()
    of_numbers = linear({"x": [3.1, 3.2] * 2, "y": [1, 2, 2, 4]}, categorical="x")
    assert_array_equal(of_numbers.predict(path), of_numbers.predict({"x": [3.1] * 6}))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 1", {"where": "x in ['NA', 'EU']"}),
        ("y ~ 1", {"where": "x == 'NA' | x == 'EU'", "missing": "drop"}),
        ("y ~ I(x == 'NA')", {"missing": "indicator"}),
        ("y ~ factor(x, levels=c('NA', 'EU', 'AS'))", {"missing": "drop"}),
    ],
)
def test_a_search_for_a_word_that_means_missing(formula, options, saved):
    path = saved(column(["NA", "EU", "AS"] * 2))
    with pytest.raises(InputError, match=r"'NA' was read as a missing.*missing_values=\[\]"):
        fit(path, formula, family="linear", **options)
    model = fit(Csv(path, missing_values=[]), formula, family="linear", **options)
    assert model.n_obs == (4 if "where" in options else 6)
    assert fit(path, "y ~ 1", family="linear", where="fill(x, 'NA') == 'NA'").n_obs == 2


def test_a_level_of_the_model_that_a_file_reads_as_missing(saved):
    table = {"x": ["NA", "EU", None] * 2, "y": [1, 2, 3, 2, 3, 9]}
    model, path = linear(table, missing="indicator"), saved(column(["NA", "EU", ""] * 2))
    with pytest.raises(InputError, match=r"level 'NA' in the model.*missing_values=\[\]"):
        model.predict(path)
    assert_array_equal(model.predict(Csv(path, missing_values=[])), model.predict(table))


@pytest.mark.parametrize("sep", ",\t ")
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL])
def test_row_names_from_r(sep, quoting, saved):
    frame = FRAME.set_axis([f"r{k}" for k in FRAME.index])
    model = logistic(saved(frame.to_csv(sep=sep, index_label=False, quoting=quoting)))
    assert model.names == logistic(FRAME).names
    assert_same_fit(model, logistic(FRAME))


def test_a_separator_after_each_row_is_no_row_name(saved):
    header, rows = FRAME.assign(a=range(200)).to_csv(index=False).split("\n", 1)
    with pytest.raises(InputError, match="6 fields"):
        logistic(saved(header + "\n" + rows.replace("\n", ",\n")))


def test_a_footer_is_named(saved):
    with pytest.raises(InputError, match=r"line 202 has one field.*footer"):
        logistic(saved(CLEAN + "Source: a survey\n"))


def test_awkward_shapes(saved, rng):
    limit = csv.field_size_limit()
    broken = FRAME.rename(columns={"a": "age,\nin years"})
    assert logistic(saved(broken.to_csv(index=False))).names == logistic(broken).names
    noted = FRAME.assign(note=["a,b,c,d,e,f,g\n" * 15_000] + [""] * 199)
    assert_same_fit(logistic(saved(noted.to_csv()), exclude="note"), logistic(FRAME))
    assert csv.field_size_limit() == limit
    wide = (
        pd.DataFrame(rng.integers(9, size=(12, 14_000)))
        .add_prefix("a long name ")
        .assign(y=range(12))
    )
    assert_array_equal(linear(saved(wide.to_csv()), l2=1).params, linear(wide, l2=1).params)


def test_files_may_differ_in_columns_that_are_not_used(saved):
    files = [saved(FRAME.assign(z=1).to_parquet(), "1.parquet"), saved(CLEAN)]
    for X in files, files[::-1]:
        assert logistic(X, columns=["a"]).n_obs == logistic(X, exclude="z").n_obs == 400


def test_folders_of_numbers_and_words(tmp_path):
    FRAME.assign(p=[*"12A1"] * 50).to_parquet(tmp_path, partition_cols=["p"])
    assert logistic(tmp_path).levels["p"] == ("1", "2", "A")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv.zip", b"PK\3\4\xff", "cut off"),
        ("d.csv", b"PK\3\4\xff", "zip archive"),
        ("d.csv.xz", lzma.compress(b"a,y"), "xz"),
        ("d.dta", b"\xff\xfe", "Stata"),
        ("d.tar.gz", b"\xff", r"\.tar archive"),
        ("d.jsonl", '{"y": 1}\n{"y": "a"}', "JSON"),
    ],
    ids=range(6),
)
def test_other_formats_are_named(name, content, message, saved):
    with pytest.raises(InputError, match=message):
        logistic(saved(content, name))


def test_what_is_no_file(saved, tmp_path):
    assert logistic(saved(bz2.compress(CLEAN.encode()), "d.csv.bz2")).n_obs == 200
    with pytest.raises(InputError, match="is a URL"):
        logistic("s3://bucket/d.csv")
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        with pytest.raises(InputError, match="is a pipe"):
            logistic(tmp_path / "pipe")
