"""Event studies, and tables for a paper or a spreadsheet."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle import InputError, compare, fit


def panel(rng):
    frame = pd.DataFrame({"firm": np.arange(360) // 6, "year": 2007 + np.arange(360) % 6})
    frame["treated"], frame["x"] = frame["firm"] % 3 == 0, rng.normal(size=360)
    effect = frame["treated"] * (frame["year"] > 2009)
    return frame.assign(y=rng.normal(effect + frame["x"] + np.sin(frame["firm"])))


@pytest.mark.parametrize("kind", [bool, int, float])
@pytest.mark.parametrize("rest", ["| firm + year", "+ treated + C(year)", "- 1"])
def test_indicators_are_dummies_without_the_reference(rng, kind, rest):
    frame, years = panel(rng).astype({"treated": kind}), [2007, 2008, 2010, 2011, 2012]
    model = fit(
        frame, f"y ~ i(year, treated, ref=2009) + x {rest}", family="linear", cluster="firm"
    )
    dummies = [f"I(treated * (year == {year}))" for year in years]
    plain = fit(frame, f"y ~ x + {' + '.join(dummies)} {rest}", family="linear", cluster="firm")
    names = [f"year[{year}]:treated" for year in years]
    assert_allclose(model.params[names], plain.params[dummies])
    assert_allclose(model.stderr[names], plain.stderr[dummies])
    assert model.test("i(year, treated, ref=2009)").df == 5
    model.save(file := io.StringIO())
    loaded = fastmle.load(io.BytesIO(file.getvalue().encode()))
    assert_allclose(loaded.predict(frame), plain.predict(frame))


def test_other_forms_of_indicators(rng):
    frame = panel(rng)
    frame["since"] = np.where(frame["treated"], frame["year"] - 2010, -1000)
    frame["size"] = np.where(frame["x"] > 0, "big", "small")

    def names(terms):
        return [*fit(frame, f"y ~ {terms}", family="linear").names[1:]]

    assert names("i(since, ref=c(-1, -1000))") == [f"since[{k}]" for k in (-3, -2, 0, 1, 2)]
    assert names("i(size)") == names("i(size, 'big')") == ["size[small]"]
    assert names("i(size, x)") == ["size[big]:x", "size[small]:x"]
    assert names("i(size, x < -1, ref='big')") == ["size[small]:I(x < -1)"]
    assert len(names("i(year, size, ref=2009)")) == 10
    with pytest.raises(InputError, match="reference level 1999"):
        names("i(year, treated, ref=1999)")


def test_a_journals_table(rng):
    frame = panel(rng)
    model = fit(
        frame,
        "y > 0 ~ x * treated + cut(year, c(2000, 2009, 2020))",
        family="logistic",
        cluster=["firm", "year"],
    )
    labels = {"x": "Size & age", "year": "Years", "firm": "Firm"}
    options = {"digits": 2, "labels": labels, "stars": [0.1, 0.05, 0.01], "drop": "Intercept"}
    table = compare([model], exponentiate=True, show="interval", level=0.9, **options)
    terms, cells = table["term"], table["(1)"]
    assert terms[:8:2] == ["Size & age", "treated", "Years (2009, 2020]", "Size & age x treated"]
    lower, upper = np.exp(model.conf_int(0.9)[1])
    stars = "*" * sum(model.pvalues[1] < np.array([0.1, 0.05, 0.01]))
    assert cells[:2] == [f"{np.exp(model.params[1]):.2f}{stars}", f"[{lower:.2f}, {upper:.2f}]"]
    facts = dict(zip(terms, cells, strict=True))
    assert [facts[k] for k in ("Estimates", "Errors", "Clusters")] == [
        "Odds ratio",
        "by Firm, Years",
        "60, 6",
    ]
    assert "90% intervals are in brackets. *** p < 0.01, ** p < 0.05, * p < 0.1" in str(table)
    assert "*" not in str(compare([model], stars=False))
    with pytest.raises(InputError, match="means nothing"):
        compare([fit(frame, "y ~ x", family="linear")], exponentiate=True)


def test_latex_meets_at_the_point(rng):
    model = fit(panel(rng), "I(-y) ~ x", family="linear")
    text = compare([model], digits=3, keep="x").to_latex("50% of $", "tab:main")
    whole, fraction = f"{-model.params[1]:.3f}".split(".")
    assert r"\begin{tabular}{lr@{}l}" in text
    assert f"x & $-${whole} & .{fraction}$^{{***}}$ \\\\" in text
    assert r"\caption{50\% of \$}" in text


def test_csv_keeps_text_as_text(rng, tmp_path):
    levels = ["=1+1", "@a", "-2+3", "1-3", "007", "(12)", 'a,"b"\nc', "é"]
    frame = panel(rng).assign(g=pd.Categorical(rng.choice(levels, 360), levels))
    model = fit(frame, "y ~ x + g", family="linear")
    table = model.average_prediction(frame, by="g")
    header, *rows = csv.reader(io.StringIO(table.to_csv(path := tmp_path / "table.csv")))
    assert header == [*table.to_dict()]
    assert [row[0] for row in rows] == [f"'{k}" for k in levels[:6]] + levels[6:]
    assert [float(row[1]) for row in rows] == table["estimate"]
    assert table.to_csv(path).encode() == path.read_bytes()
    with pytest.raises(InputError, match="would destroy"):
        model.summary().to_csv(path)
    assert_allclose(pd.read_csv(io.StringIO(model.summary().to_csv()))["params"], model.params)
