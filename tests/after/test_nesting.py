"""`lr_test` and `profile_int` give a number only where the likelihood ratio holds."""

import pickle

import numpy as np
import pytest
from scipy import stats

from fastmle import AliasedColumnWarning, InputError, fit, lr_test
from tests.after.conftest import rows


@pytest.fixture
def counts(rng):
    table = rows("poisson", rng)
    return table.assign(
        gappy=table["x"].mask(table["t"]), g=rng.integers(0, 5, 500), h=rng.integers(0, 9, 500)
    )


def pair(table, *right_sides, **options):
    return [fit(table, f"y ~ {terms}", family="poisson", **options) for terms in right_sides]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1", "x"),
        ("1", "0 + a"),
        ("0 + x", "x"),
        ("z", "ns(z, 3)"),
        ("ns(z, 2)", "ns(z, 4)"),
        ("z + I(z^2)", "poly(z, 3)"),
        ("poly(z, 3)", "bs(z, df=5)"),
        ("scale(z)", "z + x"),
        ("I(x + z)", "x + z"),
        ("log(z)", "I(2 * log(z)) + a"),
        ("k", "C(k)"),
        ("log(z) + I(z > 2)", "log(z) + cut(z, c(0, 2, 4, 6))"),
        ("log(k) + x", "x + C(k)"),
        ("I(a == 'q')", "a"),
        ("C(a, ref='r')", "a * b"),
        ("a + b", "0 + a:b"),
        ("a * x", "x * a + z"),
        ("x + t", "t / x"),
        ("cut(z, c(0, 3, 6))", "cut(z, c(0, 2, 3, 6))"),
        ("year(day)", "C(year(day)) + x"),
        ("x + offset(log(z))", "x + log(z)"),
        ("x + offset(log(z))", "x + a + offset(log(z))"),
        ("x | g", "x | g + h"),
        ("x | g", "x | g:b"),
        ("x + C(g)", "x + z | g"),
        ("x + g", "x | g"),
        ("x | g", "x + z + C(g)"),
        ("x | t", "x + z + t"),
    ],
)
def test_nested(first, second, counts):
    smaller, larger = pair(counts, first, second, cov="classical")
    expected = stats.chi2.sf(smaller.deviance - larger.deviance, larger.edf - smaller.edf)
    assert lr_test(smaller, pickle.loads(pickle.dumps(larger))).pvalue == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("b", "x + z"),
        ("ns(z, 3)", "ns(z, 4) + x"),
        ("log(z)", "poly(z, 3) + x"),
        ("poly(z, 2)", "ns(z, 4) + x"),
        ("x:z", "x + z + a"),
        ("0 + a:b", "a + b + poly(x, 4)"),
        ("cut(z, 3)", "cut(z, 4) + x"),
        ("I(k > 2)", "I(k >= 2) + x"),
        ("clip(z, 0, 4.99)", "z + x"),
        ("C(k)", "k + x + z"),
        ("fill(gappy, 0)", "fill(gappy, 1) + x + z"),
        ("z", "0 + z + x + k"),
        ("1 + offset(z / 9)", "x"),
        ("1", "x + offset(z / 9)"),
        ("1 | g", "x | h"),
        ("1 | t", "x + z + x:t"),
        ("b | g", "x + z | g"),
        ("1 | g", "g + x + z + a + b"),
    ],
)
def test_not_nested(first, second, counts):
    with pytest.raises(InputError, match=r"not nested.* the second lacks"):
        lr_test(*pair(counts, first, second, cov="classical"))


def test_a_term_that_only_the_data_nests_is_added(counts):
    counts["region"] = np.where(counts["g"] < 2, "north", "south")
    smaller, larger = pair(counts, "x + region", "x + C(g)", cov="classical")
    with pytest.raises(InputError, match=r"lacks 'region'. Add that"):
        lr_test(smaller, larger)
    with pytest.warns(AliasedColumnWarning):
        (both,) = pair(counts, "x + C(g) + region", cov="classical")
    assert lr_test(smaller, both)[:2] == pytest.approx((smaller.deviance - larger.deviance, 3))


def test_arrays_are_matched_by_their_values(rng):
    X = rng.standard_normal((300, 4))
    y = X[:, 0] + rng.standard_normal(300)
    last, first, whole = (fit(part, y, family="linear") for part in (X[:, 3:], X[:, :2], X))
    assert [lr_test(last, whole).df, lr_test(first, whole).df] == [3, 2]
    with pytest.raises(InputError, match="lacks 'x0'"):
        lr_test(last, first)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
def test_offsets_weights_and_theta(family, counts, rng):
    counts["y"] *= rng.integers(0, 3, 500)
    z, w = counts["z"].to_numpy(), counts["w"].to_numpy()

    def test(first, second, more=""):
        options = {"family": family, "cov": "classical"}
        larger = fit(counts, f"y ~ x + a{more}", **options, **second)
        return lr_test(fit(counts, "y ~ x", **options, **first), larger)

    same = test({"exposure": "z"}, {"exposure": "z"})
    assert test({"exposure": z}, {}, " + offset(log(z))")[:3] == pytest.approx(same[:3])
    weighted = {"weights": w, "weight_type": "frequency"}
    others = [
        ({"exposure": z}, {"exposure": w}),
        ({"exposure": "z"}, {"exposure": "w"}),
        ({"exposure": z}, {}),
        (weighted, weighted | {"weights": w[::-1]}),
    ]
    if family == "negative-binomial":
        assert [test({"theta": 2}, second).df for second in ({"theta": 2}, {})] == [2, 3]
        others += [({"theta": 5}, {"theta": 1}), ({}, {"theta": 1})]
    for first, second in others:
        with pytest.raises(InputError, match=r"not nested|different rows"):
            test(first, second)


@pytest.mark.parametrize("options", [{"cov": "hc1"}, {"cluster": "h"}, {}])
def test_robust_errors_are_refused(options, counts):
    counts["y"] *= 5
    smaller, larger = pair(counts, "x", "x + b", **options)
    match = "robust errors" if options else 'overdispersed.*dispersion="pearson"'
    with pytest.raises(InputError, match=match):
        lr_test(smaller, larger)
    with pytest.raises(InputError, match=match):
        larger.profile_int(counts)
    assert lr_test(*pair(counts, "x", "x + b", dispersion="pearson")).df_resid == 497


def test_the_smaller_model_may_be_overdispersed_for_want_of_the_term(counts, rng):
    counts["y"] = rng.poisson(np.exp(1 + counts["x"]))
    smaller, larger = pair(counts, "1", "x")
    assert [model.summary().to_dict()["cov"] for model in (smaller, larger)] == ["hc1", "classical"]
    assert lr_test(smaller, larger).statistic == pytest.approx(smaller.deviance - larger.deviance)


@pytest.mark.parametrize(("family", "y"), [("logistic", "b"), ("multinomial", "a")])
def test_another_order_of_classes_is_named_as_the_cause(family, y, counts):
    smaller = fit(counts, f"C({y}, ref='{counts[y].max()}') ~ x", family=family)
    with pytest.raises(InputError, match="classes in different orders"):
        lr_test(smaller, fit(counts, f"{y} ~ x + z", family=family))
