from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, InferenceWarning, InputError, SeparationWarning, fit
from fastmle.api.model import changed
from tests.after.conftest import means, rows
from tests.inference.test_published_results import formula_case
from tests.strategies import CONVEX

TERMS = [
    "z",
    "log(z) * a",
    "ns(z, df=3) * b",
    "bs(z, df=5):x",
    "poly(z, 3) + a * b",
    "poly(log2(z), 2, raw=TRUE) * t",
    "I(x * z^2 / (1 + z)) + sqrt(z)",
    "scale(exp(-z)) * C(k)",
    "clip(z, 2, 4) + abs(x - z)",
    "I(2^z %% 3 - log(3, z + 1)) + log1p(z):log10(z)",
]


def by_differences(model, function):
    """A function of the model, and its error by the delta method."""
    params, steps = model.params.ravel(), 1e-3 * model.stderr.ravel()

    def at(change):
        return function(changed(model, params=(params + change).reshape(model.params.shape)))

    slopes = np.array([(at(step) - at(-step)) / (2 * step.max() or 1) for step in np.diag(steps)])
    return function(model), np.sqrt(np.diag(slopes.T @ model.cov @ slopes))


@given(st.sampled_from([*CONVEX]), st.sampled_from(TERMS), st.integers(0, 2**32))
def test_against_finite_differences(family, terms, seed):
    table = rows(family, np.random.default_rng(seed))
    # A difference must not straddle a jump of 2^z %% 3.
    assume((2 ** (table["z"] - 1e-6) // 3 == 2 ** (table["z"] + 1e-6) // 3).all())
    model = fit(table, f"y ~ x + a + {terms}", family=family, weights="w", weight_type="sampling")
    found = model.marginal_effects(table, ["z", "a"])
    changed = [table.assign(z=table["z"] + h) for h in (1e-6, -1e-6)]
    changed += [table.assign(a=level) for level in "pqr"]

    def effects(model):
        up, down, p, q, r = (np.average(means(model, X), 0, table["w"]) for X in changed)
        return np.concatenate([(up - down) / 2e-6, q - p, r - p])

    estimates, errors = by_differences(model, effects)
    assert_allclose(found["estimate"], estimates, rtol=1e-5, atol=1e-8)
    assert_allclose(found["stderr"], errors, rtol=1e-3)


@pytest.mark.parametrize("name", ["participation_effects", "wage_effects"])
def test_r(name, reference_data):
    case, table = formula_case(reference_data, name)
    model, expected = fit(table, case["formula"], **case["options"]), pd.DataFrame(case["effects"])
    if name == "participation_effects":
        # The stored slopes are from marginaleffects 0.32, which learns the knots of ns() again on
        # shifted rows: asked for age alone, it gives 0. These are differences of R's own predict(),
        # and the error that marginaleffects gives when it is asked for education alone.
        slopes = model.marginal_effects(table, ["age", "education"])
        assert_allclose(slopes["estimate"], [-0.008928011, 0.008926751], rtol=1e-6)
        assert slopes["stderr"][1] == pytest.approx(0.006199555, rel=2e-4)
        expected = expected[expected["contrast"] != "dY/dX"].reset_index()
    found = model.marginal_effects(table, expected["variable"].unique()).to_frame()
    assert found[["variable", "contrast"]].equals(expected[["variable", "contrast"]])
    assert_allclose(found[["estimate", "stderr"]], expected[["estimate", "stderr"]], rtol=2e-4)


def test_average_predictions_at_values_and_by_groups(family, rng):
    table = rows(family, rng)
    model = fit(table, "y ~ x * b + ns(z, df=2)", family=family)
    found = model.average_prediction(table, at={"z": [2, 3], "b": "v"}, by=["a", "t"]).to_frame()

    def averages(model):
        groups = (group for _, group in table.groupby(["a", "t"]))
        return np.concatenate(
            [means(model, X.assign(z=z, b="v")).mean(0) for X in groups for z in (2, 3)]
        )

    assert_allclose(
        [found["estimate"], found["stderr"]], by_differences(model, averages), rtol=1e-5
    )
    assert found.iloc[-1][["a", "t", "z", "b"]].tolist() == ["r", True, 3, "v"]


def test_every_source(table, tmp_path):
    table = table.assign(x=table["x"].mask(table.index % 7 == 0)).drop(columns="day")
    model = fit(table, "y ~ x * a + bs(z, df=4) + C(k) + t", family="probit", missing="drop")
    options = {"by": "k", "at": {"x": [0, 1]}, "weights": "w", "where": "z > 1.5", "missing": "nan"}
    expected = model.marginal_effects(
        table.dropna().query("z > 1.5").loc[lambda t: t.index.repeat(t["w"])],
        **options | {"weights": None},
    )
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")
    for X in table, tmp_path / "rows.csv", tmp_path / "rows.parquet", dd.from_pandas(table, 3):
        pd.testing.assert_frame_equal(
            model.marginal_effects(X, **options).to_frame(), expected.to_frame()
        )
    assert expected["contrast"][:7] == [
        "dY/dX",
        "q - p",
        "r - p",
        "dY/dX",
        "2 - 1",
        "3 - 1",
        "True - False",
    ]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_matrices(layout, family, rng):
    table = rows(family, rng)
    X, named = layout(table[["x", "z"]]), fit(table, "y ~ x + I(z)", family=family)
    model = fit(X, table["y"], family=family)
    options = {"by": table["a"].to_numpy(), "where": table["t"].to_numpy()}
    found, expected = model.marginal_effects(X, **options), named.marginal_effects(table, **options)
    assert_allclose(
        [found["estimate"], found["stderr"]], [expected["estimate"], expected["stderr"]], 1e-6
    )
    if layout is np.asarray:
        found = model.average_prediction(X, at={"x1": 2})["estimate"]
        assert_allclose(found, named.average_prediction(table, at={"z": 2})["estimate"], rtol=1e-6)


def test_steps_get_contrasts_and_no_slope_of_zero(table):
    model = fit(table, "y ~ cut(z, c(0, 2, 4, 6)) + I(x > 0) + ns(day, df=2)", family="linear")
    found = model.marginal_effects(table)
    assert found["contrast"] == ["(2,4] - (0,2]", "(4,6] - (0,2]", "True - False", "dY/dX"]
    assert_allclose(found["estimate"][:3], model.params[1:4])
    later = table.assign(day=table["day"] + pd.Timedelta("1min"))
    assert found["estimate"][3] == pytest.approx(
        1440 * (model.predict(later) - model.predict(table)).mean(), 1e-3
    )


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ z + offset(log(z))", {}), ("y ~ z", {"exposure": "z"})]
)
def test_a_column_that_is_in_the_offset_too(formula, options, rng):
    model = fit(table := rows("poisson", rng), formula, family="poisson", **options)
    expected = (model.predict(table) * (model.params[1] + 1 / table["z"])).mean()
    assert model.marginal_effects(table)["estimate"] == pytest.approx([expected])
    assert model.average_prediction(table, {"z": 2})["estimate"] == pytest.approx(
        [2 * np.exp(model.params @ [1, 2])]
    )


@pytest.mark.parametrize("options", [{}, {"bounds": {"x": (-9, 9)}}])
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_what_an_empty_cell_leaves_unknown_is_nan(shift, options, table):
    table = table.query("not (a == 'r' and b == 'v')").assign(x=table["x"] + shift)
    with pytest.warns(AliasedColumnWarning):
        model = fit(table, "y ~ x + a * b", family="logistic", **options)
    with pytest.warns(InferenceWarning, match="NaN"):
        is_nan = np.isnan(model.marginal_effects(table)["estimate"])
    assert is_nan.tolist() == [False, False, True, True]


def test_penalties_absorbed_effects_and_mistakes(table):
    lasso = fit(table, "y ~ x + z", family="logistic", l1=0.01).marginal_effects(table)
    assert lasso["estimate"][0] > 0
    assert np.isnan(lasso["stderr"]).all()
    found, dense = (
        fit(table, f"y ~ x * b {formula}", family="linear").marginal_effects(table, ["x", "b"])
        for formula in ("| a", "+ a")
    )
    assert_allclose([found["estimate"], found["stderr"]], [dense["estimate"], dense["stderr"]])
    model = fit(table, "y ~ x + a", family="logistic")
    for options, match in [
        ({"variables": "xx"}, "mean 'x'"),
        ({"at": {"a": "s"}}, "Choose from"),
        ({"at": {"x": "high"}}, "finite number"),
        ({"by": "c"}, "no such column"),
    ]:
        with pytest.raises(InputError, match=match):
            model.marginal_effects(table, **options)


def test_no_effect_is_given_that_absorbed_factors_share(table):
    model = fit(table, "y ~ x + C(k):z + x:w | k", family="linear")
    assert model.marginal_effects(table)["variable"] == ["x"]
    with pytest.raises(InputError, match="may hold part"):
        model.marginal_effects(table, "k")


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("terms", "is_lost"),
    [
        ("x + z + total", [True, True, True]),
        ("x + z + ahead", [True, False, True]),
        ("x + z + level", [False, False, True]),
        ("x + z + I(x + z)", [False, False]),
    ],
)
def test_aliases_beside_absorbed_effects_are_as_with_dummies(terms, is_lost, unit, table):
    table = table.assign(x=unit * table["x"], level=unit * table["k"] ** 2)
    table = table.assign(total=table["x"] / unit + table["z"], ahead=table["x"] + table["level"])
    with pytest.warns(AliasedColumnWarning):
        models = [
            fit(table, f"y ~ {formula}", family="linear")
            for formula in (f"{terms} | k + a", f"C(k) + a + {terms}")
        ]
    names = [name for name in models[0].terms if name in table]
    with pytest.warns(InferenceWarning) if any(is_lost) else nullcontext():
        found, dense = (model.marginal_effects(table, names) for model in models)
    assert np.isnan(found["estimate"]).tolist() == is_lost
    assert_allclose(numbers(found), numbers(dense), rtol=1e-6)


def test_an_effect_that_a_bound_holds_has_no_error(table):
    model = fit(table, "y ~ x + z + a", family="probit", bounds={"x": (None, 0.01), "a[r]": (2, 3)})
    assert np.isnan(model.marginal_effects(table)["stderr"]).tolist() == [True, False, False, True]


def numbers(table):
    return [table["estimate"], table["stderr"]]


@pytest.mark.parametrize("layout", [pd.DataFrame, np.asarray, scipy.sparse.csr_array])
def test_a_number_that_is_0_or_1_has_a_difference(layout, family, rng):
    table = rows(family, rng)
    table = table.assign(share=np.where(table.index == 7, 0.5, table["b"] == "u"))
    X = layout(table[["t", "share"]].astype(float))
    found = fit(X, table["y"], family=family).marginal_effects(X)
    expected = fit(table, "y ~ t + share", family=family).marginal_effects(table)
    assert [*dict.fromkeys(found["contrast"])] == ["1 - 0", "dY/dX"]
    assert_allclose(numbers(found), numbers(expected), rtol=1e-6)


def test_a_flag_in_an_interaction_and_a_share_that_looks_like_one(table):
    table = table.assign(d=table["t"] * 1.0, share=np.round(table["z"] / 4 - 0.25, 1))
    model = fit(table, "y ~ d * x + share", family="logistic")
    found = model.marginal_effects(table, where="d == 0 & share in [0, 1]")
    assert found["contrast"] == ["1 - 0", "dY/dX", "dY/dX"]
    expected = fit(table, "y ~ t * x + share", family="logistic").marginal_effects(table)
    assert_allclose(numbers(model.marginal_effects(dd.from_pandas(table, 3))), numbers(expected))


@pytest.mark.parametrize(
    ("dummies", "factor", "contrasts"),
    [
        ("I(a == 'q') + I(a in ['r'])", "a", ["q - (other)", "r - (other)"]),
        (
            "I(z > 2) + I(4 < z)",
            "cut(z, c(0, 2, 4, 9))",
            ["(2,4] - (-Inf,2]", "(4,Inf) - (-Inf,2]"],
        ),
        ("I(k >= 2) + I(k == 3)", "C(k)", ["[2,3) or (3,Inf) - (-Inf,2)", "3 - (-Inf,2)"]),
    ],
)
def test_dummies_of_one_column_are_switched_together(dummies, factor, contrasts, table):
    found, expected = (
        fit(table, f"y ~ x + {terms}", family="logistic").marginal_effects(table)
        for terms in (dummies, factor)
    )
    assert found["contrast"][1:] == contrasts
    assert_allclose(numbers(found), numbers(expected), rtol=1e-6)


def test_a_column_that_is_only_compared_has_an_effect(table):
    model = fit(table, "y ~ I(z * (b == 'v'))", family="logistic")
    found = model.marginal_effects(table)
    by_hand = means(model, table.assign(b="v")) - means(model, table.assign(b="u"))
    assert found["contrast"] == ["dY/dX", "v - (other)"]
    assert found["estimate"][1] == pytest.approx(by_hand.mean())


def test_a_hinge_has_only_its_slope_and_the_table_names_what_it_leaves_out(table):
    model = fit(table, "y ~ I(z > 3) + I((z - 3) * (z > 3)) + I(x %/% 1)", family="linear")
    found = model.marginal_effects(table)
    assert_allclose(found["estimate"], [model.coef[1] * (table["z"] > 3).mean(), model.coef[0]])
    assert "no one effect of 'x'" in str(found)


@pytest.mark.parametrize("family", ["logistic", "poisson", "multinomial", "ordinal"])
def test_the_effect_of_a_separated_level_has_no_error(family, rng):
    table = rows(family, rng)
    table.loc[:5, ["a", "y"]] = "s", table["y"].min()
    with pytest.warns(SeparationWarning):
        model = fit(table, "y ~ x + a", family=family)
    with pytest.warns(InferenceWarning, match="errors are NaN"):
        found = model.marginal_effects(table).to_frame()
    assert found["estimate"].notna().all()
    assert found["stderr"].isna().equals(found["contrast"] == "s - p")
    with pytest.warns(InferenceWarning, match="errors are NaN"):
        found = model.average_prediction(table, by="a").to_frame()
    assert found["stderr"].isna().equals(found["a"] == "s")
