import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle.cli import main
from fastmle.errors import collecting
from tests.model.test_saving import strict
from tests.sources import table

FIT = "fit data.csv --target y --family logistic --columns a,colour,month --out model.json"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = table("logistic", 400)
    frame = frame.assign(y=np.where(frame["y"], "yes", "no"), id=[f"{k:05}" for k in range(400)])
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        found, (out, err) = main(command.split()), capsys.readouterr()
        assert found == status, err
        return out, err

    return run


def test_fit_summary_and_evaluate(frame, run):
    flags = " --categorical month --reference month=10 --weights w --offset shift"
    flags += " --cluster group --positive no --weight-type frequency"
    expected = fastmle.fit(
        frame, "y", family="logistic", columns=["a", "colour", "month"], categorical=["month"],
        reference={"month": 10}, weights="w", offset="shift", cluster="group", positive="no",
        weight_type="frequency",
    )  # fmt: skip
    printed = strict(run(FIT + flags + " --json")[0])
    assert (printed["names"], printed["converged"]) == ([*expected.names], True)
    assert_allclose([printed["params"], printed["stderr"]], [expected.params, expected.stderr])
    assert strict(run("summary model.json --json")[0]) == printed
    assert run("summary model.json")[0] == f"{expected.summary()}\n"
    for flags, weights in ("", "w"), (" --weights 1", 1):
        scores = strict(run("evaluate model.json data.csv --json" + flags)[0])
        assert scores == pytest.approx(expected.evaluate(frame, "y", weights=weights))
    assert "accuracy" in run("evaluate model.json data.csv")[0]
    assert strict(run(FIT + " --l2 0.1 --no-intercept --json")[0])["stderr"] is None


def test_weights_of_no_type_are_explained_in_flags(frame, run):
    assert "--weight-type sampling" in run(f"{FIT} --weights w")[0]
    for command in f"{FIT} --cov hc1", FIT.replace("fit", "path"):
        assert "no --weight-type was given" in run(f"{command} --weights w", 2)[1]
    assert "pass --cv 5" in run(FIT.replace("fit", "path") + " --validation 0.2", 2)[1]


def test_effects_and_evaluate_follow_the_fit_on_its_own_file(frame, run):
    frame.loc[::9, "a"], frame.loc[::7, "y"], frame.loc[::11, "w"] = np.nan, None, np.nan
    frame.loc[0, "colour"] = "met only in a dropped row"
    frame.to_csv("data.csv", index=False)
    run(f"{FIT} --drop-missing --where a>-1 --weights w --weight-type frequency")
    model, complete = fastmle.load("model.json"), frame.dropna(subset=["a", "y", "w"])
    for flags, rows in [
        ("", complete[complete["a"] > -1]),
        (" --where a>0", complete[complete["a"] > 0]),
        (" --where true", frame.dropna(subset=["a", "w"])),
    ]:
        expected = model.marginal_effects(rows, where=True).to_dict()["estimate"]
        assert_allclose(
            strict(run("effects model.json data.csv --json" + flags)[0])["estimate"], expected
        )
    scores = strict(run("evaluate model.json data.csv --json")[0])
    assert scores == pytest.approx(model.evaluate(complete))
    assert scores["n_obs"] == pytest.approx(complete["w"].sum())
    frame.drop(columns=["w", "y"]).to_csv("data.csv", index=False)
    assert "Pass --weights, or --weights 1" in run("effects model.json data.csv", 2)[1]
    assert "or --where true for" in run("effects model.json data.csv --weights 1", 2)[1]
    run("effects model.json data.csv --weights 1 --where true")


def test_many_classes_and_the_lasso(frame, run):
    flags = "--target colour --family multinomial --columns a,count --l1 0.01 --standardize"
    printed = strict(run(f"fit data.csv {flags} --out model.json --json")[0])
    expected = fastmle.fit(
        frame[["a", "count"]], frame["colour"], family="multinomial", l1=0.01, standardize=True
    )
    assert_allclose(printed["params"], expected.params)
    run("predict model.json data.csv --out out.csv")
    written = pd.read_csv("out.csv")
    assert written["prediction"].tolist() == expected.predict(frame).tolist()
    assert_allclose(written[["p_blue", "p_green", "p_red"]], expected.predict_proba(frame))


def test_later_predictors_and_quantiles(frame, run):
    options = {"family": "normal", "predictors": {"log_scale": "~ colour"}}
    expected = fastmle.fit(frame, "censored(a,0) ~ w", **options)
    command = "fit data.csv --formula censored(a,0)~w --family normal --out model.json --predictors"
    run(f"{command} log_scale=~colour")
    run("predict model.json data.csv --quantiles 0.1,0.9 --out out.csv")
    written = pd.read_csv("out.csv")
    assert_allclose(written["prediction"], expected.predict(frame))
    assert_allclose(written[["q_0.1", "q_0.9"]], expected.quantile(frame, [0.1, 0.9]))
    assert "name=formula" in run(f"{command} colour", 2)[1]


def test_weights_of_no_type_give_means_but_no_quantiles(frame, run):
    (model := fastmle.fit(frame, "a ~ colour", family="linear", weights="w")).save("model.json")
    run("predict model.json data.csv --out out.csv")
    assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(frame))
    assert "--weight-type" in run("predict model.json data.csv --quantiles 0.5 --out q.csv", 2)[1]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_predict_keeps_every_row_and_its_id(name, frame, run):
    run(FIT)
    frame.loc[5, "a"] = np.nan
    frame.drop(columns="y").to_csv("new.csv", index=False)
    assert "1 have a missing value" in run(f"predict model.json new.csv --out {name} --keep id")[1]
    out, model = (
        pd.read_parquet(name) if "parquet" in name else pd.read_csv(name, dtype={"id": str}),
        fastmle.load("model.json"),
    )
    assert [*out] == ["id", "prediction", "p_no", "p_yes"]
    assert out["id"].tolist() == frame["id"].tolist()
    assert_allclose(out[["p_no", "p_yes"]], model.predict_proba(frame, missing="nan"))
    assert out["prediction"].dropna().tolist() == model.predict(frame.dropna()).tolist()


def test_text_stays_text(frame, run):
    frame = frame.rename(columns={"a": "[bold]\x1b[2J", "id": "=id"}).replace(
        {"yes": "=1+1", "no": "@no", "00000": "-5", "00001": "-A1"}
    )
    frame.to_csv("data.csv", index=False)
    out = run(FIT.replace("a,colour", "[bold]\x1b[2J,colour"))[0]
    assert r"[bold]\x1b[2J" in out
    run("predict model.json data.csv --out out.csv --keep =id")
    written = pd.read_csv("out.csv", dtype=str)
    assert {*written["prediction"]} == {"'=1+1", "'@no"}
    assert written["'=id"][:3].tolist() == ["-5", "'-A1", "00002"]


def test_a_model_that_did_not_converge_is_written_with_status_3(frame, run):
    out, err = run(FIT + " --max-iter 1 --json --progress", 3)
    assert strict(out)["converged"] is False
    assert "did not converge" in err
    assert "Fitting" in err
    run(FIT + " --start model.json")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (FIT.replace("data.csv", "none.csv"), "No data file"),
        (FIT.replace("--target y", ""), "--target"),
        (FIT + " --l2 much", "--l2"),
        (FIT + " --reference red", "column=level"),
        (FIT + " --encoding klingon", "not known"),
        (FIT + " --out data.csv", "overwrite an input"),
        (FIT + " --out none/m.json", "does not exist"),
        ("summary data.csv", "not JSON"),
        ("predict model.json data.csv --out out.xlsx", ".csv"),
        ("predict model.json data.csv --out out.csv --keep nothing", "'nothing'"),
        ("predict model.json odd.csv --out out.csv", "line 2, column 'colour'.*--unseen"),
    ],
)
def test_errors_are_one_line_and_change_nothing(command, message, frame, run):
    run(FIT)
    frame.assign(colour="pink").to_csv("odd.csv", index=False)
    Path("out.csv").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(command, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert pd.Series([err]).str.contains(message).all()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_loads_nothing_heavy():
    code = "import sys, fastmle.cli as c; c.main(['fit', '--help']);"
    code += "print({'numba', 'numpy', 'pyarrow'} & {*sys.modules})"
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert "--target" in out
    assert out.endswith("set()\n")


def test_a_path_with_constraints(frame, run):
    flags = "--family logistic --target y --columns a,colour,month --categorical month --alphas 9"
    flags += " --bounds a=:0.1 --monotone month=increasing --penalty-factor a=0 --l1-ratio 0.5"
    out, err = run(f"path data.csv {flags} --out model.json --choose best_1se --json")
    options = {
        "bounds": {"a": (None, 0.1)},
        "monotone": {"month": "increasing"},
        "penalty_factor": {"a": 0},
    }
    with collecting():
        path = fastmle.fit_path(
            frame,
            "y",
            family="logistic",
            columns=["a", "colour", "month"],
            categorical="month",
            alphas=9,
            l1_ratio=0.5,
            cv=5,
            **options,
        )
    assert_allclose(strict(out)["cv_deviance"], path.cv_deviance)
    assert_allclose(fastmle.load("model.json").params, path.params[path.best_1se], atol=1e-9)
    assert "Saved" in err
    assert "lower:upper" in run(FIT + " --bounds a=1", 2)[1]
    assert "--cv" in run(f"path data.csv {flags} --cv 3 --validation a>0", 2)[1]
