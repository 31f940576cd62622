"""Wald's and the likelihood ratio test, profile intervals, diagnostics and tables."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from fastmle import AliasedColumnWarning, InputError, Table, compare, fit, lr_test
from fastmle.cli import main
from tests.after.conftest import rows
from tests.inference.test_published_results import formula_case


@pytest.mark.parametrize("name", ["participation_effects", "wage_effects"])
def test_r(name, reference_data):
    case, table = formula_case(reference_data, name)
    model, smaller = (fit(table, case[key], **case["options"]) for key in ("formula", "smaller"))
    columns = ["df", "statistic", "pvalue"]
    expected = pd.DataFrame(case["terms_type2"])[columns]
    assert_allclose(model.anova().to_frame()[columns], expected, 1e-6)
    assert lr_test(smaller, model).pvalue == pytest.approx(case["lr_pvalue"], 1e-6, abs=0)
    found = model.influence(table)._asdict() | {"pearson": model.residuals(table, kind="pearson")}
    for key, values in (
        found | {"deviance_residual": model.residuals(table, kind="deviance")}
    ).items():
        assert_allclose(values[case["rows"]], case[key], rtol=1e-6)
    if case["auc"]:
        assert model.evaluate(table, metrics=["auc"])["auc"] == pytest.approx(case["auc"], 1e-10)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_restrictions_match_statsmodels(cov, rng):
    model = fit(table := rows("linear", rng), "y ~ x + z + a", family="linear", cov=cov)
    theirs = smf.ols("y ~ x + z + a", table).fit(cov_type={"hc1": "HC1"}.get(cov, "nonrobust"))
    for ours, text in [
        (["x = z"], "x = z"),
        (["a", "a[q] = 0", "2 * (x - 1) == z / 4 - 1"], "a[T.q], a[T.r], 2 * x - 1 = z / 4"),
        (["a[q] = a[r] = `x`"], "a[T.q] = a[T.r], a[T.r] = x"),
    ]:
        found, expected = model.test(*ours), theirs.f_test(text)
        assert_allclose(
            found, [expected.fvalue, expected.df_num, expected.pvalue, expected.df_denom], 1e-8
        )
    facts = model.summary().to_dict()
    assert_allclose(
        [facts["f_statistic"], facts["adjusted_r2"]], [theirs.fvalue, theirs.rsquared_adj]
    )
    assert f"F(4, 495) = {theirs.fvalue:#.5g}" in str(model.summary())
    assert "uncentred" in str(fit(table, "y ~ 0 + x", family="linear").summary())


def test_one_restriction_is_the_summarys_own_test(family, rng):
    model = fit(rows(family, rng), "y ~ ns(z, df=2) + x", family=family)
    name = "2.0: ns(z, df=2)[2]" if family == "multinomial" else "ns(z, df=2)[2]"
    assert model.test(f"{name} - 1 = -1").pvalue == pytest.approx(
        np.atleast_2d(model.pvalues)[-1, -2]
    )
    assert model.anova()["df"] == ([4, 2] if family == "multinomial" else [2, 1])


def test_refused_tests(table):
    with pytest.warns(AliasedColumnWarning):
        model = fit(table, "y ~ x + I(2 * x) + a + z", family="logistic", cluster="k")
    for texts, match in [
        (["I(2 * x)"], "aliased"),
        (["a", "z"], "3 clusters"),
        (["x = 1", "x = 2"], "contradict"),
        (["x * z = 1"], "linear"),
        (["zz = 1"], "mean 'z'"),
        (["1 = 1"], "no parameter"),
    ]:
        with pytest.raises(InputError, match=match):
            model.test(*texts)
    assert np.isnan(model.anova()["pvalue"]).tolist() == [True, True, False, False]
    assert "aliased" in str(model.anova())


def test_the_likelihood_ratio(family, rng):
    table = rows(family, rng)
    smaller, larger = (
        fit(table, f"y ~ x{more}", family=family, cov="classical") for more in ("", " + a")
    )
    found = lr_test(smaller, larger)
    if larger.dispersion == 1:
        assert found.pvalue == pytest.approx(
            stats.chi2.sf(2 * (larger.loglik - smaller.loglik), found.df)
        )
    else:
        assert 2 * found.statistic == pytest.approx(
            (smaller.deviance - larger.deviance) / larger.dispersion
        )
    with pytest.raises(InputError, match="smaller first"):
        lr_test(larger, smaller)
    with pytest.raises(InputError, match="different rows"):
        lr_test(
            fit(table[:250], "y ~ x", family=family), fit(table[250:], "y ~ x + a", family=family)
        )


def test_firths_limits(reference_data):
    case, table = formula_case(reference_data, "firth")
    found = fit(table, case["formula"], **case["options"]).profile_int(table)
    assert_allclose(found.T, [case["profile_lower"], case["profile_upper"]], rtol=1e-4)


def test_a_limit_is_where_the_deviance_has_risen_by_its_quantile(family, rng):
    options = {"family": family, "weights": "w", "weight_type": "frequency"}
    model = fit(table := rows(family, rng, 120), "y ~ x + z", cov="classical", **options)
    limits = model.profile_int(table, level=0.9, weights="w")
    assert limits.shape == model.conf_int().shape
    if family in ("linear", "multinomial"):  # The second takes no offset.
        return assert_allclose(
            limits, model.conf_int(0.9), atol=1e-6 if family == "linear" else 0.06
        )
    for limit in limits[-1]:
        held = fit(table, "y ~ x", offset=limit * table["z"], theta=model.theta, **options)
        assert (held.deviance - model.deviance) / model.dispersion == pytest.approx(
            stats.chi2.ppf(0.9, 1), 1e-4
        )


def test_diagnostics_on_every_source(plain_family, rng, tmp_path):
    table = rows(plain_family, rng)
    table.to_parquet(path := tmp_path / "rows.parquet")
    options = {"family": plain_family, "weights": "w", "weight_type": "precision"}
    model, robust = (fit(table, "y ~ x * a", cov=cov, **options) for cov in ("classical", "hc1"))
    expected, limits = (
        model.influence(table, weights="w"),
        model.profile_int(table, names="x", weights="w"),
    )
    assert expected.leverage.sum() == pytest.approx(6)
    assert (model.residuals(table, kind="deviance", weights="w") ** 2).sum() == pytest.approx(
        model.deviance
    )
    for X in path, dd.from_pandas(table, 2):
        assert_allclose([*map(np.asarray, robust.influence(X, weights="w"))], expected, rtol=1e-6)
    for X in [path] + [dd.from_pandas(table, 2)] * (plain_family == "logistic"):
        assert_allclose(model.profile_int(X, names="x", weights="w"), limits, rtol=1e-6)
    for X, weights in (table[1:], "w"), (table, 1), (table.eval("x = x + 0.1"), "w"):
        with pytest.raises(InputError, match="rows that were fitted"):
            model.profile_int(X, weights=weights)


def test_models_side_by_side_keep_names_as_text(table):
    name = r"<b>a_1|$&\x{}*[2]"
    table = table.assign(**{name: table["z"]})
    models = [
        fit(table, "y", columns=["x", name], family="logistic"),
        fit(table, "y ~ x | a", family="linear", cluster="k"),
    ]
    found = compare(models, ["<i>", "50%"])
    assert isinstance(found, Table)
    assert isinstance(models[0].summary(), Table)
    frame = found.to_frame().set_index("term")
    assert frame.loc["x", "<i>"].startswith(f"{models[0].params[1]:#.4g}*")
    assert frame.loc["Absorbed: a"].tolist() == ["no", "yes"]
    assert name in str(found)
    assert "<b>" not in found.to_html() + found.to_markdown()
    assert r"&lt;b&gt;a\_1\|\$&amp;\\x{}\*\[2\]" in found.to_markdown()
    assert r"a\_1\textbar{}\$\&\textbackslash{}x\{\}{*}{[}2{]}" in found.to_latex()
    assert r"50\%" in found.to_latex()
    assert "Intercept" not in str(compare(models, keep="x"))


def test_the_commands(table, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("rows.csv", index=False)
    model = fit(table, "y ~ x * a", family="logistic")
    model.save("model.json")

    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    found = json.loads(run("effects model.json rows.csv --at x=0,1 --by b --weights w --json"))
    assert_allclose(
        found["stderr"],
        model.marginal_effects(table, at={"x": [0, 1]}, by="b", weights="w")["stderr"],
    )
    found = json.loads(run("evaluate model.json rows.csv --metrics auc,ks --by k --json"))
    assert (found["k"], found["auc"]) == (
        [1, 2, 3],
        pytest.approx(model.evaluate(table, metrics="auc", by="k")["auc"]),
    )
    assert "Average predictions" in run(
        "effects model.json rows.csv --predictions --format markdown"
    )
    assert r"\begin{tabular}" in run("compare model.json model.json --format latex")
    assert run("sql model.json") == model.to_sql() + "\n"


def test_compare_gives_a_row_to_each_meaning(table):
    first = fit(table, "y ~ x:z + a", family="logistic")
    second = fit(table, "y ~ z:x + C(b) + a", family="logistic", reference={"a": "r"}, positive=0)
    found = compare([first, second]).to_frame().set_index("term")
    assert found.loc["x:z"].ne("").all()
    assert "z:x" not in found.index
    assert found.loc["a[q], against a[p]"].ne("").tolist() == [True, False]
    assert found.loc["Reference of a"].tolist() == ["p", "r"]
    assert found.loc["Positive class"].tolist() == ["1", "0"]
    assert "not comparable" in str(compare([first, second]))
    assert "not comparable" not in str(compare([first, first]))


def test_compare_keeps_the_models_cautions(table):
    with pytest.warns(AliasedColumnWarning) as caught:
        aliased = fit(table, "y ~ x + I(2 * x)", family="linear")
    text = str(compare([fit(table, "y ~ x", family="linear"), aliased]))
    assert f"(2): {caught[0].message}" in text
