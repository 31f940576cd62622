"""A row that `where` leaves out affects nothing. test_every_source.py tries each source."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bench.timing import extra_memory
from fastmle import InputError, fit
from fastmle.cli import main
from tests.reference import assert_same_fit, figures, simulate
from tests.sources import PREDICTORS, table
from tests.strategies import LAYOUTS, fittable


@given(fittable(), st.sampled_from([*LAYOUTS]), st.sampled_from(["f8", "f4"]), st.integers(1, 90))
def test_poison_in_any_layout_and_pattern(p, layout, dtype, run):
    rng = np.random.default_rng(p.seed)
    gaps = rng.integers(0, 3, len(p.y)) * (np.arange(len(p.y)) % run == 0)
    rows = np.arange(len(p.y)) + gaps.cumsum() * run
    X = np.full((rows[-1] + 3, p.shape[1]), np.nan, dtype)
    y, weights = np.full((2, len(X)), -np.inf)
    X[rows], y[rows], weights[rows] = p.X, p.y, p.weights
    options = {"family": p.family, "weight_type": "frequency"}
    model = fit(LAYOUTS[layout](X), y, **options, weights=weights, where=weights >= 0)
    expected = fit(X[rows], p.y, **options, weights=p.weights)
    assert_same_fit(model, expected)
    assert figures(model) == pytest.approx(figures(expected), rel=1e-10)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(300_000, 9), (20_000, 130)])
@pytest.mark.parametrize("solver", ["newton", "sgd"])
def test_samples_and_batches_are_those_of_the_subset(order, shape, solver, rng):
    X, y = simulate("logistic", *shape, rng)
    keep = rng.random(len(y)) < 0.6
    subset = np.array(X[keep], order=order)
    X = np.array(np.where(keep[:, None], X, np.nan), order=order)
    model = fit(X, y, family="logistic", solver=solver, where=keep)
    expected = fit(subset, y[keep], family="logistic", solver=solver)
    assert model.n_passes == expected.n_passes
    assert model.params == pytest.approx(expected.params, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize("by", ["where", "missing"])
def test_x_is_not_copied(make, by, rng):
    X, y = simulate("linear", 200_000, 40, rng)
    y[::3] = np.nan
    options, given = {"where": y == y} if by == "where" else {"missing": "drop"}, make(X)
    fit(given, y, family="linear", **options)
    assert extra_memory(lambda: fit(given, y, family="linear", **options)) < 0.15 * X.nbytes


def as_csv(frame, folder):
    frame.to_csv(folder / "d.csv", index=False)
    return folder / "d.csv"


@pytest.mark.parametrize("make", [lambda frame, _: frame, as_csv])
def test_levels_labels_and_cells_of_other_rows_are_never_met(make, tmp_path):
    frame = table("logistic", 900).astype({"count": object, "y": object})
    frame["keep"] = frame.index % 3 == 0
    other = ~frame["keep"]
    frame.loc[other, "colour"] = [str(k) for k in range(other.sum())]
    frame.loc[other, ["count", "y"]] = "lots", "unknown"
    options = {"family": "logistic", "columns": PREDICTORS}
    model = fit(make(frame, tmp_path), "y", where="keep", **options)
    expected = fit(make(frame[~other], tmp_path), "y", **options)
    assert str(model.summary()) == str(expected.summary())
    assert_array_equal(model.params, expected.params)


@pytest.mark.parametrize(
    "cells", [("TRUE", "FALSE"), ("true", "false"), ("1", "0"), ("1.0", "0.0")]
)
def test_the_command_and_a_named_column_which_is_no_predictor(cells, tmp_path, capsys):
    frame = table("linear", 300)[["a", "y", "flag"]]
    path = str(as_csv(frame.assign(flag=np.where(frame["flag"], *cells)), tmp_path))
    out, expected = (
        str(tmp_path / "m.json"),
        fit(frame[["a", "y"]][frame["flag"]], "y", family="linear"),
    )
    assert (
        main(
            [
                "fit",
                path,
                "--target",
                "y",
                "--family",
                "linear",
                "--where",
                "flag",
                "--json",
                "--out",
                out,
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["params"] == pytest.approx(expected.params)
    assert main(["evaluate", out, path, "--where", "flag", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rmse"] == pytest.approx(expected.sigma)


def test_only_kept_rows_count_as_dropped(rng):
    X, y = simulate("linear", 100, 2, rng)
    X[[1, 2, 3], 0], y[[4, 5]], keep = np.nan, np.nan, pd.array(np.arange(100) % 2 == 0, "boolean")
    keep[7] = None
    for data in X, pd.DataFrame(X), pl.DataFrame(X):
        model = fit(data, y, family="linear", where=pd.Series(keep), missing="drop")
        assert (model.n_obs, model.n_dropped) == (48, 3)
        assert model.evaluate(data, y, where=pd.Series(keep), missing="nan")["n_obs"] == 48
        with pytest.raises(InputError, match=r"ow 7, where is NaN or missing.*drop"):
            fit(data, y, family="linear", where=pd.Series(keep))


@pytest.mark.parametrize(
    "make",
    [
        np.asarray,
        pd.DataFrame,
        scipy.sparse.csr_array,
        lambda X: da.from_array(X, -1),
        lambda X: dd.from_pandas(pd.DataFrame(X), 1),
    ],
)
@pytest.mark.parametrize(("name", "value"), [("X", np.inf), ("y", -1), ("weights", -1)])
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_an_error_names_the_callers_row(make, name, value, missing, rng):
    X, y = simulate("poisson", 100, 2, rng)
    keep, data = np.arange(100) % 2 == 0, {"X": X.copy(), "y": y.copy(), "weights": np.ones(100)}
    data[name][60], data["y"][10] = value, np.nan if missing == "drop" else 0
    data["X"] = make(data["X"])
    with pytest.raises(InputError, match="at row 60"):
        fit(**data, family="poisson", where=keep, missing=missing)
    if data.pop("weights").min() > 0:
        model = fit(X, y, family="poisson")
        with pytest.raises(InputError, match="at row 60"):
            model.evaluate(**data, where=keep, missing=missing.replace("drop", "nan"))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (np.zeros(50, bool), "`where` keeps none"),
        (np.ones(49, bool), "X has 50 rows but where has 49"),
        (np.arange(10), "holds integers.*True or False"),
        (np.full(50, 0.5), "where is 0.5"),
        (np.full(50, "yes"), "where is 'yes'"),
        (True, "True or False for each row"),
        ("absent", "no such column|has no names"),
    ],
)
@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame])
def test_refusals(where, message, make, rng):
    X, y = simulate("linear", 50, 2, rng)
    with pytest.raises(InputError, match=message):
        fit(make(X), y, family="linear", where=where)
