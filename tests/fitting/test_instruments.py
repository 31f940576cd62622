"""Two-stage least squares, against its formulas in dense algebra."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmle
from fastmle import InferenceWarning, InputError, fit

FORMULA = "y ~ x | d + e ~ z1 + z2 + z3"


def market(rng, n=400):
    frame = pd.DataFrame(rng.normal(size=(n, 6)), columns=["x", "z1", "z2", "z3", "u", "o"])
    frame = frame.assign(g=rng.integers(0, 20, n), t=rng.integers(0, 12, n), w=rng.uniform(1, 3, n))
    frame["d"] = frame.eval("z1 + z2 / 2 + x + u + g / 9") + rng.normal(size=n)
    frame["e"] = frame.eval("z3 - z2 + u / 2") + rng.normal(size=n)
    return frame.assign(y=frame.eval("x + 2 * d - e + u * (1 + abs(x)) + t / 5"))


def linear(frame, formula=FORMULA, **options):
    return fit(frame, formula, family="linear", **options)


def facts(model):
    found = model.summary().to_dict()
    tests = [found[name]["statistic"] for name in ("overidentification", "endogeneity")]
    return [*model.first_stage["f_statistic"], *model.first_stage["conditional_f"], *tests]


@pytest.mark.parametrize("cov", ["classical", "hc0", "hc3"])
def test_it_follows_the_formulas(cov, rng):
    frame = market(rng).assign(one=1.0)
    options = {"weights": "w", "weight_type": "precision", "cov": cov}
    model, roots = linear(frame, offset="o", **options), np.sqrt(frame[["w"]].to_numpy())
    X, Z = (
        frame[columns.split()].to_numpy() * roots for columns in ("one x d e", "one x z1 z2 z3")
    )
    y, hat = (frame.y - frame.o).to_numpy() * roots[:, 0], Z @ np.linalg.pinv(Z)
    u = y - X @ (coef := (spread := np.linalg.pinv(hat @ X)) @ y)
    noise = {"hc0": u, "hc3": u / (1 - np.vecdot(hat @ X, spread.T))}.get(cov, np.sqrt(u @ u / 396))
    assert_allclose(model.params, coef, 1e-10)
    assert_allclose(model.cov, (spread * noise**2) @ spread.T, 1e-9)
    assert_allclose(model.residuals(frame) * roots[:, 0], u, atol=1e-10)

    def f_test(y, terms, tested):
        more = frame.assign(**dict(zip("ab", ((X - hat @ X)[:, 2:] / roots).T, strict=True)))
        return linear(more, f"{y} ~ x + {terms}", **options).test(*tested.split()).statistic

    given = [
        linear(frame, f"{a} ~ x | {b} ~ z1 + z2 + z3", **options).params[b] for a, b in ("de", "ed")
    ]
    mixes = "d", "e", f"I(d - {given[0]} * e)", f"I(e - {given[1]} * d)"
    wanted = [f_test(mix, "z1 + z2 + z3", "z1 z2 z3") * (1.5 if "(" in mix else 1) for mix in mixes]
    weight = np.linalg.inv((Z.T * (u @ u / 400 if cov == "classical" else u**2)) @ Z)
    moments = Z.T @ (
        y - X @ np.linalg.solve(X.T @ Z @ weight @ Z.T @ X, X.T @ Z @ weight @ Z.T @ y)
    )
    wanted += [moments @ weight @ moments, f_test("I(y - o)", "d + e + a + b", "a b")]
    assert_allclose(facts(model), wanted, 1e-7)


@pytest.mark.parametrize(
    "options",
    [{}, {"cov": "hc1", "weights": "w", "weight_type": "sampling", "offset": "o"}, {"time": "o"}],
)
def test_absorbing_is_the_same_as_dummies(options, rng):
    frame = market(rng)
    found = linear(frame, "y ~ x | g + t | d + e ~ z1 + z2 + z3", **options)
    wanted = linear(frame, "y ~ C(g) + C(t) + x | d + e ~ z1 + z2 + z3", **options)
    assert found.names == ("x", "d", "e")
    assert_allclose([found.params, found.stderr], [wanted.params[-3:], wanted.stderr[-3:]], 1e-8)
    assert_allclose(found.predict(frame.drop(columns="z1")), wanted.predict(frame), atol=1e-8)
    assert_allclose(np.delete(facts(found), 4), np.delete(facts(wanted), 4), 1e-7)


def test_every_source_and_any_units_give_one_fit(rng, tmp_path):
    frame = market(rng, 1500).assign(
        kind=lambda d: np.where(d.z1 > 0, "a", "b"), high=lambda d: d.d > 1
    )
    frame.loc[:6, "z2"] = np.nan
    formula = "y ~ x + C(t) | high + e ~ kind * z2 + log(w) + z3"
    options = {"missing": "drop", "where": "g > 1", "cluster": ["g", "o"], "cov": "hc0"}
    wanted = linear(frame.dropna().query("g > 1"), formula, **options)
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for X in (
        frame.assign(z2=1e3 + frame.z2 / 10, z3=frame.z3 * 1e30),
        path,
        dd.from_pandas(frame, 3),
    ):
        found = pickle.loads(pickle.dumps(linear(X, formula, **options)))
        assert_allclose([found.params, found.stderr], [wanted.params, wanted.stderr], 1e-6)
        assert_allclose(facts(found), facts(wanted), 1e-6)
    assert {*found.columns} == {"x", "t", "high", "e"}
    assert "First-stage F" in str(fastmle.compare([found]))
    effects = found.marginal_effects(frame, "high")
    assert effects["estimate"] == pytest.approx(found.params[-2:-1])


def test_a_frequency_weight_is_copies(rng):
    frame = market(rng).assign(w=rng.integers(0, 3, 400))
    for cov in "classical", "hc1":
        found = linear(frame, weights="w", weight_type="frequency", cov=cov)
        wanted = linear(frame.loc[frame.index.repeat(frame.w)], cov=cov)
        assert_allclose([*found.stderr, *facts(found)], [*wanted.stderr, *facts(wanted)], 1e-8)
    assert_allclose(linear(frame, weights="w").params, wanted.params)


@pytest.mark.parametrize("effects", ["", "| g"])
def test_an_exact_first_stage_is_least_squares(effects, rng):
    frame = market(rng).assign(z1=lambda d: 3 * d.d - d.x)
    found, wanted = (
        linear(frame, f"y ~ x {terms}") for terms in (f"{effects} | d ~ z1", f"+ d {effects}")
    )
    assert_allclose([found.params, found.stderr], [wanted.params, wanted.stderr], 1e-9)
    assert found.first_stage["f_statistic"] == [np.inf]


def test_a_dot_and_no_intercept(rng):
    frame = market(rng)[["y", "x", "d", "z1"]]
    assert linear(frame, "y ~ . | d ~ z1").names == ("Intercept", "x", "d")
    found = linear(frame, "y ~ 0 | d ~ z1").params
    assert_allclose(found, frame.z1 @ frame.y / (frame.z1 @ frame.d))


def test_weak_instruments_are_said_to_be_so(rng):
    with pytest.warns(InferenceWarning, match="weak for 'd'"):
        linear(frame := market(rng), "y ~ x | d ~ o")
    with pytest.warns(InferenceWarning, match="conditional F"):
        model = linear(frame, "y ~ x | d + e ~ z2 + o")
    assert min(model.first_stage["f_statistic"]) > 10


@pytest.mark.parametrize(
    ("formula", "options", "match"),
    [
        ("y ~ x | d + e ~ z1", {}, "only 1 instrument for the 2"),
        ("y ~ x | d ~ z1 + x", {}, "'x' adds nothing"),
        ("y ~ x | g | d ~ z1 + sqrt(g)", {}, "absorbed effects and"),
        ("y ~ x | g | sqrt(g) ~ z1", {}, "cannot identify"),
        ("y ~ x | I(2 * x) ~ z1", {}, "cannot identify"),
        ("y ~ x + d:x | d ~ z1", {}, "not exogenous"),
        ("y ~ x | d ~ log(abs(d))", {}, "not exogenous"),
        ("y ~ x | d ~ y", {}, "is the outcome"),
        ("y ~ x | d ~ .", {}, "named terms"),
        ("y ~ x | d ~ 1", {}, "needs a term"),
        ("y ~ x | d ~ z1 | g", {}, "one bar for absorbed"),
        ("y ~ x + d ~ z1", {}, "is for instruments"),
        (FORMULA, {"l2": 1}, "no penalty"),
        (FORMULA, {"missing": "indicator"}, "drop"),
        (FORMULA, {"family": "gamma"}, "linear"),
    ],
)
def test_mistakes(formula, options, match, rng):
    with pytest.raises(InputError, match=match):
        fit(market(rng), formula, **{"family": "linear"} | options)


def test_what_needs_a_likelihood_is_refused(rng):
    model = linear(frame := market(rng))
    assert np.isnan([model.loglik, model.aic]).all()
    for method in model.profile_int, model.influence, model.scores:
        with pytest.raises(InputError, match="with instruments"):
            method(frame)
    with pytest.raises(InputError, match="with instruments"):
        fastmle.lr_test(linear(frame, "y ~ x"), model)


def test_the_within_r2_is_against_the_effects_alone(rng):
    frame = market(rng)
    model = linear(frame, "y ~ x | g | d ~ z1 + z2")
    alone = linear(frame, "y ~ factor(g)").deviance
    assert_allclose(model.summary().to_dict()["within_r2"], 1 - model.deviance / alone)


@pytest.mark.parametrize("formula", ["y ~ x | d ~ o", "y ~ x | g | d ~ o"])
def test_weakness_is_told_though_no_robust_f_can_be(formula, rng):
    frame = market(rng)
    with pytest.warns(InferenceWarning, match="weak"):
        typed = linear(frame, formula, weights="w", weight_type="precision", cov="classical")
    statistic = f"{typed.first_stage['f_statistic'][0]:.3g}"
    with pytest.warns(InferenceWarning, match=f"classical F is {statistic}"):
        linear(frame, formula, weights="w")
