"""(1 | g): the optimum of REML or of Laplace's approximation, and what the model then does."""

import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import fastmle
from fastmle import InputError, SeparationWarning, fit
from fastmle.cli import main
from fastmle.mixed import levels, search
from tests.fitting.test_smooths import published

DENSITIES = {
    "logistic": lambda y, eta: stats.bernoulli.logpmf(y, expit(eta)),
    "probit": lambda y, eta: stats.norm.logcdf((2 * y - 1) * eta),
    "poisson": lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
    "negative-binomial": lambda y, eta, theta: stats.nbinom.logpmf(
        y, theta, expit(np.log(theta) - eta)
    ),
}


def pupils(rng, family="linear", n=300, n_groups=40):
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.integers(n_groups, size=n)})
    frame["h"], frame["k"] = rng.integers(7, size=n), rng.choice([*"abcde"], n)
    eta = 0.5 * frame["x"] + rng.normal(size=n_groups)[frame["g"]] + np.cos(frame["h"])
    eta += frame["k"].map(dict(zip("abcde", np.linspace(-0.8, 0.8, 5), strict=True)))
    if family in ("logistic", "probit"):
        return frame.assign(y=1 * (rng.random(n) < expit(eta)))
    noise = rng.gamma(2, 0.5, n) if family == "negative-binomial" else 1
    return frame.assign(
        y=rng.normal(eta) if family == "linear" else rng.poisson(np.exp(eta) * noise)
    )


def dummies(frame, names):
    parts = [pd.get_dummies(frame[name.split(":")].apply(str, axis=1, raw=True)) for name in names]
    return np.hstack(parts).astype(float), [part.shape[1] for part in parts]


def derivatives(function, x, h):
    steps = h * np.eye(len(x))
    gradient = [(function(x + a) - function(x - a)) / (2 * h) for a in steps]
    hessian = np.zeros((len(x),) * 2)
    for j, k in zip(*np.tril_indices(len(x)), strict=True):
        a, b = steps[j], steps[k]
        corners = (
            function(x + a + b) - function(x + a - b) - function(x - a + b) + function(x - a - b)
        )
        hessian[j, k] = hessian[k, j] = corners / (4 * h * h)
    return np.array(gradient), hessian


def test_it_matches_lme4(reference_data):
    for case, rows, model in published(reference_data, "mixed"):
        assert_allclose((model.params - case["coef"]) / model.stderr, 0, atol=1e-4)
        assert_allclose(model.stderr, case["stderr"], 1e-4)
        assert model.random_sd == pytest.approx(case["random_sd"], 1e-5)
        assert model.loglik == pytest.approx(case["loglik"], abs=1e-4)
        assert_allclose(model.linear_predictor(rows), case["eta"], atol=1e-4)


@pytest.mark.parametrize("names", [["g"], ["h", "g", "k"], ["h", "h:k"]])
def test_a_linear_model_is_at_the_optimum_of_the_dense_criterion(names, rng, monkeypatch):
    monkeypatch.setattr(levels, "_LEAST_BLOCK", 2)  # So that nested factors have several.
    frame = pupils(rng, n=150).assign(w=rng.uniform(1, 9, 150), x=lambda rows: 100 + 7 * rows["x"])
    frame["y"] += np.sin(frame["h"] * frame["k"].map(ord))
    formula = "y ~ x + " + " + ".join(f"(1 | {name})" for name in names)
    model = fit(frame, formula, family="linear", weights="w", weight_type="precision")
    (Z, sizes), X, y = dummies(frame, names), np.vander(frame["x"], 2, True), frame["y"].to_numpy()

    def solved(log_sds):
        variances = np.exp(2 * log_sds)
        V = (Z * variances[1:].repeat(sizes)) @ Z.T + np.diag(variances[0] / frame["w"])
        cov = np.linalg.inv(X.T @ (inverse := np.linalg.inv(V)) @ X)
        residuals = y - X @ (coef := cov @ X.T @ inverse @ y)
        logs = np.linalg.slogdet(V)[1] - np.linalg.slogdet(cov)[1] + 148 * np.log(2 * np.pi)
        return (logs + residuals @ inverse @ residuals) / 2, coef, cov, residuals, inverse

    value, coef, cov, residuals, inverse = solved(
        at := np.log([model.sigma, *model.random_sd.values()])
    )
    gradient, hessian = derivatives(lambda x: solved(x)[0], at, 1e-3)
    assert np.abs(gradient).max() < 1e-3
    assert_allclose(
        [-model.loglik, *model.params, *model.cov.ravel()], [value, *coef, *cov.ravel()]
    )
    assert_allclose(
        y - model.predict(frame), model.sigma**2 / frame["w"] * (inverse @ residuals), atol=1e-8
    )
    for j in range(2):  # Satterthwaite's degrees of freedom.
        slopes = derivatives(lambda x, j=j: np.log(solved(x)[2][j, j]), at, 1e-3)[0]
        df = 2 / (slopes @ np.linalg.solve(hessian, slopes))
        half_width = np.diff(model.conf_int()[j])[0] / 2
        assert half_width == pytest.approx(stats.t.ppf(0.975, df) * model.stderr[j], 1e-4)
    assert model.test("x = 0").df_resid == pytest.approx(df, 1e-3)
    assert model.marginal_effects(frame)["pvalue"][0] == pytest.approx(model.pvalues["x"])


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("logistic", ["g", "h"]),
        ("probit", ["g"]),
        ("poisson", ["h", "k", "g"]),
        ("negative-binomial", ["g"]),
    ],
)
def test_other_families_are_at_the_optimum_of_the_dense_laplace_criterion(family, names, rng):
    frame = pupils(rng, family, 200, 25)
    formula = "y ~ x + " + " + ".join(f"(1 | {name})" for name in names)
    model = fit(frame, formula, family=family)
    (Z, sizes), X, y = dummies(frame, names), np.vander(frame["x"], 2, True), frame["y"].to_numpy()
    effects = np.linalg.lstsq(Z, model.linear_predictor(frame) - X @ model.params)[0]

    def criterion(x):
        precisions, b = np.exp(-2 * x[2 : 2 + len(names)]).repeat(sizes), effects
        for _ in range(6):
            etas = X @ x[:2] + Z @ b + np.array([-1e-3, 0, 1e-3])[:, None]
            below, here, above = -DENSITIES[family](y, etas, *np.exp(x[2 + len(names) :]))
            system = Z.T * ((above + below - 2 * here) * 1e6) @ Z + np.diag(precisions)
            b = b - np.linalg.solve(system, Z.T @ (above - below) * 500 + precisions * b)
        logs = np.linalg.slogdet(system)[1] - np.log(precisions).sum()
        return here.sum() + precisions @ b**2 / 2 + logs / 2

    at = np.r_[model.params, np.log([*model.random_sd.values(), *filter(None, [model.theta])])]
    gradient, hessian = derivatives(criterion, at, 1e-2)
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())
    assert np.abs(np.linalg.solve(hessian, gradient) / errors).max() < 2e-3
    assert -model.loglik == pytest.approx(criterion(at), abs=1e-4)
    assert_allclose(model.stderr, errors[:2], 2e-3)
    if model.theta:
        assert model.theta_stderr == pytest.approx(model.theta * errors[-1], 2e-3)


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_a_variance_of_0_is_the_plain_fit(family, rng):
    once = pupils(rng, family, 30)
    frame = pd.concat([once.assign(g=g) for g in range(6)])
    model, plain = (fit(frame, f"y ~ x{more}", family=family) for more in (" + (1 | g)", ""))
    assert model.random_sd == {"g": 0}
    assert {*model.random_effects["g"].values()} == {0}
    assert_allclose([model.params, model.stderr], [plain.params, plain.stderr], 1e-7)
    assert_allclose(model.conf_int(), plain.conf_int(), 1e-7)
    assert "Random g: 6 levels, SD 0, as they differ no more" in str(model.summary())
    assert fastmle.lr_test(plain, model).pvalue == 1


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_the_quick_search_of_large_data_ends_near_the_exact_one(family, rng, monkeypatch):
    frame, formula = pupils(rng, family, 40_000, 9000), "y ~ x + (1 | g) + (1 | h) + (1 | k)"
    exact = fit(frame, formula, family=family)
    monkeypatch.setattr(search, "_FEW_OTHERS", 0)
    quick = fit(frame, formula, family=family)
    assert_array_equal(quick.params, fit(frame, formula, family=family, n_threads=1).params)
    assert np.abs((quick.params - exact.params) / exact.stderr).max() < 0.005
    assert_allclose(quick.stderr, exact.stderr, 0.02)
    assert quick.random_sd == pytest.approx(exact.random_sd, 0.005)
    assert quick.loglik == pytest.approx(exact.loglik, abs=0.01)


def test_an_unseen_level_predicts_as_0_everywhere(rng, tmp_path):
    model = fit(pupils(rng), "y ~ x + (1 | k/h)", family="linear")
    new = pd.DataFrame({"x": 1.0, "k": ["a", "a", "new"], "h": [0, 99, 0]})
    own = model.random_effects["k"]["a"]
    expected = model.params.sum() + np.array([own + model.random_effects["k:h"]["a", 0], own, 0])
    model.save(tmp_path / "model.json")
    new.to_csv(tmp_path / "new.csv", index=False)
    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("new", database)
        queried = np.ravel(database.execute(f"SELECT {model.to_sql()} FROM new").fetchall())
    saved, given, out = (str(tmp_path / name) for name in ("model.json", "new.csv", "out.csv"))
    assert main(["predict", saved, given, "--out", out]) == 0
    printed = pd.read_csv(out).iloc[:, -1]
    for found in (
        model.predict(new),
        [*map(model.scorer(), new.to_dict("records"))],
        queried,
        printed,
    ):
        assert_allclose(found, expected)


def test_a_new_level_widens_a_linear_models_distribution(rng):
    frame = pupils(rng).assign(w=rng.uniform(1, 3, 300))
    frame["y"] += 2 * (frame["k"] == "a") + frame["h"] % 2
    model = fit(
        frame, "y ~ x + (1 | g) + (1 | k)", family="linear", weights="w", weight_type="precision"
    )
    new = pd.DataFrame({"x": 1.0, "g": [0, -1, -1], "k": ["a", "a", "new"], "y": 0.5, "w": 2.0})
    of_g, of_k = (model.random_sd[name] ** 2 for name in "gk")
    assert min(of_g, of_k) > 0.01
    variances = model.sigma**2 / 2 + np.array([0, of_g, of_g + of_k])
    normal = stats.norm(model.predict(new), np.sqrt(variances))
    assert_allclose(model.log_prob(new), normal.logpdf(0.5))
    assert_allclose(model.evaluate(new)["log_prob"], normal.logpdf(0.5).mean())
    assert_allclose(model.cdf(new), normal.cdf(0.5))
    assert_allclose(model.quantile(new, 0.9), normal.ppf(0.9))
    draws = model.sample(new.loc[[0, 1, 2] * 5000], random_state=0).reshape(-1, 3)
    assert_allclose(draws.var(axis=0), variances, rtol=0.1)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
def test_a_count_at_a_new_level_has_a_distribution_only_on_request(family, rng):
    frame = pupils(rng)
    frame["y"] = rng.poisson(np.exp(1 + np.sin(frame["g"])) * rng.gamma(3, 1 / 3, len(frame)))
    model = fit(frame, "y ~ x + (1 | g)", family=family)
    new = pd.DataFrame({"x": 1.0, "g": [0, -1], "y": 2})
    for method in model.cdf, partial(model.quantile, q=0.9), partial(model.sample, random_state=0):
        with pytest.raises(InputError, match=r"ow 1.*new level.*unseen"):
            method(new)
        assert np.isnan(method(new, unseen="nan")).tolist() == [False, True]
        assert np.isnan(method(new.assign(g=[0, np.nan]), missing="nan")).tolist() == [False, True]
    masses = [np.exp(model.log_prob(new.assign(y=y))) for y in range(3)]
    assert_allclose(model.cdf(new, unseen="zero"), np.sum(masses, axis=0))


def test_a_separated_level_leaves_the_rest_as_it_is(rng):
    frame = pupils(rng, "logistic").assign(rare=lambda rows: rows.index < 8)
    frame["y"] |= frame["rare"]
    with pytest.warns(SeparationWarning):
        model = fit(frame, "y ~ x + rare + (1 | g)", family="logistic")
    rest = fit(frame[8:], "y ~ x + (1 | g)", family="logistic")
    assert_allclose([model.params[:2], model.stderr[:2]], [rest.params, rest.stderr], 1e-5)


def test_likelihood_ratios(rng):
    frame = pupils(rng, n=100).assign(positive=lambda rows: rows["y"] > 0)

    def ratio(first, second, family="linear"):
        y = "y" if family == "linear" else "positive"
        models = [fit(frame, f"{y} ~ {terms}", family=family) for terms in (first, second)]
        return fastmle.lr_test(*models), 2 * (models[1].loglik - models[0].loglik)

    test, gain = ratio("x + (1 | g)", "x + (1 | g) + (1 | h)")
    assert test.pvalue == pytest.approx(stats.chi2.sf(gain, 1) / 2)
    test, gain = ratio("(1 | g)", "x + (1 | g)", "logistic")
    assert test.pvalue == pytest.approx(stats.chi2.sf(gain, 1))
    for terms, message in ("(1 | g)", "REML's"), ("x + (1 | k)", "not nested"), ("x", "one random"):
        with pytest.raises(InputError, match=message):
            ratio(terms, "x + (1 | g) + (1 | h)")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (x | g)", {}, "Random slopes"),
        ("y ~ (1 + x | g)", {}, "Random slopes"),
        ("y ~ (1 + x || g)", {}, "Random slopes"),
        ("y ~ (1 | g + h)", {}, "one factor here"),
        ("y ~ (1 | x)", {}, "its own level"),
        ("y ~ (1 | I(0 * g))", {}, "only one level"),
        ("y ~ (1 | g) + (1 | I(2 * g))", {}, "group the rows alike"),
        ("y ~ k + (1 | k)", {}, "determine every level"),
        ("y ~ x + (1 | g) | h", {}, "absorbed effects"),
        ("y ~ (1 | g)", {"cluster": "h"}, "cannot go with"),
        ("y ~ (1 | g)", {"family": "normal"}, "a normal model"),
        ("abs(y) ~ (1 | g)", {"family": "poisson"}, "true likelihood"),
        ("y ~ (1 | g) + (1 | h) + (1 | k)", {}, "connect 12 levels"),
    ],
)
def test_refusals(formula, options, message, rng, monkeypatch):
    monkeypatch.setattr(levels, "MOST_CONNECTED", 10)
    with pytest.raises(InputError, match=message):
        fit(pupils(rng), formula, **{"family": "linear"} | options)


def test_a_level_is_found_however_a_file_writes_it(rng):
    model = fit(pupils(rng), "y ~ x + (1 | g)", family="linear")
    found = model.predict({"x": [0.0] * 3, "g": ["007", "7.0", "7"]})
    assert_array_equal(found, model.intercept + model.random_effects["g"][7])


def test_averages_in_a_level_have_no_errors(rng):
    model = fit(frame := pupils(rng), "y ~ x + (1 | h)", family="linear")
    assert np.isnan(model.average_prediction(frame, by="h")["stderr"]).all()
    assert_allclose(model.marginal_effects(frame, by="h")["stderr"], model.stderr["x"])
    with pytest.raises(InputError, match="random_effects"):
        model.marginal_effects(frame, "h")


def test_a_ratio_test_needs_the_familys_variance(rng):
    frame = pupils(rng, "negative-binomial", 2000)
    smaller, larger = (fit(frame, f"y ~ {x} + (1 | g)", family="poisson") for x in ("1", "x"))
    with pytest.raises(InputError, match="a level for each row"):
        fastmle.lr_test(smaller, larger)


def test_an_outcome_that_is_one_for_each_level(rng):
    frame = pupils(rng).eval("y = g % 2")
    with pytest.raises(InputError, match="never varies within a level of 'g'"):
        fit(frame, "y ~ x + (1 | g)", family="logistic")
