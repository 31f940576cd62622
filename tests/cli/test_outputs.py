"""Output replaces only an earlier output, and an interrupted run leaves nothing."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fastmle
from fastmle import InputError
from fastmle.cli import main

FIT = "fit --target y --family linear --columns x"
IDS = ["-Nx7", "007", "=A1", "-5", "+b"]
posix = pytest.mark.skipif(os.name != "posix", reason="Modes, links and signals are POSIX's")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"id": IDS, "x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]})
    Path("parts").mkdir()
    for name in "a.csv", "b.csv", "a.csv.gz", "parts/a.csv":
        frame.to_csv(name, index=False)
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.assign(prediction=1).to_csv("scored.csv", index=False)
    frame[["id", "y"]].to_csv("other.csv", index=False)
    model = fastmle.fit(frame, "y ~ x", family="linear")
    model.save("model.json")
    model.save("model.csv")
    return model


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT} --out a.csv b.csv", "not a fastmle model"),
        (f"{FIT} --out a.jsonl b.csv", "not a fastmle model"),
        (f"{FIT} parts --out parts/model.json", "inside the input parts"),
        (f"{FIT.replace('fit', 'path')} --out a.parquet b.csv", "not a fastmle model"),
        *(
            (f"predict model.json --out {name} b.csv", "not an earlier output")
            for name in ("a.csv", "a.csv.gz", "a.parquet", "scored.csv", "other.csv", "model.csv")
        ),
        ("predict model.csv b.csv --out model.csv", "overwrite an input"),
        ("predict model.json parts --out parts/out.csv", "inside the input"),
    ],
)
def test_a_command_replaces_no_data(command, message, model, capsys):
    before = contents()
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert contents() == before


@posix
def test_saving_replaces_no_data_and_nothing_read_only(model):
    Path("link.json").symlink_to("a.csv")
    Path("locked.json").symlink_to("model.json")
    Path("model.json").chmod(0o444)
    before = contents()
    for name in "a.csv", "a.parquet", "a.jsonl", "link.json":
        with pytest.raises(InputError, match="not a fastmle model"):
            model.save(name)
    for name in "model.json", "locked.json":
        with pytest.raises(InputError, match="read-only"):
            model.save(name)
    assert contents() == before


def test_saving_replaces_a_model_in_any_state(model):
    text = Path("model.json").read_text()
    for old in "", text[:90], json.dumps(json.loads(text), indent=4, sort_keys=True):
        Path("model.json").write_text(old)
        model.save("model.json")
        assert Path("model.json").read_text() == text


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_predict_replaces_its_own_output(name, model):
    for flags in "--keep id", "", "--keep id,x,y", "--keep x":
        assert main(f"predict model.json a.csv --out {name} {flags}".split()) == 0


def test_guarded_cells_are_counted_beside_an_exact_output(model, capsys):
    command = "predict model.json a.csv --keep id --out".split()
    assert main([*command, "out.v2.csv.gz"]) == 0
    message = capsys.readouterr().err
    assert "3 cells got a leading apostrophe" in message
    assert pd.read_csv("out.v2.csv.gz")["id"].tolist() == ["'-Nx7", "007", "'=A1", "-5", "'+b"]
    assert "--out out.v2.parquet instead" in message
    assert main([*command, "out.v2.parquet"]) == 0
    assert "apostrophe" not in capsys.readouterr().err
    assert pd.read_parquet("out.v2.parquet")["id"].tolist() == IDS
    Path("a.csv").unlink()
    assert main("predict model.json a.parquet --keep id --out a.csv".split()) == 0
    assert "--out a-2.parquet instead" in capsys.readouterr().err


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_leaves_the_old_file_and_no_draft(name, tmp_path):
    code = f"""
import signal, sys
from fastmle.support.atomic import Output, writing
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
signal.signal(signal.SIGINT, signal.default_int_handler)
with writing(sys.argv[1], Output("", bool)) as file:
    file.write(b"new")
    signal.raise_signal(signal.{name})
"""
    (tmp_path / "out").write_text("old")
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "out"], capture_output=True)
    assert done.returncode == -getattr(signal, name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving_leaves_the_handlers_of_signals_as_they_were(model):
    before = signal.getsignal(signal.SIGTERM)
    model.save("model.json")
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz"])
def test_a_row_with_no_prediction_is_no_blank_line(name, model):
    Path("new.csv").write_text("id,x\na,1\n,\nc,3\nd,\n")
    assert main(f"predict model.json new.csv --out {name}".split()) == 0
    expected = model.predict("new.csv", missing="nan")
    assert pd.read_csv(name)["prediction"].tolist() == pytest.approx(expected, nan_ok=True)
