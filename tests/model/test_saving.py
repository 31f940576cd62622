import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmle
from fastmle import InputError, fit
from tests.sources import table

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v1.json"
FRAME = table("logistic", 300)


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (
            FRAME,
            {"family": "logistic", "offset": "shift", "cluster": "group", "categorical": ["month"]},
        ),
        (FRAME.assign(y=FRAME["y"] > 0), {"family": "logistic", "l2": 0.1, "fit_intercept": False}),
        (
            FRAME.assign(
                y=np.where(FRAME["y"].astype(bool) | FRAME["flag"], "é", "NaN"), b=FRAME["a"]
            ),
            {"family": "logistic"},
        ),
        (
            FRAME.assign(y=FRAME["count"]),
            {"family": "linear", "weights": "w", "weight_type": "frequency"},
        ),
        (FRAME[:4], {"family": "linear"}),
        (FRAME, {"family": "poisson", "offset": "shift", "l1": 0.01, "standardize": True}),
        (
            FRAME.assign(y=FRAME["w"].clip(FRAME["flag"] * 1)),
            {"family": "multinomial", "columns": ["a", "flag"]},
        ),
    ],
    ids=[
        "clustered",
        "penalised",
        "separated",
        "perfect",
        "no degrees of freedom",
        "lasso",
        "many classes",
    ],
)
def test_a_loaded_model_is_the_same_to_the_bit(frame, options, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        model = fit(frame, "y", **options)
    model.save(tmp_path / "m.json")
    assert strict((tmp_path / "m.json").read_text())["format_version"] == 7
    loaded = fastmle.load(tmp_path / "m.json")
    assert str(loaded.summary()) == str(model.summary())
    assert (loaded.history, loaded.levels) == (model.history, model.levels)
    np.testing.assert_equal(loaded.summary().to_dict(), model.summary().to_dict())
    assert_array_equal(loaded.predict(frame), model.predict(frame), strict=True)
    assert_array_equal(loaded.log_prob(frame, "y"), model.log_prob(frame, "y"))
    if not {"l1", "l2"} & {*options} and model.params.ndim == 1:
        assert_array_equal(loaded.interval(frame), model.interval(frame))


def test_the_version_1_file_still_opens():
    """It was fitted to a table with two cells, so every figure is known in closed form."""
    model, new = fastmle.load(FIXTURE), pd.DataFrame({"arm": ["control", "drug"], "shift": 0.0})
    assert (model.names, model.classes.tolist(), model.n_obs) == (
        ("Intercept", "arm[drug]"),
        ["ill", "well"],
        100,
    )
    assert_allclose(model.predict_proba(new)[:, 1], [20 / 50, 35 / 50])
    assert_allclose(model.stderr**2, [1 / 20 + 1 / 30, 1 / 20 + 1 / 30 + 1 / 35 + 1 / 15])
    assert "Positive class: 'well'" in str(model.summary())


def test_a_version_1_file_keeps_what_was_undetermined():
    model = fastmle.load(FIXTURE.with_stem("model-v1-separated"))
    assert (model.aliased, model.separated) == (("is_b",), ("arm[c]",))
    first = 1 / 20 + 1 / 30
    assert_allclose(model.stderr**2, [first, first + 1 / 35 + 1 / 15, np.nan, np.nan])
    bounds = model.interval(pd.DataFrame({"arm": ["a", "c"], "is_b": False}))
    assert np.isnan(bounds).all(axis=1).tolist() == [False, True]


def test_the_version_7_file_still_opens():
    """In each of three schools y is 2x, plus the school's effect of -2, 0 or 2, plus or minus 1."""
    model = fastmle.load(FIXTURE.with_stem("model-v7"))
    assert model.term_edf == pytest.approx({"s(x, k=4)": 1}, abs=1e-3)
    assert model.random_sd == pytest.approx({"school": (4 - 1.2 / 8) ** 0.5}, 1e-3)
    new = {"x": [1, 9], "school": ["c", "new"]}
    assert_allclose(model.predict(new), [2 + 2 * (1 - 1.2 / 32), 18], rtol=1e-3)


def test_the_version_6_files_still_open():
    """One is exponential, with times 1, 3 and over 4 in arm a, and 2 and 7 in b.

    The other is normal, with y = ±1 in arm a, and 3 ± 2 in b.
    """
    new = {"arm": ["a", "b"]}
    own = fastmle.load(FIXTURE.with_stem("model-v6-own"))
    assert_allclose(own.predict(new), [4, 4.5], rtol=1e-6)
    assert_allclose(own.quantile(new, 0.5), np.log(2) * np.array([4, 4.5]), rtol=1e-6)
    found = own.log_prob(new | {"time": [2, 9], "event": [1, 0]})
    assert_allclose(found, [-np.log(4) - 0.5, -2], rtol=1e-6)
    model = fastmle.load(FIXTURE.with_stem("model-v6"))
    assert_allclose(model.linear_predictor(new), [[0, 0], [3, np.log(2)]], atol=1e-6)
    assert model.formula == "censored(y, lower=-9) ~ arm"


def test_the_version_5_file_still_opens():
    """It was fitted to y = hour(t) + 10 (size >= 'mid'), with t in New York."""
    model = fastmle.load(FIXTURE.with_stem("model-v5"))
    new = {"t": ["2024-07-01T13:00Z", "2024-01-01T13:00Z"], "size": ["low", "high"]}
    assert_allclose(model.predict(new), [9, 18])
    assert (model.columns["t"].zone, model.columns["size"].ordered) == ("America/New_York", True)


def test_the_version_4_file_still_opens():
    """It was fitted where x < 3, to cells whose means are 1 + 2 x, with frequencies in n."""
    model = fastmle.load(FIXTURE.with_stem("model-v4"))
    table = pd.DataFrame({"x": [0, 1, 1, 3], "n": [3, 1, 0, 5]})
    assert_allclose(model.predict(table), [1, 3, 3, 7])
    assert_allclose(model.average_prediction(table)["estimate"], 1.5)
    assert model.marginal_effects(table)["contrast"] == ["1 - 0"]


def test_the_version_3_file_still_opens():
    """It was fitted to y = 1 + 2 x^2 + 3 (arm is b), plus and minus 0.5."""
    model = fastmle.load(FIXTURE.with_stem("model-v3"))
    assert model.formula == "y ~ poly(x, 2) + arm"
    assert_allclose(model.predict(pd.DataFrame({"x": [0.5, 10], "arm": ["a", "b"]})), [1.5, 204])
    assert model.sigma == pytest.approx(0.5)


def test_the_version_2_file_still_opens():
    model = fastmle.load(FIXTURE.with_stem("model-v2"))
    assert model.classes.tolist() == ["low", "mid", "top"]
    probabilities = model.predict_proba(pd.DataFrame({"arm": ["a", "b"]}))
    assert_allclose(50 * probabilities, [[10, 20, 20], [30, 15, 5]])
    assert_allclose(model.stderr[:, 0] ** 2, [0, 1 / 10 + 1 / 20, 1 / 10 + 1 / 20])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not JSON"),
        (lambda text: "[1]", "not a fastmle model"),
        (
            lambda text: text.replace('"format_version": 1', '"format_version": 99'),
            "newer.*Upgrade",
        ),
        (lambda text: text.replace('"n_obs": 100', '"n_obs": 101'), "checksum"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    (tmp_path / "m.json").write_text(damage(FIXTURE.read_text()))
    with pytest.raises(InputError, match=message):
        fastmle.load(tmp_path / "m.json")


def test_reformatting_is_no_damage(tmp_path):
    (tmp_path / "m.json").write_text(
        json.dumps(json.loads(FIXTURE.read_text()), indent=4, sort_keys=True)
    )
    assert fastmle.load(tmp_path / "m.json").n_obs == 100


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        fastmle.load(FIXTURE).save(tmp_path / "m.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="Modes are POSIX's")
def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (path := tmp_path / "m.json").touch(0o600)
    fastmle.fit([[0], [1], [3]], [0, 1, 1], family="linear").save(path)
    assert path.stat().st_mode & 0o777 == 0o600
