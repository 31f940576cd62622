"""Held-out rows teach a path nothing, and a row's copies are held out one by one."""

import pickle
import struct

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fastmle import InputError, InputWarning, fit, fit_path
from fastmle.many.paths import copies
from tests.after.conftest import rows

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty is at an end")
ALPHAS = [0.1, 0.01, 0.001]


def assert_is_of_training_rows(path, table, held, y, **options):
    for i, alpha in enumerate(path.alphas):
        model = fit(table[~held], y, l1=alpha, **options)
        assert (path.names, path.model(i).n_obs) == (model.names, model.n_obs)
        assert_allclose(path.model(i).deviance, model.deviance, 1e-6)
        new = {"weights": options.get("weights"), "unseen": "zero", "missing": "nan"}
        scores = path.model(i).evaluate(table[held], metrics="deviance", **new)
        assert path.cv_deviance[i] == pytest.approx(scores["deviance"], 1e-8)


def test_all_that_is_learnt_comes_from_the_training_rows(family, rng):
    table = rows(family, rng)
    held = table["z"] > 4
    table.loc[::7, "x"], table.loc[table["z"] > 4.8, "a"] = np.nan, "late"
    table["x"] += 3 * held
    formula = "y ~ ns(z, df=3) + scale(x) + a"
    options = {"family": family, "missing": "indicator", "standardize": True, "weights": "w"}
    options |= {"theta": 2.0} if family == "negative-binomial" else {}
    path = fit_path(table, formula, alphas=3, min_ratio=0.01, validation="z > 4", **options)
    alone = fit_path(table[~held], formula, alphas=3, min_ratio=0.01, **options)
    assert_allclose(path.alphas, alone.alphas)
    assert_is_of_training_rows(path, table, held, formula, **options)


@pytest.mark.parametrize("source", ["frame", "file", "stream", "dask"])
@pytest.mark.parametrize("forms", ["text text", "name name", "array text", "name array"])
def test_every_way_to_say_which_rows(source, forms, rng, tmp_path):
    table = rows("poisson", rng)[["x", "z", "a", "y", "w"]]
    kept, held = table["x"] > -1, table["z"] > 4
    expected = fit_path(
        table[kept], "y", family="poisson", exposure="w", alphas=ALPHAS, validation=held[kept]
    )
    options = {}
    for role, form, mask, text in zip(
        ["where", "validation"], forms.split(), [kept, held], ["x > -1", "z > 4"], strict=True
    ):
        options[role] = {"text": text, "name": f"is {role}", "array": mask.to_numpy()}[form]
        table = table.assign(**{f"is {role}": mask}) if form == "name" else table
    table.to_csv(tmp_path / "rows.csv", index=False)
    X = {
        "frame": table,
        "file": tmp_path / "rows.csv",
        "stream": pa.table(table).to_reader(70),
        "dask": dd.from_pandas(table, 3),
    }[source]
    path = fit_path(X, "y", family="poisson", exposure="w", alphas=ALPHAS, refit=True, **options)
    assert path.names == expected.names
    assert_allclose(path.cv_deviance, expected.cv_deviance, 1e-7)
    assert path.model().n_obs == kept.sum()


def test_arrays_beside_a_matrix(rng):
    X, (weights, offset) = rng.standard_normal((300, 3)), rng.random((2, 300))
    y, held = X[:, 0] + rng.standard_normal(300), np.arange(300) > 199
    X[::50, 1] = np.nan
    vectors = {"weights": weights, "offset": offset}
    options = {"family": "linear", "missing": "drop", **vectors}
    model = fit(X, y, l1=0.01, where=~held, **options)
    expected = model.evaluate(X, y, where=held, missing="nan", **vectors)["rmse"] ** 2
    for matrix in X, da.from_array(X, (100, 3)):
        path = fit_path(matrix, y, alphas=[0.01], validation=held, **options)
        assert path.cv_deviance[0] == pytest.approx(expected)
    with pytest.raises(InputError, match=r'held-out.*row 200.*missing="drop"'):
        fit_path(np.where(held[:, None], X, y[:, None]), y, family="linear", validation=held)


@pytest.mark.parametrize("split", ["validation", "cv", "groups"])
def test_a_model_of_a_path_knows_its_rows(split, rng):
    table = rows("linear", rng).assign(who=lambda t: (t.index % 6).astype(float))
    table.loc[::9, "who"] = np.nan
    given = "who > 3" if split == "validation" else "who"
    own = table["who"] <= (3 if split == "validation" else 5)
    options = {"family": "linear", "alphas": ALPHAS, "missing": "drop"}
    model = fit_path(table, "y ~ x * z", **{split: given}, **options).model(2)
    found = model.average_prediction(table).to_dict()["estimate"]
    assert_allclose(found, model.predict(table[own]).mean())
    values = table["who"].to_numpy() > 3 if split == "validation" else table["who"].to_numpy()
    with pytest.raises(InputError, match="cannot be told"):
        fit_path(table, "y ~ x * z", **{split: values}, **options).model().marginal_effects(table)


def test_an_offset_adds_to_the_formulas_in_held_out_rows(rng):
    table, options = rows("linear", rng), {"family": "linear", "alphas": ALPHAS, "validation": "t"}
    expected = fit_path(table, "I(y - z) ~ x", **options).cv_deviance
    path = fit_path(table, "y ~ x + offset(z)", offset=0.5, **options)
    assert_allclose(path.cv_deviance, expected)


def test_refit_learns_again_from_all_the_rows(rng):
    table, formula = rows("logistic", rng), "y ~ x + ns(z, df=3) + a"
    options = {"family": "logistic", "alphas": ALPHAS, "l1_ratio": 0.5, "validation": "z > 4"}
    plain, path = (fit_path(table, formula, refit=refit, **options) for refit in (False, True))
    half = path.alphas[path.best] / 2
    expected = fit(table, formula, family="logistic", l1=half, l2=half)
    path = pickle.loads(pickle.dumps(path))
    for model in path.model(), path.model(path.best_1se):
        assert_allclose(model.predict_proba(table), expected.predict_proba(table))
    assert_allclose(path.params, plain.params)
    assert plain.model().n_obs == (table["z"] <= 4).sum()
    with pytest.raises(InputError, match="no choice"):
        fit_path(table, formula, family="logistic", refit=True)


@pytest.mark.parametrize(("column", "value"), [("y", 7), ("z", 99.0)])
def test_held_out_rows_that_no_fit_can_predict(column, value, rng):
    table, formula = rows("multinomial", rng), "y ~ x + cut(z, 3)"
    table.loc[[0, 1], "z"], held = [1, 5], table.index >= 400
    options = {"family": "multinomial", "missing": "drop", "alphas": ALPHAS}
    expected = fit_path(table[:499], formula, validation=held[:499], **options)
    table.loc[499, column] = value
    with pytest.warns(InputWarning, match="cannot predict 1 of the held-out"):
        path = fit_path(table, formula, validation=held, **options)
    assert_allclose(path.cv_deviance, expected.cv_deviance)
    table.loc[480:, column] = value
    with pytest.raises(InputError, match="cannot predict 20 of the held-out"):
        fit_path(table, formula, validation=held, **options)


@pytest.mark.parametrize("family", ["logistic", "poisson", "multinomial", "ordinal", "linear"])
def test_frequencies_get_the_folds_of_repeated_rows(family, rng, monkeypatch):
    if family == "linear":  # As on large data, whose X is not copied.
        monkeypatch.setattr(copies, "_MOST_COPIED", 0)
    table = rows(family, rng, 60).assign(w=rng.integers(0, 30, 60))
    options = {"family": family, "alphas": ALPHAS, "cv": 4, "l1_ratio": 0.5, "standardize": True}
    expected = fit_path(table.loc[table.index.repeat(table["w"])], "y ~ x + a", **options)
    for X in table, dd.from_pandas(table, 3):
        path = fit_path(X, "y ~ x + a", weights="w", weight_type="frequency", **options)
        for name in "params", "cv_deviance", "cv_stderr":
            assert_allclose(getattr(path, name), getattr(expected, name), 1e-5, 1e-7)
        assert path.model().n_obs == table["w"].sum()


def test_trials_get_the_folds_of_single_trials():
    table = pd.DataFrame({"a": [*"pqrs"], "yes": [90, 50, 0, 20], "no": [10, 50, 30, 80]})
    single = table.loc[table.index.repeat(table["yes"] + table["no"])]
    single["y"] = single.groupby("a").cumcount() < single["yes"]
    table["n"], options = table["yes"] + table["no"], {"family": "probit", "alphas": 4, "cv": 3}
    expected = fit_path(single, "y ~ a", **options)
    cells = single.groupby(["a", "y"]).size().reset_index(name="n")
    path = fit_path(cells, "y ~ a", weights="n", weight_type="precision", **options)
    assert_allclose(path.cv_deviance, expected.cv_deviance, 1e-6)
    for path in (
        fit_path(table, "cbind(yes, no) ~ a", **options),
        fit_path(table, "I(yes / n) ~ a", weights="n", weight_type="precision", **options),
    ):
        assert_allclose(path.cv_deviance, expected.cv_deviance, 1e-6)
        model = fit(table, "cbind(yes, no) ~ a", family="probit", l1=path.alphas[3])
        assert_allclose([path.model(3).deviance, path.model(3).n_obs], [model.deviance, 4], 1e-6)


def test_huge_counts_vary_among_folds_as_their_copies_would(monkeypatch):
    monkeypatch.setattr(copies, "_CARDS_IN_ALL", 0)
    table = pd.DataFrame({"g": np.arange(800) // 2, "y": np.tile([-1.0, 1.0], 400), "n": 10**6})
    options = {"weights": "n", "weight_type": "frequency", "l1_ratio": 0, "alphas": [1e-9]}
    path = fit_path(table, "y ~ C(g)", family="linear", cv=5, **options)
    # Every mean is 0, and 4/5 of a group's N copies estimate it with a variance of 1 / 4N. The
    # other fifth err by -4 times as much, which makes the excess 9 / 4N.
    assert (path.cv_deviance[0] - 1) * 2e6 == pytest.approx(9 / 4, rel=0.15)


def test_random_folds_need_the_type_of_weights(rng):
    table, options = rows("linear", rng), {"family": "linear", "weights": "w", "alphas": 3}
    with pytest.raises(InputError, match=r"random folds.*frequency.*precision.*sampling"):
        fit_path(table, "y ~ x", cv=5, **options)
    for split in {"cv": "k"}, {"groups": "a", "cv": 3}, {"validation": "t"}:
        expected = fit_path(table, "y ~ x", weight_type="frequency", **split, **options)
        path = fit_path(table, "y ~ x", **split, **options)
        assert path.summary().to_dict()["cv_deviance"] == pytest.approx(expected.cv_deviance)


def test_a_fold_with_every_event_is_refused(rng):
    table = rows("logistic", rng)
    with pytest.raises(InputError, match="One fold has all the events"):
        fit_path(table.assign(y=table["y"] * (table["k"] == 1)), "y ~ x", family="logistic", cv="k")


@pytest.mark.filterwarnings("error")
def test_a_path_that_has_levelled_off_gives_no_warning(rng):
    table = rows("linear", rng, 2000).assign(y=lambda t: t["y"] + 9 * t["x"])
    options = {"family": "linear", "alphas": 20, "validation": "k == 1"}
    table.loc[table["k"] == 1, "y"] *= 1.1  # So that less shrinkage is always better.
    assert fit_path(table, "y ~ x", **options).best == 19
    with pytest.warns(InputWarning, match="It is the smallest"):
        fit_path(table, "y ~ I(x / 1e6) + I(y / 9 - x)", **options)


@pytest.mark.parametrize("split", ["cv", "groups", "validation"])
def test_a_pickle_holds_no_labels_of_rows(split, rng):
    table = rows("linear", rng, 5000).assign(who=lambda t: [f"ann{k % 9}@x.org" for k in t.index])
    given = table["t"] if split == "validation" else "who"
    data = pickle.dumps(fit_path(table, "y ~ x", family="linear", alphas=2, **{split: given}))
    assert b"@x.org" not in data
    assert not any(struct.pack(">d", cell) in data for cell in (*table["x"], *table["y"]))
    assert len(data) < len(table)


def test_a_query_with_no_order_is_split_only_by_its_own_columns(rng):
    table = rows("linear", rng)[["x", "z", "y"]]
    query = pl.from_pandas(table).lazy().unique()
    options = {"family": "linear", "alphas": ALPHAS, "columns": "x"}
    for y, validation in (table["y"].to_numpy(), "z > 4"), ("y", table["z"].to_numpy() > 4):
        with pytest.raises(InputError, match="new order each time"):
            fit_path(query, y, validation=validation, **options)
    ours, exact = (fit_path(X, "y", validation="z > 4", **options) for X in (query, table))
    assert_allclose(ours.cv_deviance, exact.cv_deviance)


def test_a_files_empty_rows_are_on_neither_side(rng, tmp_path):
    table, file = rows("linear", rng)[["x", "z", "y"]], tmp_path / "sheet.csv"
    file.write_text(table.to_csv(index=False, lineterminator="\n") + ",,\n,,\n")
    options = {"family": "linear", "alphas": ALPHAS, "validation": "z > 4"}
    ours, exact = (fit_path(X, "y ~ x", **options) for X in (file, table))
    assert_allclose(ours.cv_deviance, exact.cv_deviance)


@pytest.mark.parametrize("query", [duckdb.from_df, lambda table: pl.from_pandas(table).lazy()])
def test_a_querys_classes_keep_their_order_when_it_is_split(query, rng):
    table = rows("linear", rng)[["x", "z", "y"]]
    table["y"] = pd.qcut(table["y"], 2, labels=["low", "high"])
    X = query(table)
    if isinstance(X, pl.LazyFrame):
        X = X.cast({"y": pl.String}).cast({"y": pl.Enum(["low", "high"])})
    options = {"family": "logistic", "alphas": ALPHAS, "validation": "z > 4", "refit": True}
    ours, exact = (fit_path(source, "y ~ x", **options) for source in (X, table))
    assert ours.model().classes.tolist() == ["low", "high"]
    assert_allclose(ours.params, exact.params)
