"""Errors for surveys, crossed clusters and time series, against sums of the rows' own scores."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle import InferenceWarning, InputError, fit
from fastmle.inference import meat
from tests.fitting.test_smooths import published

SURVEY = {"weights": "w", "weight_type": "sampling", "strata": "h"}
MODELS = {
    "logistic": "I(y > 1) ~ x + z",
    "poisson": "y ~ x + z",
    "multinomial": "cut(y, c(-1, 0, 2, 99)) ~ x",
    "ordinal": "cut(y, c(-1, 0, 1, 2, 99)) ~ x",
    "negative-binomial": "y ~ x",
    "normal": "y ~ x",
    "cox": "Surv(y, z > -1) ~ x",
    "linear": "y ~ x | g",
}


def sample(rng, n=400):
    frame = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    frame = frame.assign(
        h=rng.choice([*"abcd"], n), c=rng.integers(0, 9, n), w=rng.uniform(1, 5, n)
    )
    y = rng.poisson(np.exp(0.3 * frame.x + frame.c / 9 + rng.normal(size=n) / 2))
    return frame.assign(y=y, t=rng.integers(0, 40, n) * 3, g=rng.integers(0, 5, n))


def influences(frame, where=None):
    """Each row's on a weighted Poisson fit."""
    w = frame.w if where is None else frame.w * where
    model = fit(
        frame, "y ~ x + z", family="poisson", weights=w, weight_type="precision", cov="classical"
    )
    return pd.DataFrame(model.scores(frame, weights=w) @ model.cov)


def test_they_match_r(reference_data):
    for case, _, model in published(reference_data, "design"):
        assert_allclose([model.params, model.stderr], [case["coef"], case["stderr"]], 1e-9)


@pytest.mark.parametrize("cluster", ["c", None])
@pytest.mark.parametrize("source", ["frame", "file", "dask"])
def test_a_subpopulation_keeps_the_whole_design(cluster, source, rng, tmp_path):
    frame = sample(rng).assign(keep=lambda d: (d.c < 6) & (d.z > -1) & ((d.h != "a") | (d.c < 1)))
    frame.loc[:9, "x"] = np.nan
    totals = influences(frame.fillna(0), frame.keep & frame.x.notna())
    totals = totals.groupby([frame.h, frame.c if cluster else frame.index]).sum()
    wanted = sum(
        len(own_totals) * own_totals.cov().to_numpy() for _, own_totals in totals.groupby(level=0)
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    X = {"frame": frame, "file": tmp_path / "rows.csv", "dask": dd.from_pandas(frame, 3)}[source]
    model = fit(
        X, "y ~ x + z", family="poisson", cluster=cluster, where="keep", missing="drop", **SURVEY
    )
    assert_allclose(model.cov, wanted, 1e-7)
    assert model.test("x").df_resid == len(totals) - 4


@pytest.mark.parametrize("lags", [0, 3, 25])
@pytest.mark.parametrize("kind", ["numbers", "dates", "text", "dask"])
def test_hac_weighs_the_totals_of_neighbouring_times(lags, kind, rng, monkeypatch):
    monkeypatch.setattr(meat, "_MOST_SCORES", 1)
    totals = influences(frame := sample(rng)).groupby(frame.t).sum().to_numpy()
    weights = (1 - np.abs(np.subtract.outer(*[range(len(totals))] * 2)) / (lags + 1)).clip(0)
    dates = pd.Timestamp("1999-12-01") + pd.to_timedelta(frame.t, "D")
    frame["t"] = {"dates": dates, "text": (frame.t / 4 - 5).astype(str)}.get(kind, frame.t)
    X = dd.from_pandas(frame, 3) if kind == "dask" else frame
    options = {"weights": "w", "weight_type": "sampling", "time": "t", "lags": lags}
    model = fit(X, "y ~ x + z", family="poisson", cov="hac", **options)
    assert_allclose(model.cov, 400 / 397 * totals.T @ weights @ totals, 1e-7)
    assert model.test("x").df_resid == len(totals) - 1


@pytest.mark.parametrize("family", MODELS)
def test_each_rule_is_clustering_in_its_limit(family, rng):
    frame = sample(rng).assign(pair=lambda d: d.h + d.c.astype(str), one=1)

    def cov(**options):
        return fit(frame, MODELS[family], family=family, **options).cov

    wanted, count = cov(cluster="pair", cov="hc0"), frame.pair.nunique()
    assert_allclose(cov(cluster="h:c", cov="hc0"), wanted, 1e-8, 1e-14)
    assert_allclose(cov(cluster="pair", strata="one"), wanted, 1e-6, 1e-12)
    model = fit(frame, MODELS[family], family=family, time=pd.factorize(frame.pair)[0], lags=0)
    assert_allclose(model.cov * model.df_resid / 400 * count / (count - 1), wanted, 1e-7, 1e-14)


@pytest.mark.parametrize(
    "options", [{"strata": "h"}, {"strata": "h", "cluster": "c"}, {"time": "t"}]
)
def test_a_frequency_weight_is_copies(options, rng):
    frame = sample(rng).assign(w=rng.integers(0, 3, 400))
    found = fit(frame, "y ~ x", family="linear", weights="w", weight_type="frequency", **options)
    wanted = fit(frame.loc[frame.index.repeat(frame.w)], "y ~ x", family="linear", **options)
    assert_allclose([found.stderr, found.pvalues], [wanted.stderr, wanted.pvalues], 1e-7)


def test_labels_may_be_arrays_and_a_column_may_have_a_colon(rng, tmp_path):
    frame = sample(rng)
    wanted = fit(frame, "y ~ x", family="linear", strata="h", cluster="c")
    labels = {"strata": frame.h.to_numpy(), "cluster": frame.c.to_numpy()}
    found = fit(frame[["x"]].to_numpy(), frame.y.to_numpy(), family="linear", **labels)
    assert_allclose(found.cov, wanted.cov)
    wanted.save(tmp_path / "model.json")
    assert "36 clusters of c in 4 strata of h" in str(
        fastmle.load(tmp_path / "model.json").summary()
    )
    found = fit(frame.assign(**{"h:c": frame.g}), "y ~ x", family="linear", cluster="h:c")
    assert_allclose(found.cov, fit(frame, "y ~ x", family="linear", cluster="g").cov)


def test_an_effect_of_one_time_has_no_error(rng):
    with pytest.warns(InferenceWarning, match="one time"):
        model = fit(sample(rng), "y ~ x + I(t == 9)", family="linear", time="t")
    assert np.isnan(model.stderr).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"strata": "h:g", "cluster": "g"}, "20 strata with only one cluster.*Merge"),
        ({"strata": "x"}, "only one row"),
        ({"strata": "h", "cluster": ["c", "g"]}, "first stage"),
        ({"strata": "h", "cov": "classical"}, "cannot go with"),
        ({"strata": "h", "l2": 1}, "there are none"),
        ({"cov": "hac"}, "each row's time"),
        ({"time": "h"}, "order in time"),
        ({"time": "t", "lags": 39}, "only 40 different"),
        ({"time": "t", "lags": 1.5}, "a count"),
        ({"time": "t", "cluster": "c"}, "Choose one"),
        ({"time": "t", "cov": "hc1"}, '"hac"'),
    ],
)
def test_mistakes(options, match, rng):
    with pytest.raises(InputError, match=match):
        fit(sample(rng), "y ~ x", family="linear", **options)


def test_months_that_are_one_number_are_refused(rng):
    frame = sample(rng).assign(t=[f"{2000 + k // 12}.{1 + k % 12}" for k in range(400)])
    with pytest.raises(InputError, match="may be two times"):
        fit(frame, "y ~ x", family="linear", time="t")


@pytest.mark.parametrize("role", ["cluster", "time"])
def test_a_files_column_may_be_both_numbers_and_labels(role, rng, tmp_path):
    (frame := sample(rng)).to_csv(path := tmp_path / "rows.csv", index=False)
    models = [fit(X, "y ~ x", family="linear", offset="c", **{role: "c"}) for X in (frame, path)]
    assert_allclose(models[1].stderr, models[0].stderr)


def test_times_under_a_microsecond_apart_are_not_merged(rng):
    frame = pd.DataFrame({"x": rng.normal(size=600), "y": rng.normal(size=600), "k": range(600)})
    frame["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(10 * frame["k"], unit="ns")
    with pytest.raises(InputError, match=r"under a microsecond.*integers"):
        fit(frame, "y ~ x", family="linear", cov="hac", time="t")
    frame["t"] = frame["t"].astype("int64")
    found, wanted = (fit(frame, "y ~ x", family="linear", cov="hac", time=t) for t in "tk")
    assert_allclose(found.stderr, wanted.stderr)
