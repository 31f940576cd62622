"""`estimate`, ratios, pairs and differences between groups, against finite differences."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from fastmle import AliasedColumnWarning, InferenceWarning, InputError, SeparationWarning, fit
from fastmle.api.model import changed


def trial(rng, n=600):
    frame = pd.DataFrame({"dose": rng.normal(1, 1, n), "arm": rng.choice([*"abc"], n)})
    frame["sex"], frame["old"] = rng.choice([*"fm"], n), rng.integers(2, size=n)
    frame["site"], frame["w"] = rng.integers(12, size=n), rng.integers(1, 4, n)
    eta = risk(frame)
    return frame.assign(
        y=1 * (rng.random(n) < expit(eta)),
        count=rng.poisson(np.exp(eta + np.sin(frame["site"]))),
        grade=np.digitize(rng.logistic(eta), [-0.5, 0.5]),
    )


def risk(frame):
    treated = 0.6 * (frame["arm"] == "b") * (1 + (frame["sex"] == "m"))
    return 0.5 * frame["dose"] + treated + 0.3 * frame["old"] - 1


def by_differences(model, function):
    """The values of a function of the model, and their covariance."""
    steps = 1e-5 * np.eye(model.params.size).reshape(-1, *model.params.shape)
    at = [[function(changed(model, params=model.params + s * h)) for h in steps] for s in (1, -1)]
    slopes = np.subtract(*at) / 2e-5
    return np.array(function(model)), slopes.T @ model.cov @ slopes


def test_expressions(rng):
    model = fit(trial(rng), "y ~ dose + arm * sex + log(w)", family="logistic", cov="hc1")
    texts = "-Intercept / dose", "arm[b] + arm[b]:sex[m]", "1 / (1 + exp(-log(w)))^2", "pi * dose"
    table = model.estimate(*texts, level=0.9)

    def values(model):
        p = model.params
        both = p["arm[b]"] + p["arm[b]:sex[m]"]
        return [-p["Intercept"] / p["dose"], both, expit(p["log(w)"]) ** 2, np.pi * p["dose"]]

    expected, cov = by_differences(model, values)
    assert_allclose(table["estimate"], expected)
    assert_allclose(table.cov, cov, rtol=1e-6)
    assert_allclose(table["upper"], expected + stats.norm.ppf(0.95) * np.sqrt(cov.diagonal()))
    assert table["pvalue"][1] == pytest.approx(model.test(f"{texts[1]} = 0").pvalue)
    odds, summary = model.estimate("dose", exponentiate=True), model.summary(True).to_frame()
    columns = {"estimate": "params", "stderr": "stderr", "lower": "lower", "pvalue": "pvalues"}
    assert_allclose([odds[k][0] for k in columns], summary.loc["dose", [*columns.values()]])
    assert_allclose(pickle.loads(pickle.dumps(table)).cov, table.cov)


def test_expressions_of_classes_and_of_few_levels(rng):
    model = fit(frame := trial(rng), "grade ~ dose", family="multinomial")
    assert_allclose(model.estimate("2 * dose")["stderr"], 2 * model.stderr[1:, 1])
    assert_allclose(model.estimate("2: dose - 1: dose")["estimate"], np.diff(model.params[1:, 1]))
    mixed = fit(frame, "count ~ dose + (1 | site)", family="linear")
    assert_allclose(mixed.estimate("Intercept", "dose")["lower"], mixed.conf_int()[:, 0])


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("dse", "Did you mean 'dose'"),
        ("dose = 1", "no sides"),
        ("floor(dose)", "only in steps"),
        ("log(-dose)", "no finite value"),
        ("scale(dose)", "no function of a number"),
        ("2 + 2", "no parameter"),
    ],
)
def test_mistaken_expressions(rng, text, why):
    with pytest.raises(InputError, match=why):
        fit(trial(rng), "y ~ dose", family="logistic").estimate(text)


def test_what_the_data_cannot_tell(rng):
    frame = trial(rng).eval("y = y * (arm != 'c')")
    with pytest.warns((AliasedColumnWarning, SeparationWarning)):
        model = fit(frame, "y ~ dose + I(2 * dose) + old + arm", family="logistic")
    with pytest.warns(InferenceWarning, match="rest on"):
        table = model.estimate("old", "old + I(2 * dose)", "old + arm[c]")
    assert np.isnan(table["stderr"]).tolist() == [False, True, True]
    with pytest.warns(InferenceWarning, match="separated"):
        pairs = model.marginal_effects(frame, "arm", contrast="pairwise", scale="ratio")
    assert np.isnan(pairs["stderr"]).tolist() == [False, True, True]


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize(
    ("y", "family", "more"),
    [
        ("y", "probit", ""),
        ("count", "linear", ""),
        ("grade", "ordinal", ""),
        ("count", "hurdle-poisson", ""),
        ("count", "poisson", "+ (1 | site)"),
    ],
)
def test_effects_in_pairs_and_groups(rng, y, family, more, scale):
    frame, formula = trial(rng, 300), f"{y} ~ ns(dose, df=2) + arm * sex + old {more}"
    model = fit(frame, formula, family=family, weights="w", weight_type="frequency")
    table = model.marginal_effects(
        frame, ["dose", "arm", "old"], by="sex", scale=scale, contrast="pairwise"
    )
    link = np.log if scale == "ratio" else np.asarray
    sign = "/" if scale == "ratio" else "-"
    assert {f"c {sign} b", f"1 {sign} 0"} < {*table["contrast"]}

    def values(model):
        predict, found = model.predict if model.classes is None else model.predict_proba, []
        for _, rows in frame.groupby("sex"):
            changes = [{"dose": rows["dose"] + h} for h in (-1e-4, 1e-4)]
            changes += [{"arm": k} for k in "abc"] + [{"old": k} for k in (0, 1)]
            every = predict(pd.concat([rows.assign(**change) for change in changes]))
            every = every[:, 1] if y == "y" else every
            means = np.average(every.reshape(7, len(rows), -1), 1, rows["w"])
            low, high, a, b, c, young, old = link(means)
            found += [(high - low) / 2e-4, b - a, c - a, c - b, old - young]
        return np.ravel(found)

    expected, cov = by_differences(model, values)
    units = np.exp(expected) if scale == "ratio" else np.ones(len(expected))
    assert_allclose(link(table["estimate"]), expected, atol=1e-7)
    assert_allclose(table.cov / units / units[:, None], cov, atol=1e-4 * cov.max())
    between, half = table.differences("sex"), np.eye(len(expected) // 2)
    rows = np.hstack([-half, half])
    assert {*between["sex"]} == {f"m {sign} f"}
    assert_allclose(link(between["estimate"]), rows @ expected, atol=1e-7)
    widths = link(between["upper"]) - link(between["lower"])
    assert_allclose(widths / 3.92, np.sqrt((rows @ cov @ rows.T).diagonal().clip(0)), 0.01, 1e-4)


def test_results_that_the_model_makes_equal_have_no_test(rng):
    model = fit(frame := trial(rng), "count ~ dose + arm + sex", family="poisson")
    between = model.marginal_effects(frame, ["dose", "arm"], by="sex", scale="ratio").differences(
        "sex"
    )
    assert between["estimate"] == between["upper"] == [1, 1, 1]
    assert np.isnan(between["pvalue"]).all()


def test_intervals_cover(rng):
    frame, hits = trial(rng, 500), []
    truth = {k: expit(risk(frame.assign(arm=k))).groupby(frame["sex"]).mean() for k in "ab"}
    ratios, gaps = truth["b"] / truth["a"], truth["b"] - truth["a"]
    for _ in range(300):
        frame["y"] = rng.random(len(frame)) < expit(risk(frame))
        model = fit(frame, "y ~ dose + old + arm * sex", family="logistic")
        pairs = [
            (model.marginal_effects(frame, "arm", by="sex", scale="ratio"), ratios["f"]),
            (
                model.marginal_effects(frame, "arm", by="sex").differences("sex"),
                gaps["m"] - gaps["f"],
            ),
            (model.estimate("-Intercept / dose"), 2),
        ]
        hits.append([table["lower"][0] < value < table["upper"][0] for table, value in pairs])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.04)


def test_effects_after_absorbing(rng):
    frame = trial(rng).eval("count = count * (site > 0)")
    model = fit(frame, "count ~ dose + arm | site", family="poisson")
    dummies = fit(kept := frame.query("site > 0"), "count ~ dose + arm + C(site)", family="poisson")
    table = model.marginal_effects(frame)
    assert_allclose(table["estimate"], dummies.marginal_effects(kept, ["dose", "arm"])["estimate"])
    assert np.isnan(table["stderr"]).all()
    assert "absorbed effects are not computed" in str(table)
    assert_allclose(model.average_prediction(frame)["estimate"], kept["count"].mean())


def test_tables_too_large_to_compare(rng):
    frame = trial(rng, 3000).assign(id=range(3000))
    table = fit(frame, "y ~ dose", family="logistic").marginal_effects(frame, by="id")
    with pytest.raises(InputError, match="too many"):
        table.differences("id")
    assert len(table.differences("id", "reference")["estimate"]) == 2999
    with pytest.raises(InputError, match="No two rows"):
        table.differences("variable")
