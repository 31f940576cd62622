"""Type II tests, against the sums of squares of fits that leave terms out."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, fit
from tests.after.conftest import rows


def quietly(table, terms, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AliasedColumnWarning)
        return fit(table, f"y ~ {terms}", **{"family": "linear"} | options)


@pytest.mark.parametrize("has_empty_cell", [False, True])
@pytest.mark.parametrize(
    ("terms", "term", "others"),
    [
        ("a * b + x", "a", "b + x"),
        ("a * b + x", "a:b", "a + b + x"),
        ("a * b * x", "b", "a * x"),
        ("a * b * x", "a:x", "a * b + b * x"),
        ("t * ns(z, 2)", "t", "ns(z, 2)"),
        ("a / x", "a", "1"),
        ("0 + a + b", "a", "b"),
        ("x:a + x:b", "x:a", "x:b"),
        ("I(a == 'q') + a + x", "a", "I(a == 'q') + x"),
        ("a * x | k", "x", "a + C(k)"),
        ("C(a, ref='r') + b + a:b", "C(a, ref='r')", "b"),
        ("C(k) + C(k, ref=2):x + x | b", "C(k)", "x + b"),
    ],
)
def test_sums_of_squares(terms, term, others, has_empty_cell, rng):
    table = rows("linear", rng).eval("x = 1e6 * x")
    table = table.query("a != 'p' or b != 'u'") if has_empty_cell else table
    whole = pickle.loads(pickle.dumps(quietly(table, terms)))
    smaller, larger = quietly(table, others), quietly(table, f"{others} + {term}")
    df = larger.edf - smaller.edf
    found = whole.anova().to_frame().set_index("term").loc[term]
    assert found["df"] == df
    assert found["statistic"] == pytest.approx(
        (smaller.deviance - larger.deviance) / df / whole.dispersion, 1e-7
    )


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_no_reference_level_or_centring_matters(family, cov, rng):
    table = rows(family, rng)
    first, second = (
        quietly(table, terms, family=family, cov=cov).anova()
        for terms in ("a * b + a * z", "C(a, ref='r') * C(b, ref='v') + C(a, ref='r') * I(z - 9)")
    )
    assert np.isfinite(first["statistic"]).all()
    assert_allclose(first["statistic"], second["statistic"], 1e-5)


@pytest.mark.parametrize("treated", ["treated", "I(1e9 * treated)"])
def test_an_event_study_is_tested_as_a_whole(treated, rng):
    unit, year = np.indices((30, 4)).reshape(2, -1)
    table = {"unit": unit, "year": year, "treated": unit < 15}
    table |= {name: rng.standard_normal(120) for name in "xy"}
    term = f"C(year, ref=1):{treated}"
    smaller, model = (quietly(table, f"x{extra} | unit + year") for extra in ("", f" + {term}"))
    expected = (smaller.deviance - model.deviance) / 3 / model.dispersion, 3
    assert model.test(term)[:2] == pytest.approx(expected)
    assert [model.anova()[key][-1] for key in ("statistic", "df")] == pytest.approx(expected)
