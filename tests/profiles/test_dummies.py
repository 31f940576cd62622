"""An absorbed fit is the fit with every dummy."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from fastmle import AliasedColumnWarning, ConvergenceWarning, SeparationWarning, fit
from fastmle.profiles import demeaning
from tests.inference.test_published_results import formula_case
from tests.profiles.panels import outcome, panel, pruned
from tests.strategies import ONE_PREDICTOR

pytestmark = pytest.mark.filterwarnings("ignore::fastmle.InferenceWarning")


@given(
    family=st.sampled_from(ONE_PREDICTOR),
    sizes=st.lists(st.integers(1, 70), min_size=1, max_size=3),
    n_columns=st.sampled_from([1, 2, 7, 9]),
    weight_type=st.sampled_from([None, "frequency", "precision", "sampling"]),
    cov=st.sampled_from(["auto", "hc0", "hc1"]),
    has_offset=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_against_dense_dummies(family, sizes, n_columns, weight_type, cov, has_offset, seed):
    rng = np.random.default_rng(seed)
    table = panel(family, rng, 500, sizes, n_columns)
    table["w"], table["o"] = rng.integers(0, 4, 500), rng.normal(0, 0.5, 500)
    options = {"family": family, "cov": cov, "offset": "o" if has_offset else None}
    if weight_type:
        options |= {"weights": "w", "weight_type": weight_type}
    factors, columns = [f"f{k}" for k in range(len(sizes))], [f"x{j}" for j in range(n_columns)]
    kept = table[table["w"] > 0] if weight_type else table
    kept = pruned(kept, factors, family, kept["w"] if weight_type == "frequency" else 1)
    assume(len(kept))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dense = fit(kept, "y", columns=factors + columns, categorical=factors, **options)
    own = slice(-n_columns, None)
    assume(np.isfinite(dense.stderr[own]).all() and (dense.converged or dense.separated))
    model = fit(table, "y", columns=columns, absorb=factors, biased_ok=True, **options)
    assert model.converged
    assert (np.abs(model.params - dense.params[own]) < 1e-5 * dense.stderr[own]).all()
    assert model.n_obs == dense.n_obs
    assert model.df_resid <= dense.df_resid
    assert model.df_resid == dense.df_resid or len(sizes) > 2
    if model.df_resid == dense.df_resid:
        assert_allclose(model.stderr, dense.stderr[own], rtol=1e-5)
        assert_allclose(model.aic, dense.aic, rtol=1e-8)
    assert_allclose(
        [model.deviance, model.null_deviance], [dense.deviance, dense.null_deviance], 1e-6
    )
    means = (
        fitted.predict(kept) if fitted.classes is None else fitted.predict_proba(kept)
        for fitted in (model, dense)
    )
    assert_allclose(*means, rtol=1e-5, atol=1e-5)


@given(
    st.sampled_from(["logistic", "probit", "cloglog", "poisson", "negative-binomial"]),
    st.integers(0, 2**32),
)
def test_thin_panels_where_the_effects_separate_some_rows(family, seed):
    rng = np.random.default_rng(seed)
    workers = np.arange(400) // 5
    firms = (workers // 4 + (rng.random(400) < 0.3) * rng.integers(-2, 3, 400)) % 20
    table = pd.DataFrame({"a": workers, "b": firms, "x": rng.standard_normal(400)})
    eta = rng.standard_normal(80)[workers] + rng.standard_normal(20)[firms] + table["x"] / 2
    table["y"] = outcome(family, eta.to_numpy() - 0.5, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = fit(table, "y ~ x | a + b", family=family, biased_ok=True)
        dense = fit(kept := pruned(table, ["a", "b"], family), "y ~ C(a) + C(b) + x", family=family)
    assume(np.isfinite(dense.stderr[-1]) and "did not converge" not in str(dense.summary()))
    assert model.converged
    assert abs(model.params[0] - dense.params[-1]) < 1e-3 * dense.stderr[-1]
    assert model.log_prob(kept).sum() == pytest.approx(dense.loglik)


def graph(kind, n_firms, rng):
    """Workers with four rows each."""
    workers = np.arange(12 * n_firms) // 4
    moves = rng.random(len(workers)) < 0.15
    firms = workers // 3 + np.where(moves, rng.integers(-3, 4, len(workers)), 0)
    if kind in ("chain", "islands", "mixed"):
        firms = workers // 3 + (np.arange(len(workers)) % 12 == 11)
    if kind == "islands":
        firms = np.where(firms % 50 == 0, workers // 3, firms)
    if kind == "mixed":  # Slow in one half, and dense in the other.
        firms = np.where(
            workers < 1.5 * n_firms, rng.integers(n_firms // 2 + 1, size=len(firms)), firms
        )
    return workers, firms % (n_firms + (kind != "ring"))


def direct(table, weights, columns, factors):
    """The columns' residuals on a basis of the dummies, from a sparse factorisation."""
    codes = [np.unique(table[name], return_inverse=True)[1] for name in factors]
    D = scipy.sparse.hstack(
        [scipy.sparse.eye(factor.max() + 1, format="csr")[factor] for factor in codes]
    )
    labels = connected_components(D.T @ D)[1]
    D = D.tocsc()[:, np.setdiff1d(np.arange(D.shape[1]), np.unique(labels, return_index=True)[1])]
    solver = splu(
        (D.T @ D.multiply(weights[:, None])).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0
    )
    residuals = table[columns].to_numpy()
    for _ in range(3):
        residuals = residuals - D @ solver.solve(D.T @ (weights[:, None] * residuals))
    return residuals, D.shape[1]


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("kind", ["chain", "islands", "ring", "mixed"])
def test_poorly_connected_graphs(kind, family, rng):
    workers, firms = graph(kind, 3000 if kind == "mixed" else 10_000, rng)
    trend = np.sin(firms / 700)  # The slowest directions are in x and in y.
    table = pd.DataFrame({"worker": workers, "firm": firms})
    table["x"] = 30 * trend + rng.standard_normal(len(table))
    table["y"] = outcome(family, 0.2 * table["x"].to_numpy() - 5 * trend + 3, rng)
    table = pruned(table.sample(frac=1, random_state=0), ["worker", "firm"], family)
    model = fit(table, "y ~ x | worker + firm", family=family, cov="hc0")
    mean = model.predict(table)
    weights = mean if family == "poisson" else np.ones(len(mean))
    table["z"] = (table["y"] - mean) / weights
    (x, z), rank = (found := direct(table, weights, ["x", "z"], ["worker", "firm"]))[0].T, found[1]
    information = weights @ x**2
    assert model.converged
    assert abs(weights @ (x * z)) / information < 1e-3 * model.stderr[0]
    assert weights @ (table["z"] - z) ** 2 < 1e-6  # The effects are at their optimum too.
    assert model.stderr[0] == pytest.approx(np.linalg.norm(weights * x * z) / information, rel=1e-4)
    assert model.df_resid == len(table) - 1 - rank


def test_a_chain_between_the_two_smaller_factors(rng):
    b, c = (codes.repeat(8) for codes in graph("chain", 600, rng))
    table = pd.DataFrame({"a": rng.integers(3000, size=len(b)), "b": b, "c": c})
    table["x"] = np.sin(c / 200) + (noise := rng.standard_normal(len(b)))
    table["y"] = 2 * noise + 50 * np.cos(c / 300) + table["a"] % 7
    model = fit(table, "y ~ x | a + b + c", family="linear")
    assert model.converged
    assert model.params[0] == pytest.approx(2, abs=1e-9)
    assert model.deviance < 1e-17 * model.null_deviance


def test_an_unfinished_solve_is_not_converged(rng, monkeypatch):
    monkeypatch.setattr(demeaning, "_MOST_ITERATIONS", 2)
    workers, firms = graph("ring", 500, rng)
    table = panel("linear", rng, len(firms)).assign(f0=workers, f1=firms)
    with pytest.warns(ConvergenceWarning, match="absorbed effects"):
        assert not fit(table, "y ~ x0 | f0 + f1", family="linear").converged


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_threads_change_no_bit(family, rng):
    table = panel(family, rng, 150_000, (9000, 300, 5))
    one, two = (
        fit(table, "y ~ x0 + x1 | f0 + f1 + f2", family=family, cluster=["f0", "f1"], n_threads=n)
        for n in (1, 2)
    )
    assert_array_equal([one.params, one.stderr], [two.params, two.stderr])
    assert one.fixed_effects == two.fixed_effects


@pytest.mark.parametrize("name", ["gravity", "gravity_pairs", "fatalities"])
def test_fixest(name, reference_data):
    case, table = formula_case(reference_data, name)
    model = fit(table, case["formula"], cov="classical", **case["options"])
    assert [*model.names] == case["names"]
    found = [*model.params, *model.stderr, model.loglik, model.n_obs]
    assert_allclose(found, [*case["coef"], *case["stderr"], case["loglik"], case["n_obs"]], 1e-6)
    for expected in {"stderr": case["stderr_hc1"], "cluster": None}, *case["clustered"]:
        model = fit(
            table, case["formula"], cov="hc1", cluster=expected["cluster"], **case["options"]
        )
        assert_allclose(model.stderr, expected["stderr"], rtol=1e-6)


@pytest.mark.parametrize(
    "column",
    [
        "f0 % 5",
        "sqrt(f1) * 1e9",
        "f0 + 3 * f1 + 1.7e9",
        "x0 - 2 * x1 + log(1 + f1) + f0",
        "0 * x0 + 1",
    ],
)
def test_the_column_that_the_effects_determine_is_the_aliased_one(column, plain_family, rng):
    table = panel(plain_family, rng, 2000, (60, 50))
    column = column.replace("%", "%%")
    with pytest.warns(AliasedColumnWarning):
        model = fit(table, f"y ~ x0 + x1 + I({column}) | f0 + f1", family=plain_family)
    without = fit(table, "y ~ x0 + x1 | f0 + f1", family=plain_family)
    assert model.aliased == (f"I({column})",)
    assert_allclose([model.params[:2], model.stderr[:2]], [without.params, without.stderr], 1e-6)
    assert model.df_resid == without.df_resid


@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_a_column_that_barely_varies_within_groups_is_kept(shift, plain_family, rng):
    table = panel(plain_family, rng, 2000, (60, 50))
    table["x0"] = table["x0"].mul(1024).round() / 1024
    table["t"] = shift + 1e5 * table["f1"] + table["x0"]
    model, plain = (fit(table, f"y ~ {x} + x1 | f0 + f1", family=plain_family) for x in ("t", "x0"))
    assert_allclose([model.params, model.stderr], [plain.params, plain.stderr], rtol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "logistic", "probit", "tweedie"])
@pytest.mark.parametrize("n_rows", [1500, 120_000])
def test_separation_by_a_column_together_with_the_effects(family, n_rows, rng):
    table = panel(family, rng, n_rows, (40, 30))
    is_separated = (table["y"] == 0) & (rng.random(n_rows) < 0.1)
    table["s"] = np.sqrt(table["f0"]) - table["f1"] / 7 + is_separated * rng.uniform(1, 2, n_rows)
    with pytest.warns(SeparationWarning, match="'s'"):
        model = fit(table, "y ~ x0 + s + x1 | f0 + f1", family=family)
    rest = fit(table[~is_separated], "y ~ x0 + x1 | f0 + f1", family=family)
    assert model.separated == ("s",)
    assert not model.converged
    assert (np.abs(model.params[[0, 2]] - rest.params) < 1e-3 * rest.stderr).all()
    assert model.linear_predictor(table[is_separated]).max() < -7


def test_rows_that_the_effects_separate_do_not_matter(rng):
    table = panel("poisson", rng, 1000, (20, 20))
    table[["f0", "f1"]] += 20 * (np.arange(1000) % 2)[:, None]
    bridge = table[:30].assign(f0=3, f1=25, y=0.0)
    model, rest = (
        fit(rows, "y ~ x0 + x1 | f0 + f1", family="poisson")
        for rows in (pd.concat([table, bridge]), table)
    )
    assert model.converged
    assert_allclose([model.params, model.stderr], [rest.params, rest.stderr], rtol=1e-7)
    assert model.predict(bridge).max() < 1e-9


@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
def test_means_of_very_different_sizes(family, rng):
    table = panel(family, rng, 3000, (30, 30))
    eta = 8 + rng.normal(0, 2, 30)[table["f0"]] + rng.normal(0, 3, 30)[table["f1"]] + table["x0"]
    table["y"] = np.floor(np.exp(eta) * rng.gamma(2, 0.5, 3000)) + (family == "gamma")
    table.loc[0, ["x1", "y"]] = 1e4, 1
    model = fit(table, "y ~ x0 + x1 | f0 + f1", family=family, cov="hc1")
    dense = fit(table, "y ~ x0 + x1 + C(f0) + C(f1)", family=family, cov="hc1")
    assert model.converged
    assert_allclose([model.params, model.stderr], [dense.params[1:3], dense.stderr[1:3]], 1e-5)


@pytest.mark.parametrize("unit", [1e-15, 1e12, 1e15])
def test_group_means_in_any_units(unit):
    table = {"g": [*"aaabbb"], "x": [0, 1, 2] * 2, "y": np.array([1, 2, 6, 3, 7, 8]) * unit}
    assert_allclose(fit(table, "y ~ x | g", family="linear").params, 2.5 * unit, rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
@pytest.mark.parametrize("family", ["linear", "poisson", "gamma", "tweedie"])
def test_y_and_columns_in_any_units(family, unit, rng):
    table, options = panel(family, rng), {"family": family, "cov": "hc1"}
    scaled = table.assign(y=table["y"] * unit, x0=table["x0"] / unit, x1=table["x1"] + 1.7e9)
    model, other = (fit(rows, "y ~ x0 + x1 | f0 + f1", **options) for rows in (table, scaled))
    units = np.array([unit, 1]) * (unit if family == "linear" else 1)
    assert other.converged
    assert_allclose([other.params, other.stderr] / units, [model.params, model.stderr], 1e-5)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "tweedie", "logistic"])
@pytest.mark.parametrize(("outlier", "seed"), [(16, 1), (16, 3), (None, 4), (None, 16)])
def test_skewed_columns_and_outliers(family, outlier, seed):
    """With these seeds, Poisson's first trial step is ruinous for the furthest row."""
    rng = np.random.default_rng(seed)
    x = np.append(outlier, rng.standard_normal(2999)) if outlier else rng.lognormal(size=3000)
    table = pd.DataFrame({"x": x, "g": rng.integers(10, size=3000)})
    table["y"] = outcome(family, np.minimum(x, 4) + rng.normal(0, 0.5, 10)[table["g"]], rng)
    model, dense = (fit(table, f"y ~ x {g}", family=family) for g in ("| g", "+ C(g)"))
    assert model.converged
    assert abs(model.params[0] - dense.params[1]) < 1e-3 * dense.stderr[1]


@pytest.mark.parametrize("standardize", [False, True])
def test_a_ridge_spares_the_effects(standardize, rng):
    table = panel("linear", rng).eval("x1 = 5 + 3 * x1")
    model = fit(table, "y ~ x0 + x1 | f0", family="linear", l2=0.3, standardize=standardize)
    X, y = (
        table[columns] - table.groupby("f0")[columns].transform("mean")
        for columns in (["x0", "x1"], "y")
    )
    ridge = 0.3 * len(y) * np.diag(table[["x0", "x1"]].var(ddof=0) ** standardize)
    assert_allclose(model.params, np.linalg.solve(X.T @ X + ridge, X.T @ y), rtol=1e-10)
