"""s(x): its basis, the strength that REML chooses, and what a model with one can do."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize_scalar
from scipy.special import expit

import fastmle
from fastmle import AliasedColumnWarning, ConvergenceWarning, InputError, SeparationWarning, fit
from fastmle.api.model import fitted_of
from fastmle.data.formula import sample
from fastmle.fitting import smooths


def published(reference_data, kind):
    cases = json.loads((reference_data / "models" / "expected.json").read_text())["cases"]
    cases = [case for case in cases.values() if case["kind"] == kind]
    assert cases
    for case in cases:
        frame = pd.read_csv(reference_data / "models" / case["file"])
        yield (
            case,
            frame.iloc[case.get("rows", slice(None))],
            fit(frame, case["formula"], **case["options"]),
        )


def wavy(rng, n=400, family="linear"):
    frame = pd.DataFrame({"x": rng.random(n), "z": rng.normal(size=n), "g": rng.choice([*"ab"], n)})
    frame["eta"] = eta = np.sin(6 * frame["x"]) + 0.3 * frame["z"]
    if family == "logistic":
        return frame.assign(y=rng.random(n) < expit(eta))
    return frame.assign(y=rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.5))


def test_it_matches_mgcv(reference_data):
    for case, rows, model in published(reference_data, "smooth"):
        assert_allclose([*model.term_edf.values()], case["term_edf"], 1e-6)
        assert_allclose([model.edf, model.deviance], [case["edf"], case["deviance"]], 1e-6)
        assert_allclose(model.linear_predictor(rows), case["eta"], 1e-6)
        ends = fitted_of(model).family.link.eta(model.interval(rows))
        width = np.diff(model.conf_int()[0])[0] / model.stderr[0]
        assert_allclose(np.diff(ends)[:, 0] / width, case["eta_stderr"], 1e-6)


@pytest.mark.parametrize("k", [3, 4, 7, 8, 14])
def test_a_poisson_smooth_is_at_the_optimum_of_a_slow_criterion(k, rng):
    frame = wavy(rng, 200, "poisson").assign(x=lambda rows: np.round(np.exp(2 * rows["x"]), 1))
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    knots = np.quantile(np.unique(x), np.linspace(0, 1, k))
    basis, grid = (
        CubicSpline(knots, np.eye(k), bc_type="natural"),
        np.linspace(*knots[[0, -1]], 100001),
    )
    X, bends = basis(x), basis((grid[1:] + grid[:-1]) / 2, 2)
    S = bends.T @ bends * (grid[1] - grid[0])

    def solved(log_strength):
        penalty, coef = np.exp(log_strength) * S, np.zeros(k)
        for _ in range(25):
            hessian = X.T * (mean := np.exp(X @ coef)) @ X + penalty
            coef -= np.linalg.solve(hessian, X.T @ (mean - y) + penalty @ coef)
        value = mean.sum() - y @ X @ coef + coef @ penalty @ coef / 2
        return value + (np.linalg.slogdet(hessian)[1] - (k - 2) * log_strength) / 2, coef

    coef = solved(minimize_scalar(lambda at: solved(at)[0], (0, 1)).x)[1]
    model = fit(frame, f"y ~ s(x, k={k})", family="poisson")
    assert_allclose(model.linear_predictor(frame), X @ coef, atol=1e-5)
    assert model.linear_predictor(frame).mean() == pytest.approx(model.intercept)
    beyond = model.linear_predictor({"x": [knots[-1] + 5]})
    assert beyond == pytest.approx((basis(knots[-1]) + 5 * basis(knots[-1], 1)) @ coef, 1e-3)


@pytest.mark.parametrize("x", [lambda u: u, lambda u: 1e9 + 1e3 * u, lambda u: np.exp(14 * u)])
def test_a_straight_smooth_ends_straight(x, rng):
    x = x(np.linspace(0, 1, 200)).repeat(2)
    frame = {"x": x, "y": (x - x.mean()) / x.std() + np.tile([1, -1], 200)}
    model, line = (fit(frame, f"y ~ {term}", family="linear") for term in ("s(x, k=20)", "x"))
    assert model.term_edf == pytest.approx({"s(x, k=20)": 1}, abs=1e-3)
    assert_allclose(model.interval(frame), line.interval(frame), atol=1e-3)
    assert "1.00 of 19 degrees of freedom, a straight line" in str(model.summary())


@pytest.mark.parametrize(
    ("family", "cov"), [("linear", "auto"), ("logistic", "auto"), ("poisson", "hc1")]
)
def test_bands_cover_the_curve(family, cov, rng):
    shares = []
    for _ in range(40):
        frame = wavy(rng, 500, family)
        model = fit(frame, "y ~ s(x) + z", family=family, cov=cov)
        lower, upper = fitted_of(model).family.link.eta(model.interval(frame)).T
        shares.append(np.mean((lower < frame["eta"]) & (frame["eta"] < upper)))
    assert 0.92 < np.mean(shares) < 0.985


def test_the_summary_has_a_line_for_each_curve_and_says_when_k_is_small(rng):
    model = fit(wavy(rng, 3000), "y ~ s(x, k=4, by=g) + s(z)", family="linear")
    lines = [line for line in str(model.summary()).splitlines() if "s(" in line]
    assert [line.endswith("so k may be too small") for line in lines[1:4]] == [False, True, True]
    assert lines[2].startswith("Smooth s(x, k=4, by=g) for g[a]: ")
    assert "with k=8" in " ".join(str(model.summary()).split())
    assert [*model.term_edf] == ["s(z)", "s(x, k=4, by=g)"]
    assert model.edf == pytest.approx(2 + sum(model.term_edf.values()))


def test_a_smooth_leaves_other_terms_their_coding_and_errors(rng):
    model = fit(wavy(rng), "y ~ s(x) + g + z", family="linear")
    assert model.names[-2:] == ("g[b]", "z")
    assert np.isfinite(model.stderr).all()
    assert model.test("z = 0").pvalue == pytest.approx(model.pvalues["z"])
    assert np.isnan(model.anova()["pvalue"]).tolist() == [True, False, False]


def test_a_number_as_by_has_a_slope_that_varies(rng):
    frame = wavy(rng, 2000).assign(
        y=lambda rows: rows["z"] * np.sin(6 * rows["x"]) + rows["y"] - rows["eta"]
    )
    model = fit(frame, "y ~ s(x, by=z)", family="linear")
    assert_allclose(
        model.predict({"x": [0.25, 0.75], "z": [2, 2]}), 2 * np.sin([1.5, 4.5]), atol=0.2
    )


def test_aliases_and_separation_are_found_beside_a_smooth(rng):
    frame = wavy(rng, 600, "logistic").assign(rare=lambda rows: rows.index < 9)
    frame["y"] |= frame["rare"]
    with pytest.warns(SeparationWarning):
        alone = fit(frame, "y ~ s(x) + rare", family="logistic")
    with pytest.warns(SeparationWarning), pytest.warns(AliasedColumnWarning):
        twice = fit(frame, "y ~ x + s(x) + rare", family="logistic")
    assert (alone.separated, twice.aliased) == (("rare",), ("s(x)[9]",))
    assert_allclose(twice.predict_proba(frame), alone.predict_proba(frame), atol=1e-5)


def test_a_curve_that_separates_the_classes_does_not_converge():
    x = np.linspace(-1, 1, 200)
    with pytest.warns(ConvergenceWarning, match="fits some rows perfectly"):
        assert not fit({"x": x, "y": abs(x) < 0.5}, "y ~ s(x)", family="logistic").converged


def test_amounts_in_a_poisson_model_have_a_curve_that_is_free_of_their_units(rng):
    frame = wavy(rng, family="poisson").assign(y=lambda rows: rows["y"] * rng.gamma(5, 0.2, 400))
    first, second = (
        fit(frame.assign(y=frame["y"] * unit), "y ~ s(x)", family="poisson") for unit in (1, 1e4)
    )
    assert_allclose(second.interval(frame), 1e4 * first.interval(frame), 1e-5)


def test_plenty_of_rows_take_few_passes_to_the_same_curve(rng, monkeypatch):
    frame, formula = wavy(rng, 150_000, "logistic"), "y ~ s(x, k=15) + s(z)"
    quick = fit(frame, formula, family="logistic")
    assert_array_equal(quick.params, fit(frame, formula, family="logistic", n_threads=1).params)
    monkeypatch.setattr(smooths, "_PLENTY", np.inf)
    exact, rows = fit(frame, formula, family="logistic", tol=1e-15), frame[:500]
    error = np.diff(np.log(exact.interval(rows)))[:, 0] / 4
    assert (
        np.abs((quick.linear_predictor(rows) - exact.linear_predictor(rows)) / error).max() < 0.02
    )
    assert quick.n_passes < 7 < exact.n_passes


def test_very_many_values_are_thinned_alike_in_any_parts(rng, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_DISTINCT", 500)
    x = rng.random(20_000)

    def distinct(parts):
        def total(function, plus):
            found = function(parts[0], None)
            for part in parts[1:]:
                found = plus(found, function(part, None))
            return found

        return sample.Sample(total).distinct()

    assert_array_equal(whole := distinct([x]), distinct([*np.split(x, 40), x[:100]]))
    assert 200 < len(whole) <= 500
    assert np.median(whole) == pytest.approx(0.5, abs=0.1)


def test_every_family_with_one_curve_to_fit_takes_a_smooth(rng):
    frame = wavy(rng, 1500)
    eta = frame["eta"]
    outcomes = {
        "ordinal": np.digitize(eta + rng.logistic(size=1500), [-1, 1]),
        "negative-binomial": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, 1500)),
        "gamma": np.exp(eta) * rng.gamma(3, 1 / 3, 1500),
        "weibull": np.exp(eta) * rng.weibull(2, 1500),
        fastmle.Likelihood(lambda y, m: -m - y / np.exp(m)): rng.exponential(np.exp(eta)),
    }
    for family, y in outcomes.items():
        fixed, model = (
            fit(frame.assign(y=y), f"y ~ {term} + z", family=family)
            for term in ("ns(x, df=5)", "s(x)")
        )
        errors = [
            np.std(m.linear_predictor(frame).reshape(1500, -1)[:, 0] - eta) for m in (fixed, model)
        ]
        assert errors[1] < 1.5 * errors[0]
        assert 3 < model.term_edf["s(x)"] < 8.5


def test_a_later_predictor_takes_a_smooth(rng):
    frame = wavy(rng, 3000).assign(
        y=lambda rows: rng.normal(rows["z"], np.exp(np.sin(6 * rows["x"])))
    )
    model = fit(frame, "y ~ z", family="normal", predictors={"log_scale": "~ s(x)"})
    assert np.std(model.linear_predictor(frame)[:, 1] - np.sin(6 * frame["x"])) < 0.08
    assert [*model.term_edf] == ["log_scale~s(x)"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(x, z)", {}, "takes one column"),
        ("y ~ te(x, z)", {}, "takes one column"),
        ("y ~ s(x, bs='tp')", {}, "only basis"),
        ("y ~ s(x) * g", {}, "by=g"),
        ("y ~ (s(x) + z)^2", {}, "cannot be crossed"),
        ("y ~ s(x, k=2)", {}, "from 3 to 200"),
        ("y ~ s(round(5 * x))", {}, "Pass k=6"),
        ("y ~ s(exp(60 * x))", {}, "orders of magnitude"),
        ("y ~ s(x)", {"l2": 1}, "A smooth cannot go with"),
        ("y ~ s(x)", {"weights": "x"}, "what the weights mean"),
        ("g ~ s(x)", {"family": "multinomial"}, "a multinomial model"),
    ],
)
def test_refusals(formula, options, message, rng):
    with pytest.raises(InputError, match=message):
        fit(wavy(rng), formula, **{"family": "linear"} | options)


def test_tests_that_reml_spoils_are_refused(rng):
    frame = wavy(rng)
    line, curve = (fit(frame, f"y ~ {term}", family="linear") for term in ("x", "s(x)"))
    for call in lambda: fastmle.lr_test(line, curve), lambda: curve.test("s(x)"):
        with pytest.raises(InputError, match="REML chose"):
            call()


def test_a_curve_that_no_row_can_bend_is_straight(rng):
    frame = wavy(rng)
    exact = fit(frame.eval("y = 3 * x + 1"), "y ~ s(x)", family="linear")
    assert exact.term_edf["s(x)"] == pytest.approx(1, abs=1e-3)
    frame.loc[:1, "g"] = "c"
    rare = fit(frame, "y ~ s(x, by=g)", family="linear")
    assert rare.converged
    assert fitted_of(rare).curves[-1].edf < 1.01
