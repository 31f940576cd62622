"""`penalty_factor`, `bounds` and `monotone`."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

from fastmle import AliasedColumnWarning, InputError, SeparationWarning, fit, load
from fastmle.api.model import changed
from tests.after.conftest import rows
from tests.strategies import CONVEX

ONE_PREDICTOR = [name for name in CONVEX if name != "multinomial"]
ENDS = [(None, None), (0, None), (None, 0), (-0.1, 0.2), (0.15, None), (None, -0.05), (0.1, 0.1)]


def assert_optimal(model, table, l1, l2, factors, limits, chain):
    """No move that the limits allow may lower the objective.

    Every such move is a sum of single parameters' moves, and of moves of neighbours in the chain.
    """

    first, (lower, upper) = len(model.params) - len(factors), np.transpose(limits)

    def objective(coef):
        other = changed(model, params=np.append(model.params[:first], coef))
        loss = other.evaluate(table, metrics=["deviance"], weights="w")["deviance"] / 2
        return loss + factors @ (l1 * np.abs(coef) + l2 / 2 * coef**2)

    def is_allowed(coef):
        return ((lower <= coef) & (coef <= upper)).all() and (np.diff(coef[chain]) >= 0).all()

    assert is_allowed(model.coef)
    runs = [chain[i:j] for j in range(len(chain) + 1) for i in range(j - 1)]
    least, step = objective(model.coef), 1e-6
    for moved in [*range(len(factors)), *runs]:
        for sign in -1, 1:
            coef = model.coef.copy()
            coef[moved] += sign * step
            assert not is_allowed(coef) or (objective(coef) - least) / step > -1e-7


@given(
    st.sampled_from(ONE_PREDICTOR),
    st.sampled_from([(0, 0), (0, 0.05), (0.01, 0), (0.003, 0.01)]),
    st.sampled_from(["cut(z, 5)", "bs(z, df=5)", "C(k)"]),
    st.sampled_from([None, "increasing", "decreasing"]),
    st.lists(st.sampled_from(ENDS), min_size=3, max_size=3),
    st.lists(st.sampled_from([0, 0.3, 1, 4]), min_size=3, max_size=3),
    st.integers(0, 2**32),
)
@pytest.mark.filterwarnings("ignore:y shows no overdispersion")
def test_the_optimality_conditions(family, penalty, curve, direction, ends, factors, seed):
    table, terms, (l1, l2) = rows(family, np.random.default_rng(seed)), ["x", "a", curve], penalty
    options = {"bounds": dict(zip(terms, ends, strict=True)), "l1": l1, "l2": l2, "weights": "w"}
    options["penalty_factor"] = dict(zip(terms, factors, strict=True)) if l1 or l2 else None
    options["monotone"] = direction and {curve: direction}
    is_anchored = curve.startswith("bs") or not (l1 or l2) or not factors[2]
    low, high = (
        sign * np.inf if end is None else end for sign, end in zip((-1, 1), ends[2], strict=True)
    )
    if direction and is_anchored:
        low, high = (max(low, 0), high) if direction == "increasing" else (low, min(high, 0))
    if low > high:
        with pytest.raises(InputError, match="within its other limits"):
            fit(table, f"y ~ x + a + {curve}", family=family, **options)
        return
    model = fit(table, f"y ~ x + a + {curve}", family=family, **options)
    assert model.converged
    widths = [len(model.terms[term]) for term in terms]
    limits = np.nan_to_num(
        np.array([*ends[:2], (low, high)], float), nan=np.inf, posinf=np.inf, neginf=-np.inf
    )
    limits[np.isinf(limits[:, 0]), 0] = -np.inf
    chain = [*range(sum(widths[:2]), sum(widths))][:: 1 if direction == "increasing" else -1]
    assert_optimal(
        model,
        table,
        l1,
        l2,
        np.repeat(factors, widths),
        np.repeat(limits, widths, 0),
        chain * bool(direction),
    )


@pytest.mark.parametrize("family", ONE_PREDICTOR)
@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_errors_are_those_of_the_model_that_the_limits_leave(family, cov, rng, tmp_path):
    table = rows(family, rng, 3000)
    table["band"] = pd.cut(
        table["z"], [1, 1.3, 2.2, 4, 5], labels=False
    )  # The curve rises, and then falls.
    options = {"bounds": {"x": (None, 0.3)}, "monotone": {"C(band)": "decreasing"}, "cov": cov}
    model = fit(table, "y ~ x + a + C(band)", family=family, **options)
    merged = dict(enumerate(np.unique(-np.append(0, model.coef[-3:]), return_inverse=True)[1]))
    table["merged"] = table["band"].map(merged)
    plain = fit(table, "y ~ offset(0.3 * x) + a + C(merged)", family=family, cov=cov)
    ours, theirs = (fitted.summary().to_frame().loc[["a[q]", "a[r]"]] for fitted in (model, plain))
    assert_allclose(ours, theirs, rtol=1e-5)
    assert_allclose([model.deviance, model.df_resid], [plain.deviance, plain.df_resid])
    assert model.coef[0] == 0.3
    assert np.isnan(model.stderr[model.names.index("x")])
    assert "At a bound" in str(model.summary())
    model.save(tmp_path / "model.json")
    for other in load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert str(other.summary()) == str(model.summary())
    with pytest.raises(InputError, match="at a bound"):
        model.test("x")


def test_every_source_and_a_reference_in_the_middle(rng, tmp_path):
    table = rows("poisson", rng, 20_000).drop(columns="day")
    options = {"bounds": {"x": (0.6, 1)}, "monotone": {"k": "increasing", "z": "decreasing"}}
    options |= {"family": "poisson", "categorical": "k", "reference": {"k": 2}}
    expected = fit(table, "y ~ x + k + bs(z, df=6)", **options)
    assert expected.coef[1] <= 0 <= expected.coef[2]
    assert (
        np.diff(
            expected.predict(
                table[:1].merge(
                    pd.DataFrame({"z": np.linspace(1.01, 4.99)}), "cross", suffixes=("_", "")
                )
            )
        )
        <= 1e-12
    ).all()
    table.to_csv(tmp_path / "rows.csv", index=False)
    for X in tmp_path / "rows.csv", dd.from_pandas(table, 3):
        model = fit(X, "y ~ x + k + bs(z, df=6)", **options)
        assert_allclose([model.params, model.stderr], [expected.params, expected.stderr], 1e-6)


@pytest.mark.parametrize(
    ("shape", "density"), [((200_000, 30), 1), ((60, 100), 1), ((6000, 1200), 0.02)]
)
@pytest.mark.filterwarnings("ignore::fastmle.AliasedColumnWarning")
def test_non_negative_least_squares(shape, density, rng):
    X = rng.standard_normal(shape) * (rng.random(shape) < density)
    y = X @ rng.standard_normal(shape[1]) + 3 * rng.standard_normal(shape[0])
    coef = nnls(X, y, maxiter=10**5)[0]
    model = fit(
        X if density == 1 else scipy.sparse.csr_array(X),
        y,
        family="linear",
        bounds=(0, None),
        fit_intercept=False,
    )
    assert_allclose(model.deviance, np.sum((y - X @ coef) ** 2), 1e-9)
    assert_array_equal(model.coef > 0, coef > 0)


def test_separation_and_aliases_are_still_found(rng):
    table = rows("logistic", rng)
    table["y"] = np.where(table["k"] == 3, 1, table["y"])
    with pytest.warns(SeparationWarning, match=r"C\(k\)\[3\]"):
        fit(table, "y ~ x + C(k)", family="logistic", monotone={"k": "increasing"})
    assert (
        fit(table, "y ~ x + C(k)", family="logistic", bounds={"C(k)[3]": (None, 2)}).coef[-1] == 2
    )
    with pytest.warns(AliasedColumnWarning):
        fit(table, "y ~ x + z + I(2 * z)", family="logistic", bounds={"x": (0, None)})
    model = fit(table, "y ~ x + I(2 * x)", family="logistic", bounds={"x": (-9, 0.01)})
    assert model.deviance == pytest.approx(fit(table, "y ~ x", family="logistic").deviance)


def test_penalty_factors_are_a_change_of_units(family, rng):
    table = rows(family, rng)
    X, factors = table[["x", "z"]].to_numpy(), np.array([4.0, 0.25])
    for name, units in ("l1", factors), ("l2", factors**0.5):
        model = fit(X, table["y"], family=family, penalty_factor={0: 4, "x1": 0.25}, **{name: 0.01})
        assert_allclose(
            model.coef * units,
            fit(X / units, table["y"], family=family, **{name: 0.01}).coef,
            1e-6,
            1e-9,
        )
    free = fit(table, "y ~ a + x + b", family=family, l1=10, penalty_factor={"a": 0})
    assert_allclose(free.deviance, fit(table, "y ~ a", family=family).deviance, 1e-7)
    assert free.terms["a"] == ("a[q]", "a[r]")


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"bounds": {"xx": (0, 1)}}, "mean 'x'"),
        ({"bounds": {"x": (1, 0)}}, "No number lies"),
        ({"bounds": {"x": (np.nan, 0)}}, "No number lies"),
        ({"bounds": {"x": 0}}, "None for no bound"),
        ({"bounds": {"Intercept": (0, 1)}}, "intercept"),
        ({"bounds": {"a[p]": (0, 1)}}, "reference level"),
        ({"monotone": {"a": "increasing"}}, "no order"),
        ({"monotone": {"x": "increasing"}}, "sign of one slope"),
        ({"monotone": {"z": "increasing"}}, "bs"),
        ({"monotone": {"k": "up"}}, "increasing"),
        ({"monotone": ["k"]}, "must map"),
        ({"penalty_factor": {"x": 0}}, "there is none"),
        ({"penalty_factor": {"x": -1}, "l1": 1}, "0 or more"),
        ({"penalty_factor": [1], "l1": 1}, "one number for each"),
        ({"bounds": (0, 1), "solver": "sgd"}, "SGD"),
        ({"bounds": (0, 1), "firth": True}, "firth"),
        ({"bounds": (0, 1), "absorb": "b"}, "Absorbed"),
        ({"bounds": (0, 1), "family": "multinomial"}, "differences"),
    ],
)
def test_mistakes(options, match, rng):
    with pytest.raises(InputError, match=match):
        fit(
            rows("logistic", rng),
            "y ~ x + a + ns(z, df=2) + C(k)",
            **{"family": "logistic"} | options,
        )
