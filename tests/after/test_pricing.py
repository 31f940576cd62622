"""Contributions, reasons, rating tables, calibration, and the design and scores behind them."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, r2_score

from fastmle import (
    AliasedColumnWarning,
    InferenceWarning,
    InputError,
    SeparationWarning,
    compare,
    cross_validate,
    fit,
)
from fastmle.api.model import changed
from fastmle.cli import main

BANDS = "cut(veh_age, c(0, 1, 3, Inf), right=FALSE)"
TERMS = f"{BANDS} + ns(age, df=3) + region * diesel + log(power)"


def policies(rng, n=1500):
    frame = pd.DataFrame({"veh_age": rng.integers(9, size=n), "age": rng.uniform(18, 80, n)})
    frame["region"], frame["diesel"] = rng.choice([*"nse"], n), rng.random(n) < 0.4
    frame["power"], frame["years"] = rng.integers(4, 9, n), rng.uniform(0.2, 1, n)
    frame["agent"], frame["w"] = rng.integers(15, size=n), rng.integers(1, 4, n)
    rate = np.exp(0.4 * (frame["veh_age"] < 1) + 20 / frame["age"] + np.sin(frame["agent"]) / 2)
    frame["claims"] = rng.poisson(frame["years"] * rate * rng.gamma(3, 1 / 3, n))
    return frame.assign(grade=frame["claims"].clip(0, 2), cost=rng.gamma(2, rate))


MODELS = {
    "poisson": (f"claims ~ {TERMS}", {"exposure": "years"}),
    "negative-binomial": (f"claims ~ {TERMS} | agent", {}),
    "linear": (f"cost ~ 0 + {TERMS} + offset(years)", {}),
    "gamma": (f"cost ~ {TERMS}", {}),
    "tweedie": (f"cost ~ {TERMS}", {}),
    "probit": (f"claims > 0 ~ {TERMS}", {}),
    "multinomial": (f"grade ~ {TERMS}", {}),
    "ordinal": (f"grade ~ {TERMS}", {}),
    "weibull": ("Surv(cost, diesel) ~ age + region", {"predictors": {"log_scale": "~ region"}}),
}


def fitted(frame, family, **more):
    formula, options = MODELS[family]
    return fit(frame, formula, family=family, **options | more)


@pytest.mark.parametrize("family", MODELS)
def test_contributions_sum_to_the_predictor(rng, family):
    model = fitted(frame := policies(rng), family, weights="w", weight_type="frequency")
    eta = model.linear_predictor(frame).reshape(len(frame), -1)
    for baseline in None, frame[:100]:
        table = model.contributions(frame, baseline).to_frame()
        predictors = table.columns.str.extract(r"^(\d: |log_scale~)")[0].fillna("").to_numpy()
        assert_allclose(table.T.groupby(predictors).sum().T, eta, atol=1e-12)
    terms = table.loc[:, ~table.columns.str.endswith("base")]
    assert_allclose(frame["w"][:100] @ terms[:100], 0, atol=1e-10)
    explain = pickle.loads(pickle.dumps(model.scorer(explain=3, baseline=frame[:100])))
    for k, row in enumerate(frame[:5].to_dict("records")):
        prediction, reasons = explain(row)
        assert prediction == model.scorer()(row)
        assert_allclose([*reasons.values()], sorted(terms.iloc[k], key=abs)[:-4:-1], atol=1e-12)


def test_contributions_by_term(rng, tmp_path):
    model = fitted(frame := policies(rng), "poisson")
    table, design = model.contributions(frame), model.design(frame.drop(columns="years"))
    assert [*table.to_dict()] == [*model.terms, "base"]
    for term, names in model.terms.items():
        own = np.isin(model.names, names)
        assert_allclose(table[term], design[:, own] @ model.params[own], atol=1e-13)
    assert_array_equal(table["veh_age"], table[BANDS])
    assert "cut(" not in str(table)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=400)
    for X in tmp_path / "rows.parquet", dd.from_pandas(frame, npartitions=3):
        assert_allclose(model.contributions(X).to_frame(), table.to_frame(), atol=1e-13)
    row = frame.iloc[0].to_dict() | {"veh_age": 2, "region": "s"}
    assert {"veh_age [1, 3)", "region s", "age"} < {*model.scorer(explain=9)(row).reasons}
    gaps = model.contributions(frame[:2].assign(age=[np.nan, 40]), missing="nan").to_frame()
    assert gaps.isna().all(axis=1).tolist() == gaps.isna().any(axis=1).tolist() == [True, False]


def test_many_columns(rng):
    X = rng.normal(size=(300, 70))
    model = fit(X, X[:, 0] + rng.normal(size=300), family="linear", l1=0.1)
    assert_array_equal(model.design(X)[:, 1:], X)
    assert_allclose(model.contributions(X).to_frame().iloc[:, :-1], X * model.coef)


@pytest.mark.parametrize("family", MODELS)
def test_scores_are_gradients(rng, family):
    model = fitted(frame := policies(rng), family, weights="w", weight_type="frequency")
    scores, way = model.scores(frame), 1e-6 * rng.normal(size=model.params.shape)
    ends = (changed(model, params=model.params + s * way).log_prob(frame) for s in (1, -1))
    assert_allclose(scores @ way.ravel(), frame["w"] * np.subtract(*ends) / 2, atol=1e-10)
    assert_allclose(scores.sum(axis=0) / np.linalg.norm(scores, axis=0), 0, atol=1e-5)


def test_scores_build_the_sandwich(rng):
    frame = policies(rng)
    model, robust = (fitted(frame, "poisson", cov=cov) for cov in ("classical", "hc0"))
    spread = model.scores(frame) @ model.cov
    assert_allclose(spread.T @ spread, robust.cov, rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("poisson", ""),
        ("poisson", "+ (1 | agent)"),
        ("poisson", "| agent"),
        ("hurdle-poisson", None),
        ("zero-inflated-poisson", ""),
    ],
)
def test_relativities_multiply_to_the_rate(rng, family, more):
    frame = policies(rng)
    model = fit(frame, f"claims ~ {TERMS} {more or ''}", family=family, exposure="years")
    if more is None:
        with pytest.raises(InputError, match="no product"):
            model.relativities(frame)
        return
    table = model.relativities(frame, {"age": [40, 20, 60], "power": [6, 4], "region": "s"})
    lines = table.to_frame().set_index(["variable", "level"])
    row = {
        "veh_age": [2],
        "age": [60],
        "region": ["n"],
        "diesel": [True],
        "power": [4],
        "agent": [3],
    }
    keys = [("(base)", ""), ("veh_age", "[1, 3)"), ("age", "60"), ("power", "4")]
    keys += [("region:diesel", "n:True"), *[("agent", "3")] * bool(more)]
    assert_allclose(lines["ratio"][keys].prod(), model.predict(row, exposure=1)[0])
    assert_allclose(lines["exposure"].groupby("variable").sum(), frame["years"].sum())
    cell = frame.query("region == 'n' and diesel")
    assert_allclose(lines["exposure"]["region:diesel", "n:True"], cell["years"].sum())
    assert_allclose(lines["exposure"]["age", "40"], frame.query("30 < age < 50")["years"].sum())
    assert [*lines.loc["age"].index] == ["20", "40", "60"]
    for base in ("age", "40"), ("region:diesel", "s:False"), ("veh_age", "[0, 1)"):
        assert lines.loc[base, ["ratio", "lower", "upper"]].tolist() == [1, 1, 1]
    ends = np.exp(model.conf_int()[model.names.index(f"{BANDS}[[1,3)]")])
    assert_allclose(lines.loc[keys[1], ["lower", "upper"]], ends)


def test_relativities_of_gaps_comparisons_and_files(rng, tmp_path):
    frame = policies(rng)
    frame.loc[::7, "age"], frame.loc[1::7, "region"] = np.nan, None
    formula = "claims > 0 ~ age + I(age > 60) + region + I(power == 4) + I(power == 5) + C(w)"
    model = fit(frame, formula, family="logistic", missing="indicator")
    lines = (table := model.relativities(frame).to_frame()).set_index(["variable", "level"])
    assert_allclose(lines["exposure"].groupby("variable").sum(), len(frame))
    assert lines["exposure"]["age", "(missing)"] == lines["exposure"]["region", "(missing)"] == 215
    assert lines["exposure"]["power", "5"] == (frame["power"] == 5).sum()
    keys = [("(base)", ""), ("age", "(missing)"), ("region", "s"), ("power", "5"), ("w", "2")]
    eta = model.linear_predictor({"age": [np.nan], "region": ["s"], "power": [5], "w": [2]})
    assert_allclose(np.log(lines["ratio"][keys]).sum(), eta[0])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for X in tmp_path / "rows.csv", dd.from_pandas(frame, npartitions=3):
        pd.testing.assert_frame_equal(model.relativities(X).to_frame(), table)


def test_relativities_that_the_data_cannot_tell(rng):
    frame = (
        policies(rng).query("not (diesel and region == 'n')").eval("claims = claims * (power < 8)")
    )
    with pytest.warns((AliasedColumnWarning, SeparationWarning)):
        model = fit(frame, "claims ~ region * diesel + C(power)", family="poisson")
    with pytest.warns(InferenceWarning, match="NaN"):
        lines = model.relativities(frame).to_frame().set_index("level")
    assert [*lines.index[lines["ratio"].isna()]] == ["n:True"]
    assert [*lines.index[lines["upper"].isna()]] == ["n:True", "8"]
    with pytest.raises(InputError, match="contributions"):
        fitted(policies(rng), "linear").relativities(frame)


def test_calibration(rng, tmp_path):
    model = fitted(frame := policies(rng), "poisson", weights="w", weight_type="frequency")
    sums = frame.assign(expected=model.predict(frame))[["years", "claims", "expected"]]
    sums, columns = sums.mul(frame["w"], axis=0), ["weight", "actual", "expected"]
    rising = sums.iloc[np.argsort(model.predict(frame, exposure=1))]
    before = (rising["years"].cumsum() - rising["years"]) / rising["years"].sum()
    tenths = rising.groupby(np.floor(10 * before)).sum()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    middle = np.median(frame["age"].repeat(frame["w"]))
    groups = {
        "region": frame["region"],
        "age > 50": frame["age"] > 50,
        "qcut(age, 2)": frame["age"] > middle,
    }
    for X in frame, tmp_path / "rows.csv", dd.from_pandas(frame, npartitions=3):
        assert_allclose(model.calibration(X).to_frame()[columns], tenths)
        for by, labels in groups.items():
            assert_allclose(
                model.calibration(X, by).to_frame()[columns], sums.groupby(labels).sum()
            )
    assert model.calibration(frame, BANDS)["veh_age"] == ["[0, 1)", "[1, 3)", "[3, Inf)"]
    classes = fitted(frame, "ordinal").calibration(frame).to_frame().groupby("class").sum()
    assert_array_equal(classes["actual"], np.bincount(frame["grade"]))


def test_average_precision_and_r2(rng):
    frame, weighted = (
        policies(rng).eval("far = cost + 1e9"),
        {"weights": "w", "weight_type": "sampling"},
    )
    model = fit(frame, "claims > 0 ~ C(agent)", family="logistic", **weighted)
    linear = fit(frame[:500], "far ~ age", family="linear", **weighted)
    scores = model.predict_proba(frame)[:, 1]
    for X in frame, dd.from_pandas(frame, npartitions=3):
        found = model.evaluate(X, metrics="average_precision")["average_precision"]
        assert_allclose(
            found, average_precision_score(frame["claims"] > 0, scores, sample_weight=frame["w"])
        )
        expected = r2_score(frame["far"], linear.predict(frame), sample_weight=frame["w"])
        assert_allclose(linear.evaluate(X, metrics="r2")["r2"], expected, rtol=1e-6)


def test_from_the_shell(rng, tmp_path, capsys):
    model = fitted(frame := policies(rng), "poisson")
    model.save(saved := str(tmp_path / "model.json"))
    frame.to_parquet(data := str(tmp_path / "rows.parquet"))
    formula, options = MODELS["poisson"]
    fitting = ["--formula", formula, "--family", "poisson", "--exposure", "years"]
    ratios = model.marginal_effects(
        frame, "region", by="diesel", scale="ratio", contrast="pairwise"
    )
    flags = "--variables region --by diesel --scale ratio --contrast pairwise --differences diesel"
    for arguments, table in [
        (
            ["relativities", saved, data, "--at", "age=40,20"],
            model.relativities(frame, {"age": [40.0, 20.0]}),
        ),
        (
            ["calibration", saved, data, "--by", "qcut(age, 3)"],
            model.calibration(frame, "qcut(age, 3)"),
        ),
        (
            ["estimate", saved, "log(power)", "--exponentiate"],
            model.estimate("log(power)", exponentiate=True),
        ),
        (["effects", saved, data, *flags.split()], ratios.differences("diesel")),
        (["summary", saved], model.summary()),
        (
            ["compare", saved, "--digits", "2", "--stars", "none"],
            compare({"model": model}, digits=2, stars=False),
        ),
        (
            ["cross-validate", data, *fitting, "--cv", "w"],
            cross_validate(frame, formula, "w", family="poisson", **options).scores,
        ),
    ]:
        assert main([*arguments, "--format", "csv"]) == 0
        found, expected = (
            pd.read_csv(io.StringIO(text)) for text in (capsys.readouterr().out, table.to_csv())
        )
        pd.testing.assert_frame_equal(found, expected)


def test_an_offset_beside_an_exposure_is_part_of_the_rate(rng):
    frame = policies(rng).assign(discount=lambda rows: -rows["veh_age"] / 9)
    model = fit(frame, "claims ~ region", family="poisson", exposure="years", offset="discount")
    totals = frame.groupby("region")["years"].sum()
    assert_allclose(model.relativities(frame)["exposure"], [totals.sum(), *totals])
    assert_allclose(model.calibration(frame, by="region")["weight"], totals)
    bins = model.calibration(frame, bins=5)
    assert (np.diff(np.divide(bins["expected"], bins["weight"])) > 0).all()
