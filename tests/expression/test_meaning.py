"""A formula means what it does in R."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

from fastmle import AliasedColumnWarning, InputError, fit
from fastmle.data.formula import sample
from tests.expression.conftest import people
from tests.reference import assert_same_fit

FRAME = people()


def linear(formula, frame=FRAME, **options):
    return fit(frame, formula, family="linear", **options)


def by_hand(columns, y=FRAME["y"], **options):
    return fit(np.column_stack(columns).astype(float), y, family="linear", **options)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x:b + z", "1 z x:b[u] x:b[v]"),
        ("b * x", "1 b[v] x b[v]:x"),
        ("b / x", "1 b[v] b[u]:x b[v]:x"),
        ("x + x %in% b", "1 x x:b[v]"),
        ("(x + z + k)**2 - z:k", "1 x z k x:z x:k"),
        ("x + b + a - 1", "x b[u] b[v] a[q] a[r]"),
        ("-1 + x + 1", "1 x"),
        ("0 + x:b + a", "a[p] a[q] a[r] x:b[u] x:b[v]"),
        ("b + a:b", "1 b[v] b[u]:a[q] b[v]:a[q] b[u]:a[r] b[v]:a[r]"),
        ("0 + x:b + x:b:a", "x:b[u] x:b[v] x:b[u]:a[q] x:b[v]:a[q] x:b[u]:a[r] x:b[v]:a[r]"),
        ("x + x + `x`", "1 x"),
        ("1", "1"),
        (". - day - a - c - k", "1 b[v] x z flag"),
        ("x:flag", "1 x:flag[False] x:flag[True]"),
        ("x * flag", "1 x flag x:flag"),
        (
            "poly(x,2):b",
            "1 poly(x,_2)[1]:b[u] poly(x,_2)[2]:b[u] poly(x,_2)[1]:b[v] poly(x,_2)[2]:b[v]",
        ),
        ("C(b, ref = 'v')", "1 C(b,_ref='v')[u]"),
        (
            "factor(a, levels=c('r','p','q'))",
            "1 factor(a,_levels=c('r',_'p',_'q'))[p] factor(a,_levels=c('r',_'p',_'q'))[q]",
        ),
        ("cut(k, [0, 4, Inf], right=F)", "1 cut(k,_[0,_4,_Inf],_right=F)[[4,Inf)]"),
        ("cut(k, 2)", "1 cut(k,_2)[(6.5,12]]"),
    ],
)
def test_columns_and_their_order(right, names):
    model = linear(f"y ~ {right}")
    assert model.names == tuple(
        "Intercept" if n == "1" else n.replace("_", " ") for n in names.split()
    )
    assert model.formula == f"y ~ {right}"
    assert [n for names in model.terms.values() for n in names] == [
        n for n in model.names if n != "Intercept"
    ]


VARIABLES = st.sampled_from(["a", "b", "c", "x", "np.log(z)", "poly(k, 2)"])
GROUPS = st.lists(VARIABLES, min_size=1, max_size=3, unique=True).flatmap(
    lambda names: st.sampled_from(
        [" * ".join(names), " / ".join(names), f"({' + '.join(names)} + bs(w, df=5))**2"]
    )
)


@given(groups=st.lists(GROUPS, min_size=1, max_size=2), intercept=st.sampled_from(["", "0 + "]))
@pytest.mark.filterwarnings("ignore::fastmle.AliasedColumnWarning")
def test_an_independent_builder_spans_the_same_columns(groups, intercept):
    """Two nestings are never joined, as there R's rule is known to fall short of formulaic's."""
    groups = groups[: 1 if any("/" in group for group in groups) else None]
    formula, frame = f"y ~ {intercept}{' + '.join(groups)}", FRAME.assign(w=np.sin(FRAME.index))
    y, X = map(np.asarray, formulaic.model_matrix(formula, frame))
    model = linear(formula, frame)
    assert_allclose(model.predict(frame), (X @ np.linalg.lstsq(X, y)[0]).ravel(), atol=1e-7)
    assert len(frame) - model.df_resid == np.linalg.matrix_rank(X)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("I(-x^2 + 2 ** k / 1e3)", "-x**2 + 2**k / 1e3"),
        ("I(k %% 3 - k %/% 5)", "k % 3 - k // 5"),
        ("log(z, base=2)", "log(z) / log(2)"),
        ("np.sqrt(abs(x))", "sqrt(abs(x))"),
        ("I(x > 0 & k <= 6 | a == 'p')", "((x > 0) & (k <= 6)) | (a == 'p')"),
        ("I(~ k in 1:3 & !flag)", "(k > 3) & ~flag"),
        ("I(a not in ['p', 'q'])", "a == 'r'"),
        ("I('q' <= a)", "a != 'p'"),
        ("clip(x, -1, z)", "x.clip(-1, z)"),
        ("center(log(z))", "log(z) - log(z).mean()"),
        ("I(scale(x)^2)", "((x - x.mean()) / x.std())**2"),
        (
            "scale(center(z)^2, center=FALSE)",
            "(z - z.mean())**2 / sqrt(((z - z.mean())**4).sum() / 899)",
        ),
        (
            "I(year(day) + month(day) * weekday(day) - hour(day))",
            "day.dt.year + day.dt.month * (day.dt.day_of_week + 1) - day.dt.hour",
        ),
        ("I(day - '2013-01-01')", "day.astype('M8[s]').astype('int64') / 86400 - 15706"),
        ("I(day >= '2013-07-01 12:00')", "day >= '2013-07-01 12:00'"),
    ],
)
def test_expressions(text, values):
    model, column = linear(f"y ~ {text}"), FRAME.eval(values, engine="python")
    assert_same_fit(model, by_hand([column]))
    assert_allclose(model.predict(FRAME[:1]), model.predict(FRAME)[:1], rtol=1e-14)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_b_splines_carry_on_past_their_boundary(degree):
    z, new = FRAME["z"], np.linspace(-2, 20, 50)
    ends, model = [z.min(), z.max()], linear(f"y ~ bs(z, df={degree + 3}, degree={degree})")
    knots = np.sort([*ends * (degree + 1), *z.quantile([0.25, 0.5, 0.75])])
    basis = BSpline(knots, np.eye(degree + 4)[:, 1:], degree)
    assert_same_fit(model, expected := by_hand([basis(z)]))
    assert_allclose(model.interval({"z": new}), expected.interval(basis(new)), rtol=1e-7)


def test_natural_splines_go_straight_past_their_boundary():
    model = linear("y ~ ns(z, knots=c(2, 4), Boundary.knots=c(1, 6))")
    curve = CubicSpline([1, 2, 4, 6], model.predict({"z": [1, 2, 4, 6]}), bc_type="natural")
    inside = (new := np.linspace(-2, 20, 50)).clip(1, 6)
    assert_allclose(model.predict({"z": new}), curve(inside) + (new - inside) * curve(inside, 1))


def test_a_knot_on_the_boundary_moves_inside():
    frame = FRAME.assign(z=np.where(FRAME.index % 5 < 2, 0, FRAME["z"]))
    middle, upper = frame["z"].quantile([0.5, 0.75])
    expected = linear(f"y ~ ns(z, knots=c({middle / 8}, {middle}, {upper}))", frame)
    assert_same_fit(linear("y ~ ns(z, df=4)", frame), expected)
    with pytest.raises(InputError, match="every knot falls there"):
        linear("y ~ ns(z, df=2)", frame.assign(z=frame["z"] * (frame["k"] > 6)))


def test_polynomials_of_a_timestamp():
    expected = linear("y ~ poly(x, 6)")
    assert_same_fit(linear("y ~ poly(1.7e9 + 1e5 * x, 6)"), expected)
    assert_allclose(linear("y ~ poly(x, 6, raw=TRUE)").predict(FRAME), expected.predict(FRAME))


@given(
    values=st.lists(
        st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0]), min_size=1, max_size=60
    ),
    n_parts=st.integers(1, 4),
    most=st.sampled_from([1, 5, 100]),
    is_weighted=st.booleans(),
)
def test_quantiles_are_exact_however_the_rows_are_cut(values, n_parts, most, is_weighted):
    x, copies = np.array(values), 1.0 + is_weighted * (np.arange(len(values)) % 3)

    def total(function, plus):
        parts = np.array_split(np.arange(len(x)), n_parts)
        found, *rest = (function(x[rows], copies[rows] if is_weighted else None) for rows in parts)
        for later in rest:
            found = plus(found, later)
        return found

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(sample, "_MOST_SORTED", most)
        found = sample.Sample(total).quantiles(shares := np.arange(9) / 8)
    ordered = np.sort(x.repeat(copies.astype(int)))
    places = (len(ordered) - 1) * shares
    low, high = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    assert_array_equal(
        found, np.where(low == high, low, (1 - places % 1) * low + places % 1 * high)
    )


LEARNING = "y ~ ns(z, df=3) + poly(x, 2):b + cut(k, 3) + scale(log(z))"


def test_only_the_fitted_rows_teach():
    kept = FRAME["k"] > 2
    expected, spoilt = linear(LEARNING, FRAME[kept]), FRAME.assign(z=FRAME["z"].where(kept, -1))
    assert_same_fit(linear(LEARNING, spoilt, where="k > 2"), expected)
    dropped = linear(LEARNING, spoilt.assign(y=FRAME["y"].where(kept)), missing="drop")
    assert_same_fit(dropped, expected)
    assert dropped.n_dropped == (~kept).sum()


def test_frequency_weights_teach_as_copies_do():
    weights = FRAME.index % 4
    copies = FRAME.loc[FRAME.index.repeat(weights)]
    assert_same_fit(
        linear(LEARNING, weights=weights.to_numpy(), weight_type="frequency"),
        linear(LEARNING, copies),
    )


def test_grouped_binomial_data(rng):
    frame = FRAME.assign(s=rng.binomial(FRAME["k"] - 1, 0.3), f=lambda d: d["k"] - 1 - d["s"])
    model, trials = fit(frame, "cbind(s, f) ~ x", family="logistic"), frame["k"] - 1
    share, options = (
        (frame["s"] / trials).fillna(0),
        {"weights": trials, "weight_type": "precision"},
    )
    expected = fit(frame[["x"]], share, family="logistic", **options)
    assert_same_fit(model, expected)
    assert model.loglik == pytest.approx(expected.loglik)
    assert model.evaluate(frame) == pytest.approx(expected.evaluate(frame, share, weights=trials))


def test_offsets():
    log_z, x = np.log(FRAME["z"]), FRAME["x"]
    model, expected = (
        linear("y ~ k + offset(log(z)) + offset(x)"),
        by_hand([FRAME["k"]], offset=log_z + x),
    )
    assert_same_fit(model, expected)
    bare = model.predict(FRAME[["k"]], offset=0)
    assert_allclose(model.predict(FRAME), bare + log_z + x)
    both = linear("y ~ k + offset(log(z))", offset="x")
    assert_allclose(both.predict(FRAME), bare + log_z + x)
    assert_allclose(both.predict(FRAME, offset=1), bare + log_z + 1)
    assert_allclose(both.predict(FRAME, offset=0), bare)


def test_a_transformed_outcome():
    model = linear("log(z) ~ .", FRAME[["x", "z"]])
    assert model.evaluate(FRAME)["rmse"] == pytest.approx(model.sigma)
    with pytest.raises(InputError, match="outcome is 'log"):
        model.evaluate(FRAME, "z")
    assert linear("scale(y) ~ scale(x)").coef[0] == pytest.approx(FRAME["x"].corr(FRAME["y"]))
    assert fit(FRAME, "y > 1 ~ x", family="logistic").classes.tolist() == [False, True]


def test_plain_columns_are_as_without_a_formula():
    for options in {}, {"l2": 0.1}, {"fit_intercept": False}:
        model, expected = (
            linear("y ~ x + a + flag", **options),
            linear("y", columns=["x", "a", "flag"], **options),
        )
        assert model.terms == expected.terms
        assert_array_equal(model.params, expected.params)
    assert expected.formula is None
    assert linear("y ~ x", FRAME[["x"]].assign(**{"y ~ x": FRAME["y"]})).formula is None
    assert_same_fit(linear("x1 ~ I(x0^2)", FRAME[["x", "y"]].to_numpy()), linear("y ~ I(x^2)"))


def test_empty_cells_are_aliased_and_counted():
    frame = FRAME.assign(j=(FRAME["k"] + FRAME.index % 2) % 12)
    with pytest.warns(AliasedColumnWarning) as caught:
        model = linear("y ~ 0 + factor(j):factor(k)", frame)
    assert len(model.aliased) == 120
    assert len(str(caught[0].message)) < 500
    assert "Not shown: 120 parameters that are aliased" in str(model.summary())
    assert_allclose(model.predict(frame), frame.groupby(["j", "k"])["y"].transform("mean"))


def test_a_summary_shows_the_chosen_terms():
    model = linear("y ~ ns(z, df=2) * b + a")
    assert model.summary(keep="a").to_dict()["names"] == ["a[q]", "a[r]"]
    assert model.summary(drop=["z", "Intercept"]).to_frame().index.tolist() == [
        "b[v]",
        "a[q]",
        "a[r]",
    ]
    assert "a[q]" not in str(model.summary(keep="ns(z,df=2)"))
    with pytest.raises(InputError, match="no term"):
        model.summary(drop="q")


def test_dates_are_read_in_their_own_time_zone():
    local = FRAME.assign(day=FRAME["day"].dt.tz_localize("Etc/GMT+5"))
    assert_same_fit(linear("y ~ hour(day)", local), linear("y ~ hour(day)"))
    assert_same_fit(
        linear("y ~ ns(day, df=3)", FRAME.astype({"day": str})), linear("y ~ ns(day, df=3)")
    )


def test_an_ordered_category_compares_by_its_order():
    frame = FRAME.assign(a=pd.Categorical(FRAME["a"], [*"rpq"], ordered=True))
    assert linear("y ~ x", frame, where="a <= 'p'").n_obs == (FRAME["a"] != "q").sum()
