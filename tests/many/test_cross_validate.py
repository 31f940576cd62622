"""`cross_validate`: its folds, and that nothing held out reaches a fold's model."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmle import InputError, InputWarning, cross_validate, fit


def visits(rng, n=600):
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    frame["g"], frame["clinic"] = rng.choice([*"abc"], n), rng.integers(20, size=n)
    frame["year"], frame["w"] = rng.integers(2019, 2023, n), rng.integers(1, 4, n)
    frame["years"] = rng.uniform(0.5, 1.5, n)
    eta = np.sin(2 * frame["x"]) + np.cos(frame["clinic"]) / 2
    return frame.assign(y=rng.poisson(frame["years"] * np.exp(eta)))


@pytest.mark.parametrize("forward", [False, True])
def test_each_fold_is_a_fit_to_the_others(rng, tmp_path, forward):
    frame, formula = visits(rng), "y ~ ns(x, df=3) + g"
    options = {"family": "poisson", "exposure": "years", "weights": "w", "weight_type": "sampling"}
    expected, scores = np.full(len(frame), np.nan), []
    for year in range(2019 + forward, 2023):
        others = frame.query(f"z < 1 and year {'<' if forward else '!='} {year}")
        model, own = fit(others, formula, **options), frame.query(f"z < 1 and year == {year}")
        expected[own.index] = model.predict(own)
        scores.append({"fold": year} | model.evaluate(own, metrics="gini"))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    stream = pa.Table.from_pandas(frame).to_reader(100)
    for X in frame, tmp_path / "rows.csv", stream, dd.from_pandas(frame, npartitions=3):
        found = cross_validate(X, formula, "year", None, forward, "gini", where="z < 1", **options)
        assert_allclose(found.predictions, expected, rtol=1e-8)
        pd.testing.assert_frame_equal(found.scores.to_frame(), pd.DataFrame(scores))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ ns(x, df=4) + scale(z) + lump(g, min=5) + qcut(years, 3)", {"missing": "indicator"}),
        ("y ~ s(x) + g + (1 | clinic)", {"missing": "drop"}),
        ("y ~ x + z + g", {"missing": "indicator", "l1": 0.01, "standardize": True}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_nothing_held_out_reaches_a_fold(rng, tmp_path, formula, options):
    clean = visits(rng)
    clean.loc[::9, "x"] = np.nan
    poisoned, own = clean.copy(), clean["year"] == 2020
    poisoned.loc[own, ["x", "z", "years", "y", "clinic"]] *= 7
    poisoned.loc[own & (clean["g"] == "a"), "g"] = "new"
    saved = []
    for frame in clean, poisoned:
        found = cross_validate(frame, formula, cv="year", family="poisson", **options)
        found.models[1].save(tmp_path / "model.json")
        saved.append((tmp_path / "model.json").read_text())
    assert saved[0] == saved[1]


def test_random_folds_share_out_the_classes(rng):
    X, y = rng.normal(size=(500, 3)), rng.permutation(500) < 25
    found = cross_validate(X, y, family="logistic", metrics=["auc"])
    assert_array_equal(np.bincount(found.folds, y), 5)
    assert found.scores["n_obs"] == [100] * 5
    own = found.folds == 2
    assert_allclose(found.predictions[own], found.models[2].predict_proba(X[own])[:, 1])
    assert_array_equal(cross_validate(X, y, family="logistic").folds, found.folds)
    assert (cross_validate(X, y, family="logistic", random_state=1).folds != found.folds).any()


def test_groups_stay_whole_and_time_runs_forward(rng):
    frame = visits(rng)[["x", "clinic", "y"]]
    found = cross_validate(frame, "y", groups="clinic", cv=4, family="linear")
    assert found.models[0].names == ("Intercept", "x")
    assert (frame.assign(fold=found.folds).groupby("clinic")["fold"].nunique() == 1).all()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame["clinic"] * 9, "D")
    for times in frame["clinic"], days, days.dt.strftime("%Y-%m"), None:
        folds = cross_validate(frame, "y ~ x", 3, times, True, family="linear").folds
        rising = folds if times is None else folds[np.argsort(times.to_numpy())]
        assert_array_equal(rising, np.sort(folds))
        assert np.bincount(folds, minlength=3).min() > 120
    with pytest.raises(InputError, match="order in time"):
        cross_validate(frame, "y ~ x", days.dt.strftime("%b"), forward=True, family="linear")


def test_copies_are_shared_among_folds():
    cells = {"g": [*"aabb"], "y": [0, 1, 0, 1], "w": [900, 100, 200, 800]}
    found = cross_validate(cells, "y", family="logistic", weights="w", weight_type="frequency")
    assert sum(found.scores["n_obs"]) == 2000
    assert_allclose(found.predictions, [0.1, 0.1, 0.8, 0.8], atol=0.005)
    with pytest.raises(InputError, match="weight_type"):
        cross_validate(cells, "y", family="logistic", weights="w")


def test_levels_and_classes_that_a_fold_lacks(rng):
    frame = visits(rng)
    frame.loc[0, "g"], frame["kind"] = "rare", np.append(["u", "t"], rng.choice([*"uvw"], 598))
    with pytest.warns(InputWarning, match="leave out 1 held-out"):
        found = cross_validate(frame, "y ~ g", family="linear")
    assert_array_equal(np.flatnonzero(np.isnan(found.predictions)), [0])
    assert np.isfinite(cross_validate(frame, "y ~ g", family="linear", l2=0.1).predictions).all()
    with pytest.warns(InputWarning, match="leave out 1 held-out"):
        found = cross_validate(frame, "kind ~ x", family="multinomial", l2=0.1)
    assert found.classes.tolist() == [*"tuvw"]
    assert_allclose(np.delete(found.predictions, 1, axis=0).sum(axis=1), 1)
    with pytest.raises(InputError, match="No held-out row"):
        cross_validate(frame, "y ~ x | clinic", groups="clinic", family="linear")
